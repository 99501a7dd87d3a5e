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
from pathlib import Path

from vm.cables import can_lay_cables, with_cables
from vm.initramfs import write_initramfs
from vm.kernel import CACHE, Kernel, debian_kernel

INHERITED = ("PATH", "PYTHONPATH", "CI", "TERM", "LANG", "RINGLB")
KVM_BOOT_SECONDS = 10
# All but the first three save an emulated CPU work. With `norandmaps`, QEMU can reuse its
# translation of a program each time that it starts.
BOOT_OPTIONS = ("console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests norandmaps "
                "init_on_alloc=0 apparmor=0 audit=0 tsc=reliable no_timer_check")

SCRIPT = """
export {environment}
touch /run/job/booted
mkdir -p /lib/modules
mount --bind {modules} /lib/modules
cd {directory} && {command}
echo $? >/run/job/status
echo o >/proc/sysrq-trigger
sleep 60
"""
# The port appears a moment after its driver loads.
BATCH = "until [ -e /dev/vport*p1 ]; do sleep 0.1; done && {} </dev/null >$(ls /dev/vport*p1) 2>&1"
INTERACTIVE = "setsid --ctty --wait {} <>/dev/hvc0 >&0 2>&0"


def guest_script(kernel: Kernel, command: list[str], interactive: bool) -> str:
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    environment |= {"RINGLB_VM": "1", "HOME": "/root", "PYTHONUNBUFFERED": "1"}
    return SCRIPT.format(
        environment=shlex.join(f"{name}={value}" for name, value in environment.items()),
        modules=shlex.quote(str(kernel.root / "lib" / "modules")),
        directory=shlex.quote(os.getcwd()),
        command=(INTERACTIVE if interactive else BATCH).format(shlex.join(command)))


def qemu_command(job: Path, kernel: Kernel, kvm: bool, options: argparse.Namespace) -> list[str]:
    share = "local,security_model=none,multidevs=remap"
    backend = "stdio,signal=off" if options.interactive else "file,path=/dev/stdout"
    port = "virtconsole" if options.interactive else "virtserialport"
    # With two emulated CPUs, guests locked up now and then.
    cpus = 2 if kvm else 1
    qemu = [
        "setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64",
        *(["-accel", "kvm", "-cpu", "host"] if kvm else ["-accel", "tcg"]),
        "-smp", f"{cpus},maxcpus={max(cpus, options.possible_cpus)}",
        "-m", "2G", "-nodefaults", "-display", "none", "-no-reboot",
        "-kernel", str(kernel.image), "-initrd", f"{job}/initramfs", "-append", BOOT_OPTIONS,
        "-serial", f"file:{job}/console",
        "-virtfs", f"{share},mount_tag=host,path=/,readonly=on",
        "-virtfs", f"{share},mount_tag=job,path={job}",
        "-chardev", f"{backend},id=user", "-device", "virtio-serial",
        "-device", f"{port},chardev=user",
    ]
    return with_cables(qemu, job) if can_lay_cables() else qemu


def boots(qemu: subprocess.Popen[bytes], job: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while qemu.poll() is None and time.monotonic() < deadline and not (job / "booted").exists():
        time.sleep(0.05)
    return (job / "booted").exists()


def run_guest(job: Path, kernel: Kernel, kvm: bool, options: argparse.Namespace) -> bool:
    """Returns whether the guest booted."""
    command = qemu_command(job, kernel, kvm, options)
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
    kernel = debian_kernel(options.kernel)
    write_initramfs(kernel, job / "initramfs")
    (job / "script").write_text(guest_script(kernel, options.command, options.interactive))
    # Inside another VM, /dev/kvm may open and still run nothing. Only a boot tells.
    no_kvm = CACHE / "no-kvm"
    try_kvm = os.access("/dev/kvm", os.R_OK | os.W_OK) and not no_kvm.exists()
    if not (try_kvm and run_guest(job, kernel, True, options)):
        if run_guest(job, kernel, False, options) and try_kvm:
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
