#include "dataplane/exits.h"

#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "dataplane/counters.h"
#include "dataplane/programs.h"
#include "dataplane/send_failures.h"
#include "dataplane/tc_filter.h"
#include "net/device.h"

/* Asking about a device can be slow, and it sends no notice when its answer changes. So answers are
 * kept until frames are lost, or for this long. */
enum { ANSWER_SECONDS = 30 };

struct device_answer {
	bool native; /* the device ran our program, which some drivers need */
	struct xdp_support support;
};

struct exits {
	const struct interfaces *interfaces;
	GHashTable *answers; /* by the device's index */
	int age;	     /* of the answers, in seconds */
	uint64_t failures;   /* to send, as last read */
	struct send_failures *counter;
	int program;	/* for tc, or -1 */
	bool filtering; /* the program is attached, or an earlier controller's may be */
};

struct exits *exits_new(const struct interfaces *interfaces)
{
	struct exits *exits = g_new(struct exits, 1);
	g_autoptr(GError) error = nullptr;

	*exits = (struct exits){ interfaces,
				 g_hash_table_new_full(nullptr, nullptr, nullptr, g_free),
				 .counter = send_failures_start(interfaces->dataplane, &error),
				 .program = -1, .filtering = true };
	if (error)
		log_warning("frames that XDP fails to send will not be counted: %s",
			    error->message);
	return exits;
}

void exits_free(struct exits *exits)
{
	if (!exits)
		return;
	if (!exits->interfaces->dataplane->root) /* the controller failed to start */
		send_failures_stop(exits->interfaces->dataplane->instance);
	send_failures_free(exits->counter);
	g_hash_table_unref(exits->answers);
	if (exits->program >= 0)
		close(exits->program);
	g_free(exits);
}

static bool is_native(const struct attached_interface *attached)
{
	return attached->attachment.mode == XDP_CHOICE_NATIVE;
}

static bool is_veth(const struct link *link)
{
	return !strcmp(link->kind, "veth");
}

/* Itself, or as a bond of listed members. */
static bool runs_natively(const struct interfaces *interfaces, const struct link *device)
{
	EACH_INTERFACE(attached, interfaces) {
		const struct link *link = network_link(interfaces->network, attached->ifindex);

		if (link && is_native(attached) &&
		    (link == device ||
		     (link->master == device->index && !strcmp(device->kind, "bond"))))
			return true;
	}
	return false;
}

/* Before Linux 6.3 drivers do not tell, and no frame of several buffers can be redirected. A veth
 * takes frames while its peer polls, which GRO or a program makes it do. */
static struct device_answer ask_device(const struct interfaces *interfaces,
				       const struct link *device)
{
	struct device_answer answer = { runs_natively(interfaces, device),
					device_xdp_support(device) };
	struct veth_peer peer;

	if (!answer.support.known)
		answer.support.takes_redirects =
			is_veth(device) ? device_peer(device, &peer) &&
						  (peer.runs_native_xdp || peer.offloads.gro)
					: answer.native;
	return answer;
}

static bool gets_jumbo_frames(const struct interfaces *interfaces, const struct link *device)
{
	EACH_INTERFACE(attached, interfaces) {
		const struct link *link = network_link(interfaces->network, attached->ifindex);

		if (link && link != device && is_native(attached) &&
		    MIN(link->mtu, device->mtu) > ONE_PAGE_MTU)
			return true;
	}
	return false;
}

bool device_takes_frames(const struct interfaces *interfaces, const struct link *device)
{
	return ask_device(interfaces, device).support.takes_redirects;
}

static const struct device_answer *answer_of(struct exits *exits, const struct link *device)
{
	struct device_answer *answer =
		g_hash_table_lookup(exits->answers, GINT_TO_POINTER(device->index));

	if (!answer || answer->native != runs_natively(exits->interfaces, device)) {
		answer = g_new(struct device_answer, 1);
		*answer = ask_device(exits->interfaces, device);
		g_hash_table_insert(exits->answers, GINT_TO_POINTER(device->index), answer);
	}
	return answer;
}

