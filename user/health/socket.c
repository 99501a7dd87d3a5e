/* The transport for a backend's own address: a non-blocking kernel socket for each probe. The
 * kernel gives it an ephemeral port, and those are kept from NAT and from services.
 *
 * Making a socket and closing it cost as much as the handshake. So a TCP socket whose backend has
 * answered is only disconnected, which frees its port, and waits for the next probe. */
#include <errno.h>
#include <time.h>
#include <unistd.h>
/* After time.h, which it needs. */
#include <linux/errqueue.h>

#include "base/sockets.h"
#include "health/probe.h"

enum { MOST_IDLE = 512, MOST_TRIED = 16 };

struct probe_socket {
	struct event *event;
	struct probe *probe; /* nullptr while it is idle */
	struct probe_source source;
	GList link;
};

/* The kernel repeats a lost SYN only after a second, which is the usual timeout. So each pause
 * starts a spare connection, while the first stays open in case the backend is just far away. */
struct probe_sockets {
	struct probe_socket *first, *spare;
	size_t written;
	bool started;
};

static int descriptor_of(const struct probe_socket *socket)
{
	return event_get_fd(socket->event);
}

static void discard(struct probe_socket *socket)
{
	close_watched(socket->event);
	g_free(socket);
}

static void keep_idle(struct probe_context *context, guint most)
{
	while (context->idle_sockets.length > most)
		discard(g_queue_pop_tail_link(&context->idle_sockets)->data);
}

void close_idle_sockets(struct probe_context *context)
{
	keep_idle(context, 0);
}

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
	struct probe *probe = ((struct probe_socket *)user)->probe;

	if (!probe)
		return;

	struct probe_sockets *own = probe->connection;
	struct sockaddr_storage peer;
	char data[16384];

	if (probe->question.stream && !probe->connected &&
	    !getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) })) {
		if (user != own->first) {
			discard(own->first);
			own->first = g_steal_pointer(&own->spare);
		}
		g_clear_pointer(&own->spare, discard);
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

	if (probe->question.stream &&
	    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ true }, sizeof(struct linger)))
		return false;
	return set_option(fd, ipv6 ? SOL_IPV6 : SOL_IP, ipv6 ? IPV6_RECVERR : IP_RECVERR, true) &&
	       set_option(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, true) &&
	       (!source->vrf || set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, source->vrf)) &&
	       (IN6_IS_ADDR_LINKLOCAL(source->address.words) ||
		!bind(fd, (struct sockaddr *)&from, size));
}

static bool start_connecting(const struct probe *probe, int fd)
{
	struct sockaddr_storage to;
	socklen_t size = endpoint_to_socket(&probe->question.to, &to);

	/* Without QUICKACK, the handshake's last ACK waits for data. A TCP check sends its reset
	 * instead, so the server's accept() never sees it. */
	return (!probe->question.stream || set_option(fd, IPPROTO_TCP, TCP_QUICKACK, false)) &&
	       (!connect(fd, (struct sockaddr *)&to, size) || errno == EINPROGRESS);
}

/* Whatever keeps an idle socket from connecting, a new one meets it too and reports it. */
static struct probe_socket *connect_idle(struct probe *probe)
{
	GQueue *idle = &probe->context->idle_sockets;
	GList *link = probe->question.stream ? idle->head : nullptr;

	for (int tried = 0; link && tried < MOST_TRIED; tried++, link = link->next) {
		struct probe_socket *socket = link->data;

		if (socket->source.vrf != probe->source.vrf ||
		    !address_equal(&socket->source.address, &probe->source.address))
			continue;
		g_queue_unlink(idle, link);
		socket->probe = probe;
		if (start_connecting(probe, descriptor_of(socket)))
			return socket;
		discard(socket);
		break;
	}
	return nullptr;
}

/* Takes the descriptor. */
static struct probe_socket *watch(struct probe *probe, int fd)
{
	struct probe_socket *socket = NEW(struct probe_socket, nullptr, probe, probe->source);

	socket->link.data = socket;
	socket->event = watch_socket(probe->context->base, fd,
				     EV_READ | (probe->question.stream ? EV_WRITE : 0) | EV_ET,
				     on_ready, socket);
	if (!socket->event)
		g_clear_pointer(&socket, g_free);
	return socket;
}

/* Descriptors are numbered from the lowest free one, so refusing those from `limit` up leaves them
 * to the rest of the process. Our own lack of descriptors or ports sets no error. */
static struct probe_socket *connect_socket(struct probe *probe, int limit, GError **error)
{
	int fd = open_socket(address_family(&probe->question.to.address),
			     probe->question.stream ? SOCK_STREAM : SOCK_DGRAM, 0);
	bool ready = fd >= 0 && fd < limit && prepare(probe, fd);

	if (ready && start_connecting(probe, fd))
		return watch(probe, fd);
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

	own->first = connect_idle(probe)
			     ?: connect_socket(probe, probe->context->file_limit / 8 * 5, error);
	return own->first;
}

static bool socket_send(struct probe *probe, GError **error)
{
	struct probe_sockets *own = probe->connection;
	ssize_t size = 0;

	if (probe->question.stream && !probe->connected) {
		g_clear_pointer(&own->spare, discard);
		if (own->started)
			own->spare = connect_socket(probe, probe->context->file_limit / 2, nullptr);
		own->started = true;
	} else if (own->written < probe->output->len || !probe->question.stream) {
		size = send(descriptor_of(own->first), probe->output->str + own->written,
			    probe->output->len - own->written, MSG_NOSIGNAL);
		own->written += probe->connected ? MAX(size, 0) : 0;
	}
	return size >= 0 ||
	       fail(error, "cannot send to %s: %m", show_address(&probe->question.to.address).text);
}

/* False if an ICMP error is left over, which the next probe would take for its own. */
static bool disconnect(const struct probe *probe, int fd)
{
	return !connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)) &&
	       (probe->result == PROBE_PASSED || recv(fd, nullptr, 0, MSG_ERRQUEUE) < 0);
}

static void socket_close(struct probe *probe)
{
	struct probe_sockets *own = probe->connection;

	g_clear_pointer(&own->spare, discard);
	if (!probe->question.stream || !probe->heard ||
	    !disconnect(probe, descriptor_of(own->first))) {
		discard(own->first);
		return;
	}
	own->first->probe = nullptr;
	g_queue_push_head_link(&probe->context->idle_sockets, &own->first->link);
	keep_idle(probe->context, MIN(MOST_IDLE, probe->context->file_limit / 16));
}

const struct transport socket_transport = { socket_open, socket_send, socket_close };
