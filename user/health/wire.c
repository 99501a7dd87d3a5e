#include "health/wire.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <unistd.h>

enum { BATCH = 32, CAPTURED_BYTES = 2304, LOWEST_PORT = 1024, RECEIVE_BUFFER = 16 << 20 };

/* Packets that wait for a dead neighbour are charged to the raw socket. They must not crowd out
 * the probes of live ones. */
enum { SEND_BUFFER = 512 << 20 };

/* Arrays of two are for IPv4 and IPv6. */
struct vrf_sockets {
	GArray *sockets;
	struct event *taps[2]; /* once a backend on this host is probed */
};

struct wire {
	struct event_base *base;
	wire_receiver *receive;
	void *user;
	uint16_t ports[WIRE_PORTS]; /* falling */
	int listeners[WIRE_PORTS];  /* the TCP socket that holds each */
	GArray *sockets;	    /* all of them, but for the VRFs' */
	GHashTable *vrfs;	    /* struct vrf_sockets, by device */
	bool has_ipv6;
	int senders[2];
	struct event *readers[2];
	uint8_t packets[BATCH][CAPTURED_BYTES];
};

static int open_socket(GArray *sockets, int family, int type, int protocol)
{
	int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);

	if (fd >= 0)
		g_array_append_val(sockets, fd);
	return fd;
}

static void close_from(GArray *sockets, guint first)
{
	int code = errno;

	for (guint i = first; i < sockets->len; i++)
		close(g_array_index(sockets, int, i));
	g_array_set_size(sockets, first);
	errno = code;
}

static void close_all(void *sockets)
{
	close_from(sockets, 0);
	g_array_unref(sockets);
}

static bool set_option(int fd, int level, int option, int value)
{
	return !setsockopt(fd, level, option, &value, sizeof(value));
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
static bool hold_port(const struct wire *wire, GArray *sockets, int type, uint16_t port, int vrf)
{
	struct endpoint any = { .address.words[2] = wire->has_ipv6 ? 0 : IPV4_MAPPED,
				.port = port };
	struct sock_filter drop = BPF_STMT(BPF_RET, 0);
	struct sockaddr_storage address;
	socklen_t size = endpoint_to_socket(&any, &address);
	int fd = open_socket(sockets, address.ss_family, type, 0);

	return fd >= 0 && set_filter(fd, &drop, 1) &&
	       (!wire->has_ipv6 || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false)) &&
	       (!vrf || (set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, vrf) &&
			 set_option(fd, SOL_SOCKET, SO_REUSEPORT, true))) &&
	       !bind(fd, (struct sockaddr *)&address, size) &&
	       (type != SOCK_STREAM || !listen(fd, 0));
}

static bool fail_to_reserve(GError **error)
{
	return fail(error, "cannot reserve a port for health probes: %m%s",
		    errno == EMFILE ? "; raise `ulimit -n`" : "");
}

/* Takes the highest free ephemeral ports: no service may listen there, and a restart gets the same
 * ones back. */
static bool hold_ports(struct wire *wire, GError **error)
{
	g_autofree char *range = NULL;
	unsigned held = 0;

	if (!g_file_get_contents("/proc/sys/net/ipv4/ip_local_port_range", &range, NULL, error))
		return false;
	for (guint64 port = g_ascii_strtoull(range + strcspn(range, " \t"), NULL, 10);
	     port >= LOWEST_PORT && held < WIRE_PORTS; port--) {
		guint before = wire->sockets->len;

		if (hold_port(wire, wire->sockets, SOCK_STREAM, port, 0) &&
		    hold_port(wire, wire->sockets, SOCK_DGRAM, port, 0)) {
			wire->listeners[held] = g_array_index(wire->sockets, int, before);
			wire->ports[held++] = port;
			continue;
		}
		close_from(wire->sockets, before);
		if (errno != EADDRINUSE)
			return fail_to_reserve(error);
	}
	return held == WIRE_PORTS ||
	       fail(error, "health probes need %d free ports; widen net.ipv4.ip_local_port_range",
		    WIRE_PORTS);
}

