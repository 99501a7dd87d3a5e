"""Which backend a packet goes to: the hash, the search, the listeners and `allow`."""

import collections
import ipaddress
import itertools
import random
import zlib

import pytest
import xxhash

from frames import DESTINATION, SYN, TCP, UDP, Packet, ethernet, extension, flow_in, unpacked
from lab import VIPS, endpoint, wait_until
from lab.soak import inner_maps
from rig import (DROP, FAMILIES, HERE, NEAR, PASS, ROUTER_MAC, TX, Ketama, leaving, pool, request,
                 service)

TOP = (1 << 32) - 1
WORD = 1 << 64
PRIMES = (0x9e3779b185ebca87, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9, 0x85ebca77c2b2ae63,
          0x27d4eb2f165667c5)
INVERSES = [pow(prime, -1, WORD) for prime in PRIMES]


def rotate(value, bits):
    return (value << bits | value >> 64 - bits) % WORD


def client_at(position):
    """An IPv6 address that `steer: client` puts at that position: XXH64 run backwards."""
    prefix = bytes.fromhex("20010db8000c0000")
    lane = rotate(int.from_bytes(prefix, "little") * PRIMES[1] % WORD, 31) * PRIMES[0] % WORD
    after_prefix = (rotate(PRIMES[4] + 16 ^ lane, 27) * PRIMES[0] + PRIMES[3]) % WORD
    value = (position << 32 | position) * INVERSES[2] % WORD
    value = (value ^ value >> 29 ^ value >> 58) * INVERSES[1] % WORD
    value = rotate(((value ^ value >> 33) - PRIMES[3]) * INVERSES[0] % WORD, 64 - 27)
    lane = rotate((value ^ after_prefix) * INVERSES[0] % WORD, 64 - 31) * INVERSES[1] % WORD
    address = prefix + lane.to_bytes(8, "little")
    assert xxhash.xxh64_intdigest(address) >> 32 == position
    return unpacked(address)


def name_at(position):
    """A name whose first Ketama point is that position. CRC32 is linear, so this is elimination."""
    def name(bits):
        return "".join("ac"[bits >> n & 1] for n in range(48))

    def point(bits):
        return zlib.crc32(name(bits).encode() + bytes(5))

    def reduce(change, bits):
        for known_change, known_bits in basis:
            if change ^ known_change < change:
                change, bits = change ^ known_change, bits ^ known_bits
        return change, bits

    basis = []
    for n in range(48):
        basis.append(reduce(point(1 << n) ^ point(0), 1 << n))
    bits = reduce(position ^ point(0), 0)[1]
    assert point(bits) == position
    return name(bits)


def far(count):
    return [str(ipaddress.ip_address("198.19.0.1") + n) for n in range(count)]


def backend_of(rig, packet):
    verdict, frame = rig.send(packet)
    assert verdict == TX
    return flow_in(frame)["destination"]


def check_boundaries(rig, ring, points):
    buckets = (n << 32 - bits for bits in (4, 9) for n in range(1 << bits))
    positions = {(edge + step) & TOP for edge in (*points, *buckets) for step in (-1, 0, 1)}
    wrong = [position for position in sorted(positions)
             if backend_of(rig, Packet(client_at(position), 1, VIPS[6], 80, UDP))
             != ring.owner(position)]
    assert not wrong


def serve_ring(rig, backends, points, in_arena):
    """Beside a ring in an arena goes one so large that both get a guide."""
    large = [pool(far(20), "large", points=50_000)] * in_arena
    rig.configure([pool(backends, points=points), *large],
                  [service(6, "ipip", steer="client"),
                   *[service(6, "ipip", "large", 81, pool="large")] * in_arena])
    assert (rig.host.status()["ring_memory"]["in_arenas"] > 0) == in_arena
    return Ketama(backends, points)


@pytest.mark.parametrize("forward, family, steer", itertools.product(
    ["l2", "ipip", "gue"], FAMILIES, ["flow", "client"]))
