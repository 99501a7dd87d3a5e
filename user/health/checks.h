/* What each kind of check asks, and how its answer is judged. Only bytes: no I/O. */
#pragma once

#include "health/plan.h"

/* An answer is judged by at most this much of its start; the second if the check has a `body`. */
enum { ANSWER_BYTES = 2048, SEARCHED_BYTES = 64 << 10 };

enum probe_result { PROBE_UNDECIDED, PROBE_PASSED, PROBE_FAILED };

struct question {
	const struct probe_plan *plan;
	struct endpoint to;
	bool stream; /* TCP, and not UDP */
	uint16_t id; /* random, for a DNS query */
	bool ended;  /* the backend has closed the connection */
};

enum check_protocol { OVER_TCP, OVER_UDP, OVER_SERVICES_PROTOCOL, OVER_NOTHING };

/* With no functions, the check passes on connecting. */
struct check_type {
	void (*ask)(const struct question *question, GString *request); /* appends */
	/* Gets the whole answer so far. An error is printable ASCII, without the password. */
	enum probe_result (*judge)(const struct question *question, const char *answer, size_t size,
				   GError **error);
	enum check_protocol protocol;
	bool has_id;	   /* a datagram and its answer start with the question's `id` */
	bool reads_to_end; /* the server closes first, and logs an error if it is cut short */
};

/* By enum health_kind. */
extern const struct check_type check_types[];

/* IPPROTO_TCP or IPPROTO_UDP: how that kind of check probes a service of that protocol. */
uint8_t check_protocol(enum health_kind kind, uint8_t served);

/* The rest is for the checks themselves. */
#define REFUSE(...) (fail(error, __VA_ARGS__), PROBE_FAILED)
/* The start of the first line, safe to show. */
struct shown quote_answer(const char *text, size_t size);
/* Whether the text holds the check's `body`, if it has one. */
bool has_expected_text(const struct health *health, const char *text, size_t size);
enum probe_result refuse_text(const char *text, size_t size, GError **error);

void ask_http(const struct question *question, GString *request);
enum probe_result judge_http(const struct question *question, const char *answer, size_t size,
			     GError **error);
