"""Health checks along each way of forwarding, and what a verdict does to traffic."""

import itertools
import signal

import pytest

from changes_support import (HTTP, QUICK, await_health, await_log, column, file_of, moves, owners,
                             pool_of, with_pool, with_second)
from lab import VIP4, VIP6, VIPS, wait_until
from lab.certificates import Certificate
from lab.load import Load

TCP = {"tcp": True, **QUICK}


@pytest.mark.parametrize("held", [False, True], ids=["routed", "held"])
def test_a_backend_without_the_vip_is_down(site, held):
    if held:
        site.balancer.ip(f"address add {VIP4}/32 dev lo", f"address add {VIP6}/128 dev lo")
    for backend in site.backends[:2]:
        backend.receive(VIP4, VIP6, sources=(site.inside.net4, site.inside.net6))
    cases = [("l2", 4, 4), ("l2", 6, 6)] + [
        (forward, inner, outer) for forward in ("ipip", "gue") for inner in VIPS for outer in VIPS]
    site.balancer.start(site.config(forward="l2"))
    for number, (forward, inner, outer) in enumerate(cases):
        config = site.config(forward=forward, vip=VIPS[inner], family=outer, pool=f"p{number}",
                             health=(TCP, HTTP | {"timeout": "500ms"})[number % 2])
        warnings = site.balancer.apply(with_pool(config, name=f"p{number}")).stdout
        wait_until(lambda: column(site, "health", f"p{number}") == ["up", "up", "down"], forward)
        assert "no answer" in column(site, "error", f"p{number}")[2] and "no traffic" in warnings
        assert {site.client.get(VIPS[inner]) for _ in range(30)} == {"web1", "web2"}
    site.backends[2].receive(VIP4, VIP6, sources=(site.inside.net4, site.inside.net6))
    wait_until(lambda: column(site, "health", f"p{number}") == ["up"] * 3, "the mended backend")


@pytest.mark.parametrize("family", [4, 6])
def test_nat_checks_the_backends_own_address_by_default(site, family):
    site.backends[0].stop()
    config = site.config(family=family)
    del config["pools"][0]["health"]
    site.balancer.start(with_second(config, site.config()))
    assert column(site, "health") == ["down", "up", "up"]
    assert "refused" in column(site, "error")[0] and pool_of(site)["health"] == "tcp"
    assert "Pool api: balanced, unchecked" in site.balancer.ringlb("status").stdout


def test_ports_and_packet_sockets_are_opened_only_for_direct_return(site):
    def listens():
        return [len(site.balancer.run("ss", "-Hn", *options).stdout.splitlines())
                for options in (["-lt", "sport > :32767"], ["-a0"])]
    site.receive()
    site.balancer.start(site.config(health=HTTP))
    ports, packet_sockets = listens()
    assert ports == 0 and column(site, "health") == ["up"] * 3
    site.balancer.apply(with_second(site.config(health=HTTP),
                                    site.config(forward="ipip", health=HTTP)))
    assert listens() == [128, packet_sockets + 2]


def test_https_udp_and_command_checks_in_every_mode(make_site, tmp_path):
    site = make_site(backends=2)
    site.receive()
    root, server = Certificate(tmp_path, "root"), site.backends[0]
    issued = root.issue("middle").issue("www", *(f"host-{n}.example.com" for n in range(200)))
    server.spawn("openssl", "s_server", "-quiet", "-www", "-port", 443, "-key", issued.key,
                 "-cert", issued.cert, "-cert_chain", issued.cert)
    for address in server.ip4, VIP4:
        server.serve_udp(address, 443)
    checks = [{"https": "/", "host": "host-7.example.com", "ca": str(root.cert), "status": 200,
               "body": "Ciphers supported"}, {"udp": True, "send": "ping", "body": "web1 ping"},
              {"command": f'test "$RINGLB_BACKEND" = {server.ip4}:443'}]
    site.balancer.start(site.config())
    for number, (forward, check) in enumerate(
            itertools.product(["nat", "l2", "ipip", "gue"], checks)):
        name, kind = f"p{number}", next(iter(check))
        config = site.config(forward=forward, port=443, pool=name,
                             health=check | {"interval": "100ms", "rise": 1})
        site.balancer.apply(with_pool(config, name=name), "--force")
        wait_until(lambda: column(site, "health", name) == ["up", "down"], f"{kind} by {forward}")
        assert pool_of(site, name)["health"] == kind


def test_an_unreadable_ca_is_refused(site, tmp_path):
    site.balancer.start(site.config())
    (tmp_path / "ca.pem").write_text("not a certificate")
    refused = site.balancer.apply(site.config(health={"https": "/", "ca": f"{tmp_path}/ca.pem"}),
                                  check=False)
    assert refused.returncode == 1 and "ca.pem" in refused.stderr and "PEM" in refused.stderr


def test_dns_and_redis_checks(make_site):
    site = make_site(backends=2)
    site.receive()
    server = site.backends[0]
    server.spawn("dnsmasq", "-d", "-C", "/dev/null", "--no-resolv", "--address=/lab/192.0.2.1")
    server.spawn("redis-server", "--protected-mode", "no", "--save", "", "--dir", server.directory)
    dns = site.config(forward="ipip", protocol="udp", port=53, health={"dns": "a.lab", **QUICK})
    redis = site.config(forward="gue", health={"redis": True, **QUICK})
    site.balancer.start(with_second(dns, redis, "cache", 6379))
    await_health(site, "up", "down")
    wait_until(lambda: column(site, "health", "cache") == ["up", "down"], "Redis to answer")


