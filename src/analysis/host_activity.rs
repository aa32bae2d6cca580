//! Tells what a host thread was doing at any time.

use std::ops::Range;

use crate::trace::{
    Call, CallRole, Id, IdVec, Kernel, Nanos, Op, OpId, OpKind, OpRole, OpSiteId, Span, Sym, ThreadId, Trace,
};

/// A trace, prepared for walks along its threads.
pub struct Host<'a> {
    pub trace: &'a Trace,
    /// Whether the time outside any op is Python's. It can be anything where no operators were recorded, and is the
    /// executor's in a session's run.
    pub shows_python: bool,
    sites: IdVec<OpSiteId, Site>,
    /// The ops that begin a phase and end later than all such before them on their thread.
    phases: Vec<&'a Op>,
}

/// What a walk needs of an op's site, packed so that it stays in cache.
#[derive(Clone, Copy)]
struct Site {
    /// `None` for the record of a collective, whose name depends on the op.
    name: Option<Sym>,
    /// It loads data or compiles, and so does everything beneath it.
    is_phase: bool,
    nests: bool,
}

impl<'a> Host<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let site_of = trace.op_sites.iter().zip(trace.op_classes.iter()).map(|(site, class)| Site {
            name: (class.role != OpRole::CollectiveRecord).then_some(site.label.name),
            is_phase: class.kind == OpKind::DataLoader || class.role == OpRole::Compile,
            nests: !site.never_nests,
        });
        let mut kinds = trace.op_sites.iter().zip(trace.op_classes.iter());
        let has_operators = kinds.any(|(site, class)| class.kind == OpKind::Operator && !site.never_nests);
        let sites: IdVec<OpSiteId, Site> = site_of.collect();
        let ops = if sites.iter().any(|site| site.is_phase) { trace.ops.as_slice() } else { &[] };
        let mut phases: Vec<&Op> = ops.iter().filter(|op| sites[op.site].is_phase).collect();
        phases.dedup_by(|op, earlier| op.thread == earlier.thread && op.span.end <= earlier.span.end);
        Host { trace, shows_python: has_operators || !trace.frames.is_empty(), sites, phases }
    }

    /// The name to show of one of the trace's ops.
    #[inline]
    pub fn op_name(&self, op: &Op) -> Sym {
        self.sites[op.site].name.unwrap_or_else(|| {
            let place = self.trace.ops.element_offset(op).expect("the op is the trace's own");
            self.trace.display_name(OpId::new(place))
        })
    }

    /// The positions of a thread's ops.
    pub fn ops_of(&self, thread: ThreadId) -> Range<usize> {
        let ops = &self.trace.ops;
        ops.partition_point(|op| op.thread < thread)..ops.partition_point(|op| op.thread <= thread)
    }

    pub fn calls_of(&self, thread: ThreadId) -> Range<usize> {
        let calls = &self.trace.calls;
        calls.partition_point(|call| call.thread < thread)..calls.partition_point(|call| call.thread <= thread)
    }

    /// How many ops and calls of a thread begin in a span.
    pub fn events_in(&self, thread: ThreadId, span: Span) -> usize {
        let Trace { ops, calls, .. } = self.trace;
        let before = |time| {
            ops.partition_point(|op| (op.thread, op.span.start) < (thread, time))
                + calls.partition_point(|call| (call.thread, call.span.start) < (thread, time))
        };
        before(span.end) - before(span.start)
    }

    pub fn walker(&'a self) -> Walker<'a> {
        Walker { host: self, cursors: vec![None; self.trace.threads.len()] }
    }
}

/// Ascend's ops only queue their work, and a thread of its own hands it to the device, in calls that name no kernel.
/// These are those calls, in order of start, each lengthened to the end of those around it.
pub struct Handovers(Vec<Span>);

impl Handovers {
    pub fn new(trace: &Trace) -> Self {
        let is_queued = trace.kernels.iter().any(|kernel| kernel.launching_op().is_some());
        let calls = trace.calls.iter().take_while(|_| is_queued).filter(|call| call.correlation.get().is_none());
        let calls = calls.filter(|call| trace.call_roles[call.site] != CallRole::Synchronize);
        let mut spans: Vec<_> = calls.map(|call| call.span).collect();
        spans.sort_unstable();
        (1..spans.len()).for_each(|at| spans[at].end = spans[at].end.max(spans[at - 1].end));
        Handovers(spans)
    }

    /// For work without a call of its own, the end of the last such call to begin before it.
    #[inline]
    pub fn end_before(&self, kernel: &Kernel) -> Option<Nanos> {
        let calls = if kernel.call.is_none() { &self.0[..] } else { &[] };
        calls[..calls.partition_point(|call| call.start < kernel.span.start)].last().map(|call| call.end)
    }
}

