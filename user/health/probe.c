#include "health/probe.h"

enum { FIRST_PAUSE = 200000, UNSENT_PAUSE = 10000, BUSY_PAUSE = 20000, STALL = 50000 };
enum { MOST_RECEIVED = 1 << 20 };

static const struct check_type *type_of(const struct probe *probe)
{
	return &check_types[probe->question.plan->health.kind];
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
	question->to.port = question->plan->health.port ?: question->to.port ?: path->to.port;
	if (!question->to.port)
		return fail(&probe->error, "there is no port to probe; set `port` under `health`");
	return probe->context->hooks.source(probe->target, path, &probe->source, &probe->error);
}

static void start(struct probe *probe, int64_t now)
{
	probe->question.stream =
		!type_of(probe)->allows_udp || probe->path->protocol != IPPROTO_UDP;
	probe->question.id = g_random_int();
	probe->output = g_string_new(nullptr);
	probe->answer = g_string_new(nullptr);
	probe->started = now;
	probe->deadline = now + probe->question.plan->health.timeout * 1000;
	if (choose_addresses(probe)) {
		if (type_of(probe)->ask)
			type_of(probe)->ask(&probe->question, probe->output);
		probe->transport = probe->source.raw ? &raw_transport : &socket_transport;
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

	if (probe->connected)
		fail(error, "connected to %s, but no answer within %s", to.text, timeout.text);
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

void probe_wake(struct probe *probe)
{
	int64_t now = g_get_monotonic_time();

	excuse_stall(probe, now);
	if (!probe->transport)
		start(probe, now);
	else if (now >= probe->deadline)
		give_up(probe);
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
	probe->over = !type_of(probe)->judge;
	if (probe->over)
		probe->result = PROBE_PASSED;
	else
		transmit(probe);
}

void probe_received(struct probe *probe, const void *data, size_t size)
{
	GString *answer = probe->answer;

	probe->heard = true;
	probe->received += size;
	if (!probe->result) {
		g_string_append_len(answer, data, (gssize)MIN(size, ANSWER_BYTES - answer->len));
		g_clear_error(&probe->error);
		probe->result = type_of(probe)->judge(&probe->question, answer->str, answer->len,
						      &probe->error);
	}
	if (!probe->result && answer->len == ANSWER_BYTES) {
		fail(&probe->error, "no status in the first %d bytes of the answer", ANSWER_BYTES);
		probe->result = PROBE_FAILED;
	}
	probe->over =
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
	/* An IPv6 host that lacks the VIP says that it has no route to it. */
	if (!probe->result && (ending != ENDING_UNREACHABLE || probe->path->direct)) {
		g_clear_error(&probe->error);
		fail(&probe->error, "%s", causes[ending]);
	}
	give_up(probe);
}
