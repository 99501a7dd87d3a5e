#include "gateway/login.h"

static void login_free(void *data)
{
	struct login *login = data;

	g_bytes_unref(login->greeting);
	g_ptr_array_unref(login->upstreams);
	g_free(login);
}

GHashTable *logins_new(void)
{
	return g_hash_table_new_full(g_bytes_hash, g_bytes_equal, nullptr, login_free);
}

/* A revocation lasts for one review of the clients, since the password may yet be restored. */
static gboolean review(void *greeting, void *value, void *unused)
{
	struct login *login = value;

	if (login->revoked)
		login->refused_by = NO_NODE;
	login->revoked = false;
	return !login->users;
}

void logins_review(struct worker *worker)
{
	g_hash_table_foreach_remove(worker->logins, review, nullptr);
}

struct login *login_get(struct worker *worker, struct text auth, bool resp3)
{
	GString *commands = g_string_new_len(auth.data, (gssize)auth.size);
	g_autoptr(GBytes) greeting =
		g_string_free_to_bytes(g_string_append(commands, resp3 ? HELLO_3 : ""));
	struct login *login = g_hash_table_lookup(worker->logins, greeting);

	if (!login) {
		login = g_new(struct login, 1);
		*login = (struct login){ g_bytes_ref(greeting), auth.size, resp3,
					 .refused_by = NO_NODE, .upstreams = g_ptr_array_new() };
		g_hash_table_insert(worker->logins, login->greeting, login);
	}
	return login_hold(login);
}

struct text login_auth(const struct login *login)
{
	return (struct text){ g_bytes_get_data(login->greeting, nullptr), login->auth_size };
}

bool is_login_refusal(struct text reply)
{
	return text_starts(reply, "-WRONGPASS") || text_starts(reply, "-NOAUTH") ||
	       text_starts(reply, "-ERR AUTH <password> called without any password");
}

/* One node may merely lack the user. A refusal by two shows that the password has changed. */
void login_note_refusal(struct login *login, uint16_t node, uint32_t primaries)
{
	login->revoked |=
		primaries == 1 || (login->refused_by != NO_NODE && login->refused_by != node);
	login->refused_by = node;
}

void login_note_acceptance(struct login *login, uint16_t node)
{
	login->revoked = false;
	if (login->refused_by == node)
		login->refused_by = NO_NODE;
}
