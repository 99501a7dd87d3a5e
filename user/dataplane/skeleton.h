/* The balancer's BPF object, which is built into the binary. */
#pragma once

#include <glib.h>

#include "balancer.skel.h"

typedef struct balancer_bpf BalancerSkeleton;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BalancerSkeleton, balancer_bpf__destroy)
