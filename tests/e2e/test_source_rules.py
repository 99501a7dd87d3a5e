"""Backends that the host's rules route by source address."""

import pytest

from lab import VIP4, VIPS, Backend, wait_until
from traffic import serves

HTTP = {"http": "/healthz", "interval": "200ms", "rise": 1}


class Routed:
    """A backend behind a router, and beside that a host that forwards nothing."""

    def __init__(self, make_site):
        site = self.site = make_site(backends=0)
        self.lb, back = site.balancer, site.switch()
        self.router = site.router("router", site.inside, back)
        self.dead_end = site.host("dead-end", site.inside)
        self.web = Backend(site, "web", back)
        self.web.use_gateway(self.router.links[1])
        self.web.receive(*VIPS.values(), sources=[site.inside.net4, site.inside.net6])
        site.backends.append(self.web)
        self.lb.ip(f"route add default via {self.router.ip4} table 10",
                   f"route add ::/0 via {self.router.ip6} table 10")

    def rule(self, verb, source, action="table 10"):
        self.lb.run("ip", "-6" if ":" in source else "-4", "rule", verb, "from", source,
                    *action.split())

    def backend(self):
        return self.lb.status()["pools"][0]["backends"][0]


@pytest.mark.parametrize("forward, family, main_route", [
    ("nat", 4, True), ("nat", 6, False), ("ipip", 4, False), ("gue", 6, True)])
def test_traffic_and_probes_follow_a_source_rule(make_site, forward, family, main_route):
    net = Routed(make_site)
    source = net.lb.address(family)
    if main_route:
        net.lb.use_gateway(net.dead_end.links[0])
    net.rule("add", source)
    net.lb.start(net.site.config(family=family, forward=forward, health=HTTP))
    assert net.site.client.get(VIPS[family]) == "web"
    assert net.backend()["health"] == "up"
    net.rule("del", source)
    wait_until(lambda: net.backend()["health"] == "down", "the rule's removal to count", 20)
    net.rule("add", source)
    wait_until(lambda: net.backend()["health"] == "up", "the rule's return to count", 20)
    assert net.site.client.get(VIPS[family]) == "web"


@pytest.mark.parametrize("family, source", [(4, "10.1.0.77"), (6, "fd00:1::77")])
def test_nat_is_routed_from_its_own_source(make_site, family, source):
    net = Routed(make_site)
    net.lb.use_gateway(net.dead_end.links[0])
    net.lb.ip(f"address add {source} dev eth0" + " nodad preferred_lft 0" * (family == 6))
    net.rule("add", source)
    config = net.site.config(family=family, health=HTTP)
    net.lb.start(config)
    assert net.backend()["health"] == "down"
    net.lb.apply(config | {"nat": {"sources": [source]}})
    assert net.site.client.get(VIPS[family], "/client").split()[0] == source
    wait_until(lambda: net.backend()["health"] == "up", "the probes to take the same way")

    apart = config | {"nat": {"sources": [net.lb.address(family), source]}}
    refusal = net.lb.apply(apart, check=False)
    assert refusal.returncode and "share a routing table" in refusal.stderr
    assert net.site.client.get(VIPS[family], "/client").split()[0] == source


def test_a_nat_source_that_is_only_routed_here_follows_its_rule(make_site):
    net, source = Routed(make_site), "198.51.100.7"
    net.lb.sysctl({"net.ipv4.ip_forward": 1})
    net.lb.use_gateway(net.dead_end.links[0])
    net.router.route(source, net.lb.links[0])
    net.rule("add", source)
    net.lb.start(net.site.config() | {"nat": {"sources": [source]}})
    assert net.site.client.get(VIP4, "/client").split()[0] == source


def test_the_rule_of_a_vip_that_is_no_source_does_not_count(make_site):
    net, own = Routed(make_site), "10.1.0.77"
    net.lb.ip(f"address add {own}/24 dev eth0")
    net.lb.use_gateway(net.dead_end.links[0])
    net.rule("add", own)
    net.lb.start(net.site.config(vip=net.lb.ip4, health=HTTP))
    assert net.site.client.get(net.lb.ip4, "/client").split()[0] == own


def test_a_rule_that_forbids_the_source_is_explained(make_site):
    net = Routed(make_site)
    net.lb.use_gateway(net.router.links[0])
    net.lb.start(net.site.config())
    serves(net.site.client, VIP4, "web")
    net.rule("add", net.lb.ip4, "prohibit")
    wait_until(lambda: f"no route to {net.web.ip4} from {net.lb.ip4}" in net.lb.logs(), "the log")


def test_l2_keeps_the_clients_source_so_it_stays_on_the_link(make_site):
    site = make_site(backends=1, routed=True)
    site.receive()
    lb = site.balancer
    lb.ip(f"route add default via {site.edge.ip4} table 10", f"rule add from {lb.ip4} table 10")
    lb.start(site.config(forward="l2", health=HTTP))
    assert site.client.get(VIP4) == "web1"
