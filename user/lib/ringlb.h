/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* libringlb maps keys, such as URLs, to backends by a consistent-hash ring. It follows a ring that
 * a ringlb controller publishes, or builds one in memory. Link with `pkg-config --libs ringlb`.
 *
 * A struct ringlb is one version of a ring, and never changes. Any number of threads may use it at
 * once. It lasts, with all the backends that it has returned, until its last reference is closed.
 * To follow changes, each thread keeps a reference of its own, and passes it to ringlb_refresh().
 */
#ifndef RINGLB_H
#define RINGLB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ringlb;

/* Later releases may add members at the end. */
struct ringlb_backend {
	const char
		*address; /* "192.0.2.1:80" or "[2001:db8::1]:80"; no port if it was given none */
	const char *name; /* the text that decides its place on the ring */
	const struct sockaddr *sockaddr; /* NULL only if ringlb_build() was given no IP address */
	socklen_t sockaddr_size;
	uint32_t index;	 /* below ringlb_count(). Across versions, only `address` stays the same */
	uint32_t weight; /* as configured; 0 if it has left the pool */
	bool up;	 /* it passes its health check, or has none */
	double share;	 /* of all keys, from 0 to 1; 0 while it is drained or failed over */
};

/* Filled in when a call fails, unless NULL is passed for it. */
struct ringlb_error {
	int code; /* as errno: EBADMSG for a damaged file, ENOTSUP for a newer format */
	char message[512];
};

/* Getting a ring */

/* Maps the file that a service's `publish` names. Returns NULL on failure. */
struct ringlb *ringlb_open(const char *path, struct ringlb_error *error);

/* If a newer version has been published, closes *ring, puts that version in its place and returns
 * 1. Returns 0 if there is none. Returns -1 if the file is gone or is refused; *ring stays usable,
 * and the file is tried again a second later. Call it before every lookup: unless the ring has
 * changed it takes a few nanoseconds, apart from one stat() a second. */
int ringlb_refresh(struct ringlb **ring, struct ringlb_error *error);

enum ringlb_kind {
	RINGLB_BALANCED, /* as `ring: balanced` */
	RINGLB_KETAMA	 /* as nginx's `hash ... consistent`, and pingora-ketama */
};

struct ringlb_server {
	const char *address; /* any text, such as "192.0.2.1:80" */
	uint32_t weight;     /* up to 65,535 */
	const char *name;    /* places it instead of the address, unless NULL */
};

/* Builds a ring in memory, in which servers[N] has the index N. `points` is as in a config, or 0
 * for the default. Returns NULL on failure. */
struct ringlb *ringlb_build(enum ringlb_kind kind, uint32_t points,
			    const struct ringlb_server *servers, size_t count,
			    struct ringlb_error *error);

/* Returns another reference to the same version. */
struct ringlb *ringlb_ref(struct ringlb *ring);
/* Gives up one reference. It accepts NULL. */
void ringlb_close(struct ringlb *ring);

/* Looking keys up. Nothing below allocates, locks or makes a system call. */

/* The key's owner, or NULL if the ring has no backend to offer. */
const struct ringlb_backend *ringlb_lookup(const struct ringlb *ring, const void *key, size_t size);

/* Writes the key's owner, and then the next different backends around the ring, for retries.
 * Returns how many it wrote, which is at most `most`. */
size_t ringlb_choices(const struct ringlb *ring, const void *key, size_t size,
		      const struct ringlb_backend **choices, size_t most);

/* Offers the same backends in the same order, each once. Returns the first that is accepted, or
 * NULL if none is. */
const struct ringlb_backend *
ringlb_find(const struct ringlb *ring, const void *key, size_t size,
	    bool (*accept)(const struct ringlb_backend *backend, void *user), void *user);

/* The key's owner before the latest change, if that is another backend and is up; else NULL. A
 * gradual migration counts as one change. */
const struct ringlb_backend *ringlb_previous(const struct ringlb *ring, const void *key,
					     size_t size);

/* The backends, each address once. Some may own nothing now: see `share`. */
size_t ringlb_count(const struct ringlb *ring);
const struct ringlb_backend *ringlb_at(const struct ringlb *ring, size_t index);

/* Grows with each version of a published ring. It is 0 for one that was built in memory. */
uint64_t ringlb_generation(const struct ringlb *ring);

#ifdef __cplusplus
}
#endif

#endif
