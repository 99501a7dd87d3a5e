#include "health/probe.h"

/* A TCP probe's sequence numbers stay within one block, so each acknowledgement names the probe. */
enum { BLOCK = 1 << 12 };
enum { FIRST_PAUSE = 200000, UNSENT_PAUSE = 10000, STALL = 50000 };

static uint64_t make_token(bool stream, uint16_t port, uint32_t number)
{
	return (uint64_t)stream << 48 | (uint64_t)port << 32 | (stream ? number / BLOCK : number);
}

static guint hash_token(const void *token)
{
	return *(const uint64_t *)token ^ *(const uint64_t *)token >> 20;
}

static guint hash_flow(const void *key)
{
	const struct probe *probe = key;

	return endpoint_hash(&probe->dialog.to) * 31 + address_hash(&probe->backend.address) +
	       probe->from.port;
}

static gboolean same_flow(const void *left, const void *right)
{
	const struct probe *a = left, *b = right;

	return a->from.port == b->from.port && endpoint_same(&a->dialog.to, &b->dialog.to) &&
	       address_equal(&a->backend.address, &b->backend.address);
}

void probe_set_init(struct probe_set *probes, const struct prober_hooks *hooks)
{
	probes->hooks = *hooks;
	probes->by_token = g_hash_table_new(hash_token, g_int64_equal);
	probes->by_flow = g_hash_table_new(hash_flow, same_flow);
}

void probe_set_clear(struct probe_set *probes)
{
	g_hash_table_unref(probes->by_token);
	g_hash_table_unref(probes->by_flow);
}

struct probe *probe_set_find(const struct probe_set *probes, const struct segment *segment)
{
	const struct endpoint *ours = segment->bounce ? &segment->from : &segment->to;
	const struct endpoint *theirs = segment->bounce ? &segment->to : &segment->from;
	uint32_t number = segment->bounce ? segment->sequence : segment->acknowledged;
	bool stream = segment->protocol == IPPROTO_TCP;

	if (stream ? !segment->bounce && !(segment->flags & TH_ACK) : segment->size < 2)
		return NULL;
	if (!stream)
		number = segment->data[0] << 8 | segment->data[1];

	uint64_t token = make_token(stream, ours->port, number);
	struct probe *probe = g_hash_table_lookup(probes->by_token, &token);

	if (!probe || !endpoint_same(ours, &probe->from) ||
	    !endpoint_same(theirs, &probe->dialog.to))
		return NULL;
	return probe;
}

void probe_set_note_stray(struct probe_set *probes, const struct segment *segment, int64_t now)
{
	if (segment->protocol == IPPROTO_TCP && !segment->bounce && !segment->size &&
	    (segment->flags & (TH_SYN | TH_FIN | TH_RST | TH_ACK)) == TH_ACK)
		probes->strays[segment->to.port % WIRE_PORTS] =
			(struct stray){ segment->to, segment->from, segment->acknowledged, now };
}

/* `offset` counts from the start of the request. */
static bool send_segment(struct probe *probe, uint8_t flags, uint32_t offset, size_t size,
			 GError **error)
{
	struct segment segment = { .from = probe->from,
				   .to = probe->dialog.to,
				   .protocol = probe->dialog.stream ? IPPROTO_TCP : IPPROTO_UDP,
				   .flags = flags,
				   .sequence = probe->first + !(flags & TH_SYN) + offset,
				   .acknowledged = flags & TH_ACK ? probe->expected : 0,
				   .data = size ? (const uint8_t *)probe->request->str + offset
						: NULL,
				   .size = size };
	uint8_t packet[PACKET_BYTES];
	size_t length = packet_build(&segment, packet);

	if (probe->path->direct)
		return wire_send(probe->probes->wire, probe->vrf, packet, length, error);
	return probe->probes->hooks.send(probe->target, probe->path, packet, length, error);
}

/* A backend that still has an earlier probe's connection answers the SYN with a bare ACK, and needs
 * a reset at that number (RFC 9293, 3.5.1). Behind a VIP it is unknown which backend answered, so
 * each probe that is still waiting on that port sends one; the others' backends ignore it. */
static bool send_syn(struct probe *probe)
{
	const struct stray *stray = &probe->probes->strays[probe->from.port % WIRE_PORTS];

	if (stray->at > probe->started && endpoint_same(&stray->ours, &probe->from) &&
	    endpoint_same(&stray->theirs, &probe->dialog.to))
		send_segment(probe, TH_RST, stray->acknowledged - probe->first - 1, 0, NULL);
	return send_segment(probe, TH_SYN, 0, 0, &probe->error);
}

