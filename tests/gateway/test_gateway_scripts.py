"""Lua scripts: errors with line breaks, one cache for the cluster, and scripts that never end."""

import hashlib

import pytest
import redis
from gateway_support import PATIENT, info_number, is_error, key_on, other_than, slot_of

from lab.gateway import encode
from lab.redis_cluster import Place, free_port, wait_until

INCR = "return redis.call('incr', KEYS[1])"
DIGEST = hashlib.sha1(INCR.encode()).hexdigest()
FOREVER = "while true do end"


def breaking_commands(false_reply):
    """Every version puts the first line of a script into its error as it is. Redis 7.4 and 8 do the
    same with what a script raises."""
    header = '#!lua "x\\r\\n%s"\n' % false_reply.replace("\r\n", "\\r\\n")
    return [("EVAL", header, 1, "{k}"), ("SCRIPT", "LOAD", header), ("FUNCTION", "LOAD", header),
            ("EVAL", "error(ARGV[1])", 1, "{k}", f"x\r\n{false_reply}")]


@pytest.mark.parametrize("rights", ["+@all", "+@all -echo"])
@pytest.mark.parametrize("false_reply", ["+OK", "$200", "*5", "?", "-BUSY\r\n-BUSY\r\n+OK"])
def test_an_error_with_a_line_break_is_one_reply(client, false_reply, rights):
    user = "coder" + rights.replace(" ", "")
    assert client("ACL", "SETUSER", user, "reset", "on", "nopass", "~*", *rights.split()) == "OK"
    assert client("AUTH", user, "") == client("SET", "{k}", "mine") == "OK"
    for command in breaking_commands(false_reply) * 2:
        alone = client(*command)
        error, *rest = client.pipeline([command, ("GET", "{k}"), ("EVAL", "return 7", 1, "{k}")])
        assert is_error(error, "ERR") and "x  " + false_reply.replace("\r\n", "  ") in error
        assert error == alone and rest == [b"mine", 7]


@pytest.fixture
def only_client(start_gateway, connect):
    """The shared gateway takes a slot on which another test has blocked for a job queue's, and
    reports a lost node there by closing the connection."""
    return connect(start_gateway())


def test_losing_the_right_to_echo_mixes_up_no_replies(only_client):
    client = only_client
    client("ACL", "SETUSER", "demoted", "reset", "on", "nopass", "~*", "+@all")
    assert client("AUTH", "demoted", "") == "OK"
    commands = [breaking_commands("+a\r\n+b")[0], ("EVAL", "return 7", 1, "{k}")]
    assert client.pipeline(commands * 2)[1::2] == [7, 7]
    assert client("ACL", "SETUSER", "demoted", "-echo") == "OK"
    assert all(is_error(reply, "ERR lost node") for reply in client.pipeline(commands))
    assert client.pipeline(commands)[1] == 7


def test_nor_does_it_after_a_transaction(cluster, only_client):
    """The key is in another slot of the node, so that its commands do not wait for EXEC."""
    client = only_client
    key = key_on(cluster, cluster.owner(slot_of("{k}")))
    client("ACL", "SETUSER", "lowered", "reset", "on", "nopass", "~*", "+@all")
    assert client("AUTH", "lowered", "") == client("SET", key, "mine") == "OK"
    commands = [("MULTI",), breaking_commands("-y")[0], ("EXEC",), ("GET", key),
                ("EVAL", "return 7", 1, key)]
    assert client.pipeline(commands)[3:] == [b"mine", 7]
    assert client("ACL", "SETUSER", "lowered", "-echo") == "OK"
    replies = client.pipeline(commands)[2:]
    assert all(is_error(reply, "ERR lost node") for reply in replies), replies
    assert client.pipeline(commands)[3:] == [b"mine", 7]


@pytest.mark.parametrize("watch", [[], [("WATCH", "{k}")]])
@pytest.mark.parametrize("false_reply", ["+OK", "$200", "*5"])
def test_the_same_in_a_transaction(client, false_reply, watch):
    *_, result, after = client.pipeline([*watch, ("MULTI",), breaking_commands(false_reply)[0],
                                         ("INCR", "{k}"), ("EXEC",), ("INCR", "{k}")])
    assert is_error(result, "ERR the transaction ran") and after == 2


