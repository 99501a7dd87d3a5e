"""Debian's kernels, unpacked but not installed. Run as a program, it lists those on offer."""

import fcntl
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lab.machine import ROOT

CACHE = Path(os.environ.get("RINGLB_VM_CACHE", ROOT / "build" / "vm"))
# The distribution's own kernel, and the newer one that Debian 12 also has.
METAPACKAGES = ("linux-image-amd64", "linux-image-6.12-amd64")


@dataclass(frozen=True)
class Kernel:
    """`root` has /boot and the modules, as an installed system would."""

    root: Path

    @property
    def image(self) -> Path:
        return next(self.root.glob("boot/vmlinuz-*"))

    @property
    def release(self) -> str:
        return self.image.name.removeprefix("vmlinuz-")


def output(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE,
                          timeout=900).stdout


def on_offer() -> dict[str, str]:
    """The package of each series, such as "6.1". The distribution's own comes first."""
    found = re.findall(r"Depends: (linux-image-(\d+\.\d+)\S+)",
                       output("apt-cache", "depends", *METAPACKAGES))
    return {series: package for package, series in found}


def download(series: str, folder: Path) -> None:
    packages = on_offer()
    if series not in packages:
        sys.exit(f"apt offers no Linux {series}: choose from {', '.join(packages)}")
    print(f"Fetching {packages[series]} into {CACHE}", file=sys.stderr)
    output("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", packages[series],
           cwd=folder)


def fetch(series: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch)
        try:
            download(series, folder)
        except subprocess.CalledProcessError:
            # The mirrors keep only recent kernels, so an old index names one that is gone.
            output("apt-get", "-qq", "update")
            download(series, folder)
        kernel = Kernel(folder / "kernel")
        output("dpkg-deb", "--extract", next(folder.glob("*.deb")), kernel.root)
        # Debian 13 keeps modules under /usr.
        if not (kernel.root / "lib").exists():
            (kernel.root / "lib").symlink_to("usr/lib")
        output("depmod", "--basedir", kernel.root, kernel.release)
        kernel.root.rename(target)


def debian_kernel(series: str | None) -> Kernel:
    """Fetches the kernel the first time. With no series, it is the distribution's own."""
    series = series or next(iter(on_offer()))
    kernel = Kernel(CACHE / f"linux-{series}")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.root.exists():
            fetch(series, kernel.root)
    return kernel


if __name__ == "__main__":
    print(*on_offer())
