#include "redis/contact.h"

#include <hiredis/adapters/libevent.h>

#include "redis/query.h"

enum { ANSWER_TIMEOUT = 2 * G_USEC_PER_SEC, SETTINGS_EVERY = G_USEC_PER_SEC };

static void hang_up(struct contact *contact)
{
	redisAsyncContext *redis = g_steal_pointer(&contact->redis);

	contact->waiting = false;
	if (redis) {
		redis->data = nullptr;
		redisAsyncFree(redis);
	}
}

static void contact_free(void *contact)
{
	hang_up(contact);
	g_free(contact);
}

static void lose(struct contact *contact, enum loss loss, const char *reason)
{
	contact->contacts->on_lost(contact, loss, reason, contact->contacts->context);
	contact->reach = REACH_SILENT;
	hang_up(contact);
}

/* hiredis frees the context itself after this. */
static void on_closed(const redisAsyncContext *redis, int status)
{
	struct contact *contact = redis->data;

	if (!contact || !contact->redis)
		return;
	contact->redis->data = nullptr;
	contact->redis = nullptr;
	lose(contact, LOSS_SILENCE, redis->err ? redis->c.errstr : "the connection closed");
}

/* The fix for an error reply that will not pass by itself, or nullptr. */
static const char *explain(const char *error)
{
	if (g_str_has_prefix(error, "NOAUTH"))
		return "it wants a password; give a password file";
	if (g_str_has_prefix(error, "NOPERM"))
		return "the user may not ask; grant it +cluster|nodes +cluster|slots";
	if (g_str_has_prefix(error, "DENIED"))
		return "it is in protected mode; give it a password";
	if (strstr(error, "cluster support disabled"))
		return "it is not in a cluster; set `cluster-enabled yes`, or name a node that is";
	return nullptr;
}

/* The contact, if the reply is one to go on with. */
static struct contact *accept_reply(redisAsyncContext *redis, const redisReply *reply)
{
	if (!reply)
		on_closed(redis, REDIS_ERR);
	else if (redis->data && reply->type == REDIS_REPLY_ERROR && explain(reply->str))
		lose(redis->data, LOSS_REFUSAL, explain(reply->str));
	else if (redis->data && reply->type == REDIS_REPLY_ERROR)
		lose(redis->data, LOSS_NOT_READY, reply->str);
	return redis->data;
}

/* The node's own words are left out, since "unknown command" would quote the password. */
static void on_auth(redisAsyncContext *redis, void *data, void *unused)
{
	const redisReply *reply = data;

	if (!reply || !redis->data || reply->type != REDIS_REPLY_ERROR ||
	    g_str_has_prefix(reply->str, "DENIED") ||
	    g_str_has_prefix(reply->str, "ERR max number of clients"))
		accept_reply(redis, reply);
	else if (strstr(reply->str, "without any password"))
		lose(redis->data, LOSS_REFUSAL, "it has no password; leave the password file out");
	else
		lose(redis->data, LOSS_REFUSAL,
		     "it refused the password; check the user, and the file for stray spaces");
}

/* CLUSTER SLOTS lists a node's "ip" among its extras only when the endpoint is something else. */
static void on_slots(redisAsyncContext *redis, void *reply, void *unused)
{
	struct contact *contact = accept_reply(redis, reply);
	const redisReply *node = reply_element(reply_element(reply, 0), 2);

	if (!contact || !reply_element(node, 0))
		return;
	if (!reply_element(node, 0)->str)
		contact->endpoint_type = ENDPOINT_UNKNOWN;
	else if (reply_field(reply_element(node, 3), "ip"))
		contact->endpoint_type = ENDPOINT_HOSTNAME;
	else
		contact->endpoint_type = ENDPOINT_IP;
}

