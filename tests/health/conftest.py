import contextlib

import pytest

from lab import Backend, Lab
from prober_support import VIP, Prober


@pytest.fixture(scope="module")
def network():
    """Checksums are left unfinished, as on veth and virtio. Only web1 and web2 hold the VIP."""
    with Lab(offload=True) as lab:
        switch = lab.switch()
        balancer = Backend(lab, "balancer", switch)
        backends = [Backend(lab, f"web{n}", switch) for n in (1, 2, 3)]
        for host in (balancer, *backends[:2]):
            host.sysctl({"net.ipv4.conf.all.arp_ignore": 1, "net.ipv4.conf.all.arp_announce": 2})
            host.ip(f"address add {VIP[4]}/32 dev lo", f"address add {VIP[6]}/128 dev lo")
        yield balancer, backends


@pytest.fixture
def web(network):
    yield network[1]
    for backend in network[1]:
        backend.set_healthy(True)


@pytest.fixture(params=["socket", "raw"])
def prober(network, request):
    """The parameter is the transport of direct paths. Paths through a VIP are always raw."""
    with contextlib.closing(Prober(network[0], raw=request.param == "raw")) as running:
        yield running
