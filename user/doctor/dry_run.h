/* A config tried against this host: its backends are resolved and probed, on maps that no interface
 * has. Nothing is attached, saved or announced. */
#pragma once

#include "backends/monitor.h"

struct dry_run {
	struct intent *intent;
	struct event_base *base;
	struct dataplane *dataplane;
	struct network *network;
	struct interfaces interfaces; /* as they would be; see check_interfaces() */
	struct snapshot *nothing;     /* the live snapshot of those maps, which is empty */
	struct monitor *monitor;      /* after dry_run_probe(), it has the config staged */
};

/* Takes the intent. */
struct dry_run *dry_run_new(const char *state_dir, struct intent *intent, GError **error);
void dry_run_free(struct dry_run *run);
typedef struct dry_run DryRun;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DryRun, dry_run_free)

/* Returns once every backend has a verdict, or has had its time. */
bool dry_run_probe(struct dry_run *run, GError **error);
