"""`make demo`, `make lab` and `make bench-packets`, as a user runs them."""

import os
import re
import signal
import subprocess
import sys

import pytest

from lab.machine import ROOT


@pytest.fixture
def start(ringlb, tmp_path_factory):
    """Starts Python on the tools, and checks afterwards that no lab's folder remains."""
    scratch = tmp_path_factory.mktemp("t")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tools"), "TMPDIR": str(scratch)}
    yield lambda *arguments: subprocess.Popen(
        [sys.executable, "-u", *arguments], env=environment, cwd=ROOT, text=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
    assert list(scratch.glob("ringlb-lab-*")) == []


@pytest.mark.long
@pytest.mark.timeout(300)
def test_the_demo_shows_what_it_claims(start):
    """Each share's margin is over five standard deviations, and the tier's figures never vary."""
    with start("-m", "lab.demo") as demo:
        shown = demo.communicate()[0]
    assert demo.returncode == 0, shown
    splits = re.findall(r"web\d +\d+ +([\d.]+)% +([\d.]+)%", shown)
    assert len(splits) == 6
    assert all(float(got) == pytest.approx(float(wanted), abs=5) for wanted, got in splits)
    steps = [float(share) for share in re.findall(r"web4 answers ([\d.]+)%", shown)]
    assert steps == pytest.approx([10, 50, 90, 0], abs=6)
    assert shown.count(", 0 failed.") == 2
    assert "    gold\n" in shown
    extra = [int(count) for count in re.findall(r"(?:once|owner) +\d+% +(\d+)\n", shown)]
    assert len(extra) == 4 and extra[1] < extra[0] / 10 and extra[3] < extra[2] / 10
    assert "was rolled back, because the guard failed" in shown


@pytest.mark.long
def test_ctrl_c_cleans_up(start):
    with start("-m", "lab.demo") as demo:
        assert any("2. The ring changes" in line for line in demo.stdout)
        os.killpg(demo.pid, signal.SIGINT)
        assert "Interrupted" in demo.communicate()[0]
    assert demo.returncode == 130


def test_the_lab_takes_commands(start):
    with start("-m", "lab.playground") as shell:
        shown = shell.communicate("on client curl -s 203.0.113.1\n"
                                  "ringlb which tcp 10.1.0.1:5000 203.0.113.1:80\n")[0]
    assert re.search(r"^web[123]\n10\.1\.0\.\d", shown, re.M), shown


@pytest.mark.long
def test_the_packet_benchmark_can_drive_each_kind_of_case(start, ringlb):
    cases = ["flows-1k", "syn", "ipv6", "l2", "vlan", "moving-100k", "services-16", "nat-out-1k",
             "nat-out-ipv6", "steer-slot-long", "steer-key-short"]
    with start("tools/bench/packets.py", "--meter", ringlb.with_name("packets-meter"),
               "--rounds=1", "--packets=10000", *cases) as bench:
        shown = bench.communicate()[0]
    assert bench.returncode == 0
    assert [line.split()[0] for line in shown.splitlines()[1:]] == cases
