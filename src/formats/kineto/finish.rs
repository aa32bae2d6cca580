//! Does what needs the whole file: pairs `B` with `E`, adds the base time, and reports problems.

use std::collections::BTreeSet;

use super::builder::{Builder, Half, NO_TIME, Target};
use super::header::RawHeader;
use super::{ascend, names, vendors};
use crate::formats::ReadError;
use crate::formats::conventions::NEGATIVE_DURATION;
use crate::formats::details;
use crate::formats::json::scan;
use crate::trace::*;

pub const MISSING_TIME: ProblemKind = ProblemKind::warning(
    "missing_time",
    "A span has no usable `ts` or `dur`. It takes the trace's start, or a duration of 0.",
);
pub const ZERO_TIMESTAMP: ProblemKind = ProblemKind::warning(
    "zero_timestamp",
    "An event has a `ts` of 0 on a clock that started long before. It is kept, but lies outside all windows.",
);
pub const UNFINISHED_OPS: ProblemKind =
    ProblemKind::info("unfinished_ops", "An op had no end when the profiler stopped, and is written as ending there.");
pub const UNKNOWN_CATEGORY: ProblemKind =
    ProblemKind::info("unknown_category", "Spans of an unknown category count in no figure. They are in `events`.");
pub const MERGED_RANKS: ProblemKind = ProblemKind::warning(
    "merged_ranks",
    "The file holds several ranks, whose ids can collide and link the wrong events. Convert each rank's own file.",
);

pub fn finish(builder: Builder, header: RawHeader) -> Result<Trace, ReadError> {
    let Builder { mut trace, halves, negative_durations, missing_durations, .. } = builder;
    trace.problems.count(&NEGATIVE_DURATION, negative_durations);
    trace.problems.count(&MISSING_TIME, missing_durations);
    pair_halves(&mut trace, halves);
    conclude(&mut trace, &header)?;
    Ok(trace)
}

/// This also runs on a trace that is put together from its tables, whose events it must then leave as they are.
pub fn conclude(trace: &mut Trace, header: &RawHeader) -> Result<(), ReadError> {
    if let Some(base) = header.far_base_time() {
        return Err(ReadError::Invalid(format!("its baseTimeNanoseconds, {base:.40}, is out of range")));
    }
    trace.header = header.parse();
    let known_bare_spans = ascend::sort_spans(trace);
    vendors::mark_mtia_devices(trace);
    vendors::mend_windows_paths(trace);
    if header.is_lightning() {
        vendors::mark_lightning_modules(trace);
    }
    set_clock(trace);
    report_unknown_categories(trace, known_bare_spans);
    details::decode(trace);
    report_unfinished_ops(trace);
    report_merged_ranks(trace);
    Ok(())
}

fn pair_halves(trace: &mut Trace, mut halves: Vec<Half>) {
    let Some(last_half) = halves.iter().map(|half| half.time).max() else { return };
    let spans = trace.ops.iter().map(|op| op.span).chain(trace.calls.iter().map(|call| call.span));
    let last = spans.map(|span| span.end).fold(last_half, Nanos::max);
    halves.sort_by_key(|half| (half.template.thread, half.time));
    for thread in halves.chunk_by(|a, b| a.template.thread == b.template.thread) {
        let mut open = Vec::new();
        for half in thread {
            let Target::End(label) = half.template.target else {
                open.push(half);
                continue;
            };
            let begin = open.pop().inspect(|begin| close(trace, begin, half.time, Some(half)));
            // An end that says more than the time, or ends nothing, keeps a row of its own.
            if begin.is_none() || label.args.is_some() {
                let (start, phase) = (Some(half.time).into(), Some(trace.strings.intern("E")));
                trace.others.push(OtherEvent {
                    start,
                    thread: half.template.thread,
                    phase,
                    label,
                    ..OtherEvent::default()
                });
            }
        }
        trace.problems.count(&UNFINISHED_OPS, open.len());
        open.into_iter().for_each(|begin| close(trace, begin, last, None));
    }
}

fn close(trace: &mut Trace, begin: &Half, end: Nanos, said: Option<&Half>) {
    let span = Span::new(begin.time, if begin.time == NO_TIME { NO_TIME } else { end });
    let external_id = said.and_then(|end| end.external_id.get()).or(begin.external_id.get()).into();
    let correlation = said.and_then(|end| end.correlation.get()).or(begin.correlation.get()).into();
    match begin.template.target {
        Target::Op(_) => {
            let op = &mut trace.ops[OpId::new(begin.row)];
            *op = Op { span, external_id, ..*op };
        }
        Target::Call(_) => {
            let call = &mut trace.calls[CallId::new(begin.row)];
            *call = Call { span, external_id, correlation, ..*call };
        }
        Target::Kernel(_) => {
            let kernel = &mut trace.kernels[KernelId::new(begin.row)];
            *kernel = Kernel { span, external_id, correlation, ..*kernel };
        }
        Target::Frame(_) => trace.frames[FrameId::new(begin.row)].span = span,
        _ => {
            let (duration, phase) = (Some(span.duration()).into(), Some(trace.strings.intern("X")));
            trace.others[begin.row] = OtherEvent { duration, phase, ..trace.others[begin.row] };
        }
    }
}

