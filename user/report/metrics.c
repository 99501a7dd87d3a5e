#include "report/metrics.h"

bool metrics_open(struct metrics_ports *ports, const struct config *config, GError **error)
{
	const struct endpoint *at = &config->settings->metrics;
	size_t vacant = ports->open[0].server ? 1 : 0;

	for (size_t i = 0; i < G_N_ELEMENTS(ports->open); i++)
		if (ports->open[i].server && endpoint_same(&ports->open[i].at, at))
			return true;
	if (!at->port)
		return true;
	ports->open[vacant].at = *at;
	ports->open[vacant].server = metrics_serve_forked(ports->base, at, &ports->writer, error);
	return ports->open[vacant].server;
}

void metrics_prune(struct metrics_ports *ports, const struct config *config)
{
	for (size_t i = 0; i < G_N_ELEMENTS(ports->open); i++)
		if (!config || !endpoint_same(&ports->open[i].at, &config->settings->metrics))
			g_clear_pointer(&ports->open[i].server, metrics_server_free);
}
