//! Gathers the traces on one side of a diff.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::memory::{MemoryDiff, Peak};
use super::sums::{Class, KernelKey, Means, OpKey, OpSums, Sums};
use crate::analysis::batches::{BatchKernelRow, BatchOpRow};
use crate::analysis::graphs::ops::GraphOpRow;
use crate::analysis::graphs::replayed::ReplayedKernelRow;
use crate::analysis::kernel_stats::KernelStatRow;
use crate::analysis::op_stats::OpShapeStatRow;
use crate::analysis::problems::ProblemRow;
use crate::analysis::steps::StepRow;
use crate::figures::step::parts_of;
use crate::lake::TraceEntry;
use crate::link::UNMATCHED_STEP_MARKER;
use crate::schema::{Source, Text, select};
use crate::tables::events::{KernelRow, OpRow};
use crate::tables::traces::TraceRow;
use crate::trace::{Family, Phase, share};

select! {
    struct TraceFacts from TraceRow {
        source: Text,
        status: Text,
        format: Option<Text>,
        device_name: Option<Text>,
        world_size: Option<i64>,
        busy_ns: Option<i64>,
        compute_busy_ns: Option<i64>,
        window_ns: Option<i64>,
        peak_memory_bytes: Option<i64>,
        peak_memory_on_cpu: Option<bool>,
        is_recording: Option<bool>,
        has_event_tables: Option<bool>,
    }
}

select! {
    struct Replayed from ReplayedKernelRow {
        calls: i64,
    }
}

select! {
    struct OpTimes from OpShapeStatRow {
        kind: Text,
        name: Text,
        display_name: Option<Text>,
        input_shapes: Option<Text>,
        self_host_per_step_ns: Option<i64>,
        self_device_per_step_ns: Option<i64>,
    }
}

select! {
    struct KernelTime from KernelStatRow {
        kind: Text,
        name: Text,
        short_name: Text,
        is_communication: bool,
        per_step_ns: Option<i64>,
        family: Option<Text>,
    }
}

select! {
    struct OpCall from OpRow {
        kind: Text,
        name: Text,
        step: Option<i64>,
        input_shapes: Option<Text>,
        self_host_ns: i64,
        self_device_ns: i64,
    }
}

select! {
    struct KernelCall from KernelRow {
        kind: Text,
        name: Text,
        short_name: Text,
        step: Option<i64>,
        duration_ns: i64,
        is_communication: bool,
    }
}

/// The traces of one side that were compared.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    pub traces: i64,
    /// Their complete steps or, of a server's, those that have their like on the other side.
    pub steps: i64,
    pub mean_step_ns: i64,
    pub device_names: BTreeSet<Text>,
    pub compute_utilization: Option<f64>,
    pub utilization: Option<f64>,
    pub peak_memory_bytes: Option<i64>,
    pub peak_memory_on_cpu: bool,
    /// For a server, the medians of its phases and sizes in the base side's mix.
    pub median_step_ns: i64,
}

/// One side of a comparison. Traces are added one at a time, so that none has to stay in memory.
#[derive(Debug, Default)]
pub struct Profile {
    /// How many complete steps at the start of each trace do not count.
    pub(super) skipped_steps: usize,
    /// Steps were skipped in a trace without event tables, so the work of the others is unknown.
    pub(super) lacks_events: bool,
    pub(super) traces: i64,
    pub(super) classes: BTreeMap<Class, Sums>,
    pub(super) device_names: BTreeSet<Text>,
    pub(super) world_sizes: BTreeSet<i64>,
    pub(super) formats: BTreeSet<Text>,
    pub(super) jobs: BTreeSet<Text>,
    /// A trace without a rank goes by its worker.
    pub(super) ranks: BTreeSet<Result<i64, Text>>,
    pub(super) lacks_step_markers: bool,
    pub(super) has_unmatched_marker: bool,
    /// The time before each of a server's decode steps.
    pub(super) gaps: Vec<i64>,
    /// The calls of kernels, copies and memsets inside graphs, and those of them that were matched to a recording.
    replayed_calls: i64,
    pub(super) matched_calls: i64,
    busy_ns: i64,
    window_ns: i64,
    compute_busy_ns: i64,
    /// The windows of the traces that have a `compute_busy_ns`.
    compute_window_ns: i64,
    /// The bytes, and whether they are the CPU's.
    peak_memory: Option<(i64, bool)>,
    snapshot: Option<Peak>,
    /// The inputs that do not count, each with its reason.
    left_out: BTreeSet<(Text, &'static str)>,
}

impl Profile {
    pub fn skipping(steps: usize) -> Profile {
        Profile { skipped_steps: steps, ..Profile::default() }
    }

