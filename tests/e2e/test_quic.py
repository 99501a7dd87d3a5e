"""`steer: quic` between ngtcp2's HTTP/3 client and server."""

import re
import signal
import socket

import pytest

from changes_support import pool_of, refusal, with_pool
from lab import VIP4, VIPS, endpoint, wait_until
from lab.certificates import Certificate
from lab.dns import DnsServer
from lab.machine import ROOT, compile_c

CLIENTS = 8
# A client that migrates takes a new connection ID. One whose NAT has rebound knows nothing of it.
MOVES = {"migrates": [], "rebinds": ["--nat-rebinding"]}


def serve_http3(site, address=None, family=4, ids=None, hosts=None):
    """Each backend answers /name with its own, at `address` or else at its own address."""
    issued = Certificate(site.directory, "www", "www.example.com")
    library = site.directory / "quic_server_id.so"
    if ids:
        compile_c("-shared", "-fPIC", "-D_GNU_SOURCE", "tests/e2e/quic_server_id.c", "-o", library)
    for n, backend in enumerate(hosts or site.backends):
        (backend.directory / "name").write_text(backend.name)
        server = backend.spawn(
            "gtlsserver", "--quiet", "--htdocs", backend.directory,
            address or backend.address(family), 443, issued.key, issued.cert,
            env={"LD_PRELOAD": str(library), "QUIC_ID": ids[n]} if ids else {})
        server.wait_until(lambda: backend.run("ss", "-Hlun", "sport = 443").stdout, "it listens")


def start_clients(site, vip, move):
    """Each one shakes hands, goes to another port, and only then makes its request."""
    clients = []
    for _ in range(CLIENTS):
        folder = site.client.directory / f"download-{len(site.client.daemons)}"
        folder.mkdir()
        clients.append((folder, site.client.spawn(
            "gtlsclient", "--no-quic-dump", "--exit-on-all-streams-close", "--timeout=60s",
            "--change-local-addr=500ms", *MOVES[move], "--delay-stream=700ms",
            f"--download={folder}", vip, 443, "https://www.example.com/name")))
    return clients


def answers(clients):
    for _, client in clients:
        assert client.wait(30) == 0, client.output()[-2000:]
        assert "Local address is now" in client.output()
    return [(folder / "name").read_text() for folder, _ in clients]


def with_ids(config, ids):
    for backend, quic_id in zip(config["pools"][0]["backends"], ids):
        backend["quic_id"] = quic_id
    return config


@pytest.mark.parametrize("forward, family",
                         [("nat", 4), ("gue", 6), ("l2", 4), ("ipip", 4), ("nat", 6)])
def test_a_client_that_migrates_finds_its_server_by_its_id(site, forward, family):
    ids = ["0a01", "0a02", "0a03"]
    site.receive()
    serve_http3(site, None if forward == "nat" else VIPS[family], family, ids)
    site.balancer.start(with_ids(
        site.config(family=family, port=443, forward=forward, steer="quic"), ids))
    assert set(answers(start_clients(site, VIPS[family], "migrates"))) <= {"web1", "web2", "web3"}
    assert site.balancer.status()["events"]["quic_ids_unknown"] == 0


@pytest.mark.parametrize("family", [4, pytest.param(6, marks=pytest.mark.long)])
def test_nat_keeps_a_rebinding_client_on_an_unmodified_server(site, family):
    serve_http3(site, family=family)
    site.balancer.start(site.config(family=family, port=443, steer="quic"))
    assert set(answers(start_clients(site, VIPS[family], "rebinds"))) <= {"web1", "web2", "web3"}
    assert site.balancer.status()["events"]["quic_flows_rebound"] >= CLIENTS


@pytest.mark.long
def test_nat_remembers_the_ids_of_a_server_on_the_balancer(site):
    serve_http3(site, hosts=[site.balancer])
    site.balancer.start(site.config([site.balancer], port=443, steer="quic"))
    assert set(answers(start_clients(site, VIP4, "rebinds"))) == {"lb1"}
    assert site.balancer.status()["events"]["quic_flows_rebound"] >= CLIENTS


def recipe(site):
    """The manual's config, with the lab's addresses."""
    page = (ROOT / "docs/recipes.md").read_text()
    text = re.search(r"^## HTTP/3$.*?```yaml\n(.*?)```", page, re.S | re.M)[1]
    for n, backend in enumerate(site.backends):
        text = text.replace(f"192.0.2.{11 + n}", backend.ip4)
    return text, re.findall(r'quic_id: "(\w+)"', text)


