"""The prober against real nginx, Redis and dnsmasq."""

import os
import select
import socket
import time

import pytest

from lab import endpoint as at, wait_until
from lab.machine import PATIENCE
from prober_support import DNS, DOWN, HTTP, REDIS, TCP, UP, VIP, Prober, firewall, listening, only

pytestmark = pytest.mark.bpf

TCP_REPAIR = 19


@pytest.fixture(scope="module")
def redis(network):
    host = network[1][0]
    for port, options in ((6379, ["--protected-mode", "no"]), (6381, []),
                          (6380, ["--requirepass", "sesame", "--user", "probe", "on",
                                  ">" + "x" * 1500, "+ping", "--user", "mute", "on", ">pw"])):
        server = host.spawn("redis-server", "--port", port, "--save", "", "--dir", host.directory,
                            *options)
        server.wait_until(lambda: host.accepts("::1", port), "Redis listens")
    return host


@pytest.fixture(scope="module")
def dns(network):
    host = network[1][0]
    server = host.spawn("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv",
                        "--no-hosts", "--local=/example.com/",
                        "--host-record=www.example.com,192.0.2.7")
    server.wait_until(lambda: "started" in server.output(), "dnsmasq listens")
    return host


def counter(host, name):
    return int(host.run("nstat", "-asz", name).stdout.split()[-2])


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("kind", [TCP, HTTP])
def test_direct(prober, web, kind, family):
    prober.plan(kind, web[0], prober.host, family=family, target="/healthz")
    prober.plan(kind, web[0], family=family, target="/healthz", port=81)
    assert prober.results() == ["up", "up", "connection refused"]
    assert not any(check["silent"] for check in prober.decided())


@only("raw")
@pytest.mark.parametrize("family", [4, 6])
def test_through_a_vip_that_this_host_holds_too(prober, web, family):
    web[1].set_healthy(False)
    vip = at(VIP[family], 80)
    prober.plan(HTTP, *web, family=family, target="/healthz", paths=[vip], timeout=400 * PATIENCE)
    assert prober.results() == [
        "up", "HTTP 503",
        f"no answer from {vip} through l2; does the backend hold the VIP? see `ringlb receive`"]
    assert [check["silent"] for check in prober.decided()] == [False, False, True]


def test_rise_and_fall(prober, web):
    prober.plan(HTTP, web[0], target="/healthz", rise=4, fall=5, interval=10)
    assert prober.results() == ["up"]
    web[0].set_healthy(False)
    [down] = prober.until(lambda check: check["verdict"] == "down")
    assert down["failures"] >= 5
    web[0].set_healthy(True)
    [up] = prober.until(lambda check: check["verdict"] == "up")
    assert up["probes"] - up["failures"] >= down["probes"] - down["failures"] + 4
    assert (up["changes"], up["error"]) == (3, "HTTP 503")


@only("socket")
def test_probes_that_take_turns_with_a_socket_each_get_their_own_result(prober, web):
    for port in 80, 81, 8080:
        prober.plan(TCP, web[0], port=port, interval=10)
    checks = prober.until(lambda check: check["probes"] >= 10)
    assert [check["failures"] for check in checks] == [0, checks[1]["probes"], 0]
    assert checks[1]["error"] == "connection refused"


def test_a_verdict_outlasts_fewer_failures_than_fall(prober, web):
    prober.plan(TCP, web[0], port=81, verdict=UP, fall=1000)
    [check] = prober.until(lambda check: check["failures"] >= 3)
    assert (check["verdict"], check["changes"]) == ("up", 0)
    prober.plan(TCP, fall=1)
    assert prober.until(lambda check: check["verdict"] == "down")[0]["changes"] == 1


def test_a_pending_check_tries_every_path_at_once(prober, web):
    prober.plan(TCP, web[0], paths=[None, at(VIP[4], 80), at(VIP[4], 8080)], interval=3600000)
    [check] = prober.decided()
    assert (check["verdict"], check["probes"]) == ("up", 3)


def test_one_bad_path_keeps_a_backend_down(prober, web):
    prober.plan(TCP, web[0], paths=[None, at(VIP[4], 80), at(VIP[4], 8080), at(VIP[4], 81)])
    [check] = prober.until(lambda check: check["probes"] > 12)
    assert (check["verdict"], check["changes"]) == ("down", 1)
    assert check["probes"] - check["failures"] == 3


