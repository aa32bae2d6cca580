//! Holds all events of one trace, with their sites and strings.

use super::batch::{Batch, Phase};
use super::classes::{CallRole, KernelClass, OpClass, OpRole};
use super::details::Details;
use super::device_times::{DeviceTime, DeviceTimes};
use super::distortions::Distortions;
use super::events::*;
use super::header::Header;
use super::ids::*;
use super::intervals::{Intervals, Nanos, Span};
use super::name_map::NameMap;
use super::problems::Problems;
use super::strings::Strings;
use crate::schema::{Rows, Text};

#[derive(Debug, Default)]
pub struct Trace {
    pub header: Header,
    pub problems: Problems,
    pub strings: Strings,
    pub threads: Pool<ThreadId, Thread>,

    pub ops: IdVec<OpId, Op>,
    pub op_sites: Pool<OpSiteId, OpSite>,
    pub calls: IdVec<CallId, Call>,
    pub call_sites: Pool<CallSiteId, CallSite>,
    pub kernels: IdVec<KernelId, Kernel>,
    pub kernel_sites: Pool<KernelSiteId, KernelSite>,
    pub memory: IdVec<MemoryId, MemoryRecord>,
    pub memory_sites: Pool<MemorySiteId, MemorySite>,
    pub frames: IdVec<FrameId, Frame>,
    pub frame_sites: Pool<FrameSiteId, Label>,
    pub others: Vec<OtherEvent>,
    pub flows: Vec<FlowEnd>,
    pub details: Details,

    /// The number of events in the input.
    pub event_count: u64,
    /// The time during which the profiler says it ran.
    pub profiler_span: Option<Span>,
    /// The start of the events that have no real time: a `ts` of 0 on a clock that began long before.
    pub unclocked: Option<Nanos>,
    /// Summary rows that the input holds ready made.
    pub ready_rows: Vec<Rows>,
    /// Whether its input lies in a folder for the recordings of graphs.
    pub is_among_recordings: bool,

    // Set by `link`.
    /// From the earliest span or memory record to the end of the latest.
    pub span: Option<Span>,
    /// A format that knows its steps states them here, in order of start, and in [`Kernel::step`]. They stand unless
    /// `--step-marker` matches an op.
    pub steps: IdVec<StepId, Step>,
    /// What seem to be the steps of a trace without marks.
    pub iterations: Vec<Span>,
    /// Whether `steps` are those.
    pub has_found_steps: bool,
    pub device_times: DeviceTimes,
    pub op_classes: IdVec<OpSiteId, OpClass>,
    pub call_roles: IdVec<CallSiteId, CallRole>,
    pub kernel_classes: IdVec<KernelSiteId, KernelClass>,
    pub distortions: Distortions,
}

impl Trace {
    pub fn thread(&mut self, pid: &str, tid: &str) -> ThreadId {
        let thread = Thread { pid: Some(self.strings.intern(pid)), tid: Some(self.strings.intern(tid)) };
        self.threads.intern(thread)
    }

    pub fn text(&self, sym: Sym) -> Text {
        self.strings[sym].into()
    }

    /// [`Trace::text`] for many rows, which then share one copy of each name.
    pub fn texts(&self) -> impl FnMut(Sym) -> Text {
        let mut texts = NameMap::new(&self.strings);
        move |sym| texts.entry(Some(sym), || self.text(sym)).clone()
    }

    #[inline]
    pub fn op_name(&self, op: OpId) -> Sym {
        self.op_sites[self.ops[op].site].label.name
    }

    #[inline]
    pub fn op_role(&self, op: &Op) -> OpRole {
        self.op_classes[op.site].role
    }

    pub fn has_op_role(&self, role: OpRole) -> bool {
        self.op_classes.iter().any(|class| class.role == role)
    }

    /// What identifies the kernel, without wrappers, return type, template arguments and parameters.
    #[inline]
    pub fn short_name(&self, kernel: &Kernel) -> Sym {
        self.kernel_classes[kernel.site].short_name
    }

    #[inline]
    pub fn call_name(&self, call: &Call) -> Sym {
        self.call_sites[call.site].label.name
    }

