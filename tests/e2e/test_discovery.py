"""Backends by host name and by SRV, against a real dnsmasq."""

import signal

import pytest

from changes_support import (HTTP, await_log, column, file_of, owners, pool_of, reboot,
                             refusal, with_pool)
from lab import VIP4, wait_until
from lab.dns import DnsServer
from lab.libringlb import Ring
from lab.load import Load
from test_metrics import samples, scrape, with_metrics

SRV = "_http._tcp.web.test"


@pytest.fixture
def dns(site):
    return DnsServer(site, site.inside, site.balancer)


def config_of(site, *backends, **options):
    return with_pool(site.config(**{"health": HTTP, **options}), backends=list(backends))


def ips(hosts):
    return [host.ip4 for host in hosts]


def await_addresses(site, expected):
    wait_until(lambda: sorted(column(site, "address")) == sorted(expected), f"{expected}", 30)


def problems(site):
    return "\n".join(site.balancer.status()["problems"])


def test_each_address_of_a_name_is_a_backend(site, dns):
    lb, (one, two, three) = site.balancer, ips(site.backends)
    dns.serve({"web.test": [one, two]})
    lb.start(with_metrics(config_of(site, "web.test:8080")))
    assert column(site, "dns") == ["web.test:8080"] * 2
    assert "from web.test" in lb.ringlb("status").stdout
    assert lb.json("which", "tcp", "192.0.2.1:9", f"{VIP4}:80")["dns"] == "web.test:8080"
    assert 'dns="web.test:8080"' in scrape(lb)
    written_out = file_of(site, config_of(site, f"{two}:8080", f"{one}:8080"))
    assert lb.json("plan", written_out)["moved"] == 0
    assert lb.json("ring", "diff", lb.config_path, written_out, "web")["moved"] == 0

    with Load(site.client, VIP4, 20) as load:
        dns.serve({"web.test": [three, two, one]})
        await_addresses(site, [f"{ip}:8080" for ip in (one, two, three)])
        assert set(owners(site, 60)) == {"web1", "web2", "web3"}
        dns.serve({"web.test": [three]})
        await_addresses(site, [f"{three}:8080"])
        load.wait_round()
    assert load.failures == [] and set(owners(site, 20)) == {"web3"}
    assert f'DNS: pool "web": add {three}:8080' in lb.logs() and "all backends" not in lb.logs()
    assert "web.test:8080" in lb.ringlb("config").stdout and len(lb.json("history")["history"]) == 1


def test_srv_gives_ports_weights_and_backups(site, dns):
    one, two, three = ips(site.backends)
    hosts = {"a.test": [one], "b.test": [two], "c.test": [three]}
    records = [("a.test", 80, 10, 1), ("b.test", 8080, 10, 3), ("c.test", 80, 20, 0)]
    dns.serve(hosts, {SRV: records})
    site.balancer.start(config_of(site, {"srv": SRV}))
    assert [(b["address"], b["weight"], b["backup"], round(b["share"], 2))
            for b in sorted(pool_of(site)["backends"], key=lambda b: b["address"])] == [
        (f"{one}:80", 1, False, .25), (f"{two}:8080", 3, False, .75), (f"{three}:80", 1, True, 0)]
    assert set(owners(site, 60)) == {"web1", "web2"}

    assert "give one address" in refusal(site, "backend", "drain", "web", SRV)
    assert "can only be drained" in refusal(site, "backend", "remove", "web", two)
    site.balancer.ringlb("backend", "drain", "web", two)
    dns.serve(hosts | {"a.test": [three]}, {SRV: records[:2]})
    await_addresses(site, [f"{two}:8080", f"{three}:80"])
    assert set(owners(site, 30)) == {"web3"}


@pytest.mark.long
def test_the_last_answer_outlasts_failures_and_restarts(site, dns):
    lb, (one, two, three) = site.balancer, ips(site.backends)
    services = {SRV: [("b.test", 80, 0, 1)]}
    dns.serve({"a.test": [one], "b.test": [two]}, services)
    lb.start(with_metrics(config_of(site, "a.test:80", {"srv": SRV})))
    for fail, cause in ((lambda: dns.serve({}), "not found"), (dns.stop, "contact"),
                        (lambda: dns.serve({}).signal(signal.SIGSTOP), "Timeout")):
        fail()
        wait_until(lambda: problems(site).count(cause) == 2, f"the cause, {cause}", 40)
        assert "last answer stays in use" in problems(site)
        assert set(owners(site, 30)) == {"web1", "web2"}
    assert samples(scrape(lb))["ringlb_pool_dns_failing", ("pool", "web")] == 2
    await_log(site, "problem dns_failing")

    reboot(site)
    assert set(owners(site, 30)) == {"web1", "web2"}
    lb.ringlb("backend", "weight", "web", "a.test", 0)
    assert set(owners(site, 30)) == {"web2"}
    dns.serve({"a.test": [one], "b.test": [three]}, services)
    await_addresses(site, [f"{one}:80", f"{three}:80"])
    wait_until(lambda: not problems(site), "the problem to pass", 30)


