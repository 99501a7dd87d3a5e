/* One command of a client, from its dispatch until its reply leaves.
 *
 * A request sends parts, and is done when all are answered. If a node turned one away, it is parked
 * instead, and sent again only when it is its client's oldest: that is what keeps order. */
#pragma once

#include "gateway/client.h"

enum retry {
	RETRY_NEVER,
	RETRY_UNSENT, /* only what cannot have reached a node */
	RETRY_ALWAYS, /* it changes nothing, and the first answer settles it */
};

struct request_kind {
	/* Sends whatever has no answer yet. */
	void (*send)(struct redis_request *request);
	/* Takes one reply to a part, which has part->replies more to come. It closes no upstream.
	 */
	void (*reply)(struct redis_request *request, struct part *part, struct io_frame *frame);
	/* Optional. Runs once as the request is done, even if it failed. */
	void (*finish)(struct redis_request *request);
	enum retry retry;
	uint8_t buffers;  /* how many `struct buffer` its state starts with; they go with it */
	bool waits;	  /* it blocks or subscribes */
	bool runs_script; /* which chooses the reply */
};

struct redis_request {
	struct redis_request *next;
	const struct request_kind *kind;
	struct client *client; /* nullptr once it no longer waits */
	struct login *login;
	struct buffer command, reply;
	struct part part; /* the first, which for most is the only one */
	void *state;	  /* the kind's own; zeroed if it has buffers */
	uint32_t state_size;
	uint32_t parts;	  /* in flight */
	uint32_t replies; /* that `command` gets */
	uint16_t slot;	  /* or NO_SLOT */
	uint16_t asked;	  /* the node that ASK named, or NO_NODE */
	uint16_t attempts;
	uint16_t command_number; /* or NO_COMMAND, if it is not timed */
	uint16_t draw;		 /* see read.c */
	uint32_t read_modes;	 /* see read.h */
	bool done, failed, again;
	bool alone;	/* it goes on private upstreams */
	bool blocking;	/* it may wait for ever */
	bool retry_now; /* it was told where to go, so need not pause first */
	bool followed;	/* the next request was dispatched along with it */
	int64_t deadline, retry_at, sent_at;
	int64_t began; /* microseconds */
};

/* Joins the end of the client's queue. */
struct redis_request *request_new(struct client *client, const struct request_kind *kind,
				  size_t state_size);
void request_launch(struct redis_request *request);
/* Sends one command that no client waits for. It empties `command`. */
void request_send_detached(struct upstream *upstream, struct buffer *command);
/* Its client is finished with it. It is freed when its last part is. */
void request_abandon(struct redis_request *request);

/* Where to write a reply that the gateway makes itself, so that it leaves in its turn. */
struct buffer *client_reply(struct client *client);

/* Answers the client's command with CROSSSLOT. `advice` is added to Redis's own words. */
void client_refuse_crossslot(struct client *client, const char *advice);

size_t request_memory(const struct redis_request *request);

/* By the time its reply comes, a request has left the CPU's cache. Code that walks a queue
 * therefore prefetches the next request and the start of its state. The address need not be valid.
 */
static inline void request_prefetch(const void *request)
{
	for (size_t at = 0; at < sizeof(struct redis_request) + 2 * CACHE_LINE; at += CACHE_LINE)
		__builtin_prefetch((const char *)request + at, true);
}

static inline bool request_is_wanted(const struct redis_request *request)
{
	return request->client && !request->done;
}

/* The node for request->slot. Fails the request and returns NO_NODE if there is none. */
uint16_t request_node(struct redis_request *request);
struct upstream *request_upstream(struct redis_request *request, uint16_t node);

/* Sends bytes that the request owns, which get that many replies. */
static inline struct part *request_send(struct redis_request *request, struct upstream *upstream,
					struct text wire, uint32_t replies)
{
	struct part *part = request->parts++ ? pool_take(sizeof(*part)) : &request->part;

	*part = (struct part){ nullptr, request, wire, replies, .node = upstream->node };
	upstream_enqueue(upstream, part);
	return part;
}

/* Sends request->command, after ASKING if it was asked there. */
struct part *request_send_on(struct redis_request *request, struct upstream *upstream);

/* The first error is the one that the client gets. */
void request_fail(struct redis_request *request, struct text error);
void request_finish(struct redis_request *request);
/* Parks it, to be sent again before any later command. False once --timeout has passed since the
 * first setback. `retry_now`: it need not pause first. */
bool request_try_again(struct redis_request *request, bool retry_now);
/* Notes that a job queue lives in its slot. When the node is lost, clients that use the slot are
 * closed rather than sent an error. */
void request_note_queue(const struct redis_request *request);
/* For a request with several slots: if a job queue lives in this one, it becomes the request's. */
void request_prefer_queue_slot(struct redis_request *request, uint16_t slot);

enum redirect_kind {
	REDIRECT_NONE,
	REDIRECT_MOVED,
	REDIRECT_ASK,
	REDIRECT_LATER,
	REDIRECT_PRIMARY
};

struct redirect {
	enum redirect_kind kind;
	uint16_t asked; /* or NO_NODE */
};

/* If the error is MOVED, ASK or TRYAGAIN for `slot`, or is a replica's, updates the routes and
 * parks the request. */
struct redirect request_redirect(struct redis_request *request, const struct part *part,
				 uint16_t slot, struct text reply);

/* For the worker's upstream_listener. */
void request_take_reply(struct part *part, struct io_frame *frame);
void request_part_done(struct part *part);
void request_lose(const struct part *part, bool sent, const char *reason, struct text refusal);

#define ASKING "*1\r\n$6\r\nASKING\r\n"
