#include <sys/stat.h>

#include "cli/command.h"
#include "gateway/gateway.h"
#include "redis/seed.h"

enum { MAX_THREADS = 256, SHORTEST_TIMEOUT = 100, LONGEST_TIMEOUT = 24 * 3600 * 1000 };

static struct {
	char *listen, *metrics, *threads, *timeout, *max_clients, *client_memory, *max_memory;
	char *read_from, *miss_timeout;
	char **clusters, **allowed;
	char *unix_socket, *unix_socket_mode;
	struct tls_files tls_files;
	struct credentials credentials;
	gboolean cluster_mode, no_io_uring, split_transactions, miss_on_error;
} given = {
	.unix_socket_mode = "660",
	.threads = "1",
	.timeout = "5s",
	.read_from = "primary",
	.client_memory = "128MiB",
	.max_memory = "2GiB",
};

static const GOptionEntry options[] = {
	{ "listen", 0, 0, G_OPTION_ARG_STRING, &given.listen,
	  "Where clients connect; a port alone is on loopback (default: 127.0.0.1:6379)",
	  "ADDR:PORT" },
	{ "unix-socket", 0, 0, G_OPTION_ARG_FILENAME, &given.unix_socket,
	  "Listen on this Unix socket; on TCP too only with --listen", "PATH" },
	{ "unix-socket-mode", 0, 0, G_OPTION_ARG_STRING, &given.unix_socket_mode,
	  "Who may use it, as for chmod (default: 660)", "MODE" },
	{ "tls-cert", 0, 0, G_OPTION_ARG_FILENAME, &given.tls_files.cert,
	  "Serve only TLS on --listen, with this certificate and its chain", "FILE" },
	{ "tls-key", 0, 0, G_OPTION_ARG_FILENAME, &given.tls_files.key,
	  "Its key, if that is in another file", "FILE" },
	{ "tls-client-ca", 0, 0, G_OPTION_ARG_FILENAME, &given.tls_files.ca,
	  "Serve only clients with a certificate from these CAs", "FILE" },
	{ "cluster", 0, 0, G_OPTION_ARG_STRING_ARRAY, &given.clusters,
	  "A node of the cluster; give several, so that one may be down", "HOST:PORT" },
	{ "allow", 0, 0, G_OPTION_ARG_STRING_ARRAY, &given.allowed,
	  "Serve only loopback and these networks, even if the nodes are in protected mode",
	  "CIDR" },
	CREDENTIAL_OPTIONS(given.credentials),
	{ "split-transactions", 0, 0, G_OPTION_ARG_NONE, &given.split_transactions,
	  "Run a MULTI over several slots as one for each, which is not atomic across them" },
	{ "miss-on-error", 0, 0, G_OPTION_ARG_NONE, &given.miss_on_error,
	  "Answer GET and MGET with nil for the keys of a node that is down or slow" },
	{ "miss-timeout", 0, 0, G_OPTION_ARG_STRING, &given.miss_timeout,
	  "How long --miss-on-error waits for a node (default: 250ms)", "DURATION" },
	{ "read-from", 0, 0, G_OPTION_ARG_STRING, &given.read_from,
	  "Where reads go: primary, replica or any; a replica may lag (default: primary)", "ROLE" },
	{ "threads", 0, 0, G_OPTION_ARG_STRING, &given.threads,
	  "Threads that serve clients (default: 1)", "N" },
	{ "timeout", 0, 0, G_OPTION_ARG_STRING, &given.timeout,
	  "How long to wait for a node (default: 5s)", "DURATION" },
	{ "metrics", 0, 0, G_OPTION_ARG_STRING, &given.metrics,
	  "Serve Prometheus metrics here (default: off)", "ADDR:PORT" },
	{ "max-clients", 0, 0, G_OPTION_ARG_STRING, &given.max_clients,
	  "Turn away more clients than this (default: 50000, if open files allow)", "N" },
	{ "client-memory", 0, 0, G_OPTION_ARG_STRING, &given.client_memory,
	  "What may pile up for a client that does not read (default: 128MiB)", "SIZE" },
	{ "max-memory", 0, 0, G_OPTION_ARG_STRING, &given.max_memory,
	  "What all clients together may hold (default: 2GiB)", "SIZE" },
	{ "cluster-mode", 0, 0, G_OPTION_ARG_NONE, &given.cluster_mode,
	  "Tell clients that this is a cluster, for cluster libraries that insist" },
	{ "no-io-uring", 0, 0, G_OPTION_ARG_NONE, &given.no_io_uring,
	  "Make a system call for each read and write" },
	{ 0 },
};

