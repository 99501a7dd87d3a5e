#include "dataplane/programs.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <net/if.h>
#include <unistd.h>

#include "base/kernel.h"
#include "dataplane/send_failures.h"
#include "dataplane/skeleton.h"
#include "dataplane/tc_filter.h"

/* Open and not loaded, with one program enabled. */
static struct balancer_bpf *open_for(const struct dataplane *dataplane, const char *name,
				     GError **error)
{
	g_autoptr(BalancerSkeleton) skeleton = balancer_bpf__open();
	struct bpf_program *program;

	if (!skeleton || !reuse_maps(dataplane, skeleton->obj))
		return fail_null(error, "cannot open the BPF object: %m");
	bpf_object__for_each_program(program, skeleton->obj)
		bpf_program__set_autoload(program, !strcmp(bpf_program__name(program), name));
	skeleton->rodata->probe_cpu = dataplane->cpu_count;
	return g_steal_pointer(&skeleton);
}

int load_program(const struct dataplane *dataplane, const char *name, GError **error)
{
	g_autoptr(BalancerSkeleton) skeleton = open_for(dataplane, name, error);

	if (!skeleton || !load_object(skeleton->obj, error))
		return -1;

	int program = fcntl(bpf_program__fd(bpf_object__find_program_by_name(skeleton->obj, name)),
			    F_DUPFD_CLOEXEC, 0);

	if (program < 0)
		fail(error, "cannot keep the BPF program %s: %m", name);
	return program;
}

uint64_t instance_on(int ifindex)
{
	auto_close int program = attach_query(BALANCER_PROGRAM, ifindex, nullptr);

	return program < 0 ? 0 : instance_of_program(program);
}

bool balancer_can_attach(uint64_t instance, int ifindex, enum xdp_choice choice, GError **error)
{
	uint64_t present = instance_on(ifindex);
	char name[IF_NAMESIZE] = "";

	if (present && present != instance) {
		if_indextoname(ifindex, name);
		return fail(error,
			    "%s belongs to a ringlb with another state folder; run `ringlb detach` "
			    "with "
			    "that --state-dir first",
			    name);
	}
	return attach_check(BALANCER_PROGRAM, ifindex, choice, error);
}

bool balancer_verify(const struct dataplane *dataplane, GError **error)
{
	g_autoptr(BalancerSkeleton) skeleton = open_for(dataplane, BALANCER_PROGRAM, error);
	g_autoptr(attacher) loader =
		skeleton ? attacher_new(skeleton->obj, BALANCER_PROGRAM, error) : nullptr;

	return loader && attacher_load(loader, error);
}

/* Some older kernels have the fix too, but nothing tells which. */
static bool veth_wakes_its_peer(void)
{
	return kernel_is_at_least("7.3");
}

bool balancer_attach(const struct dataplane *dataplane, int ifindex, uint32_t slot, bool is_veth,
		     enum xdp_choice choice, struct attachment *result, GError **error)
{
	if (!balancer_can_attach(dataplane->instance, ifindex, choice, error))
		return false;

	g_autoptr(BalancerSkeleton) skeleton = open_for(dataplane, BALANCER_PROGRAM, error);

	if (!skeleton)
		return false;
	skeleton->rodata->this_interface = slot;
	skeleton->rodata->this_load = g_random_int() * INTERFACE_SLOTS + slot;
	skeleton->rodata->must_wake_peer = is_veth && !veth_wakes_its_peer();

	g_autoptr(attacher) loaded = attacher_new(skeleton->obj, BALANCER_PROGRAM, error);

	return loaded && attacher_attach(loaded, ifindex, choice, result, error);
}

bool balancer_detach(int ifindex, GError **error)
{
	restorer_detach(ifindex);
	if (!detach_program(BALANCER_PROGRAM, ifindex, error))
		return false;
	tc_filter_detach(TC_SEND, ifindex);
	return true;
}

bool balancer_detach_all(uint64_t instance, GPtrArray *names, GError **error)
{
	struct if_nameindex *links = if_nameindex();
	bool done = true;

	if (!links)
		return fail(error, "cannot list the interfaces: %m");
	for (struct if_nameindex *link = links; done && link->if_index; link++) {
		if (instance_on((int)link->if_index) != instance)
			continue;
		done = balancer_detach((int)link->if_index, error);
		g_ptr_array_add(names, g_strdup(link->if_name));
	}
	if_freenameindex(links);
	if (done)
		send_failures_stop(instance);
	return done;
}

bool restorer_attach(const struct dataplane *dataplane, int ifindex, GError **error)
{
	int program = load_program(dataplane, "ringlb_restore", error);

	if (program < 0)
		return false;

	bool done = tc_filter_attach(TC_RESTORE, ifindex, program, error);

	close(program);
	return done;
}

bool restorer_is_attached(int ifindex)
{
	return tc_filter_runs(TC_RESTORE, ifindex, -1);
}

void restorer_detach(int ifindex)
{
	tc_filter_detach(TC_RESTORE, ifindex);
}

bool dataplane_ask(const struct dataplane *dataplane, struct inquiry *inquiry, GError **error)
{
	auto_close int program = load_program(dataplane, "ringlb_ask", error);
	LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = inquiry, .data_size_in = sizeof(*inquiry),
		    .data_out = inquiry, .data_size_out = sizeof(*inquiry));

	if (program < 0)
		return false;
	return (!bpf_prog_test_run_opts(program, &run) && run.retval == XDP_PASS) ||
	       fail(error, "cannot run the BPF program that answers questions: %m");
}
