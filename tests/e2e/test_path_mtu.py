"""Large transfers and large datagrams, where some link is too narrow for them."""

import itertools
import os
import socket

import pytest

from lab import VIPS, Backend
from traffic import ask, drops, echo, transfer

MODES = ["nat", "l2", "ipip", "gue"]
EVERY_MODE = list(itertools.product(MODES, VIPS))
IP_MTU_DISCOVER, IP_PMTUDISC_DONT = 10, 0


def transfers(modes):
    """A hundred megabytes for each mode and family, and a short transfer for each mode."""
    return pytest.mark.parametrize("forward, family, size", [
        *((forward, family, 3_000_000) for forward, family in zip(modes, [4, 6, 4, 6])),
        *(pytest.param(forward, family, 100_000_000, marks=pytest.mark.long)
          for forward in modes for family in VIPS)])


def start(site, forward, family, xdp="auto", **service):
    if forward != "nat":
        site.receive()
    site.balancer.start(site.config(family=family, forward=forward, **service) | {"xdp": xdp})
    return site.backends[0]


def overhead(forward, family):
    outer = 20 if family == 4 else 40
    return {"ipip": outer, "gue": outer + 28}.get(forward, 0)


def serve_udp(site, forward, family):
    web = start(site, forward, family, protocol="udp", port=7)
    web.serve_udp(web.address(family) if forward == "nat" else VIPS[family], 7)


@transfers(MODES)
def test_a_transfer_at_mtu_1500(make_site, forward, family, size):
    site = make_site(backends=1, routed=True)
    transfer(site.client, VIPS[family], start(site, forward, family), size)
    assert set(drops(site.balancer)) - {"nat_no_flow"} == (
        {"too_big"} if forward in ("ipip", "gue") else set())


@transfers(MODES[::-1])
def test_a_narrower_hop_towards_the_client(make_site, forward, family, size):
    site = make_site(backends=1, routed=True)
    site.narrow(1300)
    learned = transfer(site.client, VIPS[family], start(site, forward, family), size)
    assert learned == {"download": {1300}, "upload": {1300}}


@transfers(["gue", "nat", "ipip"])
def test_a_narrower_hop_towards_the_backend(make_site, forward, family, size):
    site = make_site(backends=0)
    far = site.switch()
    router, web = site.router("router", site.inside, far), Backend(site, "web", far)
    site.backends.append(web)
    web.use_gateway(router.links[1])
    router.route(VIPS[family], site.balancer.links[0])
    for host in site.balancer, site.client:
        host.use_gateway(router.links[0])
    router.ip(*(f"route add {host.address(family)} dev {device} mtu lock 1380" for host, device in
                [(web, "eth1"), (site.balancer, "eth0"), (site.client, "eth0")]))
    learned = transfer(site.client, VIPS[family], start(site, forward, family), size)
    assert learned == {"download": {1380}, "upload": {1380 - overhead(forward, family)}}


@pytest.mark.parametrize("forward, xdp, offload", [
    *((forward, "native", True) for forward in MODES[1:]),
    *itertools.product(MODES[1:], ["generic"], [False, True])])
def test_direct_return_with_offloads_and_in_generic_mode(make_site, forward, xdp, offload):
    site = make_site(backends=1, offload=offload)
    site.receive()
    for family, vip in VIPS.items():
        config = site.config(family=family, forward=forward) | {"xdp": xdp}
        (site.balancer.start if family == 4 else site.balancer.apply)(config)
        transfer(site.client, vip, site.backends[0], 5_000_000)
    assert set(drops(site.balancer)) <= {"too_big"}


@pytest.mark.parametrize("forward, family", zip(MODES, [6, 4, 4, 6]))
def test_jumbo_frames(make_site, forward, family):
    site = make_site(backends=1, mtu=9000, offload=True)
    transfer(site.client, VIPS[family], start(site, forward, family), 20_000_000)
    status = site.balancer.status()
    assert status["interfaces"][0]["mode"] == "native"
    assert status["services"][0]["packets"] < 20_000_000 / 3000


@pytest.mark.parametrize("forward, family", EVERY_MODE)
def test_fragmented_datagrams(make_site, forward, family):
    site = make_site(backends=1, routed=True)
    serve_udp(site, forward, family)
    for size in 1440, 1472, 1473, 3000, 20_000, 65_000:
        data = os.urandom(size)
        assert echo(site.client, VIPS[family], 7, data) == b"web1 " + data


@pytest.mark.parametrize("forward", ["ipip", "gue"])
def test_a_sender_that_ignores_too_big_loses_nothing(make_site, forward):
    site = make_site(backends=1, routed=True)
    serve_udp(site, forward, 4)
    echo(site.client, VIPS[4], 7, b"neighbours are known")
    with site.client.connect(VIPS[4], 7, socket.SOCK_DGRAM) as client:
        client.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DONT)
        for data in map(os.urandom, [1472, 1473, 3000, 20_000] * 10):
            assert ask(client, data) == b"web1 " + data
    assert not drops(site.balancer) and site.balancer.status()["events"]["packets_fragmented"] >= 40
