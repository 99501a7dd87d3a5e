"""`backup` backends, and `all_down: refuse`."""

import itertools
import socket

import pytest

from changes_support import HTTP, await_health, await_log, column, with_pool
from lab import VIPS, endpoint, wait_until


def answers(site, vip):
    return {site.client.get(vip) for _ in range(20)}


def which(site, family, **how):
    return site.balancer.ringlb("which", "tcp", endpoint(site.client.address(family), 19999),
                                endpoint(VIPS[family], 80), **how)


@pytest.mark.parametrize("forward, family", itertools.product(["nat", "ipip", "gue", "l2"], [4, 6]))
def test_a_backup_takes_over_and_then_all_are_refused(make_site, forward, family):
    site, vip = make_site(backends=2), VIPS[family]
    first, backup = site.backends
    site.receive()
    for backend in site.backends:
        backend.serve_udp(backend.address(family) if forward == "nat" else vip, 80)
    config = site.config(forward=forward, family=family, health=HTTP, protocol=["tcp", "udp"])
    config["pools"][0]["backends"][1]["backup"] = True
    site.balancer.start(with_pool(config, all_down="refuse"))
    await_health(site, "up", "up")
    assert answers(site, vip) == {"web1"} and column(site, "backup") == [False, True]
    kept, datagrams = site.client.http(vip), site.client.connect(vip, 80, socket.SOCK_DGRAM)

    def ask():
        datagrams.send(b"?")
        return datagrams.recv(99)
    assert (kept.get(), ask()) == ("web1", b"web1 ?")

    first.set_healthy(False)
    wait_until(lambda: column(site, "share") == [0, 1], "the backup to take over")
    assert answers(site, vip) == {"web2"} and ask() == b"web2 ?"
    assert "It is a backup" in which(site, family).stdout
    assert "up, backup" in site.balancer.ringlb("status").stdout

    backup.set_healthy(False)
    await_log(site, "all backends are down, so new connections are refused")
    for refused in (lambda: site.client.get(vip), ask):
        with pytest.raises(ConnectionRefusedError):
            refused()
    assert kept.get() == "web1" and "it is refused" in which(site, family, check=False).stderr
    assert site.balancer.status()["drops"]["no_backend"] == 2

    site.balancer.kill()
    site.balancer.start()
    with pytest.raises(ConnectionRefusedError):
        site.client.get(vip)
    first.set_healthy(True)
    wait_until(lambda: column(site, "share") == [1, 0], "the first backend to return")
    assert answers(site, vip) == {"web1"} and (kept.get(), ask()) == ("web1", b"web1 ?")
    kept.close()
    datagrams.close()


def test_the_last_ordinary_backend_can_be_drained_onto_a_backup(make_site):
    site = make_site(backends=2)
    first, backup = site.backends
    site.balancer.start(site.config([first]))
    added = site.balancer.ringlb("backend", "add", "web", backup.ip4, "--backup").stdout
    assert "the backup" in added and answers(site, VIPS[4]) == {"web1"}
    site.balancer.ringlb("backend", "drain", "web", first.ip4)
    assert answers(site, VIPS[4]) == {"web2"}
    assert site.balancer.ringlb("backend", "drain", "web", backup.ip4, check=False).returncode == 1
    site.balancer.ringlb("backend", "enable", "web", first.ip4)
    assert answers(site, VIPS[4]) == {"web1"}
