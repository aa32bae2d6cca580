//! What the hardware counters say.
//!
//! The profiler writes one `cuda_profiler_range` event per kernel. If it also recorded the kernels, the two start at
//! the same time. If not, the ranges have made-up times, and only their order ties them to the launch calls.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::arguments::{self, Argument};
use super::tally::classify;
use crate::schema::{Text, table};
use crate::trace::{CallSiteId, IdVec, OpId, OtherEvent, Trace};

table! {
    /// One row per kernel name, op and hardware counter, from `cuda_profiler_range` events.
    Summary "counters" CounterRow {
        /// The kernel that was measured, where the profiler names it.
        kernel_name: Option<Text>,
        /// The op that launched it.
        op_name: Option<Text>,
        /// The counter's name, such as `dram__bytes_read.sum`.
        counter: Text,
        /// The number of measurements.
        calls: i64,
        /// Their sum. For a ratio or a percentage, divide it by `calls`.
        value: f64,
        /// The least of them.
        min_value: f64,
        /// The greatest of them.
        max_value: f64,
    }
}

/// Arguments that are numbers, but no measurements.
const IDS: [&str; 8] = ["External id", "external id", "correlation", "device", "context", "stream", "Ev Idx", "rank"];

pub fn rows(trace: &Trace) -> Vec<CounterRow> {
    let Some(category) = trace.strings.find("cuda_profiler_range") else { return Vec::new() };
    let mut ranges: Vec<_> = trace.others.iter().filter(|event| event.label.category == Some(category)).collect();
    ranges.sort_by_key(|range| range.start.get());
    let launchers = Some(launching_ops(trace)).filter(|launchers| launchers.len() == ranges.len());

    let mut kernels: BTreeMap<_, BTreeMap<Cow<str>, CounterRow>> = BTreeMap::new();
    for (index, range) in ranges.into_iter().enumerate() {
        let op = op_of_kernel(trace, range).or_else(|| launchers.as_ref()?[index]);
        let kernel_name = Some(&trace.strings[range.label.name]).filter(|&name| name != "__missing__");
        let counters = kernels.entry((kernel_name, op.map(|op| &trace.strings[trace.op_name(op)]))).or_default();
        let values: BTreeMap<Cow<str>, Argument> = arguments::parse(trace, range.label.args).unwrap_or_default();
        for (counter, value) in values.into_iter().filter(|(counter, _)| !IDS.contains(&&**counter)) {
            let Some(value) = value.number() else { continue };
            let first = || CounterRow { min_value: value, max_value: value, ..Default::default() };
            let row = counters.entry(counter).or_insert_with(first);
            row.calls += 1;
            row.value = (row.value + value).clamp(f64::MIN, f64::MAX);
            (row.min_value, row.max_value) = (row.min_value.min(value), row.max_value.max(value));
        }
    }
    let rows = kernels.into_iter().flat_map(|((kernel_name, op_name), counters)| {
        let (kernel_name, op_name) = (kernel_name.map(Text::from), op_name.map(Text::from));
        counters.into_iter().map(move |(counter, row)| CounterRow {
            kernel_name: kernel_name.clone(),
            op_name: op_name.clone(),
            counter: counter.into(),
            ..row
        })
    });
    rows.collect()
}

fn op_of_kernel(trace: &Trace, range: &OtherEvent) -> Option<OpId> {
    let start = range.start.get()?;
    let kernel = trace.kernels.get(trace.kernels.partition_point(|kernel| kernel.span.start < start))?;
    kernel.op.filter(|_| kernel.span.start == start && trace.kernel_name(kernel) == range.label.name)
}

/// The op of each call that launches a kernel, in order of time.
fn launching_ops(trace: &Trace) -> Vec<Option<OpId>> {
    let names = trace.call_sites.iter().map(|site| site.label.name);
    let is_launch: IdVec<CallSiteId, bool> =
        classify(trace, names, |name| name.contains("Launch") && name.contains("Kernel"));
    let mut launches: Vec<_> = trace.calls.iter().filter(|call| is_launch[call.site]).collect();
    // A runtime call can hold the driver call that does its work.
    launches.dedup_by(|inner, outer| inner.thread == outer.thread && outer.span.encloses(inner.span));
    launches.sort_by_key(|call| call.span.start);
    launches.into_iter().map(|call| call.op).collect()
}
