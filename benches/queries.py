#!/usr/bin/env python3
"""Times each shipped query against DuckDB on the same lake.

    benches/queries.py [--lake LAKE]

Without a lake it makes one of 10,000 synthetic traces: 100 jobs, 25 nights and 4 ranks. tracemill's time is that of
its whole process. DuckDB's is the query alone, in a fresh connection that has already run lake.sql.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import duckdb
from measure import ROOT, best, default_binary, run

FLEET = "--jobs 100 --nights 25 --ranks 4 --slowed-jobs 10 --noise 0.01 --layers 0 --steps 2 --pytorch-names"


def make_lake(folder: Path) -> Path:
    run([default_binary("tracegen"), "-o", folder / "traces", *FLEET.split()])
    run([default_binary(), "convert", folder / "traces", "-o", folder / "lake", "--tables=summary", "--views=none"])
    return folder / "lake"


def in_duckdb(lake: Path, sql: str) -> float:
    with duckdb.connect() as db:
        db.execute("SET VARIABLE lake = ?", [str(lake)])
        db.execute((lake / "lake.sql").read_text())
        start = time.perf_counter()
        db.sql(sql).to_arrow_table()
        return time.perf_counter() - start


def compare(lake: Path, rounds: int) -> None:
    print(f"{'query':24}{'tracemill':>12}{'DuckDB':>12}{'ratio':>8}")
    for path in sorted((ROOT / "queries").glob("*.sql")):
        command: list[str | Path] = [default_binary(), "query", lake, path.stem, "--format", "csv"]
        pairs = [(run(command), in_duckdb(lake, path.read_text())) for _ in range(rounds)]
        ours, theirs = best(cost for cost, _ in pairs).wall, min(seconds for _, seconds in pairs)
        print(f"{path.stem:24}{ours * 1000:9.0f} ms{theirs * 1000:9.0f} ms{ours / theirs:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lake", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.lake or make_lake(Path(folder)), arguments.rounds)


if __name__ == "__main__":
    main()
