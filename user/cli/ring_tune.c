#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "cli/chart.h"
#include "cli/command.h"
#include "cli/progress.h"
#include "cli/ring_source.h"
#include "ring/survey.h"

enum { DEFAULT_MOST_POINTS = 1 << 22, MOST_BALANCED_SETTING = 128 };
/* Among so many backends fewer points leave some shares far off, and finding that out
 * takes longer than all the other trials together. */
enum { LARGE_POOL = 10000, LEAST_FOR_LARGE_POOL = 8 };
enum { MOST_THREADS = 4 }; /* each may need 200 MB */

/* The bars run from this error to 100%, on a logarithmic scale. */
#define LEAST_PLOTTED 1e-5
/* A balanced ring of very few points can be even, yet reshuffle at every change. */
#define STEADY_CHURN 3.0

static char *tolerance_text, *most_points_text;

struct tuning {
	const struct pool *pool;
	double tolerance;
	uint64_t most_points;
	struct members *members[2]; /* by kind of ring, which decides what a backend's key is */
	GArray *trials;		    /* by kind, then setting */
	GAsyncQueue *ended;	    /* of struct job */
};

struct job {
	struct trial *trial;
	GError *error;
};

static bool is_current(const struct tuning *tuning, const struct trial *trial)
{
	return trial->kind == tuning->pool->ring && trial->setting == tuning->pool->points;
}

/* 1, 2, 3, 4, 6, 8, 12, 16 ... 128, then 160, which is nginx's, and powers of two. */
static bool is_on_ladder(const struct trial *trial, uint64_t unit)
{
	uint32_t odd = trial->setting >> __builtin_ctz(trial->setting);

	if (trial->kind == RING_BALANCED && unit > LARGE_POOL &&
	    trial->setting < LEAST_FOR_LARGE_POOL)
		return false;
	if (trial->setting <= MOST_BALANCED_SETTING)
		return odd <= 3;
	return trial->kind == RING_KETAMA && (odd == 1 || trial->setting == 160);
}

static struct members *members_as(enum ring_kind kind, const struct ring_source *source)
{
	struct pool pool = *source->pool;

	pool.ring = kind;

	struct members *members = members_select(&pool, source->require);

	members->pool = source->pool;
	return members;
}

static void list_trials(struct tuning *tuning, enum ring_kind kind)
{
	const struct members *members = tuning->members[kind];
	uint64_t unit = trial_points(kind, 1, members->ring, members->count);

	for (uint32_t setting = 1; setting <= UINT16_MAX; setting++) {
		struct trial trial = { kind, setting };

		if (is_current(tuning, &trial) ||
		    (is_on_ladder(&trial, unit) && unit * setting <= tuning->most_points))
			g_array_append_val(tuning->trials, trial);
	}
}

static void run_job(void *pointer, void *user)
{
	const struct tuning *tuning = user;
	struct job *job = pointer;
	const struct members *members = tuning->members[job->trial->kind];

	trial_run(job->trial, members->ring, members->count, &job->error);
	g_async_queue_push(tuning->ended, job);
}

/* The last are the slowest, so they start first. */
static bool run_trials(struct tuning *tuning, GError **error)
{
	guint count = tuning->trials->len;
	g_autoptr(GAsyncQueue) ended = tuning->ended = g_async_queue_new();
	g_autofree struct job *jobs = g_new0(struct job, count);
	GThreadPool *threads = g_thread_pool_new(
		run_job, tuning, (int)MIN(g_get_num_processors(), MOST_THREADS), true, error);

	if (*error)
		return fail_within(error, "cannot start threads: ");
	for (guint i = count; i--;) {
		jobs[i].trial = &g_array_index(tuning->trials, struct trial, i);
		g_thread_pool_push(threads, &jobs[i], nullptr);
	}
	for (guint done = 0; done < count; done++) {
		if (!common.json)
			show_progress((double)done / count, "%u of %u settings tried", done, count);

		struct job *job = g_async_queue_pop(ended);

		if (job->error)
			g_propagate_error(*error ? nullptr : error, job->error);
	}
	end_progress();
	g_thread_pool_free(threads, false, true);
	return !*error;
}

/* The trial of that kind with the fewest points that meets the tolerance, or nullptr. */
static const struct trial *smallest(const struct tuning *tuning, enum ring_kind kind, double churn)
{
	EACH_ELEMENT(const struct trial, trial, tuning->trials)
		if (trial->kind == kind && trial->error <= tuning->tolerance &&
		    trial->churn <= churn)
			return trial;
	return nullptr;
}

static json_t *trial_json(const struct trial *trial)
{
	if (!trial)
		return json_null();
	return json_pack("{ss si si sf sf sf sf si sf sI sf}", "ring", ring_names[trial->kind],
			 "points", trial->setting, "total_points", trial->points, "error",
			 trial->error, "busiest", trial->evenness.busiest, "variation",
			 trial->evenness.variation, "theory", trial->theory, "collisions",
			 trial->collisions, "birthday", trial->birthday, "bytes",
			 (json_int_t)trial->bytes, "churn", trial->churn);
}

static void print_as_json(const struct tuning *tuning)
{
	json_t *trials = json_array();

	EACH_ELEMENT(struct trial, trial, tuning->trials)
		json_array_append_new(trials, trial_json(trial));
	print_json(json_pack("{ss sf so s{so so} so}", "pool", tuning->pool->name, "tolerance",
			     tuning->tolerance, "trials", trials, "smallest", "balanced",
			     trial_json(smallest(tuning, RING_BALANCED, INFINITY)), "ketama",
			     trial_json(smallest(tuning, RING_KETAMA, INFINITY)), "steady",
			     trial_json(smallest(tuning, RING_BALANCED, STEADY_CHURN))));
}

