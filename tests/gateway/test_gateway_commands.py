"""Commands on a cluster that is at rest."""

import socket

import pytest
import redis
from gateway_support import blocked_clients, info_number, is_error, key_on, other_than, slot_of

from lab.gateway import Push, encode
from lab.redis_cluster import wait_until

KEYS = [f"key{n}" for n in range(300)]


def fill(client, keys=KEYS):
    assert client("MSET", *[word for key in keys for word in (key, f"of {key}")]) == "OK"


def test_batches_merge_in_the_clients_order(client):
    fill(client)
    asked = ["absent", *reversed(KEYS), "key7", "key7"]
    assert client("MGET", *asked) == [None, *[f"of {key}".encode() for key in asked[1:]]]
    assert client("EXISTS", *asked) == 302
    assert client("TOUCH", *KEYS, "absent") == 300
    assert client("UNLINK", *KEYS[:100], "key0") == 100
    assert client("DEL", *KEYS) == 200


def test_keys_of_one_slot_stay_in_one_command(cluster, client):
    keys = [f"{{tag{n % 5}}}{n}" for n in range(100)]
    for node in cluster.nodes:
        node.call("CONFIG", "RESETSTAT")
    assert client("MGET", *keys) == [None] * 100
    assert sum(info_number(node, "commandstats", "cmdstat_mget") for node in cluster.nodes) == 5


def test_all_nodes_are_asked_before_any_answers(cluster, client, cleanup):
    keys = [key_on(cluster, node) for node in cluster.nodes]
    client("PING")
    cluster.nodes[0].freeze()
    cleanup.callback(cluster.nodes[0].thaw)
    client.send("MSET", *[word for key in keys for word in (key, 1)])
    wait_until(lambda: all(node.call("DBSIZE") for node in cluster.nodes[1:]), "the other nodes")
    cluster.nodes[0].thaw()
    assert client.read() == "OK"


def test_a_batch_of_200000_keys(client):
    keys = [f"key{n}" for n in range(200000)]
    fill(client, keys)
    assert client("MGET", *keys) == [f"of {key}".encode() for key in keys]


def test_an_mset_that_partly_fails_is_an_error(cluster, client, cleanup):
    cluster.nodes[1].call("CONFIG", "SET", "maxmemory", 1)
    cleanup.callback(cluster.nodes[1].call, "CONFIG", "SET", "maxmemory", 0)
    assert is_error(client("MSET", *[word for key in KEYS for word in (key, 1)]), "OOM")


@pytest.mark.parametrize("command", [
    "MSETNX a 1 b 2", "SUNIONSTORE a b", "RENAME a b", "EVAL return(1) 2 a b", "BLPOP a b 1",
    "ZUNIONSTORE a 1 b", "XREAD STREAMS a b 0 0", "SORT a STORE b", "WATCH a b", "SSUBSCRIBE a b"])
def test_what_cannot_be_split_is_refused(client, command):
    assert is_error(client(*command.split()), "CROSSSLOT")
    assert client("DBSIZE") == 0


def test_counted_keys_are_checked_before_a_node_sees_them(cluster, client):
    for node in cluster.nodes:
        node.call("CONFIG", "RESETSTAT")
    scattered = ("EVAL", "return 1", 3, "{a}1", "{a}2", "b")
    alone, _, queued, aborted = client.pipeline([scattered, ("MULTI",), scattered, ("EXEC",)])
    assert is_error(alone, "CROSSSLOT") and queued == alone and is_error(aborted, "EXECABORT")
    assert not any(b"CROSSSLOT" in node.call("INFO", "errorstats") for node in cluster.nodes)
    assert client("EVAL", "return 1", 2, "{a}1", "{a}2", "b") == 1
    assert is_error(client("EVAL", "return 1", 2 ** 64 - 1, "a"), "ERR")
    # Redis 7 has no MSETEX. Valkey 9.1 would take this one, and lose a key.
    assert is_error(client("MSETEX", 2, "a", 1, "b", 2, "NX")) and client("DBSIZE") == 0


def test_keys_are_found_wherever_the_command_has_them(gateway, client):
    before = gateway.metrics()["redirects_total"]
    for key in KEYS[:12]:
        assert client("XADD", key, "1-1", "f", "v") == b"1-1"
        assert client("XREAD", "COUNT", 1, "STREAMS", key, 0)[0][0] == key.encode()
        assert client("XGROUP", "CREATE", key, "group", 0) == "OK"
        assert client("OBJECT", "ENCODING", key) == b"stream"
        assert client("EVAL", "return redis.call('del', KEYS[1])", 1, key) == 1
        assert client("ZUNION", 1, key) == []
        assert client("BITOP", "NOT", key, key) == 0
    assert gateway.metrics()["redirects_total"] == before


