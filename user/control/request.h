/* What a command asks of the controller. On the socket it is JSON. */
#pragma once

#include "config/memo.h"
#include "state/intent.h"

enum request_kind {
	/* These are answered at once. */
	REQUEST_STATUS,
	REQUEST_MIGRATIONS,
	REQUEST_DRAINING,
	REQUEST_PLAN,
	REQUEST_DETACH,
	/* These are changes, and wait their turn. */
	REQUEST_APPLY,
	REQUEST_ADD,
	REQUEST_REMOVE,
	REQUEST_WEIGHT,
	REQUEST_DRAIN,
	REQUEST_ENABLE,
	REQUEST_MIGRATE,
	REQUEST_ROLLBACK,
	REQUEST_IN_OUT,
	REQUEST_DENY,
	REQUEST_UNDENY,
	/* These changes are the controller's own. */
	REQUEST_START,
	REQUEST_RELOAD,
	REQUEST_STEP,
	REQUEST_ANSWERS,
	REQUEST_KINDS,
};

enum timer_action { TIMER_UNCHANGED, TIMER_PAUSE, TIMER_RESUME };

/* It owns what it points to. A text that was not given is nullptr. */
struct control_request {
	enum request_kind kind;
	char *cause; /* for the history */
	bool force;

	struct config *config;
	char *path; /* of the config */

	char *pool;
	struct backend backend; /* its `address`, `name`, `weight` and `labels` */
	bool any_weight;	/* `backend add` was given none */

	bool has_fraction;
	double fraction; /* of a migration, from 0 to 1 */
	struct pace pace;
	enum timer_action timer;
	char **pools; /* whose migrations take a step */
	char *reason; /* for an automatic rollback */

	bool out;

	char *service;
	struct prefix_list prefixes;
};

struct control_request *control_request_new(enum request_kind kind, const char *cause);
/* `body` is the text of its config, if it has a "path". */
struct control_request *control_request_from_json(const json_t *json, GBytes *body,
						  struct config_memo *memo, GError **error);
void control_request_free(struct control_request *request);
typedef struct control_request ControlRequest;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ControlRequest, control_request_free)
