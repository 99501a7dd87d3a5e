/* Addresses, ports and prefixes: to and from text and sockets. */
#pragma once

#include <sys/socket.h>

#include "address.h"
#include "base/text.h"

struct endpoint {
	struct address address;
	uint16_t port; /* host byte order; 0 when absent */
};

struct prefix {
	struct address address;
	uint8_t length; /* of 128 bits, so an IPv4 /24 is 120 */
};

bool address_parse(const char *text, struct address *address, GError **error);
/* "192.0.2.1", "192.0.2.1:80", "2001:db8::1" or "[2001:db8::1]:80". */
bool endpoint_parse(const char *text, struct endpoint *endpoint, GError **error);
/* A bare address is a prefix of one. Bits set past the length are refused. */
bool prefix_parse(const char *text, struct prefix *prefix, GError **error);

struct shown show_address(const struct address *address);
struct shown show_endpoint(const struct endpoint *endpoint);
struct shown show_prefix(const struct prefix *prefix);

struct address prefix_last(const struct prefix *prefix);
/* An IPv6 prefix holds no IPv4 address, not even ::/0. */
bool prefix_contains(const struct prefix *prefix, const struct address *address);

bool address_is_loopback(const struct address *address);
int address_family(const struct address *address);
/* The 4 or 16 bytes that go on the wire. */
const void *address_wire(const struct address *address, size_t *size);
struct address address_from_wire(int family, const void *bytes);
socklen_t endpoint_to_socket(const struct endpoint *endpoint, struct sockaddr_storage *out);
struct endpoint endpoint_from_socket(const struct sockaddr *socket);

int address_compare(const struct address *a, const struct address *b);
int endpoint_compare(const struct endpoint *a, const struct endpoint *b);
/* For GHashTable. */
guint address_hash(gconstpointer address);
gboolean address_same(gconstpointer a, gconstpointer b);
guint endpoint_hash(gconstpointer endpoint);
gboolean endpoint_same(gconstpointer a, gconstpointer b);
