#include "health/wire.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <unistd.h>

#include "base/sockets.h"

enum { BATCH = 32, CAPTURED_BYTES = WINDOW + 256, LOWEST_PORT = 1024, RECEIVE_BUFFER = 16 << 20 };

/* Packets that wait for a dead neighbour are charged to the raw socket. They must not crowd out
 * the probes of live ones. */
enum { SEND_BUFFER = 512 << 20 };

/* Arrays of two are for IPv4 and IPv6. */
struct vrf_sockets {
	int tcp[WIRE_PORTS], udp[WIRE_PORTS]; /* hold the ports */
	unsigned held;
	struct event *readers[2];
};

struct wire {
	struct event_base *base;
	wire_receiver *receive;
	void *user;
	uint16_t ports[WIRE_PORTS]; /* from high to low */
	GHashTable *vrfs;	    /* struct vrf_sockets, by device; 0 is the default VRF */
	int senders[2];
	uint8_t packets[BATCH][CAPTURED_BYTES];
};

/* Returns -1, and keeps errno. */
static int discard(int fd)
{
	int code = errno;

	if (fd >= 0)
		close(fd);
	errno = code;
	return -1;
}

static bool set_filter(int fd, struct sock_filter *code, size_t length)
{
	struct sock_fprog program = { length, code };

	return !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* Without CAP_NET_ADMIN the size is capped by a sysctl. */
static void set_buffer(int fd, int forced, int capped, int size)
{
	if (!set_option(fd, SOL_SOCKET, forced, size))
		set_option(fd, SOL_SOCKET, capped, size);
}

/* A socket that drops everything keeps the host from answering for the port with RST or ICMP. */
static int hold_port(int type, uint16_t port, int vrf)
{
	int fd = open_socket(AF_INET6, type, 0);
	bool ipv6 = fd >= 0 || errno != EAFNOSUPPORT;
	struct endpoint any = { .address.words[2] = ipv6 ? 0 : IPV4_MAPPED, .port = port };
	struct sock_filter drop = BPF_STMT(BPF_RET, 0);
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(&any, &address);

	if (!ipv6)
		fd = open_socket(AF_INET, type, 0);
	if (fd >= 0 && set_filter(fd, &drop, 1) &&
	    (!ipv6 || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false)) &&
	    (!vrf || (set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, vrf) &&
		      set_option(fd, SOL_SOCKET, SO_REUSEPORT, true))) &&
	    !bind(fd, (struct sockaddr *)&address, size) && (type != SOCK_STREAM || !listen(fd, 0)))
		return fd;
	return discard(fd);
}

static bool fail_to_reserve(GError **error)
{
	return fail(error, "cannot reserve a port for health probes: %m%s",
		    errno == EMFILE ? "; raise `ulimit -n`" : "");
}

/* Takes the highest free ephemeral ports: no service may listen there, and a restart gets the same
 * ones back. */
static bool choose_ports(struct wire *wire, struct vrf_sockets *own, GError **error)
{
	g_autofree char *range = nullptr;

	if (!g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, nullptr, error))
		return false;
	for (guint64 port = g_ascii_strtoull(range + strcspn(range, " \t"), nullptr, 10);
	     port >= LOWEST_PORT && own->held < WIRE_PORTS; port--) {
		int tcp = own->tcp[own->held] = hold_port(SOCK_STREAM, port, 0);

		if (tcp >= 0 && (own->udp[own->held] = hold_port(SOCK_DGRAM, port, 0)) >= 0)
			wire->ports[own->held++] = port;
		else if (discard(tcp) && errno != EADDRINUSE)
			return fail_to_reserve(error);
	}
	return own->held == WIRE_PORTS ||
	       fail(error, "health probes need %d free ports; widen net.ipv4.ip_local_port_range",
		    WIRE_PORTS);
}

/* A socket of the default VRF takes its port in all VRFs, yet gets packets only in its own. So it
 * shares the port for a moment. UDP needs nothing: the host's ICMP error spoils no answer. */
static bool hold_ports_in(const struct wire *wire, struct vrf_sockets *own, int vrf, GError **error)
{
	const struct vrf_sockets *first = g_hash_table_lookup(wire->vrfs, nullptr);

	for (unsigned i = 0; i < WIRE_PORTS; own->held = ++i) {
		set_option(first->tcp[i], SOL_SOCKET, SO_REUSEPORT, true);
		own->tcp[i] = hold_port(SOCK_STREAM, wire->ports[i], vrf);
		own->udp[i] = -1;
		set_option(first->tcp[i], SOL_SOCKET, SO_REUSEPORT, false);
		if (own->tcp[i] < 0)
			return fail_to_reserve(error);
	}
	return true;
}

