/* The ring of nginx's `hash ... consistent`. A server's points are a chain: each is the CRC32 of
 * its host, a NUL, its port and the point before. A key goes to the first point at or after its
 * CRC32.
 */
#include <strings.h>

#include "ring/points.h"

#ifdef __x86_64__
#include "ring/crc32_x86.h"
#endif

/* CRC32 is linear, so point[i + STRIDE] is a fixed function of point[i], XOR point[STRIDE - 1].
 * That makes STRIDE chains which the processor can follow at once. */
enum { STRIDE = 8 };

/* after[N][B] is what the byte B adds to a CRC when N more bytes follow it. */
static uint32_t after[4 * STRIDE][256];

/* The priority puts this before the constructors of a program that links the library statically. */
[[gnu::constructor(101)]] static void fill_tables(void)
{
	constexpr uint32_t polynomial = 0xedb88320;

	for (uint32_t byte = 0; byte < 256; byte++) {
		after[0][byte] = byte;
		for (int bit = 0; bit < 8; bit++)
			after[0][byte] = after[0][byte] >> 1 ^ (after[0][byte] & 1) * polynomial;
	}
	for (size_t n = 1; n < 4 * (size_t)STRIDE; n++)
		for (int byte = 0; byte < 256; byte++)
			after[n][byte] =
				after[0][after[n - 1][byte] & 255] ^ after[n - 1][byte] >> 8;
}

/* The same for four bytes, the first in the low bits. */
static inline uint32_t word_after(uint32_t word, int following)
{
	return after[following + 3][word & 255] ^ after[following + 2][word >> 8 & 255] ^
	       after[following + 1][word >> 16 & 255] ^ after[following][word >> 24];
}

/* As zlib's crc32(), which takes keys as short as a URL a byte at a time. That costs more than the
 * search. */
static inline uint32_t extend_crc(uint32_t crc, const void *bytes, size_t size)
{
	const uint8_t *key = bytes;
	uint32_t words[2];

	crc = ~crc;
	for (; size >= sizeof(words); key += sizeof(words), size -= sizeof(words)) {
		memcpy(words, key, sizeof(words));
		crc = word_after(crc ^ words[0], 4) ^ word_after(words[1], 0);
	}
	if (size >= sizeof(*words)) {
		memcpy(words, key, sizeof(*words));
		crc = word_after(crc ^ words[0], 0);
		key += sizeof(*words);
	}
	for (size %= sizeof(*words); size; size--)
		crc = after[0][(crc ^ *key++) & 255] ^ crc >> 8;
	return ~crc;
}

uint32_t ketama_position(const uint8_t *key, size_t size)
{
#ifdef __x86_64__
	if (size >= CRC_BLOCK && can_fold_crc())
		return folded_crc(key, size);
#endif
	return extend_crc(0, key, size);
}

static uint32_t next_point(uint32_t server, uint32_t point)
{
	return ~word_after(~server ^ point, 0);
}

/* The port is the digits after the last colon, if only digits follow it. A socket has no port. */
static uint32_t hash_server(const char *server)
{
	bool socket = !strncasecmp(server, "unix:", 5);
	const char *host = socket ? server + 5 : server, *colon = strrchr(host, ':');
	bool split = !socket && colon && !colon[1 + strspn(colon + 1, "0123456789")];
	const char *port = split ? colon + 1 : "";
	uint32_t hash = extend_crc(0, host, split ? (size_t)(colon - host) : strlen(host));

	return extend_crc(extend_crc(hash, "", 1), port, strlen(port));
}

static void scatter(const struct placed *member, uint32_t *positions)
{
	uint32_t server = hash_server(member->key), count = member->points, last = 0;

	for (uint32_t i = 0; i < MIN(count, STRIDE); i++)
		positions[i] = last = next_point(server, last);
	for (size_t i = STRIDE; i < count; i++)
		positions[i] = word_after(positions[i - STRIDE], 4 * (STRIDE - 1)) ^ last;
}

/* Rewrites the sorted points, in place, as the arcs that end at them. */
static void points_to_arcs(struct ring *ring)
{
	uint32_t first = ring->arcs[0].owner, owner = first, count = 1, collisions = 0;
	uint32_t previous = ring->arcs[0].start;

	ring->arcs[0].start = 0;
	for (uint32_t i = 1, points = ring->points; i < points; i++) {
		struct arc point = ring->arcs[i];

		if (point.start == previous) {
			collisions++;
			continue;
		}
		ring->arcs[count] = (struct arc){ previous + 1, point.owner };
		count += point.owner != owner;
		previous = point.start;
		owner = point.owner;
	}
	ring->count = count;
	ring->collisions = collisions;
	if (previous != UINT32_MAX)
		ring_append(ring, previous + 1, first);
}

struct ring *place_ketama(const struct roster *roster)
{
	struct ring *ring = ring_allocate(roster->points + 1);

	if (!ring || !points_sort(roster, scatter, ring->arcs)) {
		free(ring);
		return nullptr;
	}
	ring->points = roster->points;
	points_to_arcs(ring);
	return ring;
}
