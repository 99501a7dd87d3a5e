#include "dataplane/interfaces.h"

#include <bpf/libbpf.h>
#include <unistd.h>

#include "base/log.h"
#include "dataplane/programs.h"

uint32_t interface_slot(const struct controller *controller, int ifindex)
{
	uint32_t slot = 0;

	while (slot < INTERFACE_SLOTS && controller->ports[slot].ifindex != ifindex)
		slot++;
	return slot;
}

static uint32_t slot_listed_as(const struct controller *controller, const char *name)
{
	uint32_t slot = 0;

	while (slot < INTERFACE_SLOTS && (!controller->ports[slot].ifindex ||
					  strcmp(controller->ports[slot].listed_as, name) != 0))
		slot++;
	return slot;
}

static void list_as(struct controller *controller, uint32_t slot, const char *name)
{
	if (slot < INTERFACE_SLOTS)
		g_strlcpy(controller->ports[slot].listed_as, name, LINK_NAME_SIZE);
}

/* Each adopted interface was attached for some name in the saved config. Those that no longer have
 * any of the names were renamed, and take the ones that are left over. */
static void match_names(struct controller *controller, const struct host *host, char **names)
{
	for (char **name = names; *name; name++) {
		const struct link *link = host_link_named(host, *name);

		if (link)
			list_as(controller, interface_slot(controller, link->index), *name);
	}
	for (char **name = names; *name; name++)
		if (slot_listed_as(controller, *name) == INTERFACE_SLOTS)
			list_as(controller, slot_listed_as(controller, ""), *name);
}

bool interfaces_adopt(struct controller *controller, GError **error)
{
	const struct root *root = controller->dataplane->root;
	g_auto(host_snapshot) host = { 0 };

	if (!host_read(&host, error))
		return false;
	for (uint32_t slot = 0; root && slot < INTERFACE_SLOTS; slot++) {
		struct attached_interface port = { (int)root->interfaces[slot].ifindex,
						   .adopted = true };

		if (!port.ifindex || !if_indextoname(port.ifindex, port.name) ||
		    instance_on(port.ifindex) != controller->dataplane->instance)
			continue;
		close(attach_query(BALANCER_PROGRAM, port.ifindex, &port.attachment));
		controller->ports[slot] = port;
	}
	if (controller->intent->config)
		match_names(controller, &host, controller->intent->config->settings->interfaces);
	return true;
}

const struct link *interfaces_link(const struct controller *controller, const char *name)
{
	const struct link *named = network_link_named(controller->network, name);
	uint32_t slot = slot_listed_as(controller, name);
	const struct link *held =
		slot < INTERFACE_SLOTS
			? network_link(controller->network, controller->ports[slot].ifindex)
			: NULL;

	return !held || (named && named->up) ? named : held;
}

static bool has_program(const struct controller *controller, int ifindex)
{
	uint32_t slot = interface_slot(controller, ifindex);

	return slot < INTERFACE_SLOTS && controller->ports[slot].current;
}

static bool no_such_interface(const struct controller *controller, const char *name, GError **error)
{
	g_autoptr(GString) names = g_string_new(NULL);
	size_t count;
	const struct link *links = network_links(controller->network, &count);

	for (size_t i = 0; i < count && names->len < 200; i++)
		if (links[i].ethernet)
			g_string_append_printf(names, "%s%s", names->len ? ", " : "",
					       links[i].name);
	return fail(
		error,
		"there is no interface \"%s\"; change `interfaces` to one that this host has (%s)",
		name, names->len ? names->str : "it has no Ethernet interface");
}

static bool is_listed_twice(const struct controller *controller, const struct config *config,
			    char **name)
{
	const struct link *link = interfaces_link(controller, *name);

	for (char **other = config->settings->interfaces; *other; other++)
		if (other != name && interfaces_link(controller, *other) == link)
			return true;
	return false;
}

bool interfaces_check(const struct controller *controller, const struct config *config,
		      GError **error)
{
	const struct config *old = controller->intent->config;
	enum xdp_choice choice = config->settings->xdp;

	for (char **name = config->settings->interfaces; *name; name++) {
		const struct link *link = interfaces_link(controller, *name);
		bool listed_before =
			controller->swaps &&
			g_strv_contains((const char **)old->settings->interfaces, *name);

		if (!link && !listed_before)
			return no_such_interface(controller, *name, error);
		if (link && !listed_before && is_listed_twice(controller, config, name))
			return fail(error, "`interfaces` has %s under two names; remove \"%s\"",
				    link->name, *name);
		if (!link ||
		    (has_program(controller, link->index) && old && old->settings->xdp == choice))
			continue;
		if (!link->ethernet)
			return fail(error,
				    "%s is not an Ethernet interface; list the one that clients' "
				    "packets arrive on",
				    *name);
		if (link->index == host_vrf(network_host(controller->network), link->index))
			return fail(error,
				    "%s is a VRF, where XDP sees no packets; list the interfaces "
				    "that `ip link show vrf %s` shows",
				    *name, *name);
		if (!balancer_can_attach(controller->dataplane->instance, link->index, choice,
					 error))
			return false;
	}
	return true;
}

