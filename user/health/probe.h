/* One probe: a TCP or UDP client just large enough to ask one question. Times are microseconds. */
#pragma once

#include "health/dialog.h"
#include "health/wire.h"

/* A bare acknowledgement that belongs to no probe. */
struct stray {
	struct endpoint ours, theirs;
	uint32_t acknowledged;
	int64_t at;
};

/* What the open probes share. */
struct probe_set {
	struct wire *wire;
	struct prober_hooks hooks;
	GHashTable *by_token; /* tells answers apart, since many backends answer from one VIP */
	GHashTable *by_flow;  /* keeps two probes of one backend off the same ports */
	struct stray strays[WIRE_PORTS]; /* the last for each port */
};

struct probe {
	/* Set by the owner, and left alone while the probe is open. */
	struct probe_set *probes;
	void *target;
	struct endpoint backend;
	const struct probe_path *path;
	struct dialog dialog;

	bool open;
	int64_t wake; /* when probe_wake() is due */
	bool heard;   /* the backend sent something */
	GError *error;

	struct endpoint from;
	int vrf;
	uint64_t token;
	bool connected, reprieved;
	uint32_t first;	   /* our first sequence number */
	uint32_t taken;	   /* bytes of the request that the backend has acknowledged */
	uint32_t expected; /* the backend's next sequence number */
	GString *request, *answer;
	int64_t started, deadline, pause;
};

void probe_set_init(struct probe_set *probes, const struct prober_hooks *hooks);
void probe_set_clear(struct probe_set *probes);
/* The open probe that the segment answers, or NULL. */
struct probe *probe_set_find(const struct probe_set *probes, const struct segment *segment);
/* For a segment that answers none. */
void probe_set_note_stray(struct probe_set *probes, const struct segment *segment, int64_t now);

/* A probe closes itself once decided, and leaves `error` set if it failed. If it is undecided and
 * not open, every port to that backend is busy: start it again later. */
enum outcome probe_start(struct probe *probe, int64_t now);
enum outcome probe_wake(struct probe *probe, int64_t now);
enum outcome probe_receive(struct probe *probe, const struct segment *segment, int64_t now);
/* Calls no hook, so it resets the connection only on a direct path. */
void probe_abandon(struct probe *probe);
