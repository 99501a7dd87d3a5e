/* One INFO for the whole cluster, from its primaries' own. */
#pragma once

#include "gateway/client.h"

/* `replies` are the nodes' replies, one after another. */
void put_info(struct buffer *out, const struct client *client, struct text replies);
