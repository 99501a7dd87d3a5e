#include "config/traits.h"

#include <netinet/udp.h>
#include <stddef.h>

#include "address.h"
#include "gue.h"

/* clang-format off */
#define FORWARD_MODES(X) \
	X(FORWARD_NAT, "nat", .translates = true) \
	X(FORWARD_L2, "l2", .needs_link = true) \
	X(FORWARD_IPIP, "ipip", .tunnels = true) \
	X(FORWARD_GUE, "gue", .tunnels = true, .has_second_hop = true, \
	  .added_bytes = sizeof(struct udphdr) + sizeof(struct gue_header) + sizeof(struct address)) \
	X(FORWARD_DNAT, "dnat", .translates = true, .keeps_client = true)

#define STEER_MODES(X) \
	X(STEER_FLOW, "flow", LAYOUT_POINTS, SERVES_TCP | SERVES_UDP, .hashes_headers = true, \
	  .hashes_ports = true) \
	X(STEER_CLIENT, "client", LAYOUT_POINTS, SERVES_TCP | SERVES_UDP, .hashes_headers = true, \
	  .keeps_clients = true) \
	X(STEER_SLOT, "slot", LAYOUT_SLOTS, SERVES_TCP, .for_caches = true, .for_redis = true, \
	  .port_per_slot = true) \
	X(STEER_NODE, "node", LAYOUT_NODES, SERVES_TCP, .for_caches = true, .for_redis = true) \
	X(STEER_KEY, "key", LAYOUT_SLOTS, SERVES_UDP, .for_caches = true) \
	X(STEER_QUIC, "quic", LAYOUT_POINTS, SERVES_UDP, .hashes_headers = true, .hashes_ports = true, \
	  .reads_connection_id = true) \
	X(STEER_LEAST, "least", LAYOUT_POINTS, SERVES_TCP | SERVES_UDP, .hashes_headers = true, \
	  .hashes_ports = true, .by_load = true)
/* clang-format on */

#define TRAITS(mode, name, ...) [mode] = { __VA_ARGS__ },
#define NAME(mode, name, ...) [mode] = (name),

const struct forward_mode forward_modes[] = { FORWARD_MODES(TRAITS) };
const struct steer_mode steer_modes[] = { STEER_MODES(TRAITS) };
const char *const forward_names[] = { FORWARD_MODES(NAME) nullptr };
const char *const steer_names[] = { STEER_MODES(NAME) nullptr };
