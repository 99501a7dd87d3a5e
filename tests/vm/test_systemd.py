"""The package, installed by dpkg and run by a real systemd with the units' sandboxes in force."""

import json
import os
from pathlib import Path

import pytest

from lab import VIP4, wait_until
from lab.caches import start_cluster
from lab.load import split
from lab.machine import ringlb_binary
from lab.systemd import Systemd
from vm_kernel import SHARES

ETC = Path("/etc/ringlb")


@pytest.fixture
def site(make_site):
    made = make_site(backends=2)
    package = max(ringlb_binary().parent.glob("ringlb_*.deb"), key=os.path.getmtime)
    if not Path("/usr/bin/ringlb").exists():
        made.client.run("dpkg", "--no-triggers", "--install", package, timeout=60)
    return made


def test_the_controller_and_receive(site):
    first, second = site.backends
    (ETC / "receive-eth0.env").write_text(f"OPTIONS=--from {site.inside.net4} {VIP4}\n")
    on_backend = Systemd(first)
    on_backend.ctl("start", "ringlb-receive@eth0")
    first.ip(f"address del {VIP4}/32 dev lo")
    wait_until(lambda: VIP4 in first.ip("address show"), "the watching unit to put the VIP back")

    config = ETC / "ringlb.yaml"
    config.write_text(json.dumps(site.config([first], forward="ipip", health={"http": "/healthz"})))
    systemd = Systemd(site.balancer)
    systemd.ctl("set-environment", "LIBXDP_SKIP_DISPATCHER=1")
    systemd.ctl("start", "ringlb")
    systemd.ctl("unset-environment", "LIBXDP_SKIP_DISPATCHER")
    assert site.client.get(VIP4) == "web1"

    config.write_text("pools: [")
    assert systemd.run("systemctl", "reload", "ringlb", check=False).returncode != 0
    assert site.client.get(VIP4) == "web1"

    second.receive(VIP4, sources=[site.inside.net4])
    kept = site.client.http(VIP4)
    config.write_text(json.dumps(site.config([second], forward="ipip")))
    systemd.ctl("reload", "ringlb")
    wait_until(lambda: site.client.get(VIP4) == "web2", "the reload")
    assert kept.get() == "web1"

    # Only the flow table keeps this connection, so it shows that the maps outlive the service.
    systemd.ctl("restart", "ringlb")
    assert kept.get() == "web1"
    assert ("xdp_dispatcher" in site.balancer.ip("link show eth0")) == SHARES
    kept.close()
    on_backend.ctl("stop", "ringlb-receive@eth0")
    assert VIP4 not in first.ip("address show")

    config.write_text(json.dumps(site.config([second], port=8080, forward="nat")))
    systemd.ctl("reload", "ringlb")
    wait_until(lambda: site.client.accepts(VIP4, 8080), "the NAT service")
    systemd.ctl("stop", "ringlb")
    assert split(site.client, VIP4, 3, port=8080) == {"web2": 3}

    systemd.run("dpkg", "--no-triggers", "--purge", "--force-all", "ringlb", check=False)
    assert not Path("/usr/bin/ringlb").exists()
    assert "xdp" not in site.balancer.ip("link show eth0")


def test_other_users_can_read_what_the_unit_publishes(site):
    paths = ["/var/lib/ringlb-rings/tier/web.ring", "/run/ringlb/web.ring"]
    (ETC / "ringlb.yaml").write_text(json.dumps({
        "pools": [{"name": "web", "backends": [backend.ip4 for backend in site.backends]}],
        "services": [{"name": path, "pool": "web", "publish": path} for path in paths]}))
    systemd = Systemd(site.balancer)
    systemd.ctl("start", "ringlb")
    systemd.run("ringlb", "backend", "drain", "web", site.backends[0].ip4)
    systemd.ctl("stop", "ringlb")
    systemd.run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "cksum", *paths)


def test_the_gateway_runs_without_privilege(site):
    cluster = start_cluster(site.backends[:1], 1)
    (ETC / "gateway.env").write_text(
        f"OPTIONS=--listen {site.balancer.ip4}:6379 --cluster {cluster.seeds[0]}\n")
    systemd = Systemd(site.balancer)
    systemd.ctl("start", "ringlb-gateway")
    wait_until(lambda: site.client.run("redis-cli", "-h", site.balancer.ip4, "MSET", "a", "1",
                                       "b", "2", check=False).stdout == "OK\n", "the gateway")
    pid = systemd.ctl("show", "--value", "--property=MainPID", "ringlb-gateway")
    status = systemd.run("cat", f"/proc/{pid}/status").stdout
    assert "CapEff:\t0000000000000000" in status and "Uid:\t0\t" not in status
