"""This binary takes over from the last release, which `make released` builds."""

import concurrent.futures
import contextlib
import os
import socket
import threading

import pytest

from lab import VIP4, VIP6, endpoint
from lab.load import Load
from lab.machine import ringlb_binary

pytestmark = pytest.mark.long

RELEASED = ringlb_binary().with_name("ringlb-released")
MODES = {"nat": 8080, "ipip": 80, "gue": 80}
VIPS = {"nat": VIP4, "ipip": "203.0.113.2", "gue": VIP6}


@pytest.fixture(autouse=True)
def released_is_built():
    assert RELEASED.exists(), "run `make released` first"


def config(backends):
    """A pool and a service for each mode."""
    addresses = [backend.ip4 for backend in backends]
    return {"interfaces": ["eth0"],
            "pools": [{"name": mode, "health": {"http": "/healthz"}, "backends": addresses}
                      for mode in MODES],
            "services": [{"name": mode, "listen": endpoint(VIPS[mode], port), "pool": mode,
                          "forward": mode, "protocol": ["tcp", "udp"]}
                         for mode, port in MODES.items()]}


def receive(site, binary):
    for backend in site.backends:
        backend.run(binary, "receive", "--interface", "eth0", "--from", site.inside.net4,
                    VIPS["ipip"], VIPS["gue"])


def settings(status):
    return status["fingerprint"], [
        (pool["migration"]["percent"], [backend["drained"] for backend in pool["backends"]])
        for pool in status["pools"]]


def counters(status):
    return [*status["events"].values(), *(service["packets"] for service in status["services"]),
            *(backend["packets"] for pool in status["pools"] for backend in pool["backends"])]


@contextlib.contextmanager
def always_ready(balancer):
    """keepalived asks the new binary all along, and one refusal would move the VIP."""
    over = threading.Event()

    def ask():
        while True:
            balancer.run(ringlb_binary(), "ready")
            if over.wait(0.1):
                return

    with concurrent.futures.ThreadPoolExecutor() as threads:
        asking = threads.submit(ask)
        try:
            yield
        finally:
            over.set()
        asking.result()


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_no_connection_breaks_in_mid_change(make_site, ending):
    site = make_site(backends=4)
    lb, first, last = site.balancer, site.backends[:3], site.backends[1:]
    for backend in site.backends:
        backend.serve_udp(backend.ip4, MODES["nat"])
    receive(site, RELEASED)
    lb.binary = RELEASED
    lb.start(config(first))
    with contextlib.ExitStack() as stack:
        def more_load():
            return [stack.enter_context(Load(site.client, VIPS[mode], 30, port))
                    for mode, port in MODES.items()]

        def idle_answers():
            for flow in datagrams:
                flow.send(b"x")
            return [connection.get() for connection in idle], [f.recv(99) for f in datagrams]

        loads = more_load()
        idle = [site.client.http(VIPS[mode], port) for mode, port in MODES.items()
                for _ in range(30)]
        datagrams = [site.client.connect(VIP4, MODES["nat"], socket.SOCK_DGRAM) for _ in range(30)]
        answers = idle_answers()
        for mode in MODES:
            lb.ringlb("backend", "drain", mode, site.backends[1].ip4)
        lb.apply(config(last), "--percent", "50")
        loads += more_load()
        before = lb.status()

        with always_ready(lb):
            getattr(lb, ending)()
            lb.binary = ringlb_binary()
            assert settings(lb.status()) == settings(before)
            assert "restart the controller" in lb.ringlb("trace", check=False).stderr
            lb.start()
        after = lb.status()
        assert after["interfaces"][0]["program"] != before["interfaces"][0]["program"]
        assert settings(after) == settings(before)
        kept = after | {"events": {name: after["events"][name] for name in before["events"]}}
        assert all(new >= old for new, old in zip(counters(kept), counters(before), strict=True))

        receive(site, ringlb_binary())
        loads += more_load()
        lb.ringlb("migrate", 100)
        lb.apply(config(last) | {"nat": {"flows": 1 << 16}, "tracked_flows": 1 << 15})
        assert idle_answers() == answers
        for mode, port in MODES.items():
            assert {site.client.get(VIPS[mode], port=port) for _ in range(40)} == {"web3", "web4"}
    assert [load.failures for load in loads] == [[]] * len(loads)


