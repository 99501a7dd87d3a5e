/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Steers a memcached UDP request by its keys. Every key in the datagram must have the same owner.
 */
#pragma once

#include "answer.h"
#include "payload.h"
#include "pick.h"

struct memcached_frame {
	__be16 request, sequence, total, reserved;
};

struct memcached_binary {
	__u8 magic, opcode;
	__be16 key_size;
	__u8 extras_size, type;
	__be16 reserved;
	__be32 body_size;
	__u32 rest[3];
};

enum { BINARY_MAGIC = 0x80, BINARY_FLUSH = 0x08, BINARY_FLUSH_QUIETLY = 0x18, ALL_WORDS = 0xffff };

/* Which words of a command's line are keys, and which gives the size of a data block. */
struct memcached_command {
	__u16 first_key, last_key, size_word;
	bool refused, meta;
};

struct request_reader {
	__u32 at, end; /* in the scratch buffer */
	__u32 size;    /* of the whole payload, which may be more than was copied */
	__u32 word;    /* its number on the line */
	__u32 block;   /* the bytes of data that follow the line */
	__u32 reason;
	struct memcached_command command;
};

GLOBAL_FUNC int look_up_command(__u64 name, struct memcached_command *command)
{
	if (!command)
		return 0;
	if (name == NAME("get") || name == NAME("gets"))
		*command = (struct memcached_command){ 1, ALL_WORDS };
	else if (name == NAME("set") || name == NAME("add") || name == NAME("replace") ||
		 name == NAME("append") || name == NAME("prepend") || name == NAME("cas"))
		*command = (struct memcached_command){ 1, 1, 4 };
	else if (name == NAME("gat") || name == NAME("gats"))
		*command = (struct memcached_command){ 2, ALL_WORDS };
	else if (name == NAME("ms") || name == NAME("mg") || name == NAME("md") ||
		 name == NAME("ma") || name == NAME("me"))
		*command = (struct memcached_command){ 1, 1, name == NAME("ms") ? 2 : 0,
						       .meta = true };
	else if (name == NAME("delete") || name == NAME("incr") || name == NAME("decr") ||
		 name == NAME("touch"))
		*command = (struct memcached_command){ 1, 1 };
	else /* Others, such as flush_all, would reach one server and seem to have reached all. */
		*command = (struct memcached_command){ .refused = name != NAME("version") &&
								  name != NAME("mn") };
	return 0;
}

/* The size of the word at that offset; more than KEY_MOST if it is too long for a key. */
GLOBAL_FUNC int word_size(const struct cpu *cpu, __u32 offset, __u32 most)
{
	if (!cpu)
		return 0;

	const __u8 *word = payload_at(cpu, offset);
	__u32 size = 0;

	while (size < KEY_MOST && size + 8 <= most &&
	       !(has_byte(*(const __u64 *)(word + size), ' ') |
		 has_byte(*(const __u64 *)(word + size), '\n')))
		size += 8;
	for (int i = 0; i < 8 && size < most && word[size] != ' ' && word[size] != '\n'; i++)
		size++;
	return (int)size;
}

/* Returns why the request cannot be steered, if it cannot. */
INLINE enum drop_reason take_key(const struct root *root, struct cpu *cpu, __u32 offset, __u32 size)
{
	struct packet *packet = &cpu->packet;

	if (size > KEY_MOST)
		return DROP_BAD_REQUEST;

	__u32 slot = slot_of_key(cpu, offset, size);
	__u32 owner = slot_owner(root, rule_at(root, packet->rule), slot);

	if (packet->choice)
		return owner == packet->owner ? DROP_NONE : DROP_KEYS_SPLIT;
	packet->choice = CHOICE_SLOT;
	packet->position = slot;
	packet->owner = owner;
	return DROP_NONE;
}

INLINE enum drop_reason take_word(const struct root *root, struct cpu *cpu,
				  struct request_reader *reader, __u32 offset, __u32 size)
{
	const struct memcached_command *command = &reader->command;
	__u32 word = reader->word++;

	if (!word) {
		look_up_command(name_at(cpu, offset, size), &reader->command);
		return command->refused ? DROP_BAD_REQUEST : DROP_NONE;
	}
	if (word >= command->first_key && word <= command->last_key)
		return take_key(root, cpu, offset, size);
	if (word == command->size_word) {
		int block = number_at(cpu, offset, size);

		reader->block = block + 2;
		return block < 0 ? DROP_BAD_REQUEST : DROP_NONE;
	}

	/* A key in base64 would land elsewhere than the same key in plain text. */
	return command->meta && name_at(cpu, offset, size) == NAME("b") ? DROP_BAD_REQUEST
									: DROP_NONE;
}

/* Reads one word and what ends it. Returns whether there is more to read. */
GLOBAL_FUNC int read_word(const struct root *root, struct cpu *cpu, struct request_reader *reader)
{
	if (!root || !cpu || !reader)
		return false;

	__u32 offset = reader->at, size = word_size(cpu, offset, reader->end - offset);
	bool line_ends = *payload_at(cpu, offset + size) == '\n';

	reader->at += size + 1;
	if (reader->at > reader->end) {
		reader->reason = DROP_BAD_REQUEST;
		return false;
	}
	if (line_ends && size && *payload_at(cpu, offset + size - 1) == '\r')
		size--;
	else if (size > KEY_MOST && *payload_at(cpu, offset + size) != ' ' && !line_ends)
		reader->reason = DROP_BAD_REQUEST;
	if (size && !reader->reason)
		reader->reason = take_word(root, cpu, reader, offset, size);
	if (line_ends) {
		reader->at += reader->block;
		reader->word = reader->block = 0;
	}
	return !reader->reason && reader->at < reader->end;
}

