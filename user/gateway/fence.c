#include "gateway/fence.h"

/* A token is the worker's secret and then a serial number. */
enum { SERIAL_SIZE = 12, TOKEN_SIZE = FENCE_SECRET_SIZE + SERIAL_SIZE };

#define ECHO_HEAD "*2\r\n$4\r\nECHO\r\n$32\r\n"
#define HELLO_HEAD "*3\r\n$5\r\nHELLO\r\n$1\r\n2\r\n$32\r\n"
G_STATIC_ASSERT(TOKEN_SIZE == 32);
G_STATIC_ASSERT(sizeof(struct part) + sizeof(HELLO_HEAD) + TOKEN_SIZE + 2 <= LONE_PART_SIZE);

static void send_fence(struct upstream *upstream, enum fencing kind)
{
	struct part *part = upstream_send(upstream, NO_TEXT, 1);
	char *wire = (char *)(part + 1);
	char *at = stpcpy(wire, kind == ECHO_FENCE ? ECHO_HEAD : HELLO_HEAD);
	uint64_t serial = ++upstream->worker->fence_serial;

	at = mempcpy(at, upstream->worker->fence_secret, FENCE_SECRET_SIZE);
	for (int i = 0; i < SERIAL_SIZE; i++, serial >>= 4)
		*at++ = "0123456789abcdef"[serial & 0xf];
	part->wire = (struct text){ wire, stpcpy(at, "\r\n") - wire };
	part->fencing = kind;
	upstream->fences++;
	upstream->hello_fences += kind == HELLO_FENCE;
}

void fence_add(struct upstream *upstream)
{
	struct login *login = upstream->login;

	upstream->last->fencing = FENCED;
	send_fence(upstream, login->echo == ECHO_ALLOWED ? ECHO_FENCE : HELLO_FENCE);
	if (login->echo == ECHO_UNTRIED) {
		send_fence(upstream, ECHO_FENCE);
		login->echo = ECHO_DENIED;
	}
}

void fence_defer(struct upstream *upstream)
{
	upstream->last->fencing = FENCED;
	upstream->fence_deferred = true;
	upstream->fences++;
}

static void cancel_deferral(struct upstream *upstream)
{
	upstream->fence_deferred = false;
	upstream->fences--;
}

void fence_catch_up(struct upstream *upstream)
{
	if (!upstream->fence_deferred)
		return;
	cancel_deferral(upstream);
	fence_add(upstream);
}

static const char *token_of(const struct part *fence)
{
	return fence->wire.data + fence->wire.size - TOKEN_SIZE - 2;
}

/* The first token in the input, or nullptr. A node that is busy or loading refuses ECHO, so after
 * an error a HELLO is sent, whose token is sure to come. */
static const char *find_token(struct upstream *upstream)
{
	struct text input = buffer_text(&upstream->input);
	const char *from = input.data + upstream->searched, *end = input.data + input.size;
	const char *token =
		memmem(from, end - from, upstream->worker->fence_secret, FENCE_SECRET_SIZE);

	if (token) {
		upstream->searched = token - input.data;
		return end - token >= TOKEN_SIZE ? token : nullptr;
	}
	if (!upstream->hello_fences && memmem(from, end - from, "\r\n-", 3)) {
		fence_catch_up(upstream);
		send_fence(upstream, HELLO_FENCE);
	}
	upstream->searched = input.size - MIN(input.size, FENCE_SECRET_SIZE);
	return nullptr;
}

/* Where the fence's own reply starts, given the place of its token. */
static size_t start_of_fence(struct text input, const char *token, enum fencing kind)
{
	if (kind == ECHO_FENCE)
		return MAX(token - input.data - (ptrdiff_t)strlen("$32\r\n"), 0);

	const char *newline = memrchr(input.data, '\n', token - input.data);

	return newline ? newline + 1 - input.data : 0;
}

