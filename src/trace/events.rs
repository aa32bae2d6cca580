//! Declares each kind of event.
//!
//! An event holds only what differs from one occurrence to the next. What repeats (name, shapes, launch sizes,
//! arguments) is its *site*, which is stored once. That keeps events small, and lets a name be classified once.
//!
//! A reader fills the fields above each "Set by `link`" and leaves the rest at their defaults.

use super::batch::Batch;
use super::family::Family;
use super::ids::*;
use super::intervals::{Nanos, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: Option<Sym>,
    pub tid: Option<Sym>,
}

/// What every kind of event says about itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub name: Sym,
    pub category: Option<Sym>,
    /// A JSON object of the arguments that have no field.
    pub args: Option<Sym>,
    /// A JSON object of the event's other keys.
    pub extra: Option<Sym>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OpKind {
    Step,
    Module,
    DataLoader,
    Optimizer,
    Annotation,
    #[default]
    Operator,
}

impl OpKind {
    pub fn as_str(self) -> &'static str {
        match self {
            OpKind::Step => "step",
            OpKind::Module => "module",
            OpKind::DataLoader => "dataloader",
            OpKind::Optimizer => "optimizer",
            OpKind::Annotation => "annotation",
            OpKind::Operator => "operator",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpSite {
    pub label: Label,
    /// The kind that the format gives. The rules for names and `--step-marker` can overrule it in [`Op::kind`].
    pub kind: OpKind,
    /// The number of a step that the format states.
    pub step_number: OptInt,
    /// Shapes, types, strides and concrete inputs are JSON text. `Details::inputs` has them as numbers.
    pub input_shapes: Option<Sym>,
    pub input_types: Option<Sym>,
    pub input_strides: Option<Sym>,
    pub concrete_inputs: Option<Sym>,
    /// The `Call stack` argument.
    pub call_stack: Option<Sym>,
    /// The `Module Hierarchy` argument.
    pub module_hierarchy: Option<Sym>,
    pub backend: Option<Sym>,
    pub module_id: OptSmall,
    pub forward_thread_id: OptSmall,
    /// FLOPs that the input itself states.
    pub flops: OptInt,
    pub is_async: Option<bool>,
    /// Runs beside its neighbours, so it has no parent and no child op.
    pub never_nests: bool,
}

/// A host span. Once linked, ops are ordered by thread, then start, then longer first: a parent precedes its children.
#[derive(Clone, Copy, Debug, Default)]
pub struct Op {
    pub span: Span,
    pub thread: ThreadId,
    pub site: OpSiteId,
    pub external_id: OptInt,
    pub sequence_number: OptSmall,
    pub event_index: OptSmall,

    // Set by `link`.
    pub kind: OpKind,
    pub parent: Option<OpId>,
    pub depth: u32,
    pub step: Option<StepId>,
    pub forward: Option<OpId>,
    pub module: Option<Sym>,
    pub call_stack: Option<Sym>,
    pub self_host: Nanos,
    /// See [`Trace::device_time`](crate::trace::Trace::device_time).
    pub device_time: Option<DeviceTimeId>,
    pub tensor_core_eligible: bool,
    /// Its span is shorter than the input's, which `Distortions` keeps.
    pub is_cut: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite {
    pub label: Label,
    pub callback_id: OptSmall,
}

/// A runtime or driver call. Once linked, calls are ordered like ops.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    pub span: Span,
    pub thread: ThreadId,
    pub site: CallSiteId,
    pub correlation: OptInt,
    pub external_id: OptInt,
    /// The `external ts` argument of 2021.
    pub external_time: OptInt,

    // Set by `link`.
    pub op: Option<OpId>,
    pub step: Option<StepId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KernelKind {
    #[default]
    Kernel,
    Memcpy,
    Memset,
}

impl KernelKind {
    pub fn as_str(self) -> &'static str {
        match self {
            KernelKind::Kernel => "kernel",
            KernelKind::Memcpy => "memcpy",
            KernelKind::Memset => "memset",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LaunchShape {
    pub grid: [OptSmall; 3],
    pub block: [OptSmall; 3],
    pub registers_per_thread: OptSmall,
    pub shared_memory_bytes: OptSmall,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct KernelSite {
    pub label: Label,
    pub kind: KernelKind,
    pub device: OptInt,
    pub stream: OptInt,
    pub shape: LaunchShape,
    pub blocks_per_sm: OptFloat,
    pub occupancy_pct: OptFloat,
    pub bytes: OptInt,
}

/// A kernel, copy or memset. Once linked, they are ordered by start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kernel {
    pub span: Span,
    pub thread: ThreadId,
    pub site: KernelSiteId,
    pub correlation: OptInt,
    pub external_id: OptInt,

    // Set by `link`.
    pub kind: KernelKind,
    pub call: Option<CallId>,
    pub op: Option<OpId>,
    pub step: Option<StepId>,
    pub is_communication: bool,
    pub family: Family,
    pub uses_tensor_cores: Option<bool>,
    /// Unknown without a call.
    pub from_graph: Option<bool>,
}

impl Kernel {
    /// Its op, where a flow ties the two and the trace names no call for it, as on Ascend. The op is then its launch.
    #[inline]
    pub fn launching_op(&self) -> Option<OpId> {
        self.op.filter(|_| self.correlation.get().is_none() && self.external_id.get().is_none())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryDevice {
    /// `cpu`, `gpu`, or PyTorch's name of another type. `None` where the record does not say.
    pub device_type: Option<&'static str>,
    /// `None` on the CPU.
    pub index: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemorySite {
    pub label: Label,
    pub device: MemoryDevice,
    pub out_of_memory: bool,
}

/// An allocation, a free (negative bytes) or a refused request. Once linked, they are ordered by time.
#[derive(Clone, Copy, Debug, Default)]
pub struct MemoryRecord {
    pub time: Nanos,
    pub thread: ThreadId,
    pub site: MemorySiteId,
    pub address: OptInt,
    pub bytes: OptInt,
    pub total_allocated: OptInt,
    pub total_reserved: OptInt,
    pub event_index: OptSmall,

    // Set by `link`.
    pub op: Option<OpId>,
    pub step: Option<StepId>,
    /// The free of an allocation, or the allocation of a free.
    pub partner: Option<MemoryId>,
}

/// A Python frame. Once linked, frames are ordered like ops.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
pub struct Frame {
    pub span: Span,
    pub thread: ThreadId,
    pub site: FrameSiteId,
    pub python_id: OptSmall,
    pub python_parent_id: OptSmall,
    pub event_index: OptSmall,

    // Set by `link`.
    pub parent: Option<FrameId>,
    pub step: Option<StepId>,
    pub self_host: Nanos,
}

/// Anything that has no table of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct OtherEvent {
    /// `None` stands for the trace's start.
    pub start: OptInt,
    pub duration: OptInt,
    pub thread: ThreadId,
    pub phase: Option<Sym>,
    pub label: Label,
    pub flow_id: OptInt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FlowKind {
    /// From a forward op to its backward op.
    Backward,
    /// From an op to its device work, where no runtime call ties them.
    Launch,
}

/// One end of an arrow between two events. `link` joins the ends and empties the list.
#[derive(Clone, Copy, Debug)]
pub struct FlowEnd {
    pub kind: FlowKind,
    pub id: i64,
    pub is_start: bool,
    pub thread: ThreadId,
    pub time: Nanos,
}

/// A step, in order of time. Made by `link`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub number: i64,
    /// The op that marks it, unless the trace has no marks.
    pub op: Option<OpId>,
    pub host: Span,
    /// The host span, moved and stretched over the device work that the step launched.
    pub span: Span,
    pub complete: bool,
    /// What it works on, if its mark is a server's.
    pub batch: Option<Batch>,
}