/* An interface that the config no longer lists is about to lose its program. */
static bool is_leaving(const struct interfaces *interfaces, const struct config *config,
		       const struct link *device)
{
	if (interface_slot(interfaces, device->index) == INTERFACE_SLOTS)
		return false;
	for (char **name = config->settings->interfaces; *name; name++)
		if (interfaces_link(interfaces, *name) == device)
			return false;
	return true;
}

static bool refuses_frames(struct exits *exits, const struct config *config, uint32_t ifindex)
{
	const struct interfaces *interfaces = exits->interfaces;
	const struct link *device = network_link(interfaces->network, (int)ifindex);

	if (!device)
		return true;

	const struct xdp_support *support = &answer_of(exits, device)->support;

	return !support->takes_redirects ||
	       (!support->takes_multi_buffer_redirects && gets_jumbo_frames(interfaces, device)) ||
	       (!is_veth(device) && is_leaving(interfaces, config, device));
}

/* Whether a packet that arrived there leaves by that device through tc, as bpf/to_tc.h decides. */
static bool goes_by_tc(const struct interface *arrival, uint32_t ifindex, bool refuses)
{
	return arrival->ifindex && (arrival->all_by_tc || (refuses && arrival->ifindex != ifindex));
}

static bool any_goes_by_tc(const struct root *root, uint32_t ifindex, bool refuses)
{
	for (uint32_t slot = 0; slot < INTERFACE_SLOTS; slot++)
		if (goes_by_tc(&root->interfaces[slot], ifindex, refuses))
			return true;
	return false;
}

static void flag_interfaces(struct exits *exits, const struct config *config, struct root *root)
{
	EACH_OF(interface, root->interfaces, INTERFACE_SLOTS) {
		const struct link *link =
			network_link(exits->interfaces->network, (int)interface->ifindex);

		if (!link)
			continue;
		interface->refuses_frames = refuses_frames(exits, config, interface->ifindex);
		interface->all_by_tc =
			interface->generic ||
			(is_veth(link) && !answer_of(exits, link)->support.takes_redirects);
	}
}

static void flag_backends(struct exits *exits, const struct config *config, struct root *root)
{
	bool refuses = false, by_tc = false;
	uint32_t last = 0;

	EACH_OF(backend, root->backends, root->backend_count) {
		uint32_t ifindex = root->paths[backend->path].ifindex;

		if (!backend->path)
			continue;
		if (ifindex != last) {
			last = ifindex;
			refuses = refuses_frames(exits, config, ifindex);
			by_tc = any_goes_by_tc(root, ifindex, refuses);
		}
		if (refuses)
			backend->flags |= BACKEND_REFUSES_FRAMES;
		if (by_tc)
			backend->flags &= ~BACKEND_FAST_PATH;
	}
}

/* The set of the devices that the interface's packets reach through tc. NAT's replies can leave by
 * any attached interface. */
static GHashTable *find_exits_by_tc(const struct root *root, const struct interface *arrival)
{
	GHashTable *devices = g_hash_table_new(nullptr, nullptr);

	EACH_OF(exit, root->interfaces, INTERFACE_SLOTS)
		if (exit->ifindex && (exit == arrival || root->nat.table.array_count) &&
		    goes_by_tc(arrival, exit->ifindex, exit->refuses_frames))
			g_hash_table_add(devices, GUINT_TO_POINTER(exit->ifindex));
	for (const struct backend_slot *backend = root->backends;
	     arrival->ifindex && backend < root->backends + root->backend_count; backend++) {
		uint32_t ifindex = root->paths[backend->path].ifindex;

		if (backend->path &&
		    goes_by_tc(arrival, ifindex, backend->flags & BACKEND_REFUSES_FRAMES))
			g_hash_table_add(devices, GUINT_TO_POINTER(ifindex));
	}
	return devices;
}

json_t *exits_by_tc(const struct root *root, uint32_t slot)
{
	g_autoptr(GHashTable) devices = find_exits_by_tc(root, &root->interfaces[slot]);
	struct if_nameindex *links = g_hash_table_size(devices) ? if_nameindex() : nullptr;
	json_t *names = json_array();

	for (struct if_nameindex *link = links; link && link->if_index; link++)
		if (g_hash_table_contains(devices, GUINT_TO_POINTER(link->if_index)))
			json_array_append_new(names, json_text(link->if_name));
	if (links)
		if_freenameindex(links);
	return names;
}

