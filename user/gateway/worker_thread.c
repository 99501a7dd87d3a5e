#include "gateway/worker_thread.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/log.h"
#include "gateway/catalog.h"
#include "gateway/client_list.h"
#include "gateway/client_loop.h"
#include "gateway/memory.h"
#include "gateway/pubsub.h"
#include "gateway/replicas.h"
#include "gateway/request.h"
#include "gateway/upstream_io.h"

enum { TICK = 100, RETRY_POLL = 5, TRIM_EVERY = 1000 }; /* milliseconds */
enum { FDS_PER_READ = 256, JUST_WAKE = -1 };

static const struct upstream_listener listener = { request_take_reply, request_part_done,
						   request_lose,       request_is_wanted,
						   pubsub_take_input,  client_upstream_closing,
						   replicas_take_reply };

bool worker_give_client(struct worker *worker, int fd)
{
	return write(worker->inbox_writer, &fd, sizeof(fd)) == sizeof(fd);
}

void worker_wake(struct worker *worker)
{
	worker_give_client(worker, JUST_WAKE);
}

static void on_inbox(struct stream *inbox)
{
	struct worker *worker = (void *)((char *)inbox - offsetof(struct worker, inbox));
	int fds[FDS_PER_READ];
	ssize_t size;

	while ((size = read(inbox->fd, fds, sizeof(fds))) > 0)
		for (size_t i = 0; i < size / sizeof(*fds); i++)
			if (fds[i] != JUST_WAKE)
				client_open(worker, fds[i]);
}

static void catch_up(struct worker *worker)
{
	struct shared_state *shared = worker->shared;

	g_mutex_lock(&shared->lock);
	g_autoptr(Topology) topology = topology_ref(shared->topology);

	catalog_unref(worker->catalog);
	worker->catalog = catalog_ref(shared->catalog);
	worker->generation = shared->generation;
	g_mutex_unlock(&shared->lock);

	routes_adopt(&worker->routes, topology);
	replicas_review(worker);
	upstreams_review(worker);
}

static void tick(struct worker *worker)
{
	worker->ticked_at = worker->loop.now;
	count_noted_slots(&worker->stats);
	replicas_review(worker);
	upstreams_review(worker);
	gathering_review(&worker->loop.gathering, clients_review(worker));
	logins_review(worker);
	client_list_review(worker);
	if (worker->loop.now - worker->trimmed_at >= TRIM_EVERY) {
		request_parser_clear(&worker->reader);
		pool_trim(false);
		worker->trimmed_at = worker->loop.now;
	}
}

static void wait_for_events(struct worker *worker)
{
	bool idle = TAILQ_EMPTY(&worker->ready) && !worker->upstreams_to_flush;
	int patience = LIST_EMPTY(&worker->delayed) ? TICK : RETRY_POLL;

	loop_wait(&worker->loop, idle ? patience : 0);
}

/* Events point at clients and upstreams, so clients are freed only after all events are handled,
 * and upstreams at the end of the turn. */
static void turn(struct worker *worker)
{
	wait_for_events(worker);
	worker->turn_began = g_get_monotonic_time();
	if (worker->generation != worker->shared->generation)
		catch_up(worker);
	if (worker->shared->draining && !worker->drain_until) {
		worker->drain_until = worker->loop.now + worker->options->timeout + 2 * TICK;
		on_inbox(&worker->inbox);
		tick(worker);
	}
	if (worker->loop.now - worker->ticked_at >= TICK)
		tick(worker);
	clients_advance(worker);
	memory_enforce_limit(worker);
	upstreams_flush(worker);
}

static void *work(void *data)
{
	struct worker *worker = data;

	if (!loop_enter(&worker->loop, worker->options->io_uring) &&
	    worker == worker->shared->workers->pdata[0])
		log_info("doing without io_uring: %m");
	catch_up(worker);
	while (!worker->drain_until || !LIST_EMPTY(&worker->clients))
		turn(worker);
	upstreams_close_all(worker);
	loop_leave(&worker->loop);
	g_hash_table_remove_all(worker->logins);
	request_parser_clear(&worker->reader);
	pool_trim(true);
	worker->shared->running--;
	eventfd_write(worker->shared->wakeup_fd, 1);
	return nullptr;
}

static bool make_fence_secret(struct worker *worker)
{
	char *secret = worker->fence_secret;

	if (getrandom(secret, FENCE_SECRET_SIZE, 0) != FENCE_SECRET_SIZE)
		return false;
	for (int i = 0; i < FENCE_SECRET_SIZE; i++)
		secret[i] = (char)('a' + (secret[i] & 0xf));
	return true;
}

struct worker *worker_new(struct shared_state *shared, GError **error)
{
	struct worker *worker = g_new0(struct worker, 1);
	int ends[2] = { -1, -1 };

	worker->shared = shared;
	worker->options = shared->options;
	worker->read_modes =
		(shared->options->read_from != READ_FROM_PRIMARY ? COMMAND_SPREADS : 0) |
		(shared->options->miss_on_error ? COMMAND_MISSES : 0);
	worker->draws = g_random_int();
	worker->listener = &listener;
	worker->logins = logins_new();
	worker->renamed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	TAILQ_INIT(&worker->ready);

	bool opened = loop_open(&worker->loop) && !pipe2(ends, O_NONBLOCK | O_CLOEXEC) &&
		      make_fence_secret(worker);

	worker->inbox = (struct stream){ .fd = ends[0], .on_event = on_inbox };
	worker->inbox_writer = ends[1];
	if (opened && stream_watch(&worker->inbox, worker->loop.epoll))
		return worker;
	fail(error, "cannot set up a thread: %m; lower --threads");
	worker_free(worker);
	return nullptr;
}

void worker_start(struct worker *worker)
{
	worker->shared->running++;
	worker->thread = g_thread_new("gateway", work, worker);
}

void worker_free(void *data)
{
	struct worker *worker = data;

	if (worker->thread)
		g_thread_join(worker->thread);
	loop_close(&worker->loop);
	close(worker->inbox.fd);
	close(worker->inbox_writer);
	g_hash_table_unref(worker->logins);
	g_hash_table_unref(worker->renamed);
	catalog_unref(worker->catalog);
	routes_clear(&worker->routes);
	g_free(worker->client_list);
	g_free(worker);
}
