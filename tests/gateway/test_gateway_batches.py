"""Batches with an expiry, transactions over several slots, and reads that miss a failed shard."""

import subprocess

import pytest
import redis
from gateway_support import (PATIENT, blocked_clients, has_command, info_number, is_closed,
                             is_error, key_on, other_than, slot_of)

from lab.redis_cluster import wait_until

KEYS = [f"key{n}" for n in range(100)]
PAIRS = [word for key in KEYS for word in (key, f"of {key}")]
VALUES = [f"of {key}".encode() for key in KEYS]
PARTLY = "ERR the transaction was split, and may have run in some of its slots: "


def transact(client, *commands):
    return client.pipeline([("MULTI",), *commands, ("EXEC",)])[-1]


def test_msetex_is_split_wherever_the_server_has_it(client):
    reply = client("MSETEX", len(KEYS), *PAIRS, "EX", 1000)
    if has_command(client, "MSETEX"):
        assert reply == 1 and client("MGET", *KEYS) == VALUES
        assert all(900 < ttl <= 1000 for ttl in client.pipeline([("TTL", key) for key in KEYS]))
        for options in ["XX"], ["EX", 5, "XX"], ["NX", "KEEPTTL"]:
            assert is_error(client("MSETEX", 2, "key1", 0, "key2", 0, *options), "CROSSSLOT")
        assert client("MGET", *KEYS) == VALUES
    else:
        assert is_error(reply, "ERR unknown command")


def test_msetex_follows_keys_that_have_moved(cluster, splitting):
    """Valkey 9.1 would store them on the node that they have left."""
    slot, commands = slot_of("m"), [("MSETEX", 1, "m", 1), ("MSETEX", 1, "m", 2, "XX"),
                                    ("MSETEX", 2, "m", 3, "a", 3, "EX", 1000)]
    target = other_than(cluster, cluster.owner(slot))
    splitting("SET", "m", 0)
    source = cluster.begin_move(slot, target)
    cluster.move_keys(source, target, ["m"])
    try:
        replies = splitting.pipeline(commands) + [transact(splitting, c) for c in commands]
        assert source.call("CLUSTER", "COUNTKEYSINSLOT", slot) == 0
    finally:
        cluster.finish_move(slot, source, target)
    if has_command(splitting, "MSETEX"):
        assert replies == [1, 1, 1, [1], [1], [1]] and splitting("GET", "m") == b"3"
        for count in 3900, 3901:
            pairs = [word for n in range(count) for word in (f"{{m}}{n}", count)]
            assert splitting("MSETEX", count, *pairs, "PX", 99999) == 1
            assert splitting("MSETEX", count + 1, *pairs, "a", 1, "EX", 99) == 1
    else:
        assert all(map(is_error, replies))


def test_sets_in_one_slot_are_combined_by_their_node(cluster, client):
    client.pipeline([("SADD", key, 1, key) for key in ("{a}1", "{a}2")])
    owner = cluster.owner(slot_of("a"))
    owner.call("CONFIG", "RESETSTAT")
    assert client("SINTERCARD", 2, "{a}1", "{a}2") == 1
    assert info_number(owner, "commandstats", "cmdstat_sintercard") == 1


@pytest.mark.parametrize("sizes", [(3000, 17, 1000), (16, 2000, 33), (500, 0, 500), (0, 1, 1)])
def test_sets_of_very_different_sizes(client, sizes):
    sets = {key: {b"%d" % (n * step) * (n * step % 40) for n in range(size)}
            for key, step, size in zip("abc", (1, 2, 3), sizes)}
    client.pipeline([("SADD", key, *members) for key, members in sets.items() if members])
    a, b, c = sets.values()
    for command, wanted in ("SUNION", a | b | c), ("SINTER", a & b & c), ("SDIFF", a - b - c):
        assert sorted(client(command, *sets)) == sorted(wanted)
    assert client("SINTERCARD", 4, "a", "b", "c", "a") == len(a & b & c)


def test_sets_over_slots_are_sets_in_resp3(client):
    client("HELLO", 3), client("SADD", "a", 1)
    client.send("SUNION", "a", "b")
    assert client.file.readline() == b"~1\r\n"


@pytest.mark.parametrize("commands", [[("GET", "a"), ("GET", "b")], [("MSET", "a", 1, "b", 2)]])
def test_crossslot_in_a_transaction_names_the_option(client, commands):
    *_, refusal, aborted = client.pipeline([("MULTI",), *commands, ("EXEC",)])
    assert is_error(refusal, "CROSSSLOT") and "--split-transactions" in refusal
    assert is_error(aborted, "EXECABORT")


