#include <arpa/inet.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/chart.h"
#include "cli/command.h"
#include "cli/trace_words.h"
#include "dataplane/tracer.h"

static struct {
	const char *host, *port, *protocol, *service, *write, *count, *duration;
	gboolean drops, passed, payload;
} options;

static volatile sig_atomic_t caught;

struct trace {
	struct trace_filter filter;
	struct bpf_program expression;
	uint64_t most, seen;
	int64_t duration; /* in milliseconds; 0 for no end */

	struct tracer *tracer;
	struct names *names;
	uint32_t root_id, named_at; /* as of when the names were read */
	int64_t clock_offset;	    /* from the events' clock to the calendar's, in microseconds */
	pcap_t *pcap;
	pcap_dumper_t *dumper;
};

static void trace_clear(struct trace *trace)
{
	g_clear_pointer(&trace->tracer, tracer_free);
	g_clear_pointer(&trace->names, names_free);
	g_clear_pointer(&trace->dumper, pcap_dump_close);
	g_clear_pointer(&trace->pcap, pcap_close);
	pcap_freecode(&trace->expression);
}

static bool read_host(const char *text, struct trace_filter *filter, GError **error)
{
	struct prefix prefix;

	if (!prefix_parse(text, &prefix, error))
		return false;

	struct address last = prefix_last(&prefix);

	filter->network = prefix.address;
	for (int half = 0; half < 2; half++)
		filter->mask.halves[half] = ~(prefix.address.halves[half] ^ last.halves[half]);
	return true;
}

static bool read_protocol(const char *text, struct trace_filter *filter, GError **error)
{
	for (int protocol = 1; protocol <= UINT8_MAX; protocol++) {
		if (!g_ascii_strcasecmp(text, show_protocol(protocol).text)) {
			filter->protocol = protocol;
			return true;
		}
	}
	return fail(error, "--protocol is tcp, udp, icmp or icmp6, not \"%s\"", text);
}

static bool read_options(struct trace *trace, char **words, GError **error)
{
	g_autofree char *expression = g_strjoinv(" ", words);
	uint64_t port = 0;

	if ((options.host && !read_host(options.host, &trace->filter, error)) ||
	    (options.port && !parse_number(options.port, 1, UINT16_MAX, &port, error)) ||
	    (options.protocol && !read_protocol(options.protocol, &trace->filter, error)) ||
	    (options.count && !parse_number(options.count, 1, INT64_MAX, &trace->most, error)) ||
	    (options.duration && !parse_duration(options.duration, &trace->duration, error)))
		return false;
	if (options.duration && !trace->duration)
		return fail(error,
			    "--duration must be more than 0; leave it out to trace until Ctrl-C");
	if (options.write && common.json)
		return fail(error, "--write and --json are two formats; choose one");
	if (options.payload && !options.write)
		return fail(error, "--payload is for a pcap; add --write FILE");
	if (!g_strcmp0(options.write, "-") && isatty(STDOUT_FILENO))
		return fail(error,
			    "a pcap is not for a terminal; pipe it, as in `| tcpdump -nr -`");
	trace->filter.port = htons(port);
	trace->filter.drops_only = options.drops;
	trace->filter.passed_too = options.passed;
	return !pcap_compile(trace->pcap, &trace->expression, expression, true,
			     PCAP_NETMASK_UNKNOWN) ||
	       fail(error, "\"%s\" is not a filter that tcpdump takes: %s", expression,
		    pcap_geterr(trace->pcap));
}

/* If the service has been removed, the filter matches nothing until it is added again. */
static void set_filter(struct trace *trace)
{
	uint64_t hash = options.service ? name_hash(options.service) : 0;
	uint32_t slot = 0;

	while (slot < SERVICE_SLOTS && trace->names->dataplane->root->services[slot] != hash)
		slot++;
	trace->filter.service = options.service ? slot + 1 : 0;
	tracer_set_filter(trace->tracer, &trace->filter);
}

