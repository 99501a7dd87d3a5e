/* The rules that involve several keys. They check a struct config, whether it came from a file or
 * from a command. */
#pragma once

#include "config/config.h"

/* What an error is about: section[index].key[item]. */
struct location {
	const char *section;
	uint32_t index;
	const char *key;
	uint32_t item;
};

/* Each checks a config whose parts are sealed, and fills in its indexes, totals and digest. */
bool config_validate(struct config *config, struct location *where, GError **error);
/* For a config that has the services, claims and totals of `before`, and differs in one pool. */
bool config_validate_edit(struct config *config, const struct config *before, const char *pool,
			  GError **error);

/* A listener of the service at that index. */
struct claim {
	struct listener listener;
	uint32_t service;
};

/* The service that listens on one of those ports, or nullptr. */
const struct service *config_claimant(const struct config *config, const struct listener *ports);
bool config_has_vip(const struct config *config, const struct address *address);

/* Checks a pool against the services at those indexes, and adds up the points of their rings. */
bool validate_uses(const struct config *config, const struct pool *pool, const GArray *services,
		   uint64_t *points, struct location *where, GError **error);
/* The same rules, for one backend that DNS has given. */
bool validate_found(const struct config *config, const struct service *service,
		    const struct backend *backend, GError **error);
