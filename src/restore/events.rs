//! Fills a trace from the columns of its event tables that hold what was recorded.

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use crate::formats::{self, Budget, Origin};
use crate::schema::{Projection, Source, Text, select};
use crate::tables::events::{EventRow, KernelRow, MemoryRow, OpRow, PythonCallRow, RuntimeRow};
use crate::tables::traces::TraceRow;
use crate::trace::*;

/// Buffers and the encoders of a row group, beside what grows with the events.
const FIXED_BYTES: usize = 8 << 20;

pub fn read(trace: &mut Trace, tables: &dyn Source, row: &TraceRow, origin: Origin, budget: &dyn Budget) -> Result<()> {
    let ready_bytes = trace.ready_rows.iter().map(|rows| rows.batch.get_array_memory_size()).sum::<usize>();
    let mut reader = Reader { trace, tables, budget, fixed_bytes: FIXED_BYTES + ready_bytes };
    reader.ops(origin)?;
    let has_op = reader.calls()?;
    reader.kernels(&has_op)?;
    reader.memory()?;
    reader.frames()?;
    reader.others(row)?;
    let mut links = trace.ops.iter().map(|op| op.forward).chain(trace.kernels.iter().map(|it| it.op)).flatten();
    ensure!(links.all(|op| op.index() < trace.ops.len()), "its event tables name an op that `ops` lacks");
    Ok(())
}

fn sym(trace: &mut Trace, text: Option<Text>) -> Option<Sym> {
    text.map(|text| trace.strings.intern(&text))
}

fn thread(trace: &mut Trace, pid: Option<Text>, tid: Option<Text>) -> ThreadId {
    let thread = Thread { pid: sym(trace, pid), tid: sym(trace, tid) };
    trace.threads.intern(thread)
}

fn label(trace: &mut Trace, name: &str, [category, args, extra]: [Option<Text>; 3]) -> Label {
    let name = trace.strings.intern(name);
    Label { name, category: sym(trace, category), args: sym(trace, args), extra: sym(trace, extra) }
}

fn op_id(id: Option<i64>) -> Option<OpId> {
    id.map(|id| OpId::new(id as usize))
}

struct Reader<'a> {
    trace: &'a mut Trace,
    tables: &'a dyn Source,
    budget: &'a dyn Budget,
    fixed_bytes: usize,
}

