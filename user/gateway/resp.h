/* The Redis protocol: finding where requests and replies end, and writing them. Both scanners
 * resume where they stopped, so a message costs the same however it is cut into reads. */
#pragma once

#include <stdint.h>

#include "gateway/io/buffer.h"

enum { MAX_BULK = 512 << 20, MAX_REQUEST = 1 << 30, MAX_ARGUMENTS = 1 << 23, MAX_INLINE = 1 << 16 };
/* What Redis allows a client that has yet to log in. */
enum { GUARDED_ARGUMENTS = 10, GUARDED_BULK = 16384 };

enum scan_result { SCAN_PARTIAL, SCAN_WHOLE, SCAN_INVALID };

struct text {
	const char *data;
	size_t size;
};

#define NO_TEXT ((struct text){ 0 })
#define LITERAL(string) ((struct text){ string, sizeof(string) - 1 })

struct argument {
	uint32_t offset, size; /* of the value, within the request */
};

/* A request in canonical form, which a node is sure to read as the gateway did. */
struct redis_call {
	struct io_frame frame;
	uint32_t count; /* 0 for a request that gets no reply */
	const struct argument *arguments;
};

/* Zero at the start of each request. */
struct request_scan {
	size_t offset; /* of the first argument not yet seen whole */
	size_t needed; /* the request is at least this long */
	uint32_t seen, count;
};

/* Scratch space, which the call points into until the next request is read. */
struct request_parser {
	struct buffer arguments, rewritten;
	size_t inline_size; /* of the line that `rewritten` stands for */
	const char *problem;
};

enum scan_result request_read(struct request_parser *reader, struct request_scan *scan,
			      struct buffer *input, bool guarded, struct redis_call *call);
/* Takes the request that was just read out of the input. */
void request_consume(struct request_parser *reader, struct buffer *input, struct redis_call *call);
void request_parser_clear(struct request_parser *reader);

static inline struct text call_argument(const struct redis_call *call, uint32_t index)
{
	return (struct text){ call->frame.data + call->arguments[index].offset,
			      call->arguments[index].size };
}

/* Ignores case. */
bool text_is(struct text text, const char *word);
bool text_starts(struct text text, const char *prefix);
bool text_to_number(struct text text, uint64_t *number);

/* Zero at the start of each reply. */
struct reply_scan {
	size_t offset; /* may lie past the bytes at hand, within a bulk string */
	int64_t owed;  /* values still to come, less one */
};

/* On SCAN_WHOLE, scan->offset is the reply's size. */
enum scan_result reply_scan(struct reply_scan *scan, const char *data, size_t size);

/* A scalar, or the header of an aggregate. */
struct token {
	char type;
	int64_t number;	  /* an integer, a length or a count */
	struct text text; /* of a string or an error */
	struct text wire;
};

/* Takes the next token off a reply that was scanned whole. Its type is 0 at the end. */
struct token token_next(struct text *rest);
/* The size on the wire of the string or null that comes first. */
size_t value_size(struct text values);

static inline struct text frame_text(const struct io_frame *frame)
{
	return (struct text){ frame->data, frame->size };
}

static inline struct text buffer_text(const struct buffer *buffer)
{
	return (struct text){ buffer_data(buffer), buffer_size(buffer) };
}

static inline struct text bytes_text(GBytes *bytes)
{
	return (struct text){ g_bytes_get_data(bytes, nullptr), g_bytes_get_size(bytes) };
}

static inline bool is_error(struct text reply)
{
	return reply.size && (reply.data[0] == '-' || reply.data[0] == '!');
}

/* The node refuses nearly every command, for the time being. */
static inline bool is_busy(struct text reply)
{
	return text_starts(reply, "-BUSY ") || text_starts(reply, "-LOADING ");
}

/* It is not the command's fault. */
static inline bool is_unavailable(struct text reply)
{
	return is_busy(reply) || text_starts(reply, "-CLUSTERDOWN ") ||
	       text_starts(reply, "-MASTERDOWN ");
}

enum { MAX_HEADER = 24 };

/* Each writes a line such as "*3" or ":42", and returns its end. The first is a part of the second.
 */
char *write_long_header(char *at, char type, uint64_t number);

static inline char *write_header(char *at, char type, uint64_t number)
{
	if (number >= 10)
		return write_long_header(at, type, number);
	return mempcpy(at, (char[]){ type, (char)('0' + number), '\r', '\n' }, 4);
}

/* Writes the number as a string, in no more than twice MAX_HEADER. */
char *write_bulk_number(char *at, uint64_t number);
void put_header(struct buffer *out, char type, uint64_t number);
void put_bulk(struct buffer *out, struct text text);
void put_string(struct buffer *out, const char *string);
void put_null(struct buffer *out, bool resp3);
void put_map(struct buffer *out, uint32_t pairs, bool resp3);
void put_field(struct buffer *out, const char *name, const char *value);
void put_number_field(struct buffer *out, const char *name, uint64_t value);
/* Text for people: a verbatim string in RESP3. */
void put_report(struct buffer *out, const char *report, bool resp3);
/* The message starts with its code, such as ERR. Control characters are escaped. */
void put_error(struct buffer *out, const char *format, ...) G_GNUC_PRINTF(2, 3);

static inline void put_raw(struct buffer *out, const char *wire)
{
	buffer_append(out, wire, strlen(wire));
}
