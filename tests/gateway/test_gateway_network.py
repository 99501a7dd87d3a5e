"""What shows only across a network: partitions, ports, and clients on other hosts."""

import pytest
from gateway_support import PATIENT, is_closed, is_error, slot_of

from lab.redis_cluster import Place, RedisCluster, wait_until

pytestmark = pytest.mark.bpf


def test_a_write_that_failed_in_a_partition_never_lands(remote):
    cluster = remote.start_cluster()
    client = remote.dial(remote.serve(cluster, "--timeout", "1s"))
    assert client("SET", "k", "first") == "OK"
    with remote.partition(cluster.owner(slot_of("k"))):
        assert is_error(client("SET", "k", "old"), "ERR lost node")
    wait_until(lambda: client("SET", "k", "new") == "OK", "the network to recover")
    wait_until(lambda: not remote.sockets("fin-wait-1"), "abandoned sockets to end")
    assert client("GET", "k") == b"new"


def test_nor_does_one_that_a_crashed_gateway_left_behind(remote):
    cluster = remote.start_cluster()
    gateway = remote.serve(cluster, *PATIENT)
    client, node = remote.dial(gateway), cluster.owner(slot_of("k"))
    assert client("SET", "k", "first") == "OK"
    with remote.partition(node):
        client.send("SET", "k", "old")
        wait_until(lambda: any(row.split()[1] == "29" for row in remote.sockets("established")),
                   "the write to be sent")
        gateway.kill()
    wait_until(lambda: node.call("GET", "k") == b"old" or not any(
        row.split()[1] == "30" for row in remote.sockets("fin-wait-1")), "the socket to end")
    assert node.call("GET", "k") == b"first"


def test_no_client_uses_up_the_ports_to_a_node(remote):
    cluster = remote.start_cluster()
    remote.near.sysctl({"net.ipv4.ip_local_port_range": "40000 40099"})
    gateway = remote.serve(cluster, *PATIENT)
    client = remote.dial(gateway)
    for _ in range(300):
        assert client("WATCH", "k") == client("UNWATCH") == "OK"
        assert client("SUBSCRIBE", "news")[2] == 1 and client("UNSUBSCRIBE")[2] == 0
    replies = [remote.dial(gateway)("WATCH", "k") for _ in range(90)]
    assert replies.count("OK") == 75 and "no file descriptor or port" in replies[-1]
    assert client("AUTH", "default", "another login") == client("SET", "k", 1) == "OK"


@pytest.fixture
def beside_its_nodes(remote):
    """Starts a cluster on the gateway's loopback, and a gateway that listens everywhere."""
    def start(*options, config=("protected-mode yes",), password=None):
        places = [Place("127.0.0.1", port, remote.near.prefix, config) for port in (7001, 7002)]
        cluster = remote.cleanup.enter_context(RedisCluster(places, password=password))
        gateway = remote.serve(cluster, "--listen", "0.0.0.0:6379", *options)
        gateway.port = 6379
        return cluster, gateway
    return start


def test_protected_mode_keeps_other_hosts_out(remote, beside_its_nodes):
    cluster, gateway = beside_its_nodes()
    local = remote.dial(gateway)
    assert local("SET", "k", 1) == "OK"
    for command in "", "FLUSHALL", "AUTH default x\nFLUSHALL", "HELLO 3 AUTH default x", "RESET":
        stranger = remote.dial_from_afar(6379)
        stranger.socket.sendall(f"{command}\n".encode())
        assert is_error(stranger.read(), "DENIED Redis is running in protected mode")
        assert is_closed(stranger)
    cluster.nodes[0].call("CONFIG", "SET", "protected-mode", "no")
    assert is_error(remote.dial_from_afar(6379).read(), "DENIED")
    cluster.nodes[1].call("CONFIG", "SET", "protected-mode", "no")
    assert remote.dial_from_afar(6379)("GET", "k") == b"1"


def test_nodes_that_will_not_say_count_as_protected(remote, beside_its_nodes):
    beside_its_nodes(config=["protected-mode yes", 'rename-command CONFIG ""'])
    assert is_error(remote.dial_from_afar(6379).read(), "DENIED")


def test_a_password_lifts_protected_mode(remote, beside_its_nodes, tmp_path):
    (tmp_path / "password").write_text("secret")
    beside_its_nodes("--password-file", tmp_path / "password", password="secret")
    client = remote.dial_from_afar(6379)
    assert is_error(client("GET", "k"), "NOAUTH") and client("AUTH", "secret") == "OK"


def test_allow_names_who_may_connect(remote, beside_its_nodes):
    cluster, _ = beside_its_nodes("--allow", f"203.0.113.0/24, {remote.far.ip4}")
    assert remote.dial_from_afar(6379)("SET", "k", 1) == "OK"
    for node in cluster.nodes:
        node.call("CONFIG", "SET", "protected-mode", "no")
    strict = remote.serve(cluster, "--listen", "[::]:6380", "--allow", "203.0.113.0/24")
    strict.port = 6380
    assert is_error(remote.dial_from_afar(6380).read(), "DENIED the gateway's --allow")
    assert remote.dial(strict)("GET", "k") == b"1"
