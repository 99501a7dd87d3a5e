/* What each kind of check asks, and how its answer is judged. Only bytes: no I/O. */
#pragma once

#include "health/plan.h"

/* An answer is judged by at most this much of its start. */
enum { ANSWER_BYTES = 2048 };

enum probe_result { PROBE_UNDECIDED, PROBE_PASSED, PROBE_FAILED };

struct question {
	const struct probe_plan *plan;
	struct endpoint to;
	bool stream; /* TCP, and not UDP */
	uint16_t id; /* random, for a DNS query */
};

/* With no functions, the check passes on connecting. */
struct check_type {
	void (*ask)(const struct question *question, GString *request);
	/* Gets the whole answer so far. An error is printable ASCII, without the password. */
	enum probe_result (*judge)(const struct question *question, const char *answer, size_t size,
				   GError **error);
	bool allows_udp;   /* on the path of a UDP service */
	bool reads_to_end; /* the server closes first, and logs an error if it is cut short */
};

/* By enum health_kind. */
extern const struct check_type check_types[];
