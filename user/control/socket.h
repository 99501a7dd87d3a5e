/* The control socket, which is for root only. A request is one line of JSON, then any config text
 * up to the end of the stream. The reply is one JSON object, with "result" or "error". */
#pragma once

#include <event2/event.h>

#include "base/error.h"
#include "base/json.h"

struct control;
struct call;

/* It must see to it that the call gets one reply. */
typedef void control_handler(struct call *call, const json_t *request, GBytes *body, void *user);

struct control *control_listen(struct event_base *base, const char *state_dir,
			       control_handler *handle, void *user, GError **error);
/* Whether the socket's file has been deleted. Listening again makes another, and keeps the calls.
 */
bool control_is_lost(const char *state_dir);
bool control_listen_again(struct control *control, const char *state_dir, GError **error);
void control_stop_listening(struct control *control);
/* Sends what it can of the replies that are waiting. */
void control_free(struct control *control);
/* The reply leaves on the event loop's next turn. */
void call_reply(json_t *result, const GError *error, struct call *call);
/* The same, but it does not wait for that turn. */
void call_reply_at_once(json_t *result, const GError *error, void *call);

/* Replies from a forked child instead, so that a long report delays nothing. Calls that wait
 * together share one, so a socket has only one kind of report. */
struct report_maker {
	json_t *(*report)(void *user);
	const int *descriptors; /* that it needs */
	size_t descriptor_count;
};
void call_report(struct call *call, const struct report_maker *maker);

/* The client's side. Takes the request, and waits that long for a sign of life. The error's code
 * may be an enum failure. */
json_t *control_call(const char *state_dir, json_t *request, GBytes *body, int seconds,
		     GError **error);
