#include "receive/program.h"

#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <errno.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "base/json.h"
#include "base/log.h"
#include "dataplane/attach.h"
#include "dataplane/refusal.h"
#include "dataplane/tc_filter.h"
#include "net/netlink.h"
#include "receive.h"
#include "receive.skel.h"

#define COUNTS_MAP "receive_counts"

enum { FILTER_PRIORITY = 114 };

typedef struct receive_bpf receive_bpf;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(receive_bpf, receive_bpf__destroy)

#define COUNTER_ROW(constant, ...) { __VA_ARGS__ },
static const struct {
	const char *group, *name, *meaning;
} counters[] = { RECEIVE_COUNTERS(COUNTER_ROW) };

static bool fail_on_map(GError **error)
{
	g_autofree char *why = refusal_of_load(errno);

	return fail(error, "cannot make a BPF map: %s", why);
}

/* The object takes its own copy of the descriptor. */
static bool adopt_map(struct bpf_map *map, int descriptor, GError **error)
{
	bool done = (descriptor >= 0 && !bpf_map__reuse_fd(map, descriptor)) || fail_on_map(error);

	close_descriptor(&descriptor);
	return done;
}

/* Made ahead of the load, so that the map is complete before the first packet. */
static bool fill_set(struct bpf_map *map, json_t *members, GError **error)
{
	LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = bpf_map__map_flags(map));
	bool trie = bpf_map__type(map) == BPF_MAP_TYPE_LPM_TRIE;
	const uint8_t present = 1;
	struct prefix prefix;

	if (!adopt_map(map,
		       bpf_map_create(bpf_map__type(map), bpf_map__name(map),
				      bpf_map__key_size(map), sizeof(present),
				      json_object_size(members), &options),
		       error))
		return false;
	EACH_KEY(text, members) {
		if (!prefix_parse(text, &prefix, error))
			return false;
		struct receive_source source = receive_source_key(
			prefix.address, address_is_ipv6(&prefix.address), prefix.length);

		if (bpf_map_update_elem(bpf_map__fd(map), trie ? (void *)&source : &source.address,
					&present, BPF_ANY))
			return fail_on_map(error);
	}
	return true;
}

/* -1 if no program is attached. */
static int open_counts(int ifindex, struct attachment *attachment)
{
	auto_close int program = attach_query(RECEIVE_PROGRAM, ifindex, attachment);

	return program < 0 ? -1 : attach_find_map(program, COUNTS_MAP);
}

static struct receive_settings make_settings(const json_t *request, const struct host *host)
{
	struct receive_settings settings = {
		.gue_port = htons(json_integer_value(json_object_get(request, "gue_port"))),
	};

	/* Backwards, so that the first of each family stays. */
	for (size_t i = host->usable; i--;) {
		const struct host_address *own =
			&g_array_index(host->addresses, struct host_address, i);
		const struct link *link = host_link(host, own->link);

		if (!link || !json_object_get(json_object_get(request, "devices"), link->name))
			continue;
		if (address_is_ipv6(&own->address))
			settings.own_ipv6 = own->address;
		else
			settings.own_ipv4 = own->address.words[3];
	}
	return settings;
}

/* The members of a bond each have a filter on it, told apart by a hash of their first names. */
static uint32_t handle_for(const char *first_name)
{
	return g_str_hash(first_name) | 1U << 31;
}

bool receive_filters_fit(const receive_record *record, const char *interface, json_t *request,
			 GError **error)
{
	uint32_t handle = handle_for(receive_first_name(request, interface));

	EACH_MEMBER(name, other, record->requests) {
		if (!strcmp(name, interface) ||
		    handle_for(receive_first_name(other, name)) != handle)
			continue;
		EACH_KEY(device, json_object_get(request, "devices"))
			if (json_object_get(json_object_get(other, "devices"), device))
				return fail(error,
					    "the names %s and %s have the same hash, which is what "
					    "tells their tc filters on %s apart; rename one with "
					    "`ip link set`",
					    name, interface, device);
	}
	return true;
}

static bool attach_filter(receive_record *record, const char *first_name, const char *device,
			  int program, GError **error)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program, .flags = BPF_TC_F_REPLACE,
		    .handle = handle_for(first_name), .priority = FILTER_PRIORITY);
	TC_HOOK(hook, if_nametoindex(device), BPF_TC_INGRESS);

	if (!hook.ifindex)
		return true;
	if (!bpf_tc_hook_create(&hook)) {
		json_object_set_new(record->qdiscs, device, json_true());
		if (!receive_record_save(record, error))
			return false;
	}
	if (!bpf_tc_attach(&hook, &filter))
		return true;
	return fail(error,
		    "cannot add a tc filter to %s: %m; run `modprobe -a sch_ingress cls_bpf`, and "
		    "leave priority %d of its ingress filters free",
		    device, FILTER_PRIORITY);
}

static bool prepare(receive_bpf *skeleton, json_t *request, int ifindex, const struct host *host,
		    GError **error)
{
	int counts = open_counts(ifindex, nullptr);

	skeleton->rodata->settings = make_settings(request, host);
	return (counts < 0 || adopt_map(skeleton->maps.receive_counts, counts, error)) &&
	       fill_set(skeleton->maps.receive_vips, json_object_get(request, "vips"), error) &&
	       fill_set(skeleton->maps.receive_sources, json_object_get(request, "from"), error);
}

