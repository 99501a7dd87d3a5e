"""Real uploads and downloads through the drivers of emulated NICs, with their default offloads."""

import contextlib
import itertools
import os

import pytest

from lab import Site, endpoint
from vm_kernel import KERNEL

MODES = ["nat", "l2", "ipip", "gue"]
FIRST_NATIVE_KERNEL = {"virtio": (4, 10), "vmxnet3": (6, 6), "e1000e": None}
VIPS = {(mode, family): f"{prefix}{number}" for number, mode in enumerate(MODES, 1)
        for family, prefix in [(4, "203.0.113."), (6, "2001:db8:f::")]}


@pytest.fixture(scope="module", params=FIRST_NATIVE_KERNEL)
def nic(request):
    return request.param


@pytest.fixture(scope="module")
def farm(nic):
    """A balancer and a backend with that NIC, and a service for each mode and family."""
    with Site(backends=1, offload=True, nics={"lb1": [nic], "web1": [nic]}) as site:
        backend = site.backends[0]
        site.receive(*(vip for (mode, _), vip in VIPS.items() if mode != "nat"))
        site.balancer.start({
            "interfaces": ["eth0"],
            "pools": [{"name": f"web{family}", "backends": [backend.address(family)]}
                      for family in (4, 6)],
            "services": [{"name": f"{mode}{family}", "listen": endpoint(vip, 80), "forward": mode,
                          "pool": f"web{family}"} for (mode, family), vip in VIPS.items()]})
        yield site
        print(site.logs())


def test_native_mode_is_used_where_the_driver_has_it(farm, nic):
    native = FIRST_NATIVE_KERNEL[nic] and KERNEL >= FIRST_NATIVE_KERNEL[nic]
    assert farm.balancer.status()["interfaces"][0]["mode"] == ("native" if native else "generic")
    for host in farm.balancer, farm.backends[0]:
        assert ("xdp" if native else "xdpgeneric") in host.ip("link show eth0").split()


@pytest.mark.parametrize("mode,family", itertools.product(MODES, [4, 6]))
def test_an_upload_and_a_download_arrive_whole(farm, mode, family):
    content, name = os.urandom(2_000_000), f"{mode}{family}"
    with contextlib.closing(farm.client.http(VIPS[mode, family])) as connection:
        connection.fetch(f"/files/{name}", "PUT", content)
        assert (farm.backends[0].files / name).read_bytes() == content
        assert connection.fetch(f"/files/{name}") == content
