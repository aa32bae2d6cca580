"""Converts on a Ray cluster: tasks stage the traces, and the caller publishes them once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tracemill import _convert
from tracemill._binary import Location, TracemillError, absolute, optional_module
from tracemill._convert import COUNTS, ConvertOptions, ConvertResult, Failure

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["convert"]


class _Killed(Exception):
    """A signal ended the program under a task, as when memory runs out. Another try can succeed."""


def convert(
    inputs: Location | Iterable[Location],
    lake: Location,
    *,
    files_per_task: int = 8,
    task_options: Mapping[str, Any] | None = None,
    **options: Unpack[ConvertOptions],
) -> ConvertResult:
    """`tracemill.convert`, spread over the tasks of the current Ray cluster.

    Every node needs this package, and must reach the inputs and the lake under the same paths or URLs. `jobs` (default
    1) and `memory` apply to each task. `task_options` go to `ray.remote`. The files of a task that Ray gives up on are
    failures in the result; everything else is published, and the next call takes them up again.
    """
    if files_per_task < 1:
        raise ValueError("files_per_task must be at least 1")
    ray = optional_module("ray", "ray")
    lake = absolute(lake)
    plan, _ = _convert.convert_report(inputs, lake, options, "--dry-run")
    sources = [entry["source"] for entry in plan["inputs"]]
    jobs = options.get("jobs") or 1
    per_task: ConvertOptions = {**options, "root": plan["root"], "jobs": jobs}
    defaults = {"name": "tracemill.stage", "num_cpus": jobs, "max_retries": 3, "retry_exceptions": [_Killed]}
    stage = ray.remote(**{**defaults, **(task_options or {})})(_stage)

    # Dealt out in turn, so that the large traces of one job do not all land in one task.
    task_count = -(-len(sources) // files_per_task)
    batches = [sources[first::task_count] for first in range(task_count)]
    tasks = [stage.remote(batch, lake, per_task) for batch in batches]
    results = [ConvertResult(unchanged=plan["unchanged"], skipped=plan["skipped"])]
    for batch, task in zip(batches, tasks, strict=True):
        try:
            results.append(ray.get(task))
        except ray.exceptions.RayError as error:
            results.append(_lost(batch, getattr(error, "cause", None) or error))
    _convert.publish(lake)
    return _total(results)


def _stage(sources: list[str], lake: str, options: ConvertOptions) -> ConvertResult:
    try:
        return _convert.convert(sources, lake, publish=False, **options)
    except TracemillError as error:
        if error.exit_code is not None and error.exit_code < 0:
            raise _Killed(str(error)) from None
        raise


def _lost(sources: list[str], error: BaseException) -> ConvertResult:
    failures = tuple(Failure(source, f"its Ray task failed: {error}") for source in sources)
    return ConvertResult(failed=len(failures), failures=failures, succeeded=False)


def _total(results: list[ConvertResult]) -> ConvertResult:
    return ConvertResult(
        **{count: sum(getattr(result, count) for result in results) for count in COUNTS},
        failures=tuple(failure for result in results for failure in result.failures),
        succeeded=all(result.succeeded for result in results),
    )
