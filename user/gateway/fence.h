/* Finds the end of a reply that cannot be trusted to mark its own end.
 *
 * Redis copies a script's text into some errors unescaped. An error with a line break then reads as
 * several replies, or as the start of one that swallows those behind it, and each later reply on
 * the upstream would go to the wrong request. So such a command is followed by a fence: a command
 * that makes the node repeat a token that no client can guess. All before the token is one reply.
 *
 * The fence is ECHO if the login may use that, and else a HELLO with a bad option, which a node
 * quotes in its error whatever its state. HELLO alone would do, but inflate the nodes' count of
 * errors. */
#pragma once

#include "gateway/upstream.h"

/* Marks the end of the last reply to the part that was just queued. */
void fence_add(struct upstream *upstream);
/* The same for a part of one command, but only if its reply turns out to be an error. Whoever sends
 * next on the upstream calls fence_catch_up() first. */
void fence_defer(struct upstream *upstream);
void fence_catch_up(struct upstream *upstream);

/* Does the job of reply_scan() on the input of an upstream that has fences. It makes a reply with
 * stray line breaks into one error. */
enum scan_result fence_scan(struct upstream *upstream);
