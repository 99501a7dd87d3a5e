/* The keys of a health check, and of the other questions that a pool's backends are asked. */
#include "config/schema.h"

enum { MAX_PATH_BYTES = 1024 };

static bool set_kind(struct health *health, enum health_kind kind, GError **error)
{
	if (health->kind && health->kind != kind)
		return fail(error, "a health check is of one kind; choose between %s and %s",
			    health_names[health->kind], health_names[kind]);
	health->kind = kind;
	return true;
}

/* Whether the text can stand in an HTTP request without ending a word or a line. */
static bool is_one_word(const char *text, size_t most)
{
	size_t length = 0;

	while (g_ascii_isgraph(text[length]))
		length++;
	return length && length <= most && !text[length];
}

static bool is_http(enum health_kind kind)
{
	return kind == HEALTH_HTTP || kind == HEALTH_HTTPS;
}

static bool set_target(struct health *health, enum health_kind kind, const char *text,
		       GError **error)
{
	if (health->target)
		return fail(error, "the path is given twice; keep `%s: %.80s` alone",
			    health_names[health->kind ?: kind], text);
	if (is_http(kind) && (text[0] != '/' || !is_one_word(text, MAX_PATH_BYTES)))
		return fail(error,
			    "\"%.80s\" is not a path; write it like /healthz, in at most %d bytes, "
			    "with %%20 for a space",
			    text, MAX_PATH_BYTES);
	if (kind == HEALTH_DNS && strcmp(text, ".") != 0 && !is_host_name(text, strlen(text)))
		return fail(error, "\"%.80s\" is not a DNS name; write it like example.com", text);
	health->target = g_strdup(text);
	return true;
}

/* The key's preset is the kind of check that it stands for. `path` has none, since it serves both
 * HTTP and HTTPS. */
static bool read_probe(struct reader *reader, const struct key *key, const struct node *node,
		       void *object)
{
	bool bare = node->kind == NODE_BLANK || (node->kind == NODE_MAP && !node->count);
	const char *text = bare ? "true" : read_text(reader, node);
	struct health *health = object;
	enum health_kind kind = key->preset ?: HEALTH_HTTP;
	uint64_t port;

	if (!text)
		return false;
	if (!truth_of(text))
		return fail(reader->error,
			    "\"%s\" chooses no check; write `health: none`, or remove the key",
			    text);
	if (key->preset && !set_kind(health, key->preset, reader->error))
		return false;
	if (truth_of(text) > 0 ||
	    (health->kind == HEALTH_REDIS && !g_ascii_strcasecmp(text, "ping")))
		return true;
	if (parse_number(text, 1, UINT16_MAX, &port, nullptr)) {
		health->port = port;
		return true;
	}
	if (is_http(kind) || kind == HEALTH_DNS)
		return set_target(health, kind, text, reader->error);
	return fail(reader->error, "\"%.80s\" is not known; give true, or a port from 1 to 65535",
		    text);
}

static bool print_probe(GString *out, const struct key *key, const void *object)
{
	const struct health *health = object;

	if (!key->preset || health->kind != key->preset)
		return false;
	if (health->target)
		print_text(out, health->target);
	else
		g_string_append(out, "true");
	return true;
}

const struct type probe_type = { read_probe, print_probe, .list = true };

static bool read_kind(struct reader *reader, const struct key *key, const struct node *node,
		      void *object)
{
	int kind = read_word(reader, node, health_names);

	return kind >= 0 && set_kind(object, kind, reader->error);
}

const struct type probe_kind_type = { read_kind };

static bool parse_host(const char *text, const struct key *key, void *object, GError **error)
{
	FIELD(char *, key, object) = g_strdup(text);
	return is_one_word(text, MAX_NAME_BYTES) ||
	       fail(error, "\"%.80s\" is not a host name; write it like www.example.com", text);
}

const struct type probe_host_type = { .print = print_string, .parse = parse_host };

static bool parse_text(const char *text, const struct key *key, void *object, GError **error)
{
	FIELD(char *, key, object) = g_strdup(text);
	if (!*text)
		return fail(error, "\"\" is empty; give a text, or remove the key");
	if ((int64_t)strlen(text) > key->most)
		return fail(error, "\"%.40s...\" is too long; use at most %d bytes", text,
			    (int)key->most);
	return !key->preset || set_kind(object, key->preset, error);
}

const struct type probe_text_type = { .print = print_string, .parse = parse_text };

/* "200", "200-299" or "2xx". */
static bool add_statuses(struct health *health, const char *text, GError **error)
{
	g_autofree char *lower = g_ascii_strdown(text, -1);
	g_autofree char *range = strlen(lower) == 3 && g_str_has_suffix(lower, "xx")
					 ? g_strdup_printf("%c00-%c99", *lower, *lower)
					 : g_strdup(lower);
	char *dash = strchr(range, '-');
	uint64_t first, last;

	if (dash)
		*dash = '\0';
	if (!parse_number(range, FIRST_STATUS, LAST_STATUS, &first, nullptr) ||
	    !parse_number(dash ? dash + 1 : range, first, LAST_STATUS, &last, nullptr))
		return fail(
			error,
			"\"%.80s\" is not an HTTP status from %d to %d; write it like 200, 2xx, "
			"200-204 or [200, 401]",
			text, FIRST_STATUS, LAST_STATUS);
	for (; first <= last; first++)
		health->statuses[first / 64] |= 1ULL << first % 64;
	return true;
}

