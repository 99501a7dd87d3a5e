"""`steer: quic`, on packets laid out as RFC 8999 and RFC 9000 say."""

import os
import struct

import pytest

from frames import UDP, flow_in
from lab import VIPS, endpoint
from lab.nat_clock import pass_time
from nat_flow import NatFlow
from rig import EVERY_MODE, FAMILIES, NEAR, TX, mac_of, pool, request, service

V1, V2, UNKNOWN = 1, 0x6b3343cf, 0x1a2a3a4a
INITIAL, ZERO_RTT, HANDSHAKE, RETRY = range(4)
ELSEWHERE = {4: "198.51.100.99", 6: "2001:db8:d::99"}


def short(connection_id):
    return b"\x43" + connection_id + os.urandom(20)


def long(kind, connection_id, version=V1, source_id=b""):
    first = 0xc0 | (kind + (version == V2)) % 4 << 4
    return (struct.pack("!BIB", first, version, len(connection_id)) + connection_id +
            bytes([len(source_id)]) + source_id + os.urandom(40))


def naming(server_id):
    return os.urandom(1) + server_id + os.urandom(4)


def quic_service(family, forward):
    return service(family, forward, steer="quic", protocol="udp")


def serve(rig, forward, family, backends, length=2):
    """Returns the backends' IDs, which differ only in their last byte."""
    ids = {backend: bytes(length - 1) + bytes([n + 1]) for n, backend in enumerate(backends)}
    rig.configure([pool([{"address": backend, "quic_id": ids[backend].hex()} for backend in ids])],
                  [quic_service(family, forward)])
    return ids


def reached(rig, family, payload, **fields):
    """The MAC address of the backend that gets it."""
    verdict, frame = rig.send(request(family, UDP, payload=payload, **fields))
    assert verdict == TX
    return frame[:6].hex(":")


@pytest.mark.parametrize("forward, family, outer", EVERY_MODE)
def test_the_server_id_decides_in_every_mode(rig, forward, family, outer):
    for backend, server_id in serve(rig, forward, family, NEAR[outer]).items():
        headers = [short(naming(server_id)), long(INITIAL, naming(server_id)),
                   long(HANDSHAKE, naming(server_id), V2), long(0, naming(server_id), UNKNOWN)]
        for payload in headers:
            assert reached(rig, family, payload) == mac_of(backend)
            assert reached(rig, family, payload, source=ELSEWHERE[family],
                           sport=999) == mac_of(backend)
        packet = request(family, UDP, payload=short(naming(server_id)) + bytes(100))
        frames = [rig.send(part)[1] for part in packet.fragments(80, packet.sport)]
        frames.append(rig.send(packet, tags=[(0x8100, 7)])[1])
        assert {frame[:6].hex(":") for frame in frames} == {mac_of(backend)}


@pytest.mark.parametrize("length", [1, 3, 8, 9, 15])
def test_ids_of_any_length_and_packets_that_end_within_them(rig, length):
    ids = serve(rig, "l2", 4, NEAR[4], length)
    by_flow = reached(rig, 4, b"", sport=999)
    for backend, server_id in ids.items():
        whole = short(naming(server_id))
        assert reached(rig, 4, whole) == reached(rig, 4, whole[:2 + length]) == mac_of(backend)
        assert reached(rig, 4, long(HANDSHAKE, naming(server_id))) == mac_of(backend)
        too_short = long(HANDSHAKE, naming(server_id)[:length], source_id=bytes(server_id[-1]))
        for payload in whole[:1 + length], too_short:
            assert reached(rig, 4, payload, sport=999) == by_flow
    with rig.counting(quic_ids_unknown=1):
        assert reached(rig, 4, short(naming(b"\xff" * length)), sport=999) == by_flow


def test_thousands_of_ids_each_find_their_backend(rig):
    ids = {f"198.19.{n // 250}.{n % 250 + 1}": (n * 2654435761 % 2**32).to_bytes(4, "big")
           for n in range(3000)}
    rig.configure([pool([{"address": backend, "quic_id": ids[backend].hex()} for backend in ids],
                        points=1)], [quic_service(4, "ipip")])
    for backend, server_id in ids.items():
        frame = rig.send(request(4, UDP, payload=short(naming(server_id))))[1]
        assert flow_in(frame)["destination"] == backend


