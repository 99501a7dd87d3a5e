/* From a request to the next intent. Nothing here touches the network or the kernel. */
#pragma once

#include "compile/snapshot.h"
#include "control/outcome.h"
#include "control/request.h"

struct proposal {
	const struct control_request *request;
	const struct intent *current;
	const struct snapshot *live;
	const char *state_dir, *config_path;
	struct discovery *discovery;

	struct intent *next;	   /* starts as a copy of `current` */
	struct outcome outcome;	   /* with no summary, nothing is to be done */
	struct endpoint returning; /* a backend of the request's pool that gets traffic again */
	bool force;
	bool reloads; /* the file is applied by a change of its own, after this one */
	bool routine; /* too small for the history */
};

typedef bool proposer(struct proposal *proposal, GError **error);
