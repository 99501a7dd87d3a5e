#include "base/endpoint.h"

#include <arpa/inet.h>

#include "xxh.h"

enum { IPV4_OFFSET = 96 };

bool address_parse(const char *text, struct address *address, GError **error)
{
	int family = strchr(text, ':') ? AF_INET6 : AF_INET;
	uint8_t bytes[16];

	if (inet_pton(family, text, bytes) != 1)
		return fail(
			error,
			"\"%.80s\" is not an IP address; write it like 192.0.2.1 or 2001:db8::1",
			text);
	*address = address_from_wire(family, bytes);
	return true;
}

bool endpoint_parse(const char *text, struct endpoint *endpoint, GError **error)
{
	g_autofree char *copy = g_strdup(text);
	char *host = copy, *colon = strchr(copy, ':'), *bracket = strchr(copy, ']');
	uint64_t port = 0;

	if (copy[0] == '[' && bracket && (!bracket[1] || bracket[1] == ':')) {
		colon = bracket[1] ? bracket + 1 : nullptr;
		*bracket = '\0';
		host++;
	} else if (colon && strchr(colon + 1, ':')) {
		colon = nullptr;
	}
	if (colon)
		*colon = '\0';
	*endpoint = (struct endpoint){ 0 };
	if (!address_parse(host, &endpoint->address, nullptr))
		return fail(error,
			    "\"%.80s\" is not an IP address; write it like 192.0.2.1, 192.0.2.1:80 "
			    "or [2001:db8::1]:80",
			    text);
	if (colon && !parse_number(colon + 1, 1, UINT16_MAX, &port, nullptr))
		return fail(error, "\"%.80s\" has a bad port; ports go from 1 to 65535", text);
	endpoint->port = port;
	return true;
}

static struct address fill_host_bits(const struct prefix *prefix, bool ones)
{
	struct address address = prefix->address;

	for (int i = prefix->length / 8; i < 16; i++) {
		uint8_t host = 0xff >> MAX(prefix->length - 8 * i, 0);

		address.bytes[i] = ones ? address.bytes[i] | host : address.bytes[i] & ~host;
	}
	return address;
}

bool prefix_parse(const char *text, struct prefix *prefix, GError **error)
{
	const char *slash = strchrnul(text, '/');
	g_autofree char *address = g_strndup(text, slash - text);
	unsigned offset = strchr(text, ':') ? 0 : IPV4_OFFSET;
	uint64_t length = 128 - offset;

	*prefix = (struct prefix){ 0 };
	if (!address_parse(address, &prefix->address, nullptr) ||
	    (*slash && !parse_number(slash + 1, 0, 128 - offset, &length, nullptr)))
		return fail(
			error,
			"\"%.80s\" is not a prefix; write it like 192.0.2.0/24 or 2001:db8::/32",
			text);
	prefix->length = length + offset;

	struct prefix network = { fill_host_bits(prefix, false), prefix->length };

	if (!address_equal(&network.address, &prefix->address))
		return fail(
			error,
			"\"%.80s\" has bits set past its length; write %s for the network or %s "
			"for the one address",
			text, show_prefix(&network).text, address);
	return true;
}

static char *put_address(char *text, const struct address *address)
{
	if (address_is_ipv6(address))
		return text + strlen(inet_ntop(AF_INET6, address->bytes, text, INET6_ADDRSTRLEN));
	text = put_number(text, address->bytes[12]);
	for (int i = 13; i < 16; i++)
		text = put_number(stpcpy(text, "."), address->bytes[i]);
	return text;
}

struct shown show_address(const struct address *address)
{
	struct shown shown;

	put_address(shown.text, address);
	return shown;
}

struct shown show_endpoint(const struct endpoint *endpoint)
{
	bool brackets = endpoint->port && address_is_ipv6(&endpoint->address);
	struct shown shown;
	char *end = put_address(stpcpy(shown.text, brackets ? "[" : ""), &endpoint->address);

	if (endpoint->port)
		put_number(stpcpy(end, brackets ? "]:" : ":"), endpoint->port);
	return shown;
}

struct shown show_prefix(const struct prefix *prefix)
{
	struct shown shown;

	put_number(stpcpy(put_address(shown.text, &prefix->address), "/"),
		   prefix->length - (address_is_ipv6(&prefix->address) ? 0 : IPV4_OFFSET));
	return shown;
}

struct address prefix_last(const struct prefix *prefix)
{
	return fill_host_bits(prefix, true);
}

bool prefix_contains(const struct prefix *prefix, const struct address *address)
{
	struct address network =
		fill_host_bits(&(struct prefix){ *address, prefix->length }, false);

	return address_family(address) == address_family(&prefix->address) &&
	       address_equal(&network, &prefix->address);
}

bool address_is_loopback(const struct address *address)
{
	return address_is_ipv6(address) ? !memcmp(address, &in6addr_loopback, sizeof(*address))
					: address->bytes[12] == IN_LOOPBACKNET;
}

int address_family(const struct address *address)
{
	return address_is_ipv6(address) ? AF_INET6 : AF_INET;
}

const void *address_wire(const struct address *address, size_t *size)
{
	*size = address_is_ipv6(address) ? 16 : 4;
	return address->bytes + 16 - *size;
}

struct address address_from_wire(int family, const void *bytes)
{
	struct address address = address_from_ipv4(0);
	size_t size = family == AF_INET6 ? 16 : 4;

	memcpy(address.bytes + 16 - size, bytes, size);
	return address;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, struct sockaddr_storage *out)
{
	struct sockaddr_in6 *ipv6 = (void *)out;
	struct sockaddr_in *ipv4 = (void *)out;

	*out = (struct sockaddr_storage){ .ss_family = address_family(&endpoint->address) };
	if (out->ss_family == AF_INET6) {
		ipv6->sin6_port = htons(endpoint->port);
		memcpy(&ipv6->sin6_addr, endpoint->address.bytes, 16);
		return sizeof(*ipv6);
	}
	ipv4->sin_port = htons(endpoint->port);
	ipv4->sin_addr.s_addr = endpoint->address.words[3];
	return sizeof(*ipv4);
}

struct endpoint endpoint_from_socket(const struct sockaddr *socket)
{
	const struct sockaddr_in6 *ipv6 = (const void *)socket;
	const struct sockaddr_in *ipv4 = (const void *)socket;

	if (socket->sa_family == AF_INET6)
		return (struct endpoint){ address_from_wire(AF_INET6, &ipv6->sin6_addr),
					  ntohs(ipv6->sin6_port) };
	return (struct endpoint){ address_from_ipv4(ipv4->sin_addr.s_addr), ntohs(ipv4->sin_port) };
}

int address_compare(const struct address *a, const struct address *b)
{
	return memcmp(a->bytes, b->bytes, sizeof(a->bytes));
}

int endpoint_compare(const struct endpoint *a, const struct endpoint *b)
{
	int order = address_compare(&a->address, &b->address);

	return order ? order : a->port - b->port;
}

guint address_hash(gconstpointer address)
{
	return XXH3_64bits(address, sizeof(struct address));
}

gboolean address_same(gconstpointer a, gconstpointer b)
{
	return address_equal(a, b);
}

guint endpoint_hash(gconstpointer endpoint)
{
	const struct endpoint *at = endpoint;

	return XXH3_64bits_withSeed(&at->address, sizeof(at->address), at->port);
}

gboolean endpoint_same(gconstpointer a, gconstpointer b)
{
	return !endpoint_compare(a, b);
}
