"""`forward: dnat`: backends see the client, and route their replies through the balancer."""

import contextlib
import socket

import pytest

from lab import VIP4, VIPS, endpoint, wait_until
from lab.load import Load, split
from traffic import drops, echo, transfer


def behind_balancer(make_site, backends=1, **options):
    site = make_site(backends=backends, routed=True, **options)
    for backend in site.backends:
        backend.use_gateway(site.balancer.links[0])
    return site


def health_of(balancer):
    return [backend["health"] for backend in balancer.status()["pools"][0]["backends"]]


@pytest.mark.parametrize("family, xdp",
                         [(4, "native"), (6, "generic"), (4, "generic"), (6, "native")])
def test_a_backend_sees_the_clients_address_and_port(make_site, family, xdp):
    site = behind_balancer(make_site, offload=True)
    lb, web, vip = site.balancer, site.backends[0], VIPS[family]
    client = site.client.address(family)
    config = site.config(family=family, forward="dnat", protocol=["tcp", "udp"], health="tcp",
                         listen=f"{endpoint(vip, 80)}-81")
    config["pools"][0]["backends"] = [endpoint(web.address(family), 8080)]
    web.serve_udp(web.address(family), 8080)
    lb.start(config | {"xdp": xdp})
    assert health_of(lb) == ["up"]

    # The second connection would look the same to the backend, so it gets another port.
    with contextlib.ExitStack() as stack:
        seen = []
        for port in 80, 81:
            connection = stack.enter_context(site.client.open_socket(
                socket.AF_INET if family == 4 else socket.AF_INET6))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            connection.bind((client, 5000))
            connection.connect((vip, port))
            connection.sendall(b"GET /client HTTP/1.1\r\nHost: lab\r\n\r\n")
            seen.append(connection.recv(1000).decode().split()[-2:])
        assert seen[0] == [client, "5000"] != seen[1] and seen[1][0] == client
        assert endpoint(client, 5000) in [flow["nat_source"] for flow in lb.json("flows")["flows"]]
    transfer(site.client, vip, web, 1_000_000)
    for size in 1, 5000:
        assert echo(site.client, vip, 80, b"x" * size) == b"web1 " + b"x" * size
    assert lb.json("which", "tcp", endpoint(client, 1), endpoint(vip, 80))["forward"] == "dnat"
    assert set(drops(lb)) <= {"nat_no_flow"}


def test_connections_outlast_a_restart_and_a_change_from_nat(make_site):
    site = behind_balancer(make_site, backends=2)
    lb = site.balancer
    lb.start(site.config())
    with Load(site.client, VIP4, 20) as before:
        lb.apply(site.config(forward="dnat"))
        with Load(site.client, VIP4, 20) as after:
            lb.kill()
            assert lb.status()["services"][0]["forward"] == "dnat"
            lb.start(site.config(site.backends[:1], forward="dnat"))
            for load in before, after:
                load.wait_round()
    assert not before.failures and not after.failures
    assert site.client.get(VIP4, "/client").split()[0] == site.client.ip4


@pytest.mark.parametrize("family, check", [(4, {"http": "/healthz"}), (6, {"command": "true"})])
def test_a_backend_whose_replies_bypass_the_balancer_is_found(make_site, family, check):
    """The balancer forwards, so Linux would redirect its backends to the router."""
    site = behind_balancer(make_site, backends=2)
    lb, stray = site.balancer, site.backends[1]
    lb.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})
    stray.use_gateway(site.edge.links[0])
    config = site.config(family=family, forward="dnat", health=check | {"interval": "100ms"})

    doctor = lb.ringlb("doctor", lb.write_config(config), check=False)
    assert doctor.returncode == 1 and "make this host its default gateway" in doctor.stdout
    assert f"backend {stray.address(family)}:" in doctor.stdout
    assert "1 backend passed" in doctor.stdout

    lb.start()
    wait_until(lambda: health_of(lb) == ["up", "down"], "the probes find it")
    assert set(split(site.client, VIPS[family], 20)) == {"web1"}
    stray.use_gateway(lb.links[0])
    wait_until(lambda: health_of(lb) == ["up", "up"], "it is mended")
    site.backends[0].run("ping", "-c", "3", "-i", "0.1", site.client.address(family))
    assert site.edge.address(family) not in site.backends[0].run(
        "ip", "route", "get", site.client.address(family)).stdout.replace(
            site.client.address(family), "")


def test_a_backend_need_only_route_the_allowed_clients_through_the_balancer(make_site):
    site = make_site(backends=1, routed=True)
    site.backends[0].route(site.outside.net4, site.balancer.links[0])
    site.balancer.start(site.config(forward="dnat", health="tcp", allow=[site.outside.net4]))
    assert health_of(site.balancer) == ["up"] and site.client.get(VIP4) == "web1"
