"""Writes the large inputs of the benchmarks: real traces repeated to a size, and synthetic ones of extreme shapes."""

from __future__ import annotations

import gzip
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# The numbers that differ from one step to the next. Each repeat moves the times, and all ids by one amount.
NUMBERS = re.compile(
    rb'("(?:ts|[Ee]xternal id|correlation|id|Ev Idx|Profiler Event Index|Sequence number|'
    rb'Python id|Python parent id)": ?|ProfilerStep#)([1-9]\d*)'
)
IDS_OF_A_REPEAT = 10_000_000


def write(path: Path, pieces: Iterable[bytes]) -> int:
    """Gzips if the name says so, and returns the size before that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb", 6) if path.suffix == ".gz" else path.open("wb") as file:
        return sum(map(file.write, pieces))


def repeated_trace(source: Path, size: int) -> Iterator[bytes]:
    """A PyTorch trace whose events go on, later and with new ids, for about `size` bytes."""
    text = gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes()
    start = text.index(b"[", text.index(b'"traceEvents"')) + 1
    end = text.rindex(b"}", 0, text.rindex(b"]")) + 1
    parts = NUMBERS.split(text[start:end].replace(b"%", b"%%"))
    keys, numbers = parts[1::3], [int(digits) for digits in parts[2::3]]
    parts[2::3] = [b"%d"] * len(numbers)
    times, steps = ([n for key, n in zip(keys, numbers, strict=True) if word in key] for word in (b'"ts"', b"Step#"))
    length, step_count = max(times) - min(times) + 1000, max(steps, default=0) - min(steps, default=0) + 1
    shifts = [length if b'"ts"' in key else step_count if b"Step#" in key else IDS_OF_A_REPEAT for key in keys]
    template = b"".join(parts)
    yield text[:start]
    for repeat in range(max(1, round(size / (end - start)))):
        yield b"," * (repeat > 0) + template % tuple(n + repeat * by for n, by in zip(numbers, shifts, strict=True))
    yield text[end:]


def launches(count: int, per_step: int, devices: int = 1) -> Iterator[bytes]:
    """A synthetic trace of an op, a call and a kernel for each launch, at about 190 bytes an event."""
    host, device = b'"pid": 41234, "tid": 41234, "ts": %d.250, "dur": ', b'"pid": %d, "tid": 7, "ts": %d.750, "dur": '
    step = b'{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#%d", ' + host + b"%d},\n"
    launch = (
        b'{"ph": "X", "cat": "cpu_op", "name": "aten::op_%d", ' + host + b"12.125, "
        b'"args": {"External id": %d, "Record function id": 0, "Ev Idx": %d}},\n'
        b'{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", ' + host + b"4.375, "
        b'"args": {"External id": %d, "cbid": 211, "correlation": %d}},\n'
        b'{"ph": "X", "cat": "kernel", "name": "kernel_%d", ' + device + b"%d.5, "
        b'"args": {"External id": %d, "device": %d, "stream": 7, "correlation": %d}},\n'
    )

    def events(n: int) -> bytes:
        time, op, call, gpu = 1_790_000_000_000 + 20 * n, n + 1, n + 100, n % devices
        mark = step % (n // per_step, time, 20 * min(per_step, count - n)) if n % per_step == 0 else b""
        work = (n % 50, gpu, time + 12, 3 + n % 11, op, gpu, call)
        return mark + launch % (n % 50, time + 1, op, n, time + 3, op, call, *work)

    properties = b", ".join(b'{"id": %d, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}' % n for n in range(devices))
    yield b'{"schemaVersion": 1, "deviceProperties": [%b], "traceEvents": [\n' % properties
    yield from map(events, range(count))
    yield b'{"ph": "M", "name": "process_name", "pid": 41234, "args": {"name": "python"}}]}'
