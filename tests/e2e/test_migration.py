"""Migrations that are turned by hand, and rollbacks."""

import signal

import pytest

from changes_support import (HTTP, await_health, await_log, column, file_of, fingerprint, moves,
                             owners, pool_of, reboot, refusal, with_pool, with_second)
from lab import VIP4
from lab.load import Load


def to_ketama(site):
    return with_pool(site.config(forward="ipip"), ring="ketama"), site.config(forward="ipip")


def to_other_weights(site):
    return site.config(site.backends[:2]), site.config(weights=[1, 2, 3])


def to_another_pool(site):
    """Two backends are in both pools."""
    return (site.config(site.backends[:2], forward="l2"),
            with_pool(site.config(forward="l2", pool="green"), name="green"))


@pytest.mark.parametrize("configs", [
    to_other_weights, pytest.param(to_ketama, marks=pytest.mark.long),
    pytest.param(to_another_pool, marks=pytest.mark.long)])
def test_the_dial_moves_its_share_of_the_change_and_nothing_back(site, configs):
    site.receive()
    old, new = configs(site)
    site.balancer.start(old)
    whole = site.balancer.json("plan", file_of(site, new))["moved"]
    seen = [owners(site)]
    with Load(site.client, VIP4, 40) as load:
        assert site.balancer.json("apply", file_of(site, new), "--percent", "0")["moved"] == 0
        for last, percent in zip((0, 10, 37.5, 80), (10, 37.5, 80, 100)):
            step = site.balancer.json("migrate", percent)["moved"]
            assert step == pytest.approx(whole * (percent - last) / 100, abs=1e-6)
            seen.append(owners(site))
    assert load.failures == [] and site.balancer.status()["pools"][0]["migration"] is None
    assert moves(seen[0], seen[-1]).total() / 300 == pytest.approx(whole, abs=0.1)
    assert moves(seen[0], seen[2]).total() / 300 == pytest.approx(whole * 0.375, abs=0.08)
    for history in zip(*seen):
        assert moves(history, history[1:]).total() <= 1


@pytest.mark.parametrize("dial", [("--percent", "30"), ("--over", "1h")])
def test_repeating_an_apply_changes_nothing_unless_its_dial_differs(site, dial):
    old, new = to_other_weights(site)
    site.balancer.start(old)
    path = file_of(site, new)
    assert [site.balancer.json("apply", path, *options)["changed"]
            for options in (dial, dial, (), ("--percent", "40"))] == [True, False, False, True]
    assert pool_of(site)["migration"] == {"percent": 40, "paused": False}


def two_pools(site, web, api):
    return with_second(site.config([site.backends[web]]), site.config([site.backends[api]]))


def test_each_pool_migrates_on_its_own(site):
    site.balancer.start(two_pools(site, 0, 0))
    site.balancer.apply(two_pools(site, 1, 2), "--percent", "20")
    site.balancer.ringlb("migrate", "70", "api")
    assert column(site, "share") + column(site, "share", "api") == pytest.approx([.2, .7])
    site.balancer.ringlb("rollback", "web")
    site.balancer.ringlb("backend", "weight", "web", site.backends[0].ip4, 5)
    assert set(owners(site, 30)) == {"web1"} and pool_of(site, "api")["migration"]["percent"] == 70
    site.balancer.ringlb("migrate", "100")
    assert set(owners(site, 30, port=8080)) == {"web3"}


def test_in_mid_migration_only_drains_and_health_change_the_pool(make_site):
    site = make_site(backends=4)
    site.balancer.start(site.config(site.backends[:2], health=HTTP))
    site.balancer.apply(site.config(site.backends[2:], health=HTTP), "--percent", "50")
    for words in (("backend", "weight", "web", site.backends[2].ip4, 3),
                  ("apply", site.balancer.config_path)):
        message = refusal(site, *words)
        assert "ringlb migrate 100" in message and "ringlb rollback" in message
    site.balancer.ringlb("backend", "drain", "web", site.backends[0].ip4)
    site.backends[2].set_healthy(False)
    await_health(site, "down", "up")
    assert set(owners(site)) == {"web2", "web4"}


def test_a_migration_does_not_end_on_a_dead_target(site):
    site.balancer.start(site.config(site.backends[:1], health=HTTP))
    site.backends[1].set_healthy(False)
    site.balancer.apply(site.config(site.backends[1:2], health=HTTP), "--percent", "50")
    assert "HTTP 503" in refusal(site, "migrate", "100")
    assert set(owners(site, 50)) == {"web1"}
    site.balancer.ringlb("migrate", "100", "--force")


@pytest.mark.parametrize("pool", [[], pytest.param(["green"], marks=pytest.mark.long)])
def test_rollback_works_at_any_point_and_after_the_end(site, pool):
    site.receive()
    old, new = to_another_pool(site)
    site.balancer.start(old)
    before = owners(site), fingerprint(site)
    with Load(site.client, VIP4, 40) as load:
        for percent in 0, 40, 99, 100:
            site.balancer.apply(new, "--percent", "0")
            site.balancer.ringlb("migrate", percent)
            with Load(site.client, VIP4, 40) as later:
                site.balancer.ringlb("rollback", *pool)
            assert later.failures == [] and (owners(site), fingerprint(site)) == before
    assert load.failures == [] and "no earlier" in refusal(site, "rollback")


def test_each_rollback_goes_one_change_further_back(site):
    site.balancer.start(site.config())
    for weight in 2, 1, 3:
        site.balancer.ringlb("backend", "weight", "web", site.backends[0].ip4, weight)
    for weight, pool in (1, []), (2, ["web"]), (1, []):
        site.balancer.ringlb("rollback", *pool)
        assert column(site, "weight")[0] == weight


def test_a_second_rollback_does_not_undo_the_first(site):
    site.balancer.start(two_pools(site, 0, 0))
    first = fingerprint(site)
    site.balancer.apply(two_pools(site, 1, 2))
    site.balancer.ringlb("rollback", "web")
    assert (site.client.get(VIP4), site.client.get(VIP4, port=8080)) == ("web1", "web3")
    site.balancer.ringlb("rollback")
    assert fingerprint(site) == first


def test_a_service_is_not_renamed_while_it_changes_pools(site):
    site.receive()
    old, new = to_another_pool(site)
    site.balancer.start(old)
    new["services"][0]["name"] = "shop"
    assert "rename" in refusal(site, "apply", file_of(site, new), "--percent", "5")


def test_a_rollback_that_breaks_connections_wants_force(site):
    site.receive()
    site.balancer.start(site.config(forward="nat"))
    site.balancer.apply(site.config(forward="gue"), "--force")
    with Load(site.client, VIP4, 10) as load:
        assert "--force" in refusal(site, "rollback")
        load.wait_round()
    assert load.failures == []
    assert "Warning" in site.balancer.ringlb("rollback", "--force").stdout
    assert site.balancer.status()["services"][0]["forward"] == "nat"


def test_a_file_that_was_rolled_back_returns_only_by_apply(site):
    site.balancer.start(site.config(site.backends[:1]))
    site.balancer.write_config(site.config(site.backends[1:2]))
    site.balancer.ringlb("apply", site.balancer.config_path, "--percent", "30")
    site.balancer.ringlb("rollback")
    site.balancer.controller.signal(signal.SIGHUP)
    await_log(site, "was rolled back")
    site.balancer.kill()
    site.balancer.start()
    reboot(site)
    assert set(owners(site, 50)) == {"web1"}
    site.balancer.ringlb("apply", site.balancer.config_path)
    assert set(owners(site, 50)) == {"web2"}
