"""Redis and memcached on a lab's hosts."""

import socket
import ssl
import struct
from collections.abc import Sequence
from typing import Any

from lab.gateway import Connection
from lab.host import Host
from lab.process import Daemon
from lab.redis_cluster import Place, RedisCluster
from lab.site import VIP4, VIP_PREFIXES, Site, endpoint

FIRST_PORT = 7001
SLOT_ZERO = 10000
MEMCACHED_PORT = 11211


def start_cluster(hosts: Sequence[Host], primaries: int, vip: str | None = None,
                  **options: Any) -> RedisCluster:
    """A node on each host, each on its own port. With a VIP, they are ready for `steer: node`."""
    announce = ["cluster-preferred-endpoint-type hostname", f"cluster-announce-hostname {vip}"]
    places = [Place(host.ip4, FIRST_PORT + number, host.prefix, announce if vip else [])
              for number, host in enumerate(hosts)]
    return hosts[0].lab.cleanup.enter_context(RedisCluster(places, primaries, **options))


def start_memcached(host: Host) -> Daemon:
    daemon = host.spawn("memcached", "--user=root", "--threads=1", f"--udp-port={MEMCACHED_PORT}")
    daemon.wait_until(lambda: host.accepts("::1", MEMCACHED_PORT), "memcached listens")
    return daemon


class CacheSite(Site):
    """Bare hosts for caches, and a client that has a route to the VIPs and to nothing else."""

    def __init__(self, hosts: int = 3) -> None:
        super().__init__(backends=0, routed=True)
        self.caches = [self.host(f"cache{n + 1}", self.inside) for n in range(hosts)]
        self.client.ip("route del default", "route del ::/0")
        for prefix in VIP_PREFIXES:
            self.client.route(prefix, self.edge.links[1])

    def cache_config(self, pool: dict[str, Any], steer: str, port: int,
                     vips: Sequence[str] = (VIP4,)) -> dict[str, Any]:
        """Pool "cache", and a service that is named after its way of steering."""
        service = {"name": steer, "listen": [endpoint(vip, port) for vip in vips], "pool": "cache",
                   "steer": steer, "allow": [self.outside.net4, self.outside.net6]}
        return {"interfaces": ["eth0"], "pools": [{"name": "cache", **pool}], "services": [service]}

    def redis(self, port: int, address: str = VIP4, tls: ssl.SSLContext | None = None,
              host: Host | None = None) -> Connection:
        """A connection from the client or another host. It closes with the lab at the latest."""
        with (host or self.client).inside():
            connection = Connection(port, address, tls)
        self.cleanup.callback(connection.close)
        return connection


class MemcachedClient:
    """Speaks memcached's UDP framing: a request is one datagram, and a reply may be many."""

    FRAME = struct.Struct("!HHHH")

    def __init__(self, host: Host, address: str, port: int = MEMCACHED_PORT) -> None:
        self.socket = host.connect(address, port, socket.SOCK_DGRAM)
        host.lab.cleanup.callback(self.socket.close)
        self.number = 0

    def send(self, request: bytes) -> None:
        self.number = (self.number + 1) % 65536
        self.socket.send(self.FRAME.pack(self.number, 0, 1, 0) + request)

    def __call__(self, request: bytes) -> bytes:
        self.send(request)
        return self.read()

    def read(self) -> bytes:
        pieces: dict[int, bytes] = {}
        while True:
            datagram = self.socket.recv(65535)
            number, sequence, total, _ = self.FRAME.unpack_from(datagram)
            if number != self.number:
                raise ValueError(f"a reply to request {number} came for {self.number}")
            pieces[sequence] = datagram[self.FRAME.size:]
            if len(pieces) == total:
                return b"".join(pieces[n] for n in range(total))

    def set(self, key: bytes, value: bytes) -> bytes:
        return self(b"set %b 0 0 %d\r\n%b\r\n" % (key, len(value), value))

    def get(self, key: bytes) -> bytes | None:
        reply = self(b"get %b\r\n" % key)
        if reply == b"END\r\n":
            return None
        if not reply.startswith(b"VALUE " + key + b" "):
            raise ValueError(f"get {key!r}: {reply!r}")
        return reply.partition(b"\r\n")[2].removesuffix(b"\r\nEND\r\n")
