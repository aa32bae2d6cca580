//! Reads a TPU core's ops, with the costs that its compiler states.

use foldhash::{HashMap, HashSet};

use super::builder::Builder;
use super::hlo::Programs;
use super::metrics::{Costs, OpTable, Run, child_times, some_text, traffic};
use super::plane::{Event, Line, Metadata, Plane, picos};
use super::steps::{self, Link, Steps};
use super::tables::OpMetricRow;
use crate::formats::ReadError;
use crate::formats::conventions::kernel_category;
use crate::trace::{Kernel, KernelKind, KernelSite, Label, OtherEvent, Span, StepId, ThreadId};

const OPS_LINE: &str = "XLA Ops";
const MODULES_LINE: &str = "XLA Modules";

/// The links by which the host started the plane's programs.
pub fn launches(plane: &Plane, builder: &mut Builder, links: &mut HashSet<Link>) -> Result<(), ReadError> {
    for line in plane.lines_named(MODULES_LINE) {
        plane.for_each_event(line, builder.clock, |event| {
            links.extend(steps::consumer(&event.stats));
            Ok(builder.meter.add(128)?)
        })?;
    }
    Ok(())
}

/// A run of a program or a step, which the ops inside it inherit from.
struct Region {
    span: Span,
    device_span: Span,
    step: Option<StepId>,
    correlation: Option<i64>,
}

/// In order of start.
#[derive(Default)]
struct Regions(Vec<Region>);

impl Regions {
    /// The last one that begins by the middle of `span`, if they meet: the two lines are rounded apart.
    fn around(&self, span: Span) -> Option<&Region> {
        let middle = span.start + span.duration() / 2;
        let region = self.0[..self.0.partition_point(|region| region.span.start <= middle)].last()?;
        (span.start <= region.span.end).then_some(region)
    }
}

/// What the events of one metadata share.
struct Instruction {
    /// Its place in the table of ops, unless XProf would not count it.
    op: Option<usize>,
    costs: Costs,
    kind: KernelKind,
}

/// An event of the line of ops.
#[derive(Clone, Copy)]
struct Timed {
    metadata: usize,
    thread: ThreadId,
    label: Label,
    /// On the host's clock. The profiler's mapping can stretch one op over its neighbours and leave them no time.
    span: Span,
    /// On the device's own clock, which is the one that XProf sums.
    device_span: Span,
    time_scale: f64,
    step: Option<StepId>,
    correlation: Option<i64>,
    /// The start of the program's run that it is part of.
    module: Option<i64>,
}

/// How far each op must move from the device's clock to the host's. A program's run moves as one, by the median of
/// its ops, so that every op keeps its true length and none overlaps the run before.
fn clock_shifts(runs: &[Timed]) -> Vec<i64> {
    if runs.iter().all(|run| run.span == run.device_span) {
        return vec![0; runs.len()];
    }
    let (mut shifts, mut busy_until) = (Vec::with_capacity(runs.len()), i64::MIN);
    for module in runs.chunk_by(|a, b| a.module == b.module) {
        let mut offsets: Vec<i64> = module.iter().map(|run| run.span.start - run.device_span.start).collect();
        let median = *offsets.select_nth_unstable(module.len() / 2).1;
        let shift = median.max(busy_until.saturating_sub(module[0].device_span.start));
        busy_until = module.iter().map(|run| run.device_span.end.saturating_add(shift)).max().unwrap_or(busy_until);
        shifts.resize(shifts.len() + module.len(), shift);
    }
    shifts
}

pub struct Tpus<'r, 'a> {
    pub ops: &'r mut OpTable,
    pub programs: &'r mut Programs<'a>,
    pub steps: &'r Steps,
}

struct Core<'p, 'a> {
    plane: &'p Plane<'a>,
    device: i64,
    modules: Regions,
    steps: Regions,
    instructions: HashMap<usize, Instruction>,
    watched: Option<Span>,
}

impl Core<'_, '_> {
    /// The span of each step on this core. Under the host's steps, the core's own take their programs' steps, and
    /// those outside any do not count.
    fn step_spans(&mut self, follow_host: bool) -> HashMap<StepId, Span> {
        if follow_host {
            self.steps
                .0
                .iter_mut()
                .for_each(|region| region.step = self.modules.around(region.span).and_then(|it| it.step));
            self.steps.0.retain(|region| region.step.is_some());
        }
        self.watched = Span::around(self.steps.0.iter().map(|region| region.device_span));
        let runs = self.steps.0.chunk_by(|a, b| a.step == b.step);
        runs.filter_map(|run| run[0].step.zip(Span::around(run.iter().map(|region| region.device_span)))).collect()
    }

