"""A balancer whose host is changed under it: by systemd-networkd, by hand, and by renaming."""

import json

import pytest

from lab import VIP4, VIP6, endpoint, wait_until
from lab.fleet import await_next_hops, start_bird
from lab.networkd import Networkd
from test_networks import with_own_backend
from traffic import serves

BOTH = [endpoint(VIP4, 80), endpoint(VIP6, 80)]
ANNOUNCE = {"announce": {"table": 100}}


def announced(host):
    routes = json.loads(host.run("ip", "-json", "route", "show", "table", "all").stdout)
    return {route["dst"] for route in routes if route.get("table") == "100"}


def test_networkd_leaves_the_announced_routes_even_with_no_controller(make_site):
    site = make_site(backends=1, balancers=0, routed=True)
    lb = site.add_balancer()
    site.receive()
    lb.start(site.config(forward="ipip", listen=BOTH) | ANNOUNCE)
    lb.stop()
    networkd = Networkd(lb)
    networkd.start()
    networkd.configure_a_link()
    assert announced(lb) == {VIP4, VIP6}
    for host in site.edge, lb:
        start_bird(site, host)
    for vip in VIP4, VIP6:
        await_next_hops(site, lb, vip=vip)
        assert site.client.get(vip) == "web1"


@pytest.mark.parametrize("removal", [
    ["route flush table 100"], [f"route del {VIP6} table 100"],
    ["link set lo down", "link set lo up"]], ids=["flush", "one", "lo"])
def test_announced_routes_come_back_whoever_deletes_them(make_site, removal):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config(forward="l2", listen=BOTH) | ANNOUNCE)
    # Twice, since the check that runs every 30 s could happen to cover one.
    for _ in range(2):
        lb.ip(*removal)
        wait_until(lambda: announced(lb) == {VIP4, VIP6}, "the routes to return")
    lb.detach()
    assert announced(lb) == set()


@pytest.mark.parametrize("removal", ["qdisc del dev eth0 clsact", "filter del dev eth0 egress"])
def test_the_tc_filter_for_a_local_backend_comes_back(make_site, removal):
    site, lb = with_own_backend(make_site, False)
    lb.balance(site.config([lb]))
    assert site.client.get(VIP4) == "lb"
    lb.run("tc", *removal.split())
    serves(site.client, VIP4, "lb")


def rename(host, link, old, new):
    host.ip(f"link set {old} down", f"link set {old} name {new}", f"link set {new} up",
            f"address replace {link.ip6}/64 dev {new} nodad")


def has_xdp(host, name):
    return "prog/xdp" in host.ip(f"link show {name}")


def devices(lb):
    return {one["name"]: one.get("device") for one in lb.status()["interfaces"]}


def test_a_renamed_interface_keeps_forwarding(make_site):
    site = make_site(backends=2)
    lb, (one, two) = site.balancer, site.backends
    lb.start(site.config([one]))
    kept = site.client.http(VIP4, timeout=20)
    rename(lb, lb.links[0], "eth0", "wan0")
    serves(site.client, VIP4, "web1")
    lb.apply(site.config([two]))
    assert (kept.get(), site.client.get(VIP4)) == ("web1", "web2")
    assert devices(lb) == {"eth0": "wan0"}
    assert "wan0" in lb.ringlb("status").stdout

    lb.stop()
    rename(lb, lb.links[0], "wan0", "wan1")
    assert devices(lb) == {"eth0": "wan1"}
    lb.start(site.config([two]))
    assert (kept.get(), site.client.get(VIP4)) == ("web1", "web2")

    lb.apply(site.config([two]) | {"interfaces": ["wan1"]})
    assert kept.get() == "web1" and devices(lb) == {"wan1": "wan1"}
    assert "detached from" not in lb.logs()
    kept.close()
    rename(lb, lb.links[0], "wan1", "wan2")
    lb.detach()
    assert not has_xdp(lb, "wan2")


def test_a_name_that_moves_takes_the_program_along_once_its_link_is_up(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config())
    rename(lb, lb.links[0], "eth0", "old0")
    lb.ip("link add eth0 type veth peer name far0", "link set far0 up")
    serves(site.client, VIP4, "web1")
    lb.apply(site.config(weights=[2]))
    assert site.client.get(VIP4) == "web1" and not has_xdp(lb, "eth0")
    lb.ip("link set eth0 up")
    wait_until(lambda: has_xdp(lb, "eth0") and not has_xdp(lb, "old0"), "the program to move")
    assert devices(lb) == {"eth0": "eth0"}


def test_an_interface_can_be_listed_by_an_alternative_name(make_site):
    site = make_site(backends=1)
    lb, name = site.balancer, "the-link-that-faces-clients"
    lb.ip(f"link property add dev eth0 altname {name}")
    lb.start(site.config() | {"interfaces": [name]})
    assert site.client.get(VIP4) == "web1" and devices(lb) == {name: "eth0"}
    assert lb.json("doctor")["faults"] == 0
    refusal = lb.apply(site.config() | {"interfaces": [name, "eth0"]}, check=False)
    assert refusal.returncode and "eth0 under two names" in refusal.stderr
