#!/usr/bin/env python3
"""Measures how converting scales with cores and with the size of a trace, on synthetic traces.

    benches/large_trace.py [--sizes 100M 1G 5G]

It needs two idle cores, and scratch space for the largest trace, gzipped.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from convert import json_bytes
from measure import Cost, best, default_binary, run

TRACEMILL, TRACEGEN = default_binary(), default_binary("tracegen")


def convert(traces: Path, cores: int) -> Cost:
    lake = traces.with_name("lake")
    os.sync()
    cost = run([TRACEMILL, "convert", traces, "-o", lake], cores=cores)
    shutil.rmtree(lake)
    return cost


def one_and_two_cores(traces: Path, rounds: int) -> tuple[Cost, Cost]:
    costs = [(convert(traces, 1), convert(traces, 2)) for _ in range(rounds)]
    return best(one for one, _ in costs), best(two for _, two in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", default=["100M", "1G"], help="sizes of the one large trace")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    inputs = {"200 traces of 20M": ["--jobs", "200", "--size", "20M"]}
    inputs |= {f"one trace of {size}": ["--size", size] for size in options.sizes}
    print(f"{'':20}{'JSON MB':>9}{'CPU s/GB':>10}{'peak MB':>9}{'peak / JSON':>13}{'2 cores / 1':>13}")
    for name, flags in inputs.items():
        with tempfile.TemporaryDirectory() as scratch:
            traces = Path(scratch, "traces")
            run([TRACEGEN, "-o", traces, "--layers", "48", "--gzip", *flags])
            size = sum(map(json_bytes, traces.rglob("*.gz")))
            one, two = one_and_two_cores(traces, options.rounds)
        peak = max(one.peak_bytes, two.peak_bytes)
        print(
            f"{name:20}{size / 1e6:9.0f}{one.cpu / size * 1e9:10.2f}{peak / 1e6:9.0f}{peak / size:13.2f}"
            f"{one.wall / two.wall:13.2f}"
        )


if __name__ == "__main__":
    main()
