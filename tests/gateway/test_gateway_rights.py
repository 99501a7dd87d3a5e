"""A client has the rights of its own credentials, and never the gateway's."""

import subprocess

import pytest
from gateway_support import is_closed, is_error, key_on

from lab.gateway import Gateway
from lab.redis_cluster import RedisCluster, free_port, wait_until

SECRET = "correct horse"
USERS = ["user layout on >layout-secret +cluster|nodes +cluster|slots +command",
         "user reader on >reader-secret ~public:* +@read",
         "user plain on >plain-secret ~* +@all -multi"]


@pytest.fixture(scope="module")
def locked_cluster(ringlb):
    with RedisCluster.on_loopback(3, password=SECRET, config=USERS,
                                  node_timeout_ms=60000) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def locked(locked_cluster, tmp_path_factory):
    file = tmp_path_factory.mktemp("gateway") / "password"
    file.write_bytes(b"\xef\xbb\xbflayout-secret\r\n \r\n")
    with Gateway(locked_cluster.seeds, "--user", "layout", "--password-file", file) as gateway:
        yield gateway
    assert "secret" not in gateway.log and SECRET not in gateway.log


@pytest.mark.parametrize("command", [
    "GET k", "MGET a b", "PING", "INFO", "CLUSTER SLOTS", "COMMAND", "HELLO 3", "SUBSCRIBE x",
    "MULTI"])
def test_nothing_works_without_a_password(locked, connect, command):
    assert connect(locked)("AUTH", SECRET) == "OK"
    assert is_error(connect(locked)(*command.split()), "NOAUTH")


def test_commands_behind_a_wrong_password_do_not_run(locked, connect):
    client = connect(locked)
    replies = client.pipeline([("AUTH", "wrong"), ("SET", "never", 1), ("AUTH", SECRET),
                               ("AUTH", "wrong"), ("GET", "never"), ("RESET",), ("GET", "never")])
    assert [reply and reply.split()[0] for reply in replies] == [
        "WRONGPASS", "NOAUTH", "OK", "WRONGPASS", None, "RESET", "NOAUTH"]


def test_each_user_has_its_own_rights(locked, connect):
    owner, reader = connect(locked), connect(locked)
    assert owner("AUTH", SECRET) == owner("MSET", "public:a", 1, "private", 2) == "OK"
    assert reader("HELLO", 3, "AUTH", "reader", "reader-secret")[b"proto"] == 3
    assert reader("MGET", "public:a", "public:b") == [b"1", None]
    for command in ("MGET public:a private", "SET public:a 2", "FLUSHALL", "BLPOP private 1",
                    "SUBSCRIBE news", "WATCH private", "INFO", "CONFIG GET *"):
        assert is_error(reader(*command.split()), "NOPERM"), command
    assert owner("GET", "private") == b"2" and owner("ACL", "WHOAMI") == b"default"


def test_a_user_without_multi_is_told_at_multi(locked, connect):
    replies = connect(locked).pipeline([("AUTH", "plain", "plain-secret"), ("MULTI",)])
    assert is_error(replies[1], "NOPERM")


def test_a_changed_password_stops_new_logins(locked, connect):
    owner = connect(locked)
    owner("AUTH", SECRET)
    assert owner("ACL", "SETUSER", "temporary", "on", ">old", "~*", "+@all") == "OK"
    assert connect(locked).pipeline([("AUTH", "temporary", "old"), ("DBSIZE",)])[0] == "OK"
    assert owner("ACL", "SETUSER", "temporary", "resetpass", ">new") == "OK"
    assert is_error(connect(locked)("AUTH", "temporary", "old"), "WRONGPASS")


@pytest.fixture
def log_in(locked, connect):
    """Makes a user with the password "old". Returns the owner and that many clients of the user."""
    def make(user, count):
        owner, clients = connect(locked), [connect(locked) for _ in range(count)]
        owner("AUTH", SECRET)
        assert owner("ACL", "SETUSER", user, "reset", "on", ">old", "~*", "&*", "+@all") == "OK"
        assert [client("AUTH", user, "old") for client in clients] == ["OK"] * count
        assert clients[0]("DBSIZE") >= 0
        return owner, clients
    return make


