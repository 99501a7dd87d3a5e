"""A change is judged by fresh probes, and one that is refused leaves nothing behind.

Regular probes are an hour apart here, so every verdict comes from a change."""

import json

import pytest

from changes_support import (await_log, column, file_of, fingerprint, owners, pool_of,
                             refusal, with_pool, with_second)

SELDOM = {"interval": "1h", "timeout": "5s"}
HEALTHZ, TYPO = SELDOM | {"http": "/healthz"}, SELDOM | {"http": "/files/helthz"}
TCP = SELDOM | {"tcp": True}


@pytest.mark.parametrize("forward", ["nat", "ipip"])
def test_a_mistyped_check_is_refused(site, forward):
    if forward == "ipip":
        site.receive()
    site.balancer.start(site.config(forward=forward, health=HEALTHZ))
    path = file_of(site, site.config(forward=forward, health=TYPO))
    message = refusal(site, "apply", path)
    assert "fails on 3 of its 3 healthy backends" in message and "HTTP 404" in message
    assert column(site, "health") == ["up"] * 3 and column(site, "error") == [None] * 3
    site.balancer.ringlb("apply", path, "--force")
    assert column(site, "health") == ["down"] * 3
    site.balancer.ringlb("rollback")
    assert column(site, "health") == ["up"] * 3


def test_a_mistyped_check_does_not_get_in_by_a_restart(site):
    site.balancer.start(site.config(health=HEALTHZ))
    before = fingerprint(site)
    site.balancer.stop()
    site.balancer.start(site.config(health=TYPO))
    await_log(site, "stays in force: pool \"web\": the new check fails")
    assert fingerprint(site) == before
    site.balancer.stop()
    site.balancer.start(site.config(health=TCP))
    await_log(site, "change `health` from")
    assert pool_of(site)["health"] == "tcp"


def test_any_change_of_check_judges_backends_at_once(site):
    site.backends[0].set_healthy(False)
    site.balancer.start(site.config(health="none"))
    for health, first in ((HEALTHZ, "down"), (TCP, "up"), (HEALTHZ, "down"), ("none", "unchecked")):
        done = site.balancer.apply(site.config(health=health))
        assert column(site, "health")[0] == first
        assert ("HTTP 503" in done.stdout) == ("web1" not in owners(site, 40)) == (first == "down")


def test_enable_wants_a_server_that_runs(site):
    lb, server = site.balancer, site.backends[0]
    lb.start(site.config(health=HEALTHZ))
    lb.ringlb("backend", "drain", "web", server.ip4)
    server.stop()
    enable = ("backend", "enable", "web", server.ip4)
    assert "(connection refused), so it stays drained" in refusal(site, *enable)
    assert lb.json(*enable, "--timeout", "300ms", check=False)["failure"] == "timeout"
    assert "takes no traffic until it is up" in lb.ringlb(*enable, "--force").stdout
    assert "web1" not in owners(site, 40)

    lb.ringlb("backend", "drain", "web", server.ip4)
    waiting = lb.spawn(lb.binary, *enable, "--timeout", "60s")
    server.start()
    assert waiting.wait(60) == 0 and "web1" in owners(site, 40)


@pytest.mark.parametrize("leave, back", [(["remove"], ["add"]), (["weight", 0], ["weight", 1])])
def test_a_backend_that_comes_back_is_probed_again(site, leave, back):
    site.receive()
    site.balancer.start(site.config(forward="l2", health=HEALTHZ))
    site.balancer.ringlb("backend", leave[0], "web", site.backends[2].ip4, *leave[1:])
    site.backends[2].stop()
    done = site.balancer.ringlb("backend", back[0], "web", site.backends[2].ip4, *back[1:])
    assert "connection refused" in done.stdout and set(owners(site, 40)) == {"web1", "web2"}


def test_plans_and_refused_changes_leave_nothing_behind(site):
    lb = site.balancer
    lb.start(site.config(site.backends[:1], health=HEALTHZ))
    site.backends[1].set_healthy(False)

    def remains():
        report = lb.status()
        return (report["pools"], report["problems"], report["interfaces"], lb.json("history"),
                sorted(path.name for path in lb.state_dir.iterdir()),
                lb.run("ss", "-Hltn").stdout)

    before = remains()
    config = site.config(site.backends[1:2], health=HEALTHZ) | {"metrics": "127.0.0.1:9464"}
    path = file_of(site, with_pool(config, slow_start="1h"))
    lb.ringlb("plan", path)
    assert "HTTP 503" in refusal(site, "apply", path)
    assert remains() == before
    lb.ringlb("out")  # Any swap would publish what had been left.
    assert remains()[:3] == before[:3]
    site.backends[1].set_healthy(True)
    lb.ringlb("apply", path)
    assert column(site, "warming") == [None]


def test_pools_whose_names_hash_alike_share_nothing(site):
    """The high halves of their hashes are equal."""
    names, one = ("pool37590", "pool59834"), site.backends[0].ip4
    first = with_pool(site.config(site.backends[:2], pool=names[0]), name=names[0])
    site.balancer.start(with_second(first, site.config(site.backends[:2]), names[1]))
    site.balancer.ringlb("backend", "drain", names[0], one)
    for step in lambda: None, site.balancer.kill, site.balancer.start:
        step()
        assert [column(site, "drained", name) for name in names] == [[True, False], [False, False]]
        assert [set(owners(site, 30, port=port)) for port in (80, 8080)] == [
            {"web2"}, {"web1", "web2"}]


def test_plan_and_history_name_each_setting_and_both_values(site):
    old = site.config(health=HEALTHZ, allow=[f"10.{n}.0.0/16" for n in range(1, 40, 2)])
    site.balancer.start(old)
    new = json.loads(json.dumps(old)) | {"nat": {"flows": 5000}}
    new["pools"][0] |= {"health": HEALTHZ | {"http": "/", "fall": 5}, "points": 100}
    new["pools"][0]["backends"][0]["labels"] = ["ssd"]
    new["services"][0] |= {"steer": "client", "flow_timeout": "1h"}
    new["services"][0]["allow"][-1] = "192.0.2.0/24"
    expected = [
        "change `nat: flows` from 1048576 to 5000",
        'pool "web": change `points` from 64 to 100',
        'pool "web": change `health: http` from /healthz to "/"',
        'pool "web": change `health: fall` from 3 to 5',
        f'pool "web": for {site.backends[0].ip4}, change `labels` from none to [ssd]',
        'service "www": change `steer` from flow to client',
        'service "www": change `flow_timeout` from the default to 1h',
        'service "www": change `allow` from 20 to 20 items, adding 192.0.2.0/24, '
        'removing 10.39.0.0/16']
    assert site.balancer.json("plan", file_of(site, new))["changes"] == expected
    site.balancer.apply(new)
    assert site.balancer.json("history")["history"][-1]["changes"] == expected
    history = site.balancer.ringlb("history").stdout
    assert all(history.count(line) == 1 for line in expected)
