"""`doctor` on devices that only Debian's kernel has."""

import os

from e2e.test_doctor import cure, examine, of_level


def test_vlan_offload_on_a_veth(make_site):
    site = make_site(backends=1)
    site.balancer.ip("link add link eth0 name vlan7 up type vlan id 7")
    cure(site, site.config(), "offloads", "hides tags", level="warning")


def test_lro_and_vlan_offload_on_a_bond(make_site):
    site = make_site(backends=1)
    balancer, config = site.balancer, site.config() | {"interfaces": ["eth0", "bond0"]}
    balancer.ip("link add near type veth peer name far", "link set far up",
                "link add bond0 type bond mode active-backup", "link set near master bond0",
                "link set bond0 up")
    balancer.run("ethtool", "-K", "bond0", "lro", "on")
    cure(site, config, "offloads", "bond0 has LRO on")
    balancer.ip("link add link bond0 name vlan7 up type vlan id 7")
    cure(site, config, "offloads", "bond0 has VLAN offload on", level="warning")
    assert of_level(examine(balancer, config), "warning") == []


def test_a_driver_that_resets_its_link_is_named(make_site):
    site = make_site(backends=1, nics={"lb1": ["virtio", "vmxnet3"]})
    site.switch().plug(site.balancer)
    config = site.config() | {"interfaces": ["eth0", "eth1"]}

    def resets(config):
        return [finding["message"].split(",")[:2] for finding in examine(site.balancer, config)
                if "resets the link" in finding["message"]]

    has_native_xdp = not os.uname().release.startswith("6.1.")
    assert resets(config) == [["eth1: its driver", " vmxnet3"]] * has_native_xdp
    assert resets(config | {"xdp": "generic"}) == []
