#include "dataplane/tracer.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "dataplane/instance.h"
#include "table.h"

enum { LEASE_TICKS = TICKS(2), CHECK_TICKS = TICKS(1), WAIT_MILLISECONDS = 50 };

struct tracer {
	char *state_dir;
	struct dataplane *dataplane;
	int lock;
	struct ring_buffer *events;
	trace_visitor *visit;
	void *user;

	uint64_t started; /* older events are an earlier tracer's */
	uint32_t lost_before;
	uint32_t polled_at, checked_at, until, lapsed; /* in ticks */
};

static void set_until(struct tracer *tracer, uint32_t until)
{
	tracer->until = until;
	for (uint32_t cpu = 0; cpu < tracer->dataplane->cpu_count; cpu++)
		__atomic_store_n(&tracer->dataplane->cpus[cpu].trace_until, until,
				 __ATOMIC_RELEASE);
}

/* libbpf reads on until the buffer is empty or this fails, and under a flood it never is empty. */
static int on_event(void *argument, void *data, size_t size)
{
	struct tracer *tracer = argument;
	const struct trace_event *event = data;

	if (!tracer->started || event->time < tracer->started)
		return 0;
	return tracer->visit(event, tracer->user) && tick_now() == tracer->polled_at ? 0 : -EINTR;
}

static bool take_lock(struct tracer *tracer, GError **error)
{
	g_autofree char *path = g_build_filename(tracer->state_dir, "trace.lock", nullptr);

	tracer->lock = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	if (tracer->lock < 0)
		return fail(error, "cannot open %s: %m", path);
	return !flock(tracer->lock, LOCK_EX | LOCK_NB) ||
	       fail(error, "another `ringlb trace` is running for %s; end it first",
		    tracer->state_dir);
}

struct tracer *tracer_new(const char *state_dir, trace_visitor *visit, void *user, GError **error)
{
	g_autoptr(Tracer) tracer = g_new(struct tracer, 1);

	*tracer = (struct tracer){ g_strdup(state_dir), dataplane_open(state_dir, error), -1,
				   .visit = visit, .user = user };
	if (!tracer->dataplane || !take_lock(tracer, error))
		return nullptr;
	if (tracer->dataplane->converted)
		return fail_null(
			error, "an earlier release's program is forwarding; restart the controller "
			       "first");
	tracer->events =
		ring_buffer__new(tracer->dataplane->maps[MAP_TRACES], on_event, tracer, nullptr);
	if (!tracer->events)
		return fail_null(error, "cannot open the buffer of traces: %m");

	/* A tracer that was killed leaves its lease and its events behind. */
	set_until(tracer, 0);
	ring_buffer__consume(tracer->events);
	return g_steal_pointer(&tracer);
}

void tracer_free(struct tracer *tracer)
{
	if (tracer->until)
		set_until(tracer, 0);
	ring_buffer__free(tracer->events);
	close_descriptor(&tracer->lock);
	dataplane_close(tracer->dataplane);
	g_free(tracer->state_dir);
	g_free(tracer);
}

static uint32_t lost_ever(const struct tracer *tracer)
{
	return __atomic_load_n(&tracer->dataplane->shared->traces_lost, __ATOMIC_RELAXED);
}

void tracer_set_filter(struct tracer *tracer, const struct trace_filter *filter)
{
	tracer->dataplane->shared->filter = *filter;
	if (tracer->started)
		return;
	tracer->lost_before = lost_ever(tracer);
	tracer->started = g_get_monotonic_time() * 1000;
	set_until(tracer, tick_now() + LEASE_TICKS);
}

static uint32_t buffer_id(const struct dataplane *dataplane)
{
	struct bpf_map_info info = { 0 };
	uint32_t size = sizeof(info);

	bpf_obj_get_info_by_fd(dataplane->maps[MAP_TRACES], &info, &size);
	return info.id;
}

/* Our descriptors keep the maps alive after `ringlb detach`, where they would just fall silent. */
static bool is_forwarding(const struct tracer *tracer, GError **error)
{
	g_autoptr(Dataplane) current = dataplane_open(tracer->state_dir, nullptr);

	return (current && buffer_id(current) == buffer_id(tracer->dataplane)) ||
	       fail(error, "the balancer was detached, so there is nothing more to trace");
}

bool tracer_poll(struct tracer *tracer, GError **error)
{
	uint32_t now = tracer->polled_at = tick_now();

	if (now >= tracer->checked_at + CHECK_TICKS) {
		tracer->checked_at = now;
		if (!is_forwarding(tracer, error))
			return false;
	}
	if (now >= tracer->until)
		tracer->lapsed += now - tracer->until + 1;
	if (tracer->until != now + LEASE_TICKS)
		set_until(tracer, now + LEASE_TICKS);

	int result = ring_buffer__poll(tracer->events, WAIT_MILLISECONDS);

	return result >= 0 || result == -EINTR || fail(error, "cannot read traces: %m");
}

uint32_t tracer_root_id(const struct tracer *tracer)
{
	uint32_t slot = 0, id = 0;

	bpf_map_lookup_elem(tracer->dataplane->maps[MAP_ROOTS], &slot, &id);
	return id;
}

uint32_t tracer_lost(const struct tracer *tracer)
{
	return lost_ever(tracer) - tracer->lost_before;
}

double tracer_lapsed_seconds(const struct tracer *tracer)
{
	return ticks_to_seconds(tracer->lapsed);
}
