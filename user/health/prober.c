/* When each backend is probed, and what the outcomes add up to. Times are microseconds. */
#include "health/prober.h"

#include "health/plan.h"
#include "health/probe.h"

enum {
	TURN = 500,	   /* of work, before the event loop gets its turn */
	TICK = 4000,	   /* regular probes start on multiples of it, to share wake-ups */
	URGENT_GAP = 50,   /* between probes that are wanted at once... */
	URGENT_BURST = 64, /* ...after this many in a row */
	PORT_WAIT = 20000,
};

struct prober {
	struct probe_set probes;
	GSequence *agenda; /* every check, by when it is due */
	struct event *timer;
	int64_t armed;	 /* when the timer fires, or INT64_MAX */
	int64_t urgent;	 /* when the last urgent probe is due */
	uint32_t phases; /* steps by the golden ratio, which spreads any number of checks evenly */
};

struct check {
	struct probe probe; /* first, so that a probe is its check */
	struct prober *prober;
	struct probe_report report;
	GSequenceIter *entry;
	int64_t due;
	uint32_t phase; /* its place in the interval, as a fraction of 2^32 */
	size_t path;
	size_t streak; /* of probes in a row that speak against the verdict */
};

static const struct probe_plan *plan_of(const struct check *check)
{
	return check->probe.dialog.plan;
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
		g_sequence_sort_changed(check->entry, compare_due, NULL);
	else
		check->entry =
			g_sequence_insert_sorted(check->prober->agenda, check, compare_due, NULL);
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

static void conclude(struct check *check, bool passed, int64_t now)
{
	struct probe_report *report = &check->report;
	bool changed = count_probe(check, passed), was_silent = report->silent;

	report->probes++;
	if (!passed) {
		const char *end;

		report->failures++;
		report->failed_path = *check->probe.path;
		g_strlcpy(report->error,
			  check->probe.error ? check->probe.error->message : "failed",
			  sizeof(report->error));
		g_utf8_validate(report->error, -1, &end);
		report->error[end - report->error] = '\0';
	}
	if (changed) {
		report->verdict = passed ? VERDICT_UP : VERDICT_DOWN;
		report->since = now;
		check->streak = 0;
	}
	report->silent = report->verdict == VERDICT_DOWN && !passed && !check->probe.heard;
	schedule_next(check, now);
	if (changed || report->silent != was_silent)
		check->prober->probes.hooks.changed(check->probe.target);
}

static void follow_up(struct check *check, enum outcome outcome, int64_t now)
{
	if (outcome)
		conclude(check, outcome == OUTCOME_PASSED, now);
	else if (!check->probe.open)
		schedule(check, now + PORT_WAIT * g_random_int_range(1, 10), now);
	else if (check->due != check->probe.wake)
		schedule(check, check->probe.wake, now);
}

static enum outcome step(struct check *check, int64_t now)
{
	if (check->probe.open)
		return probe_wake(&check->probe, now);
	if (!plan_of(check)->path_count)
		return OUTCOME_PASSED;
	check->probe.path = &plan_of(check)->paths[check->path];
	return probe_start(&check->probe, now);
}

static struct check *first_check(const struct prober *prober)
{
	GSequenceIter *first = g_sequence_get_begin_iter(prober->agenda);

	return g_sequence_iter_is_end(first) ? NULL : g_sequence_get(first);
}

static void on_timer(evutil_socket_t fd, short events, void *user)
{
	struct prober *prober = user;
	int64_t now = g_get_monotonic_time(), end = now + TURN;
	struct check *check;

	prober->armed = INT64_MIN; /* nothing arms it until the turn is over */
	while ((check = first_check(prober)) && check->due <= now && now < end) {
		follow_up(check, step(check, now), now);
		now = g_get_monotonic_time();
	}
	prober->armed = INT64_MAX;
	if (check)
		arm(prober, check->due, now);
}

static void on_segment(const struct segment *segment, void *user)
{
	struct prober *prober = user;
	struct probe *probe = probe_set_find(&prober->probes, segment);
	int64_t now = g_get_monotonic_time();

	if (probe)
		follow_up((struct check *)probe, probe_receive(probe, segment, now), now);
	else
		probe_set_note_stray(&prober->probes, segment, now);
}

struct prober *prober_new(struct event_base *base, const struct prober_hooks *hooks, GError **error)
{
	struct prober *prober = g_new0(struct prober, 1);

	probe_set_init(&prober->probes, hooks);
	prober->agenda = g_sequence_new(NULL);
	prober->armed = INT64_MAX;
	prober->timer = evtimer_new(base, on_timer, prober);
	if (!prober->timer)
		fail(error, "out of memory: cannot make a timer");
	else if ((prober->probes.wire = wire_new(base, on_segment, prober, error)))
		return prober;
	prober_free(prober);
	return NULL;
}

void prober_free(struct prober *prober)
{
	if (!prober)
		return;
	for (struct check *check; (check = first_check(prober));)
		check_stop(check);
	g_clear_pointer(&prober->probes.wire, wire_free);
	g_clear_pointer(&prober->timer, event_free);
	g_sequence_free(prober->agenda);
	probe_set_clear(&prober->probes);
	g_free(prober);
}

bool prober_owns_port(const struct prober *prober, uint16_t port)
{
	return wire_owns_port(prober->probes.wire, port);
}

struct check *check_start(struct prober *prober, const struct probe_plan *plan,
			  const struct endpoint *backend, enum verdict verdict, void *target)
{
	struct check *check = g_new0(struct check, 1);
	int64_t now = g_get_monotonic_time();

	check->probe = (struct probe){ &prober->probes, target, *backend,
				       .dialog.plan = probe_plan_ref(plan) };
	check->prober = prober;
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
	probe_abandon(&check->probe);
	check->probe.dialog.plan = probe_plan_ref(plan);
	probe_plan_unref(old);
	check->path = check->streak = 0;
	schedule_next(check, g_get_monotonic_time());
}

void check_stop(struct check *check)
{
	if (!check)
		return;
	probe_abandon(&check->probe);
	probe_plan_unref(plan_of(check));
	g_sequence_remove(check->entry);
	g_free(check);
}

const struct probe_report *check_report(const struct check *check)
{
	return &check->report;
}

bool prober_enter_vrf(struct prober *prober, int vrf, bool local, GError **error)
{
	return wire_enter_vrf(prober->probes.wire, vrf, local, error);
}

bool prober_send(struct prober *prober, int vrf, const void *packet, size_t size, GError **error)
{
	return wire_send(prober->probes.wire, vrf, packet, size, error);
}
