//! Adds events to the trace, each given as a template and its numbers.

use std::ops::{Index, IndexMut};

use crate::trace::*;

/// A number that differs from one occurrence of an event to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Start,
    Duration,
    ExternalId,
    Correlation,
    ExternalTime,
    FlowId,
    Address,
    Bytes,
    TotalAllocated,
    TotalReserved,
    SequenceNumber,
    EventIndex,
    PythonId,
    PythonParentId,
}

impl Slot {
    pub const COUNT: usize = Slot::PythonParentId as usize + 1;
    /// The slots below this one hold times.
    pub const FIRST_INTEGER: usize = Slot::ExternalId as usize;
    /// The slots from this one on must fit an [`OptSmall`].
    pub const FIRST_SMALL: usize = Slot::SequenceNumber as usize;
}

#[derive(Clone, Copy, Default)]
pub struct Numbers(pub [OptInt; Slot::COUNT]);

impl Index<Slot> for Numbers {
    type Output = OptInt;

    #[inline]
    fn index(&self, slot: Slot) -> &OptInt {
        &self.0[slot as usize]
    }
}

impl IndexMut<Slot> for Numbers {
    fn index_mut(&mut self, slot: Slot) -> &mut OptInt {
        &mut self.0[slot as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Op(OpSiteId),
    Call(CallSiteId),
    Kernel(KernelSiteId),
    Frame(FrameSiteId),
    Memory(MemorySiteId),
    Flow {
        kind: FlowKind,
        is_start: bool,
    },
    /// The `E` of a pair.
    End(Label),
    Other {
        phase: Option<Sym>,
        label: Label,
    },
    /// A flow that says nothing new.
    Nowhere,
}

/// All of an event but its [`Numbers`].
#[derive(Clone, Copy, Debug)]
pub struct Template {
    pub target: Target,
    pub thread: ThreadId,
    /// It is the `B` of a pair, so its duration comes later.
    pub begins: bool,
}

/// Half of a `B`/`E` pair. A `B` is already in its table, at `row`.
pub struct Half {
    pub template: Template,
    pub time: Nanos,
    pub row: usize,
    pub correlation: OptInt,
    pub external_id: OptInt,
}

/// The start of a span without a `ts`, until the trace's start is known.
pub const NO_TIME: Nanos = Nanos::MIN;

#[derive(Default)]
pub struct Builder {
    /// Its times lack the base time, which may come after the events.
    pub trace: Trace,
    pub halves: Vec<Half>,
    pub negative_durations: usize,
    pub missing_durations: usize,
    pub dropped_flows: u64,
}

impl Builder {
    pub fn heap_bytes(&self) -> usize {
        self.trace.heap_bytes() + size_of_val(self.halves.as_slice())
    }

    #[inline(always)]
    fn span(&mut self, template: &Template, numbers: &Numbers) -> Span {
        let duration = match numbers[Slot::Duration].get() {
            Some(duration @ 0..) => duration,
            unusual => {
                self.negative_durations += usize::from(unusual.is_some());
                self.missing_durations += usize::from(unusual.is_none() && !template.begins);
                0
            }
        };
        Span::at(numbers[Slot::Start].get().unwrap_or(NO_TIME), duration)
    }

    #[inline(always)]
    pub fn add(&mut self, template: &Template, numbers: &Numbers) {
        self.trace.event_count += 1;
        let thread = template.thread;
        let (external_id, correlation) = (numbers[Slot::ExternalId], numbers[Slot::Correlation]);
        let small = |slot: Slot| OptSmall::from(numbers[slot].get());
        let time = numbers[Slot::Start].get().unwrap_or(NO_TIME);
        let row = match template.target {
            Target::Nowhere => return self.dropped_flows += 1,
            Target::Op(site) => {
                let span = self.span(template, numbers);
                let (sequence_number, event_index) = (small(Slot::SequenceNumber), small(Slot::EventIndex));
                self.trace
                    .ops
                    .add(Op { span, thread, site, external_id, sequence_number, event_index, ..Op::default() })
                    .index()
            }
            Target::Call(site) => {
                let span = self.span(template, numbers);
                let external_time = numbers[Slot::ExternalTime];
                let call = Call { span, thread, site, correlation, external_id, external_time, ..Call::default() };
                self.trace.calls.add(call).index()
            }
            Target::Kernel(site) => {
                let span = self.span(template, numbers);
                self.trace
                    .kernels
                    .add(Kernel { span, thread, site, correlation, external_id, ..Kernel::default() })
                    .index()
            }
            Target::Frame(site) => {
                let frame = Frame {
                    span: self.span(template, numbers),
                    thread,
                    site,
                    python_id: small(Slot::PythonId),
                    python_parent_id: small(Slot::PythonParentId),
                    event_index: small(Slot::EventIndex),
                    ..Frame::default()
                };
                self.trace.frames.add(frame).index()
            }
            Target::Memory(site) => {
                self.trace.memory.add(MemoryRecord {
                    time,
                    thread,
                    site,
                    address: numbers[Slot::Address],
                    bytes: numbers[Slot::Bytes],
                    total_allocated: numbers[Slot::TotalAllocated],
                    total_reserved: numbers[Slot::TotalReserved],
                    event_index: small(Slot::EventIndex),
                    ..MemoryRecord::default()
                });
                return;
            }
            Target::Flow { kind, is_start } => {
                let id = numbers[Slot::FlowId].get().unwrap_or_default();
                return self.trace.flows.push(FlowEnd { kind, id, is_start, thread, time });
            }
            Target::End(_) => {
                return self.halves.push(Half { template: *template, time, row: 0, correlation, external_id });
            }
            Target::Other { phase, label } => {
                let duration = numbers[Slot::Duration].get();
                self.negative_durations += usize::from(duration.is_some_and(i64::is_negative));
                let duration = duration.map(|duration| duration.max(0)).into();
                let (start, flow_id) = (numbers[Slot::Start], numbers[Slot::FlowId]);
                self.trace.others.push(OtherEvent { start, duration, thread, phase, label, flow_id });
                self.trace.others.len() - 1
            }
        };
        if template.begins {
            self.halves.push(Half { template: *template, time, row, correlation, external_id });
        }
    }
}
