"""The gateway, the controller and `redis tags` follow nodes that move or go by names."""

import json
import socket

import pytest

from lab import VIP4, wait_until
from lab.caches import SLOT_ZERO, CacheSite
from lab.redis_cluster import Place, RedisCluster

PORT, GATEWAY_PORT = 6379, 6380
KEYS = {"b": 3300, "c": 7365, "a": 15495}  # one on each primary, with its slot
BY_HOSTNAME = "cluster-preferred-endpoint-type hostname"


class NamedSite(CacheSite):
    """Its hosts share an /etc/hosts, in which node0 to node2 are the caches. The balancer cannot
    reach the caches' second network."""

    def __init__(self):
        super().__init__()
        self.hosts_file = self.directory / "hosts"
        self.names = {f"node{n}": host.ip4 for n, host in enumerate(self.caches)}
        self.write_names()
        resolv = self.directory / "resolv.conf"
        resolv.write_text("nameserver 127.0.0.1\n")
        for host in self.balancer, *self.caches:
            host.run("sh", "-c", 'mount --bind "$0" /etc/hosts; mount --bind "$1" /etc/resolv.conf',
                     self.hosts_file, resolv)
        self.balancer.ip("route del default")
        self.balancer.route(self.outside.net4, self.edge.links[0])

    def write_names(self):
        self.hosts_file.write_text("".join(f"{ip} {name}\n" for name, ip in self.names.items()))

    def start_cluster(self, *settings, private=False):
        """`{}` in a setting is the node's name. With `private`, nodes meet on the second network.
        """
        bus = self.switch() if private else None
        places = [Place(bus.plug(host).ip4 if bus else host.ip4, PORT, [*host.prefix, "--mount"],
                        ["bind 0.0.0.0", 'bind-source-addr ""',
                         *(setting.format(name) for setting in settings)])
                  for host, name in zip(self.caches, self.names)]
        self.cluster = self.cleanup.enter_context(RedisCluster(places, node_timeout_ms=60000))
        self.ids = [node.id.encode() for node in self.cluster.nodes]

    def follow(self, seed=f"node1:{PORT}"):
        self.balancer.start(self.cache_config({"redis_cluster": [seed]}, "slot", SLOT_ZERO))
        self.gateway = self.balancer.spawn(self.balancer.binary, "gateway", "--cluster", seed,
                                           "--listen", GATEWAY_PORT, "--timeout", "20s")
        self.gateway.wait_until(lambda: "listening" in self.gateway.output(), "the gateway", 20)

    def through_gateway(self):
        return self.redis(GATEWAY_PORT, "127.0.0.1", host=self.balancer)

    def readdress(self, number, new):
        old, self.names[f"node{number}"] = self.names[f"node{number}"], new
        self.caches[number].ip(f"address del {old}/24 dev eth0", f"address add {new}/24 dev eth0")
        self.write_names()

    def followed(self):
        return {b["address"] for b in self.balancer.status()["pools"][0]["backends"] if "role" in b}

    def tagged(self, seed):
        report = self.balancer.json("redis", "tags", "--cluster", seed)
        return {tag["node"] for tag in report["tags"]}

    def assert_all_follow(self, seed=f"node0:{PORT}"):
        """Each of the three uses the addresses that the names have now."""
        addresses = {f"{ip}:{PORT}" for ip in self.names.values()}
        wait_until(lambda: self.followed() == addresses, "the controller to follow", 20)
        assert self.tagged(seed) == addresses
        client = self.through_gateway()
        for (key, slot), node_id in zip(KEYS.items(), self.ids):
            wait_until(lambda: client("SET", key, key) == "OK", "the gateway to follow", 20)
            wait_until(lambda: self.client.accepts(VIP4, SLOT_ZERO + slot), "the slot's port")
            assert self.redis(SLOT_ZERO + slot).pipeline([("CLUSTER", "MYID"), ("GET", key)]) == [
                node_id, key.encode()]


@pytest.fixture
def site():
    with NamedSite() as made:
        yield made
        print(made.logs())


def views_given(node):
    return node.call("INFO", "commandstats").decode().partition("cluster|nodes:calls=")[2] \
        .partition(",")[0]


