/* Watches the backends: follows their next hops and their clusters, and probes them. It supplies
 * the compiler with health and topologies. The controller has one, and so has `doctor`. */
#pragma once

#include "backends/clusters.h"
#include "backends/discovery.h"
#include "compile/compile.h"

struct monitor {
	struct backends backends;
	struct probes *probes;
	struct clusters *clusters;
	struct discovery *discovery;
	uint64_t topology_changes;
};

struct monitor_options {
	struct event_base *base;
	const struct interfaces *interfaces;
	const struct snapshot *live;
	const char *state_dir; /* where topologies are kept, or nullptr */
	/* Health, a next hop or a cluster has changed. It may be nullptr. */
	void (*changed)(void *user);
	void *user;
};

struct monitor *monitor_new(const struct monitor_options *options, GError **error);
void monitor_free(struct monitor *monitor);
/* To be called when the network says that it has changed. */
void monitor_network_changed(struct monitor *monitor);

/* What to compile that intent from, with health as it was last judged. `draft` may be nullptr. */
typedef struct compile_input MonitorInput;
MonitorInput monitor_input(const struct monitor *monitor, enum compile_depth depth,
			   const struct intent *intent, const struct snapshot *draft);
void monitor_input_clear(MonitorInput *input);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MonitorInput, monitor_input_clear)

/* Compiles a draft, and starts resolving and probing its new backends. Those in use are left as
 * they are. */
struct snapshot *monitor_draft(struct monitor *monitor, const struct intent *intent,
			       GError **error);
/* The same, but the draft becomes backends.staged, in place of any other. */
bool monitor_stage(struct monitor *monitor, const struct intent *intent, GError **error);
/* Whether the staged draft's new backends have a verdict, or have had their time. */
bool monitor_is_ready(const struct monitor *monitor, int64_t waited_milliseconds);
void monitor_unstage(struct monitor *monitor);

/* Gives every backend of the live snapshot its next hop and its checks. */
void monitor_activate(struct monitor *monitor);
