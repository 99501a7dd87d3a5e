"""`steer: slot`, and the sampling of its requests, before a real Redis Cluster."""

import concurrent.futures
import itertools
import json
import random
import ssl
import subprocess
import time

import pytest

from lab import VIP4, VIP6, endpoint, wait_until
from lab.caches import SLOT_ZERO, CacheSite, start_cluster
from lab.gateway import Error, encode
from lab.machine import PATIENCE
from lab.redis_cluster import SLOTS, Place, RedisServer

# What a reset looks like to a client that reads, or writes.
RESET = (ConnectionResetError, BrokenPipeError)


@pytest.fixture(scope="module")
def running():
    with CacheSite() as made:
        made.cluster = start_cluster(made.caches + made.caches[1:] + made.caches[:1], 3)
        made.usual = made.cache_config({"redis_cluster": made.cluster.seeds[:1]}, "slot", SLOT_ZERO)
        made.balancer.start(made.usual)
        yield made


@pytest.fixture
def site(running):
    running.balancer.apply(running.usual)
    yield running
    print(running.logs())


def connect(site, tag):
    return site.redis(SLOT_ZERO + site.cluster.slot(tag))


def node_behind(site, slot):
    """The ID of the node that a new connection reaches, unless it is reset meanwhile."""
    try:
        connection = site.redis(SLOT_ZERO + slot)
        node = connection("CLUSTER", "MYID").decode()
        connection.close()
        return node
    except (*RESET, ConnectionRefusedError):
        return None


def wait_for_owner(site, slot, node):
    wanted = node.id
    wait_until(lambda: node_behind(site, slot) == wanted, "the slot's new owner")


def move_away(site, tag):
    slot = site.cluster.slot(tag)
    target = next(n for n in site.cluster.primaries if n is not site.cluster.owner(slot))
    site.cluster.move_slot(slot, target)
    wait_for_owner(site, slot, target)


def test_each_port_reaches_its_slots_primary(site):
    edges = [0, 1, 5460, 5461, 10921, 10922, SLOTS - 1]
    for slot in edges + random.Random(1).sample(range(SLOTS), 30):
        assert node_behind(site, slot) == site.cluster.owner(slot).id
    for port in (SLOT_ZERO - 1, SLOT_ZERO + SLOTS):
        assert not site.client.accepts(VIP4, port)


def test_only_allowed_sources_connect(site):
    assert not site.edge.accepts(VIP4, SLOT_ZERO)
    assert site.balancer.status()["drops"]["not_allowed"]


def test_a_plain_client_gets_all_of_redis(site):
    client, other = connect(site, "shop"), connect(site, "shop")
    assert client.pipeline([("WATCH", "{shop}a"), ("MULTI",), ("SET", "{shop}a", 1),
                            ("INCR", "{shop}b"), ("EXEC",)])[-1] == ["OK", 1]
    assert client("EVAL", "return redis.call('INCRBY', KEYS[1], redis.call('GET', KEYS[2]))",
                  2, "{shop}a", "{shop}b") == 2
    client.send("BLPOP", "{shop}jobs", "{shop}more", 0)
    wait_until(lambda: b"blocked_clients:1" in other("INFO", "clients"), "the pop blocks")
    other("RPUSH", "{shop}more", "job")
    assert client.read() == [b"{shop}more", b"job"]
    value = random.Random(1).randbytes(3_000_000)
    assert client("SET", "{shop}big", value) == "OK"
    assert other("GETDEL", "{shop}big") == value


def test_connections_are_reset_when_their_slot_moves(site):
    busy, idle, blocked = (connect(site, "moving") for _ in range(3))
    bystander = site.redis(SLOT_ZERO + site.cluster.slot("moving") + 1)
    old = site.cluster.owner(site.cluster.slot("moving"))
    assert busy("SET", "{moving}a", "kept") == "OK"
    for connection in (busy, idle, blocked):
        assert connection("CLIENT", "SETNAME", "moving") == "OK"
    blocked.send("BLPOP", "{moving}jobs", 0)
    move_away(site, "moving")
    with pytest.raises(RESET):
        busy("PING")
    with pytest.raises(RESET):
        idle.read()
    # Redis may get its redirect out first.
    with pytest.raises(RESET):
        assert blocked.read().startswith("MOVED")
        blocked.read()
    wait_until(lambda: b"name=moving" not in old.call("CLIENT", "LIST"), "the node is reset too")
    assert bystander("PING") == "PONG"
    assert connect(site, "moving")("GET", "{moving}a") == b"kept"


