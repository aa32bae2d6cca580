//! Ties the events of a trace together: who is whose parent, who launched what, and in which step.

mod backward;
mod launches;
mod memory;
mod nesting;
mod order;
mod stacks;
mod steps;
mod tensor_cores;
#[cfg(test)]
mod tests;
mod times;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use regex::Regex;

pub use stacks::module_name;
pub use tensor_cores::TensorCoreRules;

use crate::trace::{IdVec, OpKind, OpSiteId, Span, Trace};

#[derive(Debug, Default)]
pub struct Options {
    /// Ops whose name matches are the steps.
    pub step_marker: Option<Regex>,
    pub tensor_cores: TensorCoreRules,
}

/// Sorts the events, and sets every field that the model leaves to it.
pub fn link(trace: &mut Trace, options: &Options) -> Result<()> {
    measure(trace)?;
    assign_kinds(trace, options.step_marker.as_ref());
    nesting::nest(trace);
    let Trace { ops, calls, kernels, memory, memory_sites, flows, .. } = trace;
    let ((), by_flows) = rayon::join(
        || launches::link(ops, calls, kernels, flows),
        || {
            memory::link(memory, memory_sites, ops);
            backward::by_flows(flows, ops)
        },
    );
    trace.flows = Vec::new();
    launches::report(trace);
    backward::link(trace, by_flows);
    nesting::absorb_repeats(trace);
    stacks::assign_modules(trace);
    stacks::assign_call_stacks(trace);
    launches::classify_kernels(trace, &options.tensor_cores);
    times::host(trace);
    times::device(trace);
    steps::link(trace);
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

fn assign_kinds(trace: &mut Trace, step_marker: Option<&Regex>) {
    let is_marked = |name| step_marker.is_some_and(|marker| marker.is_match(&trace.strings[name]));
    let marked: IdVec<OpSiteId, bool> = trace.op_sites.iter().map(|site| is_marked(site.label.name)).collect();
    // Steps of two kinds would overlap, so the user's marks take the place of the profiler's.
    let profiler_step = if marked.contains(&true) { OpKind::Annotation } else { OpKind::Step };
    let kinds = trace.op_sites.iter().zip(marked.iter()).map(|(site, &marked)| match site.kind {
        _ if marked => OpKind::Step,
        OpKind::Step => profiler_step,
        kind => kind,
    });
    let kinds: IdVec<OpSiteId, OpKind> = kinds.collect();
    trace.ops.par_iter_mut().with_min_len(1 << 16).for_each(|op| op.kind = kinds[op.site]);
}
