/* Maps a file so that reading it never kills the process. Truncating a mapped file, as `cp` or `>`
 * does, would raise SIGBUS. Here the whole mapping reads as zeroes from then on. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

struct file_mapping {
	void *_Atomic bytes; /* nullptr while it is free for reuse */
	atomic_size_t size;
	struct file_mapping *next;
};

/* Returns nullptr, and sets errno, on failure. */
struct file_mapping *file_map(int fd, size_t size);
/* It accepts nullptr. */
void file_unmap(struct file_mapping *mapping);
