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
#include "gateway/hot_slots.h"
#include "gateway/layout_log.h"
#include "gateway/metrics_page.h"
#include "gateway/worker_thread.h"
#include "redis/follower.h"

/* Blocks this large get a mapping of their own, so that they grow in place and go back at once. */
enum { OWN_MAPPING = 256 << 10 };
enum { CATALOG_EVERY = 60, REPORT_WAIT_EVERY = 30 }; /* seconds */

struct gateway {
	struct shared_state shared;
	struct metrics_page page;
	struct event_base *base;
	struct follower *follower;
	struct evconnlistener *listener, *unix_listener;
	struct metrics_server *metrics;
	GPtrArray *events;
	struct catalog_fetcher *fetcher;
	uint64_t seconds, reported_at;
	bool waiting;  /* for the cluster to answer */
	GError *error; /* why the loop has ended */
};

static bool is_serving(const struct gateway *gateway)
{
	return gateway->shared.catalog;
}

static void give_up(struct gateway *gateway, const char *reason)
{
	if (!gateway->error)
		fail(&gateway->error, "%s", reason);
	event_base_loopbreak(gateway->base);
}

static void publish(struct shared_state *shared, struct topology *topology, struct catalog *catalog)
{
	g_mutex_lock(&shared->lock);
	if (topology) {
		topology_unref(shared->topology);
		shared->topology = topology;
	}
	if (catalog) {
		catalog_unref(shared->catalog);
		shared->catalog = catalog;
	}
	shared->generation++;
	g_mutex_unlock(&shared->lock);
}

static void wake_workers(const struct shared_state *shared)
{
	for (guint i = 0; i < shared->workers->len; i++)
		worker_wake(shared->workers->pdata[i]);
}

static void on_topology(struct topology *topology, void *data)
{
	struct gateway *gateway = data;
	struct shared_state *shared = &gateway->shared;

	if (is_serving(gateway))
		log_layout_change(shared->topology, topology);
	else
		catalog_fetcher_start(gateway->fetcher, topology);
	budget_note_nodes(&shared->budget,
			  (int)topology->node_count -
				  (shared->topology ? (int)shared->topology->node_count : 0));
	publish(shared, topology_ref(topology), nullptr);
	wake_workers(shared);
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

	if (gateway->shared.topology)
		catalog_fetcher_start(gateway->fetcher, gateway->shared.topology);
	else if (follower_refused(gateway->follower))
		give_up(gateway, error);
	else
		note_wait(gateway, error ? error : "no node that owns a slot has answered");
}

static void on_second(evutil_socket_t fd, short events, void *data)
{
	struct gateway *gateway = data;
	struct shared_state *shared = &gateway->shared;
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
		hot_slots_turn_window(shared);
	if ((shared->catalog_stale || gateway->seconds % CATALOG_EVERY == 0) &&
	    catalog_fetcher_start(gateway->fetcher, shared->topology))
		shared->catalog_stale = false;
}

static void on_wakeup(evutil_socket_t fd, short events, void *data)
{
	struct gateway *gateway = data;
	eventfd_t wakeups;

	eventfd_read(fd, &wakeups);
	if (atomic_exchange(&gateway->shared.topology_stale, false))
		follower_poke(gateway->follower);
	if (!gateway->shared.running)
		event_base_loopbreak(gateway->base);
}

/* The file goes first, while it cannot yet be a successor's. */
static void stop_listening(struct gateway *gateway)
{
	if (gateway->unix_listener)
		unlink(gateway->shared.options->unix_socket);
	g_clear_pointer(&gateway->unix_listener, evconnlistener_free);
	g_clear_pointer(&gateway->listener, evconnlistener_free);
}

static void reload(struct tls_context *context, const char *side)
{
	g_autoptr(GError) error = nullptr;

	if (context && tls_context_load(context, &error))
		log_info("reloaded the certificates for %s", side);
	else if (context)
		log_error("keeping the old certificates for %s: %s", side, error->message);
}

