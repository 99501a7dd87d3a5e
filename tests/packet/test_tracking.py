"""The rules that keep flows on their backends while arcs change owner."""

import itertools
import time

import pytest

from frames import ACK, FIN, RST, SYN, TCP, UDP, flow_in, packed, too_big
from lab import VIPS, Backend, Lab, wait_until
from rig import FAMILIES, NEAR, ROUTER, TX, Ketama, Rig, leaving, pool, request, service

OLD, NEW, THIRD = NEAR[4][:3]


def move_to(rig, *backends, family=4, forward="ipip", options=(), **settings):
    rig.change([pool(list(backends))], [service(family, forward, **settings)], *options)


def goes(rig, packet, flags=ACK):
    verdict, frame = rig.send(packet.but(flags=flags))
    return flow_in(frame)["destination"] if verdict == TX else None


def moving(rig):
    return rig.host.status()["services"][0]["moving"]


def test_nothing_is_tracked_at_rest(rig):
    rig.serve("ipip", 4, NEAR[4])
    with rig.counting(flows_tracked=0):
        for protocol, flags in itertools.product([TCP, UDP], [SYN, ACK, FIN | ACK]):
            assert goes(rig, request(4, protocol), flags)


@pytest.mark.parametrize("forward, family", itertools.product(["l2", "ipip"], FAMILIES))
def test_only_flows_on_moving_arcs_are_tracked(rig, forward, family):
    old, new = rig.serve(forward, family, NEAR[4][:4]), Ketama(NEAR[4][1:6])
    cases = [(request(family, protocol), first, ring) for _ in range(200) for protocol, first, ring
             in [(TCP, SYN, new), (TCP, ACK, old), (UDP, 0, old)]]
    for packet, _, _ in cases[2::3]:
        rig.send(packet)
    rig.change([pool([{"address": NEAR[4][0], "weight": 0}, *NEAR[4][1:6]])],
               [service(family, forward)])
    positions = [packet.position() for packet, _, _ in cases]
    with rig.counting(flows_tracked=sum(old.owner(at) != new.owner(at) for at in positions)):
        for (packet, first, ring), position in zip(cases, positions):
            for flags in first, ACK, SYN:
                assert rig.send(packet.but(flags=flags)) == (TX, leaving(
                    forward, ring.owner(position), packet.but(flags=flags).hopped(), position))


def test_later_changes_alter_neither_the_old_owner_nor_an_entry(rig):
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    second, third = request(4), request(4)
    assert goes(rig, second, SYN) == NEW
    move_to(rig, THIRD)
    assert [goes(rig, request(4)), goes(rig, second), goes(rig, third, SYN)] == [OLD, NEW, THIRD]
    move_to(rig, OLD)
    assert [goes(rig, request(4), SYN), goes(rig, second), goes(rig, third)] == [OLD, NEW, THIRD]


@pytest.mark.parametrize("closing", [FIN | ACK, RST])
def test_a_syn_chooses_afresh_only_after_the_end(rig, closing):
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    packet = request(4)
    steps = [(ACK, OLD), (SYN, OLD), (closing, OLD), (closing, OLD), (SYN, NEW), (ACK, NEW)]
    assert [(flags, goes(rig, packet, flags)) for flags, _ in steps] == steps


@pytest.mark.parametrize("first", [[ACK], [SYN], [SYN, ACK]])
def test_the_port_of_a_connection_that_its_backend_reset_is_free_to_move(rig, first):
    rig.serve("ipip", 4, [THIRD])
    packet = request(4)
    move_to(rig, OLD)
    owner = {goes(rig, packet, flags) for flags in first}.pop()
    move_to(rig, NEW)
    again = packet.but(sequence=packet.sequence + 15_000)
    assert goes(rig, again, SYN) == NEW
    move_to(rig, owner)
    assert goes(rig, again, SYN) == NEW
    assert [goes(rig, again.but(sequence=again.sequence + n)) for n in (1, 1 << 20)] == [NEW] * 2


@pytest.mark.parametrize("distance", [-1, -60_000, -200_000, 1, 5_000, 1 << 31])
def test_a_stray_syn_moves_no_open_connection(rig, distance):
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    packet = request(4, sequence=1 << 20)
    assert goes(rig, packet) == OLD
    goes(rig, packet.but(sequence=packet.sequence + distance), SYN)
    assert {goes(rig, packet.but(sequence=packet.sequence + sent))
            for sent in range(0, 70_000, 1_000)} == {OLD}


