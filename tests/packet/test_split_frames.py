"""Frames whose headers lie outside the first buffer, as mlx5 delivers them at a jumbo MTU."""

import itertools
import os
import re

import pytest

from frames import DESTINATION, SYN, TCP, UDP, extension, icmp, too_big
from lab import VIPS
from nat_flow import NatFlow
from rig import (CLIENT, DROP, EVERY_MODE, FAMILIES, HERE, NEAR, PASS, ROUTER, TX, arriving,
                 request, tags_for)
from test_forwarding import expectation

pytestmark = pytest.mark.skipif(
    [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [6, 18],
    reason="the kernel's test runner splits frames only since Linux 6.18")

FIRST_BUFFERS = [0, 14, 30, 41, 54, 70]
PAYLOADS = [b"", b"x", os.urandom(1400), os.urandom(8800)]


@pytest.fixture
def split(rig):
    """Yields each size of the first buffer in turn, and has the rig use it."""
    def each():
        for rig.direct in FIRST_BUFFERS:
            yield rig.direct
        rig.direct = None
    yield each
    rig.direct = None


@pytest.mark.parametrize("forward, family, outer", EVERY_MODE)
def test_requests_leave_as_whole_frames_do(rig, split, forward, family, outer):
    ring = rig.serve(forward, family, NEAR[outer])
    options = [(), b"\1\1\1\0" if family == 4 else (extension(DESTINATION, 24),)]
    with rig.counting():
        for size, protocol in ((size, each) for size in split() for each in (TCP, UDP)):
            packet = request(family, protocol)
            expected = expectation(rig, ring, forward, packet)
            for payload, extra, tags in itertools.product(PAYLOADS, options, tags_for(forward)):
                shape = {"payload": payload, "options": extra}
                assert rig.send(packet.but(**shape), tags=tags) == (TX, expected(**shape)), size


@pytest.mark.parametrize("family, protocol", itertools.product(FAMILIES, [TCP, UDP]))
def test_nat_replies(rig, split, family, protocol):
    rig.serve("nat", family, NEAR[family])
    flow = NatFlow.established(rig, request(family, protocol))
    for _ in split():
        for payload in PAYLOADS:
            flow.reply(payload=payload)


@pytest.mark.parametrize("forward, family", itertools.product(["nat", "gue"], FAMILIES))
def test_answers_errors_and_fragments(rig, split, forward, family):
    rig.serve(forward, family, NEAR[family])
    packet = request(family, flags=SYN)
    rig.send(packet)
    frames = [packet.but(ttl=1), packet.but(ttl=1, payload=PAYLOADS[-1]),
              icmp(CLIENT[family], VIPS[family], {4: 8, 6: 128}[family], 0, 1, b"ping"),
              too_big(ROUTER[family], VIPS[family], 1300, bytes(packet.reversed())),
              *packet.but(payload=PAYLOADS[2]).fragments(496, 7)]
    whole = [rig.send(frame) for frame in frames]
    assert {verdict for verdict, _ in whole} == {TX}
    for size in split():
        assert [rig.send(frame) for frame in frames] == whole, size


@pytest.mark.parametrize("family", FAMILIES)
def test_the_hosts_frames_reach_it_untouched(rig, split, family):
    rig.serve("nat", family, NEAR[family])
    for _ in split():
        for protocol, payload in itertools.product([TCP, UDP], PAYLOADS):
            packet = request(family, protocol, payload=payload)
            assert rig.passes(packet.but(dport=22))
            assert rig.passes(packet.but(destination=HERE[family]))
        arp = arriving(bytes(46), ether_type=0x0806)
        assert rig.run(arp) == (PASS, arp)


def test_what_cannot_be_forwarded_is_counted(rig, split):
    rig.serve("ipip", 6, NEAR[4])
    with rig.counting(truncated=len(FIRST_BUFFERS), no_headroom=len(FIRST_BUFFERS)):
        for _ in split():
            assert rig.run(arriving(request(6, payload=PAYLOADS[2]))[:-1])[0] == DROP
            assert rig.send(request(6, options=(extension(DESTINATION, 800),)))[0] == DROP
