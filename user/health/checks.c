#include "health/checks.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>

enum { QUOTED_BYTES = 60 };

static void append_bulk(GString *request, const char *text)
{
	if (text)
		g_string_append_printf(request, "$%zu\r\n%s\r\n", strlen(text), text);
}

static void ask_redis(const struct question *question, GString *request)
{
	const struct probe_plan *plan = question->plan;

	if (plan->password) {
		g_string_append(request, plan->user ? "*3\r\n" : "*2\r\n");
		append_bulk(request, "AUTH");
		append_bulk(request, plan->user);
		append_bulk(request, plan->password);
	}
	g_string_append(request, "*1\r\n$4\r\nPING\r\n");
}

static void ask_dns(const struct question *question, GString *request)
{
	const char *name = question->plan->health.target;
	HEADER header = { .id = htons(question->id), .rd = 1, .qdcount = htons(1) };
	gssize start = (gssize)request->len;
	static constexpr char question_end[] = { 0, 0, ns_t_a, 0, ns_c_in };

	g_string_append_len(request, (const char *)&header, sizeof(header));
	for (size_t length; (length = strcspn(name, ".")); name += length + (name[length] == '.')) {
		g_string_append_c(request, (char)length);
		g_string_append_len(request, name, (gssize)length);
	}
	g_string_append_len(request, question_end, sizeof(question_end));
	if (question->stream)
		g_string_insert_len(request, start,
				    (const char *)&(uint16_t){ htons(request->len - start) }, 2);
}

struct shown quote_answer(const char *text, size_t size)
{
	struct shown shown = { { 0 } };

	for (size_t i = 0; i < MIN(size, QUOTED_BYTES) && text[i] != '\r' && text[i] != '\n'; i++)
		shown.text[i] = g_ascii_isprint(text[i]) ? text[i] : '?';
	return shown;
}

static bool starts_with(const char *text, size_t size, const char *prefix)
{
	return size >= strlen(prefix) && !memcmp(text, prefix, strlen(prefix));
}

bool has_expected_text(const struct health *health, const char *text, size_t size)
{
	return !health->body || memmem(text, size, health->body, strlen(health->body));
}

enum probe_result refuse_text(const char *text, size_t size, GError **error)
{
	return REFUSE("the answer lacks the text in `body`; it starts \"%s\"",
		      quote_answer(text, size).text);
}

static void ask_udp(const struct question *question, GString *request)
{
	g_string_append(request, question->plan->health.send ?: "");
}

static enum probe_result judge_udp(const struct question *question, const char *answer, size_t size,
				   GError **error)
{
	return has_expected_text(&question->plan->health, answer, size)
		       ? PROBE_PASSED
		       : refuse_text(answer, size, error);
}

/* A server may quote the command that it refuses, so only a known error code is repeated. */
static enum probe_result refuse_auth(const char *answer, size_t size, GError **error)
{
	if (starts_with(answer, size, "-WRONGPASS"))
		return REFUSE("Redis refuses the password (WRONGPASS); check `user` and "
			      "`password_file`");
	if (starts_with(answer, size, "-DENIED"))
		return REFUSE("Redis is in protected mode; give it a password");
	return REFUSE("AUTH failed; is this Redis, and does it have a password?");
}

static enum probe_result judge_redis(const struct question *question, const char *answer,
				     size_t size, GError **error)
{
	static const char accepted[] = "+OK\r\n";
	bool logs_in = question->plan->password;

	if (logs_in && memchr(answer, '\n', size)) {
		if (!starts_with(answer, size, accepted))
			return refuse_auth(answer, size, error);
		answer += strlen(accepted);
		size -= strlen(accepted);
	}
	if (!memchr(answer, '\n', size))
		return PROBE_UNDECIDED;
	if (starts_with(answer, size, "+PONG\r") ||
	    (!logs_in && starts_with(answer, size, "-NOAUTH")))
		return PROBE_PASSED;
	if (answer[0] == '-')
		return REFUSE("Redis says %s", quote_answer(answer + 1, size - 1).text);
	return REFUSE("the answer is not Redis's: \"%s\"", quote_answer(answer, size).text);
}

static enum probe_result judge_dns(const struct question *question, const char *answer, size_t size,
				   GError **error)
{
	static const char *const codes[] = { [ns_r_formerr] = "FORMERR",
					     [ns_r_servfail] = "SERVFAIL",
					     [ns_r_notimpl] = "NOTIMP",
					     [ns_r_refused] = "REFUSED" };
	size_t start = question->stream ? 2 : 0;
	HEADER header = { 0 };

	if (size >= start + sizeof(header))
		memcpy(&header, answer + start, sizeof(header));
	else if (question->stream)
		return PROBE_UNDECIDED;
	if (!header.qr || ntohs(header.id) != question->id)
		return REFUSE("the answer is not DNS");
	if (header.rcode == ns_r_noerror || header.rcode == ns_r_nxdomain)
		return PROBE_PASSED;
	if (header.rcode >= G_N_ELEMENTS(codes))
		return REFUSE("DNS error %u for %s", header.rcode, question->plan->health.target);
	return REFUSE("DNS %s for %s", codes[header.rcode], question->plan->health.target);
}

const struct check_type check_types[] = {
	[HEALTH_TCP] = { 0 },
	[HEALTH_HTTP] = { ask_http, judge_http, .reads_to_end = true },
	[HEALTH_DNS] = { ask_dns, judge_dns, OVER_SERVICES_PROTOCOL, .has_id = true },
	[HEALTH_REDIS] = { ask_redis, judge_redis },
	[HEALTH_HTTPS] = { ask_http, judge_http, .reads_to_end = true },
	[HEALTH_UDP] = { ask_udp, judge_udp, OVER_UDP },
	[HEALTH_COMMAND] = { .protocol = OVER_NOTHING },
};

uint8_t check_protocol(enum health_kind kind, uint8_t served)
{
	if (check_types[kind].protocol == OVER_SERVICES_PROTOCOL)
		return served;
	return check_types[kind].protocol == OVER_UDP ? IPPROTO_UDP : IPPROTO_TCP;
}
