"""One machine of a lab: a network namespace with its own /sys, /run and mounts."""

from __future__ import annotations

import contextlib
import http.client
import os
import shlex
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lab.machine import PATIENCE
from lab.process import CommandFailed, Daemon, Word, namespace_of

if TYPE_CHECKING:
    from lab.network import Lab, Switch

BOOT = ("mount -t sysfs sys /sys && mount -t bpf bpf /sys/fs/bpf && mount -t tmpfs run /run && "
        "ip link set lo up && echo up && exec sleep infinity")

# A new namespace inherits some of these from the real host.
SYSCTLS = {
    "net.ipv4.ip_forward": 0,
    "net.ipv4.conf.all.rp_filter": 0,
    "net.ipv4.conf.default.rp_filter": 0,
    "net.ipv6.conf.all.accept_dad": 0,
    "net.ipv6.conf.default.accept_dad": 0,
    "net.ipv6.conf.default.router_solicitations": 0,
}


@dataclass(frozen=True)
class Link:
    """A host's interface. `port` is the veth's other end, which is in `lab.fabric`."""

    name: str
    port: str
    switch: Switch
    mac: str
    ip4: str
    ip6: str

    def address(self, family: int) -> str:
        return self.ip4 if family == 4 else self.ip6


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


class Host:
    """Gets eth0, eth1, ... on the switches given. Its files go in `directory`."""

    # Whether XDP programs send from here, which takes GRO on the veth's other end.
    sends_from_xdp = False

    def __init__(self, lab: Lab, name: str, *switches: Switch) -> None:
        self.lab = lab
        self.name = name
        self.links: list[Link] = []
        self.directory = lab.directory / name
        self.directory.mkdir()
        self.state_dir = self.directory / "state"
        self.environment = {"RINGLB_STATE_DIR": str(self.state_dir)}
        self.daemons: list[Daemon] = []
        self.pid = lab.hold_namespaces(["--net", "--mount-proc", "sh", "-c", BOOT])
        lab.hosts[name] = self
        self.sysctl(SYSCTLS)
        for switch in switches:
            switch.plug(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def ip4(self) -> str:
        return self.links[0].ip4

    @property
    def ip6(self) -> str:
        return self.links[0].ip6

    @property
    def mac(self) -> str:
        return self.links[0].mac

    def address(self, family: int) -> str:
        """The first interface's address of family 4 or 6."""
        return self.links[0].address(family)

    @property
    def prefix(self) -> list[str]:
        """For code that starts its own processes: words that run a command in this network."""
        return ["setpriv", "--pdeathsig", "KILL", "nsenter", f"--target={self.pid}", "--net"]

    def popen(self, *command: Word, env: Mapping[str, str] | None = None,
              stdin: int = subprocess.DEVNULL, stdout: int = subprocess.PIPE,
              stderr: int = subprocess.PIPE) -> subprocess.Popen[str]:
        """The process is the command itself, with no wrapper left to take its signals."""
        # Not --target: a newer nsenter would look for that ID among the lab's own processes.
        enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net", f"--mount=/proc/{self.pid}/ns/mnt",
                 f"--wdns={os.getcwd()}"]
        environment = {**self.environment, **(env or {})}
        return self.lab.popen([*enter, *command], environment, stdin, stdout, stderr)

    def run(self, *command: Word, check: bool = True, input: str = "", timeout: float = 30,
            env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        words = [str(word) for word in command]
        with self.popen(*words, env=env, stdin=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(input, timeout * PATIENCE)
            finally:
                process.kill()
        if check and process.returncode:
            raise CommandFailed(
                f"{self.name}: `{shlex.join(words)}` exited {process.returncode}\n{out}{err}")
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def spawn(self, *command: Word, env: Mapping[str, str] | None = None) -> Daemon:
        """Starts a command in the background. It ends with the lab at the latest."""
        log = self.directory / f"{len(self.daemons)}-{Path(str(command[0])).name}.log"
        with log.open("a") as file:
            process = self.popen(*command, env=env, stdout=file.fileno(), stderr=file.fileno())
        self.daemons.append(Daemon(process, log))
        return self.daemons[-1]

    def skip_dispatcher(self) -> None:
        """The kernel's test runner cannot enter a program that is under libxdp's dispatcher."""
        self.environment["LIBXDP_SKIP_DISPATCHER"] = "1"

    def ip(self, *commands: str) -> str:
        """Runs `ip` commands in one batch: host.ip("link set eth0 down", "route flush all")."""
        return self.run("ip", "-batch", "-", input="\n".join(commands) + "\n").stdout

    def sysctl(self, settings: Mapping[str, str | int]) -> None:
        with self.inside():
            for name, value in settings.items():
                Path("/proc/sys", *name.split(".")).write_text(f"{value}\n")

    def route(self, prefix: str, *via: Link, options: str = "") -> None:
        """Routes a prefix through other hosts' links, with equal cost if there are several."""
        hops = " ".join(f"nexthop via {link.address(6 if ':' in prefix else 4)}" for link in via)
        self.ip(f"route replace {prefix} {options} {hops}")

    def use_gateway(self, link: Link) -> None:
        self.ip(f"route replace default via {link.ip4}", f"route replace ::/0 via {link.ip6}")

    def path(self, path: Path | str) -> Path:
        """Where an absolute path of this host, with its private mounts, shows from outside."""
        return Path(f"/proc/{self.pid}/root{path}")

    def inside(self) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread opens in the `with` block belong to this host, for good."""
        return namespace_of(self.pid, "net")

    def open_socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM,
                    protocol: int = 0, timeout: float = 5) -> socket.socket:
        with self.inside():
            opened = socket.socket(family, kind, protocol)
        opened.settimeout(timeout * PATIENCE)
        return opened

    def connect(self, address: str, port: int, kind: int = socket.SOCK_STREAM,
                source: tuple[str, int] | None = None, timeout: float = 5) -> socket.socket:
        with contextlib.ExitStack() as on_failure:
            opened = self.open_socket(family_of(address), kind, timeout=timeout)
            on_failure.enter_context(opened)
            if source:
                opened.bind(source)
            opened.connect((address, port))
            on_failure.pop_all()
        return opened

    def accepts(self, address: str, port: int) -> bool:
        """Whether a TCP connection from this host succeeds."""
        try:
            self.connect(address, port, timeout=0.5).close()
        except OSError:
            return False
        return True

    def http(self, address: str, port: int = 80, source: tuple[str, int] | None = None,
             timeout: float = 5) -> HttpConnection:
        return HttpConnection(self.connect(address, port, source=source, timeout=timeout))

    def get(self, address: str, path: str = "/", port: int = 80, timeout: float = 5) -> str:
        """One request on a new connection. A Backend answers "/" with its name."""
        with contextlib.closing(self.http(address, port, timeout=timeout)) as connection:
            return connection.get(path)


class HttpConnection(http.client.HTTPConnection):
    """Keeps one connection alive and never reopens it, so that a broken one shows."""

    auto_open = 0

    def __init__(self, connected: socket.socket) -> None:
        super().__init__("lab")
        self.sock = connected

    def fetch(self, path: str, method: str = "GET", body: bytes | None = None) -> bytes:
        self.request(method, path, body)
        response = self.getresponse()
        content = response.read()
        if response.status >= 300:
            raise http.client.HTTPException(f"{method} {path}: status {response.status}")
        return content

    def get(self, path: str = "/") -> str:
        return self.fetch(path).decode().strip()
