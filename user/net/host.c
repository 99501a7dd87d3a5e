#include "net/host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/fib_rules.h>
#include <linux/if.h>
#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include "net/netlink.h"

struct alt_name {
	int link;
	char name[LINK_NAME_SIZE];
};

enum rank { RANK_PRIMARY, RANK_SECONDARY, RANK_UNUSABLE };

struct ranked_address {
	struct host_address item;
	enum rank rank;
};

static void read_vlan(struct link *link, const struct attributes *all, const struct nlattr *data)
{
	struct attributes vlan = attributes_in(data);

	if (all->of[IFLA_LINK_NETNSID] ||
	    attribute_number(vlan.of[IFLA_VLAN_PROTOCOL]) != htons(ETH_P_8021Q))
		return;
	link->parent = (int)attribute_number(all->of[IFLA_LINK]);
	link->vlan = attribute_number(vlan.of[IFLA_VLAN_ID]);
}

static int read_link(const struct nlmsghdr *message, void *links)
{
	const struct ifinfomsg *fixed = mnl_nlmsg_get_payload(message);
	struct attributes all = attributes_of(message, sizeof(*fixed));
	struct attributes info = attributes_in(all.of[IFLA_LINKINFO]);
	const struct nlattr *mac = all.of[IFLA_ADDRESS];

	/* Filled in place, since the array zeroes the padding that host_equal() compares. */
	GArray *array = g_array_set_size(links, ((GArray *)links)->len + 1);
	struct link *link = &g_array_index(array, struct link, array->len - 1);

	link->index = fixed->ifi_index;
	link->mtu = attribute_number(all.of[IFLA_MTU]);
	link->master = (int)attribute_number(all.of[IFLA_MASTER]);
	link->ethernet = fixed->ifi_type == ARPHRD_ETHER;
	link->up = fixed->ifi_flags & IFF_UP && fixed->ifi_flags & IFF_LOWER_UP;
	if (all.of[IFLA_IFNAME])
		g_strlcpy(link->name, mnl_attr_get_str(all.of[IFLA_IFNAME]), sizeof(link->name));
	if (mac && mnl_attr_get_payload_len(mac) == sizeof(link->mac))
		memcpy(link->mac, mnl_attr_get_payload(mac), sizeof(link->mac));
	if (info.of[IFLA_INFO_KIND])
		g_strlcpy(link->kind, mnl_attr_get_str(info.of[IFLA_INFO_KIND]),
			  sizeof(link->kind));
	if (!strcmp(link->kind, "vlan"))
		read_vlan(link, &all, info.of[IFLA_INFO_DATA]);
	return MNL_CB_OK;
}

static int read_alt_names(const struct nlmsghdr *message, void *data)
{
	const struct ifinfomsg *fixed = mnl_nlmsg_get_payload(message);
	const struct nlattr *list = attributes_of(message, sizeof(*fixed)).of[IFLA_PROP_LIST], *one;

	if (!list)
		return MNL_CB_OK;
	mnl_attr_for_each_nested(one, list)
	{
		struct alt_name name = { fixed->ifi_index };

		if (mnl_attr_get_type(one) != IFLA_ALT_IFNAME)
			continue;
		g_strlcpy(name.name, mnl_attr_get_str(one), sizeof(name.name));
		g_array_append_val(data, name);
	}
	return MNL_CB_OK;
}

static int read_source_rule(const struct nlmsghdr *message, void *lengths)
{
	const struct fib_rule_hdr *fixed = mnl_nlmsg_get_payload(message);

	if (fixed->src_len)
		g_array_append_val(lengths, fixed->src_len);
	return MNL_CB_OK;
}

static enum rank rank_of(const struct ifaddrmsg *fixed)
{
	if (fixed->ifa_scope != RT_SCOPE_UNIVERSE ||
	    fixed->ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED))
		return RANK_UNUSABLE;
	/* For IPv6, the bit for a secondary address means a temporary one. */
	return fixed->ifa_flags & (IFA_F_SECONDARY | IFA_F_DEPRECATED) ? RANK_SECONDARY
								       : RANK_PRIMARY;
}