def test_errors_and_fragments_follow_their_flow_and_make_no_entry(rig):
    def error_goes(packet):
        error = too_big(ROUTER[4], VIPS[4], 1300, bytes(packet.reversed()))
        return flow_in(rig.send(error)[1])["destination"]

    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    known = request(4)
    with rig.counting(flows_tracked=1):
        assert goes(rig, known, SYN) == NEW
        assert [error_goes(known), error_goes(request(4))] == [NEW, OLD]
        for fragment in known.sized(200).fragments(64, 60_000):
            assert flow_in(rig.send(fragment)[1])["destination"] == NEW


def test_arcs_settle_and_talking_flows_stay(rig):
    rig.serve("ipip", 4, [OLD], flow_timeout="3s")
    talking, silent = [request(4), request(4, UDP)], request(4)
    assert goes(rig, talking[1]) == OLD
    start = time.monotonic()
    move_to(rig, {"address": OLD, "weight": 0}, NEW, flow_timeout="3s")
    assert goes(rig, silent) == OLD

    def keep_talking():
        assert [goes(rig, packet) for packet in talking] == [OLD, OLD]
        return time.monotonic() - start

    wait_until(lambda: keep_talking() and not moving(rig), "the arcs settle", 30)
    settled = keep_talking()
    assert settled > 3
    wait_until(lambda: keep_talking() > settled + 4, "sweeps have passed")
    with rig.counting(flows_tracked=0):
        assert goes(rig, silent) == goes(rig, request(4)) == goes(rig, request(4, UDP)) == NEW


def test_a_timeout_of_zero_moves_everything_at_once(rig):
    rig.serve("ipip", 4, [OLD], flow_timeout=0)
    move_to(rig, NEW, flow_timeout=0)
    with rig.counting(flows_tracked=0):
        assert goes(rig, request(4)) == goes(rig, request(4, UDP)) == NEW


def test_a_full_table_evicts_nothing_and_sends_newcomers_to_the_old_owner(lab):
    rig = Rig(lab, tracked_flows=1024)
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    owners = {}
    for packet in (request(4) for _ in range(5000)):
        owners[packet] = goes(rig, packet, SYN)
        assert goes(rig, packet) == owners[packet]
    assert list(owners.values())[:1000] == [NEW] * 1000 and set(owners.values()) == {OLD, NEW}
    assert {packet: goes(rig, packet) for packet in owners} == owners
    assert rig.counters()["flows_untracked"] >= list(owners.values()).count(OLD)


def test_a_table_that_is_nearly_used_up_is_a_problem(lab):
    rig = Rig(lab, tracked_flows=1024)
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    packets = [request(4) for _ in range(900)]
    assert {goes(rig, packet) for packet in packets} == {OLD}
    wait_until(lambda: "nearly used up (900 of 1024); raise `tracked_flows`"
               in "".join(rig.host.status()["problems"]), "status says so")
    wait_until(lambda: "problem tracked_flows" in rig.host.logs(), "the log says so")
    assert {goes(rig, packet, FIN | ACK) for packet in packets} == {OLD}
    wait_until(lambda: not rig.host.status()["problems"], "closed connections do not count")


@pytest.mark.parametrize("ending", [[(FIN | ACK, 0)], [(FIN | ACK, 0), (ACK, 1)], [(RST, 0)]],
                         ids=["backend closes", "client closes", "reset"])
def test_closed_connections_do_not_fill_the_table(lab, ending):
    rig = Rig(lab, tracked_flows=1024)
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    kept = [request(4) for _ in range(200)]
    assert {goes(rig, packet, flags) for packet in kept for flags in (SYN, ACK)} == {NEW}
    if len(ending) == 2:
        assert {goes(rig, packet, FIN | ACK) for packet in kept} == {NEW}
    with rig.counting(flows_untracked=0):
        assert {goes(rig, packet.but(ack=packet.ack + more), flags)
                for packet in (request(4) for _ in range(4000))
                for flags, more in [(SYN, 0), *ending]} == {NEW}
    assert {goes(rig, packet.but(ack=9000)) for packet in kept} == {NEW}


def test_a_syn_flood_pushes_out_no_connection_that_waits_for_its_answer(lab):
    rig = Rig(lab, tracked_flows=1024)
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    waiting = [request(4) for _ in range(50)]
    assert {goes(rig, packet, flags) for packet in waiting for flags in (SYN, FIN | ACK)} == {NEW}
    datagrams = [request(4, UDP) for _ in range(50)]
    assert {goes(rig, packet) for packet in datagrams} == {NEW}
    assert {goes(rig, request(4), SYN) for _ in range(4000)} == {OLD, NEW}
    assert {goes(rig, packet) for packet in datagrams} == {NEW}
    assert {goes(rig, packet.but(ack=9000)) for packet in waiting} == {NEW}


