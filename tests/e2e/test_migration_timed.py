"""Migrations that the controller carries on, and watches."""

import time

import pytest

from changes_support import (HTTP, await_health, file_of, fingerprint, owners, pool_of, reboot,
                             with_pool)
from lab import VIP4, wait_until
from lab.load import Load


@pytest.fixture
def target(site):
    """The balancer runs on web1, and this config has the other two."""
    site.receive()
    site.balancer.start(site.config(site.backends[:1], forward="ipip", health=HTTP))
    return site.config(site.backends[1:], forward="ipip", health=HTTP)


def percent(site):
    return pool_of(site)["migration"]["percent"]


def follow(site, config, *options):
    waiting = site.balancer.spawn(site.balancer.binary, "apply", file_of(site, config), "--wait",
                                  *options)
    waiting.wait_until(lambda: "Live" in waiting.output(), "the first step")
    return waiting


def test_it_runs_to_its_end_under_load(site, target):
    with Load(site.client, VIP4, 50) as load:
        began = time.monotonic()
        done = site.balancer.apply(target, "--over", "2s", "--wait")
        assert time.monotonic() - began > 1.9
    assert "has migrated" in done.stdout
    assert load.failures == [] and set(owners(site, 50)) == {"web2", "web3"}


def test_it_pauses_resumes_and_outlives_its_controller(site, target):
    gate = site.balancer.directory / "gate"  # keeps it from ending before the pause
    waiting = follow(site, target, "--over", "2s", "--guard", '[ "${RINGLB_PERCENT%.*}" -le 5 ] || '
                     f"until [ -e {gate} ]; do sleep 0.05; done")
    wait_until(lambda: percent(site) > 5, "some steps")
    site.balancer.ringlb("migrate", "pause")
    paused_at = percent(site)
    gate.touch()
    reboot(site)
    time.sleep(0.3)
    assert percent(site) == paused_at and pool_of(site)["migration"]["paused"]
    site.balancer.ringlb("migrate", "resume")
    site.balancer.kill()
    site.balancer.start()
    assert waiting.wait(30) == 0 and pool_of(site)["migration"] is None


def test_a_failing_guard_rolls_back_and_says_why(site, target):
    before, seen = fingerprint(site), site.balancer.directory / "seen"
    guard = (f'echo "$RINGLB_POOL $RINGLB_PERCENT" >> {seen}; '
             '[ "${RINGLB_PERCENT%.*}" -lt 30 ] || { echo hit rate 12%; exit 3; }')
    done = site.balancer.apply(target, "--over", "1s", "--wait", "--guard", guard, check=False)
    assert done.returncode == 1 and "status 3: hit rate 12%" in done.stderr
    assert seen.read_text().startswith("web 1\n") and len(seen.read_text().splitlines()) >= 4
    assert fingerprint(site) == before and set(owners(site, 50)) == {"web1"}
    reboot(site)
    assert "hit rate" in pool_of(site)["rolled_back_because"]
    site.balancer.apply(target, "--over", "200ms", "--wait", "--guard", "true")
    assert "rolled_back_because" not in pool_of(site)


@pytest.mark.parametrize("limit", ["1", "50%"])
def test_too_many_unhealthy_gainers_roll_it_back(site, target, limit):
    waiting = follow(site, target, "--over", "1h", "--max-unhealthy", limit)
    site.backends[1].set_healthy(False)
    await_health(site, "down", "up")
    time.sleep(0.3)
    assert waiting.running
    site.backends[2].set_healthy(False)
    assert waiting.wait(20) == 1 and "2 of the 2 backends gaining" in waiting.output()
    assert set(owners(site, 50)) == {"web1"}


def test_wait_reports_a_rollback_by_hand(site, target):
    target["services"][0]["pool"] = "green"
    waiting = follow(site, with_pool(target, name="green"), "--over", "1h")
    site.balancer.ringlb("rollback")
    assert waiting.wait() == 1 and "was rolled back" in waiting.output()
