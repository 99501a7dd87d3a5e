#include "redis/key.h"

#include <string.h>

static __u64 find_byte(const void *text, __u64 from, __u64 to, __u8 byte)
{
	const char *found = memchr((const char *)text + from, byte, to - from);

	return found ? (__u64)(found - (const char *)text) : to;
}

const char *key_tag(const char *key, size_t length, size_t *tag_length)
{
	struct span tag = hashed_part(key, (struct span){ 0, length }, find_byte);

	if (!tag.from)
		return nullptr;
	*tag_length = tag.to - tag.from;
	return key + tag.from;
}

uint32_t key_slot(const char *key, size_t length)
{
	struct span part = hashed_part(key, (struct span){ 0, length }, find_byte);

	return slot_of_bytes((const __u8 *)key + part.from, part.to - part.from);
}
