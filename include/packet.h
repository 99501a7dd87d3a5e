/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What the programs know about the packet in hand. Traces and `which` show it to users. */
#pragma once

#include "flow.h"
#include "quic.h"

enum packet_kind {
	PACKET_WHOLE,
	PACKET_FIRST_FRAGMENT,
	PACKET_LATER_FRAGMENT,
	PACKET_ICMP_ERROR, /* its flow is the reverse of the one that it quotes */
	PACKET_PING,
	PACKET_UNFOLLOWED, /* its IPv6 extension headers go on further than we look */
	PACKET_FOREIGN,
};

/* Why a packet went to its backend. */
enum choice {
	CHOICE_NONE,
	CHOICE_RING,
	CHOICE_SLOT,
	CHOICE_REMEMBERED,
	CHOICE_NEW_OWNER, /* of a moving arc */
	CHOICE_OLD_OWNER,
	CHOICE_NAT_REPLY,
	CHOICE_CLIENT, /* the client is kept there */
	CHOICE_SERVER_ID,
	CHOICE_CONNECTION_ID, /* that NAT remembers */
	CHOICE_LOAD,
};

struct packet {
	struct flow flow;
	__u32 length; /* of the IP packet */
	__u32 l3, l4; /* offsets in the frame */
	union {
		__u32 quoted_l4;
		__u32 fragment_header;
	};
	__u32 rule;
	__u32 position; /* on the ring, or the slot */
	__u32 owner;	/* of that position */
	__u32 motion;
	__u32 backend;
	__u32 fragment_id;
	__u32 fragment_size; /* of the data in this fragment */
	__u32 datagram_size; /* if this is the last fragment */
	__be16 vlan;
	__u8 kind;
	__u8 choice;
	__u8 tcp_flags;
	__u8 tos;
	__u8 parse_error; /* an enum drop_reason; it counts only for a service's packet */
	__u8 unfinished;  /* the checksum is left for a driver to finish */
};
static_assert(sizeof(struct packet) == 96, "no padding");

/* What `which` asks about. The program fills in the rest of the packet. */
struct inquiry {
	struct packet packet;
	struct server_search quic;
};

/* An XDP action, and the reason if the packet as it arrived goes no further. */
#define OUTCOME(action, reason) ((action) | (reason) << 8)
#define OUTCOME_ACTION(outcome) ((outcome) & 0x7f)
#define OUTCOME_REASON(outcome) ((outcome) >> 8)

/* XDP_PASS, for a packet that the tc program will send. */
#define PASS_TO_TC (XDP_PASS | 0x80)

#define TRACE_BYTES 256

struct trace_filter {
	struct address network, mask; /* of the client, the VIP or the backend */
	__u32 service;		      /* plus one; 0: any */
	__be16 port;
	__u8 protocol;
	__u8 drops_only;
	__u32 passed_too; /* also packets that are for no service */
	__u32 pad;
};

struct trace_event {
	__u64 time; /* CLOCK_MONOTONIC */
	struct packet packet;
	struct address backend;
	__be16 backend_port;
	__u16 service;
	__u32 outcome;
	__u32 interface;
	__u32 frame_size, captured;
	__u32 pad;
	__u8 frame[TRACE_BYTES]; /* as it arrived */
};