    /// Adds one trace, with its job and rank.
    pub fn add_entry(&mut self, entry: &TraceEntry, trace: &dyn Source) -> Result<()> {
        if entry.row.is_snapshot() {
            self.snapshot = self.snapshot.take().into_iter().chain(Peak::of(trace)?).max_by_key(Peak::bytes);
            self.leave_out(entry.row.source.clone(), "a memory snapshot");
            return Ok(());
        }
        let before = self.traces;
        self.add(trace)?;
        if self.traces > before {
            let problems = trace.rows::<ProblemRow>()?;
            self.has_unmatched_marker |= problems.iter().any(|row| &*row.kind == UNMATCHED_STEP_MARKER.name);
            self.jobs.insert(entry.job.clone());
            self.ranks.insert(entry.rank.ok_or_else(|| entry.row.worker.clone()));
        }
        Ok(())
    }

    /// A trace that failed, was cut short or has no complete step is only noted.
    pub(super) fn add(&mut self, trace: &dyn Source) -> Result<()> {
        let facts = trace.rows::<TraceFacts>()?.pop().unwrap_or_default();
        let mut steps = trace.rows::<StepRow>()?;
        let is_server = steps.iter().any(|step| step.phase.is_some());
        steps.retain(|step| step.complete && step.phase.is_some() == is_server);
        match &*facts.status {
            "failed" => self.leave_out(facts.source, "failed"),
            "partial" => self.leave_out(facts.source, "partial"),
            _ if facts.is_recording == Some(true) => self.leave_out(facts.source, RECORDING),
            _ if steps.is_empty() => self.leave_out(facts.source, "no complete step"),
            _ if steps.len() <= self.skipped_steps => self.leave_out(facts.source, "all its steps are skipped"),
            _ if self.skipped_steps > 0 => {
                self.lacks_events |= facts.has_event_tables == Some(false);
                self.add_facts(facts);
                steps.sort_by_key(|step| step.start_ns);
                let kept = &steps[self.skipped_steps..];
                kept.iter().for_each(|step| self.add_step(step));
                if !self.lacks_events {
                    self.add_events(trace, kept)?;
                }
            }
            _ => {
                self.add_facts(facts);
                steps.iter().for_each(|step| self.add_step(step));
                if is_server { self.add_batches(trace) } else { self.add_work(trace, steps.len() as i128) }?;
                self.add_graphs(trace, is_server)?;
            }
        }
        Ok(())
    }

    /// `None` unless both sides have snapshots, and no steps.
    pub fn memory_diff(&self, new: &Profile) -> Option<MemoryDiff> {
        let peaks = self.snapshot.as_ref().zip(new.snapshot.as_ref()).filter(|_| self.traces + new.traces == 0);
        peaks.map(|(base, new)| MemoryDiff::between(base, new))
    }

    /// Notes an input that does not count.
    pub fn leave_out(&mut self, source: Text, reason: &'static str) {
        self.left_out.insert((source, reason));
    }

    fn add_facts(&mut self, facts: TraceFacts) {
        self.traces += 1;
        self.device_names.extend(facts.device_name);
        self.formats.extend(facts.format);
        self.world_sizes.extend(facts.world_size);
        self.busy_ns = self.busy_ns.saturating_add(facts.busy_ns.unwrap_or(0));
        self.window_ns = self.window_ns.saturating_add(facts.window_ns.unwrap_or(0));
        if let Some((busy, window)) = facts.compute_busy_ns.zip(facts.window_ns) {
            self.compute_busy_ns = self.compute_busy_ns.saturating_add(busy);
            self.compute_window_ns = self.compute_window_ns.saturating_add(window);
        }
        let peak = facts.peak_memory_bytes.map(|bytes| (bytes, facts.peak_memory_on_cpu == Some(true)));
        self.peak_memory = self.peak_memory.max(peak);
    }

