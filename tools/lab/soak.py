"""Modest traffic, changes, health flaps and crashes for a long time. Nothing may pile up."""

import argparse
import contextlib
import json
import re
import sys
import time
from pathlib import Path
from typing import Any

from lab import Balancer, Site
from lab.churn import Broken, Churn, Settings, in_a_site
from lab.launch import launch

ARRAY_OF_MAPS = "12"
ALLOWED_GROWTH = {"heap KiB": 1024, "descriptors": 2, "BPF maps": 0, "state files": 16}
TRIM_SECONDS = 30  # how often the controller gives free memory back


def held_maps(balancer: Balancer) -> dict[str, str]:
    """The type of each BPF map that the controller has open, by its ID."""
    held = {}
    for path in Path(f"/proc/{balancer.controller.pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            held.update({map_id: kind for kind, map_id in re.findall(
                r"map_type:\t(\d+)\n.*map_id:\t(\d+)", path.read_text(), re.S)})
    return held


def inner_maps(balancer: Balancer) -> list[Any]:
    """What bpftool says of the root, the arenas and the flow tables."""
    def bpftool(verb: str, map_id: int | str) -> Any:
        return json.loads(balancer.run("bpftool", "-j", "map", verb, "id", map_id,
                                       check=False).stdout)
    slots = [slot["value"] for map_id, kind in held_maps(balancer).items() if kind == ARRAY_OF_MAPS
             for slot in bpftool("dump", map_id) if isinstance(slot.get("value"), list)]
    found = [bpftool("show", int.from_bytes([int(byte, 16) for byte in slot], sys.byteorder))
             for slot in slots]
    return [one for one in found if "id" in one]


def measure(balancer: Balancer) -> dict[str, int]:
    process = Path(f"/proc/{balancer.controller.pid}")
    heap = re.findall(r"RssAnon:\s*(\d+)", (process / "status").read_text())[0]
    maps = {*held_maps(balancer), *(str(found["id"]) for found in inner_maps(balancer))}
    return {"heap KiB": int(heap), "descriptors": len(list((process / "fd").iterdir())),
            "BPF maps": len(maps), "state files": len(list(balancer.state_dir.iterdir()))}


def measure_at_rest(run: Churn) -> dict[str, int]:
    """Rings of very different sizes come and go, so each measurement is of the same config."""
    run.settle(run.plain())
    samples, began = [], time.monotonic()
    while time.monotonic() - began < TRIM_SECONDS + 3:
        samples.append(measure(run.balancer))
        time.sleep(1)
    run.balancer.apply(run.first, "--force")
    return {name: min(sample[name] for sample in samples) for name in ALLOWED_GROWTH}


def soak(site: Site, minutes: float, seed: int) -> str:
    """A crash would hide a leak, so one controller lives through the middle three fifths."""
    run = Churn(site, Settings(seed, connections=300, flow_timeout=10, pause=0.7))
    fifths = []
    with run.traffic() as crowd:
        for fifth in range(5):
            began = time.monotonic()
            while time.monotonic() - began < minutes * 12:
                run.change(run.moves if fifth in (0, 4) else run.gentle)
                run.judge(crowd)
            fifths.append(measure_at_rest(run))
    lines = [f"{run.made.total()} changes, {crowd.opened:,} flows, {crowd.answers:,} answers, "
             f"0 broken, {crowd.lapsed} lapsed. At rest, after each fifth of the time:"]
    lines += [f"{name:>12}" + "".join(f"{fifth[name]:>9,}" for fifth in fifths)
              for name in ALLOWED_GROWTH]
    for name, allowed in ALLOWED_GROWTH.items():
        figures = [fifth[name] for fifth in fifths]
        # The last fifth ends with another process, whose heap depends on how it had to start.
        if max(figures[2:4] if name == "heap KiB" else figures[2:]) > figures[1] + allowed:
            raise Broken("\n".join(lines) + f"\n{name} grew by more than {allowed}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    in_a_site(lambda site: soak(site, options.minutes, options.seed))


if __name__ == "__main__":
    launch("lab.soak", main)
