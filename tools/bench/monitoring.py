"""Times a scrape and `top` at 65,535 backends, and `flows` at a million flows."""

import argparse
import contextlib
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable

from lab import VIP4, Balancer, Site

BACKENDS = 65535
FLOWS = 1_000_000
PORT = 9464


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def show(what: str, action: Callable[[], object]) -> None:
    print(f"{what:40} {statistics.median(seconds(action) for _ in range(3)):6.2f} s", flush=True)


def discard(lb: Balancer, *words: str) -> None:
    if lb.popen(lb.binary, *words, stdout=subprocess.DEVNULL).wait(60):
        raise RuntimeError(f"{words} failed")


def scrape(lb: Balancer) -> bytes:
    with contextlib.closing(lb.http("127.0.0.1", PORT, timeout=30)) as connection:
        return connection.fetch("/metrics")


def longest_stall(lb: Balancer, meanwhile: Callable[[], object]) -> float:
    """The controller's event loop answers an unknown path itself, so that shows its delay."""
    thread = threading.Thread(target=meanwhile)
    longest = 0.0
    thread.start()
    while thread.is_alive():
        with lb.connect("127.0.0.1", PORT) as asker:
            asker.sendall(b"GET / HTTP/1.0\r\n\r\n")
            longest = max(longest, seconds(lambda: asker.recv(1)))
        time.sleep(0.001)
    return longest


def many_backends() -> None:
    with Site(backends=1) as site:
        lb = site.balancer
        config = site.config()
        config["metrics"] = f"127.0.0.1:{PORT}"
        config["pools"][0]["backends"] = [{"address": f"{site.backends[0].ip4}:{port + 1}"}
                                          for port in range(BACKENDS)]
        lb.start(config, timeout=60)
        print(f"{BACKENDS:,} backends make a page of {len(scrape(lb)) / 1e6:.0f} MB")
        show("a scrape", lambda: scrape(lb))
        show("top, for two readings", lambda: discard(lb, "top", "--interval", "100ms"))
        curl = ["curl", "-sfo", "/dev/null", f"http://127.0.0.1:{PORT}/metrics"]
        cases: dict[str, Callable[[], object]] = {
            "idle": lambda: time.sleep(0.5), "a scrape": lambda: lb.run(*curl),
            "status": lambda: discard(lb, "status")}
        for name, action in cases.items():
            stall = max(longest_stall(lb, action) for _ in range(3))
            print(f"{'longest stall of the controller: ' + name:40} {stall * 1000:6.1f} ms")


def many_flows() -> None:
    with Site(backends=1) as site:
        lb = site.balancer
        config = site.config(protocol="udp", listen=[f"{VIP4}:{port + 1}" for port in range(1000)],
                             flow_timeout="10m", forward="l2")
        lb.start(config | {"tracked_flows": FLOWS})
        config["pools"][0]["backends"] = [{"address": site.add_backend().ip4}]
        lb.apply(config | {"tracked_flows": FLOWS})
        for source in range(FLOWS // 1000):
            with site.client.open_socket(kind=socket.SOCK_DGRAM) as sender:
                sender.bind(("", 10000 + source))
                for port in range(1000):
                    sender.sendto(b"", (VIP4, port + 1))
        lines = lb.ringlb("flows").stdout.count("\n")
        print(f"{lines - 1:,} tracked flows")
        show("flows", lambda: discard(lb, "flows"))
        show("flows --json", lambda: discard(lb, "flows", "--json"))
        show("flows --client, for one port",
             lambda: discard(lb, "flows", "--client", f"{site.client.ip4}:10000"))
        print(f"{'flows --kill':40} {seconds(lambda: discard(lb, 'flows', '--kill')):6.2f} s")


def main() -> None:
    cases = {"backends": many_backends, "flows": many_flows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=cases, help="the default is both")
    chosen = parser.parse_args().case
    for name in [chosen] if chosen else cases:
        cases[name]()


if __name__ == "__main__":
    main()
