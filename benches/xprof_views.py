#!/usr/bin/env python3
"""Makes `op_profile` and `roofline_model` of XSpace files beside XProf and xprof-rs, and prints the ratios.

    benches/xprof_views.py PROFILES... [--xprof PYTHON] [--xprof-rs PROGRAM] [--repeat-to 100]

PYTHON has `xprof` installed. It is called as a library, with its cache off and its import time left out. xprof-rs
serves both views from one reading of a profile, and the time that its server takes to start is left out. tracemill's
times are those of whole processes: `xprof` makes just the two views, and `convert` also every table and other view.
All get the same files and cores, in turns, and the best round counts.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

from measure import Cost, best, default_binary, on_cores, run
from repeated_profile import repeated_profile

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
    targets = [folder / "plugins" / "profile" / f"run{index}" / profile.name for index, profile in enumerate(profiles)]
    for profile, target in zip(profiles, targets, strict=True):
        target.parent.mkdir(parents=True)
        shutil.copyfile(profile, target)
    return targets


def xprof(python: Path, files: list[Path], cores: int | None) -> Cost:
    process = run([python, "-c", XPROF, *files], cores)
    cpu, wall = json.loads(process.output.splitlines()[-1])
    return Cost(cpu, wall, process.peak_bytes, "")


def cpu_so_far(process: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process}/task").glob("*/schedstat")) / 1e9


def xprof_rs(program: Path, files: list[Path], cores: int | None) -> Cost:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(program), "--logdir", str(files[0].parents[3]), "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=on_cores(cores))
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.01)
    try:
        at_start, start = cpu_so_far(server.pid), time.perf_counter()
        for file in files:
            for view in VIEWS:
                query = {"run": file.parent.name, "tag": view, "host": file.name.removesuffix(".xplane.pb")}
                fetch(f"http://127.0.0.1:{port}/data?{urllib.parse.urlencode(query)}").read()
        wall = time.perf_counter() - start
    finally:
        server.kill()
    _, _, usage = os.wait4(server.pid, 0)
    return Cost(usage.ru_utime + usage.ru_stime - at_start, wall, usage.ru_maxrss * 1024, "")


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
    parser.add_argument("--xprof", type=Path, metavar="PYTHON")
    parser.add_argument("--xprof-rs", type=Path, metavar="PROGRAM")
    parser.add_argument("--repeat-to", type=int, metavar="MB", help="repeat each profile's events to this size")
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

    peers = {"xprof": (xprof, args.xprof), "xprof-rs": (xprof_rs, args.xprof_rs)}
    peers = {name: (measure, program) for name, (measure, program) in peers.items() if program}
    if not peers:
        parser.error("give --xprof or --xprof-rs")

    modes = {f"tracemill {command}": command for command in ["xprof", "convert"]}
    rounds: dict[str, list[Cost]] = {name: [] for name in [*modes, *peers]}
    with tempfile.TemporaryDirectory() as scratch:
        if args.repeat_to:
            profiles = copies(profiles, Path(scratch, "repeated"))
            for profile in profiles:
                profile.write_bytes(repeated_profile(profile.read_bytes(), args.repeat_to * 10**6))
        print(f"{len(profiles)} profiles, {sum(file.stat().st_size for file in profiles) / 1e6:.1f} MB\n")
        for _ in range(args.rounds):
            files = copies(profiles, Path(scratch, "profiles"))
            for name, command in modes.items():
                rounds[name].append(tracemill(args.tracemill, command, files, Path(scratch, "out"), args.cores))
            for name, (measure, program) in peers.items():
                rounds[name].append(measure(program, copies(profiles, Path(scratch, "profiles")), args.cores))

    costs = {name: best(measured) for name, measured in rounds.items()}
    for name, cost in costs.items():
        print(f"{name:18}{cost.wall:7.3f} s {cost.cpu:7.3f} s of CPU {cost.peak_bytes / 1e6:5.0f} MB")
    for ours in modes:
        for peer in peers:
            wall, cpu = costs[peer].wall / costs[ours].wall, costs[peer].cpu / costs[ours].cpu
            print(f"{ours} is {wall:.1f} times as fast as {peer} by wall time, and {cpu:.1f} by CPU time")
    return int(any(costs[peer].wall / costs["tracemill xprof"].wall < args.at_least for peer in peers))


if __name__ == "__main__":
    sys.exit(main())