/* Sends whatever the backend has not acknowledged, and sets the time to do so again. */
static void transmit(struct probe *probe, int64_t now)
{
	size_t size = probe->request->len;
	bool sent = true;

	g_clear_error(&probe->error);
	if (!probe->dialog.stream)
		sent = send_segment(probe, 0, 0, size, &probe->error);
	else if (!probe->connected)
		sent = send_syn(probe);
	for (size_t at = probe->taken; probe->connected && sent && at < size; at += SEGMENT_BYTES)
		sent = send_segment(probe, TH_ACK | TH_PUSH, at, MIN(size - at, SEGMENT_BYTES),
				    &probe->error);
	/* A next hop that is being resolved is ready within moments. */
	if (!probe->pause)
		probe->pause = MIN(sent ? FIRST_PAUSE : UNSENT_PAUSE,
				   probe->dialog.plan->health.timeout * 1000 / 4);
	probe->wake = MIN(now + probe->pause, probe->deadline);
	probe->pause *= 2;
}

/* A reset counts only at the exact number that the backend expects, which is in doubt while some
 * of the request is unacknowledged. */
static void reset(struct probe *probe)
{
	if (!probe->dialog.stream)
		return;
	send_segment(probe, TH_RST, probe->taken, 0, NULL);
	if (probe->connected && probe->taken < probe->request->len)
		send_segment(probe, TH_RST, probe->request->len, 0, NULL);
}

static enum outcome finish(struct probe *probe, enum outcome outcome)
{
	g_hash_table_remove(probe->probes->by_token, &probe->token);
	g_hash_table_remove(probe->probes->by_flow, probe);
	g_string_free(g_steal_pointer(&probe->request), true);
	g_string_free(g_steal_pointer(&probe->answer), true);
	probe->open = false;
	return outcome;
}

static enum outcome finish_with(struct probe *probe, const char *cause)
{
	g_clear_error(&probe->error);
	fail(&probe->error, "%s", cause);
	return finish(probe, OUTCOME_FAILED);
}

void probe_abandon(struct probe *probe)
{
	if (probe->open && probe->path->direct)
		reset(probe);
	if (probe->open)
		finish(probe, OUTCOME_UNDECIDED);
	g_clear_error(&probe->error);
}

static bool aim(struct probe *probe)
{
	const struct health *health = &probe->dialog.plan->health;
	const struct probe_path *path = probe->path;
	struct endpoint *to = &probe->dialog.to;
	struct probe_source source = { 0 };

	*to = path->to;
	if (path->direct)
		*to = (struct endpoint){ probe->backend.address,
					 probe->backend.port ? probe->backend.port : to->port };
	if (health->port)
		to->port = health->port;
	probe->dialog.stream = health->kind != HEALTH_DNS || path->protocol != IPPROTO_UDP;
	if (!to->port)
		return fail(&probe->error, "there is no port to probe; set `port` under `health`");
	if (!probe->probes->hooks.source(probe->target, path, &source, &probe->error))
		return false;
	probe->from.address = source.address;
	probe->vrf = source.vrf;
	return true;
}

static bool take_port(struct probe *probe)
{
	struct probe_set *probes = probe->probes;
	unsigned start = g_random_int();

	for (unsigned i = 0; i < WIRE_PORTS; i++) {
		uint32_t number = g_random_int();

		probe->from.port = wire_port(probes->wire, start + i);
		probe->first = number / BLOCK * BLOCK;
		probe->dialog.id = number;
		probe->token = make_token(probe->dialog.stream, probe->from.port,
					  probe->dialog.stream ? number : probe->dialog.id);
		if (!g_hash_table_contains(probes->by_flow, probe) &&
		    !g_hash_table_contains(probes->by_token, &probe->token)) {
			g_hash_table_add(probes->by_flow, probe);
			g_hash_table_insert(probes->by_token, &probe->token, probe);
			return true;
		}
	}
	return false;
}

enum outcome probe_start(struct probe *probe, int64_t now)
{
	g_clear_error(&probe->error);
	probe->heard = probe->connected = probe->reprieved = false;
	probe->taken = 0;
	probe->pause = 0;
	if (!aim(probe))
		return OUTCOME_FAILED;
	if (!take_port(probe))
		return OUTCOME_UNDECIDED;
	probe->open = true;
	probe->request = dialog_request(&probe->dialog);
	probe->answer = g_string_new(NULL);
	probe->started = now;
	probe->deadline = now + probe->dialog.plan->health.timeout * 1000;
	if (probe->request->len >= BLOCK - 1)
		return finish_with(probe,
				   "the password is too long for a probe; use at most 3 KiB");
	transmit(probe, now);
	return OUTCOME_UNDECIDED;
}

