"""Whole configs: apply, plan, config and reloads."""

import signal
import socket

import pytest

from changes_support import (HTTP, await_log, column, file_of, fingerprint, moves, owners, refusal,
                             with_pool, with_second)
from lab import VIP4
from lab.load import Load


@pytest.mark.timeout(300)
@pytest.mark.long
def test_thousands_of_swaps_lose_and_misdirect_nothing(make_site):
    """The first two backends unwrap no tunnels, so half of each config would lose a packet."""
    site = make_site(backends=5)
    for number, backend in enumerate(site.backends):
        backend.receive(VIP4, sources=[site.inside.net4] if number >= 2 else [])
        backend.serve_udp(VIP4, 53)
    first, second = (site.config(backends, forward=forward, protocol="udp", port=53, flow_timeout=0)
                     for backends, forward in ((site.backends[:2], "l2"),
                                               (site.backends[2:4], "ipip")))
    site.balancer.start(first)
    swapper = site.balancer.spawn(
        "sh", "-ec", 'for _ in $(seq 1000); do "$0" apply "$1"; "$0" apply "$2"; done',
        site.balancer.binary, file_of(site, second), site.balancer.config_path)
    flows = [site.client.connect(VIP4, 53, socket.SOCK_DGRAM) for _ in range(32)]
    answerers, sent = set(), 0
    while swapper.running:
        for flow in flows:
            flow.send(b"%d" % sent)
        for flow in flows:
            name, echo = flow.recv(100).split()
            assert int(echo) == sent
            answerers.add(name.decode())
        sent += len(flows)
    status = site.balancer.status()
    assert (swapper.wait(), swapper.output().count("Live")) == (0, 2000)
    assert answerers == {"web1", "web2", "web3", "web4"}
    assert status["services"][0]["packets"] == sent and not any(status["drops"].values())


def test_an_unchanged_config_changes_nothing_and_says_so(site):
    site.balancer.start(site.config())
    printed = site.balancer.ringlb("config").stdout
    for config in printed, site.config(site.backends[::-1]):
        assert "unchanged" in site.balancer.apply(config).stdout
    assert not site.balancer.json("plan", site.balancer.config_path)["changed"]
    assert site.balancer.ringlb("config").stdout == printed


@pytest.mark.long
def test_plan_gives_the_share_that_then_moves(site):
    site.balancer.start(site.config())
    before, was = owners(site, 1500), fingerprint(site)
    path = file_of(site, site.config(weights=[1, 1, 4]))
    plan = site.balancer.json("plan", path)
    diff = site.balancer.json("ring", "diff", site.balancer.config_path, path, "web")
    assert plan["moved"] == pytest.approx(diff["moved"], abs=1e-9)
    assert plan["services"][0]["minimum"] == pytest.approx(1 / 3, abs=0.002)
    assert "weight of 10.1.0.5 from 1 to 4" in plan["changes"][0] and fingerprint(site) == was
    assert site.balancer.json("apply", path)["moved"] == plan["moved"]
    assert moves(before, owners(site, 1500)).total() / 1500 == pytest.approx(plan["moved"], abs=.05)


@pytest.mark.parametrize("change, word", [({"forward": "nat"}, "`forward`"),
                                          ({"steer": "client"}, "`steer`")])
def test_a_change_that_breaks_connections_wants_force(site, change, word):
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    path = file_of(site, site.config(**{"forward": "ipip", **change}))
    plan = site.balancer.json("plan", path)
    assert plan["needs_force"] and word in plan["breaks"][0]
    assert "--force" in refusal(site, "apply", path)
    assert "Warning" in site.balancer.ringlb("apply", path, "--force").stdout
    assert site.client.get(VIP4).startswith("web")


def test_forgetting_the_flows_of_a_change_wants_force(site):
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    with Load(site.client, VIP4, 30) as load:
        config = site.config(site.backends[:1], forward="ipip")
        site.balancer.apply(config)
        load.wait_round()
        site.balancer.apply(config | {"tracked_flows": 4096})
        load.wait_round()
        config["services"][0]["flow_timeout"] = 0
        assert "flow_timeout" in refusal(site, "apply", file_of(site, config))
    assert load.failures == []


def test_connections_outlast_new_names_and_other_direct_ways(site):
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    with Load(site.client, VIP4, 50) as load:
        for forward, backend in zip(("l2", "gue", "ipip"), site.backends):
            config = site.config([backend], forward=forward, name=forward, pool=forward)
            site.balancer.apply(with_pool(config, name=forward))
            load.wait_round()
            assert site.client.get(VIP4) == backend.name
    assert load.failures == []


def test_another_direct_way_is_probed_first(site):
    """web3 holds the VIP, and unwraps no tunnels."""
    site.receive()
    site.backends[2].receive(VIP4, sources=[])
    site.balancer.start(site.config(forward="l2", health=HTTP))
    path = file_of(site, site.config(forward="ipip", health=HTTP))
    with Load(site.client, VIP4, 30) as load:
        message = refusal(site, "apply", path)
        assert f"{site.backends[2].ip4} fails its check" in message and "--force" in message
        site.receive()
        site.balancer.ringlb("apply", path)
        load.wait_round()
    assert load.failures == []


