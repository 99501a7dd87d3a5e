/* The scripts that clients have sent, by SHA-1, so that any node can be given one that it lacks.
 * All threads share it. */
#pragma once

#include "gateway/resp.h"

enum { DIGEST_SIZE = 40 };

struct script_cache;

struct script_cache *script_cache_new(void);
void script_cache_free(struct script_cache *cache);

/* `loaded`: it came by SCRIPT LOAD, so no number of scripts that come by EVAL can push it out. */
void script_cache_add(struct script_cache *cache, struct text script, bool loaded);
/* A reference to the script, or nullptr. */
GBytes *script_cache_find(struct script_cache *cache, struct text digest);
void script_cache_flush(struct script_cache *cache);
/* How many times it has been flushed. */
uint32_t script_cache_flushes(const struct script_cache *cache);