def test_flows_go_where_xxhash_and_the_ring_say(rig, forward, family, steer):
    ring = rig.serve(forward, family, NEAR[4], steer=steer)
    chance = random.Random(1)
    for _ in range(300):
        packet = request(family, chance.choice([TCP, UDP]), sport=chance.randrange(65536),
                         source=unpacked(b"\x20" + chance.randbytes(3 if family == 4 else 15)))
        position = packet.position(steer)
        assert rig.send(packet) == (
            TX, leaving(forward, ring.owner(position), packet.hopped(), position))


@pytest.mark.parametrize("family, steer", itertools.product(FAMILIES, ["flow", "client"]))
def test_nat_flows_go_there_too(rig, family, steer):
    ring = rig.serve("nat", family, NEAR[family], steer=steer)
    chance = random.Random(2)
    for _ in range(300):
        packet = request(family, chance.choice([TCP, UDP]), flags=SYN,
                         source=unpacked(b"\x20" + chance.randbytes(3 if family == 4 else 15)))
        assert backend_of(rig, packet) == ring.owner(packet.position(steer))


# These may never change: a fleet's balancers agree by them, across releases.
@pytest.mark.parametrize("steer, protocol, source, position, backend", [
    ("flow", "tcp", "198.51.100.7", 2968808608, "198.19.0.88"),
    ("flow", "tcp", "2001:db8:c::7", 1303588765, "198.19.0.74"),
    ("flow", "udp", "198.51.100.7", 3867074081, "198.19.0.98"),
    ("flow", "udp", "2001:db8:c::7", 4079524634, "198.19.0.41"),
    ("client", "tcp", "198.51.100.7", 3456793021, "198.19.0.28"),
    ("client", "tcp", "2001:db8:c::7", 764541835, "198.19.0.70"),
])
def test_recorded_flows(rig, steer, protocol, source, position, backend):
    family = 6 if ":" in source else 4
    rig.configure([pool(far(100), ring="balanced")], [service(family, "ipip", steer=steer)])
    packet = Packet(source, 40000, VIPS[family], 80, {"tcp": TCP, "udp": UDP}[protocol])
    answer = rig.host.json("which", protocol, endpoint(source, 40000), endpoint(VIPS[family], 80))
    assert (answer["position"], answer["backend"]) == (position, backend)
    assert (packet.position(steer), backend_of(rig, packet)) == (position, backend)


@pytest.mark.parametrize("count, points", [(1, 1), (2, 1), (3, 160), (50, 160), (5000, 1)])
def test_the_search_at_every_boundary(rig, count, points):
    ring = serve_ring(rig, far(count), points, in_arena=False)
    check_boundaries(rig, ring, ring.points)


@pytest.mark.parametrize("points", [
    [0], [TOP], [0, TOP], [0, 1, 2, TOP - 2, TOP - 1, TOP], [1, TOP - 1], [1 << 31, (1 << 31) - 1],
    *([(1 << 30) + 3 * n for n in range(count)] + [5, 3 << 30] for count in (14, 15, 16, 17, 300)),
    [*range(40), *range(TOP - 40, TOP + 1)],
], ids=lambda points: f"{len(points)}-from-{points[0]}")
def test_the_search_at_the_ends_and_in_crowded_buckets(rig, points):
    backends = [{"address": address, "name": name_at(point)}
                for address, point in zip(far(len(points)), points)]
    ring = serve_ring(rig, backends, 1, in_arena=False)
    assert ring.points == sorted(points)
    check_boundaries(rig, ring, points)


def test_the_search_in_an_arena(rig):
    """The first 8,000 points span several chunks, and crowded buckets are added to them."""
    crowd = [0, TOP, *range(1 << 31, (1 << 31) + 100)]
    backends = [{"address": address, "name": name_at(crowd[n]) if n < len(crowd) else address}
                for n, address in enumerate(far(2000))]
    ring = serve_ring(rig, backends, 160, in_arena=True)
    check_boundaries(rig, ring, [*ring.points[:8000], *ring.points[::97], *ring.points[-500:],
                                 *crowd])


