#!/usr/bin/env python3
"""Measures the size of a large lake's report, and what a served page costs in a large lake against a small one.

    benches/report.py [--keep FOLDER]

Both lakes are generated. Pages are timed with the cache of answers off, so each is built anew. Times are wall times,
and medians. "First" is the first page of a fresh server, which for the fleet's pages includes reading the lake.
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from measure import default_binary, run

MOST_MEGABYTES = 15


def lake_of(options: argparse.Namespace, folder: Path, jobs: int, shape: str) -> Path:
    """Ten nights of two ranks for each job."""
    traces, lake = folder / "traces", folder / "lake"
    if not lake.exists():
        fleet = f"--jobs {jobs} --nights 10 --ranks 2 --slowed-jobs {max(1, jobs // 20)} --noise 0.01 --gzip {shape}"
        run([options.tracegen, "-o", traces, *fleet.split()])
        run([options.binary, "convert", traces, "-o", lake])
    return lake


def addresses(binary: Path, lake: Path) -> dict[str, dict[str, str]]:
    sql = "SELECT job, run, trace_id, capture_id FROM traces WHERE job = 'job-000' ORDER BY started_at DESC LIMIT 1"
    (trace,) = json.loads(run([binary, "query", lake, sql, "--format", "json"]).output)
    return {
        "fleet": {},
        "list of traces": {"list": "traces"},
        "job": {"job": trace["job"]},
        "run": {"run": trace["run"]},
        "capture": {"capture": trace["capture_id"]},
        "trace": {"trace": trace["trace_id"]},
        "diff": {"change": trace["capture_id"]},
    }


@contextlib.contextmanager
def serving(binary: Path, lake: Path) -> Iterator[str]:
    command = [str(binary), "serve", str(lake), "--port", "0", "--cache-mb", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.findall(r"http://[\d.:]+", server.stderr.readline() if server.stderr else "")[0]
        finally:
            server.terminate()


def milliseconds(url: str) -> float:
    opener, start = build_opener(ProxyHandler({})), time.perf_counter()
    with opener.open(Request(url, headers={"Accept-Encoding": "gzip"})) as answer:
        body = answer.read()
    elapsed = time.perf_counter() - start
    assert b"<section" in gzip.decompress(body), url
    return 1000 * elapsed


def page_costs(binary: Path, lakes: list[Path], rounds: int) -> None:
    pages = [addresses(binary, lake) for lake in lakes]
    print(f"{'ms':16}{'small':>8}{'large':>8}{'ratio':>8}{'first, small':>16}{'first, large':>16}")
    for name in pages[0]:
        with contextlib.ExitStack() as servers:
            urls, first = [], []
            for lake, known in zip(lakes, pages, strict=True):
                urls.append(f"{servers.enter_context(serving(binary, lake))}/?{urlencode(known[name])}")
                first.append(milliseconds(urls[-1]))
                # A fresh server reads the fleet's figures in the background, which is not the page's cost.
                milliseconds(urls[-1].split("?")[0])
            # The lakes take turns, so that other work on the machine disturbs both alike.
            times = [[milliseconds(url) for url in urls] for _ in range(rounds)]
        small, large = map(statistics.median, zip(*times, strict=True))
        print(f"{name:16}{small:8.1f}{large:8.1f}{large / small:8.2f}{first[0]:16.1f}{first[1]:16.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=default_binary())
    parser.add_argument("--tracegen", type=Path, default=default_binary("tracegen"))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the lakes here, and use them again")
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder, report = options.keep or Path(scratch), Path(scratch, "report.html")
        cost = run([options.binary, "report", lake_of(options, folder / "1000", 50, "--modules"), "-o", report])
        megabytes, pages = report.stat().st_size / 1e6, report.read_text().count('" data-page="') + 1
        print(f"The report of 1,000 traces: {megabytes:.1f} MB, {pages} pages, {cost.wall:.1f} s\n")

        print("Served pages of 100 traces (small) and of 10,000 (large)")
        lakes = [lake_of(options, folder / str(20 * jobs), jobs, "--layers 0 --steps 2") for jobs in (5, 500)]
        page_costs(options.binary, lakes, options.rounds)
    if megabytes >= MOST_MEGABYTES:
        raise SystemExit(f"the report is not under {MOST_MEGABYTES} MB")


if __name__ == "__main__":
    main()
