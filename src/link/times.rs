//! Works out self times on the host, and sums device times up the tree of ops.

use crate::trace::{DeviceTime, Nanos, OpId, OpKind, Span, Trace};

/// The length of the union of spans that come in order of start.
#[derive(Clone, Copy)]
struct Coverage {
    until: Nanos,
}

impl Coverage {
    /// How much of `span`, cut to `within`, was not yet covered.
    #[inline]
    fn add(&mut self, span: Span, within: Span) -> Nanos {
        let (start, end) = (span.start.max(self.until), span.end.min(within.end));
        self.until = self.until.max(end);
        (end - start).max(0)
    }
}

pub fn host(trace: &mut Trace) {
    let Trace { ops, calls, frames, .. } = trace;
    let mut own_calls: Vec<(OpId, Span)> = calls.iter().filter_map(|call| Some((call.op?, call.span))).collect();
    own_calls.sort();
    // For each op, how far it is covered and where its calls that are not yet counted begin.
    let mut next_call = 0;
    let mut ancestors: Vec<(OpId, Coverage, usize)> = Vec::new();
    let count_calls = |op: OpId, span: Span, coverage: &mut Coverage, next: &mut usize, before: Nanos| {
        let mut covered = 0;
        while let Some(&(_, call)) = own_calls.get(*next).filter(|(owner, call)| *owner == op && call.start <= before) {
            covered += coverage.add(call, span);
            *next += 1;
        }
        covered
    };
    for id in ops.ids().map(Some).chain([None]) {
        let parent = id.and_then(|id| ops[id].parent);
        // An op that stands alone lies among the others without closing any.
        let stands_alone = id.is_some_and(|id| trace.op_sites[ops[id].site].never_nests);
        while let Some((done, mut coverage, mut next)) = ancestors.pop_if(|(open, ..)| {
            Some(*open) != parent && (!stands_alone || trace.op_sites[ops[*open].site].never_nests)
        }) {
            let covered = count_calls(done, ops[done].span, &mut coverage, &mut next, Nanos::MAX);
            ops[done].self_host -= covered;
        }
        let Some(id) = id else { break };
        let span = ops[id].span;
        if let Some((parent, coverage, next)) = ancestors.last_mut().filter(|_| parent.is_some()) {
            let around = ops[*parent].span;
            ops[*parent].self_host -=
                count_calls(*parent, around, coverage, next, span.start) + coverage.add(span, around);
        }
        while own_calls.get(next_call).is_some_and(|&(owner, _)| owner < id) {
            next_call += 1;
        }
        ops[id].self_host = span.duration();
        ancestors.push((id, Coverage { until: span.start }, next_call));
    }

    let mut ancestors: Vec<(_, Coverage)> = Vec::new();
    for id in frames.ids() {
        let (span, parent) = (frames[id].span, frames[id].parent);
        while ancestors.pop_if(|(open, _)| Some(*open) != parent).is_some() {}
        if let Some((parent, coverage)) = ancestors.last_mut() {
            let covered = coverage.add(span, frames[*parent].span);
            frames[*parent].self_host -= covered;
        }
        frames[id].self_host = span.duration();
        ancestors.push((id, Coverage { until: span.start }));
    }
}

pub fn device(trace: &mut Trace) {
    let Trace { ops, op_classes, kernels, device_times, .. } = trace;
    for kernel in kernels.iter() {
        let Some(op) = kernel.op.map(|op| &mut ops[op]) else { continue };
        let (own, uses_them) = (kernel.span.duration(), kernel.uses_tensor_cores == Some(true));
        let tensor_core = if uses_them { own } else { 0 };
        let unknown = if kernel.uses_tensor_cores.is_none() && !kernel.is_communication { own } else { 0 };
        let time =
            DeviceTime { total: own, own, tensor_core, own_tensor_core: tensor_core, unknown, own_unknown: unknown };
        device_times.add(&mut op.device_time, time);
        op.tensor_core_eligible |= uses_them && op.kind == OpKind::Operator;
    }

    for id in ops.ids().rev() {
        let op = &mut ops[id];
        op.tensor_core_eligible |= op_classes[op.site].tensor_core_eligible;
        let (child_eligible, child_time) = (op.tensor_core_eligible, op.device_time);
        let Some(parent) = op.parent.map(|parent| &mut ops[parent]) else { continue };
        parent.tensor_core_eligible |= child_eligible && parent.kind == OpKind::Operator;
        if let Some(child) = child_time.map(|time| device_times.get(time)) {
            device_times
                .add(&mut parent.device_time, DeviceTime { own: 0, own_tensor_core: 0, own_unknown: 0, ..child });
        }
    }
}
