"""Under `steer: client`, an active client keeps its backend through changes to the rest."""

import itertools
import statistics

import pytest

from frames import ACK, SYN, TCP, UDP
from lab import VIPS, wait_until
from rig import NEAR, mac_of, pool, request, service

BACKENDS = NEAR[4][:6]
_sources = (f"198.20.{n >> 8}.{n & 255}" for n in itertools.count(1))


def clients(count=200):
    return list(itertools.islice(_sources, count))


def sent_to(rig, packet):
    frame = rig.send(packet)[1]
    return next(backend for backend in NEAR[4] if mac_of(backend) == frame[:6].hex(":"))


def connect(rig, sources, protocol=TCP, **fields):
    """Where each client's new flows go. About one new UDP flow in a thousand shares its time stamp
    with another here, and passes for an old one, so the majority of five counts."""
    return [statistics.mode(sent_to(rig, request(4, protocol, source=source, flags=SYN, **fields))
                            for _ in range(5 if protocol == UDP else 1))
            for source in sources]


def config(forward, backends, **settings):
    return ([pool(backends, ring="balanced")],
            [service(4, forward, name, port, steer="client", **settings)
             for name, port in (("www", 80), ("tls", 443))])


@pytest.mark.parametrize("forward, protocol", itertools.product(["nat", "l2", "ipip", "gue"],
                                                                [TCP, UDP]))
def test_only_the_clients_of_a_backend_that_leaves_are_moved(rig, forward, protocol):
    rig.configure(*config(forward, BACKENDS))
    active, leaving = clients(), BACKENDS[0]
    before = connect(rig, active, protocol)
    rig.host.ringlb("backend", "drain", "web", leaving)
    drained = connect(rig, active, protocol)
    assert leaving in before and leaving not in drained
    assert all(was in (now, leaving) for was, now in zip(before, drained))
    rig.host.ringlb("backend", "enable", "web", leaving)
    drained = connect(rig, active, protocol)
    rig.host.ringlb("backend", "remove", "web", leaving)
    kept = connect(rig, active, protocol)
    assert all(was in (now, leaving) for was, now in zip(drained, kept))
    rig.host.ringlb("backend", "add", "web", NEAR[4][6], 10)
    assert connect(rig, active, protocol) == connect(rig, active, protocol, dport=443) == kept
    assert connect(rig, clients(), protocol).count(NEAR[4][6]) > 80
    for source, backend in list(zip(active, kept))[:5]:
        assert rig.host.json("which", "tcp", source, f"{VIPS[4]}:80")["backend"] == backend


@pytest.mark.parametrize("forward", ["nat", "ipip"])
def test_a_client_stays_while_any_connection_talks_and_moves_once_idle(rig, forward):
    old, new = BACKENDS[:2]
    rig.configure(*config(forward, [old], flow_timeout="3s"))
    talks = [request(4, source=source) for source in clients(20)]
    idle = clients(20)
    assert {sent_to(rig, packet.but(flags=SYN)) for packet in talks} == {old}
    assert set(connect(rig, idle)) == {old}
    rig.change(*config(forward, [old, {"address": new, "weight": 1000}], flow_timeout="3s"))

    def talk(packets):
        assert {sent_to(rig, packet.but(flags=ACK)) for packet in packets} == {old}
        return True

    wait_until(lambda: talk(talks) and not rig.host.status()["services"][0]["moving"],
               "the arcs settle")
    later = [request(4, source=packet.source) for packet in talks]
    assert {sent_to(rig, packet.but(flags=SYN)) for packet in later} == {old}
    assert connect(rig, idle).count(new) > 15
    rig.change(*config(forward, [new], flow_timeout="3s"))
    assert talk(talks + later)
    assert set(connect(rig, [packet.source for packet in talks])) == {new}
