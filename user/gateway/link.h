/* A connection to a node. Replies come in the order of commands, so it keeps a queue of parts. */
#pragma once

#include "gateway/login.h"

struct link;

/* The commands that one request sends to one node. They are never interleaved with others. */
struct part {
	struct part *next;
	struct request *request; /* NULL if nobody wants the replies */
	struct text wire;	 /* the request owns these bytes */
	uint32_t replies;	 /* still to come */
	uint32_t cursor;	 /* for the request's own use */
	uint16_t node;
	bool optional; /* the request can do without it */
};

enum link_use {
	LINK_SHARED,
	LINK_SPARE,
	/* The rest belong to one client. */
	LINK_BORROWED, /* for one request */
	LINK_WATCHING,
	LINK_SUBSCRIBED,
};

/* The private links of one client. */
struct link_owner {
	LIST_HEAD(, link) links;
};

/* How links report to the code above them. The first three are for parts that have a request. */
struct link_listener {
	void (*reply)(struct part *part, struct frame *frame);
	/* The part has left the queue, answered or lost. */
	void (*done)(struct part *part);
	/* `sent`: the node may have it. `refusal` is the error that the node closed the link with.
	 */
	void (*lost)(const struct part *part, bool sent, const char *reason, struct text refusal);
	bool (*is_wanted)(const struct request *request);
	/* These two are for subscribed links. */
	void (*push)(struct link *link, struct frame *frame);
	void (*closing)(struct link *link);
};

struct link {
	struct stream stream;
	struct worker *worker;
	struct login *login;
	struct link_owner *owner;
	enum link_use use;
	uint16_t node;
	bool greeting; /* nothing else is sent until the node has accepted the login */
	bool patient;  /* it carries a blocking command */
	bool tainted;  /* it may have state, so it is never lent again */
	bool paused;   /* its owner has too many messages unread */
	bool to_flush;
	int error; /* from connecting */

	struct part *first, *last, *unsent;
	size_t sent; /* of `unsent` */
	struct buffer input;
	struct reply_scan scan;
	int64_t active_at;

	struct link *next_to_flush;
	LIST_ENTRY(link) among_all, among_private;
};

/* None of these fails: if the node cannot be reached, the parts sent on the link hear of it. */
struct link *link_shared(struct worker *worker, struct login *login, uint16_t node);
struct link *link_private(struct worker *worker, struct link_owner *owner, struct login *login,
			  uint16_t node, enum link_use use);
void link_enqueue(struct link *link, struct part *part);
/* For commands whose replies nobody wants. The bytes must outlive the link. */
void link_send(struct link *link, struct text wire, uint32_t replies);

/* Ends a client's use of a private link. It is kept for another if it is clean. */
void link_release(struct link *link);
void link_resume(struct link *link);

void links_flush(struct worker *worker);
/* Closes those that have timed out, are idle, or lead to a node that has gone. */
void links_review(struct worker *worker);
void links_close_all(struct worker *worker);
