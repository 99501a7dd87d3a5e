"""`doctor` on a lab that is broken in each way, and mended by the command that it gives."""

import json
import os

import pytest

from lab import VIP4, VIP6, Backend
from lab.caches import start_cluster


def examine(balancer, config=None, through=()):
    path = [] if config is None else [balancer.write_config(config, "examined.yaml")]
    result = balancer.run(*through, balancer.binary, "doctor", "--json", *path, check=False)
    report = json.loads(result.stdout)
    assert result.returncode == min(report["faults"], 1)
    assert all(finding["fix"] for finding in report["findings"] if finding["level"] != "ok")
    return report["findings"]


def of_level(findings, level="fault", check=None):
    return [finding for finding in findings
            if finding["level"] == level and check in (None, finding["check"])]


def follow(site, finding):
    """Runs its command where it says to."""
    [host] = [host for host in site.backends if finding["run_on"] in (host.ip4, host.ip6)] or [
        site.balancer]
    host.run("sh", "-ec", finding["command"],
             env={"PATH": f"{site.balancer.binary.parent}:{os.environ['PATH']}"})


def cure(site, config, check, words, level="fault"):
    [finding] = of_level(examine(site.balancer, config), level, check)
    assert words in finding["message"]
    follow(site, finding)
    after = examine(site.balancer, config)
    assert of_level(after) == of_level(after, level, check) == []


def host_state(balancer):
    """Leaves out the empty folder that libxdp makes for its lock whenever it loads a program."""
    shown = balancer.run("sh", "-c", "ip -d link; ip address; ip -4 route show table all; "
                         "tc qdisc; ethtool -k eth0; sysctl net.ipv4; "
                         "find /sys/fs/bpf ! -path /sys/fs/bpf/xdp").stdout
    return shown, {path: path.read_bytes() for path in balancer.state_dir.rglob("*")
                   if path.is_file()}


@pytest.mark.parametrize("forward, family", [("nat", 4), ("l2", 4), ("ipip", 6), ("gue", 4)])
def test_a_sound_lab_before_beside_and_after_a_controller(make_site, forward, family):
    site = make_site(mtu=1600)
    balancer, config = site.balancer, site.config(forward=forward, family=family, health={})
    if forward != "nat":
        site.receive()

    def is_sound(config=None):
        before = host_state(balancer)
        findings = examine(balancer, config)
        assert findings == of_level(findings, "ok") and host_state(balancer) == before
        assert "3 backends passed" in findings[-1]["message"]

    is_sound(config)
    balancer.start(config)
    is_sound()
    balancer.kill()
    is_sound()


@pytest.mark.parametrize("chain", ["policy drop;", "tcp dport 80 drop;"])
def test_the_firewall_and_the_hosts_own_connections_bypass_the_service(make_site, chain):
    site = make_site(backends=1)
    lb, config = site.balancer, site.config()
    lb.start(config)
    said = {finding["check"]: finding["message"] for finding in of_level(examine(lb), "ok")}
    assert "bypass this host's firewall" in said["firewall"] and "own connections" in said["host"]
    lb.run("nft", "-f", "-", input="table inet wall { chain in { "
           f"type filter hook input priority 0; {chain} }}; }}")
    assert site.client.get(VIP4) == "web1" and not lb.accepts(VIP4, 80)
    [warning] = of_level(examine(lb), "warning", "firewall")
    assert 'service "www" is open' in warning["message"]
    assert of_level(examine(lb, site.config(allow=[site.inside.net4])), "warning", "firewall") == []


def test_a_bad_or_missing_config(site):
    assert "ringlb doctor CONFIG" in of_level(examine(site.balancer))[0]["fix"]
    result = site.balancer.ringlb("doctor", site.balancer.write_config("interfaces: [eth0\n"),
                                  check=False)
    assert result.returncode == 1 and "ringlb.yaml:" in result.stdout


