#!/usr/bin/env python3
"""Measures how publishing, `summary` and `report` scale with the ranks of one capture.

    benches/ranks.py [--layers N] [--rounds N]

The traces are synthetic and small, so that the costs of the capture stand out. All times are CPU time on one core, and
the best round counts. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measure import Check, default_binary, print_checks, run


def cpu(*arguments: str | Path) -> float:
    return run([default_binary(), *arguments], cores=1).cpu


def fresh_lake(traces: Path) -> Path:
    lake = traces.with_name("lake")
    shutil.rmtree(lake, ignore_errors=True)
    return lake


def publishing(traces: Path) -> float:
    lake = fresh_lake(traces)
    run([default_binary(), "convert", traces, "-o", lake, "--no-publish"])
    return cpu("publish", lake)


def at_once(traces: Path) -> float:
    return cpu("convert", traces, "-o", fresh_lake(traces))


def one_by_one(traces: Path) -> float:
    lake = fresh_lake(traces)
    return sum(cpu("convert", file, "--root", traces, "-o", lake) for file in sorted(traces.iterdir()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", default="2", help="the size of the model")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    rounds = range(options.rounds)

    with tempfile.TemporaryDirectory() as scratch:
        ranks = {count: Path(scratch, str(count)) for count in (128, 512, 2048, 4096)}
        for count, folder in ranks.items():
            shape = ["--ranks", str(count), "--layers", options.layers, "--straggler", "3"]
            run([default_binary("tracegen"), "-o", folder, *shape])
        lake, page = Path(scratch, "lake"), Path(scratch, "report.html")
        seconds = {
            "publish 512": min(publishing(ranks[512]) for _ in rounds),
            "publish 4,096": min(publishing(ranks[4096]) for _ in rounds),
            "128 at once": min(at_once(ranks[128]) for _ in rounds),
            "128 one by one": min(one_by_one(ranks[128]) for _ in rounds),
            "convert 2,048": min(at_once(ranks[2048]) for _ in rounds),
            "summary of 2,048": min(cpu("summary", lake) for _ in rounds),
            "report of 2,048": min(cpu("report", lake, "-o", page) for _ in rounds),
        }
    for name, time in seconds.items():
        print(f"{name:18}{time:7.2f} s")
    targets = [
        ("publish 4,096", "publish 512", 10),
        ("128 one by one", "128 at once", 8),
        ("summary of 2,048", "convert 2,048", 0.25),
        ("report of 2,048", "convert 2,048", 1),
    ]
    return print_checks(Check(f"{work} / {base}", seconds[work] / seconds[base], most) for work, base, most in targets)


if __name__ == "__main__":
    sys.exit(main())
