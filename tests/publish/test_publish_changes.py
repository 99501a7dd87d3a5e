"""Every kind of change, as a reader of a published ring sees it."""

import pytest
from publish_support import (KEYS, RING, Server, config_of, follow_until, moved_from, planned,
                             wait_for_health)

from lab.libringlb import Ring

NOBODY = [None] * len(KEYS)


def changed(ring):
    """A command returns only once readers can see its change."""
    assert ring.refresh()
    return ring.owners(KEYS)


@pytest.mark.parametrize("kind", ["balanced", "ketama"])
def test_an_ordinary_user_publishes_loopback_backends(publisher, publish, servers, kind):
    config = config_of([*servers[:3], {"address": servers[3].address, "weight": 3},
                        ipv6 := Server("::1")], ring=kind)
    del config["pools"][0]["health"]
    ring = publish(config)
    assert ring.owners(KEYS) == planned(publisher, config)
    assert ring.previous(KEYS) == NOBODY and not ring.refresh()
    assert ring.backends[ipv6.address].up and ring.backends[servers[3].address].weight == 3

    status = publisher.json("status")
    assert status["problems"] == [] and status["pools"][0]["health"] == "tcp"
    assert status["services"][0]["publish"] == str(publisher.home / RING)
    assert {one["address"]: one["share"] for one in status["pools"][0]["backends"]} == \
        pytest.approx({address: one.share for address, one in ring.backends.items()})
    assert f"published at {publisher.home / RING}" in publisher.ringlb("status").stdout
    assert (publisher.home / ".local/state/ringlb/state.json").exists()
    ipv6.close()


def test_plan_apply_and_rollback(publisher, publish, servers):
    ring = publish(config_of(servers[:3], ring="ketama"))
    first, larger = ring.owners(KEYS), config_of(servers[:4], ring="ketama")
    plan, = publisher.json("plan", publisher.write_config(larger, "next.yaml"))["services"]
    assert not ring.refresh()

    publisher.apply(larger)
    second = changed(ring)
    assert second == planned(publisher, larger)
    assert plan["moved"] == pytest.approx(ring.backends[servers[3].address].share)
    assert ring.previous(KEYS) == moved_from(first, second) != NOBODY

    publisher.ringlb("rollback")
    assert changed(ring) == first
    assert ring.previous(KEYS) == moved_from(second, first)


def test_a_backup_takes_the_keys_and_then_nobody_does(publish, servers):
    first, backup = servers[:2]
    ring = publish(config_of([first, {"address": backup.address, "backup": True}],
                             all_down="refuse"))
    assert set(ring.owners(KEYS)) == {first.address}
    assert ring.choices(KEYS[0], 9) == [first.address]
    for change, owner in (first.stop, backup.address), (backup.stop, None), \
            (first.start, first.address):
        change()
        follow_until(ring, lambda: set(ring.owners(KEYS)) == {owner}, f"{owner} to own all keys")


def test_a_failed_backend_gives_its_keys_to_their_next_choices(publish, servers):
    ring = publish(config_of(servers))
    before, choices = ring.owners(KEYS), [ring.choices(key, 9) for key in KEYS]
    assert all(sorted(one) == sorted(ring.backends) for one in choices)
    assert [one[0] for one in choices] == before

    servers[0].stop()
    wait_for_health(ring, servers[0], up=False)
    during = ring.owners(KEYS)
    assert [ring.choices(key, 9) for key in KEYS] == \
        [[address for address in one if address != servers[0].address] for one in choices]
    assert ring.previous(KEYS) == NOBODY

    servers[0].start()
    wait_for_health(ring, servers[0], up=True)
    assert ring.owners(KEYS) == before
    assert ring.previous(KEYS) == moved_from(during, before)


def test_with_every_backend_down_all_are_used(publisher, publish, servers):
    ring = publish(config_of(servers[:2]))
    before = ring.owners(KEYS)
    for server in servers[:2]:
        server.stop()
        wait_for_health(ring, server, up=False)
    assert ring.owners(KEYS) == before
    assert publisher.json("status")["services"][0]["all_down"]


def test_a_change_that_leaves_no_healthy_backend_is_refused(publisher, publish, servers):
    ring = publish(config_of(servers[:1]))
    servers[1].stop()
    assert "no healthy backend" in publisher.apply(config_of(servers[1:2]), check=False).stderr
    assert "last backend" in publisher.ringlb("backend", "drain", "web", servers[0].address,
                                              check=False).stderr
    assert not ring.refresh()


def test_drain(publisher, publish, servers):
    ring = publish(config_of(servers))
    before = ring.owners(KEYS)
    publisher.ringlb("backend", "drain", "web", servers[0].address, "--wait")
    drained = changed(ring)
    assert set(moved_from(before, drained)) == {None, servers[0].address}
    assert servers[0].address not in drained + ring.choices(KEYS[0], 9)
    assert ring.previous(KEYS) == moved_from(before, drained)

    publisher.ringlb("backend", "enable", "web", servers[0].address)
    assert changed(ring) == before
    assert ring.previous(KEYS) == moved_from(drained, before)