@pytest.mark.parametrize("command", ["BLPOP K 1", "WATCH K", "SSUBSCRIBE K", "EVAL return(1) 1 K"])
def test_a_client_whose_password_has_changed_is_closed(locked_cluster, locked, connect, log_in,
                                                       command):
    user = command.split()[0]
    owner, (*busy, idle) = log_in(user, 3)
    assert owner("ACL", "SETUSER", user, "resetpass", ">new") == "OK"
    for client, node in zip(busy, locked_cluster.nodes):
        client.socket.sendall(
            f"PING\n{command.replace(' K', ' ' + key_on(locked_cluster, node))}\nPING\n".encode())
        assert client.read() == "PONG" and is_closed(client)
    assert is_closed(idle) and "has a password changed" in locked.log and "old" not in locked.log
    assert connect(locked)("AUTH", user, "new") == "OK"


def test_a_deleted_users_clients_are_closed(log_in):
    owner, (client,) = log_in("leaving", 1)
    assert owner("ACL", "DELUSER", "leaving") == 1
    assert is_closed(client)


def test_a_node_that_lacks_a_user_closes_only_who_needs_it(locked_cluster, log_in):
    _, (unlucky, other) = log_in("patchy", 2)
    lacking, *rest = locked_cluster.nodes
    lacking.call("ACL", "DELUSER", "patchy")
    # Until the gateway notices that the node has hung up, it loses commands instead.
    with pytest.raises(EOFError):
        wait_until(lambda: unlucky("GET", key_on(locked_cluster, lacking)) is None, "the end")
    assert [other("BLPOP", key_on(locked_cluster, node), "0.2") for node in rest] == [None, None]


def test_a_client_from_before_the_password_is_closed(cluster, start_gateway, connect, cleanup):
    client = connect(start_gateway())
    assert client("GET", "k") is None
    for node in cluster.nodes:
        node.call("CONFIG", "SET", "requirepass", "now")
        cleanup.callback(node.call, "CONFIG", "SET", "requirepass", "")
    client.send("BLPOP", "k", 1)
    assert is_closed(client)


def test_a_new_password_is_not_bypassed_by_old_links(cluster, start_gateway, connect, cleanup):
    gateway = start_gateway()
    assert connect(gateway)("MSET", "a", 1, "b", 2, "c", 3) == "OK"
    for node in cluster.nodes:
        node.call("CONFIG", "SET", "requirepass", "now")
        cleanup.callback(node.call, "CONFIG", "SET", "requirepass", "")
    assert all(is_error(connect(gateway)("GET", key), "NOAUTH") for key in "abc")


def test_a_stranger_cannot_send_much(locked, connect):
    client = connect(locked)
    client.socket.sendall(b"*2\r\n$3\r\nGET\r\n$1000000\r\n")
    assert client.read() == "ERR Protocol error: unauthenticated bulk length"


def start(ringlb, *options):
    return subprocess.run([ringlb, "gateway", "--listen", str(free_port()), *options],
                          capture_output=True, text=True, timeout=20)


@pytest.mark.parametrize("content, user, message", [
    (None, None, "it wants a password"), (b"a guess\n", None, "refused the password"),
    (b"reader-secret", "reader", "+cluster|nodes"), (b"", None, "is empty"),
    (b"a guess\nanother\n", None, "several lines"), ("a guess".encode("utf-16"), None, "UTF-8")])
def test_the_gateways_own_bad_credentials(ringlb, locked_cluster, tmp_path, content, user, message):
    options = ["--cluster", locked_cluster.seeds[0], *(["--user", user] if user else [])]
    if content is not None:
        (tmp_path / "password").write_bytes(content)
        options += ["--password-file", tmp_path / "password"]
    result = start(ringlb, *options)
    assert result.returncode == 1 and message in result.stderr and "a guess" not in result.stderr


@pytest.mark.parametrize("option, value", [
    ("--listen", "127.0.0.1"), ("--threads", "0"), ("--timeout", "5"), ("--max-memory", "lots"),
    ("--client-memory", "100"), ("--cluster", "no-port"), ("--metrics", "99999"),
    ("--allow", "192.0.2.0/33")])
def test_wrong_usage_names_the_option_and_value(ringlb, cluster, option, value):
    result = start(ringlb, "--cluster", cluster.seeds[0], option, value)
    assert result.returncode == 2 and f"{option}: " in result.stderr and value in result.stderr


def test_a_busy_port(ringlb, cluster, gateway):
    busy = start(ringlb, "--cluster", f"localhost:{cluster.nodes[0].port}",
                 "--listen", str(gateway.port))
    assert busy.returncode == 1 and f"cannot listen on 127.0.0.1:{gateway.port}" in busy.stderr
