//! The backward passes, during which the main thread sleeps and autograd's own thread does its work.

use crate::analysis::host::Host;
use crate::trace::{Nanos, Op, Span, ThreadId};

pub struct Relay {
    /// The thread that holds the steps, else the one with the most ops, else one that makes calls.
    pub main: Option<ThreadId>,
    /// Sorted, without overlaps.
    passes: Vec<(Span, ThreadId)>,
    /// Sorted.
    helpers: Vec<ThreadId>,
}

impl Relay {
    pub fn new(host: &Host) -> Self {
        let trace = host.trace;
        let ops_of = |thread| &trace.ops.as_slice()[host.ops_of(thread)];
        let threads = trace.threads.ids().filter(|&thread| !ops_of(thread).is_empty());
        let (mut helpers, others): (Vec<_>, Vec<_>) = threads.partition(|&thread| is_autograd(host, ops_of(thread)));
        let main = (trace.steps.iter().find_map(|step| Some(trace.ops[step.op?].thread)))
            .or_else(|| others.into_iter().max_by_key(|&thread| ops_of(thread).len()))
            .or_else(|| helpers.first().copied())
            .or_else(|| trace.calls.get(trace.calls.len() / 2).map(|call| call.thread));
        let Some(thread) = main else { return Relay { main, passes: Vec::new(), helpers } };
        helpers.retain(|&helper| helper != thread && trace.threads[helper].pid == trace.threads[thread].pid);

        let mut passes = Vec::new();
        for &helper in &helpers {
            passes.extend(passes_of(host, ops_of(helper), ops_of(thread)).map(|pass| (pass, helper)));
        }
        passes.sort();
        let mut until = Nanos::MIN;
        passes.retain_mut(|(pass, _)| {
            pass.start = pass.start.max(until);
            until = until.max(pass.end);
            pass.start < pass.end
        });
        Relay { main, passes, helpers }
    }

    /// The thread that does the work of `thread` just before `time`, and since when.
    pub fn runner(&self, thread: ThreadId, time: Nanos) -> (ThreadId, Nanos) {
        let shares_work = |&main: &ThreadId| main == thread || self.helpers.binary_search(&thread).is_ok();
        let Some(main) = self.main.filter(shares_work) else { return (thread, Nanos::MIN) };
        match self.passes[..self.passes.partition_point(|(pass, _)| pass.start < time)].last() {
            Some(&(pass, helper)) if time <= pass.end => (helper, pass.start),
            Some((pass, _)) => (main, pass.end),
            None => (main, Nanos::MIN),
        }
    }
}

/// Autograd's thread starts with backward ops, where the main thread gets to them late.
fn is_autograd(host: &Host, ops: &[Op]) -> bool {
    let mut names = ops.iter().take(3).map(|op| &host.trace.strings[host.op_name(op)]);
    names.any(|name| name.contains("autograd::") || name.contains("Backward"))
}

/// Each pass reaches from an op of the helper to the last that it ends before the main thread starts another.
fn passes_of<'a>(host: &'a Host, mut helper: &'a [Op], main: &'a [Op]) -> impl Iterator<Item = Span> {
    const MOST_ANCESTORS: usize = 256;
    std::iter::from_fn(move || {
        let start = helper.first()?.span.start;
        let resumed =
            main.get(main.partition_point(|op| op.span.start <= start)).map_or(Nanos::MAX, |op| op.span.start);
        let (pass, later) = helper.split_at(helper.partition_point(|op| op.span.start < resumed));
        helper = later;
        let ancestors = std::iter::successors(pass.last(), |op| Some(&host.trace.ops[op.parent?]));
        Some(Span::new(start, ancestors.take(MOST_ANCESTORS).last()?.span.end.min(resumed)))
    })
}
