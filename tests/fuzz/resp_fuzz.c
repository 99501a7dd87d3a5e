/* Any bytes, cut into any reads, parse alike; and hiredis reads each request as the gateway does.
 */
#include "gateway/resp.h"
#include "redis/query.h"

static void check_against_hiredis(const struct redis_call *call)
{
	redisReader *reader = redisReaderCreate();
	g_autoptr(redisReply) reply = nullptr;

	redisReaderFeed(reader, call->frame.data, call->frame.size);
	g_assert_cmpint(redisReaderGetReply(reader, (void **)&reply), ==, REDIS_OK);
	g_assert_true(reply && reply->elements == call->count && reader->pos == reader->len);
	for (uint32_t i = 0; i < call->count; i++) {
		struct text argument = call_argument(call, i);

		g_assert_cmpmem(argument.data, argument.size, reply->element[i]->str,
				reply->element[i]->len);
	}
	redisReaderFree(reader);
}

/* Every request that was read, and then the problem if there was one. */
static GString *read_requests(struct text bytes, size_t step, bool guarded)
{
	GString *seen = g_string_new(nullptr);
	struct request_parser reader = { 0 };
	struct request_scan scan = { 0 };
	enum scan_result result = SCAN_PARTIAL;
	g_auto(Buffer) input = { 0 };
	struct redis_call call;

	for (size_t at = 0; at < bytes.size && result != SCAN_INVALID; at += step) {
		buffer_append(&input, bytes.data + at, MIN(step, bytes.size - at));
		while ((result = request_read(&reader, &scan, &input, guarded, &call)) ==
		       SCAN_WHOLE) {
			if (call.count)
				check_against_hiredis(&call);
			g_string_append_len(seen, call.frame.data, (gssize)call.frame.size);
			request_consume(&reader, &input, &call);
		}
		request_parser_clear(&reader);
	}
	return g_string_append(seen, result == SCAN_INVALID ? reader.problem : "");
}

/* The size of the first reply, 0 if it is partial, or -1 if it is invalid. */
static int64_t scan_reply(struct text bytes, size_t step)
{
	struct reply_scan scan = { 0 };

	for (size_t size = 0; size < bytes.size;) {
		size = MIN(size + step, bytes.size);

		enum scan_result result = reply_scan(&scan, bytes.data, size);

		if (result != SCAN_PARTIAL)
			return result == SCAN_WHOLE ? (int64_t)scan.offset : -1;
	}
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct text bytes = { (const char *)data, size };
	size_t step = 1 + size % 5;
	g_autoptr(GString) whole = read_requests(bytes, size, size % 2);
	g_autoptr(GString) cut = read_requests(bytes, step, size % 2);
	int64_t length = scan_reply(bytes, size);
	struct text reply = { bytes.data, MAX(length, 0) };

	g_assert_true(g_string_equal(whole, cut));
	g_assert_cmpint(length, ==, scan_reply(bytes, step));
	while (token_next(&reply).type)
		g_assert_cmpuint(reply.size, <=, length);
	g_assert_cmpuint(reply.size, ==, 0);
	return 0;
}
