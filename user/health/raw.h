/* What the probes of the raw transport share. */
#pragma once

#include "health/probe.h"
#include "health/wire.h"

struct raw_stack {
	struct wire *wire;
	/* Each probe by the key of its answers. Also holds a key for each backend and pair of ports
	 * in use, which keeps a second probe off them. */
	GHashTable *probes;
	struct stray_ack {
		void *key; /* of its addresses and ports */
		uint32_t acknowledged;
		int64_t at;
	} strays[WIRE_PORTS]; /* for each port, the last bare ACK that belonged to no probe */
};

wire_receiver raw_receive;