static bool attach_xdp(receive_bpf *skeleton, const json_t *request, const char *interface,
		       GError **error)
{
	g_autoptr(attacher) loader = attacher_new(skeleton->obj, RECEIVE_PROGRAM, error);
	enum xdp_choice choice = json_integer_value(json_object_get(request, "xdp"));
	struct attachment result;

	if (!loader ||
	    !attacher_attach(loader, (int)if_nametoindex(interface), choice, &result, error))
		return false;
	if (result.why_generic[0])
		log_warning("%s runs XDP in the slower generic mode: %s", interface,
			    result.why_generic);
	return true;
}

bool receive_program_attach(receive_record *record, const char *interface, const struct host *host,
			    GError **error)
{
	json_t *request = json_object_get(record->requests, interface);

	refusal_listen();
	g_autoptr(receive_bpf) skeleton = receive_bpf__open();

	if (!skeleton)
		return fail(error, "cannot open the BPF program: %m");
	if (!prepare(skeleton, request, (int)if_nametoindex(interface), host, error) ||
	    !attach_xdp(skeleton, request, interface, error))
		return false;
	EACH_KEY(device, json_object_get(request, "devices"))
		if (!attach_filter(record, receive_first_name(request, interface), device,
				   bpf_program__fd(skeleton->progs.ringlb_hand_on), error))
			return false;
	return true;
}

bool receive_program_detach(const char *interface, GError **error)
{
	return detach_program(RECEIVE_PROGRAM, (int)if_nametoindex(interface), error);
}

static int note_filter(const struct nlmsghdr *message, void *filters)
{
	g_array_append_val(filters, message->nlmsg_type);
	return MNL_CB_OK;
}

static bool has_filters(int ifindex, uint32_t direction)
{
	struct request request;
	struct tcmsg *fixed = request_start(&request, RTM_GETTFILTER, 0, sizeof(*fixed));

	fixed->tcm_ifindex = ifindex;
	fixed->tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction);
	g_autoptr(GArray) filters =
		netlink_list(NETLINK_ROUTE, &request, note_filter, sizeof(uint16_t));

	return !filters || filters->len;
}

bool receive_filter_detach(receive_record *record, const char *first_name, const char *device,
			   GError **error)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle_for(first_name),
		    .priority = FILTER_PRIORITY);
	TC_HOOK(hook, if_nametoindex(device), BPF_TC_INGRESS);

	refusal_listen();
	/* Any other error means that the filter, its qdisc or its device is not there. */
	if (bpf_tc_detach(&hook, &filter) == -EPERM)
		return fail(error, "cannot remove the tc filter from %s: %m; run as root", device);
	if (json_object_get(record->qdiscs, device) && hook.ifindex &&
	    !has_filters(hook.ifindex, TC_H_MIN_INGRESS) &&
	    !has_filters(hook.ifindex, TC_H_MIN_EGRESS)) {
		hook.attach_point = BPF_TC_INGRESS | BPF_TC_EGRESS;
		bpf_tc_hook_destroy(&hook);
		json_object_del(record->qdiscs, device);
	}
	return true;
}

static json_t *read_counts(int map)
{
	int cpus = MAX(libbpf_num_possible_cpus(), 1);
	g_autofree uint64_t *counts = g_new0(uint64_t, cpus);
	json_t *groups = json_object();

	for (uint32_t i = 0; i < G_N_ELEMENTS(counters) && !bpf_map_lookup_elem(map, &i, counts);
	     i++) {
		json_int_t total = 0;

		for (int cpu = 0; cpu < cpus; cpu++)
			total += (json_int_t)counts[cpu];
		if (!json_object_get(groups, counters[i].group))
			json_object_set_new(groups, counters[i].group, json_object());
		json_object_set_new(json_object_get(groups, counters[i].group), counters[i].name,
				    json_integer(total));
	}
	return groups;
}

static bool has_filter(const char *first_name, const char *device)
{
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = handle_for(first_name),
		    .priority = FILTER_PRIORITY);
	TC_HOOK(hook, if_nametoindex(device), BPF_TC_INGRESS);

	refusal_listen();
	return !bpf_tc_query(&hook, &filter);
}

void receive_program_report(const char *interface, json_t *request, json_t *report)
{
	struct attachment attachment = { 0 };
	auto_close int map = open_counts((int)if_nametoindex(interface), &attachment);

	json_object_set_new(report, "mode",
			    map < 0 ? json_null() : json_string(xdp_names[attachment.mode]));
	json_object_set_new(report, "packets", map < 0 ? json_null() : read_counts(map));
	if (!receive_unwraps(request))
		return;
	if (map < 0)
		json_add_line(report, "problems", "its XDP program is gone");
	EACH_KEY(device, json_object_get(request, "devices"))
		if (if_nametoindex(device) &&
		    !has_filter(receive_first_name(request, interface), device))
			json_add_line(report, "problems",
				      "%s lacks the tc filter for the second hop", device);
}

const char *receive_counter_meaning(const char *group, const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(counters); i++)
		if (!strcmp(counters[i].group, group) && !strcmp(counters[i].name, name))
			return counters[i].meaning;
	return "";
}