@pytest.mark.parametrize("command", [
    "MONITOR", "WAIT 1 0", "CLIENT TRACKING on", "CLIENT REPLY off", "CLIENT KILL ID 1", "SELECT 1",
    "CLUSTER FAILOVER", "CLUSTER nonsense", "SCRIPT DEBUG yes", "SYNC", "nonsense", "OBJECT what",
    "GET", "MSET a 1 b", "client|id", "HELLO 4", "HELLO x", "HELLO 3 what", "SCAN x", "EXEC"])
def test_a_refused_command_leaves_the_connection_open(client, command):
    replies = client.pipeline([("SET", "k", 1), command.split(), ("GET", "k")])
    assert is_error(replies[1]) and replies[2] == b"1"


def test_an_error_cannot_smuggle_a_reply(client):
    assert is_error(client("CLIENT", "x\r\n+OK\r\n"))
    assert client("PING") == "PONG"


@pytest.mark.parametrize("error", ["MOVED 1 127.0.0.1:1", "ASK x", "TRYAGAIN later"])
def test_a_scripts_own_error_is_not_a_redirect(client, error):
    script = "redis.call('incr', KEYS[1]) return redis.error_reply(ARGV[1])"
    assert is_error(client("EVAL", script, 1, "runs", error), error)
    assert client("GET", "runs") == b"1"


def test_a_scripts_moved_error_reroutes_nobody_else(cluster, start_gateway, connect):
    gateway = start_gateway()
    client, slot = connect(gateway), slot_of("k")
    elsewhere = other_than(cluster, cluster.owner(slot))
    script = "if redis.call('incr', KEYS[1]) == 1 then return redis.error_reply(ARGV[1]) end"
    elsewhere.freeze()
    try:
        client.send("EVAL", script, 1, "k", f"MOVED {slot} {elsewhere.address}")
        wait_until(lambda: gateway.metrics()["redirects_total"], "the script to return")
        assert connect(gateway)("GET", "k") == b"1"
    finally:
        elsewhere.thaw()
    assert client.read() is None


def test_a_write_waits_while_its_slot_is_trimmed(client):
    """Only Redis 8 trims, so a script gives its refusal."""
    script = ("if redis.call('incr', KEYS[1]) < 3 then return redis.error_reply(ARGV[1]) end "
              "return 'done'")
    assert client("EVAL", script, 1, "tries", "TRYAGAIN Slot is being trimmed") == b"done"


def test_handshakes(client, connect):
    hello = client("HELLO", 3, "SETNAME", "first")
    assert (hello[b"proto"], hello[b"mode"], hello[b"id"]) == (3, b"standalone",
                                                               client("CLIENT", "ID"))
    assert client("CLIENT", "SETINFO", "LIB-NAME", "x") == client("SELECT", 0) == "OK"
    assert client("CLIENT", "GETNAME") == b"first"
    assert client("HSET", "hash", "f", 1) and client("HGETALL", "hash") == {b"f": b"1"}
    assert client("COMMAND", "COUNT") > 200
    other = connect()
    assert other("HGETALL", "hash") == [b"f", b"1"] and other("CLIENT", "GETNAME") is None
    assert client("RESET") == "RESET"
    assert client("HGETALL", "hash") == [b"f", b"1"] and client("CLIENT", "GETNAME") is None
    assert client("QUIT") == "OK" and client.file.read() == b""


def test_cluster_clients_see_one_shard(gateway, client):
    identity = client("CLUSTER", "MYID")
    assert client("CLUSTER", "SLOTS") == [[0, 16383, [b"127.0.0.1", gateway.port, identity, []]]]
    assert client("CLUSTER", "NODES").split()[::8] == [identity, b"0-16383"]
    assert client("CLUSTER", "SHARDS")[0][:2] == [b"slots", [0, 16383]]
    assert client("CLUSTER", "KEYSLOT", "123456789") == 12739


def test_the_whole_keyspace(client):
    assert client("RANDOMKEY") is None
    fill(client)
    assert client("DBSIZE") == 300 and b"db0:keys=300," in client("INFO")
    assert sorted(client("KEYS", "key1?")) == [key.encode() for key in KEYS[10:20]]
    assert client("RANDOMKEY").decode() in KEYS
    cursor, found = 0, []
    while cursor != b"0":
        cursor, keys = client("SCAN", cursor, "COUNT", 20, "MATCH", "key*")
        found += [key.decode() for key in keys]
    assert set(found) == set(KEYS)
    assert client("FLUSHALL") == "OK" and client("DBSIZE") == 0