/* Passes packets to the range of our ports, and ICMP errors that quote a packet from there. */
static bool filter_answers(const struct wire *wire, int fd, bool ipv6, uint8_t packet_type)
{
	unsigned ip_size = ipv6 ? 40 : 20, icmp = ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ, packet_type, 0, 11),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_AD_OFF + SKF_AD_PROTOCOL),
		BPF_JUMP(BPF_JMP | BPF_JEQ, ipv6 ? ETH_P_IPV6 : ETH_P_IP, 0, 9),
		BPF_STMT(ipv6 ? BPF_LDX | BPF_IMM : BPF_LDX | BPF_B | BPF_MSH, ipv6 ? ip_size : 0),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ipv6 ? 6 : 9),
		BPF_JUMP(BPF_JMP | BPF_JEQ, icmp, 0, 2),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, 8 + ip_size),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, 2),
		BPF_JUMP(BPF_JMP | BPF_JGE, wire->ports[WIRE_PORTS - 1], 0, 2),
		BPF_JUMP(BPF_JMP | BPF_JGT, wire->ports[0], 1, 0),
		BPF_STMT(BPF_RET, CAPTURED_BYTES),
		BPF_STMT(BPF_RET, 0),
	};

	return set_filter(fd, code, G_N_ELEMENTS(code));
}

static void on_readable(evutil_socket_t fd, short events, void *user)
{
	struct wire *wire = user;
	struct mmsghdr messages[BATCH];
	struct iovec buffers[BATCH];

	for (int i = 0; i < BATCH; i++) {
		buffers[i] = (struct iovec){ wire->packets[i], CAPTURED_BYTES };
		messages[i] = (struct mmsghdr){ { .msg_iov = &buffers[i], .msg_iovlen = 1 } };
	}

	int count = recvmmsg(fd, messages, BATCH, 0, nullptr);

	for (int i = 0; i < count; i++) {
		struct segment segment;

		if (packet_parse(wire->packets[i], messages[i].msg_len, &segment))
			wire->receive(&segment, wire->user);
	}
}

static bool fail_socket(GError **error)
{
	return fail(error, "cannot open a raw socket for health probes: %m%s",
		    errno == EPERM ? "; run as root, or grant CAP_NET_RAW" : "");
}

/* The default VRF's readers get what arrives in any. But what the host sends to itself within a VRF
 * shows only to a socket that taps all that the VRF's device sends. */
static bool open_readers(struct wire *wire, struct vrf_sockets *own, int vrf, GError **error)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		uint16_t protocol = ipv6 ? ETH_P_IPV6 : ETH_P_IP;
		struct sockaddr_ll where = { AF_PACKET, htons(vrf ? ETH_P_ALL : protocol), vrf };
		int fd = open_socket(AF_PACKET, SOCK_DGRAM, 0);

		if (fd < 0 ||
		    !(own->readers[ipv6] =
			      watch_socket(wire->base, fd, EV_READ, on_readable, wire)) ||
		    !filter_answers(wire, fd, ipv6, vrf ? PACKET_OUTGOING : PACKET_HOST) ||
		    bind(fd, (struct sockaddr *)&where, sizeof(where)))
			return fail_socket(error);
		set_buffer(fd, SO_RCVBUFFORCE, SO_RCVBUF, RECEIVE_BUFFER);
	}
	return true;
}

static void vrf_sockets_free(void *data)
{
	struct vrf_sockets *own = data;

	g_clear_pointer(&own->readers[0], close_watched);
	g_clear_pointer(&own->readers[1], close_watched);
	for (unsigned i = 0; i < own->held; i++) {
		discard(own->tcp[i]);
		discard(own->udp[i]);
	}
	g_free(own);
}

static gboolean is_gone(void *vrf, void *sockets, void *unused)
{
	char name[IF_NAMESIZE];

	return vrf && !if_indextoname(GPOINTER_TO_INT(vrf), name) && errno == ENXIO;
}

