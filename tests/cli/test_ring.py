"""`ringlb ring`: lookup, stats, diff and tune."""

import bisect
import collections
import http.client
import itertools
import json
import os
import pty
import random
import re
import select
import shutil
import socket
import subprocess
import zlib

import pytest
import xxhash

from lab.machine import PATIENCE
from lab.process import wait_until
from lab.redis_cluster import free_port

KEYS = [f"/assets/{n}/{n * 7919 % 1000}.png" for n in range(20000)]
FLOW = {"forward": "ipip"}


def backends(count, **more):
    return [{"address": f"10.0.{n // 250}.{n % 250 + 1}", **more} for n in range(count)]


@pytest.fixture
def config(tmp_path):
    def write(members, service=FLOW, **pool):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps({
            "interfaces": ["eth0"],
            "pools": [{"name": "web", **({"backends": members} if members else {}), **pool}],
            "services": [{"name": "www", "listen": "203.0.113.1:80", "pool": "web", **service}]}))
        return path
    return write


@pytest.fixture
def ring(ringlb):
    def run(*words, given=b"", status=0):
        done = subprocess.run([ringlb, "ring", *words], input=given, capture_output=True,
                              timeout=60 * PATIENCE)
        assert done.returncode == status, done.stderr
        text = (done.stderr if status else done.stdout).decode()
        return json.loads(text) if "--json" in words else text
    return run


@pytest.fixture
def lookup(ring):
    return lambda path, keys, *options: ring(
        "lookup", path, "web", *options, given="\n".join(keys).encode()).splitlines()


def test_stats_follow_the_weights_in_the_order_written(ring, config):
    members = [{"address": "10.0.0.9", "weight": 10}, {"address": "2001:DB8::1", "name": "b"},
               {"address": "10.0.0.1", "weight": 0}]
    path = config(members, {"forward": "gue"})
    stats = ring("stats", path, "web", "--json")
    assert [b["address"] for b in stats["backends"]] == [m["address"] for m in members]
    assert [b["share"] for b in stats["backends"]] == pytest.approx([10 / 11, 1 / 11, 0], rel=1e-3)
    assert stats["bytes"] <= 5 * stats["points"] + 16384
    assert stats["fingerprint"] in ring("stats", path, "web")


@pytest.mark.parametrize("kind", ["balanced", "ketama"])
def test_lookups_fall_as_the_shares_say(ring, lookup, config, kind):
    path = config([{**b, "weight": n + 1} for n, b in enumerate(backends(5))], ring=kind)
    counts = collections.Counter(lookup(path, KEYS))
    for backend in ring("stats", path, "web", "--json")["backends"]:
        assert counts[backend["address"]] / len(KEYS) == pytest.approx(backend["share"], abs=0.012)


def test_where_keys_fall_is_recorded(lookup, config):
    answers = "".join(lookup(config(backends(10)), KEYS))
    assert xxhash.xxh64_hexdigest(answers) == "27e4cefe6d0a1740"


def test_many_backends_show_the_extremes(ring, config):
    path = config(backends(100), ring="ketama")
    stats = ring("stats", path, "web", "--json")
    ranked = [b["address"] for b in sorted(stats["backends"], key=lambda b: -b["share"])]
    assert re.findall(r"^10\.\S+", ring("stats", path, "web"), re.M) == ranked[:8] + ranked[-8:]
    assert re.findall(r"^10\.\S+", ring("stats", path, "web", "--all"), re.M) == ranked
    assert stats["busiest"] == pytest.approx(100 * max(b["share"] for b in stats["backends"]))


def test_require_gives_the_ring_of_those_backends_alone(ring, config):
    members = backends(9)
    for n, member in enumerate(members):
        member["labels"] = ["ssd"] * (n % 2) + ["eu"] * (n > 3)
    alone = ring("stats", config([members[7], members[5]]), "web", "--json")["fingerprint"]
    for words in (["--require", "ssd,eu"], ["--require", "eu", "--require", "ssd"]):
        assert ring("stats", config(members), "web", "--json", *words)["fingerprint"] == alone
    assert "hdd" in ring("stats", config(members), "web", "--require", "hdd", status=1)


