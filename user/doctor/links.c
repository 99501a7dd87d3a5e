/* The interfaces: their XDP mode, their offloads and their veth peers. */
#include "dataplane/exits.h"
#include "dataplane/programs.h"
#include "doctor/checks.h"
#include "net/device.h"

static void fix_with_ethtool(json_t *finding, const struct link *link, const char *change)
{
	g_autofree char *name = shell_word(link->name);

	set_fix(finding, "turn it off");
	set_command(finding, nullptr, "ethtool -K %s %s", name, change);
}

/* The command is `tool PEER change`, in the peer's namespace. */
static void fix_on_peer(json_t *finding, const struct veth_peer *peer, const char *tool,
			const char *change)
{
	g_autofree char *name = shell_word(peer->name), *path = shell_word(peer->namespace);

	set_fix(finding, "change the peer");
	if (peer->namespace[0])
		set_command(finding, nullptr, "nsenter --net=%s %s %s %s", path, tool, name,
			    change);
	else
		set_command(finding, peer->elsewhere ? "the host that has the peer" : nullptr,
			    "%s %s %s", tool, name, change);
}

static struct veth_peer peer_of(const struct link *link)
{
	struct veth_peer peer;

	return device_peer(link, &peer)
		       ? peer
		       : (struct veth_peer){ "PEER", link->mtu, .elsewhere = true };
}

/* A veth takes frames from XDP only while its peer polls, which GRO or a program makes it do. */
static void check_peer_polls(json_t *findings, const struct interfaces *interfaces,
			     const struct link *link)
{
	struct veth_peer peer = peer_of(link);

	if (device_takes_frames(interfaces, link))
		find(findings, LEVEL_OK, "veth", "%s: its peer %s takes what XDP sends", link->name,
		     peer.name);
	else
		fix_on_peer(
			find(findings, LEVEL_WARNING, "veth",
			     "%s: packets leave through tc, which is slower, unless its peer %s "
			     "is seen to have GRO on",
			     link->name, peer.name),
			&peer, "ethtool -K", "gro on");
}

static void check_veth(json_t *findings, const struct link *link, bool has_vlans)
{
	struct veth_peer peer = peer_of(link);

	if (has_vlans && peer.offloads.tx_vlan)
		fix_on_peer(find(findings, LEVEL_WARNING, "offloads",
				 "%s: VLAN offload on its peer %s hides tags from XDP", link->name,
				 peer.name),
			    &peer, "ethtool -K", "txvlan off");
	if (peer.mtu < link->mtu) {
		g_autofree char *change = g_strdup_printf("mtu %u", link->mtu);

		fix_on_peer(
			find(findings, LEVEL_FAULT, "mtu",
			     "%s has an MTU of %u and its peer %s of %u, so large packets vanish",
			     link->name, link->mtu, peer.name, peer.mtu),
			&peer, "ip link set dev", change);
	}
}

static bool is_veth(const struct link *link)
{
	return !strcmp(link->kind, "veth");
}

void check_exit(json_t *findings, const struct interfaces *interfaces, const struct link *link)
{
	if (is_veth(link)) {
		check_peer_polls(findings, interfaces, link);
		check_veth(findings, link, false);
	} else if (link->kind[0] && !device_takes_frames(interfaces, link)) {
		find(findings, LEVEL_OK, "driver",
		     "%s takes no frames from XDP, so packets leave by it through tc", link->name);
	} else if (!device_takes_frames(interfaces, link)) {
		set_fix(find(findings, LEVEL_WARNING, "driver",
			     "%s takes no frames from XDP as it is, so packets leave by it through "
			     "tc, which is slower",
			     link->name),
			"if its driver has native XDP, add %s to `interfaces`", link->name);
	}
}

static bool carries_vlans(const struct network *network, const struct link *link)
{
	EACH_LINK(other, network_host(network))
		if (other->parent &&
		    (other->parent == link->index || other->parent == link->master))
			return true;
	return false;
}

