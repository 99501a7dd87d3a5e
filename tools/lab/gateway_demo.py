"""Replays docs/examples/drive-times.txt through the gateway, and straight at the nodes."""

import contextlib
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from redis.crc import key_slot

from lab.gateway import Connection, Gateway, encode
from lab.machine import ROOT
from lab.redis_cluster import RedisCluster, RedisServer, wait_until

Batch = list[bytes]
# Writes that go out together, and how many replies each gets. Steps follow one another.
Step = list[tuple[Connection, bytes, int]]


@dataclass(frozen=True)
class Way:
    name: str
    round_trips: float  # that the client waits for, in each batch
    microseconds: float  # for each batch


def read_batches() -> list[Batch]:
    text = (ROOT / "docs" / "examples" / "drive-times.txt").read_bytes()
    return [line.split() for line in text.splitlines()]


def by_slot(batch: Batch) -> dict[int, Batch]:
    groups: dict[int, Batch] = {}
    for key in batch:
        groups.setdefault(key_slot(key), []).append(key)
    return groups


def replay(steps: list[Step]) -> list[Any]:
    values = []
    for step in steps:
        for connection, wire, _ in step:
            connection.socket.sendall(wire)
        for connection, _, replies in step:
            for _ in range(replies):
                values += connection.read()
    return values


def compare_drive_times(cluster: RedisCluster, gateway: Gateway, rounds: int = 5) -> list[Way]:
    """Commands are prepared beforehand, so the cluster client's hashing is not held against it."""
    batches = read_batches()
    with contextlib.ExitStack() as stack:
        front = stack.enter_context(contextlib.closing(gateway.connect()))
        nodes = {n.port: stack.enter_context(contextlib.closing(Connection(n.port, n.host)))
                 for n in cluster.primaries}
        owners = {slot: nodes[owner[1]]
                  for first, last, owner, *_ in cluster.live[0].call("CLUSTER", "SLOTS")
                  for slot in range(first, last + 1)}
        front.pipeline([("SET", key, key[-9:]) for batch in batches for key in batch])

        def one_by_one(batch: Batch) -> list[Step]:
            return [[(owners[slot], encode("MGET", *keys), 1)]
                    for slot, keys in by_slot(batch).items()]

        def pipelined(batch: Batch) -> list[Step]:
            wires: dict[Connection, list[bytes]] = {}
            for [(node, wire, _)] in one_by_one(batch):
                wires.setdefault(node, []).append(wire)
            return [[(node, b"".join(parts), len(parts)) for node, parts in wires.items()]]

        ways = measure(batches, rounds, {
            "cluster client, one MGET per slot": one_by_one,
            "the same, pipelined to all nodes": pipelined,
            "one MGET through the gateway": lambda batch: [[(front, encode("MGET", *batch), 1)]]})
    return ways


def measure(batches: list[Batch], rounds: int,
            planners: dict[str, Callable[[Batch], list[Step]]]) -> list[Way]:
    expected = sorted(key[-9:] for batch in batches for key in batch)
    plans = {name: [step for batch in batches for step in plan(batch)]
             for name, plan in planners.items()}
    seconds: dict[str, list[float]] = {name: [] for name in plans}
    for _ in range(rounds):
        for name, steps in plans.items():
            start = time.perf_counter()
            values = replay(steps)
            seconds[name].append(time.perf_counter() - start)
            if sorted(values) != expected:
                raise RuntimeError(f"wrong values from: {name}")
    return [Way(name, len(steps) / len(batches),
                statistics.median(seconds[name]) / len(batches) * 1e6)
            for name, steps in plans.items()]


def print_drive_times(cluster: RedisCluster, gateway: Gateway, rounds: int = 5) -> None:
    print(f"{'A batch of drive times, on three nodes':40}{'round trips':>12}{'time':>10}")
    for way in compare_drive_times(cluster, gateway, rounds):
        print(f"{way.name:40}{way.round_trips:12.1f}{way.microseconds:7.0f} µs")


def keys_served(node: RedisServer) -> int:
    counts = re.findall(rb"keyspace_(?:hits|misses):(\d+)", node.call("INFO", "stats"))
    return sum(map(int, counts))


def compare_hot_node(cluster: RedisCluster, rounds: int = 5) -> list[float]:
    """The busiest node's share of the keys read, by the nodes' own counts, when the keys are tagged
    by origin: with --read-from primary, and then any."""
    batches = [[b"{%b}:%b" % tuple(key.split(b":", 1)) for key in batch]
               for batch in read_batches()]
    replicas = len(cluster.nodes) - len(cluster.primaries)
    shares = []
    for role, readable in ("primary", 0), ("any", replicas):
        with Gateway(cluster.seeds, "--read-from", role) as gateway, \
                contextlib.closing(gateway.connect()) as client:
            wait_until(lambda: gateway.metrics()["readable_replicas"] == readable, "the replicas")
            if role == "primary":
                client.pipeline([("SET", key, 1) for batch in batches for key in batch])
            before = [keys_served(node) for node in cluster.nodes]
            for _ in range(rounds):
                client.pipeline([("MGET", *batch) for batch in batches])
            served = [keys_served(node) - count for node, count in zip(cluster.nodes, before)]
            shares.append(max(served) / sum(served))
    return shares


def print_hot_node() -> None:
    print(f"{'Drive times by origin, on six shards':40}{'busiest node':>14}{'--read-from any':>18}")
    for replicas in 1, 2:
        with RedisCluster.on_loopback(6, replicas, node_timeout_ms=8000) as cluster:
            before, after = compare_hot_node(cluster)
        print(f"{f'replicas of each: {replicas}':40}{before:14.1%}{after:18.1%}", flush=True)


def show_drive_times() -> None:
    """Starts a cluster and a gateway on loopback, and prints the comparison. It needs no root."""
    with RedisCluster.on_loopback(3) as cluster, Gateway(cluster.seeds) as gateway:
        print_drive_times(cluster, gateway, rounds=1)


if __name__ == "__main__":
    show_drive_times()
