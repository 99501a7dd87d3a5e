"""Seeded random commands get the same replies from the gateway as from a standalone Redis."""

import contextlib
import hashlib
import itertools
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_support import PATIENT, has_command, is_error, slot_of

from lab.gateway import Connection, encode
from lab.redis_cluster import Place, RedisServer, free_port, wait_until

TAGS = ["{red}", "{green}", "{blue}"]
KEYS = [f"{tag}{n}".encode() for tag in TAGS for n in range(4)] + [
    b"", b"\0", b"a\r\nb", b"{}", b"}{x", b"\xff" * 70, *[b"key%d" % n for n in range(8)]]
SETS = [*(f"{tag}set".encode() for tag in TAGS), b"{red}other", b"set1", b"set2"]
# K is any key, T a key under this command's tag, U the key of a set, V a value and N a number.
# [Words] repeat, and # is how often.
ONE_KEY = ["GET K", "SET K V", "set K V GET", "APPEND K V", "INCRBY K N", "GETDEL K", "TYPE K",
           "RPUSH K [V]", "LPOP K", "LRANGE K 0 N", "HSET K N V", "HGETALL K", "ZADD K N V",
           "ZRANGE K 0 -1 WITHSCORES", "SADD K N", "SCARD K", "STRLEN K", "PING", "ECHO V"]
BATCHES = ["MGET [K]", "MSET [K,V]", "DEL [K]", "UNLINK [K]", "EXISTS [K]", "TOUCH [K]",
           "MGET [T]", "MSET [T,V]", "MSET K", "GET K K"]
OF_SETS = ["SADD U [N]", "SADD U [N] V", "SREM U [N]", "SUNION [U]", "SINTER [U]", "SDIFF U U",
           "SDIFF [U]", "SINTER U K", "SDIFF U K", "SINTERCARD # [U]", "SINTERCARD 2 U U LIMIT N",
           "ZINTERCARD # [U]", "ZINTERCARD 2 K U LIMIT N"]
# Only newer servers have MSETEX.
EXPIRING = ["MSETEX # [K,V]", "MSETEX # [K,V] EXAT 9999999999", "MSETEX # [K,V] KEEPTTL",
            "MSETEX # [T,V] XX", "MSETEX # [K,V] EX 0", "MSETEX # [T,V] NX",
            "EXPIRETIME K"]
IN_ONE_SLOT = ["MSETNX [T,V]", "RENAME T T", "LMOVE T T LEFT RIGHT", "SUNIONSTORE T [T]", "GET T",
               "INCR T", "MGET [T]", "EVAL return{KEYS[1],redis.call('exists',KEYS[2])} 2 T T"]
BLOCKING = ["BLPOP K 0", "BLMOVE T T LEFT RIGHT 0"]
# S is a script and D its digest. L is text with line breaks, and B a script with a bad header.
SCRIPTS = ["return redis.call('incr', KEYS[1])", "return {KEYS[1], redis.pcall('llen', KEYS[1])}",
           "redis.pcall('append', KEYS[1], 1) error(ARGV[1])", "error({err = ARGV[1]})"]
SCRIPTING = ["EVAL S 1 K L", "EVALSHA D 1 K L", "EVALSHA D 1 K L", "EVAL B 1 K", "SCRIPT LOAD B",
             "SCRIPT LOAD S", "SCRIPT EXISTS D D", "SCRIPT FLUSH"]
FALSE_REPLIES = ["+OK", "$100", "*9", "-BUSY", "+a\r\n+b\r\n+c", "not RESP"]


class Broken(str):
    """Text with line breaks. It would confuse the standalone server's client too, so that server
    gets `mended`, which has the spaces that the gateway should put in their place."""

    def __new__(cls, text, line_break):
        made = super().__new__(cls, text)
        made.mended = text.replace(line_break, "  ")
        return made


