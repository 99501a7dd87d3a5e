#include "base/json.h"

#include <inttypes.h>

json_t *json_text(const char *text)
{
	if (!text)
		return json_null();

	json_t *string = json_string(text);
	g_autofree char *valid = string ? nullptr : g_utf8_make_valid(text, -1);

	return string ? string : json_string(valid);
}

json_t *json_hex(uint64_t value)
{
	return json_sprintf("%016" PRIx64, value);
}

uint64_t json_hex_value(const json_t *json)
{
	return json_is_string(json) ? g_ascii_strtoull(json_string_value(json), nullptr, 16) : 0;
}

const char *json_get_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

double json_get_number(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

bool json_get_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

void json_add_line(json_t *object, const char *key, const char *format, ...)
{
	g_autofree char *line = FORMATTED(format);

	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_array());
	json_array_append_new(json_object_get(object, key), json_text(line));
}
