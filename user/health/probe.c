#include "health/probe.h"

enum { FIRST_PAUSE = 200000, UNSENT_PAUSE = 10000, BUSY_PAUSE = 20000, STALL = 50000 };
enum { MOST_RECEIVED = 1 << 20, TLS_RECORD_BYTES = 16 << 10 };

/* Version 2 with the command LOCAL, which the PROXY protocol sets aside for health checks. */
static const char proxy_header[16] = "\r\n\r\n\0\r\nQUIT\n\x20";

static const struct check_type *type_of(const struct probe *probe)
{
	return &check_types[probe_path_kind(probe->question.plan, probe->path)];
}

static bool uses_tls(const struct probe *probe)
{
	return probe->question.plan->tls && !probe->path->tests_return;
}

/* Sends, and sets the time to send again. */
static void transmit(struct probe *probe)
{
	g_clear_error(&probe->error);

	bool sent = probe->transport->send(probe, &probe->error);

	/* A next hop that is being resolved is ready within moments. */
	probe->pause = probe->pause ? probe->pause * 2
				    : MIN(sent ? FIRST_PAUSE : UNSENT_PAUSE,
					  probe->question.plan->health.timeout * 1000 / 4);
	probe->wake = MIN(g_get_monotonic_time() + probe->pause, probe->deadline);
}

static bool choose_addresses(struct probe *probe)
{
	const struct probe_path *path = probe->path;
	struct question *question = &probe->question;

	question->to = path->direct ? probe->backend : path->to;

	uint16_t traffic_port = question->to.port ?: path->to.port;

	question->to.port = question->plan->health.port ?: traffic_port;
	if (type_of(probe)->protocol == OVER_NOTHING)
		return true;
	/* A TCP check sends nothing, since the server never sees its connection. */
	if (path->proxy_protocol && question->stream && type_of(probe)->ask &&
	    question->to.port == traffic_port)
		g_string_append_len(probe->output, proxy_header, sizeof(proxy_header));
	if (!question->to.port)
		return fail(&probe->error, "there is no port to probe; set `port` under `health`");
	return probe->context->hooks.source(probe->target, path, &probe->source, &probe->error);
}

static void ask(struct probe *probe)
{
	g_autoptr(GString) request = probe->tls ? g_string_new(nullptr) : nullptr;

	probe->asked = true;
	if (type_of(probe)->ask)
		type_of(probe)->ask(&probe->question, request ?: probe->output);
	if (request)
		tls_write(probe->tls, request->str, request->len);
}

static void add_output(const void *data, size_t size, void *probe)
{
	g_string_append_len(((struct probe *)probe)->output, data, (gssize)size);
}

/* The certificate must be for the check's `host`, or else for the address probed. A Redis node's
 * may be for either. */
static void start_tls(struct probe *probe)
{
	const struct probe_plan *plan = probe->question.plan;
	const char *host = plan->health.host;
	struct endpoint at = probe->question.to;
	struct shown address = show_address(&at.address);
	g_autofree char *name = host && !endpoint_parse(host, &at, nullptr)
					? g_strndup(host, strcspn(host, ":"))
					: g_strdup(show_address(&at.address).text);

	probe->tls = tls_link_new(
		plan->tls,
		(const char *[]){
			name, host && plan->health.kind == HEALTH_REDIS ? address.text : nullptr,
			nullptr },
		add_output, probe);
	tls_start(probe->tls);
}

static const struct transport *choose_transport(const struct probe *probe)
{
	if (type_of(probe)->protocol == OVER_NOTHING)
		return &command_transport;
	return probe->source.raw ? &raw_transport : &socket_transport;
}

static void start(struct probe *probe, int64_t now)
{
	const struct probe_plan *plan = probe->question.plan;

	probe->question.stream = check_protocol(probe_path_kind(plan, probe->path),
						probe->path->protocol) != IPPROTO_UDP;
	probe->question.ended = false;
	probe->question.id = g_random_int();
	probe->output = g_string_new(nullptr);
	probe->answer = g_string_new(nullptr);
	probe->started = now;
	probe->deadline = now + plan->health.timeout * 1000;
	if (choose_addresses(probe) &&
	    (!uses_tls(probe) || tls_context_refresh(plan->tls, &probe->error))) {
		if (!uses_tls(probe))
			ask(probe);
		probe->transport = choose_transport(probe);
		if (probe->transport->open(probe, &probe->error)) {
			transmit(probe);
			return;
		}
		probe->transport = nullptr;
	}
	if (probe->error) {
		probe->result = PROBE_FAILED;
		probe->over = true;
		return;
	}
	probe_close(probe);
	probe->wake = now + (int64_t)BUSY_PAUSE * g_random_int_range(1, 10);
}

void probe_close(struct probe *probe)
{
	if (probe->transport)
		probe->transport->close(probe);
	if (probe->output) {
		g_string_free(probe->output, true);
		g_string_free(probe->answer, true);
	}
	tls_link_free(probe->tls);
	g_free(probe->connection);
	g_clear_error(&probe->error);
	*probe = (struct probe){ probe->context, probe->target, probe->backend, probe->path,
				 probe->question };
}

