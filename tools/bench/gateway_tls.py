"""CPU for each request from TLS clients: the gateway's own TLS, beside the plain gateway behind
HAProxy and behind stunnel, whose CPU is added to its own.

All use the same OpenSSL, certificate and cipher, on one thread, except that stunnel has one for
each client. Two more rows show what TLS costs: "both" also speaks it to the nodes, which the peers
cannot, and "no TLS" to nobody.
"""

import argparse
import csv
import dataclasses

from bench.gateway import LOADS, MEGABYTE, Bench, Proxy, compare, fill, print_heading
from lab.certificates import Certificate
from lab.gateway import Gateway
from lab.redis_cluster import RedisCluster, free_port
from lab.redis_tls import client_context, cluster_options, server_options, tls_cluster

USUAL_LOADS = ["mget-100", "get-pipelined", "get", "get-1mb"]
HAPROXY = """global
    nbthread 1
    maxconn 1000
listen redis
    mode tcp
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    bind 127.0.0.1:{port} ssl crt {pem}
    server gateway 127.0.0.1:{gateway}
"""
STUNNEL = """foreground = quiet
syslog = no
debug = warning
[redis]
accept = 127.0.0.1:{port}
connect = 127.0.0.1:{gateway}
cert = {pem}
ciphersuites = TLS_AES_256_GCM_SHA384
"""


def start_terminator(bench: Bench, own: Certificate, gateway: Gateway, template: str,
                     *command: str) -> Proxy:
    port, pem, config = free_port(), bench.folder / "both.pem", bench.folder / f"{command[0]}.conf"
    pem.write_text(own.cert.read_text() + own.key.read_text())
    pem.chmod(0o600)
    config.write_text(template.format(port=port, pem=pem, gateway=gateway.port))
    peer = bench.start_peer(command[0], port, *command, config)
    return dataclasses.replace(peer, behind=gateway.process.pid)


def main() -> None:
    loads = {load.name: load for load in LOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pin", action="store_true", help="give the proxies a CPU of their own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("loads", nargs="*", metavar="LOAD", help=", ".join(loads))
    options = parser.parse_args()
    if unknown := set(options.loads) - set(loads):
        parser.error(f"no load is called {', '.join(unknown)}; choose from {', '.join(loads)}")
    csv.field_size_limit(10 * MEGABYTE)
    with Bench(options.pin) as bench:
        ca = Certificate(bench.folder, "ca")
        own = ca.issue("own", "127.0.0.1")
        cluster = bench.enter_context(RedisCluster.on_loopback(3, node_timeout_ms=60000))
        secure = bench.enter_context(tls_cluster(own, ca, 3, 3, node_timeout_ms=60000))
        plain = bench.enter_context(Gateway(cluster.seeds, prefix=bench.pin))
        one_side = bench.enter_context(
            Gateway(cluster.seeds, *server_options(own), prefix=bench.pin))
        both = bench.enter_context(Gateway(
            secure.seeds, *server_options(own), *cluster_options(ca, own), prefix=bench.pin))
        proxies = [dataclasses.replace(proxy, tls=client_context(ca)) for proxy in [
            Proxy("ringlb", one_side.process.pid, one_side.port),
            start_terminator(bench, own, plain, HAPROXY, "haproxy", "-db", "-f"),
            start_terminator(bench, own, plain, STUNNEL, "stunnel4"),
            Proxy("both", both.process.pid, both.port)]]
        proxies.append(Proxy("no TLS", plain.process.pid, plain.port))
        for proxy in proxies:
            fill(proxy)
        print_heading()
        for name in options.loads or USUAL_LOADS:
            compare(proxies, loads[name], options.rounds)


if __name__ == "__main__":
    main()
