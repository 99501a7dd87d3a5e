"""TLS towards clients and towards the cluster."""

import contextlib
import os
import shutil
import signal
import socket
import ssl
import subprocess
from types import SimpleNamespace

import pytest
import redis
from gateway_support import PATIENT

from lab.caches import start_cluster
from lab.certificates import Certificate
from lab.gateway import Connection, Gateway, encode
from lab.redis_cluster import free_port, wait_until
from lab.redis_tls import client_context, cluster_options, server_options, tls_cluster

KEYS = [f"key{n}" for n in range(50)]


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    ca, stranger = Certificate(folder, "ca"), Certificate(folder, "stranger")
    return SimpleNamespace(
        ca=ca, stranger=stranger, server=ca.issue("middle").issue("server", "127.0.0.1"),
        client=ca.issue("client", "client.example"), named=ca.issue("named", "localhost"),
        foreign=stranger.issue("foreign", "127.0.0.1"))


@pytest.fixture(scope="module")
def secure_cluster(ringlb, pki):
    with tls_cluster(pki.server, pki.ca, 3, 3, node_timeout_ms=60000) as cluster:
        yield cluster


@pytest.fixture(scope="module", params=[[], ["--no-io-uring"]], ids=["io_uring", "calls"])
def secure(secure_cluster, pki, request):
    with Gateway(secure_cluster.seeds, *PATIENT, *request.param, *server_options(pki.server),
                 *cluster_options(pki.ca, pki.client)) as gateway:
        yield gateway


@pytest.fixture
def dial_tls(pki, cleanup):
    return lambda gateway, context=None: cleanup.enter_context(
        contextlib.closing(Connection(gateway.port, tls=context or client_context(pki.ca))))


def test_an_unchanged_client_with_tls_on_both_sides(secure, pki):
    with redis.Redis("127.0.0.1", secure.port, ssl=True, ssl_ca_certs=str(pki.ca.cert)) as client:
        assert client.mset({key: key for key in KEYS})
        assert client.mget(KEYS) == [key.encode() for key in KEYS]
        with client.pubsub() as subscriber:
            subscriber.subscribe("news")
            assert subscriber.get_message(timeout=20)["type"] == "subscribe"
            client.publish("news", "sealed")
            assert subscriber.get_message(timeout=20)["data"] == b"sealed"


@pytest.mark.parametrize("size", [16384 - 40, 16384, 114688 - 8, 8 << 20])
def test_values_across_records_and_full_buffers(secure, dial_tls, size):
    client, value = dial_tls(secure), os.urandom(size)
    client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    assert client.pipeline([("SET", "a", value), ("GET", "a"), ("PING",), ("GET", "a")]) == [
        "OK", value, "PONG", value]


class ByHand:
    """A client that decides how its encrypted bytes are cut and joined."""

    def __init__(self, raw, context):
        self.raw, self.incoming, self.outgoing = raw, ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_hostname="127.0.0.1")
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                self.tls.do_handshake()
                return
            raw.sendall(self.outgoing.read())
            self.incoming.write(raw.recv(65536))

    def read_to_goodbye(self):
        """Fails if the connection ends without close_notify."""
        self.incoming.write(b"".join(iter(lambda: self.raw.recv(1 << 20), b"")))
        self.incoming.write_eof()
        pieces = []
        with contextlib.suppress(ssl.SSLZeroReturnError):
            while piece := self.tls.read(1 << 20):
                pieces.append(piece)
        return b"".join(pieces)


@pytest.mark.parametrize("piece", [1, 1 << 20], ids=["bytewise", "at-once"])
def test_commands_that_come_with_the_handshake_and_before_a_half_close(secure, pki, dial_tls,
                                                                       piece):
    value = os.urandom(6 << 20)
    assert dial_tls(secure)("SET", "b", value) == "OK"
    with socket.create_connection(("127.0.0.1", secure.port), timeout=20) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        client = ByHand(raw, client_context(pki.ca))
        client.tls.write(encode("PING") + encode("GET", "b"))
        while data := client.outgoing.read(piece):
            raw.sendall(data)
        raw.shutdown(socket.SHUT_WR)
        assert client.read_to_goodbye() == b"+PONG\r\n$%d\r\n%b\r\n" % (len(value), value)


