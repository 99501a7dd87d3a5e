"""`redis hot` against a real cluster."""

import pytest
import redis

from lab import VIP4
from lab.caches import start_cluster


@pytest.mark.parametrize("steer", ["slot", "node"])
def test_hot_slots_are_shown_with_node_share_and_tag(make_site, steer):
    site = make_site(backends=0)
    cluster = start_cluster([site.host(f"redis{n}", site.inside) for n in range(3)], 3, VIP4,
                            node_timeout_ms=60000)
    lb = site.balancer
    lb.start({"interfaces": ["eth0"],
              "pools": [{"name": "cache", "redis_cluster": [cluster.nodes[0].address]}],
              "services": [{"name": "tenants", "listen": f"{VIP4}:10000", "pool": "cache",
                            "steer": steer, "allow": [site.inside.net4]}]})
    assert "no recent request" in lb.ringlb("redis", "hot").stdout
    lb.stop()  # it would halve the counts

    def ask(key, times):
        slot = cluster.nodes[0].call("CLUSTER", "KEYSLOT", key)
        node = cluster.owner(slot)
        with site.client.inside(), redis.Redis(
                VIP4, 10000 + slot if steer == "slot" else node.port, socket_timeout=5) as client:
            for _ in range(times):
                client.get(key)
        return slot, node.address

    # Fewer requests than a tick's limit, so every one is counted.
    asked = [ask(b"{centre}:1", 60), ask(b"plain", 30), ask(b"{\x1b[2J\xff\0}", 10)]

    pool, = lb.json("redis", "hot", "cache")["pools"]
    assert [(s["slot"], s["node"]) for s in pool["slots"]] == asked
    assert [(s["share"], s["tag"]) for s in pool["slots"]] == [
        (0.6, "centre"), (0.3, None), (0.1, r"\x1b[2J\xff\x00")]
    assert {n["address"]: n["requests"] for n in pool["nodes"]} == {
        node.address: sum(s["requests"] for s in pool["slots"] if s["node"] == node.address)
        for node in cluster.nodes}
    assert sum(n["slots"] for n in pool["nodes"]) == 16384

    text = lb.ringlb("redis", "hot", "--count", "2").stdout
    print(text)
    assert "60.00%  tag {centre}" in text and "key plain" in text and "x1b" not in text
    assert "\x1b" not in lb.ringlb("redis", "hot").stdout


def test_a_pool_that_is_not_sampled_is_refused(site):
    site.balancer.start(site.config())
    for words, message in ([], "the config has none"), (["web"], '"web" has none'), (["x"], "web"):
        result = site.balancer.ringlb("redis", "hot", *words, check=False)
        assert result.returncode == 1 and message in result.stderr
