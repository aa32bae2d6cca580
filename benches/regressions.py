#!/usr/bin/env python3
"""Measures how well the query `regressions` finds slowdowns that were put into synthetic histories.

    benches/regressions.py [--seed N]

200 jobs have 30 nights each, with 1% noise. In 50 of them one op makes the last night's step 5% slower. It exits with
1 unless 90% of those are flagged with the right op, and at most 2% of the others are flagged.
"""

from __future__ import annotations

import argparse
import csv
import json
import tempfile
from pathlib import Path

from measure import default_binary, run

FLEET = "--jobs 200 --nights 30 --slowed-jobs 50 --noise 0.01 --layers 0 --no-memory --pytorch-names"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", default="0")
    seed = parser.parse_args().seed
    with tempfile.TemporaryDirectory() as folder:
        traces, lake = Path(folder) / "traces", Path(folder) / "lake"
        run([default_binary("tracegen"), "-o", traces, "--seed", seed, *FLEET.split()])
        run([default_binary(), "convert", traces, "-o", lake, "--tables=summary", "--views=none"])
        rows = json.loads(run([default_binary(), "query", lake, "regressions", "--format=json"]).output)
        truths = list(csv.DictReader((traces / "truth.csv").read_text().splitlines()))

    blamed = {row["job"]: row["op_name"] for row in rows}
    slowed = {truth["job"]: truth["op"] for truth in truths if truth["slowed"] == "true"}
    explained = sum(blamed.get(job) == op for job, op in slowed.items())
    false_alarms, others = len(blamed.keys() - slowed.keys()), len(truths) - len(slowed)
    print(f"slowed jobs flagged: {len(blamed) - false_alarms} of {len(slowed)}, {explained} with the right op")
    print(f"other jobs flagged: {false_alarms} of {others}")
    return int(explained < 0.9 * len(slowed) or false_alarms > 0.02 * others)


if __name__ == "__main__":
    raise SystemExit(main())
