/* A HOST:PORT at which to find a cluster. */
#pragma once

#include "base/endpoint.h"

struct seed {
	char *host; /* a name or an address */
	uint16_t port;
};

struct seed *seed_new(const char *text, GError **error);
void seed_free(void *seed);
/* A copy of the HOST alone. */
char *seed_host(const char *text, GError **error);
