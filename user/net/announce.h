/*
 * Offers VIPs to a routing daemon, as routes in a table that it learns from. They point at lo,
 * because systemd-networkd deletes others' routes that have no device, such as blackholes, whenever
 * it configures any link. It spares those of protocol `kernel` too, but BIRD ignores them.
 */
#pragma once

#include "net/netlink.h"

/* Marks our routes: `ip route show table all proto 114`. */
#define ANNOUNCE_PROTOCOL 114

/* Leaves exactly one route of ours in the table for each VIP (repeats are fine), and no other of
 * ours. Routes that stay are not touched, nor are anybody else's. The routes outlive the process.
 */
bool announce_set(uint32_t table, const struct address *vips, size_t count, GError **error);

/* Whether a message about a route is about one of these. */
bool announce_is_ours(const struct nlmsghdr *message);
