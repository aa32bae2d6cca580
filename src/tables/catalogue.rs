//! Every table of a lake.

use super::events;
use super::packed::EventTable;
use super::traces::{LabelRow, TraceRow};
use crate::analysis;
use crate::formats::{step_stats, xspace};
use crate::schema::{Row, Table};

pub(super) const EVENT_TABLES: [&EventTable; 6] =
    [&events::OPS, &events::RUNTIMES, &events::KERNELS, &events::MEMORY, &events::PYTHON_CALLS, &events::EVENTS];

pub const SUMMARY_TABLES: &[&Table] = &[
    TraceRow::TABLE,
    LabelRow::TABLE,
    analysis::problems::ProblemRow::TABLE,
    analysis::steps::StepRow::TABLE,
    analysis::devices::DeviceRow::TABLE,
    analysis::devices::DeviceStepRow::TABLE,
    analysis::devices::BucketRow::TABLE,
    analysis::op_stats::OpStatRow::TABLE,
    analysis::op_stats::OpShapeStatRow::TABLE,
    analysis::kernel_stats::KernelStatRow::TABLE,
    analysis::kernel_stats::KernelOpStatRow::TABLE,
    analysis::memory_stats::MemoryStatRow::TABLE,
    analysis::module_stats::ModuleStatRow::TABLE,
    analysis::collectives::CollectiveRow::TABLE,
    analysis::rank_stats::RankRow::TABLE,
    analysis::idle_stats::IdleRow::TABLE,
    analysis::memory_peaks::MemoryPeakRow::TABLE,
    analysis::launch_stats::LaunchRow::TABLE,
    analysis::critical_path::CriticalPathRow::TABLE,
    analysis::kernel_sequences::KernelSequenceRow::TABLE,
    analysis::counters::CounterRow::TABLE,
    analysis::findings::FindingRow::TABLE,
    xspace::tables::OpMetricRow::TABLE,
    xspace::tables::FusedOpRow::TABLE,
    xspace::tables::OpTotalRow::TABLE,
    xspace::tables::StepCostRow::TABLE,
    analysis::xprof::RooflineRow::TABLE,
    step_stats::tables::NodeMemoryRow::TABLE,
];

pub fn event_tables() -> impl Iterator<Item = &'static Table> {
    EVENT_TABLES.iter().map(|events| events.table)
}

pub fn all() -> impl Iterator<Item = &'static Table> {
    SUMMARY_TABLES.iter().copied().chain(event_tables())
}

pub fn named(name: &str) -> Option<&'static Table> {
    all().find(|table| table.name == name)
}
