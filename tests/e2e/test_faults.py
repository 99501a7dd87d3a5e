"""A change that fails, or whose controller dies, leaves one whole config in force."""

import contextlib
import itertools
import json
import resource
import subprocess
from pathlib import Path

import pytest

from changes_support import (column, file_of, fingerprint, owners, reboot, refusal, with_pool,
                             with_second)
from lab import VIP4, wait_until
from lab.load import Load


@contextlib.contextmanager
def fault(site, call, effect, nth):
    """The controller's nth such system call has that effect. Yields the file that logs them."""
    pid, log = site.balancer.controller.pid, site.directory / "calls"
    with subprocess.Popen(["strace", "-o", log, "-p", str(pid), "-e", f"trace={call}", "-e",
                           f"inject={call}:{effect}:when={nth}"], stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        try:
            yield log
        finally:
            tracer.terminate()


def large(site, backend):
    """A config that needs a new arena for its ring, and a NAT table."""
    config = with_pool(site.config([backend], forward="ipip"), ring="ketama", points=60000)
    config["pools"][0]["backends"] = [{"address": backend.ip4, "weight": 5},
                                      {"address": backend.ip6, "weight": 5}]
    return with_second(config, site.config([backend]))


@pytest.fixture
def load(site):
    site.receive()
    site.balancer.start(site.config(site.backends[:1], forward="ipip"))
    with Load(site.client, VIP4, 20) as running:
        yield running
    assert running.failures == []


@pytest.mark.parametrize("call, error", [("bpf", "ENOMEM"), ("mmap", "ENOMEM"), ("fsync", "EIO"),
                                         ("rename", "ENOSPC")])
@pytest.mark.long
def test_each_failing_system_call_leaves_a_whole_config(site, load, call, error):
    old, path, refusals = fingerprint(site), file_of(site, large(site, site.backends[1])), 0
    for nth in itertools.count(1):
        with fault(site, call, f"error={error}", nth) as log:
            done = site.balancer.ringlb("apply", path, check=False)
        assert set(owners(site, 10)) == {"web1" if done.returncode else "web2"}, done.stderr
        if "INJECTED" not in log.read_text() or nth == 8:
            break
        refusals += done.returncode
        site.balancer.kill()
        site.balancer.start()
        assert (fingerprint(site) == old) == bool(done.returncode)
        if not done.returncode:
            site.balancer.ringlb("rollback")
    assert refusals


@pytest.mark.parametrize("call", ["bpf", "fsync", "rename", "writev"])
@pytest.mark.long
def test_a_kill_at_each_step_of_a_change(site, load, call):
    path = file_of(site, large(site, site.backends[1]))
    for nth in itertools.count(1):
        with fault(site, call, "signal=KILL", nth):
            if not site.balancer.ringlb("apply", path, check=False).returncode:
                break
        assert set(owners(site, 10)) in ({"web1"}, {"web2"})
        site.balancer.controller.wait()
        site.balancer.start()
        if set(owners(site, 10)) == {"web2"}:
            site.balancer.ringlb("rollback")
        assert column(site, "address") == ["10.1.0.3"] and set(owners(site, 10)) == {"web1"}
    assert nth > 1


def test_a_ring_that_memory_cannot_hold_is_refused(site, load):
    pid = site.balancer.controller.pid
    used = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    resource.prlimit(pid, resource.RLIMIT_AS, (used + (40 << 20), resource.RLIM_INFINITY))
    config = with_pool(site.config(weights=[100] * 3, forward="ipip"), ring="ketama", points=60000)
    assert "out of memory" in refusal(site, "apply", file_of(site, config))
    site.balancer.apply(site.config(site.backends[1:2], forward="ipip"))
    assert site.client.get(VIP4) == "web2"


def test_a_full_disk_refuses_changes_but_not_a_restart(site):
    balancer = site.balancer
    balancer.state_dir.mkdir()
    balancer.run("mount", "-t", "tmpfs", "-o", "size=256k,mode=700", "state", balancer.state_dir)
    balancer.start(site.config(site.backends[:1]))
    filler = balancer.path(balancer.state_dir / "filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(1 << 20))
    assert "No space left" in refusal(site, "apply", file_of(site, site.config()))
    reboot(site)
    assert set(owners(site, 30)) == {"web1"}
    filler.unlink()
    balancer.apply(site.config())
    wait_until(lambda: len(list(filler.parent.iterdir())) == 4, "two configs, a state and a socket")


def test_damaged_state_is_named_and_loses_nothing_that_runs(site, load):
    site.balancer.apply(site.config(site.backends[1:2], forward="ipip"))
    site.balancer.kill()
    state = site.balancer.state_dir / "state.json"
    saved = json.loads(state.read_text())
    config = state.with_name(f"config-{saved['revisions'][-1]['file']}.yaml")
    for path, text, words in ((state, "", "damaged"), (state, state.read_text()[:200], "damaged"),
                              (state, json.dumps(saved | {"drains": [7]}), "damaged"),
                              (state, json.dumps(saved | {"format": 99}), "newer ringlb"),
                              (config, config.read_text().replace(".4", ".5"), "damaged")):
        whole = path.read_text()
        path.write_text(text)
        done = site.balancer.ringlb("run", site.balancer.config_path, check=False)
        assert done.returncode == 1 and words in done.stderr and path.name in done.stderr
        assert path.read_text() == text and set(owners(site, 10)) == {"web2"}
        path.write_text(whole)
    state.unlink()
    site.balancer.start()
    assert set(owners(site, 10)) == {"web1"}


def test_the_program_returns_to_its_interface(site):
    site.balancer.start(site.config(site.backends[:1]))
    site.balancer.ip("link set eth0 xdp off")
    wait_until(lambda: site.client.accepts(VIP4, 80), "forwarding to resume")
    assert "no longer has the program" in site.balancer.logs()
    site.balancer.ip("link del eth0")
    wait_until(lambda: not site.balancer.status()["forwarding"], "status to say so")
    assert site.balancer.ringlb("status", check=False).returncode == 1


def test_a_change_waits_for_a_backend_that_never_answers(site):
    """Sweeps go on meanwhile, and other reports are answered."""
    site.balancer.start(site.config(site.backends[:1], health="tcp"))
    adding = site.balancer.spawn(site.balancer.binary, "backend", "add", "web", "10.1.0.99")
    wait_until(lambda: fingerprint(site) and not adding.running, "the change")
    assert adding.wait() == 0 and "takes no traffic" in adding.output()
    assert set(owners(site, 20)) == {"web1"}
