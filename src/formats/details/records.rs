//! Decodes the events that are no work themselves: the records of waits, of hardware counters and of the profiler.

use std::cell::LazyCell;

use foldhash::{HashMap, HashSet};

use super::arguments::for_each_member;
use crate::formats::json::text;
use crate::trace::{CallSiteId, CounterRange, Nanos, OpSite, OpSiteId, Span, Sym, Trace, Wait, Waiter};

/// The `cuda_sync` events.
pub fn waits(trace: &Trace) -> Vec<Wait> {
    let [stream_wait, stream_sync, event_sync] =
        ["Stream Wait Event", "Stream Sync", "Event Sync"].map(|name| trace.strings.find(name));
    // Each poll of an event leaves a record too, and polls are many.
    let event_sync = event_sync.filter(|_| trace.strings.find("cudaEventSynchronize").is_some());
    let names = [stream_wait, stream_sync, event_sync];
    if names == [None; 3] {
        return Vec::new();
    }
    let waits = trace.others.iter().filter(|event| names.contains(&Some(event.label.name))).filter_map(|record| {
        let [mut correlation, mut device, mut stream, mut event_stream, mut event_call] = [None; 5];
        for_each_member(&trace.strings[record.label.args?], |key, value| match key {
            "correlation" => correlation = value.count(),
            "device" => device = value.count(),
            "stream" => stream = value.count(),
            "wait_on_stream" => event_stream = value.count(),
            "wait_on_cuda_event_record_corr_id" => event_call = value.count(),
            _ => {}
        });
        let waiter = if Some(record.label.name) == stream_wait { Waiter::Stream } else { Waiter::Host };
        Some(Wait { waiter, correlation: correlation?, device, stream, event: event_stream.zip(event_call) })
    });
    waits.collect()
}

/// The `overhead` events, and the long Python calls in which a profiler starts or stops while it records ops.
pub fn overheads(trace: &Trace) -> Vec<(Span, Sym)> {
    const LONG: Nanos = 1_000_000;
    let is_overhead = |category: Sym| trace.strings.bytes(category).eq_ignore_ascii_case(b"overhead");
    let events = trace.others.iter().filter(|event| event.label.category.is_some_and(is_overhead));
    let events =
        events.filter_map(|event| Some((Span::at(event.start.get()?, event.duration.get()?), event.label.name)));
    // As in JAX's `profiler.py:101 start_trace`.
    let is_edge =
        |name: &str| name.contains("profiler.py:") && (name.ends_with(" start_trace") || name.ends_with(" stop_trace"));
    let long = trace.frames.iter().filter(|frame| frame.span.duration() >= LONG);
    let ops = LazyCell::new(|| Span::around(trace.ops.iter().map(|op| op.span)));
    let meets_ops = |span: Span| ops.is_some_and(|ops| ops.start < span.end && span.start < ops.end);
    let edges = long.filter(|frame| is_edge(&trace.strings[trace.frame_name(frame)]) && meets_ops(frame.span));
    events.chain(edges.map(|frame| (frame.span, trace.frame_name(frame)))).collect()
}

pub fn launched_kernels(trace: &mut Trace) -> HashMap<CallSiteId, Sym> {
    let Trace { call_sites, strings, .. } = trace;
    let mut kernels = HashMap::default();
    if call_sites.iter().any(|site| strings[site.label.name].contains("Capture")) {
        for (id, args) in call_sites.with_ids().filter_map(|(id, site)| Some((id, site.label.args?))) {
            let mut name = None;
            for_each_member(&strings[args], |key, value| {
                name = name.take().or(value.text().filter(|_| key == "kernel"))
            });
            kernels.extend(name.map(String::from).map(|name| (id, strings.intern(&name))));
        }
    }
    kernels
}

pub fn unfinished_sites(trace: &Trace) -> HashSet<OpSiteId> {
    let finder = memchr::memmem::Finder::new("\"finished\":false");
    let says_so = |site: &OpSite| site.label.args.is_some_and(|args| finder.find(trace.strings.bytes(args)).is_some());
    trace.op_sites.with_ids().filter(|(_, site)| says_so(site)).map(|(id, _)| id).collect()
}

/// The `cuda_profiler_range` events, in order of start.
pub fn counter_ranges(trace: &mut Trace) -> Vec<CounterRange> {
    /// Arguments that are numbers, but no measurements.
    const IDS: [&str; 8] =
        ["External id", "external id", "correlation", "device", "context", "stream", "Ev Idx", "rank"];
    let Trace { others, strings, .. } = trace;
    let Some(category) = strings.find("cuda_profiler_range") else { return Vec::new() };
    let ranges = others.iter().filter(|event| event.label.category == Some(category)).map(|range| {
        let (args, mut values) = (strings[range.label.args.unwrap_or_default()].to_owned(), Vec::new());
        for_each_member(&args, |key, value| {
            let value = value.number().filter(|_| !IDS.contains(&key));
            values.extend(value.map(|value| (strings.intern(&text::unescape(key)), value)));
        });
        let kernel_name = Some(range.label.name).filter(|&name| &strings[name] != "__missing__");
        CounterRange { start: range.start, kernel_name, values }
    });
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start.get());
    ranges
}