static bool parse_listen(const char *text, struct endpoint *at, GError **error)
{
	const char *port = g_str_has_prefix(text, "localhost:") ? strchr(text, ':') : text;
	bool local = port[strspn(port, ":0123456789")] == '\0' && !strchr(port + !!*port, ':');
	g_autofree char *full =
		local ? g_strconcat("127.0.0.1:", port + (*port == ':'), nullptr) : g_strdup(text);

	return endpoint_parse(full, at, error) &&
	       (at->port ||
		fail(error, "\"%.80s\" has no port; write it like 127.0.0.1:6379", text));
}

static bool parse_size(const char *text, size_t *bytes, GError **error)
{
	static const char *const units[] = { "m", "mb", "mib", "g", "gb", "gib" };
	char *unit;
	double number = g_ascii_strtod(text, &unit);

	unit += *unit == ' ';
	for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
		double size = number * (*units[i] == 'm' ? 0x1p20 : 0x1p30);

		if (!g_ascii_strcasecmp(unit, units[i]) && size >= 0x1p20 && size <= 0x1p50) {
			*bytes = (size_t)size;
			return true;
		}
	}
	return fail(error, "\"%.80s\" is not a size of 1MiB or more; write it like 64MiB or 2GiB",
		    text);
}

static bool parse_count(const char *text, uint32_t most, uint32_t *count, GError **error)
{
	uint64_t number = 0;
	bool valid = !text || parse_number(text, 1, most, &number, error);

	*count = number;
	return valid;
}

static bool parse_timeout(const char *text, int64_t *timeout, GError **error)
{
	return parse_duration(text, timeout, error) &&
	       ((*timeout >= SHORTEST_TIMEOUT && *timeout <= LONGEST_TIMEOUT) ||
		fail(error, "\"%.80s\" is out of range; it goes from 100ms to 1d", text));
}

static bool parse_miss_timeout(struct gateway_options *parsed, GError **error)
{
	if (given.miss_timeout && !given.miss_on_error)
		return fail(error, "it has no effect without --miss-on-error");
	return parse_timeout(given.miss_timeout ?: "250ms", &parsed->miss_timeout, error);
}

static bool parse_read_from(const char *text, enum read_from *from, GError **error)
{
	for (*from = 0; *from < G_N_ELEMENTS(read_from_names); ++*from)
		if (!strcmp(text, read_from_names[*from]))
			return true;
	return fail(error, "\"%.80s\" is not one of primary, replica and any", text);
}

/* Networks may come with one --allow each, or be joined by commas. */
static bool parse_allowed(char **texts, GArray *allowed, GError **error)
{
	for (; texts && *texts; texts++) {
		g_auto(GStrv) parts = g_strsplit(*texts, ",", -1);
		struct prefix prefix;

		if (!*parts)
			return fail(error, "it is empty; write a network like 192.0.2.0/24");
		for (char **part = parts; *part; part++) {
			if (!prefix_parse(g_strstrip(*part), &prefix, error))
				return false;
			g_array_append_val(allowed, prefix);
		}
	}
	return true;
}

static bool parse_mode(const char *text, mode_t *mode, GError **error)
{
	guint64 bits = 0;
	bool valid = g_ascii_string_to_unsigned(text, 8, 0, ACCESSPERMS, &bits, nullptr);

	*mode = bits;
	return valid || fail(error, "\"%.80s\" is not a mode; write it in octal, like 660", text);
}

static bool load_certificates(struct tls_context **context, bool on_tcp, GError **error)
{
	const struct tls_files *files = &given.tls_files;

	if (!files->cert)
		return (!files->key && !files->ca) ||
		       fail_usage(error,
				  "--%s needs --tls-cert; give the gateway's own certificate",
				  files->key ? "tls-key" : "tls-client-ca");
	if (!on_tcp)
		return fail_usage(error,
				  "--tls-cert is for TCP, and not for --unix-socket; add --listen");
	*context = tls_context_new(files, TLS_SERVER);
	return tls_context_load(*context, error);
}

