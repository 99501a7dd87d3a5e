/* Publishes snapshots to the files that services name in `publish`. As with XDP, what can fail
 * happens in files_prepare(), where no reader looks. */
#pragma once

#include "compile/snapshot.h"

struct file_publisher;

/* It takes over the files of the saved config, which may be nullptr. */
struct file_publisher *file_publisher_new(const struct config *saved);
/* The files stay, and readers go on using them. */
void file_publisher_free(struct file_publisher *publisher);

/* Refuses a config whose new files cannot be had. It changes nothing. */
bool files_check(const struct file_publisher *publisher, const struct config *config,
		 GError **error);
/* A file that cannot be written fails only a change that was `commanded`. Otherwise it becomes a
 * problem, so that it keeps health from no other service. */
bool files_prepare(struct file_publisher *publisher, const struct snapshot *snapshot,
		   bool commanded, GError **error);
/* One of these two must follow. The first also deletes the files that the snapshot lacks. */
void files_commit(struct file_publisher *publisher);
void files_abort(struct file_publisher *publisher);

/* Returns whether a file must be written again. To be called every second. */
bool files_watch(struct file_publisher *publisher);
void files_problems(const struct file_publisher *publisher, GPtrArray *problems);
/* Deletes them all, and adds their paths to the list, which may be nullptr. */
void files_delete(struct file_publisher *publisher, GPtrArray *paths);
