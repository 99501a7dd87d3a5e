"""NAT between real hosts, to backends on which nothing is set up."""

import concurrent.futures
import contextlib
import itertools
import os
import re
import socket
import struct
import time

import pytest

from lab import VIP4, VIPS, endpoint
from lab.load import Load, split
from lab.machine import PATIENCE
from traffic import drops, echo, transfer

FAMILIES = 4, 6
QUERY = struct.pack("!5H", 0x0100, 1, 0, 0, 0) + b"\3www\7example\0\0\1\0\1"


def dual_stack(site, backends, listen, port=80, **service):
    config = site.config(listen=[endpoint(listen[family], port) for family in FAMILIES], **service)
    config["pools"][0]["backends"] = backends
    return config


def at_port(host, port):
    return [endpoint(host.address(family), port) for family in FAMILIES]


@pytest.mark.parametrize("xdp, offload", itertools.product(["native", "generic"], [False, True]))
def test_tcp_and_udp_with_another_port(make_site, xdp, offload):
    site = make_site(backends=1, routed=True, offload=offload)
    lb, web = site.balancer, site.backends[0]
    web.ip("route del default", "route del ::/0")
    lb.start(dual_stack(site, at_port(web, 8080), VIPS, 81, protocol=["tcp", "udp"]) | {"xdp": xdp})
    assert lb.status()["interfaces"][0]["mode"] == xdp
    for family, vip in VIPS.items():
        web.serve_udp(web.address(family), 8080)
        assert site.client.get(vip, "/client", 81).split()[0] == lb.address(family)
        transfer(site.client, vip, web, 5_000_000, 81)
        for size in 1, 1000, 1400, 5000:
            assert echo(site.client, vip, 81, b"x" * size) == b"web1 " + b"x" * size
    assert set(drops(lb)) <= {"nat_no_flow"}


@pytest.mark.parametrize("xdp", ["native", "generic"])
def test_checksums_are_right_for_a_receiver_that_checks_them(make_site, xdp):
    """The switch finishes what the senders left unfinished, as a card would on the way out."""
    site = make_site(backends=1, offload=True)
    lb, web = site.balancer, site.backends[0]
    for host in site.client, web:
        site.fabric.run("ethtool", "-K", host.links[0].port, "tx", "off")
        host.run("ethtool", "-K", "eth0", "rx", "off")
    lb.start(dual_stack(site, at_port(web, 8080), VIPS, protocol=["tcp", "udp"],
                        flow_timeout="3s") | {"xdp": xdp})
    for family, vip in VIPS.items():
        web.serve_udp(web.address(family), 8080)
        assert echo(site.client, vip, 80, b"odd") == b"web1 odd"
        transfer(site.client, vip, web, 1_000_000)
    idle = [site.client.http(vip) for vip in VIPS.values()]
    time.sleep(4)
    for connection in idle:
        with contextlib.closing(connection), pytest.raises(ConnectionResetError):
            connection.get()


@pytest.mark.parametrize("family", FAMILIES)
def test_one_interface_and_one_address(make_site, family):
    site = make_site(backends=2, routed=True, offload=True)
    lb, address = site.balancer, site.balancer.address(family)
    lb.start(site.config(family=family, vip=address, health={"http": "/healthz"}))
    with lb.inside():
        own_server = socket.create_server(("::", 2222), family=socket.AF_INET6, dualstack_ipv6=True)
    with own_server, Load(site.client, address, 50) as load:
        for backend in site.backends * 100:
            assert lb.get(backend.address(family)) == backend.name
        assert site.client.accepts(address, 2222)
        site.client.run("ping", "-c", "1", "-W", "5", address)
    assert not load.failures and set(load.owners.values()) == {"web1", "web2"}


def test_a_listener_that_would_take_the_hosts_traffic_is_refused(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config())
    with lb.inside(), socket.create_server(("", 2222)):
        for ports, words in [("2222", "a program on this host"), ("2000-3000", "2222"),
                             ("40000", "ip_local_reserved_ports"), ("30000-33000", "ephemeral")]:
            refusal = lb.apply(site.config(listen=f"{lb.ip4}:{ports}"), check=False)
            assert refusal.returncode == 1 and words in refusal.stderr
            assert site.client.get(VIP4) == "web1"
        lb.apply(site.config(port=2222))
    lb.sysctl({"net.ipv4.ip_local_reserved_ports": 40000})
    lb.apply(dual_stack(site, at_port(site.backends[0], 80), {4: lb.ip4, 6: lb.ip6}, 40000))
    assert site.client.get(lb.ip4, port=40000) == "web1"


