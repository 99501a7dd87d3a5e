/* The state folder. docs/changes.md gives its format. */
#pragma once

#include "redis/topology.h"
#include "state/intent.h"

bool saved_exists(const char *state_dir);

/* Makes the folder if need be and locks it. Returns the lock's descriptor, or -1. */
int saved_lock(const char *state_dir, GError **error);

/* An intent with no config if nothing is saved. */
struct intent *saved_load(const char *state_dir, GError **error);
/* The same, but fails if no config has been saved yet. */
struct intent *saved_load_config(const char *state_dir, GError **error);
struct config *saved_config(const char *state_dir, struct revision revision, GError **error);
/* All or nothing, and on the disk when it returns. */
bool saved_store(const char *state_dir, const struct intent *intent, GError **error);
/* Writes the file of the intent's config in a thread, so that the wait for the disk overlaps other
 * work. Nothing names that file until saved_store(), which writes it again if this has failed. End
 * it before saved_store(), before the config changes, and before a fork. */
struct early_save *saved_start_early(const char *state_dir, const struct intent *intent);
void saved_end_early(struct early_save *save);
/* As saved_store(), in a folder that has lost its files. It forgets the earlier configs that are
 * gone. */
bool saved_restore(const char *state_dir, struct intent *intent, GError **error);
/* Removes the files that the intent does not name. */
void saved_tidy(const char *state_dir, const struct intent *intent);

/* Names the pool's Redis Cluster. Pools with the same seeds and credentials have the same key. */
uint64_t cluster_key(const struct pool *pool);
/* The last known layout of a pool's Redis Cluster, or nullptr. It can be learned again, so failing
 * to keep it is no error. */
struct topology *saved_topology(const char *state_dir, uint64_t key);
void saved_store_topology(const char *state_dir, uint64_t key, const struct topology *topology);
void saved_forget_topology(const char *state_dir, uint64_t key);