def test_a_new_vip_is_probed_first(site):
    """web3 does not hold the second VIP yet."""
    second, config = "203.0.113.2", site.config(forward="ipip", health=HTTP)
    site.receive(VIP4, second)
    site.backends[2].receive(VIP4, sources=[site.inside.net4])
    site.balancer.start(config)
    config["services"].append(config["services"][0] | {"name": "new", "listen": f"{second}:80"})
    path = file_of(site, config)
    message = refusal(site, "apply", path)
    assert f'"new": backend {site.backends[2].ip4} fails its check' in message and second in message
    assert len(site.balancer.status()["services"]) == 1
    site.receive(VIP4, second)
    site.balancer.ringlb("apply", path)
    assert {site.client.get(second) for _ in range(60)} == {"web1", "web2", "web3"}


@pytest.mark.parametrize("forward", ["ipip", "nat"])
def test_of_several_new_services_the_one_that_fails_is_named(site, forward):
    """Nothing listens on port 9999."""
    site.receive()
    config = site.config(forward=forward, health={"tcp": True})
    site.balancer.start(config)
    config["services"] += [config["services"][0] | {"name": name, "listen": f"{VIP4}:{port}"}
                           for name, port in (("good", 8080), ("bad", 9999))]
    assert 'service "bad"' in refusal(site, "apply", file_of(site, config))


def test_a_move_to_a_pool_in_use_is_probed_first(site):
    """web3 serves "api" by nat, and does not hold the VIP of "www"."""
    for backend in site.backends[:2]:
        backend.receive(VIP4, sources=[site.inside.net4])
    config = with_second(site.config(site.backends[:2], forward="ipip", health=HTTP),
                         site.config(health=HTTP | {"port": 80}))
    site.balancer.start(config)
    config["services"][0]["pool"] = "api"
    message = refusal(site, "apply", file_of(site, config))
    assert f'"www": backend {site.backends[2].ip4} fails its check' in message


@pytest.mark.parametrize("kind, port, refused", [
    ("tcp", 9999, True), ("http", 9999, False), ("http", 9, True)])
def test_a_new_port_is_probed_first_if_the_check_will_use_it(site, kind, port, refused):
    """Nothing listens there. An HTTP check asks only a VIP's lowest port."""
    site.receive()
    config = site.config(forward="ipip", health={kind: True})
    site.balancer.start(config)
    config["services"].append(config["services"][0] | {"name": "new", "listen": f"{VIP4}:{port}"})
    result = site.balancer.apply(config, check=False)
    assert (result.returncode, "connection refused" in result.stderr) == (refused, refused)
    site.balancer.apply(config, "--force")
    assert len(site.balancer.status()["services"]) == 2


def test_a_config_that_cannot_work_changes_nothing(site):
    site.balancer.start(site.config(site.backends[:1], health=HTTP))
    text = site.balancer.ringlb("config").stdout.replace("pool: web", "pool: wbe")
    assert "next.yaml:" in refusal(site, "apply", file_of(site, text))
    assert "eth0" in refusal(site, "apply", file_of(site, site.config() | {"interfaces": "eth9"}))
    site.backends[1].set_healthy(False)
    path = file_of(site, site.config(site.backends[1:2], health=HTTP))
    assert "HTTP 503" in refusal(site, "apply", path)
    assert set(owners(site, 20)) == {"web1"}
    site.backends[1].set_healthy(True)
    site.balancer.ringlb("apply", path)
    assert set(owners(site, 20)) == {"web2"}


def test_sighup_applies_the_file_unless_it_is_bad(site):
    site.balancer.start(site.config())
    site.balancer.write_config("pools: [")
    site.balancer.controller.signal(signal.SIGHUP)
    await_log(site, "reload failed")
    assert column(site, "weight") == [1, 1, 1]
    site.balancer.write_config(site.config(weights=[0, 0, 1]))
    site.balancer.controller.signal(signal.SIGHUP)
    await_log(site, "reload: pool")
    assert set(owners(site, 30)) == {"web3"}


def test_concurrent_commands_queue(site):
    site.balancer.start(site.config(health=HTTP))
    site.backends[0].ip("route add local 10.200.0.0/24 dev lo")
    site.balancer.route("10.200.0.0/24", site.backends[0].links[0])
    commands = [site.balancer.spawn(site.balancer.binary, "backend", "add", "web", f"10.200.0.{n}",
                                    n) for n in range(1, 41)]
    assert [command.wait(60) for command in commands] == [0] * 40
    assert sorted(column(site, "weight")[3:]) == list(range(1, 41))
    assert set(column(site, "health")) == {"up"}
