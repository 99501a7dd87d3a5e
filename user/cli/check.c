#include <stdio.h>

#include "cli/command.h"
#include "config/config.h"

static gboolean print;

static const char *plural(unsigned count)
{
	return count == 1 ? "" : "s";
}

static void report(const char *path, const struct config *config)
{
	unsigned services = config->services->len, pools = config->pools->len;

	if (common.json) {
		print_json(json_pack("{sb si si si}", "valid", true, "services", services, "pools",
				     pools, "backends", config->backend_count));
	} else if (print) {
		g_autoptr(GBytes) text = config_print(config);

		fwrite(g_bytes_get_data(text, nullptr), 1, g_bytes_get_size(text), stdout);
	} else {
		say("%s is valid: %u service%s, %u pool%s, %u backend%s", path, services,
		    plural(services), pools, plural(pools), config->backend_count,
		    plural(config->backend_count));
	}
}

static bool run(char **arguments, GError **error)
{
	if (print && common.json)
		return fail_usage(error, "--print writes YAML; leave out --json");

	g_autoptr(Config) config = config_load(arguments[0], error);

	if (config) {
		report(arguments[0], config);
		return true;
	}
	if (common.json)
		print_json(with_failure(json_pack("{sb}", "valid", false), *error));
	return false;
}

COMMAND(check) = {
	.name = "check",
	.arguments = "CONFIG",
	.summary = "Validate a config file",
	.details =
		"Errors give the file, the line and the fix. Nothing on the host is looked at, so\n"
		"a config can be checked on any machine. A CONFIG of - is standard input.",
	.group = GROUP_RUN,
	.reports = true,
	.options =
		(const GOptionEntry[]){
			{ "print", 0, 0, G_OPTION_ARG_NONE, &print,
			  "Print the config as it was understood", nullptr },
			{ 0 },
		},
	.run = run,
};