@pytest.fixture
def splitting(start_gateway, connect):
    return connect(start_gateway("--split-transactions"))


def test_a_pipeline_of_redis_py_with_its_defaults(cluster, start_gateway):
    for node in cluster.nodes:
        node.call("CONFIG", "RESETSTAT")
    with redis.Redis(port=start_gateway("--split-transactions").port) as library:
        pipe = library.pipeline().mset(dict(zip(KEYS, VALUES)))
        for key in KEYS:
            pipe.expire(key, 1000)
        assert pipe.mget(KEYS).execute() == [True] * 101 + [VALUES]
        assert all(library.ttl(key) > 900 for key in KEYS)
    # The login's first MULTI is tried out on two nodes.
    wait_until(lambda: sum(info_number(node, "commandstats", "cmdstat_exec")
                           for node in cluster.nodes) == len(set(map(slot_of, KEYS))) + 2,
               "one transaction for each slot")


def test_every_node_gets_its_transactions_before_any_answers(cluster, splitting, cleanup):
    keys = [key_on(cluster, node) for node in cluster.nodes]
    splitting.pipeline([("MULTI",), *[("INCR", key) for key in keys]])
    cluster.nodes[0].freeze()
    cleanup.callback(cluster.nodes[0].thaw)
    splitting.send("EXEC")
    wait_until(lambda: all(node.call("DBSIZE") for node in cluster.nodes[1:]), "the other nodes")
    cluster.nodes[0].thaw()
    assert splitting.read() == [1, 1, 1]


@pytest.mark.parametrize("bad", [
    "RENAME a b", "MSETNX a 1 b 2", "ZUNIONSTORE a 1 b", "XREAD STREAMS a b 0 0", "BLPOP a b 1",
    "BITOP AND a b", "GEORADIUS a 0 0 1 km STORE b", "GET", "nonsense"])
def test_a_command_that_cannot_run_stops_every_slot(splitting, bad):
    assert is_error(transact(splitting, ("MSET", *PAIRS), bad.split()), "EXECABORT")
    assert splitting("DBSIZE") == 0


def test_a_watched_transaction_is_never_split(splitting):
    replies = splitting.pipeline([("WATCH", "a"), ("MULTI",), ("SET", "b", 1), ("EXEC",)])
    assert is_error(replies[2], "CROSSSLOT") and "WATCH" in replies[2]
    assert is_error(replies[3], "EXECABORT") and splitting("DBSIZE") == 0


def test_execabort_is_only_for_a_transaction_that_ran_nowhere(cluster, splitting, cleanup):
    for node in cluster.nodes:
        node.call("CONFIG", "SET", "maxmemory", 1)
        cleanup.callback(node.call, "CONFIG", "SET", "maxmemory", 0)
    reply = transact(splitting, ("MSET", *PAIRS))
    assert is_error(reply, "EXECABORT") and "OOM" in reply and splitting("DBSIZE") == 0
    cluster.nodes[0].call("CONFIG", "SET", "maxmemory", 0)
    assert is_error(transact(splitting, ("MSET", *PAIRS)), PARTLY + "OOM")
    assert splitting("DBSIZE") == cluster.nodes[0].call("DBSIZE") > 0


def test_a_scripts_line_break_spoils_only_its_own_transaction(splitting):
    script = ("EVAL", '#!lua "x\\r\\n+OK"\n', 1, "key0")
    assert is_error(transact(splitting, ("MSET", *PAIRS), script), PARTLY)
    assert splitting("MGET", *KEYS) == VALUES


@pytest.mark.long
def test_a_large_transaction(splitting):
    keys = [f"key{n}" for n in range(20000)]
    pairs = [word for key in keys for word in (key, key * 9)]
    assert transact(splitting, ("MSET", *pairs), ("PING",), ("MGET", *keys)) == [
        "OK", "PONG", [key.encode() * 9 for key in keys]]


def test_only_the_slot_that_moved_is_sent_again(cluster, splitting):
    slot = slot_of("m")
    target = other_than(cluster, cluster.owner(slot))
    splitting("SET", "m", 10)
    source = cluster.begin_move(slot, target)
    cluster.move_keys(source, target, ["m"])
    try:
        assert transact(splitting, ("INCR", "a"), ("INCR", "m"), ("INCR", "m")) == [1, 11, 12]
    finally:
        cluster.finish_move(slot, source, target)
    assert transact(splitting, ("INCR", "a"), ("INCR", "m")) == [2, 13]