static uint32_t outermost_program(int ifindex)
{
	uint32_t id = 0;

	bpf_xdp_query_id(ifindex, 0, &id);
	return id;
}

static bool attach_to(struct controller *controller, const struct link *link,
		      enum xdp_choice choice, GError **error)
{
	uint32_t slot = interface_slot(controller, link->index);

	if (slot == INTERFACE_SLOTS)
		slot = interface_slot(controller, 0);
	if (slot == INTERFACE_SLOTS)
		return fail(error, "too many interfaces are changing at once; add and remove them "
				   "in two steps");

	struct attached_interface *port = &controller->ports[slot];
	struct attachment attachment = { 0 };

	if (!balancer_attach(controller->dataplane, link->index, slot, !strcmp(link->kind, "veth"),
			     choice, &attachment, error))
		return false;
	port->ifindex = link->index;
	port->attachment = attachment;
	port->outermost = outermost_program(link->index);
	port->current = true;
	port->lost = port->restores = false;
	g_strlcpy(port->name, link->name, sizeof(port->name));
	log_info("%s %s in %s mode%s%s", port->adopted ? "replaced the program on" : "attached to",
		 link->name, attachment.mode == XDP_CHOICE_GENERIC ? "generic" : "native",
		 attachment.why_generic[0] ? ": " : "", attachment.why_generic);
	return true;
}

bool interfaces_attach(struct controller *controller, const struct config *config, GError **error)
{
	for (struct attached_interface *port = controller->ports;
	     port < controller->ports + INTERFACE_SLOTS; port++) {
		if (port->ifindex && !network_link(controller->network, port->ifindex)) {
			log_warning("interface %s is gone; forwarding resumes when it returns",
				    port->name);
			*port = (struct attached_interface){ 0 };
		}
	}
	for (char **name = config->settings->interfaces; *name; name++) {
		const struct link *link = interfaces_link(controller, *name);

		if (link && !has_program(controller, link->index) &&
		    !attach_to(controller, link, config->settings->xdp, error))
			return false;
	}
	return true;
}

/* libxdp is asked only after a change, since version 1.3 leaks a descriptor with each answer. */
static bool still_has_program(const struct controller *controller, struct attached_interface *port)
{
	uint32_t before = port->outermost;

	port->outermost = outermost_program(port->ifindex);
	return port->outermost == before ||
	       instance_on(port->ifindex) == controller->dataplane->instance;
}

bool interfaces_find_lost(struct controller *controller)
{
	bool found = false;

	for (struct attached_interface *port = controller->ports;
	     port < controller->ports + INTERFACE_SLOTS; port++) {
		if (!network_link(controller->network, port->ifindex))
			continue;
		if (port->restores && !restorer_is_attached(port->ifindex)) {
			log_error("%s no longer has the tc program, so it is attached again",
				  port->name);
			port->restores = false;
			found = true;
		}
		if (!port->current || still_has_program(controller, port))
			continue;
		log_error("%s no longer has the program, so it is attached again; to stop "
			  "forwarding, use `ringlb detach`",
			  port->name);
		port->current = port->adopted = false;
		port->lost = found = true;
	}
	return found;
}

bool interfaces_restore(struct controller *controller, bool needed, GError **error)
{
	for (struct attached_interface *port = controller->ports;
	     port < controller->ports + INTERFACE_SLOTS; port++) {
		if (!port->ifindex || port->restores == needed)
			continue;
		if (!needed)
			restorer_detach(port->ifindex);
		else if (!restorer_attach(controller->dataplane, port->ifindex, error))
			return false;
		port->restores = needed;
	}
	return true;
}

/* Gives each interface the name by which the config lists it, or none. */
static void relist(struct controller *controller, const struct config *config)
{
	const char *names[INTERFACE_SLOTS + 1] = { 0 };

	for (char **name = config->settings->interfaces; *name; name++) {
		const struct link *link = interfaces_link(controller, *name);
		uint32_t slot = link ? interface_slot(controller, link->index) : INTERFACE_SLOTS;

		/* The link that had the name goes on until the new one has the program. */
		names[slot < INTERFACE_SLOTS ? slot : slot_listed_as(controller, *name)] = *name;
	}
	for (uint32_t slot = 0; slot < INTERFACE_SLOTS; slot++)
		list_as(controller, slot, names[slot] ? names[slot] : "");
}

void interfaces_prune(struct controller *controller, const struct config *config)
{
	if (config)
		relist(controller, config);
	for (struct attached_interface *port = controller->ports;
	     port < controller->ports + INTERFACE_SLOTS; port++) {
		const struct link *link = network_link(controller->network, port->ifindex);
		g_autoptr(GError) error = NULL;

		if (link && strcmp(link->name, port->name) != 0) {
			log_info("%s is now called %s", port->name, link->name);
			g_strlcpy(port->name, link->name, sizeof(port->name));
		}
		if (!port->ifindex || (config ? port->listed_as[0] : port->adopted))
			continue;
		if (balancer_detach(port->ifindex, &error))
			log_info("detached from %s", port->name);
		else
			log_error("%s", error->message);
		*port = (struct attached_interface){ 0 };
	}
}
