#!/usr/bin/env python3
"""Measures how well `tracemill whatif` and the findings' gains predict, and what the gains cost `convert`.

    benches/whatif.py [--traces FOLDER] [--pairs N] [--seed N] [--only PART]

FOLDER holds the recorded traces, in `kineto/`, `cases/` and `serving/`. Without it only the synthetic pairs and the
cost are measured. It prints a table in Markdown, and exits with 1 if a figure misses its target.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import default_binary, run

BOUND_BY = {"host": ["--host-time=100"], "device": [], "network": ["--network-time=20"]}
FAULTS = ["slow op", "straggler", "slow loader"]
SLOWED_OPS = ["aten::mm", "aten::addmm", "aten::gelu", "aten::native_layer_norm"]
# A job that never synchronizes takes a few steps to reach the pace of a long run.
LONG_RUN, WARM_UP = 12, 6


@dataclass(frozen=True)
class Line:
    check: str
    target: str
    found: str
    is_met: bool


def tracemill(*arguments: str | Path) -> Any:
    return json.loads(run([default_binary(), *arguments, "--format=json"]).output)


def convert(traces: Path, lake: Path, tables: str = "summary") -> Path:
    run([default_binary(), "convert", traces, "-o", lake, f"--tables={tables}", "--views=none"], check=False)
    return lake


def ms(nanos: float) -> str:
    return f"{nanos / 1e6:.3g} ms"


def unchanged(traces: Path, scratch: Path) -> Iterator[Line]:
    """Replays each trace by itself, and the ranks of each run together."""
    alone, together = [], []
    for folder in ("kineto", "cases", "serving"):
        lake = convert(traces / folder, scratch / folder, "all")
        rows = tracemill("query", lake, "SELECT trace_id, run FROM traces WHERE format = 'kineto'")
        alone += [tracemill("whatif", lake, "--trace", row["trace_id"]) for row in rows]
        runs = Counter(row["run"] for row in rows)
        together += [tracemill("whatif", lake, "--run", name) for name, count in runs.items() if count > 1]
    errors = [abs(it["predicted_ns"] / it["measured_ns"] - 1) for it in alone + together if it["predicted_ns"]]
    refused = [answer["reason"] for answer in alone if answer["predicted_ns"] is None]
    found = f"at most {max(errors):.2%} off; {len(refused)} are null, each with a reason"
    is_met = max(errors) <= 0.01 and all(refused) and len(refused) < len(alone) / 10
    yield Line(f"No change, on {len(alone)} PyTorch traces", "within 1%", found, is_met)


def recorded_pairs(traces: Path, scratch: Path) -> Iterator[Line]:
    for slow, cause, fixed in [
        ("kineto/v100_2021_workers0", "dataloader", "kineto/v100_2021_workers4"),
        ("cases/rtx5080_eager", "host", "cases/rtx5080_graph"),
    ]:
        answer = tracemill("whatif", traces / slow, "--without", cause)
        lake = convert(traces / fixed, scratch / cause)
        steps = tracemill("query", lake, "SELECT duration_ns FROM steps WHERE complete")
        truth = statistics.median(step["duration_ns"] for step in steps)
        error = answer["predicted_ns"] / truth - 1
        yield Line(
            f"`{Path(slow).name}` ({ms(answer['measured_ns'])}) without `{cause}`",
            f"within 10% of the {ms(truth)} of `{Path(fixed).name}`",
            f"{ms(answer['predicted_ns'])} ({error:+.1%})",
            abs(error) <= 0.1,
        )
    answer = tracemill("whatif", traces / "kineto/mi300_resnet_ddp", "--without=communication")
    check = f"`mi300_resnet_ddp` ({ms(answer['measured_ns'])}) without `communication`"
    yield Line(check, "15 to 17.5 ms", ms(answer["predicted_ns"]), 15e6 <= answer["predicted_ns"] <= 17.5e6)


@dataclass(frozen=True)
class Pair:
    """One job twice, with a fault and without. Three steps of the faulty one are all that the replay sees."""

    name: str
    fault: str
    bound_by: str
    op: str
    reads_loss: bool

    @staticmethod
    def generate(number: int, chance: random.Random, folder: Path) -> Pair:
        fault, bound_by = FAULTS[number % 3], list(BOUND_BY)[number // 3 % 3]
        pair = Pair(f"pair{number}", fault, bound_by, chance.choice(SLOWED_OPS), number // 9 % 3 != 2)
        ranks = chance.choice([2, 3, 4]) if fault == "straggler" or bound_by == "network" else 1
        job = [f"--seed={chance.getrandbits(32)}", f"--ranks={ranks}", f"--layers={chance.choice([1, 2])}"]
        job += [f"--device={chance.choice(['h100', 'a100'])}", "--noise=0.01", "--no-memory", *BOUND_BY[bound_by]]
        job += [] if pair.reads_loss else ["--no-item"]
        faulty = {
            "slow op": [f"--slow-op={pair.op}", f"--slow-share={chance.uniform(0.05, 0.5):.2f}"],
            "straggler": [f"--straggler={chance.randrange(ranks)}", f"--straggler-delay-ms={chance.randint(5, 40)}"],
            "slow loader": [f"--dataloader-wait-ms={chance.randint(5, 60)}"],
        }[fault]
        long_run = [f"--steps={3 if pair.reads_loss else LONG_RUN}"]
        sides = {"seen": faulty, "fixed": long_run} | ({"faulty": faulty + long_run} if fault == "straggler" else {})
        for side, flags in sides.items():
            run([default_binary("tracegen"), "-o", folder / side / pair.name, *job, *flags])
        return pair


def synthetic_pairs(count: int, seed: int, scratch: Path) -> Iterator[Line]:
    chance, folder = random.Random(seed), scratch / "pairs"
    pairs = [Pair.generate(number, chance, folder) for number in range(count)]
    lake = convert(folder, scratch / "pairs-lake")
    steps = tracemill("query", lake, "SELECT run, step, duration_ns FROM steps WHERE complete")
    ops = tracemill(
        "query", lake, "SELECT run, name, self_device_per_step_ns AS ns FROM op_stats WHERE self_device_ns > 0"
    )
    named = tracemill("query", lake, "SELECT run, gain_ns FROM findings WHERE rule = 'straggler'")

    def step(side: str, pair: Pair) -> float:
        own = (row for row in steps if row["run"] == f"{side}/{pair.name}")
        return statistics.fmean(row["duration_ns"] for row in own if pair.reads_loss or row["step"] > WARM_UP)

    def op_time(side: str, pair: Pair) -> float:
        return statistics.fmean(
            row["ns"] for row in ops if (row["run"], row["name"]) == (f"{side}/{pair.name}", pair.op)
        )

    errors: dict[Pair, float] = {}
    gain_errors: dict[str, list[float]] = {"`findings.gain_ns`": [], "`whatif`": []}
    for pair in pairs:
        change = {
            "slow op": f"--faster={pair.op}={op_time('seen', pair) / op_time('fixed', pair)}",
            "straggler": "--without=straggler",
            "slow loader": "--without=dataloader",
        }[pair.fault]
        answer, truth = tracemill("whatif", folder / "seen" / pair.name, change), step("fixed", pair)
        errors[pair] = abs(answer["predicted_ns"] / truth - 1)
        # Queued work can hide a delay, which then costs nothing to compare with.
        if pair.fault == "straggler" and (cost := step("faulty", pair) - truth) > 0.03 * truth:
            finding = sum(row["gain_ns"] for row in named if row["run"] == f"seen/{pair.name}")
            for found, gain in zip(gain_errors.values(), (finding, answer["gain_ns"]), strict=True):
                found.append(abs(gain / cost - 1))

    groups = {f"{count} synthetic pairs": pairs}
    groups |= {f"... with a {fault}": [pair for pair in pairs if pair.fault == fault] for fault in FAULTS}
    groups |= {f"... bound by the {bound}": [pair for pair in pairs if pair.bound_by == bound] for bound in BOUND_BY}
    groups["... that never synchronize"] = [pair for pair in pairs if not pair.reads_loss]
    for check, members in groups.items():
        if found := [errors[pair] for pair in members]:
            median = statistics.median(found)
            yield Line(check, "median error under 2%", f"{median:.2%}, at most {max(found):.2%}", median < 0.02)
    for source, found in gain_errors.items():
        check = f"The gain of {len(found)} stragglers, by {source}"
        yield Line(check, "within 15% of their cost", f"at most {max(found):.1%} off", max(found) <= 0.15)
    false_alarms = sum(row["run"].startswith("fixed/") for row in named)
    yield Line("Stragglers named in the jobs without one", "none", str(false_alarms), false_alarms == 0)


def cost(traces: Path | None, scratch: Path) -> Iterator[Line]:
    """The stage `replay` has the graph too, which the critical path would need without any gain."""
    synthetic = scratch / "large"
    run([default_binary("tracegen"), "-o", synthetic, "--size=100M", "--layers=12", "--ranks=2", "--gzip"])
    inputs = {"200 MB of synthetic traces": synthetic} | ({"the recorded traces": traces / "kineto"} if traces else {})
    for number, (name, folder) in enumerate(inputs.items()):
        taken = run([default_binary(), "convert", folder, "-o", scratch / f"cost{number}", "--json"])
        replay = json.loads(taken.output)["stage_seconds"]["replay"]
        added = replay / (taken.cpu - replay)
        yield Line(f"CPU time added to `convert`, on {name}", "at most 10%", f"{added:.1%}", added <= 0.1)


def main() -> int:
    shared = os.environ.get("TRACEMILL_SHARED")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--traces", type=Path, default=Path(shared) / "traces" if shared else None)
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["unchanged", "recorded", "synthetic", "cost"], action="append")
    options, all_met = parser.parse_args(), True
    print("| Check | Target | Found |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        scratch, traces = Path(folder), options.traces
        parts = {"unchanged": unchanged(traces, scratch), "recorded": recorded_pairs(traces, scratch)} if traces else {}
        parts |= {"synthetic": synthetic_pairs(options.pairs, options.seed, scratch), "cost": cost(traces, scratch)}
        for line in (line for name, lines in parts.items() if name in (options.only or parts) for line in lines):
            print(f"| {line.check} | {line.target} | {line.found}{'' if line.is_met else ' (missed)'} |", flush=True)
            all_met &= line.is_met
    return int(not all_met)


if __name__ == "__main__":
    raise SystemExit(main())
