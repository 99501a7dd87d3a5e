/* Katran's balancer object, set up through its maps. Any failure ends the process. */
#pragma once

#include "frame.h"

struct katran {
	struct bpf_object *object;
	int program;
	struct traffic traffic;
	struct population population; /* cut down to the services that Katran can hold */
	uint32_t backends;	      /* likewise */
};

/* IPIP to IPv4 backends, and a flow table of `room` entries for the calling thread's CPU. */
struct katran katran_load(const char *path, const struct traffic *traffic,
			  const struct population *population, uint32_t backends, uint32_t room);
/* Gives the calling thread's CPU a new, empty one. */
void katran_add_flow_table(const struct katran *katran, uint32_t room);
void katran_use_flow_table(const struct katran *katran, bool use);

/* Katran stops remembering flows when more than this many open in a second, unless it is calmed. */
enum { KATRAN_CALM_FLOWS = 100000 };
void katran_calm(const struct katran *katran);
/* How many packets found no entry in the flow table. */
uint64_t katran_misses(const struct katran *katran);
