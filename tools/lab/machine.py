"""What this machine offers to a lab."""

import ctypes
import functools
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IN_VM = os.environ.get("RINGLB_VM") == "1"
# Waits are this many times longer in the VM, whose CPU may be emulated.
PATIENCE = 10 if IN_VM else 1

BPF_PROG_TYPE_XDP = 6


def ringlb_binary() -> Path:
    return Path(os.environ.get("RINGLB", ROOT / "build" / "ringlb"))


def compile_c(*arguments: str | Path) -> None:
    """Runs the build's compiler from the top of the repository."""
    subprocess.run([*os.environ["CC"].split(), *arguments], cwd=ROOT, check=True, timeout=120)


@functools.cache
def why_no_lab() -> str | None:
    """The reason why XDP cannot run in a network namespace here, if there is one."""
    if os.geteuid() != 0:
        return "loading BPF programs needs root"
    if ctypes.CDLL("libbpf.so.1").libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_XDP, None) != 1:
        return "the kernel refuses to load BPF programs"
    script = "mount -t bpf bpf /sys/fs/bpf && ip link add type veth && ip link add type bridge"
    trial = subprocess.run(
        ["unshare", "--net", "--mount", "sh", "-c", script],
        capture_output=True, text=True, timeout=30 * PATIENCE)
    if trial.returncode:
        return f"the kernel refuses a private network: {trial.stderr.strip()}"
    return None
