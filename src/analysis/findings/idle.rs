//! Raises the findings about time in which the device does nothing.

use std::collections::BTreeMap;

use super::evidence::{Evidence, MeanStep, sum};
use super::python_time::python_frames;
use super::row::FindingRow;
use super::wording::{device_name, percent, quoted};
use crate::analysis::devices::DeviceRow;
use crate::analysis::idle_stats::{Cause, IdleRow};
use crate::trace::{Nanos, OpRole, mean};
use crate::units::time;

/// A launch that takes longer than this to start was held up by something else.
const LONGEST_LATENCY: Nanos = 100_000;

/// A rule that speaks up when some causes leave the busiest device idle for a share of the step.
struct IdleRule {
    name: &'static str,
    causes: &'static [Cause],
    least_share: f64,
    /// Whether many short kernels would be part of the evidence.
    cites_launches: bool,
    meanwhile: &'static str,
    remedy: fn(&Evidence) -> &'static str,
}

const IDLE_RULES: [IdleRule; 5] = [
    IdleRule {
        name: "host_bound",
        causes: &[Cause::HostOp, Cause::Python, Cause::Host],
        least_share: 0.1,
        cites_launches: true,
        meanwhile: "the host runs ops and the code between them",
        remedy: |evidence| {
            let remedy = match (evidence.uses_graphs(), evidence.is_compiled()) {
                (true, _) => "The job replays graphs already, so cut what the host does between the replays.",
                _ if evidence.trace.is_server() => "Let the server replay its steps as graphs, or batch more requests.",
                (_, true) => "Give each op more work with a larger batch, or cut the host's work with CUDA graphs.",
                _ => {
                    "Give each op more work with a larger batch, or cut the host's work with `torch.compile` or CUDA graphs."
                }
            };
            evidence.by_framework(
                remedy,
                "Give each op more work with a larger batch, or compile more of the step as one function.",
            )
        },
    },
    IdleRule {
        name: "synchronize",
        causes: &[Cause::Synchronize],
        least_share: 0.02,
        cites_launches: false,
        meanwhile: "the host is in calls that synchronize",
        remedy: |evidence| {
            evidence.by_framework(
                "Keep `.item()`, `.cpu()` and prints of tensors out of the step, and copy with `non_blocking=True`.",
                "Fetch results from the device less often.",
            )
        },
    },
    IdleRule {
        name: "allocator",
        causes: &[Cause::Allocator],
        least_share: 0.02,
        cites_launches: false,
        meanwhile: "the host allocates and frees memory",
        remedy: |evidence| {
            evidence.by_framework(
                "Warm up before profiling, keep shapes fixed, drop calls of `empty_cache()`, or set \
                 `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
                "Warm up before profiling, and keep shapes fixed.",
            )
        },
    },
    IdleRule {
        name: "compile",
        causes: &[Cause::Compile],
        least_share: 0.02,
        cites_launches: false,
        meanwhile: "the host compiles",
        remedy: |evidence| {
            evidence.by_framework(
                "Warm up before profiling. If it goes on, `TORCH_LOGS=recompiles` says why.",
                "Warm up before profiling, and keep shapes fixed so that nothing is traced again.",
            )
        },
    },
    IdleRule {
        name: "launch_latency",
        causes: &[Cause::LaunchLatency, Cause::StreamWait],
        least_share: 0.1,
        cites_launches: true,
        meanwhile: "launched work waits to start",
        remedy: |evidence| match evidence.uses_graphs() {
            true => "The gaps are many and short: fuse kernels.",
            false => "The gaps are many and short: fuse kernels, or replay them with CUDA graphs.",
        },
    },
];

