#include "gateway/resp.h"

#include <hiredis/sds.h>

#include "address.h"
#include "base/text.h"

enum { MAX_DIGITS = 18, MAX_ERROR = 1024 };

/* Reads digits and CRLF, as strictly as Redis does: no sign, and no zero in front. */
static enum scan_result read_any_length(const char **cursor, const char *end, uint64_t *length)
{
	const char *first = *cursor, *at = first;
	uint64_t value = 0;

	while (at < end && (unsigned char)(*at - '0') < 10 && at - first < MAX_DIGITS)
		value = value * 10 + (*at++ - '0');
	if (end - at < 2)
		return SCAN_PARTIAL;
	if (memcmp(at, "\r\n", 2) || at == first || (*first == '0' && at - first > 1))
		return SCAN_INVALID;
	*cursor = at + 2;
	*length = value;
	return SCAN_WHOLE;
}

/* Nearly every length has one digit or two. False for any other. */
INLINE bool read_short_length(const char **cursor, const char *end, uint64_t *length)
{
	const char *at = *cursor;

	if (end - at < 4)
		return false;

	uint8_t first = at[0] - '0', second = at[1] - '0';

	if (first < 10 && !memcmp(at + 1, "\r\n", 2)) {
		*length = first;
		*cursor = at + 3;
		return true;
	}
	if (first && first < 10 && second < 10 && !memcmp(at + 2, "\r\n", 2)) {
		*length = first * 10 + second;
		*cursor = at + 4;
		return true;
	}
	return false;
}

INLINE enum scan_result read_length(const char **cursor, const char *end, uint64_t *length)
{
	return read_short_length(cursor, end, length) ? SCAN_WHOLE
						      : read_any_length(cursor, end, length);
}

static enum scan_result refuse(struct request_parser *reader, const char *problem)
{
	reader->problem = problem;
	return SCAN_INVALID;
}

static enum scan_result scan_count(struct request_parser *reader, struct request_scan *scan,
				   struct text input, bool guarded)
{
	bool negative = input.size > 1 && input.data[1] == '-';
	const char *at = input.data + 1 + negative;
	uint64_t count = 0;
	enum scan_result result = read_length(&at, input.data + input.size, &count);

	if (result == SCAN_PARTIAL)
		return result;
	if (result == SCAN_INVALID || (negative ? !count : count > INT32_MAX))
		return refuse(reader, "invalid multibulk length");
	if (guarded && !negative && count > GUARDED_ARGUMENTS)
		return refuse(reader, "unauthenticated multibulk length");
	scan->count = negative ? 0 : count;
	scan->offset = at - input.data;
	return SCAN_WHOLE;
}

/* Notes the arguments that it passes. Memory follows the bytes at hand, never the stated count. */
static enum scan_result scan_arguments(struct request_parser *reader, struct request_scan *scan,
				       struct text input, bool guarded)
{
	const char *at = input.data + scan->offset, *end = input.data + input.size;

	reader->arguments.end = 0;
	for (; scan->seen < scan->count; scan->seen++, scan->offset = at - input.data) {
		uint64_t length = 0;

		if (at == end)
			return SCAN_PARTIAL;
		if (*at++ != '$')
			return refuse(reader, "expected '$'");

		enum scan_result result = read_length(&at, end, &length);

		if (result == SCAN_PARTIAL)
			return result;
		if (result == SCAN_INVALID || length > MAX_BULK)
			return refuse(reader, "invalid bulk length");
		if (guarded && length > GUARDED_BULK)
			return refuse(reader, "unauthenticated bulk length");
		scan->needed = at - input.data + length + 2;
		if (scan->needed > MAX_REQUEST || scan->seen == MAX_ARGUMENTS)
			return refuse(reader, "a request may have 1 GiB and 8,388,608 arguments");
		if (scan->needed > input.size)
			return SCAN_PARTIAL;
		if (memcmp(at + length, "\r\n", 2))
			return refuse(reader, "expected CRLF after a bulk string");
		*(struct argument *)buffer_extend(&reader->arguments, sizeof(struct argument)) =
			(struct argument){ at - input.data, length };
		at += length + 2;
	}
	return SCAN_WHOLE;
}

static enum scan_result scan_multibulk(struct request_parser *reader, struct request_scan *scan,
				       struct text input, bool guarded)
{
	struct request_scan local = *scan; /* so that it can stay in registers */
	enum scan_result result =
		local.offset ? SCAN_WHOLE : scan_count(reader, &local, input, guarded);

	if (result == SCAN_WHOLE)
		result = scan_arguments(reader, &local, input, guarded);
	*scan = local;
	return result;
}

static enum scan_result read_multibulk(struct request_parser *reader, struct request_scan *scan,
				       struct buffer *input, bool guarded, struct redis_call *call)
{
	bool resumed = scan->seen;
	enum scan_result result = scan_multibulk(reader, scan, buffer_text(input), guarded);

	/* Other clients have used the reader since the first arguments were noted. */
	if (result == SCAN_WHOLE && resumed) {
		*scan = (struct request_scan){ 0 };
		result = scan_multibulk(reader, scan, buffer_text(input), guarded);
	}
	*call = (struct redis_call){ { buffer_data(input), scan->offset, input },
				     scan->count,
				     (const struct argument *)reader->arguments.block };
	return result;
}