/* The name of the option that is wrong, or nullptr. */
static const char *parse_options(struct gateway_options *parsed, GError **error)
{
	if ((given.listen || !given.unix_socket) &&
	    !parse_listen(given.listen ?: "127.0.0.1:6379", &parsed->listen, error))
		return "listen";
	if (!parse_mode(given.unix_socket_mode, &parsed->unix_socket_mode, error))
		return "unix-socket-mode";
	if (given.metrics && !parse_listen(given.metrics, &parsed->metrics, error))
		return "metrics";
	if (!parse_allowed(given.allowed, parsed->allowed, error))
		return "allow";
	if (!parse_count(given.threads, MAX_THREADS, &parsed->threads, error))
		return "threads";
	if (!parse_count(given.max_clients, INT32_MAX, &parsed->max_clients, error))
		return "max-clients";
	if (!parse_timeout(given.timeout, &parsed->timeout, error))
		return "timeout";
	if (!parse_miss_timeout(parsed, error))
		return "miss-timeout";
	if (!parse_read_from(given.read_from, &parsed->read_from, error))
		return "read-from";
	if (!parse_size(given.client_memory, &parsed->client_memory, error))
		return "client-memory";
	if (!parse_size(given.max_memory, &parsed->total_memory, error))
		return "max-memory";
	for (char **text = parsed->seeds; *text; text++) {
		struct seed *seed = seed_new(*text, error);

		if (!seed)
			return "cluster";
		seed_free(seed);
	}
	return nullptr;
}

/* Nodes may follow one --cluster, come with one each, or be joined by commas. */
static char **gather_seeds(char **arguments)
{
	g_autoptr(GStrvBuilder) seeds = g_strv_builder_new();
	char **lists[] = { given.clusters, arguments };

	for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
		for (char **text = lists[i]; *text; text++) {
			g_auto(GStrv) parts = g_strsplit_set(*text, ", ", -1);

			for (char **part = parts; *part; part++)
				if (**part)
					g_strv_builder_add(seeds, *part);
		}
	return g_strv_builder_end(seeds);
}

static bool run(char **arguments, GError **error)
{
	g_auto(GStrv) seeds = given.clusters ? gather_seeds(arguments) : nullptr;
	g_autoptr(GArray) allowed = g_array_new(false, false, sizeof(struct prefix));
	struct gateway_options parsed = { .seeds = seeds,
					  .allowed = allowed,
					  .cluster_mode = given.cluster_mode,
					  .split_transactions = given.split_transactions,
					  .miss_on_error = given.miss_on_error,
					  .unix_socket = given.unix_socket,
					  .io_uring = !given.no_io_uring };

	if (!seeds || !*seeds)
		return fail_usage(error, "name a node of the cluster with --cluster HOST:PORT");

	const char *wrong = parse_options(&parsed, error);

	if (wrong)
		return fail_usage(error, "--%s: %s", wrong, (*error)->message);

	g_auto(Credentials) credentials = given.credentials;
	g_autoptr(TlsContext) tls = nullptr;

	if (!load_certificates(&tls, parsed.listen.port, error) ||
	    !credentials_open(&credentials, seeds, error))
		return false;
	parsed.tls = tls;
	parsed.credentials = credentials;
	return gateway_run(&parsed, error);
}

COMMAND(gateway) = {
	.name = "gateway",
	.arguments = "--cluster HOST:PORT...",
	.summary = "Make a Redis Cluster look like one Redis",
	.details =
		"Splits MGET, MSET, DEL, SUNION and the like by slot, with one round trip for "
		"each node,\nand follows failovers and resharding. It needs no root and no XDP. "
		"Clients log in with their own\ncredentials; --user and --password-file only read "
		"the cluster's layout. SIGTERM drains it,\nand SIGHUP reloads its certificates.",
	.group = GROUP_REDIS,
	.options = options,
	.run = run,
};
