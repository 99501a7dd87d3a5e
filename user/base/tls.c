#include "base/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/log.h"
#include "xxh.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

struct tls_context {
	struct tls_files files;
	enum tls_role role;
	GMutex lock;	 /* for the next two */
	SSL_CTX *loaded; /* each link holds a reference to the one that it began with */
	uint64_t stamp;	 /* of the files, when they were last tried */
};

struct tls_link {
	SSL *ssl;
	const char *input;
	size_t input_size;
	tls_sender *send;
	void *user;
	char **names;
	char *failure;
};

struct tls_files tls_files_copy(const struct tls_files *files)
{
	return (struct tls_files){ g_strdup(files->ca), g_strdup(files->cert),
				   g_strdup(files->key) };
}

void tls_files_clear(struct tls_files *files)
{
	g_free(files->ca);
	g_free(files->cert);
	g_free(files->key);
}

struct tls_context *tls_context_new(const struct tls_files *files, enum tls_role role)
{
	struct tls_context *context = NEW(struct tls_context, tls_files_copy(files), role);

	g_mutex_init(&context->lock);
	return context;
}

void tls_context_free(struct tls_context *context)
{
	if (!context)
		return;
	SSL_CTX_free(context->loaded);
	tls_files_clear(&context->files);
	g_mutex_clear(&context->lock);
	g_free(context);
}

/* Empties this thread's queue of errors, as OpenSSL needs before its next call. */
static const char *take_reason(void)
{
	const char *reason = ERR_reason_error_string(ERR_get_error());

	ERR_clear_error();
	return reason ?: "an unknown error";
}

/* OpenSSL's own errors do not say why a file cannot be opened, and a pipe would block it. */
static bool check_file(const char *path, const char *what, GError **error)
{
	auto_close int file = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (file < 0 || fstat(file, &status))
		return fail(error, "cannot read the %s file %s: %m", what, path);
	return S_ISREG(status.st_mode) ||
	       fail(error, "the %s file %s is not a plain file; name one in PEM form", what, path);
}

static bool fail_certificate(const char *path, GError **error)
{
	return fail(error,
		    "cannot use the certificate in %s (%s); it must be PEM, in ASCII, as `openssl "
		    "x509` writes it",
		    path, take_reason());
}

/* Without this, OpenSSL would ask on the terminal. */
static int refuse_passphrase(char *passphrase, int size, int writing, void *asked)
{
	if (asked)
		*(bool *)asked = true;
	return -1;
}

static bool load_key(SSL_CTX *loaded, const struct tls_files *files, GError **error)
{
	const char *path = files->key ?: files->cert;
	bool encrypted = false;

	if (!check_file(path, "key", error))
		return false;

	BIO *file = BIO_new_file(path, "r");
	EVP_PKEY *key = file ? PEM_read_bio_PrivateKey(file, nullptr, refuse_passphrase, &encrypted)
			     : nullptr;
	bool fits = key && SSL_CTX_use_PrivateKey(loaded, key) && SSL_CTX_check_private_key(loaded);

	if (encrypted)
		fail(error, "the key in %s has a passphrase; remove it with `openssl pkey`", path);
	else if (!key)
		fail(error, "%s holds no private key; %s", path,
		     files->key ? "it must be PEM, in ASCII, as `openssl pkey` writes it"
				: "name the key's file too");
	else if (!fits)
		fail(error, "the key in %s is not for the first certificate in %s; give its own",
		     path, files->cert);
	BIO_free(file);
	EVP_PKEY_free(key);
	return fits;
}

static bool load_identity(SSL_CTX *loaded, const struct tls_files *files, GError **error)
{
	if (!files->cert)
		return !files->key ||
		       fail(error, "the key %s has no certificate; name that too", files->key);
	if (!check_file(files->cert, "certificate", error))
		return false;
	if (!SSL_CTX_use_certificate_chain_file(loaded, files->cert))
		return fail_certificate(files->cert, error);
	if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(loaded))) < 0)
		log_warning("the certificate in %s has expired; renew it", files->cert);
	return load_key(loaded, files, error);
}

static bool is_for(X509 *certificate, const char *name)
{
	if (g_hostname_is_ip_address(name))
		return X509_check_ip_asc(certificate, name, 0) == 1;
	return X509_check_host(certificate, name, 0, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS,
			       nullptr) == 1;
}

/* OpenSSL would want both a host name and an address to match, and here any one will do. */
static int verify_name(int trusted, X509_STORE_CTX *chain)
{
	const SSL *ssl = X509_STORE_CTX_get_ex_data(chain, SSL_get_ex_data_X509_STORE_CTX_idx());
	const struct tls_link *link = SSL_get_app_data(ssl);

	if (!trusted || X509_STORE_CTX_get_error_depth(chain))
		return trusted;
	for (char **name = link->names; name && *name; name++)
		if (is_for(X509_STORE_CTX_get_current_cert(chain), *name))
			return true;
	X509_STORE_CTX_set_error(chain, X509_V_ERR_HOSTNAME_MISMATCH);
	return false;
}