def test_kernel_and_capabilities(site):
    balancer, config = site.balancer, site.config()
    [old] = of_level(examine(balancer, config, ["setarch", "--uname-2.6"]), "warning")
    assert old["check"] == "kernel" and "Linux 2.6" in old["message"]
    for name in ("net_admin", "net_raw", "sys_admin"):
        [lack] = of_level(examine(balancer, config, ["setpriv", f"--bounding-set=-{name}"]))
        assert f"lacks CAP_{name.upper()}," in lack["message"]
    enough = ["setpriv", "--bounding-set=-all,+net_admin,+net_raw,+sys_admin"]
    assert of_level(examine(balancer, config, enough)) == []
    [refused] = of_level(examine(balancer, config, ["unshare", "--map-root-user"]))
    assert refused["check"] == "kernel" and "does not permit" in refused["message"]


def test_interfaces_that_are_missing_unsuitable_or_down(site):
    config = site.config()
    faults = of_level(examine(site.balancer, config | {"interfaces": ["eth7", "lo", "eth0"]}))
    assert [fault["message"] for fault in faults] == [
        'there is no interface "eth7"', "lo is not an Ethernet interface"]
    site.balancer.ip("link set eth0 down")
    cure(site, config, "interface", "eth0 is down")


def test_a_veth_peer_that_takes_no_frames(site):
    port = site.balancer.links[0].port
    site.fabric.run("ethtool", "-K", port, "gro", "off")
    site.balancer.start(site.config())
    # As in a container, which sees no process of the peer's namespace.
    [blind] = [finding for finding in examine(site.balancer, None, [
        "unshare", "--pid", "--fork", "--mount-proc"]) if finding["check"] == "veth"]
    assert blind["command"] == f"ethtool -K {port} gro on" and blind["run_on"]
    cure(site, None, "veth", f"peer {port} is seen to have GRO on", "warning")
    assert site.client.accepts(VIP4, 80)


def test_a_peer_in_this_namespace_with_an_awkward_name(site):
    site.balancer.run("ip", "link", "add", "near", "up", "type", "veth", "peer", "name", "a;$b'")
    site.balancer.run("ip", "link", "set", "a;$b'", "up")
    cure(site, site.config() | {"interfaces": ["eth0", "near"]}, "veth", "peer a;$b' is",
         "warning")


def test_generic_mode_suits_a_peer_that_merges_packets(make_site):
    site = make_site(offload=True, backends=1)
    findings = examine(site.balancer, site.config() | {"xdp": "generic"})
    assert not of_level(findings, "fault") and not of_level(findings, "warning")


def test_a_driver_without_native_xdp(site):
    balancer = site.balancer
    balancer.ip("address flush dev eth0", "link add br0 up type bridge", "link set eth0 master br0",
                f"address add {balancer.ip4}/24 dev br0")
    config = site.config() | {"interfaces": ["br0"]}
    assert of_level(examine(balancer, config | {"xdp": "native"}), "fault", "driver")
    assert of_level(examine(balancer, config), "warning", "driver")
    assert of_level(examine(balancer, config | {"xdp": "generic"}), "ok", "driver")
    balancer.start(config)
    [slow] = of_level(examine(balancer), "warning", "driver")
    assert "forwarding in generic mode" in slow["message"]


@pytest.mark.parametrize("forward, family, needed", [("ipip", 4, 1520), ("gue", 6, 1568)])
def test_no_room_for_the_tunnel(make_site, forward, family, needed):
    site = make_site(backends=1)
    site.receive()
    config = site.config(forward=forward, family=family)
    [tight] = of_level(examine(site.balancer, config), "warning")
    assert tight["command"] == f"ip link set dev eth0 mtu {needed}"
    follow(site, tight)
    cure(site, config, "mtu", "large packets vanish")
    assert of_level(examine(site.balancer, config), "warning") == []


def test_another_xdp_program(site):
    site.balancer.ringlb("receive", "--interface", "eth0", "--from", site.inside.net4, "192.0.2.9")
    findings = examine(site.balancer, site.config())
    if "xdp_dispatcher" in site.balancer.ip("link show eth0"):
        assert of_level(findings) == []
    else:
        cure(site, site.config(), "interface", '"ringlb_receive"')
    site.balancer.start(site.config())
    [taken] = of_level(examine(site.balancer, site.config(), ["env", "RINGLB_STATE_DIR=/run/two"]))
    assert "another state folder" in taken["message"]