def test_a_name_is_asked_again_only_when_its_ttl_ends(site, dns):
    """The name in /etc/hosts has no TTL, so its rounds mark the time."""
    hosts = site.directory / "hosts"
    hosts.write_text(f"{site.backends[2].ip4} pinned.test\n")
    site.balancer.run("mount", "--bind", hosts, "/etc/hosts")
    server = dns.serve({"web.test": ips(site.backends[:1])}, {SRV: [("web.test", 8080, 0, 1)]}, 600)
    site.balancer.start(config_of(site, "pinned.test:8080", "web", {"srv": SRV}))
    assert f"{site.backends[2].ip4}:8080" in column(site, "address")
    wait_until(lambda: server.output().count("query[AAAA] pinned.test from") >= 6, "rounds", 30)
    assert [server.output().count(f"query[{kind}] {name} from")
            for kind, name in (("A", "web.test"), ("SRV", SRV))] == [2, 1]


def test_a_name_that_does_not_resolve_wants_force_but_stops_no_start(site, dns):
    lb, (one, two, _) = site.balancer, ips(site.backends)
    dns.serve({})
    lb.start(config_of(site, "late.test"))
    assert "late.test does not resolve" in problems(site)
    assert "late.test does not resolve" in lb.ringlb("doctor", check=False).stdout
    dns.serve({"late.test": [one], "web.test": [two]})
    await_addresses(site, [one])

    typo = file_of(site, config_of(site, "late.test", "wbe.test"))
    assert lb.json("plan", typo)["needs_force"]
    assert "wbe.test does not resolve" in refusal(site, "apply", typo)
    assert "wbe.test" not in problems(site) + (lb.state_dir / "state.json").read_text()
    path = file_of(site, config_of(site, "late.test", "web.test"))
    assert lb.json("plan", path)["moved"] == pytest.approx(0.5, abs=0.05)
    assert lb.json("backend", "add", "web", "web.test")["changed"]
    assert not lb.json("backend", "add", "web", "web.test")["changed"]
    assert set(owners(site, 30)) == {"web1", "web2"}


def test_addresses_that_cannot_work_are_left_out(site, dns):
    one, two, _ = ips(site.backends)
    site.receive()
    dns.serve({"web.test": [one, "127.0.0.1", VIP4, "224.0.0.1"], "b.test": [two]},
              {SRV: [("b.test", 8080, 0, 1)]})
    site.balancer.start(config_of(site, "web.test", one, {"srv": SRV}, forward="ipip"))
    assert column(site, "address") == [one] and site.client.get(VIP4) == "web1"
    for words in "loopback", "would loop", "multicast", "cannot change the port":
        assert words in problems(site)


def test_a_migration_follows_the_names_of_both_sides(site, dns):
    one, two, three = ips(site.backends)
    dns.serve({"blue.test": [one], "green.test": [two]})
    site.balancer.start(config_of(site, "blue.test"))
    site.balancer.apply(config_of(site, "green.test"), "--percent", "50")
    assert set(owners(site, 40)) == {"web1", "web2"}
    dns.serve({"blue.test": [three], "green.test": [two]})
    wait_until(lambda: set(owners(site, 40)) == {"web2", "web3"}, "the old side to move", 30)
    site.balancer.ringlb("rollback")
    assert set(owners(site, 20)) == {"web3"}


def test_a_published_ring_follows_a_long_answer(site, dns):
    """So many records come only over TCP, and their weights would be 3 billion points."""
    hosts = {f"pod{n}.test": [f"10.9.{n // 200}.{n % 200 + 1}"] for n in range(300)}
    hosts["pod0.test"].append("2001:db8:9::1")
    records = [(name, 80, 0, 65535) for name in hosts]
    path = site.directory / "web.ring"
    dns.serve(hosts, {SRV: records})
    site.balancer.spawn(site.balancer.binary, "run", site.balancer.write_config({
        "pools": [{"name": "web", "health": "none", "ring": "ketama", "backends": [{"srv": SRV}]}],
        "services": [{"name": "www", "pool": "web", "publish": str(path)}]}))
    await_log(site, "is publishing")
    assert len(column(site, "address")) == 301 and len(set(column(site, "weight"))) == 1
    dns.serve(hosts, {SRV: records[:1]})
    await_addresses(site, ["10.9.0.1:80", "[2001:db8:9::1]:80"])
    ring = Ring.open(path)
    assert set(ring.owners(map(str, range(100)))) == {"10.9.0.1:80", "[2001:db8:9::1]:80"}