static void on_hangup(evutil_socket_t number, short events, void *data)
{
	const struct gateway_options *options = ((struct gateway *)data)->shared.options;

	reload(options->tls, "clients");
	reload(options->credentials.tls, "the cluster");
}

/* As with Redis, a second Ctrl-C ends it at once. */
static void on_signal(evutil_socket_t number, short events, void *data)
{
	struct gateway *gateway = data;

	if (gateway->shared.draining && number == SIGINT) {
		log_warning("exiting now, with %u clients", (unsigned)gateway->shared.clients);
		_exit(EXIT_FAILURE);
	}
	if (gateway->shared.draining)
		return;
	log_info("received SIG%s; draining %u clients", sigabbrev_np(number),
		 (unsigned)gateway->shared.clients);
	sd_notify(false, "STOPPING=1");
	stop_listening(gateway);
	gateway->shared.draining = true;
	wake_workers(&gateway->shared);
	if (!is_serving(gateway))
		event_base_loopbreak(gateway->base);
}

static struct worker *least_busy(const struct shared_state *shared)
{
	struct worker *best = shared->workers->pdata[0];

	for (guint i = 1; i < shared->workers->len; i++) {
		struct worker *worker = shared->workers->pdata[i];

		if (worker->client_count < best->client_count)
			best = worker;
	}
	return best;
}

static bool admit(struct shared_state *shared, int fd)
{
	struct worker *worker = least_busy(shared);

	if (shared->clients >= shared->budget.max_clients || !budget_admit_client(&shared->budget))
		return false;
	shared->clients++;
	worker->client_count++;
	if (worker_give_client(worker, fd))
		return true;
	worker->client_count--;
	shared->clients--;
	budget_release_client(&shared->budget);
	return false;
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
		      int size, void *data)
{
	static const char full[] = "-ERR max number of clients reached\r\n";
	struct gateway *gateway = data;

	if (admit(&gateway->shared, fd))
		return;
	gateway->page.refused_clients++;
	/* As with Redis, no handshake is spent on a client that is turned away. */
	if (!gateway->shared.options->tls || listener == gateway->unix_listener)
		send(fd, full, strlen(full), MSG_NOSIGNAL);
	close(fd);
}

/* A shard that is down does not count: every gateway would fail its check, and take the other
 * shards with it. */
static const char *find_trouble(void *data)
{
	const struct gateway *gateway = data;

	if (gateway->shared.draining)
		return "stopping";
	return follower_error(gateway->follower) ? "no node of the cluster answers" : nullptr;
}

static bool open_ports(struct gateway *gateway, GError **error)
{
	const struct gateway_options *options = gateway->shared.options;

	if (options->metrics.port) {
		gateway->metrics = metrics_serve(gateway->base, &options->metrics,
						 metrics_page_write, &gateway->page, error);
		if (!gateway->metrics)
			return false;
		metrics_serve_health(gateway->metrics, find_trouble, gateway);
	}
	if (options->unix_socket &&
	    !(gateway->unix_listener =
		      listen_on_path(gateway->base, options->unix_socket, options->unix_socket_mode,
				     on_accept, gateway, error)))
		return false;
	return !options->listen.port ||
	       (gateway->listener =
			listen_on(gateway->base, &options->listen, on_accept, gateway, error));
}

/* The ports stay closed until the cluster is known, but one that is taken is reported at once. */
static bool try_ports(struct gateway *gateway, GError **error)
{
	bool opened = open_ports(gateway, error);

	stop_listening(gateway);
	g_clear_pointer(&gateway->metrics, metrics_server_free);
	return opened;
}

static char *describe_listeners(const struct gateway_options *options)
{
	if (!options->listen.port)
		return g_strdup(options->unix_socket);
	return g_strconcat(show_endpoint(&options->listen).text, options->tls ? " with TLS" : "",
			   options->unix_socket ? " and " : nullptr, options->unix_socket, nullptr);
}

