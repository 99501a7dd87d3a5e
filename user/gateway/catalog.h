/* What the cluster's COMMAND says of each command, and so what the gateway does with it. */
#pragma once

#include "gateway/resp.h"
#include "redis/credentials.h"
#include "redis/topology.h"

enum { MAX_COMMAND_NAME = 128 };

struct client;
struct command_spec;

/* Answers a call or starts a request for it. False if it must first wait for the client's queue to
 * empty, in which case it has done nothing. */
typedef bool handler(struct client *client, const struct command_spec *spec,
		     struct redis_call *call);

/* How the replies of several nodes become one. */
enum merge {
	MERGE_LIST,
	MERGE_ALL_SUCCEEDED,
	MERGE_ONE_SUCCEEDED,
	MERGE_SUM,
	MERGE_MIN,
	MERGE_MAX,
	MERGE_RANDOM,
	MERGE_INFO,
	MERGE_IMPOSSIBLE,
	/* The rest are for sets. */
	MERGE_UNION,
	MERGE_INTERSECTION,
	MERGE_INTERSECTION_SIZE,
	MERGE_DIFFERENCE,
};

enum spec_flag {
	COMMAND_READS = 1 << 0, /* and does not write */
	COMMAND_BLOCKS = 1 << 1,
	COMMAND_ALL_NODES = 1 << 2,   /* replicas too */
	COMMAND_QUEUES = 1 << 3,      /* it may be part of a transaction */
	COMMAND_IMMEDIATE = 1 << 4,   /* it runs at once even after MULTI */
	COMMAND_BEFORE_AUTH = 1 << 5, /* it needs no login */
	COMMAND_SUBSCRIBED = 1 << 6,  /* a RESP2 subscriber may send it */
	COMMAND_OTHER_KEYS = 1 << 7,  /* it may have keys beyond those that `keys` finds */
	COMMAND_SUBCOMMANDS = 1 << 8,
	COMMAND_IS_SUBCOMMAND = 1 << 9,
	COMMAND_BEST_EFFORT = 1 << 10,	/* it makes do with the nodes that answer */
	COMMAND_FENCED = 1 << 11,	/* its error may quote a script: see fence.h */
	COMMAND_SENDS_SCRIPT = 1 << 12, /* EVAL */
	COMMAND_NAMES_SCRIPT = 1 << 13, /* EVALSHA */
	COMMAND_STATEFUL =
		1 << 14,	  /* for all the gateway knows, it leaves state on its connection */
	COMMAND_SPLITS = 1 << 15, /* see split_command.h */
	COMMAND_SPREADS = 1 << 16,  /* --read-from applies to it */
	COMMAND_MISSES = 1 << 17,   /* --miss-on-error does */
	COMMAND_UNROUTED = 1 << 18, /* see msetex.h */
};

/* The first key is enough to route by, since the node refuses keys in other slots itself. Counted
 * keys are all checked: Valkey 9.1 stores those of MSETEX on whichever node it reaches. */
struct key_rule {
	int32_t start; /* 0: no keys */
	char *keyword; /* or nullptr. The keys follow it, and the search for it begins at `start` */
	bool counted;  /* an argument gives their number */
	int32_t count_at, first_at; /* from the start */
	int32_t step;
	int32_t last;  /* from the first, or if negative from the end */
	int32_t share; /* or 0. The keys are one in this many of the remaining arguments */
};

struct command_spec {
	char *name; /* "get" or "client|id" */
	size_t length;
	handler *handle;
	int32_t arity;
	uint32_t flags;
	enum merge merge;
	uint16_t number; /* see command_numbers.h */
	struct key_rule keys, other_keys[2];
};

struct traits {
	const char *request_policy, *response_policy; /* from its tips, or nullptr */
	bool private;				      /* it concerns one connection or one server */
};

/* Sets a spec's handler, and whatever that needs. */
typedef void classifier(struct command_spec *spec, const struct traits *traits);

struct catalog {
	classifier *classify;
	char *server, *version;
	GPtrArray *specs;
	const struct command_spec **table; /* open addressing */
	uint32_t mask;
};

/* Blocks for a few seconds at most. The error's code is EACCES if trying again will not help. */
struct catalog *catalog_fetch(const struct topology *topology,
			      const struct credentials *credentials, classifier *classify,
			      GError **error);
struct catalog *catalog_ref(struct catalog *catalog);
void catalog_unref(struct catalog *catalog);

/* The subcommand if there is one by that name, else the command, else nullptr. `call` may be
 * nullptr. */
const struct command_spec *catalog_find(const struct catalog *catalog, struct text name,
					const struct redis_call *call);

struct keys_found {
	uint16_t slot;		 /* NO_SLOT if it has no keys */
	bool several, scattered; /* the latter: they are known to be in several slots */
};

struct keys_found find_keys(const struct command_spec *spec, const struct redis_call *call);
/* Checks every key that COMMAND describes, which is all but those in SORT's options. */
bool keys_are_scattered(const struct command_spec *spec, const struct redis_call *call);