def test_the_port_of_the_check_comes_first(prober, web):
    prober.plan(TCP, web[0], port=81, health_port=8080)
    assert prober.results() == ["up"]


def test_nothing_is_left_on_either_side_and_the_host_stays_quiet(prober, web):
    resets = counter(prober.host, "TcpOutRsts")
    prober.plan(HTTP, web[0], port=8080, target="/", interval=10)
    prober.until(lambda check: check["probes"] > 20)
    prober.plan(TCP, interval=10)
    assert prober.until(lambda check: check["probes"] > 40)[0]["failures"] == 0
    prober.plan(TCP, paths=[])
    # Earlier tests leave sockets on the VIP, by ending in mid-probe.
    for host, end in (web[0], "src"), (prober.host, "dst"):
        wait_until(lambda: not host.run("ss", "-Htan", f"{end} {web[0].ip4}:8080").stdout,
                   "no sockets", timeout=2)
    assert not prober.raw or counter(prober.host, "TcpOutRsts") == resets


@only("raw")
def test_a_probe_that_a_change_cuts_short_is_reset(prober, web):
    with web[0].open_socket() as server:
        server.bind(("", 0))
        server.listen()
        server.settimeout(10 * PATIENCE)
        prober.plan(HTTP, web[0], target="/", paths=[at(VIP[4], server.getsockname()[1])],
                    timeout=3600000, interval=3600000)
        with server.accept()[0] as connection:
            connection.settimeout(10 * PATIENCE)
            assert connection.recv(3) == b"GET"
            prober.plan(TCP, paths=[])
            with pytest.raises(ConnectionResetError):
                while connection.recv(4096):
                    pass


def test_only_raw_probes_open_raw_sockets(prober, web):
    prober.plan(HTTP, web[0], target="/")
    assert prober.results() == ["up"]
    # The driver's own packet socket has protocol 0, which ss shows as [0].
    found = [line for line in prober.host.run("ss", "-Hanp0w").stdout.splitlines()
             if '"driver"' in line and "[0]" not in line]
    assert (len(found), len(prober.ask()["ports"])) == ((3, 128) if prober.raw else (0, 0)), found


def test_the_source_address_is_the_one_chosen(prober, web):
    prober.host.ip("address replace 10.1.0.251/32 dev eth0")
    with listening(web[0]) as server:
        prober.plan(HTTP, web[0], port=90, target="/", source="10.1.0.251", interval=3600000)
        peer, (address, _) = server.accept()
        peer.close()
    assert address == "10.1.0.251"


def test_the_server_never_accepts_a_tcp_check(prober, web):
    with listening(web[0]) as server:
        prober.plan(TCP, web[0], port=90, interval=3600000)
        assert prober.results() == ["up"]
        assert not select.select([server], [], [], 0.3)[0]


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("kind", [TCP, DNS])
@pytest.mark.parametrize("action, result", [
    ("drop", "no answer from {} within"),
    ("reject with icmpx admin-prohibited", "rejected by a firewall"),
    ("reject with icmpx host-unreachable", "host unreachable"),
    ("reject with icmpx port-unreachable", "connection refused")])
def test_firewalls(prober, web, family, kind, action, result):
    web[2].sysctl({"net.ipv4.icmp_ratelimit": 0, "net.ipv6.icmp.ratelimit": 0})
    with firewall(web[2], f"th dport 80 {action}"):
        prober.plan(kind, web[2], family=family, protocol=socket.IPPROTO_UDP, target=".",
                    interval=3600000, timeout=(100 if action == "drop" else 1000) * PATIENCE)
        [check] = prober.decided()
    assert check["error"].startswith(result.format(at(web[2].address(family), 80)))
    assert check["silent"] == (result != "connection refused")


def test_a_lost_syn_is_sent_again_sooner_than_the_kernel_would(prober, web):
    with firewall(web[2], "tcp dport 80 tcp flags syn numgen inc mod 1000 == 0 drop"):
        prober.plan(HTTP, web[2], target="/", interval=3600000, timeout=900)
        assert prober.results() == ["up"]


