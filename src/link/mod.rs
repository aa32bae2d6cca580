//! Ties the events of a trace together: who is whose parent, who launched what, and in which step.

mod backward;
mod classify;
mod completeness;
mod earlier_work;
mod families;
mod impossible;
mod iterations;
mod launches;
mod memory;
mod missing_work;
mod nested_marks;
mod nesting;
mod pauses;
mod sorting;
mod stacks;
mod steps;
#[cfg(test)]
mod tests;
mod times;
mod understood;
mod undo;
mod unfinished;

use anyhow::{Result, ensure};

pub use self::steps::{FOUND_STEPS, NO_STEP_MARKS, UNMATCHED_STEP_MARKER};
pub use self::undo::undo;
use crate::knowledge::{Rules, StepMarker};
use crate::trace::{Span, Trace};

/// Sorts the events, and sets every field that the model leaves to it.
pub fn link(trace: &mut Trace, step_marker: Option<&StepMarker>, rules: &Rules) -> Result<()> {
    measure(trace)?;
    understood::report(trace);
    classify::sites(trace, step_marker, rules);
    steps::drop_overruled(trace);
    nested_marks::keep_innermost(trace);
    nesting::nest(trace);
    if unfinished::cut(trace) {
        nesting::nest_again(trace);
    }
    impossible::cut(trace);
    if !trace.distortions.cut_kernels.is_empty() {
        measure(trace)?;
    }
    let Trace { ops, calls, kernels, memory, memory_sites, flows, details, .. } = trace;
    let ((), by_flows) = rayon::join(
        || launches::link(ops, calls, kernels, flows),
        || {
            memory::link(memory, memory_sites, &details.allocators, ops);
            backward::by_flows(flows, ops)
        },
    );
    trace.flows = Vec::new();
    launches::report(trace);
    missing_work::find(trace);
    backward::link(trace, by_flows);
    nesting::absorb_repeats(trace);
    stacks::assign_modules(trace);
    stacks::assign_call_stacks(trace);
    classify::kernels(trace);
    families::assign(trace, rules);
    times::host(trace);
    times::device(trace);
    steps::link(trace, matches!(step_marker, Some(StepMarker::Auto)), rules);
    steps::report_unmatched(trace, step_marker);
    pauses::find(trace, rules);
    Ok(())
}

/// Finds the trace's span, and makes sure that no later sum or difference of its times can overflow.
fn measure(trace: &mut Trace) -> Result<()> {
    const LIMIT: i64 = 1 << 62;
    let (mut earliest, mut latest, mut total) = (i64::MAX, i64::MIN, 0i64);
    (trace.ops.iter().map(|op| op.span))
        .chain(trace.calls.iter().map(|call| call.span))
        .chain(trace.kernels.iter().map(|kernel| kernel.span))
        .chain(trace.frames.iter().map(|frame| frame.span))
        .chain(trace.memory.iter().map(|record| Span::at(record.time, 0)))
        .chain(trace.others.iter().filter_map(|event| Some(Span::at(event.start.get()?, event.duration.get()?))))
        .for_each(|span| {
            total = total.saturating_add(span.end.saturating_sub(span.start));
            if trace.is_clocked(span) {
                (earliest, latest) = (earliest.min(span.start), latest.max(span.end));
            }
        });
    let sane = earliest > -LIMIT / 2 && latest < LIMIT && total < LIMIT;
    ensure!(sane, "its times are out of range: they lie or add up to more than a century from zero");
    trace.span = (earliest <= latest).then(|| Span::new(earliest, latest));
    Ok(())
}