/* Passes packets to our ports, and ICMP errors that quote a packet from one. */
static bool filter_answers(const struct wire *wire, int fd, bool ipv6, uint8_t packet_type)
{
	enum { HEAD = 11 };
	unsigned ip_size = ipv6 ? 40 : 20, icmp = ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
	struct sock_filter code[HEAD + WIRE_PORTS + 2] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
		BPF_JUMP(BPF_JMP | BPF_JEQ, packet_type, 0, HEAD + WIRE_PORTS - 2),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_AD_OFF + SKF_AD_PROTOCOL),
		BPF_JUMP(BPF_JMP | BPF_JEQ, ipv6 ? ETH_P_IPV6 : ETH_P_IP, 0, HEAD + WIRE_PORTS - 4),
		BPF_STMT(ipv6 ? BPF_LDX | BPF_IMM : BPF_LDX | BPF_B | BPF_MSH, ipv6 ? ip_size : 0),
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ipv6 ? 6 : 9),
		BPF_JUMP(BPF_JMP | BPF_JEQ, icmp, 0, 2),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, 8 + ip_size),
		BPF_STMT(BPF_JMP | BPF_JA, 1),
		BPF_STMT(BPF_LD | BPF_H | BPF_IND, 2),
		BPF_JUMP(BPF_JMP | BPF_JGE, wire->ports[WIRE_PORTS - 1], 0, WIRE_PORTS),
		[HEAD + WIRE_PORTS] = BPF_STMT(BPF_RET, 0),
		BPF_STMT(BPF_RET, CAPTURED_BYTES),
	};

	for (unsigned i = 0; i < WIRE_PORTS; i++)
		code[HEAD + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, wire->ports[i],
							      WIRE_PORTS - i, 0);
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

	int count = recvmmsg(fd, messages, BATCH, 0, NULL);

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

/* With no VRF, these read what arrives anywhere. What the host sends to itself within a VRF is kept
 * from such sockets, and shows only to one that taps all that the VRF's device sends. */
static bool open_readers(struct wire *wire, GArray *sockets, int vrf, struct event **readers,
			 GError **error)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		uint16_t protocol = ipv6 ? ETH_P_IPV6 : ETH_P_IP;
		struct sockaddr_ll where = { AF_PACKET, htons(vrf ? ETH_P_ALL : protocol), vrf };
		int fd = open_socket(sockets, AF_PACKET, SOCK_DGRAM, 0);

		if (fd < 0 ||
		    !filter_answers(wire, fd, ipv6, vrf ? PACKET_OUTGOING : PACKET_HOST) ||
		    bind(fd, (struct sockaddr *)&where, sizeof(where)))
			return fail_socket(error);
		set_buffer(fd, SO_RCVBUFFORCE, SO_RCVBUF, RECEIVE_BUFFER);
		readers[ipv6] = event_new(wire->base, fd, EV_READ | EV_PERSIST, on_readable, wire);
		if (!readers[ipv6] || event_add(readers[ipv6], NULL))
			return fail_socket(error);
	}
	return true;
}

static void stop_readers(struct event **readers)
{
	g_clear_pointer(&readers[0], event_free);
	g_clear_pointer(&readers[1], event_free);
}

static void vrf_sockets_free(void *data)
{
	struct vrf_sockets *own = data;

	stop_readers(own->taps);
	close_all(own->sockets);
	g_free(own);
}

static gboolean is_gone(void *vrf, void *sockets, void *unused)
{
	char name[IF_NAMESIZE];

	return !if_indextoname(GPOINTER_TO_INT(vrf), name) && errno == ENXIO;
}

/* A socket of no VRF takes its port in all of them, yet hears only the default one. So it shares
 * the port for a moment. UDP needs nothing: the host's ICMP error does not spoil an answer. */
