#include "controller/requests.h"

#include "controller/detach.h"

static json_t *report_status(void *served)
{
	return controller_status(((struct served *)served)->controller);
}

/* Below this size, a fork would take longer than the report. */
static bool is_large(const struct controller *controller)
{
	enum { MOST_ROWS = 1000 };
	const struct config *config = controller->intent->config;

	return MAX(config->backend_count, controller->monitor->backends.limit) +
		       config->services->len >
	       MOST_ROWS;
}

static json_t *report_drain(struct controller *controller, const struct control_request *request,
			    GError **error)
{
	struct status_source source = controller_source(controller);
	struct endpoint at;

	if (!endpoint_parse(request->backend.address, &at, error))
		return nullptr;
	flow_gc_soon(controller->flow_gc);
	return drain_report(&source, request->pool, &at);
}

static json_t *detach(struct controller *controller, GError **error)
{
	json_t *result = detach_instance(controller->state_dir, controller->files, error);

	if (result) {
		controller->detached = true;
		event_base_loopbreak(controller->base);
	}
	return result;
}

static void reply_to_plan(const struct outcome *outcome, const GError *error, void *call)
{
	g_autoptr(json_t) result = outcome ? outcome_to_json(outcome, false) : nullptr;

	call_reply(result, error, call);
}

static void reply_to_change(const struct outcome *outcome, const GError *error, void *call)
{
	g_autoptr(json_t) result = outcome ? outcome_to_json(outcome, true) : nullptr;

	call_reply_at_once(result, error, call);
}

void serve_request(struct call *call, const json_t *json, GBytes *body, void *user)
{
	struct served *served = user;
	struct controller *controller = served->controller;
	g_autoptr(GError) error = nullptr;
	g_autoptr(ControlRequest) request =
		control_request_from_json(json, body, served->memo, &error);
	g_autoptr(json_t) result = nullptr;

	switch (request ? request->kind : REQUEST_KINDS) {
	case REQUEST_KINDS:
		break;
	case REQUEST_STATUS:
		if (is_large(controller)) {
			call_report(call, &(struct report_maker){ report_status,
								  controller->dataplane->maps,
								  MAP_COUNT });
			return;
		}
		result = controller_status(controller);
		break;
	case REQUEST_MIGRATIONS:
		result = migrations_report(controller->intent);
		break;
	case REQUEST_DRAINING:
		result = report_drain(controller, request, &error);
		break;
	case REQUEST_DETACH:
		result = detach(controller, &error);
		break;
	case REQUEST_PLAN:
		queue_plan(served->queue, g_steal_pointer(&request), reply_to_plan, call);
		return;
	default:
		queue_submit(served->queue, g_steal_pointer(&request), reply_to_change, call);
		return;
	}
	call_reply(result, error, call);
}
