#include "base/text.h"
#include "capacity.h"
#include "cli/progress.h"
#include "cli/remote.h"

enum { POLL_MICROSECONDS = 100000, RETRY_MICROSECONDS = 250000 };

static gboolean wait, force, backup;
static char *name, *quic_id, **labels, *timeout, *idle;
static const char *drained_pool;
static int64_t idle_milliseconds;
static int64_t deadline = INT64_MAX; /* of --timeout, by g_get_monotonic_time() */

static json_t *request_for(const char *action, char **arguments)
{
	json_t *request =
		json_pack("{ss ss ss ss ss* s[] so sb}", "command", "backend", "action", action,
			  "pool", arguments[0], "address", arguments[1], "name", name, "labels",
			  "cause", json_sprintf("backend %s", action), "force", force);

	if (quic_id)
		json_object_set_new(request, "quic_id", json_text(quic_id));
	for (char **label = labels; request && label && *label; label++)
		json_add_line(request, "labels", "%s", *label);
	return request;
}

static bool change(const char *action, char **arguments, GError **error)
{
	uint64_t weight = 1;

	if (arguments[2] && !parse_number(arguments[2], 0, MAX_WEIGHT, &weight, error))
		return fail_usage(error, "the weight %s", (*error)->message);

	json_t *request = request_for(action, arguments);

	json_object_set_new(request, "backup", json_boolean(backup));
	json_object_set_new(request, "weight", json_integer((json_int_t)weight));
	json_object_set_new(request, "any_weight", json_boolean(!arguments[2]));
	return report_change(ask_controller(request, error), nullptr, error);
}

static bool set_deadline(GError **error)
{
	int64_t milliseconds;

	if (timeout && !parse_duration(timeout, &milliseconds, error))
		return as_usage(error);
	if (timeout)
		deadline = g_get_monotonic_time() + milliseconds * 1000;
	return true;
}

static bool add(char **arguments, GError **error)
{
	return change("add", arguments, error);
}

static bool remove_backend(char **arguments, GError **error)
{
	return change("remove", arguments, error);
}

static bool weight(char **arguments, GError **error)
{
	return change("weight", arguments, error);
}

static bool enable(char **arguments, GError **error)
{
	if (!set_deadline(error))
		return false;
	for (;; g_usleep(RETRY_MICROSECONDS)) {
		json_t *result = ask_controller(request_for("enable", arguments), error);

		if (result || !timeout || (*error)->code != FAILURE_NEEDS_FORCE)
			return report_change(result, nullptr, error);
		if (g_get_monotonic_time() > deadline)
			return set_error_as(error, FAILURE_TIMEOUT);
		g_clear_error(error);
	}
}

static json_t *ask_draining(const char *pool, const char *address, GError **error)
{
	json_t *report = ask_across_restarts(
		json_pack("{ss ss ss}", "command", "draining", "pool", pool, "address", address),
		deadline, error);

	if (report && !json_get_flag(report, "drained"))
		fail(error, "%s was enabled again", address);
	else if (json_get_flag(report, "in_use"))
		fail(error,
		     "%s still gets new flows, since a service has no other backend; enable or add "
		     "one, or turn its migration's dial",
		     address);
	else
		return report;
	json_decref(report);
	return nullptr;
}

/* Whether the backend has been sent no packet for as long as --idle says, since the first call. */
static bool has_been_idle(const json_t *report)
{
	static double packets = -1;
	static int64_t last_packet;
	int64_t now = g_get_monotonic_time();

	if (!json_object_get(report, "packets") || packets != json_get_number(report, "packets"))
		last_packet = now;
	packets = json_get_number(report, "packets");
	return idle && now - last_packet >= idle_milliseconds * 1000;
}

/* Flows are counted by passes over the flow tables ("sweeps"). A pass that was already running may
 * have missed a flow, so this waits until two have ended with a count of 0. */
