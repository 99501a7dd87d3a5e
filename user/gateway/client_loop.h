/* A client from its start to its end: reading its input, dispatching commands while it may,
 * writing replies in order, and closing it. */
#pragma once

#include "gateway/client.h"

void client_open(struct worker *worker, int fd);
/* Closes it for having reached the memory limit of that name. */
void client_cut(struct client *client, const char *limit);
/* For the worker's upstream_listener. */
void client_upstream_closing(struct upstream *upstream);

void clients_advance(struct worker *worker);
/* Returns how many have sent something since the last time. */
uint32_t clients_review(struct worker *worker);
