#include "base/metrics.h"

static void append_escaped(GString *page, const char *text, const char *special)
{
	g_autofree char *mended =
		g_utf8_validate(text, -1, nullptr) ? nullptr : g_utf8_make_valid(text, -1);

	for (const char *at = mended ?: text; *at; at++) {
		size_t plain = strcspn(at, special);

		g_string_append_len(page, at, (gssize)plain);
		at += plain;
		if (!*at)
			break;
		g_string_append_c(page, '\\');
		g_string_append_c(page, *at == '\n' ? 'n' : *at);
	}
}

/* Most values are whole, and printf() takes far longer over a real number. */
static struct shown show_value(double value)
{
	struct shown shown;

	if (!(value >= 0 && value < 1e15) || value != (double)(uint64_t)value)
		return show("%.16g", value);
	put_number(shown.text, (uint64_t)value);
	return shown;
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
	g_string_append(page, *labels ? "} " : " ");
	g_string_append(page, show_value(value).text);
	g_string_append_c(page, '\n');
}