def test_info_describes_the_whole(cluster, gateway, client):
    for node in cluster.nodes:
        node.call("CONFIG", "RESETSTAT")
    client.pipeline([("SET", key, "v" * 20000, "EX", 1000) for key in KEYS])
    client.pipeline([("GET", key) for key in [*KEYS, "absent"]])
    with redis.Redis(port=gateway.port) as library:
        info = library.info("everything")
    assert (info["keyspace_hits"], info["keyspace_misses"]) == (300, 1)
    assert info["cmdstat_set"]["calls"] == 300 and info["total_commands_processed"] > 600
    assert info["db0"]["keys"] == info["db0"]["expires"] == 300 and info["db0"]["avg_ttl"] <= 1e6
    memory = sum(info_number(node, "memory", "used_memory") for node in cluster.nodes)
    assert info["used_memory"] == pytest.approx(memory, rel=0.2)
    assert info["used_memory_human"] == f"{info['used_memory'] / 2 ** 20:.2f}M"
    assert info["connected_clients"] >= 2 and info["ringlb_primaries_counted"] == 3
    assert (info["cluster_enabled"], info.get("redis_mode", "standalone")) == (0, "standalone")


def test_info_counts_blocked_clients_and_limits(cluster, client, connect, cleanup):
    for node in cluster.nodes:
        node.call("CONFIG", "SET", "maxmemory", "1gb")
        cleanup.callback(node.call, "CONFIG", "SET", "maxmemory", 0)
        connect().send("BLPOP", key_on(cluster, node), 0)
    wait_until(lambda: b"blocked_clients:3\r\n" in client("INFO", "clients"), "three to block")
    assert b"maxmemory_human:3.00G" in client("INFO", "memory")
    cluster.nodes[0].call("CONFIG", "SET", "maxmemory", 0)
    client("HELLO", 3)
    assert b"\r\nmaxmemory:0\r\n" in client("INFO", "memory")


def test_scripts_and_functions_reach_every_node(cluster, client):
    keys = [key_on(cluster, node) for node in cluster.nodes]
    digest = client("SCRIPT", "LOAD", "return KEYS[1]")
    library = "#!lua name=own\nredis.register_function('first', function(k) return k[1] end)"
    assert client("FUNCTION", "LOAD", "REPLACE", library) == b"own"
    for key in keys:
        assert client("EVALSHA", digest, 1, key) == client("FCALL", "first", 1, key) == key.encode()
    assert client("SCRIPT", "EXISTS", digest, "0" * 40) == [1, 0]
    cluster.nodes[1].call("SCRIPT", "FLUSH")
    assert client("SCRIPT", "EXISTS", digest) == [1]
    assert client("EVALSHA", digest, 1, keys[1]) == keys[1].encode()
    assert is_error(client("SCRIPT", "KILL"), "NOTBUSY")


def test_a_transaction_is_private_until_exec(client, connect):
    assert client.pipeline([("MULTI",), ("SET", "{t}a", 1), ("INCR", "{t}b")]) == [
        "OK", "QUEUED", "QUEUED"]
    assert connect()("GET", "{t}a") is None
    assert client("EXEC") == ["OK", 1]


@pytest.mark.parametrize("bad", ["SET b 1", "MSET a 1 b 1", "GET", "nonsense", "SUBSCRIBE x"])
def test_a_bad_command_aborts_its_transaction(client, bad):
    replies = client.pipeline([("MULTI",), ("SET", "a", 1), bad.split(), ("EXEC",), ("DBSIZE",)])
    assert is_error(replies[3], "EXECABORT") and replies[4] == 0


def test_watch(client, connect):
    other, transaction = connect(), [("MULTI",), ("INCR", "k"), ("EXEC",)]
    assert client("WATCH", "k") == "OK" and client.pipeline(transaction)[2] == [1]
    assert client("WATCH", "k") == client("WATCH", "{k}2") == "OK"
    assert other.pipeline(transaction)[2] == [2]
    assert client.pipeline(transaction)[2] is None
    assert client("WATCH", "k") == client("UNWATCH") == other("SET", "k", 5) == "OK"
    assert client.pipeline(transaction)[2] == [6]


def test_a_blocked_client_holds_up_nobody(cluster, client, connect):
    client.socket.sendall(encode("BLPOP", "list", 0) + encode("LLEN", "list"))
    wait_until(lambda: blocked_clients(cluster) == 1, "the client to block")
    for _ in range(4):
        assert connect()("LLEN", "list") == 0
    assert connect()("RPUSH", "list", "a", "b") == 2
    assert (client.read(), client.read()) == ([b"list", b"a"], 1)


def test_a_blocking_command_outlasts_the_timeout(start_gateway, connect):
    assert connect(start_gateway("--timeout", "1s"))("BLPOP", "list", "1.5") is None


