#include "controller/requests.h"

#include "compile/compile.h"
#include "controller/change/describe.h"
#include "controller/change/preflight.h"
#include "controller/change/proposals.h"
#include "controller/flow_gc.h"
#include "dataplane/programs.h"
#include "net/announce.h"
#include "report/status.h"
#include "state/saved.h"

typedef json_t *query(struct controller *controller, struct change *change, GError **error);

static json_t *query_status(struct controller *controller, struct change *change, GError **error)
{
	return status_report(controller);
}

static json_t *report_status(void *controller)
{
	return status_report(controller);
}

/* Below this size, a fork would take longer than the report. */
static bool is_large(const struct controller *controller)
{
	enum { MOST_ROWS = 1000 };
	const struct config *config = controller->intent->config;
	size_t backends = 0;

	for (guint i = 0; i < config->pools->len; i++)
		backends += ((const struct pool *)config->pools->pdata[i])->backend_count;
	return MAX(backends, controller->backends.limit) + config->services->len > MOST_ROWS;
}

static json_t *query_migrations(struct controller *controller, struct change *change,
				GError **error)
{
	return migrations_report(controller);
}

static json_t *query_drain(struct controller *controller, struct change *change, GError **error)
{
	const char *pool = json_get_text(change->request, "pool"),
		   *address = json_get_text(change->request, "address");
	struct endpoint at;

	if (!endpoint_parse(address ? address : "", &at, error))
		return NULL;
	flow_gc_soon(controller->flow_gc);
	return drain_report(controller, pool ? pool : "", &at);
}

/* It proposes like `apply`, and compiles, but stops short of touching the network. */
static json_t *query_plan(struct controller *controller, struct change *change, GError **error)
{
	change->next = intent_copy(controller->intent);
	change->result = json_pack("{s[] s[]}", "changes", "breaks");
	change->force = true;
	if (!propose_apply(controller, change, error) ||
	    !preflight(controller, change->next->config, error))
		return NULL;

	g_autoptr(Snapshot) snapshot = compile(controller, change->next, COMPILE_PLAN, NULL, error);

	if (!snapshot)
		return NULL;
	describe_moves(controller, snapshot, change->result);
	json_object_set_new(change->result, "changed", json_boolean(change->summary));
	json_object_set_new(
		change->result, "needs_force",
		json_boolean(json_array_size(json_object_get(change->result, "breaks"))));
	return json_incref(change->result);
}

json_t *detach_instance(const char *state_dir, GError **error)
{
	g_autoptr(Intent) intent = saved_load(state_dir, NULL);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	uint32_t table = intent && intent->config ? intent->config->settings->announce_table : 0;
	g_autoptr(json_t) result = json_pack("{s[]}", "interfaces");

	if ((table && !announce_set(table, NULL, 0, error)) ||
	    !balancer_detach_all(instance_of(state_dir), names, error))
		return NULL;
	for (guint i = 0; i < names->len; i++)
		json_add_line(result, "interfaces", "%s", (const char *)names->pdata[i]);
	if (intent && intent->config && names->len) {
		intent->file_digest = 0;
		g_array_set_size(intent->rolled_back, 0);
		g_array_set_size(intent->migrations, 0);
		intent_record(intent, "detach", "stop forwarding");
		saved_store(state_dir, intent, NULL);
	}
	return g_steal_pointer(&result);
}

static json_t *query_detach(struct controller *controller, struct change *change, GError **error)
{
	json_t *result = detach_instance(controller->state_dir, error);

	if (result) {
		controller->detached = true;
		event_base_loopbreak(controller->base);
	}
	return result;
}

static const struct verb {
	const char *name;
	query *answer;	   /* at once */
	proposal *propose; /* in its turn */
} verbs[] = {
	{ "status", query_status },
	{ "migrations", query_migrations },
	{ "draining", query_drain },
	{ "plan", query_plan },
	{ "detach", query_detach },
	{ "apply", .propose = propose_apply },
	{ "backend", .propose = propose_backend },
	{ "migrate", .propose = propose_migrate },
	{ "rollback", .propose = propose_rollback },
	{ "presence", .propose = propose_in_out },
};

static const struct verb *verb_named(const char *name, GError **error)
{
	for (const struct verb *verb = verbs; verb < verbs + G_N_ELEMENTS(verbs); verb++)
		if (!strcmp(verb->name, name))
			return verb;
	fail(error,
	     "the running controller, version " RINGLB_VERSION
	     ", has no command \"%s\"; restart it",
	     name);
	return NULL;
}

void serve_request(struct call *call, json_t *request, GBytes *body, void *user)
{
	struct controller *controller = user;
	struct change change = { request, .done = call_reply_at_once, .user = call };
	const char *path = json_get_text(request, "path"), *text = g_bytes_get_data(body, NULL);
	g_autoptr(json_t) result = NULL;
	g_autoptr(GError) error = NULL;
	const struct verb *verb = verb_named(json_get_text(request, "command"), &error);

	if (verb && path)
		change.config =
			config_parse(path, text ? text : "", g_bytes_get_size(body), &error);
	g_bytes_unref(body);
	if (!verb || error) {
		call_reply(NULL, error, call);
	} else if (verb->propose) {
		if (!json_get_text(request, "cause"))
			json_object_set_new(request, "cause", json_string(verb->name));
		change.propose = verb->propose;
		changes_submit(controller, &change);
		return;
	} else if (verb->answer == query_status && is_large(controller)) {
		call_report(call, &(struct report_maker){ report_status,
							  controller->dataplane->maps, MAP_COUNT });
	} else {
		result = verb->answer(controller, &change, &error);
		call_reply(result, error, call);
	}
	change_clear(&change);
}
