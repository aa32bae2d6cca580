#!/usr/bin/env python3
"""Counts the instructions of one conversion, and fails if they grew by more than a tenth.

    .ci/instructions.py TRACEMILL TRACEGEN [--record]

Unlike time, the count does not depend on what else the machine does. It does depend on the compiler and on the
processor's family, so record it again after a change of either, or after a deliberate change in cost.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
from pathlib import Path

RECORD = Path(__file__).with_suffix(".txt")
ALLOWED_GROWTH = 0.10


def count(tracemill: str, tracegen: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        traces, counts = Path(scratch, "traces"), Path(scratch, "counts")
        trace = ["--size", "40M", "--layers", "12", "--modules", "--python", "--gzip"]
        subprocess.run([tracegen, "-o", traces, *trace], check=True)
        valgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={counts}"]
        subprocess.run(
            [*valgrind, tracemill, "convert", traces, "-o", Path(scratch, "lake"), "--jobs", "1"], check=True
        )
        return int(re.findall(r"^(?:summary|totals): (\d+)", counts.read_text(), re.MULTILINE)[0])


def main(tracemill: str, tracegen: str, *flags: str) -> int:
    found = count(tracemill, tracegen)
    if "--record" in flags:
        RECORD.write_text(f"{found}\n")
    recorded = int(RECORD.read_text())
    print(f"{found:,} instructions, {found / recorded:.3f} times the recorded {recorded:,}")
    return int(found > recorded * (1 + ALLOWED_GROWTH))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
