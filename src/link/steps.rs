//! Finds the steps, stretches each over the device work that it launched, and tells every event its step.

use super::completeness;
use super::iterations::{self, Source};
use crate::knowledge::{Rules, StepMarker};
use crate::trace::distortions::UNMARKED_STEPS;
use crate::trace::{Id, IdVec, Kernel, NameMap, Nanos, Op, OpKind, ProblemKind, Span, Step, StepId, Trace};

pub const NO_STEP_MARKS: ProblemKind = ProblemKind::info(
    "no_step_marks",
    "The trace has no step marks, so all of it is step 0. Call `step()` on the profiler, or pass --step-marker.",
);

pub const FOUND_STEPS: ProblemKind =
    ProblemKind::info("found_steps", "The trace has no step marks, and its steps were found by `--step-marker auto`.");

pub const UNMATCHED_STEP_MARKER: ProblemKind = ProblemKind::warning(
    "unmatched_step_marker",
    "`--step-marker` matches no op of the trace, so it has the steps that it would have without the flag.",
);

pub fn report_unmatched(trace: &mut Trace, step_marker: Option<&StepMarker>) {
    let Some(marker @ StepMarker::Ops(_)) = step_marker else { return };
    let needs_no_steps = trace.header.is_helper || trace.header.is_snapshot || trace.is_recording();
    if !needs_no_steps && !trace.op_sites.iter().any(|site| marker.names(&trace.strings[site.label.name])) {
        trace.problems.count(&UNMATCHED_STEP_MARKER, 1);
    }
}

/// The steps that a format states stand, unless a rule or --step-marker names others.
pub fn drop_overruled(trace: &mut Trace) {
    let is_named_mark = |op: &Op| op.kind == OpKind::Step && trace.op_sites[op.site].kind != OpKind::Step;
    if !trace.steps.is_empty() && trace.ops.iter().any(is_named_mark) {
        trace.steps.clear();
        trace.kernels.iter_mut().for_each(|kernel| kernel.step = None);
    }
}

pub fn link(trace: &mut Trace, takes_iterations: bool, rules: &Rules) {
    let is_stated = !trace.steps.is_empty();
    if is_stated {
        find_marks(trace);
    } else {
        trace.problems.withdraw(NO_STEP_MARKS.name);
        trace.steps = marked_steps(trace, rules);
    }
    if trace.steps.is_empty() && trace.header.is_helper {
        return assign(trace, false);
    }
    if trace.steps.is_empty() && !trace.is_recording() {
        look_for_iterations(trace, takes_iterations);
    }
    if trace.header.is_snapshot {
        assign(trace, false);
        return trace.steps.iter_mut().for_each(|step| step.complete = false);
    }
    if trace.steps.is_empty() {
        let whole = whole_trace(trace).map(|host| Step { host, span: host, complete: true, ..Step::default() });
        trace.steps.extend(whole);
        trace.problems.count(&NO_STEP_MARKS, trace.steps.len());
    }
    assign(trace, is_stated);
    let launched = stretch(trace, is_stated);
    completeness::judge(trace, &launched);
}

fn look_for_iterations(trace: &mut Trace, takes_them: bool) {
    let Some(found) = iterations::find(trace) else { return };
    let what = found.describe(trace);
    if takes_them {
        let marks = if let Source::Marks(ops, _) = &found.source { &ops[..] } else { &[] };
        for &op in marks {
            trace.ops[op].kind = OpKind::Step;
            trace.op_classes[trace.ops[op].site].kind = OpKind::Step;
        }
        let steps = found.spans.iter().enumerate().map(|(index, &host)| Step {
            number: index as i64,
            op: marks.get(index).copied(),
            host,
            span: host,
            complete: true,
            batch: None,
        });
        trace.steps = steps.collect();
        trace.problems.count(&FOUND_STEPS, 1);
        trace.problems.explain(&FOUND_STEPS, what);
    } else if !trace.header.is_snapshot {
        let advice = format!("{what} If those are steps, pass {}.", found.flag(trace));
        trace.problems.count(&UNMARKED_STEPS, 1);
        trace.problems.explain(&UNMARKED_STEPS, advice);
    }
    (trace.iterations, trace.has_found_steps) = (found.spans, takes_them);
}

/// Gives each step that the reader stated the op that marks it, if one does.
fn find_marks(trace: &mut Trace) {
    for (id, op) in trace.ops.with_ids().filter(|(_, op)| op.kind == OpKind::Step) {
        let first = trace.steps.partition_point(|step| step.host.start < op.span.start);
        if let Some(step) = trace.steps.get_mut(first).filter(|step| step.host == op.span) {
            step.op = Some(id);
        }
    }
}

fn marked_steps(trace: &Trace, rules: &Rules) -> IdVec<StepId, Step> {
    let mut marks: Vec<_> =
        trace.ops.with_ids().filter(|(_, op)| op.kind == OpKind::Step && trace.is_clocked(op.span)).collect();
    marks.sort_by_key(|(_, op)| op.span.start);
    let mut batches = NameMap::new(&trace.strings);
    let steps = marks.into_iter().enumerate().map(|(index, (id, op))| {
        let number = trace.op_classes[op.site].step_number.get().unwrap_or(index as i64);
        let name = trace.op_name(id);
        let batch = *batches.entry(Some(name), || rules.batch(&trace.strings[name]));
        Step { number, op: Some(id), host: op.span, span: op.span, complete: true, batch }
    });
    steps.collect()
}