def test_a_closed_port_is_reported_to_the_client(make_site):
    site = make_site(backends=1)
    site.balancer.start(dual_stack(site, at_port(site.backends[0], 9), VIPS,
                                   protocol=["tcp", "udp"]))
    for vip in VIPS.values():
        with pytest.raises(ConnectionRefusedError):
            site.client.connect(vip, 80)
        with site.client.connect(vip, 80, socket.SOCK_DGRAM) as client:
            client.send(b"anyone?")
            with pytest.raises(ConnectionRefusedError):
                client.recv(100)


def test_several_sources_that_are_only_routed_to_the_balancer(make_site):
    site, sources = make_site(backends=1), ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
    site.backends[0].route("192.0.2.0/24", site.balancer.links[0])
    site.balancer.start(site.config() | {"nat": {"sources": sources, "ports": "40000-40009"}})
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(contextlib.closing(site.client.http(VIP4)))
                       for _ in range(30)]
        assert ({connection.get("/client") for connection in connections} ==
                {f"{source} {port}" for source in sources for port in range(40000, 40010)})
        assert not site.client.accepts(VIP4, 80)
    assert drops(site.balancer)["nat_no_port"]


def test_two_cpus_at_once_with_replies_on_the_other(make_site):
    """On a veth, XDP runs on the CPU of the sender."""
    site, cpus = make_site(backends=2), (sorted(os.sched_getaffinity(0)) * 2)[:2]
    site.balancer.start(site.config())
    for backend, cpu in zip(site.backends, cpus):
        os.sched_setaffinity(backend.nginx.pid, {cpu})
    clients = [site.client.spawn("taskset", "-c", cpu, "ab", "-c", "16", "-n", "5000", *options,
                                 f"http://{VIP4}/") for cpu in cpus for options in ([], ["-k"])]
    for client in clients:
        assert client.wait(60) == 0
        assert re.search(r"Complete requests: +5000\nFailed requests: +0\n", client.output())
    assert set(drops(site.balancer)) <= {"nat_no_flow"}


def test_connections_open_while_every_port_is_in_time_wait_on_the_backend(make_site):
    site = make_site(backends=1)
    site.balancer.start(site.config() | {"nat": {"ports": "2000-2255"}})
    result = site.client.run("ab", "-c", "16", "-n", "2000", f"http://{VIP4}/").stdout
    assert re.search(r"Complete requests: +2000\nFailed requests: +0\n", result)
    assert len(site.backends[0].run("ss", "-Htn", "state", "time-wait").stdout.splitlines()) > 200
    # ab opens a few connections that it never uses.
    assert site.balancer.status()["events"]["nat_flows_opened"] <= 2100


def resolve(host, cpu, count):
    """Each query comes from a new port, with 16 under way. Returns how many were answered.

    On some kernels each takes a page of the server's buffer, which holds about 50.
    """
    os.sched_setaffinity(0, {cpu})
    answered = 0
    with host.inside():
        for batch in range(count // 16):
            with contextlib.ExitStack() as stack:
                clients = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                           for _ in range(16)]
                for number, client in enumerate(clients):
                    client.settimeout(2 * PATIENCE)
                    client.sendto(bytes([batch % 256, number]) + QUERY, (VIP4, 53))
                for number, client in enumerate(clients):
                    try:
                        answered += client.recv(512)[:2] == bytes([batch % 256, number])
                    except TimeoutError:
                        return answered
    return answered


@pytest.mark.long
def test_udp_replies_carries_far_more_queries_than_there_are_ports(make_site):
    site, cpus = make_site(backends=1), (sorted(os.sched_getaffinity(0)) * 2)[:2]
    lb, server = site.balancer, site.backends[0]
    server.spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts",
                 "--address=/example/192.0.2.1")
    echo(site.client, server.ip4, 53, b"\0\0" + QUERY)
    few_ports = {"nat": {"ports": "2000-2511"}}
    lb.start(site.config(port=53, protocol="udp", udp_replies=1) | few_ports)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        answered = list(threads.map(resolve, [site.client] * 2, cpus, [16_000] * 2))
        assert (answered, drops(lb)) == ([16_000] * 2, {})


def test_connections_outlast_the_controller_and_their_backends_removal(site):
    lb = site.balancer
    lb.start(site.config())
    with Load(site.client, VIP4, 60) as load:
        lb.kill()
        load.wait_round()
        lb.start(site.config(site.backends[:1]))
        load.wait_round()
        assert set(split(site.client, VIP4, 20)) == {"web1"}
    assert not load.failures and len(set(load.owners.values())) == 3
