"""Times the `ring` and `redis` commands that need no controller, on small and large inputs."""

import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.control import make_config, milliseconds, reweighted
from bench.table import print_head, print_row
from lab.machine import ringlb_binary
from lab.process import Word

SIZES = [(655, 10_000), (6553, 100_000), (65535, 1_000_000)]  # backends, and keys
BATCH = 33
ROUNDS = 3


def median_time(keys: Path, *words: Word) -> float:
    """Python's own timeout polls, which would round the times up."""
    def run() -> None:
        with keys.open() as source:
            subprocess.run([str(word) for word in ("timeout", 120, ringlb_binary(), *words)],
                           stdin=source, stdout=subprocess.DEVNULL, check=True)

    return statistics.median(milliseconds(run) for _ in range(ROUNDS))


def measure(folder: Path, backends: int, key_count: int) -> dict[str, float]:
    old, new, keys, batches = (folder / name for name in ("old", "new", "keys", "batches"))
    config, draw = make_config([backends], "ipip"), random.Random(1)
    names = [f"user:{draw.getrandbits(48):012x}" for _ in range(key_count)]
    old.write_text(json.dumps(config))
    new.write_text(json.dumps(reweighted(config, 0)))
    keys.write_text("\n".join(names))
    batches.write_text("\n".join(" ".join(names[n:n + BATCH]) for n in range(0, key_count, BATCH)))
    commands: list[tuple[Word, ...]] = [
        ("ring", "stats", old, "p0"), ("ring", "diff", old, new, "p0"),
        ("ring", "lookup", old, "p0"), ("ring", "tune", old, "p0"),
        ("redis", "slot"), ("redis", "keys", batches, "--nodes", 3)]
    return {f"{words[0]} {words[1]}": median_time(keys, *words) for words in commands
            if words[1] in sys.argv[1:] or not sys.argv[1:]}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        columns = [measure(Path(folder), *size) for size in SIZES]
    print_head("Milliseconds", "backends and keys", *(f"{a:,} and {b:,}" for a, b in SIZES))
    for name in columns[0]:
        print_row(f"`{name}`", *(f"{column[name]:,.0f}" for column in columns))


if __name__ == "__main__":
    main()
