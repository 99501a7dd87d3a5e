#include "gateway/script_cache.h"

#include <stdatomic.h>

/* Bytes, for the scripts from EVAL and again for those from SCRIPT LOAD. */
enum { MAX_BYTES = 32 << 20, BYTES_PER_SCRIPT = 192 };

struct cached_script {
	GList place; /* in its queue */
	GBytes *text;
	bool loaded;
	char digest[DIGEST_SIZE + 1];
};

struct script_cache {
	GMutex lock;
	GHashTable *by_digest;
	GQueue queues[2]; /* by `loaded`; the least recently used comes first */
	size_t bytes[2];
	atomic_uint flushes;
};

static void script_free(void *data)
{
	struct cached_script *script = data;

	g_bytes_unref(script->text);
	g_free(script);
}

struct script_cache *script_cache_new(void)
{
	struct script_cache *cache = g_new0(struct script_cache, 1);

	g_mutex_init(&cache->lock);
	cache->by_digest = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, script_free);
	return cache;
}

void script_cache_free(struct script_cache *cache)
{
	g_hash_table_unref(cache->by_digest);
	g_mutex_clear(&cache->lock);
	g_free(cache);
}

static void put_last(struct script_cache *cache, struct cached_script *script)
{
	g_queue_push_tail_link(&cache->queues[script->loaded], &script->place);
	cache->bytes[script->loaded] += g_bytes_get_size(script->text) + BYTES_PER_SCRIPT;
}

static void take_out(struct script_cache *cache, struct cached_script *script)
{
	g_queue_unlink(&cache->queues[script->loaded], &script->place);
	cache->bytes[script->loaded] -= g_bytes_get_size(script->text) + BYTES_PER_SCRIPT;
}

static void shrink(struct script_cache *cache, bool loaded, size_t most)
{
	while (cache->bytes[loaded] > most) {
		struct cached_script *oldest = g_queue_peek_head(&cache->queues[loaded]);

		take_out(cache, oldest);
		g_hash_table_remove(cache->by_digest, oldest->digest);
	}
}

void script_cache_add(struct script_cache *cache, struct text text, bool loaded)
{
	if (text.size > MAX_BYTES / 2)
		return;

	g_autofree char *digest =
		g_compute_checksum_for_data(G_CHECKSUM_SHA1, (const guchar *)text.data, text.size);

	g_mutex_lock(&cache->lock);

	struct cached_script *script = g_hash_table_lookup(cache->by_digest, digest);

	if (script) {
		take_out(cache, script);
	} else {
		script = g_new(struct cached_script, 1);
		*script = (struct cached_script){ { script }, g_bytes_new(text.data, text.size) };
		g_strlcpy(script->digest, digest, sizeof(script->digest));
		g_hash_table_insert(cache->by_digest, script->digest, script);
	}
	script->loaded |= loaded;
	put_last(cache, script);
	shrink(cache, script->loaded, MAX_BYTES);
	g_mutex_unlock(&cache->lock);
}

GBytes *script_cache_find(struct script_cache *cache, struct text digest)
{
	char lower[DIGEST_SIZE + 1] = { 0 };
	GBytes *text = nullptr;

	if (digest.size != DIGEST_SIZE)
		return nullptr;
	for (int i = 0; i < DIGEST_SIZE; i++)
		lower[i] = g_ascii_tolower(digest.data[i]);
	g_mutex_lock(&cache->lock);

	struct cached_script *script = g_hash_table_lookup(cache->by_digest, lower);

	if (script) {
		take_out(cache, script);
		put_last(cache, script);
		text = g_bytes_ref(script->text);
	}
	g_mutex_unlock(&cache->lock);
	return text;
}

void script_cache_flush(struct script_cache *cache)
{
	g_mutex_lock(&cache->lock);
	shrink(cache, false, 0);
	shrink(cache, true, 0);
	cache->flushes++;
	g_mutex_unlock(&cache->lock);
}

uint32_t script_cache_flushes(const struct script_cache *cache)
{
	return cache->flushes;
}
