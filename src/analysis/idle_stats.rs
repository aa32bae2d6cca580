//! Explains why a device is idle.
//!
//! Each gap in a device's work is cut to the complete steps, and split where the launch call of the work that ends it
//! returned. The part after is `launch_latency`, or `stream_wait` behind a recorded wait. The part before goes to what
//! the launching thread was doing. A gap that no launched work ends is `unknown`. Before all that come the
//! parts that say nothing about the job: where lost work may have run, and the trace's pauses.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::block_sums::{BlockSums, Walk};
use super::context::Context;
use super::host_activity::{Activity, Handovers, Host, Walker};
use super::streams::Streams;
use crate::schema::{Text, table};
use crate::trace::distortions::PauseKind;
use crate::trace::{CallRole, KernelId, NameMap, Nanos, Op, OpKind, Span, Sym, ThreadId, Trace, mean};

table! {
    /// One row per device, cause of idle time and op. A device's rows add up to its `device_steps.idle_ns` over the
    /// complete steps.
    Summary "idle_stats" IdleRow {
        /// The device's number.
        device: Option<i64>,
        /// `launch_latency`, `stream_wait`, `dataloader`, `synchronize`, `allocator`, `compile`, `host_op`, `python`,
        /// `host`, `lost_work`, `graph_recording`, `profiler`, `startup` or `unknown`.
        cause: Text,
        /// The innermost op that the host was in; for `launch_latency` and `stream_wait`, the op of the late kernel;
        /// for `startup` and `profiler`, the call or the `overhead` event.
        op_name: Option<Text>,
        /// The number of gaps that it has a part in.
        gaps: i64,
        /// The idle time.
        idle_ns: i64,
        /// `idle_ns` over the number of complete steps.
        per_step_ns: Option<i64>,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    LaunchLatency,
    StreamWait,
    DataLoader,
    Synchronize,
    Allocator,
    Compile,
    HostOp,
    Python,
    Host,
    Unknown,
    LostWork,
    GraphRecording,
    Profiler,
    Startup,
}

impl Cause {
    const NAMES: [&str; 14] = [
        "launch_latency",
        "stream_wait",
        "dataloader",
        "synchronize",
        "allocator",
        "compile",
        "host_op",
        "python",
        "host",
        "unknown",
        "lost_work",
        "graph_recording",
        "profiler",
        "startup",
    ];
    /// The causes that lie in how the trace was made, and not in the job.
    pub const OF_THE_TRACE: [Cause; 4] = [Cause::LostWork, Cause::GraphRecording, Cause::Profiler, Cause::Startup];

    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    fn of_pause(kind: PauseKind) -> Cause {
        match kind {
            PauseKind::GraphRecording => Cause::GraphRecording,
            PauseKind::Profiler => Cause::Profiler,
            PauseKind::Startup => Cause::Startup,
            PauseKind::EarlierWork => Cause::LostWork,
        }
    }

    #[inline]
    fn of(host: &Host, activity: Activity) -> (Cause, Option<Sym>) {
        let name = |op: &Op| Some(host.op_name(op));
        let op = activity.op.filter(|op| !matches!(op.kind, OpKind::Step | OpKind::Module));
        let innermost = || op.and_then(name).or_else(|| activity.call.map(|call| host.trace.call_name(call)));
        match (activity.phase, activity.call.map(|call| host.trace.call_roles[call.site])) {
            (Some(phase), _) if phase.kind == OpKind::DataLoader => (Cause::DataLoader, name(phase)),
            (_, Some(CallRole::Synchronize)) => (Cause::Synchronize, innermost()),
            (_, Some(CallRole::Allocate)) => (Cause::Allocator, innermost()),
            (Some(phase), _) => (Cause::Compile, name(phase)),
            (_, Some(CallRole::Compile)) => (Cause::Compile, innermost()),
            (_, None) if op.is_none() => (if host.shows_python { Cause::Python } else { Cause::Host }, None),
            _ => (Cause::HostOp, innermost()),
        }
    }
}

/// A time in which a device does nothing, and the work that ends it.
struct Gap {
    span: Span,
    next: Option<KernelId>,
}

impl Gap {
    /// The time from which on lost work may have run: its launch came after that of the work before the gap, and before
    /// that of the work which ends it.
    fn lost_from(&self, trace: &Trace, streams: &Streams) -> Option<Nanos> {
        let lost = &trace.distortions.lost_launches;
        lost.first()?;
        let launched = |id: KernelId| trace.kernels[id].call.map(|call| trace.calls[call].span.start);
        let before = (self.next.and_then(|next| streams.previous[next]))
            .or_else(|| streams.last_ended(self.span.start, |_| true));
        let since = before.and_then(launched);
        let until = self.next.and_then(launched).unwrap_or(self.span.end);
        let first = lost.get(lost.partition_point(|&call| Some(trace.calls[call].span.start) < since))?;
        Some(trace.calls[*first].span.start).filter(|&start| start < until)
    }
}

/// Each device's gaps, with the endless ones before its first work and after its last.
fn gaps_by_device(trace: &Trace) -> BTreeMap<Option<i64>, Vec<Gap>> {
    let endless = |start| Gap { span: Span::new(start, Nanos::MAX), next: None };
    let mut devices = BTreeMap::new();
    let mut kernels = trace.kernels.with_ids().peekable();
    while let Some(device) = kernels.peek().map(|(_, kernel)| trace.device_of(kernel)) {
        let gaps: &mut Vec<Gap> = devices.entry(device).or_default();
        let mut busy_until = gaps.pop().map_or(Nanos::MIN, |last| last.span.start);
        while let Some((id, kernel)) = kernels.next_if(|(_, kernel)| trace.device_of(kernel) == device) {
            if trace.is_clocked(kernel.span) {
                if kernel.span.start > busy_until {
                    gaps.push(Gap { span: Span::new(busy_until, kernel.span.start), next: Some(id) });
                }
                busy_until = busy_until.max(kernel.span.end);
            }
        }
        gaps.push(endless(busy_until));
    }
    devices
}

#[derive(Clone, Copy, Default)]
struct Share {
    idle: Nanos,
    gaps: u32,
    /// The number, from 1, of the gap that was last counted.
    last_gap: u32,
}

type Shares = NameMap<[Share; Cause::NAMES.len()]>;

#[inline]
fn charge(shares: &mut Shares, gap_number: u32, (cause, name): Blamed, idle: Nanos) {
    let share = &mut shares.entry(name, Default::default)[cause as usize];
    share.idle = share.idle.saturating_add(idle);
    share.gaps += u32::from(share.last_gap != gap_number);
    share.last_gap = gap_number;
}

type Blamed = (Cause, Option<Sym>);
type Threads = (ThreadId, Option<ThreadId>);

/// What keeps a thread from launching.
struct HostCauses<'w, 'a> {
    host: &'a Host<'a>,
    thread: ThreadId,
    /// XLA's profiles from ROCm have a thread's launches on one line, and its ops on another.
    op_thread: Option<ThreadId>,
    /// For those two.
    walkers: &'w mut [Walker<'a>; 2],
}

