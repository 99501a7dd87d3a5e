/* A connection to a node. Replies come in the order of commands, so it keeps a queue of parts.
 * link_pool.h opens links, and link_io.h moves their bytes. */
#pragma once

#include "gateway/login.h"

struct link;

/* See fence.h. */
enum fencing { UNFENCED, FENCED, ECHO_FENCE, HELLO_FENCE };

/* The commands that one request sends to one node. They are never interleaved with others. */
struct part {
	struct part *next;
	struct request *request; /* NULL if nobody wants the replies */
	struct text wire;	 /* the request owns these bytes */
	uint32_t replies;	 /* still to come */
	uint32_t cursor;	 /* for the request's own use */
	uint16_t node;
	bool optional; /* the request can do without it */
	uint8_t fencing;
};

/* The block of a part that has no request. A short command fits behind the part. */
enum { LONE_PART_SIZE = 128 };

enum link_use {
	LINK_SHARED,
	LINK_SPARE,
	/* The rest belong to one client. */
	LINK_BORROWED, /* for one request */
	LINK_WATCHING,
	LINK_SUBSCRIBED,
	LINK_DEDICATED, /* for commands that may leave state on it */
};

/* A login has several shared links to a node, so that a long script holds up no other command. */
enum lane {
	LANE_PLAIN,
	LANE_FIRST_SCRIPT,
	LANE_LAST_SCRIPT = LANE_FIRST_SCRIPT + 3,
	LANE_PROBE, /* these two ask whether a silent node is alive */
	LANE_QUICK_PROBE,
	LANE_COUNT,
	LANE_DEDICATED = LANE_COUNT, /* not shared: a client's own LINK_DEDICATED */
};

/* Why a link was never connected, besides values of errno. */
enum { LINK_NODE_HUNG = -1, LINK_OVER_BUDGET = -2 };

/* The private links of one client. */
struct link_owner {
	LIST_HEAD(, link) links;
	uint32_t count;
};

/* How links report to the code above them. */
struct link_listener {
	/* These four are for parts that have a request. */
	void (*reply)(struct part *part, struct frame *frame);
	/* The part has left the queue, answered or lost. */
	void (*done)(struct part *part);
	/* `sent`: the node may have it. `refusal` is an error for the client, or empty. */
	void (*lost)(const struct part *part, bool sent, const char *reason, struct text refusal);
	bool (*is_wanted)(const struct request *request);
	/* All that arrives on a subscribed link, before any part sees it. It may close the link. */
	void (*overhear)(struct link *link, struct frame *frame);
	/* For private links. */
	void (*closing)(struct link *link);
};

struct link {
	struct stream stream;
	struct worker *worker;
	struct login *login;
	struct link_owner *owner;
	enum link_use use;
	uint16_t node;
	uint8_t lane;
	bool greeting; /* nothing else is sent until the node has accepted the login */
	bool answered; /* the node has sent something on it */
	bool patient;  /* its last part is a blocking command */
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
	GHashTable *scripts;	       /* see script.c; or NULL */
	struct keyspace_feed *feed;    /* see keyspace.c; or NULL */

	struct link *next_to_flush;
	LIST_ENTRY(link) among_all, among_private;
};

static inline struct node *link_node(const struct link *link)
{
	return &link->worker->routes.nodes[link->node];
}

static inline bool link_is_open(const struct link *link)
{
	return link->stream.fd != -1;
}

/* The node has answered everything before a blocking command, and nothing of that. */
static inline bool link_is_blocked(const struct link *link)
{
	return link->patient && link->first && link->first == link->last && !link->unsent &&
	       !buffer_size(&link->input);
}

/* Gives a link its use, and counts it in the budget. `owner` is NULL unless it is private. */
void link_attach(struct link *link, enum link_use use, struct link_owner *owner);
void link_detach(struct link *link);

/* It will be read and written at the end of this turn. */
static inline void link_schedule(struct link *link)
{
	if (link->to_flush)
		return;
	link->to_flush = true;
	link->next_to_flush = link->worker->links_to_flush;
	link->worker->links_to_flush = link;
}

void link_enqueue(struct link *link, struct part *part);
/* For commands whose replies nobody wants. The bytes must last until the node has answered. */
struct part *link_send(struct link *link, struct text wire, uint32_t replies);
void link_resume(struct link *link);

/* Ends a client's use of a private link. It is kept for another if it is clean. */
void link_release(struct link *link);
/* What is not yet delivered never will be. `refusal` is an error for its clients, or empty. */
void link_close(struct link *link, const char *reason, struct text refusal);
/* Closes it through the node's fault. */
void link_fail(struct link *link, const char *reason);

static inline void link_drop_first(struct link *link)
{
	struct part *part = link->first;

	link->first = part->next;
	if (!link->first && link->use == LINK_BORROWED)
		link_release(link);
	if (part->request)
		link->worker->listener->done(part);
	else
		pool_give(part, LONE_PART_SIZE);
}
