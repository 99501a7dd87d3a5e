"""NAT beside the host's own traffic, and real connections that fall silent."""

import contextlib
import socket

import pytest

from lab import VIP4, VIPS, wait_until
from lab.nat_clock import pass_time
from traffic import ask, drops

PORT = 7000
MODES = [(4, "native"), (6, "generic"), (4, "generic"), (6, "native")]


@pytest.fixture
def closing():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


def listen(host, family=4, kind=socket.SOCK_STREAM):
    server = host.open_socket(socket.AF_INET if family == 4 else socket.AF_INET6, kind)
    server.bind((host.address(family), PORT))
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server


def connect_pair(site, server, closing, family=4):
    """Both ends of a connection through the VIP."""
    client = closing(site.client.connect(VIPS[family], PORT))
    return client, closing(server.accept()[0])


def carries(one, other):
    for sender, receiver in (one, other), (other, one):
        sender.sendall(b"data")
        assert receiver.recv(100) == b"data"


def is_reset(end):
    with pytest.raises(ConnectionResetError):
        end.recv(100)


@pytest.mark.parametrize("family, xdp", MODES)
def test_the_host_may_take_a_port_that_nat_is_using(make_site, closing, family, xdp):
    site = make_site(backends=1, offload=True)
    lb, web = site.balancer, site.backends[0]
    here, there = lb.address(family), web.address(family)
    web.serve_udp(there, 80)
    lb.start(site.config(family=family, protocol=["tcp", "udp"]) | {"xdp": xdp})
    outside = closing(contextlib.closing(site.client.http(VIPS[family])))
    port = int(outside.get("/client").split()[1])
    own = closing(contextlib.closing(lb.http(there, source=(here, port))))
    (web.files / "data").write_bytes(b"x" * 300_000)
    for _ in range(2):
        assert own.fetch("/files/data") == b"x" * 300_000
        own.fetch("/files/copy", "PUT", b"y" * 300_000)
        assert outside.get("/client") == f"{here} {port}" != own.get("/client")

    client = closing(site.client.connect(VIPS[family], 80, socket.SOCK_DGRAM))
    assert ask(client, b"outside") == b"web1 outside"
    (source,) = (flow["nat_source"] for flow in lb.json("flows")["flows"]
                 if flow["protocol"] == "udp")
    resolver = closing(lb.connect(there, 80, socket.SOCK_DGRAM,
                                  (here, int(source.rpartition(":")[2]))))
    for size in 1, 5000, 1:
        assert ask(resolver, b"h" * size) == b"web1 " + b"h" * size
        assert ask(client, b"outside") == b"web1 outside"
    assert not drops(lb)


def test_flows_that_the_host_masquerades_are_its_own_too(make_site, closing):
    site = make_site(backends=1)
    lb, web, bridge = site.balancer, site.backends[0], site.switch()
    container = site.host("container", bridge)
    bridge.plug(lb)
    container.use_gateway(lb.links[1])
    lb.sysctl({"net.ipv4.ip_forward": 1})
    lb.run("nft", "-f", "-", input="table ip nat { chain out { type nat hook postrouting "
           "priority 100; oifname eth0 masquerade; }; }")
    lb.start(site.config() | {"nat": {"ports": "2000-2002"}})

    def from_container(port):
        connection = container.http(web.ip4, source=(container.ip4, port))
        return closing(contextlib.closing(connection))

    earlier = from_container(2000)
    outside = closing(contextlib.closing(site.client.http(VIP4)))
    later = from_container(int(outside.get("/client").split()[1]))
    assert ({connection.get("/client") for connection in (earlier, outside, later)} ==
            {f"{lb.ip4} {port}" for port in (2000, 2001, 2002)})
    assert not site.client.accepts(VIP4, 80)
    assert earlier.get() == "web1"