def test_routes_and_next_hops(make_site):
    site = make_site(routed=True, backends=1)
    balancer, far = site.balancer, Backend(site, "far", site.outside)
    far.use_gateway(site.edge.links[1])
    balancer.ip("route del default")
    config = site.config([far])
    [lost] = of_level(examine(balancer, config))
    assert f"no route to {far.ip4}" in lost["message"]
    follow(site, lost | {"command": lost["command"].replace("GATEWAY", site.edge.ip4)})
    assert of_level(examine(balancer, config)) == []

    [off_link] = of_level(examine(balancer, site.config([far], forward="l2")), check="path")
    assert f"behind the router {site.edge.ip4}" in off_link["message"]

    config["pools"][0]["backends"] += ["10.1.0.77", {"address": "10.1.0.78", "weight": 0}]
    findings = examine(balancer, config)
    assert "10.1.0.77 does not answer ARP" in of_level(findings)[0]["message"]
    assert ["10.1.0.78" in idle["message"] for idle in of_level(findings, "warning")] == [True]


def test_backends_behind_an_unlisted_interface(site):
    back = site.switch()
    link = back.plug(site.balancer)
    config = site.config([Backend(site, "behind", back)])
    [unseen] = of_level(examine(site.balancer, config))
    assert unseen["fix"] == "add eth1 to `interfaces`"
    assert of_level(examine(site.balancer, config | {"interfaces": ["eth0", "eth1"]})) == []
    site.fabric.run("ethtool", "-K", link.port, "gro", "off")
    config["services"][0]["forward"] = "l2"
    site.hosts["behind"].receive(VIP4)
    cure(site, config, "veth", "eth1: packets leave through tc", "warning")


@pytest.mark.parametrize("forward, family", [("l2", 4), ("ipip", 4), ("gue", 6)])
def test_backends_that_do_not_receive(make_site, forward, family):
    site = make_site(backends=2)
    config = site.config(forward=forward, family=family, listen=[f"{VIP4}:80", f"[{VIP6}]:80"])
    faults = of_level(examine(site.balancer, config))
    assert [fault["run_on"] for fault in faults] == [web.address(family) for web in site.backends]
    for fault in faults:
        follow(site, fault)
    assert of_level(examine(site.balancer, config)) == []
    site.balancer.start(config)
    assert site.client.accepts(VIP4, 80) and site.client.accepts(VIP6, 80)


def test_servers_that_fail_and_names_that_stay_text(site):
    web1, web2, _ = site.backends
    web1.stop()
    web2.set_healthy(False)
    config = site.config(health={"http": "/healthz"})
    config["pools"][0]["name"] = config["services"][0]["pool"] = "a; `ip link del eth0`"
    stopped, sick = of_level(examine(site.balancer, config))
    assert "refused" in stopped["message"] and "503" in sick["message"]
    assert stopped["command"] is None
    text = site.balancer.ringlb("doctor", site.balancer.write_config(config), check=False).stdout
    assert f'pool "a; `ip link del eth0`": backend {web2.ip4}: HTTP 503' in text
    assert text.endswith("2 faults, 0 warnings.\n")
    [unprobed] = of_level(examine(site.balancer, site.config(protocol="udp")), "warning")
    assert "only UDP" in unprobed["message"]


def test_a_port_that_the_host_uses(site):
    with site.balancer.open_socket() as listener:
        listener.bind((site.balancer.ip4, 80))
        listener.listen()
        assert of_level(examine(site.balancer, site.config(vip=site.balancer.ip4)), check="config")


def test_a_redis_cluster(site):
    config = site.config(steer="node", port=6379, allow=[site.inside.net4])
    config["pools"] = [{"name": "web", "redis_cluster": [f"{site.backends[0].ip4}:7001"]}]
    assert len(of_level(examine(site.balancer, config), check="cluster")) == 1
    start_cluster(site.backends, 3)
    findings = examine(site.balancer, config)
    assert any("3 backends passed" in finding["message"] for finding in findings)
    assert [f"cluster-announce-hostname {VIP4}" in fault["fix"]
            for fault in of_level(findings)] == [True] * 3
