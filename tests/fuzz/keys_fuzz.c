/* Key files and MONITOR output, through the tally to the advice. */
#include <assert.h>

#include "keytool/advice.h"

/* A copy of its own lets the sanitizer see a read past the line's end. */
static void read_line(struct key_reader *reader, struct tally *tally, const char *text, size_t size)
{
	g_autofree char *line = g_memdup2(text, MAX(size, 1));
	g_autoptr(GError) error = nullptr;
	struct batch batch;
	bool good = key_reader_line(reader, line, size, &batch, &error);

	assert(good == !error);
	for (uint32_t i = 0; i < batch.count; i++)
		assert(batch.keys[i].text >= line &&
		       batch.keys[i].text + batch.keys[i].length <= line + size);
	tally_add(tally, &batch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct shards *shards;
	static struct tally *tally;
	g_autoptr(KeyReader) reader = key_reader_new();

	/* A tally is large, so many inputs share one. */
	if (!shards)
		shards = shards_even(5);
	if (!tally)
		tally = tally_new(shards);
	for (const char *at = (const char *)data, *end = at + size; at < end;) {
		const char *stop = memchr(at, '\n', end - at) ?: end;

		read_line(reader, tally, at, stop - at);
		at = stop + (stop < end);
	}
	assert(tally->nodes.total <= tally->slots.total && tally->slots.total <= tally->keys.total);
	if (tally->batches > 500) {
		g_autoptr(GArray) advice = advise(tally, reader);

		assert(advice->len > 0);
		for (guint i = 0; i < advice->len; i++)
			assert(g_utf8_validate(g_array_index(advice, struct advice, i).text, -1,
					       nullptr));
		g_clear_pointer(&tally, g_free);
	}
	return 0;
}