static double plotted(double error)
{
	return 1 - log(fmax(error, LEAST_PLOTTED)) / log(LEAST_PLOTTED);
}

static void print_kind(const struct tuning *tuning, enum ring_kind kind)
{
	static const struct column columns[] = { { "points", .width = 7 },
						 { "variation" },
						 { "theory", .width = 8 },
						 { "collisions" },
						 { "birthday" },
						 { "memory", .width = 10 },
						 { "churn" },
						 { "worst error" },
						 { "", true, .gap = 1 },
						 { 0 } };
	struct grid *grid = grid_new(columns);

	printf("%s: points for each %s\n", ring_names[kind],
	       kind == RING_KETAMA ? "unit of weight" : "backend");
	EACH_ELEMENT(const struct trial, trial, tuning->trials)
		if (trial->kind == kind)
			grid_add(grid, TONE_PLAIN,
				 CELLS(show("%c%6u", is_current(tuning, trial) ? '*' : ' ',
					    trial->setting)
					       .text,
				       show("%.3f%%", trial->evenness.variation * 100).text,
				       show("%.3f%%", trial->theory * 100).text,
				       show("%u", trial->collisions).text,
				       show("%.1f", trial->birthday).text,
				       show_bytes(trial->bytes).text,
				       show("%.2f", trial->churn).text,
				       show("%.3f%%", trial->error * 100).text,
				       draw_bar(plotted(trial->error), plotted(tuning->tolerance))
					       .text));
	grid_print(grid);
	putchar('\n');
}

static void print_setting(const struct trial *trial)
{
	printf("  ring: %s, points: %u (%s", ring_names[trial->kind], trial->setting,
	       show_bytes(trial->bytes).text);
	if (trial->churn > 0)
		printf("; a removal moves %.1f times the minimum", trial->churn);
	puts(")");
}

static void print_verdict(const struct tuning *tuning, enum ring_kind kind)
{
	const struct trial *trial = smallest(tuning, kind, INFINITY);
	const struct trial *steady = smallest(tuning, kind, STEADY_CHURN);

	if (trial)
		print_setting(trial);
	else
		printf("  no %s ring that was tried does\n", ring_names[kind]);
	if (steady && steady != trial) {
		puts("The smallest that also moves little, and so the one to use:");
		print_setting(steady);
	}
}

static void print_as_text(const struct tuning *tuning)
{
	print_kind(tuning, RING_KETAMA);
	print_kind(tuning, RING_BALANCED);
	puts("*       the pool's setting now\n"
	     "theory  the variation of that many random points, without calibration\n"
	     "churn   what removing the heaviest backend moves, over the minimum\n"
	     "bars    the worst error, on a logarithmic scale, with a tick at the tolerance\n");
	printf("The smallest setting that keeps every share within %g%% of its weight:\n",
	       tuning->tolerance * 100);
	print_verdict(tuning, RING_KETAMA);
	print_verdict(tuning, RING_BALANCED);
}

static bool run(char **arguments, GError **error)
{
	g_auto(RingSource) source = { 0 };
	g_autoptr(GArray) trials = g_array_new(false, false, sizeof(struct trial));
	struct tuning tuning = { .tolerance = 0.01,
				 .most_points = DEFAULT_MOST_POINTS,
				 .trials = trials };

	if (tolerance_text && !parse_percent(tolerance_text, &tuning.tolerance, error))
		return fail_usage(error, "--tolerance: %s", (*error)->message);
	if (most_points_text &&
	    !parse_number(most_points_text, 1, MAX_RING_POINTS, &tuning.most_points, error))
		return fail_usage(error, "--max-points: %s", (*error)->message);
	if (!ring_source_select(&source, arguments[0], arguments[1], error))
		return false;
	tuning.pool = source.pool;

	g_autoptr(Members) balanced = members_as(RING_BALANCED, &source);
	g_autoptr(Members) ketama = members_as(RING_KETAMA, &source);

	tuning.members[RING_BALANCED] = balanced;
	tuning.members[RING_KETAMA] = ketama;
	list_trials(&tuning, RING_KETAMA);
	list_trials(&tuning, RING_BALANCED);
	reuse_freed_memory();
	if (!run_trials(&tuning, error))
		return false;
	if (common.json)
		print_as_json(&tuning);
	else
		print_as_text(&tuning);
	return true;
}

COMMAND(ring_tune) = {
	.name = "ring tune",
	.arguments = "CONFIG POOL",
	.summary = "Plot balance, collisions and memory against points",
	.details =
		"Builds both kinds of ring for the pool over a range of `points`, measures each,\n"
		"and ends with the smallest setting tried that meets the tolerance.",
	.group = GROUP_RING,
	.reports = true,
	.options =
		(const GOptionEntry[]){
			REQUIRE_OPTION,
			{ "tolerance", 0, 0, G_OPTION_ARG_STRING, &tolerance_text,
			  "How far any share may be from its weight (default: 1%)", "PERCENT" },
			{ "max-points", 0, 0, G_OPTION_ARG_STRING, &most_points_text,
			  "The largest ring to try (default: 4194304)", "N" },
			{ 0 },
		},
	.run = run,
};
