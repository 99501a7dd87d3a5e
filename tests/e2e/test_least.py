"""`steer: least` and `max_connections`."""

import heapq
import random
import socket
from collections import Counter

import pytest

from lab import VIP4, Backend, wait_until


def serve(site, backends, **service):
    """One nginx stands for them all, with a port for each."""
    ports = range(8000, 8000 + len(backends))
    server = Backend(site, "web", site.inside, ports=ports)
    config = site.config(**service)
    config["pools"][0]["backends"] = [{"address": f"{server.ip4}:{port}"} | backend
                                      for port, backend in zip(ports, backends)]
    site.balancer.start(config)
    return config


def connect(site, count):
    return [site.client.connect(VIP4, 80) for _ in range(count)]


def close(sock):
    """Returns once both FINs have passed the balancer."""
    sock.shutdown(socket.SHUT_WR)
    assert sock.recv(1) == b""
    sock.close()


def load(site):
    """Open connections, by the backend's place in the pool."""
    return Counter(int(flow["backend"][-2:]) for flow in site.balancer.json("flows")["flows"]
                   if flow["state"] == "established")


@pytest.mark.long
def test_lifetimes_that_vary_a_hundredfold_leave_every_backend_its_share(make_site):
    site, chance, endings, weights = make_site(backends=0), random.Random(1), [], [1, 2] * 10
    serve(site, [{"weight": weight} for weight in weights], steer="least")
    for step in range(10_001):
        while endings and endings[0][0] <= step:
            close(heapq.heappop(endings)[2])
        heapq.heappush(endings, (step + 100 * 100 ** chance.random(), step, *connect(site, 1)))
        if step >= 6000 and step % 2000 == 0:
            found = load(site)
            assert found.total() == len(endings)
            assert max(found[n] / weight for n, weight in enumerate(weights)) <= (
                1.05 * len(endings) / sum(weights))


def test_new_connections_go_where_there_are_fewest(make_site):
    site = make_site(backends=0)
    config = serve(site, [{"weight": 1}, {"weight": 2}, {"weight": 0}], steer="least")
    kept = connect(site, 30)
    assert load(site) == {0: 10, 1: 20}
    config["pools"][0]["backends"][2]["weight"] = 1
    site.balancer.apply(config)
    answer = site.balancer.json("which", "tcp", f"{site.client.ip4}:9", f"{VIP4}:80")
    assert answer["backend"].endswith(":8002") and "fewest" in answer["reason"]
    site.balancer.kill()
    kept += connect(site, 10)
    assert load(site) == {0: 10, 1: 20, 2: 10}
    site.balancer.start()
    site.balancer.ringlb("backend", "drain", "web", config["pools"][0]["backends"][1]["address"])
    kept += connect(site, 10)
    assert load(site) == {0: 15, 1: 20, 2: 15}


@pytest.mark.parametrize("steer", ["flow", "client", "least"])
def test_a_full_backend_is_passed_over_and_a_full_pool_refuses(make_site, steer):
    site = make_site(backends=0)
    serve(site, [{"max_connections": 3}, {"max_connections": 7}], steer=steer)
    kept = connect(site, 10)
    assert load(site) == {0: 3, 1: 7}
    with pytest.raises(ConnectionRefusedError):
        connect(site, 1)
    assert site.balancer.status()["drops"]["backends_full"] == 1
    assert "max_connections" in site.balancer.ringlb(
        "which", "tcp", f"{site.client.ip4}:9", f"{VIP4}:80", check=False).stderr
    wait_until(lambda: site.balancer.ringlb("status").stdout.count(", full") == 2, "status says so")
    for _ in range(30):
        close(kept.pop(0))
        kept += connect(site, 1)
    site.balancer.ringlb("flows", "--kill")
    kept += connect(site, 10)
    assert load(site) == {0: 3, 1: 7} and not site.client.accepts(VIP4, 80)


def test_a_new_limit_counts_open_connections_but_not_those_that_expire(make_site):
    site = make_site(backends=0)
    config = serve(site, [{}])
    kept = connect(site, 5)
    config["pools"][0]["backends"][0]["max_connections"] = 5
    site.balancer.apply(config)

    def has_room():
        return not site.balancer.ringlb("which", "tcp", f"{site.client.ip4}:9", f"{VIP4}:80",
                                        check=False).returncode

    wait_until(lambda: not has_room(), "they are counted")
    config["services"][0]["flow_timeout"] = "1s"
    site.balancer.apply(config)
    for sock in kept:
        sock.send(b"G")
    wait_until(has_room, "they expire")
