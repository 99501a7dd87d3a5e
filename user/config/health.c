#include "config/health.h"

#include <glib.h>

const char *const health_names[] = { "default", "none",	 "tcp", "http",	   "dns",
				     "redis",	"https", "udp", "command", nullptr };

#define TEXTS_OF(health)                                                                           \
	{ &(health)->target, &(health)->host, &(health)->body,                                     \
	  &(health)->send,   &(health)->ca,   &(health)->command }

struct health health_copy(const struct health *health)
{
	struct health copy = *health;
	char **texts[] = TEXTS_OF(&copy);

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		*texts[i] = g_strdup(*texts[i]);
	return copy;
}

void health_clear(struct health *health)
{
	char **texts[] = TEXTS_OF(health);

	for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
		g_free(*texts[i]);
}

bool health_has_statuses(const struct health *health)
{
	for (size_t i = 0; i < G_N_ELEMENTS(health->statuses); i++)
		if (health->statuses[i])
			return true;
	return false;
}

bool health_expects_status(const struct health *health, unsigned status)
{
	if (!health_has_statuses(health))
		return status / 100 == 2 || status / 100 == 3;
	return status <= LAST_STATUS && health->statuses[status / 64] >> status % 64 & 1;
}