pub fn findings(evidence: &Evidence, step: MeanStep) -> Vec<FindingRow> {
    // A device that the job hardly uses is idle for no cause worth naming.
    let busiest = evidence.devices.iter().filter(|row| row.kernel_count > 0).max_by_key(|row| row.busy_ns);
    let idle: Vec<_> = evidence.idle.iter().filter(|row| busiest.is_some_and(|it| it.device == row.device)).collect();
    let mut rows = Vec::from_iter(dataloader(evidence, &idle, step));
    // What is left of a step that is mostly start-up, say, is no sample of the job either.
    if step.exceeded(per_step(&idle, &Cause::OF_THE_TRACE), 0.5).is_none() {
        rows.extend(IDLE_RULES.iter().filter_map(|rule| rule.apply(evidence, &idle, step)));
    }
    let explained = sum(rows.iter().filter_map(|row| row.impact_ns).chain(evidence.per_step(|step| step.memcpy_ns)));
    rows.extend(low_utilization(evidence, explained));
    rows.extend(startup(&idle, step));
    rows
}

fn has_cause(row: &IdleRow, causes: &[Cause]) -> bool {
    causes.iter().any(|cause| cause.as_str() == &*row.cause)
}

fn per_step(idle: &[&IdleRow], causes: &[Cause]) -> Nanos {
    sum(idle.iter().filter(|row| has_cause(row, causes)).filter_map(|row| row.per_step_ns))
}

fn startup(idle: &[&IdleRow], step: MeanStep) -> Option<FindingRow> {
    let lost = step.exceeded(per_step(idle, &[Cause::Startup]), 0.02)?;
    let rows = idle.iter().filter(|row| has_cause(row, &[Cause::Startup])).take(3);
    let calls = rows.filter_map(|row| Some(format!("{} in {}", time(row.idle_ns), quoted(row.op_name.as_deref()?))));
    let message = format!(
        "One-off start-up leaves {} idle for {} of the profiled time: {}. A running job does not pay it. Run a few \
         steps before profiling, and read the figures again.",
        device_name(idle.first()?.device),
        percent(lost, step.0),
        calls.collect::<Vec<_>>().join(", "),
    );
    Some(FindingRow::warning("startup", Some(lost), message))
}

fn dataloader(evidence: &Evidence, idle: &[&IdleRow], step: MeanStep) -> Option<FindingRow> {
    let mut wait = evidence.per_step(|step| step.dataloader_ns)?;
    if evidence.trace.distortions.lost_share > 0.0 {
        // The lost work may have hidden the rest.
        wait = wait.min(per_step(idle, &[Cause::DataLoader]));
    }
    let wait = step.exceeded(wait, 0.05)?;
    let (source, remedy) = if evidence.trace.has_op_role(OpRole::SingleProcessLoader) {
        ("the DataLoader", "It loads in the training process: set `num_workers` above 0, and `pin_memory=True`.")
    } else if evidence.trace.has_op_role(OpRole::WorkerLoader) {
        ("the DataLoader", "Raise `num_workers` and `prefetch_factor`, or prepare the samples ahead of time.")
    } else {
        let remedy = evidence.by_framework(
            "It comes from no DataLoader: load it through one with `num_workers` above 0, or prefetch it on a thread.",
            "Prefetch and map in parallel, or prepare the samples ahead of time.",
        );
        ("input", remedy)
    };
    let message = format!("Waiting for {source} takes {}. {remedy}", step.part(wait));
    Some(FindingRow::warning("dataloader", Some(wait), message))
}

