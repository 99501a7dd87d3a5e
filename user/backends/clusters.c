#include "backends/clusters.h"

#include "base/log.h"
#include "base/problems.h"
#include "state/saved.h"

struct clusters {
	struct event_base *base;
	const char *state_dir;
	void (*changed)(void *user);
	void *user;
	GHashTable *by_key;
};

struct cluster {
	struct clusters *owner;
	uint64_t key;
	uint64_t version; /* changes with its topology */
	struct follower *follower;
	struct credentials credentials; /* to close; its texts are not kept */
	uint64_t logged_layout;		/* a hash */
	bool logged_lost;
};

static void cluster_free(void *pointer)
{
	struct cluster *cluster = pointer;

	follower_free(cluster->follower);
	credentials_close(&cluster->credentials);
	g_free(cluster);
}

struct clusters *clusters_new(struct event_base *base, const char *state_dir,
			      void (*changed)(void *user), void *user)
{
	return NEW(struct clusters, base, state_dir, changed, user,
		   g_hash_table_new_full(nullptr, nullptr, nullptr, cluster_free));
}

void clusters_free(struct clusters *clusters)
{
	g_hash_table_unref(clusters->by_key);
	g_free(clusters);
}

static struct cluster *clusters_find(const struct clusters *clusters, const struct pool *pool)
{
	return clusters && pool->redis_cluster[0]
		       ? g_hash_table_lookup(clusters->by_key, GSIZE_TO_POINTER(cluster_key(pool)))
		       : nullptr;
}

static struct topology *cluster_topology(const struct cluster *cluster)
{
	return cluster ? follower_topology(cluster->follower) : nullptr;
}

bool clusters_has(const struct clusters *clusters, const struct pool *pool)
{
	return clusters_find(clusters, pool);
}

struct topology *clusters_topology(const struct clusters *clusters, const struct pool *pool)
{
	return cluster_topology(clusters_find(clusters, pool));
}

const char *clusters_error(const struct clusters *clusters, const struct pool *pool)
{
	const struct cluster *cluster = clusters_find(clusters, pool);

	return cluster ? follower_error(cluster->follower) : nullptr;
}

bool clusters_is_pending(const struct clusters *clusters, const struct pool *pool)
{
	return clusters_has(clusters, pool) && !clusters_topology(clusters, pool) &&
	       !clusters_error(clusters, pool);
}

GHashTable *clusters_topologies(const struct clusters *clusters, const struct config *config)
{
	GHashTable *topologies = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, g_free);

	for (guint i = 0; g_hash_table_size(clusters->by_key) && i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];
		const struct cluster *cluster = clusters_find(clusters, pool);

		if (cluster)
			g_hash_table_insert(topologies, pool->name,
					    NEW(struct known_topology, cluster_topology(cluster),
						cluster->version));
	}
	return topologies;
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
	if (cluster->owner->state_dir)
		saved_store_topology(cluster->owner->state_dir, cluster->key, topology);
	cluster->owner->changed(cluster->owner->user);
}

static bool follow(struct clusters *clusters, const struct pool *pool, GError **error)
{
	struct cluster *cluster = g_new(struct cluster, 1);
	g_autoptr(Topology) saved = clusters->state_dir
					    ? saved_topology(clusters->state_dir, cluster_key(pool))
					    : nullptr;
	struct follower_options options = { pool->redis_cluster,
					    { pool->user, pool->password_file, pool->tls,
					      pool->tls_files },
					    saved,
					    topology_changed,
					    cluster };

	/* Base rings are cached by this version, so a new follower must not repeat an old one's. */
	*cluster = (struct cluster){ clusters, cluster_key(pool),
				     (uint64_t)g_get_monotonic_time() << 20 };
	if (credentials_open(&options.credentials, options.seeds, error))
		cluster->follower = follower_new(clusters->base, &options, error);
	cluster->credentials = options.credentials;
	if (!cluster->follower) {
		g_prefix_error(error, "pool \"%s\": ", pool->name);
		cluster_free(cluster);
		return false;
	}
	g_hash_table_insert(clusters->by_key, GSIZE_TO_POINTER(cluster->key), cluster);
	return true;
}

/* The service's cluster if it has `steer: node`, or nullptr. */
static const struct cluster *steered_by_node(const struct clusters *clusters,
					     const struct config *config,
					     const struct service *service)
{
	return steer_modes[service->steer].layout == LAYOUT_NODES
		       ? clusters_find(clusters, config_pool(config, service->pool, nullptr))
		       : nullptr;
}

