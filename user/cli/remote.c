#include "cli/remote.h"

#include <stdio.h>

#include "cli/chart.h"
#include "cli/progress.h"
#include "config/config.h"
#include "control/socket.h"
#include "report/offline.h"

enum { POLL_MICROSECONDS = 100000, RESTART_SECONDS = 30 };
/* A question is answered at once. A change waits for its turn, and for probes. */
enum { QUESTION_SECONDS = 5, CHANGE_SECONDS = 600 };

json_t *ask_controller(json_t *request, GError **error)
{
	return control_call(common.state_dir, request, nullptr, CHANGE_SECONDS, error);
}

static json_t *ask_question(json_t *request, GError **error)
{
	return control_call(common.state_dir, request, nullptr, QUESTION_SECONDS, error);
}

json_t *ask_across_restarts(json_t *request, int64_t deadline, GError **error)
{
	g_autoptr(json_t) taken = request;

	deadline =
		MIN(deadline, g_get_monotonic_time() + RESTART_SECONDS * (int64_t)G_USEC_PER_SEC);
	for (;; g_usleep(POLL_MICROSECONDS)) {
		g_clear_error(error);

		json_t *result = ask_question(json_incref(taken), error);

		if (result || g_get_monotonic_time() >= deadline)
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
	return control_call(common.state_dir, request, text, CHANGE_SECONDS, error);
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

static bool report_ends(const json_t *pools, const json_t *report, GError **error)
{
	g_autoptr(GString) failures = g_string_new(nullptr);

	EACH_JSON(pool, pools) {
		const char *name = json_string_value(pool),
			   *why = json_get_text(json_object_get(report, "rolled_back"), name);

		if (why)
			g_string_append_printf(failures,
					       "%spool \"%s\" was rolled back, because %s",
					       failures->len ? "\n" : "", name, why);
		else if (!common.json &&
			 !json_object_get(json_object_get(report, "migrating"), name))
			say("Pool \"%s\" has migrated.", name);
	}
	return !failures->len || fail_as(error, FAILURE_ROLLED_BACK, "%s", failures->str);
}

bool wait_for_migrations(const json_t *result, GError **error)
{
	const json_t *pools = json_object_get(result, "migrating");

	for (;; g_usleep(POLL_MICROSECONDS)) {
		g_autoptr(json_t) report = ask_across_restarts(
			json_pack("{ss}", "command", "migrations"), INT64_MAX, error);

		if (report && show_migrations(pools, report))
			continue;
		end_progress();
		return report && report_ends(pools, report, error);
	}
}

bool report_change(json_t *result, change_waiter *wait, GError **error)
{
	g_autoptr(json_t) taken = result;

	if (!result)
		return false;
	if (!common.json)
		print_change(result);
	fflush(stdout);

	bool done = !wait || wait(result, error);

	end_progress();
	if (common.json)
		print_json(done ? json_incref(result) : with_failure(json_incref(result), *error));
	return done;
}

json_t *fetch_status(GError **error)
{
	g_autoptr(GError) absence = nullptr;
	json_t *report = ask_question(json_pack("{ss}", "command", "status"), &absence);

	if (report)
		return report;
	if (absence->code == FAILURE_NO_CONTROLLER)
		return offline_status(common.state_dir, error);
	if (absence->code == FAILURE_TIMEOUT &&
	    (report = offline_status(common.state_dir, nullptr))) {
		/* In place of the first, which says that no controller runs. */
		json_array_set_new(json_object_get(report, "problems"), 0,
				   json_text(absence->message));
		return with_failure(report, absence);
	}
	g_propagate_error(error, g_steal_pointer(&absence));
	return nullptr;
}