def test_a_ring_that_keeps_changing_leaves_a_steady_one_alone(rig):
    def arenas_with(points):
        rig.change([pool(far(10), points=30_000), pool(far(10), "busy", points=points)],
                   [service(4, "ipip", flow_timeout=0),
                    service(4, "ipip", "busy", 81, pool="busy", flow_timeout=0)])
        wait_until(lambda: len(arenas()) == rig.host.status()["ring_memory"]["arenas"])
        return arenas()

    def arenas():
        return {found["id"] for found in inner_maps(rig.host) if found["name"] == "ringlb_rings"}

    assert len(arenas_with(30_001)) == 1
    assert len(arenas_with(30_002) & arenas_with(30_003)) == 1


@pytest.mark.parametrize("count", [10, 10_000])
def test_a_balanced_ring_is_the_one_that_ring_lookup_shows(rig, count):
    backends = [{"address": address, "weight": 1 + n % 7} for n, address in enumerate(far(count))]
    rig.configure([pool(backends, ring="balanced")], [service(6, "ipip", steer="client")])
    keys = [f"key{n}" for n in range(5000)]
    shown = rig.host.ringlb("ring", "lookup", rig.host.config_path, "web", input="\n".join(keys))
    clients = [client_at(xxhash.xxh3_64_intdigest(key) >> 32) for key in keys]
    assert [backend_of(rig, request(6, source=at)) for at in clients] == shown.stdout.split()


def test_flows_split_by_weight(rig):
    weights = dict(zip(NEAR[4], [1, 10, 0, 5]))
    backends = [{"address": address, "weight": weight} for address, weight in weights.items()]
    rig.configure([pool(backends, ring="balanced")], [service(4, "ipip")])
    seen = collections.Counter(backend_of(rig, request(4, sport=port)) for port in range(16_000))
    for address, weight in weights.items():
        assert abs(seen[address] - 1000 * weight) <= 4 * (1000 * weight) ** 0.5


def service_of(rig, packet):
    """Tests below give each service a GUE port of its own."""
    verdict, frame = rig.send(packet)
    return flow_in(frame)["dport"] if verdict == TX else {PASS: "host", DROP: "dropped"}[verdict]


@pytest.mark.parametrize("family", FAMILIES)
def test_port_ranges_and_lists(rig, family):
    chance = random.Random(family)
    services, owners = [], {}
    for protocol, name in (TCP, "tcp"), (UDP, "udp"):
        cuts = [1, 2, 3, *sorted(chance.sample(range(4, 65535), 600)), 65536]
        spans = [range(*ends) for ends in itertools.pairwise(cuts) if chance.random() < 0.7 or
                 ends[0] == 1 or ends[1] == 65536]
        for number in range(1 + 100 * protocol, 51 + 100 * protocol):
            mine = spans[number % 50::50]
            listen = [f"{endpoint(VIPS[family], span[0])}-{span[-1]}" for span in mine]
            services.append(service(family, "gue", f"s{number}", listen=listen, protocol=name,
                                    gue_port=number))
            owners |= {(protocol, port): number for span in mine for port in span}
        owners |= {(protocol, port): owners.get((protocol, port), "host")
                   for cut in cuts for port in (cut - 1, cut)}
    rig.configure([pool(NEAR[4])], services)
    edges = [key for key in owners
             if key[1] < 65536 and {owners.get((key[0], key[1] + n)) for n in (-1, 1)}
             != {owners[key]}]
    for protocol, port in edges:
        assert service_of(rig, request(family, protocol, dport=port)) == owners[protocol, port]


