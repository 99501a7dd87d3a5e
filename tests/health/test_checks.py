"""The https, udp and command checks, expected answers, and the PROXY header."""

import contextlib
import os
import socket
import time

import pytest

from lab import endpoint as at, wait_until
from lab.certificates import Certificate
from lab.machine import PATIENCE
from prober_support import COMMAND, DOWN, HTTP, HTTPS, TCP, UDP, VIP, Prober, listening, only

pytestmark = pytest.mark.bpf

ONCE = dict(interval=3600000, timeout=20000 * PATIENCE)
NGINX = """
daemon off; master_process off; user root; pid {directory}/tls.pid; events {{}}
http {{
    access_log off;
    ssl_certificate {own.cert}; ssl_certificate_key {own.key}; ssl_protocols TLSv1.2 TLSv1.3;
    server {{ {listen} return 200 "no name"; }}
    server {{
        listen 443 ssl; listen [::]:443 ssl; server_name www.example.com;
        ssl_certificate {named.cert}; ssl_certificate_key {named.key};
        root {directory};
        location = /name {{ return 200 "sni=$ssl_server_name host=$http_host."; }}
        location /files/ {{ sub_filter_types *; sub_filter nothing nothing; }}
    }}
    server {{ listen 444 ssl; ssl_protocols TLSv1.2; return 200 "$ssl_protocol"; }}
    server {{ listen 445 ssl proxy_protocol; listen 446 proxy_protocol; return 200; }}
}}
"""


@pytest.fixture(scope="module")
def ca(network):
    """web1 serves HTTPS. Its chain for www.example.com fills about six segments."""
    host = network[1][0]
    root = Certificate(host.directory, "root")
    named = root.issue("middle").issue("named", "www.example.com",
                                       *(f"host-{n}.example.com" for n in range(300)))
    config = host.directory / "tls.conf"
    config.write_text(NGINX.format(
        directory=host.directory, named=named, own=root.issue("own", host.ip4, host.ip6),
        listen="listen 443 ssl default_server; listen [::]:443 ssl default_server;"))
    nginx = host.spawn("nginx", "-e", "stderr", "-c", config)
    nginx.wait_until(lambda: host.accepts("127.0.0.1", 446), "nginx listens")
    return str(root.cert)


@pytest.mark.parametrize("family", [4, 6])
def test_https_sends_its_name_and_verifies_the_chain(prober, web, ca, family):
    prober.plan(HTTPS, web[0], port=443, family=family, target="/name", host="www.example.com:443",
                ca=ca, body="sni=www.example.com host=www.example.com:443.",
                paths=[None, at(VIP[family], 443)], **ONCE)
    assert prober.results() == ["up"]


@pytest.mark.parametrize("port, check, result", [
    (443, dict(body="no name"), "up"),
    (443, dict(host="other.example.com"), "up"),
    (443, dict(ca="ours"), "up"),
    (443, dict(ca="ours", family=6), "up"),
    (444, dict(ca="ours", body="TLSv1.2"), "up"),
    (443, dict(ca="ours", host="a.example.org"), "its certificate is not for a.example.org"),
    (443, dict(ca="ours", paths=[at(VIP[4], 443)]), f"its certificate is not for {VIP[4]}"),
    (443, dict(ca="another"), "its certificate is not trusted"),
    (443, dict(ca="absent"), "cannot read the CA file"),
    (443, dict(host="www.example.com", target="/absent"), "HTTP 404"),
    (80, {}, "it does not speak TLS"),
])
def test_https(prober, web, ca, tmp_path, port, check, result):
    if "ca" in check:
        check = check | dict(ca=ca if check["ca"] == "ours" else str(tmp_path / "another.crt"))
    if "trusted" in result:
        Certificate(tmp_path, "another")
    prober.plan(HTTPS, web[0], port=port, **dict(target="/") | ONCE | check)
    assert prober.results()[0].startswith(result)


