"""Time, memory, balance and movement of rings, beside a peer and nginx.

docs/testing.md has the protocol that a peer speaks.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.table import print_head, print_row
from lab.libringlb import Ring
from lab.machine import ringlb_binary
from lab.process import wait_until
from lab.publisher import Publisher

ROUNDS = 5
KEYS = 500_000
# Backends, and the weight of each.
SMALL_POOLS = [(10, 1), (100, 1)]
KETAMA_POOLS = [(1000, 1), (10_000, 1), (1000, 125)]
CHANGES = 20


def address(index: int) -> str:
    return f"10.0.{index // 250}.{index % 250 + 1}:80"


def run_json(*words: str | int | Path) -> Any:
    return json.loads(subprocess.check_output([str(word) for word in words], timeout=120))


def ring(*words: str | Path) -> Any:
    return run_json(ringlb_binary(), "ring", *words, "--json")


def write_config(path: Path, weights: Sequence[int], **pool: object) -> Path:
    backends = [{"address": address(n), "weight": weight} for n, weight in enumerate(weights)]
    path.write_text(json.dumps({
        "interfaces": ["eth0"], "pools": [{"name": "web", "backends": backends, **pool}],
        "services": [{"name": "www", "listen": "203.0.113.1:80", "pool": "web",
                      "forward": "ipip"}]}))
    return path


def build_time(rounds: Sequence[Any]) -> float:
    return float(statistics.median(took for one in rounds for took in one["build_ms"]))


def median(rounds: Sequence[Any], name: str) -> float:
    return float(statistics.median(one[name] for one in rounds))


class Bench:
    def __init__(self, folder: Path, meter: Path, peer: Path | None) -> None:
        self.folder, self.meter, self.peer = folder, meter, peer
        self.keys, self.servers = folder / "keys", folder / "servers"
        self.old, self.new = folder / "old", folder / "new"
        draw = random.Random(1)
        urls = (f"/img/{draw.getrandbits(48):012x}.png\n" for _ in range(KEYS))
        self.keys.write_text("".join(urls))

    def write_servers(self, weights: Sequence[int]) -> None:
        self.servers.write_text("".join(f"{address(n)} {w}\n" for n, w in enumerate(weights)))

    def ketama(self, count: int, weight: int) -> None:
        self.write_servers([weight] * count)
        builds = max(1, 10_000 // (count * weight))
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(run_json(self.meter, self.servers, self.keys, builds, "ketama"))
            if self.peer:
                theirs.append(run_json(self.peer, self.servers, self.keys, builds))
        build, single = build_time(ours), median(ours, "lookup_ns")
        cells = [f"{build:.2f}", f"{single:.1f}"]
        if theirs:
            slow_build, slow_lookup = build_time(theirs), median(theirs, "lookup_ns")
            same = statistics.mean(a == b for a, b in zip(ours[0]["owners"], theirs[0]["owners"]))
            cells += [f"{slow_build:.2f}", f"{slow_lookup:.1f}", f"{slow_build / build:.1f}×",
                      f"{slow_lookup / single:.1f}×", f"{same:.2%}"]
        print_row(f"{160 * count * weight:,}", *cells)

    def balanced(self, name: str, weights: Sequence[int]) -> None:
        self.write_servers(weights)
        timed = [run_json(self.meter, self.servers, self.keys, 7, "balanced")]
        print_row(f"{len(weights):,}", name, f"{build_time(timed):.1f}",
                  f"{median(timed, 'lookup_ns'):.0f}")

    def nginx_bytes(self, count: int, weight: int, method: str) -> int:
        """Its anonymous memory once it has read the config. It listens nowhere."""
        servers = "".join(f"server {address(n)} weight={weight};\n" for n in range(count))
        paths = "".join(f"{kind}_temp_path .;"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}\n"
            f"http {{ access_log off; {paths} upstream ring {{ {method} {servers} }} }}")
        (self.folder / "pid").unlink(missing_ok=True)
        with subprocess.Popen(["nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]) \
                as nginx:
            try:
                wait_until((self.folder / "pid").exists, "nginx to start", timeout=60)
                status = Path(f"/proc/{nginx.pid}/status").read_text()
            finally:
                nginx.kill()
        return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) * 1024

    def memory(self, count: int, weight: int) -> None:
        stats = ring("stats", write_config(self.old, [weight] * count, ring="ketama"), "web")
        nginx = self.nginx_bytes(count, weight, "hash $uri consistent;") - \
            self.nginx_bytes(count, weight, "")
        print_row(f"{stats['points']:,}", *(f"{size:,} ({size / stats['points']:.1f})"
                                            for size in (stats["bytes"], nginx)))

    def quality(self, name: str, count: int, *options: str, **pool: object) -> None:
        """Removes, and doubles, one backend after another."""
        equal = [1] * count
        old = write_config(self.old, equal, **pool)
        stats = ring("stats", old, "web", *options)
        cells = [f"{stats['busiest']:.4f}", "" if options else f"{stats['bytes'] // count:,}"]
        for weight in (0, 2):
            ratios = []
            for n in range(min(CHANGES, count)):
                new = write_config(self.new, [*equal[:n], weight, *equal[n + 1:]], **pool)
                diff = ring("diff", old, new, "web", *options)
                ratios.append(diff["moved"] / diff["minimum"])
            cells.append(f"{statistics.mean(ratios):.2f} ({max(ratios):.2f})")
        print_row(name, f"{count:,}", *cells)


def report_speed(bench: Bench) -> None:
    peer = ["peer's build, ms", "peer's lookup, ns", "build speed-up", "lookup speed-up",
            "same answers"] if bench.peer else []
    print_head("Ketama rings", "points", "build, ms", "lookup, ns", *peer)
    for count, weight in SMALL_POOLS + KETAMA_POOLS:
        bench.ketama(count, weight)
    print_head("Balanced rings", "backends", "weights", "build, ms", "lookup, ns")
    for count in (100, 1000, 10_000, 60_000):
        bench.balanced("equal", [1] * count)
    draw = random.Random(1)
    bench.balanced("1 to 100", [draw.randint(1, 100) for _ in range(1000)])
    bench.balanced("1 to 65,535, log-uniform", [int(65535 ** draw.random()) for _ in range(1000)])
    bench.balanced("two of 65,535, the rest 1", [65535] * 2 + [1] * 998)


def report_quality(bench: Bench) -> None:
    print_head("Bytes of a ketama ring (and for each point)", "points", "ringlb", "nginx")
    for count, weight in KETAMA_POOLS:
        bench.memory(count, weight)
    print_head("Equal backends; moved ÷ minimum is the mean (and the worst)", "ring", "backends",
               "busiest ÷ fair", "bytes a backend", "one removed", "one doubled")
    for count in (10, 100, 1000):
        bench.quality("balanced", count)
    bench.quality("balanced, 16 points", 1000, points=16)
    bench.quality("ketama", 1000, ring="ketama")
    bench.quality("ketama, 16 points", 1000, ring="ketama", points=16)
    for count in (10, 100, 1000):
        bench.quality("slot table", count, "--slots")


def time_changes(kind: str, count: int) -> None:
    """From starting `ringlb backend weight` until a reader has the new ring mapped and checked."""
    backends = [f"127.1.{n // 250}.{n % 250 + 1}:80" for n in range(count)]
    times = []
    with Publisher() as publisher:
        publisher.start({
            "pools": [{"name": "web", "ring": kind, "health": "none", "backends": backends}],
            "services": [{"name": "www", "pool": "web", "publish": "web.ring"}]})
        reader = Ring.open(publisher.home / "web.ring")
        for backend in backends[:CHANGES]:
            with subprocess.Popen([publisher.binary, "backend", "weight", "web", backend, "2"],
                                  stdout=subprocess.DEVNULL, **publisher.as_user) as command:
                start = time.monotonic()
                while not reader.refresh() and not command.poll():
                    time.sleep(0.0001)
                times.append((time.monotonic() - start) * 1000)
        size = (publisher.home / "web.ring").stat().st_size
    print_row(kind, f"{count:,}", f"{statistics.median(times):.1f}", f"{max(times):.1f}",
              f"{size:,}")


def report_publishing() -> None:
    print_head("From a command to a reader of a published ring", "ring", "backends", "median, ms",
               "worst, ms", "file, bytes")
    for count in (1000, 5000):
        for kind in ("balanced", "ketama"):
            time_changes(kind, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meter", type=Path, required=True, help="tools/bench/rings.c, built")
    parser.add_argument("--peer", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.meter, options.peer)
        report_speed(bench)
        report_publishing()
        report_quality(bench)


if __name__ == "__main__":
    main()
