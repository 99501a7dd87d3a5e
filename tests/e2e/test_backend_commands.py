"""`backend add`, `remove`, `weight`, `drain` and `enable`."""

import pytest

from changes_support import (HTTP, await_health, column, moves, owners, pool_of, reboot, refusal)
from lab import VIP4, wait_until
from lab.load import Load


@pytest.mark.parametrize("forward", ["ipip", pytest.param("nat", marks=pytest.mark.long)])
def test_each_command_moves_new_flows_and_keeps_old_ones(site, forward):
    site.receive()
    site.balancer.start(site.config(site.backends[:2], forward=forward, health=HTTP))
    one, two, three = (backend.ip4 for backend in site.backends)
    with Load(site.client, VIP4, 60) as load:
        for words, shares in ((("add", three, 2, "--name", "new"), [.25, .25, .5]),
                              (("weight", one, 0), [0, 1 / 3, 2 / 3]),
                              (("weight", "new", 1), [0, .5, .5]),
                              (("remove", two), [0, 1])):
            site.balancer.ringlb("backend", words[0], "web", *words[1:])
            assert column(site, "share") == pytest.approx(shares, abs=0.001)
            load.wait_round()
        assert set(owners(site, 50)) == {"web3"}
        assert [backend["address"] for backend in pool_of(site)["leaving"]] == [two]
    assert load.failures == []


def test_mistakes_are_named(site):
    site.balancer.start(site.config(site.backends[:2], weights=[1, 0]))
    one = site.backends[0].ip4
    assert '"web"' in refusal(site, "backend", "add", "wbe", "10.1.0.9")
    assert "with weight 1 and not 2" in refusal(site, "backend", "add", "web", one, 2)
    assert "10.1.0.99" in refusal(site, "backend", "drain", "web", "10.1.0.99")
    assert "non/sense" in refusal(site, "backend", "add", "web", "non/sense")
    assert "weight" in refusal(site, "backend", "remove", "web", one)
    assert "last backend" in refusal(site, "backend", "drain", "web", one)
    assert site.balancer.ringlb("backend", "weight", "web", one, 65536, check=False).returncode == 2


def test_removing_the_last_healthy_backend_wants_force(site):
    site.backends[1].set_healthy(False)
    site.balancer.start(site.config(site.backends[:2], health=HTTP))
    await_health(site, "up", "down")
    assert "--force" in refusal(site, "backend", "remove", "web", site.backends[0].ip4)
    site.balancer.ringlb("backend", "remove", "web", site.backends[0].ip4, "--force")
    assert site.client.get(VIP4) == "web2"


def test_draining_the_last_healthy_backend_wants_force(site):
    site.backends[1].set_healthy(False)
    site.balancer.start(site.config(site.backends[:2], health=HTTP))
    await_health(site, "up", "down")
    drain = ("backend", "drain", "web", site.backends[0].ip4)
    assert "HTTP 503" in refusal(site, *drain)
    site.balancer.ringlb(*drain, "--force")
    assert site.client.get(VIP4) == "web2"


def test_no_change_quietly_gives_a_drained_backend_traffic(site):
    one, two, _ = (backend.ip4 for backend in site.backends)
    site.balancer.start(site.config(site.backends[:2]))
    site.balancer.ringlb("backend", "drain", "web", one)
    assert f"{one} is drained" in refusal(site, "backend", "remove", "web", two)
    site.balancer.ringlb("backend", "remove", "web", two, "--force")
    waited = site.balancer.ringlb("backend", "drain", "web", one, "--wait", check=False)
    assert waited.returncode == 1 and "still gets new flows" in waited.stderr

    site.balancer.ringlb("backend", "enable", "web", one)
    site.balancer.apply(site.config(site.backends[1:]), "--percent", "0")
    assert f"{one} is drained" in refusal(site, "backend", "drain", "web", one)


def test_a_drain_moves_only_its_own_flows_and_lasts_until_enable(site):
    site.receive()
    site.balancer.start(site.config(forward="l2"))
    before, one = owners(site), site.backends[0].ip4
    site.balancer.ringlb("backend", "drain", "web", one)
    drained = owners(site)
    assert "web1" not in drained and {old for old, _ in moves(before, drained)} == {"web1"}
    assert "drained" in site.balancer.ringlb("status").stdout
    site.balancer.apply(site.config(site.backends[1:], forward="l2"))
    assert "still drained" in site.balancer.ringlb("backend", "add", "web", one).stdout
    site.balancer.apply(site.config(forward="l2", name="renamed"))
    reboot(site)
    assert sum(column(site, "drained")) == 1 and owners(site) == drained
    site.balancer.ringlb("backend", "enable", "web", one)
    assert owners(site) == before


@pytest.mark.parametrize("forward", ["nat", pytest.param("ipip", marks=pytest.mark.long)])
def test_drain_waits_for_open_connections(site, forward):
    site.receive()
    site.balancer.start(site.config(forward=forward, flow_timeout="6s"))
    drain = ("backend", "drain", "web", site.backends[0].ip4)
    with Load(site.client, VIP4, 40) as load:
        gave_up = site.balancer.ringlb(*drain, "--timeout", "500ms", check=False)
        assert gave_up.returncode == 1 and "stays drained" in gave_up.stderr
        assert ("sure of silent connections" in gave_up.stderr) == (forward == "ipip")
        waiting = site.balancer.spawn(site.balancer.binary, *drain, "--wait")
        kept = list(load.owners.values()).count("web1")
        waiting.wait_until(lambda: "drained already" in waiting.output() and
                           column(site, "flows")[0] == kept, "a count", 40)
        site.balancer.kill()
        site.balancer.start()
    assert load.failures == []
    assert waiting.wait(40) == 0 and "no flows left" in waiting.output()


def test_a_removed_backend_is_checked_until_its_flows_end(site):
    site.receive()
    site.balancer.start(site.config(forward="ipip", health=HTTP, flow_timeout="5s"))
    with Load(site.client, VIP4, 40) as load:
        site.balancer.ringlb("backend", "remove", "web", site.backends[0].ip4)
        site.backends[0].set_healthy(False)
        wait_until(lambda: pool_of(site)["leaving"][0]["health"] == "down", "the check to fail")
    assert load.failures == []
    wait_until(lambda: "leaving" not in pool_of(site), "the backend to be forgotten", 40)
