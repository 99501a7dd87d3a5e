/* The keys of a health check. */
#include "config/schema.h"

enum { MAX_PATH_BYTES = 1024 };

static const char *const kinds[] = { "default", "none", "tcp", "http", "dns", "redis", nullptr };

static bool set_kind(struct health *health, enum health_kind kind, GError **error)
{
	if (health->kind && health->kind != kind)
		return fail(error, "a health check is of one kind; choose between %s and %s",
			    kinds[health->kind], kinds[kind]);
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

static bool set_target(struct health *health, const char *text, GError **error)
{
	if (health->target)
		return fail(error, "the path is given twice; keep `http: %.80s` alone", text);
	if (health->kind == HEALTH_HTTP && (text[0] != '/' || !is_one_word(text, MAX_PATH_BYTES)))
		return fail(error,
			    "\"%.80s\" is not a path; write it like /healthz, in at most %d bytes, "
			    "with %%20 for a space",
			    text, MAX_PATH_BYTES);
	if (health->kind == HEALTH_DNS && strcmp(text, ".") != 0 &&
	    !is_host_name(text, strlen(text)))
		return fail(error, "\"%.80s\" is not a DNS name; write it like example.com", text);
	health->target = g_strdup(text);
	return true;
}

/* The key's preset is the kind of check that it stands for. */
static bool read_probe(struct reader *reader, const struct key *key, const struct node *node,
		       void *object)
{
	bool bare = node->kind == NODE_BLANK || (node->kind == NODE_MAP && !node->count);
	const char *text = bare ? "true" : read_text(reader, node);
	struct health *health = object;
	uint64_t port;

	if (!text)
		return false;
	if (!truth_of(text))
		return fail(reader->error,
			    "\"%s\" chooses no check; write `health: none`, or remove the key",
			    text);
	if (!set_kind(health, key->preset, reader->error))
		return false;
	if (truth_of(text) > 0 ||
	    (health->kind == HEALTH_REDIS && !g_ascii_strcasecmp(text, "ping")))
		return true;
	if (parse_number(text, 1, UINT16_MAX, &port, nullptr)) {
		health->port = port;
		return true;
	}
	if (health->kind == HEALTH_HTTP || health->kind == HEALTH_DNS)
		return set_target(health, text, reader->error);
	return fail(reader->error, "\"%.80s\" is not known; give true, or a port from 1 to 65535",
		    text);
}

static bool print_probe(GString *out, const struct key *key, const void *object)
{
	const struct health *health = object;

	if (health->kind != key->preset || strcmp(key->name, kinds[health->kind]) != 0)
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
	int kind = read_word(reader, node, kinds);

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

static bool read_short_form(struct reader *reader, const struct node *node, struct health *health)
{
	int truth = truth_of(node->text);

	if (truth >= 0)
		return set_kind(health, truth ? HEALTH_DEFAULT : HEALTH_NONE, reader->error);
	if (node->text[0] == '/')
		return set_kind(health, HEALTH_HTTP, reader->error) &&
		       set_target(health, node->text, reader->error);
	return read_kind(reader, nullptr, node, health);
}

static bool read_health(struct reader *reader, const struct key *key, const struct node *node,
			void *object)
{
	struct health *health = &FIELD(struct health, key, object);

	if (node->kind == NODE_TEXT ? !read_short_form(reader, node, health)
				    : !shape_read(reader, key->shape, node, health))
		return false;
	if (health->host && health->kind != HEALTH_HTTP)
		return fail(reader->error,
			    "`host: %s` is the Host header of an HTTP check; add "
			    "`http: /path`, or remove it",
			    health->host);
	if (!health->target && (health->kind == HEALTH_HTTP || health->kind == HEALTH_DNS))
		health->target = g_strdup(health->kind == HEALTH_HTTP ? "/" : ".");
	return true;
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
