/* What the backends of one pool are asked, and along which paths. */
#pragma once

#include <netinet/in.h>

#include "base/tls.h"
#include "config/config.h"

/* One way to reach a backend: through a VIP, or at its own address. Zero its padding, as it is
 * hashed whole. */
struct probe_path {
	struct endpoint to; /* the check's port, or if `direct` the backend's, overrides this one */
	uint8_t protocol;   /* TCP, unless the check allows UDP */
	bool direct;	    /* to the backend's own address; `to.address` is unused */
	enum forward forward;
	uint16_t gue_port;
	bool proxy_protocol; /* the traffic's port expects a PROXY header */
	/* For `dnat`: a direct path that only shows whether the backend routes its replies to
	 * `to.address`, a client's, through this host. */
	bool tests_return;
};

struct probe_plan {
	struct health health;	     /* of a definite kind: neither default nor none */
	const char *user, *password; /* for Redis, or nullptr */
	const struct probe_path *paths;
	size_t path_count;
	const char *pool;		   /* its name, for a command; else nullptr */
	const struct tls_files *tls_files; /* nullptr for no TLS. A copy has `tls` instead */
	uint64_t hash;			   /* of all the above: equal plans have equal hashes */
	struct tls_context *tls;	   /* loaded by the first probe */
};

/* The check to make on a path. A handshake is enough to show where replies go. */
static inline enum health_kind probe_path_kind(const struct probe_plan *plan,
					       const struct probe_path *path)
{
	return path->tests_return && path->protocol == IPPROTO_TCP ? HEALTH_TCP : plan->health.kind;
}

/* A deep copy with its hash, counted by reference. The other functions take only such copies. */
const struct probe_plan *probe_plan_copy(const struct probe_plan *plan);
const struct probe_plan *probe_plan_ref(const struct probe_plan *plan);
void probe_plan_unref(const struct probe_plan *plan);
bool probe_plan_equal(const struct probe_plan *a, const struct probe_plan *b);
