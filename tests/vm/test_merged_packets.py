"""Real drivers whose packets need the tc program: generic mode above GRO, and mixed modes."""

import pytest

from e2e.test_networks import behind_eth1
from e2e.test_tc_path import both_families, everything_flows, round_trip, serve_udp, through_tc
from lab import VIPS

SIZE = 300_000


def modes(balancer):
    return [interface["mode"] for interface in balancer.status()["interfaces"]]


def change_to(site, config):
    lb = site.balancer
    if lb.daemons:
        lb.apply(config, "--force")
    else:
        lb.start(config)


@pytest.mark.parametrize("nics", [["virtio", "e1000e"], ["e1000e", "virtio"]], ids="-".join)
def test_one_native_and_one_generic_interface(make_site, nics):
    site = make_site(backends=0, offload=True, nics={"lb1": nics})
    behind_eth1(site, "gue")
    for forward, family in ("nat", 4), ("gue", 6):
        change_to(site, site.config(family=family, forward=forward) | {
            "interfaces": ["eth0", "eth1"]})
        round_trip(site.client, VIPS[family], SIZE)
    assert modes(site.balancer) == [{"virtio": "native", "e1000e": "generic"}[nic] for nic in nics]
    assert "eth1" in through_tc(site.balancer)["eth0"]


def move_to_vlan(host):
    link = host.links[0]
    host.ip("address flush dev eth0", "link add link eth0 name vlan7 up type vlan id 7",
            f"address add {link.ip4}/24 dev vlan7", f"address add {link.ip6}/64 dev vlan7 nodad")


@pytest.mark.parametrize("nic, interface, tunnels", [
    ("e1000e", "vlan7", [("ipip", 4), ("gue", 6)]),
    ("virtio-fixed", "eth0", [("gue", 4), ("ipip", 6)])], ids=["e1000e", "virtio-fixed"])
def test_generic_mode_above_gro(make_site, nic, interface, tunnels):
    site = make_site(backends=1, offload=True, nics={"lb1": [nic], "web1": [nic]})
    lb, web = site.balancer, site.backends[0]
    if interface == "vlan7":
        for host in site.client, lb, web:
            move_to_vlan(host)
        site.route_vips(lb)
    web.receive(*VIPS.values(), sources=[site.inside.net4, site.inside.net6], interface=interface)
    serve_udp(web, "gue")
    for forward, outer in tunnels:
        change_to(site, both_families(site, forward, outer, interfaces=[interface]))
        everything_flows(site, SIZE)
    assert modes(lb) == ["generic"]


def test_batches_change_vlan(make_site):
    site = make_site(backends=1, offload=True)
    lb, web = site.balancer, site.backends[0]
    site.fabric.run("ethtool", "-K", lb.links[0].port, "txvlan", "off")
    move_to_vlan(web)
    lb.ip("link add link eth0 name vlan7 up type vlan id 7", f"route add {web.ip4} dev vlan7")
    lb.start(site.config() | {"xdp": "generic"})
    round_trip(site.client, VIPS[4], SIZE)
