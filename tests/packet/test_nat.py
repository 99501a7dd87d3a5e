"""The life of NAT entries: their ports, their ends, and what happens when room runs out."""

import concurrent.futures
import itertools
import os
import socket
import struct
import time

import pytest

from frames import ACK, FIN, RST, SYN, TCP, UDP, Packet, flow_in
from lab import VIPS, endpoint, wait_until
from nat_flow import FEW_PORTS, ROOMY, SOURCES, NatFlow, open_flows, serve, serve_on_few_ports
from rig import (DROP, FAMILIES, HERE, NEAR, PASS, TX, Program, Rig, arriving, pool, request,
                 returning, service)

both_protocols = pytest.mark.parametrize("family, protocol",
                                         list(itertools.product(FAMILIES, [TCP, UDP])))


def reset_for(packet):
    reset = packet.reversed(flags=RST, sequence=packet.ack, ack=0, window=0, payload=b"",
                            checksum="right", options=())
    return returning(reset)


@both_protocols
def test_ports_are_translated(rig, family, protocol):
    listen = [f"{endpoint(VIPS[family], 80)}-82"]
    for backend, ports in [(endpoint(NEAR[family][0], 8080), [8080] * 3),
                           (NEAR[family][0], [80, 81, 82])]:
        serve(rig, family, [backend], listen=listen)
        packet = request(family, protocol)
        flows = [NatFlow.established(rig, packet.but(dport=port)) for port in (80, 81, 82)]
        assert [flow.inside.dport for flow in flows] == ports
        for flow in flows:
            flow.check()


@both_protocols
def test_only_the_flows_own_replies_are_taken_from_the_host(rig, family, protocol):
    serve(rig, family)
    reply = NatFlow.established(rig, request(family, protocol)).inside.reversed()
    changes = [{"source": NEAR[family][1]}, {"destination": NEAR[family][1]}, {"sport": 81},
               {"dport": reply.dport ^ 0x100}, {"protocol": TCP + UDP - protocol}]
    with rig.counting():
        assert all(rig.passes(reply.but(**change)) for change in changes)


def test_replies_are_counted(rig):
    serve(rig)
    flow = NatFlow(rig, request(4, UDP))
    for size in 100, 200:
        flow.reply(payload=bytes(size - 28))
    counted = rig.host.status()["services"][0]
    assert (counted["packets"], counted["reply_packets"], counted["reply_bytes"]) == (1, 2, 300)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("checksum", ["right", "unfinished"])
def test_a_stray_segment_is_reset(rig, family, checksum):
    serve(rig, family)
    with rig.counting(nat_no_flow=8, nat_flows_opened=0):
        for flags, size in itertools.product([ACK, ACK | FIN], [100, 8000]):
            packet = request(family, flags=flags, checksum=checksum).sized(size)
            assert rig.send(packet) == (TX, reset_for(packet))
        for flags in RST, RST | ACK, RST | SYN, 0:
            assert rig.send(request(family, flags=flags))[0] == DROP


def test_a_repeated_syn_keeps_its_port(rig):
    serve(rig, backends=NEAR[4])
    with rig.counting(nat_flows_opened=1):
        flow = NatFlow(rig, request(4))
        flow.request(flags=SYN)
        flow.reply(flags=SYN | ACK, sequence=flow.outside.ack - 1)
        flow.request(flags=SYN)
        flow.check()
        flow.request(flags=SYN)


def test_a_syn_keeps_its_port_after_clearing_the_backends_time_wait(rig):
    serve(rig, backends=NEAR[4])
    with rig.counting(nat_flows_opened=1):
        flow = NatFlow(rig, request(4))
        flow.reply(flags=ACK)
        flow.request(flags=RST)
        flow.request(flags=SYN)
        flow.reply(flags=SYN | ACK, sequence=flow.outside.ack - 1)
        flow.check()


@pytest.mark.parametrize("protocol", [TCP, UDP])
def test_a_flow_outlasts_its_backends_removal(rig, protocol):
    serve(rig)
    flow = NatFlow.established(rig, request(4, protocol))
    for backend in NEAR[4][1:4]:
        rig.change([pool([backend])], [service(4, "nat")])
        flow.check()
        assert NatFlow(rig, request(4, protocol)).backend == backend


@pytest.mark.parametrize("closing", [[("request", RST)], [("reply", RST)],
                                     [("request", FIN | ACK), ("reply", FIN | ACK)]], ids=str)
def test_a_syn_after_the_end_chooses_afresh(rig, closing):
    serve(rig)
    flow = NatFlow.established(rig, request(4))
    rig.change([pool(NEAR[4][1:2])], [service(4, "nat")])
    for side, flags in closing:
        getattr(flow, side)(flags=flags)
    successor = NatFlow.established(rig, flow.outside)
    assert successor.backend == NEAR[4][1] and flow.is_gone()


