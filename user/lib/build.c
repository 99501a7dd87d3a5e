/* Rings that are built in memory. */
#include "lib/build.h"

#include <arpa/inet.h>
#include <errno.h>

#include "capacity.h"
#include "lib/failure.h"
#include "ring/pack.h"
#include "ring/place.h"

static_assert(RINGLB_BALANCED == (int)RING_BALANCED && RINGLB_KETAMA == (int)RING_KETAMA);

/* Text that is not an IP address, with or without a port, gets no socket address. */
static void parse_address(struct backend_record *record, const char *text)
{
	const char *colon = strrchr(text, ':');
	bool bracketed = text[0] == '[';
	const char *end = bracketed				? strchr(++text, ']')
			  : colon && colon == strchr(text, ':') ? colon
								: strchr(text, '\0');
	char host[INET6_ADDRSTRLEN] = {};
	struct address address = {};

	if (!end || end - text >= (ptrdiff_t)sizeof(host))
		return;
	memcpy(host, text, end - text);

	char *rest = (char *)end + bracketed;
	unsigned long port = *rest == ':' ? strtoul(rest + 1, &rest, 10) : 0;

	if (*rest || port > UINT16_MAX)
		return;
	if (inet_pton(AF_INET, host, address.words))
		address = address_from_ipv4(address.words[0]);
	else if (!inet_pton(AF_INET6, host, &address))
		return;
	record_set_socket(record, &address, port);
}

static const char *name_of(const struct ringlb_server *server)
{
	return server->name ? server->name : server->address;
}

static struct ringlb *version_of_servers(const struct ringlb_server *servers, uint32_t count)
{
	size_t size = 0;

	for (uint32_t i = 0; i < count; i++)
		size += strlen(servers[i].address) + strlen(name_of(&servers[i])) + 2;

	struct ringlb *ring = version_new(count, size);
	char *text = ring ? ring->texts : nullptr;

	for (uint32_t i = 0; ring && i < count; i++) {
		struct ringlb_backend *backend = &ring->backends[i].public;

		*backend = (struct ringlb_backend){ .index = i,
						    .weight = servers[i].weight,
						    .up = true };
		parse_address(&ring->backends[i], servers[i].address);
		backend->address = text;
		backend->name = text = stpcpy(text, servers[i].address) + 1;
		text = stpcpy(text, name_of(&servers[i])) + 1;
	}
	return ring;
}

static bool measure_shares(struct ringlb *ring, const struct ring *arcs)
{
	auto_free uint64_t *lengths = calloc(ring->count + 1, sizeof(*lengths));

	if (!lengths)
		return false;
	ring_measure(arcs, lengths);
	for (uint32_t i = 0; i < ring->count; i++) {
		ring->backends[i].public.share = (double)lengths[i] / RING_SIZE;
		ring->live_count += lengths[i] > 0;
	}
	return true;
}

static bool place_backends(struct ringlb *ring, enum ring_kind kind, uint32_t points)
{
	auto_free struct ring_member *members = calloc(ring->count + 1, sizeof(*members));

	for (uint32_t i = 0; members && i < ring->count; i++)
		members[i] = (struct ring_member){ ring->backends[i].public.name,
						   ring->backends[i].public.weight };

	auto_free struct ring *arcs =
		members ? ring_build(kind, points, members, ring->count) : nullptr;
	struct search_array *packed = arcs ? ring_pack(arcs, ring->count) : nullptr;

	if (!packed)
		return false;
	ring->words = packed;
	ring->tables[0] = (struct search_table){ packed->words, packed->bits, packed->size, kind,
						 ring->count };
	if (!table_set_owners(ring->tables, ring, nullptr))
		return false;
	ring->maps[ring->map_count++] =
		(struct table_pair){ RING_SIZE, ring->tables[0], ring->tables[0] };
	ring->points = points;
	version_tune(ring);
	return measure_shares(ring, arcs);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(name_of(a), name_of(b));
}

static bool check_servers(const struct ringlb_server *servers, size_t count,
			  struct ringlb_error *error)
{
	if (!count || count > MAX_BACKENDS)
		return set_failure(error, EINVAL, "a ring takes 1 to %d servers, not %zu",
				   MAX_BACKENDS, count);
	for (size_t i = 0; i < count; i++)
		if (!servers[i].address || servers[i].weight > MAX_WEIGHT)
			return set_failure(
				error, EINVAL,
				"server %zu needs an address, and a weight of at most %d", i,
				MAX_WEIGHT);

	auto_free struct ringlb_server *sorted = calloc(count, sizeof(*sorted));

	if (!sorted)
		return set_failure(error, ENOMEM, "cannot build a ring: %m");
	qsort(memcpy(sorted, servers, count * sizeof(*sorted)), count, sizeof(*sorted),
	      compare_names);
	for (size_t i = 1; i < count; i++)
		if (!compare_names(&sorted[i - 1], &sorted[i]))
			return set_failure(
				error, EINVAL,
				"duplicate server %s; list it once, and raise its weight",
				name_of(&sorted[i]));
	return true;
}

struct ringlb *ringlb_build(enum ringlb_kind kind, uint32_t points,
			    const struct ringlb_server *servers, size_t count,
			    struct ringlb_error *error)
{
	if (kind != RINGLB_BALANCED && kind != RINGLB_KETAMA) {
		set_failure(error, EINVAL, "there is no kind of ring numbered %d", kind);
		return nullptr;
	}
	if (!check_servers(servers, count, error))
		return nullptr;

	struct ringlb *ring = version_of_servers(servers, count);
	uint32_t usual = kind == RINGLB_KETAMA ? KETAMA_POINTS : BALANCED_POINTS;

	if (ring && place_backends(ring, (enum ring_kind)kind, points ? points : usual))
		return ring;
	if (errno == EINVAL)
		set_failure(error, errno, "every server has weight 0; give one a weight above 0");
	else if (errno == ERANGE)
		set_failure(error, errno,
			    "a ring takes at most %d points; lower `points` or the weights",
			    MAX_RING_POINTS);
	else
		set_failure(error, errno, "cannot build a ring: %m");
	version_unref(ring);
	return nullptr;
}

struct ringlb *version_rebuild(const struct ringlb *damaged)
{
	auto_free struct ringlb_server *servers = calloc(damaged->count + 1, sizeof(*servers));

	for (uint32_t i = 0; servers && i < damaged->count; i++) {
		const struct ringlb_backend *backend = &damaged->backends[i].public;

		/* One that a migration is leaving has a share but no weight. */
		servers[i] = (struct ringlb_server){ backend->address,
						     backend->share ? MAX(backend->weight, 1) : 0,
						     backend->name };
	}

	struct ringlb *ring = servers ? version_of_servers(servers, damaged->count) : nullptr;

	if (!ring || !place_backends(ring, damaged->maps->first.kind, damaged->points)) {
		version_unref(ring);
		return nullptr;
	}
	for (uint32_t i = 0; i < ring->count; i++) {
		ring->backends[i].public.up = damaged->backends[i].public.up;
		ring->backends[i].public.weight = damaged->backends[i].public.weight;
	}
	ring->generation = damaged->generation + 1;
	return ring;
}
