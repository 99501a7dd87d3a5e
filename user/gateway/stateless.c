#include "gateway/stateless.h"

#include <glib.h>

/* From Redis 7.0 to 8.8 and Valkey 9.1, less those that rules.c names. A command is added here once
 * its documentation shows that it neither reads nor changes the state of its connection. */
static const char commands[] =
	" acl|cat acl|genpass acl|save acl|whoami append arcount ardel ardelrange arget argetrange"
	" argrep arinfo arinsert arlastitems arlen armget armset arnext arop arring arscan arseek"
	" arset bitcount bitfield bitfield_ro bitop bitpos blmove blmpop blpop brpop brpoplpush"
	" bzmpop bzpopmax bzpopmin clusterscan commandlog|get commandlog|len commandlog|reset"
	" config|rewrite config|set copy dbsize decr decrby delex delifeq digest dump expire"
	" expireat expiretime flushall flushdb function|delete function|dump function|flush"
	" function|kill function|list function|stats geoadd geodist geohash geopos georadius"
	" georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore getbit"
	" getdel getex getrange getset hdel hexists hexpire hexpireat hexpiretime hget hgetall"
	" hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget hmset hpersist hpexpire hpexpireat"
	" hpexpiretime hpttl hrandfield hscan hset hsetex hsetnx hstrlen httl hvals incr incrby"
	" incrbyfloat increx keys latency|doctor latency|graph latency|histogram latency|history"
	" latency|latest latency|reset lcs lindex linsert llen lmove lmpop lolwut lpop lpos lpush"
	" lpushx lrange lrem lset ltrim memory|doctor memory|malloc-stats memory|purge"
	" memory|stats memory|usage move msetnx object|encoding object|freq object|idletime"
	" object|refcount persist pexpire pexpireat pexpiretime pfadd pfcount pfdebug pfmerge"
	" psetex pttl rename renamenx restore rpop rpoplpush rpush rpushx sadd scard script|kill"
	" script|show sdiffstore set setbit setex setnx setrange"
	" sinterstore sismember slowlog|get slowlog|len slowlog|reset smembers smismember smove"
	" sort sort_ro spop spublish srandmember srem sscan strlen substr sunionstore ttl"
	" type vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem"
	" vsetattr vsim xack xackdel xadd xautoclaim xcfgset xclaim xdel xdelex xgroup|create"
	" xgroup|createconsumer xgroup|delconsumer xgroup|destroy xgroup|setid xidmprecord"
	" xinfo|consumers xinfo|groups xinfo|stream xlen xnack xpending xrange xread xreadgroup"
	" xrevrange xsetid xtrim zadd zcard zcount zdiff zdiffstore zincrby zinter"
	" zinterstore zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrange zrangebylex"
	" zrangebyscore zrangestore zrank zrem zremrangebylex zremrangebyrank zremrangebyscore"
	" zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore"
	" ";

/* The modules that come with Redis 8 and Valkey. */
static const char *const module_prefixes[] = { "bf.",	"cf.",	    "cms.",  "ft.",
					       "json.", "tdigest.", "topk.", "ts." };

bool is_stateless(const char *name)
{
	g_autofree char *word = g_strconcat(" ", name, " ", nullptr);

	for (size_t i = 0; i < G_N_ELEMENTS(module_prefixes); i++)
		if (g_str_has_prefix(name, module_prefixes[i]))
			return true;
	return g_str_has_suffix(name, "|help") || strstr(commands, word);
}