/// What is open on a thread.
#[derive(Clone, Copy, Default)]
pub struct Activity<'a> {
    /// The innermost op.
    pub op: Option<&'a Op>,
    /// The outermost runtime call.
    pub call: Option<&'a Call>,
    /// The outermost op that loads data or compiles.
    pub phase: Option<&'a Op>,
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    now: Nanos,
    open: Activity<'a>,
    /// The thread's ops and calls that have not begun.
    ops: &'a [Op],
    calls: &'a [Call],
}

/// Cuts stretches of a thread's time by activity. It keeps its place on each thread, so questions that come in order
/// of time cost no more than the events that they cover.
pub struct Walker<'a> {
    host: &'a Host<'a>,
    cursors: Vec<Option<Cursor<'a>>>,
}

impl<'a> Walker<'a> {
    /// Visits the pieces of `span` in order, each with its length.
    #[inline]
    pub fn walk(&mut self, thread: ThreadId, span: Span, mut visit: impl FnMut(Activity<'a>, Nanos)) {
        let (host, trace) = (self.host, self.host.trace);
        let kept = &mut self.cursors[thread.index()];
        let mut cursor = kept.filter(|cursor| cursor.now <= span.start).unwrap_or_else(|| Cursor {
            now: Nanos::MIN,
            open: Activity::default(),
            ops: &trace.ops.as_slice()[host.ops_of(thread)],
            calls: &trace.calls.as_slice()[host.calls_of(thread)],
        });
        cursor.skip_to(host, span.start);
        while cursor.now < span.end {
            let until = cursor.settle(host).min(span.end);
            visit(cursor.open, until - cursor.now);
            cursor.now = until;
        }
        *kept = Some(cursor);
    }
}

/// `partition_point` for a point that is likely near the front: a search from the middle would miss the cache.
fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    let mut bound = 32;
    while items.get(bound).is_some_and(&is_before) {
        bound *= 4;
    }
    items[..bound.min(items.len())].partition_point(is_before)
}

impl<'a> Cursor<'a> {
    /// Passes over most of what began before `time`, and leaves the last few to [`Self::settle`].
    fn skip_to(&mut self, host: &Host<'a>, time: Nanos) {
        const NEAR: usize = 16;
        self.now = time;
        if self.calls.get(NEAR).is_some_and(|call| call.span.start <= time) {
            self.calls = &self.calls[gallop(self.calls, |call| call.span.start <= time) - NEAR..];
        }
        if self.ops.get(NEAR).is_some_and(|op| op.span.start <= time) {
            let (begun, rest) = self.ops.split_at(gallop(self.ops, |op| op.span.start <= time));
            self.ops = rest;
            self.open.op = match begun.last().filter(|op| host.sites[op.site].nests) {
                None => begun.iter().rev().take(NEAR).chain(self.open.op).max_by_key(|op| op.span.end),
                innermost => innermost,
            };
            let thread = begun[0].thread;
            let phases = &host.phases[..host.phases.partition_point(|op| (op.thread, op.span.start) <= (thread, time))];
            self.open.phase = phases.last().copied().filter(|op| op.thread == thread);
        }
    }

    /// Opens what has begun and closes what has ended. Returns the time of the next change.
    #[inline]
    fn settle(&mut self, host: &Host<'a>) -> Nanos {
        let (now, open) = (self.now, &mut self.open);
        let mut next = Nanos::MAX;
        while let [op, rest @ ..] = self.ops {
            if op.span.start > now {
                next = op.span.start;
                break;
            }
            let site = host.sites[op.site];
            // Of ops that run side by side, the last to end holds the thread.
            if site.nests || open.op.is_none_or(|other| other.span.end < op.span.end) {
                open.op = Some(op);
            }
            if site.is_phase && open.phase.is_none_or(|phase| phase.span.end < op.span.end) {
                open.phase = Some(op);
            }
            self.ops = rest;
        }
        while let Some(op) = open.op {
            if op.span.end > now {
                next = next.min(op.span.end);
                break;
            }
            open.op = op.parent.map(|parent| &host.trace.ops[parent]);
        }
        while let [call, rest @ ..] = self.calls {
            if call.span.start > now {
                next = next.min(call.span.start);
                break;
            }
            if open.call.is_none_or(|outer| outer.span.end < call.span.end) {
                open.call = Some(call);
            }
            self.calls = rest;
        }
        open.call = open.call.filter(|call| call.span.end > now);
        open.phase = open.phase.filter(|phase| phase.span.end > now);
        next.min(open.call.map_or(next, |call| call.span.end)).min(open.phase.map_or(next, |phase| phase.span.end))
    }
}
