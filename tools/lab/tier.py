"""A tier of nginx caches between a router and an origin, set up from docs/examples/."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

from lab.balancer import Balancer
from lab.host import Host
from lab.machine import ROOT
from lab.network import Lab
from lab.nginx import KEEP_ALIVE, RINGS, Nginx, built_module
from lab.process import CommandFailed

EXAMPLES = ROOT / "docs" / "examples"
CACHE_PORT = 8080
# The router's ports: the example as it is, and one that does not name the previous owner.
WITH_PREVIOUS, WITHOUT_PREVIOUS = 80, 81
CONNECTIONS = 8
BATCH = 500  # requests; a connection may get them all, and nginx closes it after 1,000

ORIGIN = """
server {
    listen 80;
    keepalive_requests 1000000000;
    location / { expires 1d; return 200 "$request_uri"; }
    location = /count { stub_status; }
}
"""
PLAIN_ROUTER = """
server {{
    listen {port};
    access_log {log} tier;
    location / {{ proxy_pass http://tier; {keep_alive} proxy_set_header Host $host; }}
}}
"""


def example(name: str, replacements: Mapping[str, object]) -> str:
    text = (EXAMPLES / name).read_text()
    for old, new in replacements.items():
        if old not in text:
            raise ValueError(f"{name} no longer holds {old}")
        text = text.replace(old, str(new))
    return text


class Tier:
    """The controller runs on the router, and starts with every cache on a `ketama` ring."""

    def __init__(self, lab: Lab, caches: int) -> None:
        self.lab = lab
        self.switch = lab.switch()
        self.client = lab.host("visitor", self.switch)
        self.router = Balancer(lab, "router", self.switch)
        self.origin = lab.host("origin", self.switch)
        self.log = self.router.directory / "tier.log"
        self.servers = {self.origin: Nginx(self.origin, "origin", ORIGIN).start()}
        self._counts_taken = 0
        self.caches = [self.add_cache(f"cache{n}") for n in range(1, caches + 1)]
        self.router.start(self.config())
        routing = example("nginx-router.conf", {"/var/lib/ringlb-rings": RINGS,
                                                "/var/log/nginx/tier.log": self.log})
        routing += PLAIN_ROUTER.format(port=WITHOUT_PREVIOUS, log=self.log, keep_alive=KEEP_ALIVE)
        self.servers[self.router] = Nginx(self.router, "router", routing, built_module()).start()

    def add_cache(self, name: str, caching: bool = True) -> Host:
        """It is in no pool yet."""
        host = self.lab.host(name, self.switch)
        self.servers[host] = Nginx(host, "cache", example("nginx-cache.conf", {
            "/var/cache/nginx-tier": "/run/cache", "198.51.100.1": self.origin.ip4,
            "192.0.2.1 ": f"{self.router.ip4} ", r"192\.0\.2": rf"10\.{self.switch.number}\.0",
            "proxy_cache tier": f"proxy_cache {'tier' if caching else 'off'}"})).start()
        return host

    def config(self, caches: Sequence[Host] = (), **pool: object) -> dict[str, Any]:
        backends = [f"{cache.ip4}:{CACHE_PORT}" for cache in caches or self.caches]
        return {"pools": [{"name": "caches", "ring": "ketama", "backends": backends, **pool}],
                "services": [{"name": "tier", "pool": "caches", "publish": f"{RINGS}/tier.ring"}]}

    def origin_requests(self) -> int:
        """By the origin's own count."""
        self._counts_taken += 1
        status = self.client.get(self.origin.ip4, "/count")
        return int(status.splitlines()[2].split()[2]) - self._counts_taken

    def fetch(self, site: str, objects: Sequence[int], port: int) -> int:
        """Gets each object through the router, checks its body, and returns the number of hits."""
        return sum(self._fetch_batch(site, objects[start:start + BATCH], port)
                   for start in range(0, len(objects), BATCH))

    def _fetch_batch(self, site: str, objects: Sequence[int], port: int) -> int:
        # An object keeps to one connection, so its requests never overlap and a run is repeatable.
        lanes = [[f"/objects/{n}" for n in objects if n % CONNECTIONS == lane]
                 for lane in range(CONNECTIONS)]
        with contextlib.ExitStack() as stack:
            readers = []
            for paths in lanes:
                stream = stack.enter_context(self.client.connect(self.router.ip4, port, timeout=30))
                stream.sendall("".join(f"GET {path} HTTP/1.1\r\nHost: {site}\r\n\r\n"
                                       for path in paths).encode())
                readers.append(stack.enter_context(stream.makefile("rb")))
            hits = sum(_was_hit(reader, path)
                       for reader, paths in zip(readers, lanes) for path in paths)
        return hits


def _was_hit(reader: BinaryIO, path: str) -> bool:
    head = list(itertools.takewhile(bytes.strip, reader))
    if head[:1] != [b"HTTP/1.1 200 OK\r\n"] or reader.read(len(path)) != path.encode():
        raise CommandFailed(f"a wrong answer for {path}: {head}")
    return b"Tier-Cache: HIT\r\n" in head


@dataclass(frozen=True)
class Window:
    requests: int
    hits: int
    origin_requests: int
    first_requests: int  # for objects that nobody had asked for, which no tier could have held


class Audience:
    """Asks for the Nth most popular object in proportion to 1/N: Zipf's law. Every audience makes
    the same requests, but of a site of its own, for which the caches start empty."""

    _sites: Iterator[int] = itertools.count(1)

    def __init__(self, tier: Tier, objects: int) -> None:
        self.tier = tier
        self.site = f"site{next(self._sites)}.example"
        self._random = random.Random(1)
        self._popularity = list(itertools.accumulate(1 / n for n in range(1, objects + 1)))
        self._seen: set[int] = set()

    def request(self, count: int, port: int = WITHOUT_PREVIOUS) -> Window:
        objects = self._random.choices(range(len(self._popularity)), cum_weights=self._popularity,
                                       k=count)
        new = set(objects) - self._seen
        self._seen |= new
        before = self.tier.origin_requests()
        hits = self.tier.fetch(self.site, objects, port)
        return Window(count, hits, self.tier.origin_requests() - before, len(new))
