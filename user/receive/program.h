/* Loads, attaches and reads bpf/receive.bpf.c. */
#pragma once

#include "net/host.h"
#include "receive/record.h"

#define RECEIVE_PROGRAM "ringlb_receive"

/* Attaches programs for the interface's recorded request, in place of any earlier ones. */
bool receive_program_attach(receive_record *record, const char *interface, const struct host *host,
			    GError **error);
/* Removes the XDP program. */
/* Refuses a request whose tc filter would replace that of another interface. */
bool receive_filters_fit(const receive_record *record, const char *interface, json_t *request,
			 GError **error);
bool receive_program_detach(const char *interface, GError **error);
/* Removes the interface's tc filter from one of its devices, and a qdisc of ours that is empty. */
bool receive_filter_detach(receive_record *record, const char *first_name, const char *device,
			   GError **error);

/* Adds `mode` and `packets`, which are null unless a program is attached, and to `problems` each
 * program that the request needs and lacks. */
void receive_program_report(const char *interface, json_t *request, json_t *report);
/* The meaning of a counter in that report. */
const char *receive_counter_meaning(const char *group, const char *name);
