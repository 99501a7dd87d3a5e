"""Clients that leave: all that they sent runs, and all that they can still read reaches them."""

import contextlib
import socket
import time

import pytest
from gateway_support import blocked_clients, is_closed

from lab.gateway import encode
from lab.process import cpu_seconds
from lab.redis_cluster import wait_until

VALUE = b"v" * 10000
REPLIES = b"+OK\r\n$%d\r\n%b\r\n+OK\r\n" % (len(VALUE), VALUE)


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
def leaver(gateway):
    """It has said QUIT, while its last replies still wait in the gateway's socket."""
    with socket.socket() as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        peer.settimeout(20)
        peer.connect(("127.0.0.1", gateway.port))
        peer.sendall(encode("SET", "k", VALUE) + encode("GET", "k") + encode("QUIT"))
        wait_until(lambda: gateway.metrics()["sent_bytes_total"] == len(REPLIES), "the replies")
        assert gateway.metrics()["clients"] == 1
        yield peer


def test_it_gets_them_all_though_it_sends_more(gateway, leaver):
    leaver.sendall(encode("PING"))
    with leaver.makefile("rb") as replies:
        assert replies.read(len(REPLIES)) == REPLIES
    wait_until(lambda: gateway.metrics()["clients"] == 0, "the client to go")


def test_it_is_freed_if_it_leaves_without_them(gateway, leaver):
    leaver.close()
    wait_until(lambda: gateway.metrics()["clients"] == 0, "the client to go")


def test_the_gateway_sleeps_while_it_waits(gateway, leaver):
    before = cpu_seconds(gateway.process.pid)
    time.sleep(1)
    assert cpu_seconds(gateway.process.pid) - before < 0.2


@pytest.mark.parametrize("warm", [False, True])
def test_all_commands_of_a_client_that_closes_at_once_run(gateway, client, connect, warm):
    leaver = connect(gateway)
    if warm:
        assert leaver("GET", "k") is None
    leaver.socket.sendall(b"".join(encode("SET", f"key{n}", n) for n in range(1000)))
    leaver.close()
    wait_until(lambda: client("DBSIZE") == 1000, "every command to run")


def test_a_blocking_command_that_need_not_wait_is_answered_after_a_half_close(gateway, client):
    for number in range(50):
        client("RPUSH", "list", number)
        with contextlib.closing(gateway.connect()) as leaver:
            leaver.socket.sendall(encode("BLPOP", "list", 0) + encode("LLEN", "list"))
            leaver.socket.shutdown(socket.SHUT_WR)
            assert (leaver.read(), leaver.read()) == ([b"list", b"%d" % number], 0)


def test_one_that_must_wait_ends_with_its_client(cluster, gateway, client, connect):
    leaver = connect(gateway)
    leaver.socket.sendall(encode("BLPOP", "list", 0) + encode("SET", "never", 1))
    leaver.socket.shutdown(socket.SHUT_WR)
    assert is_closed(leaver)
    wait_until(lambda: blocked_clients(cluster) == 0, "the node to let go")
    assert client.pipeline([("RPUSH", "list", 1), ("LLEN", "list"), ("GET", "never")]) == [
        1, 1, None]
