/* Runs a worker. Each turn of its loop reads what has come, lets clients advance, and only then
 * writes to the nodes, so that one write carries every client's commands. */
#pragma once

#include "gateway/worker.h"

struct worker *worker_new(struct shared_state *shared, GError **error);
void worker_start(struct worker *worker);
/* Waits for the thread, if it was started, to drain. */
void worker_free(void *worker);

/* These two are for the main thread. The first fails if the worker is too far behind. */
bool worker_give_client(struct worker *worker, int fd);
void worker_wake(struct worker *worker);
