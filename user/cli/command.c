#include "cli/command.h"

#include <stdio.h>

#include "base/text.h"

struct common_options common;

int report_error(const GError *error)
{
	if (error->domain == G_OPTION_ERROR) {
		g_autofree char *text = printable(error->message, -1);

		fprintf(stderr, "ringlb: %s\nSee `%s --help`.\n", text, g_get_prgname());
		return EXIT_USAGE;
	}

	g_auto(GStrv) lines = g_strsplit(error->message, "\n", -1);

	for (char **line = lines; *line; line++) {
		g_autofree char *text = printable(*line, -1);

		fprintf(stderr, "%s%s\n", line == lines ? "ringlb: " : "  ", text);
	}
	return EXIT_FAILED;
}

bool fail_usage(GError **error, const char *format, ...)
{
	g_autofree char *message = FORMATTED(format);

	g_clear_error(error);
	g_set_error_literal(error, G_OPTION_ERROR, G_OPTION_ERROR_FAILED, message);
	return false;
}

json_t *with_failure(json_t *report, const GError *error)
{
	static const char *const words[] = { [-FAILURE_NO_CONTROLLER] = "no_controller",
					     [-FAILURE_TIMEOUT] = "timeout",
					     [-FAILURE_REFUSED] = "refused",
					     [-FAILURE_NEEDS_FORCE] = "refused",
					     [-FAILURE_ROLLED_BACK] = "rolled_back" };
	const char *word = error->domain == G_OPTION_ERROR ? "usage"
			   : error->code < 0		   ? words[-error->code]
							   : "failed";

	json_object_set_new(report, "error", json_text(error->message));
	json_object_set_new(report, "failure", json_string(word));
	if (error->code == FAILURE_REFUSED || error->code == FAILURE_NEEDS_FORCE) {
		json_object_set_new(report, "changed", json_false());
		json_object_set_new(report, "needs_force",
				    json_boolean(error->code == FAILURE_NEEDS_FORCE));
	}
	return report;
}

void print_json(json_t *value)
{
	g_autofree char *text =
		json_dumps(value, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));

	puts(text);
	json_decref(value);
}

bool print_result(json_t *result, void (*print)(const json_t *result))
{
	if (result && common.json)
		print_json(json_incref(result));
	else if (result)
		print(result);
	return result;
}

void say(const char *format, ...)
{
	g_autofree char *line = FORMATTED(format);
	g_autofree char *text = printable(line, -1);

	puts(text);
}

void say_each(const json_t *lines, const char *prefix)
{
	EACH_JSON(line, lines)
		say("%s%s", prefix, json_string_value(line));
}

char *joined(const json_t *list, const char *separator)
{
	GString *text = g_string_new(nullptr);

	EACH_JSON(item, list)
		g_string_append_printf(text, "%s%s", text->len ? separator : "",
				       json_string_value(item));
	return g_string_free(text, false);
}
