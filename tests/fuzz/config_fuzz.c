/* A config is refused with a line number, or prints as text that reads back the same. */
#include "config/config.h"

static void check_round_trip(const struct config *config)
{
	g_autoptr(GBytes) text = config_print(config);
	g_autoptr(Config) again = config_parse("/again", g_bytes_get_data(text, nullptr),
					       g_bytes_get_size(text), nullptr);

	g_assert(again && again->digest == config->digest && again->points == config->points);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(GError) error = nullptr;
	g_autoptr(Config) config = config_parse("/f", (const char *)data, size, &error);

	g_assert(config ? !error
			: g_str_has_prefix(error->message, "/f:") &&
				  g_ascii_isdigit(error->message[3]));
	if (config)
		check_round_trip(config);
	for (guint i = 0; config && i < config->pools->len; i++) {
		const struct pool *pool = config->pools->pdata[i];
		const char *first = pool->backend_count ? pool->backends->address : "";
		g_autoptr(Config) edited =
			config_remove_backend(config, pool->name, first, nullptr);

		if (edited)
			check_round_trip(edited);
	}
	return 0;
}
