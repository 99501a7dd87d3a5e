#include "dataplane/fragmenter.h"

#include <bpf/libbpf.h>
#include <netinet/ip.h>

#include "base/checksum.h"
#include "table.h"

enum { MOST_HEADER_BYTES = 60, PACKETS_A_TURN = 64 };

struct fragmenter {
	struct dataplane *dataplane;
	struct ring_buffer *ring;
	struct event *event;
	struct sender *sender;
	int budget;
};

/* Later fragments carry only the options that ask to be copied (RFC 791). */
static void blank_options(uint8_t *options, size_t size)
{
	for (size_t at = 0, length; at < size && options[at] != IPOPT_END; at += length) {
		length = options[at] == IPOPT_NOP || at + 1 == size
				 ? 1
				 : CLAMP(options[at + 1], 2, size - at);
		if (!IPOPT_COPIED(options[at]))
			memset(options + at, IPOPT_NOP, length);
	}
}

/* The program has checked the header. */
static int fragment(void *context, void *data, size_t size)
{
	struct fragmenter *fragmenter = context;
	const struct oversized *order = data;
	union {
		struct ip ip;
		uint8_t bytes[SENDER_MOST_BYTES];
	} piece;

	memcpy(&piece, order->packet, MOST_HEADER_BYTES);

	size_t header = 4 * (size_t)piece.ip.ip_hl, total = order->length - header;
	size_t most =
		(CLAMP(order->mtu, MOST_HEADER_BYTES + 8, SENDER_MOST_BYTES) - header) / 8 * 8;
	uint16_t place = ntohs(piece.ip.ip_off);

	piece.ip.ip_ttl--;
	for (size_t done = 0, step; done < total; done += step) {
		step = MIN(most, total - done);
		memcpy(piece.bytes + header, order->packet + header + done, step);
		piece.ip.ip_len = htons(header + step);
		piece.ip.ip_off = htons((place + done / 8) | (done + step < total ? IP_MF : 0));
		piece.ip.ip_sum = 0;
		piece.ip.ip_sum = checksum_finish(checksum_add(0, &piece, header));
		sender_send(fragmenter->sender, &order->tunnel, &piece, header + step, nullptr);
		blank_options(piece.bytes + sizeof(piece.ip), header - sizeof(piece.ip));
	}

	/* A flood must leave the event loop its turn. */
	return --fragmenter->budget > 0 ? 0 : -1;
}

static void take_turn(evutil_socket_t fd, short what, void *argument)
{
	struct fragmenter *fragmenter = argument;

	fragmenter->dataplane->shared->fragmenting_until = tick_now() + TICKS(2);
	fragmenter->budget = PACKETS_A_TURN;
	ring_buffer__consume(fragmenter->ring);
}

struct fragmenter *fragmenter_new(struct event_base *base, struct dataplane *dataplane,
				  struct sender *sender, GError **error)
{
	struct fragmenter *fragmenter = g_new(struct fragmenter, 1);
	int map = dataplane->maps[MAP_OVERSIZED];

	*fragmenter = (struct fragmenter){
		dataplane, ring_buffer__new(map, fragment, fragmenter, nullptr),
		event_new(base, map, EV_READ | EV_PERSIST, take_turn, fragmenter), sender
	};
	if (!fragmenter->ring) {
		fail(error, "cannot listen for packets to fragment: %m");
		fragmenter_free(fragmenter);
		return nullptr;
	}
	event_add(fragmenter->event, &(struct timeval){ 1 });
	take_turn(map, 0, fragmenter);
	return fragmenter;
}

void fragmenter_free(struct fragmenter *fragmenter)
{
	if (!fragmenter)
		return;
	fragmenter->dataplane->shared->fragmenting_until = 0;
	event_free(fragmenter->event);
	ring_buffer__free(fragmenter->ring);
	g_free(fragmenter);
}
