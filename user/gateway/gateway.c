/* The main thread: it accepts clients, follows the cluster and serves metrics. */
#include "gateway/gateway.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/listener.h"
#include "base/log.h"
#include "base/metrics.h"
#include "gateway/catalog_fetcher.h"
#include "gateway/layout_log.h"
#include "gateway/page.h"
#include "gateway/worker_thread.h"
#include "redis/follower.h"

/* Blocks this large get a mapping of their own, so that they grow in place and go back at once. */
enum { OWN_MAPPING = 256 << 10 };
enum { CATALOG_EVERY = 60, REPORT_WAIT_EVERY = 30 }; /* seconds */

struct gateway {
	struct hub hub;
	struct page page;
	struct event_base *base;
	struct follower *follower;
	struct evconnlistener *listener;
	struct metrics_server *metrics;
	GPtrArray *events;
	struct catalog_fetcher *fetcher;
	uint64_t seconds, reported_at;
	bool waiting;  /* for the cluster to answer */
	GError *error; /* why the loop has ended */
};

static bool is_serving(const struct gateway *gateway)
{
	return gateway->hub.catalog;
}

static void give_up(struct gateway *gateway, const char *reason)
{
	if (!gateway->error)
		fail(&gateway->error, "%s", reason);
	event_base_loopbreak(gateway->base);
}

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
	struct hub *hub = &gateway->hub;

	if (is_serving(gateway))
		log_layout_change(hub->topology, topology);
	else
		catalog_fetcher_start(gateway->fetcher, topology);
	budget_note_nodes(&hub->budget,
			  (int)topology->node_count -
				  (hub->topology ? (int)hub->topology->node_count : 0));
	publish(hub, topology_ref(topology), NULL);
	wake_workers(hub);
}

/* The first reason is logged at once, and the latest now and then. */
static void note_wait(struct gateway *gateway, const char *reason)
{
	if (gateway->waiting && gateway->seconds < gateway->reported_at + REPORT_WAIT_EVERY)
		return;
	log_warning("waiting for the cluster: %s", reason);
	gateway->waiting = true;
	gateway->reported_at = gateway->seconds;
}

static void check_startup(struct gateway *gateway)
{
	const char *error = follower_error(gateway->follower);

	if (gateway->hub.topology)
		catalog_fetcher_start(gateway->fetcher, gateway->hub.topology);
	else if (follower_refused(gateway->follower))
		give_up(gateway, error);
	else
		note_wait(gateway, error ? error : "no node that owns a slot has answered");
}

