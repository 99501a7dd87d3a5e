/* What a link's driver can do and has turned on, and the far end of a veth. Nothing is changed. */
#pragma once

#include "net/network.h"

/* What fits a page beside XDP's headroom, and so a driver with no multi-buffer support. */
enum { ONE_PAGE_MTU = 3498 };

struct offloads {
	bool lro, gro, rx_vlan, tx_vlan;
};

/* What the driver says of XDP. Kernels before 6.3 do not tell. */
struct xdp_support {
	bool known;
	bool native;
	bool takes_redirects;
	bool multi_buffer;
	bool takes_multi_buffer_redirects;
};

struct veth_peer {
	char name[IF_NAMESIZE];
	uint32_t mtu;
	bool runs_native_xdp;
	bool elsewhere;	     /* in another network namespace */
	char namespace[300]; /* a path to that, or empty if this process sees none */
	bool offloads_known;
	struct offloads offloads;
};

/* The name that `ethtool -i` shows, or an empty one, for the caller to free. */
char *device_driver(const struct link *link);
struct offloads device_offloads(const struct link *link);
struct xdp_support device_xdp_support(const struct link *link);
/* False if the kernel will not say, as in a container with a user namespace of its own. */
bool device_peer(const struct link *veth, struct veth_peer *peer);
