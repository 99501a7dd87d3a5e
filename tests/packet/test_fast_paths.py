"""What the fast paths do in their own way. The other packet tests cover the rest of them."""

import random

import pytest

from frames import SYN, UDP, flow_in
from rig import NEAR, TX, pool, request, service

MEMCACHED_FRAME = b"\0\1\0\0\0\1\0\0"


def backend_of(rig, packet):
    verdict, frame = rig.send(packet)
    assert verdict == TX
    return flow_in(frame)["destination"]


def far(count):
    return [f"198.19.0.{n + 1}" for n in range(count)]


def test_a_single_get_goes_where_the_same_key_goes_in_any_other_request(rig):
    rig.configure([{"name": "web", "health": "none", "backends": NEAR[4]}],
                  [service(4, "nat", protocol="udp", steer="key", allow=["198.51.100.0/24"])])
    client, chance = request(4, UDP), random.Random(1)

    def ask(line):
        return rig.send(client.but(payload=MEMCACHED_FRAME + line))

    def owner(command, key):
        return flow_in(ask(command + key + b"\r\n")[1])["destination"]

    # Only a flow that has become a session takes the fast path.
    for n in range(400):
        inside = client.but(**flow_in(ask(b"get warm%d\r\n" % n)[1]))
        assert rig.send(inside.reversed())[0] == TX
    letters = bytes(set(range(0x21, 0x100)) - set(b"{"))
    keys = [bytes(chance.choices(letters, k=size)) for size in range(1, 251)]
    keys += [b"k" * size + b"{tag}" for size in range(20)] + [b"a\tb", b"a\r", b"{}x", b"x{"]
    assert [owner(b"get ", key) for key in keys] == [owner(b"gets ", key) for key in keys]
    assert {owner(b"get ", key) for key in keys} == set(NEAR[4])
    other = next(key for key in keys if owner(b"get ", key) != owner(b"get ", b"k"))
    for separator in (b" ", b"\r\nget "):
        assert b"SERVER_ERROR" in ask(b"get k" + separator + other + b"\r\n")[1]
    assert b"CLIENT_ERROR" in ask(b"get " + b"k" * 251 + b"\r\n")[1]


@pytest.mark.parametrize("pools", [1, 30, 100])
def test_a_ring_gives_the_same_owners_whatever_room_its_shortcut_has(rig, pools):
    """With one ring the shortcut is as fine as it gets, and with 100 there is none."""
    others = [pool(far(10), f"p{n}", points=160 + n) for n in range(1, pools)]
    packets = [request(4) for _ in range(500)]
    ring = rig.serve("ipip", 4, far(10), flow_timeout=0)
    rig.change([pool(far(10)), *others],
               [service(4, "ipip", flow_timeout=0),
                *(service(4, "ipip", other["name"], 100 + n, pool=other["name"], flow_timeout=0)
                  for n, other in enumerate(others))])
    assert [backend_of(rig, packet) for packet in packets] == [
        ring.owner(packet.position("flow")) for packet in packets]


def test_limits_hold_beside_a_ring_that_is_too_large_for_the_root(rig):
    """The second list of limits gets an arena to itself."""
    def serve(limit):
        backends = [{"address": address, "max_connections": limit} for address in far(10)]
        rig.change([pool(backends, points=30_000)], [service(4, "nat", protocol="tcp")])

    rig.host.apply(rig.idle(), "--force")
    serve(5)
    serve(1)
    rig.host.status()  # by now the arenas that nothing uses have been freed
    assert sorted(backend_of(rig, request(4, flags=SYN)) for _ in range(10)) == sorted(far(10))