@pytest.mark.parametrize("status, result", [(200, "up"), (503, "HTTP 503")])
def test_an_http_answer_is_read_to_its_end(prober, web, status, result):
    """The verdict does not wait for the body, and the server's writes all succeed."""
    with listening(web[0]) as server:
        prober.plan(HTTP, web[0], port=90, target="/", interval=3600000, timeout=20000)
        with server.accept()[0] as peer:
            peer.recv(999)
            peer.send(b"HTTP/1.1 %d X\r\n\r\n" % status)
            assert prober.results() == [result]
            peer.sendall(bytes(500000))
            assert not select.select([peer], [], [], 0.1)[0]
            peer.shutdown(socket.SHUT_WR)
            assert select.select([peer], [], [], 5)[0]
    assert prober.decided()[0]["probes"] == 1


@pytest.mark.parametrize("endless, timeout", [(True, 60000), (False, 300 * PATIENCE)])
def test_an_answer_with_no_end_is_cut_off_and_passes(prober, web, endless, timeout):
    with listening(web[0]) as server:
        prober.plan(HTTP, web[0], port=90, target="/", interval=3600000, timeout=timeout)
        with server.accept()[0] as peer, pytest.raises(ConnectionError):
            peer.recv(999)
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(endless * 20000000))
            peer.recv(1)
    assert prober.results() == ["up"]


def test_ports_are_reserved_around_those_in_use(network):
    with network[0].open_socket() as other:
        other.bind(("", 60990))
        prober = Prober(network[0])
        ports = prober.raw_ports()
        assert len(ports) == 128 and 60990 not in ports and ports[0] < 60990 < ports[-1]
        with network[0].open_socket() as late, pytest.raises(OSError, match="in use"):
            late.bind(("", ports[0]))
        prober.close()


@only("raw")
def test_lost_packets_are_sent_again(prober, web):
    prober.plan(HTTP, web[0], target="/" + "a" * 1000, paths=[at(VIP[4], 80)], lose_every=3,
                interval=3600000, timeout=3000 * PATIENCE)
    assert prober.results() == ["up"]


@pytest.mark.parametrize("deferred", [0, 60], ids=["established", "half-open"])
def test_a_connection_that_the_backend_has_kept_fails_no_probe(network, web, deferred):
    """As after a crash or a lost reset, but on every port."""
    host = network[0]
    prober = Prober(host)
    ports = prober.raw_ports()
    prober.close()
    with web[0].open_socket() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, deferred)
        server.bind(("", 91))
        server.listen(2 * len(ports))
        for port in ports:
            with host.connect(web[0].ip4, 91, source=("", port)) as forgotten:
                forgotten.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)  # closes with no packet
        prober = Prober(host, raw=True)
        prober.plan(TCP, web[0], port=91)
        assert prober.results() == ["up"]
        prober.close()


@pytest.mark.parametrize("refusals, result", [(2, "up"), (10**6, "the next hop is unresolved")])
@only("raw")
def test_a_next_hop_gets_time_to_resolve(prober, web, refusals, result):
    prober.plan(TCP, web[0], paths=[at(VIP[4], 80)], unresolved=refusals, timeout=300 * PATIENCE)
    assert prober.results() == [result]


def test_no_source_address(prober, web):
    prober.plan(TCP, web[0], source="::")
    assert prober.results() == ["no route"]


def test_a_stall_of_our_own_fails_no_probe(prober, web):
    prober.plan(HTTP, *[web[0]] * 100, target="/", interval=10, timeout=300 * PATIENCE)
    prober.ask(stall=400 * PATIENCE)
    assert not any(c["failures"] for c in prober.until(lambda check: check["probes"] > 5))


