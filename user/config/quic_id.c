#include "config/quic_id.h"

#include <stdio.h>

size_t parse_hex_bytes(const char *text, uint8_t *bytes, size_t room, GError **error)
{
	size_t digits = strspn(text, "0123456789abcdefABCDEF");

	if (text[digits] || !digits || digits % 2 || digits / 2 > room)
		return fail(error,
			    "\"%.80s\" is not 1 to %zu bytes in hex; give two digits a byte, as in "
			    "\"0a01\"",
			    text, room);
	for (size_t i = 0; i < digits / 2; i++)
		bytes[i] = g_ascii_xdigit_value(text[2 * i]) << 4 |
			   g_ascii_xdigit_value(text[2 * i + 1]);
	return digits / 2;
}

bool quic_id_parse(const char *text, struct quic_id *id, GError **error)
{
	*id = (struct quic_id){ 0 };
	id->length = parse_hex_bytes(text, id->bytes, sizeof(id->bytes), error);
	return id->length;
}

struct shown show_quic_id(const struct quic_id *id)
{
	struct shown shown = { "" };

	for (size_t i = 0; i < id->length; i++)
		snprintf(shown.text + 2 * i, 3, "%02x", id->bytes[i]);
	return shown;
}

bool quic_id_same(const struct quic_id *a, const struct quic_id *b)
{
	return !memcmp(a, b, sizeof(*a));
}

uint64_t quic_id_key(const struct quic_id *id)
{
	uint8_t padded[sizeof(uint64_t) + SERVER_ID_MOST] = { 0 };
	uint64_t first, last;

	memcpy(padded + sizeof(last), id->bytes, sizeof(id->bytes));
	memcpy(&first, id->bytes, sizeof(first));
	memcpy(&last, padded + id->length, sizeof(last));
	return id->length ? server_key(first, last, id->length) : 0;
}
