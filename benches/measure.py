"""Runs a command and measures what it costs."""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    cpu: float
    """User and system seconds, of all threads."""
    wall: float
    peak_bytes: int
    output: str
    code: int = 0


def default_binary(name: str = "tracemill") -> Path:
    """The program that the environment variable of its name gives, else the release build."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    return Path(os.environ.get(name.upper(), target / "release" / name))


def on_cores(cores: int | None) -> Callable[[], None]:
    """A `preexec_fn` that holds a child to so many cores, or to all."""
    allowed = sorted(os.sched_getaffinity(0))[-cores if cores else 0 :]
    return lambda: os.sched_setaffinity(0, allowed)


def run(command: Command, cores: int | None = None, check: bool = True) -> Cost:
    """Runs a command on so many cores, or on all."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=messages, preexec_fn=on_cores(cores))
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if check and child.returncode:
            raise SystemExit(f"{command[0]} ended with {child.returncode}:\n{messages.read()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * 1024, output.read(), child.returncode)


def best(costs: Iterable[Cost]) -> Cost:
    """The round that other work on the machine disturbed least."""
    rounds = list(costs)
    least = min(rounds, key=lambda cost: cost.cpu)
    return Cost(least.cpu, min(cost.wall for cost in rounds), least.peak_bytes, least.output)


@dataclass(frozen=True)
class Check:
    """A figure with its target."""

    label: str
    figure: float
    most: float = math.inf
    least: float = 0


def print_checks(checks: Iterable[Check]) -> int:
    """Prints each as it comes, and returns an exit code."""
    missed = False
    for check in checks:
        is_met = check.least <= check.figure <= check.most
        print(
            f"{check.label}: {check.figure:.3g} (target {check.least or check.most}){'' if is_met else ' MISSED'}",
            flush=True,
        )
        missed |= not is_met
    return int(missed)
