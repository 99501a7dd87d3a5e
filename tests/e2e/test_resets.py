"""`on_down: reset` and `flows --kill`."""

import contextlib
import socket
import time

import pytest

from changes_support import HTTP, await_health, with_pool
from lab import VIP4, VIPS, wait_until


def open_to_each(site, vip):
    """A connection to each backend, in their order."""
    found = {}
    while len(found) < len(site.backends):
        connection = site.client.http(vip)
        if found.setdefault(connection.get(), connection) is not connection:
            connection.close()
    return [found[backend.name] for backend in site.backends]


def await_reset(connection):
    connection.sock.settimeout(30)
    with pytest.raises(ConnectionResetError):
        connection.sock.recv(1)


def sessions(backend):
    return backend.run("ss", "-Hnt", "state", "established", "sport", ":80").stdout.count("\n")


@pytest.mark.parametrize("forward, family",
                         [("nat", 4), ("ipip", 6), ("nat", 6), ("gue", 4), ("l2", 4)])
def test_a_failed_backends_connections_are_reset(make_site, forward, family):
    site, vip = make_site(backends=2), VIPS[family]
    site.receive()
    site.balancer.start(with_pool(site.config(forward=forward, family=family, health=HTTP),
                                  on_down="reset"))
    await_health(site, "up", "up")
    doomed, spared = open_to_each(site, vip)
    site.backends[0].set_healthy(False)
    await_health(site, "down", "up")
    if forward == "nat":
        await_reset(doomed)
    else:
        with pytest.raises(ConnectionResetError):
            doomed.get()
    assert spared.get() == site.client.get(vip) == "web2"

    site.backends[1].set_healthy(False)
    await_health(site, "down", "down")
    if forward == "nat":
        await_reset(spared)

    def lasts():
        """All are used again, once the pass that resets has ended."""
        connection, began = site.client.http(vip), time.monotonic()
        with contextlib.suppress(OSError):
            while connection.get() and time.monotonic() < began + 1.5:
                time.sleep(0.1)
            return True

    wait_until(lasts, "a new connection lasts", 30)


def test_kill_ends_the_flows_that_match_at_both_ends(make_site):
    site = make_site(backends=2)
    first = site.backends[0]
    for backend in site.backends:
        backend.serve_udp(backend.ip4, 80)
    site.balancer.start(site.config(protocol=["tcp", "udp"]))
    doomed, spared = open_to_each(site, VIP4)
    assert site.balancer.json("flows", "--kill", "--client", "192.0.2.0/24")["flows"] == []
    killed = site.balancer.json("flows", "--kill", "--backend", first.ip4, "--service", "www")
    assert f"{site.client.ip4}:{doomed.sock.getsockname()[1]}" in [
        flow["client"] for flow in killed["flows"]]
    await_reset(doomed)
    wait_until(lambda: not sessions(first), "the backend is reset too")
    assert spared.get() == "web2"

    with site.client.connect(VIP4, 80, socket.SOCK_DGRAM) as sock:
        sock.send(b"?")
        sock.recv(99)
        flows = "flows", "--client", f"{site.client.ip4}:{sock.getsockname()[1]}"
        assert "udp" in site.balancer.ringlb(*flows, "--kill").stdout
        assert "udp" not in site.balancer.ringlb(*flows).stdout


def test_resets_that_are_lost_are_repeated(make_site):
    """The client misses the SYN that asks for one connection's sequence number, and the other's
    RST. The backend misses its RSTs."""
    site = make_site(backends=1)
    backend = site.backends[0]
    site.balancer.start(site.config())
    doomed = [site.client.http(VIP4) for _ in range(2)]
    assert [connection.get() for connection in doomed] == ["web1"] * 2
    ports = [connection.sock.getsockname()[1] for connection in doomed]
    losses = {site.client: [f"tcp dport {port} tcp flags {flag}"
                            for port, flag in zip(ports, ["syn", "rst"])],
              backend: ["tcp dport 80 tcp flags rst"]}
    for host, matches in losses.items():
        host.run("nft", "-f", "-", input="table ip lossy { chain in { type filter hook input "
                 f"priority 0; {''.join(f'{match} counter drop; ' for match in matches)}}}; }}")
    site.balancer.ringlb("flows", "--kill")
    for host in losses:
        wait_until(lambda: "packets 0" not in host.run("nft", "list", "ruleset").stdout, "a loss")
        host.run("nft", "delete", "table", "ip", "lossy")
    for connection in doomed:
        await_reset(connection)
    wait_until(lambda: not sessions(backend), "the backend is reset too")


def test_kill_ends_a_tracked_connection_without_a_controller(make_site):
    site = make_site(backends=2)
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    doomed, spared = open_to_each(site, VIP4)
    site.balancer.ringlb("backend", "drain", "web", site.backends[0].ip4)
    assert doomed.get() == "web1"
    site.balancer.kill()
    site.balancer.ringlb("flows", "--kill", "--backend", site.backends[0].ip4)
    with pytest.raises(ConnectionResetError):
        doomed.get()
    assert spared.get() == "web2"