static bool load_trust(SSL_CTX *loaded, const char *ca, enum tls_role role, GError **error)
{
	if (role == TLS_CLIENT)
		SSL_CTX_set_verify(loaded, SSL_VERIFY_PEER, verify_name);
	else if (ca)
		SSL_CTX_set_verify(loaded, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
				   nullptr);
	if (!ca)
		return role != TLS_CLIENT || SSL_CTX_set_default_verify_paths(loaded) ||
		       fail(error, "cannot load the system's CAs: %s", take_reason());
	/* So that the file may hold an intermediate CA, or the peer's own certificate. */
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(loaded), X509_V_FLAG_PARTIAL_CHAIN);
	return check_file(ca, "CA", error) &&
	       (SSL_CTX_load_verify_file(loaded, ca) || fail_certificate(ca, error));
}

static SSL_CTX *load(const struct tls_files *files, enum tls_role role, GError **error)
{
	static const unsigned char session_context[] = "ringlb";
	g_autoptr(SSL_CTX) loaded =
		SSL_CTX_new(role == TLS_SERVER ? TLS_server_method() : TLS_client_method());

	if (!loaded)
		return fail_null(error, "cannot set up OpenSSL: %s", take_reason());
	SSL_CTX_set_options(loaded, SSL_OP_NO_RENEGOTIATION);
	/* An idle link then holds no buffers. */
	SSL_CTX_set_mode(loaded, SSL_MODE_RELEASE_BUFFERS);
	SSL_CTX_set_default_passwd_cb(loaded, refuse_passphrase);
	/* Clients resume by tickets, which take no memory here. */
	SSL_CTX_set_session_cache_mode(loaded, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_session_id_context(loaded, session_context, sizeof(session_context));
	SSL_CTX_set_min_proto_version(loaded,
				      role == TLS_TRUSTING_CLIENT ? TLS1_VERSION : TLS1_2_VERSION);
	if (role == TLS_TRUSTING_CLIENT) {
		SSL_CTX_set_security_level(loaded, 0);
		SSL_CTX_set_options(loaded, SSL_OP_LEGACY_SERVER_CONNECT);
	}

	bool done =
		load_identity(loaded, files, error) && load_trust(loaded, files->ca, role, error);

	ERR_clear_error();
	return done ? g_steal_pointer(&loaded) : nullptr;
}

static uint64_t stamp_of(const struct tls_files *files)
{
	const char *paths[] = { files->ca, files->cert, files->key };
	uint64_t stamp = 0;
	struct stat status;

	for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
		if (paths[i] && !stat(paths[i], &status))
			stamp = XXH3_64bits_withSeed(&status.st_ctim, sizeof(status.st_ctim),
						     stamp + status.st_ino + status.st_size);
	return stamp;
}

bool tls_context_load(struct tls_context *context, GError **error)
{
	uint64_t stamp = stamp_of(&context->files);
	SSL_CTX *loaded = load(&context->files, context->role, error);

	g_mutex_lock(&context->lock);
	context->stamp = stamp;
	if (loaded) {
		SSL_CTX_free(context->loaded);
		context->loaded = loaded;
	}
	g_mutex_unlock(&context->lock);
	return loaded;
}

bool tls_context_refresh(struct tls_context *context, GError **error)
{
	uint64_t stamp = stamp_of(&context->files);
	g_autoptr(GError) problem = nullptr;

	g_mutex_lock(&context->lock);

	bool loaded = context->loaded, changed = stamp != context->stamp;

	g_mutex_unlock(&context->lock);
	if (!loaded)
		return tls_context_load(context, error);
	if (changed && !tls_context_load(context, &problem))
		log_warning("keeping the old certificates: %s", problem->message);
	return true;
}

static int read_input(BIO *bio, char *data, size_t room, size_t *size)
{
	struct tls_link *link = BIO_get_data(bio);

	*size = MIN(room, link->input_size);
	if (!*size) {
		BIO_set_retry_read(bio);
		return false;
	}
	memcpy(data, link->input, *size);
	link->input += *size;
	link->input_size -= *size;
	return true;
}

static int write_output(BIO *bio, const char *data, size_t size, size_t *written)
{
	const struct tls_link *link = BIO_get_data(bio);

	link->send(data, size, link->user);
	*written = size;
	return true;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

static void *make_bio_method(void *unused)
{
	BIO_METHOD *method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "ringlb");

	BIO_meth_set_read_ex(method, read_input);
	BIO_meth_set_write_ex(method, write_output);
	BIO_meth_set_ctrl(method, control);
	return method;
}

struct tls_link *tls_link_new(struct tls_context *context, const char *const *names,
			      tls_sender *send, void *user)
{
	static GOnce method = G_ONCE_INIT;
	struct tls_link *link = NEW(struct tls_link, .send = send, .user = user,
				    .names = g_strdupv((char **)names));
	BIO *bio = BIO_new(g_once(&method, make_bio_method, nullptr));

	g_mutex_lock(&context->lock);
	link->ssl = SSL_new(context->loaded);
	g_mutex_unlock(&context->lock);
	if (!link->ssl || !bio)
		g_error("out of memory for a TLS connection"); /* as in g_malloc() */
	BIO_set_data(bio, link);
	SSL_set_bio(link->ssl, bio, bio);
	SSL_set_app_data(link->ssl, link);
	if (context->role == TLS_SERVER)
		SSL_set_accept_state(link->ssl);
	else
		SSL_set_connect_state(link->ssl);
	/* RFC 6066, 3 allows neither an address nor a final dot, and no certificate has that dot.
	 */
	for (char **name = link->names; name && *name; name++) {
		if (g_str_has_suffix(*name, "."))
			*strrchr(*name, '.') = '\0';
		if (**name && !g_hostname_is_ip_address(*name) &&
		    !SSL_get_servername(link->ssl, TLSEXT_NAMETYPE_host_name))
			SSL_set_tlsext_host_name(link->ssl, *name);
	}
	return link;
}

void tls_link_free(struct tls_link *link)
{
	if (!link)
		return;
	SSL_free(link->ssl);
	g_strfreev(link->names);
	g_free(link->failure);
	g_free(link);
}

static char *explain_failure(const struct tls_link *link)
{
	long verdict = SSL_get_verify_result(link->ssl);
	int code = ERR_GET_REASON(ERR_peek_error());
	const char *reason = take_reason();

	if (SSL_get_verify_mode(link->ssl) && verdict == X509_V_ERR_HOSTNAME_MISMATCH) {
		g_autofree char *names = g_strjoinv(" or ", link->names);

		return g_strdup_printf("its certificate is not for %s; use a name that it is for",
				       names);
	}
	if (SSL_get_verify_mode(link->ssl) && verdict != X509_V_OK)
		return g_strdup_printf("its certificate is not trusted (%s); check it and the CA",
				       X509_verify_cert_error_string(verdict));
	switch (code) {
	case SSL_R_WRONG_VERSION_NUMBER:
	case SSL_R_PACKET_LENGTH_TOO_LONG:
	case SSL_R_HTTP_REQUEST:
		return g_strdup("it does not speak TLS on that port");
	case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
		return g_strdup("it wants a client certificate");
	case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
		return g_strdup("it does not trust our certificate's CA");
	default:
		return g_strdup_printf("TLS failed: %s", reason);
	}
}

void tls_start(struct tls_link *link)
{
	if (SSL_get_error(link->ssl, SSL_do_handshake(link->ssl)) != SSL_ERROR_WANT_READ)
		link->failure = explain_failure(link);
}

bool tls_has_input(const struct tls_link *link)
{
	return link->input_size || SSL_pending(link->ssl);
}

void tls_feed(struct tls_link *link, const void *data, size_t size)
{
	link->input = data;
	link->input_size = size;
}

ssize_t tls_read(struct tls_link *link, void *data, size_t room)
{
	size_t size;

	if (link->failure)
		return TLS_FAILED;
	if (!tls_has_input(link))
		return 0;
	if (SSL_read_ex(link->ssl, data, room, &size))
		return (ssize_t)size;

	int cause = SSL_get_error(link->ssl, 0);

	link->input_size = 0;
	if (cause == SSL_ERROR_WANT_READ)
		return 0;
	if (cause == SSL_ERROR_ZERO_RETURN)
		return TLS_CLOSED;
	link->failure = explain_failure(link);
	return TLS_FAILED;
}

bool tls_is_ready(const struct tls_link *link)
{
	return SSL_is_init_finished(link->ssl);
}

bool tls_write(struct tls_link *link, const void *data, size_t size)
{
	if (!link->failure && size && !SSL_write_ex(link->ssl, data, size, &size))
		link->failure = explain_failure(link);
	return !link->failure;
}

void tls_close(struct tls_link *link)
{
	if (!link->failure && !(SSL_get_shutdown(link->ssl) & SSL_SENT_SHUTDOWN) &&
	    SSL_shutdown(link->ssl) < 0)
		ERR_clear_error();
}

const char *tls_failure(const struct tls_link *link)
{
	return link->failure;
}
