/* Template frames: whole packets but for their marks. */
#pragma once

#include <linux/if_ether.h>

#include "base/endpoint.h"
#include "marks.h"

enum { MAX_FRAME_BYTES = 1024 };

/* The packets of a connection, in the order in which they first appear. */
enum step { STEP_SYN, STEP_SYN_ACK, STEP_REQUEST, STEP_REPLY };

struct traffic {
	uint8_t mac[ETH_ALEN];	       /* of the balancer */
	struct address source, target; /* only what precedes their last four bytes counts */
	bool udp;
	bool scattered;	 /* an IPv6 source varies in its second four bytes, as networks do */
	GBytes *payload; /* "????" in it marks the part of a key that varies */
};

struct frame {
	uint8_t bytes[MAX_FRAME_BYTES];
	uint32_t size;
	struct places places;
};

struct frame frame_template(const struct traffic *traffic, enum step step);
/* The traffic and the marks that answer a packet shaped like `request`. */
struct traffic traffic_answering(const struct traffic *traffic, const struct frame *request);
struct marks marks_answering(const struct frame *request);
