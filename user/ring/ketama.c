/* The ring of nginx's `hash ... consistent`. A server's points are a chain: each is the CRC32 of
 * its host, a NUL, its port and the point before. A key goes to the first point at or after its
 * CRC32.
 */
#include <pthread.h>
#include <zlib.h>

#include "ring/points.h"

/* CRC32 is linear, so point[i + STRIDE] is a fixed function of point[i], XOR point[STRIDE - 1].
 * That makes STRIDE chains which the processor can follow at once. */
enum { STRIDE = 8 };

/* after[N][B] is what the byte B adds to a CRC when N more bytes follow it. */
static uint32_t after[4 * STRIDE][256];
static pthread_once_t tables_filled = PTHREAD_ONCE_INIT;

static void fill_tables(void)
{
	memcpy(after[0], get_crc_table(), sizeof(after[0]));
	for (size_t n = 1; n < G_N_ELEMENTS(after); n++)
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

/* zlib takes keys as short as a URL a byte at a time, which costs more than the search. */
uint32_t ketama_position(const uint8_t *key, size_t size)
{
	uint32_t crc = UINT32_MAX, words[2];

	pthread_once(&tables_filled, fill_tables);
	for (; size >= sizeof(words); key += sizeof(words), size -= sizeof(words)) {
		memcpy(words, key, sizeof(words));
		crc = word_after(crc ^ GUINT32_FROM_LE(words[0]), 4) ^
		      word_after(GUINT32_FROM_LE(words[1]), 0);
	}
	for (; size; size--)
		crc = after[0][(crc ^ *key++) & 255] ^ crc >> 8;
	return ~crc;
}

static uint32_t next_point(uint32_t server, uint32_t point)
{
	return ~word_after(~server ^ point, 0);
}

/* The port is the digits after the last colon, if only digits follow it. A socket has no port. */
static uint32_t hash_server(const char *server)
{
	bool socket = !g_ascii_strncasecmp(server, "unix:", 5);
	const char *host = socket ? server + 5 : server, *colon = strrchr(host, ':');
	bool split = !socket && colon && !colon[1 + strspn(colon + 1, "0123456789")];
	const char *port = split ? colon + 1 : "";
	uint32_t hash =
		crc32_z(0, (const Bytef *)host, split ? (size_t)(colon - host) : strlen(host));

	return crc32_z(crc32(hash, (const Bytef *)"", 1), (const Bytef *)port, strlen(port));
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

struct ring *place_ketama(const struct roster *roster, GError **error)
{
	g_autofree struct ring *ring = ring_new(roster->points + 1, error);

	pthread_once(&tables_filled, fill_tables);
	if (!ring || !points_sort(roster, scatter, ring->arcs, error))
		return nullptr;
	ring->points = roster->points;
	points_to_arcs(ring);
	return g_steal_pointer(&ring);
}
