/* Follows the DNS names of backends: asks again as each answer's TTL ends, and keeps the last good
 * one. What it learns takes effect only as a change, which copies the answers into the intent. */
#pragma once

#include <event2/event.h>

#include "state/intent.h"

struct discovery *discovery_new(struct event_base *base);
void discovery_free(struct discovery *discovery);

/* Starts following the intent's names, from the answers that it has. */
void discovery_follow(struct discovery *discovery, const struct intent *intent);
/* Stops following all others. */
void discovery_prune(struct discovery *discovery, const struct intent *intent);

/* Whether one of the intent's names has neither an answer nor a failure yet. */
bool discovery_is_pending(struct discovery *discovery, const struct intent *intent);
/* Whether any answer has changed since the last call. */
bool discovery_take_news(struct discovery *discovery);
/* The newest answers for the intent's names; nullptr if it has none. */
json_t *discovery_answers(struct discovery *discovery, const struct intent *intent);

/* Why the entry's name, or one of its targets, does not resolve just now; or nullptr. `discovery`
 * may be nullptr too. */
char *discovery_trouble(const struct discovery *discovery, const struct backend *entry);
/* Refuses a name that has never resolved, unless `before` has it too. That may be nullptr. */
bool discovery_check(const struct discovery *discovery, const struct config *config,
		     const struct config *before, GError **error);
/* Why the newest answers cannot be applied, or nullptr. */
void discovery_set_holdup(struct discovery *discovery, const char *why);
/* See base/problems.h. */
void discovery_problems(const struct discovery *discovery, const struct config *config,
			GPtrArray *problems);

/* For a command: looks up the intent's names, waits, and gives it the answers. */
bool discover_now(struct intent *intent, GError **error);