def test_entries_and_moving_arcs_outlast_the_controller(rig):
    rig.serve("ipip", 4, [OLD])
    move_to(rig, NEW)
    newer = request(4)
    assert goes(rig, newer, SYN) == NEW
    rig.host.kill()
    orphaned = goes(rig, newer), goes(rig, request(4))
    rig.start()
    assert orphaned == (goes(rig, newer), goes(rig, request(4))) == (NEW, OLD)


def test_raising_the_percentage_never_moves_a_flow_back(rig):
    rig.serve("ipip", 4, [OLD], flow_timeout=0)
    move_to(rig, NEW, flow_timeout=0, options=["--percent", "0"])
    packets, moved = [request(4) for _ in range(2000)], set()
    for percent in 1, 25, 50, 99, 100:
        rig.host.ringlb("migrate", percent)
        now = {packet for packet in packets if goes(rig, packet, SYN) == NEW}
        assert now >= moved and abs(len(now) / 20 - percent) < 5
        moved = now


@pytest.mark.parametrize("family, outer", itertools.product(FAMILIES, FAMILIES))
def test_gue_names_the_other_owner(rig, family, outer):
    def check(packet, backend, other):
        assert rig.send(packet) == (
            TX, leaving("gue", backend, packet.hopped(), packet.position(), other=other))

    old, new = NEAR[outer][0], NEAR[4][1]
    rig.serve("gue", family, [old])
    datagram = request(family, UDP)
    check(datagram, old, None)
    move_to(rig, new, family=family, forward="gue", options=["--percent", "0"])
    check(request(family), old, new)
    rig.host.ringlb("migrate", 100)
    opened = request(family)
    check(opened.but(flags=SYN), new, None)
    check(opened, new, old)
    check(request(family), old, new)
    check(datagram, old, None)


class Checked:
    """Two real servers, whose health checks the tests turn."""

    def __init__(self, lab):
        self.rig = Rig(lab, tracked_flows=1024)
        self.servers = [Backend(lab, name, lab.switches[0]) for name in ("web1", "web2")]
        self.addresses = [server.ip4 for server in self.servers]
        for server in self.servers:
            server.receive(VIPS[4], sources=[lab.switches[0].net4])

    def serve(self, forward):
        health = {"http": "/healthz", "port": 80, "interval": "20ms", "rise": 1, "fall": 2}
        self.rig.configure([pool(self.addresses, health=health)], [service(4, forward)])
        self.set_first(True)

    def set_first(self, healthy):
        self.servers[0].set_healthy(healthy)
        wait_until(lambda: [b["health"] for b in self.rig.host.status()["pools"][0]["backends"]]
                   == ["up" if healthy else "down", "up"], "the checks agree")

    def of_first(self, protocol=TCP):
        ring, packets = Ketama(self.addresses), (request(4, protocol) for _ in itertools.count())
        return (packet for packet in packets if ring.owner(packet.position()) == self.addresses[0])


@pytest.fixture
def checked():
    with Lab() as lab:
        yield Checked(lab)


@pytest.mark.parametrize("forward", ["ipip", "nat"])
def test_tcp_stays_with_an_unhealthy_backend_and_udp_leaves(checked, forward):
    checked.serve(forward)
    rig, (first, second) = checked.rig, checked.addresses
    stays, retries, datagram = *itertools.islice(checked.of_first(), 2), next(checked.of_first(UDP))
    assert [goes(rig, packet, SYN) for packet in (stays, retries, datagram)] == [first] * 3
    checked.set_first(False)
    assert [goes(rig, stays), goes(rig, retries, SYN), goes(rig, datagram)] == [
        first, second, second]
    checked.set_first(True)
    assert [goes(rig, packet) for packet in (stays, retries, datagram)] == [first, second, second]


def test_a_syn_with_nowhere_to_be_remembered_never_goes_to_an_unhealthy_backend(checked):
    checked.serve("ipip")
    checked.set_first(False)
    rig, before = checked.rig, checked.rig.counters()
    sent = []
    for packet in itertools.islice(checked.of_first(), 4000):
        sent.append(goes(rig, packet, SYN))
        assert not sent[-1] or goes(rig, packet) == sent[-1]
    assert set(sent) == {checked.addresses[1], None}
    assert (rig.counters() - before)["tracking_full"] == sent.count(None)


def test_gue_puts_an_unhealthy_owner_second(checked):
    checked.serve("gue")
    checked.set_first(False)
    frame = checked.rig.send(next(checked.of_first()))[1]
    assert flow_in(frame)["destination"] == checked.addresses[1]
    assert frame[58:62] == packed(checked.addresses[0])
