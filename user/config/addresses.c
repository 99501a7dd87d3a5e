/* The keys whose values are interfaces, addresses and ports. */
#include <linux/if.h>

#include "config/resolve.h"
#include "config/schema.h"
#include "xxh.h"

static char *copy_interface(const char *text, GError **error)
{
	if (*text && strlen(text) < ALTIFNAMSIZ && !strpbrk(text, "/: \t\r\n"))
		return g_strdup(text);
	return fail_null(
		error,
		"\"%.80s\" is not an interface name; list names that `ip link` shows, as in [eth0, "
		"eth1]",
		text);
}

static bool read_interfaces(struct reader *reader, const struct key *key, const struct node *node,
			    void *object)
{
	if (!read_strings(reader, key, node, object, copy_interface))
		return false;

	const char *const *names = FIELD(const char *const *, key, object);

	for (size_t i = 0; names[i]; i++)
		if (g_strv_contains(names + i + 1, names[i]))
			return fail(reader->error, "duplicate interface \"%s\"; remove one",
				    names[i]);
	return names[0] || fail(reader->error, "the list is empty; name one, as in [eth0]");
}

const struct type interfaces_type = { read_interfaces, print_strings, preset_strings,
				      .list = true };

static bool parse_metrics(const char *text, const struct key *key, void *object, GError **error)
{
	struct endpoint *endpoint = &FIELD(struct endpoint, key, object);
	uint64_t port;

	if (!truth_of(text))
		return true;
	if (parse_number(g_str_has_prefix(text, "localhost:") ? strchr(text, ':') + 1 : text, 1,
			 UINT16_MAX, &port, nullptr))
		*endpoint = (struct endpoint){ address_from_ipv4(htonl(INADDR_LOOPBACK)), port };
	else if (!endpoint_parse(text, endpoint, nullptr) || !endpoint->port)
		return fail(error,
			    "\"%.80s\" is not an address and port; write it like 127.0.0.1:9464",
			    text);
	return true;
}

static bool print_metrics(GString *out, const struct key *key, const void *object)
{
	const struct endpoint *endpoint = &FIELD(struct endpoint, key, object);

	if (endpoint->port)
		print_text(out, show_endpoint(endpoint).text);
	return endpoint->port;
}

const struct type metrics_type = { .print = print_metrics, .parse = parse_metrics };

bool check_unicast(const struct address *address, const char *text, GError **error)
{
	const struct in6_addr *ipv6 = (const void *)address;
	bool is_ipv6 = address_is_ipv6(address);
	uint8_t first = address->bytes[12];

	if (is_ipv6 ? IN6_IS_ADDR_UNSPECIFIED(ipv6) : first == 0)
		return fail(error, "\"%.80s\" is the unspecified address; name one real address",
			    text);
	if (is_ipv6 ? IN6_IS_ADDR_LOOPBACK(ipv6) : first == IN_LOOPBACKNET)
		return fail(error,
			    "\"%.80s\" is a loopback address, which XDP never sees; use the host's "
			    "own address",
			    text);
	if (is_ipv6 ? IN6_IS_ADDR_MULTICAST(ipv6)
		    : IN_MULTICAST(ntohl(address->words[3])) ||
			      address->words[3] == INADDR_BROADCAST)
		return fail(error,
			    "\"%.80s\" is a multicast or broadcast address; use a unicast one",
			    text);
	if (is_ipv6 && IN6_IS_ADDR_LINKLOCAL(ipv6))
		return fail(error,
			    "\"%.80s\" is link-local, so no route names it; use a global or "
			    "unique local address",
			    text);
	return true;
}

static bool read_sources(struct reader *reader, const struct key *key, const struct node *node,
			 void *object)
{
	struct cursor items = node_items(node);
	struct settings *settings = object;

	if (!check_length(reader, node, key))
		return false;
	settings->nat_sources = g_new0(struct address, items.left + 1);
	for (const struct node *item; (item = cursor_next(&items));) {
		struct address *source = &settings->nat_sources[settings->nat_source_count++];
		const char *text = read_text(reader, item);

		if (!text || !address_parse(text, source, reader->error) ||
		    !check_unicast(source, text, reader->error))
			return false;
		for (const struct address *other = settings->nat_sources; other < source; other++)
			if (address_equal(other, source))
				return fail(reader->error, "duplicate source %s; remove one", text);
	}
	return true;
}

