//! Turns the rows of the event tables into trace events, and their columns back into PyTorch's arguments.

use anyhow::Result;
use foldhash::HashSet;

use super::counters::{self, Counters};
use super::cut::{Belongs, Bounds, clip, touches};
use super::flows::Flows;
use super::repeats::Repeats;
use super::writer::{Head, Place, Writer};
use crate::analysis::problems::ProblemRow;
use crate::analysis::steps::StepRow;
use crate::formats::Origin;
use crate::link::{FOUND_STEPS, NO_STEP_MARKS};
use crate::schema::{Source, Text, select};
use crate::tables::events::{EventRow, KernelRow, MemoryRow, OpRow, PythonCallRow, RuntimeRow};
use crate::tables::traces::TraceRow;
use crate::trace::{Nanos, ProblemKind, Span};

select! {
    struct Op from OpRow {
        op_id: i64,
        parent_id: Option<i64>,
        depth: i64,
        pid: Option<Text>,
        tid: Option<Text>,
        category: Option<Text>,
        name: Text,
        start_ns: i64,
        duration_ns: i64,
        input_shapes: Option<Text>,
        input_types: Option<Text>,
        input_strides: Option<Text>,
        concrete_inputs: Option<Text>,
        call_stack: Option<Text>,
        external_id: Option<i64>,
        sequence_number: Option<i64>,
        forward_thread_id: Option<i64>,
        forward_op_id: Option<i64>,
        backend: Option<Text>,
        args: Option<Text>,
        module_id: Option<i64>,
        event_index: Option<i64>,
        extra: Option<Text>,
    }
}

macro_rules! place {
    ($row:ident) => {
        Place { pid: $row.pid.clone(), tid: $row.tid.clone(), time: $row.start_ns }
    };
}

fn span<'a>(category: Option<&'a str>, name: &'a str, place: &'a Place, duration: Nanos) -> Head<'a> {
    Head { phase: Some("X"), category, name, place, duration: Some(duration) }
}

/// Writes the events of one trace.
pub struct Rebuilder<'a, 'out> {
    tables: &'a dyn Source,
    bounds: Bounds,
    writer: &'a mut Writer<'out>,
    flows: Flows,
    counters: Counters,
    device_pids: HashSet<Option<Text>>,
    has_frames: bool,
}

impl<'a, 'out> Rebuilder<'a, 'out> {
    pub fn new(tables: &'a dyn Source, bounds: Bounds, writer: &'a mut Writer<'out>) -> Self {
        let (flows, counters, device_pids) = Default::default();
        Rebuilder { tables, bounds, writer, flows, counters, device_pids, has_frames: false }
    }

    pub fn write_all(mut self) -> Result<()> {
        self.flows.find_calls(self.tables, &self.bounds)?;
        self.frames()?;
        let waiting = self.ops()?;
        self.kernels()?;
        self.calls()?;
        self.memory()?;
        self.others()?;
        self.step_marks()?;
        waiting.iter().try_for_each(|op| self.op(op))?;
        self.flows.write_from_ops(self.tables, &self.bounds, self.writer)?;
        self.counters.write(self.tables, self.bounds.device, self.writer)
    }

    /// The outermost frames last as long as the trace, and would make a viewer show all of it. So frames are clipped.
    fn frames(&mut self) -> Result<()> {
        self.bounds.for_each(self.tables, Belongs::Context, |frame: PythonCallRow| {
            self.has_frames = true;
            let time = clip(Span::at(frame.start_ns, frame.duration_ns), self.bounds.host);
            let place = Place { time: time.start, ..place!(frame) };
            self.writer.event(span(Some("python_function"), &frame.name, &place, time.duration()), |event| {
                event.merge(frame.extra.as_deref()).args(|args| {
                    args.value("Python id", frame.python_id)
                        .value("Python parent id", frame.python_parent_id)
                        .value("Ev Idx", frame.event_index)
                        .merge(frame.args.as_deref());
                })
            })
        })
    }

