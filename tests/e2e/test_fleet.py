"""Several balancers: behind a BIRD router with ECMP, and as a pair under keepalived."""

import contextlib
import json
import signal

import pytest

from lab import VIP4, VIP6
from lab.fleet import (await_next_hops, floating_address, power_off, start_bird,
                       start_keepalived)
from lab.load import Load, split
from lab.process import wait_until

HEALTH = {"http": "/healthz", "interval": "200ms", "timeout": "3s", "rise": 1, "fall": 2}
ANNOUNCE = {"announce": {"table": 100}}


@pytest.fixture
def make_fleet(make_site):
    """A site whose router knows only the routes that BGP brings."""
    def make(balancers, backends):
        site = make_site(balancers=0, backends=backends, routed=True)
        site.receive()
        start_bird(site, site.edge)
        for _ in range(balancers):
            site.add_balancer()
        return site
    return make


def join(site, config, *balancers):
    for balancer in balancers:
        balancer.start(config)
        start_bird(site, balancer)


def is_ready(balancer, *vip):
    return balancer.ringlb("ready", *vip, check=False).returncode == 0


def test_vips_are_announced_while_they_can_be_served(make_fleet):
    site = make_fleet(balancers=2, backends=2)
    one, two = site.balancers
    config = site.config(forward="gue", health=HEALTH,
                         listen=[f"{VIP4}:80", f"[{VIP6}]:80"]) | ANNOUNCE

    def expect(*balancers):
        for vip in (VIP4, VIP6):
            await_next_hops(site, *balancers, vip=vip)

    join(site, config, one, two)
    expect(one, two)
    for vip in (VIP4, VIP6):
        assert set(split(site.client, vip, 40)) == {"web1", "web2"}

    with Load(site.client, VIP4, 50) as load:
        one.ringlb("out")
        expect(two)
        load.wait_round()
        one.stop()
        one.start()
        assert one.ip("route show table 100") == ""
        one.ringlb("in")
        expect(one, two)
    assert load.failures == []

    for backend in site.backends:
        backend.set_healthy(False)
    expect()
    site.backends[0].set_healthy(True)
    expect(one, two)
    two.kill()
    two.detach()
    expect(one)


def test_a_controller_restart_does_not_flap(make_fleet):
    site = make_fleet(balancers=1, backends=2)
    balancer = site.balancer
    join(site, site.config(forward="ipip", health=HEALTH) | ANNOUNCE, balancer)
    await_next_hops(site, balancer)
    monitors = [host.spawn("ip", "-4", "monitor", "route") for host in (balancer, site.edge)]
    asker = balancer.spawn("sh", "-c", f"while :; do {balancer.binary} ready {VIP4}; done")

    def ask_again():
        asked = len(asker.output())
        wait_until(lambda: len(asker.output()) > asked, "an answer from `ready`")

    for end in (balancer.stop, balancer.kill, balancer.stop):
        end()
        ask_again()
        balancer.start()
        ask_again()
    asker.kill()
    assert set(asker.output().splitlines()) == {f"{VIP4} is ready"}
    assert [monitor.output() for monitor in monitors] == ["", ""]
    balancer.ringlb("out")
    wait_until(lambda: all(VIP4 in monitor.output() for monitor in monitors),
               "the monitors to see a real withdrawal")


def test_fingerprints_are_equal_until_the_balancers_differ(make_site):
    site = make_site(balancers=2)
    one, two = site.balancers
    one.start(site.config() | ANNOUNCE)
    two.start(site.config(site.backends[::-1]) | ANNOUNCE)

    def agree():
        return one.status()["fingerprint"] == two.status()["fingerprint"]

    assert agree()
    target = site.config(weights=[1, 2, 3]) | ANNOUNCE
    for step in (lambda host: host.apply(target, "--percent", 0),
                 lambda host: host.ringlb("migrate", 40),
                 lambda host: host.ringlb("backend", "drain", "web", site.backends[0].ip4)):
        step(one)
        assert not agree()
        step(two)
        assert agree()


def lose_a_balancer_in_mid_migration(site, forward):
    """Returns what broke."""
    web1, web2, web3, web4 = site.backends
    old = site.config([web1, web2, web3], forward=forward, health=HEALTH) | ANNOUNCE
    new = site.config([web1, web2, web4], [1, 2, 3], forward=forward, health=HEALTH) | ANNOUNCE
    one, two, three, four = site.balancers
    join(site, old, one, two, three)
    await_next_hops(site, one, two, three)
    loads = []
    with contextlib.ExitStack() as running:
        def open_more(count):
            loads.append(running.enter_context(Load(site.client, VIP4, count)))
            for load in loads:
                load.wait_round()

        open_more(1000)
        for balancer in (one, two, three):
            balancer.apply(new, "--percent", 0)
        for balancer, percent in ((one, 60), (two, 100), (three, 20)):
            balancer.ringlb("migrate", percent)
            open_more(60)
        assert [load.failures for load in loads] == [[]] * 4

        power_off(one)
        await_next_hops(site, two, three)
        open_more(60)
        four.start(old)
        four.apply(new, "--percent", 0)
        start_bird(site, four)
        await_next_hops(site, two, three, four)
        open_more(60)
        for balancer in (four, three):
            balancer.ringlb("migrate", 100)
            open_more(60)
    assert len({host.status()["fingerprint"] for host in (two, three, four)}) == 1
    # The port of a connection that a backend has reset leads there again, so take unused ones.
    site.client.sysctl({"net.ipv4.ip_local_port_range": "10000 20000"})
    assert set(split(site.client, VIP4, 150)) == {"web1", "web2", "web4"}
    return [failure for load in loads for failure in load.failures]


