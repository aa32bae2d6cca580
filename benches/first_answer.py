#!/usr/bin/env python3
"""Times the first answer of a fresh server against converting the trace.

    benches/first_answer.py TRACE [--beside FOLDER]

Each route gets a server of its own in each round, so nothing is cached. Times are wall times, and medians.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from measure import default_binary, run

ROUTES = {
    "/overview": {},
    "/operation/table": {"group_by": "OperationAndInputShape"},
    "/kernel/table": {"group_by": "KernelNameAndOpName"},
}


def first_answer(binary: Path, lake: Path, request: str) -> float:
    with subprocess.Popen([binary, "serve", lake, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.findall(r"http://[\d.:]+", server.stderr.readline() if server.stderr else "")[0]
            opener, start = build_opener(ProxyHandler({})), time.perf_counter()
            with opener.open(url + request) as answer:
                answer.read()
            return time.perf_counter() - start
        finally:
            server.terminate()


def first_trace(binary: Path, lake: Path) -> dict[str, str]:
    def view(*arguments: str) -> Any:
        return json.loads(run([binary, "view", lake, *arguments]).output)

    name = view("runs")["runs"][0]
    worker = view("workers", f"run={name}", "view=Kernel")[0]
    return {"run": name, "worker": worker, "span": view("spans", f"run={name}", f"worker={worker}")[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path, help="a trace with kernels, or a folder that holds one")
    parser.add_argument("--beside", type=Path, metavar="FOLDER", help="more traces to put in the served lake")
    parser.add_argument("--binary", type=Path, default=default_binary())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        lake, converting = Path(scratch, "lake"), []
        for _ in range(options.rounds):
            shutil.rmtree(lake, ignore_errors=True)
            converting.append(run([options.binary, "convert", options.trace, "-o", lake]).wall)
        address = first_trace(options.binary, lake)
        if options.beside:
            run([options.binary, "convert", options.beside, "-o", lake, "--run-prefix", "beside"], check=False)

        convert = statistics.median(converting)
        print(f"{'':20}{'ms':>8}{'/ convert':>12}\n{'convert':20}{1000 * convert:8.1f}")
        for route, params in ROUTES.items():
            request = f"{route}?{urlencode(address | params)}"
            seconds = statistics.median(first_answer(options.binary, lake, request) for _ in range(options.rounds))
            print(f"{route:20}{1000 * seconds:8.1f}{seconds / convert:12.3f}")


if __name__ == "__main__":
    main()