    fn watch(&mut self, span: Span) {
        self.watched = Span::around(self.watched.into_iter().chain([span]));
    }
}

fn device_span(event: &Event) -> Result<Span, ReadError> {
    let stated = event.stats.int("device_offset_ps").zip(event.stats.int("device_duration_ps"));
    stated.map_or(Ok(event.span), |(offset, duration)| picos(offset, duration))
}

impl Tpus<'_, '_> {
    pub fn read(&mut self, plane: &Plane, device: i64, builder: &mut Builder) -> Result<(), ReadError> {
        let (modules, steps, instructions) = Default::default();
        let mut core = Core { plane, device, modules, steps, instructions, watched: None };
        for line in plane.lines.iter().filter(|line| line.name != OPS_LINE) {
            builder.read_line(plane, line, |builder, thread, event| {
                let (span, device_span, stats) = (event.span, device_span(event)?, &event.stats);
                if line.name == MODULES_LINE {
                    let correlation = steps::consumer(stats).map(|link| link.1);
                    core.modules.0.push(Region { span, device_span, step: self.steps.of_event(stats), correlation });
                } else if line.name == steps::STEPS_LINE {
                    let step = self.steps.of_group(steps::device_group(&event.metadata.name, stats));
                    core.steps.0.push(Region { span, device_span, step, correlation: None });
                }
                builder.keep(thread, event, &line.name);
                Ok(())
            })?;
        }
        [&mut core.modules, &mut core.steps].into_iter().for_each(|it| it.0.sort_by_key(|region| region.span.start));
        let step_spans = core.step_spans(self.steps.are_derived());
        plane.lines_named(OPS_LINE).try_for_each(|line| self.read_ops(&mut core, line, builder))?;
        self.ops.end_core(core.watched.map_or(0, Span::duration), &step_spans);
        Ok(())
    }

