/* The balancer's tc programs on interfaces. They let the filters after them run. */
#pragma once

#include "base/error.h"

enum tc_filter {
	TC_RESTORE, /* on egress: for NAT, sees what the host sends */
	TC_SEND,    /* on ingress: sends what XDP cannot */
};

/* Replaces an earlier program of that kind with no gap. */
bool tc_filter_attach(enum tc_filter kind, int ifindex, int program, GError **error);
/* Whether the filter runs that program, or any if that is -1. */
bool tc_filter_runs(enum tc_filter kind, int ifindex, int program);
void tc_filter_detach(enum tc_filter kind, int ifindex);

/* Declares a hook. libbpf wants its padding zero, which returning it from a function would lose. */
#define TC_HOOK(name, index, point)                                                                \
	LIBBPF_OPTS(bpf_tc_hook, name, .ifindex = (int)(index), .attach_point = (point))
