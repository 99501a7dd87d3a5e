"""--read-from."""

import itertools
import random

import pytest
from gateway_support import PATIENT, catch_up, info_number, is_error, key_on, slot_of

from lab.gateway_demo import compare_hot_node
from lab.redis_cluster import Place, RedisCluster, free_port, wait_until


@pytest.fixture(scope="module")
def replicated(ringlb):
    with RedisCluster.on_loopback(2, 1, node_timeout_ms=60000) as cluster:
        yield cluster


@pytest.fixture
def reading(serve, dial):
    """Starts a gateway, and returns it and a client once it reads from every replica."""
    def start(cluster, role="replica", *options):
        gateway = serve(cluster, "--read-from", role, *PATIENT, *options)
        wait_for_replicas(gateway, len(cluster.nodes) - len(cluster.primaries))
        return gateway, dial(gateway)
    return start


def wait_for_replicas(gateway, count):
    wait_until(lambda: gateway.metrics()["readable_replicas"] == count, f"{count} replicas")


def calls(node, command):
    return info_number(node, "commandstats", f"cmdstat_{command}")


def reset(cluster):
    for node in cluster.live:
        node.call("CONFIG", "RESETSTAT")


def test_reads_go_to_replicas_and_the_rest_to_primaries(replicated, reading):
    gateway, client = reading(replicated)
    keys = [key_on(replicated, node) for node in replicated.primaries]
    client("MSET", keys[0], 0, keys[1], 1), client("HSET", "hash", "f", 1)
    catch_up(replicated)

    def only_replicas_are_read():
        reset(replicated)
        assert client.pipeline([("MGET", *keys), ("GET", keys[0]), ("GET", keys[1])]) == [
            [b"0", b"1"], b"0", b"1"]
        return [calls(n, "get") + calls(n, "mget") for n in replicated.nodes] == [0, 0, 2, 2]

    wait_until(only_replicas_are_read, "reads on the replicas")
    assert client("HSCAN", "hash", 0) == [b"0", [b"f", b"1"]] and client("TOUCH", *keys) == 2
    assert client("WATCH", keys[0]) == "OK" and client("STRLEN", keys[0]) == 1
    assert client.pipeline([("MULTI",), ("STRLEN", keys[0]), ("EXEC",)])[2] == [1]
    for command in "hscan", "touch", "strlen":
        assert not any(calls(node, command) for node in replicated.nodes[2:])
    assert is_error(client("GET", "hash"), "WRONGTYPE")
    assert gateway.metrics()["redirects_total"] == 0


def test_a_pipeline_keeps_its_order(replicated, reading):
    gateway, client = reading(replicated, "any")
    rng, serial = random.Random(1), itertools.count()
    keys = [f"ordered{n}" for n in range(6)]
    values = dict.fromkeys(keys)
    for _ in range(60):
        commands, expected = [], []
        for _ in range(12):
            one, other = rng.sample(keys, 2)
            if rng.random() < 0.3:
                values[one] = b"%d" % next(serial)
                commands.append(("SET", one, values[one])), expected.append("OK")
            elif rng.random() < 0.5:
                commands.append(("GET", one)), expected.append(values[one])
            else:
                commands.append(("MGET", one, other)), expected.append([values[one], values[other]])
        assert client.pipeline(commands) == expected
        catch_up(replicated)
    assert gateway.metrics()["replica_reads_total"]


def test_a_read_that_waits_for_the_write_before_it_sees_it(replicated, reading, cleanup):
    """The gateway holds these reads back until the write is answered."""
    _, client = reading(replicated)
    replica = replicated.replica_of(replicated.owner(slot_of("w")))
    replica.call("CLIENT", "PAUSE", 60000, "WRITE")
    cleanup.callback(replica.call, "CLIENT", "UNPAUSE")
    assert client.pipeline([("MSET", "{w}1", 1, "{w}2", 2), *[("GET", "{w}1")] * 300]) == [
        "OK", *[b"1"] * 300]


def test_a_read_is_not_overtaken_by_the_write_behind_it(replicated, reading, cleanup):
    gateway, client = reading(replicated)
    primary = replicated.owner(slot_of("doomed"))
    replica = replicated.replica_of(primary)
    client("SET", "doomed", 1)
    catch_up(replicated)
    replica.freeze()
    cleanup.callback(replica.thaw)
    # The read gives the replica up and asks the primary, long before --timeout.
    assert client.pipeline([("GET", "doomed"), ("DEL", "doomed")]) == [b"1", 1]
    wait_for_replicas(gateway, 1)


def test_the_drive_times_hot_node_is_relieved(replicated):
    """It is tried again, since a replica that the machine starves is rightly skipped."""
    def relieved():
        before, after = compare_hot_node(replicated)
        return before > 0.55 and after < 0.7 * before
    wait_until(relieved, "the hot node's share to fall")


