"""The gateway's Unix socket."""

import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
import redis

from lab.certificates import Certificate
from lab.gateway import encode
from lab.redis_cluster import wait_until
from lab.redis_tls import server_options


@pytest.fixture
def path(cleanup):
    """pytest's own folders can be too long for a socket."""
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "redis.sock")


def test_it_is_plain_beside_a_tls_port_and_goes_with_the_gateway(path, start_gateway, tmp_path):
    gateway = start_gateway(f"--unix-socket={path}",
                            *server_options(Certificate(tmp_path, "own", "127.0.0.1")))
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    with redis.Redis(unix_socket_path=str(path)) as client:
        assert client.mset({"a": "x" * 3000000, "b": "2"}) and client.mget("b", "c") == [b"2", None]
    with socket.socket(socket.AF_UNIX) as raw:
        raw.settimeout(20)
        raw.connect(str(path))
        raw.sendall(encode("GET", "a") + encode("QUIT"))
        assert raw.makefile("rb").read() == b"$3000000\r\n" + b"x" * 3000000 + b"\r\n+OK\r\n"
    gateway.stop()
    assert not path.exists()


def test_only_a_dead_gateways_socket_is_replaced(path, start_gateway):
    path.write_text("precious")
    with pytest.raises(RuntimeError, match="is not a socket"):
        start_gateway(f"--unix-socket={path}")
    assert path.read_text() == "precious"
    path.unlink()
    first = start_gateway(f"--unix-socket={path}")
    with pytest.raises(RuntimeError, match="another process does"):
        start_gateway(f"--unix-socket={path}")
    assert redis.Redis(unix_socket_path=str(path)).ping()
    first.kill()
    start_gateway(f"--unix-socket={path}", "--unix-socket-mode=0606")
    assert redis.Redis(unix_socket_path=str(path)).ping()
    assert stat.S_IMODE(path.stat().st_mode) == 0o606


def test_alone_it_opens_no_port(ringlb, path, cluster, tmp_path):
    with open(tmp_path / "log", "w") as log, subprocess.Popen(
            [ringlb, "gateway", "--unix-socket", path, "--cluster", cluster.seeds[0]],
            stderr=log) as gateway:
        try:
            wait_until(redis.Redis(unix_socket_path=str(path)).ping, "the gateway to start")
            ports = subprocess.check_output(["ss", "-Hltnp"], text=True, timeout=60)
            assert f"pid={gateway.pid}," not in ports
        finally:
            gateway.kill()