bool wire_listen(struct wire *wire, int vrf, bool local, GError **error)
{
	void *key = GINT_TO_POINTER(vrf);
	struct vrf_sockets *own = g_hash_table_lookup(wire->vrfs, key);

	if (!own) {
		if (vrf && !wire_listen(wire, 0, false, error))
			return false;
		g_hash_table_foreach_remove(wire->vrfs, is_gone, nullptr);
		g_hash_table_insert(wire->vrfs, key, own = g_new0(struct vrf_sockets, 1));
	}
	if ((own->held ||
	     (vrf ? hold_ports_in(wire, own, vrf, error) : choose_ports(wire, own, error))) &&
	    ((vrf && !local) || own->readers[0] || open_readers(wire, own, vrf, error)))
		return true;
	g_hash_table_remove(wire->vrfs, key);
	return false;
}

struct wire *wire_new(struct event_base *base, wire_receiver *receive, void *user)
{
	struct wire *wire = g_new0(struct wire, 1);

	wire->base = base;
	wire->receive = receive;
	wire->user = user;
	wire->vrfs = g_hash_table_new_full(nullptr, nullptr, nullptr, vrf_sockets_free);
	wire->senders[0] = wire->senders[1] = -1;
	return wire;
}

void wire_free(struct wire *wire)
{
	discard(wire->senders[0]);
	discard(wire->senders[1]);
	g_hash_table_unref(wire->vrfs);
	g_free(wire);
}

uint16_t wire_port(const struct wire *wire, unsigned index)
{
	return wire->ports[index % WIRE_PORTS];
}

bool wire_owns_port(const struct wire *wire, uint16_t port)
{
	if (port > wire->ports[0])
		return false;
	for (unsigned i = WIRE_PORTS; i-- && wire->ports[i] <= port;)
		if (wire->ports[i] == port)
			return true;
	return false;
}

/* The kernel routes a raw packet by its control message, and not by its header. */
static void name_source(struct msghdr *message, const struct address *source, int vrf)
{
	struct in_pktinfo ipv4 = { vrf, { source->words[3] } };
	struct in6_pktinfo ipv6 = { .ipi6_ifindex = vrf };
	struct cmsghdr *header = message->msg_control;
	bool is_ipv6 = address_is_ipv6(source);
	size_t size = is_ipv6 ? sizeof(ipv6) : sizeof(ipv4);

	if (!IN6_IS_ADDR_LINKLOCAL(
		    source->words)) /* for which the kernel would want the link too */
		memcpy(&ipv6.ipi6_addr, source->bytes, sizeof(ipv6.ipi6_addr));
	*header = (struct cmsghdr){ CMSG_LEN(size), is_ipv6 ? SOL_IPV6 : SOL_IP,
				    is_ipv6 ? IPV6_PKTINFO : IP_PKTINFO };
	memcpy(CMSG_DATA(header), is_ipv6 ? (void *)&ipv6 : &ipv4, size);
	message->msg_controllen = CMSG_SPACE(size);
}

static int open_sender(bool ipv6)
{
	int fd = open_socket(ipv6 ? AF_INET6 : AF_INET, SOCK_RAW, IPPROTO_RAW);

	/* A NAT source need not be an address of the host. */
	if (fd < 0 || !set_option(fd, ipv6 ? SOL_IPV6 : SOL_IP,
				  ipv6 ? IPV6_TRANSPARENT : IP_TRANSPARENT, true))
		return discard(fd);
	set_buffer(fd, SO_SNDBUFFORCE, SO_SNDBUF, SEND_BUFFER);
	return fd;
}

bool wire_send(struct wire *wire, int vrf, const void *packet, size_t size, GError **error)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))] = { 0 };
	struct sockaddr_storage address;
	struct segment segment;

	if (!packet_parse(packet, size, &segment))
		return fail(error, "cannot send a packet that is neither TCP nor UDP");

	const struct address *to = &segment.to.address;
	bool ipv6 = address_is_ipv6(to);
	struct msghdr message = { &address, endpoint_to_socket(&(struct endpoint){ *to }, &address),
				  &(struct iovec){ (void *)packet, size }, 1, control };

	if (wire->senders[ipv6] < 0 && (wire->senders[ipv6] = open_sender(ipv6)) < 0)
		return fail_socket(error);
	name_source(&message, &segment.from.address, vrf);
	return sendmsg(wire->senders[ipv6], &message, 0) >= 0 ||
	       fail(error, "cannot send to %s: %m", show_address(to).text);
}
