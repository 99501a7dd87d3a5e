/* Keeps frames circling on the veth pair "near" and "far" of this network namespace, and checks
 * what the near end makes of them. Any failure ends the process.
 *
 *   veth-loop PATH [KATRAN_OBJECT]
 *
 * It prints "ready" once its programs are attached. Each line of input, "CPUS FLOWS PACKETS", then
 * starts a round, which prints the millions of requests a second and, under NAT, of replies.
 */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <err.h>
#include <linux/if_link.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "../packets_meter/katran.h"
#include "verify.h"

#include "far_end.skel.h"

/* A lane has 128 frames: a full batch for each end. */
enum { BATCH = 64, BATCHES = 2, SAMPLED = 500, KATRAN_ROOM = 1000000, STALL_SECONDS = 5 };
enum { HEADER_BYTES = ETH_HLEN + sizeof(struct iphdr) + sizeof(struct udphdr) };

static const struct path {
	const char *name;
	enum change change;
	const char *program; /* ours, for the near end */
} paths[] = {
	{ "bounce", CHANGE_NOTHING, "bounce" },
	{ "routing", CHANGE_ROUTE, "pass" },
	{ "nftables", CHANGE_NAT, "pass" },
	{ "katran", CHANGE_TUNNEL },
	{ "ipip", CHANGE_TUNNEL },
	{ "nat", CHANGE_NAT },
};

/* The thread that drives a lane. */
struct driver {
	pthread_t thread;
	struct lane *lane;
	int cpu, socket;
	struct span {
		int64_t start, end;
	} requests, replies;
};

static const struct path *path;
static struct population population = { 0, VIP_ADDRESS, 1, VIP_PORT, 1 };
static struct frame template;
static struct far_end_bpf *far_end;
static struct katran katran;
static struct driver drivers[MAX_LANES];
static unsigned cpu_count;

/* Of the round under way. */
static unsigned lane_count, packets;
static pthread_barrier_t start_line;
static struct marks first_forwarded[MAX_FLOWS];
static uint32_t flow_on_tape[MAX_FLOWS];

static void move_to(int cpu)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot move to CPU %d", cpu);
}

/* One write becomes a whole batch of frames, before the first of them starts to circle. */
static int seed_socket(void)
{
	struct sockaddr_in far = { AF_INET, htons(VIP_PORT), { htonl(FAR_ADDRESS) } };
	int payload = SEED_BYTES - HEADER_BYTES;
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (fd < 0 || setsockopt(fd, SOL_UDP, UDP_SEGMENT, &payload, sizeof(payload)) ||
	    connect(fd, (struct sockaddr *)&far, sizeof(far)))
		err(1, "cannot open a socket to the far end");
	return fd;
}

[[noreturn]] static void report_wrong(const struct lane *lane)
{
	char start[2 * SHOWN_BYTES + 1];

	for (size_t at = 0; at < SHOWN_BYTES; at++)
		snprintf(start + 2 * at, 3, "%02x", lane->wrong_start[at]);
	errx(1, "%s: %u of %u frames have a wrong size or destination; the last starts with %s",
	     path->name, lane->wrong, lane->budget, start);
}

/* Sends `budget` packets, of which the last `sampled` are kept, and waits until all are back. */
static struct span circle(const struct driver *driver, enum order order, uint32_t budget,
			  uint32_t sampled)
{
	static const char seeds[BATCH * (SEED_BYTES - HEADER_BYTES)];
	volatile struct lane *lane = driver->lane;
	bool routed = path->change == CHANGE_NOTHING || path->change == CHANGE_ROUTE;

	lane->order = order;
	lane->budget = budget;
	lane->first_sampled = budget - sampled;
	lane->size = HEAD_BYTES + (path->change == CHANGE_TUNNEL ? TUNNEL_BYTES : 0);
	lane->lowest_target = order == ORDER_TAPE ? FIRST_CLIENT
			      : routed		  ? VIP_ADDRESS
						  : FIRST_BACKEND;
	lane->targets = order == ORDER_TAPE ? population.flows : routed ? 1 : BACKENDS;
	lane->seeds = lane->sent = lane->returned = lane->wrong = 0;
	pthread_barrier_wait(&start_line);

	int64_t start = g_get_monotonic_time(), progress = start;

	for (int batch = 0; batch < BATCHES; batch++)
		if (send(driver->socket, seeds, sizeof(seeds), 0) < 0)
			err(1, "cannot start the loop");
	for (uint32_t seen = 0; seen < budget || lane->seeds < BATCH * BATCHES;) {
		int64_t now = g_get_monotonic_time();

		/* The kernel runs pending softirqs when this unlocks the socket. So the loop turns
		 * at this thread's priority, and not only at that of ksoftirqd. */
		ioctl(driver->socket, SIOCINQ, &(int){ 0 });

		uint32_t returned = lane->returned;

		if (returned != seen)
			progress = g_get_monotonic_time();
		else if (now - progress > (int64_t)STALL_SECONDS * G_USEC_PER_SEC)
			errx(1, "%s: only %u of %u packets came back", path->name, seen,
			     lane->sent);
		seen = returned;
	}
	if (lane->wrong)
		report_wrong(driver->lane);
	return (struct span){ start, g_get_monotonic_time() };
}

