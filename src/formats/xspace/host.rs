//! Reads the host's threads: ops, launches, Python frames and allocations.

use foldhash::{HashMap, HashSet};

use super::allocations::Allocations;
use super::builder::Builder;
use super::hlo::Programs;
use super::launch_ops;
use super::metrics::{OpTable, Run, child_times, some_text};
use super::plane::{Event, Line, Plane, StatValue};
use super::steps::{self, HostMarks, Link, Mark, Root, Steps};
use super::tables::OpMetricRow;
use crate::formats::ReadError;
use crate::trace::{Call, CallId, CallSite, Frame, Label, LinkId, Op, OpId, OpKind, OpSite, Span, ThreadId, Trace};

/// The stats of host events that steps and `op_metrics` depend on.
#[rustfmt::skip]
pub const STATS_OF_SUMS: &[&str] = &[
    "_p", "_pt", "_c", "_ct", "_r", "step_num", "group_id", "correlation_id",
    "hlo_op", "hlo_module", "program_id", "is_eager",
];

/// Splits TensorFlow's `name:Type`.
pub fn tf_op(name: &str) -> Option<(&str, &str)> {
    let (node, op_type) = name.split_once(':')?;
    let is_node = node.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '.')
        && node.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_./>-".contains(&byte));
    let is_type = op_type.starts_with(|first: char| first.is_ascii_uppercase() || first == '_')
        && op_type.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_node && is_type).then_some((node, op_type))
}

/// What an event's name says about it.
#[derive(Clone, Copy)]
enum Role<'p> {
    Memory {
        is_free: bool,
    },
    PythonFrame(&'p str),
    /// A point in time, not work.
    Marker,
    TfOp {
        node: &'p str,
        op_type: &'p str,
    },
    Dataset,
    Other,
}

impl<'p> Role<'p> {
    fn of(name: &'p str) -> Self {
        match name {
            "MemoryAllocation" => Role::Memory { is_free: false },
            "MemoryDeallocation" => Role::Memory { is_free: true },
            _ if name.starts_with("ThreadpoolListener::") || name.starts_with("end: ") => Role::Marker,
            _ if name.starts_with("Iterator::") => Role::Dataset,
            _ if name.starts_with('$') => Role::PythonFrame(&name[1..]),
            _ => tf_op(name).map_or(Role::Other, |(node, op_type)| Role::TfOp { node, op_type }),
        }
    }
}

/// A run of an op that has a row in `op_metrics`.
struct Timed {
    op: usize,
    span: Span,
    producer: Option<LinkId>,
}

#[derive(Default)]
pub struct Host {
    pub marks: HostMarks,
    pub allocations: Allocations,
    /// TensorFlow's ops.
    pub ops: OpTable,
    /// The links that start a program on a TPU. Their producers are its launches.
    pub launches: HashSet<Link>,
    /// The launches that name one of XLA's ops, each with the label of that op.
    pub launches_of_ops: Vec<(CallId, Label)>,
    /// XLA's ops on the CPU. Their runs wait, by thread, until the steps are known.
    xla_ops: OpTable,
    xla_runs: Vec<Vec<Timed>>,
    lines: u32,
}

/// What is remembered while one plane is read, by the index of an event's metadata.
struct Known<'p> {
    roles: Vec<Role<'p>>,
    ops: Vec<Option<usize>>,
    xla_ops: HashMap<(usize, Option<i64>), usize>,
}

