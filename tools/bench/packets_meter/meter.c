/* Times the XDP program on an interface, Katran and an empty program on the same traffic, in
 * alternating rounds on one CPU. Prints each round's nanoseconds a packet as JSON. */
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <jansson.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <sched.h>

#include "katran.h"
#include "runner.h"
#include "tag.h"

/* A timed run tells only its last verdict, so this many more packets are checked one by one. */
enum { SPOT_CHECKS = 2000 };

static struct {
	char *interface, *mac, *vip, *katran, *payload;
	int flows, networks, services, ports, backends, rounds, packets;
	gboolean udp, syn, nat, replies, vlan;
} options = { .flows = 1000, .services = 1, .ports = 1, .rounds = 11, .packets = 1000000 };

static const GOptionEntry entries[] = {
	{ "interface", 0, 0, G_OPTION_ARG_STRING, &options.interface, "Where ringlb is attached" },
	{ "mac", 0, 0, G_OPTION_ARG_STRING, &options.mac, "The interface's address" },
	{ "vip", 0, 0, G_OPTION_ARG_STRING, &options.vip, "The first service's ADDRESS:PORT" },
	{ "services", 0, 0, G_OPTION_ARG_INT, &options.services, "Addresses to spread over" },
	{ "ports", 0, 0, G_OPTION_ARG_INT, &options.ports, "Ports to spread over" },
	{ "flows", 0, 0, G_OPTION_ARG_INT, &options.flows, "Flows to draw packets from" },
	{ "networks", 0, 0, G_OPTION_ARG_INT, &options.networks, "To scatter clients over" },
	{ "udp", 0, 0, G_OPTION_ARG_NONE, &options.udp, "Send UDP" },
	{ "syn", 0, 0, G_OPTION_ARG_NONE, &options.syn, "Send nothing but SYNs" },
	{ "nat", 0, 0, G_OPTION_ARG_NONE, &options.nat, "Open flows with a whole handshake" },
	{ "replies", 0, 0, G_OPTION_ARG_NONE, &options.replies, "Time the replies under --nat" },
	{ "vlan", 0, 0, G_OPTION_ARG_NONE, &options.vlan, "Put the backends on a VLAN" },
	{ "payload", 0, 0, G_OPTION_ARG_STRING, &options.payload, "In base64" },
	{ "katran", 0, 0, G_OPTION_ARG_FILENAME, &options.katran, "Katran's BPF object" },
	{ "backends", 0, 0, G_OPTION_ARG_INT, &options.backends, "For Katran" },
	{ "rounds", 0, 0, G_OPTION_ARG_INT, &options.rounds, "Rounds for each program" },
	{ "packets", 0, 0, G_OPTION_ARG_INT, &options.packets, "Packets in a round" },
	{ 0 },
};

static struct traffic traffic;
static struct population population;

static void read_options(int argc, char **argv)
{
	g_autoptr(GOptionContext) context = g_option_context_new(nullptr);
	g_autoptr(GError) error = nullptr;
	struct endpoint vip;
	uint32_t first_target;
	gsize size = 0;

	g_option_context_add_main_entries(context, entries, nullptr);
	if (!g_option_context_parse(context, &argc, &argv, &error))
		errx(2, "%s", error->message);
	if (!options.interface || !options.mac || !options.vip || !ether_aton(options.mac))
		errx(2, "--interface, --mac and --vip are required");
	if (!endpoint_parse(options.vip, &vip, &error) ||
	    !address_parse(options.networks ? "2001:db8::" : "2001:db8:c::", &traffic.source,
			   &error))
		errx(2, "%s", error->message);

	guchar *payload = options.payload ? g_base64_decode(options.payload, &size) : nullptr;

	traffic.payload = g_bytes_new_take(payload, size);
	traffic.target = vip.address;
	traffic.udp = options.udp;
	traffic.scattered = options.networks;
	memcpy(traffic.mac, ether_aton(options.mac), ETH_ALEN);
	memcpy(&first_target, (char *)&vip.address + 12, 4);
	population = (struct population){ options.flows, ntohl(first_target), options.services,
					  vip.port,	 options.ports,	      options.networks };
}

static void stay_on_this_cpu(void)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot stay on one CPU");
}

static struct runner attached_runner(void)
{
	int ifindex = if_nametoindex(options.interface);
	uint32_t id = 0;

	if (!ifindex || bpf_xdp_query_id(ifindex, 0, &id) || !id)
		errx(1, "%s has no XDP program", options.interface);

	int program = bpf_prog_get_fd_by_id(id);

	if (program < 0)
		err(1, "cannot open the XDP program of %s", options.interface);
	return (struct runner){ "ringlb", program, ifindex };
}

static void send_requests(struct runner *runner, const struct population *whom)
{
	struct frame frame = frame_template(&traffic, options.syn ? STEP_SYN : STEP_REQUEST);

	runner_prepare(runner, &frame, whom, ORDER_RANDOM, nullptr);
}

/* Sends each flow's first packet. `katran` is nullptr for any other program. */
static void open_flows(struct runner *runner, const struct population *whom,
		       const struct katran *katran)
{
	struct frame frame = frame_template(&traffic, STEP_SYN);

	runner_prepare(runner, &frame, whom, ORDER_IN_TURN, nullptr);
	for (int left = options.syn ? 0 : options.flows; left > 0; left -= KATRAN_CALM_FLOWS) {
		if (katran)
			katran_calm(katran);
		runner_time(runner, MIN(left, KATRAN_CALM_FLOWS));
	}
	send_requests(runner, whom);
}

