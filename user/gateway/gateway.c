/* The main thread: it accepts clients, follows the cluster and serves metrics. */
#include "gateway/gateway.h"

#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/listener.h"
#include "base/log.h"
#include "base/metrics.h"
#include "gateway/page.h"
#include "gateway/rules.h"
#include "gateway/worker_thread.h"
#include "redis/follower.h"

/* Blocks this large get a mapping of their own, so that they grow in place and go back at once. */
enum { OWN_MAPPING = 256 << 10 };
enum { CATALOG_EVERY = 60 }; /* seconds */

struct gateway {
	struct hub hub;
	struct page page;
	struct event_base *base;
	struct follower *follower;
	struct evconnlistener *listener;
	struct metrics_server *metrics;
	GPtrArray *events;
	GThreadPool *librarian; /* fetches the catalog, which blocks */
	uint32_t max_clients;
	uint64_t seconds;
	bool unreachable;
};

static void publish(struct hub *hub, struct topology *topology, struct catalog *catalog)
{
	g_mutex_lock(&hub->lock);
	if (topology) {
		topology_unref(hub->topology);
		hub->topology = topology;
	}
	if (catalog) {
		catalog_unref(hub->catalog);
		hub->catalog = catalog;
	}
	hub->edition++;
	g_mutex_unlock(&hub->lock);
}

static void wake_workers(const struct hub *hub)
{
	for (guint i = 0; i < hub->workers->len; i++)
		worker_wake(hub->workers->pdata[i]);
}

static void on_topology(struct topology *topology, void *data)
{
	struct gateway *gateway = data;

	publish(&gateway->hub, topology_ref(topology), NULL);
	wake_workers(&gateway->hub);
}

static void refresh_catalog(void *item, void *data)
{
	g_autoptr(Topology) topology = item;
	struct hub *hub = data;
	struct catalog *catalog =
		catalog_fetch(topology, &hub->options->credentials, rules_apply, NULL);

	if (catalog)
		publish(hub, NULL, catalog);
}

static void on_second(evutil_socket_t fd, short events, void *data)
{
	struct gateway *gateway = data;
	struct hub *hub = &gateway->hub;
	const char *error = follower_error(gateway->follower);

	if (error && !gateway->unreachable)
		log_warning("%s", error);
	else if (!error && gateway->unreachable)
		log_info("the cluster answers again");
	gateway->unreachable = error;
	if (++gateway->seconds % HOT_WINDOW_SECONDS == 0)
		page_turn_window(&gateway->page);
	if ((atomic_exchange(&hub->catalog_doubted, false) ||
	     gateway->seconds % CATALOG_EVERY == 0) &&
	    !g_thread_pool_unprocessed(gateway->librarian))
		g_thread_pool_push(gateway->librarian, topology_ref(hub->topology), NULL);
}

static void on_doorbell(evutil_socket_t fd, short events, void *data)
{
	struct gateway *gateway = data;
	eventfd_t rings;

	eventfd_read(fd, &rings);
	if (atomic_exchange(&gateway->hub.topology_doubted, false))
		follower_poke(gateway->follower);
	if (!gateway->hub.running)
		event_base_loopbreak(gateway->base);
}

static void on_signal(evutil_socket_t number, short events, void *data)
{
	struct gateway *gateway = data;

	if (!gateway->listener)
		return;
	log_info("draining %u clients", (unsigned)gateway->hub.clients);
	sd_notify(false, "STOPPING=1");
	g_clear_pointer(&gateway->listener, evconnlistener_free);
	gateway->hub.draining = true;
	wake_workers(&gateway->hub);
}

static struct worker *least_busy(const struct hub *hub)
{
	struct worker *best = hub->workers->pdata[0];

	for (guint i = 1; i < hub->workers->len; i++) {
		struct worker *worker = hub->workers->pdata[i];

		if (worker->client_count < best->client_count)
			best = worker;
	}
	return best;
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
		      int size, void *data)
{
	static const char full[] = "-ERR max number of clients reached\r\n";
	struct gateway *gateway = data;
	struct worker *worker = least_busy(&gateway->hub);

	worker->client_count++;
	if (gateway->hub.clients++ < gateway->max_clients && worker_give_client(worker, fd))
		return;
	worker->client_count--;
	gateway->hub.clients--;
	gateway->page.refused_clients++;
	send(fd, full, strlen(full), MSG_NOSIGNAL);
	close(fd);
}

/* An eighth of the descriptors is kept for links to the nodes. */
static bool size_for_clients(struct gateway *gateway, GError **error)
{
	uint32_t wanted = gateway->hub.options->max_clients;
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	getrlimit(RLIMIT_NOFILE, &files);

	uint32_t possible = MIN(files.rlim_cur, INT32_MAX) / 8 * 7;

	gateway->max_clients = wanted ? wanted : MIN(possible, DEFAULT_MAX_CLIENTS);
	return wanted <= possible ||
	       fail(error,
		    "the limit on open files allows %u clients, not %u; raise it (ulimit -n, or "
		    "LimitNOFILE) or lower --max-clients",
		    possible, wanted);
}