static struct marks reversed(struct marks marks)
{
	return (struct marks){ marks.target, marks.source, marks.target_port, marks.source_port,
			       marks.key };
}

/* The marks that a flow's request must come back with. It must stay with its first backend. */
static struct marks forwarded_marks(uint32_t flow, const struct sample *sample, bool first)
{
	struct marks wanted = marks_of(&population, flow);
	struct marks got = sample_marks(sample, template.places);

	if (first)
		first_forwarded[flow] = got;
	if (got.target != first_forwarded[flow].target)
		errx(1, "%s: flow %u changed its backend", path->name, flow);
	if (path->change == CHANGE_NAT) {
		wanted.source = htonl(NEAR_ADDRESS);
		wanted.source_port = first_forwarded[flow].source_port;
		wanted.target = got.target;
	}
	return wanted;
}

/* Frames return in the order in which they left, so a sample's place tells its flow. */
static void verify_samples(const struct lane *lane)
{
	for (uint32_t turn = lane->first_sampled; turn < lane->budget; turn++) {
		const struct sample *sample =
			&far_end->bss->samples[lane->first_flow + turn - lane->first_sampled];
		bool reply = lane->order == ORDER_TAPE;
		uint32_t flow = reply ? flow_on_tape[flow_at(lane, turn)] : flow_at(lane, turn);
		struct marks wanted =
			reply ? reversed(marks_of(&population, flow))
			      : forwarded_marks(flow, sample, lane->order == ORDER_IN_TURN);
		struct marks sent =
			reply ? reversed(first_forwarded[flow]) : marks_of(&population, flow);
		const char *fault = sample_fault(sample, path->change, &template, sent, wanted);

		if (fault)
			errx(1, "%s: a %s of flow %u %s", path->name, reply ? "reply" : "request",
			     flow, fault);
	}
}

static struct span run(const struct driver *driver, enum order order, uint32_t budget,
		       uint32_t sampled)
{
	struct span span =
		circle(driver, order, budget, MIN(sampled, MIN(budget, driver->lane->flows)));

	verify_samples(driver->lane);
	return span;
}

/* Shuffled, so that replies do not visit a table in the order in which it was filled. */
static void record_replies(const struct lane *lane)
{
	uint32_t *flows = flow_on_tape + lane->first_flow;

	for (uint32_t n = 0; n < lane->flows; n++) {
		uint32_t other = below(scatter(n), n + 1);

		flows[n] = flows[other];
		flows[other] = lane->first_flow + n;
	}
	for (uint32_t n = 0; n < lane->flows; n++)
		far_end->bss->tape[lane->first_flow + n] = reversed(first_forwarded[flows[n]]);
}

/* Opens every flow, in both directions under NAT, and then times each direction. */
static void *drive(void *argument)
{
	struct driver *driver = argument;
	uint32_t flows = driver->lane->flows;

	move_to(driver->cpu);
	run(driver, ORDER_IN_TURN, flows, flows);
	if (path->change == CHANGE_NAT) {
		record_replies(driver->lane);
		run(driver, ORDER_TAPE, flows, flows);
		driver->replies = run(driver, ORDER_TAPE, packets, SAMPLED);
	}

	uint64_t misses = katran.object ? katran_misses(&katran) : 0;

	driver->requests = run(driver, ORDER_RANDOM, packets, SAMPLED);
	if (katran.object && katran_misses(&katran) - misses > packets / 100)
		errx(1, "Katran's flow table lost flows, so its rate would mean nothing");
	return nullptr;
}