@pytest.mark.parametrize("forward", ["ipip", pytest.param("nat", marks=pytest.mark.long)])
def test_a_failure_moves_only_that_backends_new_flows(site, forward):
    site.receive()
    site.balancer.start(site.config(forward=forward, health=HTTP))
    before = owners(site)
    with Load(site.client, VIP4, 40) as load:
        site.backends[1].set_healthy(False)
        await_health(site, "up", "down", "up")
        during = owners(site)
        assert "web2" not in during and {old for old, _ in moves(before, during)} == {"web2"}
        assert "last error: HTTP 503" in site.balancer.ringlb("status").stdout
        site.backends[1].set_healthy(True)
        await_health(site, "up", "up", "up")
    assert load.failures == [] and owners(site) == before


def test_a_new_backend_takes_traffic_once_it_has_passed(site):
    site.balancer.start(site.config(site.backends[:1], health=HTTP))
    site.backends[1].set_healthy(False)
    assert "HTTP 503" in site.balancer.apply(site.config(health=HTTP)).stdout
    assert set(owners(site, 100)) == {"web1", "web3"}


def test_turning_checks_on_moves_nothing(site):
    """web1 is slow to give its first answer, and keeps its share meanwhile."""
    site.receive()
    site.balancer.start(site.config(forward="ipip"))
    site.backends[0].nginx.signal(signal.SIGSTOP)
    site.backends[1].set_healthy(False)
    path = file_of(site, site.config(forward="ipip", health=HTTP | {"timeout": "60s"}))
    applying = site.balancer.spawn(site.balancer.binary, "apply", path)
    wait_until(lambda: site.backends[0].run("ss", "-Htn").stdout, "the first probe")
    assert column(site, "share") == pytest.approx([1 / 3] * 3, abs=0.01) and applying.running
    site.backends[0].nginx.signal(signal.SIGCONT)
    assert applying.wait(30) == 0 and column(site, "health") == ["up", "down", "up"]


def test_a_returning_backend_warms_up(site):
    site.balancer.start(with_pool(site.config(health=HTTP), slow_start="1h"))
    assert not any(column(site, "warming"))
    site.backends[0].set_healthy(False)
    await_health(site, "down", "up", "up")
    site.backends[0].set_healthy(True)
    await_health(site, "up", "up", "up")
    shares = column(site, "share")[:1]
    assert column(site, "warming")[0] and shares[0] == pytest.approx(1 / 3 / 16, rel=0.1)
    site.balancer.apply(with_pool(site.config(health=HTTP), slow_start="3s"))
    wait_until(lambda: shares.append(column(site, "share")[0]) or shares[-1] > 0.333, "full share")
    assert shares == sorted(shares)


def test_a_restart_carries_a_slow_start_on(site):
    site.balancer.start(with_pool(site.config(health=HTTP), slow_start="1h"))
    site.backends[0].set_healthy(False)
    await_health(site, "down", "up", "up")
    site.backends[0].set_healthy(True)
    await_health(site, "up", "up", "up")
    before = column(site, "share")
    site.balancer.kill()
    assert column(site, "warming") == [True, None, None]
    site.balancer.start()
    assert column(site, "warming") == [True, None, None] and column(site, "share") == before
    site.balancer.apply(with_pool(site.config(health=HTTP), slow_start="1s"))
    wait_until(lambda: column(site, "share")[0] > 0.333, "its full share")


def test_when_all_are_down_all_are_used_loudly(site):
    site.balancer.start(site.config(health=HTTP))
    before = owners(site, 100)
    for backend in site.backends:
        backend.set_healthy(False)
    await_log(site, "all backends are down")
    assert owners(site, 100) == before
    assert "all backends are down" in site.balancer.status()["problems"][0]
    site.backends[2].set_healthy(True)
    await_log(site, "has a healthy backend again")
    assert set(owners(site, 30)) == {"web3"}


def many_backends(site, count):
    """Addresses that all belong to the first backend."""
    site.backends[0].ip("route add local 10.200.0.0/16 dev lo")
    site.balancer.route("10.200.0.0/16", site.backends[0].links[0])
    return [f"10.200.{n // 250}.{n % 250 + 1}" for n in range(count)]


@pytest.mark.long
def test_a_start_waits_for_probes_that_wait_their_turn(make_site):
    """Sixteen run at once, so these take longer than any one probe could."""
    site = make_site(backends=1)
    check = {"command": "exec sleep 1", "timeout": "2s", "interval": "1h"}
    site.balancer.start(with_pool(site.config(health=check), backends=many_backends(site, 240)),
                        timeout=90)
    assert "pending" not in column(site, "health")


@pytest.mark.long
@pytest.mark.timeout(240)
def test_commands_work_while_ten_thousand_backends_are_checked(make_site):
    site = make_site(backends=1)
    addresses = many_backends(site, 10000)
    site.balancer.start(with_pool(site.config(health={"tcp": True, "fall": 1, "timeout": "3s"}),
                                  backends=addresses), timeout=90)
    assert set(column(site, "health")) == {"up"}
    assert "all backends are down" not in site.balancer.logs()
    site.backends[0].ip("route add local 10.200.0.0/24 dev lo",
                        "route del local 10.200.0.0/16 dev lo")
    site.balancer.ringlb("backend", "drain", "web", addresses[0])
    assert column(site, "drained")[0]
    # Asking for so long a status again and again would take the controller's time from the probes.
    wait_until(lambda: site.balancer.logs().count(" is down: ") >= 9750, "the failures", 120)
    await_health(site, *["up"] * 250, *["down"] * 9750)
    assert site.client.get(VIP4) == "web1"