static void check_offloads(json_t *findings, const struct interfaces *interfaces,
			   const struct link *link, bool native)
{
	struct offloads offloads = device_offloads(link);
	bool has_vlans = carries_vlans(interfaces->network, link);

	/* The kernel turns LRO off for a generic program. */
	if (offloads.lro && native)
		fix_with_ethtool(find(findings, LEVEL_FAULT, "offloads",
				      "%s has LRO on, which merges packets before XDP sees them",
				      link->name),
				 link, "lro off");
	if (is_veth(link) && native)
		check_peer_polls(findings, interfaces, link);
	if (is_veth(link))
		check_veth(findings, link, has_vlans);
	else if (has_vlans && offloads.rx_vlan)
		fix_with_ethtool(find(findings, LEVEL_WARNING, "offloads",
				      "%s has VLAN offload on, which hides tags from XDP",
				      link->name),
				 link, "rxvlan off");
}

/* Returns whether it would get native mode. If the kernel does not say, the link's kind decides. */
static bool predict_mode(json_t *findings, const struct link *link, enum xdp_choice choice)
{
	static const char *const native_kinds[] = { "", "veth", "bond", "tun", nullptr };
	struct xdp_support support = device_xdp_support(link);
	enum level level = choice == XDP_CHOICE_NATIVE ? LEVEL_FAULT : LEVEL_WARNING;

	if (choice == XDP_CHOICE_GENERIC) {
		find(findings, LEVEL_OK, "driver", "%s: generic mode, as configured", link->name);
		return false;
	}
	if (support.known ? !support.native : !g_strv_contains(native_kinds, link->kind)) {
		set_fix(find(findings, level, "driver",
			     "%s: its driver has no native XDP, and generic mode is slower",
			     link->name),
			"list the device beneath it if there is one, or set `xdp: generic`");
		return false;
	}
	if (support.known && !support.multi_buffer && link->mtu > ONE_PAGE_MTU) {
		json_t *finding = find(findings, LEVEL_WARNING, "mtu",
				       "%s: its driver may refuse native XDP at an MTU of %u",
				       link->name, link->mtu);
		g_autofree char *name = shell_word(link->name);

		set_fix(finding, "lower the MTU");
		set_command(finding, nullptr, "ip link set dev %s mtu 3000", name);
	}
	find(findings, LEVEL_OK, "driver", "%s: native mode%s", link->name,
	     support.known || link->kind[0] ? ""
					    : " will be tried; this kernel does not tell more");
	return true;
}

static bool check_mode(json_t *findings, const struct link *link, enum xdp_choice choice)
{
	struct attachment attached;
	auto_close int program = attach_query(BALANCER_PROGRAM, link->index, &attached);

	if (program < 0)
		return predict_mode(findings, link, choice);

	bool native = attached.mode == XDP_CHOICE_NATIVE;

	if (native || choice == XDP_CHOICE_GENERIC)
		find(findings, LEVEL_OK, "driver", "%s: forwarding in %s mode", link->name,
		     native ? "native" : "generic");
	else
		set_fix(find(findings, LEVEL_WARNING, "driver",
			     "%s: forwarding in generic mode, which is slower", link->name),
			"the controller's log says why; to accept it, set `xdp: generic`");
	return native;
}

static void report_down(json_t *findings, const struct link *link)
{
	json_t *finding = find(findings, LEVEL_FAULT, "interface", "%s is down or has no carrier",
			       link->name);
	g_autofree char *name = shell_word(link->name);

	set_fix(finding, "check its cable, and bring it up");
	set_command(finding, nullptr, "ip link set dev %s up", name);
}

void check_interfaces(json_t *findings, struct dry_run *run)
{
	const struct settings *settings = run->intent->config->settings;
	struct attached_interface *interface = run->interfaces.slots;

	for (char **name = settings->interfaces; *name; name++) {
		const struct link *link = network_link_named(run->network, *name);
		g_autoptr(GError) error = nullptr;

		if (!interface_check(&run->interfaces, nullptr, run->intent->config, name, &error))
			find_refusal(findings, LEVEL_FAULT, "interface", error->message);
		if (!link || !link->ethernet)
			continue;
		if (!link->up)
			report_down(findings, link);

		bool native = check_mode(findings, link, settings->xdp);

		check_offloads(findings, &run->interfaces, link, native);
		*interface = (struct attached_interface){
			link->index,
			.attachment.mode = native ? XDP_CHOICE_NATIVE : XDP_CHOICE_GENERIC
		};
		g_strlcpy(interface->name, link->name, sizeof(interface->name));
		interface++;
	}
}