static bool read_names(struct trace *trace, GError **error)
{
	trace->root_id = tracer_root_id(trace->tracer);
	trace->named_at = tick_now();

	struct names *names = names_open(common.state_dir, error);

	if (names) {
		g_clear_pointer(&trace->names, names_free);
		trace->names = names;
		set_filter(trace);
	}
	return names;
}

/* Reads the names again if the service was added after they were read. */
static const struct service *service_of(struct trace *trace, const struct trace_event *event)
{
	if (!event->packet.rule)
		return nullptr;
	if (!service_numbered(trace->names, event->service) &&
	    (trace->named_at != tick_now() || trace->root_id != tracer_root_id(trace->tracer)))
		read_names(trace, nullptr);
	return service_numbered(trace->names, event->service);
}

static bool wants_more(const struct trace *trace)
{
	return !caught && trace->seen < trace->most;
}

/* Where the frame's headers end. What follows is users' data, and may hold passwords. */
static uint32_t headers_size(const struct trace_event *event)
{
	enum { UDP_OR_ICMP = 8, TCP_DATA_OFFSET = 12, ARP = 28 };
	const struct packet *packet = &event->packet;
	uint32_t l4 = packet->l4;

	if (!l4) {
		uint32_t l3 = CLAMP(packet->l3, ETH_HLEN, TRACE_BYTES);

		return (event->frame[l3 - 2] << 8 | event->frame[l3 - 1]) == ETH_P_ARP ? l3 + ARP
										       : l3;
	}
	if (packet->kind == PACKET_ICMP_ERROR)
		return packet->quoted_l4 + UDP_OR_ICMP;
	if (packet->kind == PACKET_LATER_FRAGMENT || l4 + TCP_DATA_OFFSET >= TRACE_BYTES)
		return l4;
	switch (packet->flow.protocol) {
	case IPPROTO_TCP:
		return l4 + MAX(event->frame[l4 + TCP_DATA_OFFSET] >> 4, 5) * 4;
	case IPPROTO_UDP:
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return l4 + UDP_OR_ICMP;
	default:
		return l4;
	}
}

static bool on_event(const struct trace_event *event, void *argument)
{
	struct trace *trace = argument;
	int64_t time = (int64_t)(event->time / 1000) + trace->clock_offset;
	struct pcap_pkthdr header = { { time / G_USEC_PER_SEC, time % G_USEC_PER_SEC },
				      MIN(event->captured, TRACE_BYTES),
				      event->frame_size };

	if (!pcap_offline_filter(&trace->expression, &header, event->frame))
		return true;
	if (!options.payload)
		header.caplen = MIN(header.caplen, headers_size(event));
	if (trace->dumper)
		pcap_dump((u_char *)trace->dumper, &header, event->frame);
	else
		print_trace(event, service_of(trace, event), time);
	trace->seen++;
	return wants_more(trace);
}

/* Only its owner may read the file, also if it was there before. Devices and pipes stay as they
 * are. */
static int create_private(const char *path)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	struct stat status;

	if (file < 0 ||
	    (!fstat(file, &status) && (!S_ISREG(status.st_mode) || !fchmod(file, 0600))))
		return file;
	close(file);
	return -1;
}

/* libpcap would close standard output, which main() still flushes. */
static bool open_output(struct trace *trace, GError **error)
{
	int file = strcmp(options.write, "-") ? create_private(options.write) : dup(STDOUT_FILENO);

	if (file < 0)
		return fail(error, "cannot write %s: %m", options.write);
	trace->dumper = pcap_dump_fopen(trace->pcap, fdopen(file, "w"));
	return trace->dumper ||
	       fail(error, "cannot write %s: %s", options.write, pcap_geterr(trace->pcap));
}

static void on_signal(int number)
{
	caught = number;
}

static bool start(struct trace *trace, GError **error)
{
	static const int endings[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };

	for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
		sigaction(endings[i], &(struct sigaction){ .sa_handler = on_signal }, nullptr);
	trace->tracer = tracer_new(common.state_dir, on_event, trace, error);
	return trace->tracer && read_names(trace, error) &&
	       (!options.service || service_named(trace->names, options.service, error)) &&
	       (!options.write || open_output(trace, error));
}