@pytest.mark.parametrize("error", ["NOAUTH Authentication required.", "WRONGPASS no", "LOADING no",
                                   "BUSY no", "CLUSTERDOWN no"])
def test_a_feigned_error_closes_nobody(cluster, start_gateway, connect, error):
    gateway = start_gateway()
    feigner, other = connect(gateway), connect(gateway)
    assert feigner("AUTH", "default", "any") == other("AUTH", "default", "any") == "OK"
    for key in (key_on(cluster, node) for node in cluster.nodes):
        assert feigner("EVAL", "return redis.error_reply(ARGV[1])", 1, key, error) == error
        assert other("INCR", key) == 1


def test_scripts_add_no_errors_to_the_nodes_counts(cluster, client):
    assert client.pipeline([("EVAL", INCR, 1, "k"), ("GET", "k")]) == [1, b"1"]
    node = cluster.owner(slot_of("k"))
    before = info_number(node, "stats", "total_error_replies")
    assert client.pipeline([("EVALSHA", DIGEST, 1, "k")] * 500) == list(range(2, 502))
    assert info_number(node, "stats", "total_error_replies") == before


def test_a_script_that_ran_on_one_node_runs_on_all(cluster, client):
    first, *others = [key_on(cluster, node) for node in cluster.nodes]
    client("SCRIPT", "FLUSH")
    assert is_error(client("EVALSHA", DIGEST, 1, first), "NOSCRIPT")
    assert client.pipeline([("EVAL", INCR, 1, first), ("EVALSHA", DIGEST.upper(), 1, others[0]),
                            ("GET", others[0])]) == [1, 1, b"1"]
    assert client.pipeline([("MULTI",), ("EVALSHA", DIGEST, 1, others[1]), ("EXEC",)])[2] == [1]
    assert client("SCRIPT", "EXISTS", DIGEST) == [1] and client("SCRIPT", "FLUSH") == "OK"
    assert is_error(client("EVALSHA", DIGEST, 1, first), "NOSCRIPT")
    assert client("SCRIPT", "EXISTS", DIGEST) == [0]


@pytest.mark.parametrize("rights", ["-script|load", "-eval"])
def test_either_right_is_enough_to_pass_a_script_on(cluster, client, connect, rights):
    limited = connect()
    client("ACL", "SETUSER", "caller", "reset", "on", "nopass", "~*", "+@all", rights)
    client("SCRIPT", "FLUSH")
    assert client("EVAL", INCR, 1, key_on(cluster, cluster.nodes[0])) == 1
    limited("AUTH", "caller", rights)
    assert limited("EVALSHA", DIGEST, 1, key_on(cluster, cluster.nodes[1])) == 1


def test_a_script_that_a_user_may_not_run_is_not_kept(client, connect):
    limited = connect()
    client("ACL", "SETUSER", "reader", "reset", "on", "nopass", "~*", "+@read")
    client("SCRIPT", "FLUSH")
    limited("AUTH", "reader", "")
    assert is_error(limited("EVAL", INCR, 1, "k"), "NOPERM")
    assert is_error(client("EVALSHA", DIGEST, 1, "k"), "NOSCRIPT")


def test_a_restarted_or_new_primary_gets_the_script(make_cluster, serve, dial):
    cluster = make_cluster(2)
    client, node = dial(serve(cluster, *PATIENT)), cluster.owner(slot_of("k"))
    assert client("SCRIPT", "LOAD", INCR) and client("EVALSHA", DIGEST, 1, "k") == 1
    node.kill()
    node.start()
    cluster.wait_agreed()
    assert client.pipeline([("EVALSHA", DIGEST, 1, "k"), ("INCR", "k")]) == [1, 2]
    cluster.move_slot(slot_of("k"), cluster.add_node(Place("127.0.0.1", free_port())))
    assert client.pipeline([("EVALSHA", DIGEST, 1, "k"), ("INCR", "k")]) == [3, 4]


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_lock_works_while_another_shard_is_down(make_cluster, serve, fault):
    cluster = make_cluster(2)
    gateway = serve(cluster, "--timeout", "1m")
    broken = other_than(cluster, cluster.owner(slot_of("lock")))
    with redis.Redis(port=gateway.port, socket_timeout=20) as client:
        lock = client.lock("lock", timeout=100)
        assert lock.acquire()
        getattr(broken, fault)()
        lock.release()
        assert not lock.locked()
        broken.kill()