impl IdleRule {
    /// `idle` is one device's rows, longest first.
    fn apply(&self, evidence: &Evidence, idle: &[&IdleRow], step: MeanStep) -> Option<FindingRow> {
        let rows = || idle.iter().filter(|row| has_cause(row, self.causes));
        let lost = step.exceeded(per_step(idle, self.causes), self.least_share)?;
        let place = |row: &&IdleRow| {
            let unnamed = if has_cause(row, &[Cause::Host]) { "between the recorded events" } else { "outside any op" };
            let name = row.op_name.as_deref().map_or_else(|| unnamed.to_owned(), |op| format!("at {}", quoted(op)));
            format!("{} {name}", time(row.per_step_ns.unwrap_or(0)))
        };
        let places: Vec<_> = rows().take(3).map(place).collect();
        let python = rows().filter(|row| &*row.cause == Cause::Python.as_str()).filter_map(|row| row.per_step_ns);
        let frames = evidence.replay.filter(|_| sum(python) > lost / 10).and_then(python_frames);
        let long_gaps =
            rows().filter(|row| row.idle_ns / row.gaps.max(1) > LONGEST_LATENCY).filter_map(|row| row.per_step_ns);
        let remedy = match self.causes.contains(&Cause::LaunchLatency) && sum(long_gaps) > lost / 2 {
            true => {
                "The gaps are few and long: look for another process on the device, or for the first replay of a graph."
            }
            false => (self.remedy)(evidence),
        };
        let message = format!(
            "For {}, {} is idle while {}: {}. {}{}{remedy}",
            step.part(lost),
            device_name(idle.first()?.device),
            self.meanwhile,
            places.join(", "),
            frames.map(|frames| frames + " ").unwrap_or_default(),
            short_kernels(evidence).filter(|_| self.cites_launches).unwrap_or_default(),
        );
        Some(FindingRow::warning(self.name, Some(lost), message))
    }
}

fn short_kernels(evidence: &Evidence) -> Option<String> {
    let short = sum(evidence.launches.iter().map(|row| row.short_kernels));
    let all = sum(evidence.launches.iter().map(|row| row.launches));
    (short > all / 4).then(|| format!("{} of the kernels are shorter than their launch call. ", percent(short, all)))
}

/// Its stake leaves out the copies and what the findings of the causes have claimed, so that they rank above their symptom.
fn low_utilization(evidence: &Evidence, explained: Nanos) -> Option<FindingRow> {
    const MOST_NAMED: usize = 8;
    let working = evidence.devices.iter().filter(|row| row.kernel_count > 0);
    // The device may have been busy, or would have been, in the idle time that is the trace's doing.
    let mut excused: BTreeMap<_, Nanos> = BTreeMap::new();
    for row in evidence.idle.iter().filter(|row| has_cause(row, &Cause::OF_THE_TRACE)) {
        let total = excused.entry(row.device).or_default();
        *total = total.saturating_add(row.idle_ns);
    }
    let surely_unused = |row: &DeviceRow| row.window_ns - row.busy_ns - excused.get(&row.device).unwrap_or(&0);
    let low: Vec<_> = working.filter(|row| surely_unused(row) > row.window_ns / 2).collect();
    let best = low.iter().max_by_key(|row| row.busy_ns)?;
    let unused = mean(surely_unused(best), evidence.trace.complete_steps().count() as i64)?;
    let named = low.iter().take(MOST_NAMED);
    let shares: Vec<_> =
        named.map(|row| format!("{} on {}", percent(row.busy_ns, row.window_ns), device_name(row.device))).collect();
    let of_device = || evidence.idle.iter().filter(|row| row.device == best.device);
    let is_known = |row: &&IdleRow| !has_cause(row, &[Cause::Unknown]) && !has_cause(row, &Cause::OF_THE_TRACE);
    let mut totals: BTreeMap<&str, Nanos> = BTreeMap::new();
    of_device().filter(is_known).for_each(|row| *totals.entry(&row.cause).or_default() += row.idle_ns);
    let largest = totals.into_iter().max_by_key(|&(_, time)| time).filter(|&(_, time)| time > surely_unused(best) / 5);
    let cause = largest.and_then(|(cause, _)| of_device().find(|row| &*row.cause == cause));
    let cause = cause.map(|row| {
        let op = row.op_name.as_deref().map(|op| format!(" at {}", quoted(op))).unwrap_or_default();
        format!(" The largest known cause is {}{op}.", row.cause)
    });
    let message = format!(
        "Kernels run for less than half of the time: {}.{} Remove what the device waits for, or raise the batch size.",
        shares.join(", "),
        cause.unwrap_or_default()
    );
    Some(FindingRow::warning("low_utilization", Some((unused - explained).max(0)), message))
}