def expand(template, rng, tag):
    choices = {"K": lambda: rng.choice(KEYS), "T": lambda: f"{tag}{rng.randrange(4)}",
               "V": lambda: rng.randbytes(rng.choice([0, 3, 9, 60])), "N": lambda: rng.randrange(9),
               "U": lambda: rng.choice(SETS), "#": lambda: repeats,
               "S": lambda: rng.choice(SCRIPTS),
               "D": lambda: hashlib.sha1(rng.choice(SCRIPTS).encode()).hexdigest(),
               "L": lambda: Broken(f"oops\r\n{rng.choice(FALSE_REPLIES)}", "\r\n"),
               "B": lambda: Broken(f'#!lua "x\\r\\n{rng.choice(FALSE_REPLIES[:4])}"\n', r"\r\n")}
    words, repeats = [], rng.randint(1, 9)
    for word in template.split():
        group = word[1:-1].split(",") * repeats if word[0] == "[" else [word]
        words += [choices[item]() if item in choices else item for item in group]
    return words


def stream(rng, count, templates, transactions):
    for _ in range(count):
        tag = rng.choice(TAGS)
        if transactions and rng.random() < 0.05:
            if rng.random() < 0.5:
                yield expand("WATCH [T]", rng, tag)
                yield expand(rng.choice(templates), rng, tag)
            yield ["MULTI"]
            yield from (expand(rng.choice(IN_ONE_SLOT), rng, tag) for _ in range(rng.randrange(4)))
            yield [rng.choice(["EXEC", "EXEC", "DISCARD"])]
        else:
            yield expand(rng.choice(templates), rng, tag)


def split_transactions(rng, count, templates):
    for _ in range(count):
        yield ["MULTI"]
        yield from stream(rng, rng.randrange(12), templates, False)
        yield [rng.choice(["EXEC"] * 9 + ["DISCARD"])]
        yield from stream(rng, rng.randrange(3), templates, False)


def over_slots(server):
    """Commands whose keys may be in any slots."""
    return BATCHES[:8] + OF_SETS + (EXPIRING if has_command(server, "MSETEX") else [])


@pytest.fixture
def standalone_server(cleanup):
    server = cleanup.enter_context(contextlib.closing(RedisServer(Place("127.0.0.1", free_port()))))
    server.wait_ready()
    return server


@pytest.fixture
def standalone(standalone_server, cleanup):
    return cleanup.enter_context(contextlib.closing(Connection(standalone_server.port)))


def contents(connection):
    return connection.pipeline([("DUMP", key) for key in KEYS])


def comparable(command, reply, queued):
    """A set's members come in any order. `queued` is the latest transaction's commands."""
    if isinstance(reply, list) and command[0] == "EXEC":
        return [comparable(*pair, None) for pair in zip(queued, reply, strict=True)]
    if isinstance(reply, list) and command[0] in ("SUNION", "SINTER", "SDIFF"):
        return sorted(reply)
    return reply, is_error(reply)