def wait_until_busy(node):
    def busy():
        try:
            node.call("PING")
        except redis.ResponseError as error:
            return "BUSY" in str(error)
    wait_until(busy, "the script to run long")


def test_a_pipeline_from_another_node_gets_busy_too(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["busy-reply-threshold 100"])
    gateway, node = serve(cluster, *PATIENT), cluster.owner(slot_of("k"))
    runner, other = dial(gateway), dial(gateway)
    elsewhere = key_on(cluster, other_than(cluster, node))
    runner.send("EVAL", FOREVER, 1, "k")
    wait_until_busy(node)
    other.socket.settimeout(10)
    count, refusal = other.pipeline([("EVAL", INCR, 1, elsewhere), ("GET", "k")])
    assert count == 1 and is_error(refusal, "BUSY")
    assert other("SCRIPT", "KILL") == "OK" and "killed" in runner.read()


def test_others_get_busy_and_can_kill_the_script(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["busy-reply-threshold 100"])
    gateway = serve(cluster, *PATIENT)
    runner, other = dial(gateway), dial(gateway)
    assert runner("EVAL", INCR, 1, "k") == 1 and other("EVAL", INCR, 1, "k") == 2
    node = cluster.owner(slot_of("k"))
    runner.send("EVAL", FOREVER, 1, "k")
    wait_until_busy(node)
    for command in ("GET", "k"), ("EVAL", INCR, 1, "k"), ("EVALSHA", DIGEST, 1, "k"):
        assert all(is_error(reply, "BUSY") for reply in other.pipeline([command] * 300))
    assert dial(gateway)("SCRIPT", "KILL") == "OK" and "killed" in runner.read()
    assert other.pipeline([("EVAL", INCR, 1, "k"), ("GET", "k")]) == [3, b"3"]
    assert gateway.metrics()["node_failures_total"] == 0


def test_a_script_that_a_busy_node_refused_is_loaded_later(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["busy-reply-threshold 100"])
    gateway, node = serve(cluster, *PATIENT), cluster.owner(slot_of("k"))
    second = serve(cluster, *PATIENT)
    client, runner = dial(gateway), dial(second)
    assert client("EVAL", INCR, 1, key_on(cluster, other_than(cluster, node))) == 1
    runner.send("EVAL", FOREVER, 1, "k")
    wait_until_busy(node)
    assert is_error(client("EVALSHA", DIGEST, 1, "k"), "BUSY")
    assert dial(second)("SCRIPT", "KILL") == "OK" and "killed" in runner.read()
    assert client.pipeline([("MULTI",), ("EVALSHA", DIGEST, 1, "k"), ("EXEC",)])[2] == [1]


def test_a_script_that_cannot_be_killed_says_so(make_cluster, serve, dial):
    cluster = make_cluster(2, config=["busy-reply-threshold 100"])
    gateway = serve(cluster)
    runner, node = dial(gateway), cluster.owner(slot_of("k"))
    runner.send("EVAL", f"redis.call('set', KEYS[1], 1) {FOREVER}", 1, "k")
    wait_until_busy(node)
    assert is_error(dial(gateway)("SCRIPT", "KILL"), "UNKILLABLE")
    node.kill()


@pytest.mark.long
def test_the_same_with_the_default_timeouts(make_cluster, serve, dial):
    """Both --timeout and the node's busy-reply-threshold are 5 s."""
    cluster = make_cluster(2)
    gateway = serve(cluster)
    runner, other = dial(gateway), dial(gateway)
    assert runner("GET", "k") is other("GET", "k") is None
    runner.socket.sendall(encode("EVAL", FOREVER, 1, "k"))
    wait_until(lambda: (reply := other("GET", "k")) and (is_error(reply, "BUSY") or
                                                         pytest.fail(reply)), "BUSY")
    runner.socket.settimeout(6)
    with pytest.raises(TimeoutError):
        runner.socket.recv(1)
    assert other("SCRIPT", "KILL") == "OK" and "killed" in runner.read()
