/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* The root: one whole configuration, as packets see it. It never changes while it is live. */
#pragma once

#include "capacity.h"
#include "filter.h"
#include "flow.h"
#include "modes.h"
#include "search.h"

/* Raise this after a release, with the first change to a structure that the kernel keeps.
 * user/dataplane/upgrade.c converts the last release's layout. */
#define LAYOUT_VERSION 2

/* All powers of two. Each leaves room for a whole config and for what flows need of the last one.
 */
#define BACKEND_SLOTS (1 << 17)
#define SERVICE_SLOTS (1 << 13)
#define LISTENER_SLOTS (1 << 16)
#define RULE_SLOTS (1 << 14)
#define RANGE_SLOTS (1 << 15)
#define PATH_SLOTS (1 << 12)
#define SOURCE_SLOTS 256
#define INTERFACE_SLOTS 64
#define MAC_SLOTS 256
#define ARENA_SLOTS 256
#define TABLE_SLOTS 8

/* The smallest rings live in the root itself, where reaching them takes no helper call. */
#define NEAR_WORDS (1 << 18)

#define GUIDE_WORDS (1 << 14)

#define NO_BACKEND 0
#define NO_RULE 0
#define NO_PATH 0

/* Where an array of words is. */
struct place {
	__u32 offset;
	__u16 arena; /* 0: in the root */
	__u16 bits;  /* of a packed ring's index; 0 if there is no ring */
};

/* A point names an entry of `owners`. Under `steer: slot` and `key` the slot does. */
struct ring_place {
	struct place points, owners;
};

/* A table of 2^bits entries in the root's spare room. See include/shortcut.h. */
struct shortcut {
	__u16 bits : 5; /* 0: there is none */
	__u16 page : 11;
};

/* See include/filter.h. */
struct filter {
	struct place trie;
	struct place summary;	/* `bits` is 0 if there is none */
	struct filter_node top; /* the summary's slots, or else a copy of the trie's first node */
};

/* An owner of the motion ring is 0, or this flag with the arc's old owner if it is moving. */
#define MOTION_CONSULT (1U << 31)

enum rule_flag {
	RULE_SAMPLE = 1 << 1, /* count the slots of RESP requests */
	RULE_ONE_REPLY = 1 << 2,
	RULE_PAGED_BACKENDS = 1 << 4, /* see include/counters.h */
	RULE_LINGERS = 1 << 5,	      /* `timeout` includes IDLE_LIFE; see include/nat_entry.h */
	RULE_KEEPS_CLIENT = 1 << 6,   /* `dnat`, whose rules have FORWARD_NAT */
	RULE_PROXY_PROTOCOL = 1 << 7,
};

/* The stamps that a listener's packets leave; see include/activity.h. */
enum remembered {
	REMEMBERS_UDP_FLOWS = 1 << 0,
	REMEMBERS_CLIENTS = 1 << 1,
	REMEMBERS_UDP_BACKENDS = 1 << 2,
};

/* Work that few listeners need, before a backend is picked. */
enum inspection {
	INSPECT_SOURCE = 1 << 0, /* by `allow` or `deny` */
	INSPECT_SYN_RATE = 1 << 1,
	INSPECT_UDP_RATE = 1 << 2,
	INSPECT_SERVER_ID = 1 << 3,
};

/* The function that first tries a listener's packets. See bpf/balancer.bpf.c. */
enum fast_path {
	FAST_NONE,
	FAST_BARE_IPIP, /* TCP to untagged IPv4 backends, by flow, with nothing else to do */
	FAST_DIRECT,
	FAST_NAT,
};

/* What to do with the packets of a listener. Most packets read only its first cache line. */
struct rule {
	struct ring_place ring;
	struct ring_place motion; /* the arcs that consult the table of tracked flows */
	struct shortcut ring_shortcut, motion_shortcut;
	__u8 forward, steer, flags, remembers;
	__u16 service;
	__u16 port;    /* gue: the tunnel's. `steer: slot`: that of slot 0 */
	__u32 timeout; /* in ticks */
	__u8 fast_path, inspects;
	__u16 guide; /* where the ring's guide starts; see include/shortcut.h */
	__u32 rate_limit : 20, server_id_bytes : 4;
	__u32 guide_bits : 8;	      /* 0: it has none */
	union {			      /* by `steer` */
		__u64 pool;	      /* slot and node: a hash of its name */
		__u64 selection;      /* client: equal for the same pool and `require` */
		struct place servers; /* quic: see include/quic.h */
	};
	struct filter filter;
	struct ring_place other; /* for gue: where else a connection may be */
	struct place members;	 /* see bpf/members.h */
	struct place loads;	 /* see include/connections.h */
};
static_assert(sizeof(struct rule) == 128, "two cache lines");
static_assert(MAX_RATE_LIMIT < 1 << 20, "a rule holds any rate");

#define LISTENER_USED (1U << 24)
#define LISTENER_IPV6 (1U << 25)
#define LISTENER_PROBES 64

/* An open-addressed table holds one of these for each single port, and one for each VIP. */
struct listener_slot {
	struct address address;
	__u32 key;
	__u16 rule;
	/* The rest is for a VIP, whose key has no protocol and no port. */
	__u16 first_range, range_count;
	__u16 any_order[2]; /* by is-UDP: the rule for fragments whose ports are unknown */
	__u8 serves[2];	    /* by is-UDP; see enum vip_flag */
};
static_assert(sizeof(struct listener_slot) == 32, "no padding");

enum vip_flag { VIP_SERVES = 1 << 0, VIP_HELD_BY_HOST = 1 << 1 };