def test_a_wide_ephemeral_range_costs_no_ports_and_a_plan_stops_no_failover(make_site, closing):
    site = make_site(backends=2)
    lb = site.balancer
    config = site.config(health={"http": "/healthz", "interval": "100ms"})
    lb.start(config)
    lb.sysctl({"net.ipv4.ip_local_port_range": "1024 65535"})
    lb.ringlb("plan", lb.write_config(site.config(weights=[1, 2]), "next.yaml"))
    site.backends[0].set_healthy(False)
    wait_until(lambda: lb.status()["pools"][0]["backends"][0]["share"] == 0, "it fails over")
    lb.stop()
    lb.start()
    connections = [closing(contextlib.closing(site.client.http(VIP4))) for _ in range(700)]
    assert {connection.get() for connection in connections} == {"web2"}
    assert not drops(lb) and not lb.status()["problems"]


@pytest.mark.parametrize("family", [4, 6])
def test_an_idle_connection_lives_until_its_port_is_needed(make_site, closing, family):
    site = make_site(backends=1, routed=True)
    lb, server = site.balancer, closing(listen(site.backends[0], family))
    lb.start(site.config(family=family, port=PORT) | {"nat": {"ports": "2000-2001"}})
    kept, evicted = (connect_pair(site, server, closing, family) for _ in range(2))
    for pair in kept, evicted:
        carries(*pair)
    pass_time(lb, 7300)
    carries(*kept)
    newcomer = connect_pair(site, server, closing, family)
    for end in evicted:
        is_reset(end)
    for pair in kept, newcomer:
        carries(*pair)

    pass_time(lb, 9000)
    for end in *kept, *newcomer:
        is_reset(end)


def test_an_aborted_connection_ends_its_entry(make_site):
    site = make_site(backends=1)
    lb, web = site.balancer, site.backends[0]
    lb.start(site.config())
    (web.files / "data").write_bytes(bytes(1_000_000))
    with site.client.connect(VIP4, 80) as client:
        client.sendall(b"GET /files/data HTTP/1.0\r\n\r\n")
        assert client.recv(1)
    wait_until(lambda: [flow["state"] for flow in lb.json("flows")["flows"]] == ["closed"],
               "the reset is believed")


@pytest.mark.parametrize("family", [4, 6])
def test_replies_follow_a_router_that_moves_to_another_mac(make_site, closing, family):
    site = make_site(backends=1, routed=True)
    lb, router, server = site.balancer, site.edge, closing(listen(site.backends[0], family))
    router.sysctl({"net.ipv4.conf.eth0.arp_notify": 1, "net.ipv6.conf.eth0.ndisc_notify": 1})
    lb.start(site.config(family=family, port=PORT))
    client, accepted = connect_pair(site, server, closing, family)
    carries(client, accepted)
    wait_until(lambda: lb.status()["flows"]["nat"]["entries"], "the controller has seen the flow")
    for mac in "02:00:00:aa:00:01", "02:00:00:aa:00:02":
        router.ip(f"link set eth0 address {mac}")
        accepted.sendall(b"news")
        client.settimeout(20)
        assert client.recv(100) == b"news"


@pytest.mark.parametrize("family, removed", [(4, False), (6, True)])
def test_udp_senders_leave_a_stopped_server_that_has_no_check(make_site, closing, family, removed):
    """Their own datagrams draw all the errors that the server's host will send, and leave none
    for a probe."""
    site = make_site(backends=2)
    site.balancer.start(site.config(family=family, port=PORT, protocol="udp"))
    stopping, staying = (closing(listen(host, family, socket.SOCK_DGRAM)) for host in site.backends)
    staying.setblocking(False)
    senders = [closing(site.client.open_socket(staying.family, socket.SOCK_DGRAM))
               for _ in range(40)]

    def heard_by_the_other():
        heard = set()
        for number, sender in enumerate(senders):
            sender.sendto(b"%d" % number, (VIPS[family], PORT))
            with contextlib.suppress(BlockingIOError):
                while True:
                    heard.add(staying.recv(100))
        return len(heard - {b""})

    assert heard_by_the_other() < len(senders)
    if removed:
        site.balancer.apply(site.config(site.backends[1:], family=family, port=PORT,
                                        protocol="udp"))
    stopping.close()
    wait_until(lambda: heard_by_the_other() == len(senders), "all have moved", 20)
