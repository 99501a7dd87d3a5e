/* Whether a frame was forwarded as it should be. */
#pragma once

#include "../packets_meter/frame.h"
#include "lane.h"

/* What becomes of a packet. */
enum change { CHANGE_NOTHING, CHANGE_ROUTE, CHANGE_TUNNEL, CHANGE_NAT };

/* As tools/bench/veth.py sets them up. Katran's backends and gateway are these too. */
constexpr uint32_t NEAR_ADDRESS = 0x0a000001;
constexpr uint32_t FAR_ADDRESS = 0x0a000002;
constexpr uint32_t VIP_ADDRESS = 0xc6130001;
constexpr uint32_t FIRST_BACKEND = 0xc6120001;
constexpr uint16_t VIP_PORT = 80;
constexpr uint32_t BACKENDS = 100;
constexpr uint8_t NEAR_MAC[ETH_ALEN] = { 2, 0, 0, 0, 0, 2 };
constexpr uint8_t FAR_MAC[ETH_ALEN] = { 2, 0, 0, 0, 0, 1 };

/* The frame's marks. Of a tunnel, the addresses are the outer ones. */
struct marks sample_marks(const struct sample *sample, struct places at);
/* Says what is wrong, or returns nullptr. `template` was sent with the first marks, and must be
 * back with the second. Every byte counts, but for the TTL, which may be one less. */
const char *sample_fault(const struct sample *sample, enum change change,
			 const struct frame *template, struct marks sent, struct marks marks);
