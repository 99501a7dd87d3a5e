"""Draws a tier's moves: a column for each new ring, and a row for each measure."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lab.tier import Window
from lab.tier_moves import WAYS, Traffic

Runs = Mapping[str, Sequence[Window]]  # by way

LEFT, TOP, WIDTH, HEIGHT, GAP = 56, 70, 310, 150, 62
COLOURS = dict(zip(WAYS, ("#dc2626", "#d97706", "#1d4ed8")))


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    tick: int
    values: Callable[[Sequence[Window]], list[float]]


MEASURES = [
    Measure("Hit rate", "%", 10, lambda run: [100 * w.hits / w.requests for w in run]),
    Measure("Origin's load per 1,000 requests", "", 100,
            lambda run: [1000 * w.origin_requests / w.requests for w in run]),
]


def panel(title: str, measure: Measure, runs: Runs, ticks: range, traffic: Traffic) -> list[str]:
    step = WIDTH / (traffic.before + traffic.steps + traffic.after - 1)

    def y(value: float) -> float:
        return round(HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    parts = [f'<text y="-10">{title}</text>',
             f'<rect x="{step * traffic.before:.1f}" width="{step * (traffic.steps - 1):.1f}" '
             f'height="{HEIGHT}" fill="#f3f4f6"/>']
    for tick in ticks:
        parts += [f'<path d="M0 {y(tick)}h{WIDTH}" stroke="#d1d5db"/>',
                  f'<text x="-6" y="{y(tick) + 4}" text-anchor="end">{tick}{measure.unit}</text>']
    for window in range(0, traffic.steps + traffic.after, 10):
        parts.append(f'<text x="{step * (traffic.before + window):.1f}" y="{HEIGHT + 16}" '
                     f'text-anchor="middle">{window * traffic.window:,}</text>')
    for way, run in runs.items():
        points = " ".join(f"{step * n:.1f},{y(value)}"
                          for n, value in enumerate(measure.values(run)))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{COLOURS[way]}" '
                     'stroke-width="2"/>')
    return parts


def chart(moves: Mapping[str, Runs], traffic: Traffic) -> str:
    height = TOP + len(MEASURES) * (HEIGHT + GAP)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" width="760" '
             'font-family="sans-serif" font-size="12" fill="#1f2937">',
             f'<rect width="760" height="{height}" fill="#fff"/>',
             f'<text x="380" y="{height - 16}" text-anchor="middle">Requests since the change '
             'began. A gradual move lasts through the shaded part.</text>']
    for x, (way, colour) in zip(itertools.count(LEFT, 100), COLOURS.items()):
        parts += [f'<rect x="{x}" y="16" width="10" height="10" fill="{colour}"/>',
                  f'<text x="{x + 15}" y="25">{way}</text>']
    for row, measure in enumerate(MEASURES):
        values = [value / measure.tick for runs in moves.values() for run in runs.values()
                  for value in measure.values(run)]
        ticks = range(math.floor(min(values)) * measure.tick,
                      math.ceil(max(values)) * measure.tick + 1, measure.tick)
        for column, (ring, runs) in enumerate(moves.items()):
            left, top = LEFT + column * (WIDTH + GAP), TOP + row * (HEIGHT + GAP)
            parts += [f'<g transform="translate({left} {top})">',
                      *panel(f"{measure.title}: to {ring}", measure, runs, ticks, traffic), "</g>"]
    return "\n".join([*parts, "</svg>", ""])
