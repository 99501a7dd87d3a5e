"""`make bench-veth` runs, and notices frames that were not forwarded as they should be."""

import argparse
import sys

import pytest

from bench import veth
from lab import CommandFailed

pytestmark = pytest.mark.long


def test_each_path_forwards_its_frames(ringlb, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["veth.py", f"--tool={ringlb.with_name('veth-loop')}",
                                      "--flows=1000", "--rounds=1", "--packets=5000"])
    veth.main()
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows if " to " in row[-1]] == [
        "only `XDP_TX`", "ringlb `ipip`", "ringlb `nat`, requests", "ringlb `nat`, replies",
        "nftables NAT, requests", "nftables NAT, replies", "plain routing"]


@pytest.mark.parametrize("rule, complaint", [
    ("ct status dnat masquerade;", "a request of flow 0 has a wrong checksum"),
    (f"dnat to {veth.BACKENDS[0]}-{veth.BACKENDS[-1]}", "have a wrong size or destination"),
])
def test_a_missing_translation_fails_the_run(lab, ringlb, monkeypatch, rule, complaint):
    monkeypatch.setattr(veth, "NFTABLES", veth.NFTABLES.replace(rule, ""))
    options = argparse.Namespace(tool=ringlb.with_name("veth-loop"), katran=None, packets=5000)
    with pytest.raises(CommandFailed, match=complaint):
        veth.Loop(lab, "nftables", 1000, options).run_round(1, 1000)