def test_a_split_transaction_whose_node_is_lost(make_cluster, serve, dial):
    cluster = make_cluster(2)
    gateway = serve(cluster, "--split-transactions", "--timeout", "1s")
    client, worker = dial(gateway), dial(gateway)
    queue, cached = [key_on(cluster, cluster.nodes[0], prefix) for prefix in ("queue", "key")]
    alive = key_on(cluster, cluster.nodes[1])
    assert transact(client) == []
    worker.send("BLPOP", queue, 0)
    wait_until(lambda: blocked_clients(cluster) == 1, "the worker to block")
    cluster.nodes[0].kill()
    assert is_error(transact(client, ("INCR", alive), ("INCR", cached)), PARTLY + "ERR")
    assert client("GET", alive) == b"1"
    client.pipeline([("MULTI",), ("INCR", alive), ("RPUSH", queue, 1)])
    client.send("EXEC")
    assert is_closed(client)


def surviving(cluster, victim):
    return [None if cluster.owner(slot_of(key)) is victim else value
            for key, value in zip(KEYS[:20], VALUES)]


def test_a_slow_shard_is_missed_long_before_the_timeout(cluster, start_gateway, connect, cleanup):
    gateway = start_gateway("--miss-on-error", "--miss-timeout", "2s", "--timeout", "10m")
    client, other, victim = connect(gateway), connect(gateway), cluster.nodes[1]
    client("MSET", *PAIRS), other("HELLO", 3)
    expected, stuck = surviving(cluster, victim), key_on(cluster, victim)
    victim.freeze()
    cleanup.callback(victim.thaw)
    assert client.pipeline([("MGET", *KEYS[:20]), ("GET", stuck), ("MGET", stuck)]) == [
        expected, None, [None]]
    # If each of these waited too, the test would time out.
    for _ in range(200):
        assert client("MGET", *KEYS[:20]) == expected
    assert gateway.metrics()["missed_keys_total"] == 201 * expected.count(None) + 2
    other.send("GET", stuck)
    assert other.file.readline() == b"_\r\n"
    victim.thaw()
    wait_until(lambda: client("MGET", *KEYS) == VALUES, "the shard to be read again")


def test_a_dead_shard_is_missed_only_by_plain_reads(make_cluster, serve, dial):
    cluster = make_cluster(3)
    gateway = serve(cluster, "--miss-on-error", "--miss-timeout", "15s", "--timeout", "1s")
    client, victim = dial(gateway), cluster.nodes[2]
    client("MSET", *PAIRS)
    expected, dead = surviving(cluster, victim), key_on(cluster, victim)
    alive = key_on(cluster, cluster.nodes[0], "list")
    victim.kill()
    assert client("MGET", *KEYS[:20]) == expected and client("GET", dead) is None
    for command in ("SET", dead, 1), ("EXISTS", dead, alive), ("SUNION", dead, alive):
        assert is_error(client(*command), "ERR cannot reach")
    assert is_error(transact(client, ("GET", dead)), "ERR cannot reach")
    assert client("RPUSH", alive, 1) == 1 and is_error(client("GET", alive), "WRONGTYPE")
    assert client("WATCH", alive) == "OK" and is_error(client("GET", dead), "ERR cannot reach")


def test_a_shard_that_refuses_for_now_is_missed(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["busy-reply-threshold 10"])
    gateway = serve(cluster, "--miss-on-error", "--miss-timeout", "15s", *PATIENT)
    client = dial(gateway)
    client("MSET", *PAIRS)
    victim = cluster.nodes[1]
    expected, key = surviving(cluster, victim), key_on(cluster, victim)
    dial(gateway).send("EVAL", "while true do end", 1, key)
    wait_until(lambda: client("MGET", *KEYS[:20]) == expected, "the node to be busy")
    assert client("GET", key) is None and is_error(client("STRLEN", key), "BUSY")
    assert client("SCRIPT", "KILL") == "OK"


@pytest.mark.parametrize("options, message", [
    ("--miss-timeout 1s", "--miss-timeout: it has no effect without --miss-on-error"),
    ("--miss-on-error --miss-timeout 1ms", "from 100ms"),
    ("--read-from slave", '"slave" is not one of primary, replica and any')])
def test_bad_options(ringlb, options, message):
    result = subprocess.run([ringlb, "gateway", *options.split(), "--cluster", "127.0.0.1:1"],
                            capture_output=True, text=True, timeout=20)
    assert result.returncode == 2 and message in result.stderr
