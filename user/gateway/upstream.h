/* A connection to a node. Replies come in the order of commands, so it keeps a queue of parts.
 * upstream_pool.h opens upstreams, and upstream_io.h moves their bytes. */
#pragma once

#include "gateway/login.h"

struct upstream;

/* See fence.h. */
enum fencing { UNFENCED, FENCED, ECHO_FENCE, HELLO_FENCE };

/* The commands that one request sends to one node. They are never interleaved with others. */
struct part {
	struct part *next;
	struct redis_request *request; /* nullptr if nobody wants the replies */
	struct text wire;	       /* the request owns these bytes */
	uint32_t replies;	       /* still to come */
	uint32_t cursor;	       /* for the request's own use */
	/* Or 0. The replies up to and including the next EXEC's. An OK or QUEUED among them may be
	 * skipped; the request counts this down for those that it is shown. */
	uint32_t until_exec;
	uint16_t node;
	bool optional;	 /* the request can do without it */
	bool to_replica; /* if it fails, the primary is asked */
	uint8_t fencing;
};

/* The block of a part that has no request. A short command fits behind the part. */
enum { LONE_PART_SIZE = 128 };

enum upstream_use {
	UPSTREAM_SHARED,
	UPSTREAM_SPARE,
	/* The rest belong to one client. */
	UPSTREAM_BORROWED, /* for one request */
	UPSTREAM_WATCHING,
	UPSTREAM_SUBSCRIBED,
	UPSTREAM_DEDICATED, /* for commands that may leave state on it */
};

/* A login has several shared upstreams to a node, so that a long script holds up no other command.
 */
enum lane {
	LANE_PLAIN,
	LANE_FIRST_SCRIPT,
	LANE_LAST_SCRIPT = LANE_FIRST_SCRIPT + 3,
	LANE_REPLICA, /* it has sent READONLY */
	LANE_PROBE,   /* these two ask whether a silent node is alive */
	LANE_QUICK_PROBE,
	LANE_REPLICATION, /* see replicas.h */
	LANE_COUNT,
	LANE_DEDICATED = LANE_COUNT, /* not shared: a client's own UPSTREAM_DEDICATED */
};

/* Why an upstream was never connected, besides values of errno. */
enum { UPSTREAM_NODE_HUNG = -1, UPSTREAM_OVER_BUDGET = -2 };

/* The private upstreams of one client. */
struct upstream_owner {
	LIST_HEAD(, upstream) upstreams;
	uint32_t count;
};

/* How upstreams report to the code above them. */
struct upstream_listener {
	/* These four are for parts that have a request. */
	void (*reply)(struct part *part, struct io_frame *frame);
	/* The part has left the queue, answered or lost. */
	void (*done)(struct part *part);
	/* `sent`: the node may have it. `refusal` is an error for the client, or empty. */
	void (*lost)(const struct part *part, bool sent, const char *reason, struct text refusal);
	bool (*is_wanted)(const struct redis_request *request);
	/* All that arrives on a subscribed upstream, before any part sees it. It may close the
	 * upstream. */
	void (*subscriber_input)(struct upstream *upstream, struct io_frame *frame);
	/* For private upstreams. */
	void (*closing)(struct upstream *upstream);
	/* For parts without a request in LANE_REPLICA and LANE_REPLICATION. It may close the
	 * upstream. */
	void (*replica_reply)(struct upstream *upstream, struct text reply);
};

struct upstream {
	struct stream stream;
	struct worker *worker;
	struct login *login;
	struct upstream_owner *owner;
	enum upstream_use use;
	uint16_t node;
	uint8_t lane;
	bool greeting; /* nothing else is sent until the node has accepted the login */
	bool answered; /* the node has sent something on it */
	bool blocking; /* its last part is a blocking command */
	bool tainted;  /* it may have state, so it is never lent again */
	bool paused;   /* its owner has too many messages unread */
	bool to_flush;
	int error; /* from connecting */

	struct part *first, *last, *unsent;
	size_t sent; /* of `unsent` */
	struct buffer input;
	struct reply_scan scan;
	int64_t active_at, resumed_at;

	uint32_t fences, hello_fences; /* in the queue */
	bool fence_deferred;	       /* one of them is not sent yet */
	size_t searched;	       /* this much of the input holds no fence's reply */
	GHashTable *scripts;	       /* see script.c; or nullptr */
	struct keyspace_feed *feed;    /* see keyspace.c; or nullptr */

	struct upstream *next_to_flush;
	LIST_ENTRY(upstream) among_all, among_private;
};

static inline struct node_state *upstream_node(const struct upstream *upstream)
{
	return &upstream->worker->routes.nodes[upstream->node];
}

static inline bool upstream_is_open(const struct upstream *upstream)
{
	return upstream->stream.fd != -1;
}

/* Its blocking command is really waiting: the node has answered all before it, and sent nothing
 * more. */
static inline bool upstream_is_blocked(const struct upstream *upstream)
{
	return upstream->blocking && upstream->first && upstream->first == upstream->last &&
	       !upstream->unsent && !buffer_size(&upstream->input);
}

/* Gives an upstream its use, and counts it in the budget. `owner` is nullptr unless it is private.
 */
void upstream_attach(struct upstream *upstream, enum upstream_use use,
		     struct upstream_owner *owner);
void upstream_detach(struct upstream *upstream);

/* It will be read and written at the end of this turn. */
static inline void upstream_schedule(struct upstream *upstream)
{
	if (upstream->to_flush)
		return;
	upstream->to_flush = true;
	upstream->next_to_flush = upstream->worker->upstreams_to_flush;
	upstream->worker->upstreams_to_flush = upstream;
}

void upstream_enqueue(struct upstream *upstream, struct part *part);
/* For commands whose replies nobody wants. The bytes must last until the node has answered. */
struct part *upstream_send(struct upstream *upstream, struct text wire, uint32_t replies);
void upstream_resume(struct upstream *upstream);

/* Ends a client's use of a private upstream. It is kept for another if it is clean. */
void upstream_release(struct upstream *upstream);
/* Resets the connection, so that commands not yet delivered never will be. `refusal` is an error
 * for its clients, or empty. */
void upstream_close(struct upstream *upstream, const char *reason, struct text refusal);
/* Closes it through the node's fault. */
void upstream_fail(struct upstream *upstream, const char *reason);

static inline void upstream_drop_first(struct upstream *upstream)
{
	struct part *part = upstream->first;

	upstream->first = part->next;
	if (!upstream->first && upstream->use == UPSTREAM_BORROWED)
		upstream_release(upstream);
	if (part->request)
		upstream->worker->listener->done(part);
	else
		pool_give(part, LONE_PART_SIZE);
}
