/* Changes wait in a queue and are made one at a time: propose a new intent, stage its new backends
 * until they have been probed, then publish. */
#pragma once

#include "controller/controller.h"

struct change {
	json_t *request;
	struct config *config; /* that came with it, or NULL */

	/* Alters `next`. If it returns true without a summary, nothing is to be done. */
	bool (*propose)(struct controller *controller, struct change *change, GError **error);
	/* Exactly one of `result` and `error` is NULL. */
	void (*done)(json_t *result, const GError *error, void *user);
	void *user;

	struct intent *next;
	json_t *result; /* "notes" and "warnings" are lists of sentences */
	char *summary;
	bool force;
	bool routine; /* too small for the history */
};

struct changes *changes_new(struct controller *controller);
void changes_free(struct changes *changes);

/* Takes the request and the config of the template. The request's "cause" goes into the history. */
void changes_submit(struct controller *controller, const struct change *template);
void change_clear(struct change *change);

/* The snapshot that is being staged, or else the live one. */
const struct snapshot *changes_snapshot(const struct controller *controller);
bool changes_are_idle(const struct controller *controller);
/* What the staged change waits for may have happened. */
void changes_poke(struct controller *controller);
/* A cluster's nodes have changed. */
void changes_restage(struct controller *controller);