def test_lookup_answers_before_the_input_ends(ringlb, config):
    with subprocess.Popen([ringlb, "ring", "lookup", config(backends(1)), "web"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b"one\ntw")
        assert select.select([process.stdout], [], [], 10 * PATIENCE)[0]
        assert process.stdout.read(100) == b"10.0.0.1\n"
        assert process.communicate(b"o", timeout=10 * PATIENCE)[0] == b"10.0.0.1\n"


def test_lookup_reads_files_as_they_are_saved(ring, lookup, config):
    path, keys = config(backends(50)), ["first", "", "a b", "x" * 200_000, "é"]
    saved = "\r\n".join([*keys, ""])
    assert len(lookup(path, keys)) == len(keys)
    assert ring("lookup", path, "web", given=saved.encode("utf-8-sig")).split() == \
        lookup(path, keys)
    assert "UTF-16" in ring("lookup", path, "web", given=saved.encode("utf-16"), status=1)
    assert "64 MiB" in ring("lookup", path, "web", given=b"x" * (65 << 20), status=1)


@pytest.mark.parametrize("given, warning", [
    ("a\r\nb c\n", ""), ("a\r\r\n", "line 1 holds a carriage return"),
    ("a\n b\nc \n", "line 2 starts or ends with a space")])
def test_lookup_warns_of_a_line_that_may_not_be_the_key_meant(ringlb, config, given, warning):
    done = subprocess.run([ringlb, "ring", "lookup", config(backends(3)), "web"], input=given,
                          capture_output=True, text=True, check=True, timeout=30 * PATIENCE)
    assert warning in done.stderr and done.stderr.count("\n") == bool(warning)
    assert len(done.stdout.split()) == given.count("\n")


def test_a_pool_steered_by_key_is_looked_up_by_slot(ring, lookup, config):
    path = config(backends(4), {"steer": "key", "forward": "nat", "allow": ["198.51.100.0/24"]})
    assert len(set(lookup(path, ["{user}" + key for key in KEYS[:100]]))) == 1
    assert [b["share"] for b in ring("stats", path, "web", "--json")["backends"]] == [0.25] * 4
    assert lookup(path, KEYS) == lookup(config(backends(4)), KEYS, "--slots")


@pytest.mark.parametrize("kind", ["balanced", "ketama"])
def test_diff_agrees_with_the_keys_that_move(ring, lookup, config, kind):
    members = backends(11)
    old = config(members[:10], ring=kind)
    new = config([members[10], {**members[1], "weight": 3}, *members[2:10]], ring=kind)
    diff = ring("diff", old, new, "web", "--json")
    moved = sum(a != b for a, b in zip(lookup(old, KEYS), lookup(new, KEYS)))
    assert diff["moved"] == pytest.approx(moved / len(KEYS), abs=0.012)
    assert diff["minimum"] == pytest.approx(
        sum(max(b["after"] - b["before"], 0) for b in diff["backends"]))
    assert {b["address"]: b["change"] for b in diff["backends"] if "change" in b} == \
        {"10.0.0.1": "removed", "10.0.0.2": "reweighted", "10.0.0.11": "added"}
    assert re.search(r"10\.0\.0\.1 .* removed", ring("diff", old, new, "web"))


def test_diff_knows_a_backend_by_name_and_then_by_address(ring, config):
    def named(*addresses):
        return config([{"address": a, "name": f"n{n}"} for n, a in enumerate(addresses)])

    old = named("10.0.0.1", "10.0.0.2")
    assert ring("diff", old, named("10.0.0.2", "10.0.0.3"), "web", "--json")["moved"] == 0
    assert "Nothing moves" in ring("diff", old, old, "web")
    renamed = ring("diff", old, config(backends(2)), "web", "--json")
    assert len(renamed["backends"]) == 2 and renamed["minimum"] < 0.001 < renamed["moved"] < 0.7


def test_tune_measures_what_stats_and_theory_say(ring, config):
    members = backends(300)
    words = ["tune", config(members), "web", "--tolerance", "20%", "--max-points", "1300000"]
    tuning = ring(*words, "--json")
    ketama = [t for t in tuning["trials"] if t["ring"] == "ketama"]
    for trial in ketama:
        assert trial["variation"] == pytest.approx(trial["theory"], rel=0.3)
    assert ketama[-1]["collisions"] == pytest.approx(ketama[-1]["birthday"], rel=0.3)
    for kind, best in tuning["smallest"].items():
        assert best == next(t for t in tuning["trials"] if t["ring"] == kind and t["error"] <= 0.2)
        stats = ring("stats", config(members, ring=kind, points=best["points"]), "web", "--json")
        assert (stats["busiest"], stats["bytes"]) == (best["busiest"], best["bytes"])
    assert f"points: {tuning['steady']['points']} " in ring(*words).splitlines()[-1]


def test_tune_takes_one_backend_and_huge_weights(ring, config):
    assert ring("tune", config(backends(1)), "web", "--json")["steady"]["points"] == 1
    assert "no ketama ring" in ring("tune", config(backends(70, weight=65535)), "web")


@pytest.mark.parametrize("options, shown", [([], True), (["--json"], False)])
def test_tune_shows_progress_on_a_terminal_unless_it_prints_json(ringlb, config, options, shown):
    words = [ringlb, "ring", "tune", config(backends(3)), "web", "--max-points", "24", *options]
    assert not subprocess.run(words, capture_output=True, check=True, timeout=60).stderr
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as reader, open(terminal, "wb", 0) as writer:
        subprocess.run(words, stdout=subprocess.DEVNULL, stderr=writer, check=True, timeout=60)
        writer.write(b"END")
        seen = b""
        while not seen.endswith(b"END"):
            seen += reader.read(4096)
    assert b"settings tried" in seen and seen.endswith(b"\r\033[KEND") if shown else seen == b"END"


def test_mistakes_are_named(ring, config):
    path = config(backends(2))
    assert '"web"' in ring("stats", path, "wbe", status=1)
    assert "--tolerance" in ring("tune", path, "web", "--tolerance", "tight", status=2)
    assert "must be a file" in ring("lookup", "-", "web", status=2)
    cluster = config(None, {"steer": "node", "forward": "nat", "allow": ["198.51.100.0/24"]},
                     redis_cluster=["192.0.2.21:7001"])
    assert "redis keys" in ring("stats", cluster, "web", status=1)


def ask_nginx(folder, servers, keys, prefix=()):
    """The index of the server that nginx picks for each key. One nginx plays every part."""
    front = folder / "front"
    upstream = "".join(f"server {server} weight={weight};" for server, weight in servers)
    origins = "".join(f"server {{ listen {server}; return 200 {n}; }}"
                      for n, (server, _) in enumerate(servers))
    paths = "".join(f"{kind}_temp_path .;"
                    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; keepalive_requests 100000; {paths} {origins}
            upstream ring {{ hash $request_uri consistent; {upstream} keepalive 64; }}
            server {{ listen unix:{front}; location / {{
                proxy_pass http://ring; proxy_http_version 1.1; proxy_set_header Connection "";
            }} }} }}""")
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    with subprocess.Popen([*prefix, nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) \
            as process, socket.socket(socket.AF_UNIX) as stream:
        try:
            wait_until(lambda: stream.connect_ex(str(front)) == 0, "nginx to listen")
            connection = http.client.HTTPConnection("nginx")
            connection.sock = stream
            stream.settimeout(10 * PATIENCE)
            return [int(connection.request("GET", key) or connection.getresponse().read())
                    for key in keys]
        finally:
            process.kill()


def test_ketama_agrees_with_nginx(tmp_path, lookup, config):
    weights = random.Random(1).choices([1, 1, 2, 3, 7, 20], k=12)
    servers = sorted((f"127.0.0.1:{free_port()}", weight) for weight in weights)
    members = [{"address": f"10.0.0.{n + 1}", "name": server, "weight": weight}
               for n, (server, weight) in enumerate(servers)]
    picked = ask_nginx(tmp_path, servers, KEYS[:5000])
    assert lookup(config(members[::-1], ring="ketama"), KEYS[:5000]) == \
        [members[n]["address"] for n in picked]


def chain(server, count):
    base, points = zlib.crc32(server.replace(":", "\0").encode()), [0]
    for _ in range(count):
        points.append(zlib.crc32(points[-1].to_bytes(4, "little"), base))
    return set(points[1:])


def test_collisions_resolve_as_in_nginx_with_its_servers_sorted(tmp_path, lookup, config):
    servers = sorted((f"127.0.0.1:{free_port()}", 2000) for _ in range(2))
    first, second = (chain(server, 160 * weight) for server, weight in servers)
    points, shared = sorted(first | second), first & second
    urls = (f"/{n}" for n in range(5_000_000))
    keys = list(itertools.islice((url for url in urls if points[
        bisect.bisect_left(points, zlib.crc32(url.encode())) % len(points)] in shared), 5))
    members = [{"address": f"10.0.0.{n + 1}", "name": server, "weight": weight}
               for n, (server, weight) in enumerate(servers)]
    assert ask_nginx(tmp_path, servers, keys) == [0] * 5
    for order in (members, members[::-1]):
        assert lookup(config(order, ring="ketama"), keys) == ["10.0.0.1"] * 5


@pytest.mark.bpf
def test_ketama_agrees_with_nginx_on_every_form_of_address(tmp_path, lookup, config):
    servers = [("10.0.0.1", 2), ("10.0.0.2:80", 1), ("10.0.0.2:8080", 3), ("[2001:DB8::1]:81", 2),
               ("[2001:db8::2]", 1), (f"unix:{tmp_path}/a:1", 2)]
    members = [{"address": server, "weight": weight} for server, weight in servers]
    members[-1] |= {"address": "10.0.0.3", "name": servers[-1][0]}
    script = ("ip link set lo up; ip address add 10.0.0.1/24 dev lo; for n in 1 2; do "
              'ip address add 2001:db8::$n dev lo nodad; done; exec "$@"')
    picked = ask_nginx(tmp_path, servers, KEYS[:2000],
                       ["unshare", "--net", "sh", "-ec", script, "sh"])
    service = {"forward": "nat", "listen": ["203.0.113.1:80", "[2001:db8:f::1]:80"]}
    assert lookup(config(members, service, ring="ketama"), KEYS[:2000]) == \
        [members[n]["address"] for n in picked]