@only("socket")
def test_a_changed_ca_file_is_read_again(prober, web, ca, tmp_path):
    trusted = Certificate(tmp_path, "another").cert
    prober.plan(HTTPS, web[0], port=443, target="/", ca=str(trusted), timeout=20000)
    assert "not trusted" in prober.results()[0]
    os.symlink(ca, tmp_path / "new")
    os.rename(tmp_path / "new", trusted)
    prober.until(lambda check: check["verdict"] == "up")


@only("raw")
def test_https_survives_lost_packets_both_ways(prober, web, ca):
    """Packets are not merged here, so it is single segments of the chain that are lost."""
    web[0].ip("link set eth0 gso_max_segs 1")
    web[0].run("nft", "add table netdev test; add chain netdev test out "
                      "{ type filter hook egress device eth0 priority 0; }; add rule netdev test "
                      "out tcp sport 443 meta length > 1000 numgen inc mod 100 { 1, 4 } drop")
    try:
        prober.plan(HTTPS, web[0], target="/name", host="www.example.com", ca=ca, body="sni=www",
                    paths=[at(VIP[4], 443)], lose_every=4, **ONCE)
        assert prober.until(lambda check: check["probes"], 30)[0]["error"] == ""
    finally:
        web[0].run("nft", "delete table netdev test")
        web[0].ip("link set eth0 gso_max_segs 65535")


@pytest.mark.parametrize("offset, result", [
    (60000, "up"), (70000, "the text in `body` is not in the first 65536 bytes")])
def test_a_text_far_into_a_chunked_body(prober, web, ca, offset, result):
    (web[0].files / "page").write_text("x" * offset + "ready" + "x" * 100000)
    prober.plan(HTTPS, web[0], port=443, target="/files/page", host="www.example.com",
                body="ready", **ONCE)
    assert prober.results()[0].startswith(result)


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LACKS = "the answer lacks the text in `body`; it starts "


