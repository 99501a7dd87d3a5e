"""How long NAT entries last, and in what order they give way."""

import struct

import pytest

from frames import ACK, FIN, RST, SYN, TCP, UDP, flow_in
from lab import wait_until
from lab.nat_clock import pass_time
from nat_flow import FEW_PORTS, SOURCES, NatFlow, open_flows, serve, serve_on_few_ports
from rig import DROP, NEAR, TX, request

LINUX_KEEPALIVE = 7200 + 9 * 75


def ports_of(flows):
    return {flow.inside.sport for flow in flows}


def is_refused(rig, protocol=TCP):
    return rig.send(request(4, protocol, flags=SYN))[0] == DROP


def seconds_left(rig):
    return [flow["expires_in"] for flow in rig.host.json("flows")["flows"]]


def test_one_shot_udp_takes_the_same_ports_over_and_over(rig):
    serve_on_few_ports(rig)
    (session,) = open_flows(rig, 1, protocol=UDP, make=NatFlow.lasting)
    with rig.counting():
        for make in NatFlow.established, NatFlow, NatFlow.established:
            flows = open_flows(rig, len(FEW_PORTS) - 1, protocol=UDP, make=make)
            assert ports_of([session, *flows]) == set(FEW_PORTS)
            pass_time(rig.host, 2)
        session.check()


def test_an_exchange_keeps_its_port_while_another_is_free(rig):
    serve_on_few_ports(rig)
    (kept,) = open_flows(rig, 1, protocol=UDP)
    pass_time(rig.host, 2)
    for _ in FEW_PORTS[1:]:  # this brings its port's turn round
        open_flows(rig, 1)
    with rig.counting(weak_flows_evicted=0):
        open_flows(rig, len(FEW_PORTS) - 1, 4, UDP, NatFlow.lasting)
    kept.check()


def test_answered_exchanges_give_way_before_unanswered_ones_and_repeated_ones_last(rig):
    serve_on_few_ports(rig)
    repeated = open_flows(rig, 2, protocol=UDP)
    pass_time(rig.host, 2)
    for flow in repeated:
        flow.check()
    unanswered = open_flows(rig, 1, protocol=UDP, make=NatFlow)
    answered = open_flows(rig, len(FEW_PORTS) - 3, protocol=UDP)
    pass_time(rig.host, 2)
    for flows in answered, unanswered, repeated:
        assert ports_of(open_flows(rig, len(flows), 4, UDP, NatFlow.lasting)) == ports_of(flows)
    pass_time(rig.host, 20)
    assert is_refused(rig, UDP)


def test_a_connection_whose_client_has_vanished_gives_way_once_the_backend_closes(rig):
    serve_on_few_ports(rig)
    vanished, lingering, uploading, *others = open_flows(rig, len(FEW_PORTS))
    for flow in vanished, lingering, uploading:
        flow.reply(flags=FIN | ACK)
    for flow in lingering, uploading:
        flow.request()
    vanished.reply(flags=FIN | ACK)
    assert ports_of(open_flows(rig, 1)) == ports_of([vanished])
    pass_time(rig.host, 60)
    uploading.request()
    assert ports_of(open_flows(rig, 1)) == ports_of([lingering])
    for flow in uploading, *others:
        flow.check()


def test_an_idle_connection_outlasts_keepalive_and_gives_way_last(rig):
    serve_on_few_ports(rig)
    idle, closed, *others = open_flows(rig, len(FEW_PORTS))
    pass_time(rig.host, 14 * 60)
    assert is_refused(rig)
    pass_time(rig.host, LINUX_KEEPALIVE - 14 * 60)
    for flow in closed, *others:
        flow.check()
    closed.request(flags=RST)
    assert ports_of(open_flows(rig, 50, make=NatFlow)) == ports_of([closed])
    assert ports_of(open_flows(rig, 1)) == ports_of([closed])
    assert not idle.is_gone()
    assert ports_of(open_flows(rig, 1)) == ports_of([idle])
    assert is_refused(rig)


def test_a_timeout_that_is_set_is_kept_and_one_that_is_unset_reaches_silent_connections(rig):
    serve_on_few_ports(rig, flow_timeout="10m")
    open_flows(rig, len(FEW_PORTS))
    assert max(seconds_left(rig)) <= 601 and is_refused(rig)
    config = rig.host.json("config")
    del config["services"][0]["flow_timeout"]
    rig.host.apply(config)
    wait_until(lambda: min(seconds_left(rig)) > 7200, "the entries are prolonged")


