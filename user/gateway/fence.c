#include "gateway/fence.h"

/* A token is the worker's secret and then a serial number. */
enum { SERIAL_SIZE = 12, TOKEN_SIZE = FENCE_SECRET_SIZE + SERIAL_SIZE };

#define ECHO_HEAD "*2\r\n$4\r\nECHO\r\n$32\r\n"
#define HELLO_HEAD "*3\r\n$5\r\nHELLO\r\n$1\r\n2\r\n$32\r\n"
G_STATIC_ASSERT(TOKEN_SIZE == 32);
G_STATIC_ASSERT(sizeof(struct part) + sizeof(HELLO_HEAD) + TOKEN_SIZE + 2 <= LONE_PART_SIZE);

static void send_fence(struct link *link, enum fencing kind)
{
	struct part *part = link_send(link, NO_TEXT, 1);
	char *wire = (char *)(part + 1);
	char *at = stpcpy(wire, kind == ECHO_FENCE ? ECHO_HEAD : HELLO_HEAD);
	uint64_t serial = ++link->worker->fence_serial;

	at = mempcpy(at, link->worker->fence_secret, FENCE_SECRET_SIZE);
	for (int i = 0; i < SERIAL_SIZE; i++, serial >>= 4)
		*at++ = "0123456789abcdef"[serial & 0xf];
	part->wire = (struct text){ wire, stpcpy(at, "\r\n") - wire };
	part->fencing = kind;
	link->fences++;
	link->hello_fences += kind == HELLO_FENCE;
}

void fence_add(struct link *link)
{
	struct login *login = link->login;

	link->last->fencing = FENCED;
	send_fence(link, login->echo == ECHO_ALLOWED ? ECHO_FENCE : HELLO_FENCE);
	if (login->echo == ECHO_UNTRIED) {
		send_fence(link, ECHO_FENCE);
		login->echo = ECHO_DENIED;
	}
}

void fence_defer(struct link *link)
{
	link->last->fencing = FENCED;
	link->fence_deferred = true;
	link->fences++;
}

static void cancel_deferral(struct link *link)
{
	link->fence_deferred = false;
	link->fences--;
}

void fence_catch_up(struct link *link)
{
	if (!link->fence_deferred)
		return;
	cancel_deferral(link);
	fence_add(link);
}

static const char *token_of(const struct part *fence)
{
	return fence->wire.data + fence->wire.size - TOKEN_SIZE - 2;
}

/* The first token in the input, or NULL. A node that is busy or loading refuses ECHO, so after an
 * error a HELLO is sent, whose token is sure to come. */
static const char *find_token(struct link *link)
{
	struct text input = buffer_text(&link->input);
	const char *from = input.data + link->searched, *end = input.data + input.size;
	const char *token = memmem(from, end - from, link->worker->fence_secret, FENCE_SECRET_SIZE);

	if (token) {
		link->searched = token - input.data;
		return end - token >= TOKEN_SIZE ? token : NULL;
	}
	if (!link->hello_fences && memmem(from, end - from, "\r\n-", 3)) {
		fence_catch_up(link);
		send_fence(link, HELLO_FENCE);
	}
	link->searched = input.size - MIN(input.size, FENCE_SECRET_SIZE);
	return NULL;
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
static size_t mend(struct link *link, size_t size)
{
	char *data = buffer_data(&link->input);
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

	buffer_append(&mended, data + size, buffer_size(&link->input) - size);
	buffer_clear(&link->input);
	link->input = mended;
	link->searched = 0;
	return error_size;
}

static enum scan_result scan_plainly(struct link *link)
{
	return reply_scan(&link->scan, buffer_data(&link->input), buffer_size(&link->input));
}

/* The node refused the ECHO, so the reply's end is unmarked. That is safe if the reply is no error,
 * or the node was in a state to refuse the command too. Otherwise the user has just lost the right
 * to ECHO, and only closing the link is safe. */
static enum scan_result scan_unmarked(struct link *link)
{
	struct text input = buffer_text(&link->input);

	if (!is_error(input) || is_busy(input) || text_starts(input, "-NOAUTH"))
		return scan_plainly(link);
	link->login->echo = ECHO_DENIED;
	return SCAN_INVALID;
}

static enum scan_result scan_deferred(struct link *link)
{
	if (is_error(buffer_text(&link->input))) {
		fence_catch_up(link);
		return SCAN_PARTIAL;
	}

	enum scan_result result = scan_plainly(link);

	if (result == SCAN_WHOLE)
		cancel_deferral(link);
	return result;
}

static enum scan_result scan_fenced(struct link *link)
{
	const struct part *fence = link->first->next;
	const char *token = find_token(link);

	if (!token)
		return SCAN_PARTIAL;
	if (memcmp(token, token_of(fence), TOKEN_SIZE))
		return scan_unmarked(link);

	size_t size = start_of_fence(buffer_text(&link->input), token, fence->fencing);

	if (!size)
		return SCAN_INVALID;
	link->scan.offset = mend(link, size);
	return SCAN_WHOLE;
}

static enum scan_result scan_fence(struct link *link)
{
	const struct part *fence = link->first;
	enum scan_result result = scan_plainly(link);
	struct text reply = { buffer_data(&link->input), link->scan.offset };

	if (result != SCAN_WHOLE)
		return result;

	bool repeated = memmem(reply.data, reply.size, token_of(fence), TOKEN_SIZE);

	link->fences--;
	if (fence->fencing == HELLO_FENCE) {
		link->hello_fences--;
		return repeated ? SCAN_WHOLE : SCAN_INVALID;
	}
	if (!is_error(reply)) {
		link->login->echo = ECHO_ALLOWED;
		return repeated ? SCAN_WHOLE : SCAN_INVALID;
	}
	link->login->echo = is_busy(reply) ? ECHO_UNTRIED : ECHO_DENIED;
	return SCAN_WHOLE;
}

enum scan_result fence_scan(struct link *link)
{
	const struct part *part = link->first;
	enum scan_result result;

	if (part->fencing == FENCED && part->replies == 1)
		result = part->next ? scan_fenced(link) : scan_deferred(link);
	else
		result = part->fencing > FENCED ? scan_fence(link) : scan_plainly(link);
	if (result == SCAN_WHOLE)
		link->searched -= MIN(link->searched, link->scan.offset);
	return result;
}
