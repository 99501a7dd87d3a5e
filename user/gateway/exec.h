/* What a transaction in one slot and a split one have in common. */
#pragma once

#include "gateway/request.h"

#define MULTI "*1\r\n$5\r\nMULTI\r\n"
#define EXEC "*1\r\n$4\r\nEXEC\r\n"

/* The part's node answered MULTI with an error, and so runs the commands behind it one by one. */
void exec_fail_for_multi(struct redis_request *request, const struct part *part);
/* The error for a transaction of which nothing ran. `cause` is a node's error. */
void exec_put_abort(struct buffer *out, struct text cause);
