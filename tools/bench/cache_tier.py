"""What moving a tier of nginx caches to another ring costs its origin, in each of three ways.

It counts requests and times nothing, so a busy machine gives the same figures.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

from bench.cache_tier_chart import chart
from bench.table import print_head, print_row
from lab import Lab, tier_moves
from lab.tier import Tier
from lab.tier_moves import AT_ONCE, RINGS, WAYS, Traffic, extra_requests, lowest_hit_rate, move

CACHES = 8
RINGS_AND_CONTROL: dict[str, Mapping[str, object]] = {"the same ring": {}, **RINGS}
TRAFFIC = Traffic(objects=5_000, warm_up=20_000, window=500, before=4, steps=20, after=12)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--svg", type=Path, help="draws the plot in this file")
    options = parser.parse_args()
    print_head(f"{CACHES} caches, from `ketama` at 160 points", "to", "how", "lowest hit rate",
               "origin's peak, per 1,000 requests", "extra origin requests")
    runs = {}
    for name, ring in RINGS_AND_CONTROL.items():
        for way in WAYS if ring else [AT_ONCE]:
            with Lab() as lab:
                windows = runs[name, way] = move(Tier(lab, CACHES), TRAFFIC, ring, way)
            print_row(name, way, f"{lowest_hit_rate(windows):.1%}",
                      max(1000 * w.origin_requests // w.requests for w in windows),
                      f"{extra_requests(windows):,}")
    if options.svg:
        moves = {name: {way: runs[name, way] for way in WAYS} for name in RINGS}
        options.svg.write_text(chart(moves, TRAFFIC))
    with Lab() as lab:
        guarded = tier_moves.move_to_broken_cache(Tier(lab, CACHES), TRAFFIC)
    print(f"\nA move to a node that caches nothing, under a guard:\n{guarded.output}", end="")
    print("The hit rate was {:.1%} before, and {:.1%} after.".format(*guarded.hit_rates))


if __name__ == "__main__":
    main()