def test_a_user_who_may_not_send_readonly_reads_from_primaries(replicated, reading, dial):
    gateway, client = reading(replicated)
    assert client("ACL", "SETUSER", "plain", "on", ">secret", "~*", "+get", "+set") == "OK"
    replicated.nodes[0].call("ACL", "SETUSER", "local", "on", ">secret", "~*", "+@all")
    replicated.nodes[1].call("ACL", "SETUSER", "local", "on", ">secret", "~*", "+@all")
    for user in "plain", "local":
        limited = dial(gateway)
        assert limited("AUTH", user, "secret") == limited("SET", "k", user) == "OK"
        assert [limited("GET", "k") for _ in range(50)] == [user.encode()] * 50
    assert gateway.metrics()["replica_fallbacks_total"] < 50


def test_a_gateway_that_may_not_ask_says_so(replicated, serve, dial, tmp_path):
    for node in replicated.nodes:
        node.call("ACL", "SETUSER", "ringlb", "on", ">secret", "+cluster", "+command")
    (tmp_path / "password").write_text("secret")
    gateway = serve(replicated, "--read-from", "replica", "--user", "ringlb",
                    "--password-file", str(tmp_path / "password"))
    wait_until(lambda: "+info" in gateway.log, "the warning")
    assert dial(gateway)("GET", "absent") is None and not gateway.metrics()["replica_reads_total"]
    for node in replicated.nodes:
        node.call("ACL", "SETUSER", "ringlb", "+info")
    wait_for_replicas(gateway, 2)


def test_replicas_that_are_cut_off_or_dead_are_skipped(make_cluster, reading):
    cluster = make_cluster(1, 1)
    (gateway, client), replica = reading(cluster), cluster.nodes[1]
    replica.call("CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody")
    replica.call("CLIENT", "KILL", "TYPE", "master")
    wait_for_replicas(gateway, 0)
    assert client("SET", "k", 1) == "OK" and client("GET", "k") == b"1"
    replica.call("CONFIG", "SET", "masterauth", "", "masteruser", "")
    wait_for_replicas(gateway, 1)
    catch_up(cluster)
    replica.kill()
    assert [client("GET", "k"), client("MGET", "k", "x")] == [b"1", [b"1", None]]


def test_a_replica_that_silently_falls_behind_is_skipped(make_cluster, reading):
    cluster = make_cluster(1, 1)
    (_, client), replica = reading(cluster), cluster.nodes[1]
    # Replication is on hold, and the replica still answers reads and calls its link up.
    replica.call("CLIENT", "PAUSE", 60000, "WRITE")
    client("SET", "k", 1)
    wait_until(lambda: client("GET", "k") == b"1", "the read to go to the primary")
    assert replica.call("DBSIZE") == 0


@pytest.mark.long
def test_a_replica_that_is_loading_is_skipped(make_cluster, reading):
    cluster = make_cluster(1)
    gateway, client = reading(cluster)
    client.pipeline([("SET", n, random.randbytes(2000)) for n in range(1000)])
    slowly = ["key-load-delay 20000", "loading-process-events-interval-bytes 1024"]
    replica = cluster.add_node(Place("127.0.0.1", free_port()), slowly)
    replica.call("CLUSTER", "REPLICATE", cluster.nodes[0].id)
    wait_until(lambda: info_number(replica, "persistence", "loading"), "the replica to load")
    wait_until(lambda: "replica" in gateway.log, "the gateway to see it")
    assert client("EXISTS", *range(1000)) == 1000 and not gateway.metrics()["replica_reads_total"]
    replica.call("CONFIG", "SET", "key-load-delay", 0)
    wait_for_replicas(gateway, 1)
    assert client("EXISTS", *range(1000)) == 1000


@pytest.mark.long
def test_a_shard_whose_keys_migrate_is_read_at_its_primary(make_cluster, reading):
    cluster = make_cluster(2, 1)
    gateway, client = reading(cluster)
    source, target = cluster.nodes[:2]
    key = key_on(cluster, source)
    client("SET", key, 1)
    cluster.begin_move(slot_of(key), target)
    cluster.move_keys(source, target, [key])
    catch_up(cluster)
    wait_for_replicas(gateway, 1)
    assert client("GET", key) == b"1"
    cluster.finish_move(slot_of(key), source, target)
    assert client("GET", key) == b"1"


@pytest.mark.long
def test_reads_follow_a_failover(make_cluster, reading):
    cluster = make_cluster(1, 1)
    (_, client), old = reading(cluster), cluster.nodes[0]
    client("SET", "k", 1)
    cluster.failover(old)
    cluster.wait_replicated()
    reset(cluster)
    wait_until(lambda: client("GET", "k") == b"1" and calls(old, "get"), "the new replica")