static void on_nodes(redisAsyncContext *redis, void *data, void *unused)
{
	const redisReply *reply = data;
	struct contact *contact = accept_reply(redis, reply);
	g_autoptr(GError) error = nullptr;

	if (!contact)
		return;

	const char *id = contact->contacts->on_view(contact, reply->str ? reply->str : "",
						    contact->contacts->context, &error);

	if (!id) {
		lose(contact, LOSS_NOT_READY, error->message);
		return;
	}
	contact->waiting = false;
	contact->reach = REACH_ANSWERING;
	g_strlcpy(contact->id, id, sizeof(contact->id));
}

static bool dial(struct contact *contact)
{
	g_autoptr(GError) error = nullptr;
	g_autoptr(GBytes) auth = credentials_command(&contact->contacts->credentials, &error);

	if (!auth) {
		lose(contact, LOSS_NOT_READY, error->message);
		return false;
	}
	contact->redis =
		redisAsyncConnect(show_address(&contact->at.address).text, contact->at.port);
	if (!contact->redis || contact->redis->err) {
		lose(contact, LOSS_SILENCE,
		     contact->redis ? contact->redis->c.errstr : "out of memory");
		return false;
	}
	contact->redis->data = contact;
	contact->settings_at = 0;
	redisLibeventAttach(contact->redis, contact->contacts->base);
	redisAsyncSetDisconnectCallback(contact->redis, on_closed);
	if (g_bytes_get_size(auth))
		redisAsyncFormattedCommand(contact->redis, on_auth, nullptr,
					   g_bytes_get_data(auth, nullptr), g_bytes_get_size(auth));
	return true;
}

void contact_ask(struct contact *contact)
{
	int64_t now = g_get_monotonic_time();

	if (contact->waiting || (!contact->redis && !dial(contact)))
		return;
	if (!contact->settings_at || now - contact->settings_at >= SETTINGS_EVERY) {
		redisAsyncCommand(contact->redis, on_slots, nullptr, "CLUSTER SLOTS");
		contact->settings_at = now;
	}
	redisAsyncCommand(contact->redis, on_nodes, nullptr, "CLUSTER NODES");
	contact->waiting = true;
	contact->asked_at = now;
}

struct contacts *contacts_new(const struct contacts *settings)
{
	struct contacts *contacts = g_memdup2(settings, sizeof(*settings));

	contacts->credentials.user = g_strdup(settings->credentials.user);
	contacts->credentials.password_file = g_strdup(settings->credentials.password_file);
	contacts->by_endpoint =
		g_hash_table_new_full(endpoint_hash, endpoint_same, nullptr, contact_free);
	return contacts;
}

void contacts_free(struct contacts *contacts)
{
	g_hash_table_unref(contacts->by_endpoint);
	g_free(contacts->credentials.user);
	g_free(contacts->credentials.password_file);
	g_free(contacts);
}

struct contact *contacts_find(const struct contacts *contacts, const struct endpoint *at)
{
	return g_hash_table_lookup(contacts->by_endpoint, at);
}

struct contact *contacts_want(struct contacts *contacts, const struct endpoint *at)
{
	struct contact *contact = contacts_find(contacts, at);

	if (!contact) {
		contact = NEW(struct contact, .at = *at, .contacts = contacts);
		g_hash_table_insert(contacts->by_endpoint, &contact->at, contact);
	}
	contact->wanted = true;
	return contact;
}

static gboolean review(void *key, void *value, void *now)
{
	struct contact *contact = value;
	bool wanted = contact->wanted;

	if (contact->waiting && *(int64_t *)now - contact->asked_at > ANSWER_TIMEOUT)
		lose(contact, LOSS_SILENCE, "it does not answer");
	contact->wanted = false;
	return !wanted;
}

void contacts_review(struct contacts *contacts)
{
	g_hash_table_foreach_remove(contacts->by_endpoint, review,
				    &(int64_t){ g_get_monotonic_time() });
}

static gboolean has_reach(void *key, void *contact, void *reach)
{
	return ((struct contact *)contact)->reach == *(enum reach *)reach;
}

bool contacts_any(const struct contacts *contacts, enum reach reach)
{
	return g_hash_table_find(contacts->by_endpoint, has_reach, &reach);
}
