/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Samples Redis requests to find hot slots. It only ever reads the packet. */
#pragma once

#include "payload.h"
#include "redis_keys.h"

/* Each CPU looks at so many packets in a tick, and then at one in SAMPLE_RATE. */
enum { SAMPLES_PER_TICK = 256, SAMPLE_RATE = 64, SAMPLE_BYTES = 512 };

struct resp_reader {
	__u32 at, end;
	__u32 start, size; /* of the last bulk string */
};

/* Reads a line such as "$12\r\n". Returns its number, or -1. */
GLOBAL_FUNC int read_count(const struct cpu *cpu, struct resp_reader *reader, __u32 mark)
{
	if (!cpu || !reader)
		return -1;

	const __u8 *line = payload_at(cpu, reader->at);

	for (__u32 size = 1; line[0] == mark && size < 10 && reader->at + size + 3 <= reader->end;
	     size++) {
		if (line[size + 1] == '\r') {
			reader->at += size + 3;
			return number_at(cpu, reader->at - size - 2, size);
		}
	}
	return -1;
}

INLINE bool read_bulk(const struct cpu *cpu, struct resp_reader *reader)
{
	int size = read_count(cpu, reader, '$');

	reader->start = reader->at;
	reader->size = size;
	reader->at += size + 2;
	return size >= 0 && reader->start + size <= reader->end;
}

/* Sets bit 5 of each byte that has bit 6. */
#define LOWER_CASE(name) ((name) | ((name) & 0x4040404040404040) >> 1)

/* Which argument is the command's first key; 0 if it has none. A password must never be taken for
 * one. */
GLOBAL_FUNC int key_argument(__u64 name)
{
	int argument;

	name = LOWER_CASE(name);
#define POSITIONS(...) argument = first_key_argument((struct key_positions){ __VA_ARGS__ });
#define COMMAND(text)                                                                              \
	if (name == LOWER_CASE(NAME(text)))                                                        \
		return argument;
	REDIS_KEY_POSITIONS(POSITIONS, COMMAND)
#undef POSITIONS
#undef COMMAND
	return 1;
}

/* Leaves the reader on the first key of the packet's first command, not counting a MULTI or ASKING.
 */
INLINE bool find_key(const struct cpu *cpu, struct resp_reader *reader)
{
	int arguments = read_count(cpu, reader, '*');

	if (arguments == 1 && read_bulk(cpu, reader))
		arguments = read_count(cpu, reader, '*');
	if (arguments < 2 || !read_bulk(cpu, reader))
		return false;

	int key = key_argument(name_at(cpu, reader->start, reader->size));

	for (int i = 1; i <= 3 && i <= key; i++)
		if (i >= arguments || !read_bulk(cpu, reader) ||
		    (key == 3 && i == 2 && number_at(cpu, reader->start, reader->size) <= 0))
			return false;
	return key && reader->size <= KEY_MOST;
}

INLINE void count_key(struct cpu *cpu, __u64 pool, const struct resp_reader *reader, __u32 weight)
{
	struct hot_key key = { pool, slot_of_key(cpu, reader->start, reader->size) };
	struct hot_slot *hot = bpf_map_lookup_elem(&hot_slots, &key);
	static const struct hot_slot cold;

	if (!hot) {
		bpf_map_update_elem(&hot_slots, &key, &cold, BPF_NOEXIST);
		hot = bpf_map_lookup_elem(&hot_slots, &key);
		if (!hot)
			return;
	}

	/* A reader tells a torn sample by its slot. */
	__sync_fetch_and_add(&hot->requests, weight);
	hot->key_size = reader->size;
	*(__u32 *)payload_at(cpu, reader->start + reader->size) = 0; /* words are copied whole */
	for (__u32 i = 0; i < sizeof(hot->key) / 4 && 4 * i < reader->size; i++)
		((__u32 *)hot->key)[i] = ((const __u32 *)payload_at(cpu, reader->start))[i];
}

GLOBAL_FUNC int read_sample(struct xdp_md *context, __u64 pool, struct cpu *cpu, __u32 from,
			    __u32 end)
{
	if (!cpu)
		return 0;

	struct resp_reader reader = { .end = load_payload(context, cpu, from, end, SAMPLE_BYTES) };

	if (find_key(cpu, &reader))
		count_key(cpu, pool, &reader,
			  cpu->samples.used > SAMPLES_PER_TICK ? SAMPLE_RATE : 1);
	return 0;
}

/* The caller has read the clock. Multiples of the golden ratio pick one packet in SAMPLE_RATE, and
 * fall in step with no pattern of traffic. */
INLINE void sample_request(struct xdp_md *context, struct frame frame, __u64 pool, struct cpu *cpu,
			   const struct packet *packet)
{
	const struct tcp *tcp = header_at(struct tcp, frame, packet->l4);
	__u32 from = tcp ? packet->l4 + (tcp->words >> 4) * 4 : 0;
	const __u8 *first = header_at(__u8, frame, from);

	/* A driver may have put the data in another buffer than the headers. */
	if (!from || (first ? *first != '*' : from >= packet_end(packet)))
		return;
	if (rate_limit_allows(&cpu->samples, cpu->tick, SAMPLES_PER_TICK) ||
	    (cpu->samples.used + cpu->tick) * 0x9e3779b9U <= ~0U / SAMPLE_RATE)
		read_sample(context, pool, cpu, from, packet_end(packet));
}
