"""Memory, many clients, and stopping."""

import contextlib
import re
import resource
import signal
import socket
from pathlib import Path

import pytest
from gateway_support import PATIENT, blocked_clients, info_number, is_error, key_on

from lab.gateway import encode
from lab.redis_cluster import wait_until

MIB = 1 << 20


def memory(gateway, field):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024


@pytest.mark.long
def test_the_largest_value_passes_and_its_memory_returns(start_gateway, connect):
    gateway = start_gateway("--timeout", "100s")
    client, block = connect(gateway), bytes(range(256)) * 4096
    client.socket.settimeout(100)
    client.socket.sendall(b"*3\r\n$3\r\nSET\r\n$3\r\nbig\r\n$%d\r\n" % (512 * MIB))
    for _ in range(512):
        client.socket.sendall(block)
    client.socket.sendall(b"\r\n" + encode("GET", "big"))
    assert client.read() == "OK" and client.file.readline() == b"$536870912\r\n"
    assert all(client.file.read(MIB) == block for _ in range(512))
    assert memory(gateway, "VmHWM") < 700 * MIB
    wait_until(lambda: memory(gateway, "VmRSS") < 50 * MIB, "the memory to return")


def test_a_request_that_a_node_rejects_cuts_off_nobody_else(cluster, gateway, client, cleanup):
    owner = cluster.owner(cluster.slot("k"))
    owner.call("CONFIG", "SET", "proto-max-bulk-len", "1mb")
    cleanup.callback(owner.call, "CONFIG", "SET", "proto-max-bulk-len", "512mb")
    shared = client("EVAL", "return 1", 1, "k") and owner.call("CLIENT", "LIST").count(b"cmd=eval ")
    assert client("SET", "k", b"x" * 2 * MIB).startswith("ERR")
    assert owner.call("CLIENT", "LIST").count(b"cmd=eval ") == shared > 0


def test_a_client_that_does_not_read_is_held_back(start_gateway, connect):
    gateway = start_gateway()
    client, value = connect(gateway), b"x" * MIB
    client("SET", "k", value)
    client.socket.sendall(encode("GET", "k") * 400)
    wait_until(lambda: gateway.metrics()["sent_bytes_total"] > 100000, "the replies to start")
    assert connect(gateway)("STRLEN", "k") == MIB
    assert all(client.read() == value for _ in range(400))
    assert memory(gateway, "VmHWM") < 150 * MIB


def test_a_client_may_write_a_long_pipeline_before_it_reads(client):
    client("SET", "k", b"v" * 200)
    client.socket.sendall(encode("GET", "k") * 500000)
    assert client.file.read(208 * 500000) == b"$200\r\n%b\r\n" % (b"v" * 200) * 500000


def test_only_the_client_that_never_reads_is_cut(start_gateway, connect):
    gateway = start_gateway("--client-memory", "4MiB", "--timeout", "1s")
    offender, bystander = connect(gateway), connect(gateway)
    bystander("SET", "k", b"v" * 10000)
    with pytest.raises(ConnectionError):
        for _ in range(500):
            offender.socket.sendall(encode("GET", "k") * 10000)
    assert bystander("STRLEN", "k") == 10000 and gateway.metrics()["clients_cut_total"] == 1
    assert memory(gateway, "VmHWM") < 64 * MIB


def test_the_total_limit_cuts_the_largest(start_gateway, connect):
    gateway = start_gateway("--max-memory", "64MiB", "--threads", "2")
    offender, modest = connect(gateway), connect(gateway)
    request = encode("SET", "k", b"x" * 8 * MIB)
    modest.socket.sendall(request[:-2])
    with pytest.raises(ConnectionError):
        offender.send("SET", "big", b"x" * 200 * MIB)
    modest.socket.sendall(request[-2:])
    assert modest.read() == "OK" and "--max-memory" in gateway.log
    assert memory(gateway, "VmHWM") < 128 * MIB


def test_a_slow_subscriber_costs_little_and_only_it_is_cut(start_gateway, connect):
    gateway = start_gateway()
    slow, quick, publisher = connect(gateway), connect(gateway), connect(gateway)
    assert slow("SUBSCRIBE", "news") == quick("SUBSCRIBE", "news")
    message, receivers = b"x" * 10000, [2]
    while receivers[-1] == 2 and len(receivers) < 20000:
        receivers += publisher.pipeline([("PUBLISH", "news", message)] * 10)
        assert [quick.read()[2] for _ in range(10)] == [message] * 10
    assert receivers[-1] == 1 and memory(gateway, "VmHWM") < 40 * MIB
    assert len(slow.file.read()) < len(receivers) * len(message)


def test_ten_thousand_clients_share_a_few_links(start_gateway, cleanup):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    gateway = start_gateway("--threads", "2", "--max-clients", "10000")
    address = ("127.0.0.1", gateway.port)
    clients = [cleanup.enter_context(socket.create_connection(address, 20)) for _ in range(10000)]
    for number, client in enumerate(clients):
        client.sendall(encode("INCRBY", f"key{number}", number))
    assert [int(client.recv(20)[1:]) for client in clients] == list(range(10000))
    assert gateway.metrics()["node_connections"] == 6 and memory(gateway, "VmRSS") < 64 * MIB
    with contextlib.closing(gateway.connect()) as extra:
        assert extra.read() == "ERR max number of clients reached"


