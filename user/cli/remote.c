#include "cli/remote.h"

#include <stdio.h>
#include <unistd.h>

#include "cli/chart.h"
#include "config/config.h"
#include "control/socket.h"
#include "report/offline.h"

enum { POLL_MICROSECONDS = 100000, BAR_WIDTH = 24, RESTART_SECONDS = 30 };

json_t *ask_controller(json_t *request, GError **error)
{
	return control_call(common.state_dir, request, nullptr, error);
}

json_t *ask_across_restarts(json_t *request, int64_t deadline, GError **error)
{
	g_autoptr(json_t) taken = request;

	deadline =
		MIN(deadline, g_get_monotonic_time() + RESTART_SECONDS * (int64_t)G_USEC_PER_SEC);
	for (;; g_usleep(POLL_MICROSECONDS)) {
		bool last_try = g_get_monotonic_time() >= deadline;
		json_t *result = ask_controller(json_incref(taken), last_try ? error : nullptr);

		if (result || last_try)
			return result;
	}
}

json_t *ask_with_config(json_t *request, const char *path, GError **error)
{
	g_autoptr(GBytes) text = config_read_file(path, error);
	g_autofree char *absolute =
		g_canonicalize_filename(strcmp(path, "-") ? path : "(standard input)", nullptr);

	if (!text) {
		json_decref(request);
		return nullptr;
	}
	json_object_set_new(request, "path", json_text(absolute));
	return control_call(common.state_dir, request, text, error);
}

void print_moves(const json_t *result, const char *verb)
{
	enum { MOST = 20 };
	const json_t *services = json_object_get(result, "services");

	for (size_t i = 0; i < MIN(json_array_size(services), MOST); i++) {
		const json_t *service = json_array_get(services, i);

		say("Service \"%s\": %.4g%% of flows %s; the least possible is %.4g%%.",
		    json_get_text(service, "name"), 100 * json_get_number(service, "moved"), verb,
		    100 * json_get_number(service, "minimum"));
	}
	if (json_array_size(services) > MOST)
		say("So do flows of %zu more services; --json lists them.",
		    json_array_size(services) - MOST);
}

static void print_change(const json_t *result)
{
	if (json_get_flag(result, "changed"))
		say("Live: %s.", json_get_text(result, "summary"));
	print_moves(result, "have a new backend");
	say_each(json_object_get(result, "notes"), "");
	say_each(json_object_get(result, "breaks"), "Warning: ");
	say_each(json_object_get(result, "warnings"), "Warning: ");
}

static struct {
	char *last;
	int64_t printed_at;
} progress;

void show_progress(double fraction, const char *format, ...)
{
	g_autofree char *line = FORMATTED(format);
	g_autofree char *text = printable(line, -1);
	int done = (int)(CLAMP(fraction, 0, 1) * BAR_WIDTH);
	bool terminal = isatty(STDERR_FILENO);

	if (!g_strcmp0(text, progress.last) ||
	    (!terminal && g_get_monotonic_time() - progress.printed_at < G_USEC_PER_SEC))
		return;
	fflush(stdout);
	fprintf(stderr, terminal ? "\r\033[K\033[?7l[%.*s%*s] %s\033[?7h" : "[%.*s%*s] %s\n", done,
		"########################", BAR_WIDTH - done, "", text);
	g_free(progress.last);
	progress.last = g_steal_pointer(&text);
	progress.printed_at = g_get_monotonic_time();
}

void end_progress(void)
{
	if (progress.last && isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
	g_clear_pointer(&progress.last, g_free);
}

/* Shows the pool that is furthest behind. Returns whether any is still on a timer. */
static bool show_migrations(const json_t *pools, const json_t *report)
{
	const json_t *slowest = nullptr;
	const char *name = nullptr;

	EACH_JSON(pool, pools) {
		const json_t *migration = json_object_get(json_object_get(report, "migrating"),
							  json_string_value(pool));

		if (json_object_get(migration, "over") &&
		    (!slowest ||
		     json_get_number(migration, "percent") < json_get_number(slowest, "percent"))) {
			slowest = migration;
			name = json_string_value(pool);
		}
	}
	if (slowest)
		show_progress(json_get_number(slowest, "percent") / 100,
			      "%3.0f%% of pool \"%s\", %s %s", json_get_number(slowest, "percent"),
			      name, show_seconds(slowest, "remaining").text,
			      json_get_flag(slowest, "paused") ? "to go, paused" : "to go");
	return slowest;
}

static bool report_ends(const json_t *pools, const json_t *report)
{
	bool done = true;

	EACH_JSON(pool, pools) {
		const char *name = json_string_value(pool),
			   *why = json_get_text(json_object_get(report, "rolled_back"), name);
		g_autoptr(GError) error = nullptr;

		if (why) {
			done = fail(&error, "pool \"%s\" was rolled back, because %s", name, why);
			report_error(error);
		} else if (!common.json &&
			   !json_object_get(json_object_get(report, "migrating"), name)) {
			say("Pool \"%s\" has migrated.", name);
		}
	}
	return done;
}

static bool wait_for_migrations(const json_t *pools, GError **error)
{
	for (;; g_usleep(POLL_MICROSECONDS)) {
		g_autoptr(json_t) report = ask_across_restarts(
			json_pack("{ss}", "command", "migrations"), INT64_MAX, error);

		if (report && show_migrations(pools, report))
			continue;
		end_progress();
		return report && report_ends(pools, report);
	}
}

bool report_change(json_t *result, bool wait, GError **error)
{
	g_autoptr(json_t) taken = result;

	return print_result(taken, print_change) &&
	       (!wait || wait_for_migrations(json_object_get(taken, "migrating"), error));
}

json_t *fetch_status(GError **error)
{
	json_t *report = ask_controller(json_pack("{ss}", "command", "status"), error);

	if (report || (*error)->code != NO_CONTROLLER)
		return report;
	g_clear_error(error);
	return offline_status(common.state_dir, error);
}