def test_a_client_without_tls_is_closed_and_logged(secure, dial, dial_tls):
    with pytest.raises((EOFError, ConnectionError, KeyError)):
        dial(secure)("PING")
    assert "it does not speak TLS" in secure.log and dial_tls(secure)("PING") == "PONG"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_client_certificates(start_gateway, pki, dial_tls, version):
    gateway = start_gateway(*server_options(pki.server), f"--tls-client-ca={pki.ca.cert}")

    def ping(own):
        context = client_context(pki.ca, own)
        context.maximum_version = version
        return dial_tls(gateway, context)("PING")
    for refused in None, pki.foreign:
        with pytest.raises((OSError, EOFError)):
            ping(refused)
    assert ping(pki.client) == "PONG"


@pytest.mark.bpf
def test_a_client_that_allow_leaves_out_is_told_so(remote, pki):
    remote.serve(start_cluster([remote.far], 1), "--listen", "[::]:6380", "--allow",
                 "203.0.113.0/24", *server_options(pki.ca.issue("near", remote.near.ip4)))
    with remote.far.inside(), contextlib.closing(
            Connection(6380, remote.near.ip4, client_context(pki.ca))) as client:
        assert client.read().startswith("DENIED the gateway's --allow")


def test_sighup_reloads_and_a_bad_file_keeps_the_old(start_gateway, pki, dial_tls, tmp_path):
    live = SimpleNamespace(cert=tmp_path / "live.crt", key=tmp_path / "live.key")
    shutil.copy(pki.server.cert, live.cert)
    shutil.copy(pki.server.key, live.key)
    gateway = start_gateway("--threads", "2", *server_options(live))
    kept = dial_tls(gateway)

    shutil.copy(pki.foreign.cert, live.cert)
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "keeping the old certificates" in gateway.log, "the reload to fail")
    assert "is not for the first certificate" in gateway.log
    assert dial_tls(gateway)("PING") == "PONG"

    shutil.copy(pki.foreign.key, live.key)
    gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reloaded the certificates" in gateway.log, "the reload")
    assert dial_tls(gateway, client_context(pki.stranger))("PING") == kept("PING") == "PONG"


def test_a_failover_of_a_cluster_that_speaks_only_tls(ringlb, pki, cleanup, serve, dial):
    """Its certificate is for the name that clients are given, and not for the nodes' addresses."""
    cluster = cleanup.enter_context(tls_cluster(pki.named, pki.ca, 2, 1, node_timeout_ms=60000))
    options = cluster_options(pki.ca, pki.client)
    with pytest.raises(RuntimeError, match="its certificate is not for 127.0.0.1"):
        serve(cluster, *options)
    first, second = cluster.nodes
    client = dial(serve(SimpleNamespace(seeds=[f"localhost:{first.port}"]), *PATIENT, *options))
    assert client("SET", "a", "kept") == "OK"
    cluster.failover(first)
    first.kill()
    wait_until(lambda: client("GET", "a") == b"kept", "the new primary to serve")
    assert second.call("GET", "a") == b"kept"


def test_a_node_that_shows_a_wrong_certificate_gets_no_command(ringlb, pki, cleanup, serve, dial):
    cluster = cleanup.enter_context(tls_cluster(pki.server, pki.ca, 2, 2, node_timeout_ms=60000))
    wrong = cluster.owner(cluster.slot("a"))
    wrong.call("CONFIG", "SET", "tls-cert-file", str(pki.named.cert),
               "tls-key-file", str(pki.named.key))
    right = next(node for node in cluster.nodes if node is not wrong)
    gateway = serve(SimpleNamespace(seeds=[right.address]), "--timeout", "2s",
                    *cluster_options(pki.ca, pki.client))
    client = dial(gateway)
    wait_until(lambda: client("SET", "b", "1") == "OK", "the other node to serve")
    wait_until(lambda: "is not for 127.0.0.1" in client("SET", "a", "1") + gateway.log, "a refusal")
    assert wrong.call("GET", "a") is None