/// Visits the span of every event but the other ones.
pub fn for_each_span(trace: &mut Trace, mut visit: impl FnMut(&mut Span)) {
    trace.ops.iter_mut().for_each(|op| visit(&mut op.span));
    trace.calls.iter_mut().for_each(|call| visit(&mut call.span));
    trace.kernels.iter_mut().for_each(|kernel| visit(&mut kernel.span));
    for frame in trace.frames.iter_mut() {
        let mut span = frame.span;
        visit(&mut span);
        frame.span = span;
    }
    for record in trace.memory.iter_mut() {
        let mut span = Span::at(record.time, 0);
        visit(&mut span);
        record.time = span.start;
    }
}

/// Adds the base time to every time, and deals with the events that have none.
fn set_clock(trace: &mut Trace) {
    const LONG_BEFORE: Nanos = 60_000_000_000;
    let base = trace.header.base_time.unwrap_or(0);
    let (mut earliest, mut latest, mut zeros, mut missing) = (Nanos::MAX, Nanos::MIN, 0, 0);
    for_each_span(trace, |span| {
        match span.start {
            NO_TIME => return missing += 1,
            0 => zeros += 1,
            start => (earliest, latest) = (earliest.min(start), latest.max(start)),
        }
        *span = Span::new(span.start + base, span.end.saturating_add(base));
    });
    let any = earliest <= latest;
    let is_unclocked = any && earliest > LONG_BEFORE.max(latest - earliest);
    trace.unclocked = is_unclocked.then_some(base);
    trace.problems.count(&ZERO_TIMESTAMP, if is_unclocked { zeros } else { 0 });
    trace.problems.count(&MISSING_TIME, missing);
    if missing > 0 {
        let start = base + if any && (is_unclocked || zeros == 0) { earliest } else { earliest.min(0) };
        for_each_span(trace, |span| {
            if span.start == NO_TIME {
                *span = Span::at(start, span.duration());
            }
        });
    }

    trace.flows.retain(|end| end.time != NO_TIME);
    trace.flows.iter_mut().for_each(|end| end.time += base);
    let profiler = trace.strings.find("PyTorch Profiler (0)");
    for event in &mut trace.others {
        event.start = event.start.get().map(|start| start + base).into();
        if Some(event.label.name) == profiler
            && let Some((start, duration)) = event.start.get().zip(event.duration.get())
            && Some(start) != trace.unclocked
        {
            trace.profiler_span = Some(Span::at(start, duration));
        }
    }
}

fn report_unknown_categories(trace: &mut Trace, known_bare_spans: usize) {
    let span_phase = trace.strings.find("X");
    let spans = trace.others.iter().filter(|event| event.phase.is_some() && event.phase == span_phase);
    let categories = spans.map(|event| event.label.category.map(|category| &trace.strings[category]));
    let (mut count, mut names) = (0, BTreeSet::new());
    for category in categories.filter(|category| !category.is_some_and(names::is_known_other)) {
        count += 1;
        names.extend(category.filter(|_| names.len() < 8));
    }
    trace.problems.count(&UNKNOWN_CATEGORY, count - known_bare_spans.min(count));
    if !names.is_empty() {
        let names: Vec<_> = names.into_iter().map(|name| format!("`{name:.60}`")).collect();
        trace.problems.explain(&UNKNOWN_CATEGORY, format!("Among them: {}.", names.join(", ")));
    }
}

fn report_unfinished_ops(trace: &mut Trace) {
    let unfinished = &trace.details.unfinished_sites;
    if !unfinished.is_empty() {
        trace.problems.count(&UNFINISHED_OPS, trace.ops.iter().filter(|op| unfinished.contains(&op.site)).count());
    }
}

/// A tool that merges ranks gives each event an argument `rank`.
fn report_merged_ranks(trace: &mut Trace) {
    let finder = memchr::memmem::Finder::new("\"rank\":");
    let labels = trace.op_sites.iter().map(|site| site.label).chain(trace.kernel_sites.iter().map(|site| site.label));
    let ranks = labels.filter_map(|label| {
        let args = trace.strings.bytes(label.args?);
        let start = finder.find(args)? + finder.needle().len();
        Some(&args[start..scan::value_end(args, start, 0).ok()?])
    });
    let ranks = ranks.collect::<BTreeSet<_>>().len();
    trace.problems.count(&MERGED_RANKS, if ranks > 1 { ranks } else { 0 });
}
