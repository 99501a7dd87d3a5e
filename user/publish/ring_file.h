/* One published file on disk. A new version is written beside it and renamed into place, and then
 * the old one is marked, which tells its readers. A write lock shows that a controller keeps it. */
#pragma once

#include <sys/stat.h>

#include "publish/file_writer.h"

struct ring_file {
	char *path, *staged_path;
	int fd, staged_fd; /* -1 if there is none */
	uint64_t generation;
	struct stat status; /* as we left it */
};

void ring_file_init(struct ring_file *file, const char *path);
/* Leaves the file in place. */
void ring_file_clear(struct ring_file *file);

/* Refuses a path that another controller keeps, or where something that is not a ring would be
 * lost. If the path `was_ours`, whatever a file there holds counts as a damaged ring. */
bool ring_file_check(const struct ring_file *file, bool was_ours, GError **error);
/* Makes the folder if need be. */
bool ring_file_stage(struct ring_file *file, FileImage *image, GError **error);
void ring_file_unstage(struct ring_file *file);
bool ring_file_commit(struct ring_file *file, GError **error);
/* Whether it is still as we wrote it. */
bool ring_file_is_intact(const struct ring_file *file);
/* Returns whether there was a ring to delete. */
bool ring_file_delete(struct ring_file *file);