    fn read_ops<'a>(
        &mut self,
        core: &mut Core<'_, 'a>,
        line: &Line<'a>,
        builder: &mut Builder,
    ) -> Result<(), ReadError> {
        let mut runs = Vec::new();
        builder.read_line(core.plane, line, |builder, thread, event| {
            let metadata = event.metadata;
            if let std::collections::hash_map::Entry::Vacant(entry) = core.instructions.entry(metadata.index) {
                entry.insert(self.instruction(metadata, builder)?);
            }
            let instruction = &core.instructions[&metadata.index];
            if event.occurrences.is_some() {
                return self.add_sum(instruction, thread, event, builder);
            }
            let module = core.modules.around(event.span);
            let inherited = || module.and_then(|module| module.step).or_else(|| core.steps.around(event.span)?.step);
            if builder.keeps_events {
                event.stats.inherit(&metadata.stats, |name| matches!(name, "hlo_category" | "program_id" | "tf_op"));
            }
            let in_columns = ["group_id", "device_offset_ps", "device_duration_ps"];
            let category = kernel_category(instruction.kind);
            builder.meter.add(2 * size_of::<Timed>())?;
            runs.push(Timed {
                metadata: metadata.index,
                thread,
                label: builder.label(metadata.shown_name(), category, &event.stats, &in_columns),
                span: event.span,
                device_span: device_span(event)?,
                time_scale: event.stats.float("Time Scale Multiplier").filter(|&scale| scale > 0.0).unwrap_or(1.0),
                step: self.steps.of_event(&event.stats).or_else(inherited),
                correlation: module.and_then(|module| module.correlation),
                module: module.map(|module| module.span.start),
            });
            Ok(())
        })?;
        let child_times = child_times(&mut runs, |run| run.device_span);
        for ((run, child_time), shift) in runs.iter().zip(child_times).zip(clock_shifts(&runs)) {
            core.watch(run.device_span);
            let instruction = &core.instructions[&run.metadata];
            if let Some(op) = instruction.op {
                let time = run.device_span.duration();
                let counted = Run {
                    min_time: Some(run.span.duration()),
                    normalized_time: Some((time as f64 * run.time_scale) as i64),
                    costs: Some(&instruction.costs),
                    ..Run::once(time, child_time, run.step)
                };
                self.ops.add(op, run.device_span, &counted, &mut builder.meter)?;
            }
            let span = picos(run.device_span.start.saturating_add(shift), run.device_span.duration())?;
            if builder.keeps_kernel() {
                add_event(&Timed { span, ..*run }, instruction, child_time > 0, core.device, builder);
                builder.meter.track(&builder.trace)?;
            }
        }
        Ok(())
    }

    /// An event that stands for several runs, at no stated time.
    fn add_sum(
        &mut self,
        instruction: &Instruction,
        thread: ThreadId,
        event: &mut Event,
        builder: &mut Builder,
    ) -> Result<(), ReadError> {
        let time = event.span.duration();
        let run = Run {
            count: event.occurrences.unwrap_or(1).max(1),
            time,
            self_time: event.stats.int("self_duration_ps").unwrap_or(time).clamp(0, time),
            min_time: event.stats.int("min_duration_ps"),
            normalized_time: Some(time),
            costs: Some(&instruction.costs),
            step: None,
        };
        if let Some(op) = instruction.op {
            self.ops.add(op, event.span, &run, &mut builder.meter)?;
        }
        builder.keep(thread, event, OPS_LINE);
        Ok(())
    }

    fn instruction(&mut self, metadata: &Metadata, builder: &mut Builder) -> Result<Instruction, ReadError> {
        let stats = &metadata.stats;
        let category = stats.text("hlo_category").unwrap_or("unknown");
        let count = |name| stats.int(name).unwrap_or(0).max(0);
        let flops = count("flops") as u128;
        let costs = Costs {
            flops,
            model_flops: Some(count("model_flops") as u128).filter(|&count| count > 0).unwrap_or(flops),
            bytes: count("bytes_accessed"),
            traffic: stats.message("memory_access_breakdown").and_then(|breakdown| traffic(breakdown.messages(1))),
        };
        let program = stats.int("program_id").filter(|_| stats.int("symbol_id").is_some_and(|symbol| symbol != 0));
        builder.meter.add(2 * size_of::<Instruction>())?;
        Ok(Instruction {
            op: program.map(|program| self.op(metadata, program as u64, category, builder)).transpose()?,
            costs,
            kind: if matches!(category, "copy-start" | "copy-done") { KernelKind::Memcpy } else { KernelKind::Kernel },
        })
    }

    fn op(&mut self, of: &Metadata, program: u64, category: &str, builder: &mut Builder) -> Result<usize, ReadError> {
        let text = |name| of.stats.text(name).and_then(some_text);
        let source = of.stats.text("source").map(|source| source.rsplit_once(':').unwrap_or((source, "")));
        let row = OpMetricRow {
            program_id: Some(program.to_string().into()),
            program: self.programs.name(program).and_then(some_text),
            name: of.shown_name().into(),
            long_name: some_text(&of.name).filter(|_| !of.display_name.is_empty()),
            category: category.into(),
            provenance: text("tf_op"),
            deduplicated_name: text("deduplicated_name"),
            source_file: source.and_then(|(file, _)| some_text(file)),
            source_line: source.and_then(|(_, line)| line.parse().ok()),
            stack_frame: text("source_stack"),
            core_type: Some("tensor_core".into()),
            ..Default::default()
        };
        let op = self.ops.op(row, &mut builder.meter)?;
        if self.ops.fused(op).is_empty() && category.contains("fusion") {
            *self.ops.fused(op) = self.programs.fused(program, of.shown_name(), &mut builder.meter)?;
        }
        Ok(op)
    }
}

/// An op with others inside, such as a loop, goes to `events`, so that sums over `kernels` count no time twice.
fn add_event(run: &Timed, instruction: &Instruction, has_children: bool, device: i64, builder: &mut Builder) {
    let (span, trace) = (builder.clock.nanos(run.span), &mut builder.trace);
    let &Timed { thread, label, step, .. } = run;
    if has_children {
        let label = Label { category: Some(trace.strings.intern(OPS_LINE)), ..label };
        let (start, duration) = (Some(span.start).into(), Some(span.duration()).into());
        let phase = Some(trace.strings.intern("X"));
        return trace.others.push(OtherEvent { start, duration, thread, phase, label, ..Default::default() });
    }
    // A core runs one op at a time, as one stream does.
    let (device, stream) = (Some(device).into(), Some(0).into());
    let site =
        trace.kernel_sites.intern(KernelSite { label, kind: instruction.kind, device, stream, ..Default::default() });
    trace.kernels.add(Kernel { span, thread, site, correlation: run.correlation.into(), step, ..Default::default() });
}