@pytest.mark.parametrize("forward", ["ipip", "nat"])
@pytest.mark.parametrize("leave", ["drain", "remove"])
def test_a_backend_that_leaves_keeps_its_connections_and_gets_no_more(rig, forward, leave):
    backend, *_ = NEAR[4]
    server_id = serve(rig, forward, 4, NEAR[4][:3])[backend]
    rig.host.ringlb("backend", leave, "web", backend)
    try:
        for version in V1, V2:
            assert reached(rig, 4, long(HANDSHAKE, naming(server_id), version)) == mac_of(backend)
        assert reached(rig, 4, short(naming(server_id))) == mac_of(backend)

        # A new flow may go to an arc's old owner, but not every time, and not for its ID.
        for kind in INITIAL, ZERO_RTT:
            assert {reached(rig, 4, long(kind, naming(server_id))) for _ in range(40)} >= {
                mac_of(NEAR[4][1]), mac_of(NEAR[4][2])}
    finally:
        rig.host.ringlb("backend", "enable", "web", backend, check=False)


def test_made_up_ids_do_not_override_weights_where_ids_are_dense(rig):
    ids = serve(rig, "l2", 4, NEAR[4], 1)
    assert len({reached(rig, 4, long(INITIAL, naming(server_id)), sport=999)
                for server_id in ids.values()}) == 1


def connect(rig, family, connection_id):
    """Shakes hands with a server that picks that ID."""
    flow = NatFlow(rig, request(family, UDP, payload=long(INITIAL, os.urandom(8))))
    flow.reply(payload=long(INITIAL, os.urandom(5), source_id=connection_id))
    flow.request(payload=long(HANDSHAKE, connection_id))
    return flow


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("length", [4, 8, 20])
def test_nat_remembers_each_id_that_a_flow_has_used(rig, family, length):
    """The IDs begin alike, as those do that name a worker process."""
    rig.configure([pool(NEAR[family])], [quic_service(family, "nat")])
    backends = {}
    for n in range(12):
        first, later = (bytes(length - 4) + os.urandom(3) + bytes([2 * n + i]) for i in (0, 1))
        flow = connect(rig, family, first)
        flow.reply(payload=long(INITIAL, b"", version=0, source_id=bytes(11)))
        flow.reply(payload=long(RETRY, b"", source_id=bytes(12)))
        flow.request(payload=short(later))
        backends |= {first: flow.backend, later: flow.backend}
    with rig.counting(quic_flows_rebound=len(backends)):
        for connection_id, backend in backends.items():
            moved = NatFlow(rig, request(family, UDP, source=ELSEWHERE[family],
                                         payload=short(connection_id)))
            assert moved.backend == backend
            moved.check()
        reached(rig, family, short(os.urandom(length)))
    assert rig.host.json("which", "udp", endpoint(ELSEWHERE[family], 5), endpoint(VIPS[family], 80),
                         "--connection-id", later.hex())["backend"] == backends[later]


def test_another_flow_cannot_take_over_an_id(rig):
    rig.configure([pool(NEAR[4])], [quic_service(4, "nat")])
    connection_id = os.urandom(8)
    backend = connect(rig, 4, connection_id).backend
    for _ in range(10):
        connect(rig, 4, os.urandom(8)).request(payload=short(connection_id))
    assert reached(rig, 4, short(connection_id)) == mac_of(backend)


def test_a_nat_flow_to_a_removed_backend_lasts_while_it_is_used(rig):
    rig.configure([pool(NEAR[4])], [quic_service(4, "nat")])
    connection_id = os.urandom(8)
    flow = connect(rig, 4, connection_id)
    rig.host.ringlb("backend", "remove", "web", flow.backend)
    for _ in range(4):
        pass_time(rig.host, 10)
        flow.request(payload=short(connection_id))
        flow.reply(payload=short(b""))
