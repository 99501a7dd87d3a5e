#include "dataplane/tc_filter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <net/if.h>

enum { HANDLE = 0x726c62, LAST_PRIORITY = 7 };

/* A filter that runs earlier can end the chain, so TC_SEND takes the first priority that it can
 * share. */
static const struct {
	enum bpf_tc_attach_point point;
	uint32_t first_priority;
	const char *purpose;
} kinds[] = {
	[TC_RESTORE] = { BPF_TC_EGRESS, LAST_PRIORITY, "`nat` needs to see what the host sends" },
	[TC_SEND] = { BPF_TC_INGRESS, 1, "sends what XDP cannot" },
};

/* Returns the filter's priority and sets its program's ID, or returns 0. */
static uint32_t find_filter(enum tc_filter kind, int ifindex, uint32_t *id)
{
	TC_HOOK(hook, ifindex, kinds[kind].point);
	libbpf_print_fn_t printer = libbpf_set_print(nullptr);
	uint32_t found = 0;

	for (uint32_t priority = kinds[kind].first_priority; !found && priority <= LAST_PRIORITY;
	     priority++) {
		LIBBPF_OPTS(bpf_tc_opts, filter, .handle = HANDLE, .priority = priority);

		if (!bpf_tc_query(&hook, &filter)) {
			found = priority;
			*id = filter.prog_id;
		}
	}
	libbpf_set_print(printer);
	return found;
}

bool tc_filter_attach(enum tc_filter kind, int ifindex, int program, GError **error)
{
	TC_HOOK(hook, ifindex, kinds[kind].point);
	uint32_t id, priority = find_filter(kind, ifindex, &id) ?: kinds[kind].first_priority;
	libbpf_print_fn_t printer = libbpf_set_print(nullptr);
	int code = -bpf_tc_hook_create(&hook);
	char name[IF_NAMESIZE] = "";

	if (!code || code == EEXIST) {
		do {
			LIBBPF_OPTS(bpf_tc_opts, filter, .prog_fd = program,
				    .flags = BPF_TC_F_REPLACE, .handle = HANDLE,
				    .priority = priority);
			code = -bpf_tc_attach(&hook, &filter);
		} while (code == EINVAL && ++priority <= LAST_PRIORITY);
	}
	libbpf_set_print(printer);
	if (!code)
		return true;
	if_indextoname(ifindex, name);
	return fail(error,
		    "cannot attach to %s the tc program that %s: %s; run `modprobe -a sch_ingress "
		    "cls_bpf`, and leave priority %d of its filters free",
		    name, kinds[kind].purpose, g_strerror(code), LAST_PRIORITY);
}

bool tc_filter_runs(enum tc_filter kind, int ifindex, int program)
{
	struct bpf_prog_info info = { 0 };
	uint32_t id, size = sizeof(info);

	return find_filter(kind, ifindex, &id) &&
	       (program < 0 || (!bpf_obj_get_info_by_fd(program, &info, &size) && id == info.id));
}

void tc_filter_detach(enum tc_filter kind, int ifindex)
{
	TC_HOOK(hook, ifindex, kinds[kind].point);
	uint32_t id;
	LIBBPF_OPTS(bpf_tc_opts, filter, .handle = HANDLE,
		    .priority = find_filter(kind, ifindex, &id));

	if (filter.priority)
		bpf_tc_detach(&hook, &filter);
}
