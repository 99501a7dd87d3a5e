"""The recipes in docs/examples/, on real caches."""

import contextlib
import re
import subprocess

import pytest

from lab import tier_moves
from lab.tier import CACHE_PORT, EXAMPLES, WITH_PREVIOUS, Tier

pytestmark = pytest.mark.bpf

OBJECTS = range(60)
TRAFFIC = tier_moves.Traffic(objects=300, warm_up=1000, window=150, before=0, steps=4, after=1)


@pytest.fixture
def tier(lab):
    return Tier(lab, caches=3)


def request(source, target, port, path, previous, method="GET"):
    with contextlib.closing(source.http(target.ip4, port, timeout=30)) as connection:
        connection.request(method, path, headers={"Host": "a", "Ringlb-Previous": previous})
        response = connection.getresponse()
        assert (response.status, response.read().decode()) == (200, path)
        return response.getheader("Tier-Cache")


def test_a_miss_is_filled_from_the_previous_owner(tier):
    old, new = tier.caches[:2], tier.caches[2:]
    tier.router.apply(tier.config(old))
    tier.fetch("a", OBJECTS, WITH_PREVIOUS)
    assert tier.origin_requests() == len(OBJECTS)
    tier.router.apply(tier.config(new))
    assert tier.fetch("a", OBJECTS, WITH_PREVIOUS) == len(OBJECTS)
    for cache in old:
        tier.servers[cache].master.stop()
    assert tier.fetch("a", OBJECTS, WITH_PREVIOUS) == len(OBJECTS)
    assert tier.origin_requests() == len(OBJECTS)


def test_the_origin_stands_in_for_a_previous_owner_that_is_gone(tier):
    cache, gone = tier.caches[:2]
    tier.servers[gone].master.stop()
    assert request(tier.router, cache, CACHE_PORT, "/x", f"{gone.ip4}:{CACHE_PORT}") is None
    assert f"{gone.ip4}:{CACHE_PORT}" in tier.servers[cache].log()
    assert request(tier.router, cache, CACHE_PORT, "/x", "") == "HIT"


def test_clients_cannot_choose_where_a_miss_is_filled_from(tier):
    cache, other = tier.caches[:2]
    tier.router.apply(tier.config([cache]))
    tier.router.apply(tier.config([cache], points=16))
    named = f"{other.ip4}:{CACHE_PORT}"
    paths = [f"/{n}" for n in range(6)]
    for path in paths:
        request(tier.client, other, CACHE_PORT, path, "")
    # `other` has every object, so a hit shows that the header was obeyed.
    assert request(tier.router, cache, CACHE_PORT, paths[0], named) == "HIT"
    assert request(tier.client, tier.router, WITH_PREVIOUS, paths[1], named) is None
    assert request(tier.client, cache, CACHE_PORT, paths[2], named) is None
    # Nor can a router name any but another cache. Nothing listens there, which would be logged.
    assert request(tier.router, cache, CACHE_PORT, paths[3], f"{tier.client.ip4}:81") is None
    assert request(tier.router, cache, CACHE_PORT, paths[4], f"{tier.client.ip4}:{CACHE_PORT}",
                   "POST") is None
    assert tier.servers[cache].log() == ""


def test_a_cache_does_not_ask_itself(tier):
    cache = tier.caches[0]
    request(tier.router, cache, CACHE_PORT, "/x", f"{cache.ip4}:{CACHE_PORT}")
    assert cache.run("ss", "-Htan", f"dport = :{CACHE_PORT}").stdout == ""


@pytest.mark.long
@pytest.mark.parametrize("ring", tier_moves.RINGS)
def test_the_previous_owner_spares_the_origin(tier, ring):
    at_once, from_previous = (
        tier_moves.extra_requests(tier_moves.move(tier, TRAFFIC, tier_moves.RINGS[ring], way))
        for way in (tier_moves.AT_ONCE, tier_moves.FROM_PREVIOUS))
    assert at_once > 30
    assert from_previous < at_once / 10


def test_the_guard_judges_the_last_requests_even_across_a_rotation(tmp_path):
    log = tmp_path / "tier.log"

    def passes(percent):
        command = [EXAMPLES / "hit-rate-above.sh", str(percent), log, "10"]
        return subprocess.run(command, timeout=30).returncode == 0
    log.write_text("")
    assert not passes(0)
    log.with_name("tier.log.1").write_text("- miss\n" * 20 + "HIT x\n" * 8)
    log.write_text("- miss\n" * 2)
    assert passes(79) and not passes(80)
    log.unlink()
    assert not passes(0)


@pytest.mark.long
def test_the_guard_rolls_back_when_the_hit_rate_falls(tier):
    guarded = tier_moves.move_to_broken_cache(tier, TRAFFIC)
    assert guarded.status == 1
    seen = re.search(r"the hit rate is ([\d.]+)%", guarded.output)
    assert float(seen[1]) <= tier_moves.LEAST_HIT_RATE
    assert min(guarded.hit_rates) > 0.8
