/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Where Redis's commands keep their keys, for code that has no server to ask: the sampler of hot
 * slots, and the analysis of captures. The gateway asks its cluster's COMMAND instead. */
#pragma once

#include "compiler.h"

/* Arguments are numbered from 1. */
struct key_positions {
	int first, last, step; /* a run of keys; a negative `last` counts from the end */
	int counted;	       /* the argument that says how many keys follow it */
	int stores;	       /* the first argument that may be STORE, with a key after it */
	__u8 pairs;	       /* a value follows each counted key */
	__u8 streams;	       /* the keys follow the word STREAMS */
};

/* Each POSITIONS() initialises a struct key_positions, for the commands X() that follow it. Any
 * other command has one key, its first argument. MIGRATE names keys, but it is the cluster's own
 * traffic and may carry a password. The sampler compares only the first eight letters of a name. */
/* clang-format off */
#define REDIS_KEY_POSITIONS(POSITIONS, X) \
	POSITIONS(1, -1, 1) \
		X("mget") X("del") X("unlink") X("exists") X("touch") \
	POSITIONS(1, -1, 2) \
		X("mset") \
	POSITIONS(1, -1, 2) \
		X("msetnx") \
	POSITIONS(1, -1, 1) \
		X("watch") X("sdiff") X("sdiffstore") X("sinter") X("sinterstore") X("sunion") \
		X("sunionstore") X("pfcount") X("pfmerge") X("ssubscribe") X("sunsubscribe") \
	POSITIONS(1, -2, 1) \
		X("blpop") X("brpop") X("bzpopmin") X("bzpopmax") \
	POSITIONS(1, 2, 1) \
		X("rename") X("renamenx") X("copy") X("smove") X("lmove") X("blmove") \
		X("rpoplpush") X("brpoplpush") X("lcs") X("zrangestore") X("geosearchstore") \
	POSITIONS(2, -1, 1) \
		X("bitop") \
	POSITIONS(2, 2, 1) \
		X("object") X("memory") X("xinfo") X("xgroup") X("pfdebug") \
	POSITIONS(.counted = 1) \
		X("zunion") X("zinter") X("zdiff") X("zintercard") X("sintercard") X("lmpop") \
		X("zmpop") \
	POSITIONS(.counted = 1, .pairs = 1) \
		X("msetex") \
	POSITIONS(.counted = 2) \
		X("eval") X("evalsha") X("eval_ro") X("evalsha_ro") X("fcall") X("fcall_ro") \
		X("blmpop") X("bzmpop") \
	POSITIONS(1, 1, 1, .counted = 2) \
		X("zunionstore") X("zinterstore") X("zdiffstore") \
	POSITIONS(.streams = 1) \
		X("xread") X("xreadgroup") \
	POSITIONS(1, 1, 1, .stores = 2) \
		X("sort") \
	POSITIONS(1, 1, 1, .stores = 5) \
		X("georadiusbymember") \
	POSITIONS(1, 1, 1, .stores = 6) \
		X("georadius") \
	POSITIONS(0) \
		X("acl") X("asking") X("auth") X("bgrewriteaof") X("bgsave") X("client") \
		X("cluster") X("clusterscan") X("command") X("commandlog") X("config") \
		X("dbsize") X("debug") X("discard") X("echo") X("exec") X("failover") \
		X("flushall") X("flushdb") X("function") X("hello") X("hotkeys") X("info") \
		X("keys") X("lastsave") X("latency") X("lolwut") X("migrate") X("module") \
		X("monitor") X("multi") X("pfselftest") X("ping") X("psubscribe") X("psync") \
		X("publish") X("pubsub") X("punsubscribe") X("quit") X("randomkey") \
		X("readonly") X("readwrite") X("replconf") X("replicaof") X("reset") X("role") \
		X("save") X("scan") X("script") X("select") X("sentinel") X("sflush") \
		X("shutdown") X("slaveof") X("slowlog") X("subscribe") X("swapdb") X("sync") \
		X("time") X("trimslots") X("unsubscribe") X("unwatch") X("wait") X("waitaof")
/* clang-format on */

/* The argument that holds the first key, or 0 if no fixed one does. */
INLINE int first_key_argument(struct key_positions positions)
{
	return positions.first ? positions.first : positions.counted ? positions.counted + 1 : 0;
}
