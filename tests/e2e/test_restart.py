"""What outlives a controller: crashes, reboots, upgrades, and instances side by side."""

import json
import shutil
import signal
import socket
from pathlib import Path

import pytest

from changes_support import (HTTP, await_health, await_log, column, fingerprint, owners, pool_of,
                             reboot, refusal)
from lab import VIP4, wait_until
from lab.load import Load

FORMAT_1 = Path(__file__).parent / "state-format-1"


@pytest.mark.parametrize("forward", ["nat", pytest.param("ipip", marks=pytest.mark.long)])
def test_the_next_controller_adopts_everything(make_site, forward):
    site = make_site(backends=4)
    site.receive()
    health = HTTP | {"rise": 100, "interval": "200ms"}
    site.balancer.start(site.config(site.backends[:2], forward=forward, health=health))
    with Load(site.client, VIP4, 60) as load:
        site.balancer.ringlb("backend", "weight", "web", site.backends[0].ip4, 7)
        site.balancer.apply(site.config(site.backends[1:], forward=forward, health=health),
                            "--percent", "60")
        site.backends[3].set_healthy(False)
        await_health(site, "up", "up", "down")
        site.backends[3].set_healthy(True)  # a newcomer would be up at its first pass
        before, packets = (owners(site), fingerprint(site)), column(site, "packets")
        site.balancer.kill()
        frozen = site.balancer.ringlb("status", check=False)
        assert frozen.returncode == 1 and "health is frozen" in frozen.stdout
        assert (owners(site), fingerprint(site)) == before
        site.balancer.start()
        assert (owners(site), fingerprint(site)) == before
        assert column(site, "health") == ["up", "up", "down"]
        assert column(site, "packets")[0] > packets[0] > 0
        site.balancer.ringlb("rollback")
        assert column(site, "weight") == [7, 1]
    assert load.failures == []


def test_without_a_controller_status_still_counts_flows_and_warns(site):
    site.balancer.start(site.config(health=HTTP))
    connections = [site.client.http(VIP4) for _ in range(20)]
    answers = [connection.get() for connection in connections]
    for backend in site.backends:
        backend.set_healthy(False)
    wait_until(lambda: site.balancer.status()["services"][0]["all_down"], "all to be down", 20)
    site.balancer.kill()
    assert column(site, "flows") == [answers.count(backend.name) for backend in site.backends]
    assert any("all backends are down" in line for line in site.balancer.status()["problems"])


def test_a_file_that_changed_meanwhile_is_applied(site):
    site.balancer.start(site.config())
    site.balancer.ringlb("backend", "weight", "web", site.backends[0].ip4, 9)
    site.balancer.write_config("# only a comment is new\n" + json.dumps(site.config()))
    reboot(site)
    assert column(site, "weight") == [9, 1, 1]
    site.balancer.kill()
    site.balancer.start(site.config(weights=[2, 3, 4]))
    assert column(site, "weight") == [2, 3, 4] and "has changed" in site.balancer.logs()


@pytest.mark.parametrize("xdp", ["native", "generic"])
def test_an_upgrade_leaves_no_gap(site, xdp):
    for backend in site.backends:
        backend.serve_udp(backend.ip4, 53)
    site.balancer.start(site.config(protocol="udp", port=53) | {"xdp": xdp})
    flow = site.client.connect(VIP4, 53, socket.SOCK_DGRAM)
    answers, programs = set(), set()
    for number in range(3):
        programs.add(site.balancer.status()["interfaces"][0]["program"])
        assert site.balancer.stop() == 0
        newer = shutil.copy(site.balancer.binary, site.directory / f"ringlb-{number}")
        site.balancer.controller = site.balancer.spawn(newer, "run", site.balancer.config_path)
        while "is forwarding, with" not in site.balancer.controller.output():
            assert site.balancer.controller.running
            flow.send(b"x")
            answers.add(flow.recv(100))
    assert len(programs) == 3 and len(answers) == 1


