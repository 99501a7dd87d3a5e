"""Times the controller's commands, from the start of the process to its exit, and measures the CPU
that it takes to follow health and DNS."""

import argparse
import copy
import ipaddress
import itertools
import json
import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.table import print_head, print_row
from lab import Site
from lab.certificates import Certificate
from lab.dns import DnsServer
from lab.nginx import Nginx
from lab.process import Word, cpu_seconds

METRICS_PORT = 9464
IDLE_SECONDS = 4  # two rounds of checks
Config = dict[str, Any]


def address(number: int) -> str:
    return f"10.{200 + number // 62500}.{number // 250 % 250}.{number % 250 + 1}"


def make_config(sizes: list[int], forward: str, health: Any = "none") -> Config:
    """A pool of each size, with a service of its own."""
    numbers = itertools.count()
    return {
        "interfaces": ["eth0"], "metrics": METRICS_PORT,
        "pools": [{"name": f"p{n}", "health": health, "backends": [
            {"address": address(next(numbers))} for _ in range(size)]}
            for n, size in enumerate(sizes)],
        "services": [{"name": f"s{n}", "listen": f"203.0.113.1:{80 + n}", "pool": f"p{n}",
                      "forward": forward} for n in range(len(sizes))]}


def reweighted(config: Config, index: int) -> Config:
    changed = copy.copy(config)
    changed["pools"] = [copy.deepcopy(config["pools"][0]), *config["pools"][1:]]
    changed["pools"][0]["backends"][index]["weight"] = 2
    return changed


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def median(action: Callable[[int], float]) -> float:
    return statistics.median(action(n) for n in range(3))


def with_prefixes(count: int) -> Config:
    """Half are single addresses, as in published blocklists."""
    draw, config = random.Random(count), make_config([1000], "nat")
    config["services"][0]["deny"] = [
        str(ipaddress.ip_network((draw.randrange(11 << 24, 127 << 24), length), strict=False))
        for length in draw.choices([32, 24], k=count)]
    return config


def with_backends(backends: list[dict[str, str]]) -> Config:
    config = make_config([0], "nat")
    config["pools"][0]["backends"] = backends
    return config


class Bench:
    """One host answers for every backend, behind a route."""

    def __init__(self, site: Site, rounds: int) -> None:
        self.site, self.balancer, self.rounds = site, site.balancer, rounds
        site.backends[0].ip("route add local 10.200.0.0/15 dev lo")
        self.balancer.route("10.200.0.0/15", site.backends[0].links[0])

    def command(self, *words: Word, check: bool = True) -> float:
        """Without the lab's wrappers, whose own start would count."""
        line = [str(word) for word in (self.balancer.binary, *words)]
        environment = os.environ | self.balancer.environment
        time.sleep(0.02)
        return milliseconds(lambda: subprocess.run(line, env=environment, check=check,
                                                   stdout=subprocess.DEVNULL))

    def start(self, config: Config) -> float:
        path = self.balancer.write_config(config)
        began = time.perf_counter()
        controller = self.balancer.controller = self.balancer.spawn(self.balancer.binary, "run",
                                                                    path)
        controller.wait_until(lambda: "is forwarding, with" in controller.output(), "it", 120)
        return 1000 * (time.perf_counter() - began)

    def file(self, config: Config, index: int) -> Path:
        """In the form that `config` prints."""
        changed = json.dumps(reweighted(config, index))
        text = self.balancer.ringlb("check", "--print", "-", input=changed).stdout
        return self.balancer.write_config(text, "next.yaml")

    def one_change(self, name: str, config: Config) -> None:
        """Each is to another backend, and none has settled when the next comes."""
        self.start(config)
        by_apply = [self.command("apply", self.file(config, n)) for n in range(self.rounds)]
        by_weight = [self.command("backend", "weight", "p0", address(n), 3)
                     for n in range(self.rounds)]
        print_row(name, *(f"{statistics.median(times):.1f} ({max(times):.0f})"
                          for times in (by_weight, by_apply)))

    def at_size(self, name: str, config: Config) -> None:
        figures = [
            self.start(config),
            median(lambda n: self.command("check", self.balancer.config_path)),
            median(lambda n: self.command("plan", self.file(config, n))),
            median(lambda n: self.command("apply", self.file(config, n))),
            median(lambda n: self.command("backend", "weight", "p0", address(n), 3)),
            median(lambda n: self.command("status", "--json")),
            median(lambda n: self.command("history")),
            self.command("doctor", check=False),
            median(lambda n: milliseconds(lambda: self.balancer.get(
                "127.0.0.1", "/metrics", METRICS_PORT, timeout=60)))]
        self.balancer.kill()
        figures.append(self.start(config))
        print_row(name, *(f"{figure:,.0f}" for figure in figures))

    def deny(self, name: str, config: Config) -> None:
        listed = self.balancer.write_config("\n".join(config["services"][0]["deny"]), "list")
        self.start(make_config([1000], "nat"))
        figures = [self.command("deny", "add", "--file", listed),
                   median(lambda n: self.command("deny", "add", f"192.0.2.{n}")),
                   median(lambda n: self.command("deny", "remove", f"192.0.2.{n}")),
                   median(lambda n: self.command("deny", "list")),
                   median(lambda n: self.command("apply", self.file(config, n)))]
        print_row(name, *(f"{figure:,.0f}" for figure in figures))

    def idle(self, name: str, config: Config) -> None:
        started = self.start(config)
        time.sleep(1)
        before = cpu_seconds(self.balancer.controller.pid)
        time.sleep(IDLE_SECONDS)
        used = cpu_seconds(self.balancer.controller.pid) - before
        backends = self.balancer.status()["pools"][0]["backends"]
        down = sum(backend["health"] in ("down", "pending") for backend in backends)
        print_row(name, f"{len(backends):,}", down, f"{started:,.0f}", f"{used / IDLE_SECONDS:.1%}")

    def checks(self, name: str, config: Config) -> None:
        """The backends' kernel answers on the controller's CPU, and so counts too."""
        host = self.site.backends[0]
        own = Certificate(host.directory, "web", "web.test")
        Nginx(host, "tls", f"server {{ listen 443 ssl backlog=4096; ssl_certificate {own.cert}; "
                           f"ssl_certificate_key {own.key}; return 200; }}").start()
        with host.open_socket(kind=socket.SOCK_DGRAM) as silent:
            silent.bind(("", 9))
            self.idle(name, config)

    def names(self, name: str, config: Config) -> None:
        hosts = {f"web{n}.test": [address(n)] for n in range(1000)}
        DnsServer(self.site, self.site.inside, self.balancer).serve(
            hosts, {"_web._tcp.test": [(host, 80, 0, 1) for host in hosts]}, ttl=2)
        self.idle(name, config)


