/* A Redis module whose commands keep a word for their connection, as HIMPORT keeps field names.
 * Debian does not ship redismodule.h, so the few functions that it needs are declared here. */
#include <stddef.h>
#include <string.h>

enum { MAX_CLIENTS = 4096, MAX_WORD = 16 };

typedef int command_function(void *context, void **arguments, int count);

static struct {
	void (*SetModuleAttribs)(void *context, const char *name, int version, int api);
	int (*CreateCommand)(void *context, const char *name, command_function *run,
			     const char *flags, int first_key, int last_key, int step);
	unsigned long long (*GetClientId)(void *context);
	const char *(*StringPtrLen)(const void *string, size_t *size);
	int (*ReplyWithCString)(void *context, const char *text);
} redis;

static char words[MAX_CLIENTS][MAX_WORD];

/* SESSION.KEEP key word, and SESSION.SHOW key. Both answer with the connection's word. */
static int run(void *context, void **arguments, int count)
{
	char *word = words[redis.GetClientId(context) % MAX_CLIENTS];

	if (count > 2)
		strncpy(word, redis.StringPtrLen(arguments[2], nullptr), MAX_WORD - 1);
	return redis.ReplyWithCString(context, word);
}

int RedisModule_OnLoad(void *context, void **arguments, int count)
{
	int (*get_api)(const char *name, void *function) = *(void **)context;

#define GET(name) get_api("RedisModule_" #name, &redis.name)
	if (GET(SetModuleAttribs) || GET(CreateCommand) || GET(GetClientId) || GET(StringPtrLen) ||
	    GET(ReplyWithCString))
		return 1;
	redis.SetModuleAttribs(context, "session", 1, 1);
	return redis.CreateCommand(context, "session.keep", run, "readonly", 1, 1, 1) ||
	       redis.CreateCommand(context, "session.show", run, "readonly", 1, 1, 1);
}