def test_a_blocked_client_that_leaves_takes_nothing(cluster, client, connect):
    client.send("BLPOP", "list", 0)
    wait_until(lambda: blocked_clients(cluster) == 1, "the client to block")
    client.close()
    wait_until(lambda: blocked_clients(cluster) == 0, "the node to let go")
    assert connect().pipeline([("RPUSH", "list", 1), ("LLEN", "list")]) == [1, 1]


def test_publish_and_subscribe(client, connect):
    client.socket.sendall(encode("SUBSCRIBE", "a", "b") + encode("PSUBSCRIBE", "b*"))
    assert [client.read() for _ in range(3)] == [
        [b"subscribe", b"a", 1], [b"subscribe", b"b", 2], [b"psubscribe", b"b*", 3]]
    publisher = connect()
    assert publisher("PUBLISH", "b", "hi") == 2
    assert [client.read(), client.read()] == [
        [b"message", b"b", b"hi"], [b"pmessage", b"b*", b"b", b"hi"]]
    assert client("PING") == [b"pong", b""] and is_error(client("GET", "k"))
    assert client("UNSUBSCRIBE", "a") == [b"unsubscribe", b"a", 2]
    wait_until(lambda: publisher("PUBSUB", "NUMSUB", "a") == [b"a", 0], "the node to hear")
    assert client("UNSUBSCRIBE") == [b"unsubscribe", b"b", 1]
    assert client("PUNSUBSCRIBE") == [b"punsubscribe", b"b*", 0]
    assert client("UNSUBSCRIBE") == [b"unsubscribe", None, 0] and client("GET", "k") is None


def test_shard_channels_on_every_node_in_resp3(cluster, client, connect):
    channels = [key_on(cluster, node).encode() for node in cluster.nodes]
    publisher = connect()
    client("HELLO", 3)
    for count, channel in enumerate(channels, 1):
        assert client("SSUBSCRIBE", channel) == [b"ssubscribe", channel, count]
    assert sorted(publisher("PUBSUB", "SHARDCHANNELS")) == sorted(channels)
    assert publisher("PUBSUB", "SHARDNUMSUB", channels[2]) == [channels[2], 1]
    for channel in channels:
        assert publisher("SPUBLISH", channel, "hi") == 1
        message = client.read()
        assert isinstance(message, Push) and message == [b"smessage", channel, b"hi"]
        assert client("GET", "k") is None


def test_inline_and_empty_requests(client):
    client.socket.sendall(b"\r\n*0\r\n*-1\r\nSET 'a b' \"x\\x00\"\nmget \"a b\" c\r\n")
    client.socket.shutdown(socket.SHUT_WR)
    assert client.file.read() == b"+OK\r\n*2\r\n$2\r\nx\0\r\n$-1\r\n"


@pytest.mark.parametrize("wire", [
    b"*2\r\n$3\r\nGET\r\n$1\r\nkXX", b"*1\r\n:1\r\n", b"*x\r\n", b"*1\r\n$536870913\r\n",
    b"*1\r\n$-1\r\n", b"*2147483648\r\n", b"GET 'a\r\n", b"x" * 70000], ids=lambda wire: wire[:20])
def test_a_malformed_request_closes_only_its_own_connection(client, connect, wire):
    other = connect()
    assert other("SET", "k", 1) == "OK"
    client.socket.sendall(encode("GET", "k") + wire)
    assert client.read() == b"1" and is_error(client.read(), "ERR Protocol error")
    with pytest.raises((EOFError, ConnectionResetError)):
        client.read()
    assert other("GET", "k") == b"1"


def test_a_post_from_a_browser_runs_nothing(client, connect):
    client.socket.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k 1\r\n")
    assert client.file.read() == b"" and connect()("GET", "k") is None


def test_metrics_show_batches_and_hot_slots(cluster, start_gateway, connect):
    gateway = start_gateway("--threads", "2")
    connect(gateway)("MGET", *[key_on(cluster, node) for node in cluster.nodes], "hot")
    connect(gateway).pipeline([("GET", "hot")] * 96)
    slot = slot_of("hot")
    hot = f'hot_slot_share{{slot="{slot}",node="{cluster.owner(slot).address}"}}'
    wait_until(lambda: gateway.metrics().get(hot) == 0.97, "the hot slot to show")
    metrics = gateway.metrics()
    assert (metrics["batch_slots_sum"], metrics["batch_nodes_sum"]) == (4, 3)
    assert [metrics[f'batch_nodes_bucket{{le="{bound}"}}'] for bound in (2, 4)] == [0, 1]
    assert (metrics["clients"], metrics["commands_total"]) == (2, 97)