def test_closed_connections_end_soon_and_others_last(rig):
    serve(rig)
    by_fins, by_client, by_backend, half_closed, disowned, idle = (
        NatFlow.established(rig, request(4)) for _ in range(6))
    for flow in half_closed, by_fins:
        flow.request(flags=FIN | ACK)
    disowned.request(flags=RST)
    disowned.request()
    start = time.monotonic()
    by_fins.reply(flags=FIN | ACK)
    by_fins.request()
    by_client.request(flags=RST)
    by_backend.reply(flags=RST)
    wait_until(lambda: by_fins.is_gone(), "the entry ends", 30)
    assert time.monotonic() - start > 9
    wait_until(lambda: by_client.is_gone() and by_backend.is_gone(), "reset entries end")
    for flow in half_closed, disowned, idle:
        flow.reply()


def test_silence_ends_a_flow_with_no_controller_and_either_side_prolongs_it(rig):
    serve(rig, flow_timeout="3s")
    rig.host.stop()
    try:
        start = time.monotonic()
        silent, asking, answering = (
            [NatFlow.established(rig, request(4, protocol)) for protocol in (TCP, UDP)]
            for _ in range(3))

        def keep_talking():
            for one, other in zip(asking, answering):
                one.request()
                other.reply()
            return all(flow.is_gone() for flow in silent)

        wait_until(keep_talking, "silent flows end")
        assert time.monotonic() - start > 3
        wait_until(lambda: keep_talking() and time.monotonic() - start > 5, "later ticks")
        assert rig.send(silent[0].outside) == (TX, reset_for(silent[0].outside))
    finally:
        rig.start()


@pytest.mark.parametrize("family", FAMILIES)
def test_udp_replies_frees_an_entry_once_each_request_has_its_reply(rig, family):
    serve(rig, family, protocol="udp", udp_replies=1)
    for requests in 1, 2, 5:
        flow = NatFlow(rig, request(family, UDP))
        for _ in range(requests - 1):
            flow.request()
        for _ in range(requests):
            flow.reply()
        assert flow.send_reply()[0] == PASS


def test_udp_replies_lets_few_ports_serve_many_queries(rig):
    serve_on_few_ports(rig, protocol="udp", udp_replies=1)
    with rig.counting(nat_flows_opened=2000, weak_flows_evicted=0):
        open_flows(rig, 2000, protocol=UDP)


def test_udp_replies_leaves_tcp_alone(rig):
    serve(rig, udp_replies=1)
    NatFlow.established(rig, request(4)).check()


@both_protocols
@pytest.mark.parametrize("sources", [1, 3])
def test_running_out_of_ports_refuses_only_new_flows(rig, family, protocol, sources):
    serve_on_few_ports(rig, family, sources)
    flows = open_flows(rig, sources * len(FEW_PORTS), family, protocol, NatFlow.lasting)
    assert ({(flow.inside.source, flow.inside.sport) for flow in flows} ==
            set(itertools.product(SOURCES[family][:sources], FEW_PORTS)))
    with rig.counting(nat_no_port=50):
        for _ in range(50):
            assert rig.send(request(family, protocol, flags=SYN))[0] == DROP
        for flow in flows:
            flow.check()


def test_each_backend_has_all_the_ports(rig):
    serve_on_few_ports(rig, backends=NEAR[4][:3])
    packets = [request(4, UDP) for _ in range(300)]
    flows = [NatFlow.lasting(rig, packet, source=SOURCES[4]) for packet in packets
             if rig.send(packet)[0] == TX]
    assert len(flows) == 3 * len(FEW_PORTS)


def test_half_open_and_closed_connections_give_up_their_ports(rig):
    serve_on_few_ports(rig)
    *kept, closed, forged = open_flows(rig, len(FEW_PORTS))
    closed.request(flags=RST)
    forged.reply(flags=RST)
    forged = open_flows(rig, 1, make=NatFlow)[0]
    forged.reply(flags=SYN | ACK, sequence=1 << 30)
    forged.request(ack=1 << 31)
    with rig.counting():
        flood = open_flows(rig, 500, make=NatFlow)
        newcomers = open_flows(rig, 2)
    assert len({flow.inside.sport for flow in flood}) == 2
    for flow in *kept, *newcomers:
        flow.check()


