"""Thousands of real TCP connections and UDP flows from one thread, and a SYN flood."""

from __future__ import annotations

import heapq
import itertools
import random
import selectors
import socket
import struct
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lab.host import Host, family_of
from lab.machine import PATIENCE

REQUEST = b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n"
ANSWER_SECONDS = 20 * PATIENCE
OPENING_AT_ONCE = 100


@dataclass(frozen=True)
class Habit:
    """Where a flow goes, how long it rests between requests, and how many it makes."""

    address: str
    port: int
    rest: float
    requests: float = float("inf")
    udp: bool = False


@dataclass(eq=False)
class Flow:
    habit: Habit
    sock: socket.socket
    sent_at: float
    owner: str = ""
    answers: int = 0
    answered_at: float = 0
    waiting: bool = True
    lapsed: bool = False


class Crowd:
    """Keeps one flow open for each habit, and replaces those that end.

    A flow is broken if, after its first answer, it fails or another backend answers. One that this
    machine was too busy to use within `flow_timeout` has no promise, and is counted as lapsed. A
    UDP flow may leave a removed backend, so those that move are only listed, with owner and time.
    """

    def __init__(self, client: Host, habits: Sequence[Habit], flow_timeout: float) -> None:
        self.client, self.flow_timeout = client, flow_timeout
        self.broken: list[str] = []
        self.refused: list[str] = []
        self.moved: list[tuple[str, float]] = []
        self.answers = self.opened = self.lapsed = self.opening = 0
        self.flows: set[Flow] = set()
        self._unopened = list(habits)
        self._timers: list[tuple[float, int, Flow]] = []
        self._order = itertools.count()
        self._selector = selectors.DefaultSelector()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Crowd:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()
        for flow in self.flows:
            flow.sock.close()
        self._selector.close()

    def all_answered_since(self, moment: float) -> bool:
        return not self._unopened and all(
            flow.answered_at > moment or (not flow.owner and flow.habit.requests < float("inf"))
            for flow in list(self.flows))

    def _run(self) -> None:
        looked_at = 0.0
        while not self._stopping.wait(0.005):
            while self._unopened and self.opening < OPENING_AT_ONCE:
                self._open(self._unopened.pop())
            now = time.monotonic()
            while self._timers and self._timers[0][0] <= now:
                self._ask(heapq.heappop(self._timers)[2])
            for key, events in self._selector.select(0):
                (self._connected if events & selectors.EVENT_WRITE else self._read)(key.data)
            if now - looked_at > 0.5:
                looked_at = now
                self._chase(now)

    def _open(self, habit: Habit) -> None:
        sock = self.client.open_socket(family_of(habit.address),
                                       socket.SOCK_DGRAM if habit.udp else socket.SOCK_STREAM)
        sock.setblocking(False)
        sock.connect_ex((habit.address, habit.port))
        flow = Flow(habit, sock, time.monotonic())
        self.flows.add(flow)
        self.opening += 1
        self._selector.register(sock, selectors.EVENT_WRITE, flow)

    def _connected(self, flow: Flow) -> None:
        self._selector.modify(flow.sock, selectors.EVENT_READ, flow)
        self._ask(flow)

    def _ask(self, flow: Flow) -> None:
        if flow not in self.flows:
            return
        before, flow.sent_at, flow.waiting = flow.sent_at, time.monotonic(), True
        trouble = ""
        try:
            flow.sock.send(REQUEST)
        except OSError as error:
            trouble = repr(error)
        # For good: under gue it can live on by the second hop, until the next change.
        flow.lapsed |= time.monotonic() - before > self.flow_timeout
        if trouble:
            self._end(flow, trouble)

    def _read(self, flow: Flow) -> None:
        if flow not in self.flows:
            return
        try:
            words = flow.sock.recv(4096).decode().split()
        except OSError as error:
            return self._end(flow, repr(error))
        name = words[0 if flow.habit.udp else -1] if words else "nobody"
        if words and flow.habit.udp and name != (flow.owner or name) and not flow.lapsed:
            self.moved.append((flow.owner, time.monotonic()))
            return self._end(flow)
        if not words or name != (flow.owner or name):
            return self._end(flow, f"{name} answered")
        self.opened += not flow.owner
        self.opening -= not flow.owner
        self.answers += 1
        flow.owner, flow.answered_at = name, time.monotonic()
        flow.answers += 1
        if flow.answers >= flow.habit.requests:
            self._end(flow)
        elif flow.waiting:
            flow.waiting = False
            due = flow.sent_at + flow.habit.rest * random.uniform(0.7, 1)
            heapq.heappush(self._timers, (due, next(self._order), flow))

    def _chase(self, now: float) -> None:
        """Repeats lost datagrams, and gives up on flows that get no answer."""
        for flow in [flow for flow in self.flows if flow.waiting and now - flow.sent_at > 0.5]:
            if now - (flow.answered_at or flow.sent_at) > ANSWER_SECONDS + flow.habit.rest:
                self._end(flow, "no answer")
            elif flow.habit.udp:
                self._ask(flow)

    def _end(self, flow: Flow, trouble: str = "") -> None:
        # Under NAT, a flow that was left to expire is reset before it is next used.
        silence = time.monotonic() - flow.sent_at
        if trouble and (flow.lapsed or (not flow.waiting and silence > self.flow_timeout)):
            self.lapsed += 1
        elif trouble:
            (self.broken if flow.owner else self.refused).append(
                f"port {flow.sock.getsockname()[1]} to {flow.owner or 'nobody yet'}, "
                f"{flow.habit}, {silence:.1f} s after it last sent: {trouble}")
        self.opening -= not flow.owner
        self.flows.remove(flow)
        self._selector.unregister(flow.sock)
        flow.sock.close()
        self._unopened.append(flow.habit)


def _syn(source: bytes, source_port: int, vip: bytes, port: int) -> bytes:
    tcp = struct.pack("!HHIIBBHHH", source_port, port, 1, 0, 0x50, 0x02, 65535, 0, 0)
    checksum = -int.from_bytes(source + vip + b"\0\6\0\x14" + tcp, "big") % 0xFFFF
    ip = struct.pack("!BBHHHBBH", 0x45, 0, 40, 0, 0, 64, socket.IPPROTO_TCP, 0) + source + vip
    return ip + tcp[:16] + struct.pack("!H", checksum) + tcp[18:]


class SynFlood:
    """While `active`, sends SYNs to an IPv4 VIP of the lab from 198.18.0.0/16, the range that is
    set aside for benchmarks. It ends with its `with` block, or after `most` of them."""

    def __init__(self, client: Host, vip: str, port: int, rate: int, most: int = 10**7) -> None:
        self.vip, self.port, self.rate, self.most = vip, port, rate, most
        self.active = False
        self.sent = 0
        self._sock = client.open_socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> SynFlood:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._sock.close()

    def _run(self) -> None:
        vip = socket.inet_aton(self.vip)
        while not self._stopping.wait(0.02) and self.sent < self.most:
            for _ in range(self.rate // 50 if self.active else 0):
                source = b"\xc6\x12" + (self.sent % 65536).to_bytes(2, "big")
                self._sock.sendto(_syn(source, 1024 + self.sent // 65536, vip, self.port),
                                  (self.vip, 0))
                self.sent += 1