static bool learn_cluster(struct gateway *gateway, GError **error)
{
	struct hub *hub = &gateway->hub;
	const struct gateway_options *options = hub->options;

	hub->topology = topology_fetch(options->seeds, &options->credentials, error);
	if (!hub->topology)
		return false;
	hub->catalog = catalog_fetch(hub->topology, &options->credentials, rules_apply, error);
	if (!hub->catalog)
		return false;
	gateway->follower =
		follower_new(gateway->base,
			     &(struct follower_options){ options->seeds, options->credentials,
							 hub->topology, on_topology, gateway },
			     error);
	return gateway->follower;
}

static bool open_ports(struct gateway *gateway, GError **error)
{
	const struct gateway_options *options = gateway->hub.options;

	if (options->metrics.port) {
		gateway->metrics = metrics_serve(gateway->base, &options->metrics, page_write,
						 &gateway->page, error);
		if (!gateway->metrics)
			return false;
	}
	gateway->listener = listen_on(gateway->base, &options->listen, on_accept, gateway, error);
	return gateway->listener;
}

static bool make_workers(struct hub *hub, GError **error)
{
	hub->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (hub->doorbell < 0)
		return fail(error, "cannot make an eventfd: %m");
	while (hub->workers->len < hub->options->threads) {
		struct worker *worker = worker_new(hub, error);

		if (!worker)
			return false;
		g_ptr_array_add(hub->workers, worker);
	}
	return true;
}

static void watch(struct gateway *gateway, int what, short kind, event_callback_fn callback,
		  const struct timeval *every)
{
	struct event *event =
		event_new(gateway->base, what, (short)(kind | EV_PERSIST), callback, gateway);

	event_add(event, every);
	g_ptr_array_add(gateway->events, event);
}

static void serve(struct gateway *gateway)
{
	struct hub *hub = &gateway->hub;

	watch(gateway, SIGTERM, EV_SIGNAL, on_signal, NULL);
	watch(gateway, SIGINT, EV_SIGNAL, on_signal, NULL);
	watch(gateway, hub->doorbell, EV_READ, on_doorbell, NULL);
	watch(gateway, -1, 0, on_second, &(struct timeval){ .tv_sec = 1 });
	for (guint i = 0; i < hub->workers->len; i++)
		worker_start(hub->workers->pdata[i]);
	log_info("listening on %s for up to %u clients, before %u nodes of %s %s",
		 show_endpoint(&hub->options->listen).text, gateway->max_clients,
		 hub->topology->node_count, hub->catalog->server, hub->catalog->version);
	sd_notify(false, "READY=1");
	event_base_dispatch(gateway->base);
}

static struct gateway *gateway_new(const struct gateway_options *options)
{
	struct gateway *gateway = g_new0(struct gateway, 1);
	g_autofree char *seed = g_uuid_string_random();
	g_autofree char *id = g_compute_checksum_for_string(G_CHECKSUM_SHA1, seed, -1);

	gateway->hub.options = options;
	gateway->hub.workers = g_ptr_array_new_with_free_func(worker_free);
	gateway->hub.doorbell = -1;
	g_mutex_init(&gateway->hub.lock);
	g_strlcpy(gateway->hub.id, id, sizeof(gateway->hub.id));
	gateway->page.hub = &gateway->hub;
	gateway->base = event_base_new();
	gateway->events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
	gateway->librarian = g_thread_pool_new_full(refresh_catalog, &gateway->hub,
						    (GDestroyNotify)topology_unref, 1, false, NULL);
	return gateway;
}

static void gateway_free(struct gateway *gateway)
{
	g_thread_pool_free(gateway->librarian, true, true);
	g_ptr_array_unref(gateway->hub.workers);
	g_ptr_array_unref(gateway->events);
	g_clear_pointer(&gateway->listener, evconnlistener_free);
	metrics_server_free(gateway->metrics);
	follower_free(gateway->follower);
	event_base_free(gateway->base);
	topology_unref(gateway->hub.topology);
	catalog_unref(gateway->hub.catalog);
	close(gateway->hub.doorbell);
	g_mutex_clear(&gateway->hub.lock);
	g_free(gateway);
}

bool gateway_run(const struct gateway_options *options, GError **error)
{
	struct gateway *gateway = gateway_new(options);

	signal(SIGPIPE, SIG_IGN);
	mallopt(M_MMAP_THRESHOLD, OWN_MAPPING);

	bool ready = size_for_clients(gateway, error) && learn_cluster(gateway, error) &&
		     make_workers(&gateway->hub, error) && open_ports(gateway, error);

	if (ready)
		serve(gateway);
	gateway_free(gateway);
	return ready;
}
