"""No output, file or process of a running balancer gives a secret away."""

import contextlib
import os
import socket
import stat
from pathlib import Path

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.utils import RawPcapReader

from changes_support import file_of, start_trace
from lab import VIP4, VIP6, wait_until
from lab.caches import SLOT_ZERO, CacheSite, start_cluster

SECRET = "s3cret"


def send_secrets(site):
    """In TCP, in UDP, in fragments, in an ICMP error's quote, and to the host itself."""
    data = SECRET.encode() * 500
    for vip in VIP4, VIP6:
        site.client.get(vip, f"/{SECRET}")
        for datagram in data[:30], data:
            with site.client.connect(vip, 53, socket.SOCK_DGRAM) as client:
                client.send(datagram)
    with site.client.open_socket(kind=socket.SOCK_RAW, protocol=socket.IPPROTO_RAW) as raw:
        quoted = IP(src=VIP4, dst=site.client.ip4) / TCP(sport=80) / data[:30]
        for packet in (IP(dst=VIP4) / ICMP(type=3, code=4) / quoted, IP(dst=VIP4) / ICMP() / SECRET,
                       IP(dst=site.balancer.ip4, proto=253) / data[:30],
                       IP(dst=site.balancer.ip4) / UDP(dport=9) / data[:30]):
            packet.src = site.client.ip4
            raw.sendto(bytes(packet), (packet.dst, 0))


def test_trace_keeps_data_only_when_told_to(make_site):
    site = make_site(backends=1)
    lb, path = site.balancer, site.directory / "out.pcap"
    config = site.config(forward="l2", listen=[f"{VIP4}:80", f"[{VIP6}]:80"])
    config["services"].append({"name": "dns", "listen": [f"{VIP4}:53", f"[{VIP6}]:53"],
                               "protocol": "udp", "pool": "web", "forward": "l2"})
    site.receive()
    lb.start(config)

    def traced(*words):
        tracer = start_trace(lb, "--passed", *words)

        def written():
            return path.read_bytes() if "--write" in words else tracer.output().encode()

        send_secrets(site)
        last = b"\0\x35\0\x09" if "--write" in words else f"{lb.ip4}:9".encode()
        tracer.wait_until(lambda: last in written(), "the last packet")
        assert tracer.stop() == 0
        return written()

    assert SECRET[:3].encode() not in traced() + traced("--json") + traced("--write", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with contextlib.closing(RawPcapReader(str(path))) as frames:
        sizes = {(len(frame), about.wirelen) for frame, about in frames}
    assert {(74, 74), (42, 72), (62, 92), (34, 64)} <= sizes  # a SYN, UDP twice, protocol 253

    path.chmod(0o644)
    assert traced("--write", path, "--payload").count(SECRET.encode()) > 50
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


REPORTS = ["status", "status --json", "history", "history --json", "flows", "flows --json",
           "doctor", "doctor --json", "plan", "plan --json", "check", "config", "config --json"]


def reports(site, *more):
    """What each report prints, with the logs and the metrics."""
    lb = site.balancer
    texts = {"log": lb.logs(), "metrics": lb.get("127.0.0.1", "/metrics", 9464)}
    for report in *REPORTS, *more:
        words = report.split()
        config = [lb.config_path] if words[0] in ("doctor", "plan", "check") else []
        done = lb.ringlb(*words, *config, check=False)
        assert done.returncode == 0 or config, (report, done.stderr)
        texts[report] = done.stdout + done.stderr
    return texts


def showing(secret, texts):
    return {name for name, text in texts.items() if secret in text}


def test_redis_passwords_show_nowhere():
    with CacheSite(1) as site:
        lb = site.balancer
        cluster = start_cluster(site.caches, 1, password=SECRET)
        password = str(lb.write_config(SECRET, "redis.pass"))
        pool = {"redis_cluster": cluster.seeds, "password_file": password, "health": "redis"}
        lb.start(site.cache_config(pool, "slot", SLOT_ZERO) | {"metrics": 9464})
        gateway = lb.spawn(lb.binary, "gateway", "--cluster", *cluster.seeds, "--password-file",
                           password, "--metrics", "9465")
        gateway.wait_until(lambda: "listening" in gateway.output(), "the gateway")
        for client in site.redis(SLOT_ZERO), site.redis(6379, "127.0.0.1", host=lb):
            assert "WRONGPASS" in client("AUTH", f"wrong-{SECRET}")
            assert client("AUTH", SECRET) == "OK" and client("SET", "key", SECRET) == "OK"
            assert client("HELLO", 2, "AUTH", "default", SECRET)
        texts = reports(site, "redis hot", "redis hot --json")
        texts["the gateway's metrics"] = lb.get("127.0.0.1", "/metrics", 9465)
        texts |= {path: path.read_text() for path in lb.state_dir.rglob("*") if path.is_file()}
        assert "key key" in texts["redis hot"] and not showing(SECRET, texts)


def command_lines(site):
    """Those of the balancer's processes, as any user could read them."""
    network = os.readlink(f"/proc/{site.balancer.pid}/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") == network:
                yield (process / "cmdline").read_text()


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def test_tokens_in_checks_and_guards_are_for_root_alone(site, open_umask):
    lb = site.balancer
    lb.state_dir.mkdir(0o755)
    health = {"http": "/healthz?token=check-token", "interval": "100ms", "fall": 1}
    site.receive()
    lb.start(site.config(site.backends[:2], health=health, forward="ipip") | {"metrics": 9464})
    site.backends[0].set_healthy(False)
    wait_until(lambda: "503" in lb.logs(), "a check to fail")
    target = site.config(health=health, forward="ipip") | {"metrics": 9464}
    lb.spawn(lb.binary, "apply", file_of(site, target), "--wait", "--over", "10s", "--guard",
             "TOKEN=guard-token sleep 25; true")
    wait_until(lambda: "sleep\00025\0" in command_lines(site), "the guard to run")
    lines = "\n".join(command_lines(site))
    assert "--guard" in lines and "guard-token" not in lines

    texts = reports(site)
    assert showing("check-token", texts) == {"config", "config --json"}
    assert showing("guard-token", texts) == {"status --json"}
    start_trace(lb).stop()
    for state_dir in lb.state_dir, site.backends[0].state_dir:
        modes = {path.name: path.stat().st_mode for path in state_dir.rglob("*")}
        assert modes and not [name for name, mode in modes.items() if mode & 0o077]
