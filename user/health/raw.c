/* The transport for direct return: a TCP and UDP client just large enough for a probe. A kernel
 * socket would reach a VIP by the host's routes, and not through the backend that is probed. */
#include "health/raw.h"

#include "xxh.h"

/* Many backends answer from one VIP. A probe's sequence numbers stay within a block of its own, so
 * each acknowledgement tells which probe it is for. Over UDP the DNS ID does, and a
 * datagram with no ID has the port to itself. */
enum { BLOCK = 1 << 14, NO_ID = 1 << 16 };
static_assert((int)MAX_PROBE_DATAGRAM <= SEGMENT_BYTES);

struct raw_connection {
	struct endpoint from;
	void *answer_key, *flow_key;
	uint32_t first;	   /* our first sequence number */
	uint32_t acked;	   /* bytes of the output that the backend has acknowledged */
	uint32_t expected; /* the backend's next sequence number */
	bool was_reset;
};

static void *make_key(const struct address *address, uint16_t port, const struct endpoint *to,
		      uint64_t number)
{
	const uint64_t words[] = { address->halves[0],
				   address->halves[1],
				   to->address.halves[0],
				   to->address.halves[1],
				   (uint64_t)port << 16 | to->port,
				   number };

	return GSIZE_TO_POINTER(XXH3_64bits(words, sizeof(words)));
}

static void *answer_key(const struct endpoint *ours, const struct endpoint *theirs, bool stream,
			uint32_t number)
{
	return make_key(&ours->address, ours->port, theirs, stream ? number / BLOCK : ~number);
}

/* `offset` counts from the start of the output. */
static bool send_segment(struct probe *probe, uint8_t flags, uint32_t offset, size_t size,
			 GError **error)
{
	const struct raw_connection *own = probe->connection;
	struct segment segment = { .from = own->from,
				   .to = probe->question.to,
				   .protocol = probe->question.stream ? IPPROTO_TCP : IPPROTO_UDP,
				   .flags = flags,
				   .sequence = own->first + !(flags & TH_SYN) + offset,
				   .acknowledged = flags & TH_ACK ? own->expected : 0,
				   .data = size ? (uint8_t *)probe->output->str + offset : nullptr,
				   .size = size };
	uint8_t packet[PACKET_BYTES];
	size_t length = packet_build(&segment, packet);

	if (probe->path->direct)
		return wire_send(probe->context->raw->wire, probe->source.vrf, packet, length,
				 error);
	return probe->context->hooks.send(probe->target, probe->path, packet, length, error);
}

/* A backend that still has an earlier probe's connection answers the SYN with a bare ACK, and needs
 * a reset at that number (RFC 9293, 3.5.1). Behind a VIP it is unknown which backend answered, so
 * each probe that is still waiting on that port sends one; the others' backends ignore it. */
static bool send_syn(struct probe *probe, GError **error)
{
	const struct raw_connection *own = probe->connection;
	const struct stray_ack *stray = &probe->context->raw->strays[own->from.port % WIRE_PORTS];

	if (stray->at > probe->started &&
	    stray->key == answer_key(&own->from, &probe->question.to, true, 0))
		send_segment(probe, TH_RST, stray->acknowledged - own->first - 1, 0, nullptr);
	return send_segment(probe, TH_SYN, 0, 0, error);
}

static bool raw_send(struct probe *probe, GError **error)
{
	const struct raw_connection *own = probe->connection;
	size_t size = probe->output->len;

	if (!probe->question.stream)
		return send_segment(probe, 0, 0, size, error);
	if (!probe->connected)
		return send_syn(probe, error);
	if (size >= BLOCK - 1)
		return fail(error, "the probe is over %d bytes; shorten the certificate chain",
			    BLOCK);
	for (size_t at = own->acked; at < size; at += SEGMENT_BYTES)
		if (!send_segment(probe, TH_ACK | TH_PUSH, at, MIN(size - at, SEGMENT_BYTES),
				  error))
			return false;
	return true;
}

