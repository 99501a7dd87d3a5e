"""`rate_limit`. Bounds follow from the time that the test really took."""

import ipaddress
import itertools
import json
import random
import time

import pytest

from frames import ACK, SYN, TCP, UDP, checksum, family_of, put
from lab import VIPS, endpoint, wait_until
from nat_flow import NatFlow
from rig import DROP, FAMILIES, NEAR, TX, arriving, pool, request, service

_numbers = itertools.count(1)


def neighbours(family):
    """Two sources that owe nothing, though earlier tests have used the rig's balancer."""
    number = next(_numbers)
    return [f"100.{64 + number // 256}.{number % 256}.{n}" if family == 4
            else f"2001:db8:c:{number:x}::{n}" for n in (1, 2)]


def opens(rig, source, protocol=TCP, **fields):
    packet = request(family_of(source), protocol, source=source, flags=SYN, **fields)
    return rig.send(packet)[0] == TX


class Allowance:
    """A second's worth at once, and then the rate. The kernel's coarse clock lags a little."""

    def __init__(self, rate):
        self.rate, self.began = rate, time.monotonic()

    def covers(self, admitted):
        return self.rate <= admitted <= self.rate * (1.05 + time.monotonic() - self.began) + 1


def fresh_service(rig, forward, family, rate):
    rig.configure([pool(NEAR[family])], [service(family, forward, rate_limit=rate)])
    return Allowance(rate)


@pytest.mark.parametrize("forward, family, protocol", itertools.product(
    ["l2", "ipip", "gue", "nat"], FAMILIES, [TCP, UDP]))
def test_only_new_connections_of_that_source_are_limited(rig, forward, family, protocol):
    allowance = fresh_service(rig, forward, family, 10)
    busy, other = neighbours(family)
    early = request(family, protocol, source=busy, flags=SYN)
    flow = NatFlow.established(rig, early.but(flags=ACK)) if forward == "nat" else None
    assert flow or rig.send(early)[0] == TX
    before = rig.counters()["rate_limited"]
    admitted = sum(opens(rig, busy, protocol) for _ in range(300))
    assert allowance.covers(admitted + 1)
    assert all(rig.send(early.but(flags=ACK))[0] == TX for _ in range(50))
    assert all(opens(rig, other, protocol) for _ in range(10))
    assert rig.counters()["rate_limited"] - before == 300 - admitted
    wait_until(lambda: opens(rig, busy, protocol), "the source may connect again")


def test_each_service_counts_for_itself(rig):
    rig.configure([pool(NEAR[4])], [
        service(4, "ipip", "a", rate_limit=1), service(4, "ipip", "b", 81, rate_limit=3),
        service(4, "ipip", "c", 82)])
    busy, _ = neighbours(4)
    wait_until(lambda: not opens(rig, busy), "the first service refuses")
    assert all(opens(rig, busy, dport=81) for _ in range(3))
    assert all(opens(rig, busy, dport=82) for _ in range(100))


def test_which_tells_whether_a_source_is_over_its_limit(rig):
    def is_limited(source):
        asking = rig.host.popen(rig.host.binary, "which", "tcp", f"{source}:5",
                                endpoint(VIPS[4], 80), "--json")
        while asking.poll() is None:
            opens(rig, busy)
            time.sleep(0.01)
        return json.loads(asking.communicate()[0])["rate_limited"]

    fresh_service(rig, "ipip", 4, 1)
    busy, other = neighbours(4)
    wait_until(lambda: is_limited(busy), "the busy source is limited")
    assert not is_limited(other) and opens(rig, other)


def test_an_ipv6_host_gains_little_by_changing_its_address(rig):
    fresh_service(rig, "ipip", 6, 2)
    allowance = Allowance(16 * 2)
    assert allowance.covers(sum(opens(rig, f"2001:db8:e::{n:x}") for n in range(500)))
    assert opens(rig, "2001:db8:e:1::1")


def forged(protocol, count):
    """Frames from that many sources, made faster than frames.py would."""
    template = arriving(request(4, protocol, flags=SYN, checksum="none"))
    first = int(ipaddress.ip_address("11.0.0.0"))
    for source in random.Random(1).sample(range(first, first + (1 << 26)), count):
        header = template[14:24] + b"\0\0" + source.to_bytes(4, "big") + template[30:34]
        yield template[:14] + put(header, 10, checksum(header)) + template[34:]


@pytest.mark.parametrize("forward, protocol, count", [
    ("nat", TCP, 150_000), pytest.param("ipip", TCP, 300_000, marks=pytest.mark.long),
    pytest.param("ipip", UDP, 600_000, marks=pytest.mark.long)])
def test_a_flood_of_forged_sources_neither_locks_out_nor_lets_in(rig, forward, protocol, count):
    """It has more sources than the caches and the NAT table have room for."""
    allowance = fresh_service(rig, forward, 4, 5)
    busy, other = neighbours(4)
    steady = request(4, protocol, source=other)
    flow = NatFlow.established(rig, steady) if forward == "nat" else None
    assert all(rig.send(steady)[0] == TX for _ in range(2))
    abuser = 0
    for n, frame in enumerate(forged(protocol, count)):
        rig.run(frame)
        if n % 200 == 0:
            abuser += opens(rig, busy, protocol)
        if n % 5000 == 0:
            newcomer = neighbours(4)[0]
            assert all(opens(rig, newcomer, protocol) for _ in range(4))
            if flow:
                NatFlow.established(rig, request(4, source=newcomer)).check()
    assert allowance.covers(abuser)
    wait_until(lambda: not all(opens(rig, other, protocol) for _ in range(10)), "it is limited")
    assert rig.send(steady)[0] != DROP
    if flow:
        flow.check()