static bool print_sources(GString *out, const struct key *key, const void *object)
{
	const struct settings *settings = object;

	for (uint32_t i = 0; i < settings->nat_source_count; i++)
		print_item(out, i, show_address(&settings->nat_sources[i]).text);
	return settings->nat_source_count;
}

const struct type sources_type = { read_sources, print_sources, .list = true };

/* "80" or "8000-8099". */
static bool parse_ports(const char *text, uint16_t *first, uint16_t *last)
{
	g_autofree char *copy = g_strdup(text);
	char *dash = strchr(copy, '-');
	uint64_t low, high;

	if (dash)
		*dash = '\0';
	if (!parse_number(g_strstrip(copy), 1, UINT16_MAX, &low, nullptr))
		return false;
	high = low;
	if (dash && !parse_number(g_strstrip(dash + 1), low, UINT16_MAX, &high, nullptr))
		return false;
	*first = low;
	*last = high;
	return true;
}

static bool parse_nat_ports(const char *text, const struct key *key, void *object, GError **error)
{
	struct settings *settings = object;

	return parse_ports(text, &settings->nat_first_port, &settings->nat_last_port) ||
	       fail(error, "\"%.80s\" is not a range of ports; write it like 1024-65535", text);
}

static bool print_nat_ports(GString *out, const struct key *key, const void *object)
{
	const struct settings *settings = object;

	g_string_append_printf(out, "%u-%u", settings->nat_first_port, settings->nat_last_port);
	return settings->nat_first_port != key->least || settings->nat_last_port != key->most;
}

static void preset_nat_ports(const struct key *key, void *object)
{
	struct settings *settings = object;

	settings->nat_first_port = key->least;
	settings->nat_last_port = key->most;
}

const struct type nat_ports_type = { nullptr, print_nat_ports, preset_nat_ports, parse_nat_ports };

bool is_host_name(const char *text, size_t length)
{
	size_t label = 0;

	for (size_t i = 0; i < length; i++) {
		if (text[i] == '.' ? !label : !g_ascii_isalnum(text[i]) && !strchr("-_", text[i]))
			return false;
		label = text[i] == '.' ? 0 : label + 1;
		if (label > 63)
			return false;
	}
	return length && length <= 253;
}

static char *copy_seed(const char *text, GError **error)
{
	size_t length = strcspn(text, ":");
	struct endpoint endpoint;
	uint64_t port = 6379;

	if (endpoint_parse(text, &endpoint, nullptr)) {
		endpoint.port = endpoint.port ? endpoint.port : port;
		return g_strdup(show_endpoint(&endpoint).text);
	}
	if (is_host_name(text, length) && strspn(text, "0123456789.") < length &&
	    (!text[length] || parse_number(text + length + 1, 1, UINT16_MAX, &port, nullptr)))
		return g_strdup_printf("%.*s:%u", (int)length, text, (unsigned)port);
	return fail_null(error, "\"%.80s\" is not a host and port; write it like 192.0.2.21:7001",
			 text);
}

static bool read_seeds(struct reader *reader, const struct key *key, const struct node *node,
		       void *object)
{
	return read_strings(reader, key, node, object, copy_seed);
}

const struct type seeds_type = { read_seeds, print_strings, preset_strings, .list = true };

/* Whether the text is as show_endpoint() would write it. Only IPv4 is recognised, with no brackets
 * and no zero before the port. */
static bool is_canonical(const char *text)
{
	const char *colon = strchr(text, ':');

	return text[0] != '[' && (!colon || (colon[1] != '0' && !strchr(colon + 1, ':')));
}

/* What starts with digits and dots all the way into its last label is a mistyped IP address. */
static bool is_dns_name(const char *text, size_t length)
{
	const char *dot = memrchr(text, '.', length);

	return is_host_name(text, length) &&
	       text + strspn(text, "0123456789.") <= (dot ? dot + 1 : text + length - 1);
}

