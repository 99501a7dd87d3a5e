#include "redis/credentials.h"

#include <hiredis/hiredis.h>
#include <stdio.h>

#include "redis/seed.h"

enum { MAX_PASSWORD_FILE = 4096 };

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

bool credentials_open(struct credentials *credentials, char **seeds, GError **error)
{
	const struct tls_files *files = &credentials->tls_files;

	if (!credentials->wants_tls && !files->ca && !files->cert && !files->key)
		return true;
	credentials->seed_hosts = g_new0(char *, g_strv_length(seeds) + 1);
	for (size_t i = 0; seeds[i]; i++)
		if (!(credentials->seed_hosts[i] = seed_host(seeds[i], error)))
			return false;
	credentials->tls = tls_context_new(files, TLS_CLIENT);
	return tls_context_load(credentials->tls, error);
}

void credentials_close(struct credentials *credentials)
{
	g_clear_pointer(&credentials->tls, tls_context_free);
	g_clear_pointer(&credentials->seed_hosts, g_strfreev);
}

const char **credentials_tls_names(const struct credentials *credentials, const char *const *own)
{
	const char *const *lists[] = { own, (const char *const *)credentials->seed_hosts };
	const char **names =
		g_new0(const char *,
		       g_strv_length((char **)own) + g_strv_length(credentials->seed_hosts) + 1);
	size_t count = 0;

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
		for (const char *const *name = lists[i]; *name; name++)
			if (**name && !g_strv_contains(names, *name))
				names[count++] = *name;
	return names;
}

char *password_read(const char *path, GError **error)
{
	char text[MAX_PASSWORD_FILE + 2] = "";
	g_autoptr(FILE) file = fopen(path, "re");
	size_t size = file ? fread(text, 1, MAX_PASSWORD_FILE + 1, file) : 0;

	if (!file || ferror(file))
		return fail_null(error, "cannot read the password file %s: %m", path);

	const char *start = text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0);
	size_t length = strcspn(start, "\r\n");

	if (size > MAX_PASSWORD_FILE)
		fail(error, "the password file %s is over %d bytes; it should hold one line", path,
		     MAX_PASSWORD_FILE);
	else if (strlen(text) != size)
		fail(error, "the password file %s holds NUL bytes; save it as UTF-8", path);
	else if (start[length + strspn(start + length, " \t\r\n")])
		fail(error, "the password file %s has several lines; keep only the password", path);
	else if (!length)
		fail(error, "the password file %s is empty; put the password in it", path);
	else
		return g_strndup(start, length);
	return nullptr;
}

GBytes *credentials_command(const struct credentials *credentials, GError **error)
{
	if (!credentials->password_file && credentials->user)
		return fail_null(error,
				 "the Redis user \"%s\" has no password; give a password file too",
				 credentials->user);
	if (!credentials->password_file)
		return g_bytes_new(nullptr, 0);

	g_autofree char *password = password_read(credentials->password_file, error);
	char *command;

	if (!password)
		return nullptr;

	int size = credentials->user
			   ? redisFormatCommand(&command, "AUTH %s %s", credentials->user, password)
			   : redisFormatCommand(&command, "AUTH %s", password);

	g_assert(size > 0);
	return g_bytes_new_take(command, size);
}
