"""A running `ringlb gateway`, and a plain RESP connection that hides nothing."""

from __future__ import annotations

import signal
import socket
import ssl
import subprocess
import tempfile
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lab.machine import PATIENCE, ringlb_binary
from lab.redis_cluster import free_port, wait_until

Word = str | bytes | int
SCALARS: dict[str, Callable[[bytes], Any]] = {
    "+": bytes.decode, ":": int, "(": int, ",": float, "#": b"t".__eq__}


class Error(str):
    """An error reply."""


class Push(list[Any]):
    """A RESP3 push."""


def encode(*words: Word) -> bytes:
    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(p), p) for p in parts)


class Connection:
    """Errors come back as values. Status lines are str, and bulk strings are bytes."""

    def __init__(self, port: int, host: str = "127.0.0.1",
                 tls: ssl.SSLContext | None = None) -> None:
        self.socket = socket.create_connection((host, port), timeout=20 * PATIENCE)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.file = self.socket.makefile("rb")

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def send(self, *words: Word) -> None:
        self.socket.sendall(encode(*words))

    def __call__(self, *words: Word) -> Any:
        self.send(*words)
        return self.read()

    def pipeline(self, commands: Sequence[Sequence[Word]]) -> list[Any]:
        self.socket.sendall(b"".join(encode(*command) for command in commands))
        return [self.read() for _ in commands]

    def read(self) -> Any:
        line = self.file.readline()
        if not line:
            raise EOFError("the connection was closed")
        kind, text = chr(line[0]), line[1:-2]
        if kind == "_" or (kind in "$*" and text == b"-1"):
            return None
        if kind in "$=":
            value = self.file.read(int(text))
            self.file.read(2)
            return value
        if kind in "*~>":
            items = [self.read() for _ in range(int(text))]
            return Push(items) if kind == ">" else items
        if kind == "%":
            return {self.read(): self.read() for _ in range(int(text))}
        if kind == "-":
            return Error(text.decode())
        return SCALARS[kind](text)


class Gateway:
    """Listens on loopback, unless the options have another --listen."""

    def __init__(self, seeds: Sequence[str], *options: str, prefix: Sequence[str] = (),
                 wait: bool = True) -> None:
        self.port, self.metrics_port = free_port(), free_port()
        self._killed = False
        self._log = tempfile.NamedTemporaryFile("w+")
        self.process = subprocess.Popen(
            [*prefix, str(ringlb_binary()), "gateway", "--listen", f"127.0.0.1:{self.port}",
             "--metrics", f"127.0.0.1:{self.metrics_port}", *options, "--cluster", *seeds],
            stderr=self._log)
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None,
                   "the gateway to start", 20 * PATIENCE)
        if self.process.poll() is not None:
            raise RuntimeError(self.log)

    def __enter__(self) -> Gateway:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def connect(self) -> Connection:
        return Connection(self.port)

    def metrics(self) -> dict[str, float]:
        """By name, without the common prefix, and with the labels as written."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=10) as page:
            rows = [line.rsplit(" ", 1) for line in page.read().decode().splitlines()]
        return {name.removeprefix("ringlb_gateway_"): float(value)
                for name, value in rows if not name.startswith("#")}

    def kill(self) -> None:
        self._killed = True
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        """Drains it, and fails unless it exits cleanly or was killed on purpose."""
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(20 * PATIENCE)
        finally:
            self.process.kill()
        if status and not self._killed:
            raise RuntimeError(f"the gateway exited with {status}:\n{self.log}")