static int read_address(const struct nlmsghdr *message, void *addresses)
{
	const struct ifaddrmsg *fixed = mnl_nlmsg_get_payload(message);
	struct attributes all = attributes_of(message, sizeof(*fixed));
	struct ranked_address ranked = { .item.link = (int)fixed->ifa_index,
					 .rank = rank_of(fixed) };

	/* On a point-to-point link, IFA_ADDRESS is the peer's. */
	if (attribute_address(all.of[IFA_LOCAL], &ranked.item.address) ||
	    attribute_address(all.of[IFA_ADDRESS], &ranked.item.address))
		g_array_append_val(addresses, ranked);
	return MNL_CB_OK;
}

static int compare_indexes(const void *a, const void *b)
{
	return ((const struct link *)a)->index - ((const struct link *)b)->index;
}

static int compare_ranks(const void *a, const void *b)
{
	return (int)((const struct ranked_address *)a)->rank -
	       (int)((const struct ranked_address *)b)->rank;
}

static void keep_addresses(struct host *host, GArray *ranked)
{
	g_array_sort(ranked, compare_ranks); /* stable, so the kernel's order holds within a rank */
	host->addresses = g_array_new(false, true, sizeof(struct host_address));
	host->local = g_hash_table_new(address_hash, address_same);
	g_array_set_size(host->addresses, ranked->len);
	for (guint i = 0; i < ranked->len; i++) {
		const struct ranked_address *from =
			&g_array_index(ranked, struct ranked_address, i);
		struct host_address *to = &g_array_index(host->addresses, struct host_address, i);

		to->address = from->item.address;
		to->link = from->item.link;
		host->usable += from->rank != RANK_UNUSABLE;
		g_hash_table_add(host->local, &to->address);
	}
}

