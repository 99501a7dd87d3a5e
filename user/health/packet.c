#include "health/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "base/checksum.h"

enum { HOP_LIMIT = 64, QUOTED_BYTES = 8 };

/* Answers are kept small enough for the narrowest IPv6 path. */
static const uint8_t syn_options[] = { TCPOPT_MAXSEG, TCPOLEN_MAXSEG, 1220 >> 8, 1220 & 0xff };

static size_t build_ip(const struct segment *segment, size_t payload, uint8_t *packet)
{
	if (address_is_ipv6(&segment->to.address)) {
		struct ip6_hdr ip = { .ip6_flow = htonl(6 << 28) };

		ip.ip6_plen = htons(payload);
		ip.ip6_nxt = segment->protocol;
		ip.ip6_hlim = HOP_LIMIT;
		memcpy(&ip.ip6_src, &segment->from.address, sizeof(ip.ip6_src));
		memcpy(&ip.ip6_dst, &segment->to.address, sizeof(ip.ip6_dst));
		memcpy(packet, &ip, sizeof(ip));
		return sizeof(ip);
	}

	struct iphdr ip = { .version = 4,
			    .ihl = sizeof(ip) / 4,
			    .tot_len = htons(sizeof(ip) + payload),
			    .frag_off = htons(IP_DF),
			    .ttl = HOP_LIMIT,
			    .protocol = segment->protocol,
			    .saddr = segment->from.address.words[3],
			    .daddr = segment->to.address.words[3] };

	ip.check = checksum_finish(checksum_add(0, &ip, sizeof(ip)));
	memcpy(packet, &ip, sizeof(ip));
	return sizeof(ip);
}

static uint16_t transport_checksum(const struct segment *segment, const void *header,
				   size_t header_size, const void *data, size_t size)
{
	size_t length;
	const void *from = address_wire(&segment->from.address, &length);
	const void *to = address_wire(&segment->to.address, &length);
	uint32_t sum = segment->protocol + header_size + size;

	sum = checksum_add(checksum_add(sum, from, length), to, length);
	return checksum_finish(checksum_add(checksum_add(sum, header, header_size), data, size));
}

size_t packet_build(const struct segment *segment, uint8_t packet[PACKET_BYTES])
{
	bool syn = segment->flags & TH_SYN, is_tcp = segment->protocol == IPPROTO_TCP;
	const uint8_t *data = syn ? syn_options : segment->data;
	size_t size = syn ? sizeof(syn_options) : segment->size;
	struct udphdr udp = { .source = htons(segment->from.port),
			      .dest = htons(segment->to.port),
			      .len = htons(sizeof(udp) + size) };
	struct tcphdr tcp = { .th_sport = udp.source,
			      .th_dport = udp.dest,
			      .th_seq = htonl(segment->sequence),
			      .th_ack = htonl(segment->acknowledged),
			      .th_off = (sizeof(tcp) + (syn ? size : 0)) / 4,
			      .th_flags = segment->flags,
			      .th_win = htons(WINDOW) };
	const void *header = is_tcp ? (void *)&tcp : &udp;
	size_t header_size = is_tcp ? sizeof(tcp) : sizeof(udp);
	uint8_t *end = packet + build_ip(segment, header_size + size, packet);

	tcp.th_sum = transport_checksum(segment, header, header_size, data, size);
	udp.check = tcp.th_sum ? tcp.th_sum : 0xffff;
	end = mempcpy(end, header, header_size);
	if (size)
		end = mempcpy(end, data, size);
	return end - packet;
}

/* Moves the data past a header. */
static bool skip(struct segment *segment, size_t header)
{
	if (header > segment->size)
		return false;
	segment->data += header;
	segment->size -= header;
	return true;
}

static bool parse_ip(struct segment *segment)
{
	struct ip6_hdr ipv6;
	struct iphdr ipv4;
	size_t header = sizeof(ipv6), length;

	if (segment->size >= sizeof(ipv6) && segment->data[0] >> 4 == 6) {
		memcpy(&ipv6, segment->data, sizeof(ipv6));
		segment->from.address = address_from_wire(AF_INET6, &ipv6.ip6_src);
		segment->to.address = address_from_wire(AF_INET6, &ipv6.ip6_dst);
		segment->protocol = ipv6.ip6_nxt;
		length = header + ntohs(ipv6.ip6_plen);
	} else if (segment->size >= sizeof(ipv4) && segment->data[0] >> 4 == 4) {
		memcpy(&ipv4, segment->data, sizeof(ipv4));
		segment->from.address = address_from_ipv4(ipv4.saddr);
		segment->to.address = address_from_ipv4(ipv4.daddr);
		segment->protocol = ipv4.protocol;
		header = ipv4.ihl * 4UL;
		length = ntohs(ipv4.frag_off) & IP_OFFMASK ? 0 : ntohs(ipv4.tot_len);
	} else {
		return false;
	}
	segment->size = MIN(length, segment->size);
	return header >= sizeof(ipv4) && skip(segment, header) && segment->size >= QUOTED_BYTES;
}

enum ending icmp_ending(bool ipv6, uint8_t type, uint8_t code)
{
	if (type != (ipv6 ? ICMP6_DST_UNREACH : ICMP_DEST_UNREACH))
		return ENDING_NONE;
	if (code == (ipv6 ? ICMP6_DST_UNREACH_NOPORT : ICMP_PORT_UNREACH))
		return ENDING_REFUSED;
	if (ipv6 ? code == ICMP6_DST_UNREACH_ADMIN
		 : code == ICMP_NET_ANO || code == ICMP_HOST_ANO || code == ICMP_PKT_FILTERED)
		return ENDING_FILTERED;
	return !ipv6 && code == ICMP_FRAG_NEEDED ? ENDING_NONE : ENDING_UNREACHABLE;
}

bool packet_parse(const uint8_t *packet, size_t size, struct segment *segment)
{
	struct tcphdr tcp = { 0 };

	*segment = (struct segment){ .data = packet, .size = size };
	if (!parse_ip(segment))
		return false;
	if (segment->protocol == IPPROTO_ICMP || segment->protocol == IPPROTO_ICMPV6)
		segment->icmp = icmp_ending(segment->protocol == IPPROTO_ICMPV6, segment->data[0],
					    segment->data[1]);
	if (segment->icmp && !(skip(segment, sizeof(struct icmphdr)) && parse_ip(segment)))
		return false;
	/* UDP has its ports in the same place. */
	memcpy(&tcp, segment->data, MIN(segment->size, sizeof(tcp)));
	segment->from.port = ntohs(tcp.th_sport);
	segment->to.port = ntohs(tcp.th_dport);
	if (segment->protocol != IPPROTO_TCP)
		return segment->protocol == IPPROTO_UDP && skip(segment, sizeof(struct udphdr));
	segment->sequence = ntohl(tcp.th_seq);
	segment->acknowledged = ntohl(tcp.th_ack);
	segment->flags = tcp.th_flags;
	return segment->icmp || (tcp.th_off * 4U >= sizeof(tcp) && skip(segment, tcp.th_off * 4UL));
}
