"""One controller with both XDP and published rings."""

from lab import VIP4, wait_until
from lab.libringlb import Ring
from lab.load import split


def test_a_publishing_controller_gains_and_loses_a_listener(site):
    balancer, (first, second, third) = site.balancer, site.backends
    both = site.config(health={"tcp": True, "interval": "100ms", "timeout": "10s"})
    both["services"][0]["publish"] = str(path := balancer.directory / "web.ring")
    # This pool's backend is on loopback, where XDP could not send.
    both["pools"].append({"name": "local", "backends": "127.0.0.1:81", "health": "none"})
    both["services"].append({"name": "local", "pool": "local", "publish": f"{path}.local"})
    only_files = {"pools": both["pools"], "services": [
        {key: service[key] for key in ("name", "pool", "publish")} for service in both["services"]]}

    def serving():
        ring.refresh()
        return {address for address, backend in ring.backends.items() if backend.share}

    balancer.start(only_files)
    ring = Ring.open(path)
    assert len(serving()) == 3 and balancer.kernel_memory() == 0

    balancer.apply(both)
    balancer.ringlb("backend", "drain", "web", first.ip4)
    second.stop()
    wait_until(lambda: serving() == {third.ip4}, "the ring to fail over")
    balancer.kill()
    balancer.start()
    assert serving() == {third.ip4} and split(site.client, VIP4, 10) == {"web3": 10}
    assert balancer.status()["problems"] == []

    balancer.apply(only_files)
    assert "xdp" not in balancer.ip("link show eth0")
    second.start()
    wait_until(lambda: serving() == {second.ip4, third.ip4}, "the backend to return")
