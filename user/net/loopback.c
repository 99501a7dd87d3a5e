#include "net/loopback.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include "net/netlink.h"

static int change(uint16_t type, uint16_t flags, int link, const struct address *address)
{
	g_autoptr(mnl_socket) socket = netlink_open(NETLINK_ROUTE);
	struct request request;
	struct ifaddrmsg *fixed = request_start(&request, type, flags, sizeof(*fixed));
	bool ipv6 = address_is_ipv6(address);

	*fixed = (struct ifaddrmsg){ address_family(address), ipv6 ? 128 : 32, 0, RT_SCOPE_HOST,
				     link };
	request_put_address(&request, IFA_LOCAL, address);
	if (ipv6) { /* its scope cannot be set, but a deprecated address is passed over as well */
		struct ifa_cacheinfo lifetimes = { .ifa_prefered = 0, .ifa_valid = UINT32_MAX };

		mnl_attr_put(&request.header, IFA_CACHEINFO, sizeof(lifetimes), &lifetimes);
		mnl_attr_put_u32(&request.header, IFA_FLAGS, IFA_F_NODAD | IFA_F_NOPREFIXROUTE);
	}
	return socket ? netlink_ask(socket, &request, nullptr, nullptr) : errno;
}

static bool fail_to(const char *verb, int link, const struct address *address, GError **error)
{
	char name[IF_NAMESIZE] = "";
	int code = errno;

	if_indextoname(link, name);
	errno = code;
	if (code == EPERM || !address_is_ipv6(address))
		return fail(error, "cannot %s %s on %s: %m; run as root, or with CAP_NET_ADMIN",
			    verb, show_address(address).text, name);
	return fail(error,
		    "cannot %s %s on %s: %m; turn IPv6 on with `sysctl -w "
		    "net.ipv6.conf.%s.disable_ipv6=0`",
		    verb, show_address(address).text, name, name);
}

bool loopback_hold(int link, const struct address *address, GError **error)
{
	errno = change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, link, address);
	/* A VRF that is gone gets no packets either. */
	return !errno || errno == EEXIST || errno == ENODEV ||
	       fail_to("hold", link, address, error);
}

bool loopback_release(int link, const struct address *address, GError **error)
{
	errno = change(RTM_DELADDR, 0, link, address);
	return !errno || errno == EADDRNOTAVAIL || errno == ENXIO || errno == ENODEV ||
	       fail_to("release", link, address, error);
}
