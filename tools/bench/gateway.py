"""A proxy's CPU for each request, with throughput and p99: the gateway, predixy and twemproxy.

Each proxy has one thread, and shares the machine with redis-benchmark and three nodes. twemproxy
cannot follow a cluster, so it gets three standalone servers. Figures are medians over alternating
rounds. Do not run it at real-time priority: redis-benchmark spins, and would starve the nodes.
"""

import argparse
import contextlib
import csv
import os
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from lab.gateway import Connection, Gateway, encode
from lab.gateway_demo import print_drive_times, print_hot_node
from lab.process import cpu_seconds
from lab.redis_cluster import Place, RedisCluster, RedisServer, free_port, wait_until

KEYSPACE = 10_000
KEY = "key:__rand_int__"
TAGS = ["{a}", "{b}", "{c}"]  # one on each node of the cluster
VALUE = "v" * 16
MEGABYTE = 1_000_000
LONGEST_RUN = 1.5  # seconds; a slow or busy machine gets fewer requests


@dataclass(frozen=True)
class Load:
    name: str
    command: list[str]
    requests: int
    target: float | None = None  # times less CPU than predixy
    pipeline: int = 1
    clients: int = 50
    keyspace: int = KEYSPACE
    last_argument: bytes = b""


LOADS = [
    Load("mget-100", ["MGET", *[KEY] * 100], 6000, target=3),
    Load("mget-100-tagged", ["MGET", *[TAGS[n % 3] + KEY for n in range(100)]], 6000, target=3),
    Load("get-pipelined", ["GET", KEY], 640_000, target=2.5, pipeline=32),
    Load("get", ["GET", KEY], 50_000, target=1.5),
    Load("mset-100", ["MSET", *[KEY, VALUE] * 100], 6000, target=3),
    Load("set-1mb", ["SET", "big:__rand_int__"], 500, keyspace=30, last_argument=b"x" * MEGABYTE),
    Load("get-1mb", ["GET", "big:__rand_int__"], 500, keyspace=30),
    Load("mget-10000", ["MGET", *[KEY] * 10_000], 100, target=3, clients=4),
]


@dataclass(frozen=True)
class Proxy:
    name: str
    pid: int
    port: int
    behind: int | None = None  # a process that it passes everything to, whose CPU counts too
    tls: ssl.SSLContext | None = None

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid) + (cpu_seconds(self.behind) if self.behind else 0)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bench(contextlib.ExitStack):
    def __init__(self, pin: bool) -> None:
        super().__init__()
        *others, own = sorted(os.sched_getaffinity(0))
        self.pin = ["taskset", "-c", str(own)] if pin else []
        if pin and others:
            os.sched_setaffinity(0, others)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def start_peer(self, name: str, port: int, *command: str | Path) -> Proxy:
        process = self.enter_context(subprocess.Popen(
            [*self.pin, *command], stdout=subprocess.DEVNULL, cwd=self.folder))
        self.callback(process.kill)
        wait_until(lambda: listens(port), f"{name} to start")
        return Proxy(name, process.pid, port)

    def start_predixy(self, binary: Path, cluster: RedisCluster) -> Proxy:
        port, config = free_port(), self.folder / "predixy.conf"
        config.write_text("\n".join([
            f"Bind 127.0.0.1:{port}", "WorkerThreads 1", "ClusterServerPool {", "Servers {",
            *[f"+ {seed}" for seed in cluster.seeds], "}", "}", ""]))
        return self.start_peer("predixy", port, binary.resolve(), config)

    def start_twemproxy(self) -> Proxy:
        servers = [self.enter_context(contextlib.closing(RedisServer(Place("127.0.0.1", port))))
                   for port in (free_port(), free_port(), free_port())]
        for server in servers:
            server.wait_ready()
        port, config = free_port(), self.folder / "twemproxy.yml"
        config.write_text("\n".join([
            "pool:", f"  listen: 127.0.0.1:{port}", "  redis: true", '  hash_tag: "{}"',
            "  distribution: modula", "  servers:",
            *[f"   - {server.address}:1" for server in servers], ""]))
        return self.start_peer("twemproxy", port, "/usr/sbin/nutcracker", "-c", config, "-o", "log",
                               "-a", "127.0.0.1", "-s", str(free_port()))