static bool wait_until_unused(const char *pool, const char *address, const char **outcome,
			      GError **error)
{
	double idle_since = -1, longest = 0;

	for (;; g_usleep(POLL_MICROSECONDS)) {
		g_autoptr(json_t) report = ask_draining(pool, address, error);
		double flows = json_get_number(report, "flows"),
		       sure_in = json_get_number(report, "sure_in"),
		       sweeps = json_get_number(report, "sweeps");

		if (!report)
			return false;
		if (has_been_idle(report)) {
			*outcome = "has been idle for long enough";
			return true;
		}
		if (flows > 0 || sure_in > 0)
			idle_since = -1;
		else if (idle_since < 0 || sweeps < idle_since) /* a new controller counts from 0 */
			idle_since = sweeps;
		else if (sweeps >= idle_since + 2)
			return true;

		g_autofree char *silent =
			sure_in > 0 && !idle
				? g_strdup_printf(
					  ", and it takes %s more to be sure of silent connections",
					  show_duration((int64_t)sure_in * 1000).text)
				: g_strdup("");

		if (idle_since < 0 && g_get_monotonic_time() > deadline)
			return fail_as(error, FAILURE_TIMEOUT,
				       "%s still has %.0f known flows%s; it stays drained", address,
				       flows, silent);
		longest = MAX(longest, sure_in);
		show_progress(longest > 0 ? 1 - sure_in / longest : 0, "%s has %.0f known flows%s",
			      address, flows, silent);
	}
}

static bool wait_for_drain(const json_t *result, GError **error)
{
	const char *outcome = "has no flows left";
	bool done =
		wait_until_unused(drained_pool, json_get_text(result, "address"), &outcome, error);

	end_progress();
	if (done && !common.json)
		say("%s %s.", json_get_text(result, "address"), outcome);
	return done;
}

static bool drain(char **arguments, GError **error)
{
	drained_pool = arguments[0];
	if (idle && !parse_duration(idle, &idle_milliseconds, error))
		return as_usage(error);
	return set_deadline(error) &&
	       report_change(ask_controller(request_for("drain", arguments), error),
			     wait || timeout || idle ? wait_for_drain : nullptr, error);
}

#define BACKEND_COMMAND(function, word, more, ...)                                                 \
	COMMAND(function##_command) = {                                                            \
		"backend " word,       "POOL ADDRESS" more, __VA_ARGS__,                           \
		.group = GROUP_CHANGE, .reports = true,	    .run = function                        \
	}

static const GOptionEntry add_options[] = {
	{ "name", 0, 0, G_OPTION_ARG_STRING, &name,
	  "Keeps its place on the ring if its address changes", "NAME" },
	{ "label", 0, 0, G_OPTION_ARG_STRING_ARRAY, &labels, "For `require`; may be repeated",
	  "LABEL" },
	{ "backup", 0, 0, G_OPTION_ARG_NONE, &backup,
	  "Takes traffic only while no other backend can" },
	{ "quic-id", 0, 0, G_OPTION_ARG_STRING, &quic_id, "Its server ID, for `steer: quic`",
	  "HEX" },
	{ 0 },
};

#define FORCE_OPTION                                                                               \
	{                                                                                          \
		"force", 0, 0, G_OPTION_ARG_NONE, &force, "Even if it leaves no healthy backend",  \
		nullptr                                                                            \
	}

static const GOptionEntry force_options[] = { FORCE_OPTION, { 0 } };

static const GOptionEntry drain_options[] = {
	{ "wait", 0, 0, G_OPTION_ARG_NONE, &wait, "Return once it has no flows left", nullptr },
	{ "idle", 0, 0, G_OPTION_ARG_STRING, &idle,
	  "Wait, but return once it has had no packet for this long", "DURATION" },
	{ "timeout", 0, 0, G_OPTION_ARG_STRING, &timeout, "Wait, but fail after this long",
	  "DURATION" },
	FORCE_OPTION,
	{ 0 },
};

static const GOptionEntry enable_options[] = {
	{ "timeout", 0, 0, G_OPTION_ARG_STRING, &timeout,
	  "Wait up to this long for it to pass its check", "DURATION" },
	{ "force", 0, 0, G_OPTION_ARG_NONE, &force, "Even if it fails its check", nullptr },
	{ 0 },
};

BACKEND_COMMAND(add, "add", " [WEIGHT]", "Add a backend, once it has been probed",
		.options = add_options);
BACKEND_COMMAND(remove_backend, "remove", "", "Remove a backend; its open connections go on",
		.options = force_options);
BACKEND_COMMAND(weight, "weight", " WEIGHT", "Change a backend's weight", .options = force_options);
BACKEND_COMMAND(
	drain, "drain", "", "Send a backend no new flows, until `backend enable`",
	.options = drain_options,
	.details =
		"A drain moves only that backend's new flows, and outlasts `apply` and reboots.");
BACKEND_COMMAND(enable, "enable", "", "End a drain, if the backend passes its check now",
		.options = enable_options);