CHANGES: dict[str, Callable[[], Config]] = {
    "nat": lambda: make_config([1000], "nat"),
    "ipip": lambda: make_config([1000], "ipip"),
    "nat+services": lambda: make_config([1000] + [10] * 1000, "nat"),
    "ipip+services": lambda: make_config([1000] + [10] * 1000, "ipip"),
    "nat+checks": lambda: make_config([1000, 9000], "nat", {"tcp": 80}),
}
SIZES: dict[str, Callable[[], Config]] = {
    "1x6553": lambda: make_config([6553], "ipip"),
    "1x65535": lambda: make_config([65535], "ipip"),
    "1x65535-nat": lambda: make_config([65535], "nat"),
    "410x15": lambda: make_config([15] * 410, "ipip"),
    "4096x15": lambda: make_config([15] * 4096, "ipip"),
}
DENIED: dict[str, Callable[[], Config]] = {
    "deny-1000": lambda: with_prefixes(1000),
    "deny-100000": lambda: with_prefixes(100_000),
}
CHECKS: dict[str, Callable[[], Config]] = {
    "tcp": lambda: make_config([10_000], "nat", "tcp"),
    "http": lambda: make_config([10_000], "nat", "http"),
    "udp": lambda: make_config([1000], "nat", {"udp": 9}),
    "https": lambda: make_config([500], "nat", {"https": True, "port": 443}),
    "command": lambda: make_config([100], "nat", {"command": "true"}),
}
NAMES: dict[str, Callable[[], Config]] = {
    "names": lambda: with_backends([{"address": f"web{n}.test"} for n in range(1000)]),
    "srv": lambda: with_backends([{"srv": "_web._tcp.test"}]),
}
IDLE_COLUMNS = ("backends", "down", "run, ms", "idle CPU")
TABLES = (
    (CHANGES, Bench.one_change, ("Median milliseconds (worst)", "pool of 1,000", "backend weight",
                                 "apply")),
    (SIZES, Bench.at_size, ("Milliseconds", "pools x backends", "run", "check", "plan", "apply",
                            "weight", "status", "history", "doctor", "scrape", "restart")),
    (DENIED, Bench.deny, ("Milliseconds", "prefixes", "add them", "add one", "remove one", "list",
                          "apply")),
    (CHECKS, Bench.checks, ("A check of each backend every 2 s", "check", *IDLE_COLUMNS)),
    (NAMES, Bench.names, ("DNS records that last 2 s", "backends by", *IDLE_COLUMNS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [name for cases, _, _ in TABLES for name in cases]
    parser.add_argument("cases", nargs="*", help=f"some of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"there is no case {unknown.pop()}")
    for cases, measure, heading in TABLES:
        chosen = [name for name in cases if name in (options.cases or cases)]
        if chosen:
            print_head(*heading)
        for name in chosen:
            with Site(backends=1) as site:
                measure(Bench(site, options.rounds), name, cases[name]())


if __name__ == "__main__":
    main()
