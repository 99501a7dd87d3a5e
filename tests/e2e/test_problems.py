"""What is wrong shows in `status`, the log and the metrics, with its fix."""

import signal
import socket

import pytest

from changes_support import HTTP, await_health, await_log, owners
from lab import VIP4, wait_until
from test_faults import fault
from test_metrics import samples, scrape, with_metrics


def kinds_of(site):
    """The fix of each kind of problem, as the alerts see it."""
    labels = [dict(rest) for name, *rest in samples(scrape(site.balancer))
              if name == "ringlb_problem_info"]
    return {one["kind"]: one["fix"] for one in labels}


@pytest.mark.long
def test_lasting_drops_are_a_problem_unless_anyone_can_cause_them(site):
    config = site.config(protocol="udp", port=53, allow=[site.client.ip4])
    site.balancer.start(with_metrics(config))
    site.backends[0].route(VIP4, site.balancer.links[0])
    looping, stranger = (host.open_socket(kind=socket.SOCK_DGRAM)
                         for host in (site.client, site.backends[0]))
    looping.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)

    def problems():
        for sender in looping, stranger:
            sender.sendto(b"query", (VIP4, 53))
        return site.balancer.status()["problems"]

    assert problems() == []
    problem, = wait_until(problems, "the drops to last", 40)
    assert "dropped as ttl_expired" in problem and "routing loop" in problem
    await_log(site, "problem ttl_expired: packets keep being dropped")
    assert site.balancer.status()["drops"]["not_allowed"] > 4
    assert "not_allowed" not in site.balancer.logs()
    wait_until(lambda: problems() and "routing loop" in kinds_of(site)["ttl_expired"], "a metric")
    wait_until(lambda: not site.balancer.status()["problems"], "the problem to pass", 40)
    await_log(site, "problem ttl_expired is over")


def test_a_controller_that_cannot_publish_says_so_and_recovers(site):
    site.balancer.start(with_metrics(site.config(site.backends[:2], health=HTTP)))
    with fault(site, "bpf", "error=ENOMEM", "1+"):
        site.backends[0].set_healthy(False)
        await_log(site, "problem cannot_publish")
        assert any("not taking effect" in line for line in site.balancer.status()["problems"])
        assert "cannot_publish" in kinds_of(site)
    await_log(site, "problem cannot_publish is over")
    await_health(site, "down", "up")
    assert set(owners(site, 20)) == {"web2"} and kinds_of(site) == {}


@pytest.mark.long
def test_status_gives_up_on_a_hung_controller(site):
    site.balancer.start(site.config())
    site.balancer.controller.signal(signal.SIGSTOP)
    report = site.balancer.status()
    assert (report["controller"], report["forwarding"]) == (False, True)
    assert "has not answered" in report["problems"][0] and len(report["pools"][0]["backends"]) == 3
    site.balancer.controller.signal(signal.SIGCONT)
    assert site.balancer.status()["problems"] == []
