/* A client's connection: its input, its queue of requests, and its output. */
#pragma once

#include "gateway/upstream_pool.h"

/* Whether the client may run commands. For one that sends no AUTH, a node is asked. */
enum admission {
	ADMISSION_UNKNOWN,
	ADMISSION_UNREACHABLE, /* no node said; the next command gets an error */
	ADMISSION_LOCKED,
	ADMISSION_GRANTED,
};

/* Slots, folded into a few bits. */
struct slot_filter {
	uint64_t bits[8];
};

struct client {
	struct stream stream;
	struct worker *worker;
	struct buffer input, output;
	struct request_scan scan;
	struct redis_request *first, *last;
	uint32_t queued, window;
	uint32_t up_to_last_write; /* how many of those, from the first */
	size_t largest_reply;	   /* lately */

	struct login *login;
	enum admission admission;
	bool held;	   /* nothing more is dispatched until the queue is empty */
	bool needs_input;  /* the input holds no whole request */
	bool ended;	   /* no more is read */
	bool quitting;	   /* no more is dispatched */
	bool must_close;   /* it is closed at its next turn */
	bool corked;	   /* its output ends in the middle of a pipeline */
	bool in_run;	   /* it has queued a request in this turn */
	bool behind_write; /* its input may have been sent before a write of its own was answered */
	bool ready, delayed, active;
	uint16_t command;	 /* the number of the one that it sent last */
	uint8_t lane;		 /* of its requests in flight */
	bool sent_script;	 /* one of them may be an EVAL */
	bool found_unknown;	 /* no node knows its next command either */
	uint64_t routes_version; /* that its requests in flight went by */
	int64_t stuck_since;	 /* when its output last moved, if some is waiting */

	/* Commands in flight with several keys in a slot: see order.h. */
	bool has_multi_key;
	struct slot_filter multi_key_reads, multi_key_writes;

	uint64_t id;
	char *name, *library, *library_version;
	int64_t opened_at, active_at;
	struct transaction *transaction;     /* or nullptr */
	struct subscriptions *subscriptions; /* or nullptr */
	struct upstream_owner owned;

	LIST_ENTRY(client) among_all, among_delayed;
	TAILQ_ENTRY(client) among_ready;
};

/* More output than this holds back a client's commands and messages. */
enum { OUTPUT_HIGH_WATER = 256 << 10 };

/* The limit on a client's requests in flight grows as replies come. Large replies lower it, since
 * the gateway must buffer every reply that it has asked for, even if the client does not read. */
enum { FIRST_WINDOW = 32, WIDEST_WINDOW = 256, WINDOW_BYTES = 8 << 20 };

/* Gives it a turn, at the end of this round of events. */
void client_wake(struct client *client);
void client_set_login(struct client *client, struct login *login);
struct upstream *client_find_upstream(const struct client *client, enum upstream_use use,
				      uint16_t node);
/* Its private upstream of that use to that node, opened under `login` if it has none. */
struct upstream *client_keep_upstream(struct client *client, struct login *login,
				      enum upstream_use use, uint16_t node);
void client_release_upstreams(struct client *client, enum upstream_use use);
/* It gets the replies to what is in flight, and is then closed. */
void client_drop(struct client *client);
/* It has read nothing of its output for --timeout. */
bool client_is_stuck(const struct client *client);

/* The owner of a private upstream. */
static inline struct client *client_of(const struct upstream *upstream)
{
	return (struct client *)((char *)upstream->owner - offsetof(struct client, owned));
}