static bool follow(struct trace *trace, GError **error)
{
	int64_t end = trace->duration ? g_get_monotonic_time() + trace->duration * 1000 : INT64_MAX;
	FILE *output = trace->dumper ? pcap_dump_file(trace->dumper) : stdout;

	while (wants_more(trace) && g_get_monotonic_time() < end) {
		if (trace->root_id != tracer_root_id(trace->tracer))
			read_names(trace, nullptr);
		trace->clock_offset = g_get_real_time() - g_get_monotonic_time();
		if (!tracer_poll(trace->tracer, error))
			return false;
		if ((fflush(output) || ferror(output)) && !caught)
			return fail(error, "cannot write the trace: %m");
	}
	return true;
}

static void print_totals(const struct trace *trace)
{
	uint32_t lost = tracer_lost(trace->tracer);
	double lapsed = tracer_lapsed_seconds(trace->tracer);

	fprintf(stderr, "Traced %s.\n", show_count(trace->seen, "packet").text);
	if (lost)
		fprintf(stderr,
			"Lost the traces of %s that came faster than they were read; narrow the "
			"filter with options, which the kernel applies.\n",
			show_count(lost, "packet").text);
	if (lapsed > 0)
		fprintf(stderr, "Tracing was off for %.1f s, while this command was held up.\n",
			lapsed);
}

static bool run(char **arguments, GError **error)
{
	struct trace trace = { .most = UINT64_MAX,
			       .pcap = pcap_open_dead(DLT_EN10MB, TRACE_BYTES) };
	bool understood = read_options(&trace, arguments, error);

	if (understood && start(&trace, error)) {
		fputs("Tracing; Ctrl-C ends it.\n", stderr);
		follow(&trace, error);
		print_totals(&trace);
	}
	trace_clear(&trace);
	if (caught == SIGPIPE && signal(SIGPIPE, SIG_DFL) != SIG_ERR)
		raise(SIGPIPE);
	if (!understood)
		return as_usage(error);
	return !*error;
}

/* clang-format off */
static const GOptionEntry entries[] = {
	{ "host", 0, 0, G_OPTION_ARG_STRING, &options.host,
	  "Only packets from, to or steered to this address or prefix", "PREFIX" },
	{ "port", 0, 0, G_OPTION_ARG_STRING, &options.port, "Only from or to this port", "PORT" },
	{ "protocol", 0, 0, G_OPTION_ARG_STRING, &options.protocol,
	  "Only tcp, udp, icmp or icmp6", "NAME" },
	{ "service", 0, 0, G_OPTION_ARG_FILENAME, &options.service, "Only this service's", "NAME" },
	{ "drops", 0, 0, G_OPTION_ARG_NONE, &options.drops, "Only those that are dropped", nullptr },
	{ "passed", 0, 0, G_OPTION_ARG_NONE, &options.passed,
	  "Also those that are for no service, and reach the host", nullptr },
	{ "write", 'w', 0, G_OPTION_ARG_FILENAME, &options.write,
	  "Write a pcap of the headers instead; - is standard output", "FILE" },
	{ "payload", 0, 0, G_OPTION_ARG_NONE, &options.payload,
	  "Also write the start of each packet's data, passwords included", nullptr },
	{ "count", 'c', 0, G_OPTION_ARG_STRING, &options.count, "End after so many packets", "N" },
	{ "duration", 0, 0, G_OPTION_ARG_STRING, &options.duration, "End after this long", "TIME" },
	{ 0 },
};
/* clang-format on */

COMMAND(command) = {
	.name = "trace",
	.arguments = "[EXPRESSION...]",
	.summary = "Show what happens to each packet, or capture a pcap",
	.details = "The expression is tcpdump's, such as `src 192.0.2.7 and port 80`, and sees "
		   "packets as they arrived. The options filter in the kernel, so prefer them "
		   "under load. With --json each packet is one line. It needs no controller.",
	.group = GROUP_WATCH,
	.reports = true,
	.options = entries,
	.run = run,
};