impl HostCauses<'_, '_> {
    #[inline]
    fn visit(&mut self, span: Span, mut add: impl FnMut(Blamed, Nanos)) {
        let (host, [walker, op_walker], mut now) = (self.host, &mut *self.walkers, span.start);
        walker.walk(self.thread, span, |activity, time| {
            match self.op_thread.filter(|_| activity.op.is_none()) {
                Some(other) => op_walker.walk(other, Span::at(now, time), |above, time| {
                    add(Cause::of(host, Activity { call: activity.call.or(above.call), ..above }), time)
                }),
                None => add(Cause::of(host, activity), time),
            }
            now += time;
        });
    }
}

impl Walk<Blamed> for HostCauses<'_, '_> {
    fn events_in(&self, span: Span) -> usize {
        [self.thread].into_iter().chain(self.op_thread).map(|thread| self.host.events_in(thread, span)).sum()
    }

    fn walk(&mut self, span: Span, visit: &mut dyn FnMut(Blamed, Nanos)) {
        self.visit(span, visit);
    }
}

struct Blame<'a> {
    host: &'a Host<'a>,
    streams: &'a Streams<'a>,
    walkers: [Walker<'a>; 2],
    /// By the threads of a launch and of its op, where the gaps of many devices cover the same time.
    blocks: Option<HashMap<Threads, BlockSums<Blamed>>>,
    handovers: Handovers,
    shares: Shares,
}

