#!/usr/bin/env python3
"""Measures how converting and exporting scale with the size of one trace, with its devices, and with cores.

    benches/large_trace.py TRACES... [--only memory cores devices export]

Each of TRACES is a real PyTorch trace, whose events are repeated to a size. The other inputs are synthetic. It needs
two idle cores and 3 GB of scratch space, and exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import inputs
from measure import Check, Command, Cost, best, default_binary, print_checks, run

TRACEMILL, TRACEGEN = default_binary(), default_binary("tracegen")


@dataclass(frozen=True)
class Bench:
    real: list[Path]
    rounds: int
    traces: Path
    lake: Path

    def fresh(self) -> Path:
        shutil.rmtree(self.traces, ignore_errors=True)
        return self.traces

    def convert(self, cores: int | None = None) -> Cost:
        shutil.rmtree(self.lake, ignore_errors=True)
        # Otherwise the flush of the publish would pay for writing the inputs.
        os.sync()
        return run([TRACEMILL, "convert", self.traces, "-o", self.lake], cores)

    def memory(self) -> Iterator[Check]:
        for trace in self.real:
            size = inputs.write(self.fresh() / "trace.json", inputs.repeated_trace(trace, 10**9))
            yield Check(f"peak memory / JSON, {trace.parent.name} at 1 GB", self.convert().peak_bytes / size, 0.25)
        size = inputs.write(self.fresh() / "trace.json", inputs.launches(7_000_000 // 3, per_step=10_000))
        yield Check(
            f"peak memory / JSON, 7 million events of {size / 7e6:.0f} bytes", self.convert().peak_bytes / size, 0.4
        )

    def gain_of_two_cores(self) -> float:
        one, two = zip(*((self.convert(1), self.convert(2)) for _ in range(self.rounds)), strict=True)
        return best(one).wall / best(two).wall

    def cores(self) -> Iterator[Check]:
        for trace in self.real:
            inputs.write(self.fresh() / "trace.json.gz", inputs.repeated_trace(trace, 10**8))
            yield Check(f"speed on two cores / one, {trace.parent.name} at 100 MB", self.gain_of_two_cores(), least=1.6)
        run([TRACEGEN, "-o", self.fresh(), "--layers", "48", "--gzip", "--jobs", "40", "--size", "20M"])
        yield Check("speed on two cores / one, 40 traces of 20 MB", self.gain_of_two_cores(), least=1.6)

    def devices(self) -> Iterator[Check]:
        def cpu(count: int) -> float:
            inputs.write(self.fresh() / "trace.json", inputs.launches(3 * count, per_step=count, devices=count))
            return best(self.convert(1) for _ in range(self.rounds)).cpu

        yield Check("CPU time, 20,000 devices / 2,000", cpu(20_000) / cpu(2_000), 12)

    def export(self) -> Iterator[Check]:
        def wall(size: str) -> float:
            run([TRACEGEN, "-o", self.fresh(), "--layers", "48", "--size", size])
            self.convert()
            query: Command = [
                TRACEMILL,
                "query",
                self.lake,
                "SELECT trace_id, max(step) AS last FROM steps GROUP BY trace_id",
            ]
            (row,) = json.loads(run([*query, "--format", "json"]).output)
            export: Command = [TRACEMILL, "export", self.lake, row["trace_id"], "--step", str(row["last"] // 2)]
            return best(run([*export, "-o", self.traces / "step.json"]) for _ in range(self.rounds)).wall

        yield Check("time of export --step, 2 GB / 200 MB", wall("2G") / wall("200M"), 2)


def main() -> int:
    parts = ["memory", "cores", "devices", "export"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.traces, options.rounds, Path(scratch, "traces"), Path(scratch, "lake"))
        return print_checks(check for part in options.only for check in getattr(bench, part)())


if __name__ == "__main__":
    sys.exit(main())