def test_the_recipe_keeps_connections_to_backends_that_leave(site):
    lb = site.balancer
    text, ids = recipe(site)
    site.receive()
    for backend in site.backends:
        backend.stop()
        backend.ports = (443,)
        backend.start()
    serve_http3(site, VIP4, ids=ids)
    lb.start(text)
    assert site.client.get(VIP4, port=443).startswith("web")
    lb.ringlb("backend", "remove", "web", site.backends[2].ip4)

    clients = start_clients(site, VIP4, "migrates")
    for _, client in clients:
        wait_until(lambda: "handshake has been confirmed" in client.output(), "a handshake", 30)
        client.signal(signal.SIGSTOP)
    lb.ringlb("backend", "add", "web", site.backends[2].ip4, "--quic-id", ids[2])
    lb.ringlb("backend", "drain", "web", site.backends[0].ip4)
    lb.ringlb("backend", "remove", "web", site.backends[1].ip4)
    lb.stop()
    lb.start()
    for _, client in clients:
        client.signal(signal.SIGCONT)
    assert "web3" not in answers(clients)
    assert set(answers(start_clients(site, VIP4, "rebinds"))) == {"web3"}

    which = lb.json("which", "udp", "198.51.100.7:5", endpoint(VIP4, 443), "--connection-id",
                    f"00{ids[0]}0123456789")
    assert (which["backend"], which["reason"]) == (
        site.backends[0].ip4, "its `quic_id` is in the connection ID")
    assert [backend["quic_id"] for backend in pool_of(site)["backends"]] == [ids[0], ids[2]]


@pytest.mark.long
def test_a_backend_is_in_use_for_as_long_as_packets_name_it(site):
    lb, leaving = site.balancer, site.backends[0]
    site.receive()
    for backend in site.backends:
        backend.serve_udp(VIP4, 443)
    lb.start(with_ids(site.config(port=443, forward="ipip", steer="quic", flow_timeout="3s"),
                      ["01", "02", "03"]))
    client = site.client.connect(VIP4, 443, socket.SOCK_DGRAM)

    def reaches_it():
        client.send(b"\x40\x00\x01" + bytes(20))
        return client.recv(99).startswith(b"web1")

    waiting = lb.spawn(lb.binary, "backend", "drain", "web", leaving.ip4, "--timeout", "7s")
    wait_until(lambda: not (reaches_it() and waiting.running), "the wait ends", 30)
    assert waiting.wait() == 1 and reaches_it()
    lb.ringlb("backend", "remove", "web", leaving.ip4)
    assert reaches_it()
    wait_until(lambda: "leaving" not in pool_of(site), "it is forgotten", 30)
    assert "quic_id" not in lb.json("which", "udp", "198.51.100.7:5", endpoint(VIP4, 443),
                                    "--connection-id", "00010123")["reason"]


def test_giving_an_id_to_another_server_wants_force(site):
    config = site.config(port=443, steer="quic")
    site.balancer.start(with_ids(config, ["01", "02", "03"]))
    path = site.balancer.write_config(with_ids(config, ["02", "01", "03"]), "next.yaml")
    assert "`quic_id` 01" in refusal(site, "apply", path)
    assert "`quic_id`" in refusal(site, "backend", "add", "web", "10.1.0.99")


def test_a_host_name_with_an_id_is_one_server(site):
    lb, (one, two, three) = site.balancer, (backend.ip4 for backend in site.backends)
    DnsServer(site, site.inside, lb).serve({"a.test": [one], "b.test": [two, three]})
    config = with_pool(site.config(port=443, steer="quic"), backends=[
        {"address": "a.test", "quic_id": "01"}, {"address": "b.test", "quic_id": "02"}])
    lb.start(config)
    assert [(backend["address"], backend["quic_id"]) for backend in pool_of(site)["backends"]] == [
        (one, "01"), (two, "02")]
    wait_until(lambda: "share its `quic_id`" in str(lb.status()["problems"]), "the warning")
    lb.ringlb("backend", "weight", "web", "a.test", 2)
    srv = with_pool(config, backends=[{"srv": "_h3._udp.web.test", "quic_id": "01"}])
    assert "one by one" in refusal(site, "apply", lb.write_config(srv, "next.yaml"))
