"""`deny`, together with `allow`, against a model made of Python's own networks."""

import ipaddress
import itertools
import random

import pytest

from frames import SYN, UDP
from rig import CLIENT, DROP, FAMILIES, NEAR, TX, request

BITS = {4: 32, 6: 128}
ADDRESS = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}


def text(family, start, length):
    return f"{ADDRESS[family](start)}/{length}"


def masked(family, number, length):
    return number >> BITS[family] - length << BITS[family] - length


def holds(family, prefixes, source):
    return any((masked(family, source, length), length) in prefixes
               for length in range(BITS[family] + 1))


def check_edges(rig, family, allow, deny, sample):
    """Sends from both sides of both ends of each prefix in the sample."""
    ends = {edge + step for start, length in sample for step in (-1, 0)
            for edge in (start, start + (1 << BITS[family] - length))}
    verdicts = {source: "denied" if holds(family, deny, source) else
                "not_allowed" if allow and not holds(family, allow, source) else None
                for source in ends if 0 <= source < 1 << BITS[family]}
    counts = {reason: list(verdicts.values()).count(reason) for reason in ("denied", "not_allowed")}
    with rig.counting(**{reason: count for reason, count in counts.items() if count}):
        for source, reason in verdicts.items():
            packet = request(family, UDP, source=str(ADDRESS[family](source)))
            assert rig.send(packet)[0] == (DROP if reason else TX), packet.source
    return counts


def clustered(chance, family, count, shortest, centres):
    """Prefixes that share any number of bits with a centre, so that they nest and crowd."""
    prefixes = set()
    while len(prefixes) < count:
        near = chance.randint(1, BITS[family] - 4)
        length = chance.randint(max(shortest, BITS[family] - near), BITS[family])
        prefixes.add((masked(family, chance.choice(centres) ^ chance.getrandbits(near), length),
                      length))
    return prefixes


@pytest.mark.parametrize("forward, family, allowed", itertools.product(
    ["ipip", "nat"], FAMILIES, [0, 40]))
def test_deny_wins_over_allow_at_every_edge(rig, forward, family, allowed):
    chance = random.Random(family + allowed)
    centres = [1 << BITS[family] - 3 | chance.getrandbits(BITS[family] - 3) for _ in range(3)]
    deny = clustered(chance, family, 150, 12, centres)
    allow = clustered(chance, family, allowed, 8, centres)
    if allow:
        allow |= {(masked(family, centres[0], 10), 10), *sorted(deny)[::20]}
    lists = {key: [text(family, *prefix) for prefix in prefixes]
             for key, prefixes in (("allow", allow), ("deny", deny)) if prefixes}
    rig.serve(forward, family, NEAR[family], **lists)
    counts = check_edges(rig, family, allow, deny, allow | deny)
    assert counts["denied"] and bool(counts["not_allowed"]) == bool(allow)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_deepest_trie(rig, family):
    """Each prefix parts from one address a bit later than the last."""
    address = int(ipaddress.ip_address(CLIENT[family]))
    deny = {(address ^ 1 << bit, BITS[family]) for bit in range(0, BITS[family], 2)}
    rig.serve("l2", family, NEAR[family], deny=[text(family, *prefix) for prefix in deny])
    check_edges(rig, family, set(), deny, deny)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_prefix_holds_only_its_own_family(rig, family):
    everyone = {4: "0.0.0.0/0", 6: "::/0"}
    rig.serve("gue", family, NEAR[4], deny=everyone[10 - family])
    assert rig.send(request(family, flags=SYN))[0] == TX
    rig.serve("gue", family, NEAR[4], deny=everyone[family], allow=CLIENT[family])
    with rig.counting(denied=3):
        for frame in request(family), *request(family, UDP).sized(150).fragments(80, family):
            assert rig.send(frame)[0] == DROP


@pytest.mark.parametrize("family", [4, pytest.param(6, marks=pytest.mark.long)])
def test_a_hundred_thousand_prefixes(rig, family):
    chance, deny = random.Random(family), set()
    while len(deny) < 100_000:
        length = chance.choice({4: (22, 24, 32, 32), 6: (48, 56, 64, 128)}[family])
        deny.add((masked(family, chance.getrandbits(BITS[family]), length), length))
    rig.serve("ipip", family, NEAR[4], deny=[text(family, *prefix) for prefix in deny])
    check_edges(rig, family, set(), deny, chance.sample(sorted(deny), 400))
    rig.serve("ipip", family, NEAR[4])
    assert rig.host.status()["ring_memory"]["arenas"] == 0
