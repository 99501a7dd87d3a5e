/* A backend's `quic_id`: the server ID that it puts into its QUIC connection IDs. */
#pragma once

#include "base/text.h"
#include "quic.h"

struct quic_id {
	uint8_t bytes[SERVER_ID_MOST]; /* zero past its length */
	uint8_t length;		       /* 0: there is none */
};

bool quic_id_parse(const char *text, struct quic_id *id, GError **error);
struct shown show_quic_id(const struct quic_id *id);
bool quic_id_same(const struct quic_id *a, const struct quic_id *b);
/* What stands for it in the table of include/quic.h. */
uint64_t quic_id_key(const struct quic_id *id);

/* Reads from one to `room` bytes, written as hex digits. Returns how many, or 0 and an error. */
size_t parse_hex_bytes(const char *text, uint8_t *bytes, size_t room, GError **error);
