//! Links runtime calls to their ops, and device work to its calls.

use foldhash::HashMap;

use super::backward::flow_pairs;
use super::nesting::sweep_ops;
use crate::trace::*;

const KERNEL_WITHOUT_LAUNCH: ProblemKind = ProblemKind::info(
    "kernel_without_launch",
    "Device work has no runtime call in the trace. It counts in device totals, but for no step.",
);
const KERNEL_BEFORE_LAUNCH: ProblemKind = ProblemKind::warning(
    "kernel_before_launch",
    "Device work starts before the call that launched it: the clocks of host and device disagree.",
);

/// Traces from late 2022 to early 2024 repeat the correlation as the external id, where it matches ops by chance.
fn usable(external_id: OptInt, correlation: OptInt) -> Option<i64> {
    external_id.get().filter(|&id| id != 0 && external_id != correlation)
}

/// Ids sorted by a number, for questions that mostly come in rising order.
struct Lookup<I> {
    entries: Vec<(i64, I)>,
    hint: usize,
}

impl<I: Copy> Lookup<I> {
    fn new(entries: impl Iterator<Item = (i64, I)>) -> Self {
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|&(number, _)| number);
        Lookup { entries, hint: 0 }
    }

    fn all(&mut self, number: i64) -> impl Iterator<Item = I> {
        self.hint = partition_point_near(&self.entries, self.hint, |entry| entry.0 < number);
        self.entries[self.hint..].iter().take_while(move |entry| entry.0 == number).map(|&(_, id)| id)
    }
}

type Ops = IdVec<OpId, Op>;
type Calls = IdVec<CallId, Call>;

pub fn link(ops: &Ops, calls: &mut Calls, kernels: &mut [Kernel], flows: &[FlowEnd]) {
    let wanted = calls.iter().any(|call| usable(call.external_id, call.correlation).is_some())
        || kernels.iter().any(|kernel| usable(kernel.external_id, kernel.correlation).is_some());
    let candidates = ops.with_ids().take_while(|_| wanted).filter(|(_, op)| op.kind != OpKind::Module);
    let mut by_external_id =
        Lookup::new(candidates.filter_map(|(id, op)| Some((op.external_id.get().filter(|&id| id != 0)?, id))));
    link_calls(ops, calls, &mut by_external_id);
    link_kernels(calls, kernels, &mut by_external_id);
    link_by_flows(ops, kernels, flows);
}

fn link_calls(ops: &Ops, calls: &mut Calls, by_external_id: &mut Lookup<OpId>) {
    // Ids repeat once for each merged rank. An id that very many ops share says nothing, and would cost their square.
    const MOST_ALIKE: usize = 1024;
    let mut sweep = sweep_ops(ops);
    for call in calls.iter_mut() {
        let named = usable(call.external_id, call.correlation).and_then(|id| {
            let around = by_external_id.all(id).take(MOST_ALIKE).filter(|&op| ops[op].span.contains(call.span));
            around.min_by_key(|&op| ops[op].span.duration())
        });
        call.op = named.or_else(|| sweep.innermost(call.thread, call.span));
    }
}

fn link_kernels(calls: &Calls, kernels: &mut [Kernel], by_external_id: &mut Lookup<OpId>) {
    let mut by_correlation: Lookup<CallId> =
        Lookup::new(calls.with_ids().filter_map(|(id, call)| Some((call.correlation.get()?, id))));
    by_correlation.entries.dedup_by(|other, kept| {
        let same = other.0 == kept.0;
        if same && calls[other.1].span.start < calls[kept.1].span.start {
            *kept = *other;
        }
        same
    });
    for kernel in kernels.iter_mut() {
        kernel.call = kernel.correlation.get().and_then(|correlation| by_correlation.all(correlation).next());
        let found = match kernel.call {
            Some(call) => calls[call].op,
            None => usable(kernel.external_id, kernel.correlation).and_then(|id| {
                let mut ops = by_external_id.all(id);
                ops.next().filter(|_| ops.next().is_none())
            }),
        };
        kernel.op = found.or(kernel.op);
    }
}

/// Ascend ties device work to ops by flows alone.
fn link_by_flows(ops: &Ops, kernels: &mut [Kernel], flows: &[FlowEnd]) {
    let mut pairs = flow_pairs(flows, FlowKind::Launch);
    pairs.sort_by_key(|(from, _)| (from.thread, from.time));
    let mut sweep = sweep_ops(ops);
    let ops_by_kernel: HashMap<_, _> = (pairs.iter())
        .filter_map(|(from, to)| Some(((to.thread, to.time), sweep.innermost(from.thread, Span::at(from.time, 0))?)))
        .collect();
    if !ops_by_kernel.is_empty() {
        for kernel in kernels.iter_mut().filter(|kernel| kernel.op.is_none()) {
            kernel.op = ops_by_kernel.get(&(kernel.thread, kernel.span.start)).copied();
        }
    }
}

pub fn report(trace: &mut Trace) {
    let without_call = trace.kernels.iter().filter(|kernel| kernel.call.is_none() && kernel.step.is_none());
    let without_launch = without_call.filter(|kernel| kernel.launching_op().is_none()).count();
    let early = trace.kernels.iter().filter(|kernel| {
        trace.is_clocked(kernel.span)
            && kernel.call.is_some_and(|call| kernel.span.start < trace.calls[call].span.start)
    });
    let early = early.count();
    trace.problems.count(&KERNEL_WITHOUT_LAUNCH, without_launch);
    trace.problems.count(&KERNEL_BEFORE_LAUNCH, early);
}
