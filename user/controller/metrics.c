#include "controller/metrics.h"

#include "base/metrics.h"
#include "report/metrics_page.h"
#include "report/status.h"

static void write_page(GString *page, void *context)
{
	const struct controller *controller = context;

	/* This process is about to end, which frees the report. */
	if (controller->swaps)
		metrics_page(page, status_report(controller));
}

bool metrics_open(struct controller *controller, const struct config *config, GError **error)
{
	const struct endpoint *at = &config->settings->metrics;
	struct metrics_port *ports = controller->metrics, *vacant = &ports[ports[0].server ? 1 : 0];
	const struct forked_writer writer = { write_page, controller->dataplane->maps, MAP_COUNT,
					      controller };

	for (size_t i = 0; i < G_N_ELEMENTS(controller->metrics); i++)
		if (ports[i].server && endpoint_same(&ports[i].at, at))
			return true;
	if (at->port)
		*vacant = (struct metrics_port){ *at, metrics_serve_forked(controller->base, at,
									   &writer, error) };
	return !at->port || vacant->server;
}

void metrics_prune(struct controller *controller, const struct config *config)
{
	for (size_t i = 0; i < G_N_ELEMENTS(controller->metrics); i++)
		if (!config ||
		    !endpoint_same(&controller->metrics[i].at, &config->settings->metrics))
			g_clear_pointer(&controller->metrics[i].server, metrics_server_free);
}
