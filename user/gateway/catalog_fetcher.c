#include "gateway/catalog_fetcher.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "gateway/rules.h"

struct catalog_fetcher {
	const struct credentials *credentials;
	catalog_handler *fetched;
	void *context;
	struct event *finished; /* on an eventfd */
	GThread *thread;	/* or nullptr. While it runs, the fields below are its own */
	struct topology *topology;
	GError *error;
};

static void *fetch(void *data)
{
	struct catalog_fetcher *fetcher = data;
	g_autoptr(Topology) topology = fetcher->topology;
	struct catalog *catalog =
		catalog_fetch(topology, fetcher->credentials, rules_apply, &fetcher->error);

	eventfd_write(event_get_fd(fetcher->finished), 1);
	return catalog;
}

static void on_finished(evutil_socket_t fd, short events, void *data)
{
	struct catalog_fetcher *fetcher = data;
	struct catalog *catalog = g_thread_join(g_steal_pointer(&fetcher->thread));
	g_autoptr(GError) error = g_steal_pointer(&fetcher->error);
	eventfd_t count;

	eventfd_read(fd, &count);
	fetcher->fetched(catalog, error, fetcher->context);
}

struct catalog_fetcher *catalog_fetcher_new(struct event_base *base,
					    const struct credentials *credentials,
					    catalog_handler *fetched, void *context)
{
	int fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	if (fd < 0)
		return nullptr;

	struct catalog_fetcher *fetcher = g_new(struct catalog_fetcher, 1);

	*fetcher = (struct catalog_fetcher){ credentials, fetched, context,
					     event_new(base, fd, EV_READ | EV_PERSIST, on_finished,
						       fetcher) };
	event_add(fetcher->finished, nullptr);
	return fetcher;
}

void catalog_fetcher_free(struct catalog_fetcher *fetcher)
{
	if (!fetcher)
		return;
	if (fetcher->thread)
		catalog_unref(g_thread_join(fetcher->thread));

	int fd = event_get_fd(fetcher->finished);

	event_free(fetcher->finished);
	close(fd);
	g_clear_error(&fetcher->error);
	g_free(fetcher);
}

bool catalog_fetcher_start(struct catalog_fetcher *fetcher, struct topology *topology)
{
	if (fetcher->thread)
		return false;
	fetcher->topology = topology_ref(topology);
	fetcher->thread = g_thread_new("catalog", fetch, fetcher);
	return true;
}
