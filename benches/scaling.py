#!/usr/bin/env python3
"""Measures how `convert` scales with the number of traces, what a rerun costs, and how much a small night rewrites.

    benches/scaling.py [--traces N] [--shape SHAPE]

The traces are synthetic and tiny, so that the costs of the lake stand out. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import Check, Cost, default_binary, print_checks, run

TINY = ["--layers", "0", "--steps", "1", "--no-memory"]
RANKS = 8


def generate(folder: Path, traces: int, shape: str) -> None:
    layout = ["--jobs", str(traces)]
    if shape != "runs":
        layout = ["--jobs", "1", "--nights", str(traces // RANKS), "--ranks", str(RANKS), "--pytorch-names"]
    run([default_binary("tracegen"), "-o", folder, *TINY, *layout])
    if shape == "one-folder":
        for path in list(folder.rglob("*.json")):
            path.rename(folder / path.name)


def table_files(lake: Path) -> dict[Path, tuple[int, int]]:
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in lake.glob("*/*.parquet")}


def most_rewritten(before: dict[Path, tuple[int, int]], after: dict[Path, tuple[int, int]]) -> int:
    """The most files that were replaced in one table, and new parts."""
    changed = (path for path, version in after.items() if before.get(path) != version)
    by_table = Counter(path.parent for path in changed if path in before or path.name.startswith("part-"))
    return max(by_table.values(), default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=int, default=10_000, help="the larger count; the smaller is a tenth of it")
    parser.add_argument(
        "--shape",
        choices=["runs", "captures", "one-folder"],
        default="runs",
        help=f"a folder for each trace; a folder for each capture of {RANKS} ranks; or all such captures in one folder",
    )
    parser.add_argument("--scratch", type=Path, help="where to work, in place of the temporary folder")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=arguments.scratch) as name:
        scratch = Path(name)

        def convert(size: str) -> Cost:
            # Otherwise the flush of the first publish would pay for writing the inputs.
            os.sync()
            return run([default_binary(), "convert", scratch / size, "-o", scratch / f"{size}-lake"])

        generate(scratch / "small", arguments.traces // 10, arguments.shape)
        generate(scratch / "large", arguments.traces, arguments.shape)
        small, large, rerun = convert("small"), convert("large"), convert("large")
        before = table_files(scratch / "large-lake")
        generate(scratch / "large" / "tonight", 10, "runs")
        added = convert("large")
        rewritten = most_rewritten(before, table_files(scratch / "large-lake"))

    rows = [(f"{arguments.traces // 10} traces", small), (f"{arguments.traces} traces", large)]
    for label, cost in [*rows, ("rerun", rerun), ("10 more", added)]:
        print(f"{label:14}{cost.wall:7.2f} s {cost.cpu:7.2f} s of CPU {cost.peak_bytes / 1e6:5.0f} MB")
    checks = [
        ("time of ten times the traces", large.wall / small.wall, 12),
        ("CPU time of ten times the traces", large.cpu / small.cpu, 12),
        ("memory of ten times the traces", large.peak_bytes / small.peak_bytes, 1.5),
        ("rerun, in % of the first run", 100 * rerun.wall / large.wall, 2),
        ("parts of one table written for 10 more", rewritten, 2),
    ]
    return print_checks(Check(*check) for check in checks)


if __name__ == "__main__":
    sys.exit(main())
