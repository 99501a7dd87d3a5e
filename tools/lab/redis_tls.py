"""A Redis Cluster that speaks only TLS, and clients for it."""

import dataclasses
import ssl
from collections.abc import Sequence
from typing import Any

from lab.certificates import Certificate
from lab.redis_cluster import Place, RedisCluster, free_port


def tls_cluster(own: Certificate, ca: Certificate, places: Sequence[Place] | int, primaries: int,
                config: Sequence[str] = (), **options: Any) -> RedisCluster:
    """Every node shows `own`, and as by default wants a client certificate from `ca`. A number of
    places means that many on loopback."""
    if isinstance(places, int):
        places = [Place("127.0.0.1", free_port()) for _ in range(places)]
    shared = [f"tls-cert-file {own.cert}", f"tls-key-file {own.key}", f"tls-ca-cert-file {ca.cert}",
              "tls-cluster yes", "tls-replication yes", "port 0", *config]
    return RedisCluster(
        [dataclasses.replace(place, config=[*place.config, f"tls-port {place.port}"])
         for place in places], primaries, shared, **options)


def cluster_options(ca: Certificate, own: Certificate) -> list[str]:
    """For `ringlb gateway` and the `redis` commands."""
    return [f"--cluster-ca={ca.cert}", f"--cluster-cert={own.cert}", f"--cluster-key={own.key}"]


def server_options(own: Certificate) -> list[str]:
    return [f"--tls-cert={own.cert}", f"--tls-key={own.key}"]


def client_context(ca: Certificate, own: Certificate | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca.cert)
    if own:
        context.load_cert_chain(own.cert, own.key)
    return context