def fill(proxy: Proxy) -> None:
    keys = [f"{tag}key:{n:012}" for tag in ["", *TAGS] for n in range(KEYSPACE)]
    with contextlib.closing(Connection(proxy.port, tls=proxy.tls)) as client:
        wait_until(lambda: client("SET", "big:", "") == "OK", f"{proxy.name} to find its nodes")
        client.pipeline([("SET", key, VALUE) for key in keys])
        client.pipeline([("SET", f"big:{n:012}", b"x" * MEGABYTE) for n in range(30)])
        if client("MGET", *keys[::97]) != [VALUE.encode()] * len(keys[::97]):
            raise RuntimeError(f"{proxy.name} returns wrong values")


def run_once(proxy: Proxy, load: Load) -> tuple[float, float, float]:
    """Microseconds of CPU a request, requests a second, and p99 in milliseconds."""
    options = {"-p": proxy.port, "-n": load.requests, "-c": load.clients, "-P": load.pipeline,
               "-r": load.keyspace}
    before = proxy.cpu_seconds()
    output = subprocess.run(
        ["redis-benchmark", "--csv", *[str(word) for pair in options.items() for word in pair],
         *(["--tls", "--insecure"] if proxy.tls else []),
         *(["-x"] if load.last_argument else []), *load.command],
        input=load.last_argument, capture_output=True, check=True, timeout=120).stdout
    used = proxy.cpu_seconds() - before
    row = next(csv.DictReader(output.decode().splitlines()))
    return used / load.requests * 1e6, float(row["rps"]), float(row["p99_latency_ms"])


def fit_to_machine(proxy: Proxy, load: Load) -> Load:
    """Finds the rate by a short run, which also warms the proxy up."""
    under_way = load.clients * load.pipeline

    def cut_to(requests: float) -> Load:
        return replace(load, requests=max(int(requests) // under_way, 2) * under_way)

    rate = run_once(proxy, cut_to(load.requests / 10))[1]
    return cut_to(min(load.requests, max(rate * LONGEST_RUN, load.requests / 10)))


def run_net(proxy: Proxy, load: Load) -> tuple[float, float, float]:
    """Leaves out the CPU of the clients' TLS handshakes, which would rival that of a short run."""
    cpu, rate, p99 = run_once(proxy, load)
    if proxy.tls:
        pings = Load("handshakes", ["PING"], load.clients, clients=load.clients)
        cpu -= run_once(proxy, pings)[0] * load.clients / load.requests
    return cpu, rate, p99


def print_heading() -> None:
    print(f"{'load':17}{'proxy':10}{'CPU µs':>10}{'requests/s':>12}{'p99 ms':>9}  CPU ÷ ringlb's")


def compare(proxies: list[Proxy], load: Load, rounds: int) -> None:
    loads = [fit_to_machine(proxy, load) for proxy in proxies]
    runs = [list(map(run_net, proxies, loads)) for _ in range(rounds)]
    for index, proxy in enumerate(proxies):
        cpu, rate, p99 = map(statistics.median, zip(*(run[index] for run in runs)))
        ratio = statistics.median(run[index][0] / run[0][0] for run in runs)
        verdict = f"{ratio:6.2f}×" if index else ""
        if proxy.name == "predixy" and load.target:
            verdict += f"  target {load.target}×: {'met' if ratio >= load.target else 'MISSED'}"
        print(f"{'' if index else load.name:17}{proxy.name:10}{cpu:10.2f}{rate:12,.0f}{p99:9.2f}"
              f"  {verdict}", flush=True)


def batch_with_expiry(number: int, transaction: bool) -> tuple[bytes, bytes]:
    """An MSET of 100 keys and an EXPIRE for each, and the replies, as they are on the wire."""
    keys = [f"key:{(number * 100 + n) % KEYSPACE:012}" for n in range(100)]
    commands = encode("MSET", *[word for key in keys for word in (key, VALUE)]) + b"".join(
        encode("EXPIRE", key, 86400) for key in keys)
    replies = b"+OK\r\n" + b":1\r\n" * 100
    if transaction:
        return (encode("MULTI") + commands + encode("EXEC"),
                b"+OK\r\n" + b"+QUEUED\r\n" * 101 + b"*101\r\n" + replies)
    return commands, replies


def write_batches(cluster: RedisCluster, gateway: Gateway, transaction: bool) -> list[float]:
    """Microseconds for a batch: of the gateway's CPU, of the nodes', and of time."""
    batches, turns = [batch_with_expiry(n, transaction) for n in range(20)], 150

    def clocks() -> list[float]:
        return [cpu_seconds(gateway.process.pid),
                sum(cpu_seconds(node.process.pid) for node in cluster.nodes), time.monotonic()]

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(gateway.connect())) for _ in batches]
        before = clocks()
        for _turn in range(turns):
            for client, (commands, _) in zip(clients, batches):
                client.socket.sendall(commands)
            if any(client.file.read(len(replies)) != replies
                   for client, (_, replies) in zip(clients, batches)):
                raise RuntimeError("a batch got wrong replies")
    return [(end - start) / turns / len(batches) * 1e6 for start, end in zip(before, clocks())]


