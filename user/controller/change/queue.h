/* Changes wait in a queue and are made one at a time: propose a new intent, stage its new backends
 * until they have been probed, then publish. */
#pragma once

#include "control/outcome.h"
#include "control/request.h"

struct controller;
struct queue;

/* Exactly one of `outcome` and `error` is nullptr. */
typedef void change_done(const struct outcome *outcome, const GError *error, void *user);

struct queue *queue_new(struct controller *controller);
/* Fails the changes that are waiting. */
void queue_free(struct queue *queue);

/* Takes the request. */
void queue_submit(struct queue *queue, struct control_request *request, change_done *done,
		  void *user);
bool queue_is_idle(const struct queue *queue);
/* Tells what applying the request's config would do, and takes the request. It changes nothing, and
 * waits its turn only if it has DNS names to look up. */
void queue_plan(struct queue *queue, struct control_request *request, change_done *done,
		void *user);