/* Under `steer: node`, the hostname that nodes announce is the VIP. */
static void choose_node_names(const struct clusters *clusters, const struct config *config)
{
	GHashTableIter iterator;
	const struct cluster *cluster;

	g_hash_table_iter_init(&iterator, clusters->by_key);
	while (g_hash_table_iter_next(&iterator, nullptr, (void **)&cluster))
		follower_use_hostnames(cluster->follower, true);
	EACH_SERVICE(service, config)
		if ((cluster = steered_by_node(clusters, config, service)))
			follower_use_hostnames(cluster->follower, false);
}

bool clusters_follow(struct clusters *clusters, const struct config *config, GError **error)
{
	EACH_POOL(pool, config)
		if (pool->redis_cluster[0] && !clusters_find(clusters, pool) &&
		    !follow(clusters, pool, error))
			return false;
	choose_node_names(clusters, config);
	return true;
}

void clusters_prune(struct clusters *clusters, const struct config *config)
{
	g_autoptr(GHashTable) wanted = g_hash_table_new(nullptr, nullptr);
	GHashTableIter iterator;
	struct cluster *cluster;

	EACH_POOL(pool, config)
		g_hash_table_add(wanted, clusters_find(clusters, pool));
	g_hash_table_iter_init(&iterator, clusters->by_key);
	while (g_hash_table_iter_next(&iterator, nullptr, (void **)&cluster)) {
		if (!g_hash_table_contains(wanted, cluster)) {
			saved_forget_topology(clusters->state_dir, cluster->key);
			g_hash_table_iter_remove(&iterator);
		}
	}
	choose_node_names(clusters, config);
}

void clusters_watch(struct clusters *clusters, const struct config *config)
{
	EACH_POOL(pool, config) {
		struct cluster *cluster = clusters_find(clusters, pool);
		const char *trouble = cluster ? follower_error(cluster->follower) : nullptr;

		if (!cluster || cluster->logged_lost == (trouble != nullptr))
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

void clusters_judge(const struct clusters *clusters, const struct config *config,
		    struct backends *backends)
{
	EACH_POOL(pool, config) {
		const struct topology *topology = cluster_topology(clusters_find(clusters, pool));

		for (uint32_t n = 0; topology && n < topology->node_count; n++) {
			struct backend_state *backend =
				backends_find(backends, pool->name, &topology->nodes[n].at);

			if (backend)
				backend->failed = topology->nodes[n].failed;
		}
	}
}

/* A name may resolve to the VIP for clients, so only another address is known to be wrong. */
static bool announces_vip(const struct redis_node *node, const struct service *service)
{
	struct address address;

	if (!address_parse(node->hostname, &address, nullptr))
		return node->hostname[0];
	for (uint32_t i = 0; i < service->listener_count; i++)
		if (address_equal(&service->listeners[i].address, &address))
			return true;
	return false;
}

static void advise_node(const struct redis_node *node, const struct service *service,
			GPtrArray *problems)
{
	g_autoptr(GString) missing = g_string_new(nullptr);

	if (!announces_vip(node, service))
		g_string_printf(missing, "`cluster-announce-hostname %s`",
				show_address(&service->listeners[0].address).text);
	if (node->endpoint_type != ENDPOINT_HOSTNAME && node->endpoint_type != ENDPOINT_NOT_ASKED)
		g_string_append_printf(missing, "%s`cluster-preferred-endpoint-type hostname`",
				       missing->len ? " and " : "");
	if (missing->len && !node->failed)
		problem_add(problems, "node_bypasses_vip", "set that on the node",
			    "service \"%s\": node %s sends clients past the VIP, for want of %s",
			    service->name, show_endpoint(&node->at).text, missing->str);
}

static void advise_pool(const struct pool *pool, const struct topology *topology,
			GPtrArray *problems)
{
	for (uint32_t n = 0; topology && n < topology->node_count; n++)
		if (!node_has_address(&topology->nodes[n]))
			problem_add(problems, "node_without_address",
				    "check its name with `getent hosts`",
				    "pool \"%s\": node %s has no address", pool->name,
				    show_node(&topology->nodes[n]).text);
}

void clusters_advise(const struct clusters *clusters, const struct config *config,
		     GPtrArray *problems)
{
	EACH_POOL(pool, config)
		advise_pool(pool, cluster_topology(clusters_find(clusters, pool)), problems);
	EACH_SERVICE(service, config) {
		const struct topology *topology =
			cluster_topology(steered_by_node(clusters, config, service));

		for (uint32_t n = 0; topology && n < topology->node_count; n++)
			advise_node(&topology->nodes[n], service, problems);
	}
}