static bool read_statuses(struct reader *reader, const struct key *key, const struct node *node,
			  void *object)
{
	struct cursor items = node_items(node);

	if (!items.left)
		return fail(reader->error, "the list is empty; give a status, or remove the key");
	for (const struct node *item; (item = cursor_next(&items));)
		if (!read_text(reader, item) || !add_statuses(object, item->text, reader->error))
			return false;
	return true;
}

static bool print_statuses(GString *out, const struct key *key, const void *object)
{
	size_t count = 0;

	for (unsigned first = FIRST_STATUS; health_has_statuses(object) && first <= LAST_STATUS;
	     first++) {
		unsigned last = first;

		if (!health_expects_status(object, first))
			continue;
		while (health_expects_status(object, last + 1))
			last++;
		print_item(out, count++,
			   (last > first ? show("%u-%u", first, last) : show("%u", first)).text);
		first = last;
	}
	return count;
}

const struct type probe_status_type = { read_statuses, print_statuses };

static bool check_keys(const struct health *health, GError **error)
{
	enum health_kind kind = health->kind;

	if (health->target && health->target[0] == '/' && !is_http(kind))
		return fail(error, "a health check is of one kind; choose between %s and http",
			    health_names[kind]);
	if (health->host && !is_http(kind) && kind != HEALTH_REDIS)
		return fail(error,
			    "`host: %s` is the Host header of an HTTP check; add `http: /path`, or "
			    "remove it",
			    health->host);
	if (health_has_statuses(health) && !is_http(kind))
		return fail(error,
			    "`status` is for an HTTP check; add `http: /path`, or remove it");
	if (health->body && !is_http(kind) && kind != HEALTH_UDP)
		return fail(
			error,
			"`body` is for an `http`, `https` or `udp` check; use one, or remove it");
	if (health->send && kind != HEALTH_UDP)
		return fail(error, "`send` is for a UDP check; use `udp: true`, or remove it");
	if (health->ca && kind != HEALTH_HTTPS)
		return fail(error, "`ca` is for an HTTPS check; use `https: /path`, or remove it");
	return kind != HEALTH_COMMAND || health->command ||
	       fail(error, "a `command` check needs its command; write it like {command: "
			   "/usr/local/bin/check}");
}

static bool read_short_form(struct reader *reader, const struct node *node, struct health *health)
{
	int truth = truth_of(node->text);

	if (truth >= 0)
		return set_kind(health, truth ? HEALTH_DEFAULT : HEALTH_NONE, reader->error);
	if (node->text[0] == '/')
		return set_kind(health, HEALTH_HTTP, reader->error) &&
		       set_target(health, HEALTH_HTTP, node->text, reader->error);
	return read_kind(reader, nullptr, node, health);
}

static bool read_health(struct reader *reader, const struct key *key, const struct node *node,
			void *object)
{
	struct health *health = &FIELD(struct health, key, object);

	if (node->kind == NODE_TEXT ? !read_short_form(reader, node, health)
				    : !shape_read(reader, key->shape, node, health))
		return false;
	if (!health->kind && node_lookup(node, "path") &&
	    node_lookup(node, "path")->kind != NODE_NULL)
		health->kind = HEALTH_HTTP;
	if (!health->target && (is_http(health->kind) || health->kind == HEALTH_DNS))
		health->target = g_strdup(is_http(health->kind) ? "/" : ".");
	return check_keys(health, reader->error);
}

static bool print_health(GString *out, const struct key *key, const void *object)
{
	const struct health *health = &FIELD(struct health, key, object);

	if (health->kind == HEALTH_NONE)
		return g_string_append(out, "none");
	return shape_print_inline(out, key->shape, health);
}

static void preset_health(const struct key *key, void *object)
{
	shape_preset(key->shape, &FIELD(struct health, key, object));
}

const struct type health_type = { read_health, print_health, preset_health };

static bool read_tls(struct reader *reader, const struct key *key, const struct node *node,
		     void *object)
{
	struct pool *pool = object;

	if (node->kind == NODE_TEXT) {
		pool->tls = truth_of(node->text) > 0;
		return truth_of(node->text) >= 0 ||
		       fail(reader->error,
			    "\"%.80s\" is not known; give true, or files, as in {ca: ca.pem}",
			    node->text);
	}
	pool->tls = true;
	return shape_read(reader, key->shape, node, pool) &&
	       (pool->tls_files.cert || !pool->tls_files.key ||
		fail(reader->error, "`key` needs its certificate; add `cert`"));
}

static bool print_tls(GString *out, const struct key *key, const void *object)
{
	return ((const struct pool *)object)->tls &&
	       (shape_print_inline(out, key->shape, object) || g_string_append(out, "true"));
}

const struct type tls_type = { read_tls, print_tls };