/* Plays both ends of each handshake. Leaves the marks of the replies on the tape, shuffled so that
 * they do not visit the table in the order in which it was filled, and returns their traffic. */
static struct traffic shake_hands(const struct runner *runner, struct marks *tape)
{
	struct frame syn = frame_template(&traffic, STEP_SYN);
	struct frame ack = frame_template(&traffic, STEP_REQUEST);
	struct frame first = runner_forward(runner, &syn, marks_of(&population, 0));
	struct traffic answers = traffic_answering(&traffic, &first);
	struct frame syn_ack = frame_template(&answers, STEP_SYN_ACK);

	for (uint32_t flow = 0; flow < population.flows; flow++) {
		struct marks client = marks_of(&population, flow);
		struct frame translated = runner_forward(runner, &syn, client);
		struct marks backend = marks_answering(&translated);
		struct frame restored = runner_forward(runner, &syn_ack, backend);
		struct marks back = marks_answering(&restored);
		uint32_t other = below(scatter(flow), flow + 1);

		if (memcmp(&back, &client, offsetof(struct marks, key)))
			errx(1, "the reply to flow %u did not go from its VIP to its client", flow);
		runner_forward(runner, &ack, client);
		tape[flow] = tape[other];
		tape[other] = backend;
	}
	return answers;
}

static void open_nat_flows(struct runner *ringlb, struct runner *baseline)
{
	g_autofree struct marks *tape = g_new0(struct marks, population.flows);
	struct traffic answers = shake_hands(ringlb, tape);
	struct frame reply = frame_template(&answers, STEP_REPLY);

	if (options.replies) {
		runner_prepare(ringlb, &reply, &population, ORDER_TAPE, tape);
		runner_prepare(baseline, &reply, &population, ORDER_TAPE, tape);
	} else {
		send_requests(ringlb, &population);
	}
}

static void time_round(json_t *report, const char *name, const struct runner *runner)
{
	if (!json_object_get(report, name))
		json_object_set_new(report, name, json_array());
	json_array_append_new(json_object_get(report, name),
			      json_real(runner_time(runner, options.packets)));
	for (int check = 0; check <= SPOT_CHECKS / options.rounds; check++)
		runner_time(runner, 1);
}

struct peer {
	struct katran katran;
	struct runner runner, baseline;
};

static void open_peer(struct peer *peer, unsigned ifindex)
{
	uint32_t room = MAX(options.syn ? 0 : 2 * options.flows, 1000000);

	peer->katran = katran_load(options.katran, &traffic, &population, options.backends, room);
	peer->runner = (struct runner){ "Katran", peer->katran.program, ifindex };
	peer->baseline = (struct runner){ "the baseline", BASELINE, ifindex };
	open_flows(&peer->runner, &peer->katran.population, &peer->katran);
	send_requests(&peer->baseline, &peer->katran.population);
}

static void time_peer(json_t *report, const struct peer *peer)
{
	uint64_t misses = katran_misses(&peer->katran);

	time_round(report, "katran_baseline", &peer->baseline);
	time_round(report, "katran", &peer->runner);
	if (!options.syn && katran_misses(&peer->katran) - misses > (uint64_t)options.packets / 100)
		errx(1, "Katran's flow table lost flows, so its time would mean nothing");
	katran_use_flow_table(&peer->katran, false);
	time_round(report, "katran_stateless", &peer->runner);
	katran_use_flow_table(&peer->katran, true);
	json_object_set_new(report, "katran_backends", json_integer(peer->katran.backends));
	json_object_set_new(report, "katran_services",
			    json_integer(peer->katran.population.targets));
}

/* The controller may have published another root meanwhile. */
static void check_tagged(const struct runner *ringlb)
{
	struct frame sent = runner_forward(ringlb, &ringlb->frame, marks_of(&population, 0));

	if (memcmp(sent.bytes + 2 * ETH_ALEN, &(uint16_t){ htons(ETH_P_8021Q) }, 2))
		errx(1, "the backends' packets have no VLAN tag");
}

int main(int argc, char **argv)
{
	read_options(argc, argv);
	stay_on_this_cpu();

	struct runner ringlb = attached_runner();
	struct runner baseline = { "the baseline", BASELINE, ringlb.ifindex };
	struct peer peer = { 0 };
	json_t *report = json_object();

	if (options.vlan)
		tag_backends(ringlb.program);
	if (options.katran)
		open_peer(&peer, ringlb.ifindex);
	send_requests(&baseline, &population);
	if (options.nat)
		open_nat_flows(&ringlb, &baseline);
	else
		open_flows(&ringlb, &population, nullptr);
	for (int round = 0; round < options.rounds; round++) {
		time_round(report, "ringlb_baseline", &baseline);
		time_round(report, "ringlb", &ringlb);
		if (options.katran)
			time_peer(report, &peer);
	}
	if (options.vlan)
		check_tagged(&ringlb);
	return json_dumpf(report, stdout, 0) ? 1 : 0;
}
