#include "lib/version.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "lib/mapping.h"
#include "lib/wide.h"
#include "search.h"

struct ringlb *version_new(uint32_t count, size_t texts_size)
{
	struct ringlb *ring = aligned_alloc(alignof(struct ringlb), sizeof(*ring));

	if (!ring)
		return nullptr;
	*ring = (struct ringlb){ .count = count,
				 .backends = calloc(count + 1, sizeof(*ring->backends)),
				 .texts = calloc(texts_size + 1, 1),
				 .references = 1 };
	if (ring->backends && ring->texts)
		return ring;
	version_unref(ring);
	return nullptr;
}

void version_unref(struct ringlb *ring)
{
	if (!ring || atomic_fetch_sub(&ring->references, 1) > 1)
		return;
	for (int i = 0; i < FILE_TABLES; i++)
		free((void *)ring->tables[i].owners);
	free(ring->maps->first.slices);
	file_unmap(ring->file);
	free(ring->words);
	free(ring->texts);
	free(ring->backends);
	free(ring);
}

void record_set_socket(struct backend_record *record, const struct address *address, uint16_t port)
{
	if (address_is_ipv6(address)) {
		record->socket.ipv6 = (struct sockaddr_in6){ AF_INET6, htons(port) };
		memcpy(&record->socket.ipv6.sin6_addr, address, sizeof(*address));
		record->public.sockaddr_size = sizeof(record->socket.ipv6);
	} else {
		record->socket.ipv4 =
			(struct sockaddr_in){ AF_INET, htons(port), { address->words[3] } };
		record->public.sockaddr_size = sizeof(record->socket.ipv4);
	}
	record->public.sockaddr = (const struct sockaddr *)&record->socket;
}

static void record_set_text(struct backend_record *record, const struct address *address,
			    uint16_t port)
{
	bool ipv6 = address_is_ipv6(address);
	char host[INET6_ADDRSTRLEN];

	inet_ntop(ipv6 ? AF_INET6 : AF_INET, &address->words[ipv6 ? 0 : 3], host, sizeof(host));
	if (port)
		snprintf(record->address, sizeof(record->address), ipv6 ? "[%s]:%u" : "%s:%u", host,
			 port);
	else
		snprintf(record->address, sizeof(record->address), "%s", host);
	record->public.address = record->address;
}

bool table_set_owners(struct search_table *table, const struct ringlb *ring,
		      const uint32_t *indexes)
{
	table->owners = (typeof(table->owners))calloc(table->owner_count + 1, sizeof(void *));
	for (uint32_t i = 0; table->owners && i < table->owner_count; i++) {
		uint32_t index = indexes ? indexes[i] : i;

		table->owners[i] = index < ring->count ? &ring->backends[index].public : nullptr;
	}
	return table->owners;
}

static void fill_slices(const struct search_table *table, uint64_t start, uint64_t end,
			uint32_t point)
{
	uint64_t first = howmany(start, 1 << SLICE_SHIFT), beyond = end >> SLICE_SHIFT;

	if (first < beyond)
		memset(table->slices + first,
		       (int)MIN(search_owner(point, table->bits), table->owner_count),
		       beyond - first);
}

/* With this few points, over nine keys in ten fall in a slice that has one owner, and need no
 * search. */
static void slice_if_small(struct search_table *table)
{
	enum { MOST_WORDS = 6000, SLICES = RING_SIZE >> SLICE_SHIFT };
	uint32_t buckets = 1U << table->bits, bucket = 0, point = 0;
	uint64_t start = 0;

	if (table->word_count > MOST_WORDS || table->owner_count >= SHARED_SLICE ||
	    !(table->slices = malloc(SLICES)))
		return;
	memset(table->slices, SHARED_SLICE, SLICES);
	for (uint32_t i = buckets + 1; i < table->word_count; i++) {
		while (bucket + 1 < buckets && table->words[bucket + 1] < i)
			bucket++;

		uint32_t end = bucket << (32 - table->bits) | table->words[i] >> table->bits;

		fill_slices(table, start, end, point);
		start = end;
		point = table->words[i];
	}
	fill_slices(table, start, RING_SIZE, point);
}

void version_tune(struct ringlb *ring)
{
	slice_if_small(&ring->maps->first);
	ring->is_wide = ring->maps->first.kind == RING_KETAMA && ring->maps->cut == RING_SIZE &&
			can_go_wide();
}

static void read_backends(struct ringlb *ring, const struct file_parts *parts)
{
	memcpy(ring->texts, parts->names, parts->header.names_size);
	for (uint32_t i = 0; i < ring->count; i++) {
		struct file_backend backend = parts->backends[i];

		ring->backends[i].public = (struct ringlb_backend){
			.name = ring->texts + MIN(backend.name, parts->header.names_size),
			.index = i,
			.weight = backend.weight,
			.up = backend.up,
			.share = (double)backend.positions / RING_SIZE,
		};
		record_set_socket(&ring->backends[i], &backend.address, backend.port);
		record_set_text(&ring->backends[i], &backend.address, backend.port);
		ring->live_count += backend.positions > 0;
	}
}

struct ringlb *version_of_file(const struct file_parts *parts)
{
	const struct file_header *header = &parts->header;
	struct ringlb *ring = version_new(header->backend_count, header->names_size);

	if (!ring)
		return nullptr;
	read_backends(ring, parts);
	for (uint32_t i = 0; i < header->table_count; i++) {
		const struct file_table *table = &header->tables[i];

		ring->tables[i] =
			(struct search_table){ parts->words[i], table->bits, table->word_count,
					       table->kind, table->owner_count };
		if (!table_set_owners(&ring->tables[i], ring, parts->owners[i])) {
			version_unref(ring);
			return nullptr;
		}
	}
	for (const struct file_map *map = header->maps; map < header->maps + header->map_count;
	     map++)
		ring->maps[ring->map_count++] =
			(struct table_pair){ map->cut, ring->tables[map->tables[0]],
					     ring->tables[map->tables[1]] };
	ring->points = header->points;
	ring->generation = header->generation;
	version_tune(ring);
	return ring;
}

size_t ringlb_count(const struct ringlb *ring)
{
	return ring->count;
}

const struct ringlb_backend *ringlb_at(const struct ringlb *ring, size_t index)
{
	return index < ring->count ? &ring->backends[index].public : nullptr;
}

uint64_t ringlb_generation(const struct ringlb *ring)
{
	return ring->generation;
}
