#include "net/ports.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "net/netlink.h"
#include "net/sysctl.h"

/* "80" or "80-90", or with a tab for the dash. */
static bool parse_range(const char *text, uint64_t *first, uint64_t *last, GError **error)
{
	g_auto(GStrv) ends = g_strsplit_set(text, "-\t", 2);

	return parse_number(ends[0] ? ends[0] : "", 0, UINT16_MAX, first, error) &&
	       parse_number(ends[1] ? ends[1] : ends[0], 0, UINT16_MAX, last, error);
}

static bool read_ephemeral(struct host_ports *ports, GError **error)
{
	g_autofree char *range = sysctl_read("net/ipv4/ip_local_port_range", error);
	uint64_t first, last;

	if (!range || !parse_range(range, &first, &last, error))
		return false;
	ports->ephemeral_first = first;
	ports->ephemeral_last = last;
	return true;
}

static bool read_reserved(struct host_ports *ports, GError **error)
{
	g_autofree char *list = sysctl_read("net/ipv4/ip_local_reserved_ports", error);

	if (!list)
		return false;
	g_auto(GStrv) ranges = g_strsplit(list, ",", -1);

	for (char **range = ranges; *range; range++) {
		uint64_t port, last;

		if (!parse_range(*range, &port, &last, error))
			return false;
		for (; port <= last; port++)
			ports->reserved[port / 8] |= 1 << port % 8;
	}
	return true;
}

static int read_socket(const struct nlmsghdr *message, void *sockets)
{
	const struct inet_diag_msg *fixed = mnl_nlmsg_get_payload(message);
	const struct nlattr *only = attributes_of(message, sizeof(*fixed)).of[INET_DIAG_SKV6ONLY];
	struct host_socket socket = {
		.local = { address_from_wire(fixed->idiag_family, fixed->id.idiag_src),
			   ntohs(fixed->id.idiag_sport) },
		.protocol = fixed->idiag_state == TCP_LISTEN ? IPPROTO_TCP : IPPROTO_UDP,
	};

	socket.both_families = address_equal(&socket.local.address, &(struct address){ 0 }) &&
			       !attribute_number(only);
	g_array_append_val(sockets, socket);
	return MNL_CB_OK;
}

static bool read_sockets(GArray *sockets, uint8_t protocol, GError **error)
{
	static const uint8_t families[] = { AF_INET, AF_INET6 };

	for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
		struct request request;
		struct inet_diag_req_v2 *fixed =
			request_start(&request, SOCK_DIAG_BY_FAMILY, 0, sizeof(*fixed));

		fixed->sdiag_family = families[i];
		fixed->sdiag_protocol = protocol;
		fixed->idiag_states = protocol == IPPROTO_TCP ? 1U << TCP_LISTEN : ~0U;
		g_autoptr(GArray) found = netlink_list(NETLINK_SOCK_DIAG, &request, read_socket,
						       sizeof(struct host_socket));

		if (!found)
			return fail(error, "cannot list the host's sockets: %m; run `modprobe -a "
					   "tcp_diag udp_diag`");
		g_array_append_vals(sockets, found->data, found->len);
	}
	return true;
}

static int compare_ports(const void *a, const void *b)
{
	return ((const struct host_socket *)a)->local.port -
	       ((const struct host_socket *)b)->local.port;
}

struct host_ports *ports_read(GError **error)
{
	g_autoptr(host_ports) ports = g_new0(struct host_ports, 1);

	ports->sockets = g_array_new(false, false, sizeof(struct host_socket));
	if (!read_ephemeral(ports, error) || !read_reserved(ports, error) ||
	    !read_sockets(ports->sockets, IPPROTO_TCP, error) ||
	    !read_sockets(ports->sockets, IPPROTO_UDP, error))
		return nullptr;
	g_array_sort(ports->sockets, compare_ports);
	return g_steal_pointer(&ports);
}

void ports_free(struct host_ports *ports)
{
	if (ports)
		g_array_unref(ports->sockets);
	g_free(ports);
}

/* Whether the host may give the port to an outgoing connection. */
static bool is_ephemeral(const struct host_ports *ports, uint16_t port)
{
	return port >= ports->ephemeral_first && port <= ports->ephemeral_last &&
	       !(ports->reserved[port / 8] & 1 << port % 8);
}

static bool receives_at(const struct host_socket *socket, const struct address *address)
{
	struct address any =
		address_is_ipv6(address) ? (struct address){ 0 } : address_from_ipv4(0);

	return socket->both_families || address_equal(&socket->local.address, &any) ||
	       address_equal(&socket->local.address, address);
}

static const struct host_socket *find_socket(const struct host_ports *ports, uint8_t protocol,
					     const struct address *address, uint16_t first,
					     uint16_t last)
{
	EACH_ELEMENT(const struct host_socket, socket, ports->sockets) {
		if (socket->local.port > last)
			break;
		if (socket->local.port >= first && socket->protocol == protocol &&
		    receives_at(socket, address))
			return socket;
	}
	return nullptr;
}

bool ports_check(const struct host_ports *ports, uint8_t protocol, const struct address *address,
		 uint16_t first, uint16_t last, GError **error)
{
	const struct host_socket *socket = find_socket(ports, protocol, address, first, last);
	bool tcp = protocol == IPPROTO_TCP;

	if (socket)
		return fail(error,
			    "a program on this host has %s %s, and would lose its traffic; choose "
			    "another port, or stop the program that `ss -%snap sport = :%u` shows",
			    tcp ? "TCP" : "UDP", show_endpoint(&socket->local).text,
			    tcp ? "t" : "u", socket->local.port);
	for (uint32_t port = first; port <= last; port++)
		if (is_ephemeral(ports, port))
			return fail(error,
				    "port %u of %s is among the host's ephemeral ports (%u-%u), so "
				    "its own connections would break; choose another, or add "
				    "%u-%u to the sysctl net.ipv4.ip_local_reserved_ports",
				    port, show_address(address).text, ports->ephemeral_first,
				    ports->ephemeral_last, first, last);
	return true;
}