static bool rewrite_line(struct buffer *out, struct text line)
{
	g_autofree char *string = g_strndup(line.data, line.size);
	int count;
	sds *words = strlen(string) == line.size ? sdssplitargs(string, &count) : nullptr;

	if (!words)
		return false;
	buffer_clear(out);
	put_header(out, '*', count);
	for (int i = 0; i < count; i++)
		put_bulk(out, (struct text){ words[i], sdslen(words[i]) });
	sdsfreesplitres(words, count);
	return true;
}

static enum scan_result read_inline(struct request_parser *reader, struct request_scan *scan,
				    struct buffer *input, struct redis_call *call)
{
	const char *line = buffer_data(input);
	size_t size = MIN(buffer_size(input), MAX_INLINE + 1);
	const char *end = memchr(line + scan->offset, '\n', size - scan->offset);

	scan->offset = size;
	if (!end)
		return size > MAX_INLINE ? refuse(reader, "too big inline request") : SCAN_PARTIAL;
	if (!rewrite_line(&reader->rewritten, (struct text){ line, end - line }))
		return refuse(reader, "unbalanced quotes in request");
	reader->inline_size = end + 1 - line;
	return read_multibulk(reader, &(struct request_scan){ 0 }, &reader->rewritten, false, call);
}

enum scan_result request_read(struct request_parser *reader, struct request_scan *scan,
			      struct buffer *input, bool guarded, struct redis_call *call)
{
	if (!buffer_size(input))
		return SCAN_PARTIAL;
	reader->inline_size = 0;

	enum scan_result result = *buffer_data(input) == '*'
					  ? read_multibulk(reader, scan, input, guarded, call)
					  : read_inline(reader, scan, input, call);

	if (result != SCAN_PARTIAL)
		*scan = (struct request_scan){ 0 };
	return result;
}

void request_consume(struct request_parser *reader, struct buffer *input, struct redis_call *call)
{
	if (reader->inline_size)
		buffer_consume(input, reader->inline_size);
	else
		frame_finish(&call->frame);
}

void request_parser_clear(struct request_parser *reader)
{
	buffer_clear(&reader->arguments);
	buffer_clear(&reader->rewritten);
}

bool text_is(struct text text, const char *word)
{
	return text.size == strlen(word) && !g_ascii_strncasecmp(text.data, word, text.size);
}

bool text_starts(struct text text, const char *prefix)
{
	return text.size >= strlen(prefix) && !memcmp(text.data, prefix, strlen(prefix));
}

bool text_to_number(struct text text, uint64_t *number)
{
	*number = 0;
	for (size_t i = 0; i < text.size; i++)
		if (!g_ascii_isdigit(text.data[i]) || !g_uint64_checked_mul(number, *number, 10) ||
		    !g_uint64_checked_add(number, *number, text.data[i] - '0'))
			return false;
	return text.size;
}

enum shape { SHAPE_INVALID, SHAPE_LINE, SHAPE_BULK, SHAPE_LIST, SHAPE_MAP, SHAPE_ATTRIBUTES };

static const uint8_t shapes[256] = {
	['+'] = SHAPE_LINE, ['-'] = SHAPE_LINE, [':'] = SHAPE_LINE,	  ['_'] = SHAPE_LINE,
	[','] = SHAPE_LINE, ['#'] = SHAPE_LINE, ['('] = SHAPE_LINE,	  ['$'] = SHAPE_BULK,
	['='] = SHAPE_BULK, ['!'] = SHAPE_BULK, ['*'] = SHAPE_LIST,	  ['~'] = SHAPE_LIST,
	['>'] = SHAPE_LIST, ['%'] = SHAPE_MAP,	['|'] = SHAPE_ATTRIBUTES,
};

/* Moves past a token's first line. A null has a length of -1, and a plain line one of 0. */
INLINE enum scan_result read_head(const char **cursor, const char *end, int64_t *length)
{
	enum shape shape = shapes[(uint8_t)**cursor];
	const char *at = *cursor + 1;
	bool null = at < end && *at == '-';
	uint64_t value = 0;

	if (shape == SHAPE_INVALID)
		return SCAN_INVALID;
	if (shape == SHAPE_LINE) {
		const char *newline = memchr(at, '\n', end - at);

		if (!newline)
			return SCAN_PARTIAL;
		*cursor = newline + 1;
		*length = 0;
		return newline[-1] == '\r' ? SCAN_WHOLE : SCAN_INVALID;
	}
	*cursor = at + null;

	enum scan_result result = read_length(cursor, end, &value);

	*length = null ? -1 : (int64_t)value;
	return value >> 40 ? SCAN_INVALID : result;
}

/* Moves past the first line of a string or a list, which most of a batch's replies consist of.
 * False for anything else, such as a null, which is left to read_head(). */
INLINE bool read_usual_head(const char **cursor, const char *end, char type, uint64_t *length)
{
	const char *at = *cursor + 1;

	if (**cursor != type || !read_short_length(&at, end, length))
		return false;
	*cursor = at;
	return true;
}