INLINE __u32 listener_key(bool ipv6, __u8 protocol, __be16 port)
{
	return LISTENER_USED | (ipv6 ? LISTENER_IPV6 : 0) | (__u32)protocol << 16 | port;
}

INLINE __u32 listener_hash(const struct address *address, bool ipv6, __u32 key)
{
	__u64 folded = ipv6 ? address->halves[0] * XXH_PRIME64_2 + address->halves[1]
			    : (__u64)address->words[3] << 32;

	/* An address's last byte is this number's first, so one product would not spread it. */
	folded = (folded ^ key) * XXH_PRIME64_1;
	return (folded ^ folded >> 32) * XXH_PRIME64_2 >> 32;
}

/* Sorted within a VIP. */
struct port_range {
	__u32 first; /* protocol << 16 | port */
	__u16 last_port;
	__u16 rule;
};

enum backend_flag {
	BACKEND_FAST_PATH = 1 << 0, /* has a path, which does not need tc */
	BACKEND_LOCAL = 1 << 1,
	BACKEND_DOWN = 1 << 2,
	BACKEND_IPV6 = 1 << 3,
	BACKEND_REFUSES_FRAMES = 1 << 7, /* of its path's device; see struct interface */
	BACKEND_RESETS = 1 << 13,	 /* it is down, and its pool has `on_down: reset` */
	BACKEND_STANDS_BY = 1 << 14,	 /* in the config, but on no ring: drained, say */
	BACKEND_UDP_CLOSED = 1 << 15,	 /* nothing listens on its UDP port */
	/* The rest is for the next controller. */
	BACKEND_USED = 1 << 4,
	BACKEND_PENDING = 1 << 5,
	BACKEND_FAILS_CHECK = 1 << 6,
};

/* These bits of the flags hold the step that a slow start has reached, or 0. */
#define BACKEND_WARMING_SHIFT 8
#define BACKEND_WARMING_MASK 0x1f

/* A backend keeps its number while any ring or flow names it. */
struct backend_slot {
	struct address address;
	__u8 mac[6]; /* of the next hop */
	__be16 port; /* 0: the service's */
	__u32 pool;  /* the high half of a hash of its name */
	__u16 path;
	__u16 flags;
};
static_assert(sizeof(struct backend_slot) == 32, "no padding");

/* What the ways to many backends have in common. */
struct path {
	struct address source;
	__u8 mac[6];
	__be16 vlan;
	__u32 ifindex;
	__u16 mtu;
	__u8 interface; /* the attached interface that it leaves by, or INTERFACE_SLOTS */
	__u8 nat_source;
};
static_assert(sizeof(struct path) == 32, "no padding");

/* What a tunnel is to be, apart from the packet in it. */
struct tunnel {
	struct backend_slot backend;
	struct path path;
	struct address other;
	__u16 forward, port;
	__u16 names_other;
	__u16 sum; /* of the packet, for GUE's checksum over IPv6 */
};

struct interface {
	__u32 ifindex;
	__u8 mac[6];
	__u16 mtu;
	__u8 generic;
	__u8 all_by_tc;	     /* what arrives here leaves through the tc program */
	__u8 refuses_frames; /* that native XDP redirects to it, so those do too */
	__u8 pad;
};

/* One of the arrays that a flow table is made of. include/table.h describes them. */
struct table_array {
	__u32 slot; /* in the map of tables */
	__u32 buckets, reply_buckets;
	__u32 flows; /* that it is sized for */
};

#define TABLE_ARRAYS 3

struct table_place {
	__u64 seed;
	__u32 array_count;			 /* 0: there is no table */
	__u32 limit;				 /* the flows that it may grow to */
	struct table_array arrays[TABLE_ARRAYS]; /* newest first */
};
static_assert(sizeof(struct table_place) == 64, "one cache line");

struct nat {
	struct table_place table;
	__u32 port_count;
	__u8 source_count[2]; /* by is-IPv6; none: the path's source */
	__u8 is_gateway;      /* of some backends, since a service has `dnat` */
	__u8 pad;
	__u8 source_choices[2][MAX_NAT_SOURCES];
	struct address sources[SOURCE_SLOTS]; /* entries name these by number */
	__u8 pad_to_line[56];
};

/* An instruction reaches 32 KiB past a pointer, so the small members come first. */
struct root {
	__u32 listener_mask;
	__u32 source_count, rule_count, backend_count, near_count; /* for user space */
	__u32 range_count;
	__u32 pad[8];
	__u64 cache_seed;
	struct table_place tracked;
	struct interface interfaces[INTERFACE_SLOTS];
	struct nat nat;
	struct rule rules[RULE_SLOTS];
	struct listener_slot listeners[LISTENER_SLOTS];
	struct backend_slot backends[BACKEND_SLOTS];
	struct path paths[PATH_SLOTS];
	__u32 near[NEAR_WORDS + SEARCH_WINDOW];
	__u32 guides[GUIDE_WORDS + 2];
	__u64 macs[MAC_SLOTS]; /* of the devices stacked on this host's interfaces, up to a 0 */
	struct port_range ranges[RANGE_SLOTS];
	__u64 services[SERVICE_SLOTS]; /* hashes of their names, for user space */
	__be16 nat_ports[1 << 16];
	/* For user space: the low half of the hash of each backend's pool. */
	__u32 pool_hashes_low[BACKEND_SLOTS];
};
static_assert(__builtin_offsetof(struct root, rules) % 64 == 0, "slots start on a cache line");
