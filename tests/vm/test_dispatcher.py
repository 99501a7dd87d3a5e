"""Sharing an interface through libxdp's dispatcher."""

import re
import socket
from unittest.mock import patch

import pytest

from e2e.test_upgrade import RELEASED
from lab import VIP4
from lab.load import Load
from lab.machine import ringlb_binary
from vm_kernel import SHARES, only_if


def names(balancer):
    """The first word of each program behind the dispatcher."""
    status = balancer.run("xdp-loader", "status", "eth0").stdout
    return re.findall(r"=>\s+\d+\s+([a-z]+)", status)


@only_if(SHARES)
@pytest.mark.parametrize("filter_first", [True, False])
def test_xdp_filter_shares_the_interface(make_site, filter_first):
    site = make_site(backends=1)
    balancer = site.balancer
    steps = [lambda: balancer.run("xdp-filter", "load", "eth0"),
             lambda: balancer.start(site.config(forward="nat"))]
    for step in steps if filter_first else reversed(steps):
        step()
    assert names(balancer) == ["xdpfilt", "ringlb"]
    assert site.client.get(VIP4) == "web1"

    balancer.run("xdp-filter", "ip", "--mode", "src", site.client.ip4)
    assert not site.client.accepts(VIP4, 80)
    balancer.run("xdp-filter", "ip", "--mode", "src", "--remove", site.client.ip4)
    assert site.client.get(VIP4) == "web1"

    balancer.detach()
    assert names(balancer) == ["xdpfilt"]
    assert not site.client.accepts(VIP4, 80)


@only_if(not SHARES)
def test_a_dispatcher_that_ringlb_cannot_join_is_refused_with_the_fix(make_site):
    site = make_site(backends=1)
    balancer = site.balancer
    balancer.run("xdp-filter", "load", "eth0")
    path = balancer.write_config(site.config())
    for command in "run", "doctor":
        done = balancer.ringlb(command, path, check=False)
        assert done.returncode == 1 and "upgrade libxdp to 1.5.5" in done.stdout + done.stderr
    assert names(balancer) == ["xdpfilt"]


def serving(make_site, forward):
    site = make_site(backends=1)
    if forward != "nat":
        site.receive()
    site.backends[0].serve_udp(site.backends[0].ip4 if forward == "nat" else VIP4, 80)
    site.balancer.write_config(site.config(forward=forward, protocol=["tcp", "udp"]))
    return site


def restart_with_no_gap(site):
    balancer = site.balancer
    before = balancer.status()["interfaces"][0]["program"]
    # TCP would hide a gap by sending again. UDP shows every lost or doubled packet.
    udp = site.client.connect(VIP4, 80, socket.SOCK_DGRAM)
    with udp, Load(site.client, VIP4, 2) as load:
        balancer.kill()
        controller = balancer.controller = balancer.spawn(
            "nice", "-n", "-15", balancer.binary, "run", balancer.config_path)
        sent = 0
        while "is forwarding" not in controller.output():
            assert controller.running
            sent += 1
            udp.send(b"%d" % sent)
            assert udp.recv(100).split()[1] == b"%d" % sent
    assert sent > 0 and load.failures == []
    assert balancer.status()["interfaces"][0]["program"] != before


def assert_ringlb_is_alone(balancer):
    assert names(balancer) == ["ringlb"] * SHARES
    assert balancer.status()["interfaces"][0]["dispatcher"] == SHARES
    assert len(list(balancer.path("/sys/fs/bpf/xdp").glob("dispatch-*"))) == SHARES


@pytest.mark.parametrize("forward", ["nat", "ipip"])
def test_a_new_controller_replaces_the_program_with_no_gap(make_site, forward):
    site = serving(make_site, forward)
    site.balancer.start()
    restart_with_no_gap(site)
    assert_ringlb_is_alone(site.balancer)


@pytest.mark.parametrize("alone", [True, False] if SHARES else [True])
def test_the_last_release_is_replaced_with_no_gap(make_site, alone):
    site = serving(make_site, "nat")
    balancer = site.balancer
    with patch.dict(balancer.environment), patch.object(balancer, "binary", RELEASED):
        if alone:
            balancer.skip_dispatcher()
        balancer.start()
    assert names(balancer) == ([] if alone else ["ringlb"])
    restart_with_no_gap(site)
    assert_ringlb_is_alone(site.balancer)


def older_libxdp(host, programs):
    """Commands in this block make a dispatcher of an earlier version, for so many programs."""
    folder = ringlb_binary().parent / f"tests/vm/old-dispatcher-{programs}"
    return patch.dict(host.environment, LIBXDP_OBJECT_PATH=str(folder))


def test_a_restart_after_an_upgrade_of_libxdp(make_site):
    site = serving(make_site, "nat")
    with older_libxdp(site.balancer, 1):
        site.balancer.start()
    assert names(site.balancer) == ["ringlb"]
    assert "is older" in site.balancer.run("xdp-filter", "load", "eth0", check=False).stderr
    restart_with_no_gap(site)
    assert_ringlb_is_alone(site.balancer)


@only_if(SHARES)
@pytest.mark.parametrize("command", ["run", "detach"])
def test_other_programs_outlast_an_older_dispatcher(make_site, command):
    site = serving(make_site, "nat")
    balancer = site.balancer
    balancer.run("xdp-filter", "load", "eth0")
    with older_libxdp(balancer, 2):
        balancer.start()
    if command == "run":
        restart_with_no_gap(site)
    else:
        balancer.stop()
        balancer.detach()
    assert names(balancer) == ["xdpfilt"] + ["ringlb"] * (command == "run")
    balancer.run("xdp-filter", "ip", "--mode", "src", site.client.ip4)
    assert not site.client.accepts(VIP4, 80)


def test_doctor_loads_the_program_as_run_does(make_site):
    site = make_site(backends=1)
    path = site.balancer.write_config(site.config())
    report = site.balancer.ringlb("doctor", path).stdout
    assert ("under libxdp's dispatcher" if SHARES else "which will run alone") in report
    assert list(site.balancer.path("/sys/fs/bpf/xdp").iterdir()) == []