def test_a_failed_takeover_leaves_the_release_able_to_go_on(site):
    lb = site.balancer
    lb.binary = RELEASED
    lb.start(site.config())
    with Load(site.client, VIP4, 30) as load:
        lb.stop()
        wrong = lb.write_config(site.config() | {"interfaces": ["eth0", "eth9"]}, "wrong.yaml")
        assert "eth9" in lb.run(ringlb_binary(), "run", wrong, check=False).stderr
        lb.start()
    assert load.failures == []


def test_merged_packets_pass_in_generic_mode_even_if_the_takeover_fails_late(make_site):
    """The new program is attached by the time that the backend's link is found to be unlisted."""
    site = make_site(backends=1, offload=True)
    lb, unlisted = site.balancer, site.switch()
    unlisted.plug(lb)
    far = site.host("far", unlisted)
    lb.binary = RELEASED
    lb.start(site.config() | {"xdp": "generic"})
    connection, data = site.client.http(VIP4), os.urandom(2_000_000)
    before = lb.status()["interfaces"][0]["program"]
    lb.stop()
    lb.binary = ringlb_binary()
    wrong = lb.write_config(site.config([*site.backends, far]) | {"xdp": "generic"}, "wrong.yaml")
    assert "add eth1 to `interfaces`" in lb.ringlb("run", wrong, check=False).stderr
    assert lb.status()["interfaces"][0]["program"] != before
    connection.fetch("/files/data", "PUT", data)
    assert connection.fetch("/files/data") == data
    assert lb.status()["drops"]["merged"] == 0


def test_counters_of_a_large_config_are_kept(site):
    """Today's layout keeps those of high numbers elsewhere."""
    lb, large = site.balancer, site.config()
    site.balancer.route("198.18.0.0/16", site.client.links[0])
    large["pools"].insert(0, {"name": "many", "health": "none", "backends": [
        f"198.18.{n // 250}.{n % 250 + 1}" for n in range(1100)]})
    large["services"][:0] = [{"name": f"s{n}", "listen": f"203.0.113.9:{n + 1}", "pool": "many"}
                             for n in range(130)]

    def packets():
        status = lb.status()
        return (status["services"][-1]["packets"], status["services"][-1]["reply_packets"],
                sum(backend["packets"] for backend in status["pools"][-1]["backends"]))

    lb.binary = RELEASED
    lb.start(large)
    connection = site.client.http(VIP4)
    connection.get()
    before = packets()
    lb.stop()
    lb.binary = ringlb_binary()
    lb.start()
    kept = packets()
    connection.get()
    assert all(0 < a <= b < c for a, b, c in zip(before, kept, packets()))


@pytest.mark.parametrize("count", [3, 30_000])
def test_allow_holds_from_the_first_packet(site, count):
    """`which` runs today's program on the converted root, as packets do during a takeover. The
    longer list outgrows the root."""
    lb, restricted = site.balancer, site.config()
    service = restricted["services"][0] | {"forward": "ipip"}
    networks = [f"2001:db8:{n + 1:x}:{n * 7 % 65536:x}" for n in range(count)]
    restricted["services"] = [
        service | {"name": "both", "listen": [endpoint(VIP4, 80), endpoint(VIP6, 80)],
                   "allow": [site.inside.net4, *(f"{network}::/64" for network in networks)]},
        service | {"name": "no-ipv6", "listen": endpoint(VIP6, 81), "allow": "0.0.0.0/0"}]
    restricted["pools"][0]["health"] = "none"

    def admitted():
        flows = [(site.client.ip4, VIP4, 80), ("192.0.2.1", VIP4, 80),
                 (f"{networks[-1]}::1", VIP6, 80), ("2001:db8:1:1::", VIP6, 80),
                 (f"{networks[-1]}::1", VIP6, 81)]
        return [lb.ringlb("which", "tcp", endpoint(source, 5), endpoint(vip, port),
                          check=False).returncode == 0 for source, vip, port in flows]

    site.receive()
    lb.binary = RELEASED
    lb.start(restricted)
    connection = site.client.http(VIP4)
    backend = connection.get()
    lb.stop()
    lb.binary = ringlb_binary()
    assert admitted() == [True, False, True, False, False]
    lb.start()
    assert admitted() == [True, False, True, False, False]
    assert connection.get() == backend