@pytest.mark.parametrize("off_by", [-1000, -1, 1, 1000, 1 << 20, 1 << 31])
def test_a_reset_counts_only_at_the_clients_next_sequence_number(rig, off_by):
    serve(rig)
    flow = NatFlow.established(rig, request(4, sequence=2**32 - 3))
    for sequence in 2, 7, 2:  # the last is a retransmission
        flow.request(sequence=sequence)
    flow.request(flags=RST, sequence=(12 + off_by) % 2**32, payload=b"")
    assert seconds_left(rig)[0] > LINUX_KEEPALIVE
    flow.request(flags=RST, sequence=12, payload=b"")
    assert seconds_left(rig)[0] <= 11


def close_from_backend(flow):
    flow.reply(flags=FIN | ACK)
    flow.request(flags=FIN | ACK)
    flow.reply()


def stamped(timestamp, sequence):
    """With the options of Linux's SYN."""
    options = struct.pack("!BBHBBBBII4B", 2, 4, 1460, 4, 2, 8, 10, timestamp, 0, 1, 3, 3, 7)
    return request(4, sequence=sequence, tcp_options=options if timestamp else b"")


@pytest.mark.parametrize("fit, unfit, new", [
    ((1 << 28, 9 << 28), (3 << 28, 1 << 28), (2 << 28, 2 << 28)),  # by timestamps
    ((15 << 28, 1), (3 << 28, 1), (2 << 28, 1)),  # which wrap
    ((0, 1 << 28), (0, 3 << 28), (1, 2 << 28)),  # else by sequence numbers
    ((3 << 28, 1 << 28), (1 << 28, 3 << 28), (0, 2 << 28))])
def test_a_syn_gets_a_port_whose_time_wait_it_can_end(rig, fit, unfit, new):
    serve_on_few_ports(rig)
    old = [NatFlow.established(rig, stamped(*numbers), source=SOURCES[4])
           for numbers in [fit, unfit, unfit, fit] * 2]
    for flow in old:
        close_from_backend(flow)
    pass_time(rig.host, 30)
    flows = [NatFlow.established(rig, stamped(*new), source=SOURCES[4]) for _ in range(8)]
    assert ports_of(flows[:4]) == ports_of(old[0::4] + old[3::4])


def test_a_client_that_reuses_its_port_follows_its_own_time_wait(rig):
    serve(rig)
    flow = NatFlow.established(rig, request(4))
    close_from_backend(flow)
    verdict, frame = rig.send(flow.outside.but(flags=SYN))
    assert (verdict, flow_in(frame)["sport"]) == (TX, flow.inside.sport)
    assert [one["state"] for one in rig.host.json("flows")["flows"]] == ["half-open"]


def test_ports_that_are_nearly_used_up_are_a_problem_until_they_are_free(rig):
    def problems():
        return [line for line in rig.host.status()["problems"] if "NAT ports" in line]

    serve_on_few_ports(rig)
    flows = open_flows(rig, len(FEW_PORTS) - 1)
    expected = (f"open flows have 7 of the 8 NAT ports towards {flows[0].backend}:80; "
                "add addresses to `nat: sources`, or backends")
    wait_until(lambda: problems() == [expected], "the problem is listed")
    wait_until(lambda: "problem nat_ports: open flows have" in rig.host.logs(), "and logged")
    for flow in flows:
        flow.request(flags=RST)
    wait_until(lambda: not problems(), "it is over")


@pytest.mark.parametrize("answered", [False, True])
def test_a_udp_sender_outlasts_a_drain_but_not_a_removal(rig, answered):
    def goes_on_for(seconds):
        for _ in range(seconds // 10):
            pass_time(rig.host, 10)
            backend = flow_in(rig.send(flow.outside)[1])["destination"]
        return backend

    serve(rig, backends=NEAR[4][:2])
    flow = (NatFlow.lasting if answered else NatFlow)(rig, request(4, UDP))
    rig.host.ringlb("backend", "drain", "web", flow.backend)
    assert goes_on_for(40) == flow.backend
    for verb in "enable", "remove":
        rig.host.ringlb("backend", verb, "web", flow.backend)
    goes_on_for(30)
    wait_until(lambda: flow_in(rig.send(flow.outside)[1])["destination"] != flow.backend,
               "it leaves", 3)