impl Blame<'_> {
    /// Shares out the part of a gap that lies in a step.
    fn split(&mut self, number: u32, gap: &Gap, step: Span) {
        let trace = self.host.trace;
        let mut rest = Span::new(gap.span.start.max(step.start), gap.span.end.min(step.end));
        if let Some(from) = gap.lost_from(trace, self.streams).filter(|&from| from < rest.end) {
            let from = from.max(rest.start);
            charge(&mut self.shares, number, (Cause::LostWork, None), rest.end - from);
            rest.end = from;
        }
        for pause in trace.distortions.pauses_within(rest).filter(|pause| pause.span.duration() > 0) {
            self.split_at_launch(number, gap, Span::new(rest.start, pause.span.start));
            charge(&mut self.shares, number, (Cause::of_pause(pause.kind), pause.name), pause.span.duration());
            rest.start = pause.span.end;
        }
        self.split_at_launch(number, gap, rest);
    }

    #[inline]
    fn split_at_launch(&mut self, number: u32, gap: &Gap, part: Span) {
        if part.duration() == 0 {
            return;
        }
        let Blame { host, streams, walkers, blocks, handovers, shares } = self;
        let trace = host.trace;
        let mut add = |cause, idle| charge(shares, number, cause, idle);
        let launched = gap.next.and_then(|id| Some((id, trace.launch_of(&trace.kernels[id])?)));
        let Some((id, (thread, launch))) = launched else { return add((Cause::Unknown, None), part.duration()) };
        let (kernel, mut returned) = (&trace.kernels[id], launch.end.clamp(part.start, part.end));
        let op = kernel.op.map(|op| &trace.ops[op]);
        let op_name = || op.filter(|op| op.kind != OpKind::Step).map(|op| host.op_name(op));
        if part.start < returned {
            let op_thread = op.map(|op| op.thread).filter(|&other| other != thread);
            let (mut causes, span) = (HostCauses { host, thread, op_thread, walkers }, Span::new(part.start, returned));
            match blocks {
                Some(blocks) => blocks.entry((thread, op_thread)).or_default().visit(&mut causes, span, &mut add),
                None => causes.visit(span, &mut add),
            }
        }
        if let Some(handed_over) = handovers.end_before(kernel)
            && handed_over > returned
            && returned < part.end
        {
            let handed_over = handed_over.min(part.end);
            add((Cause::HostOp, op_name()), handed_over - returned);
            returned = handed_over;
        }
        if returned < part.end {
            // A wait for work that had ended before the launch held nothing back.
            let held = |awaited: KernelId| trace.kernels[awaited].span.end > launch.end;
            let waited = streams.recorded_wait(id).is_some_and(|awaited| awaited.is_none_or(held));
            let cause = if waited { Cause::StreamWait } else { Cause::LaunchLatency };
            add((cause, op_name()), part.end - returned);
        }
    }
}

pub fn rows(Context { host, streams, .. }: &Context) -> Vec<IdleRow> {
    const FEW_DEVICES: usize = 16;
    let trace = host.trace;
    let steps = trace.complete_steps().count() as i64;
    let (devices, shares) = (gaps_by_device(trace), NameMap::new(&trace.strings));
    let (walkers, blocks) = ([host.walker(), host.walker()], (devices.len() > FEW_DEVICES).then(HashMap::default));
    let mut blame = Blame { host, streams, walkers, blocks, handovers: Handovers::new(trace), shares };
    let (mut rows, mut text, names) = (Vec::new(), trace.texts(), Cause::NAMES.map(Text::from));
    for (device, gaps) in devices {
        for step in trace.complete_steps().map(|step| step.span).filter(|step| step.duration() > 0) {
            let first = gaps.partition_point(|gap| gap.span.end <= step.start);
            let inside = gaps[first..].iter().take_while(|gap| gap.span.start < step.end);
            inside.zip(first as u32 + 1..).for_each(|(gap, number)| blame.split(number, gap, step));
        }
        let first = rows.len();
        for (name, shares) in blame.shares.drain() {
            let op_name = name.map(&mut text);
            let causes = names.iter().zip(shares).filter(|(_, share)| share.idle > 0);
            rows.extend(causes.map(|(cause, share)| IdleRow {
                device,
                cause: cause.clone(),
                op_name: op_name.clone(),
                gaps: share.gaps.into(),
                idle_ns: share.idle,
                per_step_ns: mean(share.idle, steps),
            }));
        }
        rows[first..].sort_by_key(|row| Reverse(row.idle_ns));
    }
    rows
}
