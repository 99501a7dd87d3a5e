/* The senders and receivers of the veth benchmark. Any failure ends the process.
 *
 *   veth-load attach INTERFACE drop|bounce|KATRAN_OBJECT VIP:PORT
 *   veth-load flood INTERFACE PACKETS VIP:PORT MAC
 *   veth-load echo ADDRESS:PORT
 *   veth-load ask ADDRESS:PORT QUERIES same|fresh
 */
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <linux/if_link.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <unistd.h>

#include "../packets_meter/katran.h"

enum { FLOWS = 1000, BACKENDS = 100, UNDER_WAY = 32, QUERY_BYTES = 40 };

static struct endpoint endpoint_of(const char *text)
{
	g_autoptr(GError) error = nullptr;
	struct endpoint at;

	if (!endpoint_parse(text, &at, &error))
		errx(2, "%s", error->message);
	return at;
}

static long number_of(const char *text)
{
	return strtol(text, nullptr, 10);
}

static struct traffic traffic_to(const char *vip, struct population *population)
{
	struct endpoint at = endpoint_of(vip);

	*population = (struct population){ FLOWS, ntohl(at.address.words[3]), 1, at.port, 1 };
	return (struct traffic){ .target = at.address,
				 .udp = true,
				 .payload = g_bytes_new_take(g_malloc0(QUERY_BYTES), QUERY_BYTES) };
}

static int constant_program(enum xdp_action action)
{
	const struct bpf_insn code[] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = action },
					 { BPF_JMP | BPF_EXIT } };

	return bpf_prog_load(BPF_PROG_TYPE_XDP, "constant", "Dual BSD/GPL", code,
			     G_N_ELEMENTS(code), nullptr);
}

static void attach(const char *interface, const char *what, const char *vip)
{
	struct population population;
	struct traffic traffic = traffic_to(vip, &population);
	int program;

	if (!strcmp(what, "drop"))
		program = constant_program(XDP_DROP);
	else if (!strcmp(what, "bounce"))
		program = constant_program(XDP_TX);
	else
		program = katran_load(what, &traffic, &population, BACKENDS, 1000000).program;
	if (program < 0 ||
	    bpf_xdp_attach((int)if_nametoindex(interface), program, XDP_FLAGS_DRV_MODE, nullptr))
		err(1, "cannot attach %s to %s", what, interface);
}

static int packet_socket(const char *interface)
{
	struct sockaddr_ll link = { AF_PACKET, .sll_ifindex = (int)if_nametoindex(interface) };
	int fd = socket(AF_PACKET, SOCK_RAW, 0);

	if (fd < 0 || bind(fd, (struct sockaddr *)&link, sizeof(link)) ||
	    setsockopt(fd, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 }, sizeof(int)))
		err(1, "cannot use %s", interface);
	return fd;
}

/* Sends a packet of each flow in turn. Prints the nanoseconds a packet. */
static void flood(const char *interface, long packets, const char *vip, const char *mac)
{
	static struct frame frames[FLOWS];
	static struct iovec parts[FLOWS];
	static struct mmsghdr messages[FLOWS];
	struct population population;
	struct traffic traffic = traffic_to(vip, &population);
	int fd = packet_socket(interface);

	if (!ether_aton_r(mac, (struct ether_addr *)traffic.mac))
		errx(2, "\"%s\" is no MAC address", mac);
	for (int flow = 0; flow < FLOWS; flow++) {
		frames[flow] = frame_template(&traffic, STEP_REQUEST);
		stamp(frames[flow].bytes, frames[flow].places, marks_of(&population, flow));
		parts[flow] = (struct iovec){ frames[flow].bytes, frames[flow].size };
		messages[flow].msg_hdr =
			(struct msghdr){ .msg_iov = &parts[flow], .msg_iovlen = 1 };
	}

	int64_t start = g_get_monotonic_time();

	for (long sent = 0; sent < packets; sent += FLOWS)
		if (sendmmsg(fd, messages, FLOWS, 0) != FLOWS)
			err(1, "cannot send on %s", interface);
	printf("%ld\n", (g_get_monotonic_time() - start) * 1000 / packets);
}

static int udp_socket(const char *address, typeof(bind) *join)
{
	struct endpoint at = endpoint_of(address);
	struct sockaddr_in wire = { AF_INET, htons(at.port), { at.address.words[3] } };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (fd < 0 || join(fd, (struct sockaddr *)&wire, sizeof(wire)))
		err(1, "cannot use %s", address);
	return fd;
}

static void echo(const char *address)
{
	char data[QUERY_BYTES];

	for (int fd = udp_socket(address, bind);;) {
		struct sockaddr_in peer;
		socklen_t size = sizeof(peer);
		ssize_t got = recvfrom(fd, data, sizeof(data), 0, (struct sockaddr *)&peer, &size);

		if (got < 0 || sendto(fd, data, got, 0, (struct sockaddr *)&peer, size) < 0)
			err(1, "cannot echo");
	}
}

static int open_client(const char *address)
{
	int fd = udp_socket(address, connect);

	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 2 }, sizeof(struct timeval));
	return fd;
}

/* With `fresh`, each query comes from a new port, as a resolver's do. None may be lost. */
static void ask(const char *address, long queries, bool fresh)
{
	char data[QUERY_BYTES] = { 0 };
	int clients[UNDER_WAY];

	for (long sent = 0; sent < queries + UNDER_WAY; sent++) {
		int *client = &clients[sent % UNDER_WAY];
		bool first = sent < UNDER_WAY;

		if (!first && recv(*client, data, sizeof(data), 0) != sizeof(data))
			err(1, "query %ld got no answer", sent - UNDER_WAY);
		if (!first && fresh)
			close(*client);
		if (first || fresh)
			*client = open_client(address);
		if (sent < queries && send(*client, data, sizeof(data), 0) < 0)
			err(1, "cannot send");
	}
}

int main(int argc, char **argv)
{
	if (argc == 5 && !strcmp(argv[1], "attach"))
		attach(argv[2], argv[3], argv[4]);
	else if (argc == 6 && !strcmp(argv[1], "flood"))
		flood(argv[2], number_of(argv[3]), argv[4], argv[5]);
	else if (argc == 3 && !strcmp(argv[1], "echo"))
		echo(argv[2]);
	else if (argc == 5 && !strcmp(argv[1], "ask"))
		ask(argv[2], number_of(argv[3]), !strcmp(argv[4], "fresh"));
	else
		errx(2, "the top of tools/bench/veth_load/load.c gives the usage");
	return 0;
}
