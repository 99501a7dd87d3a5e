/* Writes the tables of a root that is not live yet. Equal rules and paths are stored once. */
#pragma once

#include "config/config.h"
#include "dataplane/maps.h"

struct draft {
	struct root *root;
	GHashTable *rules, *paths;
	uint32_t path_count;
	struct listener_slot *vip; /* of the last listener */
	const char *overflowed;	   /* the table that ran out of room */
};

/* `listeners` is at least the number that will be added. */
void draft_begin(struct draft *draft, struct root *root, uint32_t listeners);
/* Releases the draft. Fails if anything did not fit. */
bool draft_end(struct draft *draft, GError **error);

uint16_t draft_rule(struct draft *draft, const struct rule *rule);
uint16_t draft_path(struct draft *draft, const struct path *path);
/* Listeners must come sorted by address, protocol and port. */
void draft_listener(struct draft *draft, const struct listener *listener, uint16_t rule,
		    bool held_by_host);

/* Calls back for each listener of a root. */
void root_each_listener(const struct root *root,
			void (*visit)(const struct listener *listener, uint16_t rule, void *user),
			void *user);
