/* Chooses each rule's fast path, and fills the root's spare room with shortcuts and guides. */
#pragma once

#include "compile/snapshot.h"
#include "root.h"

struct fast_paths;

/* The root must have its rings and its backends. */
struct fast_paths *fast_paths_new(const struct snapshot *snapshot, struct root *root);
void fast_paths_free(struct fast_paths *paths);

/* For a rule that is otherwise complete. */
void fast_paths_fill(struct fast_paths *paths, const struct listener_state *listener,
		     struct rule *rule);
