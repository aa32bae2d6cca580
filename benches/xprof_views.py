#!/usr/bin/env python3
"""Makes `op_profile` and `roofline_model` of XSpace files beside the `xprof` package, and prints the ratio.

    benches/xprof_views.py PROFILES... --xprof PYTHON [--at-least 5]

PYTHON has `xprof` installed. It is called as a library, with its cache off and its import time left out. tracemill's
times are those of whole processes: `xprof` makes just the two views, and `convert` also every table and other view.
All get the same files and cores, in turns, and the best round counts.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from measure import Cost, best, default_binary, run

VIEWS = ["op_profile", "roofline_model"]
XPROF = f"""
import json, sys, time
from xprof.convert.raw_to_tool_data import xspace_to_tool_data

cpu, wall = time.process_time(), time.perf_counter()
for path in sys.argv[1:]:
    for view in {VIEWS}:
        answer, _ = xspace_to_tool_data([path], view, {{"use_saved_result": False}})
        assert answer, (path, view)
print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall]))
"""


def copies(profiles: list[Path], folder: Path) -> list[Path]:
    """A fresh folder for each profile, since xprof writes beside its input."""
    shutil.rmtree(folder, ignore_errors=True)
    targets = [folder / f"run{index}" / profile.name for index, profile in enumerate(profiles)]
    for profile, target in zip(profiles, targets, strict=True):
        target.parent.mkdir(parents=True)
        shutil.copyfile(profile, target)
    return targets


def xprof(python: Path, files: list[Path], cores: int | None) -> Cost:
    process = run([python, "-c", XPROF, *files], cores)
    cpu, wall = json.loads(process.output.splitlines()[-1])
    return Cost(cpu, wall, process.peak_bytes, "")


def tracemill(binary: Path, command: str, files: list[Path], output: Path, cores: int | None) -> Cost:
    shutil.rmtree(output, ignore_errors=True)
    cost = run([binary, command, *files, "-o", output], cores)
    for view in VIEWS:
        if len(list(output.rglob(f"{view}.json"))) != len(files):
            raise SystemExit(f"a profile has no {view}")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("profiles", nargs="+", type=Path, help="*.xplane.pb files, or folders that hold them")
    parser.add_argument("--xprof", type=Path, required=True, metavar="PYTHON")
    parser.add_argument("--tracemill", type=Path, default=default_binary())
    parser.add_argument("--cores", type=int, help="all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--at-least", type=float, default=0, help="fail if `tracemill xprof` is less, by wall time")
    args = parser.parse_args()
    profiles = [
        file for given in args.profiles for file in ([given] if given.is_file() else sorted(given.rglob("*.xplane.pb")))
    ]
    if not profiles:
        parser.error("no *.xplane.pb files were found")

    modes = {f"tracemill {command}": command for command in ["xprof", "convert"]}
    rounds: dict[str, list[Cost]] = {name: [] for name in ["xprof", *modes]}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(args.rounds):
            files = copies(profiles, Path(scratch, "profiles"))
            for name, command in modes.items():
                rounds[name].append(tracemill(args.tracemill, command, files, Path(scratch, "out"), args.cores))
            rounds["xprof"].append(xprof(args.xprof, files, args.cores))

    costs = {name: best(measured) for name, measured in rounds.items()}
    baseline = costs["xprof"]
    print(f"{len(profiles)} profiles, {sum(file.stat().st_size for file in profiles) / 1e6:.1f} MB\n")
    print("| Tool | Wall s | CPU s | As fast, by wall time | By CPU time |\n|---|---|---|---|---|")
    for name, cost in costs.items():
        ratios = f"{baseline.wall / cost.wall:.1f} | {baseline.cpu / cost.cpu:.1f}"
        print(f"| {name} | {cost.wall:.3f} | {cost.cpu:.3f} | {ratios} |")
    return int(baseline.wall / costs["tracemill xprof"].wall < args.at_least)


if __name__ == "__main__":
    sys.exit(main())