static void explain_silence(struct probe *probe)
{
	struct shown to = show_endpoint(&probe->dialog.to);
	struct shown timeout = show_duration(probe->dialog.plan->health.timeout);

	if (probe->connected)
		fail(&probe->error, "connected to %s, but no answer within %s", to.text,
		     timeout.text);
	else if (probe->path->direct)
		fail(&probe->error, "no answer from %s within %s", to.text, timeout.text);
	else
		fail(&probe->error,
		     "no answer from %s through %s; does the backend hold the VIP? see `ringlb "
		     "receive`",
		     to.text, forward_names[probe->path->forward]);
}

static enum outcome give_up(struct probe *probe)
{
	if (!probe->error)
		explain_silence(probe);
	reset(probe);
	return finish(probe, OUTCOME_FAILED);
}

/* Time that this process spent elsewhere is not held against the backend, once in each probe: its
 * answer may be waiting unread. */
static void excuse_stall(struct probe *probe, int64_t now)
{
	if (probe->reprieved || now < probe->wake + STALL)
		return;
	probe->reprieved = true;
	probe->deadline += now - probe->wake + STALL;
}

enum outcome probe_wake(struct probe *probe, int64_t now)
{
	excuse_stall(probe, now);
	if (now < probe->deadline) {
		transmit(probe, now);
		return OUTCOME_UNDECIDED;
	}
	return give_up(probe);
}

static enum outcome judge(struct probe *probe, const void *answer, size_t size)
{
	g_clear_error(&probe->error);

	enum outcome outcome = dialog_judge(&probe->dialog, answer, size, &probe->error);

	if (!outcome)
		return outcome;
	reset(probe);
	return finish(probe, outcome);
}

static enum outcome receive_syn(struct probe *probe, const struct segment *segment, int64_t now)
{
	if (probe->connected)
		return OUTCOME_UNDECIDED;
	if (!probe->request->len)
		return judge(probe, "", 0);
	probe->connected = true;
	probe->expected = segment->sequence + 1;
	probe->pause = 0;
	transmit(probe, now);
	return OUTCOME_UNDECIDED;
}

/* Takes only what continues the answer, so duplicates and gaps are harmless. */
static enum outcome receive_data(struct probe *probe, const struct segment *segment)
{
	uint32_t known = probe->expected - segment->sequence;

	if (known < segment->size) {
		g_string_append_len(probe->answer, (const char *)segment->data + known,
				    (gssize)(segment->size - known));
		probe->expected += segment->size - known;

		enum outcome outcome = judge(probe, probe->answer->str, probe->answer->len);

		if (outcome)
			return outcome;
	}
	if (segment->flags & TH_FIN && known <= segment->size) {
		reset(probe);
		return finish_with(probe,
				   "the backend closed the connection without a full answer");
	}
	if (segment->size)
		send_segment(probe, TH_ACK, probe->request->len, 0, NULL);
	return OUTCOME_UNDECIDED;
}

enum outcome probe_receive(struct probe *probe, const struct segment *segment, int64_t now)
{
	static const char *const bounces[] = { [BOUNCE_PORT] = "connection refused",
					       [BOUNCE_FILTERED] = "rejected by a firewall",
					       [BOUNCE_HOST] = "host unreachable" };
	uint32_t taken = segment->acknowledged - probe->first - 1;

	excuse_stall(probe, now);
	if (segment->bounce) {
		probe->heard |= segment->bounce == BOUNCE_PORT;
		/* An IPv6 host that lacks the VIP says that it has no route to it. */
		if (segment->bounce == BOUNCE_HOST && !probe->path->direct)
			return give_up(probe);
		return finish_with(probe, bounces[segment->bounce]);
	}
	if (probe->dialog.stream && taken > (probe->connected ? probe->request->len : 0))
		return OUTCOME_UNDECIDED;
	probe->heard = true;
	if (!probe->dialog.stream)
		return judge(probe, segment->data, segment->size);
	probe->taken = MAX(probe->taken, taken);
	if (segment->flags & TH_RST)
		return finish_with(probe,
				   probe->connected ? "connection reset" : "connection refused");
	if (segment->flags & TH_SYN)
		return receive_syn(probe, segment, now);
	return probe->connected ? receive_data(probe, segment) : OUTCOME_UNDECIDED;
}
