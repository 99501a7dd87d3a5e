"""A lab and its switches.

Every process of a lab lives in one PID namespace, whose first process waits on a pipe from the
lab's owner. However the owner ends, the pipe closes, the kernel ends the rest, and the network
and mount namespaces go with them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from lab.host import Host, Link
from lab.machine import PATIENCE
from lab.nics import free_cable
from lab.process import CommandFailed, Word, namespace_of, wait_until

AnyLab = TypeVar("AnyLab", bound="Lab")
Nics = Mapping[str, Sequence[str]]

INIT = 'echo up; cat >/dev/null; rm -rf "$0"'


class Lab:
    """With `offload`, senders leave their checksums unfinished, as veth and virtio do by default.

    Without it, every packet on the wire is whole and no larger than the MTU.

    In the VM, `nics` gives hosts emulated NICs in place of their first veths, as in
    {"lb1": ["virtio", "e1000e"]}. lab/nics.py has the models.
    """

    def __init__(self, offload: bool = False, mtu: int = 1500, nics: Nics | None = None) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self.offload = offload
        self.mtu = mtu
        self.nics = {host: iter(models) for host, models in (nics or {}).items()}
        self.hosts: dict[str, Host] = {}
        self.switches: list[Switch] = []
        self.directory = Path(tempfile.mkdtemp(prefix="ringlb-lab-"))
        # Takes whatever else should be closed with the lab.
        self.cleanup = contextlib.ExitStack()
        self._processes: list[subprocess.Popen[str]] = []
        self._init = subprocess.Popen(
            ["unshare", "--pid", "--fork", "sh", "-c", INIT, self.directory], text=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            start_new_session=True)
        _await_start(self._init)
        self.fabric = Host(self, "fabric")
        self.fabric.sysctl({"net.ipv6.conf.default.disable_ipv6": 1})
        with self.fabric.inside():
            # A switch must not judge the IP packets that it carries.
            for filtering in Path("/proc/sys/net/bridge").glob("bridge-nf-call-*"):
                filtering.write_text("0\n")

    def __enter__(self: AnyLab) -> AnyLab:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self.cleanup.close()
        # The namespace cannot end until its processes are reaped.
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait(30 * PATIENCE)
        if self._init.returncode is None:
            self._init.communicate(timeout=30 * PATIENCE)
        shutil.rmtree(self.directory, ignore_errors=True)

    def switch(self, mtu: int | None = None) -> Switch:
        self.switches.append(Switch(self, len(self.switches) + 1, mtu or self.mtu))
        return self.switches[-1]

    def host(self, name: str, *switches: Switch) -> Host:
        return Host(self, name, *switches)

    def router(self, name: str, *switches: Switch) -> Host:
        router = Host(self, name, *switches)
        router.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})
        return router

    def logs(self) -> str:
        """What every daemon has printed."""
        daemons = [daemon for host in self.hosts.values() for daemon in host.daemons]
        return "".join(f"--- {daemon.log.relative_to(self.directory)}\n{daemon.output()[-8000:]}"
                       for daemon in daemons if daemon.output())

    def popen(self, command: Sequence[Word], env: Mapping[str, str],
              stdin: int, stdout: int, stderr: int) -> subprocess.Popen[str]:
        """Starts a process in its own session, so that Ctrl-C reaches only the lab's owner."""
        with namespace_of(self._init.pid, "pid_for_children"):
            process = subprocess.Popen(
                [str(word) for word in command], env={**os.environ, **env}, stdin=stdin,
                stdout=stdout, stderr=stderr, text=True, errors="replace", start_new_session=True)
        self._processes.append(process)
        return process

    @staticmethod
    def pid_inside(pid: int) -> int:
        """The ID by which the lab's own processes know one of them."""
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        return int(next(line for line in status if line.startswith("NSpid:")).split()[2])

    def hold_namespaces(self, arguments: Sequence[str]) -> int:
        """Runs `unshare` until its command prints a line, and returns its process ID."""
        holder = self.popen(["unshare", *arguments], {}, subprocess.DEVNULL,
                            subprocess.PIPE, subprocess.PIPE)
        _await_start(holder)
        for stream in filter(None, (holder.stdout, holder.stderr)):
            stream.close()
        return holder.pid


def _await_start(process: subprocess.Popen[str]) -> None:
    if not (process.stdout and process.stdout.readline()):
        raise CommandFailed(f"cannot make a namespace: {process.communicate(timeout=10)[1]}")


class Switch:
    """Switch N is 10.N.0.0/24 and fd00:N::/64. Hosts are numbered from 1 as they are plugged in."""

    def __init__(self, lab: Lab, number: int, mtu: int) -> None:
        self.lab = lab
        self.number = number
        self.mtu = mtu
        self.name = f"switch{number}"
        self.net4 = f"10.{number}.0.0/24"
        self.net6 = f"fd00:{number}::/64"
        self.links: list[Link] = []
        lab.fabric.ip(f"link add {self.name} up type bridge mcast_snooping 0")

    def plug(self, host: Host) -> Link:
        """Gives the host its next interface, with both addresses."""
        net, n = self.number, len(self.links) + 1
        link = Link(f"eth{len(host.links)}", f"port{net}-{n}", self,
                    f"02:00:00:{net:02x}:00:{n:02x}", f"10.{net}.0.{n}", f"fd00:{net}::{n}")
        model = next(self.lab.nics.get(host.name, iter(())), None)
        if model:
            link = self._add_nic(host, link, model)
        else:
            self._add_veth(host, link, 1000 * net + n)
        finished = [] if self.lab.offload else ["tx", "off"]
        gro = ["gro", "on"] if host.sends_from_xdp and not model else []
        if finished or gro:
            self.lab.fabric.run("ethtool", "-K", link.port, *finished, *gro)
        if finished:
            host.run("ethtool", "-K", link.name, *finished)
        host.ip(f"address add {link.ip4}/24 dev {link.name}",
                f"address add {link.ip6}/64 dev {link.name} nodad", f"link set {link.name} up")
        if model:
            state = host.path(f"/sys/class/net/{link.name}/operstate")
            wait_until(lambda: state.read_text() in ("up\n", "unknown\n"), "the NIC's carrier")
        self.links.append(link)
        host.links.append(link)
        return link

    def _add_veth(self, host: Host, link: Link, index: int) -> None:
        # Where both ends have the same index, the kernel reports the carrier up to a second late.
        with self.lab.fabric.inside():
            _ip(f"link add {link.port} index {index} mtu {self.mtu} master {self.name} up type veth"
                f" peer name {link.name} address {link.mac} mtu {self.mtu} netns {host.pid}")

    def _add_nic(self, host: Host, link: Link, model: str) -> Link:
        """Returns the link with the NIC's own MAC address, which QEMU's vmxnet3 cannot change."""
        fabric = self.lab.fabric
        nic, port = self.lab.cleanup.enter_context(free_cable(model))
        mac = Path("/sys/class/net", nic, "address").read_text().strip()
        _ip(f"link set {nic} netns {host.pid} name {link.name} mtu {self.mtu}")
        _ip(f"link set {port} netns {fabric.pid} name {link.port} mtu {self.mtu}")
        # A switch merges no packets.
        fabric.run("ethtool", "-K", link.port, "gro", "off")
        fabric.ip(f"link set {link.port} master {self.name} up")
        return dataclasses.replace(link, mac=mac)


def _ip(command: str) -> None:
    """Runs in the calling thread's network, and sees process IDs as the lab's owner does."""
    subprocess.run(["ip", *command.split()], check=True, timeout=30 * PATIENCE)
