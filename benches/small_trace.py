#!/usr/bin/env python3
"""Converts gzipped traces one at a time, as `trace_handler` does, and prints the CPU time over that of `gzip -t`.

    benches/small_trace.py TRACES...

Each goes into a new lake, and into one that holds the same trace from three earlier runs. All runs on one core, in
turns, and the best round counts. The target is for traces of about 1 MB. Exits with 1 if it is missed.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import Check, Command, default_binary, print_checks, run

EARLIER_RUNS = 3


def checks(trace: Path, rounds: int) -> Iterator[Check]:
    seconds: dict[str, list[float]] = {"gzip": [], "a new lake": [], "a lake in use": []}
    with tempfile.TemporaryDirectory() as scratch:
        root, lake = Path(scratch, "traces"), Path(scratch, "lake")
        copies = [root / f"run{number}" / trace.name for number in range(EARLIER_RUNS + 1)]
        for copy in copies:
            copy.parent.mkdir(parents=True)
            shutil.copyfile(trace, copy)
        convert: Command = [default_binary(), "convert", "--root", root, "-o", lake, "--jobs", "1", "--no-wait"]
        for _ in range(rounds):
            shutil.rmtree(lake, ignore_errors=True)
            first, *_, last = (run([*convert, copy], cores=1).cpu for copy in copies)
            seconds["a new lake"].append(first)
            seconds["a lake in use"].append(last)
            seconds["gzip"].append(run(["gzip", "-t", trace], cores=1).cpu)
    baseline, name = min(seconds.pop("gzip")), f"{trace.parent.name} ({trace.stat().st_size / 1e6:.1f} MB)"
    for where, times in seconds.items():
        yield Check(f"{name} into {where}, {min(times) * 1e3:.0f} ms / gzip -t", min(times) / baseline, 0.8)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    return print_checks(check for trace in options.traces for check in checks(trace, options.rounds))


if __name__ == "__main__":
    sys.exit(main())
