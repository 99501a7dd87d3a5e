#include "dataplane/sender.h"

#include <bpf/bpf.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <unistd.h>

#include "dataplane/programs.h"

struct sender {
	int program, socket;
};

struct sender *sender_new(const struct dataplane *dataplane, GError **error)
{
	struct sender sender = { -1,
				 socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0) };

	if (sender.socket < 0)
		return fail_null(
			error,
			"cannot open a packet socket: %m; run this as root, or with CAP_NET_RAW");
	sender.program = load_program(dataplane, "ringlb_wrap", error);
	if (sender.program >= 0)
		return g_memdup2(&sender, sizeof(sender));
	close(sender.socket);
	return nullptr;
}

void sender_free(struct sender *sender)
{
	if (!sender)
		return;
	close(sender->program);
	close(sender->socket);
	g_free(sender);
}

bool sender_send_frame(struct sender *sender, uint32_t ifindex, const void *frame, size_t size,
		       GError **error)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET, .sll_ifindex = (int)ifindex };

	memcpy(&to.sll_protocol, (const uint8_t *)frame + offsetof(struct ether_header, ether_type),
	       sizeof(to.sll_protocol));
	return sendto(sender->socket, frame, size, 0, (struct sockaddr *)&to, sizeof(to)) >= 0 ||
	       fail(error, "cannot send a frame: %m");
}

bool sender_send(struct sender *sender, const struct tunnel *tunnel, const void *packet,
		 size_t size, GError **error)
{
	struct input {
		struct tunnel tunnel;
		struct ether_header ethernet;
		uint8_t packet[SENDER_MOST_BYTES];
	} input = { .tunnel = *tunnel };
	uint8_t frame[SENDER_MOST_BYTES + 128];
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = &input,
		    .data_size_in = offsetof(struct input, packet) + size, .data_out = frame,
		    .data_size_out = sizeof(frame));

	if (size > sizeof(input.packet))
		return fail(error, "a packet of %zu bytes is too long to wrap", size);
	memcpy(input.packet, packet, size);
	input.ethernet.ether_type =
		htons(input.packet[0] >> 4 == 6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP);
	if (bpf_prog_test_run_opts(sender->program, &run) || run.retval != XDP_TX)
		return fail(error, "cannot run the BPF program that wraps packets: %m");
	return sender_send_frame(sender, tunnel->path.ifindex, frame, run.data_size_out, error);
}