INLINE enum drop_reason read_text(const struct root *root, struct cpu *cpu,
				  struct request_reader *reader)
{
	for (int i = 0; i < SCRATCH_BYTES && read_word(root, cpu, reader); i++)
		;
	return reader->reason
		       ?: reader->word || reader->at < reader->size ? DROP_BAD_REQUEST
								    : DROP_NONE;
}

/* One request a datagram. */
INLINE enum drop_reason read_binary(const struct root *root, struct cpu *cpu,
				    const struct request_reader *reader)
{
	const struct memcached_binary *header = (const void *)payload_at(cpu, reader->at);
	__u32 body = reader->at + sizeof(*header), key = body + header->extras_size;
	__u32 size = bpf_ntohs(header->key_size);

	if (key + size > reader->end ||
	    (__u64)body + bpf_ntohl(header->body_size) != reader->size ||
	    header->opcode == BINARY_FLUSH || header->opcode == BINARY_FLUSH_QUIETLY)
		return DROP_BAD_REQUEST;
	return size ? take_key(root, cpu, key, size) : DROP_NONE;
}

#define SPLIT_TEXT "SERVER_ERROR keys belong to different servers\r\n"
#define BAD_TEXT "CLIENT_ERROR cannot steer this request by key\r\n"
static_assert(sizeof(SPLIT_TEXT) == sizeof(BAD_TEXT), "one size serves both");

/* The scratch buffer still starts with the request's frame header. */
GLOBAL_FUNC int answer_memcached(struct xdp_md *context, struct cpu *cpu, __u32 reason)
{
	if (!cpu)
		return drop(reason);

	const struct flow *flow = &cpu->packet.flow;
	struct {
		struct udp udp;
		struct memcached_frame frame;
		char text[sizeof(BAD_TEXT)];
	} *reply = (void *)cpu->scratch;
	const __u32 size = sizeof(*reply) - 1;

	reply->frame = (struct memcached_frame){ *(__be16 *)cpu->scratch, 0, bpf_htons(1) };
	reply->udp = (struct udp){ port_pair(flow->destination_port, flow->source_port),
				   bpf_htons(size) };
	__builtin_memcpy(reply->text, reason == DROP_KEYS_SPLIT ? SPLIT_TEXT : BAD_TEXT,
			 sizeof(BAD_TEXT));
	return answer(context, cpu, IPPROTO_UDP, size, reason);
}

INLINE bool is_own_answer(const struct cpu *cpu)
{
	__u64 name = name_at(cpu, sizeof(struct memcached_frame), 8);

	return name == NAME("SERVER_E") || name == NAME("CLIENT_E");
}

/* The commonest request is "get KEY\r\n". If the datagram at that offset is just that, and its key
 * has no tag, this returns the key's slot, and otherwise -1. It reads the frame itself. */
INLINE int slot_of_single_get(struct frame frame, __u32 l4)
{
	const struct {
		struct udp udp;
		struct memcached_frame frame;
		__u32 command;
	} *head = bytes_at(frame, l4, sizeof(*head));

	if (!head || head->frame.total != bpf_htons(1) || head->command != NAME("get "))
		return -1;

	__u32 end = l4 + bpf_ntohs(head->udp.length) - 2, size = end - l4 - sizeof(*head);
	const __u16 *line_end = header_at(__u16, frame, end);

	if (size - 1 >= KEY_MOST || !line_end || *line_end != NAME("\r\n"))
		return -1;

	/* As in slot_of_bytes(), the first word is the short one. */
	__u64 left = (size + 7) & ~7, in_key = ~0ULL << 8 * (left - size);
	__u16 crc = 0;

	for (int i = 0; i < KEY_REACH / 8 && left; i++, left -= 8, in_key = ~0ULL) {
		const __u64 *word = header_at(__u64, frame, end - left);

		if (!word || has_byte_below(*word | ~in_key, ' ' + 1) | has_byte(*word, '{'))
			return -1;
		crc = crc16_word(crc, bpf_be64_to_cpu(*word & in_key));
		opaque(left);
	}
	return crc % SLOT_COUNT;
}

/* Sets the packet's backend, which becomes part of its flow. Returns 0, or the packet's outcome. */
GLOBAL_FUNC int steer_by_key(struct xdp_md *context, const struct root *root, struct cpu *cpu)
{
	if (!root || !cpu)
		return XDP_DROP;

	struct packet *packet = &cpu->packet;

	if (has_transport_header(packet)) {
		const struct memcached_frame *frame = (const void *)cpu->scratch;
		const struct udp *udp = header_at(struct udp, frame_of(context), packet->l4);
		struct request_reader reader = { .at = sizeof(*frame) };

		reader.size = udp ? bpf_ntohs(udp->length) - sizeof(*udp) : 0;
		reader.end = load_payload(context, cpu, packet->l4 + sizeof(*udp),
					  packet_end(packet), SCRATCH_BYTES);
		if (reader.end > reader.size)
			reader.end = reader.size;

		/* A datagram that is no request gets no answer, or two balancers could answer each
		 * other for ever. */
		if (reader.end <= sizeof(*frame) || frame->total != bpf_htons(1) ||
		    is_own_answer(cpu))
			return drop(DROP_BAD_REQUEST);

		enum drop_reason reason = *payload_at(cpu, reader.at) == BINARY_MAGIC
						  ? read_binary(root, cpu, &reader)
						  : read_text(root, cpu, &reader);

		if (reason)
			return answer_memcached(context, cpu, reason);
		if (!packet->choice)
			take_key(root, cpu, 0, 0);
		packet->backend = packet->owner;
	}
	packet->flow.via = packet->backend;
	return 0;
}