    /// Returns the ops that must follow the other events.
    fn ops(&mut self) -> Result<Vec<Op>> {
        let (bounds, mut waiting) = (self.bounds, Vec::new());
        let mut repeats = Repeats::read(self.tables, &bounds)?;
        bounds.for_each(self.tables, Belongs::Host, |op: Op| {
            if let Some(forward) = op.forward_op_id {
                self.flows.backward_op(op.op_id, op.parent_id, forward, place!(op));
            }
            if repeats.holds_back(&op.name, op.depth as usize, Span::at(op.start_ns, op.duration_ns)) {
                waiting.push(op);
                return Ok(());
            }
            self.op(&op)
        })?;
        Ok(waiting)
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        let place = place!(op);
        // Where there are frames, the stack was made from them.
        let call_stack = op.call_stack.as_deref().filter(|_| !self.has_frames);
        self.writer.event(span(op.category.as_deref(), &op.name, &place, op.duration_ns), |event| {
            event.merge(op.extra.as_deref()).args(|args| {
                args.value("External id", op.external_id)
                    .value("Sequence number", op.sequence_number)
                    .value("Fwd thread id", op.forward_thread_id)
                    .value("Ev Idx", op.event_index)
                    .value("Python module id", op.module_id)
                    .json("Input Dims", op.input_shapes.as_deref())
                    .json("Input type", op.input_types.as_deref())
                    .json("Input Strides", op.input_strides.as_deref())
                    .json("Concrete Inputs", op.concrete_inputs.as_deref())
                    .value("Call stack", call_stack)
                    .value("Backend", op.backend.as_deref())
                    .merge(op.args.as_deref());
            })
        })
    }

    fn kernels(&mut self) -> Result<()> {
        let sizes =
            |sizes: [Option<i64>; 3]| Some(sizes.into_iter().flatten().collect::<Vec<_>>()).filter(|s| !s.is_empty());
        self.bounds.for_each(self.tables, Belongs::Device, |kernel: KernelRow| {
            let place = place!(kernel);
            self.writer.event(span(kernel.category.as_deref(), &kernel.name, &place, kernel.duration_ns), |event| {
                event.merge(kernel.extra.as_deref()).args(|args| {
                    args.value("device", kernel.device)
                        .value("stream", kernel.stream)
                        .value("correlation", kernel.correlation)
                        .value("External id", kernel.external_id)
                        .value("grid", sizes([kernel.grid_x, kernel.grid_y, kernel.grid_z]))
                        .value("block", sizes([kernel.block_x, kernel.block_y, kernel.block_z]))
                        .value("registers per thread", kernel.registers_per_thread)
                        .value("shared memory", kernel.shared_memory_bytes)
                        .value("blocks per SM", kernel.blocks_per_sm)
                        .value("est. achieved occupancy %", kernel.occupancy_pct)
                        .value("bytes", kernel.bytes)
                        .merge(kernel.args.as_deref());
                })
            })?;
            self.device_pids.insert(kernel.pid.clone());
            self.counters.add(&kernel);
            self.flows.kernel(&kernel, place, self.writer)
        })
    }

    fn calls(&mut self) -> Result<()> {
        self.bounds.for_each(self.tables, Belongs::Host, |call: RuntimeRow| {
            let place = place!(call);
            self.writer.event(span(call.category.as_deref(), &call.name, &place, call.duration_ns), |event| {
                event.merge(call.extra.as_deref()).args(|args| {
                    args.value("correlation", call.correlation)
                        .value("External id", call.external_id)
                        .value("cbid", call.cbid)
                        .value("external ts", call.external_ts)
                        .merge(call.args.as_deref());
                })
            })?;
            self.flows.call(&call, &place, self.writer)
        })
    }

