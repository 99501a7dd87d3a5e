"""`ringlb redis slot`, `keys` and `tags`, against real servers."""

import collections
import contextlib
import json
import random
import re
import subprocess

import pytest
import redis

from lab.machine import PATIENCE, ROOT
from lab.process import wait_until
from lab.redis_cluster import Place, RedisCluster, RedisServer, free_port

DRIVE_TIMES = (ROOT / "docs/examples/drive-times.txt").read_text()
BY_ORIGIN = re.sub(r"(\w+)(:\w+:8)", r"{\1}\2", DRIVE_TIMES)


@pytest.fixture(scope="module")
def cluster():
    with RedisCluster.on_loopback(primaries=3, node_timeout_ms=60000) as made:
        yield made


@pytest.fixture
def tool(ringlb):
    def run(*words, given="", status=0):
        done = subprocess.run([ringlb, "redis", *map(str, words)], capture_output=True,
                              input=given if isinstance(given, bytes) else given.encode(),
                              timeout=30 * PATIENCE)
        assert done.returncode == status, done.stderr
        text = (done.stderr if status else done.stdout).decode()
        return json.loads(text) if "--json" in words and not status else text
    return run


@pytest.fixture
def judge(tool):
    return lambda text, nodes=3: tool("keys", "-", "--json", "--nodes", nodes, given=text)


def topics(report):
    return [item["topic"] for item in report["advice"]]


def monitor(*words, client="127.0.0.1:5000"):
    return f"1700000000.000001 [0 {client}] " + " ".join(f'"{word}"' for word in words) + "\n"


def test_slots_of_known_keys(tool):
    keys = ["123456789", "", "foo{}{bar}", "foo{{bar}}zap", "foo{bar}{zap}", "}{bar}"]
    slots = [12739, 0, 8363, 4015, 5061, 5061]
    assert tool("slot", *keys) == "".join(f"{slot}\n" for slot in slots)
    assert tool("slot", "--json", *keys) == slots
    assert tool("slot", "--json", given="\r\n".join(keys).encode("utf-8-sig")) == slots


@pytest.mark.parametrize("given, warning", [
    ("a\r\nb c\n", ""), ("a\rb\r", "line 1 holds a carriage return"),
    ("a\n\n\n", "line 2 is empty"), ("a\nb \nc \n", "line 2 starts or ends with a space")])
def test_a_line_that_may_not_be_the_key_meant_gets_one_warning(ringlb, given, warning):
    done = subprocess.run([ringlb, "redis", "slot"], input=given, capture_output=True, text=True,
                          check=True, timeout=30 * PATIENCE)
    assert warning in done.stderr and done.stderr.count("\n") == bool(warning)
    assert len(done.stdout.split()) == max(given.count("\n"), 1)


def test_slots_of_binary_keys_agree_with_redis(tool, cluster):
    draw = random.Random(1)
    keys = [bytes(draw.choices(b"{}{}ab \0\xff\x80", k=draw.randrange(30))) for _ in range(1000)]
    assert tool("slot", "--json", given=b"".join(key + b"\n" for key in keys)) == \
        [cluster.slot(key) for key in keys]


def test_keys_are_counted_where_the_cluster_puts_them(tool, cluster):
    batches = [line.split() for line in DRIVE_TIMES.splitlines()[:20]]
    slots = [[cluster.slot(key) for key in batch] for batch in batches]
    owners = [[cluster.owner(slot).address for slot in batch] for batch in slots]
    report = tool("keys", "-", "--json", "--cluster", cluster.seeds[0],
                  given="\n".join(map(" ".join, batches)))
    assert report["round_trips"] == {"direct": sum(len(set(batch)) for batch in slots),
                                     "gateway": sum(len(set(batch)) for batch in owners)}
    assert {node["node"]: node["keys"] for node in report["nodes"]} == \
        collections.Counter(sum(owners, []))