G_GNUC_NO_INLINE static enum scan_result scan_token(struct reply_scan *scan, const char *data,
						    size_t size)
{
	const char *at = data + scan->offset;
	enum shape shape = shapes[(uint8_t)*at];
	int64_t length;
	enum scan_result result = read_head(&at, data + size, &length);

	if (result != SCAN_WHOLE)
		return result;
	scan->offset = at - data;
	scan->owed--;
	if (length < 0)
		return SCAN_WHOLE;
	if (shape == SHAPE_BULK)
		scan->offset += length + 2;
	else if (shape == SHAPE_LIST)
		scan->owed += length;
	else
		scan->owed += 2 * length + (shape == SHAPE_ATTRIBUTES);
	return SCAN_WHOLE;
}

enum scan_result reply_scan(struct reply_scan *scan, const char *data, size_t size)
{
	while (scan->owed >= 0 && scan->offset < size) {
		const char *at = data + scan->offset;
		enum scan_result result;
		uint64_t length;

		if (read_usual_head(&at, data + size, '$', &length))
			*scan = (struct reply_scan){ at - data + length + 2, scan->owed - 1 };
		else if (read_usual_head(&at, data + size, '*', &length))
			*scan = (struct reply_scan){ at - data, scan->owed - 1 + (int64_t)length };
		else if ((result = scan_token(scan, data, size)) != SCAN_WHOLE)
			return result;
	}
	return scan->owed < 0 && scan->offset <= size ? SCAN_WHOLE : SCAN_PARTIAL;
}

size_t value_size(struct text values)
{
	const char *at = values.data;
	struct reply_scan scan = { 0 };
	uint64_t length;

	if (!values.size)
		return 0;
	if (read_usual_head(&at, at + values.size, '$', &length))
		return at - values.data + length + 2;
	scan_token(&scan, values.data, values.size);
	return scan.offset;
}

struct token token_next(struct text *rest)
{
	struct token token = { 0 };
	const char *at = rest->data;

	if (!rest->size || read_head(&at, at + rest->size, &token.number) != SCAN_WHOLE)
		return token;
	token.type = *rest->data;
	if (shapes[(uint8_t)token.type] == SHAPE_LINE) {
		token.text = (struct text){ rest->data + 1, at - rest->data - 3 };
		if (token.type == ':')
			token.number = g_ascii_strtoll(token.text.data, nullptr, 10);
	} else if (shapes[(uint8_t)token.type] == SHAPE_BULK && token.number >= 0) {
		token.text = (struct text){ at, token.number };
		at += token.number + 2;
	}
	token.wire = (struct text){ rest->data, at - rest->data };
	*rest = (struct text){ at, rest->size - token.wire.size };
	return token;
}

char *write_long_header(char *at, char type, uint64_t number)
{
	char *end = at + 2;

	for (uint64_t rest = number; rest >= 10; rest /= 10)
		end++;
	*at = type;
	for (char *digit = end - 1; digit > at; digit--, number /= 10)
		*digit = (char)('0' + number % 10);
	end[0] = '\r';
	end[1] = '\n';
	return end + 2;
}

char *write_bulk_number(char *at, uint64_t number)
{
	char line[MAX_HEADER];
	size_t size = write_header(line, ':', number) - line - 1;

	return mempcpy(write_header(at, '$', size - 2), line + 1, size);
}

void put_header(struct buffer *out, char type, uint64_t number)
{
	const char *end = write_header(buffer_reserve(out, MAX_HEADER), type, number);

	out->end = end - out->block;
}

void put_bulk(struct buffer *out, struct text text)
{
	put_header(out, '$', text.size);
	buffer_append(out, text.data, text.size);
	put_raw(out, "\r\n");
}

void put_string(struct buffer *out, const char *string)
{
	put_bulk(out, (struct text){ string, strlen(string) });
}

void put_null(struct buffer *out, bool resp3)
{
	put_raw(out, resp3 ? "_\r\n" : "$-1\r\n");
}

void put_map(struct buffer *out, uint32_t pairs, bool resp3)
{
	put_header(out, resp3 ? '%' : '*', resp3 ? pairs : 2 * pairs);
}

void put_report(struct buffer *out, const char *report, bool resp3)
{
	const char *format = resp3 ? "txt:" : "";

	put_header(out, resp3 ? '=' : '$', strlen(format) + strlen(report));
	put_raw(out, format);
	put_raw(out, report);
	put_raw(out, "\r\n");
}

void put_error(struct buffer *out, const char *format, ...)
{
	char message[MAX_ERROR];
	va_list arguments;

	va_start(arguments, format);
	g_vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	g_autofree char *line = printable(message, -1);

	put_raw(out, "-");
	put_raw(out, line);
	put_raw(out, "\r\n");
}

void put_field(struct buffer *out, const char *name, const char *value)
{
	put_string(out, name);
	put_string(out, value);
}

void put_number_field(struct buffer *out, const char *name, uint64_t value)
{
	put_string(out, name);
	put_header(out, ':', value);
}
