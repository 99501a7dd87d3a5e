/* Looks host names up with getaddrinfo() on a pool of threads, and keeps the answers. */
#pragma once

#include "base/endpoint.h"

struct resolver;

struct resolution {
	/* Each a struct address, sorted, with IPv4 first. A failed lookup leaves the last ones. */
	GArray *addresses;
	const char *error; /* why the last lookup failed, or nullptr */
	bool pending;	   /* the first lookup has not ended */
	int64_t age;	   /* milliseconds since the host was first asked for */
};

struct resolver *resolver_new(void);
void resolver_free(struct resolver *resolver);

/* What is known of a name or an address, without blocking. If that is older than `max_age`
 * milliseconds, a fresh lookup starts. The result is valid until resolver_prune(). */
const struct resolution *resolver_get(struct resolver *resolver, const char *host, int64_t max_age);
/* Forgets the hosts that nobody has asked for since the last call. */
void resolver_prune(struct resolver *resolver);
