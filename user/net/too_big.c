#include "net/too_big.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/log.h"

/* From <linux/icmp.h>, which clashes with the C library's headers. */
#define ICMP_FILTER 1

enum { LEAST_IPV4_MTU = 576, LEAST_IPV6_MTU = 1280, READS_PER_WAKE = 64, LONGEST_MESSAGE = 2048 };

struct too_big {
	struct event *readers[2];
	void (*heard)(const struct address *, uint32_t, void *);
	void *user;
};

static bool is_tunnel(uint8_t protocol)
{
	return protocol == IPPROTO_IPIP || protocol == IPPROTO_IPV6 || protocol == IPPROTO_UDP;
}

/* An IPv4 raw socket gets the IP header too, and the message before its checksum is checked. */
static void read_ipv4(const struct too_big *self, const uint8_t *packet, size_t size)
{
	size_t start = (size_t)(packet[0] & 0xf) * 4;
	struct {
		struct icmphdr icmp;
		struct iphdr quoted;
	} message;

	if (size < start + sizeof(message) ||
	    checksum_finish(checksum_add(0, packet + start, size - start)))
		return;
	memcpy(&message, packet + start, sizeof(message));
	struct address end = address_from_ipv4(message.quoted.daddr);
	uint32_t mtu = ntohs(message.icmp.un.frag.mtu);

	if (message.icmp.type == ICMP_DEST_UNREACH && message.icmp.code == ICMP_FRAG_NEEDED &&
	    mtu && is_tunnel(message.quoted.protocol))
		self->heard(&end, MAX(mtu, LEAST_IPV4_MTU), self->user);
}

static void read_ipv6(const struct too_big *self, const uint8_t *packet, size_t size)
{
	struct {
		struct icmp6_hdr icmp;
		struct ip6_hdr quoted;
	} message;

	if (size < sizeof(message))
		return;
	memcpy(&message, packet, sizeof(message));
	struct address end = address_from_wire(AF_INET6, &message.quoted.ip6_dst);
	uint32_t mtu = ntohl(message.icmp.icmp6_mtu);

	if (message.icmp.icmp6_type == ICMP6_PACKET_TOO_BIG && address_is_ipv6(&end) &&
	    is_tunnel(message.quoted.ip6_nxt))
		self->heard(&end, MAX(mtu, LEAST_IPV6_MTU), self->user);
}

static void on_readable(evutil_socket_t socket, short what, void *self)
{
	uint8_t packet[LONGEST_MESSAGE];

	for (int i = 0; i < READS_PER_WAKE; i++) {
		struct sockaddr_storage from = { 0 };
		socklen_t length = sizeof(from);
		ssize_t size = recvfrom(socket, packet, sizeof(packet), 0, (void *)&from, &length);

		if (size <= 0)
			return;
		(from.ss_family == AF_INET ? read_ipv4 : read_ipv6)(self, packet, size);
	}
}

static int filter(int socket, int family)
{
	uint32_t blocked = ~(1U << ICMP_DEST_UNREACH);
	struct icmp6_filter types;

	if (family == AF_INET)
		return setsockopt(socket, SOL_RAW, ICMP_FILTER, &blocked, sizeof(blocked));
	ICMP6_FILTER_SETBLOCKALL(&types);
	ICMP6_FILTER_SETPASS(ICMP6_PACKET_TOO_BIG, &types);
	return setsockopt(socket, IPPROTO_ICMPV6, ICMP6_FILTER, &types, sizeof(types));
}

static struct event *listen_to(struct too_big *self, struct event_base *base, int family)
{
	int raw = socket(family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC,
			 family == AF_INET ? IPPROTO_ICMP : IPPROTO_ICMPV6);

	if (raw < 0 || filter(raw, family)) {
		if (errno != EAFNOSUPPORT)
			log_warning("cannot learn the path MTU to IPv%d backends: %s; grant "
				    "CAP_NET_RAW, or set `mtu` on their routes",
				    family == AF_INET ? 4 : 6, g_strerror(errno));
		if (raw >= 0)
			close(raw);
		return nullptr;
	}
	struct event *reader = event_new(base, raw, EV_READ | EV_PERSIST, on_readable, self);

	event_add(reader, nullptr);
	return reader;
}

struct too_big *too_big_new(struct event_base *base,
			    void (*heard)(const struct address *, uint32_t mtu, void *), void *user)
{
	struct too_big *self = g_new(struct too_big, 1);

	*self = (struct too_big){
		{ listen_to(self, base, AF_INET), listen_to(self, base, AF_INET6) }, heard, user
	};
	return self;
}

void too_big_free(struct too_big *self)
{
	for (size_t i = 0; i < G_N_ELEMENTS(self->readers); i++) {
		if (!self->readers[i])
			continue;
		int raw = event_get_fd(self->readers[i]);

		event_free(self->readers[i]);
		close(raw);
	}
	g_free(self);
}
