/* Merges what different nodes say in CLUSTER NODES into one topology. It does no I/O.
 *
 * A view is one node's reply. Views lag behind each other, so none is taken whole. A node is
 * believed about itself. What others say of it counts only with a higher epoch, or while it does
 * not answer. Of two claims to a slot
 * the higher epoch wins, as in Redis.
 *
 * A node is not believed about its own address: after a restart on a new IP, it goes on listing the
 * one in its nodes.conf. Times are in milliseconds. */
#pragma once

#include "redis/topology.h"

enum reach { REACH_UNTRIED, REACH_ANSWERING, REACH_SILENT };

struct member {
	struct redis_node node; /* the caller sets `at` */
	char *own_address;	/* as its own line last had it, or nullptr */
	enum reach reach;	/* whether it answers at node.host; the caller sets this */
	bool vouched;		/* another node has listed it at node.host */
	char *slots;		/* its claim, as CLUSTER NODES writes it */
	char *moves;		/* its slots in migration, if it has said and they are needed */
	bool first_hand;	/* the node itself has reported `slots` */
	bool answering;		/* the caller clears this when it loses touch */
	bool doubted;		/* it should be asked now; the caller clears this */
	int64_t listed_at, failed_at;
};

struct census {
	GPtrArray *members;
	GHashTable *by_id;
	struct topology *topology;	  /* nullptr until some slot has an owner */
	enum endpoint_type endpoint_type; /* of the last node heard */
	int64_t heard_at;
	bool changed;
};

/* `saved` may be nullptr. */
struct census *census_new(struct topology *saved, int64_t now);
void census_free(struct census *census);

/* Takes the view of the node at `source`, and returns that node. */
struct member *census_add_view(struct census *census, const char *text,
			       const struct address *source, enum endpoint_type type, int64_t now,
			       GError **error);
/* Brings census->topology up to date. True if it now differs. */
bool census_settle(struct census *census);
