"""Nanoseconds that the XDP program spends on a packet, beside Katran on the same traffic.

Each case starts a real controller in a lab, and times the program that it attached through
BPF_PROG_TEST_RUN. A generator program remakes the test buffer as another flow's packet before each
run. Its own cost is timed in the same rounds and subtracted. Figures are medians over the rounds.
"""

import argparse
import base64
import fnmatch
import ipaddress
import json
import random
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.packets_chart import chart
from lab import Balancer, CommandFailed, Host, Lab, endpoint
from lab.caches import FIRST_PORT, start_cluster
from lab.machine import why_no_lab

CLIENTS = ["100.64.0.0/10", "2001:db8:c::/64"]
FIRST_VIP = {4: "198.19.0.1", 6: "2001:db8:f::1"}
FIRST_BACKEND = {4: "198.18.0.1", 6: "2001:db8:b::1"}
REDIS_NODES = 3
MILLION = 1_000_000


@dataclass(frozen=True)
class Case:
    name: str
    flows: int = 1000
    backends: int = 100
    services: int = 1
    own_pools: bool = False  # a pool for each service, in place of one for all
    family: int = 4
    forward: str = "ipip"
    ipv6_backends: bool = False
    vlan: bool = False
    steer: str = "flow"
    udp: bool = False
    syn: bool = False
    moving: bool = False
    replies: bool = False
    key_bytes: int = 0
    allow: int = 0  # prefixes
    deny: int = 0
    rate_limit: int = 0
    target: float | None = None  # times as fast as Katran

    @property
    def translates(self) -> bool:
        return self.forward in ("nat", "dnat")

    @property
    def networks(self) -> int:
        """That the clients are scattered over. With 0, their addresses are consecutive."""
        return self.allow or (self.flows if self.deny else 0)


def count(number: int) -> str:
    if number % MILLION == 0:
        return f"{number // MILLION}m"
    return f"{number // 1000}k" if number % 1000 == 0 else str(number)


CASES = [
    Case("flows-1k", target=4),
    Case("flows-100k", flows=100_000),
    Case("flows-1m", flows=MILLION, target=5),
    Case("flows-10m", flows=10 * MILLION),
    Case("syn", flows=1 << 30, syn=True, target=2),
    Case("ipv6", family=6),
    Case("udp", udp=True),
    Case("l2", forward="l2"),
    Case("gue", forward="gue"),
    Case("gue-to-ipv6", forward="gue", ipv6_backends=True, target=2.5),
    Case("vlan", vlan=True, target=2.5),
    Case("allow-200", allow=200, target=2.5),
    Case("allow-200-ipv6", allow=200, family=6),
    Case("deny-100k", deny=100_000, target=2.5),
    Case("deny-100k-ipv6", deny=100_000, family=6),
    Case("rate-limit", rate_limit=100),
    Case("rate-limit-syn", flows=1 << 30, syn=True, rate_limit=100),
    Case("backends-4k-flows-1k", backends=4000, target=2.5),
    Case("moving-1k", moving=True, target=2.5),
    Case("moving-100k", flows=100_000, moving=True, target=2),
    *(Case(f"backends-{count(n)}", backends=n, flows=100_000)
      for n in (3, 10, 100, 1000, 10_000, 65_535)),
    *(Case(f"services-{n}", services=n, flows=100_000) for n in (1, 16, 512, 4096)),
    *(Case(f"pools-{n}", services=n, own_pools=True, backends=10, flows=100_000)
      for n in (512, 4096)),
    *(Case(f"{forward}-{way}-{count(n)}", forward=forward, flows=n, replies=way == "out",
           target=3 if n == 1000 else 2.5)
      for forward in ("nat", "dnat") for n in (1000, 100_000, MILLION) for way in ("in", "out")),
    *(Case(f"nat-{way}-ipv6", forward="nat", family=6, ipv6_backends=True, replies=way == "out")
      for way in ("in", "out")),
    Case("steer-client", steer="client"),
    Case("steer-quic", steer="quic", udp=True, backends=256, target=2),
    Case("steer-quic-nat", steer="quic", udp=True, backends=256, forward="nat"),
    *(Case(f"steer-{steer}-{length}", forward="nat", steer=steer, udp=steer == "key",
           key_bytes=size, target=None if (steer, length) == ("key", "long") else 2)
      for steer in ("slot", "node", "key") for length, size in (("short", 8), ("long", 250))),
]


