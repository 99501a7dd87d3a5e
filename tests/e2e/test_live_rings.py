"""Rings as the kernel holds them: `require`, sharing, memory and size."""

import pytest

from changes_support import column, owners, with_pool, with_second
from lab import VIP4, wait_until
from lab.soak import inner_maps


def ketama(site, points, weights=(10, 10, 10)):
    return with_pool(site.config(weights=weights), ring="ketama", points=points)


def arenas(site):
    """The kernel's count of the bytes of each map of rings, by its ID."""
    return {found["id"]: found["bytes_memlock"] for found in inner_maps(site.balancer)
            if found["name"] == "ringlb_rings"}


def stats(site):
    return site.balancer.json("ring", "stats", site.balancer.config_path, "web")


def test_require_gives_a_service_a_ring_of_its_own(site):
    config = site.config()
    for backend, labels in zip(config["pools"][0]["backends"], (["ssd", "eu"], ["ssd"], ["eu"])):
        backend["labels"] = labels
    config["services"] += [
        {"name": "fast", "listen": "203.0.113.2:80", "pool": "web", "require": ["ssd"]},
        {"name": "both", "listen": "203.0.113.3:80", "pool": "web", "require": ["eu", "ssd"]}]
    site.balancer.start(config)
    assert [set(owners(site, 60, f"203.0.113.{n}")) for n in (1, 2, 3)] == [
        {"web1", "web2", "web3"}, {"web1", "web2"}, {"web1"}]


@pytest.mark.parametrize("ring", ["balanced", "ketama"])
def test_status_has_the_fingerprint_and_shares_of_ring_stats(site, ring):
    site.balancer.start(with_pool(site.config(weights=[1, 10, 100]), ring=ring))
    assert site.balancer.status()["services"][0]["ring_fingerprint"] == stats(site)["fingerprint"]
    assert column(site, "share") == pytest.approx([b["share"] for b in stats(site)["backends"]])


def test_equal_rings_are_kept_once(site):
    config = ketama(site, 30000)
    site.balancer.start(config)
    alone = arenas(site)
    config = with_second(config, config)
    config["services"] += [{"name": f"s{n}", "listen": f"{VIP4}:{n}", "pool": "web"}
                           for n in range(1000, 1100)]
    site.balancer.apply(config)
    assert len(alone) == 1 and arenas(site) == alone
    assert set(owners(site, 60, port=8080)) == {"web1", "web2", "web3"}


def test_a_change_leaves_other_rings_where_they_are(site):
    site.balancer.start(ketama(site, 30000))
    untouched = arenas(site).keys()
    site.balancer.apply(with_second(ketama(site, 30000), ketama(site, 40000)))
    replaced = arenas(site).keys() - untouched
    site.balancer.ringlb("backend", "weight", "api", site.backends[0].ip4, 11)
    wait_until(lambda: not replaced & arenas(site).keys(), "the old ring to be freed")
    assert untouched < arenas(site).keys() and len(replaced) == 1


@pytest.mark.parametrize("backends, points", [
    (1000, 64), (1000, 300), pytest.param(2000, 10000, marks=pytest.mark.long)])
def test_a_ring_takes_five_bytes_a_point_and_steers(make_site, backends, points):
    site = make_site(backends=1)
    site.backends[0].ip("route add local 10.200.0.0/16 dev lo")
    site.balancer.route("10.200.0.0/16", site.backends[0].links[0])
    addresses = [f"10.200.{n // 250}.{n % 250 + 1}" for n in range(backends)]
    site.balancer.start(with_pool(site.config(), ring="ketama", points=points, backends=addresses),
                        timeout=90)
    memory = site.balancer.status()["ring_memory"]
    assert memory["in_arenas"] == sum(arenas(site).values())
    assert 3 * backends * points < memory["bytes"] <= 5 * backends * points + 16384
    for port in range(20000, 20020):
        named = site.balancer.json("which", "tcp", f"{site.client.ip4}:{port}", f"{VIP4}:80")
        connection = site.client.http(VIP4, source=("", port))
        assert connection.get() == "web1"
        assert f"{named['backend']}:80" in site.backends[0].run("ss", "-Htn").stdout
        connection.close()
