/* What the meter and its generator program share. Everything on the wire is in network order. */
#pragma once

#include <linux/types.h>

/* The generator restores this much of a frame before each run. The rest never changes. */
#define HEAD_BYTES 80

/* What tells the packets of one run apart. A template frame has zeros in these places, and
 * checksums that are right for that. */
struct marks {
	__be32 source, target; /* the last four bytes of each address */
	__be16 source_port, target_port;
	__be32 key; /* four letters of a cache key */
};

/* Where the marks go, as offsets in the frame. 0 leaves one out. */
struct places {
	__u32 source, target, ports, key;
	__u32 ip_checksum, checksum;
};

/* Flow N comes from client N, and goes to one of several addresses and ports. */
struct population {
	__u32 flows;
	__u32 first_target, targets; /* in host order, as are the ports */
	__u32 first_port, ports;
	__u32 networks; /* of 256 addresses, that clients are scattered over; 0: they are neighbours
			 */
};

enum order { ORDER_RANDOM, ORDER_IN_TURN, ORDER_TAPE };

#define FIRST_CLIENT 0x64400000U /* 100.64.0.0/10 */
#define CLIENT_BITS 22

static inline __u32 scatter(__u64 number)
{
	number = (number + 1) * 0xff51afd7ed558ccdULL;
	return (number ^ number >> 33) * 0xc4ceb9fe1a85ec53ULL >> 32;
}

static inline __u32 below(__u32 random, __u32 bound)
{
	return (__u64)random * bound >> 32;
}

static inline __u32 client_of(const struct population *population, __u32 flow)
{
	__u32 networks = population->networks;

	if (!networks)
		return FIRST_CLIENT + (flow & ((1 << CLIENT_BITS) - 1));
	return ((flow % networks + 1) * 0x9e3779b1U & ~0xffU) | (flow / networks & 0xff);
}

static inline struct marks marks_of(const struct population *population, __u32 flow)
{
	__u32 random = flow * 0x9e3779b1U;

	return (struct marks){
		.source = __builtin_bswap32(client_of(population, flow)),
		.target = __builtin_bswap32(population->first_target +
					    below(random, population->targets)),
		.source_port =
			__builtin_bswap16(0x8000 | (random >> 8 & 0x7c00) | flow >> CLIENT_BITS),
		.target_port = __builtin_bswap16(population->first_port +
						 below(random, population->ports)),
		.key = 0x61616161 + (random & 0x0f0f0f0f),
	};
}

static inline void put_word(__u8 *frame, __u32 offset, __u32 word)
{
	*(__u16 *)(frame + offset) = word;
	*(__u16 *)(frame + offset + 2) = word >> 16;
}

static inline void add_to_checksum(__u8 *frame, __u32 offset, __u64 added)
{
	__u16 *checksum = (__u16 *)(frame + offset);
	__u64 sum = (__u16) ~*checksum + added;

	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	*checksum = ~(sum + (sum >> 16));
}

static inline __attribute__((always_inline)) void stamp(__u8 *frame, struct places at,
							struct marks marks)
{
	__u64 addresses = (__u64)marks.source + marks.target;
	__u32 ports = marks.source_port | (__u32)marks.target_port << 16;

	put_word(frame, at.source, marks.source);
	put_word(frame, at.target, marks.target);
	put_word(frame, at.ports, ports);
	if (at.key)
		put_word(frame, at.key, marks.key);
	if (at.ip_checksum)
		add_to_checksum(frame, at.ip_checksum, addresses);
	add_to_checksum(frame, at.checksum, addresses + ports + (at.key ? marks.key : 0));
}
