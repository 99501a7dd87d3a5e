#include "report/offline.h"

#include "dataplane/instance.h"
#include "dataplane/root_reader.h"
#include "publish/file_reader.h"
#include "report/status.h"
#include "state/saved.h"

/* What a controller has left. */
typedef struct {
	struct intent *intent;
	struct dataplane *dataplane;
	struct network *network;
	struct snapshot *snapshot;
	struct interfaces interfaces;
	struct backends backends;
} Remains;

static void remains_clear(Remains *remains)
{
	if (remains->snapshot)
		backends_clear(&remains->backends);
	snapshot_free(remains->snapshot);
	g_clear_pointer(&remains->network, network_free);
	dataplane_close(remains->dataplane);
	intent_free(remains->intent);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Remains, remains_clear)

/* What a live controller knows from compiling. The kernel's rings say nothing of drains, and keep a
 * drained backend if it is the last. */
static void find_all_down(Remains *remains)
{
	g_autoptr(GHashTable) drained = backends_drained(&remains->backends, remains->intent);

	EACH_FRONTEND(listener, remains->snapshot)
	{
		size_t count;
		const uint32_t *owners = packed_ring_owners(listener->transition->packed, &count);

		listener->all_down = true;
		for (size_t i = 0; listener->all_down && i < count; i++) {
			const struct backend_state *backend = remains->backends.by_id[owners[i]];

			listener->all_down = !backend || backend->down ||
					     g_hash_table_contains(drained, backend);
		}
	}
}

static bool remains_read(Remains *remains, const char *state_dir, GError **error)
{
	if (!(remains->intent = saved_load(state_dir, error)))
		return false;

	bool only_files = remains->intent->config && !config_needs_xdp(remains->intent->config);

	remains->dataplane = only_files ? dataplane_blank(0) : dataplane_open(state_dir, error);
	if (!remains->dataplane ||
	    !(remains->network = network_new(nullptr, nullptr, nullptr, error)) ||
	    !(remains->snapshot = root_read(remains->dataplane, error)))
		return false;

	uint32_t files = files_read(remains->snapshot, remains->intent);

	interfaces_init(&remains->interfaces, remains->dataplane, remains->network,
			remains->intent->config);
	backends_init(&remains->backends, &remains->interfaces, remains->snapshot);
	backends_complete_pools(&remains->backends, remains->intent);
	find_all_down(remains);
	return files || !only_files ||
	       fail(error, "nothing is published for %s; start it with `ringlb run CONFIG`",
		    state_dir);
}

json_t *offline_status(const char *state_dir, GError **error)
{
	g_auto(Remains) remains = { 0 };

	if (!remains_read(&remains, state_dir, error))
		return nullptr;
	if (!remains.intent->config)
		return fail_null(
			error,
			"a program is forwarding, but %s has no saved state; `ringlb run CONFIG` "
			"adopts it",
			state_dir);

	struct status_source source = { remains.intent, remains.dataplane, &remains.backends };

	return count_flows(remains.dataplane, &remains.backends, &source.flows, error)
		       ? status_report(&source)
		       : nullptr;
}

GArray *offline_vips(const char *state_dir, const char **why_not, GError **error)
{
	g_auto(Remains) remains = { 0 };

	if (!remains_read(&remains, state_dir, error))
		return nullptr;

	bool up = interfaces_any_up(&remains.interfaces);

	*why_not = remains.intent->out ? "this balancer is out; `ringlb in` puts it back"
		   : up		       ? "it has no healthy backend"
				       : "no interface is up";
	return snapshot_vips(remains.snapshot, up && !remains.intent->out);
}
