#include "redis/seed.h"

struct seed *seed_new(const char *text, GError **error)
{
	const char *colon = strchr(text, ':');
	struct endpoint endpoint;
	uint64_t port;

	if (endpoint_parse(text, &endpoint, nullptr) && endpoint.port)
		return NEW(struct seed, g_strdup(show_address(&endpoint.address).text),
			   endpoint.port);
	if (colon && colon != text && !strchr(text, '@') &&
	    parse_number(colon + 1, 1, UINT16_MAX, &port, nullptr))
		return NEW(struct seed, g_strndup(text, colon - text), port);
	/* A URL may hold a password, and be cut at a comma in it. */
	return fail_null(error,
			 "\"%.80s\" is not a Redis node; write HOST:PORT, like 192.0.2.21:7001",
			 strchr(text, '@') || strstr(text, "://") ? "...@..." : text);
}

void seed_free(void *data)
{
	struct seed *seed = data;

	g_free(seed->host);
	g_free(seed);
}

char *seed_host(const char *text, GError **error)
{
	g_autofree struct seed *seed = seed_new(text, error);

	return seed ? seed->host : nullptr;
}
