"""`receive` after the host has changed: --status tells the truth, and --watch mends it."""

import json

import pytest

from lab import VIP4, VIP6, Backend, wait_until
from lab.networkd import Networkd
from lab.process import CommandFailed
from test_receive import host_state, vips_on

SOURCES = ["192.0.2.0/24"]
DAMAGE = {
    f"ip address del {VIP4}/32 dev lo": f"{VIP4} is missing from lo",
    f"ip address del {VIP6}/128 dev lo": f"{VIP6} is missing from lo",
    "ip link set eth0 xdp off": "its XDP program is gone",
    "tc qdisc del dev eth0 clsact": "eth0 lacks the tc filter",
    "sysctl -w net.ipv4.conf.all.arp_ignore=0": "all/arp_ignore is 0, and should be 3",
    "sysctl -w net.ipv4.conf.all.arp_announce=0": "all/arp_announce is 0, and should be 2",
    "sysctl -w net.ipv4.conf.eth0.rp_filter=1": "eth0/rp_filter is 1, and should be 2",
}


@pytest.fixture
def backend(lab):
    return Backend(lab, "web", lab.switch(), ports=())


def report(backend, ringlb):
    done = backend.run(ringlb, "receive", "--status", "--json", check=False)
    [one] = json.loads(done.stdout)["interfaces"]
    assert done.returncode == bool(one["problems"])
    return one


def watch(backend, ringlb):
    watcher = backend.spawn(ringlb, "receive", "--watch")
    watcher.wait_until(lambda: "watching" in watcher.output(), "the watch to begin")
    return watcher


def test_status_tells_what_is_true_now(backend, ringlb):
    for command, words in DAMAGE.items():
        backend.receive(VIP4, VIP6, sources=SOURCES)
        backend.run(*command.split())
        found = report(backend, ringlb)
        [problem] = found["problems"]
        assert words in problem and set(found["vips"]) == vips_on(backend)
        assert words in backend.run(ringlb, "receive", "--status", check=False).stdout
    backend.ip("link del eth0")
    assert "the interface is gone" in report(backend, ringlb)["problems"]


def test_watch_puts_back_whatever_is_removed(backend, ringlb):
    backend.receive(VIP4, VIP6, sources=SOURCES)
    watcher = watch(backend, ringlb)
    # One round for the changes that send no event, and one for each of the others.
    silent = [command for command in DAMAGE if "arp_" in command]
    for command in ["; ".join(silent), *(DAMAGE.keys() - silent)]:
        backend.run("sh", "-ec", command)
        wait_until(lambda: not report(backend, ringlb)["problems"], f"`{command}` to be undone", 20)
        assert vips_on(backend) == {VIP4, VIP6}
    backend.receive(VIP4, sources=SOURCES)
    backend.ip(f"address del {VIP4}/32 dev lo")
    wait_until(lambda: vips_on(backend), "the remaining VIP to return")
    assert vips_on(backend) == {VIP4} and watcher.running


def test_networkd_leaves_what_receive_set_up(backend, ringlb):
    backend.receive(VIP4, VIP6, sources=SOURCES)
    networkd = Networkd(backend)
    networkd.start()
    networkd.configure_a_link()
    assert report(backend, ringlb)["problems"] == []


def test_renamed_interfaces_are_followed(lab, ringlb):
    backend = Backend(lab, "web", lab.switch(), lab.switch(), ports=())
    backend.sysctl({"net.ipv4.conf.eth0.rp_filter": 1})
    backend.ip("link set eth0 down", "link set eth1 down")
    before = host_state(backend)
    backend.receive(VIP4, sources=SOURCES)

    backend.ip("link set eth0 name wan0")
    assert report(backend, ringlb)["interface"] == "wan0"
    backend.receive(VIP4, VIP6, sources=SOURCES)  # by the old name, as a unit's reload does
    backend.ip("link set eth1 name eth0", "link set wan0 name eth1")
    found = report(backend, ringlb)
    assert (found["interface"], found["problems"]) == ("eth1", [])
    assert backend.run("tc", "filter", "show", "dev", "eth1", "ingress").stdout.count("handle") == 1

    backend.ip("link set eth1 name wan0", "link set eth0 name eth1")
    backend.receive(options=["--undo"])
    backend.ip("link set wan0 name eth0")
    assert host_state(backend) == before


def test_members_of_a_bridge_whose_names_hash_alike_are_refused(lab):
    backend = Backend(lab, "web", lab.switch(), lab.switch(), ports=())
    backend.ip("link add br0 type bridge", *(
        f"link set {words}" for old, new in (("eth0", "eth1r"), ("eth1", "eth30"))
        for words in (f"{old} down", f"{old} name {new}", f"{new} master br0 up")))
    backend.receive(VIP4, sources=SOURCES, interface="eth1r")
    with pytest.raises(CommandFailed, match="eth1r and eth30 have the same hash"):
        backend.receive(VIP4, sources=SOURCES, interface="eth30")
