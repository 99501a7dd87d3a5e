// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Counts the frames that the kernel fails to send after XDP_TX or a redirect. The XDP program is
 * never told, so these listen at the kernel's tracepoints. The first two run only on a failure, and
 * the others once for a batch of frames. */
#include "maps.h"

#include <bpf/bpf_tracing.h>

/* libbpf finds these fields in the running kernel. */
#define KERNEL_TYPE __attribute__((preserve_access_index))

struct ns_common {
	unsigned int inum;
} KERNEL_TYPE;

struct net {
	struct ns_common ns;
} KERNEL_TYPE;

typedef struct {
	struct net *net;
} KERNEL_TYPE possible_net_t;

struct net_device {
	int ifindex;
	possible_net_t nd_net;
} KERNEL_TYPE;

/* Tracepoints fire for every network namespace. */
const volatile __u32 namespace_inode;

/* The indexes of the devices that the balancer's program runs on. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1 << 10);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u32);
	__type(value, __u8);
} watched SEC(".maps");

INLINE int count_failures(const struct net_device *arrival, int frames)
{
	if (likely(frames <= 0))
		return 0;

	struct cpu *cpu = element(&cpus, bpf_get_smp_processor_id());

	if (cpu && arrival->nd_net.net->ns.inum == namespace_inode &&
	    element(&watched, arrival->ifindex))
		cpu->drops[DROP_SEND_FAILED] += frames;
	return 0;
}

/* Many drivers report a failed redirect here as well as at the next one. */
SEC("tp_btf/xdp_exception")
int BPF_PROG(ringlb_tx_error, const struct net_device *arrival, const void *program, __u32 action)
{
	return count_failures(arrival, action == XDP_TX);
}

SEC("tp_btf/xdp_redirect_err")
int BPF_PROG(ringlb_redirect, const struct net_device *arrival)
{
	return count_failures(arrival, 1);
}

SEC("tp_btf/xdp_devmap_xmit")
int BPF_PROG(ringlb_xmit, const struct net_device *arrival, const void *exit, int sent, int drops)
{
	return count_failures(arrival, drops);
}

SEC("tp_btf/xdp_bulk_tx")
int BPF_PROG(ringlb_bulk_tx, const struct net_device *arrival, int sent, int drops)
{
	return count_failures(arrival, drops);
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";
