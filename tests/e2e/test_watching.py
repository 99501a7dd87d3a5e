"""`flows` and `history`, and what all the commands that watch have in common."""

import json
import re
import socket

import pytest

from lab import VIP4, VIP6, endpoint, wait_until

ODD = 'a"b\\c\n\x1b]0;x\x07\x9b %s é'
SHOWN = r'a"b\c\x0a\x1b]0;x\x07\xc2\x9b %s é'


def open_flows(site, count, vip=VIP4):
    """Each connection's client endpoint, with the backend that answers on it."""
    connections = [site.client.http(vip) for _ in range(count)]
    for connection in connections:
        site.cleanup.callback(connection.close)
    return {endpoint(*c.sock.getsockname()[:2]): (site.hosts[c.get()], c) for c in connections}


def test_nat_flows_are_listed_and_filtered(site):
    lb = site.balancer
    config = site.config()
    six = site.config(family=6, name="six", pool="web6")
    config["pools"].append(six["pools"][0] | {"name": "web6"})
    config["services"] += six["services"]
    lb.start(config)
    assert lb.json("flows") == {"flows": []}
    assert "No flows" in lb.ringlb("flows").stderr
    four, six = open_flows(site, 20), open_flows(site, 5, VIP6)
    lb.kill()

    def listed(*words):
        return {flow["client"]: flow for flow in lb.json("flows", *words)["flows"]}

    flows = listed()
    assert set(flows) == {*four, *six}
    for family, name, opened in (4, "www", four), (6, "six", six):
        for client, (backend, connection) in opened.items():
            address, port = connection.get("/client").split()
            assert flows[client] | {"expires_in": 0} == {
                "table": "nat", "protocol": "tcp", "client": client, "service": name,
                "vip": endpoint(VIP4 if family == 4 else VIP6, 80), "state": "established",
                "backend": backend.address(family), "nat_source": endpoint(address, port),
                "expires_in": 0}
            assert 8000 < flows[client]["expires_in"] <= 8101

    one = next(iter(four))
    backend = four[one][0]
    assert set(listed("--client", one)) == {one}
    assert set(listed("--client", site.client.ip6)) == set(listed("--service", "six")) == set(six)
    assert set(listed("--client", site.inside.net4)) == set(four)
    assert set(listed("--backend", f"{backend.ip4}:80")) == {
        client for client in four if four[client][0] is backend}
    assert not listed("--backend", f"{backend.ip4}:81")
    heading, row = lb.ringlb("flows", "--client", one).stdout.splitlines()
    assert row.split()[:4] == ["tcp", one, f"{VIP4}:80", backend.ip4]
    assert lb.ringlb("flows", "--client", "nobody", check=False).returncode == 2
    assert lb.ringlb("flows", "--service", "nobody", check=False).returncode == 1

    four.pop(one)[1].close()
    wait_until(lambda: all(flow["state"] == "closed" for flow in listed("--client", one).values()),
               "a connection to close")
    by_port = lb.json("which", "tcp", site.client.ip4, f"{VIP4}:80")["flows"]
    assert {(f"{site.client.ip4}:{flow['port']}", flow["backend"]) for flow in by_port} == {
        (client, backend.ip4) for client, (backend, _) in four.items()}


def test_flows_on_moving_arcs_are_listed(site):
    lb = site.balancer
    site.receive()
    lb.start(site.config(backends=site.backends[:1], forward="ipip"))
    old = open_flows(site, 3)
    assert lb.json("flows") == {"flows": []}
    lb.apply(site.config(backends=site.backends[1:], forward="ipip"))
    opened = old | open_flows(site, 5)
    for _, connection in old.values():
        connection.get()
    assert {f["client"]: (f["table"], f["backend"], f["nat_source"])
            for f in lb.json("flows")["flows"]} == {
        client: ("tracked", backend.ip4, None) for client, (backend, _) in opened.items()}


