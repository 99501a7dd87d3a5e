"""`ringlb receive` beside what only Debian's kernel has: the dispatcher, VLANs, bonds and FOU."""

import contextlib

import pytest

from e2e.test_receive import Farm, status
from lab import VIP4, VIP6, VIPS
from vm_kernel import SHARES, only_if


def programs(host):
    lines = host.run("xdp-loader", "status", "eth0").stdout.splitlines()
    return [line.split()[2] for line in lines if "=>" in line]


@only_if(SHARES)
def test_shares_the_dispatcher_and_clears_up_after_a_crash(lab, ringlb):
    farm = Farm(lab)
    backend = farm.backend
    backend.run("xdp-filter", "load", "--features", "udp", "eth0")
    farm.receive()
    # What a crash between attaching the new program and detaching the old one leaves.
    backend.run("xdp-loader", "load", "--prog-name", "ringlb_receive", "eth0",
                ringlb.parent / "bpf" / "receive.bpf.o")
    assert programs(backend) == ["xdpfilt_alw_udp", "ringlb_receive", "ringlb_receive"]
    farm.receive()
    assert programs(backend) == ["xdpfilt_alw_udp", "ringlb_receive"]
    assert [farm.client.get(vip) for vip in VIPS.values()] == ["web1", "web1"]
    hidden = backend.run("unshare", "--mount", "sh", "-c",
                         f"umount /sys/fs/bpf && {ringlb} receive --undo", check=False)
    assert hidden.returncode == 1 and "nsenter --net" in hidden.stderr
    backend.receive(options=["--undo"])
    assert programs(backend) == ["xdpfilt_alw_udp"]


def move_to(host, device, *commands):
    host.ip("address flush dev eth0 scope global", *commands, "link set eth0 up",
            f"link set {device} up", f"address add {host.ip4}/24 dev {device}",
            f"address add {host.ip6}/64 dev {device} nodad")


@pytest.mark.parametrize("device", ["vlan7", "bond0"])
def test_the_second_hop_leaves_by_the_device_above(lab, device):
    farm = Farm(lab, backends=2)
    old, new = farm.backends
    if device == "bond0":
        move_to(new, device, "link add bond0 type bond mode active-backup", "link set eth0 down",
                "link set eth0 master bond0")
    else:
        new.run("ethtool", "-K", "eth0", "rxvlan", "off", "txvlan", "off")
        port = new.links[0].port
        lab.fabric.run("ethtool", "-K", port, "txvlan", "off")
        lab.fabric.ip(f"link set {port} nomaster",
                      f"link add link {port} name trunk up master switch1 type vlan id 7")
        move_to(new, device, "link add link eth0 name vlan7 type vlan id 7")
    qdiscs = new.run("tc", "qdisc").stdout
    farm.receive()
    with contextlib.closing(farm.client.http(VIP4)) as connection:
        assert connection.get() == "web1"
        farm.relay.target, farm.relay.other = new.ip4, old.ip4
        assert connection.get() == "web1"
        assert farm.client.get(VIP6) == "web2"
    new.receive(options=["--undo"])
    assert new.run("tc", "qdisc").stdout == qdiscs


@pytest.mark.parametrize("family", [4, 6])
def test_linux_fou_skips_the_other_owner_and_accepts_a_second_hop(lab, family):
    farm = Farm(lab, backends=2)
    stock, ours = farm.backends
    ours.receive(VIP4, VIP6, sources=farm.sources)
    stock.run("modprobe", "-a", "fou", "fou6")
    tunnel = "ipip" if family == 4 else "ip6tnl mode any"
    stock.ip(f"address add {VIPS[family]} dev lo",
             f"fou add port 6080 gue {'-6' if family == 6 else ''}",
             f"link add unwrap up type {tunnel} local {stock.address(family)}")
    farm.relay.target, farm.relay.other = stock.address(family), ours.address(family)
    with contextlib.closing(farm.client.http(VIPS[family])) as connection:
        assert connection.get() == "web1"
        farm.relay.target, farm.relay.other = ours.address(family), stock.address(family)
        assert connection.get() == "web1"
    assert status(ours)["packets"]["handed_on"]["gue"] > 0
