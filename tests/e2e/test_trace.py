"""`trace`, on real traffic."""

import json
import re
import signal
import socket
import subprocess

import pytest
from scapy.layers.inet import TCP

from changes_support import start_trace
from lab import VIP4, VIP6, VIPS, wait_until


def events(tracer):
    return [json.loads(line) for line in tracer.output().splitlines(True)
            if line.startswith("{") and line.endswith("\n")]


def send(site, port, count=1, address=VIP4, size=5):
    with site.client.open_socket(socket.AF_INET6 if ":" in address else socket.AF_INET,
                                 socket.SOCK_DGRAM) as sender:
        for _ in range(count):
            sender.sendto(bytes(size), (address, port))


@pytest.fixture
def lb(site):
    """`www` serves everyone, and so does `dns`. `closed` serves nobody in the lab."""
    config = site.config(forward="l2")
    config["services"] += [
        {"name": "dns", "listen": [f"{VIP4}:53", f"[{VIP6}]:53"], "protocol": "udp", "pool": "web",
         "forward": "l2"},
        {"name": "closed", "listen": f"{VIP4}:54", "protocol": "udp", "pool": "web",
         "forward": "l2", "allow": ["192.0.2.0/24"]}]
    site.receive()
    site.balancer.start(config)
    return site.balancer


@pytest.mark.parametrize("forward, family", [("ipip", 4), ("nat", 6)])
def test_words_name_the_backend_that_answered(site, forward, family):
    lb = site.balancer
    site.receive()
    lb.start(site.config(forward=forward, family=family))
    lb.stop()
    tracer = start_trace(lb)
    backend = site.hosts[site.client.get(VIPS[family])].address(family)
    tracer.wait_until(lambda: "FIN" in tracer.output(), "the connection ends")
    assert tracer.stop(signal.SIGINT) == 0
    lines = tracer.output().splitlines()
    assert re.fullmatch(
        rf'\d\d:\d\d:\d\d\.\d{{6}}Z eth0 tcp \S+ > \S+:80 \[SYN\] \d+ bytes: service "www": '
        rf"sent by {forward} to {backend}, because it owns the flow's position on the ring",
        lines[1])
    assert (f"a reply from {backend}" in lines[2]) == (forward == "nat")
    assert lines[-1] == f"Traced {len(lines) - 2} packets."


def test_filters(site, lb):
    def traced(*words):
        """Events come in order, so all of one round are in once any of the next is."""
        tracer = start_trace(lb, "--json", *words)

        def is_round_over(size):
            send(site, 53, size=size)
            send(site, 53, size=size, address=VIP6)
            send(site, 54, size=size)
            send(site, 55, size=size, address=lb.ip4)
            with site.client.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_TCP) as raw:
                raw.sendto(bytes(TCP(dport=80, flags="A")) + bytes(size), (VIP4, 0))
            return any(event["bytes"] > 500 for event in events(tracer))

        is_round_over(10)
        tracer.wait_until(lambda: is_round_over(500), "the second round")
        assert tracer.stop() == 0
        return {(event.get("destination"), event["verdict"]) for event in events(tracer)}

    dns, dns6 = (f"{VIP4}:53", "forwarded"), (f"[{VIP6}]:53", "forwarded")
    closed, www = (f"{VIP4}:54", "dropped"), (f"{VIP4}:80", "forwarded")
    assert traced() == {dns, dns6, closed, www}
    assert traced("--drops") == {closed}
    assert traced("--service", "dns") == {dns, dns6}
    assert traced("--protocol", "tcp") == {www}
    assert traced("--host", "2001:db8::/32") == {dns6}
    assert traced("--host", site.client.ip4, "--port", "53") == {dns}
    assert traced("--passed", "--port", "55") == {(f"{lb.ip4}:55", "passed")}
    assert traced("ip", "and", "udp", "dst port 53 or 54") == {dns, closed}


