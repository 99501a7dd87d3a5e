"""Balancers and backends whose interfaces are in VRFs."""

import pytest

from lab import VIP4, VIPS, Backend, wait_until
from test_networks import ServingBalancer
from traffic import serves

HTTP = {"http": "/healthz"}


def put_in_vrf(host, link, name, table):
    """As the kernel's guide has it: nothing falls through to the default VRF's tables."""
    host.ip(f"link add {name} up type vrf table {table}", f"link set {link.name} master {name}",
            f"address replace {link.ip6}/64 dev {link.name} nodad",
            f"route add unreachable default metric 4278198272 table {table}",
            f"route add unreachable ::/0 metric 4278198272 table {table}")
    for family in "-4", "-6":
        host.run("sh", "-c", f"ip {family} rule add pref 32765 table local; "
                             f"ip {family} rule del pref 0; true")


def serve_in_every_vrf(host):
    host.stop()
    host.sysctl({"net.ipv4.tcp_l3mdev_accept": 1})
    host.start()


def health(lb):
    return [backend["health"] for backend in lb.status()["pools"][0]["backends"]]


@pytest.mark.parametrize("forward, family", [("nat", 6), ("gue", 4), ("l2", 6)])
def test_a_balancer_and_a_backend_in_vrfs(make_site, forward, family):
    site = make_site(backends=1)
    lb, web = site.balancer, site.backends[0]
    serve_in_every_vrf(web)
    for host in lb, web:
        put_in_vrf(host, host.links[0], "red", 10)
    site.receive()
    lb.start(site.config(forward=forward, family=family, health=HTTP))
    assert health(lb) == ["up"] and site.client.get(VIPS[family]) == "web1"
    web.receive(options=["--undo"])
    assert VIP4 not in web.ip("address show")


def test_moving_into_a_vrf_is_followed(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config(health=HTTP))
    put_in_vrf(lb, lb.links[0], "red", 10)
    serves(site.client, VIP4, "web1")
    lb.ip(f"route add unreachable {site.backends[0].ip4} vrf red")
    wait_until(lambda: "via GATEWAY vrf red" in lb.logs(), "the VRF's route to count")
    lb.ip(f"route del unreachable {site.backends[0].ip4} vrf red")
    wait_until(lambda: health(lb) == ["up"], "the probes to pass in the VRF")
    assert lb.json("doctor")["faults"] == 0
    refusal = lb.apply(site.config() | {"interfaces": ["eth0", "red"]}, check=False)
    assert refusal.returncode and "red is a VRF" in refusal.stderr


@pytest.mark.parametrize("forward, leak", [("nat", False), ("nat", True), ("ipip", True)])
def test_clients_in_one_vrf_and_backends_in_another(make_site, forward, leak):
    """`nat` lists both interfaces, and `ipip` one. A leak is a route from one VRF to the other."""
    site = make_site(backends=0, routed=True)
    lb, back = site.balancer, site.switch()
    for host in lb, site.edge:
        back.plug(host)
    web = Backend(site, "web", back)
    web.use_gateway(site.edge.links[-1])
    web.receive(VIP4, sources=[back.net4])
    put_in_vrf(lb, lb.links[0], "front", 10)
    put_in_vrf(lb, lb.links[1], "back", 20)
    lb.ip(f"route add default via {site.edge.ip4} vrf front")
    if leak:
        lb.ip(f"route add {back.net4} dev back vrf front")
    lb.start(site.config([web], forward=forward, health=HTTP) | {
        "interfaces": ["eth0", "eth1"] if forward == "nat" else ["eth0"]})
    seen = site.client.get(VIP4, "/client").split()[0]
    assert seen == (lb.links[1].ip4 if forward == "nat" else site.client.ip4)
    assert health(lb) == ["up"]


@pytest.mark.parametrize("forward, family", [("nat", 6), ("l2", 4)])
def test_a_backend_on_the_balancers_host_in_a_vrf(make_site, forward, family):
    site = make_site(backends=0, balancers=0)
    lb = ServingBalancer(site, "lb", site.inside)
    site.route_vips(lb)
    serve_in_every_vrf(lb)
    put_in_vrf(lb, lb.links[0], "red", 10)
    if forward == "l2":
        lb.receive(VIP4)
    lb.balance(site.config([lb], forward=forward, family=family, health=HTTP))
    assert health(lb) == ["up"] and site.client.get(VIPS[family]) == "lb"
