#include "controller/routing.h"

#include "controller/changes.h"
#include "controller/interfaces.h"

#define USED_BY(forward) (1U << (forward))

/* What the origins of a steering's servers are made from. */
typedef struct {
	const struct controller *controller;
	const struct settings *settings; /* or NULL */
	GBytes *vrfs;
	uint8_t *uses; /* by server: USED_BY() each way of forwarding that reaches it */
} survey;

static void survey_clear(survey *found)
{
	g_bytes_unref(found->vrfs);
	g_free(found->uses);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(survey, survey_clear)

static GBytes *vrfs_of(const struct controller *controller, const struct settings *settings)
{
	g_autoptr(GArray) links = g_array_new(false, false, sizeof(int));

	for (char **name = settings ? settings->interfaces : NULL; name && *name; name++) {
		const struct link *link = interfaces_link(controller, *name);

		if (link)
			g_array_append_val(links, link->index);
	}
	return host_vrfs_above(network_host(controller->network), links);
}

static void note_use(survey *found, const struct lineup *lineup, enum forward forward,
		     GHashTable *seen)
{
	if (lineup && g_hash_table_add(seen, GSIZE_TO_POINTER(lineup->key + forward)))
		for (uint32_t i = 0; i < lineup->count; i++)
			found->uses[lineup->ids[i]] |= USED_BY(forward);
}

static survey survey_of(const struct controller *controller, const struct config *config,
			const struct steering *steering)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	const struct settings *settings = config ? config->settings : NULL;
	survey found = { controller, settings, vrfs_of(controller, settings),
			 g_new0(uint8_t, controller->servers.limit) };

	EACH_BINDING(binding, steering) {
		note_use(&found, binding->lineup, binding->forward, seen);
		note_use(&found, binding->from, binding->forward, seen);
	}
	return found;
}

static bool is_vip(const struct address *address, const void *controller)
{
	return steering_has_vip(changes_steering(controller), address);
}

/* A server that no service uses keeps the source that it had, for the flows that it still has. */
static struct origin origin_of(const survey *found, const struct server *server)
{
	struct origin origin = { .vrfs = found->vrfs, .vips = { is_vip, found->controller } };
	const struct settings *settings = found->settings;
	uint8_t uses = found->uses[server->id];

	if (!uses && server->hop) {
		origin.kind = network_origin(server->hop)->kind;
		origin.source = network_origin(server->hop)->source;
	} else if (uses & USED_BY(FORWARD_L2)) {
		origin.kind = SOURCE_CLIENT;
	} else if (settings && (!uses || uses & USED_BY(FORWARD_NAT))) {
		for (uint32_t i = settings->nat_source_count; i--;) {
			if (address_family(&settings->nat_sources[i]) !=
			    address_family(&server->at.address))
				continue;
			origin.kind = SOURCE_FIXED;
			origin.source = settings->nat_sources[i];
		}
	}
	return origin;
}

/* Returns whether `hop` has become another. */
static bool hold(const survey *found, const struct server *server, const struct hop **hop)
{
	struct network *network = found->controller->network;
	struct origin origin = origin_of(found, server);
	const struct hop *old = *hop;

	if (old && !origin_compare(network_origin(old), &origin))
		return false;
	*hop = network_hold(network, &server->at.address, &origin);
	network_release(network, old);
	return old;
}

void routing_adopt(struct controller *controller)
{
	g_auto(survey) found =
		survey_of(controller, controller->intent->config, controller->steering);

	EACH_SERVER(server, &controller->servers)
		hold(&found, server, &server->hop);
}

void routing_assign(struct controller *controller, const struct steering *steering, bool live)
{
	g_auto(survey) found = survey_of(controller, steering->config, steering);
	/* While a change is staged, a server that is not in use may be one of its newcomers. */
	bool all = live && changes_steering(controller) == steering, moved = false;

	EACH_SERVER(server, &controller->servers)
		if (found.uses[server->id] ? live || !server->configured : all && server->hop)
			moved |= hold(&found, server, &server->hop);
	if (moved && live)
		controller_refresh_soon(controller);
}

void routing_stage(struct controller *controller, const struct steering *draft)
{
	g_auto(survey) found = survey_of(controller, draft->config, draft);

	EACH_SERVER(server, &controller->servers) {
		struct origin origin = origin_of(&found, server);

		if (server->configured && origin_compare(network_origin(server->hop), &origin))
			hold(&found, server, &server->other_hop);
	}
}

void routing_switch(struct controller *controller)
{
	EACH_SERVER(server, &controller->servers) {
		const struct hop *other = server->other_hop;

		if (other) {
			server->other_hop = server->hop;
			server->hop = other;
		}
	}
}

void routing_unstage(struct controller *controller)
{
	EACH_SERVER(server, &controller->servers)
		network_release(controller->network, g_steal_pointer(&server->other_hop));
}

/* Within one table, a multipath route may give each source another next hop, and any will do. */
static bool routed_alike(struct network *network, const struct server *server,
			 const struct address *source)
{
	struct origin origin = *network_origin(server->hop);

	origin.kind = SOURCE_FIXED;
	origin.source = *source;
	const struct hop *hop = network_hold(network, &server->at.address, &origin);
	bool alike =
		hop->table == server->hop->table ||
		(hop->link == server->hop->link && address_equal(&hop->via, &server->hop->via));

	network_release(network, hop);
	return alike;
}

bool routing_check_sources(const struct controller *controller, const struct steering *steering,
			   GError **error)
{
	const struct settings *settings = steering->config->settings;

	if (!network_host(controller->network)->has_source_rules)
		return true;
	g_auto(survey) found = survey_of(controller, steering->config, steering);

	EACH_SERVER(server, &controller->servers) {
		if (!(found.uses[server->id] & USED_BY(FORWARD_NAT)) ||
		    network_origin(server->hop)->kind != SOURCE_FIXED)
			continue;
		for (uint32_t i = 0; i < settings->nat_source_count; i++) {
			const struct address *source = &settings->nat_sources[i];

			if (address_family(source) == address_family(&server->at.address) &&
			    !routed_alike(controller->network, server, source))
				return fail(
					error,
					"the host's rules route backend %s one way from %s and "
					"another from %s; list only `nat: sources` that share a "
					"routing table",
					show_endpoint(&server->at).text,
					show_address(&network_origin(server->hop)->source).text,
					show_address(source).text);
		}
	}
	return true;
}