@pytest.mark.long
def test_the_second_hop_keeps_connections_when_a_balancer_dies_in_mid_migration(make_fleet):
    site = make_fleet(balancers=4, backends=4)
    assert lose_a_balancer_in_mid_migration(site, "gue") == []
    reports = [json.loads(backend.run(site.balancer.binary, "receive", "--status", "--json").stdout)
               for backend in site.backends]
    assert all(report["interfaces"][0]["packets"]["handed_on"]["gue"] for report in reports[:2])


@pytest.mark.long
def test_without_the_second_hop_the_same_events_break_connections(make_fleet):
    broken = lose_a_balancer_in_mid_migration(make_fleet(balancers=4, backends=4), "ipip")
    assert any("a connection to web4: ConnectionResetError" in failure for failure in broken)


def test_ready_answers_for_each_vip_and_says_why_not(site):
    balancer, other = site.balancer, "203.0.113.2"
    web1, web2, _ = site.backends

    def refusal(*vip):
        result = balancer.ringlb("ready", *vip, check=False)
        assert result.returncode == 1
        return result.stdout + result.stderr

    assert "ringlb run" in refusal()
    config = site.config([web1], health=HEALTH)
    config["pools"].append({"name": "other", "health": HEALTH, "backends": [web2.ip4]})
    config["services"].append({"name": "other", "listen": f"{other}:80", "pool": "other"})
    balancer.start(config)
    assert is_ready(balancer) and is_ready(balancer, VIP4)
    assert "no service" in refusal("203.0.113.9")
    assert balancer.ringlb("ready", "www", check=False).returncode == 2

    balancer.controller.signal(signal.SIGSTOP)
    assert is_ready(balancer)
    balancer.controller.signal(signal.SIGCONT)

    web2.set_healthy(False)
    wait_until(lambda: not is_ready(balancer, other), "the other VIP to fail")
    assert is_ready(balancer, VIP4) and "no healthy backend" in refusal()
    assert balancer.json("ready", check=False) == {"ready": False, "vips": [
        {"address": VIP4, "ready": True, "reason": None},
        {"address": other, "ready": False, "reason": "it has no healthy backend"}]}

    balancer.ringlb("out")
    assert "ringlb in" in refusal(VIP4)
    balancer.ringlb("in")
    # A drained backend is all that is healthy.
    balancer.ringlb("backend", "add", "other", web1.ip4)
    assert is_ready(balancer, other)
    balancer.ringlb("backend", "drain", "other", web1.ip4, "--force")
    assert "no healthy backend" in refusal(other)
    balancer.kill()
    assert is_ready(balancer, VIP4)
    balancer.ip("link set eth0 down")
    assert "interface" in refusal(VIP4)


@pytest.mark.long
def test_a_standby_takes_over_under_keepalived(make_site):
    site = make_site(balancers=2, routed=True)
    vip = floating_address(site)
    site.receive(vip)
    for balancer in site.balancers:
        balancer.start(site.config(vip=vip, forward="ipip", health=HEALTH))
    daemons = [start_keepalived(site, balancer) for balancer in site.balancers]

    def holders():
        return [host for host in site.balancers if vip in host.ip("address show dev eth0")]

    def changes():
        return [daemon.output().count("Entering") for daemon in daemons]

    wait_until(lambda: all("BACKUP STATE" in daemon.output() for daemon in daemons)
               and len(holders()) == 1, "an election", 20)
    [active] = holders()
    [standby] = [host for host in site.balancers if host is not active]
    with Load(site.client, vip, 50) as load:
        before = changes()
        active.kill()
        # Longer than the two failed checks that keepalived allows.
        active.run("sleep", 3)
        active.start()
        assert holders() == [active] and changes() == before

        active.ringlb("out")
        wait_until(lambda: holders() == [standby], "the standby to take over")
        load.wait_round()
        log = daemons[site.balancers.index(active)]
        returns = log.output().count("BACKUP STATE")
        active.ringlb("in")
        wait_until(lambda: log.output().count("BACKUP STATE") > returns, "it to stand by")
        assert holders() == [standby]

        power_off(standby)
        wait_until(lambda: active in holders(), "the first to take over again")
    assert load.failures == []


def test_routes_come_back_after_a_flush_and_follow_the_table(site):
    balancer = site.balancer

    def tables():
        routes = json.loads(balancer.run("ip", "-json", "route", "show", "table", "all").stdout)
        return [route["table"] for route in routes if route["dst"] == VIP4]

    balancer.start(site.config() | ANNOUNCE)
    balancer.ip("route flush table 100")
    balancer.apply(site.config(weights=[1, 2, 3]) | ANNOUNCE)
    assert tables() == ["100"]
    balancer.apply(site.config() | {"announce": {"table": 1000}})
    assert tables() == ["1000"]
    balancer.apply(site.config())
    assert tables() == []


@pytest.mark.long
def test_ready_holds_through_a_storm_of_changes(site):
    balancer = site.balancer
    balancer.start(site.config(forward="gue"))
    storm = balancer.spawn("sh", "-ec", f"""for weight in $(seq 200); do
        {balancer.binary} backend weight web {site.backends[0].ip4} $weight >/dev/null; done""")
    answers = set()
    while storm.running:
        result = balancer.ringlb("ready", check=False)
        answers.add(result.stdout + result.stderr)
    assert storm.wait() == 0 and answers == {f"{VIP4} is ready\n"}
