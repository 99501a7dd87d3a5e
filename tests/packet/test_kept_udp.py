"""Through a change, UDP flows stay, new ones follow the ring, and a removed backend is left."""

import itertools
import struct
import time

import pytest

from frames import UDP, flow_in
from lab import wait_until
from rig import FAMILIES, NEAR, Rig, pool, request, service

OLD, NEW, THIRD = NEAR[4][:3]
RESTING = {"address": OLD, "weight": 0}
QUERY = struct.pack("!6H", 7, 0x0120, 1, 0, 0, 0) + b"\7example\3com\0\0\1\0\1"
# Time stamps outlast a test, so no two use the same flow.
_sources = (f"198.19.{n >> 8}.{n & 255}" for n in itertools.count(1))


def datagrams(count, **fields):
    return [request(4, UDP, source=next(_sources), **fields) for _ in range(count)]


def go(rig, packets):
    return [flow_in(rig.send(packet)[1])["destination"] for packet in packets]


def move_to(rig, *backends, forward="ipip", family=4, **settings):
    rig.change([pool(list(backends))], [service(family, forward, **settings)])


def nearly_all(found, backend):
    """A new flow can share its time stamp with an old one, by a chance of one in thousands."""
    return found.count(backend) >= 0.98 * len(found)


@pytest.mark.parametrize("steer", ["flow", "client"])
@pytest.mark.parametrize("allow", [{}, {"allow": "198.18.0.0/15"}], ids=["fast", "slow"])
def test_old_flows_stay_and_new_ones_follow_the_ring_at_once(rig, allow, steer):
    rig.serve("ipip", 4, [OLD], steer=steer, **allow)
    first, second = datagrams(300), datagrams(300)
    assert set(go(rig, first)) == {OLD}
    move_to(rig, RESTING, NEW, steer=steer, **allow)
    owners = go(rig, second)
    assert nearly_all(owners, NEW)
    move_to(rig, RESTING, {"address": NEW, "weight": 0}, THIRD, steer=steer, **allow)
    assert go(rig, first + second) == [OLD] * 300 + owners
    assert nearly_all(go(rig, datagrams(300)), THIRD)


@pytest.mark.parametrize("family", FAMILIES)
def test_dns_queries_follow_the_ring_even_from_one_port(rig, family):
    rig.serve("ipip", family, [OLD])
    query = request(family, UDP, payload=QUERY)
    others = [request(family, UDP, payload=payload) for payload in
              (QUERY[:16], QUERY[:2] + b"\x81" + QUERY[3:], QUERY[:2] + b"\0" + QUERY[3:])]
    assert set(go(rig, [query, *others])) == {OLD}
    move_to(rig, RESTING, NEW, family=family)
    with rig.counting(flows_tracked=0):
        assert go(rig, [query]) == [NEW]
    assert set(go(rig, others)) == {OLD}


def test_one_shot_flows_do_not_fill_the_table(lab):
    rig = Rig(lab, tracked_flows=1024)
    rig.serve("ipip", 4, [OLD])
    move_to(rig, RESTING, NEW)
    talking = datagrams(200)
    assert set(go(rig, talking + talking)) == {NEW}
    with rig.counting(flows_untracked=0):
        assert set(go(rig, datagrams(5000))) == {NEW}
    move_to(rig, OLD, {"address": NEW, "weight": 0})
    assert set(go(rig, talking)) == {NEW}


@pytest.mark.parametrize("how", ["removed", "drained first", "another pool"])
def test_fixed_ports_leave_a_removed_backend_but_not_a_drained_one(rig, how):
    def serve(backends, others=(), port_80="web"):
        rig.change([pool(backends), *others],
                   [service(4, "ipip", flow_timeout="2s", pool=port_80),
                    service(4, "ipip", "other", 81)])

    rig.serve("ipip", 4, [OLD], flow_timeout="2s")
    senders = datagrams(20)
    assert set(go(rig, senders)) == {OLD}
    if how == "drained first":
        serve([RESTING, NEW])
        began = time.monotonic()
        wait_until(lambda: set(go(rig, senders)) != {OLD} or time.monotonic() > began + 4,
                   "two timeouts pass")
        assert set(go(rig, senders)) == {OLD}
    if how == "another pool":
        serve([OLD], [pool([NEW], "next")], "next")
    else:
        serve([NEW])
    rig.host.kill()
    try:
        wait_until(lambda: set(go(rig, senders)) == {NEW}, "the senders leave")
    finally:
        rig.start()


@pytest.mark.parametrize("forward, tracked", [("ipip", False), ("ipip", True), ("nat", True)])
def test_no_datagram_reaches_a_removed_backend_after_flow_timeout(rig, forward, tracked):
    """A slow machine only makes the last datagrams later."""
    rig.serve(forward, 4, [OLD], flow_timeout="3s")
    senders = datagrams(20)
    assert set(go(rig, senders)) == {OLD}
    if tracked:
        move_to(rig, RESTING, NEW, forward=forward, flow_timeout="3s")
        go(rig, senders)
    renewed = time.monotonic()
    move_to(rig, NEW, forward=forward, flow_timeout="3s")
    time.sleep(max(renewed + 3 - time.monotonic(), 0))
    assert set(go(rig, senders)) == {NEW}


def test_a_flow_whose_entry_is_collected_survives_the_next_change(own_rig):
    rig = own_rig
    rig.serve("ipip", 4, [OLD], flow_timeout="1s")
    move_to(rig, NEW, flow_timeout="1s")
    wait_until(lambda: not rig.host.status()["services"][0]["moving"], "the arcs settle")
    move_to(rig, {"address": NEW, "weight": 0}, OLD, flow_timeout="60s")
    senders = datagrams(20)
    owners = go(rig, senders)
    move_to(rig, OLD, flow_timeout="1s")
    wait_until(lambda: not (status := rig.host.status())["services"][0]["moving"]
               and status["flows"]["tracked"]["entries"] == owners.count(NEW), "they are collected")
    move_to(rig, RESTING, THIRD, flow_timeout="60s")
    assert go(rig, senders) == owners
