"""Kernel memory follows use, and flows outlive the resizing of their table."""

import concurrent.futures
import itertools
import json
import struct
import threading

import pytest

from frames import SYN, UDP, Packet, flow_in
from lab import VIPS, wait_until
from nat_flow import NatFlow
from rig import NEAR, TX, Program, arriving, pool, request, service

MIB = 1 << 20
BUCKET = 4224  # bytes, for 32 flows or for 1,024 words of the reply index
BACKENDS = [f"198.19.0.{n}" for n in range(1, 21)]


def table(rig, name):
    return rig.host.status()["flows"][name]


def datagrams():
    """Frames of new flows. UDP needs no checksum, so they can be made quickly."""
    for host in itertools.count():
        frame = arriving(Packet(f"100.64.0.{host}", 0, VIPS[4], 80, UDP, checksum="none"))
        for port in range(10_000, 60_000):
            yield frame[:34] + struct.pack("!H", port) + frame[36:]


def reply_to(frame, out):
    return frame[:14] + out[14:26] + out[30:34] + out[26:30] + out[36:38] + out[34:36] + out[38:]


class NatFlows:
    """Answered flows, with what each of their two packets must become. One request stays open, so
    under `udp_replies` they never give way."""

    def __init__(self, rig):
        self.rig, self.frames, self.expected = rig, datagrams(), []

    def open(self, count):
        for frame in itertools.islice(self.frames, count):
            self.rig.run(frame)
            sent = self.rig.run(frame)
            reply = reply_to(frame, sent[1])
            answered = self.rig.run(reply)
            assert (sent[0], answered[0]) == (TX, TX)
            self.expected += (frame, sent), (reply, answered)

    def check(self, run=None, expected=None):
        run = run or self.rig.run
        assert sum(run(frame) != result for frame, result in expected or self.expected) == 0


def serve_nat(rig, **settings):
    rig.change([pool(BACKENDS)], [service(4, "nat", flow_timeout="1h", udp_replies=1)], **settings)


def resize(rig, **settings):
    """With no --force."""
    config = json.loads(rig.host.config_path.read_text()) | settings
    assert not rig.host.json("plan", rig.host.write_config(config)).get("breaks")
    rig.host.apply(config)


@pytest.fixture
def fresh(own_rig):
    """With tables of the default limits."""
    own_rig.settings = {"interfaces": own_rig.settings["interfaces"]}
    own_rig.host.apply(own_rig.idle())
    return own_rig


def test_a_default_config_takes_under_32_mib(fresh):
    serve_nat(fresh)
    serve_nat(fresh, metrics="127.0.0.1:9464")  # by now there is a spare root too
    assert table(fresh, "nat")["size"] == 1 << 20
    wait_until(lambda: 20 * MIB < fresh.host.kernel_memory() <= 32 * MIB, "old tables are freed")


@pytest.mark.long
def test_the_nat_table_grows_while_packets_use_it(fresh):
    serve_nat(fresh)
    flows, small = NatFlows(fresh), table(fresh, "nat")["bytes"]
    connections = [NatFlow.established(fresh, request(4)) for _ in range(50)]
    flows.open(2000)
    early, over = list(flows.expected), threading.Event()
    program = Program(fresh.host.status()["interfaces"][0]["program"])

    def keep_checking():
        with fresh.host.inside():
            while not over.is_set():
                flows.check(program.run, early)

    with concurrent.futures.ThreadPoolExecutor() as threads, fresh.counting(weak_flows_evicted=0):
        checking = threads.submit(keep_checking)
        try:
            flows.open(70_000)
            wait_until(lambda: table(fresh, "nat")["bytes"] == BUCKET * (16384 + 4096),
                       "only an array for 524,288 flows is left")
        finally:
            over.set()
        checking.result()
        flows.check()
    program.close()
    for connection in connections:
        connection.check()
    assert small < 6 * MIB
    assert len({result[1][30:36] for _, result in flows.expected[::2]}) == 72_000, "ports differ"


def test_a_smaller_limit_loses_no_flow_even_if_they_do_not_fit(fresh):
    serve_nat(fresh)
    flows = NatFlows(fresh)
    flows.open(5000)
    resize(fresh, nat={"flows": 1024})
    assert table(fresh, "nat")["size"] == 1024
    wait_until(lambda: fresh.run(next(flows.frames))[0] != TX, "moved flows fill the new array")
    flows.check()
    fresh.host.kill()
    fresh.start()
    flows.check()
    resize(fresh, nat={"flows": 1200})
    resize(fresh, nat={"flows": 10_000})
    wait_until(lambda: table(fresh, "nat")["bytes"] == BUCKET * (313 + 256), "one array is left")
    flows.check()
    flows.open(1000)


def test_a_port_is_not_given_twice_while_its_flow_waits_to_move(fresh):
    def serve(flows):
        www = service(4, "nat", flow_timeout="1h", protocol="udp", udp_replies=1)
        fresh.change([pool(BACKENDS[:1])], [www], nat={"flows": flows, "ports": "2048-2297"})

    def open_flow():
        """It ends with one more reply."""
        flow = NatFlow(fresh, request(4, UDP))
        flow.request()
        flow.reply()
        return flow

    serve(4096)
    flows = [open_flow() for _ in range(250)]
    serve(32)
    fresh.host.stop()  # the one new bucket has taken at most 64 flows
    for flow in flows[:200]:
        flow.reply()
    for _ in range(230):
        flow = open_flow()
        assert flow.inside.sport not in {other.inside.sport for other in flows[200:]}
        flow.reply()
    for flow in flows[200:]:
        flow.check()


def test_tracked_flows_outlive_growth_and_a_new_limit(fresh):
    old, new = NEAR[4][:2]

    def goes(frame):
        return flow_in(fresh.run(frame)[1])["destination"]

    fresh.serve("ipip", 4, [old])
    fresh.change([pool([new])], [service(4, "ipip")])
    opened = [request(4) for _ in range(300)]
    assert {goes(arriving(packet.but(flags=SYN))) for packet in opened} == {new}
    with fresh.counting(flows_tracked=70_000, flows_untracked=0):
        for frame in itertools.islice(datagrams(), 70_000):
            fresh.run(frame)
    wait_until(lambda: table(fresh, "tracked")["bytes"] == BUCKET * 8192, "it has its limit")
    resize(fresh, tracked_flows=1 << 17)
    wait_until(lambda: table(fresh, "tracked")["bytes"] == BUCKET * 4096, "it is smaller")
    wait_until(lambda: table(fresh, "tracked")["entries"] == 70_300, "a sweep")
    assert {goes(arriving(packet)) for packet in opened} == {new}


def test_counters_go_on_as_a_config_outgrows_the_first_ones(fresh):
    def configure(backends, services):
        many = [f"198.19.{n // 250}.{n % 250 + 1}" for n in range(backends)]
        fresh.change([pool(many)], [service(4, "nat", f"s{n}", 80 + n) for n in range(services)])

    def totals():
        status = fresh.host.status()
        return ([(s["packets"], s["reply_packets"]) for s in status["services"][::199]],
                sum(backend["packets"] for backend in status["pools"][0]["backends"]))

    def exchange(port):
        for _ in range(100):
            NatFlow.established(fresh, request(4, UDP, dport=port))

    configure(10, 1)
    exchange(80)
    assert totals() == ([(100, 100)], 100)
    configure(9000, 200)
    exchange(80)
    exchange(279)
    assert totals() == ([(200, 200), (100, 100)], 300)