def test_a_drop_is_told_with_its_reason(site, lb):
    tracer = start_trace(lb, "--count", "2")
    send(site, 54, 5)
    assert tracer.wait() == 0
    assert tracer.output().count("dropped as not_allowed: the source is not in `allow`\n") == 2


def test_a_duration_ends_it(lb):
    assert "Traced 0 packets" in lb.ringlb("trace", "--duration", "200ms").stderr


def test_a_packet_that_the_controller_fragments_is_no_drop(site):
    lb = site.balancer
    lb.start(site.config(protocol="udp", forward="ipip"))
    site.client.sysctl({"net.ipv4.ip_no_pmtu_disc": 1})
    tracer = start_trace(lb, "--count", "1")
    send(site, 80, size=1472)
    assert tracer.wait() == 0 and "sends it in fragments to" in tracer.output()


def test_tcpdump_reads_the_pcap(site, lb):
    path = lb.directory / "out.pcap"
    tracer = start_trace(lb, "--write", path, "--count", "3")
    send(site, 53, 3)
    assert tracer.wait() == 0
    read = subprocess.run(["tcpdump", "-nqr", "-"], input=path.read_bytes(), capture_output=True)
    assert read.stdout.decode().count(f"> {VIP4}.53: UDP, length 5") == 3

    piped = lb.spawn("sh", "-c", '"$0" trace -w - -c 1 | tcpdump -nqr -', lb.binary)
    piped.wait_until(lambda: "Tracing" in piped.output(), "tracing starts")
    send(site, 53)
    assert piped.wait() == 0 and f"> {VIP4}.53: UDP, length 5" in piped.output()


def test_one_at_a_time_and_nothing_is_inherited(site, lb):
    first = start_trace(lb)
    second = lb.ringlb("trace", check=False)
    assert second.returncode == 1 and "another `ringlb trace`" in second.stderr
    first.signal(signal.SIGSTOP)
    send(site, 54, 10)
    first.kill()
    third = start_trace(lb, "--json", "--count", "1")
    send(site, 53)
    assert third.wait() == 0
    assert [event["service"] for event in events(third)] == ["dns"]


def test_lost_events_are_reported(site, lb):
    tracer = start_trace(lb, "--json")
    tracer.signal(signal.SIGSTOP)
    send(site, 54, 5000)
    tracer.signal(signal.SIGCONT)
    tracer.wait_until(lambda: send(site, 53) or '"dns"' in tracer.output(), "it catches up")
    tracer.stop()
    lost = re.search(r"Lost the traces of ([\d,]+) packets", tracer.output())
    seen = sum(event["service"] == "closed" for event in events(tracer))
    assert seen < 5000
    assert "Tracing was off" in tracer.output() or seen + int(lost[1].replace(",", "")) >= 5000


def test_names_follow_changes(site, lb):
    tracer = start_trace(lb, "--json")
    for name in "one", "two", "three":
        lb.apply(site.config(name=name, protocol="udp", port=53, forward="l2"), "--force")
        send(site, 53)
        wait_until(lambda: events(tracer) and events(tracer)[-1].get("service") == name, name)


BAD_INPUT = [
    (["port", "and"], 2, "not a filter"), (["--host", "10.0.0.1/8"], 2, "10.0.0.0/8"),
    (["--protocol", "sctp"], 2, "tcp, udp"), (["--duration", "5"], 2, "give a unit"),
    (["--json", "-w", "x"], 2, "choose one"), (["--service", "x"], 1, 'no service "x"'),
    (["-w", "/nonexistent/x"], 1, "cannot write /nonexistent/x"),
    (["--payload"], 2, "add --write"), (["-w", "/dev/full"], 1, "No space left")]


def test_bad_input_is_refused(lb):
    for words, status, message in BAD_INPUT:
        result = lb.ringlb("trace", *words, check=False)
        assert result.returncode == status and message in result.stderr, words