def test_closed_connections_give_up_their_ports_before_any_handshake_does(rig):
    serve_on_few_ports(rig)
    closed = open_flows(rig, len(FEW_PORTS))
    for flow in closed:
        flow.request(flags=RST)
    # The flows that come and go in between bring every port's turn round.
    waiting = open_flows(rig, len(FEW_PORTS) // 2, make=NatFlow)
    for _ in range(2 * len(FEW_PORTS)):
        open_flows(rig, 1)[0].request(flags=RST)
    for flow in waiting:
        flow.reply(flags=SYN | ACK, sequence=flow.outside.ack - 1)
        flow.check()


def test_a_syn_flood_pushes_out_no_connection_and_lets_new_ones_in(rig):
    serve(rig, backends=NEAR[4], nat={"flows": 1024})
    with rig.counting():
        flows = []
        for _ in range(10):
            flows += [NatFlow.established(rig, request(4)) for _ in range(50)]
            for _ in range(3000):
                assert rig.send(request(4, flags=SYN, source="198.51.100.66"))[0] == TX
        for flow in flows:
            flow.check()


@pytest.mark.parametrize("protocol", [TCP, UDP])
def test_a_full_table_refuses_only_new_flows(rig, protocol):
    serve(rig, backends=NEAR[4], nat={"flows": 64})
    before = rig.counters()
    packets = [request(4, protocol, flags=SYN) for _ in range(400)]
    flows = [NatFlow.lasting(rig, packet.but(flags=ACK)) for packet in packets
             if rig.send(packet)[0] == TX]
    assert 64 <= len(flows) < 400
    assert (rig.counters() - before)["nat_full"] == 400 - len(flows)
    for flow in flows:
        flow.check()
    wait_until(lambda: any("of the NAT table's 64 entries; raise `nat: flows`" in problem
                           for problem in rig.host.status()["problems"]), "it is a problem")


def test_ports_of_the_host_are_never_used(rig):
    serve(rig, nat={"ports": "32760-32775", "flows": ROOMY})
    with (socket.create_server(("", 32761)), socket.socket(type=socket.SOCK_DGRAM) as server):
        server.bind((HERE[4], 32762))
        for protocol, taken in (TCP, 32761), (UDP, 32762):
            sent = [rig.send(request(4, protocol, flags=SYN)) for _ in range(100)]
            used = {flow_in(frame)["sport"] for verdict, frame in sent if verdict == TX}
            assert used == set(range(32760, 32776)) - {taken}


def test_a_service_on_the_source_address_keeps_its_ports(rig):
    serve(rig, nat={"ports": "2000-2007", "flows": ROOMY}, listen=f"{HERE[4]}:2002-2005")
    sent = [rig.send(request(4, flags=SYN, destination=HERE[4], dport=2003)) for _ in range(100)]
    assert {flow_in(frame)["sport"] for _, frame in sent} == {2000, 2001, 2006, 2007}


def test_racing_cpus_give_a_flow_one_port_and_a_port_one_flow(rig):
    serve(rig)
    packets = [request(4, UDP) for _ in range(10_000)]
    frames = [arriving(packet) for packet in packets]
    number = rig.host.status()["interfaces"][0]["program"]

    def send(program, frame):
        """A CPU drops the packet rather than wait long for another that has its bucket."""
        tries = (program.run(frame) for _ in range(100_000))
        return next(result for result in tries if result[0] != DROP)

    def send_all(cpu):
        os.sched_setaffinity(0, {cpu})
        program = Program(number)
        with rig.host.inside():
            results = [send(program, frame) for frame in frames]
        program.close()
        return results

    cpus = (sorted(os.sched_getaffinity(0)) * 2)[:2]
    before = rig.counters()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        one, other = threads.map(send_all, cpus)
    assert one == other and (rig.counters() - before)["nat_flows_opened"] == len(packets)
    for packet, (_, frame) in zip(packets, one):
        reply = packet.but(**flow_in(frame)).reversed()
        assert rig.send(reply) == (TX, returning(packet.reversed().hopped()))


@pytest.mark.long
def test_a_million_flows_are_kept_across_a_restart(lab):
    """UDP needs no checksum, so its frames can be made quickly enough."""
    rig = Rig(lab, nat={"flows": 1 << 20})
    rig.configure([pool([f"198.19.0.{n}" for n in range(1, 101)])],
                  [service(4, "nat", flow_timeout="1h")])
    templates = [arriving(Packet(f"100.64.0.{n}", 0, VIPS[4], 80, UDP, checksum="none"))
                 for n in range(20)]
    ports = [struct.pack("!H", port) for port in range(10_000, 60_000)]
    run, replies = rig.programs["eth0"].run, []
    with rig.host.inside():
        for template, port in itertools.product(templates, ports):
            verdict, out = run(template[:34] + port + template[36:])
            replies.append(template[:14] + out[14:26] + out[30:34] + out[26:30] + out[36:38] +
                           out[34:36] + out[38:])
            # A full bucket is rare, but a million flows may meet one.
            if verdict != TX or run(replies[-1])[0] != TX:
                replies[-1] = None
        assert replies.count(None) <= 5
        rig.host.kill()
        rig.start()
        run = rig.programs["eth0"].run
        for (template, port), reply in zip(itertools.product(templates, ports), replies):
            assert not reply or run(reply)[1][30:38] == template[26:30] + b"\0P" + port
