"""What scripts rely on: one JSON object whatever happens, and no progress lines."""

import json
import shlex

from changes_support import file_of, fingerprint
from lab import VIP4
from lab.load import Load


def failure(site, *words, status=1):
    done = site.balancer.ringlb(*words, "--json", check=False)
    report = json.loads(done.stdout)
    assert done.returncode == status and done.stderr.startswith(f"ringlb: {report['error']}\n")
    return report


def test_a_refusal_is_an_object(site):
    assert failure(site, "rollback")["failure"] == "no_controller"
    site.balancer.start(site.config())
    for words, needs_force in ((("apply", file_of(site, site.config(forward="l2"))), True),
                               (("backend", "drain", "web", "10.1.0.99"), False)):
        report = failure(site, *words)
        assert (report["failure"], report["changed"], report["needs_force"]) == (
            "refused", False, needs_force)
    assert failure(site, "migrate", "most", status=2)["failure"] == "usage"
    assert failure(site, "plan", "/no/such.yaml")["failure"] == "failed"


def test_a_wait_that_fails_is_one_object_with_what_was_done(site):
    site.balancer.start(site.config(site.backends[:2]))
    drain = ("backend", "drain", "web", site.backends[0].ip4, "--timeout", "1200ms")
    with Load(site.client, VIP4, 30):
        report = failure(site, *drain)
        assert (report["failure"], report["changed"]) == ("timeout", True)
        on_terminal = site.balancer.run(
            "script", "-qc", shlex.join([str(site.balancer.binary), *drain]), "/dev/null")
        assert f"] {site.backends[0].ip4} has" in on_terminal.stdout
    report = failure(site, "apply", file_of(site, site.config()), "--over", "1s", "--wait",
                     "--guard", "false")
    assert (report["failure"], report["migrating"]) == ("rolled_back", ["web"])


def test_adding_a_backend_twice_changes_nothing(site):
    site.balancer.start(site.config(site.backends[:1]))
    add = ("backend", "add", "web", site.backends[1].ip4)
    whole = (*add, 3, "--name", "b", "--label", "ssd")
    assert site.balancer.json(*whole)["changed"]
    after = fingerprint(site)
    assert not site.balancer.json(*whole)["changed"] and not site.balancer.json(*add)["changed"]
    for other in (1,), ("--name", "c"), ("--label", "hdd"):
        assert "already has" in failure(site, *add, *other)["error"]
    assert fingerprint(site) == after
