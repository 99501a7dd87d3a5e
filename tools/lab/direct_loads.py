"""Ordinary loads under direct return, with no option set, through changes and for longer than the
timeouts that they cross. Each fails if traffic stays on a backend that it should have left."""

import argparse
import contextlib
import itertools
import json
import random
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from lab import VIP4, Backend, Site, wait_until
from lab.churn import Broken, in_a_site
from lab.launch import launch
from lab.machine import ROOT, compile_c

CLIENTS = "198.18.0.0/16"  # set aside for benchmarks
LOAD_PORT = 9000
UDP_TIMEOUT, CLOSED_GRACE = 30, 60
QUERY = struct.pack("!6H", 1, 0x0100, 1, 0, 0, 0) + b"\7example\3com\0\0\1\0\1"
GET = b"GET / HTTP/1.0\r\n\r\n"


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


def client_address(number: int) -> str:
    return f"198.18.{number // 250 % 256}.{1 + number % 250}"


def start(site: Site, backends: list[Backend], **service: Any) -> None:
    """The client holds all of CLIENTS."""
    site.receive()
    site.client.ip(f"route add local {CLIENTS} dev lo")
    for backend in site.backends:
        backend.route(CLIENTS, site.client.links[0])
    change(site, backends, site.balancer.start, **service)


def change(site: Site, backends: list[Backend], how: Callable[[Any], object],
           **service: Any) -> None:
    service.setdefault("forward", "ipip")
    config = site.config(backends, **service)
    del config["pools"][0]["health"]
    how(config)


def require_no_trouble(site: Site) -> None:
    status = site.balancer.status()
    require(not status["events"]["flows_untracked"], "the table of tracked flows overflowed")
    require(not status["problems"], f"status has problems: {status['problems']}")


@contextlib.contextmanager
def repeating(site: Site, act: Callable[[int], None], rate: int) -> Iterator[None]:
    """Calls `act` with 0, 1, 2 and so on, on the client, at most `rate` times a second."""
    stopping, failures = threading.Event(), []

    def run() -> None:
        began = time.monotonic()
        with site.client.inside():
            for number in itertools.count():
                if number % 100 == 0 and stopping.wait(began + number / rate - time.monotonic()):
                    return
                try:
                    act(number)
                except OSError as error:
                    return failures.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
    require(not failures, f"the load failed: {failures}")


def listen_udp(backend: Backend, port: int) -> socket.socket:
    server = backend.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind(("0.0.0.0", port))
    server.setblocking(False)
    return server


def backends_of(site: Site) -> list[Any]:
    pool = site.balancer.status()["pools"][0]
    return [*pool["backends"], *pool.get("leaving", [])]


def packets(site: Site) -> Counter[str]:
    return Counter({backend["address"]: backend["packets"] for backend in backends_of(site)})


def one_shots(site: Site, seconds: float, payload: bytes, tolerated: float) -> str:
    """26,000 datagrams a second, each from a fresh port, while one of two backends is replaced."""
    stays, removed, added = site.backends[:3]
    raw = site.client.open_socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    header = struct.pack("!BBHHHBBH", 0x45, 0, 0, 0, 0, 64, socket.IPPROTO_UDP, 0) + b"\xc6\x12"
    vip = socket.inet_aton(VIP4)

    def send(number: int) -> None:
        raw.sendto(header + struct.pack("!H4s4H", number % 65536, vip, 1024 + number // 65536, 53,
                                        8 + len(payload), 0) + payload, (VIP4, 0))

    def shares(duration: float) -> tuple[dict[str, float], float]:
        before = packets(site)
        time.sleep(duration)
        sent = packets(site) - before
        return {b.ip4: sent[b.ip4] / sent.total() for b in site.backends}, sent.total() / duration

    with contextlib.ExitStack() as stack:
        for sock in raw, *(listen_udp(backend, 53) for backend in site.backends):
            stack.enter_context(sock)
        start(site, [stays, removed], port=53, protocol="udp")
        with repeating(site, send, 26_000):
            time.sleep(10)
            change(site, [stays, added], site.balancer.apply, port=53, protocol="udp")
            first, rate = shares(2)
            time.sleep(max(seconds, UDP_TIMEOUT))
            last, _ = shares(2)
    require(first[removed.ip4] <= tolerated and first[added.ip4] > 0.4,
            f"just after the change the shares were {first}")
    require(not last[removed.ip4], f"after flow_timeout the shares were {last}")
    require_no_trouble(site)
    return (f"{rate:,.0f} a second. The removed backend got {first[removed.ip4]:.1%} in the first "
            f"2 s and none after {UDP_TIMEOUT} s; the new one got {first[added.ip4]:.1%} at once.")


def dns(site: Site, seconds: float) -> str:
    return one_shots(site, seconds, QUERY, 0)


def other_udp(site: Site, seconds: float) -> str:
    return one_shots(site, seconds, b"any other request", 0.05)


