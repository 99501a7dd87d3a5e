#include "health/prober.h"

#include "base/sockets.h"
#include "health/raw.h"

/* Times are microseconds. */
enum {
	TURN = 500,	   /* of work, before the event loop gets its turn */
	TICK = 10000,	   /* regular probes start on multiples of it, to share wake-ups */
	URGENT_GAP = 50,   /* between probes that are wanted at once... */
	URGENT_BURST = 64, /* ...after this many in a row */
	MOST_FILES = 32768,
	MOST_COMMANDS = 16, /* for backends that are down, and as many for the others */
};

/* Bounds the sockets of direct probes, or the commands that run. Backends that are down have slots
 * of their own, so that their timeouts do not hold up the probes of the others. */
struct probe_slots {
	int free;	/* below 0, it counts those that wait */
	GQueue waiting; /* checks, due at INT64_MAX */
};

struct prober {
	struct probe_context context;
	struct raw_stack raw;
	struct probe_slots sockets[2], commands[2];
	GSequence *agenda; /* every check, by when it is due */
	struct event *timer;
	int64_t armed;	  /* when the timer fires, or INT64_MAX */
	int64_t urgent;	  /* when the last urgent probe is due */
	int64_t progress; /* when a pending check last got its verdict */
	uint32_t phases;  /* steps by the golden ratio, which spreads any number of checks evenly */
};

struct check {
	struct probe probe; /* first, so that a probe is its check */
	struct prober *prober;
	struct probe_report report;
	GSequenceIter *entry;
	struct probe_slots *slots; /* where it has a slot, or waits for one */
	GList waiter;
	bool counted; /* the open probe's result is in the report */
	int64_t due;
	uint32_t phase; /* its place in the interval, as a fraction of 2^32 */
	size_t path;
	size_t streak; /* of probes in a row that speak against the verdict */
};

static const struct probe_plan *plan_of(const struct check *check)
{
	return check->probe.question.plan;
}

static int compare_due(const void *a, const void *b, void *user)
{
	int64_t left = ((const struct check *)a)->due, right = ((const struct check *)b)->due;

	return (left > right) - (left < right);
}

static void arm(struct prober *prober, int64_t due, int64_t now)
{
	int64_t wait = MAX(due - now, 0);

	if (due >= prober->armed)
		return;
	prober->armed = due;
	evtimer_add(prober->timer,
		    (&(struct timeval){ wait / G_USEC_PER_SEC, wait % G_USEC_PER_SEC }));
}

static void schedule(struct check *check, int64_t due, int64_t now)
{
	check->due = due;
	if (check->entry)
		g_sequence_sort_changed(check->entry, compare_due, nullptr);
	else
		check->entry = g_sequence_insert_sorted(check->prober->agenda, check, compare_due,
							nullptr);
	arm(check->prober, due, now);
}

static void schedule_next(struct check *check, int64_t now)
{
	const struct health *health = &plan_of(check)->health;
	struct prober *prober = check->prober;

	if (check->report.verdict == VERDICT_PENDING ||
	    (check->report.verdict == VERDICT_DOWN && check->streak >= health->rise)) {
		prober->urgent = MAX(prober->urgent, now - URGENT_BURST * URGENT_GAP) + URGENT_GAP;
		schedule(check, prober->urgent, now);
		return;
	}

	int64_t interval = health->interval * 1000;
	int64_t offset = (int64_t)((double)interval * check->phase / 0x1p32) / TICK * TICK;

	schedule(check, now + interval - (now + interval - offset) % interval, now);
}

/* Whether the probe changes the verdict. */
static bool count_probe(struct check *check, bool passed)
{
	const struct probe_plan *plan = plan_of(check);
	enum verdict verdict = check->report.verdict;

	if (passed && plan->path_count)
		check->path = (check->path + 1) % plan->path_count;
	check->streak = verdict == (passed ? VERDICT_UP : VERDICT_DOWN) ? 0 : check->streak + 1;
	if (!check->streak)
		return false;
	if (verdict == VERDICT_PENDING)
		return !passed || check->streak >= plan->path_count;
	return check->streak >=
	       (passed ? MAX(plan->health.rise, plan->path_count) : plan->health.fall);
}

/* Whether the verdict, or `silent`, changed. */
static bool record_result(struct check *check, bool passed, int64_t now)
{
	struct probe_report *report = &check->report;
	bool changed = count_probe(check, passed), was_silent = report->silent;

	report->probes++;
	if (!passed) {
		const char *end;

		report->failures++;
		report->failed_path = *check->probe.path;
		g_strlcpy(report->error, check->probe.error->message, sizeof(report->error));
		g_utf8_validate(report->error, -1, &end);
		report->error[end - report->error] = '\0';
	}
	if (changed) {
		if (report->verdict == VERDICT_PENDING)
			check->prober->progress = now;
		report->verdict = passed ? VERDICT_UP : VERDICT_DOWN;
		report->since = now;
		check->streak = 0;
	}
	report->silent = report->verdict == VERDICT_DOWN && !passed && !check->probe.heard;
	return changed || report->silent != was_silent;
}

static bool take_slot(struct check *check)
{
	if (check->slots || !check->probe.path->direct)
		return true;

	struct probe_slots *kind = check_types[plan_of(check)->health.kind].protocol == OVER_NOTHING
					   ? check->prober->commands
					   : check->prober->sockets;

	check->slots = &kind[check->report.verdict == VERDICT_DOWN];
	if (check->slots->free-- > 0)
		return true;
	g_queue_push_tail_link(&check->slots->waiting, &check->waiter);
	return false;
}