def ask_about_keys(ringlb, seed, *options):
    return subprocess.run([ringlb, "redis", "keys", "-", "--cluster", seed, *options], input="a\n",
                          capture_output=True, text=True, timeout=60)


def test_the_redis_commands_follow_it_too(ringlb, secure_cluster, pki):
    asked = ask_about_keys(ringlb, secure_cluster.seeds[0], *cluster_options(pki.ca, pki.client))
    assert secure_cluster.owner(secure_cluster.slot("a")).address in asked.stdout, asked.stderr


def test_redis_hot_asks_a_gateway_over_tls(ringlb, secure, pki):
    asked = subprocess.run([ringlb, "redis", "hot", "--gateway", f"127.0.0.1:{secure.port}",
                            f"--cluster-ca={pki.ca.cert}"], capture_output=True, timeout=60)
    assert asked.stdout.startswith(b"Gateway 127.0.0.1"), asked.stderr


@pytest.mark.parametrize("options, message", [
    ([], "give --cluster-tls"),
    (["--cluster-tls"], "its certificate is not trusted"),
    (["--cluster-ca={stranger.cert}"], "its certificate is not trusted"),
    (["--cluster-ca={ca.cert}"], "it wants a client certificate"),
    (["--cluster-ca={ca.cert}", "--cluster-key={ca.key}"], "has no certificate"),
])
def test_what_a_tls_cluster_refuses_is_explained(ringlb, secure_cluster, pki, options, message):
    asked = ask_about_keys(ringlb, secure_cluster.seeds[0],
                           *(option.format(**vars(pki)) for option in options))
    assert asked.returncode == 1 and message in asked.stderr


@pytest.mark.parametrize("options, message", [
    (["--tls-key={server.key}"], "--tls-key needs --tls-cert"),
    (["--tls-client-ca={ca.cert}"], "--tls-client-ca needs --tls-cert"),
    (["--tls-cert={server.cert}"], "name the key's file too"),
    (["--tls-cert={server.key}", "--tls-key={server.cert}"], "cannot use the certificate in"),
    (["--tls-cert={server.cert}", "--tls-key={client.key}"], "is not for the first certificate"),
    (["--tls-cert={server.cert}", "--tls-key={folder}/locked.key"], "has a passphrase"),
    (["--tls-cert={folder}/absent"], "No such file"),
    (["--tls-cert={folder}"], "is not a plain file"),
    (["--cluster-ca={server.key}"], "cannot use the certificate in"),
])
def test_unusable_files_are_refused_at_once(ringlb, pki, tmp_path, options, message):
    subprocess.run(["openssl", "pkey", "-in", pki.server.key, "-aes128", "-passout", "pass:x",
                    "-out", tmp_path / "locked.key"], check=True, timeout=60)
    done = subprocess.run(
        [ringlb, "gateway", f"--listen={free_port()}", f"--cluster=127.0.0.1:{free_port()}",
         *(option.format(**vars(pki), folder=tmp_path) for option in options)],
        capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2) and message in done.stderr


def test_one_file_from_windows_with_the_key_and_the_chain(start_gateway, pki, dial_tls, tmp_path):
    both = tmp_path / "both.pem"
    both.write_text(pki.server.key.read_text() + pki.server.cert.read_text(), "utf-8-sig",
                    newline="\r\n")
    assert dial_tls(start_gateway(f"--tls-cert={both}"))("PING") == "PONG"


@pytest.mark.long
def test_only_a_handshake_that_never_ends_is_timed_out(start_gateway, pki, dial_tls):
    gateway = start_gateway(*server_options(pki.server))
    idle = dial_tls(gateway)
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=90) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        assert stalled.recv(1) == b""
    assert idle("PING") == "PONG"
