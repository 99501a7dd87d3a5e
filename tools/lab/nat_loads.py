"""Ordinary loads through `nat` at default settings, each outlasting the timeouts it crosses."""

import argparse
import contextlib
import json
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from lab import VIP4, Host, Site, wait_until
from lab.churn import Broken
from lab.launch import launch
from lab.machine import ROOT, compile_c

PORT = 5300
CLIENTS = [f"198.51.100.{n}" for n in range(1, 9)]


class Loads:
    """A balancer before one backend, and a client with several addresses."""

    def __init__(self, site: Site, options: argparse.Namespace) -> None:
        self.site, self.options = site, options
        self.balancer, self.backend = site.balancer, site.backends[0]
        self.program = site.directory / "nat_load"
        compile_c("-O2", "-pthread", ROOT / "tools/lab/nat_load.c", "-o", self.program)
        site.client.ip(*(f"address add {address} dev lo" for address in CLIENTS))
        for host in self.balancer, self.backend:
            host.route("198.51.100.0/24", site.client.links[0])
        self.backend.spawn(self.program, "serve", PORT)
        wait_until(lambda: site.client.accepts(self.backend.ip4, PORT), "the server listens")
        self.balancer.start(site.config(listen=f"{VIP4}:{PORT}-{PORT + 1}", protocol=["tcp", "udp"],
                                        health={"http": "/healthz", "port": 80}))

    def command(self, protocol: str, address: str, rate: int, seconds: int,
                sources: list[str]) -> list[Any]:
        return [self.program, protocol, address, PORT, rate, seconds, *sources]

    def send(self, host: Host, protocol: str, address: str, rate: int, seconds: int,
             sources: list[str]) -> Any:
        command = self.command(protocol, address, rate, seconds, sources)
        return self.judge(host.run(*command, timeout=seconds + 60).stdout)

    def judge(self, output: str) -> Any:
        result = json.loads(output)
        if result["failed"]:
            drops = {name: n for name, n in self.balancer.status()["drops"].items() if n}
            raise Broken(f"{result['failed']:,} of {result['count']:,} failed; drops: {drops}")
        return result


def queries(loads: Loads) -> str:
    """One-shot UDP, past the 30 s of `flow_timeout`, while the host asks the same server."""
    own = loads.balancer.spawn(*loads.command("udp", loads.backend.ip4, 500, 40, []))
    result = loads.send(loads.site.client, "udp", VIP4, 20_000, 40, CLIENTS)
    own.wait(60)
    return (f"{result['count']:,} queries at {result['rate']:,} a second, and "
            f"{loads.judge(own.output())['count']:,} of the host's own: none lost or misdelivered")


def time_wait(loads: Loads) -> str:
    """Short connections that the backend closes, past the 60 s of its TIME_WAIT."""
    direct, through = (loads.send(loads.site.client, "tcp", address, 3000, seconds, CLIENTS)
                       for address, seconds in ((loads.backend.ip4, 15), (VIP4, 75)))
    return (f"{through['count']:,} connections at {through['rate']:,} a second: median "
            f"{through['median_ms']} ms and 99th percentile {through['p99_ms']}, against "
            f"{direct['median_ms']} and {direct['p99_ms']} direct")


def listen(loads: Loads) -> socket.socket:
    server = loads.backend.open_socket()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind((loads.backend.ip4, PORT + 1))
    server.listen()
    return server


def vanishing(loads: Loads) -> str:
    """40 clients a second vanish, and the backend closes. Their entries must not pile up."""
    tcp_repair, rate, seconds, most_seconds = 19, 40, loads.options.seconds, 150
    client = loads.site.client
    client.run("nft", "-f", "-", input="table ip vanish { chain in { type filter hook input "
               f"priority 0; tcp sport {PORT + 1} tcp flags & syn == 0 drop; }}; }}")
    with listen(loads) as server:
        began = time.monotonic()
        for number in range(rate * seconds):
            time.sleep(max(began + number / rate - time.monotonic(), 0))
            port, host = divmod(number, len(CLIENTS))  # a vanished client never comes back
            with client.connect(VIP4, PORT + 1, source=(CLIENTS[host], 1024 + port)) as one:
                one.setsockopt(socket.IPPROTO_TCP, tcp_repair, 1)  # so it closes without a word
            server.accept()[0].close()
    client.run("nft", "delete", "table", "ip", "vanish")
    left = [flow["expires_in"] for flow in loads.balancer.json("flows")["flows"]
            if flow["vip"].endswith(f":{PORT + 1}")]
    if len(left) > rate * most_seconds or max(left) > 31:
        raise Broken(f"{len(left):,} entries are left, for up to {max(left)} s")
    return f"{rate * seconds:,} clients vanished; {len(left):,} entries are left, for {max(left)} s"


def idle(loads: Loads) -> str:
    """A connection is silent while the other loads run in turn, past the 15 min of `flow_timeout`.
    """
    rounds, began = 0, time.monotonic()
    with contextlib.ExitStack() as stack:
        with listen(loads) as server:
            client = stack.enter_context(loads.site.client.connect(VIP4, PORT + 1))
            accepted = stack.enter_context(server.accept()[0])
        while time.monotonic() - began < 16 * 60:
            queries(loads)
            time_wait(loads)
            rounds += 1
        accepted.sendall(b"still there?")
        if client.recv(100) != b"still there?":
            raise Broken("the idle connection has ended")
    return f"a connection lived through {rounds} rounds of the other loads in silence"


LOADS: dict[str, Callable[[Loads], str]] = {
    load.__name__: load for load in (queries, time_wait, vanishing, idle)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="+", choices=LOADS)
    parser.add_argument("--seconds", type=int, default=200, help="of vanishing clients")
    options = parser.parse_args()
    for name in options.loads:
        with Site(backends=1) as site:
            try:
                print(f"{name}: {LOADS[name](Loads(site, options))}")
            except (Broken, OSError) as broken:
                sys.exit(f"{site.balancer.logs()[-6000:]}\n{name}: {broken}")


if __name__ == "__main__":
    launch("lab.nat_loads", main)
