#include "base/metrics.h"

static void append_escaped(GString *page, const char *text, const char *special)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);

	for (const char *at = valid; *at; at++) {
		if (strchr(special, *at))
			g_string_append_c(page, '\\');
		g_string_append_c(page, *at == '\n' ? 'n' : *at);
	}
}

void metric_family(GString *page, const char *name, const char *type, const char *help)
{
	g_string_append_printf(page, "# HELP %s ", name);
	append_escaped(page, help, "\\\n");
	g_string_append_printf(page, "\n# TYPE %s %s\n", name, type);
}

void metric_sample_with(GString *page, const char *name, double value, const char *const *labels)
{
	g_string_append(page, name);
	for (const char *const *label = labels; *label; label += 2) {
		g_string_append_c(page, label == labels ? '{' : ',');
		g_string_append(page, label[0]);
		g_string_append(page, "=\"");
		append_escaped(page, label[1], "\\\n\"");
		g_string_append_c(page, '"');
	}
	g_string_append(page, show("%s %.16g\n", *labels ? "}" : "", value).text);
}
