"""Packets that XDP cannot send itself: merged ones, and those for devices that take no frames."""

import contextlib
import itertools
import os
import socket
import struct

import pytest

from lab import VIP4, VIPS, Backend, Balancer, wait_until
from lab.host import Link
from traffic import drops, echo, serves, transfer

MODES = ["nat", "l2", "ipip", "gue"]
UDP_SEGMENT = 103


def in_container(site, mtu=1500):
    """A backend as Docker makes it: on a veth of a bridge on the balancer, with its offloads."""
    lb, web = site.balancer, Backend(site, "web")
    lb.ip(f"link add br0 up mtu {mtu} type bridge mcast_snooping 0",
          "address add 172.17.0.1/24 dev br0", "address add fd17::1/64 dev br0 nodad",
          f"link add veth0 index 99 up mtu {mtu} master br0 type veth "
          f"peer name eth0 mtu {mtu} netns {site.pid_inside(web.pid)}")
    lb.sysctl({"net.ipv4.ip_forward": 1, "net.ipv6.conf.all.forwarding": 1})
    web.ip("address add 172.17.0.2/24 dev eth0", "address add fd17::2/64 dev eth0 nodad",
           "link set eth0 up", "route add default via 172.17.0.1", "route add ::/0 via fd17::1")
    web.links.append(Link("eth0", "veth0", None, "", "172.17.0.2", "fd17::2"))
    site.backends.append(web)
    return web


def both_families(site, forward, backend_family=None, **settings):
    """TCP on port 80 and UDP on port 7, on both VIPs."""
    config = {"interfaces": ["eth0"], "pools": [], "services": [], **settings}
    for family, (protocol, port) in itertools.product(VIPS, [("tcp", 80), ("udp", 7)]):
        name = f"{protocol}{family}"
        one = site.config(family=backend_family or family, vip=VIPS[family], port=port,
                          forward=forward, protocol=protocol, name=name, pool=name)
        config["pools"].append(one["pools"][0] | {"name": name})
        config["services"] += one["services"]
    return config


def serve_udp(web, forward):
    for family, vip in VIPS.items():
        web.serve_udp(web.address(family) if forward == "nat" else vip, 7)


def send_batch(client, vip, size, count):
    """Sends datagrams in one system call, as QUIC does. Returns whether all were echoed."""
    datagrams = [os.urandom(size) for _ in range(count)]
    with client.connect(vip, 7, socket.SOCK_DGRAM) as flow:
        flow.sendmsg([b"".join(datagrams)],
                     [(socket.SOL_UDP, UDP_SEGMENT, struct.pack("H", size))])
        return {flow.recv(65535).split(b" ", 1)[1] for _ in datagrams} == set(datagrams)


def round_trip(client, vip, size):
    """Uploads so many bytes, and downloads them again."""
    data = os.urandom(size)
    with contextlib.closing(client.http(vip)) as connection:
        connection.fetch("/files/data", "PUT", data)
        assert connection.fetch("/files/data") == data


def everything_flows(site, size=2_000_000, udp_batches=True):
    for vip in VIPS.values():
        round_trip(site.client, vip, size)
        for data in b"small", os.urandom(3000):
            assert echo(site.client, vip, 7, data).endswith(b" " + data)
        if udp_batches:
            assert send_batch(site.client, vip, 1200, 10)
            # In all, more than a tunnel has room for, but less than the MTU.
            assert send_batch(site.client, vip, 729 if vip == VIP4 else 720, 2)
    assert set(drops(site.balancer)) <= {"too_big", "nat_no_flow"}


def through_tc(balancer):
    return {each["name"]: each["through_tc"] for each in balancer.status()["interfaces"]}


@pytest.mark.parametrize("forward, xdp", itertools.product(MODES, ["auto", "generic"]))
def test_a_container_behind_a_bridge(make_site, forward, xdp):
    site = make_site(backends=0, offload=True)
    lb, web = site.balancer, in_container(site)
    if forward != "nat":
        web.receive(*VIPS.values(), sources=["172.17.0.1/32", "fd17::1/128"])
    serve_udp(web, forward)
    lb.start(both_families(site, forward, xdp=xdp,
                           interfaces=["eth0", "br0"] if forward == "nat" else ["eth0"]))
    everything_flows(site)
    assert "br0" in through_tc(lb)["eth0"]
    assert lb.status()["interfaces"][0]["mode"] == xdp.replace("auto", "native")
    assert lb.status()["events"]["packets_sent_by_tc"]


@pytest.mark.parametrize("forward, outer", itertools.product(["ipip", "gue"], VIPS))
def test_a_container_that_receives_in_generic_mode(make_site, forward, outer):
    """Batches reach it whole, and since Linux 6.3 they skip its XDP program."""
    site = make_site(backends=0, offload=True)
    web = in_container(site)
    web.receive(*VIPS.values(), sources=["172.17.0.1/32", "fd17::1/128"],
                options=["--xdp", "generic"])
    serve_udp(web, forward)
    site.balancer.start(both_families(site, forward, outer, xdp="generic"))
    everything_flows(site, udp_batches=forward != "gue")


def check_in_software(site):
    """The balancer's kernel then cuts batches and finishes checksums, and others check them."""
    site.balancer.run("ethtool", "-K", "eth0", "tx", "off")


@pytest.mark.parametrize("forward, outer",
                         [("nat", None), ("l2", None), *itertools.product(["ipip", "gue"], VIPS)])
