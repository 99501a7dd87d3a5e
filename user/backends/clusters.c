#include "backends/clusters.h"

#include "base/log.h"
#include "controller/change/queue.h"
#include "state/saved.h"

static void cluster_free(void *pointer)
{
	struct cluster *cluster = pointer;

	if (cluster->follower)
		follower_free(cluster->follower);
	g_free(cluster);
}

GHashTable *clusters_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, cluster_free);
}

uint64_t cluster_key(const struct pool *pool)
{
	uint64_t key = name_hash(pool->user ? pool->user : "") +
		       3 * name_hash(pool->password_file ? pool->password_file : "");

	for (char **seed = pool->redis_cluster; *seed; seed++)
		key += 5 * name_hash(*seed);
	return key;
}

const struct cluster *clusters_find(const struct controller *controller, const struct pool *pool)
{
	return pool->redis_cluster[0] ? g_hash_table_lookup(controller->clusters,
							    GSIZE_TO_POINTER(cluster_key(pool)))
				      : NULL;
}

struct topology *cluster_topology(const struct cluster *cluster)
{
	return cluster ? follower_topology(cluster->follower) : NULL;
}

/* A topology also changes with details that move no traffic. */
static void log_layout(struct cluster *cluster, const struct topology *topology)
{
	uint64_t layout = XXH3_64bits_withSeed(topology->owners, sizeof(topology->owners),
					       topology->node_count);
	uint32_t primaries = 0, slots = 0;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		layout = layout * 31 + endpoint_hash(&topology->nodes[i].at);
		primaries += topology->nodes[i].slot_count > 0;
		slots += topology->nodes[i].slot_count;
	}
	if (layout == cluster->logged_layout)
		return;
	cluster->logged_layout = layout;
	log_info("the Redis Cluster of %s has a new layout: %u nodes, of which %u own %u slots",
		 topology->node_count ? show_node(&topology->nodes[0]).text : "no nodes",
		 topology->node_count, primaries, slots);
}

static void topology_changed(struct topology *topology, void *context)
{
	struct cluster *cluster = context;

	log_layout(cluster, topology);
	cluster->version++;
	saved_store_topology(cluster->controller->state_dir, cluster->key, topology);
	changes_restage(cluster->controller);
	controller_notice(cluster->controller);
}

static bool follow(struct controller *controller, const struct pool *pool, GError **error)
{
	struct cluster *cluster = g_new(struct cluster, 1);
	g_autoptr(Topology) saved = saved_topology(controller->state_dir, cluster_key(pool));
	struct follower_options options = { pool->redis_cluster,
					    { pool->user, pool->password_file },
					    saved,
					    topology_changed,
					    cluster };

	/* No two followers may give a base ring the same version. */
	*cluster = (struct cluster){ controller, cluster_key(pool),
				     (uint64_t)g_get_monotonic_time() << 20 };
	cluster->follower = follower_new(controller->base, &options, error);
	if (!cluster->follower) {
		g_prefix_error(error, "pool \"%s\": ", pool->name);
		cluster_free(cluster);
		return false;
	}
	g_hash_table_insert(controller->clusters, GSIZE_TO_POINTER(cluster->key), cluster);
	return true;
}

/* The service's cluster if it has `steer: node`, or NULL. */
static const struct cluster *steered_by_node(const struct controller *controller,
					     const struct config *config,
					     const struct service *service)
{
	return service->steer == STEER_NODE
		       ? clusters_find(controller, config_pool(config, service->pool, NULL))
		       : NULL;
}

/* Under `steer: node`, the hostname that nodes announce is the VIP. */
static void shun_vips(const struct controller *controller, const struct config *config)
{
	GHashTableIter iterator;
	const struct cluster *cluster;

	g_hash_table_iter_init(&iterator, controller->clusters);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&cluster))
		follower_use_hostnames(cluster->follower, true);
	for (guint i = 0; i < config->services->len; i++)
		if ((cluster = steered_by_node(controller, config, config->services->pdata[i])))
			follower_use_hostnames(cluster->follower, false);
}

bool clusters_follow(struct controller *controller, const struct config *config, GError **error)
{
	for (guint i = 0; i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];

		if (pool->redis_cluster[0] && !clusters_find(controller, pool) &&
		    !follow(controller, pool, error))
			return false;
	}
	shun_vips(controller, config);
	return true;
}

