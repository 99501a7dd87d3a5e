#include "backends/routing.h"

/* How services reach a backend. */
enum { USED_BY_FILE = 1 << 3, USED = 1 << 0, USED_BY_NAT = 1 << 1, USED_ON_LINK = 1 << 2 };

/* What the origins of a snapshot's backends are made from. */
typedef struct {
	const struct backends *backends;
	const struct settings *settings; /* or nullptr */
	GBytes *vrfs;
	uint8_t *uses; /* by backend */
} survey;

static void survey_clear(survey *found)
{
	g_bytes_unref(found->vrfs);
	g_free(found->uses);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(survey, survey_clear)

static GBytes *vrfs_of(const struct backends *backends, const struct settings *settings)
{
	g_autoptr(GArray) links = g_array_new(false, false, sizeof(int));

	for (char **name = settings ? settings->interfaces : nullptr; name && *name; name++) {
		const struct link *link = interfaces_link(backends->interfaces, *name);

		if (link)
			g_array_append_val(links, link->index);
	}
	return host_vrfs_above(network_host(backends->network), links);
}

static void note_use(survey *found, const struct base_ring *base_ring, enum forward forward,
		     GHashTable *seen)
{
	if (base_ring && g_hash_table_add(seen, GSIZE_TO_POINTER(base_ring->key + forward)))
		for (uint32_t i = 0; i < base_ring->count; i++)
			found->uses[base_ring->ids[i]] |=
				USED | (forward_modes[forward].translates ? USED_BY_NAT : 0) |
				(forward_modes[forward].needs_link ? USED_ON_LINK : 0);
}

static void note_file_use(survey *found, const struct base_ring *base_ring)
{
	for (uint32_t i = 0; base_ring && i < base_ring->count; i++)
		found->uses[base_ring->ids[i]] |= USED_BY_FILE;
}

static survey survey_of(const struct backends *backends, const struct config *config,
			const struct snapshot *snapshot)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	const struct settings *settings = config ? config->settings : nullptr;
	survey found = { backends, settings, vrfs_of(backends, settings),
			 g_new0(uint8_t, backends->limit) };

	EACH_FRONTEND(listener, snapshot)
	{
		if (listener->is_file) {
			note_file_use(&found, listener->base_ring);
			note_file_use(&found, listener->from);
			continue;
		}
		note_use(&found, listener->base_ring, listener->forward, seen);
		note_use(&found, listener->from, listener->forward, seen);
	}
	return found;
}

static bool is_vip(const struct address *address, const void *backends)
{
	return snapshot_has_vip(backends_newest(backends), address);
}

/* A backend that no service uses keeps the source that it had, for the flows that it still has. */
static struct origin origin_of(const survey *found, const struct backend_state *backend)
{
	struct origin origin = { .vrfs = found->vrfs, .vips = { is_vip, found->backends } };
	const struct settings *settings = found->settings;
	uint8_t uses = found->uses[backend->id] & ~USED_BY_FILE;

	if (!uses && !backend->hop && (found->uses[backend->id] || backend->from_file)) {
		origin.kind = SOURCE_SOCKET;
	} else if (!uses && backend->hop) {
		origin.kind = network_origin(backend->hop)->kind;
		origin.source = network_origin(backend->hop)->source;
	} else if (uses & USED_ON_LINK) {
		origin.kind = SOURCE_CLIENT;
	} else if (settings && (!uses || uses & USED_BY_NAT)) {
		for (uint32_t i = settings->nat_source_count; i--;) {
			if (address_family(&settings->nat_sources[i]) !=
			    address_family(&backend->at.address))
				continue;
			origin.kind = SOURCE_FIXED;
			origin.source = settings->nat_sources[i];
		}
	}
	return origin;
}

/* Returns whether `hop` has become another. */
static bool hold(const survey *found, const struct backend_state *backend, const struct hop **hop)
{
	struct network *network = found->backends->network;
	struct origin origin = origin_of(found, backend);
	const struct hop *old = *hop;

	if (old && !origin_compare(network_origin(old), &origin))
		return false;
	*hop = network_hold(network, &backend->at.address, &origin);
	network_release(network, old);
	return old;
}

void routing_adopt(struct backends *backends, const struct config *saved)
{
	g_auto(survey) found = survey_of(backends, saved, backends->live);

	EACH_BACKEND(backend, backends)
		hold(&found, backend, &backend->hop);
}

void routing_assign(struct backends *backends, const struct snapshot *snapshot)
{
	g_auto(survey) found = survey_of(backends, snapshot->config, snapshot);
	bool live = snapshot == backends->live;
	/* Backends that the live snapshot does not use are left alone while a change is staged,
	 * since they may be that change's. */
	bool all = live && !backends->staged, moved = false;

	EACH_BACKEND(backend, backends)
		if (found.uses[backend->id] ? live || !backend->configured : all && backend->hop)
			moved |= hold(&found, backend, &backend->hop);
	if (moved && live)
		backends->changed(backends->user);
}

void routing_stage(struct backends *backends, const struct snapshot *draft)
{
	g_auto(survey) found = survey_of(backends, draft->config, draft);

	EACH_BACKEND(backend, backends) {
		struct origin origin = origin_of(&found, backend);

		if (backend->configured && origin_compare(network_origin(backend->hop), &origin))
			hold(&found, backend, &backend->other_hop);
	}
}

void routing_switch(struct backends *backends)
{
	EACH_BACKEND(backend, backends) {
		const struct hop *other = backend->other_hop;

		if (other) {
			backend->other_hop = backend->hop;
			backend->hop = other;
		}
	}
}

void routing_unstage(struct backends *backends)
{
	EACH_BACKEND(backend, backends)
		network_release(backends->network, g_steal_pointer(&backend->other_hop));
}

/* Within one table, a multipath route may give each source another next hop, and any will do. */
static bool routed_alike(struct network *network, const struct backend_state *backend,
			 const struct address *source)
{
	struct origin origin = *network_origin(backend->hop);

	origin.kind = SOURCE_FIXED;
	origin.source = *source;
	const struct hop *hop = network_hold(network, &backend->at.address, &origin);
	bool alike =
		hop->table == backend->hop->table ||
		(hop->link == backend->hop->link && address_equal(&hop->via, &backend->hop->via));

	network_release(network, hop);
	return alike;
}

bool routing_check_sources(const struct backends *backends, const struct snapshot *snapshot,
			   GError **error)
{
	const struct settings *settings = snapshot->config->settings;

	if (!network_host(backends->network)->has_source_rules)
		return true;
	g_auto(survey) found = survey_of(backends, snapshot->config, snapshot);

	EACH_BACKEND(backend, backends) {
		if (!(found.uses[backend->id] & USED_BY_NAT) ||
		    network_origin(backend->hop)->kind != SOURCE_FIXED)
			continue;
		EACH_OF(source, settings->nat_sources, settings->nat_source_count)
			if (address_family(source) == address_family(&backend->at.address) &&
			    !routed_alike(backends->network, backend, source))
				return fail(
					error,
					"the host's rules route backend %s one way from %s and "
					"another from %s; list only `nat: sources` that share a "
					"routing table",
					show_endpoint(&backend->at).text,
					show_address(&network_origin(backend->hop)->source).text,
					show_address(source).text);
	}
	return true;
}

const struct hop *routing_hold_client(const struct backends *backends, const struct address *client)
{
	g_autoptr(GBytes) vrfs = vrfs_of(backends, backends->live->config->settings);

	return network_hold(backends->network, client,
			    &(struct origin){ vrfs, .vips = { is_vip, backends } });
}
