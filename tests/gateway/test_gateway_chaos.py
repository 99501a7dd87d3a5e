"""Clients that do anything and leave at any moment, on a cluster in trouble, leave nothing behind.

CHAOS_ROUNDS=N runs it for longer, which is worth doing with a sanitized binary.
"""

import contextlib
import os
import random
import socket
import threading
import time

import pytest
from gateway_support import other_than, slot_of

from lab.gateway import encode
from lab.redis_cluster import wait_until

COMMANDS = [
    "GET K", "SET K V", "MGET K K K K", "MSET K V K V", "DEL K K", "RENAME {a}1 {a}2", "MULTI",
    "EXEC", "EXEC", "DISCARD", "WATCH K", "UNWATCH", "BLPOP K 0.02", "RPUSH K V", "SUBSCRIBE K K",
    "PSUBSCRIBE *", "SSUBSCRIBE K", "UNSUBSCRIBE", "UNSUBSCRIBE K", "PUNSUBSCRIBE", "SUNSUBSCRIBE",
    "SUNSUBSCRIBE K", "PUBLISH K V", "SPUBLISH K V", "HELLO 3", "HELLO 3", "HELLO 2", "RESET",
    "AUTH default K", "AUTH nobody K", "HELLO 3 AUTH default K SETNAME K", "INFO", "SCAN 1",
    "KEYS *", "RANDOMKEY", "TIME", "nonsense V", "CLIENT INFO", "ECHO V", "EVAL return(1) 1 K",
    "EVALSHA 930269f31393d0be681588b6ab08dccee7d6bb67 1 K", "SCRIPT LOAD return(1)", "SCRIPT FLUSH",
    "SUBSCRIBE __keyevent@0__:set", "SCRIPT KILL", "SUNION K K K", "SDIFF K K", "CLIENT LIST",
    "MSETEX 2 K V K V EX 9", "RINGLB HOT"]
VALUES = [b"v"] * 100 + [b"v" * 200] * 20 + [b"v" * 40000] * 4 + [b"v" * 1100000]


def random_command(rng):
    words = {"K": lambda: f"{{{rng.choice('abc')}}}{rng.randrange(3)}",
             "V": lambda: rng.choice(VALUES)}
    return encode(*[words[w]() if w in words else w for w in rng.choice(COMMANDS).split()])


def misbehave(port, seed, stop):
    rng = random.Random(seed)
    while not stop.is_set():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as peer:
            peer.settimeout(0.03)
            for _ in range(rng.randrange(30)):
                peer.sendall(b"".join(random_command(rng) for _ in range(rng.randint(1, 6))))
                if rng.random() < 0.8:
                    peer.recv(1 << 20)


def make_trouble(cluster, rng):
    for tag in "abcabc":
        slot = slot_of(tag)
        cluster.move_slot(slot, other_than(cluster, cluster.owner(slot)), batch=1)
        rng.choice(cluster.nodes).call("CLIENT", "KILL", "TYPE", rng.choice(["normal", "pubsub"]))
        time.sleep(0.1)
    node = rng.choice(cluster.nodes)
    node.freeze()
    time.sleep(0.6)
    node.thaw()


@pytest.mark.parametrize("replicas, options", [
    (0, ""),
    pytest.param(1, "--split-transactions --miss-on-error --read-from any", marks=pytest.mark.long),
])
def test_the_gateway_survives_and_frees_everything(make_cluster, serve, replicas, options):
    cluster = make_cluster(3, replicas, config=["notify-keyspace-events KEA"])
    gateway = serve(cluster, "--threads", "2", "--timeout", "300ms", *options.split())
    stop, rng = threading.Event(), random.Random(1)
    threads = [threading.Thread(target=misbehave, args=(gateway.port, n, stop)) for n in range(12)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(int(os.environ.get("CHAOS_ROUNDS", 1))):
            make_trouble(cluster, rng)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    wait_until(lambda: gateway.metrics()["clients"] == 0, "the clients to go")
    # Asking the nodes about replication takes a read buffer, and a block for each question.
    kept = 70000 * 2 * replicas
    wait_until(lambda: gateway.metrics()["buffer_bytes"] <= kept, "the memory to return")
    assert gateway.metrics()["commands_total"] > 100 and gateway.metrics()["node_failures_total"]
    with contextlib.closing(gateway.connect()) as client:
        batch = [("MSET", "x", 1, "y", 2), ("MGET", "y", "x")]
        wait_until(lambda: client.pipeline(batch) == ["OK", [b"2", b"1"]], "a batch to work")
