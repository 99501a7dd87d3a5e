/* CLIENT INFO and CLIENT LIST, which describe the gateway's own clients.
 *
 * Only its worker may look at a client. So CLIENT LIST takes a ticket, each worker that sees a new
 * ticket leaves a list of its clients, and the request is tried again until all have. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/worker.h"

handler handle_client_info, handle_client_list;

/* Call it at every tick. It leaves a list if one is wanted, and frees one that is old. */
void client_list_review(struct worker *worker);
