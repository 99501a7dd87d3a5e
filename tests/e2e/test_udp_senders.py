"""Senders with a fixed port, as syslog and statsd have, leave a server that has stopped."""

import contextlib
import socket

import pytest

from lab import VIP4, wait_until


class Sink:
    """A UDP server that never answers."""

    def __init__(self, backend):
        self.backend = backend
        self.start()

    def start(self):
        self.sock = self.backend.open_socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.sock.bind(("0.0.0.0", 514))
        self.sock.setblocking(False)

    def read(self):
        got = set()
        with contextlib.suppress(BlockingIOError):
            while True:
                got.add(self.sock.recv(100))
        return got - {b""}


@pytest.mark.parametrize("forward, fate",
                         [("ipip", "stays"), ("l2", "stays"), ("gue", "drain"), ("ipip", "remove")])
def test_senders_leave_a_stopped_server_that_is_not_checked(make_site, forward, fate):
    site = make_site(backends=2)
    site.receive()
    first, second = sinks = [Sink(backend) for backend in site.backends]
    site.balancer.start(site.config(forward=forward, port=514, protocol="udp", flow_timeout="1h"))
    senders = [site.client.open_socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(40)]

    def deliver(among, who=senders):
        """Until each sender is heard. Returns how many of them each sink heard."""
        for sink in among:
            sink.read()
        heard = [set() for _ in among]

        def all_heard():
            for number, sender in enumerate(who):
                sender.sendto(b"%d" % number, (VIP4, 514))
            for sink, got in zip(among, heard):
                got |= sink.read()
            return len(set().union(*heard)) == len(who)

        wait_until(all_heard, "every sender is heard", 30)
        return [len(got) for got in heard]

    def first_backend():
        return site.balancer.status()["pools"][0]["backends"][0]

    shares = deliver(sinks)
    if fate != "stays":
        site.balancer.ringlb("backend", fate, "web", first.backend.ip4)
    assert deliver(sinks) == shares and all(shares)
    first.sock.close()
    assert deliver([second]) == [len(senders)]
    if fate == "stays":
        assert "UDP port is closed" in first_backend()["error"]
        assert first_backend()["health"] == "unchecked"
        first.start()
        wait_until(lambda: "error" not in first_backend(), "the port is seen to be open", 30)
        assert deliver(sinks) == [0, len(senders)]
        newcomers = [site.client.open_socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(40)]
        assert all(deliver(sinks, newcomers))
    second.sock.close()
    first.sock.close()
