/* Carries out reads and writes on sockets, many in one system call where io_uring is to be had.
 * None ever waits, so the outcome is the same as with a call for each. */
#pragma once

#include <sys/types.h>

enum { MAX_TRANSFERS = 64 };

struct transfer {
	int fd;
	bool writes;
	char *data;
	size_t size;
	ssize_t result; /* the bytes moved, or a negative errno */
};

struct io_batch {
	struct io_uring *ring; /* nullptr: a call for each transfer */
};

/* For the calling thread alone. False, with errno set, if it must do without io_uring. */
bool io_batch_open(struct io_batch *batch);
void io_batch_close(struct io_batch *batch);

void io_batch_run(struct io_batch *batch, struct transfer *transfers, unsigned count);
void transfer_run(struct transfer *transfer);