fn whole_trace(trace: &Trace) -> Option<Span> {
    let ops = trace.ops.iter().filter(|op| op.kind != OpKind::Module).map(|op| op.span);
    let host = ops.chain(trace.calls.iter().map(|call| call.span));
    let device = trace.kernels.iter().map(|kernel| kernel.span);
    let clocked = |span: &Span| trace.is_clocked(*span);
    Span::around(host.filter(clocked)).or_else(|| Span::around(device.filter(clocked)))
}

/// Answers which step's host span holds a time. Where steps overlap, the one that started last does.
struct Timeline {
    /// From each time on, until the next entry's.
    changes: Vec<(Nanos, Option<StepId>)>,
    last: (Span, Option<StepId>),
}

impl Timeline {
    fn new(steps: &IdVec<StepId, Step>) -> Self {
        let mut changes = vec![(Nanos::MIN, None)];
        let mut open: Vec<(Nanos, StepId)> = Vec::new();
        let starts = steps.with_ids().map(|(id, step)| (step.host, Some(id)));
        for (host, id) in starts.chain([(Span::at(Nanos::MAX, 0), None)]) {
            while let Some((end, _)) = open.pop_if(|(end, _)| *end <= host.start) {
                changes.push((end, open.last().map(|&(_, id)| id)));
            }
            while open.pop_if(|(end, _)| *end <= host.end).is_some() {}
            open.extend(id.map(|id| (host.end, id)));
            changes.push((host.start, id));
        }
        Timeline { changes, last: (Span::default(), None) }
    }

    #[inline]
    fn step_at(&mut self, time: Nanos) -> Option<StepId> {
        if !self.last.0.holds(time) {
            let next = self.changes.partition_point(|&(from, _)| from <= time).min(self.changes.len() - 1);
            let (from, step) = self.changes[next - 1];
            self.last = (Span::new(from, self.changes[next].0), step);
        }
        self.last.1
    }
}

fn assign(trace: &mut Trace, is_stated: bool) {
    let Trace { steps, ops, calls, frames, memory, .. } = trace;
    let (mut of_ops, mut timeline) = (Timeline::new(steps), Timeline::new(steps));
    rayon::join(
        || ops.iter_mut().for_each(|op| op.step = of_ops.step_at(op.span.start)),
        || {
            calls.iter_mut().for_each(|call| call.step = timeline.step_at(call.span.start));
            frames.iter_mut().for_each(|frame| frame.step = timeline.step_at(frame.span.start));
            memory.iter_mut().for_each(|record| record.step = timeline.step_at(record.time));
        },
    );
    // Steps that were found in device work without launches lie on the device.
    if trace.has_found_steps && trace.kernels.iter().all(|kernel| trace.launch_of(kernel).is_none()) {
        return trace.kernels.iter_mut().for_each(|kernel| kernel.step = timeline.step_at(kernel.span.start));
    }
    for kernel in trace.kernels.iter_mut().filter(|_| !is_stated) {
        let of_op = || trace.ops[kernel.launching_op()?].step;
        kernel.step = kernel.call.map_or_else(of_op, |call| trace.calls[call].step);
    }
}

/// What a step launched: the device work of the calls that lie inside its host span.
#[derive(Clone, Copy, Default)]
struct Launched {
    span: Option<Span>,
    count: usize,
}

/// Returns how many device events each step launched.
fn stretch(trace: &mut Trace, is_stated: bool) -> Vec<usize> {
    let launcher = |kernel: &Kernel| {
        if is_stated || kernel.call.is_none() {
            return kernel.step;
        }
        let call = &trace.calls[kernel.call?];
        call.step.filter(|&step| call.span.end <= trace.steps[step].host.end)
    };
    let clocked = || trace.kernels.iter().filter(|kernel| trace.is_clocked(kernel.span));
    let mut launched = vec![Launched::default(); trace.steps.len()];
    for kernel in clocked() {
        if let Some(work) = launcher(kernel).map(|step| &mut launched[step.index()]) {
            work.span = Span::around(work.span.into_iter().chain([kernel.span]));
            work.count += 1;
        }
    }
    let counts: Vec<_> = launched.iter().map(|work| work.count).collect();
    if counts.iter().all(|&count| count == 0) {
        return counts;
    }

    // Work from before the first step can keep the device busy well into it.
    let leftover = launched[0].span.and_then(|first| {
        let earlier = clocked().take_while(|kernel| kernel.span.start < first.start);
        earlier.filter(|kernel| kernel.span.end < first.start && launcher(kernel).is_none()).map(|k| k.span.end).max()
    });
    let mut previous = leftover.unwrap_or(Nanos::MIN);
    // A server's host runs a step ahead, so at first the device is busy with a step that the trace can lack.
    let mut awaits_device = trace.is_server();
    for (step, work) in trace.steps.iter_mut().zip(launched) {
        if let Some(first) = work.span.filter(|_| awaits_device) {
            (previous, awaits_device) = (previous.max(first.start), false);
        }
        let start = step.host.start.max(previous);
        previous = start.max(step.host.end).max(work.span.map_or(start, |span| span.end));
        step.span = Span::new(start, previous);
    }
    counts
}
