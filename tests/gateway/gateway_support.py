"""What several of the gateway's test files need."""

import binascii
import contextlib
import itertools
import re

from lab.caches import start_cluster
from lab.gateway import Connection, Error, Gateway
from lab.redis_cluster import wait_until

# No node is given up for being slow, unless a test says so with a later --timeout.
PATIENT = ("--timeout", "15s")


def slot_of(key):
    key = key.encode() if isinstance(key, str) else key
    tag = re.match(rb"[^{]*\{([^}]+)\}", key)
    return binascii.crc_hqx(tag[1] if tag else key, 0) % 16384


def key_on(cluster, node, prefix="key"):
    names = (f"{prefix}{n}" for n in itertools.count())
    return next(name for name in names if cluster.owner(slot_of(name)) is node)


def other_than(cluster, node):
    return next(other for other in cluster.primaries if other is not node)


def is_error(reply, start=""):
    return isinstance(reply, Error) and reply.startswith(start)


def has_command(connection, name):
    return connection("COMMAND", "INFO", name) != [None]


def info_number(node, section, name):
    found = re.search(rf"^{name}[:=](?:calls=)?(\d+)", node.call("INFO", section).decode(), re.M)
    return int(found[1]) if found else 0


def blocked_clients(cluster):
    return sum(info_number(node, "clients", "blocked_clients") for node in cluster.live)


def is_closed(client):
    """Reads what comes next, which should be the end."""
    try:
        return client.file.read(1) == b""
    except ConnectionResetError:
        return True


def wait_for_layout(gateway, cluster):
    """Until the gateway knows which nodes are primaries. Each must own a slot."""
    def known():
        return {name.split('"')[1] for name, slots in gateway.metrics().items()
                if name.startswith("node_slots") and slots}
    owners = {node.address for node in cluster.primaries}
    wait_until(lambda: known() == owners, "the gateway to learn the layout")


def catch_up(cluster):
    """Until each primary's replica has all that is written so far."""
    for node in cluster.primaries:
        written = node.call("ROLE")[1]
        wait_until(lambda: cluster.replica_of(node).call("ROLE")[4] >= written, "replication")


class Remote:
    """Two hosts: `near` has the gateway, and `far` has whatever it reaches over a network."""

    def __init__(self, lab, cleanup):
        switch = lab.switch()
        self.near, self.far = lab.host("near", switch), lab.host("far", switch)
        self.cleanup = cleanup

    def start_cluster(self):
        return start_cluster([self.far] * 3, 3, node_timeout_ms=60000)

    def serve(self, cluster, *options):
        return self.cleanup.enter_context(Gateway(cluster.seeds, *options, prefix=self.near.prefix))

    def dial(self, gateway):
        with self.near.inside():
            return self.cleanup.enter_context(contextlib.closing(gateway.connect()))

    def dial_from_afar(self, port):
        with self.far.inside():
            return self.cleanup.enter_context(contextlib.closing(Connection(port, self.near.ip4)))

    def sockets(self, state):
        """The gateway's connections to the other host that are in that TCP state."""
        return self.near.run("ss", "-Htn", "state", state, "dst", self.far.ip4).stdout.splitlines()

    @contextlib.contextmanager
    def partition(self, node):
        """Drops every packet between the gateway and that node."""
        self.far.run("nft", "-f", "-", input=f"""table ip cut {{
            chain in {{
                type filter hook input priority 0; iifname eth0 tcp dport {node.port} drop
            }}
            chain out {{
                type filter hook output priority 0; oifname eth0 tcp sport {node.port} drop
            }}
        }}""")
        yield
        self.far.run("nft", "delete", "table", "ip", "cut")
