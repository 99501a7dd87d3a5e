/* The host's links and addresses at one moment. */
#pragma once

#include <net/if.h>

#include "base/endpoint.h"

/* Of an alternative name, which may be longer than a link's own. */
enum { LINK_NAME_SIZE = 128 };

struct link {
	int index;
	char name[IF_NAMESIZE];
	char kind[16]; /* "veth", "vlan", "bond", "bridge"; empty for hardware */
	uint8_t mac[6];
	uint32_t mtu;
	bool ethernet;
	bool up;       /* and with a carrier */
	int parent;    /* of a VLAN device in this namespace, else 0 */
	uint16_t vlan; /* its 802.1Q tag */
	int master;    /* the bond, bridge or VRF that it belongs to, else 0 */
};

struct host_address {
	struct address address;
	int link;
};

struct host {
	GArray *links;	   /* struct link, by index */
	GArray *alt_names; /* see host_link_named() */
	GArray *addresses; /* struct host_address: primary ones, the other usable ones, the rest */
	size_t usable;	   /* so many are of global scope and ready for use */
	GHashTable *local; /* the same addresses, as a set */
	bool has_source_rules; /* some routing rule selects by source address */
};
typedef struct host host_snapshot;

#define EACH_LINK(name, host) EACH_ELEMENT(struct link, name, (host)->links)
/* The usable addresses alone. */
#define EACH_ADDRESS(name, host)                                                                   \
	EACH_OF(name, (struct host_address *)(void *)(host)->addresses->data, (host)->usable)

bool host_read(struct host *host, GError **error);
void host_clear(struct host *host);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(host_snapshot, host_clear)
bool host_equal(const struct host *a, const struct host *b);

/* nullptr if there is none. */
const struct link *host_link(const struct host *host, int index);
/* By its name or an alternative one. */
const struct link *host_link_named(const struct host *host, const char *name);

/* The device of the VRF that the link is, or is in. 0 for the default VRF. */
int host_vrf(const struct host *host, int index);
/* The links on which a link's packets reach IP: itself or its bond or bridge, and their VLANs. */
GPtrArray *host_links_above(const struct host *host, const struct link *lowest);
/* The VRFs in which the packets of these links arrive, each once, as ints. Those in which the link
 * has an address come first. `indexes` has ints too. */
GBytes *host_vrfs_above(const struct host *host, const GArray *indexes);

struct address_filter {
	bool (*has)(const struct address *address, const void *user);
	const void *user;
};

/* A placeholder for "no source address of that family": the zero address of the other family. */
static inline struct address no_source(int family)
{
	return family == AF_INET ? (struct address){ 0 } : address_from_ipv4(0);
}

/* An address that no host has, so that only a default route leads there: IPv4's dummy address
 * (RFC 7600), or one of IPv6's discard prefix (RFC 6666). */
static inline struct address address_nowhere(bool ipv6)
{
	return ipv6 ? (struct address){ .bytes = { 1, [15] = 8 } }
		    : address_from_ipv4(g_htonl(0xc0000008));
}

/* Chooses a source address of that family that is not in `excluded`. It prefers the given `source`,
 * then an address of the link, of its VRF, or of the host. False if there is none of that family.
 */
bool host_source(const struct host *host, int link, int family,
		 const struct address_filter *excluded, struct address *source);