static void start_serving(struct gateway *gateway, struct catalog *catalog)
{
	struct shared_state *shared = &gateway->shared;
	g_autofree char *listeners = describe_listeners(shared->options);
	g_autoptr(GError) error = nullptr;

	publish(shared, nullptr, catalog);
	if (!open_ports(gateway, &error)) {
		give_up(gateway, error->message);
		return;
	}
	gateway->waiting = false;
	for (guint i = 0; i < shared->workers->len; i++)
		worker_start(shared->workers->pdata[i]);
	log_info("listening on %s for up to %u clients, before %u nodes of %s %s", listeners,
		 shared->budget.max_clients, shared->topology->node_count, catalog->server,
		 catalog->version);
	sd_notify(false, "READY=1");
}

static void on_catalog(struct catalog *catalog, const GError *error, void *data)
{
	struct gateway *gateway = data;

	if (is_serving(gateway))
		publish(&gateway->shared, nullptr, catalog);
	else if (catalog)
		start_serving(gateway, catalog);
	else if (error->code == EACCES)
		give_up(gateway, error->message);
	else
		note_wait(gateway, error->message);
}

static bool follow_cluster(struct gateway *gateway, GError **error)
{
	const struct gateway_options *options = gateway->shared.options;

	gateway->fetcher =
		catalog_fetcher_new(gateway->base, &options->credentials, on_catalog, gateway);
	if (!gateway->fetcher)
		return fail(error, "cannot make an eventfd: %m");
	gateway->follower =
		follower_new(gateway->base,
			     &(struct follower_options){ options->seeds, options->credentials,
							 nullptr, on_topology, gateway },
			     error);
	return gateway->follower;
}

static bool make_workers(struct shared_state *shared, GError **error)
{
	shared->wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (shared->wakeup_fd < 0)
		return fail(error, "cannot make an eventfd: %m");
	while (shared->workers->len < shared->options->threads) {
		struct worker *worker = worker_new(shared, error);

		if (!worker)
			return false;
		g_ptr_array_add(shared->workers, worker);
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
	watch(gateway, SIGTERM, EV_SIGNAL, on_signal, nullptr);
	watch(gateway, SIGINT, EV_SIGNAL, on_signal, nullptr);
	watch(gateway, SIGHUP, EV_SIGNAL, on_hangup, nullptr);
	watch(gateway, gateway->shared.wakeup_fd, EV_READ, on_wakeup, nullptr);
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

	gateway->shared.options = options;
	gateway->shared.workers = g_ptr_array_new_with_free_func(worker_free);
	gateway->shared.wakeup_fd = -1;
	g_mutex_init(&gateway->shared.lock);
	g_strlcpy(gateway->shared.id, id, sizeof(gateway->shared.id));
	gateway->page.shared = &gateway->shared;
	gateway->base = event_base_new();
	gateway->events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free);
	gateway->shared.scripts = script_cache_new();
	return gateway;
}

static void gateway_free(struct gateway *gateway)
{
	catalog_fetcher_free(gateway->fetcher);
	g_ptr_array_unref(gateway->shared.workers);
	script_cache_free(gateway->shared.scripts);
	g_ptr_array_unref(gateway->events);
	stop_listening(gateway);
	metrics_server_free(gateway->metrics);
	follower_free(gateway->follower);
	event_base_free(gateway->base);
	topology_unref(gateway->shared.topology);
	catalog_unref(gateway->shared.catalog);
	close(gateway->shared.wakeup_fd);
	g_mutex_clear(&gateway->shared.lock);
	g_free(gateway);
}

bool gateway_run(const struct gateway_options *options, GError **error)
{
	struct gateway *gateway = gateway_new(options);

	signal(SIGPIPE, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	mallopt(M_MMAP_THRESHOLD, OWN_MAPPING);

	bool done = budget_init(&gateway->shared.budget, options->max_clients, options->threads,
				error) &&
		    make_workers(&gateway->shared, error) && try_ports(gateway, error) &&
		    follow_cluster(gateway, error) && run_loop(gateway, error);

	gateway_free(gateway);
	return done;
}