@pytest.mark.parametrize("alive", [True, False])
def test_detach_stops_forwarding_and_the_next_run_starts_from_its_file(site, alive):
    site.balancer.start(site.config())
    site.balancer.ringlb("backend", "weight", "web", site.backends[0].ip4, 9)
    if not alive:
        site.balancer.kill()
    assert site.balancer.json("detach")["interfaces"] == ["eth0"]
    assert "xdp" not in site.balancer.ip("link show eth0") and not site.client.accepts(VIP4, 80)
    site.balancer.controller.wait()
    site.balancer.start()
    assert column(site, "weight") == [1, 1, 1]


def test_a_state_folder_of_format_1_still_opens(site):
    """Never make the folder again: add another when the format changes."""
    shutil.copytree(FORMAT_1, site.balancer.state_dir)
    site.balancer.start((FORMAT_1 / "ringlb.yaml").read_text())
    saved = json.loads((FORMAT_1 / "state.json").read_text())
    assert fingerprint(site) == saved["history"][-1]["fingerprint"]
    assert column(site, "drained") == [False, True, False]
    assert pool_of(site)["migration"] == {"percent": 40, "paused": True, "over": 3600,
                                          "remaining": 2160, "guard": "true"}
    assert set(owners(site, 100)) == {"web1", "web3"}
    site.balancer.ringlb("rollback")
    assert column(site, "weight") == [5, 1]


def test_two_instances_share_a_host(site):
    balancer, second = site.balancer, site.switch()
    link = second.plug(balancer)
    second.plug(site.client)
    second.plug(site.backends[1])
    site.client.route("203.0.113.2", link)
    balancer.start(site.config(site.backends[:1]))
    config = site.config(vip="203.0.113.2")
    config["pools"][0]["backends"] = [site.backends[1].links[1].ip4]
    other = ("--state-dir", balancer.directory / "other")
    for interface, options, words in ("eth0", other, "eth0"), ("eth1", (), "already running"):
        path = balancer.write_config(config | {"interfaces": interface}, "other.yaml")
        done = balancer.ringlb("run", path, *options, check=False)
        assert done.returncode == 1 and words in done.stderr
    balancer.spawn(balancer.binary, "run", path, *other)
    wait_until(lambda: balancer.ringlb("status", *other, check=False).returncode == 0, "the other")
    assert (site.client.get(VIP4), site.client.get("203.0.113.2")) == ("web1", "web2")
    balancer.ringlb("detach", *other)
    assert site.client.get(VIP4) == "web1" and not site.client.accepts("203.0.113.2", 80)


def test_the_control_socket_is_for_root_only(site):
    site.balancer.start(site.config())
    control = site.balancer.state_dir / "control.sock"
    assert control.stat().st_mode & 0o077 == 0
    binary = shutil.copy(site.balancer.binary, site.directory)
    site.directory.chmod(0o755)
    drain = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", binary,
             "backend", "drain", "web", site.backends[0].ip4)
    assert "as root" in site.balancer.run(*drain, check=False).stderr
    site.balancer.state_dir.chmod(0o755)
    control.chmod(0o666)
    assert "only root" in site.balancer.run(*drain, check=False).stderr
    assert not any(column(site, "drained"))
    assert "root" in site.balancer.run(*drain[:5], "run", site.balancer.config_path, "--state-dir",
                                       site.directory / "new", check=False).stderr


def test_a_deleted_state_folder_admits_no_second_controller(site):
    lb = site.balancer
    lb.start(site.config(site.backends[:1]))
    lb.apply(site.config(site.backends[1:2]))
    lb.apply(site.config(site.backends[1:]), "--percent", "0")
    before = fingerprint(site)
    lb.controller.signal(signal.SIGSTOP)  # so that it cannot put the folder back first
    shutil.rmtree(lb.state_dir)
    second = lb.ringlb("run", lb.config_path, check=False)
    assert second.returncode == 1 and "already running" in second.stderr
    assert set(owners(site, 20)) == {"web2"}
    lb.controller.signal(signal.SIGCONT)
    await_log(site, "saved there again")
    assert "already running" in lb.ringlb("run", lb.config_path, check=False).stderr
    reboot(site)
    assert fingerprint(site) == before
    lb.ringlb("rollback")
    assert "no earlier" in refusal(site, "rollback")
