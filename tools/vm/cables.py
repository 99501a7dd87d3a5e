"""The outer half of lab/nics.py: QEMU's devices, and a bridge of two taps for each cable.

Taps carry offloads, as they do in a cloud. They are in a network namespace that only QEMU is in.
"""

import os
import subprocess
from pathlib import Path

from lab.nics import CABLES, MODELS, PORT_MODEL

UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
# A cable adds no packets of its own, and judges none.
SETUP = """
sysctl -qew net.ipv6.conf.default.disable_ipv6=1 net.bridge.bridge-nf-call-iptables=0 \
    net.bridge.bridge-nf-call-ip6tables=0
ip -batch "$0" && exec "$@"
"""
MTU = 9216


def can_lay_cables() -> bool:
    return subprocess.run([*UNSHARE, "ip", "tuntap", "add", "mode", "tap"],
                          stderr=subprocess.DEVNULL).returncode == 0


def with_cables(qemu: list[str], job: Path) -> list[str]:
    """Extends a QEMU command."""
    links, devices = [], []
    for cable in CABLES:
        bridge = f"cable{cable.slot}"
        links.append(f"link add {bridge} up type bridge mcast_snooping 0 ageing_time 0")
        for function, model in enumerate([MODELS[cable.model], PORT_MODEL]):
            tap = f"tap{cable.slot}-{function}"
            links += [f"tuntap add {tap} mode tap vnet_hdr",
                      f"link set {tap} mtu {MTU} master {bridge} up"]
            devices += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no",
                        "-device", f"{model.device},netdev={tap},romfile=,multifunction=on,"
                                   f"addr={cable.slot:x}.{function}"]
    (job / "links").write_text("\n".join(links) + "\n")
    return [*UNSHARE, "sh", "-c", SETUP, str(job / "links"), *qemu, *devices]