static bool raw_open(struct probe *probe, GError **error)
{
	struct raw_connection *own = probe->connection = g_new0(struct raw_connection, 1);
	const struct question *question = &probe->question;
	const struct probe_source *source = &probe->source;
	struct raw_stack *raw = probe->context->raw;
	unsigned start = g_random_int();
	uint32_t id = check_types[question->plan->health.kind].has_id ? question->id : NO_ID;

	if (!wire_listen(raw->wire, source->vrf, false, error) ||
	    !wire_listen(raw->wire, source->answer_vrf, source->local, error))
		return false;
	for (unsigned i = 0; i < WIRE_PORTS; i++) {
		own->from = (struct endpoint){ source->address, wire_port(raw->wire, start + i) };
		own->first = g_random_int() / BLOCK * BLOCK;
		own->answer_key = answer_key(&own->from, &question->to, question->stream,
					     question->stream ? own->first : id);
		own->flow_key = make_key(&probe->backend.address, own->from.port, &question->to,
					 UINT64_MAX);
		if (!g_hash_table_contains(raw->probes, own->answer_key) &&
		    g_hash_table_insert(raw->probes, own->flow_key, nullptr))
			return g_hash_table_insert(raw->probes, own->answer_key, probe);
	}
	return false;
}

/* A probe that is cut short by a change is reset too, or a server that takes one connection at a
 * time would wait for it for ever. A reset counts only at the exact number that the backend
 * expects. While some of the output is unacknowledged, that is one of two. */
static void raw_close(struct probe *probe)
{
	const struct raw_connection *own = probe->connection;

	if (probe->question.stream && !own->was_reset) {
		send_segment(probe, TH_RST, own->acked, 0, nullptr);
		if (probe->connected && own->acked < probe->output->len)
			send_segment(probe, TH_RST, probe->output->len, 0, nullptr);
	}
	g_hash_table_remove(probe->context->raw->probes, own->answer_key);
	g_hash_table_remove(probe->context->raw->probes, own->flow_key);
}

/* Takes only what continues the answer, so duplicates and gaps are harmless: the backend sends the
 * rest again. */
static void receive_data(struct probe *probe, const struct segment *segment)
{
	struct raw_connection *own = probe->connection;
	uint32_t known = own->expected - segment->sequence;

	if (known < segment->size) {
		own->expected += segment->size - known;
		probe_received(probe, segment->data + known, segment->size - known);
	}
	if (segment->flags & TH_FIN && known <= segment->size)
		probe_ended(probe, ENDING_CLOSED);
	else if (segment->size && !probe->over)
		send_segment(probe, TH_ACK, probe->output->len, 0, nullptr);
}

static void receive_tcp(struct probe *probe, const struct segment *segment)
{
	struct raw_connection *own = probe->connection;
	uint32_t acked = segment->acknowledged - own->first - 1;

	if (acked > (probe->connected ? probe->output->len : 0))
		return;
	probe->heard = true;
	own->acked = MAX(own->acked, acked);
	own->was_reset = segment->flags & TH_RST;
	if (own->was_reset) {
		probe_ended(probe, probe->connected ? ENDING_RESET : ENDING_REFUSED);
	} else if (segment->flags & TH_SYN && !probe->connected) {
		own->expected = segment->sequence + 1;
		probe_connected(probe);
	} else if (!(segment->flags & TH_SYN) && probe->connected) {
		receive_data(probe, segment);
	}
}

void raw_receive(const struct segment *segment, void *stack)
{
	struct raw_stack *raw = stack;
	const struct endpoint *ours = segment->icmp ? &segment->from : &segment->to;
	const struct endpoint *theirs = segment->icmp ? &segment->to : &segment->from;
	uint32_t number = segment->icmp ? segment->sequence : segment->acknowledged;
	bool stream = segment->protocol == IPPROTO_TCP;

	if (stream && !segment->icmp && !(segment->flags & TH_ACK))
		return;
	if (!stream)
		number = segment->size < 2 ? NO_ID : segment->data[0] << 8 | segment->data[1];

	struct probe *probe =
		g_hash_table_lookup(raw->probes, answer_key(ours, theirs, stream, number));

	if (!probe && !stream)
		probe = g_hash_table_lookup(raw->probes, answer_key(ours, theirs, false, NO_ID));
	if (!probe || probe->question.stream != stream) {
		if (stream && !segment->icmp && !segment->size &&
		    !(segment->flags & (TH_SYN | TH_FIN | TH_RST)))
			raw->strays[ours->port % WIRE_PORTS] =
				(struct stray_ack){ answer_key(ours, theirs, true, 0), number,
						    g_get_monotonic_time() };
		return;
	}
	if (segment->icmp)
		probe_ended(probe, segment->icmp);
	else if (stream)
		receive_tcp(probe, segment);
	else
		probe_received(probe, segment->data, segment->size);
	probe->context->updated(probe);
}

const struct transport raw_transport = { raw_open, raw_send, raw_close };
