#include "dataplane/interfaces.h"

#include <bpf/libbpf.h>
#include <unistd.h>

#include "base/log.h"
#include "dataplane/programs.h"

uint32_t interface_slot(const struct interfaces *interfaces, int ifindex)
{
	uint32_t slot = 0;

	while (slot < INTERFACE_SLOTS && interfaces->slots[slot].ifindex != ifindex)
		slot++;
	return slot;
}

static uint32_t slot_listed_as(const struct interfaces *interfaces, const char *name)
{
	uint32_t slot = 0;

	while (slot < INTERFACE_SLOTS && (!interfaces->slots[slot].ifindex ||
					  strcmp(interfaces->slots[slot].listed_as, name) != 0))
		slot++;
	return slot;
}

static void list_as(struct interfaces *interfaces, uint32_t slot, const char *name)
{
	if (slot < INTERFACE_SLOTS)
		g_strlcpy(interfaces->slots[slot].listed_as, name, LINK_NAME_SIZE);
}

/* Each adopted interface was attached for some name in the saved config. Those that no longer have
 * any of the names were renamed, and take the ones that are left over. */
static void match_names(struct interfaces *interfaces, char **names)
{
	for (char **name = names; *name; name++) {
		const struct link *link = network_link_named(interfaces->network, *name);

		if (link)
			list_as(interfaces, interface_slot(interfaces, link->index), *name);
	}
	for (char **name = names; *name; name++)
		if (slot_listed_as(interfaces, *name) == INTERFACE_SLOTS)
			list_as(interfaces, slot_listed_as(interfaces, ""), *name);
}

void interfaces_init(struct interfaces *interfaces, const struct dataplane *dataplane,
		     struct network *network, const struct config *saved)
{
	const struct root *root = dataplane->root;

	*interfaces = (struct interfaces){ dataplane, network };
	for (uint32_t slot = 0; root && slot < INTERFACE_SLOTS; slot++) {
		struct attached_interface interface = { (int)root->interfaces[slot].ifindex,
							.adopted = true };

		if (!interface.ifindex || !if_indextoname(interface.ifindex, interface.name) ||
		    instance_on(interface.ifindex) != dataplane->instance)
			continue;
		close(attach_query(BALANCER_PROGRAM, interface.ifindex, &interface.attachment));
		interfaces->slots[slot] = interface;
	}
	if (saved)
		match_names(interfaces, saved->settings->interfaces);
}

bool interfaces_any_up(const struct interfaces *interfaces)
{
	EACH_INTERFACE(interface, interfaces) {
		const struct link *link = network_link(interfaces->network, interface->ifindex);

		if (link && link->up && !interface->lost)
			return true;
	}
	return false;
}

const struct link *interfaces_link(const struct interfaces *interfaces, const char *name)
{
	const struct link *named = network_link_named(interfaces->network, name);
	uint32_t slot = slot_listed_as(interfaces, name);
	const struct link *held =
		slot < INTERFACE_SLOTS
			? network_link(interfaces->network, interfaces->slots[slot].ifindex)
			: nullptr;

	return !held || (named && named->up) ? named : held;
}

static bool has_program(const struct interfaces *interfaces, int ifindex)
{
	uint32_t slot = interface_slot(interfaces, ifindex);

	return slot < INTERFACE_SLOTS && interfaces->slots[slot].current;
}

static bool no_such_interface(const struct interfaces *interfaces, const char *name, GError **error)
{
	g_autoptr(GString) names = g_string_new(nullptr);

	EACH_LINK(link, network_host(interfaces->network))
		if (link->ethernet && names->len < 200)
			g_string_append_printf(names, "%s%s", names->len ? ", " : "", link->name);
	return fail(
		error,
		"there is no interface \"%s\"; change `interfaces` to one that this host has (%s)",
		name, names->len ? names->str : "it has no Ethernet interface");
}

static bool is_listed_twice(const struct interfaces *interfaces, const struct config *config,
			    char **name)
{
	const struct link *link = interfaces_link(interfaces, *name);

	for (char **other = config->settings->interfaces; *other; other++)
		if (other != name && interfaces_link(interfaces, *other) == link)
			return true;
	return false;
}

bool interface_check(const struct interfaces *interfaces, const struct config *in_force,
		     const struct config *config, char **name, GError **error)
{
	const struct link *link = interfaces_link(interfaces, *name);
	enum xdp_choice choice = config->settings->xdp;
	bool listed_before =
		in_force && g_strv_contains((const char **)in_force->settings->interfaces, *name);

	if (!link)
		return listed_before || no_such_interface(interfaces, *name, error);
	if (!listed_before && is_listed_twice(interfaces, config, name))
		return fail(error, "`interfaces` has %s under two names; remove \"%s\"", link->name,
			    *name);
	if (has_program(interfaces, link->index) && in_force && in_force->settings->xdp == choice)
		return true;
	if (!link->ethernet)
		return fail(error,
			    "%s is not an Ethernet interface; list the one that clients' packets "
			    "arrive on",
			    *name);
	if (link->index == host_vrf(network_host(interfaces->network), link->index))
		return fail(
			error,
			"%s is a VRF, where XDP sees no packets; list the interfaces that `ip link "
			"show vrf %s` shows",
			*name, *name);
	return balancer_can_attach(interfaces->dataplane->instance, link->index, choice, error);
}

