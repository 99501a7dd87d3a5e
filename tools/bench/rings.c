/* Times libringlb, through the shared library's public calls. It speaks the protocol of a peer
 * (docs/testing.md), and takes the kind of ring as a fourth argument. */
#include <jansson.h>
#include <stdio.h>
#include <time.h>

#include "base/text.h"
#include "lib/ringlb.h"

enum { OWNERS_SHOWN = 10000 };

struct keys {
	char **text;
	size_t *lengths, count;
};

static double milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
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

static double time_lookups(const struct ringlb *ring, const struct keys *keys, uint32_t *owners)
{
	double start = milliseconds();

	for (size_t i = 0; i < keys->count; i++)
		owners[i] = ringlb_lookup(ring, keys->text[i], keys->lengths[i])->index;
	return (milliseconds() - start) * 1e6 / (double)keys->count;
}

static void look_up(json_t *report, const struct ringlb *ring, const char *path)
{
	struct keys keys;
	json_t *shown = json_array();

	keys.text = read_lines(path, &keys.count);
	keys.lengths = g_new(size_t, keys.count);
	g_autofree uint32_t *owners = g_new(uint32_t, keys.count);

	for (size_t i = 0; i < keys.count; i++)
		owners[i] = keys.lengths[i] = strlen(keys.text[i]);
	json_object_set_new(report, "lookup_ns", json_real(time_lookups(ring, &keys, owners)));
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
	enum ringlb_kind kind = strcmp(argv[4], "ketama") ? RINGLB_BALANCED : RINGLB_KETAMA;
	size_t count;
	g_autofree char **servers = read_lines(argv[1], &count);
	g_autofree struct ringlb_server *members = g_new0(struct ringlb_server, count);
	struct ringlb *ring = nullptr;
	struct ringlb_error error;
	json_t *builds = json_array(), *report = json_pack("{so}", "build_ms", builds);

	for (size_t i = 0; i < count; i++) {
		members[i].address = strsep(&servers[i], " ");
		members[i].weight = number(servers[i]);
	}
	for (uint32_t left = number(argv[3]); left; left--) {
		ringlb_close(ring);
		double start = milliseconds();

		ring = ringlb_build(kind, 0, members, count, &error);
		if (!ring)
			g_error("%s", error.message);
		json_array_append_new(builds, json_real(milliseconds() - start));
	}
	look_up(report, ring, argv[2]);
	return json_dumpf(report, stdout, 0) ? 1 : 0;
}
