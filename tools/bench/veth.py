"""Packets a second on real frames: ringlb beside Katran, nftables and plain routing.

Frames circle on a veth pair in a namespace of their own, so no sender limits the rate. The far end
checks each one and remakes it as a packet of another flow (tools/bench/veth_loop). Figures are
medians over alternating rounds, and a ratio is the median of the rounds' ratios.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import product

from bench.table import print_head, print_row
from lab import Balancer, CommandFailed, Lab
from lab.machine import why_no_lab
from lab.process import wait_until

CPUS = sorted(os.sched_getaffinity(0))[:2]
# veth_loop/verify.h has the same addresses.
VIP = "198.19.0.1"
BACKENDS = [f"198.18.0.{n}" for n in range(1, 101)]
NEAR_MAC, FAR_MAC = "02:00:00:00:00:02", "02:00:00:00:00:01"
NFTABLES = f"""
table ip nat {{
    chain in {{
        type nat hook prerouting priority dstnat
        ip daddr {VIP} udp dport 80 dnat to {BACKENDS[0]}-{BACKENDS[-1]}
    }}
    chain out {{ type nat hook postrouting priority srcnat; ct status dnat masquerade; }}
}}
"""
TITLES = {"bounce": "only `XDP_TX`", "ipip": "ringlb `ipip`", "katran": "Katran",
          "nat": "ringlb `nat`", "nftables": "nftables NAT", "routing": "plain routing"}
# One ringlb runs at a time, since its programs at the kernel's tracepoints slow every veth.
GROUPS = [{"bounce", "ipip", "katran"}, {"nat", "nftables", "routing"}]
# These are several times slower, and get fewer packets.
KERNEL_PATHS = {"nftables", "routing"}
FEW_FLOWS = 6000  # twice as many fit a NAT table as it starts


@dataclass(frozen=True)
class Comparison:
    ours: str
    peer: str
    targets: dict[int, float]  # by the number of flows


COMPARISONS = [Comparison("ipip", "katran", {1000: 1.7, 100_000: 3}),
               Comparison("nat", "nftables", {1000: 8, 100_000: 8})]

# For each path, its rounds. A round has the rate of requests and, under NAT, of replies.
Rates = dict[str, list[list[float]]]


class Loop(Balancer):
    """One path's veth pair. Clients and backends are all behind the far end."""

    def __init__(self, lab: Lab, name: str, flows: int, options: argparse.Namespace) -> None:
        super().__init__(lab, name)
        self.packets = options.packets // (5 if name in KERNEL_PATHS else 1)
        self.add_veth()
        if name == "nftables":
            self.run("nft", "-f", "-", input=NFTABLES)
        self.tool = self.popen(options.tool, name, *[options.katran] * (name == "katran"),
                               stdin=subprocess.PIPE)
        self.read_line()
        if name in ("ipip", "nat"):
            self.skip_dispatcher()
            self.start({
                "interfaces": ["near"], "xdp": "native",
                "pools": [{"name": "pool", "health": "none", "backends": BACKENDS}],
                "services": [{"name": "loop", "listen": f"{VIP}:80", "protocol": "udp",
                              "pool": "pool", "forward": name}]})
        if name == "nat":
            self.grow_table(flows)

    def add_veth(self) -> None:
        """Each CPU keeps to a queue of its own."""
        self.sysctl({"net.ipv6.conf.default.disable_ipv6": 1,
                     "net.ipv4.ip_forward": int(self.name in KERNEL_PATHS),
                     "net.ipv4.conf.all.send_redirects": 0,
                     "net.ipv4.conf.default.send_redirects": 0})
        queues = "numtxqueues {0} numrxqueues {0}".format(max(CPUS) + 1)
        self.ip(f"link add name near address {NEAR_MAC} {queues} type veth"
                f" peer name far address {FAR_MAC} {queues}",
                "address add 10.0.0.1/24 dev near", "link set near up", "link set far up",
                f"neighbour add 10.0.0.2 lladdr {FAR_MAC} dev near nud permanent",
                "route add default via 10.0.0.2")
        for cpu in CPUS:
            self.path(f"/sys/class/net/near/queues/tx-{cpu}/xps_cpus").write_text(
                f"{1 << cpu % 32:x}" + ",00000000" * (cpu // 32))

    def grow_table(self, flows: int) -> None:
        """A round opens millions of flows a second, which is faster than the NAT table grows."""
        def is_settled() -> bool:
            before = self.status()["flows"]["nat"]["bytes"]
            time.sleep(0.3)
            return bool(self.status()["flows"]["nat"]["bytes"] == before)

        opened = FEW_FLOWS
        while opened < flows:
            opened = min(2 * opened, flows)
            self.run_round(1, opened)
            wait_until(is_settled, "the NAT table to stop growing")

    def read_line(self) -> str:
        if not (self.tool.stdout and (line := self.tool.stdout.readline())):
            raise CommandFailed(self.tool.communicate()[1])
        return str(line)

    def run_round(self, cpus: int, flows: int) -> list[float]:
        print(cpus, flows, self.packets, file=self.tool.stdin, flush=True)
        return [float(rate) for rate in self.read_line().split()]


def measure(flows: int, options: argparse.Namespace) -> dict[tuple[int, int], Rates]:
    """By flows and CPUs."""
    columns: dict[tuple[int, int], Rates] = {
        (flows, cpus + 1): {name: [] for name in options.paths} for cpus in range(len(CPUS))}
    for group in GROUPS:
        with Lab() as lab:
            loops = [Loop(lab, name, flows, options) for name in options.paths if name in group]
            for _, ((_, cpus), rates), loop in product(range(options.rounds), columns.items(),
                                                       loops):
                rates[loop.name].append(loop.run_round(cpus, flows))
    return columns


def directions(name: str) -> list[str]:
    return [", requests", ", replies"] if name in ("nat", "nftables") else [""]


def rate_cell(rounds: list[float]) -> str:
    return f"{statistics.median(rounds):.2f} ({min(rounds):.2f} to {max(rounds):.2f})"


def ratio_cell(comparison: Comparison, flows: int, rates: Rates, direction: int) -> str:
    ratio = statistics.median(ours[direction] / peer[direction] for ours, peer in
                              zip(rates[comparison.ours], rates[comparison.peer]))
    if not (target := comparison.targets.get(flows)):
        return f"{ratio:.2f}×"
    return f"{ratio:.2f}×, target {target}× {'met' if ratio >= target else 'MISSED'}"


def report(columns: dict[tuple[int, int], Rates], paths: list[str]) -> None:
    heads = [f"{flows:,} flows, {cpus} CPU{'s' * (cpus > 1)}" for flows, cpus in columns]
    print_head("Millions of UDP packets a second, both ends and the driver included:", "", *heads)
    for name in paths:
        for n, direction in enumerate(directions(name)):
            print_row(TITLES[name] + direction,
                      *(rate_cell([run[n] for run in rates[name]]) for rates in columns.values()))
    for pair in (pair for pair in COMPARISONS if {pair.ours, pair.peer} <= set(paths)):
        for n, direction in enumerate(directions(pair.ours)):
            print_row(f"{TITLES[pair.ours]} ÷ {TITLES[pair.peer]}{direction}",
                      *(ratio_cell(pair, flows, rates, n) for (flows, _), rates in columns.items()))
    if KERNEL_PATHS & set(paths):
        print("\nnftables and routing also pay for turning a socket buffer back into a frame,"
              " which a NIC would not charge them.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", required=True, help="the program that drives the loop")
    parser.add_argument("--katran", metavar="OBJECT", help="Katran's balancer.bpf.o")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--packets", type=int, default=500_000, help="for a CPU in a round")
    parser.add_argument("--flows", type=int, action="append", help="1000 and 100000 by default")
    parser.add_argument("paths", nargs="*", metavar="PATH", help=", ".join(TITLES))
    options = parser.parse_args()
    if unknown := set(options.paths) - set(TITLES):
        parser.error(f"there is no path {unknown.pop()}; choose from {', '.join(TITLES)}")
    if "katran" in options.paths and not options.katran:
        parser.error("the path katran needs --katran")
    options.paths = [name for name in TITLES if name in (options.paths or TITLES)
                     and (options.katran or name != "katran")]
    if why_no_lab():
        sys.exit(f"Cannot measure: {why_no_lab()}.")
    try:
        report({column: rates for flows in options.flows or (1000, 100_000)
                for column, rates in measure(flows, options).items()}, options.paths)
    except CommandFailed as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
