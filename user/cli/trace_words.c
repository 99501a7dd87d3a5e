#include "cli/trace_words.h"

#include <linux/bpf.h>
#include <net/if.h>
#include <stdio.h>

#include "cli/command.h"
#include "dataplane/counters.h"

enum verdict { FORWARDED, FRAGMENTED, REPLIED, DELIVERED, PASSED, ANSWERED, DROPPED };

/* The texts are nullptr or empty where they do not apply. */
struct story {
	const struct trace_event *event;
	enum verdict verdict;
	const struct counter_name *drop;
	const char *service, *forward, *kind;
	struct shown time, protocol, source, destination, flags, backend;
	bool answered, by_slot;
};

static enum verdict verdict_of(const struct trace_event *event)
{
	if (event->outcome == XDP_DROP && event->packet.backend != NO_BACKEND)
		return FRAGMENTED;
	if (OUTCOME_REASON(event->outcome) || event->outcome < XDP_PASS)
		return DROPPED;
	if (event->outcome == XDP_PASS)
		return event->packet.rule ? DELIVERED : PASSED;
	if (event->packet.backend == NO_BACKEND)
		return ANSWERED;
	return event->packet.choice == CHOICE_NAT_REPLY ? REPLIED : FORWARDED;
}

static struct shown show_time(int64_t microseconds)
{
	time_t seconds = microseconds / G_USEC_PER_SEC;
	struct shown shown;
	struct tm utc;
	size_t used = strftime(shown.text, sizeof(shown.text), "%FT%T", gmtime_r(&seconds, &utc));

	snprintf(shown.text + used, sizeof(shown.text) - used, ".%06dZ",
		 (int)(microseconds % G_USEC_PER_SEC));
	return shown;
}

static struct shown show_flags(uint8_t flags)
{
	static const char *const names[] = {
		"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"
	};
	struct shown shown = { "" };
	char *end = shown.text;

	for (size_t bit = 0; bit < G_N_ELEMENTS(names); bit++)
		if (flags & 1 << bit)
			end = g_stpcpy(g_stpcpy(end, end == shown.text ? "" : ","), names[bit]);
	return shown;
}

/* Caches the last name, since looking it up costs more than printing a line. */
static const char *interface_name(uint32_t index)
{
	static struct {
		uint32_t index;
		char name[IF_NAMESIZE];
	} last;

	if (last.index != index && !if_indextoname(index, last.name))
		snprintf(last.name, sizeof(last.name), "if%u", index);
	last.index = index;
	return last.name;
}

static struct story story_of(const struct trace_event *event, const struct service *service,
			     int64_t time)
{
	static const char *const kinds[UINT8_MAX + 1] = {
		[PACKET_FIRST_FRAGMENT] = "first fragment",
		[PACKET_LATER_FRAGMENT] = "later fragment",
		[PACKET_ICMP_ERROR] = "ICMP error about this flow",
		[PACKET_PING] = "ping",
		[PACKET_UNFOLLOWED] = "too many extension headers",
	};
	const struct packet *packet = &event->packet;
	const struct flow *flow = &packet->flow;
	uint32_t reason = OUTCOME_REASON(event->outcome);
	struct story story = {
		event,
		verdict_of(event),
		reason && reason < DROP_COUNT ? &drop_names[reason] : nullptr,
		service ? service->name : nullptr,
		service ? forward_names[service->forward] : nullptr,
		kinds[packet->kind],
		show_time(time),
		.flags = show_flags(packet->tcp_flags),
		.answered = OUTCOME_ACTION(event->outcome) > XDP_DROP && reason,
		.by_slot = packet->choice == CHOICE_SLOT,
	};

	if (flow->protocol || packet->length) {
		story.protocol = show_protocol(flow->protocol);
		story.source = show_wire(&flow->source, flow->source_port);
		story.destination = show_wire(&flow->destination, flow->destination_port);
	}
	if (packet->backend != NO_BACKEND)
		story.backend = show_wire(&event->backend, event->backend_port);
	return story;
}