static void set_query(struct backend *backend, const char *prefix, const char *text, size_t length)
{
	g_autofree char *name = g_ascii_strdown(text, (gssize)length);

	backend->address = g_strdup(text);
	backend->query = g_strconcat(prefix, name, nullptr);

	/* Multicast, so that it is no backend's address. */
	XXH128_hash_t hash = XXH3_128bits(backend->query, strlen(backend->query));

	backend->at.address = (struct address){ .halves = { hash.low64, hash.high64 } };
	backend->at.address.bytes[0] = 0xff;
}

bool backend_is_srv(const struct backend *backend)
{
	return backend->query && g_str_has_prefix(backend->query, SRV_QUERY);
}

static bool set_host(struct backend *backend, const char *text, size_t length, GError **error)
{
	uint64_t port = 0;

	if (text[length] && !parse_number(text + length + 1, 1, UINT16_MAX, &port, nullptr))
		return fail(error, "\"%.80s\" has a bad port; write it like web.example.com:8080",
			    text);
	if (text[0] == '_')
		return fail(error,
			    "\"%.80s\" looks like the name of SRV records; write {srv: %.*s}", text,
			    (int)length, text);
	set_query(backend, "", text, length);
	backend->at.port = port;
	return true;
}

bool backend_set_address(struct backend *backend, const char *text, GError **error)
{
	size_t length = strcspn(text, ":");

	/* An IPv6 address can start with letters too, but has more colons. */
	if (is_dns_name(text, length) && strchr(text, ':') == strrchr(text, ':'))
		return set_host(backend, text, length, error);

	/* A published ring may have loopback backends, so those are left to validate_uses(). */
	if (!endpoint_parse(text, &backend->at, error) ||
	    (!address_is_loopback(&backend->at.address) &&
	     !check_unicast(&backend->at.address, text, error)))
		return false;
	backend->address = g_strdup(text);
	backend->canonical =
		is_canonical(text) ? nullptr : g_strdup(show_endpoint(&backend->at).text);
	return true;
}

static bool check_unset(const struct backend *backend, GError **error)
{
	return !backend->address ||
	       fail(error, "a backend has `address` or `srv`, not both; remove one");
}

static bool parse_backend(const char *text, const struct key *key, void *object, GError **error)
{
	return check_unset(object, error) && backend_set_address(object, text, error);
}

static bool print_backend(GString *out, const struct key *key, const void *object)
{
	return !backend_is_srv(object) && print_string(out, key, object);
}

const struct type backend_address_type = { .print = print_backend, .parse = parse_backend };

static bool parse_srv(const char *text, const struct key *key, void *object, GError **error)
{
	if (!check_unset(object, error))
		return false;
	if (!is_dns_name(text, strlen(text)))
		return fail(error,
			    "\"%.80s\" is not a DNS name; write it like _http._tcp.example.com, "
			    "with no port",
			    text);
	set_query(object, SRV_QUERY, text, strlen(text));
	return true;
}

static bool print_srv(GString *out, const struct key *key, const void *object)
{
	return backend_is_srv(object) && print_string(out, key, object);
}

const struct type srv_type = { .print = print_srv, .parse = parse_srv };

static bool parse_listen(const char *text, struct listener *listener, GError **error)
{
	const char *colon = strrchr(text, ':');
	g_autofree char *host = g_strndup(text, colon ? colon - text : 0);
	struct endpoint endpoint;

	if (!colon || (strchr(host, ':') && !g_str_has_suffix(host, "]")) ||
	    !endpoint_parse(host, &endpoint, nullptr))
		return fail(
			error,
			"\"%.80s\" is not an IP address and port; write it like 203.0.113.1:80, "
			"\"[2001:db8::1]:80\" or 203.0.113.1:8000-8099",
			text);
	if (!parse_ports(colon + 1, &listener->first, &listener->last))
		return fail(error,
			    "\"%.80s\" has a bad port; give one from 1 to 65535, or a rising range "
			    "such as 8000-8099",
			    text);
	listener->address = endpoint.address;
	return check_unicast(&listener->address, text, error);
}

static bool read_listen(struct reader *reader, const struct key *key, const struct node *node,
			void *object)
{
	struct cursor items = node_items(node);
	struct service *service = object;

	if (!items.left)
		return fail(reader->error,
			    "the list is empty; give an address, as in 203.0.113.1:80");
	service->listeners = g_new0(struct listener, items.left);
	for (const struct node *item; (item = cursor_next(&items));) {
		const char *text = read_text(reader, item);

		if (!text || !parse_listen(text, &service->listeners[service->listener_count++],
					   reader->error))
			return false;
	}
	return true;
}

