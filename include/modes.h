/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* How a service picks a backend, and how packets get there. The kernel keeps these numbers, so a
 * new mode goes last. user/config/traits.c says what each is like. */
#pragma once

enum forward { FORWARD_NAT, FORWARD_L2, FORWARD_IPIP, FORWARD_GUE, FORWARD_DNAT };
enum steer { STEER_FLOW, STEER_CLIENT, STEER_SLOT, STEER_NODE, STEER_KEY, STEER_QUIC, STEER_LEAST };

#define GUE_DEFAULT_PORT 6080
