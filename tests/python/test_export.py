"""Checks that exported traces convert to the figures of their originals."""

import json
import sys
from collections import Counter
from pathlib import Path

import duckdb
from support import DATA, run, shared, tracemill, traces


def export_all(lake, folder, name):
    for trace in traces(lake):
        file = folder / trace["run"] / name(trace)
        file.parent.mkdir(parents=True, exist_ok=True)
        tracemill("export", lake, trace["trace_id"], "-o", file)


def test_the_public_traces_survive_a_round_trip(tmp_path):
    tracemill("convert", shared() / "traces/kineto", "-o", tmp_path / "lake", "--views", "none")
    export_all(tmp_path / "lake", tmp_path / "exports", lambda trace: Path(trace["source"]).name)
    tracemill("convert", tmp_path / "exports", "-o", tmp_path / "again", "--views", "none")
    checked = run(
        sys.executable, shared() / "tools/check_lake.py", tmp_path / "again", shared() / "expected/kineto.json.gz"
    )
    assert " 0 failed" in checked


def test_every_format_exports_all_its_spans(tmp_path):
    tracemill("convert", DATA, "-o", tmp_path / "lake")
    export_all(tmp_path / "lake", tmp_path / "exports", lambda trace: f"{trace['trace_id']}.json")
    files = list((tmp_path / "exports").rglob("*.json"))
    assert len(files) == len(traces(tmp_path / "lake"))
    for file in files:
        events = json.loads(file.read_text())["traceEvents"]
        assert events and all({"ph", "name", "pid", "ts"} <= event.keys() for event in events), file
    tracemill("convert", tmp_path / "exports", "-o", tmp_path / "again")
    # An export adds a track for the steps that no op marks.
    marks = "WHERE pid IS DISTINCT FROM 'Steps'"
    for table in ("ops", "runtimes", "kernels", "python_calls"):
        sql = f"SELECT name, start_ns, duration_ns FROM '{tmp_path}/{{}}/{table}/*.parquet' {marks} ORDER BY ALL"
        assert duckdb.sql(sql.format("again")).fetchall() == duckdb.sql(sql.format("lake")).fetchall() != [], table


def test_jax_and_tensorflow_keep_their_steps(tmp_path):
    runs = [shared() / "traces/xprof" / run for run in ("jax_cpu", "tf2_cpu", "v100_tf2", "tpu_v6e")]
    tracemill("convert", *runs, "-o", tmp_path / "lake", "--views", "none")
    export_all(tmp_path / "lake", tmp_path / "exports", lambda trace: f"{trace['trace_id']}.json")
    tracemill("convert", tmp_path / "exports", "-o", tmp_path / "again", "--views", "none")
    sql = f"SELECT run, step FROM '{tmp_path}/{{}}/steps/*.parquet' ORDER BY ALL"
    assert duckdb.sql(sql.format("again")).fetchall() == duckdb.sql(sql.format("lake")).fetchall() != []


def test_a_step_of_a_long_trace_has_all_its_rows(tmp_path):
    """Each table has several row groups, most of which the export passes over."""
    events = [{"ph": "X", "cat": "python_function", "name": "main", "pid": 1, "tid": 1, "ts": 0, "dur": 3_100_000}]
    for step in range(30):
        mark = {"cat": "user_annotation", "name": f"ProfilerStep#{step}", "ts": step * 100_000, "dur": 100_000}
        events.append(events[0] | mark)
    for start in range(0, 3_000_000, 10):
        events.append(events[0] | {"cat": "cpu_op", "name": "aten::mm", "ts": start + 1, "dur": 5})
        events.append(events[0] | {"name": "forward", "ts": start, "dur": 8})
    (tmp_path / "long.json").write_text(json.dumps({"traceEvents": events}))
    tracemill("convert", tmp_path / "long.json", "-o", tmp_path / "lake", "--views", "none")
    (trace,) = traces(tmp_path / "lake")
    # Step 13 lies across the end of the first row group.
    for step in (0, 13, 29):
        tracemill("export", tmp_path / "lake", trace["trace_id"], "--step", str(step), "-o", tmp_path / "step.json")
        names = Counter(event["name"] for event in json.loads((tmp_path / "step.json").read_text())["traceEvents"])
        assert (names["aten::mm"], names["forward"], names["main"]) == (10_000, 10_000, 1)
