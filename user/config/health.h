/* A pool's health check, as the config gives it. */
#pragma once

#include <stdint.h>

enum health_kind {
	HEALTH_DEFAULT, /* a TCP connect if the pool has a TCP service, else nothing */
	HEALTH_NONE,
	HEALTH_TCP,
	HEALTH_HTTP,
	HEALTH_DNS,
	HEALTH_REDIS,
	HEALTH_HTTPS,
	HEALTH_UDP,
	HEALTH_COMMAND,
};

/* As a config spells each kind, and then nullptr. */
extern const char *const health_names[];

enum { FIRST_STATUS = 200, LAST_STATUS = 599, MAX_PROBE_DATAGRAM = 512 };

/* A text that is not given is nullptr. */
struct health {
	enum health_kind kind;
	char *target;  /* the path for HTTP, the name for DNS */
	char *host;    /* HTTP's Host header, and the name for TLS */
	uint32_t port; /* 0: the service's */
	int64_t interval, timeout;
	uint32_t rise, fall;
	uint64_t statuses[LAST_STATUS / 64 + 1]; /* a bit for each that passes; none: 2xx and 3xx */
	char *body;
	char *send; /* the datagram of a UDP check */
	char *ca;
	char *command;
};

struct health health_copy(const struct health *health);
void health_clear(struct health *health);
bool health_has_statuses(const struct health *health);
bool health_expects_status(const struct health *health, unsigned status);
