"""Hypervisors offer CPUs that could be added later, and per-CPU memory is sized for them all."""

from pathlib import Path

from lab import VIP4
from vm_kernel import only_if


@only_if(Path("/sys/devices/system/cpu/possible").read_text() == "0-239\n")
def test_240_possible_cpus_take_under_64_mib(make_site):
    site = make_site(backends=1, nics={"lb1": ["virtio"]})
    site.balancer.start(site.config())
    assert site.client.get(VIP4) == "web1"
    assert site.balancer.status()["interfaces"][0]["mode"] == "native"
    assert 10 < site.balancer.kernel_memory() / 2**20 <= 64
