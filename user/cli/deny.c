#include "base/lines.h"
#include "cli/remote.h"
#include "state/saved.h"

static char *file;

/* Any other first argument names a service. */
static bool looks_like_prefix(const char *word)
{
	g_autofree char *address = g_strndup(word, strcspn(word, "/"));

	if (strchr(address, ':'))
		return !address[strspn(address, "0123456789abcdefABCDEF.:")];
	return strchr(address, '.') && !address[strspn(address, "0123456789.")];
}

static bool add_prefix(json_t *prefixes, const char *text, GError **error)
{
	struct prefix prefix;

	if (json_array_size(prefixes) == MAX_DENIED)
		return fail(error, "there are more than %d prefixes, which is the limit",
			    MAX_DENIED);
	return prefix_parse(text, &prefix, error) &&
	       !json_array_append_new(prefixes, json_string(text));
}

/* Published blocklists start their comments with either sign. */
static bool add_file(json_t *prefixes, GError **error)
{
	g_autoptr(Lines) lines = lines_open(file, error);

	while (lines && lines_fill(lines, error)) {
		while (lines_next(lines)) {
			g_autofree char *text = g_strndup(lines->text, lines->length);

			text[strcspn(text, "#;")] = '\0';
			if (*g_strstrip(text) && !add_prefix(prefixes, text, error))
				return fail_within(error, "%s:%" G_GUINT64_FORMAT ": ", lines->name,
						   lines->number);
		}
	}
	return !*error;
}

static bool change(const char *action, char **arguments, GError **error)
{
	const char *service = *arguments && !looks_like_prefix(*arguments) ? *arguments++ : nullptr;
	g_autoptr(json_t) prefixes = json_array();

	if (!*arguments && !file)
		return fail_usage(error, "give a prefix, as in `ringlb deny %s %s 192.0.2.0/24`",
				  action, service ? service : "www");
	for (; *arguments; arguments++)
		if (!add_prefix(prefixes, *arguments, error))
			return as_usage(error);
	if (file && !add_file(prefixes, error))
		return false;

	json_t *request = json_pack("{ss ss so sO so}", "command", "deny", "action", action,
				    "service", json_text(service), "prefixes", prefixes, "cause",
				    json_sprintf("deny %s", action));

	return report_change(ask_controller(request, error), nullptr, error);
}

static bool add(char **arguments, GError **error)
{
	return change("add", arguments, error);
}

static bool remove_prefixes(char **arguments, GError **error)
{
	return change("remove", arguments, error);
}

static json_t *service_json(const struct service *service)
{
	json_t *prefixes = json_array();

	EACH_OF(prefix, service->deny.items, service->deny.count)
		json_array_append_new(prefixes, json_string(show_prefix(prefix).text));
	return json_pack("{ss so}", "name", service->name, "deny", prefixes);
}

static void print_prefixes(const json_t *report)
{
	say_each(json_object_get(json_array_get(json_object_get(report, "services"), 0), "deny"),
		 "");
}

static void print_with_services(const json_t *report)
{
	EACH_JSON(service, json_object_get(report, "services"))
		EACH_JSON(prefix, json_object_get(service, "deny"))
			say("%s %s", json_string_value(prefix), json_get_text(service, "name"));
}

static bool list(char **arguments, GError **error)
{
	g_autoptr(Intent) intent = saved_load_config(common.state_dir, error);
	const struct service *only =
		intent && *arguments ? config_service(intent->config, *arguments, error) : nullptr;

	if (!intent || *error)
		return false;

	json_t *services = json_array();
	g_autoptr(json_t) report = json_pack("{so}", "services", services);

	EACH_SERVICE(service, intent->config)
		if (!only || service == only)
			json_array_append_new(services, service_json(service));
	return print_result(report, only ? print_prefixes : print_with_services);
}

static const GOptionEntry file_options[] = {
	{ "file", 0, 0, G_OPTION_ARG_FILENAME, &file,
	  "Read prefixes from this file, one a line; - is standard input", "PATH" },
	{ 0 },
};

COMMAND(add_command) = {
	.name = "deny add",
	.arguments = "[SERVICE] PREFIX...",
	.summary = "Drop every packet from these sources",
	.details = "It changes the `deny` of that service, or of every one. Like `backend add`, it "
		   "outlasts restarts, but not the `apply` of a file that lacks it.",
	.group = GROUP_CHANGE,
	.reports = true,
	.options = file_options,
	.run = add,
};

COMMAND(remove_command) = {
	.name = "deny remove",
	.arguments = "[SERVICE] PREFIX...",
	.summary = "Stop denying these sources",
	.details = "It changes the `deny` of that service, or of every one.",
	.group = GROUP_CHANGE,
	.reports = true,
	.options = file_options,
	.run = remove_prefixes,
};

COMMAND(list_command) = {
	.name = "deny list",
	.arguments = "[SERVICE]",
	.summary = "List the denied prefixes",
	.details = "Without a service, each is followed by the name of its own. It needs no "
		   "controller.",
	.group = GROUP_CHANGE,
	.reports = true,
	.run = list,
};