@pytest.mark.parametrize("pieces, result", [
    ([b"HT", b"TP/1.1 2", b"04 No Content\r\n\r\n"], "up"),
    ([b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n", b"HTTP/1.1 404 No\r\n"], "HTTP 404"),
    ([b"SSH-2.0\x1b[2J\r\n"], 'the answer is not HTTP: "SSH-2.0?[2J"'),
    ([b"HTTP/1.1 100 " + b"x" * 3000], "no status in the first 2048 bytes"),
    ([b"HTTP/1."], "the backend closed the connection without a full answer"),
    (None, "connected to 10.1.0.2:90, but no answer within"),
])
def test_http_servers_that_are_not_nginx(prober, web, pieces, result):
    with listening(web[0]) as server:
        prober.plan(HTTP, web[0], port=90, target="/a?b", host="www.example.com", interval=3600000)
        with server.accept()[0] as peer:
            assert peer.recv(999).startswith(b"GET /a?b HTTP/1.1\r\nHost: www.example.com\r\n")
            for piece in pieces or []:
                peer.send(piece)
                time.sleep(0.01)
            if result.startswith("the backend closed"):
                peer.close()
            assert prober.results()[0].startswith(result)


@pytest.mark.parametrize("port, login, result", [
    (6379, {}, "up"),
    (6380, {}, "up"),
    (6380, dict(password="sesame"), "up"),
    (6380, dict(user="probe", password="x" * 1500), "up"),
    (6380, dict(user="mute", password="pw"), "Redis says NOPERM"),
    (6380, dict(password="wrong"), "Redis refuses the password"),
    (6379, dict(password="sesame"), "AUTH failed"),
    (6381, {}, "Redis says DENIED"),
    (80, {}, "the answer is not Redis's"),
])
def test_redis(prober, redis, port, login, result):
    prober.plan(REDIS, redis, port=port, **login)
    assert prober.results()[0].startswith(result)


def test_the_longest_password(prober, redis):
    prober.plan(REDIS, redis, port=6380, password="x" * 4096)
    assert prober.results()[0].startswith("Redis refuses the password")


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("protocol", [socket.IPPROTO_UDP, socket.IPPROTO_TCP])
@pytest.mark.parametrize("name, result", [
    ("www.example.com", "up"), ("absent.example.com.", "up"),
    ("example.org", "DNS REFUSED for example.org")])
def test_dns(prober, dns, family, protocol, name, result):
    refusals = counter(prober.host, "IcmpOutDestUnreachs")
    prober.plan(DNS, dns, port=53, family=family, protocol=protocol, target=name,
                paths=[None, at(VIP[family], 53)])
    assert prober.results() == [result]
    assert counter(prober.host, "IcmpOutDestUnreachs") == refusals


@pytest.mark.parametrize("family", [4, 6])
def test_a_closed_udp_port(prober, web, family):
    prober.plan(DNS, web[2], port=53, family=family, protocol=socket.IPPROTO_UDP, target=".")
    assert prober.results() == ["connection refused"]


@only("raw")
def test_more_checks_of_one_backend_than_ports(prober, web):
    prober.plan(HTTP, *[web[0]] * 400, target="/", paths=[at(VIP[4], 80)], interval=3600000)
    assert set(prober.results()) == {"up"}


@pytest.mark.long
@pytest.mark.parametrize("raw, files", [(True, "1024"), (False, "1024"), (False, "1024:")],
                         ids=["raw", "hard-limit", "soft-limit"])
def test_ten_thousand_backends_among_dead_ones(network, web, raw, files):
    prober = Prober(network[0], raw, ["prlimit", f"--nofile={files}"])
    count = 10000 // PATIENCE**2
    web[0].ip("route replace local 10.9.0.0/16 dev lo")
    prober.host.ip(f"route replace 10.9.0.0/16 via {web[0].ip4}")
    dead = [f"10.1.0.{n}" for n in range(50, 250)]
    live = [f"10.9.{n >> 8}.{n & 255}" for n in range(count)]
    prober.plan(TCP, interval=2000,
                backends=[dict(address=at(a, 80), mac=web[0].mac) for a in dead + live])
    checks = prober.until(lambda check: check["probes"] >= 2, timeout=30)
    assert all(check["silent"] for check in checks[:len(dead)])
    assert {(c["verdict"], c["failures"]) for c in checks[len(dead):]} == {("up", 0)}
    assert not prober.host.run("ss", "-Htan", "state", "time-wait", "dst", "10.9.0.0/16").stdout
    prober.close()


@pytest.mark.long
def test_dead_backends_neither_use_up_descriptors_nor_hold_up_live_ones(network, web):
    """The dead ones want 1,000 sockets, each for a minute."""
    prober = Prober(network[0], wrapper=["prlimit", "--nofile=256"])
    with firewall(web[2], "tcp dport 80 drop"):
        prober.plan(TCP, *[web[2]] * 1000, verdict=DOWN, timeout=60000)
        prober.plan(TCP, web[0], timeout=60000)
        wait_until(lambda: prober.ask()["checks"][-1]["probes"] > 20, "the live one's probes")
        assert 64 < len(os.listdir(f"/proc/{prober.process.pid}/fd")) <= 160
        assert not any(check["failures"] for check in prober.ask()["checks"])
    prober.plan(TCP, timeout=1000 * PATIENCE)
    prober.until(lambda check: check["verdict"] == "up")
    prober.close()