    fn sums(&mut self, phase: Option<Text>, size_class: Option<i64>) -> &mut Sums {
        self.classes.entry((phase, size_class)).or_default()
    }

    fn add_step(&mut self, step: &StepRow) {
        let sums = self.sums(step.phase.clone(), step.size_class);
        sums.parts.iter_mut().zip(parts_of(step)).for_each(|(sum, part)| *sum += i128::from(part));
        sums.durations.push(step.duration_ns);
        self.gaps.extend(step.gap_ns.filter(|_| step.phase.as_deref() == Some(Phase::Decode.as_str())));
    }

    fn add_work(&mut self, trace: &dyn Source, steps: i128) -> Result<()> {
        let in_steps = |per_step: Option<i64>| i128::from(per_step.unwrap_or(0)) * steps;
        let (sums, mut has_markers) = (self.sums(None, None), false);
        trace.for_each(|op: OpTimes| {
            let (host, device) = (in_steps(op.self_host_per_step_ns), in_steps(op.self_device_per_step_ns));
            // A step's own span has a new name each time, and its self time is mostly waiting for other threads.
            if &*op.kind == "step" {
                has_markers = true;
            } else if host != 0 || device != 0 {
                let all = sums.ops.entry(OpKey { name: op.name, kind: op.kind, input_shapes: op.input_shapes });
                all.or_default().add(&OpSums { host, device, display_names: [op.display_name].into() });
            }
            Ok(())
        })?;
        trace.for_each(|KernelTime { kind, name, short_name, is_communication, per_step_ns, family }| {
            add_kernel(sums, KernelKey { name, kind, short_name }, family, is_communication, in_steps(per_step_ns));
            Ok(())
        })?;
        self.lacks_step_markers |= !has_markers && steps == 1;
        Ok(())
    }

    /// Shapes follow the size of each batch, so a server's ops go by name alone.
    fn add_batches(&mut self, trace: &dyn Source) -> Result<()> {
        trace.for_each(|op: BatchOpRow| {
            let (host, device) = (op.self_host_ns.into(), op.self_device_ns.into());
            let key = OpKey { name: op.name, kind: op.kind, input_shapes: None };
            let all = self.sums(Some(op.phase), op.size_class).ops.entry(key);
            all.or_default().add(&OpSums { host, device, display_names: [op.display_name].into() });
            Ok(())
        })?;
        trace.for_each(|BatchKernelRow { phase, size_class, kind, name, short_name, family, total_ns, .. }| {
            let (key, is_communication) =
                (KernelKey { name, kind, short_name }, &*family == Family::Communication.as_str());
            add_kernel(self.sums(Some(phase), size_class), key, Some(family), is_communication, total_ns.into());
            Ok(())
        })
    }

    /// The summary tables cover all steps, so the work of some comes from their events.
    fn add_events(&mut self, trace: &dyn Source, steps: &[StepRow]) -> Result<()> {
        self.replayed_calls += trace.rows::<Replayed>()?.iter().map(|row| row.calls).sum::<i64>();
        let steps: BTreeMap<_, _> = steps.iter().map(|step| (Some(step.step), step)).collect();
        let shown = trace.rows::<OpTimes>()?.into_iter().map(|op| ((op.name, op.input_shapes), op.display_name));
        let families = trace.rows::<KernelTime>()?.into_iter().map(|kernel| (kernel.name, kernel.family));
        let (shown, families): (BTreeMap<_, _>, BTreeMap<_, _>) = (shown.collect(), families.collect());
        trace.for_each(|OpCall { kind, name, step, input_shapes, self_host_ns, self_device_ns }| {
            if let Some(step) = steps.get(&step).filter(|_| &*kind != "step") {
                let display_names = [shown.get(&(name.clone(), input_shapes.clone())).cloned().flatten()].into();
                let key = OpKey { name, kind, input_shapes: input_shapes.filter(|_| step.phase.is_none()) };
                let all = self.sums(step.phase.clone(), step.size_class).ops.entry(key).or_default();
                all.add(&OpSums { host: self_host_ns.into(), device: self_device_ns.into(), display_names });
            }
            Ok(())
        })?;
        trace.for_each(|KernelCall { kind, name, short_name, step, duration_ns, is_communication }| {
            if let Some(step) = steps.get(&step) {
                let (family, sums) =
                    (families.get(&name).cloned().flatten(), self.sums(step.phase.clone(), step.size_class));
                add_kernel(sums, KernelKey { name, kind, short_name }, family, is_communication, duration_ns.into());
            }
            Ok(())
        })
    }

