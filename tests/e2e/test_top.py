"""`top`, in tmux and in a pipe."""

import json
import re
import socket
import subprocess

import pytest

from lab import VIP4, wait_until
from lab.caches import start_cluster
from lab.load import Load


class Terminal:
    def __init__(self, lb, width, height):
        self.socket = lb.directory / "tmux"
        self.lb = lb
        server = lb.spawn("tmux", "-u", "-f", "/dev/null", "-S", self.socket, "-D")
        server.wait_until(self.socket.exists, "tmux listens")
        self.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c",
                  '"$0" top --interval 300ms; echo "exit $?"; stty -a; exec cat', lb.binary)

    def tmux(self, *words):
        return self.lb.run("tmux", "-u", "-S", self.socket, *words).stdout

    def shows(self, pattern):
        """Waits for the pattern, and returns the screen."""
        def look():
            self.screen = self.tmux("capture-pane", "-p")
            return re.search(pattern, self.screen, re.M)
        try:
            wait_until(look, pattern)
        finally:
            print(self.screen)
        return self.screen

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, width, height):
        self.tmux("resize-window", "-x", width, "-y", height)


def test_a_busy_site_wide_and_narrow(site):
    lb = site.balancer
    cluster = start_cluster([site.host("redis", site.inside)], 1)

    def config(weights):
        made = site.config(weights=weights, health={"http": "/healthz", "interval": "100ms"})
        made["pools"][0]["backends"][0]["name"] = "\x1b[2J網站"
        made["pools"].append({"name": "cache", "redis_cluster": [cluster.nodes[0].address]})
        made["services"] += [
            {"name": "tenants", "listen": f"{VIP4}:10000", "pool": "cache", "steer": "slot",
             "allow": [site.inside.net4]},
            {"name": "closed", "listen": f"{VIP4}:53", "protocol": "udp", "pool": "web",
             "allow": ["192.0.2.0/24"]}]
        return made

    lb.start(config([1, 1, 1]))
    with site.client.connect(VIP4, 10000 + cluster.slot("centre")) as redis:
        redis.sendall(b"*2\r\n$3\r\nGET\r\n$10\r\n{centre}:1\r\n")
        redis.recv(100)
    with site.client.connect(VIP4, 53, socket.SOCK_DGRAM) as refused:
        refused.send(b"x")
    lb.apply(config([1, 2, 1]), "--percent", "40")
    site.backends[2].set_healthy(False)
    first, second, third = (backend.ip4 for backend in site.backends)

    terminal = Terminal(lb, 140, 32)
    with Load(site.client, VIP4, 10):
        terminal.shows(rf"^{third} +down +25.0% +0.0% .*503")
        screen = terminal.shows(rf"^{second} +up +50.0% +[\d.]+% +[\d.]+% +[1-9].*█")
        assert re.search(r"^www +web +nat/flow +[1-9]", screen, re.M)
        assert re.search(r"^not_allowed +0 +1 +the source", screen, re.M)
        assert re.search(r"100.0% +\{centre\}", screen)
        assert "Migrating: at 40%" in screen and r"\x1b[2J網站" in screen

        terminal.resize(80, 32)
        terminal.shows(r"^backend +state +weight +ring +traffic +pkt/s +bit/s .*against weight$")
        terminal.resize(40, 32)
        screen = terminal.shows(r"^backend +state +weight +traffic +pkt/s$")
        assert re.search(rf"^{first} +up +25.0% +\S+ +\S+$", screen, re.M)
        for size in (1, 1), (7, 3), (100, 32):
            terminal.resize(*size)
        terminal.shows("against weight")

    lb.stop()
    terminal.shows("WARNING: no controller is running")
    terminal.press("q")
    assert re.search(r" icanon .* echo ", terminal.shows(r"exit 0[\s\S]*echoke"))


def test_many_rows_scroll_under_their_heading(site):
    config = site.config()
    config["pools"][0]["backends"][:0] = [
        {"address": f"{site.backends[0].ip4}:{port}", "weight": 0} for port in range(1000, 1300)]
    site.balancer.start(config)
    terminal = Terminal(site.balancer, 80, 24)
    assert ":1299" not in terminal.shows("^1-23 of")
    terminal.press("Down", "Down")
    terminal.shows("^3-25 of")
    terminal.press("NPage")
    assert terminal.shows("^25-47 of").startswith("backend ")
    terminal.press("End")
    terminal.shows(rf"^{site.backends[2].ip4} .*\n\d+-(\d+) of \1 ")
    with Load(site.client, VIP4, 10):
        terminal.press("Home", "s")
        terminal.shows(r"^backend .*\n[\d.]+ +unchecked")
    terminal.press("p")
    terminal.shows("p resume")
    terminal.press("C-c")


def test_off_a_terminal_it_prints_rates(site):
    lb = site.balancer
    lb.start(site.config(protocol="udp", forward="l2"))
    text = lb.ringlb("top", "--interval", "100ms").stdout
    assert text.startswith("Forwarding 0 pkt/s") and "\x1b" not in text

    top = lb.popen(lb.binary, "top", "--json", "--count", "1000", "--interval", "500ms",
                   stderr=subprocess.DEVNULL)
    assert json.loads(top.stdout.readline())["services"][0]["packet_rate"] == 0
    with site.client.open_socket(kind=socket.SOCK_DGRAM) as sender:
        for _ in range(100):
            sender.sendto(b"x" * 72, (VIP4, 80))
    report = next(r for r in map(json.loads, top.stdout) if r["services"][0]["packets"])
    top.kill()
    service, = report["services"]
    # No interval is shorter than it was asked to be.
    assert 0 < service["packet_rate"] <= service["packets"] / 0.5
    assert service["byte_rate"] == pytest.approx(100 * service["packet_rate"])
    assert sorted(b["traffic_share"] for b in report["pools"][0]["backends"]) == [0, 0, 1]
    assert lb.ringlb("top", "--interval", "1ms", check=False).returncode == 2
