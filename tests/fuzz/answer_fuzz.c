/* What a backend can send to a probe: a packet, and an answer of each kind. */
#include "health/checks.h"
#include "health/packet.h"

static void judge(const struct question *question, const uint8_t *data, size_t size)
{
	const struct check_type *type = &check_types[question->plan->health.kind];
	g_autoptr(GError) error = nullptr;
	enum probe_result whole = type->judge(question, (const char *)data, size, &error);
	enum probe_result half = type->judge(question, (const char *)data, size / 2, nullptr);

	g_assert((whole == PROBE_FAILED) == (error != nullptr));
	g_assert(question->stream || whole != PROBE_UNDECIDED);
	/* Where a stream is cut into packets changes nothing. */
	g_assert(!question->stream || half == PROBE_UNDECIDED || half == whole);
	for (const char *c = error ? error->message : ""; *c; c++)
		g_assert(g_ascii_isprint(*c));
}

static void parse(const uint8_t *data, size_t size)
{
	uint8_t packet[PACKET_BYTES];
	struct segment segment, again;

	if (!packet_parse(data, size, &segment))
		return;
	g_assert(segment.data >= data && segment.data + segment.size <= data + size);
	if (segment.size > SEGMENT_BYTES || segment.flags & TH_SYN ||
	    address_family(&segment.from.address) != address_family(&segment.to.address))
		return;
	g_assert(packet_parse(packet, packet_build(&segment, packet), &again));
	g_assert(endpoint_same(&again.from, &segment.from) && again.sequence == segment.sequence);
	g_assert(again.size == segment.size && !memcmp(again.data, segment.data, again.size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse(data, size);
	for (enum health_kind kind = HEALTH_HTTP; kind <= HEALTH_UDP; kind++) {
		struct probe_plan plan = { { kind, "example.com" } };

		judge(&(struct question){ &plan, .stream = true, .id = 0x6964 }, data, size);
		plan.password = "password";
		plan.health.body = "ok";
		judge(&(struct question){ &plan,
					  .stream =
						  check_protocol(kind, IPPROTO_UDP) == IPPROTO_TCP,
					  .id = 0x6964 },
		      data, size);
	}
	return 0;
}