static bool needs_tc(const struct root *root)
{
	for (uint32_t slot = 0; slot < INTERFACE_SLOTS; slot++) {
		g_autoptr(GHashTable) devices =
			root->interfaces[slot].ifindex
				? find_exits_by_tc(root, &root->interfaces[slot])
				: nullptr;

		if (devices && g_hash_table_size(devices))
			return true;
	}
	return false;
}

static bool attach_everywhere(struct exits *exits, GError **error)
{
	if (exits->program < 0)
		exits->program = load_program(exits->interfaces->dataplane, "ringlb_send", error);
	if (exits->program < 0)
		return false;
	exits->filtering = true;
	EACH_INTERFACE(attached, exits->interfaces)
		if (!tc_filter_runs(TC_SEND, attached->ifindex, exits->program) &&
		    !tc_filter_attach(TC_SEND, attached->ifindex, exits->program, error))
			return false;
	return true;
}

/* A bond's native program runs on its members. */
static void watch_interfaces(struct exits *exits)
{
	const struct interfaces *interfaces = exits->interfaces;
	g_autoptr(GHashTable) devices = g_hash_table_new(nullptr, nullptr);

	EACH_INTERFACE(attached, interfaces) {
		const struct link *listed = network_link(interfaces->network, attached->ifindex);
		bool bond = listed && !strcmp(listed->kind, "bond");

		g_hash_table_add(devices, GINT_TO_POINTER(attached->ifindex));
		EACH_LINK(member, network_host(interfaces->network))
			if (bond && member->master == attached->ifindex)
				g_hash_table_add(devices, GINT_TO_POINTER(member->index));
	}
	send_failures_watch(exits->counter, devices);
}

bool exits_prepare(struct exits *exits, const struct config *config, struct root *root,
		   GError **error)
{
	flag_interfaces(exits, config, root);
	flag_backends(exits, config, root);
	if (exits->counter)
		watch_interfaces(exits);
	return !needs_tc(root) || attach_everywhere(exits, error);
}

static gboolean is_outdated(void *key, void *value, void *interfaces)
{
	const struct link *device =
		network_link(((struct interfaces *)interfaces)->network, GPOINTER_TO_INT(key));
	struct device_answer answer =
		device ? ask_device(interfaces, device) : (struct device_answer){ 0 };

	return !device || memcmp(&answer, value, sizeof(answer)) != 0;
}

/* Returns whether any has changed. */
static bool renew_answers(struct exits *exits)
{
	uint64_t failures = count_drops(exits->interfaces->dataplane, DROP_SEND_FAILED);

	if (failures == exits->failures && ++exits->age < ANSWER_SECONDS)
		return false;
	exits->failures = failures;
	exits->age = 0;
	return g_hash_table_foreach_remove(exits->answers, is_outdated, (void *)exits->interfaces);
}

bool exits_find_lost(const struct exits *exits)
{
	const struct interfaces *interfaces = exits->interfaces;
	const struct root *root = interfaces->dataplane->root;

	if (!exits->filtering || !needs_tc(root))
		return false;
	EACH_INTERFACE(attached, interfaces) {
		if ((int)root->interfaces[attached - interfaces->slots].ifindex !=
			    attached->ifindex ||
		    !network_link(interfaces->network, attached->ifindex) ||
		    tc_filter_runs(TC_SEND, attached->ifindex, exits->program))
			continue;
		log_error("%s no longer has the tc program, so it is attached again",
			  attached->name);
		return true;
	}
	return false;
}

bool exits_watch(struct exits *exits)
{
	if (exits->filtering && !needs_tc(exits->interfaces->dataplane->root)) {
		EACH_INTERFACE(attached, exits->interfaces)
			tc_filter_detach(TC_SEND, attached->ifindex);
		exits->filtering = false;
	}
	return renew_answers(exits);
}
