#include "redis/resolver.h"

#include <netdb.h>

enum { MOST_THREADS = 16 };

/* Shared with its thread, which may outlive the resolver. */
struct dns_lookup {
	char host[NI_MAXHOST];
	struct addrinfo *found;
	int status;
	gint done;
};

struct cached_host {
	struct resolution resolution;
	struct dns_lookup *lookup; /* the one under way, or nullptr */
	int64_t made_at, resolved_at;
	bool is_name, wanted;
};

struct resolver {
	GHashTable *entries; /* by host */
};

static void lookup_clear(void *data)
{
	struct dns_lookup *lookup = data;

	if (lookup->found)
		freeaddrinfo(lookup->found);
}

static void lookup_unref(void *lookup)
{
	g_atomic_rc_box_release_full(lookup, lookup_clear);
}

static void look_up(void *data, void *unused)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct dns_lookup *lookup = data;

	lookup->status = getaddrinfo(lookup->host, nullptr, &hints, &lookup->found);
	g_atomic_int_set(&lookup->done, true);
	lookup_unref(lookup);
}

/* One pool serves the whole process, since a lookup cannot be interrupted. */
static GThreadPool *threads(void)
{
	static GThreadPool *pool;

	if (g_once_init_enter(&pool))
		g_once_init_leave(
			&pool, g_thread_pool_new(look_up, nullptr, MOST_THREADS, false, nullptr));
	return pool;
}

static void entry_free(void *data)
{
	struct cached_host *entry = data;

	g_clear_pointer(&entry->lookup, lookup_unref);
	g_array_unref(entry->resolution.addresses);
	g_free(entry);
}

struct resolver *resolver_new(void)
{
	return NEW(struct resolver,
		   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, entry_free));
}

void resolver_free(struct resolver *resolver)
{
	g_hash_table_unref(resolver->entries);
	g_free(resolver);
}

static struct cached_host *entry_new(const char *host, int64_t now)
{
	struct cached_host *entry = g_new(struct cached_host, 1);
	struct address address;
	bool is_name = !address_parse(host, &address, nullptr);

	*entry = (struct cached_host){ { g_array_new(false, false, sizeof(address)),
					 .pending = is_name },
				       .made_at = now,
				       .is_name = is_name };
	if (!is_name)
		g_array_append_val(entry->resolution.addresses, address);
	return entry;
}

static int ipv4_first(const void *a, const void *b)
{
	int order = address_is_ipv6(a) - address_is_ipv6(b);

	return order ? order : address_compare(a, b);
}

static void collect(struct cached_host *entry, int64_t now)
{
	struct resolution *resolution = &entry->resolution;
	int status = entry->lookup->status;

	resolution->pending = false;
	resolution->error = status ? gai_strerror(status) : nullptr;
	if (!status)
		g_array_set_size(resolution->addresses, 0);
	for (struct addrinfo *found = entry->lookup->found; found; found = found->ai_next) {
		struct address address = endpoint_from_socket(found->ai_addr).address;

		g_array_append_val(resolution->addresses, address);
	}
	g_array_sort(resolution->addresses, ipv4_first);
	g_clear_pointer(&entry->lookup, lookup_unref);
	entry->resolved_at = now;
}

const struct resolution *resolver_get(struct resolver *resolver, const char *host, int64_t max_age)
{
	struct cached_host *entry = g_hash_table_lookup(resolver->entries, host);
	int64_t now = g_get_monotonic_time() / 1000;

	if (!entry) {
		entry = entry_new(host, now);
		g_hash_table_insert(resolver->entries, g_strdup(host), entry);
	}
	if (entry->lookup && g_atomic_int_get(&entry->lookup->done))
		collect(entry, now);
	if (entry->is_name && !entry->lookup &&
	    (entry->resolution.pending || now - entry->resolved_at > max_age)) {
		entry->lookup = g_atomic_rc_box_new0(struct dns_lookup);
		g_strlcpy(entry->lookup->host, host, sizeof(entry->lookup->host));
		g_thread_pool_push(threads(), g_atomic_rc_box_acquire(entry->lookup), nullptr);
	}
	entry->wanted = true;
	entry->resolution.age = now - entry->made_at;
	return &entry->resolution;
}

static gboolean is_unwanted(void *host, void *data, void *unused)
{
	struct cached_host *entry = data;
	bool wanted = entry->wanted;

	entry->wanted = false;
	return !wanted;
}

void resolver_prune(struct resolver *resolver)
{
	g_hash_table_foreach_remove(resolver->entries, is_unwanted, nullptr);
}