/* A packet that could not be sent explains the silence best, so its error stays. */
static void give_up(struct probe *probe)
{
	struct shown to = show_endpoint(&probe->question.to);
	struct shown timeout = show_duration(probe->question.plan->health.timeout);
	GError **error = probe->result || probe->error ? nullptr : &probe->error;

	if (type_of(probe)->protocol == OVER_NOTHING)
		fail(error, "the command did not end within %s; raise `timeout` if it needs longer",
		     timeout.text);
	else if (probe->connected)
		fail(error, "connected to %s, but no answer within %s", to.text, timeout.text);
	else if (probe->path->tests_return && !probe->source.local)
		fail(error,
		     "%s does not answer a client (%s) through this host, as `dnat` needs; make "
		     "this host its default gateway",
		     to.text, show_address(&probe->source.address).text);
	else if (probe->path->direct)
		fail(error, "no answer from %s within %s", to.text, timeout.text);
	else
		fail(error,
		     "no answer from %s through %s; does the backend hold the VIP? see `ringlb "
		     "receive`",
		     to.text, forward_names[probe->path->forward]);
	probe->result = probe->result ?: PROBE_FAILED;
	probe->over = true;
}

/* If this process was busy elsewhere, the answer may be waiting unread. So once in each probe, the
 * deadline moves by the time that was lost. */
static void excuse_stall(struct probe *probe, int64_t now)
{
	if (!probe->transport || probe->excused || now < probe->wake + STALL)
		return;
	probe->excused = true;
	probe->deadline += now - probe->wake + STALL;
}

/* Many UDP servers answer no stray datagram, so only a refusal shows that the port is closed. */
static void time_out(struct probe *probe)
{
	if (type_of(probe)->protocol == OVER_UDP && !probe->question.plan->health.body &&
	    !probe->error)
		probe->result = PROBE_PASSED;
	give_up(probe);
}

void probe_wake(struct probe *probe)
{
	int64_t now = g_get_monotonic_time();

	excuse_stall(probe, now);
	if (!probe->transport)
		start(probe, now);
	else if (now >= probe->deadline)
		time_out(probe);
	else if (probe->result)
		probe->wake = probe->deadline;
	else
		transmit(probe);
}

void probe_connected(struct probe *probe)
{
	excuse_stall(probe, g_get_monotonic_time());
	probe->connected = probe->heard = true;
	probe->pause = 0;
	if (uses_tls(probe))
		start_tls(probe);
	probe->over = !type_of(probe)->judge;
	if (probe->over)
		probe->result = PROBE_PASSED;
	else
		transmit(probe);
}

static void judge(struct probe *probe)
{
	g_clear_error(&probe->error);
	probe->result = type_of(probe)->judge(&probe->question, probe->answer->str,
					      probe->answer->len, &probe->error);
}

static void take_answer(struct probe *probe, const void *data, size_t size)
{
	GString *answer = probe->answer;
	bool searches = probe->question.plan->health.body;
	size_t most = searches ? SEARCHED_BYTES : ANSWER_BYTES;

	if (!probe->result) {
		g_string_append_len(answer, data, (gssize)MIN(size, most - answer->len));
		judge(probe);
	}
	if (!probe->result && answer->len == most) {
		fail(&probe->error, "%s in the first %zu bytes of the answer",
		     searches ? "the text in `body` is not" : "no status", most);
		probe->result = PROBE_FAILED;
	}
}

static void decrypt(struct probe *probe, const void *data, size_t size)
{
	size_t sent = probe->output->len;
	char plain[TLS_RECORD_BYTES];
	ssize_t got;

	tls_feed(probe->tls, data, size);
	while ((got = tls_read(probe->tls, plain, sizeof(plain))) > 0)
		take_answer(probe, plain, got);
	if (got == TLS_CLOSED) {
		probe_ended(probe, ENDING_CLOSED);
	} else if (got == TLS_FAILED) {
		if (!probe->result) {
			g_clear_error(&probe->error);
			fail(&probe->error, "%s", tls_failure(probe->tls));
		}
		give_up(probe);
	} else if (!probe->asked && tls_is_ready(probe->tls)) {
		ask(probe);
	}
	if (!probe->result && probe->output->len > sent) {
		probe->pause = 0;
		transmit(probe);
	}
}

void probe_received(struct probe *probe, const void *data, size_t size)
{
	probe->heard = true;
	probe->received += size;
	if (probe->tls)
		decrypt(probe, data, size);
	else
		take_answer(probe, data, size);
	probe->over |=
		probe->result && (!type_of(probe)->reads_to_end || probe->received > MOST_RECEIVED);
}

void probe_ended(struct probe *probe, enum ending ending)
{
	static const char *const causes[] = {
		[ENDING_CLOSED] = "the backend closed the connection without a full answer",
		[ENDING_RESET] = "connection reset",
		[ENDING_REFUSED] = "connection refused",
		[ENDING_FILTERED] = "rejected by a firewall",
		[ENDING_UNREACHABLE] = "host unreachable",
	};

	probe->heard |= ending != ENDING_FILTERED && ending != ENDING_UNREACHABLE;
	probe->question.ended = ending == ENDING_CLOSED;
	if (probe->question.ended && !probe->result && probe->answer->len)
		judge(probe);
	/* An IPv6 host that lacks the VIP says that it has no route to it. */
	if (!probe->result && (ending != ENDING_UNREACHABLE || probe->path->direct)) {
		g_clear_error(&probe->error);
		fail(&probe->error, "%s", causes[ending]);
	}
	give_up(probe);
}