def test_slow_start_survives_a_restart_and_keeps_the_stand_ins(publisher, publish, servers):
    ring = publish(config_of(servers[:2], slow_start="1h"))
    before = ring.owners(KEYS)
    servers[0].stop()
    wait_for_health(ring, servers[0], up=False)
    during = ring.owners(KEYS)
    servers[0].start()
    wait_for_health(ring, servers[0], up=True)
    publisher.controller.kill()
    publisher.start()
    changed(ring)
    assert ring.backends[servers[0].address].share == pytest.approx(0.5 / 16, rel=0.1)

    publisher.apply(config_of(servers[:2], slow_start="500ms"))
    follow_until(ring, lambda: ring.owners(KEYS) == before, "the slow start to end")
    assert ring.previous(KEYS) == moved_from(during, before)


def test_each_label_has_a_ring(publisher, publish, servers):
    config = config_of([{"address": server.address, "labels": ["pci"] * (number < 2)}
                        for number, server in enumerate(servers)])
    config["services"].append({"name": "pci", "pool": "web", "require": "pci",
                               "publish": "rings/pci.ring"})
    whole, pci = publish(config), Ring.open(publisher.home / "rings/pci.ring")
    assert pci.owners(KEYS) == planned(publisher, config, "--require", "pci")
    assert set(pci.backends) == {servers[0].address, servers[1].address}

    publisher.ringlb("backend", "drain", "web", servers[4].address)
    assert whole.refresh() and not pci.refresh()


@pytest.mark.parametrize("old, new", [
    ({"ring": "ketama"}, {"ring": "ketama", "points": 16}),
    ({"ring": "ketama"}, {"ring": "balanced"}),
    ({"ring": "balanced"}, {"ring": "ketama"})], ids=["points", "to-balanced", "to-ketama"])
def test_a_migration_is_one_change(publisher, publish, servers, old, new):
    ring = publish(config_of(servers[:4], **old))
    target = config_of(servers[1:], **new)
    first, last = ring.owners(KEYS), planned(publisher, target)
    moving = {n for n in range(len(KEYS)) if first[n] != last[n]}
    moved = set()
    publisher.apply(target, "--percent", 0)
    assert changed(ring) == first
    for percent in 10, 60, 100:
        publisher.ringlb("migrate", percent)
        if percent == 60:
            publisher.controller.kill()
            publisher.start()
        owners = changed(ring)
        assert all(owner in pair for owner, pair in zip(owners, zip(first, last)))
        earlier, moved = moved, {n for n in moving if owners[n] == last[n]}
        assert moved > earlier
        assert len(moved) / len(moving) == pytest.approx(percent / 100, abs=0.12)
        assert ring.previous(KEYS) == moved_from(first, owners)
        assert sum(one.share for one in ring.backends.values()) == pytest.approx(1)
        assert all(sorted(ring.choices(key, 9)) == sorted(set(owners)) for key in KEYS[:99])
    assert owners == last


def test_a_guard_rolls_back(publisher, publish, servers):
    ring = publish(config_of(servers, ring="ketama"))
    first = ring.owners(KEYS)
    result = publisher.apply(config_of(servers), "--over", "1s", "--wait", "--guard",
                             'test "$RINGLB_PERCENT" -lt 5', check=False)
    assert result.returncode == 1 and "rolled back" in result.stderr
    assert changed(ring) == first
    assert 0 < sum(map(bool, ring.previous(KEYS))) < len(KEYS) / 10


def test_a_failing_newcomer_rolls_a_migration_back(publisher, publish, servers):
    ring = publish(config_of(servers[:3]))
    first = ring.owners(KEYS)
    publisher.apply(config_of(servers[:4]), "--over", "1h")
    servers[3].stop()
    publisher.controller.wait_until(
        lambda: publisher.json("status")["pools"][0].get("rolled_back_because"), "a rollback")
    assert changed(ring) == first


def test_previous_owners_outlast_health_drains_and_restarts(publisher, publish, servers):
    ring = publish(config_of(servers[:4], ring="ketama"))
    first = ring.owners(KEYS)
    publisher.apply(config_of(servers))
    second = changed(ring)
    publisher.ringlb("backend", "drain", "web", servers[1].address)
    third = changed(ring)
    servers[0].stop()
    wait_for_health(ring, servers[0], up=False)

    def check():
        assert ring.previous(KEYS) == [
            next((old for old in past if old not in (owner, servers[0].address)), None)
            for owner, *past in zip(ring.owners(KEYS), third, second, first)]
    check()
    publisher.controller.stop()
    publisher.start()
    assert ring.refresh()
    check()


def test_a_removed_backend_is_a_previous_owner_until_it_stops(publisher, publish, servers):
    ring = publish(config_of(servers, ring="ketama"))
    first = ring.owners(KEYS)
    publisher.ringlb("backend", "remove", "web", servers[0].address)
    publisher.controller.kill()
    publisher.start()
    second = changed(ring)
    assert ring.previous(KEYS) == moved_from(first, second) != NOBODY

    servers[0].stop()
    follow_until(ring, lambda: servers[0].address not in ring.backends, "it to be forgotten")
    assert ring.previous(KEYS) == NOBODY
    publisher.controller.wait_until(
        lambda: "leaving" not in publisher.json("status")["pools"][0], "its probes to end")


def test_backups_and_then_nobody(publish, servers):
    first, spare = servers[:2]
    ring = publish(config_of([first, {"address": spare.address, "backup": True}],
                             all_down="refuse"))
    assert ring.choices(KEYS[0], 9) == [first.address]
    first.stop()
    wait_for_health(ring, first, up=False)
    assert set(ring.owners(KEYS)) == {spare.address}
    spare.stop()
    wait_for_health(ring, spare, up=False)
    assert ring.owners(KEYS) == NOBODY and ring.choices(KEYS[0], 9) == []
