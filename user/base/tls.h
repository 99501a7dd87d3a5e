/* TLS on OpenSSL, with no I/O of its own: the caller carries the encrypted bytes both ways. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Paths of PEM files, each of which may be nullptr. */
struct tls_files {
	char *ca;   /* verifies the peer. Without it a client trusts the system's CAs, and a server
		       asks for no certificate */
	char *cert; /* our own, and then its chain */
	char *key;  /* if that is not in `cert` */
};

struct tls_files tls_files_copy(const struct tls_files *files);
void tls_files_clear(struct tls_files *files);

enum tls_role {
	TLS_SERVER,
	TLS_CLIENT,
	TLS_TRUSTING_CLIENT, /* verifies nothing, and takes any version and cipher */
};

/* The certificates of one side. Any thread may open a link while another loads. */
struct tls_context;

/* Reads no file yet. */
struct tls_context *tls_context_new(const struct tls_files *files, enum tls_role role);
void tls_context_free(struct tls_context *context);
typedef struct tls_context TlsContext;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TlsContext, tls_context_free)

/* Reads the files, for the links that open from now on. A failure leaves the last ones in use. */
bool tls_context_load(struct tls_context *context, GError **error);
/* Loads them if they have changed. Fails only if none could ever be loaded. */
bool tls_context_refresh(struct tls_context *context, GError **error);

/* One connection. */
struct tls_link;

/* Takes encrypted bytes for the peer. Any function below may call it. */
typedef void tls_sender(const void *data, size_t size, void *user);

/* The context must have been loaded. A server's certificate must be for one of `names`, which are
 * host names or addresses, ended by nullptr. The first host name is sent as SNI. */
struct tls_link *tls_link_new(struct tls_context *context, const char *const *names,
			      tls_sender *send, void *user);
void tls_link_free(struct tls_link *link);

enum { TLS_FAILED = -1, TLS_CLOSED = -2 };

/* A client's first step. */
void tls_start(struct tls_link *link);
/* Lends it bytes from the peer, until tls_read() returns 0 or less. */
void tls_feed(struct tls_link *link, const void *data, size_t size);
/* Returns how many bytes it has decrypted; 0 if it needs more from the peer. It also carries on the
 * handshake. */
ssize_t tls_read(struct tls_link *link, void *data, size_t room);
/* Whether tls_read() has anything to work on. */
bool tls_has_input(const struct tls_link *link);
/* Whether the handshake is done, which tls_write() and tls_close() need. */
bool tls_is_ready(const struct tls_link *link);
bool tls_write(struct tls_link *link, const void *data, size_t size);
/* Tells the peer, once, that nothing more will come. */
void tls_close(struct tls_link *link);
/* Why it has failed, with the peer as "it"; else nullptr. */
const char *tls_failure(const struct tls_link *link);
