/* The `http` and `https` checks. */
#include <http_parser.h>

#include "health/checks.h"

void ask_http(const struct question *question, GString *request)
{
	const struct health *health = &question->plan->health;
	struct shown address = show_endpoint(&question->to);

	if (question->to.port == (health->kind == HEALTH_HTTPS ? 443 : 80))
		*strrchr(address.text, ':') = '\0';
	g_string_append_printf(request,
			       "GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: ringlb/" RINGLB_VERSION
			       "\r\nConnection: close\r\n\r\n",
			       health->target, health->host ? health->host : address.text);
}

/* The parser stops when a callback returns true. */
struct http_reading {
	const struct health *health;
	unsigned status; /* of the answer that counts; 0 until it comes */
	GString *body;	 /* without the framing of chunks */
	bool complete;
};

/* Interim answers, such as 103 Early Hints, come before the one that counts. The headers are parsed
 * only if the body matters. */
static int on_status(http_parser *parser, const char *reason, size_t size)
{
	struct http_reading *reading = parser->data;

	if (parser->status_code / 100 == 1 &&
	    parser->status_code != HTTP_STATUS_SWITCHING_PROTOCOLS)
		return false;
	reading->status = parser->status_code;
	return !reading->health->body || !health_expects_status(reading->health, reading->status);
}

static int on_body(http_parser *parser, const char *data, size_t size)
{
	g_string_append_len(((struct http_reading *)parser->data)->body, data, (gssize)size);
	return false;
}

static int on_complete(http_parser *parser)
{
	struct http_reading *reading = parser->data;

	return reading->complete = reading->status;
}

enum probe_result judge_http(const struct question *question, const char *answer, size_t size,
			     GError **error)
{
	static const http_parser_settings settings = { .on_status = on_status,
						       .on_body = on_body,
						       .on_message_complete = on_complete };
	const struct health *health = &question->plan->health;
	g_autoptr(GString) body = g_string_new(nullptr);
	struct http_reading reading = { health, .body = body };
	http_parser parser = { .data = &reading };

	http_parser_init(&parser, HTTP_RESPONSE);
	if (size)
		http_parser_execute(&parser, &settings, answer, size);

	bool invalid = parser.http_errno;

	/* A body with no length ends with the connection. */
	if (question->ended)
		http_parser_execute(&parser, &settings, nullptr, 0);
	if (!reading.status)
		return invalid ? REFUSE("the answer is not HTTP: \"%s\"",
					quote_answer(answer, size).text)
			       : PROBE_UNDECIDED;
	if (!health_expects_status(health, reading.status))
		return REFUSE("HTTP %u", reading.status);
	if (has_expected_text(health, body->str, body->len))
		return PROBE_PASSED;
	if (reading.complete)
		return refuse_text(body->str, body->len, error);
	return invalid ? REFUSE("the answer is not valid HTTP: %s",
				http_errno_description(parser.http_errno))
		       : PROBE_UNDECIDED;
}
