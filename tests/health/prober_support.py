"""Drives the prober, through driver.c."""

import contextlib
import json
import socket

import pytest

from lab import VIP4, VIP6, endpoint as at, wait_until
from lab.machine import PATIENCE, ringlb_binary

TCP, HTTP, DNS, REDIS, HTTPS, UDP, COMMAND = range(2, 9)
UP, DOWN = 1, 2
VIP = {4: VIP4, 6: VIP6}


class Prober:
    def __init__(self, host, raw=False, wrapper=()):
        self.host, self.raw = host, raw
        self.process = host.popen(*wrapper, ringlb_binary().parent / "tests/health/driver",
                                  stdin=-1)
        self.ask()

    def ask(self, **command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply, self.process.stderr.read()
        return json.loads(reply)

    def plan(self, kind, *backends, port=80, family=4, **changes):
        """Starts checks of hosts, and moves the earlier checks to the same plan."""
        plan = dict(kind=kind, paths=[None], protocol=socket.IPPROTO_TCP, interval=40, rise=2,
                    raw=self.raw, fall=3, timeout=1000 * PATIENCE, source=self.host.address(family),
                    backends=[dict(address=at(b.address(family), port), mac=b.mac)
                              for b in backends])
        self.ask(**{**plan, **changes, "port": changes.get("health_port", 0)})

    def until(self, condition, timeout=10):
        def checks():
            found = self.ask()["checks"]
            return found if all(map(condition, found)) else None
        return wait_until(checks, "the checks to get there", timeout)

    def decided(self):
        return self.until(lambda check: check["verdict"] != "pending")

    def results(self):
        return [check["error"] or check["verdict"] for check in self.decided()]

    def raw_ports(self):
        """The first raw probe reserves them."""
        self.plan(TCP, self.host, raw=True, interval=3600000)
        self.decided()
        return self.ask()["ports"]

    def close(self):
        _, errors = self.process.communicate(timeout=20 * PATIENCE)
        assert (self.process.returncode, errors) == (0, "")


def only(transport):
    return pytest.mark.parametrize("prober", [transport], indirect=True)


@contextlib.contextmanager
def listening(host, port=90, family=socket.AF_INET):
    with host.open_socket(family) as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.bind(("", port))
        server.listen()
        yield server


@contextlib.contextmanager
def firewall(host, rule):
    host.run("nft", "add table inet test; add chain inet test input "
                    f"{{ type filter hook input priority 0; }}; add rule inet test input {rule}")
    try:
        yield
    finally:
        host.run("nft", "delete table inet test")
