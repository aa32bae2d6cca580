//! Links backward ops to their forward ops: by the profiler's flows, else by autograd's sequence numbers.

use foldhash::HashMap;

use crate::trace::{FlowEnd, FlowKind, Id, IdVec, Op, OpId, OpKind, OpRole, OpSiteId, Trace, partition_point_near};

/// The flows of one kind that have both ends: from, and to.
pub fn flow_pairs(flows: &[FlowEnd], kind: FlowKind) -> Vec<(FlowEnd, FlowEnd)> {
    let mut ends: Vec<_> = flows.iter().filter(|end| end.kind == kind).collect();
    ends.sort_by_key(|end| (end.id, !end.is_start));
    let mut pairs = Vec::new();
    for flow in ends.chunk_by(|a, b| a.id == b.id) {
        let (starts, finishes) = flow.split_at(flow.partition_point(|end| end.is_start));
        // An id comes twice in a file of merged ranks, where the file's order keeps the pairs apart.
        pairs.extend(starts.iter().zip(finishes).map(|(&&from, &&to)| (from, to)));
    }
    pairs
}

/// The op that starts where a flow does: the outermost with a sequence number, else the outermost.
fn op_at(ops: &IdVec<OpId, Op>, end: &FlowEnd, hint: &mut usize) -> Option<OpId> {
    let place = (end.thread, end.time);
    *hint = partition_point_near(ops, *hint, |op| (op.thread, op.span.start) < place);
    let starting = (*hint..ops.len()).map(OpId::new).take_while(|&op| (ops[op].thread, ops[op].span.start) == place);
    starting.take(16).min_by_key(|&op| ops[op].sequence_number.get().is_none())
}

/// The pairs of forward and backward op that the flows tie.
pub fn by_flows(flows: &[FlowEnd], ops: &IdVec<OpId, Op>) -> Vec<(OpId, OpId)> {
    let (mut forward_hint, mut backward_hint) = (0, 0);
    let pairs = flow_pairs(flows, FlowKind::Backward).into_iter();
    let pairs =
        pairs.filter_map(|(from, to)| op_at(ops, &from, &mut forward_hint).zip(op_at(ops, &to, &mut backward_hint)));
    pairs.filter(|(forward, backward)| forward != backward).collect()
}

pub fn link(trace: &mut Trace, by_flows: Vec<(OpId, OpId)>) {
    for (forward, backward) in by_flows {
        trace.ops[backward].forward = Some(forward);
    }
    // A backward op names the thread of its forward op. Forward ops say 0.
    // NVTX ranges name none, and go by their own names.
    let is_backward = trace.op_sites.with_ids().map(|(id, site)| match site.forward_thread_id.get() {
        Some(thread) => thread > 0,
        None => site.kind == OpKind::Operator && trace.op_classes[id].role == OpRole::Autograd,
    });
    let is_backward: IdVec<OpSiteId, bool> = is_backward.collect();
    if !is_backward.contains(&true) {
        return;
    }
    let Trace { ops, op_sites, threads, .. } = trace;
    // The engine's wrapper has the number of the node that it runs, but no flow.
    for id in ops.ids().rev() {
        let Op { parent: Some(parent), forward: Some(forward), sequence_number, .. } = ops[id] else { continue };
        if is_backward[ops[parent].site] && ops[parent].sequence_number == sequence_number {
            ops[parent].forward.get_or_insert(forward);
        }
    }

    let key = |op: &Op| Some((threads[op.thread].pid, op.sequence_number.get().filter(|&number| number >= 0)?));
    let mut unmatched: HashMap<_, Option<OpId>> = ops
        .iter()
        .filter(|op| is_backward[op.site] && op.forward.is_none())
        .filter_map(|op| Some((key(op)?, None)))
        .collect();
    if unmatched.is_empty() {
        return;
    }
    // Ops share a number until one of them makes a node, so the last one is it. Ops inside the backward pass count
    // on another thread's sequence, and are no candidates.
    let mut in_backward = Vec::with_capacity(ops.len());
    for (id, op) in ops.with_ids() {
        in_backward.push(is_backward[op.site] || op.parent.is_some_and(|parent| in_backward[parent.index()]));
        // An operator still makes its node when a marker takes it as a step.
        let kind = if op.kind == OpKind::Step { op_sites[op.site].kind } else { op.kind };
        if kind == OpKind::Operator
            && !in_backward[id.index()]
            && let Some(last) = key(op).and_then(|key| unmatched.get_mut(&key))
            && last.is_none_or(|last| ops[last].span.start <= op.span.start)
        {
            *last = Some(id);
        }
    }
    for id in ops.ids() {
        let op = &ops[id];
        if is_backward[op.site] && op.forward.is_none() {
            let forward = key(op).and_then(|key| unmatched[&key]);
            ops[id].forward = forward.filter(|&forward| ops[forward].span.start <= op.span.start);
        }
    }
}