/* Hands its slot to the check that has waited longest. */
static void end_probe(struct check *check, int64_t now)
{
	struct probe_slots *slots = g_steal_pointer(&check->slots);

	probe_close(&check->probe);
	check->counted = false;
	if (slots && check->due == INT64_MAX)
		g_queue_unlink(&slots->waiting, &check->waiter);
	else if (slots && slots->free < 0)
		schedule(g_queue_pop_head_link(&slots->waiting)->data, now, now);
	if (slots)
		slots->free++;
}

/* A result counts at once, even while the rest of the answer is being read. */
static void on_update(struct probe *probe)
{
	struct check *check = (struct check *)probe;
	int64_t now = g_get_monotonic_time();
	bool changed = probe->result && !check->counted &&
		       record_result(check, probe->result == PROBE_PASSED, now);

	check->counted = probe->result;
	if (probe->over) {
		end_probe(check, now);
		schedule_next(check, now);
	} else if (check->due != probe->wake) {
		schedule(check, probe->wake, now);
	}
	if (changed)
		probe->context->hooks.changed(probe->target);
}

static void step(struct check *check)
{
	struct probe *probe = &check->probe;

	if (!plan_of(check)->path_count) {
		probe->result = PROBE_PASSED;
		probe->over = true;
	} else {
		if (!probe->transport)
			probe->path = &plan_of(check)->paths[check->path];
		if (take_slot(check))
			probe_wake(probe);
		else
			probe->wake = INT64_MAX;
	}
	on_update(probe);
}

static struct check *first_check(const struct prober *prober)
{
	GSequenceIter *first = g_sequence_get_begin_iter(prober->agenda);

	return g_sequence_iter_is_end(first) ? nullptr : g_sequence_get(first);
}

static void on_timer(evutil_socket_t fd, short events, void *user)
{
	struct prober *prober = user;
	int64_t now = g_get_monotonic_time(), end = now + TURN;
	struct check *check;

	prober->armed = INT64_MIN; /* nothing arms it until the turn is over */
	while ((check = first_check(prober)) && check->due <= now && now < end) {
		step(check);
		now = g_get_monotonic_time();
	}
	prober->armed = INT64_MAX;
	if (check)
		arm(prober, check->due, now);
}

struct prober *prober_new(struct event_base *base, const struct prober_hooks *hooks, GError **error)
{
	struct prober *prober = g_new0(struct prober, 1);
	int files = (int)MIN(raise_file_limit(), MOST_FILES);

	prober->context = (struct probe_context){ base, *hooks, on_update, files, &prober->raw };
	prober->raw.wire = wire_new(base, raw_receive, &prober->raw);
	prober->raw.probes = g_hash_table_new(nullptr, nullptr);
	prober->sockets[0].free = prober->sockets[1].free = files / 4;
	prober->commands[0].free = prober->commands[1].free = MOST_COMMANDS;
	prober->agenda = g_sequence_new(nullptr);
	prober->armed = INT64_MAX;
	prober->timer = evtimer_new(base, on_timer, prober);
	if (prober->timer)
		return prober;
	fail(error, "out of memory: cannot make a timer");
	prober_free(prober);
	return nullptr;
}

void prober_free(struct prober *prober)
{
	if (!prober)
		return;
	for (struct check *check; (check = first_check(prober));)
		check_stop(check);
	close_idle_sockets(&prober->context);
	wire_free(prober->raw.wire);
	g_clear_pointer(&prober->timer, event_free);
	g_sequence_free(prober->agenda);
	g_hash_table_unref(prober->raw.probes);
	g_free(prober);
}

bool prober_owns_port(const struct prober *prober, uint16_t port)
{
	return wire_owns_port(prober->raw.wire, port);
}

/* Many checks wait their turn for a slot or for the CPU, so the time counts from the last verdict.
 */
bool prober_is_worth_waiting(const struct prober *prober, int64_t waited, int64_t needed)
{
	enum { SLACK_MILLISECONDS = 10000, MOST_QUEUEING_MILLISECONDS = 60000 };
	int64_t stalled = MIN(waited, (g_get_monotonic_time() - prober->progress) / 1000);

	return stalled < needed + SLACK_MILLISECONDS &&
	       waited < needed + MOST_QUEUEING_MILLISECONDS;
}

struct check *check_start(struct prober *prober, const struct probe_plan *plan,
			  const struct endpoint *backend, enum verdict verdict, void *target)
{
	struct check *check = g_new0(struct check, 1);
	int64_t now = g_get_monotonic_time();

	check->probe = (struct probe){ &prober->context, target, *backend,
				       .question.plan = probe_plan_ref(plan) };
	check->prober = prober;
	check->waiter.data = check;
	check->report = (struct probe_report){ .verdict = verdict, .since = now };
	check->phase = prober->phases += 0x9e3779b9;
	schedule_next(check, now);
	return check;
}

void check_set_plan(struct check *check, const struct probe_plan *plan)
{
	const struct probe_plan *old = plan_of(check);

	if (probe_plan_equal(old, plan))
		return;
	end_probe(check, g_get_monotonic_time());
	check->probe.question.plan = probe_plan_ref(plan);
	probe_plan_unref(old);
	check->path = check->streak = 0;
	schedule_next(check, g_get_monotonic_time());
}

void check_stop(struct check *check)
{
	if (!check)
		return;
	end_probe(check, g_get_monotonic_time());
	probe_plan_unref(plan_of(check));
	g_sequence_remove(check->entry);
	g_free(check);
}

const struct probe_report *check_report(const struct check *check)
{
	return &check->report;
}

bool prober_send(struct prober *prober, int vrf, const void *packet, size_t size, GError **error)
{
	return wire_send(prober->raw.wire, vrf, packet, size, error);
}