def test_a_listener_is_reset_although_its_node_spoke_first(site):
    """Each hears seldom enough to have nothing left to acknowledge."""
    listeners = [connect(site, "chatty") for _ in range(200)]
    old = site.cluster.owner(site.cluster.slot("chatty"))
    for channel, listener in enumerate(listeners):
        listener("SUBSCRIBE", channel)
    channels = itertools.cycle(range(len(listeners)))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        moving = threads.submit(move_away, site, "chatty")
        while not moving.done():
            old.call("PUBLISH", next(channels), "x")
            time.sleep(0.0005)
        moving.result()
    for listener in listeners:
        with pytest.raises(RESET):
            while True:
                listener.read()


def test_many_silent_connections_are_all_reset(site):
    silent = [connect(site, "crowd") for _ in range(400)]
    old = site.cluster.owner(site.cluster.slot("crowd"))
    for connection in silent[::2]:
        connection("SUBSCRIBE", "news")
    move_away(site, "crowd")
    for connection in silent:
        with pytest.raises(RESET):
            connection.read()
    wait_until(lambda: old.call("PUBSUB", "NUMSUB", "news")[1] == 0, "the node is reset too")


def test_coordinated_failover(site):
    slot, client = site.cluster.slot("orders"), connect(site, "orders")
    assert client("SET", "{orders}a", "kept") == "OK"
    wait_for_owner(site, slot, site.cluster.failover(site.cluster.owner(slot)))
    with pytest.raises(RESET):
        client.read()
    assert connect(site, "orders")("GET", "{orders}a") == b"kept"
    site.cluster.wait_replicated()


def test_a_client_blocked_on_a_hung_primary_is_set_free(site):
    slot, client = site.cluster.slot("jobs"), connect(site, "jobs")
    primary = site.cluster.owner(slot)
    replica = site.cluster.replica_of(primary)
    client.send("BLPOP", "{jobs}", 0)
    wait_until(lambda: b"blocked_clients:1" in primary.call("INFO", "clients"), "the pop blocks")
    primary.freeze()
    try:
        wait_until(lambda: replica.is_primary, "the election", timeout=20)
        wait_for_owner(site, slot, replica)
        with pytest.raises(RESET):
            client.read()
    finally:
        primary.thaw()
    wait_until(lambda: not primary.is_primary, "the old primary steps down")
    site.cluster.wait_replicated()


def test_connections_outlast_changes_that_move_no_slot(site):
    client = connect(site, "steady")
    for seeds in (site.cluster.seeds[1:3], [endpoint(site.caches[0].ip4, 9)], site.cluster.seeds):
        site.balancer.apply(site.cache_config({"redis_cluster": seeds}, "slot", SLOT_ZERO),
                            check=False)
        assert client("PING") == "PONG"
    site.balancer.kill()
    assert client("PING") == "PONG"
    site.balancer.start()
    assert client("PING") == "PONG"


def test_a_move_while_the_controller_is_away(site):
    silent, slot = connect(site, "away"), site.cluster.slot("away")
    assert silent("PING") == "PONG"
    site.balancer.kill()
    target = next(n for n in site.cluster.primaries if n is not site.cluster.owner(slot))
    site.cluster.move_slot(slot, target)
    site.balancer.start()
    wait_for_owner(site, slot, target)
    with pytest.raises(RESET):
        silent.read()


@pytest.fixture
def tls_servers(site, tmp_path):
    """Two standalone servers that speak only TLS, on IPv6, and a context that trusts them."""
    certificate, key = tmp_path / "redis.crt", tmp_path / "redis.key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=cache",
                    "-addext", f"subjectAltName=IP:{VIP6}", "-keyout", key, "-out", certificate],
                   check=True, capture_output=True)
    config = ["port 0", "tls-port 6380", f"tls-cert-file {certificate}", f"tls-key-file {key}",
              "tls-auth-clients no"]
    servers = [RedisServer(Place(host.ip6, 6380, host.prefix), config) for host in site.caches[:2]]
    for server in servers:
        site.cleanup.callback(server.close)
        server.wait_ready()
    return servers, ssl.create_default_context(cafile=certificate)


def test_tls_to_plain_backends_and_a_reweight(site, tls_servers):
    servers, context = tls_servers

    def weigh(*weights):
        backends = [{"address": s.address, "weight": w} for s, w in zip(servers, weights)]
        site.balancer.apply(site.cache_config({"backends": backends}, "slot", SLOT_ZERO, [VIP6]))

    def held_by(server):
        return {int(key) for key in server.call("KEYS", "*")}

    weigh(1, 1)
    clients = {slot: site.redis(SLOT_ZERO + slot, VIP6, context) for slot in range(0, SLOTS, 400)}
    for slot, client in clients.items():
        assert client("SET", slot, "v") == "OK"
    assert held_by(servers[0]) and held_by(servers[1])
    weigh(1, 0)
    for slot in held_by(servers[0]):
        assert clients[slot]("GET", slot) == b"v"
    for slot in held_by(servers[1]):
        with pytest.raises((*RESET, EOFError, ssl.SSLEOFError)):
            clients[slot].read()
        assert site.redis(SLOT_ZERO + slot, VIP6, context)("GET", slot) is None