    #[inline]
    pub fn kernel_name(&self, kernel: &Kernel) -> Sym {
        self.kernel_sites[kernel.site].label.name
    }

    #[inline]
    pub fn frame_name(&self, frame: &Frame) -> Sym {
        self.frame_sites[frame.site].name
    }

    #[inline]
    pub fn device_of(&self, kernel: &Kernel) -> Option<i64> {
        self.kernel_sites[kernel.site].device.get()
    }

    #[inline]
    pub fn device_time(&self, op: &Op) -> DeviceTime {
        op.device_time.map(|id| self.device_times.get(id)).unwrap_or_default()
    }

    /// The thread and the span of what launched a kernel: its call, or else the op that stands for that.
    #[inline]
    pub fn launch_of(&self, kernel: &Kernel) -> Option<(ThreadId, Span)> {
        let call = kernel.call.map(|call| (self.calls[call].thread, self.calls[call].span));
        call.or_else(|| kernel.launching_op().map(|op| (self.ops[op].thread, self.ops[op].span)))
    }

    /// From the end of the kernel's call to its start.
    #[inline]
    pub fn launch_delay(&self, kernel: &Kernel) -> Option<Nanos> {
        let call = kernel.call.filter(|_| self.is_clocked(kernel.span))?;
        Some(kernel.span.start - self.calls[call].span.end)
    }

    /// The time of the events that have none of their own.
    pub fn start(&self) -> Nanos {
        self.span.map(|span| span.start).or(self.header.base_time).unwrap_or(0)
    }

    /// Whether the span has a real place in time. One without is kept, but lies outside all windows.
    #[inline]
    pub fn is_clocked(&self, span: Span) -> bool {
        Some(span.start) != self.unclocked
    }

    #[inline]
    pub fn is_complete(&self, step: Option<StepId>) -> bool {
        step.is_some_and(|step| self.steps[step].complete)
    }

    /// Whether its steps are an inference server's.
    pub fn is_server(&self) -> bool {
        self.steps.iter().any(|step| step.batch.is_some())
    }

    pub fn graph_replays(&self) -> usize {
        let any = self.call_roles.contains(&CallRole::GraphLaunch);
        self.calls.iter().take_while(|_| any).filter(|call| self.call_roles[call.site] == CallRole::GraphLaunch).count()
    }

    pub fn complete_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.complete)
    }

    /// Whether it shows only how graphs are recorded, and no job at work.
    pub fn is_recording(&self) -> bool {
        let recorded = self.distortions.recorded_launches;
        // Each graph is warmed up by a few eager runs.
        let does_little_else = || recorded > 0 && recorded * 5 >= self.kernels.len() && self.graph_replays() == 0;
        !self.distortions.graph_recordings.is_empty()
            && (self.is_among_recordings || does_little_else())
            && !self.is_server()
    }

    /// From the start to the end of each run of complete steps. A run ends where a server may wait for requests.
    pub fn window(&self) -> Intervals {
        let may_wait =
            |before: Batch, after: Batch| before.is_idle() || after.is_idle() || after.phase == Some(Phase::Prefill);
        let runs = self.steps.split(|step| !step.complete).flat_map(|run| {
            run.chunk_by(|left, right| !may_wait(left.batch.unwrap_or_default(), right.batch.unwrap_or_default()))
        });
        runs.filter_map(|run| Span::around(run.iter().map(|step| step.span))).collect()
    }

    /// The memory that the events hold.
    pub fn heap_bytes(&self) -> usize {
        let events = self.ops.heap_bytes()
            + self.calls.heap_bytes()
            + self.kernels.heap_bytes()
            + self.memory.heap_bytes()
            + self.frames.heap_bytes()
            + size_of_val(self.others.as_slice())
            + size_of_val(self.flows.as_slice());
        let sites = self.op_sites.heap_bytes()
            + self.call_sites.heap_bytes()
            + self.kernel_sites.heap_bytes()
            + self.frame_sites.heap_bytes()
            + self.memory_sites.heap_bytes();
        events + sites + self.threads.heap_bytes() + self.strings.heap_bytes()
    }
}