def test_tags_fall_on_each_primary_in_turn(tool, cluster):
    tags = tool("tags", "--cluster", cluster.seeds[1], "--per-node", 5).split()
    slots = [cluster.slot(f"{{{tag}}}key") for tag in tags]
    assert [cluster.owner(slot) for slot in slots] == cluster.nodes * 5
    assert sorted(slot * 15 // 16384 for slot in slots) == list(range(15))
    assert max(map(len, tags)) <= 2


def test_every_slot_has_a_tag(tool):
    tags = tool("tags", "--nodes", 1, "--per-node", 16384)
    assert tool("slot", "--json", given=tags) == list(range(16384))
    assert "--per-node" in tool("tags", "--nodes", 2, "--per-node", 8193, status=1)


def test_nodes_split_the_slots_as_redis_cli_does(judge):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(contextlib.closing(RedisServer(
            Place("127.0.0.1", free_port()), ["cluster-enabled yes"]))) for _ in range(7)]
        for server in servers:
            server.wait_ready()
        plan = subprocess.run(["redis-cli", "--cluster", "create", *(s.address for s in servers)],
                              input="no\n", capture_output=True, text=True, timeout=30 * PATIENCE)
    assert [node["slots"] for node in judge("key", 7)["nodes"]] == \
        [int(last) - int(first) + 1 for first, last in re.findall(r"Slots (\d+) - (\d+)",
                                                                  plan.stdout)]


@pytest.mark.parametrize("nodes", [3, 4, 5, 6, 12])
def test_three_designs_get_three_verdicts(tool, judge, nodes):
    tags = tool("tags", "--nodes", nodes).split()
    draw = random.Random(1)
    spread = re.sub(r"\S+", lambda key: f"{{{draw.choice(tags)}}}{key[0]}", DRIVE_TIMES)
    assert topics(judge(DRIVE_TIMES, nodes))[0] == "scattered"
    assert topics(judge(BY_ORIGIN, nodes)) == ["hot-tag"]
    assert "--read-from any" in judge(BY_ORIGIN, nodes)["advice"][0]["text"]
    assert topics(judge(spread, nodes)) == ["fine"]


def test_hot_tags_are_counted_exactly(judge):
    counts = collections.Counter(re.findall(r"\{\w+\}", BY_ORIGIN))
    assert [(hot["name"], hot["keys"]) for hot in judge(BY_ORIGIN)["hot"][:5]] == \
        counts.most_common(5)


def test_a_hot_key_stands_out_of_a_crowd(judge):
    report = judge("".join(f"key{n}\n" + "front-page\n" * (n % 2) for n in range(300_000)))
    assert topics(report) == ["hot-key"]
    assert (report["hot"][0]["name"], report["hot"][0]["keys"]) == \
        ("front-page", pytest.approx(150_000, abs=20))


def test_one_batch_is_no_proof_of_a_hot_node(judge):
    assert topics(judge("{a}1 {a}2 {a}3")) == ["small-sample"]


def test_a_real_monitor_capture(judge, tmp_path):
    with contextlib.closing(RedisServer(Place("127.0.0.1", free_port()))) as server, \
            open(tmp_path / "capture", "w+b") as capture:
        server.wait_ready()
        process = subprocess.Popen(["redis-cli", "-p", str(server.port), "monitor"], stdout=capture)
        try:
            wait_until(lambda: b"cmd=monitor" in server.call("CLIENT", "LIST"), "the monitor")
            server.call("MSET", b'a "b"\n\\\xff\0', "value", "é", "1")
            server.call("MGET", b'a "b"\n\\\xff\0', "é")
            server.call("EVAL", "return redis.call('get', KEYS[1])", 1, "k", "not-a-key")
            with redis.Redis(port=server.port) as client:
                client.pipeline().get("x").get("y").execute()
                client.pipeline().get("{t}x").get("{t}y").execute()
            server.call("ECHO", "the end")
            wait_until(lambda: b"the end" in (tmp_path / "capture").read_bytes(), "the capture")
        finally:
            process.kill()
            process.wait()
    report = judge((tmp_path / "capture").read_bytes() + b'1700000000.1 [0 c] "GET" "cut sho')
    assert [report[name] for name in ("batches", "keys", "crossslot", "skipped_lines")] == \
        [7, 9, 1, 1]
    assert {hot["name"] for hot in report["hot"]} == {'a "b"\\x0a\\\\xff\\x00', "é", "{t}"}


