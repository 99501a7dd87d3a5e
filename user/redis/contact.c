#include "redis/contact.h"

#include "redis/query.h"

enum { ANSWER_TIMEOUT = 2 * G_USEC_PER_SEC, SETTINGS_EVERY = G_USEC_PER_SEC };

static void hang_up(struct contact *contact)
{
	contact->waiting = false;
	g_clear_pointer(&contact->connection, connection_close);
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

static void on_closed(const char *reason, bool lasting, void *contact)
{
	lose(contact, lasting ? LOSS_REFUSAL : LOSS_SILENCE, reason);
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

/* Whether the reply is one to go on with. */
static bool accept_reply(struct contact *contact, const redisReply *reply)
{
	if (reply->type != REDIS_REPLY_ERROR)
		return true;
	lose(contact, explain(reply->str) ? LOSS_REFUSAL : LOSS_NOT_READY,
	     explain(reply->str) ?: reply->str);
	return false;
}

/* The node's own words are left out, since "unknown command" would quote the password. */
static void on_auth(redisReply **answer, void *contact)
{
	const redisReply *reply = *answer;

	if (reply->type != REDIS_REPLY_ERROR || g_str_has_prefix(reply->str, "DENIED") ||
	    g_str_has_prefix(reply->str, "ERR max number of clients"))
		accept_reply(contact, reply);
	else if (strstr(reply->str, "without any password"))
		lose(contact, LOSS_REFUSAL, "it has no password; leave the password file out");
	else
		lose(contact, LOSS_REFUSAL,
		     "it refused the password; check the user, and the file for stray spaces");
}

/* CLUSTER SLOTS lists a node's "ip" among its extras only when the endpoint is something else. */
static void on_slots(redisReply **reply, void *data)
{
	struct contact *contact = data;
	const redisReply *node = reply_element(reply_element(*reply, 0), 2);

	if (!accept_reply(contact, *reply) || !reply_element(node, 0))
		return;
	if (!reply_element(node, 0)->str)
		contact->endpoint_type = ENDPOINT_UNKNOWN;
	else if (reply_field(reply_element(node, 3), "ip"))
		contact->endpoint_type = ENDPOINT_HOSTNAME;
	else
		contact->endpoint_type = ENDPOINT_IP;
}

static void on_nodes(redisReply **answer, void *data)
{
	const redisReply *reply = *answer;
	struct contact *contact = data;
	g_autoptr(GError) error = nullptr;

	if (!accept_reply(contact, reply))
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

static bool dial(struct contact *contact, const char *const *names)
{
	g_autoptr(GError) error = nullptr;
	g_autoptr(GBytes) auth = credentials_command(&contact->contacts->credentials, &error);

	if (!auth) {
		lose(contact, LOSS_NOT_READY, error->message);
		return false;
	}
	contact->connection =
		connection_open(contact->contacts->base, &contact->at,
				&contact->contacts->credentials, names, on_closed, contact, &error);
	if (!contact->connection) {
		lose(contact, LOSS_SILENCE, error->message);
		return false;
	}
	contact->settings_at = 0;
	if (g_bytes_get_size(auth))
		connection_send(contact->connection, auth, on_auth);
	return true;
}

void contact_ask(struct contact *contact, const char *const *names)
{
	int64_t now = g_get_monotonic_time();

	if (contact->waiting || (!contact->connection && !dial(contact, names)))
		return;
	if (!contact->settings_at || now - contact->settings_at >= SETTINGS_EVERY) {
		connection_ask(contact->connection, "CLUSTER SLOTS", on_slots);
		contact->settings_at = now;
	}
	connection_ask(contact->connection, "CLUSTER NODES", on_nodes);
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
		lose(contact, LOSS_SILENCE, connection_explain_silence(contact->connection));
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