def test_as_many_listeners_as_a_config_may_hold(rig):
    def vips(number):
        return [str(ipaddress.ip_address(first) + number // 8)
                for first in ("198.20.0.0", "2001:db8:f::")]

    rig.configure([pool(NEAR[4])], [
        service(4, "gue", f"s{n}", listen=[endpoint(vip, 80 + n % 8) for vip in vips(n)],
                gue_port=1 + n) for n in range(4096)])
    for n, protocol in itertools.product(range(4096), [TCP, UDP]):
        for vip, family in zip(vips(n), FAMILIES):
            packet = request(family, protocol, destination=vip, dport=80 + n % 8)
            assert service_of(rig, packet) == 1 + n
            if n % 8 == 0:
                assert rig.passes(packet.but(dport=79))


def test_a_listener_is_its_family_address_protocol_and_port(rig):
    rig.configure([pool(NEAR[4])], [service(4, "ipip", protocol="tcp"),
                                    service(6, "ipip", "six", protocol="udp")])
    others = [request(4, UDP), request(6, TCP), request(4, dport=0), request(4, dport=80 << 8),
              request(4, sport=80, dport=81), request(4, sport=0, dport=0),
              request(6, destination=f"::ffff:{VIPS[4]}"), request(6, destination=f"::{VIPS[4]}"),
              request(6, UDP, destination="2001:db9:f::1"), request(4).reversed()]
    with rig.counting():
        assert all(rig.passes(packet) for packet in others)
        assert rig.send(request(4, sport=0))[0] == rig.send(request(6, UDP))[0] == TX


@pytest.mark.parametrize("forward, family, count", [
    *itertools.product(["l2", "ipip", "gue", "nat"], FAMILIES, [1, 30]),
    ("ipip", 4, 2000), ("ipip", 6, 2000)])
def test_allow_at_the_edges_of_every_prefix(rig, forward, family, count):
    chance, bits = random.Random(count), {4: 32, 6: 128}[family]
    address = {4: ipaddress.IPv4Address, 6: ipaddress.IPv6Address}[family]
    lengths = [chance.randint(count.bit_length() + 6, bits) for _ in range(count)]
    starts = [1 << bits - 3 | chance.getrandbits(bits - 3) for _ in lengths]
    networks = [ipaddress.ip_network((address(start), length), strict=False)
                for start, length in zip(starts, lengths)]
    other_family = "::/0" if family == 4 else "0.0.0.0/0"
    rig.serve(forward, family, NEAR[family], allow=[*{str(n) for n in networks}, other_family])
    spans = [range(int(network[0]), int(network[-1]) + 1) for network in networks]
    sources = [edge + step for span in spans[:200] for edge in (span.start, span.stop)
               for step in (-1, 0)]
    allowed = [any(source in span for span in spans) for source in sources]
    with rig.counting(not_allowed=allowed.count(False)):
        for source, expected in zip(sources, allowed):
            packet = request(family, flags=SYN, source=str(address(source)))
            assert rig.send(packet)[0] == (TX if expected else DROP)


def test_each_service_has_its_own_allow(rig):
    lists = [["198.51.100.0/25"], ["198.51.100.128/25"], ["198.51.100.0/25"], ["0.0.0.0/0"]]
    listen = [[endpoint(vip, 80 + n) for vip in VIPS.values()] for n in range(len(lists))]
    rig.configure([pool(NEAR[4])], [
        service(4, "ipip", f"s{n}", listen=listen[n], allow=[*allow, "2001:db8:a::/48"])
        for n, allow in enumerate(lists)])
    assert [rig.send(request(4, dport=80 + n))[0] for n in range(4)] == [TX, DROP, TX, TX]
    assert rig.send(request(6, source="::ffff:198.51.100.7"))[0] == DROP


@pytest.mark.parametrize("forward, family", itertools.product(["ipip", "nat"], FAMILIES))
def test_a_frame_for_another_host_is_left_alone(rig, forward, family):
    rig.serve(forward, family, NEAR[family])
    for mac in "02:00:00:01:00:02", "04:00:00:01:00:01":
        frame = ethernet(mac, ROUTER_MAC, request(family, flags=SYN))
        assert rig.run(frame) == (PASS, frame)


def test_extension_headers_cannot_hide_a_port_from_allow(rig):
    rig.serve("ipip", 6, NEAR[4], allow=["2001:db8:a::/48"])
    with rig.counting(malformed=2):
        for options in (extension(DESTINATION),) * 9, (extension(DESTINATION, 2048),):
            assert rig.send(request(6, options=options))[0] == DROP
            assert rig.passes(request(6, options=options, destination=HERE[6]))
