"""One cluster and one gateway serve most tests. Those that break things make their own."""

import contextlib

import pytest
from gateway_support import PATIENT, Remote

from lab.gateway import Gateway
from lab.redis_cluster import RedisCluster


@pytest.fixture(scope="package")
def shared_cluster(ringlb):
    with RedisCluster.on_loopback(3, node_timeout_ms=60000) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def shared_gateway(shared_cluster):
    with Gateway(shared_cluster.seeds, "--threads", "2", *PATIENT) as gateway:
        yield gateway


@pytest.fixture
def cluster(shared_cluster):
    for node in shared_cluster.nodes:
        node.call("FLUSHALL")
    return shared_cluster


@pytest.fixture
def gateway(cluster, shared_gateway):
    return shared_gateway


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_gateway(cluster, cleanup):
    """Starts a gateway with options of its own."""
    return lambda *options: cleanup.enter_context(Gateway(cluster.seeds, *PATIENT, *options))


@pytest.fixture
def connect(gateway, cleanup):
    return lambda to=gateway: cleanup.enter_context(contextlib.closing(to.connect()))


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def make_cluster(ringlb, cleanup):
    """A cluster to break. Unless asked to, it never declares a node failed."""
    def make(primaries=3, replicas=0, node_timeout_ms=60000, **options):
        return cleanup.enter_context(RedisCluster.on_loopback(
            primaries, replicas, node_timeout_ms=node_timeout_ms, **options))
    return make


@pytest.fixture
def serve(cleanup):
    """Starts a gateway to any cluster, with only the options given."""
    return lambda cluster, *options, **how: cleanup.enter_context(
        Gateway(cluster.seeds, *options, **how))


@pytest.fixture
def dial(cleanup):
    """Connects to any gateway."""
    return lambda gateway: cleanup.enter_context(contextlib.closing(gateway.connect()))


@pytest.fixture
def remote(ringlb, lab):
    with contextlib.ExitStack() as before_the_lab:
        yield Remote(lab, before_the_lab)