def test_batches_leave_as_sound_packets(make_site, forward, outer):
    site = make_site(backends=1, offload=True)
    check_in_software(site)
    site.receive()
    serve_udp(site.backends[0], forward)
    site.balancer.start(both_families(site, forward, outer, xdp="generic"))
    everything_flows(site)
    for host in site.client, site.backends[0]:
        counters = host.run("nstat", "-as", "*CsumErrors").stdout
        assert "CsumErrors" not in counters


@pytest.mark.parametrize("forward, family", itertools.product(["nat", "gue"], VIPS))
def test_a_batch_of_segments_that_are_too_big_is_answered(make_site, forward, family):
    site = make_site(backends=1, offload=True)
    lb, web = site.balancer, site.backends[0]
    check_in_software(site)
    site.receive()
    lb.ip(f"route add {web.address(family)} dev eth0 mtu 1400")
    lb.start(site.config(family=family, forward=forward) | {"xdp": "generic"})
    room = 1400 - {"nat": 0, "gue": 48 if family == 4 else 68}[forward]
    assert transfer(site.client, VIPS[family], web, 1_000_000)["upload"] == {room}


@pytest.mark.parametrize("forward, xdp", itertools.product(MODES, ["auto"]))
def test_a_veth_whose_peer_does_not_poll(make_site, forward, xdp):
    """As in a container that runs the balancer."""
    site = make_site(backends=1, offload=True)
    lb, web = site.balancer, site.backends[0]
    site.fabric.run("ethtool", "-K", lb.links[0].port, "gro", "off")
    site.receive()
    serve_udp(web, forward)
    lb.start(both_families(site, forward, xdp=xdp))
    everything_flows(site)
    for vip in VIPS.values():
        site.client.run("ping", "-c", "1", "-W", "5", vip)
    assert through_tc(lb) == {"eth0": ["eth0"]}


def test_tc_is_left_out_where_xdp_can_send(site):
    site.balancer.start(site.config())
    assert site.client.get(VIP4) and through_tc(site.balancer) == {"eth0": []}
    assert not site.balancer.run(*"tc filter show dev eth0 ingress".split()).stdout


def test_the_tc_program_outlasts_the_controller_and_is_put_back(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.run(*"tc qdisc add dev eth0 ingress".split())
    lb.run(*"tc filter add dev eth0 ingress prio 1 u32 match u32 1 0xffffffff".split())
    lb.start(site.config() | {"xdp": "generic"})
    lb.kill()
    assert site.client.get(VIP4) == "web1"
    lb.start()
    lb.run(*"tc qdisc del dev eth0 ingress".split())
    serves(site.client, VIP4, "web1")
    assert "eth0 no longer has the tc program" in lb.logs()
    lb.detach()
    assert not lb.run(*"tc filter show dev eth0 ingress".split()).stdout


def test_a_neighbour_cannot_give_the_tc_program_orders(make_site):
    site = make_site(backends=1)
    site.balancer.start(site.config() | {"xdp": "generic"})
    first_backend = (0x626c72 | 5 << 24 | 1 << 27).to_bytes(6, "little")
    with site.client.open_socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        wire.sendto(first_backend + bytes.fromhex("020000000007 88b5") + bytes(50), ("eth0", 0))
    wait_until(lambda: drops(site.balancer) == {"malformed": 1}, "the frame is dropped")
    assert not site.balancer.status()["events"]["packets_sent_by_tc"]


def test_a_refused_start_leaves_no_pins(site):
    lb = site.balancer
    config = lb.write_config(site.config() | {"interfaces": ["absent"]})
    assert lb.ringlb("run", config, check=False).returncode == 1
    assert not list(lb.path("/sys/fs/bpf").glob("ringlb*"))


def lose(site, count, **expected):
    """Sends so many datagrams, and waits for the counters."""
    with site.client.connect(VIP4, 80, socket.SOCK_DGRAM) as flow:
        for _ in range(count):
            flow.send(bytes(1000))
    wait_until(lambda: drops(site.balancer) == expected, f"the drops are {expected}")


def behind_eth1(site):
    back = site.switch()
    back.plug(site.balancer)
    site.backends.append(Backend(site, "web", back, ports=()))


@pytest.mark.parametrize("xdp, fault", [
    ("native", "tx"), ("native", "redirect"), ("native", "down"), ("generic", "down")])
def test_frames_that_fail_to_leave_are_counted_with_no_controller(make_site, xdp, fault):
    site = make_site(backends=int(fault == "tx"))
    lb, bystander = site.balancer, Balancer(site, "bystander", site.inside)
    if fault != "tx":
        behind_eth1(site)
    bystander.start(site.config(backends=[site.client]))
    lb.start(site.config(forward="l2", protocol="udp") | {"xdp": xdp})
    lb.kill()
    wrong = lb.write_config(site.config(forward="l2") | {"interfaces": ["eth9"]}, "wrong.yaml")
    assert "eth9" in lb.ringlb("run", wrong, check=False).stderr
    if fault == "down":
        lb.ip("link set eth1 down")
    else:
        site.fabric.run("ethtool", "-K", lb.links[-1].port, "gro", "off")
    lose(site, 25, send_failed=25)
    assert not drops(bystander)
    lb.start(site.config(backends=[site.client], forward="l2"))
    assert drops(lb) == {"send_failed": 25}
    lb.detach()
    assert not list(lb.path("/sys/fs/bpf").glob("ringlb*"))


def test_a_peer_that_stops_polling_is_noticed(make_site):
    site = make_site(backends=1)
    lb = site.balancer
    lb.start(site.config())
    site.fabric.run("ethtool", "-K", lb.links[0].port, "gro", "off")
    serves(site.client, VIP4, "web1")
    assert drops(lb)["send_failed"] and through_tc(lb) == {"eth0": ["eth0"]}