impl Host {
    pub fn read<'a>(
        &mut self,
        plane: &Plane<'a>,
        programs: &mut Programs,
        builder: &mut Builder,
    ) -> Result<(), ReadError> {
        let roles = plane.metadata.iter().map(|metadata| Role::of(&metadata.name)).collect();
        let mut known = Known { roles, ops: vec![None; plane.metadata.len()], xla_ops: HashMap::default() };
        plane.lines.iter().try_for_each(|line| match line.is_derived() {
            true => builder.keep_line(plane, line),
            false => self.read_line(plane, line, &mut known, programs, builder),
        })
    }

    fn read_line<'p, 'a: 'p>(
        &mut self,
        plane: &'p Plane<'a>,
        line: &Line<'a>,
        known: &mut Known<'p>,
        programs: &mut Programs,
        builder: &mut Builder,
    ) -> Result<(), ReadError> {
        self.lines += 1;
        let (mut runs, mut xla_runs) = (Vec::new(), Vec::new());
        let mut region = None;
        builder.read_line(plane, line, |builder, thread, event| {
            event.stats.inherit(&event.metadata.stats, |_| true);
            let op = self.add_event(builder, thread, event, known.roles[event.metadata.index]);
            let mark = self.mark(builder, event, op)?;
            // A task of a thread pool is written as two instants, of which the first holds the link.
            match &*event.metadata.name {
                "ThreadpoolListener::StartRegion" => region = mark,
                "ThreadpoolListener::StopRegion" => {
                    if let Some(span) = region.take().map(|mark| &mut self.marks.marks[mark].span) {
                        span.end = span.end.max(event.span.end);
                    }
                }
                _ if op.is_none() => {}
                _ => {
                    let producer = mark.and_then(|mark| self.marks.marks[mark].producer);
                    let timed = |op| Timed { op, span: event.span, producer };
                    builder.meter.add(size_of::<Timed>())?;
                    runs.extend(self.tf_op(builder, event, known)?.map(timed));
                    xla_runs.extend(self.xla_op(builder, event, known, programs)?.map(timed));
                }
            }
            Ok(())
        })?;
        for (child_time, run) in child_times(&mut runs, |run| run.span).into_iter().zip(&runs) {
            self.ops.add(run.op, run.span, &Run::once(run.span.duration(), child_time, None), &mut builder.meter)?;
        }
        self.ops.end_core(Span::around(runs.iter().map(|run| run.span)).map_or(0, Span::duration), &HashMap::default());
        self.xla_runs.push(xla_runs);
        Ok(())
    }

    /// Puts an event in its table. Returns it if that is `ops`.
    fn add_event<'a>(
        &mut self,
        builder: &mut Builder,
        thread: ThreadId,
        event: &mut Event<'_, 'a>,
        role: Role,
    ) -> Option<OpId> {
        let span = if builder.keeps_events { builder.clock.nanos(event.span) } else { Span::default() };
        let name = &event.metadata.name;
        let launched = || steps::producer(&event.stats).filter(|link| self.launches.contains(link)).map(|link| link.1);
        match (role, event.stats.int("correlation_id").or_else(launched)) {
            _ if event.occurrences.is_some() => builder.keep(thread, event, "host"),
            (Role::Marker, _) => builder.keep(thread, event, "host"),
            (Role::Memory { .. } | Role::PythonFrame(_), _) | (_, Some(_)) if !builder.keeps_events => {}
            // A root needs an op to stand for it, and any will do.
            _ if !builder.keeps_events => {
                let Trace { ops, op_sites, .. } = &mut builder.trace;
                return ops
                    .ids()
                    .next()
                    .or_else(|| Some(ops.add(Op { site: op_sites.intern(OpSite::default()), ..Default::default() })));
            }
            (Role::Memory { is_free }, _) => self.allocations.add(builder, thread, event, is_free),
            (Role::PythonFrame(name), _) => {
                let label = builder.label(name, "python_function", &event.stats, &[]);
                let site = builder.trace.frame_sites.intern(label);
                builder.trace.frames.add(Frame { span, thread, site, ..Default::default() });
            }
            (_, Some(correlation)) => {
                let label = builder.label(name, "device_runtime", &event.stats, &["correlation_id", "_p"]);
                let site = builder.trace.call_sites.intern(CallSite { label, ..Default::default() });
                let correlation = Some(correlation).into();
                let call = builder.trace.calls.add(Call { span, thread, site, correlation, ..Default::default() });
                if let Some(name) = event.stats.text("hlo_op") {
                    let label =
                        builder.label(launch_ops::op_name(name), "cpu_op", &event.stats, &["correlation_id", "hlo_op"]);
                    self.launches_of_ops.push((call, label));
                }
            }
            _ => {
                let name = if let Role::TfOp { op_type, .. } = role {
                    event.stats.add("tf_op".into(), StatValue::Text(name.clone()));
                    op_type
                } else {
                    name
                };
                let (kind, category) = match event.stats.get("step_num") {
                    Some(_) => (OpKind::Annotation, "user_annotation"),
                    None => (OpKind::Operator, "cpu_op"),
                };
                let label = builder.label(name, category, &event.stats, &[]);
                let (types, shapes) = event.stats.text("shape").and_then(inputs).unzip();
                let [input_types, input_shapes] =
                    [types, shapes].map(|json| json.map(|json| builder.trace.strings.intern(&json)));
                let site = OpSite { label, kind, input_types, input_shapes, ..Default::default() };
                let site = builder.trace.op_sites.intern(site);
                return Some(builder.trace.ops.add(Op { span, thread, site, ..Default::default() }));
            }
        }
        None
    }

    /// Notes what the event says about steps. Returns its place among the marks, if it has one.
    fn mark(&mut self, builder: &mut Builder, event: &Event, op: Option<OpId>) -> Result<Option<usize>, ReadError> {
        let Event { stats, span, .. } = event;
        let group = stats.int("group_id");
        if let Some(group) = group {
            builder.meter.add(if self.marks.groups.contains_key(&group) { 0 } else { 128 })?;
            steps::widen(&mut self.marks.groups, group, *span);
        }
        let level = steps::root_level(&event.metadata.name, stats.int("_r"));
        let root = op.zip(level).map(|(op, level)| Box::new(Root { level, number: stats.int("step_num"), op }));
        let (producer, consumer) = (steps::producer(stats), steps::consumer(stats));
        let correlation = stats.int("correlation_id");
        if root.is_none() && producer.is_none() && consumer.is_none() && correlation.is_none() {
            return Ok(None);
        }
        builder.meter.add(4 * size_of::<Mark>())?;
        let [producer, consumer] = [producer, consumer].map(|link| link.map(|link| self.marks.links.intern(link)));
        let correlation = correlation.into();
        self.marks.marks.push(Mark { line: self.lines, span: *span, root, producer, consumer, correlation, group });
        Ok(Some(self.marks.marks.len() - 1))
    }

    fn tf_op(&mut self, builder: &mut Builder, event: &Event, known: &mut Known) -> Result<Option<usize>, ReadError> {
        let (index, full_name) = (event.metadata.index, &*event.metadata.name);
        let (name, category) = match known.roles[index] {
            _ if known.ops[index].is_some() => return Ok(known.ops[index]),
            Role::TfOp { node, op_type } => (node, op_type),
            Role::Dataset => (full_name, "Dataset"),
            _ => return Ok(None),
        };
        let row = OpMetricRow {
            name: name.into(),
            category: category.into(),
            is_eager: event.stats.int("is_eager").map(|flag| flag != 0),
            ..Default::default()
        };
        known.ops[index] = Some(self.ops.op(row, &mut builder.meter)?);
        Ok(known.ops[index])
    }

    fn xla_op(
        &mut self,
        builder: &mut Builder,
        event: &Event,
        known: &mut Known,
        programs: &mut Programs,
    ) -> Result<Option<usize>, ReadError> {
        // Other events carry the `hlo_op` of the op around them.
        let Some(name) = event.stats.text("hlo_op").filter(|name| *name == event.metadata.name) else {
            return Ok(None);
        };
        let key = (event.metadata.index, event.stats.int("program_id"));
        if let Some(&op) = known.xla_ops.get(&key) {
            return Ok(Some(op));
        }
        let program = key.1.map(|id| id as u64);
        let described = program.map(|id| programs.describe(id, name, &mut builder.meter)).transpose()?.flatten();
        let row = described.unwrap_or_else(|| OpMetricRow {
            program_id: program.map(|id| id.to_string().into()),
            program: event.stats.text("hlo_module").and_then(some_text),
            name: name.into(),
            category: "unknown".into(),
            ..Default::default()
        });
        let op = self.xla_ops.op(row, &mut builder.meter)?;
        known.xla_ops.insert(key, op);
        Ok(Some(op))
    }

    /// XLA's ops on the CPU, as those of one device whose threads are its streams.
    pub fn xla_ops(&mut self, steps: &Steps, builder: &mut Builder) -> Result<OpTable, ReadError> {
        let mut table = std::mem::take(&mut self.xla_ops);
        for runs in &mut self.xla_runs {
            for (child_time, run) in child_times(runs, |run| run.span).into_iter().zip(&*runs) {
                let step = steps.of_link(run.producer).or_else(|| steps.at(run.span.start));
                table.add(run.op, run.span, &Run::once(run.span.duration(), child_time, step), &mut builder.meter)?;
            }
        }
        let watched = Span::around(self.xla_runs.iter().flatten().map(|run| run.span));
        table.end_core(watched.map_or(0, Span::duration), &HashMap::default());
        Ok(table)
    }
}

/// TensorFlow's `(float[4,384];int32[])` as JSON lists of types and of shapes.
fn inputs(text: &str) -> Option<(String, String)> {
    let inputs = text.strip_prefix('(')?.strip_suffix(')')?.split(';').map(|input| {
        let (element, sizes) = input.strip_suffix(']').and_then(|input| input.split_once('[')).unwrap_or((input, ""));
        (element, sizes.split_terminator(',').map(|size| size.parse::<i64>().ok()).collect::<Vec<_>>())
    });
    let (types, shapes): (Vec<_>, Vec<_>) = inputs.unzip();
    Some((serde_json::to_string(&types).ok()?, serde_json::to_string(&shapes).ok()?))
}
