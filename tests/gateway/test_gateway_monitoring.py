"""Figures by command, /healthz, CLIENT LIST, and `redis hot` on a gateway."""

import json
import subprocess
import urllib.error
import urllib.request

import redis
from gateway_support import blocked_clients, is_error, key_on, slot_of

from lab.redis_cluster import wait_until


def by_command(metrics, family):
    return {name.split('"')[1]: value for name, value in metrics.items()
            if name.startswith(family + "{")}


def test_counts_and_latency_by_command(start_gateway, connect):
    gateway = start_gateway("--threads", "2")
    for client in connect(gateway), connect(gateway):
        client.pipeline([("GET", "a"), ("get", "b"), ("PING",), ("MGET", "a", "b"), ("what",),
                         ("OBJECT", "ENCODING", "a"), ("BLPOP", "list", "0.3")])
    metrics = gateway.metrics()
    assert by_command(metrics, "command_calls_total") == {
        "get": 4, "ping": 2, "mget": 2, "other": 2, "object|encoding": 2, "blpop": 2}
    assert by_command(metrics, "command_duration_seconds_count") == {
        "get": 4, "mget": 2, "object|encoding": 2, "blpop": 2}
    assert 0.6 <= by_command(metrics, "command_duration_seconds_sum")["blpop"] < 40
    assert [metrics[f'command_duration_seconds_bucket{{le="{bound}",command="blpop"}}']
            for bound in ("0.262144", "+Inf")] == [0, 2]


def test_crossslot_is_counted_by_command_whoever_refuses(start_gateway, connect):
    gateway = start_gateway()
    connect(gateway).pipeline([line.split() for line in (
        "RENAME a b", "RENAME a b", "EVAL return(1) 2 a b", "MGET a b", "MULTI", "SET a 1",
        "INCR b", "EXEC", "WATCH a", "WATCH b")])
    assert by_command(gateway.metrics(), "crossslot_total") == {
        "rename": 2, "eval": 1, "incr": 1, "watch": 1}


def fetch(gateway, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{gateway.metrics_port}{path}", timeout=10) as page:
            return page.status, page.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_prometheus_accepts_the_page(gateway, client):
    client.pipeline([("MGET", "a", "b"), ("RENAME", "a", "b")])
    subprocess.run(["promtool", "check", "metrics"], input=fetch(gateway, "/metrics")[1], text=True,
                   check=True, timeout=60)


def test_healthz(make_cluster, serve, dial):
    cluster = make_cluster(2)
    gateway = serve(cluster, "--timeout", "15s")
    cluster.nodes[0].kill()
    wait_until(lambda: fetch(gateway, "/healthz") == (200, "ok\n"), "health with one shard")
    cluster.nodes[1].kill()
    wait_until(lambda: fetch(gateway, "/healthz") == (503, "no node of the cluster answers\n"),
               "the check to fail")
    for node in cluster.nodes:
        node.start()
    wait_until(lambda: fetch(gateway, "/healthz")[0] == 200, "the check to pass")
    client = dial(gateway)
    assert client("MULTI") == "OK"
    gateway.process.terminate()
    wait_until(lambda: fetch(gateway, "/healthz") == (503, "stopping\n"), "the drain")
    assert client("DISCARD") == "OK" and gateway.process.wait(60) == 0


def test_client_list_covers_every_thread(cluster, start_gateway, connect):
    gateway = start_gateway("--threads", "3")
    plain, subscriber, blocked, queuing = clients = [connect(gateway) for _ in range(4)]
    ids = [client("CLIENT", "ID") for client in clients]
    plain.pipeline([("CLIENT", "SETNAME", "plain"), ("CLIENT", "SETINFO", "LIB-NAME", "own"),
                    ("GET", "k")])
    subscriber("SUBSCRIBE", "news")
    queuing.pipeline([("MULTI",), ("GET", "k")])
    blocked.send("BLPOP", "list", 0)
    wait_until(lambda: blocked_clients(cluster) == 1, "the client to block")
    with redis.Redis(port=gateway.port) as library:
        listed = library.client_list()
        assert [int(row["id"]) for row in listed] == sorted([*ids, library.client_id()])
        rows = {int(row["id"]): row for row in listed}
        assert [(rows[n]["flags"], rows[n]["cmd"], rows[n]["sub"], rows[n]["multi"])
                for n in ids] == [("N", "get", "0", "-1"), ("P", "subscribe", "1", "-1"),
                                  ("b", "blpop", "0", "-1"), ("x", "get", "0", "1")]
        assert (rows[ids[0]]["name"], rows[ids[0]]["lib-name"]) == ("plain", "own")
        assert rows[ids[0]]["addr"] == "%s:%d" % plain.socket.getsockname()
        assert [int(row["id"]) for row in library.client_list("pubsub")] == [ids[1]]
        assert len(library.client_list("normal")) == 4
    before, found, after = plain.pipeline(
        [("PING",), ("CLIENT", "LIST", "ID", 999999, ids[2]), ("PING",)])
    assert found.startswith(b"id=%d " % ids[2]) and found.count(b"\n") == 1 and before == after
    assert plain("CLIENT", "LIST", "TYPE", "replica") == b""
    for wrong in ["TYPE", "what"], ["ID", "x"], ["ID"]:
        assert is_error(plain("CLIENT", "LIST", *wrong), "ERR syntax")
    queuing("DISCARD")


def test_client_list_takes_the_right_to_it(client, connect, cleanup):
    client("ACL", "SETUSER", "tenant", "on", ">secret", "~*", "+@all", "-@admin")
    cleanup.callback(client, "ACL", "DELUSER", "tenant")
    tenant = connect()
    assert tenant("AUTH", "tenant", "secret") == "OK"
    assert is_error(tenant("CLIENT", "LIST"), "NOPERM")
    assert b" user=tenant " in client("CLIENT", "LIST")
    assert b"secret" not in tenant("CLIENT", "INFO")


def test_redis_hot_asks_a_gateway(ringlb, cluster, start_gateway, connect):
    def hot(port, *options):
        return subprocess.run([ringlb, "redis", "hot", "--gateway", f"127.0.0.1:{port}", *options],
                              capture_output=True, text=True, timeout=20)

    gateway, busy = start_gateway(), cluster.owner(slot_of("centre"))
    assert "no recent" in hot(gateway.port).stdout
    quiet = [key_on(cluster, node) for node in cluster.nodes if node is not busy]
    connect(gateway).pipeline([("MGET", *[f"{{centre}}{n}" for n in range(8)], *quiet)] * 100)
    [report] = json.loads(hot(gateway.port, "--json", "--count", "1").stdout)["pools"]
    assert (report["requests"], report["slots_seen"]) == (1000, 3)
    assert [(row["slot"], row["node"], row["share"]) for row in report["slots"]] == [
        (slot_of("centre"), busy.address, 0.8)]
    assert [row["share"] for row in report["nodes"]] == [0.8, 0.1, 0.1]
    assert sum(row["slots"] for row in report["nodes"]) == 16384
    assert "--read-from any" in report["advice"] and "--read-from any" in hot(gateway.port).stdout
    refused = hot(busy.port)
    assert refused.returncode == 1 and "not a ringlb gateway" in refused.stderr