static bool hold_ports_in(const struct wire *wire, GArray *sockets, int vrf, GError **error)
{
	bool held = true;

	for (unsigned i = 0; held && i < WIRE_PORTS; i++) {
		held = (set_option(wire->listeners[i], SOL_SOCKET, SO_REUSEPORT, true) &&
			hold_port(wire, sockets, SOCK_STREAM, wire->ports[i], vrf)) ||
		       fail_to_reserve(error);
		set_option(wire->listeners[i], SOL_SOCKET, SO_REUSEPORT, false);
	}
	return held;
}

bool wire_enter_vrf(struct wire *wire, int vrf, bool local, GError **error)
{
	if (!vrf)
		return true;

	void *key = GINT_TO_POINTER(vrf);
	struct vrf_sockets *own = g_hash_table_lookup(wire->vrfs, key);

	if (!own) {
		g_hash_table_foreach_remove(wire->vrfs, is_gone, NULL);
		own = g_new0(struct vrf_sockets, 1);
		own->sockets = g_array_new(false, false, sizeof(int));
		g_hash_table_insert(wire->vrfs, key, own);
	}
	if ((own->sockets->len || hold_ports_in(wire, own->sockets, vrf, error)) &&
	    (!local || own->taps[0] || open_readers(wire, own->sockets, vrf, own->taps, error)))
		return true;
	g_hash_table_remove(wire->vrfs, key);
	return false;
}

static bool open_senders(struct wire *wire, GError **error)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		int fd = open_socket(wire->sockets, ipv6 ? AF_INET6 : AF_INET, SOCK_RAW,
				     IPPROTO_RAW);

		if (fd < 0)
			return (ipv6 && errno == EAFNOSUPPORT) || fail_socket(error);
		/* A NAT source need not be an address of the host. */
		if (!set_option(fd, ipv6 ? SOL_IPV6 : SOL_IP,
				ipv6 ? IPV6_TRANSPARENT : IP_TRANSPARENT, true))
			return fail_socket(error);
		set_buffer(fd, SO_SNDBUFFORCE, SO_SNDBUF, SEND_BUFFER);
		wire->senders[ipv6] = fd;
		wire->has_ipv6 = ipv6;
	}
	return true;
}

struct wire *wire_new(struct event_base *base, wire_receiver *receive, void *user, GError **error)
{
	struct wire *wire = g_new0(struct wire, 1);

	wire->base = base;
	wire->receive = receive;
	wire->user = user;
	wire->sockets = g_array_new(false, false, sizeof(int));
	wire->vrfs = g_hash_table_new_full(NULL, NULL, NULL, vrf_sockets_free);
	if (open_senders(wire, error) && hold_ports(wire, error) &&
	    open_readers(wire, wire->sockets, 0, wire->readers, error))
		return wire;
	wire_free(wire);
	return NULL;
}

void wire_free(struct wire *wire)
{
	stop_readers(wire->readers);
	close_all(wire->sockets);
	g_hash_table_unref(wire->vrfs);
	g_free(wire);
}

uint16_t wire_port(const struct wire *wire, unsigned index)
{
	return wire->ports[index % WIRE_PORTS];
}

bool wire_owns_port(const struct wire *wire, uint16_t port)
{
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

	memcpy(&ipv6.ipi6_addr, source->bytes, sizeof(ipv6.ipi6_addr));
	if (IN6_IS_ADDR_LINKLOCAL(&ipv6.ipi6_addr)) /* the kernel would want its link too */
		ipv6.ipi6_addr = in6addr_any;
	*header = (struct cmsghdr){ CMSG_LEN(size), is_ipv6 ? SOL_IPV6 : SOL_IP,
				    is_ipv6 ? IPV6_PKTINFO : IP_PKTINFO };
	memcpy(CMSG_DATA(header), is_ipv6 ? (void *)&ipv6 : &ipv4, size);
	message->msg_controllen = CMSG_SPACE(size);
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

	if (ipv6 && !wire->has_ipv6)
		return fail(error, "this host has IPv6 turned off");
	name_source(&message, &segment.from.address, vrf);
	return sendmsg(wire->senders[ipv6], &message, 0) >= 0 ||
	       fail(error, "cannot send to %s: %m", show_address(to).text);
}
