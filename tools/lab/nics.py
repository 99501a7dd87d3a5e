"""The VM's emulated NICs, which a lab can use in place of veths.

Each is on a cable of its own. The cable runs outside the guest, and comes back into it at a plain
virtio NIC, which becomes the switch's port.
"""

import contextlib
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.process import CommandFailed, wait_until

PCI = Path("/sys/bus/pci")
FIRST_SLOT = 8


@dataclass(frozen=True)
class Model:
    device: str  # as QEMU's -device takes it
    driver: str


MODELS = {
    "virtio": Model("virtio-net-pci", "virtio_net"),
    # Its rx-gro-hw cannot be turned off, so the driver refuses native XDP.
    "virtio-fixed": Model("virtio-net-pci,ctrl_guest_offloads=off", "virtio_net"),
    "vmxnet3": Model("vmxnet3", "vmxnet3"),
    "e1000e": Model("e1000e", "e1000e"),
}
PORT_MODEL = MODELS["virtio"]


@dataclass(frozen=True)
class Cable:
    """The NIC is function 0 of a PCI slot, and the switch's port is function 1."""

    model: str
    slot: int


CABLES = [Cable(model, slot) for slot, model in enumerate([*MODELS] * 3, FIRST_SLOT)]
_in_use: set[Cable] = set()


@contextlib.contextmanager
def _bound(address: str, model: Model) -> Iterator[str]:
    """Gives the name of a PCI device's interface. Binding anew forgets all earlier settings."""
    device = PCI / "devices" / address
    if not device.exists():
        raise CommandFailed("emulated NICs exist only under `make vm` and `make test-vm`, on a "
                            "host that lets this user make network namespaces and tap devices")
    if not Path("/sys/module", model.driver).exists():
        subprocess.run(["modprobe", model.driver], check=True)
    (PCI / "drivers_probe").write_text(address)
    try:
        yield wait_until(lambda: next(device.glob("**/net/*"), None), f"the NIC {address}").name
    finally:
        (device / "driver" / "unbind").write_text(address)


@contextlib.contextmanager
def free_cable(model: str) -> Iterator[tuple[str, str]]:
    """Gives the names of the NIC and of the port, which are in the machine's own namespace."""
    cable = next((each for each in CABLES if each.model == model and each not in _in_use), None)
    if not cable:
        raise CommandFailed(f"no free NIC is a {model}: there are three each of {list(MODELS)}")
    with (_bound(f"0000:00:{cable.slot:02x}.0", MODELS[model]) as nic,
          _bound(f"0000:00:{cable.slot:02x}.1", PORT_MODEL) as port):
        _in_use.add(cable)
        try:
            yield nic, port
        finally:
            _in_use.remove(cable)
