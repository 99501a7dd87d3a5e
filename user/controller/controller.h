/* The parts of a running controller, and making a snapshot live. Only the daemon sees this: its
 * loop, its socket's requests and its queue of changes. docs/architecture.md shows the way of a
 * change. */
#pragma once

#include "backends/monitor.h"
#include "publish/announcer.h"
#include "publish/files.h"
#include "publish/xdp.h"
#include "report/lasting_drops.h"
#include "report/metrics.h"
#include "report/status.h"

struct controller {
	char *state_dir, *config_path;
	struct event_base *base;

	struct intent *intent;	  /* its config is nullptr until the first change is made */
	struct snapshot *live;	  /* read from the kernel until then */
	struct snapshot *retired; /* the one before, until controller_follow_up() */

	struct early_save *early_save; /* under way, or nullptr */

	struct dataplane *dataplane;
	struct network *network;
	struct interfaces interfaces;
	struct monitor *monitor;
	struct flow_gc *flow_gc;
	struct xdp_publisher *xdp; /* nullptr until a config needs XDP */
	struct file_publisher *files;
	struct announcer announcer;
	struct metrics_ports metrics;
	struct drop_history drops;
	GPtrArray *logged_problems; /* as of the last controller_watch() */

	/* Runs when health, a next hop or a cluster has changed. It may be nullptr. */
	void (*news)(void *user);
	void *news_user;

	struct event *refresh; /* publishes the same intent again, with fresh health */
	int64_t refresh_cost;  /* in microseconds */
	char *refresh_error;
	bool warming; /* a slow start is under way */
	bool untidy;  /* a swap has left things to free */
	uint64_t swaps;
	bool detached;
};

/* Loads the saved state, and adopts what is forwarding and what is published. `config` is
 * what `config_path` holds. The caller holds the state folder's lock. */
struct controller *controller_new(const char *state_dir, const char *config_path,
				  const struct config *config, GError **error);
/* Makes the maps, if that config is the first to need them. */
bool controller_load_xdp(struct controller *controller, const struct config *config,
			 GError **error);
/* Lets go of all that the next controller needs. Forwarding goes on. */
void controller_stop(struct controller *controller);
void controller_free(struct controller *controller);

/* Compiles that intent, with health as it is now. controller_publish() must follow. */
struct snapshot *controller_compile(struct controller *controller, const struct intent *intent,
				    const struct snapshot *draft, GError **error);
/* Takes the snapshot, which may be nullptr after a failure. If `next` is given it is saved, and
 * becomes the controller's once it is live. On failure, packets see what they saw before. */
bool controller_publish(struct controller *controller, struct snapshot *snapshot,
			struct intent **next, GError **error);
/* What a swap leaves to do, which a command need not wait for. It must follow controller_publish()
 * before the event loop goes on. */
void controller_follow_up(struct controller *controller);

/* Upkeep: ten times a second, every second, and every 30 seconds. */
void controller_tick(struct controller *controller);
void controller_watch(struct controller *controller);
void controller_review(struct controller *controller);

/* With no `problems`. */
struct status_source controller_source(const struct controller *controller);
json_t *controller_status(const struct controller *controller);
