/* Small conveniences around jansson. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Loops like those of base/each.h: over an array's items, and over an object's keys or
 * members. The current key must not be deleted. */
#define EACH_JSON(item, array)                                                                     \
	EACH_INDEX(json_t, item, json_array_size(array), json_array_get(array, item##_index))
#define FIRST_KEY(object) json_object_iter_key(json_object_iter((json_t *)(object)))
#define NEXT_KEY(object, key)                                                                      \
	json_object_iter_key(                                                                      \
		json_object_iter_next((json_t *)(object), json_object_key_to_iter(key)))
#define EACH_KEY(key, object)                                                                      \
	for (const char *key = FIRST_KEY(object); key; key = NEXT_KEY(object, key))
#define EACH_MEMBER(key, value, object)                                                            \
	for (json_t * value, *key##_once = json_null(); key##_once; key##_once = nullptr)          \
		for (const char *key = FIRST_KEY(object);                                          \
		     key && (value = json_object_iter_value(json_object_key_to_iter(key)));        \
		     key = NEXT_KEY(object, key))

/* Appends what json_pack() makes of the other arguments. */
#define json_append(array, ...) json_array_append_new(array, json_pack(__VA_ARGS__))

/* A string, with any invalid UTF-8 replaced; JSON's null for nullptr. */
json_t *json_text(const char *text);
/* Sixteen hex digits, since many readers lose the low bits of a large number. */
json_t *json_hex(uint64_t value);
uint64_t json_hex_value(const json_t *json);

/* Members of an object. One that is missing, or of another type, reads as nullptr, 0 or false. */
const char *json_get_text(const json_t *object, const char *key);
double json_get_number(const json_t *object, const char *key);
bool json_get_flag(const json_t *object, const char *key);

/* Appends a formatted string to the array under that key, making the array if need be. */
void json_add_line(json_t *object, const char *key, const char *format, ...) G_GNUC_PRINTF(3, 4);