@pytest.mark.parametrize("check, pieces, result", [
    (dict(status=401), [b"HTTP/1.1 401\r\n"], "up"),
    (dict(status=204), [b"HTTP/1.1 200 OK\r\n"], "HTTP 200"),
    ({}, [b"HTTP/1.0 200 OK\r\nnot a header\r\n"], "up"),
    (dict(body="ready"), [CHUNKED + b"3\r\nrea\r\n", b"2;x=y\r\ndy\r\n"], "up"),
    (dict(body="a2"), [CHUNKED + b"a2\r\n" + b"x" * 162 + b"\r\n0\r\n\r\n"], LACKS + '"xxx'),
    (dict(body="ready"), [CHUNKED + b"zz\r\n"], "the answer is not valid HTTP"),
    (dict(body="OK"), [b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nno"], LACKS + '"no"'),
    (dict(body="é"), [b"HTTP/1.1 100 C\r\n\r\nHTTP/1.0 200 OK\r\n\r\n\xc3", b"\xa9"], "up"),
    (dict(body="ready"), [b"HTTP/1.0 200 OK\r\n\r\nstarting", None], LACKS + '"starting"'),
    (dict(body="ready"), [b"HTTP/1.0 503 No\r\n\r\nready"], "HTTP 503"),
])
def test_expected_answers(prober, web, check, pieces, result):
    with listening(web[0]) as server:
        prober.plan(HTTP, web[0], port=90, target="/", **ONCE, **check)
        with server.accept()[0] as peer:
            peer.recv(999)
            for piece in pieces:
                peer.send(piece) if piece else peer.close()
                time.sleep(0.01)
            assert prober.results()[0].startswith(result)


@pytest.mark.parametrize("kind, port, check, passes", [
    (HTTPS, 445, dict(proxy_protocol=True), True),
    (HTTP, 446, dict(proxy_protocol=True), True),
    (TCP, 446, dict(proxy_protocol=True), True),
    (HTTP, 446, dict(proxy_protocol=True, health_port=80), True),
    (HTTP, 446, {}, False),
])
def test_the_proxy_header_goes_to_the_traffics_port(prober, web, ca, kind, port, check, passes):
    prober.plan(kind, web[0], port=port, target="/", **ONCE, **check)
    assert (prober.results() == ["up"]) == passes


@pytest.mark.parametrize("family", [4, 6])
@pytest.mark.parametrize("through_vip", [False, True])
def test_a_udp_port_is_up_unless_it_is_closed(prober, web, family, through_vip):
    with web[0].open_socket(socket.AF_INET6, socket.SOCK_DGRAM) as silent:
        silent.bind(("::", 514))
        web[1].sysctl({"net.ipv4.icmp_ratelimit": 0, "net.ipv6.icmp.ratelimit": 0})
        paths = [at(VIP[family], 514) if through_vip else None]
        prober.plan(UDP, web[1], port=514, family=family, paths=paths, **ONCE)
        assert prober.results() == ["connection refused"]
        prober.plan(UDP, web[0], port=514, family=family, paths=paths, interval=3600000,
                    timeout=50)
        assert prober.results()[1] == "up"
        assert silent.recv(99) == b""


@pytest.mark.parametrize("answer, result", [
    (b"a pong", "up"), (b"x", LACKS + '"x"'), (None, "no answer from")])
def test_a_udp_check_with_a_body_needs_its_answer(prober, web, answer, result):
    with web[0].open_socket(socket.AF_INET, socket.SOCK_DGRAM) as server:
        server.bind(("", 515))
        prober.plan(UDP, web[0], port=515, send="ping\n", body="pong", interval=3600000,
                    timeout=20000 if answer else 50)
        data, peer = server.recvfrom(99)
        if answer:
            server.sendto(answer, peer)
        assert data == b"ping\n" and prober.results()[0].startswith(result)


@only("socket")
@pytest.mark.parametrize("command, result", [
    ("true", "up"),
    ("head -c 3000000 /dev/zero; cat", "up"),
    ("echo one; echo 'two\x1b' >&2; exit 3", "the command failed with status 3: one two\\x1b"),
    ("kill -PIPE $$", "the command was killed by signal 13"),
    ('echo "$RINGLB_BACKEND,$RINGLB_ADDRESS,$RINGLB_PORT,$RINGLB_POOL"; false',
     "the command failed with status 1: [{0}]:80,{0},80,$(id) `id`"),
    ("ls /proc/self/fd; false", "the command failed with status 1: 0 1 2 3"),
])
def test_commands(prober, web, command, result):
    prober.plan(COMMAND, web[0], family=6, command=command, pool="$(id) `id`", **ONCE)
    assert prober.results() == [result.format(web[0].ip6)]


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rsplit(") ")[-1][0] != "Z"


@only("socket")
@pytest.mark.parametrize("ending, result", [("wait", "the command did not end"), ("exit", "up")])
def test_a_command_leaves_no_process(prober, web, tmp_path, ending, result):
    command = f"sleep 60 & echo $$ $! >{tmp_path}/new; mv {tmp_path}/new {tmp_path}/pids; {ending}"
    prober.plan(COMMAND, web[0], command=command, interval=3600000,
                timeout=2000 * PATIENCE if ending == "wait" else 20000)
    assert prober.results()[0].startswith(result)
    shell, sleeper = (tmp_path / "pids").read_text().split()
    wait_until(lambda: not os.path.exists(f"/proc/{shell}") and not is_running(sleeper), "the end")


def test_hung_commands_are_bounded_and_hold_up_no_live_backend(network, web, tmp_path):
    prober = Prober(network[0])
    plan = dict(command=f'[ "$RINGLB_PORT" = 80 ] || {{ echo >>{tmp_path}/hung; exec sleep 60; }}',
                timeout=60000)
    (tmp_path / "hung").touch()
    prober.plan(COMMAND, *[web[0]] * 40, port=81, verdict=DOWN, **plan)
    wait_until(lambda: len((tmp_path / "hung").read_text()) >= 16, "the commands to start")
    prober.plan(COMMAND, web[0], **plan)
    wait_until(lambda: prober.ask()["checks"][-1]["probes"] > 5, "the live one's probes")
    assert len((tmp_path / "hung").read_text()) == 16
    assert not any(check["failures"] for check in prober.ask()["checks"])
    prober.close()