def compare_transaction(cluster: RedisCluster, gateway: Gateway, rounds: int) -> None:
    runs = [[write_batches(cluster, gateway, transaction) for transaction in (False, True)]
            for _ in range(rounds)]
    print(f"{'MSET and 100 EXPIREs, µs':28}{'gateway CPU':>12}{'nodes CPU':>12}{'time':>12}")
    for index, name in enumerate(["pipelined", "as a split transaction"]):
        figures = map(statistics.median, zip(*(run[index] for run in runs)))
        print(f"{name:28}" + "".join(f"{figure:12.1f}" for figure in figures))
    ratios = [statistics.median(split[n] / plain[n] for plain, split in runs) for n in range(3)]
    print(f"{'ratio':28}" + "".join(f"{ratio:11.2f}×" for ratio in ratios) +
          f"  target 1.2× for the gateway: {'met' if ratios[0] <= 1.2 else 'MISSED'}", flush=True)


def main() -> None:
    names = [*(load.name for load in LOADS), "transaction", "drive-times", "hot-node"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--predixy", type=Path, help="predixy's binary")
    parser.add_argument("--pin", action="store_true", help="give the proxies a CPU of their own")
    parser.add_argument("--plain-calls", action="store_true",
                        help="add a gateway that does without io_uring")
    parser.add_argument("--targets", action="store_true", help="only the loads that have one")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=", ".join(names))
    options = parser.parse_args()
    chosen = options.loads or ([load.name for load in LOADS if load.target] if options.targets
                               else names)
    if unknown := set(chosen) - set(names):
        parser.error(f"no load is called {', '.join(unknown)}; choose from {', '.join(names)}")
    csv.field_size_limit(10 * MEGABYTE)
    with Bench(options.pin) as bench:
        cluster = bench.enter_context(RedisCluster.on_loopback(3, node_timeout_ms=60000))
        gateway = bench.enter_context(Gateway(cluster.seeds, prefix=bench.pin))
        proxies = [Proxy("ringlb", gateway.process.pid, gateway.port),
                   *([bench.start_predixy(options.predixy, cluster)] if options.predixy else []),
                   bench.start_twemproxy()]
        if options.plain_calls:
            plain = bench.enter_context(Gateway(cluster.seeds, "--no-io-uring", prefix=bench.pin))
            proxies.append(Proxy("plain", plain.process.pid, plain.port))
        for proxy in proxies:
            fill(proxy)
        print_heading()
        for load in LOADS:
            if load.name in chosen:
                compare(proxies, load, options.rounds)
        if "transaction" in chosen:
            with Gateway(cluster.seeds, "--split-transactions", prefix=bench.pin) as splitting:
                compare_transaction(cluster, splitting, options.rounds)
        if "drive-times" in chosen:
            print_drive_times(cluster, gateway)
    if "hot-node" in chosen:
        print_hot_node()


if __name__ == "__main__":
    main()