void clusters_prune(struct controller *controller, const struct config *config)
{
	g_autoptr(GHashTable) wanted = g_hash_table_new(NULL, NULL);
	GHashTableIter iterator;
	struct cluster *cluster;

	for (guint i = 0; i < config->pools->len; i++)
		g_hash_table_add(wanted,
				 (void *)clusters_find(controller, config->pools->pdata[i]));
	g_hash_table_iter_init(&iterator, controller->clusters);
	while (g_hash_table_iter_next(&iterator, NULL, (void **)&cluster)) {
		if (!g_hash_table_contains(wanted, cluster)) {
			saved_forget_topology(controller->state_dir, cluster->key);
			g_hash_table_iter_remove(&iterator);
		}
	}
	shun_vips(controller, config);
}

void clusters_watch(struct controller *controller)
{
	const GPtrArray *pools = controller->intent->config->pools;

	for (guint i = 0; i < pools->len; i++) {
		const struct pool *pool = pools->pdata[i];
		struct cluster *cluster = (struct cluster *)clusters_find(controller, pool);
		const char *trouble = cluster ? follower_error(cluster->follower) : NULL;

		if (!cluster || cluster->logged_lost == (trouble != NULL))
			continue;
		cluster->logged_lost = trouble;
		if (trouble)
			log_warning("pool \"%s\": %s%s", pool->name, trouble,
				    cluster_topology(cluster) ? "; keeping the last slot table"
							      : "");
		else
			log_info("pool \"%s\": its cluster answers again", pool->name);
	}
}

void clusters_judge(struct controller *controller, const struct config *config)
{
	for (guint i = 0; i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];
		const struct topology *topology = cluster_topology(clusters_find(controller, pool));

		for (uint32_t n = 0; topology && n < topology->node_count; n++) {
			struct backend_state *backend =
				backends_find(&controller->backends, pool_key(pool->name),
					      &topology->nodes[n].at);

			if (backend)
				backend->failed = topology->nodes[n].failed;
		}
	}
}

/* A name may resolve to the VIP for clients, so only another address is known to be wrong. */
static bool announces_vip(const struct redis_node *node, const struct service *service)
{
	struct address address;

	if (!address_parse(node->hostname, &address, NULL))
		return node->hostname[0];
	for (uint32_t i = 0; i < service->listener_count; i++)
		if (address_equal(&service->listeners[i].address, &address))
			return true;
	return false;
}

static void advise_node(const struct redis_node *node, const struct service *service,
			GPtrArray *problems)
{
	g_autoptr(GString) missing = g_string_new(NULL);

	if (!announces_vip(node, service))
		g_string_printf(missing, "`cluster-announce-hostname %s`",
				show_address(&service->listeners[0].address).text);
	if (node->endpoint_type != ENDPOINT_HOSTNAME && node->endpoint_type != ENDPOINT_NOT_ASKED)
		g_string_append_printf(missing, "%s`cluster-preferred-endpoint-type hostname`",
				       missing->len ? " and " : "");
	if (missing->len && !node->failed)
		g_ptr_array_add(
			problems,
			g_strdup_printf(
				"service \"%s\": node %s sends clients past the VIP; set %s on it",
				service->name, show_endpoint(&node->at).text, missing->str));
}

static void advise_pool(const struct pool *pool, const struct topology *topology,
			GPtrArray *problems)
{
	for (uint32_t n = 0; topology && n < topology->node_count; n++)
		if (!node_has_address(&topology->nodes[n]))
			g_ptr_array_add(problems,
					g_strdup_printf("pool \"%s\": node %s has no address; "
							"check its name with `getent hosts`",
							pool->name,
							show_node(&topology->nodes[n]).text));
}

void clusters_advise(const struct controller *controller, const struct config *config,
		     GPtrArray *problems)
{
	for (guint i = 0; i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];

		advise_pool(pool, cluster_topology(clusters_find(controller, pool)), problems);
	}
	for (guint i = 0; i < config->services->len; i++) {
		const struct service *service = config->services->pdata[i];
		const struct topology *topology =
			cluster_topology(steered_by_node(controller, config, service));

		for (uint32_t n = 0; topology && n < topology->node_count; n++)
			advise_node(&topology->nodes[n], service, problems);
	}
}