static uint32_t outermost_program(int ifindex)
{
	uint32_t id = 0;

	bpf_xdp_query_id(ifindex, 0, &id);
	return id;
}

static bool attach_to(struct interfaces *interfaces, const struct link *link,
		      enum xdp_choice choice, GError **error)
{
	uint32_t slot = interface_slot(interfaces, link->index);

	if (slot == INTERFACE_SLOTS)
		slot = interface_slot(interfaces, 0);
	if (slot == INTERFACE_SLOTS)
		return fail(error, "too many interfaces are changing at once; add and remove them "
				   "in two steps");

	struct attached_interface *interface = &interfaces->slots[slot];
	struct attachment attachment = { 0 };

	if (!balancer_attach(interfaces->dataplane, link->index, slot, !strcmp(link->kind, "veth"),
			     choice, &attachment, error))
		return false;
	interface->ifindex = link->index;
	interface->attachment = attachment;
	interface->outermost = outermost_program(link->index);
	interface->current = true;
	interface->lost = interface->restores = false;
	g_strlcpy(interface->name, link->name, sizeof(interface->name));
	log_info("%s %s in %s mode%s%s",
		 interface->adopted ? "replaced the program on" : "attached to", link->name,
		 xdp_names[attachment.mode], attachment.why_generic[0] ? ": " : "",
		 attachment.why_generic);
	return true;
}

bool interfaces_attach(struct interfaces *interfaces, const struct config *config, GError **error)
{
	EACH_INTERFACE(interface, interfaces) {
		if (!network_link(interfaces->network, interface->ifindex)) {
			log_warning("interface %s is gone; forwarding resumes when it returns",
				    interface->name);
			*interface = (struct attached_interface){ 0 };
		}
	}
	for (char **name = config->settings->interfaces; *name; name++) {
		const struct link *link = interfaces_link(interfaces, *name);

		if (link && !has_program(interfaces, link->index) &&
		    !attach_to(interfaces, link, config->settings->xdp, error))
			return false;
	}
	return true;
}

/* libxdp is asked only after a change, since version 1.3 leaks a descriptor with each answer. */
static bool still_has_program(const struct interfaces *interfaces,
			      struct attached_interface *interface)
{
	uint32_t before = interface->outermost;

	interface->outermost = outermost_program(interface->ifindex);
	return interface->outermost == before ||
	       instance_on(interface->ifindex) == interfaces->dataplane->instance;
}

bool interfaces_find_lost(struct interfaces *interfaces)
{
	bool found = false;

	EACH_INTERFACE(interface, interfaces) {
		if (!network_link(interfaces->network, interface->ifindex))
			continue;
		if (interface->restores && !restorer_is_attached(interface->ifindex)) {
			log_error("%s no longer has the tc program, so it is attached again",
				  interface->name);
			interface->restores = false;
			found = true;
		}
		if (!interface->current || still_has_program(interfaces, interface))
			continue;
		log_error("%s no longer has the program, so it is attached again; to stop "
			  "forwarding, use `ringlb detach`",
			  interface->name);
		interface->current = interface->adopted = false;
		interface->lost = found = true;
	}
	return found;
}

bool interfaces_restore(struct interfaces *interfaces, bool needed, GError **error)
{
	EACH_INTERFACE(interface, interfaces) {
		if (interface->restores == needed)
			continue;
		if (!needed)
			restorer_detach(interface->ifindex);
		else if (!restorer_attach(interfaces->dataplane, interface->ifindex, error))
			return false;
		interface->restores = needed;
	}
	return true;
}

/* Gives each interface the name by which the config lists it, or none. */
static void relist(struct interfaces *interfaces, const struct config *config)
{
	const char *names[INTERFACE_SLOTS + 1] = { 0 };

	for (char **name = config->settings->interfaces; *name; name++) {
		const struct link *link = interfaces_link(interfaces, *name);
		uint32_t slot = link ? interface_slot(interfaces, link->index) : INTERFACE_SLOTS;

		/* The link that had the name goes on until the new one has the program. */
		names[slot < INTERFACE_SLOTS ? slot : slot_listed_as(interfaces, *name)] = *name;
	}
	for (uint32_t slot = 0; slot < INTERFACE_SLOTS; slot++)
		list_as(interfaces, slot, names[slot] ? names[slot] : "");
}

void interfaces_prune(struct interfaces *interfaces, const struct config *config)
{
	if (config)
		relist(interfaces, config);
	EACH_INTERFACE(interface, interfaces) {
		const struct link *link = network_link(interfaces->network, interface->ifindex);
		g_autoptr(GError) error = nullptr;

		if (link && strcmp(link->name, interface->name) != 0) {
			log_info("%s is now called %s", interface->name, link->name);
			g_strlcpy(interface->name, link->name, sizeof(interface->name));
		}
		if (config ? interface->listed_as[0] : interface->adopted)
			continue;
		if (balancer_detach(interface->ifindex, &error))
			log_info("detached from %s", interface->name);
		else
			log_error("%s", error->message);
		*interface = (struct attached_interface){ 0 };
	}
}
