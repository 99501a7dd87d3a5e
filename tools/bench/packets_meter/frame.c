#include "frame.h"

#include <err.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

enum { CLIENT_SEQUENCE = 1000, SERVER_SEQUENCE = 5000 };

static uint64_t sum_words(const uint8_t *bytes, size_t size)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += (uint64_t)bytes[i] << (i % 2 * 8);
	return sum;
}

static void set_checksum(struct frame *frame, uint32_t offset, uint64_t sum)
{
	memset(frame->bytes + offset, 0xff, 2);
	add_to_checksum(frame->bytes, offset, sum);
}

static void append(struct frame *frame, const void *bytes, size_t size)
{
	if (frame->size + size > MAX_FRAME_BYTES / 2)
		errx(2, "the payload is too long");
	memcpy(frame->bytes + frame->size, bytes, size);
	frame->size += size;
}

static void append_ipv4(struct frame *frame, uint8_t protocol, uint16_t carried)
{
	struct iphdr ip = {
		.version = 4,
		.ihl = sizeof(ip) / 4,
		.tot_len = htons(sizeof(ip) + carried),
		.frag_off = htons(IP_DF),
		.ttl = IPDEFTTL,
		.protocol = protocol,
	};

	frame->places.ip_checksum = frame->size + offsetof(struct iphdr, check);
	frame->places.source = frame->size + offsetof(struct iphdr, saddr);
	frame->places.target = frame->size + offsetof(struct iphdr, daddr);
	append(frame, &ip, sizeof(ip));
	set_checksum(frame, frame->places.ip_checksum,
		     sum_words(frame->bytes + ETH_HLEN, sizeof(ip)));
}

static void append_ipv6(struct frame *frame, const struct traffic *traffic, uint8_t protocol,
			uint16_t carried)
{
	struct ip6_hdr ip = { 0 };

	ip.ip6_vfc = 6 << 4;
	ip.ip6_plen = htons(carried);
	ip.ip6_nxt = protocol;
	ip.ip6_hlim = IPDEFTTL;
	memcpy(&ip.ip6_src, &traffic->source, 12);
	memcpy(&ip.ip6_dst, &traffic->target, 12);
	frame->places.source =
		frame->size + offsetof(struct ip6_hdr, ip6_src) + (traffic->scattered ? 4 : 12);
	frame->places.target = frame->size + offsetof(struct ip6_hdr, ip6_dst) + 12;
	append(frame, &ip, sizeof(ip));
}

static void append_tcp(struct frame *frame, enum step step)
{
	bool from_server = step == STEP_SYN_ACK || step == STEP_REPLY;
	struct tcphdr tcp = { 0 };

	tcp.syn = step == STEP_SYN || step == STEP_SYN_ACK;
	tcp.ack = step != STEP_SYN;
	tcp.seq = htonl((from_server ? SERVER_SEQUENCE : CLIENT_SEQUENCE) + !tcp.syn);
	tcp.ack_seq = tcp.ack ? htonl((from_server ? CLIENT_SEQUENCE : SERVER_SEQUENCE) + 1) : 0;
	tcp.doff = sizeof(tcp) / 4;
	tcp.window = htons(UINT16_MAX);
	frame->places.checksum = frame->size + offsetof(struct tcphdr, check);
	append(frame, &tcp, sizeof(tcp));
}

static void append_udp(struct frame *frame, uint16_t carried)
{
	struct udphdr udp = { .len = htons(carried) };

	frame->places.checksum = frame->size + offsetof(struct udphdr, check);
	append(frame, &udp, sizeof(udp));
}

static void clear_key(struct frame *frame)
{
	uint8_t *key = memmem(frame->bytes, frame->size, "????", 4);

	if (!key)
		return;
	/* An odd offset would swap the bytes of its share in the checksum. */
	frame->places.key = key - frame->bytes;
	if (frame->places.key % 2 || frame->places.key + 4 > HEAD_BYTES)
		errx(2, "???? must be at an even offset in the first %d bytes", HEAD_BYTES);
	memset(key, 0, 4);
}

struct frame frame_template(const struct traffic *traffic, enum step step)
{
	bool ipv4 = address_family(&traffic->target) == AF_INET;
	uint8_t protocol = traffic->udp ? IPPROTO_UDP : IPPROTO_TCP;
	size_t ports = ETH_HLEN + (ipv4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr));
	size_t header = traffic->udp ? sizeof(struct udphdr) : sizeof(struct tcphdr);
	size_t payload = g_bytes_get_size(traffic->payload);
	uint16_t carried = payload ? header + payload : HEAD_BYTES - ports;
	struct ethhdr ethernet = { .h_source = { 2 },
				   .h_proto = htons(ipv4 ? ETH_P_IP : ETH_P_IPV6) };
	struct frame frame = { .places.ports = ports };

	memcpy(ethernet.h_dest, traffic->mac, ETH_ALEN);
	append(&frame, &ethernet, sizeof(ethernet));
	if (ipv4)
		append_ipv4(&frame, protocol, carried);
	else
		append_ipv6(&frame, traffic, protocol, carried);
	if (traffic->udp)
		append_udp(&frame, carried);
	else
		append_tcp(&frame, step);
	if (payload)
		append(&frame, g_bytes_get_data(traffic->payload, nullptr), payload);
	clear_key(&frame);
	frame.size = MAX(ports + carried, HEAD_BYTES);

	/* Both IP headers end with the addresses, so the pseudo-header's are right before. */
	size_t addresses = ports - (ipv4 ? 8 : 32);

	set_checksum(&frame, frame.places.checksum,
		     sum_words(frame.bytes + addresses, frame.size - addresses) + htons(protocol) +
			     htons(carried));
	return frame;
}

struct traffic traffic_answering(const struct traffic *traffic, const struct frame *request)
{
	struct traffic answer = *traffic;

	if (address_family(&traffic->target) == AF_INET6) {
		memcpy(&answer.source, request->bytes + request->places.target - 12, 16);
		memcpy(&answer.target, request->bytes + request->places.source - 12, 16);
	}
	return answer;
}

struct marks marks_answering(const struct frame *request)
{
	struct marks marks = { 0 };

	memcpy(&marks.source, request->bytes + request->places.target, 4);
	memcpy(&marks.target, request->bytes + request->places.source, 4);
	memcpy(&marks.source_port, request->bytes + request->places.ports + 2, 2);
	memcpy(&marks.target_port, request->bytes + request->places.ports, 2);
	return marks;
}
