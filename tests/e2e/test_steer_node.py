"""`steer: node`: cluster clients that have no route to the nodes, which announce the VIP."""

import pytest
import redis

from lab import VIP4, endpoint, wait_until
from lab.caches import FIRST_PORT, CacheSite, start_cluster
from lab.redis_cluster import Place

PORT = 6379
KEYS = [f"key{n}" for n in range(30)]


@pytest.fixture(scope="module")
def running():
    with CacheSite() as made:
        made.cluster = start_cluster(made.caches + made.caches[1:] + made.caches[:1], 3, VIP4)
        made.balancer.start(
            made.cache_config({"redis_cluster": made.cluster.seeds[:1]}, "node", PORT))
        yield made


@pytest.fixture
def site(running):
    with running.client.inside():
        yield running
    print(running.logs())


def redis_cli(site, commands):
    output = site.client.run("redis-cli", "-c", "-h", VIP4, input="\n".join(commands)).stdout
    return [line for line in output.splitlines() if not line.startswith("-> Redirected")]


def assert_both_clients_work(site, client, value):
    for key in KEYS:
        assert client.set(key, value)
    assert redis_cli(site, [f"GET {key}" for key in KEYS]) == [value] * len(KEYS)
    assert redis_cli(site, [f"APPEND {key} !" for key in KEYS]) == [str(len(value) + 1)] * len(KEYS)
    assert client.mget_nonatomic(KEYS) == [f"{value}!".encode()] * len(KEYS)


def problems(site):
    return site.balancer.status()["problems"]


def test_each_node_has_its_port_on_the_vip(site):
    with pytest.raises(OSError, match="unreachable"):
        site.client.connect(site.cluster.nodes[0].host, FIRST_PORT)
    for node in site.cluster.nodes:
        assert site.redis(node.port)("CLUSTER", "MYID").decode() == node.id
    status = site.balancer.status()
    assert {b["address"] for b in status["pools"][0]["backends"]} == set(site.cluster.seeds)
    assert status["problems"] == []
    assert len({site.redis(PORT)("CLUSTER", "MYID") for _ in range(100)}) == 6


def test_clients_through_a_failover_and_a_reshard(site):
    cluster = site.cluster
    client = redis.RedisCluster(VIP4, PORT, socket_timeout=5)
    assert_both_clients_work(site, client, "before")
    cluster.failover(cluster.owner(cluster.slot(KEYS[0])))
    assert_both_clients_work(site, client, "failed-over")

    slot = cluster.slot(KEYS[1])
    target = next(node for node in cluster.primaries if node is not cluster.owner(slot))
    source = cluster.begin_move(slot, target)
    cluster.move_keys(source, target, [KEYS[1]])
    assert_both_clients_work(site, client, "asked")
    cluster.finish_move(slot, source, target)
    assert_both_clients_work(site, client, "moved")
    client.close()
    cluster.wait_replicated()


def test_a_killed_primary_leaves_the_listen_port(site):
    dead = site.cluster.owner(site.cluster.slot(KEYS[2]))
    site.cluster.kill(dead)
    wait_until(lambda: all(site.client.accepts(VIP4, PORT) for _ in range(50)), "it is avoided")
    with redis.RedisCluster(VIP4, PORT, socket_timeout=5) as client:
        assert_both_clients_work(site, client, "elected")
    dead.start()
    wait_until(lambda: site.client.accepts(VIP4, dead.port), "it is back")
    site.cluster.wait_replicated()


@pytest.mark.parametrize("setting, wrong, right", [
    ("cluster-announce-hostname", "", VIP4), ("cluster-announce-hostname", "192.0.2.9", VIP4),
    ("cluster-preferred-endpoint-type", "ip", "hostname"),
    ("cluster-preferred-endpoint-type", "unknown-endpoint", "hostname")])
def test_a_missing_setting_is_named(site, setting, wrong, right):
    node = site.cluster.nodes[1]
    node.call("CONFIG", "SET", setting, wrong)
    try:
        problem, = wait_until(lambda: problems(site), "a problem")
        assert f"node {node.address} " in problem and f"`{setting} {right}`; set" in problem
        assert problem in site.balancer.ringlb("status").stdout
    finally:
        node.call("CONFIG", "SET", setting, right)
        wait_until(lambda: not problems(site), "the problem is gone")


def test_a_new_node_gets_its_port_unless_that_is_taken(site):
    host = site.caches[0]
    announce = ["cluster-preferred-endpoint-type hostname", f"cluster-announce-hostname {VIP4}"]
    node = site.cluster.add_node(Place(host.ip4, 7100, host.prefix, announce))
    wait_until(lambda: site.client.accepts(VIP4, node.port), "its port opens")
    site.cluster.move_slot(site.cluster.slot("new"), node)
    assert redis_cli(site, ["SET new 1"]) == ["OK"] and node.call("GET", "new") == b"1"

    host = site.caches[1]
    site.cluster.add_node(Place(host.ip4, 7100, host.prefix, announce))
    wait_until(lambda: any(f"{endpoint(VIP4, 7100)}, which is taken" in problem
                           for problem in problems(site)), "the clash is named")
