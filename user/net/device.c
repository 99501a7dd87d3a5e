#include "net/device.h"

#include <fcntl.h>
#include <glob.h>
#include <linux/ethtool.h>
#include <linux/genetlink.h>
#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "net/netlink.h"

/* From linux/netdev.h, which the headers of 6.1 lack. */
enum { DEV_GET = 1, DEV_IFINDEX = 1, DEV_XDP_FEATURES = 3 };
enum { ACT_BASIC = 1, ACT_NDO_XMIT = 4, ACT_RX_SG = 32, ACT_NDO_XMIT_SG = 64 };

/* Of a link in the calling thread's namespace. `question` starts with its command. */
static bool ask_ethtool(const char *name, void *question)
{
	auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_data = question };

	g_strlcpy(request.ifr_name, name, sizeof(request.ifr_name));
	return fd >= 0 && !ioctl(fd, SIOCETHTOOL, &request);
}

static uint32_t ethtool_value(const char *name, uint32_t command)
{
	struct ethtool_value value = { command };

	return ask_ethtool(name, &value) ? value.data : 0;
}

static struct offloads offloads_of(const char *name)
{
	uint32_t flags = ethtool_value(name, ETHTOOL_GFLAGS);

	return (struct offloads){ .lro = flags & ETH_FLAG_LRO,
				  .gro = ethtool_value(name, ETHTOOL_GGRO),
				  .rx_vlan = flags & ETH_FLAG_RXVLAN,
				  .tx_vlan = flags & ETH_FLAG_TXVLAN };
}

char *device_driver(const struct link *link)
{
	struct ethtool_drvinfo info = { ETHTOOL_GDRVINFO };

	ask_ethtool(link->name, &info);
	return g_strndup(info.driver, sizeof(info.driver));
}

struct offloads device_offloads(const struct link *link)
{
	return offloads_of(link->name);
}

struct wanted_number {
	size_t fixed_size;
	uint16_t type;
	int64_t value;
};

static int read_number(const struct nlmsghdr *message, void *data)
{
	struct wanted_number *wanted = data;
	const struct nlattr *found = attributes_of(message, wanted->fixed_size).of[wanted->type];

	if (found)
		wanted->value = (int32_t)attribute_number(found);
	return MNL_CB_OK;
}

/* One attribute of the reply, or -1. */
static int ask_number(int bus, struct request *request, size_t fixed_size, uint16_t type)
{
	g_autoptr(mnl_socket) socket = netlink_open(bus);
	struct wanted_number wanted = { fixed_size, type, -1 };

	if (socket)
		netlink_ask(socket, request, read_number, &wanted);
	return (int)wanted.value;
}

static void start_generic(struct request *request, uint16_t family, uint8_t command)
{
	*(struct genlmsghdr *)request_start(request, family, 0, GENL_HDRLEN) =
		(struct genlmsghdr){ command, .version = 1 };
}

struct xdp_support device_xdp_support(const struct link *link)
{
	struct request request;

	start_generic(&request, GENL_ID_CTRL, CTRL_CMD_GETFAMILY);
	mnl_attr_put_strz(&request.header, CTRL_ATTR_FAMILY_NAME, "netdev");
	int family = ask_number(NETLINK_GENERIC, &request, GENL_HDRLEN, CTRL_ATTR_FAMILY_ID);

	if (family < 0)
		return (struct xdp_support){ 0 };
	start_generic(&request, family, DEV_GET);
	mnl_attr_put_u32(&request.header, DEV_IFINDEX, link->index);
	int features = ask_number(NETLINK_GENERIC, &request, GENL_HDRLEN, DEV_XDP_FEATURES);

	if (features < 0)
		return (struct xdp_support){ 0 };
	return (struct xdp_support){ true, features & ACT_BASIC, features & ACT_NDO_XMIT,
				     features & ACT_RX_SG, features & ACT_NDO_XMIT_SG };
}

/* `namespace` is the number by which this one knows another, or -1 for this one. */
static void start_link_request(struct request *request, int index, int namespace)
{
	struct ifinfomsg *fixed = request_start(request, RTM_GETLINK, 0, sizeof(*fixed));

	fixed->ifi_index = index;
	if (namespace >= 0)
		mnl_attr_put_u32(&request->header, IFLA_TARGET_NETNSID, namespace);
}

static int link_number(const struct link *link, uint16_t type)
{
	struct request request;

	start_link_request(&request, link->index, -1);
	return ask_number(NETLINK_ROUTE, &request, sizeof(struct ifinfomsg), type);
}

static int read_peer(const struct nlmsghdr *message, void *data)
{
	struct attributes all = attributes_of(message, sizeof(struct ifinfomsg));
	struct veth_peer *peer = data;

	if (all.of[IFLA_IFNAME])
		g_strlcpy(peer->name, mnl_attr_get_str(all.of[IFLA_IFNAME]), sizeof(peer->name));
	peer->mtu = attribute_number(all.of[IFLA_MTU]);
	peer->runs_native_xdp = attributes_in(all.of[IFLA_XDP]).of[IFLA_XDP_DRV_PROG_ID];
	return MNL_CB_OK;
}

static int number_of_namespace(int fd)
{
	struct request request;

	request_start(&request, RTM_GETNSID, 0, sizeof(struct rtgenmsg));
	mnl_attr_put_u32(&request.header, NETNSA_FD, fd);
	return ask_number(NETLINK_ROUTE, &request, sizeof(struct rtgenmsg), NETNSA_NSID);
}

/* Finds the namespace with that number, stores its path in `peer`, and returns a descriptor or -1.
 * Paths in /run/netns are tried first, since they outlast processes. */
static int find_namespace(int number, struct veth_peer *peer)
{
	glob_t paths = { 0 };
	int found = -1;

	glob("/run/netns/*", 0, nullptr, &paths);
	glob("/proc/[1-9]*/ns/net", GLOB_APPEND, nullptr, &paths);
	for (size_t i = 0; i < paths.gl_pathc && found < 0; i++) {
		int fd = open(paths.gl_pathv[i], O_RDONLY | O_CLOEXEC | O_NONBLOCK);

		if (fd >= 0 && number_of_namespace(fd) == number) {
			g_strlcpy(peer->namespace, paths.gl_pathv[i], sizeof(peer->namespace));
			found = fd;
		} else if (fd >= 0) {
			close(fd);
		}
	}
	globfree(&paths);
	return found;
}

struct visit {
	int namespace;
	struct veth_peer *peer;
};

/* Runs in a thread of its own, so that setns() does not move the caller. */
static void *visit_peer(void *data)
{
	struct visit *visit = data;

	visit->peer->offloads_known =
		visit->namespace < 0 || !setns(visit->namespace, CLONE_NEWNET);
	if (visit->peer->offloads_known)
		visit->peer->offloads = offloads_of(visit->peer->name);
	return nullptr;
}

bool device_peer(const struct link *veth, struct veth_peer *peer)
{
	g_autoptr(mnl_socket) socket = netlink_open(NETLINK_ROUTE);
	int number = link_number(veth, IFLA_LINK_NETNSID);
	struct request request;

	*peer = (struct veth_peer){ .elsewhere = number >= 0 };
	start_link_request(&request, link_number(veth, IFLA_LINK), number);
	if (!socket || netlink_ask(socket, &request, read_peer, peer))
		return false;

	struct visit visit = { peer->elsewhere ? find_namespace(number, peer) : -1, peer };

	if (!peer->elsewhere || visit.namespace >= 0)
		g_thread_join(g_thread_new("peer", visit_peer, &visit));
	close_descriptor(&visit.namespace);
	return true;
}