static bool print_listen(GString *out, const struct key *key, const void *object)
{
	const struct service *service = object;
	bool one = service->listener_count ==
		   (service->protocols == (SERVES_TCP | SERVES_UDP) ? 2 : 1);
	size_t printed = 0;

	for (uint32_t i = 0; i < service->listener_count; i++) {
		struct listener listener = service->listeners[i];

		if (listener.protocol != service->listeners[0].protocol)
			continue;
		if (steer_modes[service->steer].port_per_slot)
			listener.last = listener.first;
		if (one)
			print_text(out, show_listener(&listener).text);
		else
			print_item(out, printed++, show_listener(&listener).text);
	}
	return service->listener_count;
}

const struct type listen_type = { read_listen, print_listen, .list = true };

int listener_compare(const void *a, const void *b)
{
	const struct listener *left = a, *right = b;
	int order = address_compare(&left->address, &right->address);

	order = order ? order : left->protocol - right->protocol;
	return order ? order : left->first - right->first;
}

static bool read_protocol(struct reader *reader, const struct key *key, const struct node *node,
			  void *object)
{
	struct cursor items = node_items(node);
	struct service *service = object;

	for (const struct node *item; (item = cursor_next(&items));) {
		int protocol = read_word(reader, item, key->words);

		if (protocol < 0)
			return false;
		service->protocols |= protocol ? SERVES_UDP : SERVES_TCP;
	}
	return service->protocols ||
	       fail(reader->error, "the list is empty; give tcp, udp or [tcp, udp]");
}

static bool print_protocol(GString *out, const struct key *key, const void *object)
{
	static const char *const lists[] = { "", "tcp", "udp", "[tcp, udp]" };

	return g_string_append(out, lists[((const struct service *)object)->protocols]);
}

const struct type protocol_type = { read_protocol, print_protocol, .list = true };

/* `total` counts the prefixes under this key in all services. */
static bool read_prefixes(struct reader *reader, const struct key *key, const struct node *node,
			  void *object, uint32_t *total)
{
	struct cursor items = node_items(node);
	uint32_t count = 0;

	*total += items.left;
	if (*total > key->most)
		return fail(reader->error,
			    "the services %s more than %d prefixes, which is the limit; use "
			    "shorter ones",
			    key->name, (int)key->most);

	g_autofree struct prefix *prefixes = g_new(struct prefix, items.left);

	for (const struct node *item; (item = cursor_next(&items));) {
		const char *text = read_text(reader, item);

		if (!text || !prefix_parse(text, &prefixes[count++], reader->error))
			return false;
	}
	FIELD(struct prefix_list, key, object) =
		prefix_list_take(g_steal_pointer(&prefixes), count);
	return true;
}

static bool read_allow(struct reader *reader, const struct key *key, const struct node *node,
		       void *object)
{
	if (!node_items(node).left)
		return fail(reader->error,
			    "the list is empty; name the clients, as in "
			    "[198.51.100.0/24], or remove the key to allow everyone");
	return read_prefixes(reader, key, node, object, &reader->allowed);
}

static bool read_deny(struct reader *reader, const struct key *key, const struct node *node,
		      void *object)
{
	return read_prefixes(reader, key, node, object, &reader->denied);
}

static bool print_prefixes(GString *out, const struct key *key, const void *object)
{
	const struct prefix_list *list = &FIELD(struct prefix_list, key, object);

	for (uint32_t i = 0; i < list->count; i++)
		print_item(out, i, show_prefix(&list->items[i]).text);
	return list->count;
}

const struct type allow_type = { read_allow, print_prefixes, .list = true };
const struct type deny_type = { read_deny, print_prefixes, .list = true };

static bool parse_quic_id(const char *text, const struct key *key, void *object, GError **error)
{
	return quic_id_parse(text, &FIELD(struct quic_id, key, object), error);
}

static bool print_quic_id(GString *out, const struct key *key, const void *object)
{
	const struct quic_id *id = &FIELD(struct quic_id, key, object);

	if (id->length)
		print_text(out, show_quic_id(id).text);
	return id->length;
}

const struct type quic_id_type = { .print = print_quic_id, .parse = parse_quic_id };
