/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Reading requests: the start of a packet's data is copied to the CPU's scratch buffer. */
#pragma once

#include "bytes.h"
#include "slot.h"
#include "wire.h"

/* Copies the frame's bytes between two offsets. Returns how many were copied. */
INLINE __u32 load_payload(struct xdp_md *context, struct cpu *cpu, __u32 from, __u32 end,
			  __u32 most)
{
	if (from >= end)
		return 0;

	__u64 size = within((end - from < most ? end - from : most) - 1, SCRATCH_BYTES) + 1;

	return bpf_xdp_load_bytes(context, from, cpu->scratch, size) ? 0 : size;
}

/* At least SCRATCH_BYTES can be read from here, though not all of them are this packet's. */
INLINE const __u8 *payload_at(const struct cpu *cpu, __u32 offset)
{
	return &cpu->scratch[within(offset, SCRATCH_BYTES)];
}

/* No key is longer, and the verifier has to see that. */
#define KEY_REACH 256

GLOBAL_FUNC int bytes_before(const struct cpu *cpu, __u32 offset, __u32 size, __u32 byte)
{
	for (__u32 at = 0; cpu && at < KEY_REACH && at < size; at += 8) {
		__u64 found = has_byte(*(const __u64 *)(payload_at(cpu, offset) + at), byte);

		if (found) {
			at += first_flagged(found);
			return (int)(at < size ? at : size);
		}
	}
	return (int)size;
}

INLINE __u64 find_in_payload(const void *cpu, __u64 from, __u64 to, __u8 byte)
{
	return from + bytes_before(cpu, from, to - from, byte);
}

GLOBAL_FUNC int slot_at(const struct cpu *cpu, __u32 offset, __u32 size)
{
	return cpu ? (int)slot_of_bytes(payload_at(cpu, offset), within(size, KEY_REACH)) : 0;
}

INLINE __u32 slot_of_key(const struct cpu *cpu, __u32 offset, __u32 size)
{
	struct span part =
		hashed_part(cpu, (struct span){ offset, offset + size }, find_in_payload);

	return slot_at(cpu, part.from, part.to - part.from);
}

/* Returns -1 unless these are one to nine digits. */
GLOBAL_FUNC int number_at(const struct cpu *cpu, __u32 offset, __u32 size)
{
	__u32 number = 0;

	if (!cpu || !size || size > 9)
		return -1;
	for (__u32 i = 0; i < 9 && i < size; i++) {
		__u32 digit = payload_at(cpu, offset)[i] - '0';

		if (digit > 9)
			return -1;
		number = number * 10 + digit;
	}
	return (int)number;
}

/* The first eight bytes of a word, to compare with NAME(). */
INLINE __u64 name_at(const struct cpu *cpu, __u32 offset, __u32 size)
{
	__u64 bytes = *(const __u64 *)payload_at(cpu, offset);

	return size < 8 ? bytes & ((1ULL << 8 * size) - 1) : bytes;
}

#define NAME_BYTE(text, i) ((__u64)(text "\0\0\0\0\0\0\0")[i] << 8 * (i))
#define NAME(text)                                                                                 \
	(NAME_BYTE(text, 0) | NAME_BYTE(text, 1) | NAME_BYTE(text, 2) | NAME_BYTE(text, 3) |       \
	 NAME_BYTE(text, 4) | NAME_BYTE(text, 5) | NAME_BYTE(text, 6) | NAME_BYTE(text, 7))
