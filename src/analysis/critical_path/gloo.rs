//! Waits for `gloo:` ops, which run on threads of their own and leave no event on the thread that waits.

use crate::trace::{IdVec, Nanos, OpSiteId, Span, Sym, Trace};

/// The `gloo:` ops in order of their ends. Each starts with the earliest that it overlaps, directly or not.
pub struct GlooOps(Vec<(Span, Sym)>);

impl GlooOps {
    pub fn new(trace: &Trace) -> Self {
        let names = trace.op_sites.iter().map(|site| site.label.name);
        let names: IdVec<OpSiteId, _> =
            names.map(|name| trace.strings.bytes(name).starts_with(b"gloo:").then_some(name)).collect();
        if names.iter().all(Option::is_none) {
            return GlooOps(Vec::new());
        }
        let mut ops: Vec<_> = trace.ops.iter().filter_map(|op| Some((op.span, names[op.site]?))).collect();
        ops.sort_by_key(|(span, _)| span.start);
        let mut busy = Span::at(Nanos::MIN, 0);
        for (span, _) in &mut ops {
            busy = if span.start > busy.end { *span } else { Span::new(busy.start, busy.end.max(span.end)) };
            span.start = busy.start;
        }
        ops.sort_by_key(|(span, _)| span.end);
        GlooOps(ops)
    }

    /// For a span in which a thread ran no operator: how much of it went by until the last op that ends in it, and
    /// that op's name.
    #[inline]
    pub fn awaited_in(&self, quiet: Span) -> Option<(Nanos, Sym)> {
        let &(op, name) = self.0[..self.0.partition_point(|(op, _)| op.end <= quiet.end)].last()?;
        Some((op.overlap(quiet), name)).filter(|&(time, _)| time > 0)
    }
}
