/* The transport for a backend's own address: a non-blocking kernel socket for each probe. The
 * kernel gives it an ephemeral port, and those are kept from NAT and from services. */
#include <errno.h>
#include <time.h>
#include <unistd.h>
/* After time.h, which it needs. */
#include <linux/errqueue.h>

#include "base/sockets.h"
#include "health/probe.h"

/* The kernel repeats a lost SYN only after a second, which is the usual timeout. So each pause
 * starts a spare connection, while the first stays open in case the backend is just far away. */
struct probe_sockets {
	struct event *first, *spare;
	size_t written;
	bool started;
};

/* An errno does not tell a firewall from a dead host, but the ICMP error behind it does. */
static enum ending read_ending(int fd, int code)
{
	_Alignas(struct cmsghdr) char control[256];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct sock_extended_err icmp;

	if (recvmsg(fd, &message, MSG_ERRQUEUE) >= 0 && message.msg_controllen) {
		memcpy(&icmp, CMSG_DATA((struct cmsghdr *)control), sizeof(icmp));
		return icmp_ending(icmp.ee_origin == SO_EE_ORIGIN_ICMP6, icmp.ee_type, icmp.ee_code)
			       ?: ENDING_UNREACHABLE;
	}
	if (code == ECONNRESET || code == EPIPE)
		return ENDING_RESET;
	if (code == ECONNREFUSED)
		return ENDING_REFUSED;
	return code == EAGAIN ? ENDING_NONE : ENDING_UNREACHABLE;
}

static void on_ready(evutil_socket_t fd, short events, void *user)
{
	struct probe *probe = user;
	struct probe_sockets *own = probe->connection;
	struct sockaddr_storage peer;
	char data[16384];

	if (probe->question.stream && !probe->connected &&
	    !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) })) {
		if (fd != event_get_fd(own->first)) {
			close_watched(own->first);
			own->first = g_steal_pointer(&own->spare);
		}
		g_clear_pointer(&own->spare, close_watched);
		probe_connected(probe);
	}
	while (events & EV_READ && !probe->over) {
		ssize_t size = recv(fd, data, sizeof(data), 0);
		enum ending ending = size < 0 ? read_ending(fd, errno) : ENDING_CLOSED;

		if (probe->question.stream ? size > 0 && probe->connected : size >= 0)
			probe_received(probe, data, size);
		else if (ending)
			probe_ended(probe, ending);
		else
			break;
	}
	probe->context->updated(probe);
}

static bool prepare(const struct probe *probe, int fd)
{
	const struct probe_source *source = &probe->source;
	bool ipv6 = address_is_ipv6(&source->address);
	struct sockaddr_storage from;
	socklen_t size = endpoint_to_socket(&(struct endpoint){ source->address }, &from);

	/* Without QUICKACK, the handshake's last ACK waits for data. A TCP check sends its reset
	 * instead, so the server's accept() never sees it. */
	if (probe->question.stream && (!set_option(fd, IPPROTO_TCP, TCP_QUICKACK, false) ||
				       setsockopt(fd, SOL_SOCKET, SO_LINGER,
						  &(struct linger){ true }, sizeof(struct linger))))
		return false;
	return set_option(fd, ipv6 ? SOL_IPV6 : SOL_IP, ipv6 ? IPV6_RECVERR : IP_RECVERR, true) &&
	       set_option(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, true) &&
	       (!source->vrf || set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, source->vrf)) &&
	       (IN6_IS_ADDR_LINKLOCAL(source->address.words) ||
		!bind(fd, (struct sockaddr *)&from, size));
}

/* Descriptors are numbered from the lowest free one, so refusing those from `limit` up leaves them
 * to the rest of the process. Our own lack of descriptors or ports sets no error. */
static struct event *connect_socket(struct probe *probe, int limit, GError **error)
{
	bool stream = probe->question.stream;
	struct sockaddr_storage to;
	socklen_t size = endpoint_to_socket(&probe->question.to, &to);
	int fd = open_socket(to.ss_family, stream ? SOCK_STREAM : SOCK_DGRAM, 0);
	bool ready = fd >= 0 && fd < limit && prepare(probe, fd);

	if (ready && (!connect(fd, (struct sockaddr *)&to, size) || errno == EINPROGRESS))
		return watch_socket(probe->context->base, fd,
				    EV_READ | (stream ? EV_WRITE : 0) | EV_ET, on_ready, probe);
	if (fd < limit && errno != EMFILE && errno != ENFILE && errno != EAGAIN &&
	    !(ready && errno == EADDRNOTAVAIL))
		fail(error, "cannot send to %s: %m",
		     show_address(&probe->question.to.address).text);
	if (fd >= 0)
		close(fd);
	return nullptr;
}

static bool socket_open(struct probe *probe, GError **error)
{
	struct probe_sockets *own = probe->connection = g_new0(struct probe_sockets, 1);

	return (own->first = connect_socket(probe, probe->context->file_limit / 8 * 5, error));
}

static bool socket_send(struct probe *probe, GError **error)
{
	struct probe_sockets *own = probe->connection;
	ssize_t size = 0;

	if (probe->question.stream && !probe->connected) {
		g_clear_pointer(&own->spare, close_watched);
		if (own->started)
			own->spare = connect_socket(probe, probe->context->file_limit / 2, nullptr);
		own->started = true;
	} else if (own->written < probe->output->len || !probe->question.stream) {
		size = send(event_get_fd(own->first), probe->output->str + own->written,
			    probe->output->len - own->written, MSG_NOSIGNAL);
		own->written += probe->connected ? MAX(size, 0) : 0;
	}
	return size >= 0 ||
	       fail(error, "cannot send to %s: %m", show_address(&probe->question.to.address).text);
}

static void socket_close(struct probe *probe)
{
	struct probe_sockets *own = probe->connection;

	close_watched(own->first);
	g_clear_pointer(&own->spare, close_watched);
}

const struct transport socket_transport = { socket_open, socket_send, socket_close };
