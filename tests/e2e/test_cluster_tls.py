"""The controller follows a Redis Cluster that speaks only TLS."""

from changes_support import column, pool_of
from lab import wait_until
from lab.caches import FIRST_PORT, SLOT_ZERO, CacheSite
from lab.certificates import Certificate
from lab.redis_cluster import Place
from lab.redis_tls import client_context, tls_cluster
from lab.site import VIP4


def test_a_pool_with_tls_is_followed_checked_and_steered(ringlb, tmp_path):
    with CacheSite(2) as site:
        ca = Certificate(tmp_path, "ca")
        own = ca.issue("own", VIP4, *(host.ip4 for host in site.caches))
        places = [Place(host.ip4, FIRST_PORT, host.prefix) for host in site.caches]
        cluster = site.cleanup.enter_context(tls_cluster(own, ca, places, 1, node_timeout_ms=60000))
        pool = {"redis_cluster": cluster.seeds[:1], "health": "redis"}
        files = {"ca": str(ca.cert), "cert": str(own.cert), "key": str(own.key)}

        site.balancer.start(site.cache_config(pool, "slot", SLOT_ZERO))
        wait_until(lambda: "`tls: true`" in (pool_of(site, "cache")["cluster"]["error"] or ""),
                   "advice")
        site.balancer.apply(site.cache_config(pool | {"tls": files}, "slot", SLOT_ZERO))
        wait_until(lambda: column(site, "health", "cache") == ["up", "up"], "both to pass")
        port = SLOT_ZERO + cluster.slot("a")
        assert site.redis(port, tls=client_context(ca, own))("SET", "a", "1") == "OK"

        cluster.failover(cluster.nodes[0])
        wait_until(lambda: column(site, "share", "cache") == [0, 1], "the slots to move")
        assert site.redis(port, tls=client_context(ca, own))("GET", "a") == b"1"
