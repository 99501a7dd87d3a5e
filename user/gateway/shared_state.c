#include "gateway/shared_state.h"

#include <sys/eventfd.h>

void request_refresh(struct shared_state *shared, atomic_bool *stale)
{
	if (!atomic_exchange(stale, true))
		eventfd_write(shared->wakeup_fd, 1);
}
