/* Who ringlb is when it asks a Redis node a question. */
#pragma once

#include "base/error.h"

struct credentials {
	char *user;	     /* or nullptr for the default user */
	char *password_file; /* or nullptr to send no AUTH */
};

/* Two rows for a GOptionEntry table, given a static `struct credentials`. */
/* clang-format off */
#define CREDENTIAL_OPTIONS(credentials)                                                            \
	{ "user", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).user,                                \
	  "The ACL user that reads the cluster's layout", "NAME" },                                \
	{ "password-file", 0, 0, G_OPTION_ARG_FILENAME, &(credentials).password_file,              \
	  "A file that holds the password for reading the layout", "FILE" }
/* clang-format on */

/* The file's one line, without a byte order mark or line ending. Errors never quote it. */
char *password_read(const char *path, GError **error);
/* The AUTH command in RESP, or no bytes if there is no password. */
GBytes *credentials_command(const struct credentials *credentials, GError **error);
