#include "gateway/hub.h"

#include <sys/eventfd.h>

void hub_doubt(struct hub *hub, atomic_bool *doubt)
{
	if (!atomic_exchange(doubt, true))
		eventfd_write(hub->doorbell, 1);
}
