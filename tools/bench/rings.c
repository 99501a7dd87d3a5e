/* Times ringlb's rings. It speaks the protocol of a peer (docs/testing.md), and takes the
 * kind of ring as a fourth argument. */
#include <jansson.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "ring/pack.h"
#include "ring/ring.h"

enum { BATCH = 1024, OWNERS_SHOWN = 10000 };

struct keys {
	char **text;
	size_t *lengths, count;
};

static double milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* The lines stay in one block of memory, as they are in the file. */
static char **read_lines(const char *path, size_t *count)
{
	g_autoptr(GError) error = nullptr;
	GPtrArray *lines = g_ptr_array_new();
	char *text;

	if (!g_file_get_contents(path, &text, nullptr, &error))
		g_error("%s", error->message);
	while (text && *text)
		g_ptr_array_add(lines, strsep(&text, "\n"));
	*count = lines->len;
	return (char **)g_ptr_array_free(lines, false);
}

static uint32_t number(const char *text)
{
	g_autoptr(GError) error = nullptr;
	uint64_t value = 0;

	if (!parse_number(text ? text : "", 1, UINT16_MAX, &value, &error))
		g_error("%s", error->message);
	return value;
}

/* From the members to the form that the kernel searches. */
static struct search_array *build(enum ring_kind kind, const struct ring_member *members,
				  uint32_t count)
{
	g_autofree struct ring *ring =
		ring_place(kind, kind == RING_KETAMA ? 160 : 64, members, count, nullptr);

	return ring_pack(ring, count);
}

static double time_lookups(enum ring_kind kind, const struct search_array *packed,
			   const struct keys *keys, uint32_t *owners, bool batched)
{
	double start = milliseconds();

	for (size_t first = 0; first < keys->count; first += BATCH) {
		size_t end = MIN(first + BATCH, keys->count);

		for (size_t i = first; i < end; i++) {
			uint32_t position = ring_position(kind, keys->text[i], keys->lengths[i]);

			owners[i] = batched ? position : search_array_find(packed, position);
		}
		if (batched)
			search_array_find_many(packed, owners + first, end - first);
	}
	return (milliseconds() - start) * 1e6 / (double)keys->count;
}

static void look_up(json_t *report, enum ring_kind kind, const struct search_array *packed,
		    const char *path)
{
	struct keys keys;
	json_t *shown = json_array();

	keys.text = read_lines(path, &keys.count);
	keys.lengths = g_new(size_t, keys.count);
	g_autofree uint32_t *owners = g_new(uint32_t, keys.count);

	for (size_t i = 0; i < keys.count; i++)
		owners[i] = keys.lengths[i] = strlen(keys.text[i]);
	json_object_set_new(report, "lookup_ns",
			    json_real(time_lookups(kind, packed, &keys, owners, false)));
	json_object_set_new(report, "batched_ns",
			    json_real(time_lookups(kind, packed, &keys, owners, true)));
	for (size_t i = 0; i < MIN(keys.count, OWNERS_SHOWN); i++)
		json_array_append_new(shown, json_integer(owners[i]));
	json_object_set_new(report, "owners", shown);
}

int main(int argc, char **argv)
{
	if (argc != 5) {
		fputs("usage: rings SERVERS KEYS BUILDS balanced|ketama\n", stderr);
		return 2;
	}
	enum ring_kind kind = strcmp(argv[4], "ketama") ? RING_BALANCED : RING_KETAMA;
	size_t count;
	g_autofree char **servers = read_lines(argv[1], &count);
	g_autofree struct ring_member *members = g_new(struct ring_member, count);
	g_autofree struct search_array *packed = nullptr;
	json_t *builds = json_array(), *report = json_pack("{so}", "build_ms", builds);

	for (size_t i = 0; i < count; i++) {
		members[i].key = strsep(&servers[i], " ");
		members[i].weight = number(servers[i]);
	}
	for (uint32_t left = number(argv[3]); left; left--) {
		g_free(packed);
		double start = milliseconds();

		packed = build(kind, members, count);
		json_array_append_new(builds, json_real(milliseconds() - start));
	}
	look_up(report, kind, packed, argv[2]);
	return json_dumpf(report, stdout, 0) ? 1 : 0;
}
