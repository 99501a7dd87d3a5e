/* Side effects of XDP on a host: attaching resets some links, and packets bypass the firewall. */
#include <arpa/inet.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/kernel.h"
#include "doctor/checks.h"
#include "net/device.h"
#include "net/netlink.h"

/* The drivers that stop the device to take a native program, by their sources in Linux 6.12. Those
 * of virtio_net, hv_netvsc, mana and sfc do not. */
static const struct resetter {
	const char *driver;
	bool every_time;   /* also when one program replaces another */
	const char *since; /* the first kernel in which it has native XDP, if later than 6.1 */
} resetters[] = {
	{ "atlantic" },
	{ "bnxt_en", true },
	{ "ena" },
	{ "gve", true, "6.4" },
	{ "i40e" },
	{ "ice" },
	{ "igb" },
	{ "igc", true },
	{ "ixgbe" },
	{ "ixgbevf" },
	{ "mlx4_en" },
	{ "mlx5_core" },
	{ "nfp" },
	{ "qede", true },
	{ "vmxnet3", false, "6.6" },
};

static const struct resetter *resetter_of(const struct link *link)
{
	g_autofree char *driver = device_driver(link);

	EACH_OF(one, resetters, G_N_ELEMENTS(resetters))
		if (!strcmp(one->driver, driver) && (!one->since || kernel_is_at_least(one->since)))
			return one;
	return nullptr;
}

static void check_reset(json_t *findings, const struct link *link, bool has_program)
{
	const struct resetter *resetter = resetter_of(link);

	if (!resetter || (has_program && !resetter->every_time))
		return;
	set_fix(find(findings, LEVEL_WARNING, "driver",
		     "%s: its driver, %s, resets the link %s, and all its traffic stops meanwhile",
		     link->name, resetter->driver,
		     resetter->every_time
			     ? "at each start or restart of the controller, and at `detach`"
			     : "when XDP is first attached, and at `detach`"),
		"do that while the host can spare the link, or set `xdp: generic`, which is "
		"slower");
}

void check_resets(json_t *findings, const struct dry_run *run)
{
	EACH_INTERFACE(interface, &run->interfaces) {
		uint32_t program = 0;

		if (interface->attachment.mode != XDP_CHOICE_NATIVE)
			continue;
		bpf_xdp_query_id(interface->ifindex, XDP_FLAGS_DRV_MODE, &program);
		/* A bond hands the program to its members. */
		EACH_LINK(link, network_host(run->network))
			if (link->index == interface->ifindex || link->master == interface->ifindex)
				check_reset(findings, link, program);
	}
}

static int note_rule(const struct nlmsghdr *message, void *found)
{
	g_array_set_size(found, 1);
	return MNL_CB_OK;
}

static int note_dropping_chain(const struct nlmsghdr *message, void *found)
{
	const struct nlattr *policy =
		attributes_of(message, sizeof(struct nfgenmsg)).of[NFTA_CHAIN_POLICY];

	return policy && ntohl(attribute_number(policy)) == NF_DROP ? note_rule(message, found)
								    : MNL_CB_OK;
}

static bool nftables_has(uint8_t command, mnl_cb_t note)
{
	struct request request;

	request_start(&request, NFNL_SUBSYS_NFTABLES << 8 | command, 0, sizeof(struct nfgenmsg));
	g_autoptr(GArray) found = netlink_list(NETLINK_NETFILTER, &request, note, 1);

	return found && found->len;
}

static bool has_legacy_filter(const char *list_of_tables)
{
	g_autofree char *tables = nullptr;

	return g_file_get_contents(list_of_tables, &tables, nullptr, nullptr) &&
	       strstr(tables, "filter");
}

static bool has_firewall(void)
{
	return nftables_has(NFT_MSG_GETRULE, note_rule) ||
	       nftables_has(NFT_MSG_GETCHAIN, note_dropping_chain) ||
	       has_legacy_filter("/proc/net/ip_tables_names") ||
	       has_legacy_filter("/proc/net/ip6_tables_names");
}

static const struct service *open_service(const struct config *config)
{
	EACH_SERVICE(service, config)
		if (!service->allow.count)
			return service;
	return nullptr;
}

void check_bypass(json_t *findings, const struct config *config)
{
	const struct service *service = open_service(config);

	if (service && has_firewall())
		set_fix(find(findings, LEVEL_WARNING, "firewall",
			     "this host has a firewall, and services' packets bypass it: service "
			     "\"%s\" is open to every source, whatever the rules say",
			     service->name),
			"unless it is meant to be public, list its clients under `allow`");
	else
		find(findings, LEVEL_OK, "firewall",
		     "services' packets bypass this host's firewall; `allow` and `deny` restrict "
		     "them");
	find(findings, LEVEL_OK, "host",
	     "this host's own connections to a VIP bypass the service, so test from another host");
}
