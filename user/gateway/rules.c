#include "gateway/rules.h"

#include "gateway/facade.h"
#include "gateway/fanout.h"
#include "gateway/forward.h"
#include "gateway/pubsub.h"
#include "gateway/scan.h"
#include "gateway/script.h"
#include "gateway/session.h"
#include "gateway/split.h"
#include "gateway/stateless.h"
#include "gateway/transaction.h"
#include "gateway/unknown.h"

enum { ANY_TIME = VERB_BEFORE_AUTH | VERB_IMMEDIATE | VERB_SUBSCRIBED };
enum { SCRIPT = VERB_QUEUES | VERB_FENCED };

static const struct rule {
	const char *name;
	handler *handle;
	uint32_t flags;
	enum merge merge;
} rules[] = {
	/* Named here because the tips are wrong: Redis 7.0 offers to split MSETNX too. */
	{ "mget", handle_split, VERB_QUEUES, MERGE_LIST },
	{ "mset", handle_split, VERB_QUEUES, MERGE_ALL_SUCCEEDED },
	{ "del", handle_split, VERB_QUEUES, MERGE_SUM },
	{ "unlink", handle_split, VERB_QUEUES, MERGE_SUM },
	{ "exists", handle_split, VERB_QUEUES, MERGE_SUM },
	{ "touch", handle_split, VERB_QUEUES, MERGE_SUM },

	{ "auth", handle_auth, VERB_BEFORE_AUTH },
	{ "hello", handle_hello, VERB_BEFORE_AUTH },
	{ "quit", handle_quit, ANY_TIME },
	{ "reset", handle_reset, ANY_TIME },
	{ "ping", handle_ping, VERB_SUBSCRIBED | VERB_QUEUES },
	{ "echo", handle_echo, VERB_QUEUES },
	{ "select", handle_select },
	{ "client", handle_unsupported },
	{ "client|id", handle_client_id },
	{ "client|info", handle_client_info },
	{ "client|getname", handle_client_getname },
	{ "client|setname", handle_client_setname },
	{ "client|setinfo", handle_ok },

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

	{ "multi", handle_multi, VERB_IMMEDIATE },
	{ "exec", handle_exec, VERB_IMMEDIATE },
	{ "discard", handle_discard, VERB_IMMEDIATE },
	{ "watch", handle_watch, VERB_IMMEDIATE },
	{ "unwatch", handle_unwatch, VERB_QUEUES },

	{ "subscribe", handle_subscribe, VERB_SUBSCRIBED },
	{ "psubscribe", handle_subscribe, VERB_SUBSCRIBED },
	{ "ssubscribe", handle_subscribe, VERB_SUBSCRIBED },
	{ "unsubscribe", handle_unsubscribe, VERB_SUBSCRIBED },
	{ "punsubscribe", handle_unsubscribe, VERB_SUBSCRIBED },
	{ "sunsubscribe", handle_unsubscribe, VERB_SUBSCRIBED },
	{ "publish", handle_publish, VERB_QUEUES },
	{ "pubsub|channels", handle_publish, VERB_QUEUES },
	{ "pubsub|numpat", handle_publish, VERB_QUEUES },
	{ "pubsub|numsub", handle_publish, VERB_QUEUES },
	{ "pubsub|shardchannels", handle_fanout, 0, MERGE_LIST },
	{ "pubsub|shardnumsub", handle_fanout, 0, MERGE_SUM },

	{ "eval", handle_script, SCRIPT | VERB_SENDS_SCRIPT },
	{ "eval_ro", handle_script, SCRIPT | VERB_SENDS_SCRIPT },
	{ "evalsha", handle_script, SCRIPT | VERB_NAMES_SCRIPT },
	{ "evalsha_ro", handle_script, SCRIPT | VERB_NAMES_SCRIPT },
	{ "fcall", handle_script, SCRIPT },
	{ "fcall_ro", handle_script, SCRIPT },
	{ "script|load", handle_script_load, VERB_ALL_NODES | VERB_BEST_EFFORT | VERB_FENCED,
	  MERGE_ONE_SUCCEEDED },
	{ "script|exists", handle_script_exists, VERB_BEST_EFFORT, MERGE_MIN },
	{ "script|flush", handle_script_flush, VERB_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "function|load", handle_fanout, VERB_FENCED, MERGE_ALL_SUCCEEDED },
	{ "function|restore", handle_fanout, VERB_FENCED, MERGE_ALL_SUCCEEDED },

	{ "scan", handle_scan },
	{ "randomkey", handle_fanout, 0, MERGE_RANDOM },
	{ "info", handle_fanout, VERB_BEST_EFFORT, MERGE_INFO },
	{ "acl|setuser", handle_fanout, VERB_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "acl|deluser", handle_fanout, VERB_ALL_NODES, MERGE_MAX },
	{ "acl|getuser", handle_any_node },
	{ "acl|list", handle_any_node },
	{ "acl|users", handle_any_node },
	{ "config|get", handle_any_node },
	{ "config|resetstat", handle_fanout, VERB_ALL_NODES, MERGE_ALL_SUCCEEDED },
	{ "command", handle_any_node },
	{ "time", handle_any_node, VERB_QUEUES },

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

static handler *handler_for(struct verb *verb, const struct traits *traits)
{
	const char *policy = traits->request_policy;
	bool all_nodes = !g_strcmp0(policy, "all_nodes");

	if (g_str_has_prefix(verb->name, "client|") || g_str_has_prefix(verb->name, "cluster|") ||
	    !g_strcmp0(policy, "special"))
		return handle_unsupported;
	if (g_str_has_prefix(verb->name, "command|"))
		return handle_any_node;
	if (verb->flags & VERB_SUBCOMMANDS)
		return handle_unknown;
	if (!is_stateless(verb->name))
		verb->flags |= VERB_STATEFUL;
	if (!verb->keys.start && (all_nodes || !g_strcmp0(policy, "all_shards"))) {
		verb->flags |= all_nodes ? VERB_ALL_NODES : 0;
		verb->merge = merge_for(traits->response_policy);
		return verb->merge == MERGE_IMPOSSIBLE || verb->flags & VERB_BLOCKS
			       ? handle_unsupported
			       : handle_fanout;
	}
	if (!verb->keys.start && traits->private)
		return handle_unsupported;
	verb->flags |= VERB_QUEUES;
	if (verb->flags & VERB_STATEFUL)
		return handle_stateful;
	return verb->flags & VERB_BLOCKS ? handle_blocking : handle_forward;
}

void rules_apply(struct verb *verb, const struct traits *traits)
{
	for (size_t i = 0; i < G_N_ELEMENTS(rules); i++)
		if (!strcmp(verb->name, rules[i].name)) {
			verb->handle = rules[i].handle;
			verb->flags |= rules[i].flags;
			verb->merge = rules[i].merge;
			return;
		}
	verb->handle = handler_for(verb, traits);
}