def samples(site):
    """What the kernel has recorded: for each slot, its count and all the bytes kept for a key."""
    def bpftool(*words):
        return json.loads(site.balancer.run("/usr/sbin/bpftool", "--json", *words).stdout)

    program = bpftool("prog", "show", "id", site.balancer.status()["interfaces"][0]["program"])
    number = next(m["id"] for m in bpftool("map", "show")
                  if m["id"] in program["map_ids"] and m.get("name") == "hot_slots")
    rows = [row["formatted"] for row in bpftool("map", "dump", "id", number)]
    return {row["key"]["slot"]: row["value"] for row in rows}


def test_the_kernels_slots_are_those_of_redis(site):
    rng, client = random.Random(1), site.redis(SLOT_ZERO)
    keys = [bytes(key) for n in range(5) for key in itertools.product(b"{}a\0", repeat=n)]
    keys += [bytes(rng.choices(b"{}" * braces + bytes(range(256)), k=size))
             for size in range(1, 251) for braces in (0, 10)]
    left = dict(zip(keys, client.pipeline([("CLUSTER", "KEYSLOT", key) for key in keys])))
    deadline = time.monotonic() + 60 * PATIENCE
    # A slot keeps one key, so keys that share a slot take turns.
    while len(left) > len(keys) // 10:
        assert time.monotonic() < deadline, f"never recorded under their slots: {left}"
        batch = {slot: key for key, slot in left.items()}
        for key in batch.values():
            client("GET", key)
        for slot, sample in samples(site).items():
            assert left.pop(bytes(sample["key"][:sample["key_size"]]), slot) == slot


def test_sampling_finds_the_key_wherever_it_is(site):
    client = site.redis(SLOT_ZERO)
    for key, requests in {"in-script": [("EVALSHA_RO", "0" * 40, 1, "in-script")],
                          "second": [("object", "encoding", "second")],
                          "sized": [("MEMORY", "USAGE", "sized")],
                          "queued": [("MULTI",), ("GET", "queued"), ("EXEC",)]}.items():
        slot = site.cluster.slot(key)
        sample = wait_until(lambda: client.pipeline(requests) and samples(site).get(slot), key)
        assert bytes(sample["key"][:sample["key_size"]]) == key.encode()


def test_sampling_keeps_no_secret(site):
    client, secret = site.redis(SLOT_ZERO), "hunter2" * 4
    requests = [("AUTH", secret), ("auth", "app", secret), ("HELLO", 2, "AUTH", "app", secret),
                ("ACL", "DRYRUN", "app", "AUTH", secret), ("CONFIG", "GET", secret),
                ("MIGRATE", secret, 1, "", 0, 1, "AUTH", secret, "KEYS"), ("PING", secret),
                ("COMMANDLOG", secret), ("EVAL", "return 1", 0, secret), ("SET", "marker", secret)]

    def send_all():
        client.socket.sendall(f"AUTH {secret}\r\n".encode())
        assert isinstance(client.read(), Error)
        for request in requests:
            client(*request)
        return samples(site).get(site.cluster.slot("marker"), {}).get("requests", 0) % 64 > 2

    # Past its limit the kernel takes one packet in 64, with that weight, and so could miss these.
    wait_until(send_all, "three rounds in which every packet was read")
    kept = samples(site)
    assert site.cluster.slot(secret) not in kept
    assert not any(b"hun" in bytes(sample["key"]) for sample in kept.values())


def test_sampling_alters_no_packet(site):
    """Each piece of a value leaves in a packet of its own, and starts as a request would."""
    rng, client = random.Random(2), connect(site, "whole")
    request = encode("GET", "k" * 40)
    pieces = [request[:size] for size in range(1, len(request) + 1)]
    pieces += [b"*2\r\n$999999999\r\n", b"*2\r\n$3\r\nGET\r\n$-1\r\n", b"*" + b"9" * 1400]
    pieces += [b"*" + bytes(rng.choices(b"*$\r\n0123GET", k=rng.randrange(600))) for _ in range(99)]
    value = b"".join(pieces)
    client.socket.sendall(encode("SET", "{whole}", value)[:-len(value) - 2])
    for piece in [*pieces, b"\r\n"]:
        client.socket.sendall(piece)
    assert client.read() == "OK"
    assert client("GET", "{whole}") == value