def nth(first: str, number: int) -> str:
    return str(ipaddress.ip_address(first) + number)


def ports_of(case: Case) -> range:
    """The ports that the traffic goes to."""
    return {"slot": range(10_000, 10_000 + 16_384),
            "node": range(FIRST_PORT, FIRST_PORT + REDIS_NODES)}.get(case.steer, range(80, 81))


def payload_of(case: Case) -> bytes:
    """A request for one key, or one QUIC server. The meter varies the question marks."""
    if case.steer == "quic":
        return b"\x43\0????" + bytes(32)
    if case.steer == "key":
        return b"\0\1\0\0\0\1\0\0get " + b"????".ljust(case.key_bytes, b"k") + b"\r\n"
    key = b"k????".ljust(case.key_bytes, b"k")
    return b"*2\r\n$3\r\nGET\r\n$%d\r\n%s\r\n" % (len(key), key) if case.key_bytes else b""


def pools_of(case: Case, gateway: Host, shift: int) -> list[dict[str, Any]]:
    if case.steer == "node":
        cluster = start_cluster([gateway] * REDIS_NODES, REDIS_NODES, FIRST_VIP[4])
        return [{"name": "pool0", "health": "none", "redis_cluster": cluster.seeds}]
    # Katran's backends are IPv4 for either family of VIP, so ours are too where they can be.
    first = FIRST_BACKEND[6 if case.ipv6_backends else 4]
    if case.steer == "quic":  # any two of the meter's 16 letters name a backend
        return [{"name": "pool0", "health": "none", "backends": [
            {"address": nth(first, n), "quic_id": f"{0x61 + n // 16:x}{0x61 + n % 16:x}"}
            for n in range(case.backends)]}]
    return [{"name": f"pool{pool}", "health": "none",
             "backends": [nth(first, pool * case.backends + shift + n)
                          for n in range(case.backends)]}
            for pool in range(case.services if case.own_pools else 1)]


def prefix_at(family: int, bits: int, length: int) -> str:
    """Under --networks, the meter's IPv6 clients have these 32 bits after 2001:db8::/32."""
    start = (bits, length) if family == 4 else (0x2001_0db8 << 96 | bits << 64, length + 32)
    return str(ipaddress.ip_network(start, strict=False))


def sources_of(case: Case) -> dict[str, Any]:
    """The keys that restrict a service's clients. All of the meter's clients pass them."""
    chance = random.Random(1)
    networks = [(n + 1) * 0x9e3779b1 & 0xffffff00 for n in range(case.networks)]
    if case.rate_limit:
        return {"rate_limit": case.rate_limit}
    if case.allow:
        return {"allow": [prefix_at(case.family, network, chance.randint(16, 24))
                          for network in networks]}
    denied: set[str] = set()
    taken = set(networks)
    while len(denied) < case.deny:
        bits = chance.getrandbits(32)
        if bits & 0xffffff00 not in taken:
            denied.add(prefix_at(case.family, bits, chance.choice((24, 32, 32, 32))))
    if denied:
        return {"deny": sorted(denied)}
    return {"allow": CLIENTS} if case.key_bytes else {}


def config_of(case: Case, gateway: Host, shift: int = 0) -> dict[str, Any]:
    """`shift` replaces that many of the backends by others."""
    port = 6379 if case.steer == "node" else ports_of(case)[0]
    services = [
        {"name": f"service{n}", "listen": endpoint(nth(FIRST_VIP[case.family], n), port),
         "pool": f"pool{n if case.own_pools else 0}", "protocol": "udp" if case.udp else "tcp",
         "forward": case.forward, "steer": case.steer}
        | sources_of(case) for n in range(case.services)]
    tables = {"nat": {"flows": max(2 * case.flows, 1 << 20)}} if case.translates else {}
    return {"interfaces": ["eth0"], "pools": pools_of(case, gateway, shift), "services": services,
            **tables}