static void append_verdict(GString *line, const struct story *story)
{
	const char *why = explain_choice(story->event->packet.choice);

	switch (story->verdict) {
	case FORWARDED:
		g_string_append_printf(
			line, "sent%s%s to %s, because %s", story->forward ? " by " : "",
			story->forward ? story->forward : "", story->backend.text, why);
		break;
	case FRAGMENTED:
		g_string_append_printf(
			line, "too big, so the controller sends it in fragments to %s, because %s",
			story->backend.text, why);
		break;
	case DELIVERED:
		g_string_append_printf(line, "passed to %s on this host, because %s",
				       story->backend.text, why);
		break;
	case REPLIED:
		g_string_append_printf(line, "a reply from %s, sent on to its client",
				       story->backend.text);
		break;
	case PASSED:
		g_string_append(line, "passed to the host, because no service takes it");
		break;
	case ANSWERED:
		g_string_append(line, "answered by the balancer");
		break;
	case DROPPED:
		g_string_append(line, story->answered ? "answered with an error, and dropped"
						      : "dropped");
		if (story->drop)
			g_string_append_printf(line, " as %s: %s", story->drop->name,
					       story->drop->meaning);
		break;
	}
}

static void print_words(const struct story *story)
{
	const struct packet *packet = &story->event->packet;
	g_autoptr(GString) line = g_string_new(nullptr);

	if (story->protocol.text[0])
		g_string_printf(line, "%s %s > %s", story->protocol.text, story->source.text,
				story->destination.text);
	else
		g_string_assign(line, "not IP");
	if (story->kind || story->flags.text[0])
		g_string_append_printf(line, " [%s]",
				       story->kind ? story->kind : story->flags.text);
	g_string_append_printf(line, " %u bytes: ", story->event->frame_size);
	if (story->service)
		g_string_append_printf(line, "service \"%s\"", story->service);
	if (story->service && story->by_slot)
		g_string_append_printf(line, ", slot %u", packet->position);
	g_string_append(line, story->service ? ": " : "");
	append_verdict(line, story);
	say("%s %s %s", strchr(story->time.text, 'T') + 1, interface_name(story->event->interface),
	    line->str);
}

static const char *or_null(const struct shown *shown)
{
	return shown->text[0] ? shown->text : nullptr;
}

static void print_object(const struct story *story)
{
	static const char *const verdicts[] = {
		[FORWARDED] = "forwarded", [FRAGMENTED] = "fragmented", [REPLIED] = "reply",
		[DELIVERED] = "local",	   [PASSED] = "passed",		[ANSWERED] = "answered",
		[DROPPED] = "dropped",
	};
	const struct trace_event *event = story->event;
	const char *why = event->packet.choice ? explain_choice(event->packet.choice) : nullptr;
	g_autoptr(json_t) object = json_pack(
		"{ss so ss* ss* ss* ss* ss* sI ss ss* ss* ss* ss* ss* so* so*}", "time",
		story->time.text, "interface", json_text(interface_name(event->interface)),
		"protocol", or_null(&story->protocol), "source", or_null(&story->source),
		"destination", or_null(&story->destination), "flags", or_null(&story->flags),
		"kind", story->kind, "bytes", (json_int_t)event->frame_size, "verdict",
		verdicts[story->verdict], "service", story->service, "forward", story->forward,
		"backend", or_null(&story->backend), "reason",
		story->drop ? story->drop->meaning : why, "drop",
		story->drop ? story->drop->name : nullptr, "answered",
		story->answered ? json_true() : nullptr, "slot",
		story->by_slot ? json_integer(event->packet.position) : nullptr);
	g_autofree char *text = json_dumps(object, JSON_ENSURE_ASCII);

	puts(text);
}

void print_trace(const struct trace_event *event, const struct service *service, int64_t time)
{
	struct story story = story_of(event, service, time);

	(common.json ? print_object : print_words)(&story);
}
