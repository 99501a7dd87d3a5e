"""Real clients, unchanged."""

import json
import os
import subprocess
from pathlib import Path

import redis
import redis.cluster

from lab.gateway import encode
from lab.gateway_demo import compare_drive_times


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, check=True,
                          timeout=110, **options).stdout


def test_redis_cli(gateway):
    cli = ["redis-cli", "-p", gateway.port]
    commands = b"".join(encode("SET", f"key{n}", n) for n in range(50000))
    assert b"errors: 0, replies: 50000" in run(*cli, "--pipe", input=commands)
    assert run(*cli, "-3", "MGET", "key1", "key2") == b"1\n2\n"
    assert run(*cli, "-c", "DBSIZE") == b"50000\n"
    assert len(set(run(*cli, "--scan", "--pattern", "key1*").split())) == 11111


def test_redis_benchmark(gateway, client):
    rows = run("redis-benchmark", "-p", gateway.port, "-n", 500, "-P", 4, "-c", 5, "-r", 1, "--csv")
    assert b"MSET (10 keys)" in rows and client("GET", "counter:000000000000") == b"500"


def test_redis_py(gateway):
    with redis.Redis(port=gateway.port, client_name="python") as client:
        assert client.mset({"a": 1, "b": 2}) and client.mget("b", "x", "a") == [b"2", None, b"1"]
        assert client.pipeline().incr("a").get("a").execute() == [2, b"2"]
        assert client.transaction(lambda pipe: pipe.multi() or pipe.incr("b"), "b") == [3]
        assert client.register_script("return KEYS[1]")(["k"]) == b"k"
        with client.lock("lock", timeout=5):
            assert sorted(client.scan_iter()) == [b"a", b"b", b"lock"]
        assert client.info()["db0"]["keys"] == 2 and client.client_info()["name"] == "python"


def test_redis_py_as_a_cluster_client(start_gateway):
    gateway = start_gateway("--cluster-mode")
    with redis.cluster.RedisCluster("127.0.0.1", gateway.port) as client:
        assert [node.port for node in client.get_nodes()] == [gateway.port]
        client.mset_nonatomic({"a": 1, "b": 2})
        assert client.mget_nonatomic("a", "b") == [b"1", b"2"]


def test_node_redis(gateway):
    output = run("node", Path(__file__).with_name("node_client.js"), gateway.port,
                 env={**os.environ, "NODE_PATH": "/usr/share/nodejs"})
    assert json.loads(output) == [["3", None, "1", "2"], ["a", "b", "c"], [2, 3], "hello"]


def test_the_drive_times_example_needs_fewer_round_trips(cluster, gateway):
    direct, _, through = compare_drive_times(cluster, gateway, rounds=1)
    assert through.round_trips == 1 and direct.round_trips > 30
