#include "gateway/rules.h"

#include "gateway/client_list.h"
#include "gateway/facade.h"
#include "gateway/fanout.h"
#include "gateway/forward.h"
#include "gateway/hot_slots.h"
#include "gateway/pubsub.h"
#include "gateway/scan.h"
#include "gateway/script.h"
#include "gateway/session.h"
#include "gateway/split.h"
#include "gateway/stateless.h"
#include "gateway/transaction.h"
#include "gateway/unknown.h"

enum { ANY_TIME = COMMAND_BEFORE_AUTH | COMMAND_IMMEDIATE | COMMAND_SUBSCRIBED };
enum { SPLITS = COMMAND_QUEUES | COMMAND_SPLITS };
enum { SCRIPT = COMMAND_QUEUES | COMMAND_FENCED };

static const struct command_rule {
	const char *name;
	handler *handle;
	uint32_t flags;
	enum merge merge;
} rules[] = {
	/* Named here because the tips are wrong: Redis 7.0 offers to split MSETNX too. */
	{ "mget", handle_split, SPLITS | COMMAND_SPREADS | COMMAND_MISSES, MERGE_LIST },
	{ "mset", handle_split, SPLITS, MERGE_ALL_SUCCEEDED },
	{ "msetex", handle_split, SPLITS, MERGE_ALL_SUCCEEDED },
	{ "del", handle_split, SPLITS, MERGE_SUM },
	{ "unlink", handle_split, SPLITS, MERGE_SUM },
	{ "exists", handle_split, SPLITS | COMMAND_SPREADS, MERGE_SUM },
	{ "touch", handle_split, SPLITS, MERGE_SUM },
	{ "sunion", handle_split, SPLITS | COMMAND_SPREADS, MERGE_UNION },
	{ "sinter", handle_split, SPLITS | COMMAND_SPREADS, MERGE_INTERSECTION },
	{ "sdiff", handle_split, SPLITS | COMMAND_SPREADS, MERGE_DIFFERENCE },
	{ "sintercard", handle_split, SPLITS | COMMAND_SPREADS, MERGE_INTERSECTION_SIZE },
	{ "zintercard", handle_split, SPLITS | COMMAND_SPREADS, MERGE_INTERSECTION_SIZE },

	{ "get", handle_forward, COMMAND_QUEUES | COMMAND_SPREADS | COMMAND_MISSES },
	{ "ringlb", handle_hot },

	{ "auth", handle_auth, COMMAND_BEFORE_AUTH },
	{ "hello", handle_hello, COMMAND_BEFORE_AUTH },
	{ "quit", handle_quit, ANY_TIME },
	{ "reset", handle_reset, ANY_TIME },
	{ "ping", handle_ping, COMMAND_SUBSCRIBED | COMMAND_QUEUES },
	{ "echo", handle_echo, COMMAND_QUEUES },
	{ "select", handle_select },
	{ "client", handle_unsupported },
	{ "client|id", handle_client_id },
	{ "client|info", handle_client_info },
	{ "client|list", handle_client_list },
	{ "client|getname", handle_client_getname },
	{ "client|setname", handle_client_setname },
	{ "client|setinfo", handle_client_setinfo },

	{ "asking", handle_ok },
	{ "readonly", handle_ok },
	{ "readwrite", handle_ok },
	{ "role", handle_role },
	{ "cluster", handle_unsupported },
	{ "cluster|info", handle_cluster_info },
	{ "cluster|keyslot", handle_any_node },
	{ "cluster|myid", handle_cluster_myid },
	{ "cluster|nodes", handle_cluster_nodes },
	{ "cluster|shards", handle_cluster_shards },
	{ "cluster|slots", handle_cluster_slots },

	{ "multi", handle_multi, COMMAND_IMMEDIATE },
	{ "exec", handle_exec, COMMAND_IMMEDIATE },
	{ "discard", handle_discard, COMMAND_IMMEDIATE },
	{ "watch", handle_watch, COMMAND_IMMEDIATE },
	{ "unwatch", handle_unwatch, COMMAND_QUEUES },

	{ "subscribe", handle_subscribe, COMMAND_SUBSCRIBED },
	{ "psubscribe", handle_subscribe, COMMAND_SUBSCRIBED },
	{ "ssubscribe", handle_subscribe, COMMAND_SUBSCRIBED },
	{ "unsubscribe", handle_unsubscribe, COMMAND_SUBSCRIBED },
	{ "punsubscribe", handle_unsubscribe, COMMAND_SUBSCRIBED },
	{ "sunsubscribe", handle_unsubscribe, COMMAND_SUBSCRIBED },
	{ "publish", handle_publish, COMMAND_QUEUES },
	{ "pubsub|channels", handle_publish, COMMAND_QUEUES },
	{ "pubsub|numpat", handle_publish, COMMAND_QUEUES },
	{ "pubsub|numsub", handle_publish, COMMAND_QUEUES },
	{ "pubsub|shardchannels", handle_fanout, 0, MERGE_LIST },
	{ "pubsub|shardnumsub", handle_fanout, 0, MERGE_SUM },

	{ "eval", handle_script, SCRIPT | COMMAND_SENDS_SCRIPT },
	{ "eval_ro", handle_script, SCRIPT | COMMAND_SENDS_SCRIPT },
	{ "evalsha", handle_script, SCRIPT | COMMAND_NAMES_SCRIPT },
	{ "evalsha_ro", handle_script, SCRIPT | COMMAND_NAMES_SCRIPT },
	{ "fcall", handle_script, SCRIPT },
	{ "fcall_ro", handle_script, SCRIPT },
	{ "script|load", handle_script_load,
	  COMMAND_ALL_NODES | COMMAND_BEST_EFFORT | COMMAND_FENCED, MERGE_ONE_SUCCEEDED },
	{ "script|exists", handle_script_exists, COMMAND_BEST_EFFORT, MERGE_MIN },
	{ "script|flush", handle_script_flush, COMMAND_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "function|load", handle_fanout, COMMAND_FENCED, MERGE_ALL_SUCCEEDED },
	{ "function|restore", handle_fanout, COMMAND_FENCED, MERGE_ALL_SUCCEEDED },

	{ "scan", handle_scan },
	{ "randomkey", handle_fanout, 0, MERGE_RANDOM },
	{ "info", handle_fanout, COMMAND_BEST_EFFORT, MERGE_INFO },
	{ "acl|setuser", handle_fanout, COMMAND_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "acl|deluser", handle_fanout, COMMAND_ALL_NODES, MERGE_MAX },
	{ "acl|getuser", handle_any_node },
	{ "acl|list", handle_any_node },
	{ "acl|users", handle_any_node },
	{ "config|get", handle_any_node },
	{ "config|resetstat", handle_fanout, COMMAND_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "command", handle_any_node },
	{ "time", handle_any_node, COMMAND_QUEUES },

	/* WAIT counts the writes of one connection, and the client's went over shared ones. */
	{ "wait", handle_unsupported },
	{ "waitaof", handle_unsupported },
	{ "script|debug", handle_unsupported },
	{ "migrate", handle_unsupported },
	{ "restore-asking", handle_unsupported },
};

