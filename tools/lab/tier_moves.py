"""Changes a tier's ring under traffic, for the demo, the benchmark and the tests."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lab.machine import PATIENCE
from lab.tier import EXAMPLES, WITH_PREVIOUS, WITHOUT_PREVIOUS, Audience, Tier, Window

RINGS: dict[str, Mapping[str, object]] = {"ketama, 16 points": {"points": 16},
                                          "balanced": {"ring": "balanced"}}
AT_ONCE, FROM_PREVIOUS = "at once", "gradually, with the previous owner"
WAYS = (AT_ONCE, "gradually", FROM_PREVIOUS)
LEAST_HIT_RATE = 70  # percent, for the guard


@dataclass(frozen=True)
class Traffic:
    objects: int
    warm_up: int  # requests
    window: int  # requests
    # In windows:
    before: int
    steps: int
    after: int


def move(tier: Tier, traffic: Traffic, ring: Mapping[str, object], way: str) -> list[Window]:
    """From `ketama` at 160 points. A gradual move goes by requests and not by the clock, so that it
    comes out the same on any machine."""
    tier.router.apply(tier.config())
    audience = Audience(tier, traffic.objects)
    audience.request(traffic.warm_up)
    windows = [audience.request(traffic.window) for _ in range(traffic.before)]
    port = WITH_PREVIOUS if way == FROM_PREVIOUS else WITHOUT_PREVIOUS
    for step in range(1, traffic.steps + traffic.after + 1):
        percent = 100 * step // traffic.steps
        if step == 1:
            options = [] if way == AT_ONCE else ["--percent", str(percent)]
            tier.router.apply(tier.config((), **ring), *options)
        elif way != AT_ONCE and step <= traffic.steps:
            tier.router.ringlb("migrate", percent)
        windows.append(audience.request(traffic.window, port))
    return windows


def extra_requests(windows: Sequence[Window]) -> int:
    """What the origin got beyond each object's first request."""
    return sum(window.origin_requests - window.first_requests for window in windows)


def lowest_hit_rate(windows: Sequence[Window]) -> float:
    return min(window.hits / window.requests for window in windows)


@dataclass(frozen=True)
class GuardedMove:
    status: int
    output: str
    hit_rates: tuple[float, float]  # before, and after the command has ended


def move_to_broken_cache(tier: Tier, traffic: Traffic) -> GuardedMove:
    """Starts to move all traffic to a node that caches nothing, under the docs' guard."""
    broken = tier.add_cache("broken", caching=False)
    tier.router.apply(tier.config())
    audience = Audience(tier, traffic.objects)
    audience.request(traffic.warm_up)
    before = audience.request(traffic.window)
    guard = shlex.join(str(word) for word in (EXAMPLES / "hit-rate-above.sh", LEAST_HIT_RATE,
                                              tier.log, traffic.window))
    path = tier.router.write_config(tier.config([broken]), "broken.yaml")
    command = tier.router.spawn(tier.router.binary, "apply", path, "--over", f"{10 * PATIENCE}s",
                                "--guard", guard, "--wait")
    while command.running:
        audience.request(traffic.window)
    after = audience.request(traffic.window)
    return GuardedMove(command.wait(), command.output(),
                       (before.hits / before.requests, after.hits / after.requests))
