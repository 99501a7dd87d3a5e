"""Runs a command as root under Debian's kernel in QEMU, and exits with its status.

The guest sees the host's files and the same working folder. Its changes to them are thrown away,
and its NICs lead only to each other.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from lab.machine import ROOT
from vm.cables import can_lay_cables, with_cables
from vm.initramfs import write_initramfs
from vm.kernel import CACHE, Kernel, debian_kernel

INHERITED = ("PATH", "PYTHONPATH", "CI", "TERM", "LANG", "RINGLB")
KVM_BOOT_SECONDS = 10
# Most of these save an emulated CPU work. With `norandmaps`, QEMU can reuse its translation of a
# program each time that it starts. With `noautogroup`, `nice` works across sessions.
BOOT_OPTIONS = ("quiet panic=-1 noautogroup norandmaps mitigations=off cryptomgr.notests "
                "init_on_alloc=0 apparmor=0 audit=0 tsc=reliable no_timer_check")

SCRIPT = """
export {environment}
touch /run/job/booted
{mounts}
cd {directory} && {command}
echo $? >/run/job/status
echo o >/proc/sysrq-trigger
sleep 60
"""
# The port appears a moment after its driver loads.
BATCH = "until [ -e /dev/vport*p1 ]; do sleep 0.1; done && {} </dev/null >$(ls /dev/vport*p1) 2>&1"
INTERACTIVE = "setsid --ctty --wait {} <>/dev/hvc0 >&0 2>&0"


@dataclass(frozen=True)
class Machine:
    """What differs between guests of the host's architecture and of another."""

    kernel: Kernel
    qemu: list[str]
    console: str
    root: Path = Path("/")

    @property
    def is_native(self) -> bool:
        return self.root == Path("/")


def choose_machine(options: argparse.Namespace) -> Machine:
    if options.arm64:
        return Machine(Kernel(options.arm64),
                       ["qemu-system-aarch64", "-machine", "virt", "-cpu", "neoverse-n1"],
                       "ttyAMA0", options.arm64)
    return Machine(debian_kernel(options.kernel), ["qemu-system-x86_64"], "ttyS0")


def missing_mount(machine: Machine) -> str:
    """The host's root lacks the kernel's modules, and another root lacks the project."""
    if machine.is_native:
        modules = shlex.quote(str(machine.kernel.root / "lib" / "modules"))
        return f"mkdir -p /lib/modules && mount --bind {modules} /lib/modules"
    return ("mount --mkdir -t 9p -o trans=virtio,msize=512000,ro,cache=loose project "
            + shlex.quote(str(ROOT)))


def guest_script(machine: Machine, command: list[str], interactive: bool) -> str:
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    environment |= {"RINGLB_VM": "1", "HOME": "/root", "PYTHONUNBUFFERED": "1"}
    return SCRIPT.format(
        environment=shlex.join(f"{name}={value}" for name, value in environment.items()),
        mounts=missing_mount(machine), directory=shlex.quote(os.getcwd()),
        command=(INTERACTIVE if interactive else BATCH).format(shlex.join(command)))


def qemu_command(job: Path, machine: Machine, kvm: bool, options: argparse.Namespace) -> list[str]:
    share = "local,security_model=none,multidevs=remap"
    backend = "stdio,signal=off" if options.interactive else "file,path=/dev/stdout"
    port = "virtconsole" if options.interactive else "virtserialport"
    # With two emulated CPUs, guests locked up now and then.
    cpus = 2 if kvm else 1
    qemu = [
        "setpriv", "--pdeathsig", "KILL", *machine.qemu,
        *(["-accel", "kvm", "-cpu", "host"] if kvm else ["-accel", "tcg"]),
        "-smp", f"{cpus},maxcpus={max(cpus, options.possible_cpus)}",
        "-m", "2G", "-nodefaults", "-display", "none", "-no-reboot",
        "-kernel", str(machine.kernel.image), "-initrd", f"{job}/initramfs",
        "-append", f"console={machine.console} {BOOT_OPTIONS}",
        "-serial", f"file:{job}/console",
        "-virtfs", f"{share},mount_tag=host,path={machine.root},readonly=on",
        "-virtfs", f"{share},mount_tag=project,path={ROOT},readonly=on",
        "-virtfs", f"{share},mount_tag=job,path={job}",
        "-chardev", f"{backend},id=user", "-device", "virtio-serial-pci",
        "-device", f"{port},chardev=user",
    ]
    return with_cables(qemu, job) if machine.is_native and can_lay_cables() else qemu


def boots(qemu: subprocess.Popen[bytes], job: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while qemu.poll() is None and time.monotonic() < deadline and not (job / "booted").exists():
        time.sleep(0.05)
    return (job / "booted").exists()


def run_guest(job: Path, machine: Machine, kvm: bool, options: argparse.Namespace) -> bool:
    """Returns whether the guest booted."""
    command = qemu_command(job, machine, kvm, options)
    # QEMU makes its output non-blocking, which would upset others that share ours.
    with (subprocess.Popen(["cat"], stdin=subprocess.PIPE) as relay,
          (job / "qemu").open("w") as errors,
          subprocess.Popen(command, stdin=None if options.interactive else subprocess.DEVNULL,
                           stdout=relay.stdin, stderr=errors) as qemu):
        try:
            if not boots(qemu, job, KVM_BOOT_SECONDS if kvm else 300):
                return False
            qemu.wait(None if options.interactive else options.timeout)
        except subprocess.TimeoutExpired:
            print(f"The guest was stopped after {options.timeout} s.", file=sys.stderr)
        finally:
            qemu.kill()
    return True


def run(job: Path, options: argparse.Namespace) -> int:
    machine = choose_machine(options)
    write_initramfs(machine.kernel, machine.root, job / "initramfs")
    (job / "script").write_text(guest_script(machine, options.command, options.interactive))
    # Inside another VM, /dev/kvm may open and still run nothing. Only a boot tells.
    no_kvm = CACHE / "no-kvm"
    try_kvm = machine.is_native and os.access("/dev/kvm", os.R_OK | os.W_OK) and not no_kvm.exists()
    if not (try_kvm and run_guest(job, machine, True, options)):
        if run_guest(job, machine, False, options) and try_kvm:
            no_kvm.touch()
    if (job / "status").exists():
        return int((job / "status").read_text())
    for log in filter(Path.exists, (job / "qemu", job / "console")):
        sys.stderr.write(log.read_text(errors="replace")[-8000:])
    print("The guest did not finish the command.", file=sys.stderr)
    return 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="vm", description=__doc__)
    parser.add_argument("--interactive", action="store_true", help="give the command a terminal")
    parser.add_argument("--kernel", metavar="SERIES", help="such as 6.12")
    parser.add_argument("--arm64", type=Path, metavar="ROOT",
                        help="boot the arm64 system in this folder, with the project mounted in it")
    parser.add_argument("--possible-cpus", type=int, default=1, metavar="COUNT",
                        help="how many CPUs the guest is told that it may be given later")
    parser.add_argument("--timeout", type=int, default=3600, metavar="SECONDS")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="ringlb-vm-") as job:
        try:
            return run(Path(job), options)
        except KeyboardInterrupt:
            return 130


if __name__ == "__main__":
    sys.exit(main())
