/* What the controller does for each request on its socket. */
#pragma once

#include "control/socket.h"
#include "controller/change/queue.h"
#include "controller/controller.h"

struct served {
	struct controller *controller;
	struct queue *queue;
	struct config_memo *memo;
};

/* `user` is a struct served. */
control_handler serve_request;
