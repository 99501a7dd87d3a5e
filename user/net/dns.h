/* One DNS lookup on an event loop, by c-ares. Each reads /etc/resolv.conf and /etc/hosts afresh,
 * and nothing is cached. */
#pragma once

#include <event2/event.h>

#include "base/json.h"

enum dns_type { DNS_A, DNS_AAAA, DNS_SRV };

struct dns_result {
	/* Addresses as text, or for SRV objects with `target`, `port`, `weight` and `priority`. */
	json_t *records;
	uint32_t ttl;	   /* the least of them, in seconds */
	const char *error; /* why there are none, or nullptr */
	bool absent;	   /* a server has said that there are none */
};

/* It calls `ended` once, from the event loop, unless it is freed first. */
struct dns_query *dns_query_new(struct event_base *base, const char *name, enum dns_type type,
				void (*ended)(void *user), void *user);
/* nullptr until then. */
const struct dns_result *dns_query_result(const struct dns_query *query);
void dns_query_free(struct dns_query *query);
