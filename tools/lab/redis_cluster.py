"""A real Redis Cluster for tests, benchmarks and the demo.

    with RedisCluster.on_loopback(primaries=3, replicas=1) as cluster:
        cluster.move_slot(12739, cluster.nodes[0])

$REDIS_SERVER selects another server binary, such as valkey-server.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis

SLOTS = 16384
BUS_OFFSET = 10000


def wait_until(condition: Callable[[], object], what: str, timeout: float = 20) -> None:
    """Polls until the condition holds. A server that is not up yet counts as not holding."""
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(redis.ConnectionError):
            if condition():
                return
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)


_candidate_ports = itertools.cycle(random.sample(range(12000, 22000), 10000))
# A port is claimed against other processes for the time until its server binds it.
_claims: collections.deque[socket.socket] = collections.deque(maxlen=200)


def free_port() -> int:
    """A loopback port that is free along with its bus port, both below the ephemeral range."""
    for port in itertools.islice(_candidate_ports, 1000):
        with socket.socket() as data, socket.socket() as bus, contextlib.suppress(OSError):
            claim = socket.socket(socket.AF_UNIX)
            claim.bind(f"\0ringlb-lab-port-{port}")
            data.bind(("127.0.0.1", port))
            bus.bind(("127.0.0.1", port + BUS_OFFSET))
            _claims.append(claim)
            return port
    raise OSError("no free port on loopback")


@dataclass(frozen=True)
class Place:
    """Where a server runs. `prefix` must exec its command, as nsenter does."""

    host: str
    port: int
    prefix: Sequence[str] = ()
    config: Sequence[str] = ()


class RedisServer:
    """One server. It is managed over a Unix socket, so it may be in any network namespace."""

    def __init__(self, place: Place, config: Sequence[str] = (), password: str | None = None,
                 server: str | None = None) -> None:
        self.host, self.port = place.host, place.port
        self.address = f"[{self.host}]:{self.port}" if ":" in self.host else \
            f"{self.host}:{self.port}"
        self._folder = tempfile.TemporaryDirectory(prefix="redis-")
        folder = Path(self._folder.name)
        lines = [f"bind {self.host}", f"port {self.port}", f"dir {folder}", 'save ""',
                 "unixsocket admin.sock", "logfile log", "protected-mode no"]
        if password:
            lines += [f'requirepass "{password}"', f'masterauth "{password}"']
        (folder / "redis.conf").write_text("\n".join([*lines, *config, *place.config, ""]))
        binary = server or os.environ.get("REDIS_SERVER") or "redis-server"
        self._command = [*place.prefix, binary, str(folder / "redis.conf")]
        self._client: Any = redis.Redis(unix_socket_path=str(folder / "admin.sock"),
                                        password=password, socket_timeout=20)
        self._client.response_callbacks.clear()
        self.start()

    def start(self) -> None:
        """Starts the server, or starts it again after kill() with its identity intact."""
        self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)

    def wait_ready(self) -> None:
        def answers() -> Any:
            if self.process.poll() is not None:
                log = Path(self._folder.name, "log")
                raise RuntimeError(f"{self.address} exited: {log.exists() and log.read_text()}")
            return self.call("PING")
        wait_until(answers, f"{self.address} to start")

    def call(self, *arguments: str | bytes | int) -> Any:
        """The reply as the server sent it: bytes, integers and lists."""
        return self._client.execute_command(*arguments)

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    @property
    def id(self) -> str:
        return str(self.call("CLUSTER", "MYID").decode())

    @property
    def is_primary(self) -> bool:
        return bool(self.call("ROLE")[0] == b"master")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._client.connection_pool.disconnect()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        self._folder.cleanup()


class RedisCluster:
    """The first `primaries` places share the slots evenly; the rest replicate them in turn."""

    def __init__(self, places: Sequence[Place], primaries: int | None = None,
                 config: Sequence[str] = (), password: str | None = None,
                 server: str | None = None, node_timeout_ms: int = 2000) -> None:
        self.password = password
        self.nodes: list[RedisServer] = []
        self._by_id: dict[str, RedisServer] = {}
        self._server = server
        self._config = ["cluster-enabled yes", f"cluster-node-timeout {node_timeout_ms}",
                        "cluster-require-full-coverage no", "cluster-allow-replica-migration no",
                        "cluster-replica-validity-factor 0", "repl-diskless-sync-delay 0",
                        "repl-ping-replica-period 1", *config]
        try:
            for place in places:
                self._start(place)
            self._form(primaries or len(places))
        except BaseException:
            self.close()
            raise

    @classmethod
    def on_loopback(cls, primaries: int = 3, replicas: int = 0, **options: Any) -> RedisCluster:
        """`replicas` is the number for each primary."""
        places = [Place("127.0.0.1", free_port()) for _ in range(primaries * (1 + replicas))]
        return cls(places, primaries, **options)

    def __enter__(self) -> RedisCluster:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for node in self.nodes:
            node.close()

    def _start(self, place: Place, config: Sequence[str] = ()) -> RedisServer:
        # Peers learn a node's address from its connections, so it must use its own.
        own = [*self._config, f"bind-source-addr {place.host}", *config]
        self.nodes.append(RedisServer(place, own, self.password, self._server))
        return self.nodes[-1]

    def _form(self, primaries: int) -> None:
        for index, node in enumerate(self.nodes):
            node.wait_ready()
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < primaries:
                node.call("CLUSTER", "ADDSLOTSRANGE", index * SLOTS // primaries,
                          (index + 1) * SLOTS // primaries - 1)
            self._introduce(node, self.nodes[:index])
        self.wait_agreed()
        for index, node in enumerate(self.nodes[primaries:]):
            node.call("CLUSTER", "REPLICATE", self.nodes[index % primaries].id)
        self.wait_replicated()

    def _introduce(self, node: RedisServer, others: Sequence[RedisServer]) -> None:
        self._by_id[node.id] = node
        for other in others:
            other.call("CLUSTER", "MEET", node.host, node.port)

    def add_node(self, place: Place, config: Sequence[str] = ()) -> RedisServer:
        """Joins a primary that has no slots."""
        node = self._start(place, config)
        node.wait_ready()
        self._introduce(node, self.live[:-1])
        self.wait_agreed()
        return node

    @property
    def seeds(self) -> list[str]:
        return [node.address for node in self.nodes]

    @property
    def live(self) -> list[RedisServer]:
        return [node for node in self.nodes if node.alive]

    @property
    def primaries(self) -> list[RedisServer]:
        return [node for node in self.live if node.is_primary]

    def _at(self, host: bytes, port: int | bytes) -> RedisServer:
        return next(n for n in self.nodes if (n.host, n.port) == (host.decode(), int(port)))

    @staticmethod
    def _view(node: RedisServer) -> list[tuple[bytes, bytes | None, list[bytes]]]:
        """Each node's id, its epoch if it is a primary, and its slots."""
        rows = [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]
        return sorted((row[0], row[6] if b"master" in row[2] else None,
                       [span for span in row[8:] if b"[" not in span]) for row in rows)

    def wait_agreed(self) -> None:
        """Until every live node is up and has the same view of roles and slots."""
        def agreed() -> bool:
            views = [self._view(node) for node in self.live]
            return all(view == views[0] and len(view) == len(self.nodes) for view in views) and \
                all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self.live)
        wait_until(agreed, "the cluster to agree")

    def wait_replicated(self) -> None:
        """Until every live replica could take over."""
        for node in self.live:
            wait_until(lambda: node.is_primary or node.call("ROLE")[3] == b"connected",
                       f"{node.address} to replicate")
        self.wait_agreed()

    def slot(self, key: str | bytes) -> int:
        return int(self.live[0].call("CLUSTER", "KEYSLOT", key))

    def owner(self, slot: int) -> RedisServer:
        """The owner in the first live node's view."""
        for line in self.live[0].call("CLUSTER", "NODES").splitlines():
            row = line.split()
            spans = [span.split(b"-") for span in row[8:] if b"[" not in span]
            if any(int(span[0]) <= slot <= int(span[-1]) for span in spans):
                return self._by_id[row[0].decode()]
        raise LookupError(f"slot {slot} has no owner")

    def replica_of(self, primary: RedisServer) -> RedisServer:
        return next(node for node in self.live
                    if not node.is_primary and self._at(*node.call("ROLE")[1:3]) is primary)

    def failover(self, primary: RedisServer) -> RedisServer:
        """A coordinated failover, which loses no write. Returns the new primary."""
        replica = self.replica_of(primary)
        replica.call("CLUSTER", "FAILOVER")
        wait_until(lambda: replica.is_primary, f"{replica.address} to take over")
        self.wait_agreed()
        return replica

    def kill(self, primary: RedisServer) -> RedisServer:
        """Kills a primary and waits for the election. Returns the new primary."""
        replica = self.replica_of(primary)
        primary.kill()
        wait_until(lambda: replica.is_primary, f"{replica.address} to be elected")
        self.wait_agreed()
        return replica

    def begin_move(self, slot: int, target: RedisServer) -> RedisServer:
        """Marks the slot as migrating, and returns its source."""
        source = self.owner(slot)
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        return source

    def move_keys(self, source: RedisServer, target: RedisServer,
                  keys: Sequence[str | bytes]) -> None:
        auth = ["AUTH", self.password] if self.password else []
        source.call("MIGRATE", target.host, target.port, "", 0, 5000, *auth, "KEYS", *keys)

    def finish_move(self, slot: int, source: RedisServer, target: RedisServer,
                    batch: int = 100) -> None:
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, batch):
            self.move_keys(source, target, keys)
        for node in dict.fromkeys([target, source, *self.primaries]):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
        # A second move that starts before the new epoch has spread can split the nodes' views.
        self.wait_agreed()

    def move_slot(self, slot: int, target: RedisServer, batch: int = 100) -> None:
        """Moves a slot and its keys, as `redis-cli --cluster reshard` does."""
        if self.owner(slot) is not target:
            self.finish_move(slot, self.begin_move(slot, target), target, batch)
