//! What to try, from the figures of a trace.
//!
//! Each rule reads the other tables, and speaks up with its evidence, a remedy and the time at stake in a step.

mod device;
mod idle;
mod setup;

use std::cmp::Reverse;

use super::collectives::CollectiveRow;
use super::critical_path::CriticalPathRow;
use super::devices::DeviceTables;
use super::idle_stats::IdleRow;
use super::kernel_sequences::KernelSequenceRow;
use super::kernel_stats::KernelStatRow;
use super::launch_stats::LaunchRow;
use super::memory_peaks::MemoryPeakRow;
use super::op_stats::{OpShapeStatRow, OpStatRow};
use super::steps::StepRow;
use crate::schema::{Text, table};
use crate::trace::{Nanos, Status, Trace, mean, share};
use crate::units::{self, time};

table! {
    /// One row per recommendation, with the most time at stake first.
    Summary "findings" FindingRow {
        /// The fixed name of the rule that raised it.
        rule: Text,
        /// `info` or `warning`.
        severity: Text,
        /// The evidence, and what to try.
        message: Text,
        /// The time at stake in each step.
        impact_ns: Option<i64>,
    }
}

impl FindingRow {
    pub fn warning(rule: &str, impact_ns: Option<Nanos>, message: String) -> Self {
        FindingRow { rule: rule.into(), severity: "warning".into(), message: message.into(), impact_ns }
    }

    fn info(rule: &str, impact_ns: Option<Nanos>, message: String) -> Self {
        FindingRow { severity: "info".into(), ..Self::warning(rule, impact_ns, message) }
    }
}

/// What the rules read.
pub struct Evidence<'a> {
    pub trace: &'a Trace,
    pub steps: &'a [StepRow],
    pub devices: &'a DeviceTables,
    pub ops: &'a [OpStatRow],
    pub shapes: &'a [OpShapeStatRow],
    pub kernels: &'a [KernelStatRow],
    pub collectives: &'a [CollectiveRow],
    pub idle: &'a [IdleRow],
    pub launches: &'a [LaunchRow],
    pub critical_path: &'a [CriticalPathRow],
    pub sequences: &'a [KernelSequenceRow],
    pub memory_peaks: &'a [MemoryPeakRow],
}

impl Evidence<'_> {
    /// The mean of a figure over the complete steps.
    fn per_step(&self, figure: fn(&StepRow) -> Nanos) -> Option<Nanos> {
        let complete = || self.steps.iter().filter(|step| step.complete);
        mean(sum(complete().map(figure)), complete().count() as i64)
    }

    /// The remedy for PyTorch, or the one for any framework.
    fn remedy(&self, pytorch: &'static str, general: &'static str) -> &'static str {
        if super::is_pytorch(self.trace) { pytorch } else { general }
    }

    /// A time of the whole trace, shared among all its steps.
    fn spread(&self, time: Nanos) -> Nanos {
        mean(time, self.steps.len() as i64).unwrap_or(0)
    }
}

/// The length of the mean complete step.
#[derive(Clone, Copy)]
struct MeanStep(Nanos);

impl MeanStep {
    /// `time`, if it is more than `least` of the step.
    fn exceeded(self, time: Nanos, least: f64) -> Option<Nanos> {
        (time as f64 > least * self.0 as f64).then_some(time.min(self.0))
    }

    fn part(self, part: Nanos) -> String {
        format!("{} of each step ({})", time(part), percent(part, self.0))
    }
}

pub fn rows(evidence: &Evidence) -> Vec<FindingRow> {
    let mut rows = setup::findings(evidence);
    // Device events come last in a file, so one that was cut short shows a device that does too little.
    let is_whole = evidence.trace.problems.status() < Status::Partial;
    if let Some(step) = evidence.per_step(|step| step.duration_ns).filter(|&time| time > 0 && is_whole).map(MeanStep) {
        rows.extend(idle::findings(evidence, step));
        rows.extend(device::findings(evidence, step));
    }
    rank(&mut rows);
    rows
}

/// Puts the most time at stake first, and of the rest the warnings.
pub fn rank(rows: &mut [FindingRow]) {
    rows.sort_by_key(|row| (Reverse(row.impact_ns), &*row.severity != "warning"));
}

fn sum(figures: impl IntoIterator<Item = i64>) -> i64 {
    figures.into_iter().fold(0, i64::saturating_add)
}

pub fn percent(part: i64, whole: i64) -> String {
    units::percent(share(part, whole).unwrap_or(0.0))
}

/// Text from the trace, cut to fit in a sentence.
fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    let cut: String = text.chars().take(LONGEST).map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    format!("`{cut}{}`", if text.chars().nth(LONGEST).is_some() { "..." } else { "" })
}

fn device_name(device: Option<i64>) -> String {
    device.map_or_else(|| "the device".to_owned(), |device| format!("device {device}"))
}
