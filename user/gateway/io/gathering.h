/* How long a loop pauses after a small turn, so that more events gather.
 *
 * Much of a request's cost is waking up and writing to the nodes, which the requests of one turn
 * share. A pause buys that with latency, so it is kept to a small part of the time that requests
 * wait anyway. A loop that has few peers, is quiet or is flat out never pauses. */
#pragma once

#include <stdint.h>

/* Starts as zero. Times are in microseconds. */
struct gathering {
	uint32_t events, last_events; /* since the last review, and in the last turn */
	uint32_t usual_wait;	      /* a running median */
	uint32_t pause;
};

void gathering_note_turn(struct gathering *gathering, uint32_t events);
/* A request has waited that long for its reply. */
void gathering_note_wait(struct gathering *gathering, int64_t wait);
/* Call it ten times a second, with the number of peers that have sent something meanwhile. */
void gathering_review(struct gathering *gathering, uint32_t active_peers);
/* Before the next turn. */
uint32_t gathering_pause(const struct gathering *gathering);