    fn add_graphs(&mut self, trace: &dyn Source, is_server: bool) -> Result<()> {
        let rows = trace.rows::<GraphOpRow>()?;
        self.matched_calls += rows.iter().map(|row| row.calls).sum::<i64>();
        self.replayed_calls += trace.rows::<Replayed>()?.iter().map(|row| row.calls).sum::<i64>();
        for row in rows.into_iter().filter(|row| row.phase.is_some() == is_server) {
            let (ops, time) = (&mut self.sums(row.phase, row.size_class).graph_ops, i128::from(row.complete_ns));
            let mut add = |name: Option<Text>, kind: Option<Text>, input_shapes, time| {
                let key = name.zip(kind).map(|(name, kind)| OpKey { name, kind, input_shapes });
                key.into_iter().for_each(|key| ops.entry(key).or_default().device += time);
            };
            add(row.op_name, row.op_kind, row.input_shapes.filter(|_| !is_server), time);
            add(row.launcher_name, row.launcher_kind, row.launcher_shapes.filter(|_| !is_server), -time);
        }
        Ok(())
    }

    /// The first few inputs that do not count, with their reasons. Recordings are named only where there is nothing else.
    pub(super) fn left_out(&self) -> Option<String> {
        const SHOWN: usize = 3;
        let all: Vec<_> = self.left_out.iter().filter(|(_, reason)| *reason != RECORDING || self.traces == 0).collect();
        let mut named: Vec<_> = all.iter().take(SHOWN).map(|(source, reason)| format!("{source} ({reason})")).collect();
        if all.len() > SHOWN {
            named.push(format!("and {} more", all.len() - SHOWN));
        }
        (!named.is_empty()).then(|| named.join(", "))
    }

    pub(super) fn why_unusable(&self) -> Option<String> {
        (self.traces == 0).then(|| self.left_out().unwrap_or_else(|| "it holds no trace".into()))
    }

    /// The share of the work inside its graphs that has no ops.
    pub(super) fn unmatched_share(&self) -> f64 {
        share(self.replayed_calls - self.matched_calls, self.replayed_calls).unwrap_or(0.0)
    }

    /// Whether ops are known for as much of the other side's work. If not, they would seem to come or go.
    pub(super) fn knows_as_much_as(&self, other: &Profile) -> bool {
        (self.unmatched_share() - other.unmatched_share()).abs() <= NOTABLE_SHARE
    }

    pub(super) fn steps(&self) -> usize {
        self.classes.values().map(|sums| sums.durations.len()).sum()
    }

    /// How many of its traces hold each step.
    pub(super) fn lockstep(&self) -> i64 {
        self.world_sizes.last().map_or(1, |&size| size.clamp(1, self.traces.max(1)))
    }

    pub(super) fn side(&self, means: &Means) -> Side {
        Side {
            traces: self.traces,
            steps: means.sums.durations.len() as i64,
            mean_step_ns: means.step(),
            device_names: self.device_names.clone(),
            compute_utilization: share(self.compute_busy_ns, self.compute_window_ns),
            utilization: share(self.busy_ns, self.window_ns),
            peak_memory_bytes: self.peak_memory.map(|(bytes, _)| bytes),
            peak_memory_on_cpu: self.peak_memory.is_some_and(|(_, on_cpu)| on_cpu),
            median_step_ns: means.median_ns.round() as i64,
        }
    }
}

pub const NOTABLE_SHARE: f64 = 0.02;
const RECORDING: &str = "a recording of graphs";

fn add_kernel(sums: &mut Sums, key: KernelKey, family: Option<Text>, is_communication: bool, time: i128) {
    if time != 0 {
        let kernel = sums.kernels.entry(key).or_default();
        kernel.time += time;
        kernel.is_communication |= is_communication;
        *sums.families.entry(family).or_default() += time;
    }
}
