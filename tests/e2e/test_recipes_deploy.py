"""The recipes for a rolling deploy and for containers, as docs/recipes.md has them."""

import os
import re

import pytest

from changes_support import column, owners
from lab import VIP4, Backend, wait_until
from lab.machine import ROOT


def blocks_of(heading):
    section = (ROOT / "docs/recipes.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w*\n(.*?)```", section, re.S)


def deploy(site, healthy, patience):
    """Runs the script, and plays `deploy-to`. Clients keep coming, also while a server is stopped.
    Returns its exit status, and the servers that it reached."""
    lb, reached = site.balancer, []
    script, = blocks_of("A rolling deploy")
    for number, backend in enumerate(site.backends, 11):
        script = script.replace(f"192.0.2.{number}", backend.ip4)
    script = script.replace("--idle 10s", "--idle 1s").replace("1m", patience)
    stand_in = 'deploy_to() { touch "$WORK/$1"; while [ -e "$WORK/$1" ]; do sleep 0.05; done; }\n'
    running = lb.spawn("sh", "-c", stand_in + script.replace("deploy-to", "deploy_to"), env={
        "WORK": str(site.directory), "PATH": f"{lb.binary.parent}:{os.environ['PATH']}"})

    def serve_and_deploy():
        assert site.client.get(VIP4).startswith("web")
        for backend in site.backends:
            if (site.directory / backend.ip4).exists():
                backend.stop()
                assert backend.name not in {site.client.get(VIP4) for _ in range(20)}
                backend.set_healthy(healthy)
                (site.directory / backend.ip4).unlink()
                backend.start()
                reached.append(backend.name)
        return not running.running

    wait_until(serve_and_deploy, "the script to end", 90)
    return running.wait(), reached


@pytest.mark.long
@pytest.mark.parametrize("forward", ["nat", "gue"])
def test_a_rolling_deploy_loses_nothing_and_stops_at_a_broken_release(site, forward):
    site.receive()
    site.balancer.start(site.config(forward=forward, health={"http": "/healthz"}))
    assert deploy(site, True, "1m") == (0, ["web1", "web2", "web3"])
    assert column(site, "health") == ["up"] * 3 and not any(column(site, "drained"))
    assert deploy(site, False, "2s") == (1, ["web1"])
    assert set(owners(site, 40)) == {"web2", "web3"}


DOCKER_RULES = """
table ip docker {
    chain forward { type filter hook forward priority 0; policy drop; }
    chain out {
        type nat hook postrouting priority 100
        ip saddr 172.17.0.0/16 oifname != "docker0" masquerade
    }
}
"""


def test_containers_behind_a_bridge_and_the_balancer_in_one(make_site):
    site = make_site(backends=0, offload=True)
    lb = site.balancer
    config, capabilities = blocks_of("Containers")
    lb.ip("link add docker0 up type bridge", "address add 172.17.0.1/16 dev docker0")
    lb.sysctl({"net.ipv4.ip_forward": 1})
    lb.run("nft", "-f", "-", input=DOCKER_RULES)
    for n in 2, 3:
        web = Backend(site, f"web{n}")
        lb.ip(f"link add veth{n} index {90 + n} up master docker0 type veth "
              f"peer name eth0 netns {site.pid_inside(web.pid)}")
        web.ip(f"address add 172.17.0.{n}/16 dev eth0", "link set eth0 up",
               "route add default via 172.17.0.1")
    kept = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities.split())])

    def start_container():
        """It has no BPF file system, and a read-only /sys."""
        container = lb.spawn("unshare", "--mount", "sh", "-ec",
                             'umount /sys/fs/bpf; mount -o remount,bind,ro /sys; exec "$@"', "-",
                             "setpriv", f"--bounding-set={kept}", lb.binary, "run",
                             lb.write_config(config))
        container.wait_until(lambda: "is forwarding" in container.output(), "it forwards", 30)
        return container

    first = start_container()
    assert set(owners(site, 40)) == {"web2", "web3"}
    connection = site.client.http(VIP4)
    owner = connection.get()
    first.kill()
    assert connection.get() == owner
    start_container()
    assert connection.get() == owner and column(site, "health") == ["up", "up"]
