"""The controller's metrics, as promtool and a real Prometheus read them."""

import contextlib
import json
import re
import socket
import subprocess
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

from lab import VIP4, wait_until
from lab.caches import start_cluster
from lab.load import split
from lab.machine import ROOT

PORT = 9464
ODD = 'w"e\\b}\n\x1b[31m é'


def with_metrics(config):
    return config | {"metrics": f"127.0.0.1:{PORT}"}


def scrape(lb, port=PORT):
    with contextlib.closing(lb.http("127.0.0.1", port, timeout=30)) as connection:
        return connection.fetch("/metrics").decode()


def samples(page):
    return {(sample.name, *sorted(sample.labels.items())): sample.value
            for family in text_string_to_metric_families(page) for sample in family.samples}


def leaves(value, path=()):
    """Each number and flag of a report, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from leaves(member, (*path, key))
    elif isinstance(value, list):
        for member in value:
            yield from leaves(member, path)
    elif isinstance(value, (int, float)):
        yield ".".join(path), value


def backend_metrics(group):
    return {f"pools.{group}.{key}": f"backend_{name}" for key, name in {
        "drained": "drained", "share": "share_ratio", "packets": "packets_total",
        "bytes": "bytes_total", "flows": "flows", "opened": "opened_total",
        "open_rate": "open_rate", "max_connections": "max_connections",
        "weight": "weight", "slots": "slots",
        "weight_share": "weight_ratio", "warming": "warming", "backup": "backup"}.items()}


METRIC_OF = backend_metrics("backends") | backend_metrics("leaving") | {
    "forwarding": "forwarding", "out": "out",
    "swaps": "swaps_total", "vips.served": "vip_served",
    "interfaces.dispatcher": "interface_dispatcher", "interfaces.program": "interface_program_id",
    "services.packets": "service_packets_total", "services.bytes": "service_bytes_total",
    "services.proxy_protocol": "service_proxy_protocol",
    "services.reply_packets": "service_reply_packets_total",
    "services.reply_bytes": "service_reply_bytes_total", "services.moving": "service_moving_ratio",
    "services.settles_in": "service_settling_seconds", "services.all_down": "service_all_down",
    **{f"services.{key}": f"service_{key}"
       for key in ("allow_prefixes", "deny_prefixes", "rate_limit")},
    "pools.migration.percent": "pool_migration_ratio",
    "pools.migration.paused": "pool_migration_paused",
    "pools.migration.over": "pool_migration_duration_seconds",
    "pools.migration.remaining": "pool_migration_remaining_seconds",
    "pools.dns_failing": "pool_dns_failing",
    "pools.cluster.reachable": "pool_cluster_reachable",
    "pools.cluster.slots": "pool_cluster_slots",
    "flows.tracked.entries": "flow_table_entries", "flows.nat.entries": "flow_table_entries",
    "flows.tracked.size": "flow_table_capacity", "flows.nat.size": "flow_table_capacity",
    "flows.tracked.bytes": "flow_table_bytes", "flows.nat.bytes": "flow_table_bytes",
    "ring_memory.bytes": "ring_memory_bytes", "ring_memory.in_arenas": "ring_arena_bytes",
    "ring_memory.arenas": "ring_arenas", "drops": "drops_total", "events": "events_total",
}


def differences(status, page):
    """Numbers of the report that the page lacks. An unknown member raises KeyError."""
    unmatched = [(name, value) for (name, *_), value in samples(page).items()]
    missing = []
    for path, value in leaves(status):
        if path == "controller":  # An answer to a scrape implies it.
            continue
        name = "ringlb_" + (METRIC_OF.get(path) or METRIC_OF[path.split(".")[0]])
        value = value / 100 if path.endswith("percent") else value
        match = next((s for s in unmatched if s[0] == name and abs(s[1] - value) < 1e-9), None)
        if match:
            unmatched.remove(match)
        else:
            missing.append((path, value))
    return missing


def test_everything_in_status_is_a_metric(site):
    lb = site.balancer
    cluster = start_cluster([site.host("redis", site.inside)], 1)

    def config(**options):
        health = {"http": "/healthz", "interval": "100ms"}
        made = with_metrics(site.config(health=health, **options))
        made["pools"][0]["backends"][-1]["max_connections"] = 1000
        made["pools"].append({"name": "cache", "redis_cluster": [cluster.nodes[0].address]})
        made["services"].append({"name": "slots", "listen": f"{VIP4}:10000", "pool": "cache",
                                 "steer": "slot", "allow": ["192.0.2.0/24"], "rate_limit": 9})
        return made

    lb.start(config(weights=[1, 2, 3]))
    split(site.client, VIP4, 30)
    assert not site.client.accepts(VIP4, 10000)
    lb.apply(config(backends=site.backends[1:]), "--over", "1h")
    lb.ringlb("migrate", "pause")
    lb.ringlb("backend", "drain", "web", site.backends[1].ip4)
    site.backends[2].set_healthy(False)
    down = ("ringlb_backend_up", ("backend", site.backends[2].ip4), ("pool", "web"))
    wait_until(lambda: samples(scrape(lb))[down] == 0, "the backend is down")
    wait_until(lambda: not differences(lb.status(), scrape(lb)), "the two agree")

    page, status = scrape(lb), lb.status()
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True, timeout=30)
    found = samples(page)
    assert found["ringlb_info", ("fingerprint", status["fingerprint"]),
                 ("version", status["version"])] == 1
    assert found["ringlb_drops_total", ("reason", "not_allowed")] > 0
    assert found["ringlb_backend_leaving", ("backend", site.backends[0].ip4), ("pool", "web")] == 1
    assert found["ringlb_pool_migrating", ("pool", "web")] == 1
    for backend in status["pools"][0]["backends"]:
        assert found["ringlb_backend_packets_total", ("backend", backend["address"]),
                     ("pool", "web")] == backend["packets"]

    families = set(re.findall(r"^# TYPE (\S+)", page, re.M))
    assert families == {name for name, *_ in found} | {"ringlb_problem_info"}
    rules = (ROOT / "docs/examples/alerts.yml").read_text()
    assert set(re.findall(r"ringlb_\w+", rules)) <= families
    manual = (ROOT / "docs/monitoring.md").read_text()
    documented = {prefix + name for prefix, names in re.findall(r"^\| `(ringlb_\w*)…` (.*)", manual,
                                                                re.M)
                  for name in re.findall(r"`…(\w+)`", names)}
    assert documented == families


def test_prometheus_scrapes_odd_names_as_they_are(site):
    lb = site.balancer
    config = with_metrics(site.config(name=ODD, pool=ODD))
    config["pools"][0]["name"] = ODD
    lb.start(config)
    split(site.client, VIP4, 5)
    subprocess.run(["promtool", "check", "metrics"], input=scrape(lb), text=True, check=True)
    settings = lb.write_config({
        "global": {"scrape_interval": "250ms"},
        "rule_files": [str(ROOT / "docs/examples/alerts.yml")],
        "scrape_configs": [{"job_name": "ringlb",
                            "static_configs": [{"targets": [f"127.0.0.1:{PORT}"]}]}]}, "prom.yml")
    prometheus = lb.spawn("prometheus", f"--config.file={settings}",
                          f"--storage.tsdb.path={lb.directory}/tsdb",
                          "--web.listen-address=127.0.0.1:9090")

    def query():
        with contextlib.suppress(Exception):
            answer = lb.get("127.0.0.1", "/api/v1/query?query=" + quote(
                "ringlb_service_packets_total > 0 and on (instance) up == 1"), 9090)
            return json.loads(answer)["data"]["result"]

    result, = prometheus.wait_until(query, "a scrape", 60)
    assert result["metric"]["service"] == ODD
    assert int(result["value"][1]) == lb.status()["services"][0]["packets"]


def test_stalled_scrapers_hold_up_nothing(site):
    lb = site.balancer
    config = with_metrics(site.config())
    config["pools"].append({"name": "many", "backends": [
        {"address": f"10.1.0.200:{port}"} for port in range(1, 2001)]})
    lb.start(config)
    lb.sysctl({"net.ipv4.tcp_wmem": "4096 4096 4096", "net.ipv4.tcp_rmem": "4096 4096 4096"})

    def pages():
        return lb.run("ls", "-l", f"/proc/{site.pid_inside(lb.controller.pid)}/fd",
                      check=False).stdout.count("memfd:snapshot")

    with contextlib.ExitStack() as stack:
        def begin(request):
            connection = stack.enter_context(lb.connect("127.0.0.1", PORT))
            connection.sendall(request)
            return connection

        begin(b"GET /metr")
        for _ in range(20):
            assert begin(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n").recv(12) == b"HTTP/1.1 200"
        assert 0 < pages() <= 16
        for _ in range(40):
            begin(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n").shutdown(socket.SHUT_RDWR)

        lb.ringlb("backend", "weight", "web", site.backends[0].ip4, "7")
        line = f'ringlb_backend_weight{{pool="web",backend="{site.backends[0].ip4}"}} 7\n'
        wait_until(lambda: line in scrape(lb), "a fresh page")
    wait_until(lambda: not pages(), "the pages are freed")
    assert lb.stop() == 0


def test_the_address_follows_the_config(site):
    lb = site.balancer
    lb.start(site.config())
    assert not lb.accepts("127.0.0.1", PORT)
    lb.apply(with_metrics(site.config()))
    assert "ringlb_info" in scrape(lb)
    with lb.connect("127.0.0.1", PORT) as waiting:
        waiting.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        lb.apply(site.config() | {"metrics": "127.0.0.1:9465"})
    assert "ringlb_info" in scrape(lb, 9465)
    assert not lb.accepts("127.0.0.1", PORT)
