"""The prober against real nginx, Redis and dnsmasq, through driver.c."""

import json
import socket
import time

import pytest

from lab import VIP4, VIP6, Backend, Lab, endpoint as at, wait_until
from lab.machine import PATIENCE, ringlb_binary

pytestmark = pytest.mark.bpf

TCP, HTTP, DNS, REDIS = range(2, 6)
UP = 1
TCP_REPAIR = 19
VIP = {4: VIP4, 6: VIP6}


class Prober:
    def __init__(self, host):
        self.host = host
        self.process = host.popen(ringlb_binary().parent / "tests/health/driver", stdin=-1)
        self.ask()

    def ask(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply, self.process.stderr.read()
        return json.loads(reply)

    def plan(self, kind, *backends, port=80, family=4, **changes):
        """Starts checks of hosts, and moves the earlier checks to the same plan."""
        plan = dict(kind=kind, paths=[None], protocol=socket.IPPROTO_TCP, interval=40, rise=2,
                    fall=3, timeout=1000 * PATIENCE, source=self.host.address(family),
                    backends=[dict(address=at(b.address(family), port), mac=b.mac)
                              for b in backends])
        self.ask(**{**plan, **changes, "port": changes.get("health_port", 0)})

    def until(self, condition, timeout=10):
        def checks():
            found = self.ask()["checks"]
            return found if all(map(condition, found)) else None
        return wait_until(checks, "the checks to get there", timeout)

    def decided(self):
        return self.until(lambda check: check["verdict"] != "pending")

    def results(self):
        return [check["error"] or check["verdict"] for check in self.decided()]

    def close(self):
        _, errors = self.process.communicate(timeout=20 * PATIENCE)
        assert (self.process.returncode, errors) == (0, "")


@pytest.fixture(scope="module")
def network():
    """Checksums are left unfinished, as on veth and virtio. Only web1 and web2 hold the VIP."""
    with Lab(offload=True) as lab:
        switch = lab.switch()
        balancer = Backend(lab, "balancer", switch)
        backends = [Backend(lab, f"web{n}", switch) for n in (1, 2, 3)]
        for host in (balancer, *backends[:2]):
            host.sysctl({"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2})
            host.ip(f"address add {VIP[4]}/32 dev lo", f"address add {VIP[6]}/128 dev lo")
        yield balancer, backends


@pytest.fixture
def web(network):
    yield network[1]
    for backend in network[1]:
        backend.set_healthy(True)


@pytest.fixture
def prober(network):
    running = Prober(network[0])
    yield running
    running.close()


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


def test_nothing_is_left_on_the_backend_and_the_host_stays_quiet(prober, web):
    resets = counter(prober.host, "TcpOutRsts")
    prober.plan(HTTP, web[0], target="/", interval=10)
    prober.until(lambda check: check["probes"] > 20)
    prober.plan(TCP, interval=10)
    assert prober.until(lambda check: check["probes"] > 40)[0]["failures"] == 0
    prober.plan(TCP, paths=[])
    ports = prober.ask()["ports"]
    # Earlier tests leave sockets on the VIP, by ending in mid-probe.
    ours = f"src {web[0].ip4} and dport >= :{ports[0]} and dport <= :{ports[-1]}"
    wait_until(lambda: not web[0].run("ss", "-Htan", ours).stdout, "no sockets", timeout=2)
    assert counter(prober.host, "TcpOutRsts") == resets


def test_ports_are_reserved_around_those_in_use(network):
    with network[0].open_socket() as other:
        other.bind(("", 60990))
        prober = Prober(network[0])
        ports = prober.ask()["ports"]
        assert len(ports) == 128 and 60990 not in ports and ports[0] < 60990 < ports[-1]
        with network[0].open_socket() as late, pytest.raises(OSError, match="in use"):
            late.bind(("", ports[0]))
        prober.close()


def test_lost_packets_are_sent_again(prober, web):
    prober.plan(HTTP, web[0], target="/" + "a" * 1000, paths=[at(VIP[4], 80)], lose_every=3,
                interval=3600000, timeout=3000 * PATIENCE)
    assert prober.results() == ["up"]


@pytest.mark.parametrize("deferred", [0, 60], ids=["established", "half-open"])
def test_a_connection_that_the_backend_has_kept_fails_no_probe(network, web, deferred):
    """As after a crash or a lost reset, but on every port."""
    host = network[0]
    prober = Prober(host)
    ports = prober.ask()["ports"]
    prober.close()
    with web[0].open_socket() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, deferred)
        server.bind(("", 91))
        server.listen(2 * len(ports))
        for port in ports:
            with host.connect(web[0].ip4, 91, source=("", port)) as forgotten:
                forgotten.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)  # closes with no packet
        prober = Prober(host)
        prober.plan(TCP, web[0], port=91)
        assert prober.results() == ["up"]
        prober.close()


@pytest.mark.parametrize("refusals, result", [(2, "up"), (10**6, "the next hop is unresolved")])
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
    ([b"HTTP/1."], "the backend closed the connection without a full answer"),
    (None, "connected to 10.1.0.2:90, but no answer within"),
])
def test_http_servers_that_are_not_nginx(prober, web, pieces, result):
    with web[0].open_socket() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.bind(("", 90))
        server.listen()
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
    (6380, dict(password="x" * 5000), "the password is too long"),
    (6379, dict(password="sesame"), "AUTH failed"),
    (6381, {}, "Redis says DENIED"),
    (80, {}, "the answer is not Redis's"),
])
def test_redis(prober, redis, port, login, result):
    prober.plan(REDIS, redis, port=port, **login)
    assert prober.results()[0].startswith(result)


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


def test_more_checks_of_one_backend_than_ports(prober, web):
    prober.plan(HTTP, *[web[0]] * 400, target="/", paths=[at(VIP[4], 80)], interval=3600000)
    assert set(prober.results()) == {"up"}


@pytest.mark.long
def test_ten_thousand_backends_among_dead_ones(prober, web):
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
