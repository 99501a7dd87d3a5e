#include "control/request.h"

#include "base/json.h"

static const struct {
	const char *command, *action;
} wire_names[] = {
	[REQUEST_STATUS] = { "status" },
	[REQUEST_MIGRATIONS] = { "migrations" },
	[REQUEST_DRAINING] = { "draining" },
	[REQUEST_PLAN] = { "plan" },
	[REQUEST_DETACH] = { "detach" },
	[REQUEST_APPLY] = { "apply" },
	[REQUEST_ADD] = { "backend", "add" },
	[REQUEST_REMOVE] = { "backend", "remove" },
	[REQUEST_WEIGHT] = { "backend", "weight" },
	[REQUEST_DRAIN] = { "backend", "drain" },
	[REQUEST_ENABLE] = { "backend", "enable" },
	[REQUEST_MIGRATE] = { "migrate" },
	[REQUEST_ROLLBACK] = { "rollback" },
	[REQUEST_IN_OUT] = { "presence" },
	[REQUEST_DENY] = { "deny", "add" },
	[REQUEST_UNDENY] = { "deny", "remove" },
};

struct control_request *control_request_new(enum request_kind kind, const char *cause)
{
	return NEW(struct control_request, kind, g_strdup(cause));
}

void control_request_free(struct control_request *request)
{
	if (!request)
		return;
	g_clear_pointer(&request->config, config_unref);
	g_free(request->cause);
	g_free(request->path);
	g_free(request->pool);
	g_free(request->backend.address);
	g_free(request->backend.name);
	g_strfreev(request->backend.labels);
	g_free(request->pace.guard);
	g_strfreev(request->pools);
	g_free(request->reason);
	g_free(request->service);
	prefix_list_clear(&request->prefixes);
	g_free(request);
}

static char *copy_text(const json_t *json, const char *key)
{
	return g_strdup(json_get_text(json, key));
}

static char **copy_texts(const json_t *list)
{
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

	EACH_JSON(item, list)
		if (json_is_string(item))
			g_strv_builder_add(builder, json_string_value(item));
	return g_strv_builder_end(builder);
}

static struct control_request *read_members(enum request_kind kind, const json_t *json)
{
	const char *cause = json_get_text(json, "cause");
	const json_t *pause = json_object_get(json, "pause");
	struct control_request *request =
		control_request_new(kind, cause ? cause : wire_names[kind].command);

	request->force = json_get_flag(json, "force");
	request->path = copy_text(json, "path");
	request->pool = copy_text(json, "pool");
	request->backend =
		(struct backend){ copy_text(json, "address"), .name = copy_text(json, "name"),
				  .weight = (uint32_t)json_get_number(json, "weight"),
				  .backup = json_get_flag(json, "backup"),
				  .labels = copy_texts(json_object_get(json, "labels")) };
	request->any_weight = json_get_flag(json, "any_weight");
	request->has_fraction = json_object_get(json, "fraction");
	request->fraction = CLAMP(json_get_number(json, "fraction"), 0, 1);
	request->pace =
		(struct pace){ (int64_t)json_get_number(json, "over"), copy_text(json, "guard"),
			       json_get_number(json, "max_unhealthy"),
			       json_get_flag(json, "max_is_share") };
	if (pause)
		request->timer = json_is_true(pause) ? TIMER_PAUSE : TIMER_RESUME;
	request->service = copy_text(json, "service");
	request->out = json_get_flag(json, "out");
	return request;
}

static bool read_prefixes(struct control_request *request, const json_t *list, GError **error)
{
	g_autofree struct prefix *prefixes = g_new(struct prefix, json_array_size(list));
	uint32_t count = 0;

	EACH_JSON(item, list)
		if (!prefix_parse(json_string_value(item) ?: "", &prefixes[count++], error))
			return false;
	request->prefixes = prefix_list_take(g_steal_pointer(&prefixes), count);
	return true;
}

static bool is_complete(const struct control_request *request, GError **error)
{
	bool names_backend = !strcmp(wire_names[request->kind].command, "backend") ||
			     request->kind == REQUEST_DRAINING;

	if (names_backend && !(request->pool && request->backend.address))
		return fail(error, "the request needs a pool and an address");
	return request->path || (request->kind != REQUEST_APPLY && request->kind != REQUEST_PLAN) ||
	       fail(error, "the request has no config");
}

struct control_request *control_request_from_json(const json_t *json, GBytes *body,
						  struct config_memo *memo, GError **error)
{
	const char *command = json_get_text(json, "command");
	enum request_kind kind = 0;

	while (kind < G_N_ELEMENTS(wire_names) &&
	       (g_strcmp0(wire_names[kind].command, command) ||
		g_strcmp0(wire_names[kind].action, json_get_text(json, "action"))))
		kind++;
	if (kind == G_N_ELEMENTS(wire_names))
		return fail_null(error,
				 "the running controller, version " RINGLB_VERSION
				 ", has no command \"%s\"; restart it",
				 command);

	g_autoptr(ControlRequest) request = read_members(kind, json);
	const char *quic_id = json_get_text(json, "quic_id");

	if (!is_complete(request, error) ||
	    (quic_id && !quic_id_parse(quic_id, &request->backend.quic_id, error)) ||
	    !read_prefixes(request, json_object_get(json, "prefixes"), error) ||
	    (request->path &&
	     !(request->config = config_parse_next(memo, request->path, body, error))))
		return nullptr;
	return g_steal_pointer(&request);
}
