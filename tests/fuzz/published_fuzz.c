/* A file that is accepted answers soundly, and safely even once it has been written over. The size
 * and the checksum are put right first, or no change would get past them. */
#include <glib.h>

#include "lib/version.h"
#include "ring/pack.h"
#include "xxh.h"

static void look_up(const struct ringlb *ring, bool intact)
{
	static const char key[] = "/a/key/that/is/long/enough/to/be/hashed/in/blocks";
	const struct ringlb_backend *choices[3];

	for (size_t size = 0; size < sizeof(key); size += 3) {
		const struct ringlb_backend *owner = ringlb_lookup(ring, key, size);
		const struct ringlb_backend *previous = ringlb_previous(ring, key, size);
		size_t count = ringlb_choices(ring, key, size, choices, G_N_ELEMENTS(choices));

		g_assert_true(!owner || owner == ringlb_at(ring, owner->index));
		g_assert_true(!previous || (previous != owner && previous->up));
		g_assert_true(count < 2 || choices[0] != choices[1]);
		if (intact && owner && owner->share)
			g_assert_true(count && choices[0] == owner && strchr(owner->name, '\0'));
	}
}

/* A restarting controller counts on this. */
static void assert_arcs_are_sorted(const struct file_parts *parts, uint32_t table)
{
	g_autofree struct ring *ring =
		ring_unpack(parts->words[table], parts->header.tables[table].bits);

	g_assert_cmpuint(ring->arcs[0].start, ==, 0);
	for (uint32_t i = 0; i < ring->count; i++) {
		g_assert_cmpuint(ring->arcs[i].start, <, ring_arc_end(ring, i));
		g_assert_cmpuint(ring->arcs[i].owner, <, parts->header.tables[table].owner_count);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree uint8_t *bytes = g_memdup2(data, size);
	struct file_header *header = (void *)bytes;
	struct file_parts parts;

	if (size >= sizeof(*header)) {
		header->size = size;
		header->checksum = XXH3_64bits(bytes + FILE_CHECKED_FROM, size - FILE_CHECKED_FROM);
	}
	if (!file_parse("fuzz", bytes, size, &parts, &(struct ringlb_error){}))
		return 0;
	for (uint32_t table = 0; table < parts.header.table_count; table++)
		assert_arcs_are_sorted(&parts, table);

	struct ringlb *ring = version_of_file(&parts);

	look_up(ring, true);
	for (size_t i = 0; i < size; i++)
		bytes[i] = data[size - 1 - i];
	look_up(ring, false);
	ringlb_close(ring);
	return 0;
}
