"""Real HTTP traffic that notices every broken connection."""

from __future__ import annotations

import contextlib
import http.client
import itertools
import socket
import threading
from collections import Counter

from lab.host import Host
from lab.machine import PATIENCE
from lab.process import wait_until


def split(client: Host, vip: str, requests: int, port: int = 80, at_once: int = 1) -> Counter[str]:
    """How many of so many new connections each backend answers. On a busy machine, many
    `at_once` save waiting for the CPU at each step of each one."""
    answers: Counter[str] = Counter()
    for done in range(0, requests, at_once):
        with contextlib.ExitStack() as stack:
            with client.inside():
                batch = [stack.enter_context(socket.create_connection((vip, port), 5 * PATIENCE))
                         for _ in range(min(at_once, requests - done))]
            for sock in batch:
                sock.sendall(b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n")
            answers.update(_backend_name(sock) for sock in batch)
    return answers


def _backend_name(sock: socket.socket) -> str:
    """http.client would take longer to parse the answer than the lab does to give it."""
    with sock.makefile("rb") as reader:
        head = list(itertools.takewhile(bytes.strip, reader))
        if head[:1] != [b"HTTP/1.1 200 OK\r\n"]:
            raise http.client.HTTPException(f"a wrong answer: {head}")
        return reader.readline().decode().strip()


class Load:
    """In the background, keeps asking over long-lived connections and over new ones.

    A long-lived connection is broken if it fails or if another backend answers on it.
    """

    def __init__(self, client: Host, vip: str, connections: int = 100, port: int = 80) -> None:
        self.client, self.vip, self.port = client, vip, port
        opened = [client.http(vip, port) for _ in range(connections)]
        self.owners = {connection: connection.get() for connection in opened}
        self.requests = 0
        self.rounds = 0
        self.failures: list[str] = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Load:
        self._thread.start()
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if not failure:
                self.wait_round()
        finally:
            self._stopping.set()
            self._thread.join()
            for connection in self.owners:
                connection.close()

    def wait_round(self) -> None:
        """Until every connection has been used since this call."""
        target = self.rounds + 2
        wait_until(lambda: self.rounds >= target or self.failures, "a round of requests", 30)

    def _run(self) -> None:
        while not self._stopping.wait(0.02):
            for connection, owner in list(self.owners.items()):
                if self._stopping.is_set():
                    return
                try:
                    if (answer := connection.get()) != owner:
                        raise http.client.HTTPException(f"{answer} answered")
                    self.requests += 1
                except (OSError, http.client.HTTPException) as error:
                    self.failures.append(f"a connection to {owner}: {error!r}")
                    del self.owners[connection]
                    connection.close()
            self._ask_afresh()
            self.rounds += 1

    def _ask_afresh(self) -> None:
        try:
            self.client.get(self.vip, port=self.port)
            self.requests += 1
        except (OSError, http.client.HTTPException) as error:
            self.failures.append(f"a new connection: {error!r}")
