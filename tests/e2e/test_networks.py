"""Backends in other places than the balancer's own link, and networks that change."""

import pytest

from lab import VIP4, VIPS, Backend, Balancer, endpoint, wait_until
from lab.load import Load, split
from traffic import drops, echo, serves, transfer

MODES = ["nat", "l2", "ipip", "gue"]


class ServingBalancer(Backend, Balancer):
    """A host that runs both nginx and ringlb."""

    balance = Balancer.start


def behind_eth1(site, forward):
    """Direct replies take a router, since the balancer's host forwards nothing."""
    back = site.switch()
    back.plug(site.balancer)
    router, web = site.router("router", site.inside, back), Backend(site, "web", back)
    web.use_gateway(router.links[1])
    site.backends.append(web)
    if forward != "nat":
        web.receive(*VIPS.values(), sources=[site.inside.net4, back.net4, back.net6])
    return web


@pytest.mark.parametrize("forward, family, xdp", [
    *zip(MODES, [4, 6, 4, 6], ["native"] * 4), ("nat", 6, "generic"), ("ipip", 6, "generic")])
def test_a_backend_behind_another_interface(make_site, forward, family, xdp):
    site = make_site(backends=0)
    web = behind_eth1(site, forward)
    site.balancer.start(site.config(family=family, forward=forward, health={"http": "/healthz"}) | {
        "xdp": xdp, "interfaces": ["eth0", "eth1"] if forward == "nat" else ["eth0"]})
    transfer(site.client, VIPS[family], web, 5_000_000)
    assert site.balancer.status()["pools"][0]["backends"][0]["health"] == "up"


def test_jumbo_frames_cross_to_another_interface(make_site):
    site = make_site(backends=0, mtu=9000)
    web = behind_eth1(site, "nat")
    site.balancer.start(site.config() | {"interfaces": ["eth0", "eth1"]})
    assert transfer(site.client, VIP4, web, 5_000_000) == {"download": set(), "upload": set()}


def test_nat_is_refused_where_it_would_miss_the_replies(make_site):
    site = make_site(backends=0)
    behind_eth1(site, "nat")
    refusal = site.balancer.ringlb("run", site.balancer.write_config(site.config()), check=False)
    assert refusal.returncode == 1 and "add eth1 to `interfaces`" in refusal.stderr


def with_own_backend(make_site, offload):
    site = make_site(backends=1, balancers=0, routed=True, offload=offload)
    lb = ServingBalancer(site, "lb", site.inside)
    lb.use_gateway(site.edge.links[0])
    site.route_vips(lb)
    return site, lb


@pytest.mark.parametrize("family, offload, own_address",
                         [(4, False, False), (4, True, True), (6, True, False), (6, False, True)])
def test_nat_to_the_balancers_own_host(make_site, family, offload, own_address):
    site, lb = with_own_backend(make_site, offload)
    vip = lb.address(family) if own_address else VIPS[family]
    config = site.config([lb, *site.backends], family=family, vip=vip, port=81,
                         protocol=["tcp", "udp"], health={"http": "/healthz"})
    members = config["pools"][0]["backends"]
    for member in members:
        member["address"] = endpoint(member["address"], 8080)
    lb.serve_udp(lb.address(family), 8080)
    lb.balance(config)
    assert set(split(site.client, vip, 40, 81)) == {"lb", "web1"}
    members.pop()
    lb.apply(config)
    assert site.client.get(vip, "/client", 81).split()[0] == site.client.address(family)
    site.edge.ip(f"route add {site.client.address(family)} dev eth1 mtu lock 1300")
    assert transfer(site.client, vip, lb, 5_000_000, 81)["download"] == {1300}
    for size in 1, 5000:
        assert echo(site.client, vip, 81, b"x" * size) == b"lb " + b"x" * size


@pytest.mark.parametrize("forward, family", zip(MODES[1:], [4, 6, 4]))
def test_direct_return_from_the_balancers_own_host(make_site, forward, family):
    site, lb = with_own_backend(make_site, True)
    site.receive()
    lb.receive(*VIPS.values())
    lb.balance(site.config([lb, *site.backends], family=family, forward=forward,
                           health={"http": "/healthz"}))
    assert set(split(site.client, VIPS[family], 40)) == {"lb", "web1"}


