/* The routes to the backends: whether each suits its service, and has MTU to spare for a tunnel. */
#include <linux/if_ether.h>
#include <netinet/ip6.h>

#include "backends/nexthop.h"
#include "backends/routing.h"
#include "dataplane/interfaces.h"
#include "doctor/checks.h"

enum { IPV4_HEADER = 20 };

/* The MTU that is needed on one link that leads to backends. */
struct mtu_need {
	const struct link *link;
	int device;	       /* that XDP hands the frames to */
	uint32_t needed, room; /* of the path that falls furthest short */
	const struct listener_state *listener;
};

struct path_checks {
	json_t *findings;
	const struct dry_run *run;
	GTree *needs;	      /* by the link's index */
	GHashTable *refusals; /* that have been reported */
	uint32_t largest;     /* packet that a client sends */
};

static void check_nexthop(struct path_checks *paths, const struct listener_state *listener,
			  const struct backend_state *backend)
{
	g_autoptr(GError) error = nullptr;

	if (!nexthop_check(listener, backend, &error) &&
	    g_hash_table_add(paths->refusals, g_strdup(error->message)))
		find_refusal(paths->findings, LEVEL_FAULT, "path", error->message);
}

static uint32_t overhead_of(enum forward forward, const struct backend_state *backend)
{
	uint32_t outer =
		address_is_ipv6(&backend->at.address) ? sizeof(struct ip6_hdr) : IPV4_HEADER;

	return forward_modes[forward].tunnels ? outer + forward_modes[forward].added_bytes : 0;
}

static void add_need(struct path_checks *paths, const struct listener_state *listener,
		     const struct backend_state *backend)
{
	const struct dry_run *run = paths->run;
	struct backend_slot slot;
	struct path path;

	if (!nexthop_fill(run->monitor->backends.staged, backend, &slot, &path))
		return;

	void *key = GINT_TO_POINTER(backend->hop->link);
	struct mtu_need *known = g_tree_lookup(paths->needs, key);
	struct mtu_need need = { network_link(run->network, backend->hop->link), (int)path.ifindex,
				 paths->largest + overhead_of(listener->forward, backend), path.mtu,
				 listener };

	if (!known || need.needed + known->room > known->needed + need.room)
		g_tree_insert(paths->needs, key, g_memdup2(&need, sizeof(need)));
}

static void check_room(json_t *findings, const struct mtu_need *need, uint32_t largest)
{
	const struct link *link = need->link;
	g_autofree char *name = shell_word(link->name);

	if (need->needed <= need->room) {
		find(findings, LEVEL_OK, "mtu", "%s has room for a client's packet of %u bytes",
		     link->name, largest);
		return;
	}

	json_t *finding =
		find(findings, LEVEL_WARNING, "mtu",
		     "service \"%s\": a client's packet of %u bytes needs an MTU of %u on "
		     "%s, and has %u, so it draws an ICMP error that some clients never get",
		     need->listener->service->name, largest, need->needed, link->name, need->room);

	set_fix(finding,
		"give the backends' routes to clients an `advmss` of %u, or raise the MTU on the "
		"switches and backends, then %s",
		need->room - (need->needed - largest) - 60,
		link->mtu < need->needed ? "here" : "of the route to them");
	if (link->mtu < need->needed)
		set_command(finding, nullptr, "ip link set dev %s mtu %u", name, need->needed);
}

static bool any_interface_is_native(const struct dry_run *run)
{
	EACH_INTERFACE(interface, &run->interfaces)
		if (interface->attachment.mode == XDP_CHOICE_NATIVE)
			return true;
	return false;
}

static gboolean check_need(void *key, void *value, void *data)
{
	const struct path_checks *paths = data;
	const struct mtu_need *need = value;
	const struct dry_run *run = paths->run;
	const struct link *device = network_link(run->network, need->device);

	check_room(paths->findings, need, paths->largest);
	if (device && interface_slot(&run->interfaces, device->index) == INTERFACE_SLOTS &&
	    any_interface_is_native(run))
		check_exit(paths->findings, &run->interfaces, device);
	return false;
}

/* Clients are taken to be on the internet, whatever jumbo frames the interfaces allow. */
static uint32_t largest_packet(const struct dry_run *run)
{
	uint32_t largest = 0;

	EACH_INTERFACE(interface, &run->interfaces) {
		const struct link *link = network_link(run->network, interface->ifindex);

		largest = MAX(largest, link ? link->mtu : 0);
	}
	return largest ? MIN(largest, ETH_DATA_LEN) : ETH_DATA_LEN;
}

static int compare_indexes(const void *a, const void *b, void *unused)
{
	return GPOINTER_TO_INT(a) - GPOINTER_TO_INT(b);
}

void check_paths(json_t *findings, const struct dry_run *run)
{
	g_autoptr(GTree) needs = g_tree_new_full(compare_indexes, nullptr, nullptr, g_free);
	g_autoptr(GHashTable) refusals =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GError) error = nullptr;
	struct path_checks paths = { findings, run, needs, refusals, largest_packet(run) };

	EACH_LISTENER(listener, run->monitor->backends.staged) {
		const struct base_ring *base_ring = listener->base_ring;

		if (!g_hash_table_add(seen, GSIZE_TO_POINTER(base_ring->key + listener->forward)))
			continue;
		for (uint32_t i = 0; i < base_ring->count; i++) {
			check_nexthop(&paths, listener,
				      run->monitor->backends.by_id[base_ring->ids[i]]);
			add_need(&paths, listener, run->monitor->backends.by_id[base_ring->ids[i]]);
		}
	}
	if (!routing_check_sources(&run->monitor->backends, run->monitor->backends.staged, &error))
		find_refusal(findings, LEVEL_FAULT, "path", error->message);
	g_tree_foreach(needs, check_need, &paths);
}
