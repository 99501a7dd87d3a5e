/* The addresses and sysctls that the recorded requests call for. Interfaces share them. */
#pragma once

#include "net/host.h"
#include "receive/record.h"

/* Makes the changes that are missing. */
bool receive_host_claim(receive_record *record, const struct host *host, GError **error);
/* Reverts the changes that no request needs any more. */
bool receive_host_revert(receive_record *record, GError **error);
/* Adds a sentence to the report's "problems" for each change that is missing for one request, and
 * lists in its "vips" those that the host holds. */
void receive_host_report(const struct host *host, json_t *request, json_t *report);
