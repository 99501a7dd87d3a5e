/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Reports packets and their fate to `ringlb trace`. */
#pragma once

#include "wire.h"

GLOBAL_FUNC int capture(struct xdp_md *context, struct cpu *cpu)
{
	if (!cpu)
		return false;

	/* A tracer that died stops renewing this. */
	if (cpu->trace_until <= tick_now(cpu)) {
		cpu->trace_until = 0;
		return false;
	}

	struct trace_event *event = &cpu->trace;

	event->frame_size = bpf_xdp_get_buff_len(context);
	event->captured = event->frame_size < TRACE_BYTES ? event->frame_size : TRACE_BYTES;
	return !bpf_xdp_load_bytes(context, 0, event->frame,
				   within(event->captured - 1, TRACE_BYTES) + 1);
}

INLINE bool is_in_network(const struct trace_filter *filter, const struct address *address)
{
	struct address masked = { .halves = { address->halves[0] & filter->mask.halves[0],
					      address->halves[1] & filter->mask.halves[1] } };

	return address_equal(&masked, &filter->network);
}

INLINE bool is_wanted(const struct trace_filter *filter, const struct trace_event *event)
{
	const struct flow *flow = &event->packet.flow;
	bool ours = event->packet.rule || event->outcome != XDP_PASS;

	if ((!ours && !filter->passed_too) ||
	    (filter->drops_only && !OUTCOME_REASON(event->outcome)))
		return false;
	if (filter->service && (!event->packet.rule || filter->service != event->service + 1U))
		return false;
	if (filter->protocol && filter->protocol != flow->protocol)
		return false;
	if (filter->port && filter->port != flow->source_port &&
	    filter->port != flow->destination_port)
		return false;
	return is_in_network(filter, &flow->source) || is_in_network(filter, &flow->destination) ||
	       is_in_network(filter, &event->backend);
}

GLOBAL_FUNC int report(const struct root *root, struct cpu *cpu, __u32 outcome)
{
	struct shared *state = element(&shared, 0);

	if (!root || !cpu || !state)
		return 0;

	struct trace_event *event = &cpu->trace;
	const struct backend_slot *backend = backend_at(root, cpu->packet.backend);

	event->time = bpf_ktime_get_ns();
	event->packet = cpu->packet;
	event->backend = backend->address;
	event->backend_port = backend->port;
	event->service = rule_at(root, cpu->packet.rule)->service;
	event->outcome = outcome;
	event->interface = interface_at(root, this_interface)->ifindex;
	if (is_wanted(&state->filter, event) &&
	    bpf_ringbuf_output(&traces, event, sizeof(*event), 0))
		__sync_fetch_and_add(&state->traces_lost, 1);
	return 0;
}