def test_a_primary_restarts_on_a_new_address_with_its_old_nodes_conf(site):
    site.start_cluster()
    site.follow()
    site.assert_all_follow()
    moved, old = site.cluster.nodes[0], site.caches[0].ip4
    moved.kill()
    site.readdress(0, "10.1.0.100")
    moved.start()
    moved.wait_ready()
    assert f"{old}:{PORT}@16379 myself".encode() in moved.call("CLUSTER", "NODES")
    site.assert_all_follow()

    client, layouts = site.through_gateway(), site.balancer.logs().count("new layout")
    held, asked = site.redis(SLOT_ZERO), int(views_given(moved))

    def stays():
        assert held("PING") == "PONG" and client("GET", "b") == b"b"
        assert f"{old}:{PORT}" not in site.followed()
        return int(views_given(moved)) > asked + 20
    wait_until(stays, "many more views that list the old address")
    assert site.balancer.logs().count("new layout") == layouts


def assert_redirects_are_followed(site):
    cluster, client = site.cluster, site.through_gateway()
    target = cluster.nodes[2]
    source = cluster.begin_move(KEYS["b"], target)
    cluster.move_keys(source, target, ["b"])
    assert client("GET", "b") == b"b"
    cluster.finish_move(KEYS["b"], source, target)
    assert client("APPEND", "b", "!") == 2 and target.call("GET", "b") == b"b!"


@pytest.mark.parametrize("settings, private", [
    (["cluster-announce-ip {}"], False), (["cluster-announce-hostname {}", BY_HOSTNAME], True)],
    ids=["announce-ip", "hostname"])
def test_nodes_are_dialled_by_name(site, settings, private):
    site.start_cluster(*settings, private=private)
    site.follow()
    site.assert_all_follow()
    site.readdress(1, "10.1.0.101")
    site.assert_all_follow()
    assert_redirects_are_followed(site)


def test_redirects_that_name_no_host(site):
    site.start_cluster("cluster-preferred-endpoint-type unknown-endpoint")
    site.follow()
    site.assert_all_follow()
    assert_redirects_are_followed(site)


def test_a_hostname_wins_over_an_ip_except_under_steer_node(site):
    listed = {f"{host.ip4}:{PORT}" for host in site.caches}
    for number, host in enumerate(site.caches):
        site.names[f"node{number}"] = f"10.1.0.{100 + number}"
        host.ip(f"address add 10.1.0.{100 + number}/24 dev eth0")
    site.write_names()
    site.start_cluster("cluster-announce-hostname {}", BY_HOSTNAME)
    site.follow()
    site.assert_all_follow()
    site.balancer.apply(site.cache_config({"redis_cluster": [f"node1:{PORT}"]}, "node", 7000),
                        "--force")
    wait_until(lambda: site.followed() == listed, "the listed addresses")


@pytest.mark.parametrize("hostname", ["node0", pytest.param("unknown-{}", marks=pytest.mark.long),
                                      pytest.param(VIP4, marks=pytest.mark.long)])
def test_a_hostname_that_does_not_lead_to_its_node_is_passed_over(site, hostname):
    site.start_cluster(f"cluster-announce-hostname {hostname}", BY_HOSTNAME)
    site.follow()
    site.assert_all_follow()


def test_a_name_without_an_address_costs_only_its_node(site):
    """The name server never answers, and nothing waits for it."""
    site.start_cluster("cluster-announce-ip {}")
    site.follow()
    site.assert_all_follow()
    with site.balancer.open_socket(kind=socket.SOCK_DGRAM) as name_server:
        name_server.bind(("127.0.0.1", 53))
        site.cluster.nodes[0].call("CONFIG", "SET", "cluster-announce-ip", "unknown")
        assert b"unknown" in name_server.recv(512)
        site.cluster.move_slot(KEYS["c"], site.cluster.nodes[2])
        wait_until(lambda: [b["slots"] for b in site.balancer.status()["pools"][0]["backends"]]
                   == [5461, 5460, 5463], "the controller to move the slot")
        assert site.through_gateway()("MGET", *KEYS) == [b"b", b"c", b"a"]

    wait_until(lambda: all(b" unknown:" in node.call("CLUSTER", "NODES")
                           for node in site.cluster.nodes), "every node to list the name")
    site.balancer.stop()
    for saved in site.balancer.state_dir.glob("cluster-*"):
        saved.unlink()
    site.balancer.start()
    wait_until(lambda: f"node unknown:{PORT} has no address" in json.dumps(site.balancer.status()),
               "the problem")
    assert f"unknown:{PORT}" in site.followed()
    assert site.redis(SLOT_ZERO + KEYS["a"])("GET", "a") == b"a"
    site.names["unknown"] = site.caches[0].ip4
    site.write_names()
    wait_until(lambda: site.client.accepts(VIP4, SLOT_ZERO), "the name to be found")