    fn memory(&mut self) -> Result<()> {
        self.bounds.for_each(self.tables, Belongs::Host, |record: MemoryRow| {
            let name = if &*record.kind == "out_of_memory" { "[OutOfMemory]" } else { "[memory]" };
            let place = place!(record);
            let head =
                Head { phase: Some("i"), category: record.category.as_deref(), name, place: &place, duration: None };
            let device_type = record.device_type.as_deref().and_then(device_type_number);
            self.writer.event(head, |event| {
                event.merge(record.extra.as_deref().or(Some(r#"{"s":"t"}"#))).args(|args| {
                    args.value("Device Type", device_type)
                        .value("Device Id", record.device.or(device_type.map(|_| -1)))
                        .value("Addr", record.address)
                        .value("Bytes", record.bytes)
                        .value("Total Allocated", record.total_allocated_bytes)
                        .value("Total Reserved", record.total_reserved_bytes)
                        .value("Ev Idx", record.event_index)
                        .merge(record.args.as_deref());
                })
            })
        })
    }

    /// Steps that no op marks in PyTorch's way get such marks, on a track of their own.
    fn step_marks(&mut self) -> Result<()> {
        select! { struct Format from TraceRow { format: Option<Text> } }
        select! { struct Problem from ProblemRow { kind: Text } }
        let format = self.tables.rows::<Format>()?.pop().and_then(|row| Origin::of(&row.format?));
        let problems = self.tables.rows::<Problem>()?;
        let has = |kind: &ProblemKind| problems.iter().any(|problem| &*problem.kind == kind.name);
        let is_stated = matches!(format, Some((_, Origin::XSpace | Origin::StepStats))) && !has(&NO_STEP_MARKS);
        if !is_stated && !has(&FOUND_STEPS) {
            return Ok(());
        }
        self.tables.for_each(|step: StepRow| {
            // Without calls, nothing would tie the device's work to the step.
            let time = match self.flows.has_launches() {
                true => Span::at(step.host_start_ns, step.host_duration_ns),
                false => Span::at(step.start_ns, step.duration_ns),
            };
            if !self.bounds.step.map_or(touches(time, self.bounds.host), |wanted| wanted == step.step) {
                return Ok(());
            }
            let place = Place { pid: Some("Steps".into()), tid: Some("Steps".into()), time: time.start };
            let name = format!("ProfilerStep#{}", step.step);
            self.writer.event(span(Some("user_annotation"), &name, &place, time.duration()), |event| event)
        })
    }

    /// The names of processes and threads belong to every cut. Spans are clipped, as frames are.
    fn others(&mut self) -> Result<()> {
        self.bounds.for_each(self.tables, Belongs::Anywhere, |other: EventRow| {
            let phase = other.phase.as_deref();
            // The record of a wait stands on a stream, at the time of its call.
            let on_device = self.device_pids.contains(&other.pid) && other.category.as_deref() != Some("cuda_sync");
            let window = if on_device { self.bounds.device } else { self.bounds.host };
            let time = Span::at(other.start_ns, other.duration_ns.unwrap_or(0));
            let is_mirror = self.bounds.step.is_some() && other.category.as_deref() == Some("gpu_user_annotation");
            if is_mirror && !window.holds(time.start + time.duration() / 2) {
                return Ok(());
            }
            let time = match phase {
                Some("M") if self.writer.takes_over(&other.name, &other.pid, other.args.as_deref()) => return Ok(()),
                Some("M") => Span::at(time.start.clamp(window.start, window.end), 0),
                Some("C") if counters::is_rebuilt(&other.name) && !self.device_pids.is_empty() => return Ok(()),
                _ if touches(time, window) => clip(time, window),
                _ => return Ok(()),
            };
            let place = Place { time: time.start, ..place!(other) };
            let duration = other.duration_ns.map(|_| time.duration());
            let id = other.flow_id.map(|id| self.writer.flow_id(id));
            let head = Head { phase, category: other.category.as_deref(), name: &other.name, place: &place, duration };
            self.writer.event(head, |event| {
                event.value("id", id).merge(other.extra.as_deref()).json("args", other.args.as_deref())
            })
        })
    }
}

fn device_type_number(name: &str) -> Option<i64> {
    match name {
        "cpu" => Some(0),
        "gpu" => Some(1),
        _ => None,
    }
}
