"""Connections to backends."""

import signal
from pathlib import Path

import pytest
from nginx_support import (KEYS, RING, SILENT_PORT, Client, SilentBackends, addresses, config,
                           front)

from lab import wait_until

pytestmark = pytest.mark.bpf


def connections_used(client, keys=KEYS):
    return {client.get(key).headers["Connection-Number"] for key in keys}


def test_connections_are_kept_by_default_and_outlast_changes(router):
    router.start(config(addresses(5)))
    client = router.serve()
    first = connections_used(client)
    assert len(first) == 5
    router.apply(config(addresses(6)[::-1], ring="ketama"))
    second = connections_used(client)
    assert len(second) == 6 and first < second


@pytest.mark.parametrize("upstream, connections", [
    (f"ringlb {RING} $uri keepalive=0;", 12),
    (f"ringlb {RING} $uri; keepalive_requests 4;", 3),
])
def test_limits_on_reuse(router, upstream, connections):
    router.start(config(addresses(1)))
    assert len(connections_used(router.serve(front(upstream)), KEYS[:12])) == connections


def test_keepalive_limits_the_idle_connections_of_each_backend(router):
    silent = SilentBackends(router)
    router.start(config(addresses(2, SILENT_PORT)))
    router.serve(front(f"ringlb {RING} $uri keepalive=2;"))
    clients = [Client(router) for _ in range(20)]
    for client, key in zip(clients, KEYS):
        client.send(key)
        silent.accept()
    silent.answer_all(keep_alive=True)
    assert {client.receive().status for client in clients} == {200}
    assert router.connections_to(SILENT_PORT) == sorted(2 * addresses(2, SILENT_PORT))


@pytest.mark.parametrize("path, setting", [("/brief", ""), ("/", "keepalive_timeout 100ms;")],
                         ids=["by-the-backend", "by-the-timeout"])
def test_an_idle_connection_is_closed(router, path, setting):
    router.start(config(addresses(1)))
    client = router.serve(front(f"ringlb {RING} $uri; {setting}"))
    for _ in range(2):
        client.owners([path])
        wait_until(lambda: not router.connections_to(), "the connection to close")


def test_a_connection_that_dies_as_it_is_reused_costs_no_key_its_owner(router):
    router.start(config(addresses(4)))
    client = router.serve(front(server="proxy_next_upstream_tries 1;"))
    owner, = client.owners(["/stale"])
    answer = client.get("/stale")
    assert (answer.status, answer.tried) == (200, [owner, owner])


def test_idle_connections_give_way_to_clients(router):
    router.start(config(addresses(200)))
    client = router.serve(connections=64)
    client.owners()
    assert len(router.connections_to()) == 32
    clients = []
    for key in KEYS[:50]:
        clients.append(Client(router))
        clients[-1].owners([key])
    assert all(client.get().status == 200 for client in clients)
    assert "not enough" not in router.nginx.log()


def test_idle_connections_hold_up_no_reload_or_shutdown(router):
    router.start(config(addresses(5)))
    router.serve().owners()
    old, = router.nginx.workers()
    router.nginx.reload()
    wait_until(lambda: not Path(f"/proc/{old}").exists(), "the old worker to exit")
    Client(router).owners()
    assert router.connections_to() == addresses(5)
    assert router.nginx.master.stop(signal.SIGQUIT) == 0


def test_tls_connections_and_sessions_are_reused(router):
    key, certificate = router.directory / "key.pem", router.directory / "certificate.pem"
    router.run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=cache",
               "-keyout", key, "-out", certificate)
    router.start(config(addresses(1, 9443)))
    client = router.serve(front(server="""
        location /a { proxy_pass https://web; proxy_ssl_protocols TLSv1.3; }
        location /b { proxy_pass https://web; proxy_ssl_protocols TLSv1.3; }""", http=f"""
        server {{ listen 9443 ssl; ssl_protocols TLSv1.3; keepalive_requests 2;
                  ssl_certificate {certificate}; ssl_certificate_key {key};
                  location / {{ return 200 "$connection_requests $ssl_session_reused"; }} }}"""))
    assert [client.get("/a").body for _ in range(3)] == ["1 .", "2 .", "1 r"]
    assert client.get("/b").body.startswith("1 "), "locations share no connections"
