"""Commands that are renamed, new, or not known to be free of connection state."""

from pathlib import Path

import pytest
from gateway_support import PATIENT, is_closed, is_error, key_on, slot_of

from lab.machine import compile_c
from lab.redis_cluster import wait_until


def test_renamed_commands_work_as_their_originals(make_cluster, serve, dial):
    cluster = make_cluster(config=["rename-command FLUSHALL wipe", "rename-command MSET put",
                                   "rename-command CONFIG knobs"])
    gateway = serve(cluster, *PATIENT)
    client = dial(gateway)
    pairs = [word for node in cluster.nodes for word in (key_on(cluster, node), 1)]
    assert client("PUT", *pairs) == "OK" and is_error(client("FLUSHALL"), "ERR unknown command")
    assert client.pipeline([("DBSIZE",), ("wipe",), ("DBSIZE",)]) == [3, "OK", 0]
    assert client("knobs", "SET", "maxmemory", 12345678) == "OK"
    assert {node.call("knobs", "GET", "maxmemory")[1] for node in cluster.nodes} == {b"12345678"}
    assert "wipe" not in gateway.log


def test_one_that_cannot_be_identified_runs_nowhere(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["rename-command FLUSHALL wipe",
                                      "user blind on nopass ~* +@all -command"])
    client = dial(serve(cluster, *PATIENT))
    client("MSET", *[word for node in cluster.nodes for word in (key_on(cluster, node), 1)])
    assert client("AUTH", "blind", "") == "OK" and is_error(client("wipe"), "ERR unknown command")
    assert client("DBSIZE") == 2


@pytest.fixture
def with_module(make_cluster, serve, tmp_path):
    """The module is loaded after the gateway has read the list of commands."""
    module = tmp_path / "session.so"
    compile_c("-shared", "-fPIC", "-o", module, Path(__file__).with_name("session_module.c"))
    cluster = make_cluster(2, config=["enable-module-command yes"])
    gateway = serve(cluster, *PATIENT)
    for node in cluster.nodes:
        node.call("MODULE", "LOAD", str(module))
    return cluster, gateway


def test_connection_state_stays_with_its_client(with_module, dial):
    cluster, gateway = with_module
    one, two = dial(gateway), dial(gateway)
    assert one("SESSION.KEEP", "k", "one") == b"one" and two("SESSION.SHOW", "k") == b""
    assert two.pipeline([("SET", "k", 1), ("SESSION.KEEP", "k", "two"), ("INCR", "k")])[2] == 2
    assert one.pipeline([("MULTI",), ("SESSION.SHOW", "k"), ("EXEC",)])[2] == [b"one"]
    assert one("RESET") == "RESET" and one("SESSION.SHOW", "k") == b""
    two.close()
    assert dial(gateway)("SESSION.SHOW", "k") == b""
    cluster.owner(slot_of("k")).call("CLIENT", "KILL", "TYPE", "normal")
    assert is_closed(one)


def test_a_watched_transaction_refuses_what_needs_that_state(with_module, dial):
    client = dial(with_module[1])
    assert client("SESSION.KEEP", "k", "one") == b"one"
    *_, queued, result = client.pipeline([("WATCH", "k"), ("MULTI",), ("SESSION.KEEP", "k", "two"),
                                          ("EXEC",)])
    assert is_error(queued, "ERR") and "WATCH" in queued and is_error(result, "EXECABORT")
    assert client("SESSION.SHOW", "k") == b"one"


def test_every_command_of_this_server_with_keys_may_share(make_cluster, serve, dial):
    """A client with a link of its own would be closed along with that link."""
    node = make_cluster(1)
    client = dial(serve(node, *PATIENT))
    commands = [entry for command in node.nodes[0].call("COMMAND")
                for entry in command[9] or [command] if entry[8]]
    for name, arity, flags, *_ in commands:
        words = name.split(b"|")
        if not {b"blocking", b"pubsub"} & set(flags) and name != b"watch":
            client(*words, *["1"] * (abs(arity) - len(words)))
            node.nodes[0].call("CLIENT", "KILL", "TYPE", "normal")
            wait_until(lambda: client("EXISTS", "none") == 0, f"a new link after {name}")
    assert len(commands) > 150