static void on_second(evutil_socket_t fd, short events, void *data)
{
	struct gateway *gateway = data;
	struct hub *hub = &gateway->hub;
	const char *error = follower_error(gateway->follower);

	gateway->seconds++;
	if (!is_serving(gateway)) {
		check_startup(gateway);
		return;
	}
	if (error)
		note_wait(gateway, error);
	else if (gateway->waiting)
		log_info("the cluster answers again");
	gateway->waiting = error;
	if (gateway->seconds % HOT_WINDOW_SECONDS == 0)
		page_turn_window(&gateway->page);
	if ((hub->catalog_doubted || gateway->seconds % CATALOG_EVERY == 0) &&
	    catalog_fetcher_start(gateway->fetcher, hub->topology))
		hub->catalog_doubted = false;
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

/* As with Redis, a second Ctrl-C ends it at once. */
static void on_signal(evutil_socket_t number, short events, void *data)
{
	struct gateway *gateway = data;

	if (gateway->hub.draining && number == SIGINT) {
		log_warning("exiting now, with %u clients", (unsigned)gateway->hub.clients);
		_exit(EXIT_FAILURE);
	}
	if (gateway->hub.draining)
		return;
	log_info("received SIG%s; draining %u clients", sigabbrev_np(number),
		 (unsigned)gateway->hub.clients);
	sd_notify(false, "STOPPING=1");
	g_clear_pointer(&gateway->listener, evconnlistener_free);
	gateway->hub.draining = true;
	wake_workers(&gateway->hub);
	if (!is_serving(gateway))
		event_base_loopbreak(gateway->base);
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

static bool admit(struct hub *hub, int fd)
{
	struct worker *worker = least_busy(hub);

	if (hub->clients >= hub->budget.max_clients || !budget_admit_client(&hub->budget))
		return false;
	hub->clients++;
	worker->client_count++;
	if (worker_give_client(worker, fd))
		return true;
	worker->client_count--;
	hub->clients--;
	budget_release_client(&hub->budget);
	return false;
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
		      int size, void *data)
{
	static const char full[] = "-ERR max number of clients reached\r\n";
	struct gateway *gateway = data;

	if (admit(&gateway->hub, fd))
		return;
	gateway->page.refused_clients++;
	send(fd, full, strlen(full), MSG_NOSIGNAL);
	close(fd);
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

/* The ports stay closed until the cluster is known, but one that is taken is reported at once. */
static bool try_ports(struct gateway *gateway, GError **error)
{
	bool opened = open_ports(gateway, error);

	g_clear_pointer(&gateway->listener, evconnlistener_free);
	g_clear_pointer(&gateway->metrics, metrics_server_free);
	return opened;
}

static void start_serving(struct gateway *gateway, struct catalog *catalog)
{
	struct hub *hub = &gateway->hub;
	g_autoptr(GError) error = NULL;

	publish(hub, NULL, catalog);
	if (!open_ports(gateway, &error)) {
		give_up(gateway, error->message);
		return;
	}
	gateway->waiting = false;
	for (guint i = 0; i < hub->workers->len; i++)
		worker_start(hub->workers->pdata[i]);
	log_info("listening on %s for up to %u clients, before %u nodes of %s %s",
		 show_endpoint(&hub->options->listen).text, hub->budget.max_clients,
		 hub->topology->node_count, catalog->server, catalog->version);
	sd_notify(false, "READY=1");
}

static void on_catalog(struct catalog *catalog, const GError *error, void *data)
{
	struct gateway *gateway = data;

	if (is_serving(gateway))
		publish(&gateway->hub, NULL, catalog);
	else if (catalog)
		start_serving(gateway, catalog);
	else if (error->code == EACCES)
		give_up(gateway, error->message);
	else
		note_wait(gateway, error->message);
}

static bool follow_cluster(struct gateway *gateway, GError **error)
{
	const struct gateway_options *options = gateway->hub.options;

	gateway->fetcher =
		catalog_fetcher_new(gateway->base, &options->credentials, on_catalog, gateway);
	if (!gateway->fetcher)
		return fail(error, "cannot make an eventfd: %m");
	gateway->follower =
		follower_new(gateway->base,
			     &(struct follower_options){ options->seeds, options->credentials, NULL,
							 on_topology, gateway },
			     error);
	return gateway->follower;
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

static bool run_loop(struct gateway *gateway, GError **error)
{
	watch(gateway, SIGTERM, EV_SIGNAL, on_signal, NULL);
	watch(gateway, SIGINT, EV_SIGNAL, on_signal, NULL);
	watch(gateway, gateway->hub.doorbell, EV_READ, on_doorbell, NULL);
	watch(gateway, -1, 0, on_second, &(struct timeval){ .tv_sec = 1 });
	event_base_dispatch(gateway->base);
	if (gateway->error)
		g_propagate_error(error, gateway->error);
	return !gateway->error;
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
	gateway->hub.scripts = script_cache_new();
	return gateway;
}

static void gateway_free(struct gateway *gateway)
{
	catalog_fetcher_free(gateway->fetcher);
	g_ptr_array_unref(gateway->hub.workers);
	script_cache_free(gateway->hub.scripts);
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
	signal(SIGHUP, SIG_IGN);
	mallopt(M_MMAP_THRESHOLD, OWN_MAPPING);

	bool done =
		budget_init(&gateway->hub.budget, options->max_clients, options->threads, error) &&
		make_workers(&gateway->hub, error) && try_ports(gateway, error) &&
		follow_cluster(gateway, error) && run_loop(gateway, error);

	gateway_free(gateway);
	return done;
}
