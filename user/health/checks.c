#include "health/checks.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>

enum { QUOTED_BYTES = 60 };

static void ask_http(const struct question *question, GString *request)
{
	const struct health *health = &question->plan->health;
	struct shown address = show_endpoint(&question->to);

	if (question->to.port == 80)
		*strrchr(address.text, ':') = '\0';
	g_string_printf(request,
			"GET %s HTTP/1.1\r\nHost: %s\r\nUser-Agent: ringlb/" RINGLB_VERSION
			"\r\nConnection: close\r\n\r\n",
			health->target, health->host ? health->host : address.text);
}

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
	static constexpr char question_end[] = { 0, 0, ns_t_a, 0, ns_c_in };

	g_string_append_len(request, (const char *)&header, sizeof(header));
	for (size_t length; (length = strcspn(name, ".")); name += length + (name[length] == '.')) {
		g_string_append_c(request, (char)length);
		g_string_append_len(request, name, (gssize)length);
	}
	g_string_append_len(request, question_end, sizeof(question_end));
	if (question->stream)
		g_string_prepend_len(request, (const char *)&(uint16_t){ htons(request->len) }, 2);
}

/* The start of the first line, safe to show. */
static struct shown quote(const char *text, size_t size)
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

#define REFUSE(...) (fail(error, __VA_ARGS__), PROBE_FAILED)

static enum probe_result judge_http(const struct question *question, const char *answer,
				    size_t size, GError **error)
{
	static const char form[] = "HTTP/1.# ###";
	const char *status = nullptr;

	/* Interim answers, such as 103 Early Hints, come before the one that counts. */
	do {
		const char *end = status ? memmem(answer, size, "\r\n\r\n", 4) : answer;

		if (!end)
			return PROBE_UNDECIDED;
		end += status ? 4 : 0;
		size -= end - answer;
		answer = end;
		for (size_t i = 0; i < MIN(size, strlen(form)); i++)
			if (form[i] == '#' ? !g_ascii_isdigit(answer[i]) : answer[i] != form[i])
				return REFUSE("the answer is not HTTP: \"%s\"",
					      quote(answer, size).text);
		if (size < strlen(form))
			return PROBE_UNDECIDED;
		status = answer + strlen(form) - 3;
	} while (*status == '1');
	return *status == '2' || *status == '3' ? PROBE_PASSED : REFUSE("HTTP %.3s", status);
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
		return REFUSE("Redis says %s", quote(answer + 1, size - 1).text);
	return REFUSE("the answer is not Redis's: \"%s\"", quote(answer, size).text);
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
	[HEALTH_DNS] = { ask_dns, judge_dns, .allows_udp = true },
	[HEALTH_REDIS] = { ask_redis, judge_redis },
};
