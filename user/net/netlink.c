#include "net/netlink.h"

#include <errno.h>

enum { DUMP_TRIES = 10, EVENT_BUFFER = 4 << 20 };

struct mnl_socket *netlink_open(int bus)
{
	struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int on = 1;

	/* Strict checking makes the kernel filter a dump by the fields of the request. */
	if (socket && (mnl_socket_bind(socket, 0, MNL_SOCKET_AUTOPID) ||
		       mnl_socket_setsockopt(socket, NETLINK_GET_STRICT_CHK, &on, sizeof(on)))) {
		netlink_close(socket);
		return nullptr;
	}
	return socket;
}

struct mnl_socket *netlink_subscribe(const int *groups, size_t count, GError **error)
{
	g_autoptr(mnl_socket) socket = netlink_open(NETLINK_ROUTE);
	int size = EVENT_BUFFER;
	bool joined = socket;

	for (size_t i = 0; joined && i < count; i++)
		joined = !mnl_socket_setsockopt(socket, NETLINK_ADD_MEMBERSHIP, (void *)&groups[i],
						sizeof(groups[i]));
	if (!joined)
		return fail_null(error, "cannot follow the host's network through netlink: %m");
	/* Without the privilege the buffer stays small, which only makes overruns likelier. */
	setsockopt(mnl_socket_get_fd(socket), SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size));
	return g_steal_pointer(&socket);
}

void netlink_close(struct mnl_socket *socket)
{
	int code = errno;

	if (socket)
		mnl_socket_close(socket);
	errno = code;
}

void *request_start(struct request *request, uint16_t type, uint16_t flags, size_t size)
{
	*request = (struct request){ .room = { 0 } };
	struct nlmsghdr *header = mnl_nlmsg_put_header(request->room);

	header->nlmsg_type = type;
	header->nlmsg_flags = NLM_F_REQUEST | flags;
	return mnl_nlmsg_put_extra_header(header, size);
}

void request_put_address(struct request *request, uint16_t type, const struct address *address)
{
	size_t size;
	const void *bytes = address_wire(address, &size);

	mnl_attr_put(&request->header, type, size, bytes);
}

/* An acknowledgement and the end of a dump both start with an error code. */
static int read_outcome(const struct nlmsghdr *message, void *data)
{
	errno = -*(const int *)mnl_nlmsg_get_payload(message);
	return errno ? MNL_CB_ERROR : MNL_CB_STOP;
}

static int exchange(struct mnl_socket *socket, struct request *request, mnl_cb_t read, void *data,
		    bool dump)
{
	mnl_cb_t control[] = { [NLMSG_ERROR] = read_outcome, [NLMSG_DONE] = read_outcome };
	_Alignas(struct nlmsghdr) char buffer[NETLINK_BUFFER];
	int status;

	if (mnl_socket_sendto(socket, request, request->header.nlmsg_len) < 0)
		return errno;
	do {
		ssize_t size = mnl_socket_recvfrom(socket, buffer, sizeof(buffer));

		if (size < 0)
			return errno;
		status =
			mnl_cb_run2(buffer, size, 0, 0, read, data, control, G_N_ELEMENTS(control));
	} while (dump && status == MNL_CB_OK);
	return status == MNL_CB_ERROR ? errno : 0;
}

int netlink_ask(struct mnl_socket *socket, struct request *request, mnl_cb_t read, void *data)
{
	if (!read)
		request->header.nlmsg_flags |= NLM_F_ACK;
	return exchange(socket, request, read, data, false);
}

GArray *netlink_list(int bus, struct request *request, mnl_cb_t read, size_t item_size)
{
	int code = EINTR;

	request->header.nlmsg_flags |= NLM_F_DUMP;
	/* A change interrupts a dump and leaves the rest unread, so each try has its own socket. */
	for (int tries = 0; code == EINTR && tries < DUMP_TRIES; tries++) {
		g_autoptr(mnl_socket) socket = netlink_open(bus);
		g_autoptr(GArray) items = g_array_new(false, true, item_size);

		code = socket ? exchange(socket, request, read, items, true) : errno;
		if (!code)
			return g_steal_pointer(&items);
	}
	errno = code;
	return nullptr;
}

static int keep_attribute(const struct nlattr *attribute, void *data)
{
	struct attributes *attributes = data;

	if (mnl_attr_get_type(attribute) < NETLINK_ATTRIBUTES)
		attributes->of[mnl_attr_get_type(attribute)] = attribute;
	return MNL_CB_OK;
}

struct attributes attributes_of(const struct nlmsghdr *message, size_t fixed_size)
{
	struct attributes attributes = { 0 };

	mnl_attr_parse(message, fixed_size, keep_attribute, &attributes);
	return attributes;
}

struct attributes attributes_in(const struct nlattr *nest)
{
	struct attributes attributes = { 0 };

	if (nest)
		mnl_attr_parse_nested(nest, keep_attribute, &attributes);
	return attributes;
}

uint32_t attribute_number(const struct nlattr *attribute)
{
	uint32_t number = 0;

	/* Narrower numbers come out right because the machine is little-endian. */
	if (attribute)
		memcpy(&number, mnl_attr_get_payload(attribute),
		       MIN(sizeof(number), mnl_attr_get_payload_len(attribute)));
	return number;
}

bool attribute_address(const struct nlattr *attribute, struct address *address)
{
	size_t size = attribute ? mnl_attr_get_payload_len(attribute) : 0;

	if (size != 4 && size != 16)
		return false;
	*address =
		address_from_wire(size == 4 ? AF_INET : AF_INET6, mnl_attr_get_payload(attribute));
	return true;
}