@pytest.mark.long
def test_key_positions_agree_with_redis(judge, cluster):
    """Every command that Redis lists, with a 2 wherever it may want a number of keys."""
    node = cluster.nodes[0]
    calls = [["xread", "count", "1", "streams", "{x}", "{y}", "0", "0"],
             ["xreadgroup", "group", "streams", "c", "streams", "{x}", "0"],
             ["sort", "{x}", "alpha", "store", "{y}"], ["object", "encoding", "{x}"],
             ["georadius", "{x}", "1", "1", "1", "m", "storedist", "{y}"],
             ["memory", "usage", "{x}"], ["xinfo", "stream", "{x}"]]
    for name, arity, *_ in node.call("COMMAND"):
        if name not in (b"migrate", b"xread", b"xreadgroup", b"spublish", b"ssubscribe",
                        b"sunsubscribe"):
            count = arity - 1 if arity > 0 else max(8, -arity)
            calls.append([name.decode(), *["2"] * count])
    for call in calls:
        try:
            keys = node.call("COMMAND", "GETKEYS", *call)
        except redis.ResponseError:
            keys = []
        if not keys and call[0] in ("object", "memory", "xinfo", "xgroup"):
            continue
        report = judge(monitor("get", "one") + monitor(*call))
        assert report["keys"] == 1 + len(keys), call
        assert report["tagged"] == sum(b"{" in key for key in keys), call


def test_commands_that_cannot_be_split_are_named(judge):
    report = judge(monitor("MGET", "a", "b") + monitor("RENAME", "a", "b") +
                   monitor("MSETNX", "a", 1, "b", 2) + monitor("RENAME", "{a}1", "{a}2") +
                   monitor("MSETEX", 2, "a", 1, "b", 2, "NX") + monitor("SINTER", "a", "b") +
                   monitor("MSETEX", 2, "a", 1, "b", "nx", "EX", 9))
    assert (report["crossslot"], topics(report)[0]) == (3, "crossslot")


@pytest.mark.parametrize("saved", [
    "a b\r\nc d\r\n".encode("utf-8-sig"), "  a\tb \n\n\nc   d", "# keys\n'a' \"\\x62\"\nc d\n",
    "MGET a b\nmset c 1 d 2\n"])
def test_files_as_people_save_them(judge, saved):
    assert judge(saved) == judge("a b\nc d\n")


@pytest.mark.parametrize("saved, cause", [
    ("a b\n".encode("utf-16"), "UTF-16"), ("a b\n".encode("utf-16-le"), ":1: a NUL"),
    ("a\rb\r", "carriage return"), ('a\nb "c\n', ":2: key 2 opens a quote"),
    ('"a","b"\n', "separate keys with spaces"), ("", "no keys"), (monitor("PING"), "no keys")])
def test_bad_files_are_named(tool, saved, cause):
    assert cause in tool("keys", "-", "--nodes", 3, given=saved, status=1)


def test_commas_between_keys_are_pointed_out(judge):
    assert topics(judge(DRIVE_TIMES.replace(" ", ",")))[0] == "separators"


def test_tags_cannot_drive_the_terminal(tool):
    text = tool("keys", "-", "--nodes", 3, given=b"{\x1b[2J\xff%s}k\n" * 100)
    assert "{\\x1b[2J\\xff%s}" in text and "\x1b" not in text


def test_wrong_options(tool, tmp_path):
    assert "not both" in tool("tags", "--nodes", 3, "--cluster", "127.0.0.1:1", status=2)
    assert "--nodes" in tool("keys", "-", "--nodes", 0, status=2)
    assert "No such file" in tool("keys", tmp_path / "none", "--nodes", 3, status=1)
