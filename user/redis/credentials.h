/* Who ringlb is when it asks a Redis node a question, and how it knows who answers. */
#pragma once

#include "base/tls.h"

struct credentials {
	char *user;	     /* or nullptr for the default user */
	char *password_file; /* or nullptr to send no AUTH */
	gboolean wants_tls;  /* any of the files implies it */
	struct tls_files tls_files;
	/* These two are set by credentials_open(). */
	struct tls_context *tls; /* nullptr for none */
	char **seed_hosts;
};

/* Rows for a GOptionEntry table, given a static `struct credentials`. */
/* clang-format off */
#define CREDENTIAL_OPTIONS(credentials)                                                            \
	{ "user", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).user,                                \
	  "The ACL user that reads the cluster's layout", "NAME" },                                \
	{ "password-file", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).password_file,              \
	  "A file that holds the password for reading the layout", "FILE" },                       \
	{ "cluster-tls", 0, 0, G_OPTION_ARG_NONE, &(credentials).wants_tls,                        \
	  "Speak TLS to the nodes, and verify them by the system's CAs" },                         \
	{ "cluster-ca", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).tls_files.ca,                  \
	  "The same, but by the CAs in this file", "FILE" },                                       \
	{ "cluster-cert", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).tls_files.cert,              \
	  "A client certificate to show the nodes", "FILE" },                                      \
	{ "cluster-key", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).tls_files.key,                \
	  "Its key, if that is in another file", "FILE" }
/* clang-format on */

/* Loads the certificates, if TLS is wanted. Copies of the struct are good until it is closed. */
bool credentials_open(struct credentials *credentials, char **seeds, GError **error);
void credentials_close(struct credentials *credentials);
typedef struct credentials Credentials;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Credentials, credentials_close)
/* The names that a node's certificate may be for: its own, of which any may be "", and those of the
 * seeds, since many clusters list addresses and have one certificate for the name that clients are
 * given. Both lists end with nullptr. Free only the array. */
const char **credentials_tls_names(const struct credentials *credentials, const char *const *own);

/* The file's one line, without a byte order mark or line ending. Errors never quote it. */
char *password_read(const char *path, GError **error);
/* The AUTH command in RESP, or no bytes if there is no password. */
GBytes *credentials_command(const struct credentials *credentials, GError **error);
