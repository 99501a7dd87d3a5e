#include "gateway/io/batch.h"

#include <errno.h>
#include <glib.h>
#include <liburing.h>

/* Kernels before 6.1 refuse these, and so are left to plain calls. */
enum { RING_FLAGS = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN };
/* io_uring would otherwise wait for a socket, even one that is set not to block. */
enum { READ_FLAGS = MSG_DONTWAIT, WRITE_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL };

bool io_batch_open(struct io_batch *batch)
{
	struct io_uring ring;

	errno = -io_uring_queue_init(MAX_TRANSFERS, &ring, RING_FLAGS);
	batch->ring = errno ? nullptr : g_memdup2(&ring, sizeof(ring));
	return batch->ring;
}

void io_batch_close(struct io_batch *batch)
{
	if (batch->ring)
		io_uring_queue_exit(batch->ring);
	g_clear_pointer(&batch->ring, g_free);
}

void transfer_run(struct transfer *transfer)
{
	ssize_t moved = transfer->writes
				? send(transfer->fd, transfer->data, transfer->size, WRITE_FLAGS)
				: recv(transfer->fd, transfer->data, transfer->size, READ_FLAGS);

	transfer->result = moved < 0 ? -errno : moved;
}

/* Returns how many the kernel took, which are the first. */
static unsigned run_together(struct io_uring *ring, struct transfer *transfers, unsigned count)
{
	for (struct transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		struct io_uring_sqe *entry = io_uring_get_sqe(ring);

		if (transfer->writes)
			io_uring_prep_send(entry, transfer->fd, transfer->data, transfer->size,
					   WRITE_FLAGS);
		else
			io_uring_prep_recv(entry, transfer->fd, transfer->data, transfer->size,
					   READ_FLAGS);
		io_uring_sqe_set_data(entry, transfer);
	}

	int taken = io_uring_submit(ring);

	for (int owed = taken; owed > 0;) {
		struct io_uring_cqe *outcome;

		if (io_uring_wait_cqe(ring, &outcome))
			continue;
		((struct transfer *)io_uring_cqe_get_data(outcome))->result = outcome->res;
		io_uring_cqe_seen(ring, outcome);
		owed--;
	}
	return MAX(taken, 0);
}

void io_batch_run(struct io_batch *batch, struct transfer *transfers, unsigned count)
{
	unsigned done = 0;

	if (batch->ring && count > 1) {
		done = run_together(batch->ring, transfers, count);
		/* The rest run below, so the ring, which still holds them, must not be used again.
		 */
		if (done < count)
			io_batch_close(batch);
	}
	while (done < count)
		transfer_run(&transfers[done++]);
}