def test_history_has_each_change_and_outlasts_forwarding(site):
    lb = site.balancer
    assert "nothing is saved" in lb.ringlb("history", check=False).stderr
    lb.start(site.config())
    fingerprints = [lb.status()["fingerprint"]]
    for words in ["backend", "weight", "web", site.backends[0].ip4, "5"], ["rollback"]:
        lb.ringlb(*words)
        fingerprints.append(lb.status()["fingerprint"])
    lb.apply(site.config())
    lb.lose_kernel_state()

    history = lb.json("history")["history"]
    assert [(change["cause"].split()[0], change["fingerprint"]) for change in history] == list(
        zip(["start", "backend", "rollback"], fingerprints))
    assert site.backends[0].ip4 in history[1]["summary"]
    for line, change in zip(lb.ringlb("history").stdout.splitlines()[1:], history, strict=True):
        assert re.split("  +", line) == [
            change[key] for key in ("time", "fingerprint", "cause", "summary")]


@pytest.mark.parametrize("controller", [True, False])
def test_odd_names_stay_text(site, controller):
    lb = site.balancer
    config = site.config(name=ODD, pool=ODD, protocol=["tcp", "udp"],
                         health={"http": "/healthz", "interval": "100ms"})
    config["pools"][0]["name"] = config["pools"][0]["backends"][0]["name"] = ODD
    lb.start(config)
    client, = open_flows(site, 1)
    changed = lb.ringlb("backend", "weight", ODD, site.backends[0].ip4, "2").stdout
    site.backends[0].set_healthy(False)
    lb.controller.wait_until(lambda: "503" in lb.logs(), "the failure is logged")
    if not controller:
        lb.stop()
        assert "forwarding goes on" in lb.logs().splitlines()[-1]

    def traced(*words):
        tracer = lb.spawn(lb.binary, "trace", "--count", "1", "--service", ODD, *words)
        tracer.wait_until(lambda: "Tracing" in tracer.output(), "tracing starts")
        with site.client.connect(VIP4, 80, socket.SOCK_DGRAM) as sender:
            sender.send(b"x")
        assert tracer.wait() == 0
        return tracer.output().split("\n")[1]

    which = ["which", "tcp", client, f"{VIP4}:80"]
    portless = ["which", "tcp", site.client.ip4, f"{VIP4}:80"]
    top = ["top", "--interval", "100ms"]
    status = lb.ringlb("status", check=False)
    assert (status.returncode, "health is frozen" in status.stdout) == (not controller,) * 2
    log = lb.controller.output()
    for text in [changed, status.stdout, log, traced(), *(
            lb.ringlb(*words).stdout for words in (["flows"], ["history"], which, portless, top))]:
        assert SHOWN in text
        assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)

    assert lb.status()["services"][0]["name"] == lb.json(*top)["services"][0]["name"] == ODD
    assert json.loads(traced("--json"))["service"] == ODD
    assert lb.json(*which)["service"] == lb.json(*portless)["service"] == ODD
    assert {flow["service"] for flow in lb.json("flows")["flows"]} == {ODD}
    assert ODD in lb.json("history")["history"][-1]["summary"]

    lines = log.splitlines()
    assert all(re.match(r"\d{4}-\S+Z (info|warning|error): ", line) for line in lines)
    assert [sum(word in line for line in lines) for word in ("weight", "503")] == [1, 1]


def test_large_reports_are_fresh_and_hold_up_nothing(site):
    lb = site.balancer
    config = site.config()
    config["pools"].append({"name": "many", "backends": [
        {"address": f"10.1.0.200:{port}"} for port in range(1, 5001)]})
    lb.start(config)
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(lb.state_dir / "control.sock"))
        stalled.sendall(b'{"command": "status", "size": 0}\n')
        stalled.shutdown(socket.SHUT_WR)
        for weight in 2, 3:
            lb.ringlb("backend", "weight", "web", site.backends[0].ip4, weight)
            for asker in [lb.spawn(lb.binary, "status", "--json") for _ in range(8)]:
                assert asker.wait(60) == 0
                web, many = json.loads(asker.output())["pools"]
                assert (web["backends"][0]["weight"], len(many["backends"])) == (weight, 5000)
    assert lb.stop() == 0


@pytest.mark.parametrize("words", [["flows"], ["trace"], ["top"], ["redis", "hot"]])
def test_with_nothing_forwarding_they_say_so(make_site, words):
    result = make_site(backends=0).balancer.ringlb(*words, check=False)
    assert result.returncode == 1 and "nothing is forwarding" in result.stderr
