"""The initramfs, whose one job is to mount the host's files as the guest's root."""

import lzma
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from vm.kernel import Kernel, output

BOOT_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]


def copy(source: str | Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def copy_modules(kernel: Kernel, folder: Path) -> None:
    """Uncompressed, and named in the order in which they must be loaded."""
    plan = output("modprobe", "--dirname", kernel.root, "--set-version", kernel.release,
                  "--show-depends", "--all", *BOOT_MODULES)
    folder.mkdir()
    for order, module in enumerate(dict.fromkeys(re.findall(r"insmod (.+\.ko\S*)", plan))):
        content = Path(module).read_bytes()
        (folder / f"{order:02}.ko").write_bytes(
            lzma.decompress(content) if module.endswith(".xz") else content)


def write_initramfs(kernel: Kernel, system: Path, archive: Path) -> None:
    """`system` is the root that has a busybox for the kernel's architecture."""
    busybox = system / "bin" / "busybox"
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        copy(Path(__file__).with_name("init.sh"), root / "init")
        copy(busybox, root / "bin" / "busybox")
        libraries = subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout
        for library in re.findall(r"\s/(\S+) \(", libraries):
            copy(f"/{library}", root / library)
        copy_modules(kernel, root / "modules")
        names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
        subprocess.run(["cpio", "--quiet", "--create", "--format=newc", "--file", archive],
                       input=names, text=True, cwd=root, check=True, timeout=60)
