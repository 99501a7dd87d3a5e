"""The nginx module beside nginx's own `hash ... consistent`: the worker's whole CPU for a request,
in alternating rounds, and how long a change of 1,000 backends takes to reach the workers.

Both keep every backend connection alive. One more nginx answers for all the backends' addresses.
"""

import argparse
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bench.table import print_head, print_row
from lab import Balancer, Lab, wait_until
from lab.host import HttpConnection
from lab.nginx import KEEP_ALIVE, RINGS, Nginx, built_module
from lab.process import cpu_seconds

CPU_TARGETS = {10: 1.0, 1000: 0.5, 5000: 0.25}  # of stock nginx's, by the number of backends
CHANGE_TARGET_MS = 20
CHANGE_BACKENDS = 1000
CLIENTS = 32
CONNECTIONS = 19000
RING = f"{RINGS}/web.ring"
FOREVER = "keepalive_requests 1000000000; keepalive_timeout 1h;"
BACKENDS = f'server {{ listen 9000 backlog=4096; {FOREVER} return 200 "$server_addr:9000"; }}'
URLS = 'request = function() return wrk.format(nil, "/objects/" .. math.random(1000000)) end'


def addresses(count: int) -> list[str]:
    return sorted(f"127.1.{n // 250}.{n % 250 + 1}:9000" for n in range(count))


def config(backends: Sequence[str], ring: str = "ketama") -> dict[str, Any]:
    return {"pools": [{"name": "web", "ring": ring, "health": "none", "backends": backends}],
            "services": [{"name": "web", "pool": "web", "publish": RING}]}


def stock(backends: Sequence[str]) -> str:
    servers = "".join(f"server {address};\n" for address in backends)
    return f"hash $request_uri consistent; {servers} keepalive {2 * len(backends) + 10 * CLIENTS};"


def front(upstream: str, port: int) -> str:
    return f"""upstream web {{ {upstream} {FOREVER} }}
        server {{ listen {port} reuseport; {FOREVER}
                  location / {{ proxy_pass http://web; {KEEP_ALIVE} }}
                  location = /worker {{ return 200 $pid; }} }}"""


@contextlib.contextmanager
def router(backends: Sequence[str], ring: str = "ketama") -> Iterator[Balancer]:
    with Lab() as lab:
        host = Balancer(lab, "router")
        Nginx(host, "backends", BACKENDS, connections=CONNECTIONS).start()
        host.start(config(backends, ring))
        yield host


def microseconds_a_request(nginx: Nginx, port: int, seconds: int) -> float:
    script = nginx.host.directory / "urls.lua"
    script.write_text(URLS)
    worker, = nginx.workers()
    before = cpu_seconds(worker)
    report = nginx.host.run("wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "-s", script,
                            f"http://127.0.0.1:{port}", timeout=seconds + 30).stdout
    count = re.search(r"(\d+) requests in", report)
    if not count or "Non-2xx" in report or "Socket errors" in report or nginx.log():
        sys.exit(f"Requests failed:\n{report}{nginx.log()[:2000]}")
    return (cpu_seconds(worker) - before) * 1e6 / int(count[1])


def compare_cpu(count: int, rounds: int, seconds: int) -> None:
    backends = addresses(count)
    upstreams = [stock(backends), f"ringlb {RING} $request_uri;"]
    with router(backends) as host:
        fronts = {port: Nginx(host, f"front{port}", front(upstream, port), built_module(),
                              connections=CONNECTIONS).start()
                  for port, upstream in enumerate(upstreams, 8000)}
        # The first round opens the connections.
        results = [[microseconds_a_request(nginx, port, seconds) for port, nginx in fronts.items()]
                   for _ in range(rounds + 1)][1:]
    theirs, ours = (statistics.median(column) for column in zip(*results))
    ratios = sorted(b / a for a, b in results)
    print_row(f"{count:,}", f"{ours:.1f} µs", f"{theirs:.1f} µs",
              f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
              CPU_TARGETS.get(count, ""))


def milliseconds_until(change: Callable[[], object], done: Callable[[], bool]) -> float:
    start = time.perf_counter()
    change()
    while not done():
        if time.perf_counter() - start > 30:
            sys.exit("A change did not reach the workers.")
        time.sleep(0.0002)
    return (time.perf_counter() - start) * 1000


def connect_to_each_worker(nginx: Nginx, port: int) -> list[HttpConnection]:
    found: dict[str, HttpConnection] = {}

    def all_found() -> bool:
        connection = nginx.host.http("127.0.0.1", port)
        nginx.host.lab.cleanup.callback(connection.close)
        found[connection.get("/worker")] = connection
        return len(found) == nginx.worker_count
    wait_until(all_found, "a connection to each worker")
    return list(found.values())


def time_command(ring: str, verb: str, rounds: int) -> list[float]:
    """From starting `ringlb backend VERB` until both workers send a key to another backend."""
    with router(addresses(CHANGE_BACKENDS), ring) as host:
        nginx = Nginx(host, "front", front(f"ringlb {RING} $request_uri;", 8000), built_module(),
                      workers=2).start()
        workers = connect_to_each_worker(nginx, 8000)

        def one_change() -> float:
            owner = workers[0].get()
            with contextlib.ExitStack() as commands:
                taken = milliseconds_until(
                    lambda: commands.enter_context(subprocess.Popen(
                        [host.binary, "backend", verb, "web", owner], stdout=subprocess.DEVNULL,
                        env={**os.environ, **host.environment})),
                    lambda: all(worker.get() != owner for worker in workers))
            return taken
        return [one_change() for _ in range(rounds)]


def time_reload(rounds: int) -> list[float]:
    """From SIGHUP until a new connection's key goes to another backend."""
    backends = addresses(CHANGE_BACKENDS)
    with router(backends) as host:
        nginx = Nginx(host, "front", front(stock(backends), 8000), workers=2).start()

        def one_change() -> float:
            owner, old = host.get("127.0.0.1", port=8000), frozenset(nginx.workers())
            backends.remove(owner)
            nginx.write(front(stock(backends), 8000))
            taken = milliseconds_until(lambda: nginx.master.signal(signal.SIGHUP),
                                       lambda: host.get("127.0.0.1", port=8000) != owner)
            nginx.wait_for_workers(other_than=old)
            return taken
        return [one_change() for _ in range(rounds)]


def compare_changes(rounds: int) -> None:
    print_head(f"Until a change of {CHANGE_BACKENDS:,} backends reaches the workers; the target is "
               f"{CHANGE_TARGET_MS} ms", "change", "median", "slowest")
    changes = {f"`backend {verb}`, `{ring}`": time_command(ring, verb, rounds)
               for ring in ("balanced", "ketama") for verb in ("drain", "remove")}
    for name, times in {**changes, "stock nginx, a reload": time_reload(rounds)}.items():
        print_row(name, f"{statistics.median(times):.1f} ms", f"{max(times):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", type=int, nargs="*", default=list(CPU_TARGETS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=2, help="of each round")
    options = parser.parse_args()
    print_head("The worker's CPU for a request", "backends", "`ringlb`", "`hash ... consistent`",
               "ratio", "target")
    for count in options.backends:
        compare_cpu(count, options.rounds, options.seconds)
    compare_changes(options.rounds)


if __name__ == "__main__":
    main()