FEW_FILES = ["prlimit", "--nofile=1024"]


def test_every_client_that_is_admitted_can_block(cluster, serve, dial):
    gateway = serve(cluster, *PATIENT, prefix=FEW_FILES)
    writer, *others = [dial(gateway) for _ in range(448)]
    assert dial(gateway).read() == "ERR max number of clients reached"
    for number, client in enumerate(others):
        client.send("BLPOP", f"list{number}", 0)
    wait_until(lambda: blocked_clients(cluster) == len(others), "all to block")
    assert writer("WATCH", "k") == "OK" and gateway.metrics()["clients"] == 448
    for number, client in enumerate(others):
        assert writer("RPUSH", f"list{number}", "job") == 1 and client.read()[1] == b"job"


def test_past_that_only_the_command_that_needs_a_descriptor_fails(cluster, serve, dial):
    gateway = serve(cluster, *PATIENT, "--max-clients", "800", prefix=FEW_FILES)
    writer, *others = [dial(gateway) for _ in range(600)]
    replies = [client("SUBSCRIBE", "news") for client in others]
    refused = [reply for reply in replies if is_error(reply)]
    assert len(refused) == 599 - 296 and "no file descriptor or port" in refused[0]
    assert writer("MSET", "a", 1, "b", 2, "c", 3) == others[-1]("SET", "d", 4) == "OK"
    assert writer("PUBLISH", "news", "hi") == 296 and "not all of 800 clients" in gateway.log


def test_keyspace_subscribers_leave_room_for_new_clients(make_cluster, serve, dial):
    gateway = serve(make_cluster(6), *PATIENT, prefix=FEW_FILES)
    for _ in range(128):
        reply = dial(gateway)("PSUBSCRIBE", "__keyspace@0__:*")
    assert all(dial(gateway)("PING") == "PONG" for _ in range(64))
    assert is_error(reply) and "no file descriptor or port" in reply


def test_many_logins_do_not_use_up_the_descriptors(cluster, serve, dial):
    """The default user has no password, so any will do, and each is a login with its own links."""
    gateway = serve(cluster, *PATIENT, prefix=FEW_FILES)
    keys = [key_on(cluster, node) for node in cluster.nodes]
    for number in range(400):
        client = dial(gateway)
        assert client("AUTH", "default", number) == "OK" and client("MGET", *keys) == [None] * 3


def test_sigterm_drains(cluster, start_gateway, connect, cleanup):
    gateway, node = start_gateway(), cluster.nodes[0]
    key = key_on(cluster, node)
    waiting, idle, blocked, transacting = (connect(gateway) for _ in range(4))
    assert waiting("PING") == idle("PING") == "PONG" and transacting("MULTI") == "OK"
    blocked.send("BLPOP", key_on(cluster, cluster.nodes[1]), 0)
    wait_until(lambda: blocked_clients(cluster) == 1, "the client to block")
    node.call("CLIENT", "PAUSE", 10000, "WRITE")
    cleanup.callback(node.call, "CLIENT", "UNPAUSE")
    waiting.socket.sendall(encode("INCR", key) * 3)
    wait_until(lambda: info_number(node, "clients", "blocked_clients"), "the writes to wait")
    gateway.process.send_signal(signal.SIGTERM)
    assert idle.file.read() == blocked.file.read() == b""
    with pytest.raises(ConnectionRefusedError):
        gateway.connect()
    node.call("CLIENT", "UNPAUSE")
    assert waiting.file.read() == b":1\r\n:2\r\n:3\r\n"
    assert transacting.pipeline([("INCR", key), ("EXEC",)]) == ["QUEUED", [4]]
    assert gateway.process.wait(10) == 0


def test_subscriptions_are_bounded(start_gateway, connect):
    client = connect(start_gateway("--client-memory", "1MiB"))
    assert client("SUBSCRIBE", "a" * 600000)[2] == 1
    assert "--client-memory" in client("SUBSCRIBE", "b" * 600000)
    assert client("UNSUBSCRIBE")[2] == 0 and client("SUBSCRIBE", "b" * 600000)[2] == 1


def test_half_sent_commands_take_little_of_the_total(start_gateway, connect):
    gateway = start_gateway("--max-memory", "16MiB")
    clients = [connect(gateway) for _ in range(800)]
    for client in clients:
        client.socket.sendall(encode("PING") + b"*2\r\n$3\r\nGET\r\n")
        assert client.read() == "PONG"
    assert gateway.metrics()["clients_cut_total"] == 0


def test_replies_that_pile_up_far_past_the_limit_cut_at_once(start_gateway, connect):
    gateway = start_gateway("--client-memory", "4MiB", "--timeout", "10m")
    offender, bystander = connect(gateway), connect(gateway)
    bystander("SET", "k", b"v" * 2 * MIB)
    offender.socket.sendall(encode("GET", "k") * 1000)
    wait_until(lambda: gateway.metrics()["clients_cut_total"] == 1, "the cut")
    assert bystander("GET", "k") == b"v" * 2 * MIB