/* Makes the first `size` bytes of the input one reply, and returns its size. */
static size_t mend(struct upstream *upstream, size_t size)
{
	char *data = buffer_data(&upstream->input);
	struct reply_scan scan = { 0 };
	struct buffer mended = { 0 };

	if (*data == '-') {
		for (char *at = data; at < data + size - 2; at++)
			if (*at == '\r' || *at == '\n')
				*at = ' ';
		return size;
	}
	if (reply_scan(&scan, data, size) == SCAN_WHOLE && scan.offset == size)
		return size;
	put_error(&mended,
		  "ERR the transaction ran, but a script in it raised an error with a line "
		  "break, which made the replies unreadable");

	size_t error_size = buffer_size(&mended);

	buffer_append(&mended, data + size, buffer_size(&upstream->input) - size);
	buffer_clear(&upstream->input);
	upstream->input = mended;
	upstream->searched = 0;
	return error_size;
}

static enum scan_result scan_plainly(struct upstream *upstream)
{
	return reply_scan(&upstream->scan, buffer_data(&upstream->input),
			  buffer_size(&upstream->input));
}

/* The node refused the ECHO, so the reply's end is unmarked. That is safe if the reply can hold no
 * error, or the node was in a state to refuse the command too. A script can feign that state, but
 * cannot hide the ECHO's NOPERM. Otherwise only closing the upstream is safe. */
static enum scan_result scan_unmarked(struct upstream *upstream)
{
	struct text input = buffer_text(&upstream->input);
	bool refused = (is_busy(input) || text_starts(input, "-NOAUTH")) &&
		       !memmem(input.data, upstream->searched, "\n-NOPERM", 8);

	if (refused || (!is_error(input) && *input.data != '*'))
		return scan_plainly(upstream);
	upstream->login->echo = ECHO_DENIED;
	return SCAN_INVALID;
}

static enum scan_result scan_deferred(struct upstream *upstream)
{
	if (is_error(buffer_text(&upstream->input))) {
		fence_catch_up(upstream);
		return SCAN_PARTIAL;
	}

	enum scan_result result = scan_plainly(upstream);

	if (result == SCAN_WHOLE)
		cancel_deferral(upstream);
	return result;
}

static enum scan_result scan_fenced(struct upstream *upstream)
{
	const struct part *fence = upstream->first->next;
	const char *token = find_token(upstream);

	if (!token)
		return SCAN_PARTIAL;
	if (memcmp(token, token_of(fence), TOKEN_SIZE))
		return scan_unmarked(upstream);

	size_t size = start_of_fence(buffer_text(&upstream->input), token, fence->fencing);

	if (!size)
		return SCAN_INVALID;
	upstream->scan.offset = mend(upstream, size);
	return SCAN_WHOLE;
}

static enum scan_result scan_fence(struct upstream *upstream)
{
	const struct part *fence = upstream->first;
	enum scan_result result = scan_plainly(upstream);
	struct text reply = { buffer_data(&upstream->input), upstream->scan.offset };

	if (result != SCAN_WHOLE)
		return result;

	bool repeated = memmem(reply.data, reply.size, token_of(fence), TOKEN_SIZE);

	upstream->fences--;
	if (fence->fencing == HELLO_FENCE) {
		upstream->hello_fences--;
		return repeated ? SCAN_WHOLE : SCAN_INVALID;
	}
	if (!is_error(reply)) {
		upstream->login->echo = ECHO_ALLOWED;
		return repeated ? SCAN_WHOLE : SCAN_INVALID;
	}
	upstream->login->echo = is_busy(reply) ? ECHO_UNTRIED : ECHO_DENIED;
	return SCAN_WHOLE;
}

enum scan_result fence_scan(struct upstream *upstream)
{
	const struct part *part = upstream->first;
	enum scan_result result;

	if (part->fencing == FENCED && part->replies == 1)
		result = part->next ? scan_fenced(upstream) : scan_deferred(upstream);
	else
		result = part->fencing > FENCED ? scan_fence(upstream) : scan_plainly(upstream);
	if (result != SCAN_WHOLE)
		return result;
	upstream->searched -= MIN(upstream->searched, upstream->scan.offset);
	/* What the node refused may have been a SCRIPT LOAD, which is always fenced. */
	if (upstream->scripts && is_busy(buffer_text(&upstream->input)))
		g_hash_table_remove_all(upstream->scripts);
	return result;
}
