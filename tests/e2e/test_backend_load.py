"""What `status` knows of each backend's connections, and the drain that goes by its packets."""

import pytest

from collections import Counter

from lab import VIP4, wait_until
from lab.load import Load, split


def by_name(site, key):
    backends = site.balancer.status()["pools"][0]["backends"]
    return Counter({host.name: backend[key] for host, backend in zip(site.backends, backends)})


@pytest.mark.parametrize("forward, offload", [("nat", False), ("ipip", False), ("l2", True)])
def test_connections_are_counted_for_each_backend(make_site, forward, offload):
    site = make_site(backends=2, offload=offload)
    site.receive()
    site.balancer.start(site.config(forward=forward, health="tcp"))
    kept = [site.client.http(VIP4) for _ in range(20)]
    still_open = Counter(connection.get() for connection in kept)
    assert by_name(site, "opened") == still_open
    closed = split(site.client, VIP4, 30)
    assert by_name(site, "opened") == still_open + closed
    wait_until(lambda: by_name(site, "flows") == (still_open if forward == "nat" else Counter()),
               "the open ones are counted")
    wait_until(lambda: split(site.client, VIP4, 20) and all(by_name(site, "open_rate").values()),
               "both get new connections")
    assert "new/s" in site.balancer.ringlb("status").stdout
    wait_until(lambda: not any(by_name(site, "open_rate").values()), "the rates fall")


def test_a_drain_can_end_once_the_backend_is_idle(make_site):
    site = make_site(backends=2)
    site.receive()
    site.balancer.start(site.config(forward="gue", health={"tcp": True, "interval": "100ms"}))
    drain = "backend", "drain", "web", site.backends[0].ip4, "--wait", "--idle"
    with Load(site.client, VIP4, connections=30) as load:
        assert "web1" in load.owners.values()
        busy = site.balancer.ringlb(*drain, "3s", "--timeout", "3500ms", check=False)
        assert busy.returncode == 1 and "it stays drained" in busy.stderr
    assert not load.failures
    assert "idle" in site.balancer.ringlb(*drain, "1s").stdout
    assert site.balancer.ringlb(*drain, "soon", check=False).returncode == 2