def compare(client, standalone, commands, rng):
    """The gateway gets the commands cut at random places."""
    wire = b"".join(encode(*command) for command in commands)
    cuts = sorted(rng.randrange(len(wire)) for _ in range(len(commands) // 4))
    for start, end in zip([0, *cuts], [*cuts, len(wire)]):
        client.socket.sendall(wire[start:end])
    mended = [[getattr(word, "mended", word) for word in command] for command in commands]
    queued = []
    for command, expected in zip(commands, standalone.pipeline(mended)):
        reply = client.read()
        assert comparable(command, reply, queued) == comparable(command, expected, queued), command
        queued = [*queued, command] if expected == "QUEUED" else []


@pytest.mark.parametrize("seed, protocol", [(1, 2), (2, 3), (3, 2), (4, 3)])
def test_at_rest(client, standalone, seed, protocol):
    rng = random.Random(seed)
    client("HELLO", protocol), standalone("HELLO", protocol)
    templates = [*ONE_KEY, *BATCHES, *IN_ONE_SLOT, *over_slots(standalone), "DBSIZE"]
    for _ in range(10):
        compare(client, standalone, list(stream(rng, 400, templates, True)), rng)


@pytest.mark.parametrize("seed, protocol", [(12, 2), (13, 3)])
def test_split_transactions(start_gateway, connect, standalone, seed, protocol):
    gateway = start_gateway("--split-transactions", "--miss-on-error", "--miss-timeout", "15s")
    client, rng = connect(gateway), random.Random(seed)
    client("HELLO", protocol), standalone("HELLO", protocol)
    digest = client("SCRIPT", "LOAD", SCRIPTS[1]).decode()
    standalone("SCRIPT", "LOAD", SCRIPTS[1])
    templates = [*ONE_KEY, *IN_ONE_SLOT, *over_slots(standalone), f"EVALSHA {digest} 1 K"]
    for _ in range(10):
        compare(client, standalone, list(split_transactions(rng, 40, templates)), rng)
    assert contents(client) == contents(standalone)
    assert gateway.metrics()["split_transactions_total"] > 200


def test_while_its_slots_move(cluster, start_gateway, connect, standalone):
    gateway = start_gateway("--split-transactions")
    client, rng, stop = connect(gateway), random.Random(5), threading.Event()
    templates = ONE_KEY + IN_ONE_SLOT + over_slots(standalone)

    def reshard():
        for key in KEYS[:12:4] * 3 + KEYS[12:]:
            owner = cluster.owner(slot_of(key))
            cluster.move_slot(slot_of(key), cluster.nodes[cluster.nodes.index(owner) - 1], batch=1)
        stop.set()

    mover = threading.Thread(target=reshard)
    mover.start()
    try:
        while mover.is_alive():
            commands = [*stream(rng, 100, templates + BATCHES, False),
                        *split_transactions(rng, 5, templates)]
            compare(client, standalone, commands, rng)
    finally:
        mover.join()
        cluster.wait_agreed()
    assert stop.is_set() and gateway.metrics()["redirects_total"]


@pytest.mark.parametrize("seed", [6, *(pytest.param(n, marks=pytest.mark.long) for n in (7, 20))])
def test_scripts_beside_other_clients(start_gateway, connect, standalone, seed):
    gateway, rng, stop = start_gateway(), random.Random(seed), threading.Event()
    client = connect(gateway)
    client("SCRIPT", "FLUSH")

    def mind_own_keys(bystander, name):
        keys = [f"{name}{n}" for n in range(9)]
        bystander.pipeline([("SET", key, key) for key in keys])
        while not stop.is_set():
            for read in ("GET",), ("EVAL", "return redis.call('get', KEYS[1])", 1):
                assert bystander.pipeline([(*read, key) for key in keys]) == [
                    key.encode() for key in keys]

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(mind_own_keys, connect(gateway), name) for name in "uvwxyz"]
        try:
            for _ in range(10):
                compare(client, standalone, list(stream(rng, 200, ONE_KEY + SCRIPTING, False)), rng)
        finally:
            stop.set()
        for other in others:
            other.result()
    assert gateway.metrics()["node_failures_total"] == 0


def send_and_leave(port, wire, half):
    with socket.create_connection(("127.0.0.1", port), 20) as peer, peer.makefile("rb") as replies:
        peer.sendall(wire)
        if half:
            peer.shutdown(socket.SHUT_WR)
            return replies.read()


@pytest.mark.parametrize("half", [True, False], ids=["half-close", "close"])
def test_clients_that_close_at_any_byte(start_gateway, connect, standalone_server, standalone,
                                        half):
    gateway, rng = start_gateway(), random.Random(8 + half)
    client = connect(gateway)
    for number in range(60):
        templates = (ONE_KEY + BATCHES + IN_ONE_SLOT) * 3 + BLOCKING * (number % 2)
        wire = b"".join(encode(*command) for command in stream(rng, 120, templates, True))
        wire = wire[:rng.randrange(len(wire))]
        expected = send_and_leave(standalone_server.port, wire, True)
        assert send_and_leave(gateway.port, wire, half) == (expected if half else None)
        wait_until(lambda: (seen := gateway.metrics())["connections_total"] == number + 2 and
                   seen["clients"] == 1, "the client to go")
        assert contents(client) == contents(standalone)


@pytest.mark.bpf
@pytest.mark.long
def test_through_partitions(remote, standalone):
    """A command that fails in a partition has not run, and never will."""
    cluster, rng = remote.start_cluster(), random.Random(10)
    client = remote.dial(remote.serve(cluster, "--timeout", "2s"))
    for _ in range(3):
        compare(client, standalone, list(stream(rng, 200, ONE_KEY + BATCHES, False)), rng)
        with remote.partition(rng.choice(cluster.nodes)):
            commands = list(stream(rng, 200, ONE_KEY, False))
            ran = [(command, reply) for command, reply in zip(commands, client.pipeline(commands))
                   if not is_error(reply, ("ERR lost node", "ERR cannot reach"))]
        assert 0 < len(ran) < len(commands)
        assert standalone.pipeline([command for command, _ in ran]) == [reply for _, reply in ran]
        wait_until(lambda: not is_error(client("DBSIZE")), "the gateway to reach every node")
        wait_until(lambda: not remote.sockets("fin-wait-1"), "abandoned sockets to end")
        assert contents(client) == contents(standalone)


def same_messages(subscribers, count):
    """Reads the standalone server's next messages, and as many from the gateway. Events of keys on
    different nodes may come in any order."""
    through, direct = [sorted((subscriber.read()[-2:] for _ in range(count)),
                              key=lambda message: message[0]) for subscriber in subscribers]
    return through == direct


@pytest.mark.long
def test_failovers_under_subscribers(make_cluster, serve, dial, standalone_server, standalone,
                                     cleanup):
    cluster, rng, serial = make_cluster(3, 1), random.Random(11), itertools.count()
    gateway = serve(cluster, *PATIENT)
    client = dial(gateway)
    subscribers = [dial(gateway), Connection(standalone_server.port)]
    cleanup.callback(subscribers[1].close)
    for server, subscriber in zip((client, standalone), subscribers):
        server("CONFIG", "SET", "notify-keyspace-events", "K$x")
        assert subscriber("SUBSCRIBE", "news") and subscriber("PSUBSCRIBE", "__keyspace@0__:*")

    def write_and_publish():
        commands = list(stream(rng, 200, ["SET K V", "APPEND K V", "PUBLISH news V"], False))
        compare(client, standalone, commands, rng)
        assert same_messages(subscribers, len(commands))

    def expire_and_publish():
        commands = [("PUBLISH", "news", rng.randbytes(9)) for _ in range(5)]
        commands += [("SET", f"brief{next(serial)}", 1, "PX", 5) for _ in range(5)]
        compare(client, standalone, commands, rng)
        return len(commands)

    for slot in 0, 8000, 16383:
        write_and_publish()
        # Other events may be repeated or missed if they come within a round trip of the failover.
        for server in client, standalone:
            server("CONFIG", "SET", "notify-keyspace-events", "Kx")
        with ThreadPoolExecutor() as pool:
            failover, count = pool.submit(cluster.failover, cluster.owner(slot)), 0
            while not failover.done():
                count += expire_and_publish()
                # A subscriber that is far behind at a failover would be closed.
                time.sleep(0.02)
            failover.result()
        assert same_messages(subscribers, count)
        cluster.wait_replicated()
        for server in client, standalone:
            server("CONFIG", "SET", "notify-keyspace-events", "K$x")
    write_and_publish()
    assert subscribers[0]("PING") == [b"pong", b""]
