/* Lays a publication out as lib/format.h describes. */
#pragma once

#include "compile/snapshot.h"

typedef struct file_image FileImage;

/* It borrows from the snapshot. */
FileImage *file_image_new(const struct snapshot *snapshot, const struct listener_state *frontend);
void file_image_free(FileImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FileImage, file_image_free)

/* Equal for images that say the same. It costs far less than writing one. */
uint64_t file_image_fingerprint(const FileImage *image);
/* At most once. Sets errno on failure. */
bool file_image_write(FileImage *image, uint64_t generation, int fd);