impl Reader<'_> {
    /// Adds each row, and asks for the memory of the whole work as the trace grows.
    fn each<R: Projection>(&mut self, mut add: impl FnMut(&mut Trace, R) -> Result<()>) -> Result<()> {
        let Reader { trace, tables, budget, fixed_bytes } = self;
        tables.scan(R::FROM, R::COLUMNS, &mut |batch| {
            R::from_batch(batch)?.into_iter().try_for_each(|row| add(trace, row))?;
            // Linking and the analyses need about half as much again as the events.
            let events = trace.heap_bytes();
            Ok(budget.need((events + events / 2 + *fixed_bytes + 2 * batch.get_array_memory_size()) as u64)?)
        })
    }

    fn ops(&mut self, origin: Origin) -> Result<()> {
        select! {
            struct Row from OpRow {
                pid: Option<Text>, tid: Option<Text>, category: Option<Text>, kind: Text, name: Text,
                start_ns: i64, duration_ns: i64, input_shapes: Option<Text>, input_types: Option<Text>,
                input_strides: Option<Text>, concrete_inputs: Option<Text>, call_stack: Option<Text>,
                external_id: Option<i64>, sequence_number: Option<i64>, forward_thread_id: Option<i64>,
                forward_op_id: Option<i64>, is_async: Option<bool>, backend: Option<Text>, args: Option<Text>,
                module_id: Option<i64>, event_index: Option<i64>, extra: Option<Text>,
            }
        }
        let stated: HashMap<_, _> =
            self.trace.steps.iter().map(|it| ((it.host.start, it.host.end), it.number)).collect();
        self.each(|trace, row: Row| {
            let span = Span::at(row.start_ns, row.duration_ns);
            let step_number =
                stated.get(&(span.start, span.end)).copied().filter(|_| &*row.kind == OpKind::Step.as_str());
            let kind = origin.op_kind(row.category.as_deref().unwrap_or(""), &row.name, "").unwrap_or_default();
            let site = OpSite {
                label: label(trace, &row.name, [row.category, row.args, row.extra]),
                kind: if step_number.is_some() { OpKind::Step } else { kind },
                step_number: step_number.into(),
                input_shapes: sym(trace, row.input_shapes),
                input_types: sym(trace, row.input_types),
                input_strides: sym(trace, row.input_strides),
                concrete_inputs: sym(trace, row.concrete_inputs),
                backend: sym(trace, row.backend),
                module_id: row.module_id.into(),
                forward_thread_id: row.forward_thread_id.into(),
                is_async: row.is_async,
                never_nests: origin == Origin::StepStats,
                ..OpSite::default()
            };
            let op = Op {
                span,
                thread: thread(trace, row.pid, row.tid),
                site: trace.op_sites.intern(site),
                external_id: row.external_id.into(),
                sequence_number: row.sequence_number.into(),
                event_index: row.event_index.into(),
                forward: op_id(row.forward_op_id),
                call_stack: sym(trace, row.call_stack),
                ..Op::default()
            };
            trace.ops.push(op);
            Ok(())
        })
    }

    /// Returns whether each call had an op.
    fn calls(&mut self) -> Result<Vec<bool>> {
        select! {
            struct Row from RuntimeRow {
                op_id: Option<i64>, pid: Option<Text>, tid: Option<Text>, category: Option<Text>, name: Text,
                start_ns: i64, duration_ns: i64, correlation: Option<i64>, external_id: Option<i64>,
                args: Option<Text>, cbid: Option<i64>, external_ts: Option<i64>, extra: Option<Text>,
            }
        }
        let mut has_op = Vec::new();
        self.each(|trace, row: Row| {
            let label = label(trace, &row.name, [row.category, row.args, row.extra]);
            let call = Call {
                span: Span::at(row.start_ns, row.duration_ns),
                thread: thread(trace, row.pid, row.tid),
                site: trace.call_sites.intern(CallSite { label, callback_id: row.cbid.into() }),
                correlation: row.correlation.into(),
                external_id: row.external_id.into(),
                external_time: row.external_ts.into(),
                ..Call::default()
            };
            trace.calls.push(call);
            has_op.push(row.op_id.is_some());
            Ok(())
        })?;
        Ok(has_op)
    }

    fn kernels(&mut self, has_op: &[bool]) -> Result<()> {
        select! {
            struct Row from KernelRow {
                runtime_id: Option<i64>, op_id: Option<i64>, pid: Option<Text>, tid: Option<Text>,
                device: Option<i64>, stream: Option<i64>, category: Option<Text>, kind: Text, name: Text,
                step: Option<i64>, start_ns: i64, duration_ns: i64, grid_x: Option<i64>, grid_y: Option<i64>,
                grid_z: Option<i64>, block_x: Option<i64>, block_y: Option<i64>, block_z: Option<i64>,
                registers_per_thread: Option<i64>, shared_memory_bytes: Option<i64>, blocks_per_sm: Option<f64>,
                occupancy_pct: Option<f64>, bytes: Option<i64>, correlation: Option<i64>, external_id: Option<i64>,
                args: Option<Text>, extra: Option<Text>,
            }
        }
        let stated: HashMap<i64, StepId> = self.trace.steps.with_ids().map(|(id, step)| (step.number, id)).collect();
        self.each(|trace, row: Row| {
            let mut kinds = [KernelKind::Kernel, KernelKind::Memcpy, KernelKind::Memset].into_iter();
            let site = KernelSite {
                label: label(trace, &row.name, [row.category, row.args, row.extra]),
                kind: kinds.find(|kind| kind.as_str() == &*row.kind).context("`kernels` has an unknown kind")?,
                device: row.device.into(),
                stream: row.stream.into(),
                shape: LaunchShape {
                    grid: [row.grid_x, row.grid_y, row.grid_z].map(OptSmall::from),
                    block: [row.block_x, row.block_y, row.block_z].map(OptSmall::from),
                    registers_per_thread: row.registers_per_thread.into(),
                    shared_memory_bytes: row.shared_memory_bytes.into(),
                },
                blocks_per_sm: row.blocks_per_sm.into(),
                occupancy_pct: row.occupancy_pct.into(),
                bytes: row.bytes.into(),
            };
            let has_op_of_call = row.runtime_id.is_some_and(|call| has_op.get(call as usize) == Some(&true));
            let kernel = Kernel {
                span: Span::at(row.start_ns, row.duration_ns),
                thread: thread(trace, row.pid, row.tid),
                site: trace.kernel_sites.intern(site),
                correlation: row.correlation.into(),
                external_id: row.external_id.into(),
                op: op_id(row.op_id).filter(|_| !has_op_of_call),
                step: row.step.and_then(|number| stated.get(&number).copied()),
                ..Kernel::default()
            };
            trace.kernels.push(kernel);
            Ok(())
        })
    }

    fn memory(&mut self) -> Result<()> {
        select! {
            struct Row from MemoryRow {
                pid: Option<Text>, tid: Option<Text>, device_type: Option<Text>, device: Option<i64>, kind: Text,
                start_ns: i64, address: Option<i64>, bytes: Option<i64>, total_allocated_bytes: Option<i64>,
                total_reserved_bytes: Option<i64>, args: Option<Text>, category: Option<Text>,
                event_index: Option<i64>, extra: Option<Text>,
            }
        }
        self.each(|trace, row: Row| {
            let known = |name: Text| formats::device_type(&name).context("`memory` has an unknown type of device");
            let site = MemorySite {
                label: label(trace, "", [row.category, row.args, row.extra]),
                device: MemoryDevice { device_type: row.device_type.map(known).transpose()?, index: row.device },
                out_of_memory: &*row.kind == "out_of_memory",
            };
            let record = MemoryRecord {
                time: row.start_ns,
                thread: thread(trace, row.pid, row.tid),
                site: trace.memory_sites.intern(site),
                address: row.address.into(),
                bytes: row.bytes.into(),
                total_allocated: row.total_allocated_bytes.into(),
                total_reserved: row.total_reserved_bytes.into(),
                event_index: row.event_index.into(),
                ..MemoryRecord::default()
            };
            trace.memory.push(record);
            Ok(())
        })
    }

    fn frames(&mut self) -> Result<()> {
        select! {
            struct Row from PythonCallRow {
                pid: Option<Text>, tid: Option<Text>, name: Text, start_ns: i64, duration_ns: i64, args: Option<Text>,
                python_id: Option<i64>, python_parent_id: Option<i64>, event_index: Option<i64>, extra: Option<Text>,
            }
        }
        self.each(|trace, row: Row| {
            let label = label(trace, &row.name, [None, row.args, row.extra]);
            let frame = Frame {
                span: Span::at(row.start_ns, row.duration_ns),
                thread: thread(trace, row.pid, row.tid),
                site: trace.frame_sites.intern(label),
                python_id: row.python_id.into(),
                python_parent_id: row.python_parent_id.into(),
                event_index: row.event_index.into(),
                ..Frame::default()
            };
            trace.frames.push(frame);
            Ok(())
        })
    }

    fn others(&mut self, of: &TraceRow) -> Result<()> {
        let first = of.start_ns.or(of.base_time_ns).unwrap_or(0);
        self.each(|trace, row: EventRow| {
            // A span without a time of its own stands at the trace's start, and must not make the trace longer.
            let outlasts = |duration| of.duration_ns.is_none_or(|whole| duration > whole);
            let is_untimed = row.start_ns == first && row.duration_ns.is_some_and(outlasts);
            let event = OtherEvent {
                start: (!is_untimed).then_some(row.start_ns).into(),
                duration: row.duration_ns.into(),
                thread: thread(trace, row.pid, row.tid),
                phase: sym(trace, row.phase),
                label: label(trace, &row.name, [row.category, row.args, row.extra]),
                flow_id: row.flow_id.into(),
            };
            trace.others.push(event);
            Ok(())
        })
    }
}