def fixed_ports(site: Site, seconds: float) -> str:
    """100 senders, while one backend is drained, one is removed and one's server stops."""
    _, drained, removed, stopped = backends = site.backends[:4]
    homes: dict[bytes, Backend] = {}
    heard: dict[Backend, float] = {}
    with contextlib.ExitStack() as stack:
        servers = {backend: stack.enter_context(listen_udp(backend, 514)) for backend in backends}
        senders = [stack.enter_context(site.client.open_socket(socket.AF_INET, socket.SOCK_DGRAM))
                   for _ in range(100)]

        def send_round() -> bool:
            """Whether every sender was heard."""
            sent = time.monotonic()
            for number, sender in enumerate(senders):
                sender.sendto(b"%d" % number, (VIP4, 514))
            time.sleep(0.25)
            got = set()
            for backend, server in servers.items():
                with contextlib.suppress(BlockingIOError):
                    while True:
                        if name := server.recv(100):
                            got.add(name)
                            heard[backend] = sent
                            require(homes.setdefault(name, backend) in (backend, removed, stopped),
                                    f"a sender was moved from {homes[name]} to {backend}")
            return len(got) == len(senders)

        start(site, backends, port=514, protocol="udp")
        require(send_round(), "some senders were not heard")
        site.balancer.ringlb("backend", "drain", "web", drained.ip4)
        site.balancer.ringlb("backend", "remove", "web", removed.ip4)
        servers.pop(stopped).close()
        began = lost = time.monotonic()
        while time.monotonic() < began + max(seconds, UDP_TIMEOUT + 10):
            lost = lost if send_round() else time.monotonic()
    require(lost - began < 5, f"datagrams were lost for {lost - began:.0f} s")
    require(heard[removed] - began < UDP_TIMEOUT, "the removed backend kept its senders")
    require(heard[drained] - began > UDP_TIMEOUT + 5, "the drained backend lost its senders")
    require_no_trouble(site)
    return (f"senders left the stopped server in {lost - began:.1f} s and the removed one in "
            f"{heard[removed] - began:.1f} s, and stayed on the drained one.")


def ask(source: tuple[str, int]) -> str:
    """The name of the backend that answers a new connection, and then closes it."""
    with socket.socket() as sock:
        sock.settimeout(20)
        sock.bind(source)
        sock.connect((VIP4, 80))
        sock.send(GET)
        return b"".join(iter(lambda: sock.recv(4096), b"")).decode().split()[-1]


def short_tcp(site: Site, seconds: float) -> str:
    """8,000 connections a second after the whole pool is replaced. First, some reuse the ports of
    connections that the old backend reset."""
    removed, added = site.backends[:2]
    program, listen = site.directory / "nat_load", [f"{VIP4}:80", f"{VIP4}:{LOAD_PORT}"]
    compile_c("-O2", "-pthread", ROOT / "tools/lab/nat_load.c", "-o", program)
    for backend in removed, added:
        backend.spawn(program, "serve", LOAD_PORT)
        wait_until(lambda: site.client.accepts(backend.ip4, LOAD_PORT), "the server listens")
    start(site, [removed], listen=listen)
    sources = [(client_address(number), 1000) for number in range(64)]
    doomed = [site.client.http(VIP4, source=source) for source in sources]
    change(site, [added], site.balancer.apply, listen=listen)
    require({connection.get() for connection in doomed} == {removed.name}, "connections moved")
    removed.stop()
    removed.start()
    for connection in doomed:
        connection.sock.send(GET)
        time.sleep(0.01)  # for the reset, after which closing sends nothing
        connection.close()
    wait_until(lambda: {backend["health"] for backend in backends_of(site)} == {"up"}, "it is up")
    before = packets(site)
    with site.client.inside():
        require({ask(source) for source in sources} == {added.name}, "a reused port did not move")
    duration = round(max(seconds, CLOSED_GRACE + 15))
    load = json.loads(site.client.run(program, "tcp", VIP4, LOAD_PORT, 8000, duration,
                                      *(address for address, _ in sources),
                                      timeout=duration + 60).stdout)
    require(not load["failed"], f"{load['failed']} connections failed")
    require(removed.ip4 not in packets(site) - before, "connections reached the removed backend")
    require_no_trouble(site)
    return (f"{load['count']:,} connections, {load['rate']:,} a second. None reached the removed "
            "backend.")


def clients(site: Site, seconds: float) -> str:
    """200 clients keep connecting under `steer: client`, while other backends come and go."""
    chance, members, changes = random.Random(1), site.backends[:4], 0
    start(site, members, steer="client")

    def connect_all() -> list[str]:
        with site.client.inside():
            return [ask((client_address(number), 0)) for number in range(200)]

    homes, began = connect_all(), time.monotonic()
    while time.monotonic() < began + max(seconds, 20):
        backend = chance.choice(site.backends)
        joins = backend not in members
        if not joins and len(members) == 2:
            continue
        members = [other for other in site.backends if (other in members) != (other is backend)]
        for verb in ["add", "enable"] if joins else ["drain", "remove"]:
            site.balancer.ringlb("backend", verb, "web", backend.ip4)
            before, homes, changes = homes, connect_all(), changes + 1
            moved = sum(was not in (now, backend.name) for was, now in zip(before, homes))
            require(not moved, f"`backend {verb}` moved {moved} clients between other backends")
        require(joins or backend.name not in homes, "clients stayed on a removed backend")
    require_no_trouble(site)
    return f"{changes} changes moved no client whose own backend stayed."


LOADS = {load.__name__: load for load in (dns, other_udp, fixed_ports, short_tcp, clients)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="+", choices=LOADS)
    parser.add_argument("--seconds", type=float, default=0, help="hold each for at least this long")
    options = parser.parse_args()
    for name in options.loads:
        in_a_site(lambda site: f"{name}: {LOADS[name](site, options.seconds)}")


if __name__ == "__main__":
    launch("lab.direct_loads", main)
