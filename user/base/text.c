#include "base/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "xxh.h"

static const struct unit {
	const char *name;
	int64_t milliseconds;
} units[] = { { "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 } };

struct shown show(const char *format, ...)
{
	struct shown shown;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(shown.text, sizeof(shown.text), format, arguments);
	va_end(arguments);
	return shown;
}

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *out, GError **error)
{
	guint64 value;

	if (!g_ascii_string_to_unsigned(text, 10, least, most, &value, nullptr))
		return fail(error, "\"%.80s\" is not a whole number from %" PRIu64 " to %" PRIu64,
			    text, least, most);
	*out = value;
	return true;
}

/* Reads digits with an optional fraction. Returns what follows them, or nullptr. */
static const char *read_decimal(const char *text, double *value)
{
	size_t length = strspn(text, "0123456789.");
	g_autofree char *digits = g_strndup(text, length);
	char *end;

	*value = g_ascii_strtod(digits, &end);
	return length && !*end ? text + length : nullptr;
}

bool parse_percent(const char *text, double *fraction, GError **error)
{
	double percent;
	const char *rest = read_decimal(text, &percent);

	if (!rest || (*rest && strcmp(rest, "%") != 0) || percent > 100)
		return fail(error, "\"%.80s\" is not a percentage from 0 to 100", text);
	*fraction = percent / 100;
	return true;
}

static const char *read_unit(const char *text, int64_t *milliseconds)
{
	size_t length = 0;

	text += strspn(text, " ");
	while (g_ascii_isalpha(text[length]))
		length++;
	for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
		if (strlen(units[i].name) == length &&
		    !g_ascii_strncasecmp(text, units[i].name, length)) {
			*milliseconds = units[i].milliseconds;
			return text + length + strspn(text + length, " ");
		}
	}
	return nullptr;
}

bool parse_duration(const char *text, int64_t *milliseconds, GError **error)
{
	const char *rest = strcmp(text, "0") ? text : "0s";
	double total = 0;

	do {
		double count;
		int64_t unit;

		rest = read_decimal(rest, &count);
		rest = rest ? read_unit(rest, &unit) : nullptr;
		if (!rest)
			return fail(error,
				    "\"%.80s\" is not a duration; give a unit, as in 500ms, 30s, "
				    "15m or 1h30m",
				    text);
		total += count * (double)unit;
	} while (*rest);
	if (total > 365.0 * (double)units[0].milliseconds)
		return fail(error, "\"%.80s\" is longer than 365d", text);
	*milliseconds = total > 0 ? MAX(llround(total), 1) : 0;
	return true;
}

struct shown show_duration(int64_t milliseconds)
{
	struct shown shown = { "0s" };
	int used = 0;

	for (const struct unit *unit = units; milliseconds > 0; unit++) {
		if (milliseconds >= unit->milliseconds)
			used += snprintf(shown.text + used, sizeof(shown.text) - used,
					 "%" PRId64 "%s", milliseconds / unit->milliseconds,
					 unit->name);
		milliseconds %= unit->milliseconds;
	}
	return shown;
}

struct shown show_bytes(uint64_t bytes)
{
	g_autofree char *size = g_format_size_full(bytes, G_FORMAT_SIZE_IEC_UNITS);
	g_auto(GStrv) words = g_strsplit(size, "\u00a0", 2);
	return show("%s%s%s", words[0], words[1] ? " " : "", words[1] ? words[1] : "");
}

char *printable(const char *text, gssize length)
{
	const char *end = text + (length < 0 ? (gssize)strlen(text) : length);
	GString *out = g_string_sized_new(end - text);

	while (text < end) {
		gunichar c = g_utf8_get_char_validated(text, end - text);

		if (g_unichar_validate(c) && !g_unichar_iscntrl(c)) {
			g_string_append_unichar(out, c);
			text = g_utf8_next_char(text);
		} else {
			g_string_append_printf(out, "\\x%02x", (unsigned char)*text++);
		}
	}
	return g_string_free(out, false);
}

uint64_t name_hash(const char *name)
{
	return XXH64(name, strlen(name), 0) | 1;
}

char *put_number(char *text, uint64_t number)
{
	char *end = text + 1;

	for (uint64_t rest = number; rest >= 10; rest /= 10)
		end++;
	*end = '\0';
	for (char *digit = end; digit > text; number /= 10)
		*--digit = (char)('0' + number % 10);
	return end;
}
