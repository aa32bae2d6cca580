//! Finds repeated runs of kernels, which could be fused.
//!
//! An op's run is the compute kernels that it and its descendants launch, in order of start. Of nested ops with the
//! same run, the innermost stands for it. Runs that come more than once under one op name make a row.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::context::Context;
use crate::schema::{Text, table};
use crate::trace::{
    DeviceTimeId, Id, IdVec, Kernel, KernelId, KernelKind, NameMap, Nanos, Op, OpId, OpKind, Trace, mean,
};

table! {
    /// One row per run of kernels that one op name launches again and again. The 100 with the most time are kept.
    Summary "kernel_sequences" KernelSequenceRow {
        /// The op that launches the run.
        op_name: Text,
        /// The kernels' short names in order, as a JSON array.
        kernels: Text,
        /// The number of kernels in the run.
        length: i64,
        /// How often the run occurs.
        occurrences: i64,
        /// The summed durations of its kernels.
        total_ns: i64,
        /// The part of `total_ns` on Tensor Cores.
        tensor_core_ns: i64,
        /// The summed durations of the op on the host.
        host_ns: i64,
        /// The part of `total_ns` that complete steps launched, over the number of those steps.
        per_step_ns: Option<i64>,
        /// The part of `total_ns` in kernels whose use of Tensor Cores is unknown.
        tensor_core_unknown_ns: Option<i64>,
    }
}

const MOST_ROWS: usize = 100;
/// Nobody fuses a longer run, and the limit bounds the work for each op.
const LONGEST: u8 = 128;

#[derive(Clone, Copy, Default)]
struct Run {
    /// Of the kernels' names, in order.
    hash: u64,
    time: Nanos,
    op: OpId,
    first: KernelId,
    length: u8,
    /// All of its kernels lie beneath one child.
    inherited: bool,
}

struct Pattern {
    example: Run,
    occurrences: i64,
    time: Nanos,
    tensor_core: Nanos,
    unknown: Nanos,
    host: Nanos,
    in_steps: Nanos,
}

fn can_fuse(trace: &Trace, kernel: &Kernel) -> bool {
    trace.is_clocked(kernel.span)
        && kernel.kind == KernelKind::Kernel
        && !kernel.is_communication
        && kernel.from_graph != Some(true)
}

/// The run of each op that has device work.
fn runs(trace: &Trace) -> IdVec<DeviceTimeId, Run> {
    const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut runs: IdVec<DeviceTimeId, Run> = vec![Run::default(); trace.device_times.count()].into();
    for (id, kernel) in trace.kernels.with_ids().filter(|(_, kernel)| can_fuse(trace, kernel)) {
        let (name, time) = (trace.kernel_name(kernel).index() as u64 + 1, kernel.span.duration());
        let (mut next, mut child_length) = (kernel.op, 0);
        while let Some(op) = next {
            let Some(run) = trace.ops[op].device_time.map(|place| &mut runs[place]) else { break };
            // The runs of its ancestors are too long already.
            if run.length > LONGEST {
                break;
            }
            if run.length == 0 {
                (run.op, run.first) = (op, id);
            }
            run.hash = (run.hash.rotate_left(23) ^ name).wrapping_mul(MIXER);
            run.time += time;
            run.length += 1;
            run.inherited = run.length == child_length;
            (next, child_length) = (trace.ops[op].parent, run.length);
        }
    }
    runs
}

/// The profiler numbers the instances of a module's class, as in `Linear_3`.
pub fn shared_name<'a>(trace: &'a Trace, op: &Op) -> &'a str {
    let name = &trace.strings[trace.op_sites[op.site].label.name];
    let class = name.rsplit_once('_').filter(|(_, number)| number.bytes().all(|byte| byte.is_ascii_digit()));
    class.filter(|_| op.kind == OpKind::Module).map_or(name, |(class, _)| class)
}

pub fn rows(&Context { trace, .. }: &Context) -> Vec<KernelSequenceRow> {
    let (mut numbers, mut by_name) = (HashMap::default(), NameMap::new(&trace.strings));
    let mut patterns: HashMap<(usize, u64), Pattern> = HashMap::default();
    for &run in runs(trace).iter().filter(|run| (2..=LONGEST).contains(&run.length) && !run.inherited) {
        let op = &trace.ops[run.op];
        if op.kind == OpKind::Step {
            continue;
        }
        let next = numbers.len();
        let name =
            *by_name.entry(Some(trace.op_name(run.op)), || *numbers.entry(shared_name(trace, op)).or_insert(next));
        let first = Pattern { example: run, occurrences: 0, time: 0, tensor_core: 0, unknown: 0, host: 0, in_steps: 0 };
        let pattern = patterns.entry((name, run.hash)).or_insert(first);
        pattern.occurrences += 1;
        // An op can hold another of its name, and both count the same kernels.
        pattern.time = pattern.time.saturating_add(run.time);
        pattern.unknown = pattern.unknown.saturating_add(trace.device_time(op).unknown.min(run.time));
        pattern.tensor_core = pattern.tensor_core.saturating_add(trace.device_time(op).tensor_core.min(run.time));
        pattern.host += op.span.duration();
        pattern.in_steps = pattern.in_steps.saturating_add(if trace.is_complete(op.step) { run.time } else { 0 });
    }
    let mut patterns: Vec<_> = patterns.into_values().filter(|pattern| pattern.occurrences > 1).collect();
    patterns.sort_unstable_by_key(|pattern| (Reverse(pattern.time), pattern.example.op));
    let steps = trace.complete_steps().count() as i64;
    let rows = patterns.into_iter().take(MOST_ROWS).map(|pattern| {
        let names: Vec<Text> = kernels_of(trace, pattern.example).map(|k| trace.text(trace.short_name(k))).collect();
        KernelSequenceRow {
            op_name: shared_name(trace, &trace.ops[pattern.example.op]).into(),
            kernels: serde_json::to_string(&names).unwrap_or_default().into(),
            length: pattern.example.length.into(),
            occurrences: pattern.occurrences,
            total_ns: pattern.time,
            tensor_core_ns: pattern.tensor_core,
            tensor_core_unknown_ns: Some(pattern.unknown),
            host_ns: pattern.host,
            per_step_ns: mean(pattern.in_steps, steps),
        }
    });
    rows.collect()
}

fn kernels_of(trace: &Trace, run: Run) -> impl Iterator<Item = &Kernel> {
    let outer = &trace.ops[run.op];
    let is_beneath = move |op: OpId| {
        let inner = &trace.ops[op];
        op >= run.op && inner.thread == outer.thread && outer.span.contains(inner.span)
    };
    let later = trace.kernels.as_slice()[run.first.index()..].iter();
    later.filter(move |kernel| can_fuse(trace, kernel) && kernel.op.is_some_and(is_beneath)).take(run.length.into())
}
