"""Processes, namespaces and waiting: what hosts are made of."""

import contextlib
import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from signal import SIGKILL, SIGTERM
from typing import TypeVar

from lab.machine import PATIENCE

T = TypeVar("T")
Word = str | int | Path

libc = ctypes.CDLL(None, use_errno=True)


class CommandFailed(Exception):
    """A command in the lab failed. The message has its output."""


def wait_until(condition: Callable[[], T | None], what: str = "a condition",
               timeout: float = 10) -> T:
    """Polls until the condition returns something true, and returns that."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        if waited > timeout * PATIENCE:
            raise TimeoutError(f"waited {timeout * PATIENCE:g} s for {what}")
        # Many conditions run a command, and asking often would take the CPU from other tests.
        time.sleep(min(0.002 + waited / 4, 0.15 * PATIENCE))
    return result


def cpu_seconds(pid: int) -> float:
    """Of all the threads of a process, also those that have ended."""
    clock = ctypes.c_int()
    if code := libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(code, os.strerror(code))
    return time.clock_gettime(clock.value)


def _setns(descriptor: int) -> None:
    if libc.setns(descriptor, 0):
        raise OSError(ctypes.get_errno(), f"setns: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def namespace_of(pid: int, kind: str) -> Iterator[None]:
    """Moves the calling thread, and no other, into one namespace of a process."""
    with open(f"/proc/thread-self/ns/{kind}", "rb") as home:
        with open(f"/proc/{pid}/ns/{kind}", "rb") as away:
            _setns(away.fileno())
        try:
            yield
        finally:
            _setns(home.fileno())


class Daemon:
    """A process in the background, with its output in a file."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self.process = process
        self.log = log

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait(self, timeout: float = 10) -> int:
        return self.process.wait(timeout * PATIENCE)

    def stop(self, number: int = SIGTERM) -> int:
        self.signal(number)
        return self.wait()

    def kill(self) -> int:
        return self.stop(SIGKILL)

    def wait_until(self, condition: Callable[[], T | None], what: str, timeout: float = 10) -> T:
        """Like wait_until(), but fails at once, with the output, if the process ends."""
        def check() -> T | None:
            if not self.running:
                raise CommandFailed(f"exit {self.wait()} before {what}:\n{self.output()}")
            return condition()
        return wait_until(check, what, timeout)
