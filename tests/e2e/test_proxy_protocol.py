"""`proxy_protocol: true`, with servers that read the header."""

import contextlib
import socket

import pytest

from lab import VIPS, endpoint, wait_until

NGINX = """
daemon off; master_process off; pid {directory}/proxied.pid;
events {{}}
http {{
    access_log off;
    large_client_header_buffers 4 32k;
    client_body_temp_path {directory}/temp; proxy_temp_path {directory}/temp;
    fastcgi_temp_path {directory}/temp; uwsgi_temp_path {directory}/temp;
    scgi_temp_path {directory}/temp;
    server {{
        listen 81 proxy_protocol fastopen=16; listen [::]:81 proxy_protocol fastopen=16;
        return 200 "$proxy_protocol_addr $proxy_protocol_port $proxy_protocol_server_addr
            $proxy_protocol_server_port $http_x_padding";
    }}
}}
"""
HAPROXY = """
global
    maxconn 100
    nbthread 1
defaults
    timeout client 30s
    timeout server 30s
    timeout connect 5s
frontend http
    mode http
    bind :::81 v4v6 accept-proxy
    http-request return status 200 content-type text/plain lf-string \
"%[src] %[src_port] %[dst] %[dst_port] %[req.hdr(x-padding)]"
listen greeter
    bind :::82 v4v6 accept-proxy
    server greeter 127.0.0.1:83
"""
# Each drops some of what arrives at the backend or leaves it, once in each connection.
LOSSES = {
    "the first header": "input tcp dport {81, 82} tcp flags & syn == 0",
    "the SYN-ACK": "output tcp sport {81, 82} tcp flags & syn != 0",
    "the header's ACK": "output tcp sport {81, 82} tcp flags & syn == 0",
}
MODES = [(4, "native", "nginx"), (6, "generic", "haproxy"), (6, "native", "nginx"),
         (4, "generic", "haproxy")]


def start_server(host, server):
    path = host.directory / f"proxied-{server}.conf"
    path.write_text(NGINX.format(directory=host.directory) if server == "nginx" else HAPROXY)
    options = ("-e", "stderr", "-c") if server == "nginx" else ("-db", "-f")
    host.spawn(server, *options, path).wait_until(lambda: host.accepts("::1", 81), "it listens")


def serve(site, family, server="nginx", xdp="native", host=None, **service):
    host = host or site.backends[0]
    start_server(host, server)
    config = site.config([host], family=family, listen=f"{endpoint(VIPS[family], 81)}-82",
                         proxy_protocol=True, **service)
    site.balancer.start(config | {"xdp": xdp})


def check_request(site, family, size, fast_open=False):
    """The server must report both ends as the client has them, and get the request whole."""
    padding, vip = "x" * size, (VIPS[family], 81)
    request = f"GET / HTTP/1.0\r\nX-Padding: {padding}\r\n\r\n".encode()
    with site.client.open_socket(socket.AF_INET if family == 4 else socket.AF_INET6) as client:
        client.settimeout(None if fast_open else 20)
        if fast_open:
            client.sendto(request, socket.MSG_FASTOPEN, vip)
        else:
            client.connect(vip)
            client.sendall(request)
        with client.makefile() as answer:
            assert answer.read().partition("\n\n")[2].split() == [
                *map(str, client.getsockname()[:2] + vip), padding]


@contextlib.contextmanager
def losing(host, what):
    hook, _, match = what.partition(" ")
    port = "sport" if hook == "input" else "dport"
    host.run("nft", "-f", "-", input=f"""table inet loss {{
        set seen {{ type inet_service; flags dynamic; }}
        chain lose {{ type filter hook {hook} priority 0;
            {match} tcp {port} != @seen add @seen {{ tcp {port} }} counter drop; }}; }}\n""")
    yield
    assert "packets 0 " not in host.run("nft", "list", "table", "inet", "loss").stdout
    host.run("nft", "delete", "table", "inet", "loss")


@pytest.mark.parametrize("family, xdp, server", MODES)
def test_the_server_learns_the_clients_address(make_site, family, xdp, server):
    site = make_site(backends=1, routed=True, offload=True)
    lb = site.balancer
    serve(site, family, server, xdp, health={"http": "/"})
    for size in 1, 1150, 1350, 8000:
        check_request(site, family, size)
    status = lb.status()
    assert status["services"][0]["proxy_protocol"]
    assert status["pools"][0]["backends"][0]["health"] == "up"
    assert lb.json("which", "tcp", endpoint(site.client.address(family), 1),
                   endpoint(VIPS[family], 81))["proxy_protocol"]


@pytest.mark.parametrize("family, loss", zip([4, 6, 4, 6, 4, 6], [*LOSSES] * 2))
def test_a_lost_packet_is_made_up_for(make_site, family, loss):
    """Checksums are finished here, and the receivers check them."""
    site = make_site(backends=1)
    web = site.backends[0]
    for host in site.client, web:
        host.run("ethtool", "-K", "eth0", "rx", "off")
    serve(site, family, "haproxy")
    with web.inside():
        greeter = socket.create_server(("127.0.0.1", 83))
    greeter.settimeout(20)
    with greeter, losing(web, LOSSES[loss]):
        for size in 1, 8000:
            check_request(site, family, size)
        with site.client.connect(VIPS[family], 82, timeout=20) as silent:
            with greeter.accept()[0] as accepted:
                accepted.sendall(b"220 hello\r\n")
                assert silent.recv(100) == b"220 hello\r\n"


def test_syn_cookies_and_fast_open(make_site):
    site = make_site(backends=1, offload=True)
    web = site.backends[0]
    web.sysctl({"net.ipv4.tcp_fastopen": 3})
    serve(site, 4)
    for _ in range(3):
        check_request(site, 4, 100, fast_open=True)
    web.sysctl({"net.ipv4.tcp_syncookies": 2})
    check_request(site, 4, 8000)
    with losing(web, LOSSES["the first header"]):
        check_request(site, 4, 100)


def test_a_backend_on_the_balancers_host_and_a_closed_port(make_site):
    site = make_site(backends=0, offload=True)
    serve(site, 4, host=site.balancer)
    check_request(site, 4, 100)
    with pytest.raises(ConnectionRefusedError):
        site.client.connect(VIPS[4], 82)


def test_a_connection_that_says_nothing_is_established(make_site):
    site = make_site(backends=1)
    serve(site, 4)
    with site.client.connect(VIPS[4], 81):
        wait_until(lambda: [flow["state"] for flow in site.balancer.json("flows")["flows"]] ==
                   ["established"], "the backend acknowledges the header")
