/* The state that a connection to a node has: credentials and a protocol. Clients share connections
 * only if they have the same login, so a node applies each client's own rights. */
#pragma once

#include "gateway/worker.h"

/* Whether the login may use ECHO as a fence. */
enum echo_right { ECHO_UNTRIED, ECHO_ALLOWED, ECHO_DENIED };

struct login {
	GBytes *greeting; /* the commands that put a new connection in this state */
	size_t auth_size; /* of the AUTH that it starts with, if any */
	bool resp3;
	bool may_transact; /* a node has accepted MULTI */
	enum echo_right echo;
	bool cut_off;	     /* a node has closed one of its upstreams */
	bool revoked;	     /* the cluster no longer accepts it, so its clients are to be closed */
	bool reported;	     /* a refusal has been logged */
	uint16_t refused_by; /* the last node to refuse it, or NO_NODE */
	int64_t shuns_replicas_until; /* one has refused it, or its READONLY */
	uint32_t users;		      /* clients, requests and upstreams */
	uint32_t upstream_count;
	GPtrArray *upstreams;	     /* upstreams, by node number and then by lane */
	LIST_HEAD(, upstream) spare; /* private upstreams that nobody holds */
	uint32_t spare_count;
};

GHashTable *logins_new(void);
void logins_review(struct worker *worker);

/* `auth` is an AUTH command, or empty. */
struct login *login_get(struct worker *worker, struct text auth, bool resp3);
struct text login_auth(const struct login *login);

/* Whether a node's reply says that the connection's credentials, or lack of them, will not do. */
bool is_login_refusal(struct text reply);
/* What a node said to the greeting of a new upstream. */
void login_note_refusal(struct login *login, uint16_t node, uint32_t primaries);
void login_note_acceptance(struct login *login, uint16_t node);

static inline struct login *login_hold(struct login *login)
{
	login->users++;
	return login;
}

static inline void login_release(struct login *login)
{
	login->users--;
}

#define HELLO_3 "*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n"