@pytest.mark.parametrize("forward, family", [("nat", 4), ("l2", 6), ("ipip", 4)])
def test_a_backend_that_changes_its_mac_is_followed(make_site, forward, family):
    site = make_site(backends=1)
    web = site.backends[0]
    site.receive()
    web.sysctl({"net.ipv4.conf.eth0.arp_notify": 1, "net.ipv6.conf.eth0.ndisc_notify": 1})
    site.balancer.start(site.config(family=family, forward=forward))
    connection = site.client.http(VIPS[family], timeout=20)
    for mac in "02:cc:00:00:00:01", "02:cc:00:00:00:02":
        web.ip(f"link set eth0 address {mac}")
        assert connection.get() == "web1"
    connection.close()


def test_a_silent_change_of_mac_is_found_too(make_site):
    """The backend's own questions would give it away, so it has none to ask."""
    site = make_site(backends=1)
    lb, web = site.balancer, site.backends[0]
    lb.sysctl({"net.ipv4.neigh.eth0.base_reachable_time_ms": 500,
               "net.ipv4.neigh.eth0.retrans_time_ms": 100,
               "net.ipv4.neigh.eth0.delay_first_probe_time": 1})
    lb.start(site.config())
    assert site.client.get(VIP4) == "web1"
    web.ip("link set eth0 address 02:cc:00:00:00:01",
           f"neighbour replace {lb.ip4} lladdr {lb.mac} dev eth0 nud permanent")
    serves(site.client, VIP4, "web1")


def test_the_balancers_own_mac_may_change(make_site):
    site = make_site(backends=1)
    site.balancer.sysctl({"net.ipv4.conf.eth0.arp_notify": 1})
    site.balancer.start(site.config())
    connection = site.client.http(VIP4, timeout=20)
    site.balancer.ip("link set eth0 address 02:cc:00:00:00:01")
    assert connection.get() == "web1"
    connection.close()


@pytest.mark.parametrize("forward", ["nat", "ipip"])
def test_routes_come_change_and_go(make_site, forward):
    site = make_site(backends=1)
    lb, far = site.balancer, site.switch()
    routers = [site.router(name, site.inside, far) for name in ("one", "two")]
    web = Backend(site, "far", far)
    site.backends.append(web)
    site.receive()
    web.use_gateway(routers[0].links[1])
    lb.start(site.config(forward=forward))
    assert set(split(site.client, VIP4, 20)) == {"web1"}
    lb.route(far.net4, routers[0].links[0])
    serves(site.client, VIP4, "far")
    with Load(site.client, VIP4, 20) as load:
        lb.route(far.net4, routers[1].links[0])
        web.use_gateway(routers[1].links[1])
        routers[0].ip("link set eth0 down")
    assert not load.failures
    lb.ip(f"route del {far.net4}")
    wait_until(lambda: lb.status()["pools"][0]["backends"][1]["health"] == "down", "it is down")
    assert set(split(site.client, VIP4, 20)) == {"web1"}


@pytest.mark.parametrize("end", ["own", "switch"])
def test_a_link_goes_down_and_up(make_site, end):
    site = make_site(backends=1)
    lb, web = site.balancer, behind_eth1(site, "nat")
    host, device = (lb, "eth1") if end == "own" else (site.fabric, lb.links[1].port)
    lb.start(site.config() | {"interfaces": ["eth0", "eth1"]})
    for _ in range(2):
        serves(site.client, VIP4, web.name)
        host.ip(f"link set {device} down")
        wait_until(lambda: lb.status()["pools"][0]["backends"][1]["health"] == "down", "it is down")
        assert set(split(site.client, VIP4, 20)) == {"web1"}
        host.ip(f"link set {device} up")
    serves(site.client, VIP4, web.name)


def test_an_interface_is_deleted_and_made_again(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config())
    lb.ip("link del eth0")
    wait_until(lambda: lb.status()["interfaces"][0]["mode"] == "detached", "status says so")
    lb.links.clear()
    site.inside.plug(lb)
    site.route_vips(lb)
    serves(site.client, VIP4, "web1")
    assert site.client.get(VIP4, "/client").split()[0] == lb.ip4


def test_a_lower_mtu_is_followed(make_site):
    site = make_site(backends=1)
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    site.balancer.ip(f"route add {site.backends[0].ip4} dev eth0 mtu 1400")
    wait_until(lambda: transfer(site.client, VIP4, site.backends[0], 100_000)["upload"] == {1380},
               "the client learns what fits")
    assert set(drops(site.balancer)) == {"too_big"}


def test_a_vip_answers_a_real_ping(make_site):
    site = make_site(backends=1, routed=True)
    for family, vip in VIPS.items():
        (site.balancer.start if family == 4 else site.balancer.apply)(site.config(family=family))
        site.client.run("ping", "-c", "1", "-W", "5", "-s", "1400", vip)