def start_balancer(lab: Lab, case: Case) -> Balancer:
    """Clients and backends are addresses behind one gateway, which is all that they need to be."""
    switch = lab.switch()
    gateway = lab.host("gateway", switch)
    balancer = Balancer(lab, "lb", switch)
    balancer.skip_dispatcher()
    balancer.use_gateway(gateway.links[0])
    if case.forward == "l2":
        balancer.ip("route add 198.18.0.0/16 dev eth0")
        gateway.ip("route add local 198.18.0.0/16 dev lo", "route add default dev eth0")
    balancer.start(config_of(case, gateway), timeout=120)
    if case.moving:
        balancer.apply(config_of(case, gateway, shift=case.backends // 2))
    return balancer


def measure(case: Case, options: argparse.Namespace) -> dict[str, Any]:
    ports = ports_of(case)
    values = {
        "interface": "eth0", "vip": endpoint(FIRST_VIP[case.family], ports[0]),
        "services": case.services, "ports": len(ports), "flows": case.flows,
        "backends": case.backends, "payload": base64.b64encode(payload_of(case)).decode(),
        "networks": case.networks,
        "katran": options.katran, "rounds": options.rounds, "packets": options.packets}
    flags = {"udp": case.udp, "syn": case.syn, "nat": case.translates, "vlan": case.vlan,
             "replies": case.replies}
    with Lab() as lab:
        balancer = start_balancer(lab, case)
        report: dict[str, Any] = json.loads(balancer.run(
            options.meter, f"--mac={balancer.mac}",
            *(f"--{name}={value}" for name, value in values.items() if value),
            *(f"--{name}" for name, wanted in flags.items() if wanted), timeout=900).stdout)
    return report


def net_times(report: dict[str, Any], name: str) -> list[float]:
    baseline = statistics.median(report[f"{name.partition('_')[0]}_baseline"])
    return [time - baseline for time in report[name]]


def comparison(case: Case, report: dict[str, Any], ours: float) -> list[str]:
    katran, stateless = (statistics.median(net_times(report, name))
                         for name in ("katran", "katran_stateless"))
    notes = [f"Katran holds {report[f'katran_{what}']:,} {what}"
             for what in ("backends", "services") if report[f"katran_{what}"] < getattr(case, what)]
    if case.target:
        notes.append(f"target {case.target}x {'met' if katran / ours >= case.target else 'MISSED'}")
    return [f"{katran:.0f}", f"{katran / ours:.2f}x", f"{stateless:.0f}",
            f"{stateless / ours:.2f}x", "; ".join(notes)]


def row(case: Case, report: dict[str, Any]) -> list[str]:
    times = net_times(report, "ringlb")
    ours = statistics.median(times)
    return [case.name, f"{ours:.0f}", f"{min(times):.0f}-{max(times):.0f}",
            *(comparison(case, report, ours) if "katran" in report else [])]


def print_row(cells: list[str]) -> None:
    widths = (-20, 9, 9, 9, 7, 13, 7, -1)
    print("  ".join(f"{cell:{'<' if width < 0 else '>'}{abs(width)}}"
                    for cell, width in zip(cells, widths)).rstrip(), flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meter", required=True, help="the program that does the timing")
    parser.add_argument("--katran", metavar="OBJECT", help="Katran's balancer.bpf.o")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--packets", type=int, default=MILLION, help="in each round")
    parser.add_argument("--chart", type=Path, metavar="SVG",
                        help="draw the cases that have a target; needs --katran")
    parser.add_argument("--list", action="store_true", help="name the cases")
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="CASE")
    options = parser.parse_args()
    if options.chart and not options.katran:
        parser.error("--chart needs --katran")
    for pattern in options.patterns:
        if not fnmatch.filter((case.name for case in CASES), pattern):
            parser.error(f"no case matches {pattern}; --list names them")
    return options


def main() -> int:
    options = parse_options()
    cases = [case for case in CASES
             if any(fnmatch.fnmatch(case.name, pattern) for pattern in options.patterns)]
    if options.list:
        print("\n".join(case.name for case in cases))
        return 0
    if why_no_lab():
        sys.exit(f"Cannot measure: {why_no_lab()}.")
    print_row(["case", "ringlb ns", "range",
               *(["Katran ns", "ratio", "no flow table", "ratio"] if options.katran else [])])
    status = 0
    drawn = {}
    for case in cases:
        try:
            cells = row(case, measure(case, options))
            print_row(cells)
            if options.chart and case.target:
                drawn[case.name] = (float(cells[1]), float(cells[3]))
        except CommandFailed as failure:
            print(f"{case.name} failed: {failure}", file=sys.stderr)
            status = 1
    if drawn:
        options.chart.write_text(chart(drawn))
    return status


if __name__ == "__main__":
    sys.exit(main())