/* From the first lane's start to the last one's end. */
static double millions_a_second(struct span one, struct span other)
{
	return (double)packets * lane_count /
	       (double)(MAX(one.end, other.end) - MIN(one.start, other.start));
}

static void run_round(void)
{
	const struct driver *last = &drivers[lane_count - 1];

	if (katran.object)
		katran_calm(&katran);
	pthread_barrier_init(&start_line, nullptr, lane_count);
	for (unsigned n = 0; n < lane_count; n++) {
		drivers[n].lane->flows = population.flows / lane_count;
		drivers[n].lane->first_flow = n * drivers[n].lane->flows;
		if (pthread_create(&drivers[n].thread, nullptr, drive, &drivers[n]))
			errx(1, "cannot start a thread");
	}
	for (unsigned n = 0; n < lane_count; n++)
		pthread_join(drivers[n].thread, nullptr);
	pthread_barrier_destroy(&start_line);
	printf("%f", millions_a_second(drivers[0].requests, last->requests));
	if (path->change == CHANGE_NAT)
		printf(" %f", millions_a_second(drivers[0].replies, last->replies));
	printf("\n");
}

static void attach(const char *interface, int program)
{
	if (bpf_xdp_attach((int)if_nametoindex(interface), program, XDP_FLAGS_DRV_MODE, nullptr))
		err(1, "cannot attach a program to %s", interface);
}

static void find_cpus(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		err(1, "cannot list the CPUs");
	for (int cpu = 0; cpu < CPU_SETSIZE && cpu_count < MAX_LANES; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			drivers[cpu_count++].cpu = cpu;
}

static void start_far_end(void)
{
	far_end = far_end_bpf__open();
	if (!far_end)
		err(1, "cannot open the far end's program");
	far_end->rodata->places = template.places;
	far_end->rodata->population = population;
	far_end->rodata->first_cpu = drivers[0].cpu;
	if (far_end_bpf__load(far_end))
		err(1, "cannot load the far end's program");
	attach("far", bpf_program__fd(far_end->progs.far_end));
	for (unsigned n = 0; n < cpu_count; n++) {
		drivers[n].socket = seed_socket();
		drivers[n].lane = &far_end->bss->lanes[n];
		memcpy(drivers[n].lane->head, template.bytes, HEAD_BYTES);
	}
}

static void start_katran(const char *object, const struct traffic *traffic)
{
	move_to(drivers[0].cpu);
	katran = katran_load(object, traffic, &population, BACKENDS, KATRAN_ROOM);
	for (unsigned n = 1; n < cpu_count; n++) {
		move_to(drivers[n].cpu);
		katran_add_flow_table(&katran, KATRAN_ROOM);
	}
	attach("near", katran.program);
}

static void start(const char *katran_object)
{
	static const char payload[HEAD_BYTES - HEADER_BYTES] = "????";
	struct traffic traffic = { .udp = true,
				   .payload = g_bytes_new_static(payload, sizeof(payload)) };

	address_parse("0.0.0.0", &traffic.target, nullptr);
	memcpy(traffic.mac, NEAR_MAC, ETH_ALEN);
	template = frame_template(&traffic, STEP_REQUEST);
	memcpy(template.bytes + ETH_ALEN, FAR_MAC, ETH_ALEN);
	find_cpus();
	start_far_end();
	if (katran_object)
		start_katran(katran_object, &traffic);
	else if (path->program)
		attach("near", bpf_program__fd(bpf_object__find_program_by_name(far_end->obj,
										path->program)));
}

int main(int argc, char **argv)
{
	char line[64], *rest;

	for (size_t n = 0; argc > 1 && n < G_N_ELEMENTS(paths); n++)
		if (!strcmp(argv[1], paths[n].name))
			path = &paths[n];
	if (!path)
		errx(2, "the top of tools/bench/veth_loop/loop.c gives the usage");
	start(argv[2]);
	setlinebuf(stdout);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		lane_count = strtoul(line, &rest, 10);
		population.flows = strtoul(rest, &rest, 10);
		packets = strtoul(rest, nullptr, 10);
		if (!lane_count || lane_count > cpu_count || !packets ||
		    population.flows < MAX_LANES || population.flows > KATRAN_CALM_FLOWS)
			errx(2, "a round needs 1 to %u CPUs, %d to %d flows, and some packets",
			     cpu_count, MAX_LANES, KATRAN_CALM_FLOWS);
		run_round();
	}
	return 0;
}