bool host_read(struct host *host, GError **error)
{
	struct request request;

	request_start(&request, RTM_GETLINK, 0, sizeof(struct ifinfomsg));
	mnl_attr_put_u32(&request.header, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	g_autoptr(GArray) links =
		netlink_list(NETLINK_ROUTE, &request, read_link, sizeof(struct link));
	g_autoptr(GArray) alt_names = links ? netlink_list(NETLINK_ROUTE, &request, read_alt_names,
							   sizeof(struct alt_name))
					    : nullptr;

	if (!alt_names)
		return fail(error, "cannot list the network interfaces through netlink: %m");
	request_start(&request, RTM_GETRULE, 0, sizeof(struct fib_rule_hdr));
	g_autoptr(GArray) source_rules =
		netlink_list(NETLINK_ROUTE, &request, read_source_rule, sizeof(uint8_t));

	if (!source_rules && errno != EOPNOTSUPP) /* a kernel can be built without rules */
		return fail(error, "cannot list the routing rules through netlink: %m");
	request_start(&request, RTM_GETADDR, 0, sizeof(struct ifaddrmsg));
	g_autoptr(GArray) ranked =
		netlink_list(NETLINK_ROUTE, &request, read_address, sizeof(struct ranked_address));

	if (!ranked)
		return fail(error, "cannot list the host's addresses through netlink: %m");
	g_array_sort(links, compare_indexes);
	*host = (struct host){ g_steal_pointer(&links), g_steal_pointer(&alt_names),
			       .has_source_rules = source_rules && source_rules->len };
	keep_addresses(host, ranked);
	return true;
}

void host_clear(struct host *host)
{
	g_clear_pointer(&host->links, g_array_unref);
	g_clear_pointer(&host->alt_names, g_array_unref);
	g_clear_pointer(&host->addresses, g_array_unref);
	g_clear_pointer(&host->local, g_hash_table_unref);
}

static bool arrays_equal(GArray *a, GArray *b)
{
	return a->len == b->len &&
	       (!a->len || !memcmp(a->data, b->data, (size_t)a->len * g_array_get_element_size(a)));
}

bool host_equal(const struct host *a, const struct host *b)
{
	return a->usable == b->usable && arrays_equal(a->links, b->links) &&
	       arrays_equal(a->alt_names, b->alt_names) && arrays_equal(a->addresses, b->addresses);
}

const struct link *host_link(const struct host *host, int index)
{
	return bsearch(&(struct link){ .index = index }, host->links->data, host->links->len,
		       sizeof(struct link), compare_indexes);
}

const struct link *host_link_named(const struct host *host, const char *name)
{
	EACH_LINK(link, host)
		if (!strcmp(link->name, name))
			return link;
	EACH_ELEMENT(const struct alt_name, other, host->alt_names)
		if (!strcmp(other->name, name))
			return host_link(host, other->link);
	return nullptr;
}

static bool is_vrf(const struct link *link)
{
	return link && !strcmp(link->kind, "vrf");
}

int host_vrf(const struct host *host, int index)
{
	const struct link *link = host_link(host, index);

	if (is_vrf(link))
		return index;
	return link && is_vrf(host_link(host, link->master)) ? link->master : 0;
}

GPtrArray *host_links_above(const struct host *host, const struct link *lowest)
{
	g_autoptr(GPtrArray) stack = g_ptr_array_new();
	GPtrArray *tops = g_ptr_array_new();

	g_ptr_array_add(stack, (void *)lowest);
	for (guint i = 0; i < stack->len; i++) {
		const struct link *link = stack->pdata[i], *master = host_link(host, link->master);

		if (!master || is_vrf(master))
			g_ptr_array_add(tops, (void *)link);
		EACH_LINK(upper, host)
			if ((upper->parent == link->index ||
			     (upper == master && !is_vrf(master))) &&
			    !g_ptr_array_find(stack, upper, nullptr))
				g_ptr_array_add(stack, upper);
	}
	return tops;
}

static bool has_address(const struct host *host, int link)
{
	EACH_ADDRESS(own, host)
		if (own->link == link)
			return true;
	return false;
}

GBytes *host_vrfs_above(const struct host *host, const GArray *indexes)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(nullptr, nullptr);
	g_autoptr(GArray) vrfs = g_array_new(false, false, sizeof(int));
	g_autoptr(GPtrArray) tops = g_ptr_array_new();

	EACH_ELEMENT(int, index, indexes)
		g_ptr_array_extend_and_steal(tops, host_links_above(host, host_link(host, *index)));
	for (int pass = 0; pass < 2; pass++) {
		EACH_POINTER(const struct link, link, tops) {
			int vrf = host_vrf(host, link->index);

			if ((pass || has_address(host, link->index)) &&
			    g_hash_table_add(seen, GINT_TO_POINTER(vrf)))
				g_array_append_val(vrfs, vrf);
		}
	}
	return g_bytes_new(vrfs->data, vrfs->len * sizeof(int));
}

bool host_source(const struct host *host, int link, int family,
		 const struct address_filter *excluded, struct address *source)
{
	enum { NONE, ELSEWHERE, IN_THE_VRF, GIVEN, ON_THE_LINK } best, fit;

	best = address_family(source) == family ? GIVEN : NONE;
	if (best == GIVEN && !excluded->has(source, excluded->user))
		return true;
	EACH_ADDRESS(own, host) {
		if (best == ON_THE_LINK)
			break;
		if (own->link == link)
			fit = ON_THE_LINK;
		else
			fit = host_vrf(host, own->link) == host_vrf(host, link) ? IN_THE_VRF
										: ELSEWHERE;
		if (fit > best && address_family(&own->address) == family &&
		    !excluded->has(&own->address, excluded->user)) {
			*source = own->address;
			best = fit;
		}
	}
	return best != NONE;
}