static enum merge merge_for(const char *policy)
{
	static const struct {
		const char *policy;
		enum merge merge;
	} merges[] = {
		{ "all_succeeded", MERGE_ALL_SUCCEEDED },
		{ "one_succeeded", MERGE_ONE_SUCCEEDED },
		{ "agg_sum", MERGE_SUM },
		{ "agg_min", MERGE_MIN },
		{ "agg_max", MERGE_MAX },
		{ "agg_logical_and", MERGE_MIN },
		{ "agg_logical_or", MERGE_MAX },
	};

	for (size_t i = 0; policy && i < G_N_ELEMENTS(merges); i++)
		if (!strcmp(policy, merges[i].policy))
			return merges[i].merge;
	return policy ? MERGE_IMPOSSIBLE : MERGE_LIST;
}

/* A cursor means nothing to another node, and only the primary knows how a key has been used. */
static bool suits_replicas(const struct command_spec *spec)
{
	return spec->flags & COMMAND_READS && spec->keys.start && !strstr(spec->name, "scan") &&
	       !g_str_has_prefix(spec->name, "object|");
}

static handler *handler_for(struct command_spec *spec, const struct traits *traits)
{
	const char *policy = traits->request_policy;
	bool all_nodes = !g_strcmp0(policy, "all_nodes");

	if (g_str_has_prefix(spec->name, "client|") || g_str_has_prefix(spec->name, "cluster|") ||
	    !g_strcmp0(policy, "special"))
		return handle_unsupported;
	if (g_str_has_prefix(spec->name, "command|"))
		return handle_any_node;
	if (spec->flags & COMMAND_SUBCOMMANDS)
		return handle_unknown;
	if (!is_stateless(spec->name))
		spec->flags |= COMMAND_STATEFUL;
	if (!spec->keys.start && (all_nodes || !g_strcmp0(policy, "all_shards"))) {
		spec->flags |= all_nodes ? COMMAND_ALL_NODES : 0;
		spec->merge = merge_for(traits->response_policy);
		return spec->merge == MERGE_IMPOSSIBLE || spec->flags & COMMAND_BLOCKS
			       ? handle_unsupported
			       : handle_fanout;
	}
	if (!spec->keys.start && traits->private)
		return handle_unsupported;
	spec->flags |= COMMAND_QUEUES;
	if (spec->flags & COMMAND_STATEFUL)
		return handle_stateful;
	if (suits_replicas(spec))
		spec->flags |= COMMAND_SPREADS;
	return spec->flags & COMMAND_BLOCKS ? handle_blocking : handle_forward;
}

void rules_apply(struct command_spec *spec, const struct traits *traits)
{
	for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
		if (!strcmp(spec->name, rules[i].name)) {
			spec->handle = rules[i].handle;
			spec->flags |= rules[i].flags;
			spec->merge = rules[i].merge;
			return;
		}
	spec->handle = handler_for(spec, traits);
}
