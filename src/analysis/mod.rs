//! Figures of a linked trace. Each file answers one question, and declares the table that holds the answer.

pub mod collectives;
pub mod counters;
pub mod critical_path;
pub mod devices;
#[cfg(test)]
mod figure_tests;
pub mod findings;
pub mod idle_stats;
pub mod kernel_sequences;
pub mod kernel_stats;
pub mod launch_stats;
pub mod memory_peaks;
pub mod memory_stats;
pub mod module_stats;
pub mod op_stats;
pub mod problems;
pub mod rank_stats;
pub mod ranks;
mod settings;
pub mod short_name;
pub mod steps;
pub mod xprof;

pub use settings::{Options, Settings};

use crate::schema::Rows;
use crate::trace::{OpId, Trace};

pub struct Analysed {
    /// The trace's rows of the summary tables.
    pub summaries: Vec<Rows>,
    pub devices: Vec<devices::DeviceRow>,
}

impl Analysed {
    /// The value of `ops.flops`.
    #[inline]
    pub fn op_flops(&self, trace: &Trace, op: OpId) -> Option<i64> {
        trace.op_sites[trace.ops[op].site].flops.get()
    }
}

pub fn analyse(trace: &Trace, _options: &Options) -> Analysed {
    let steps = steps::rows(trace);
    let devices = devices::rows(trace);
    let (op_stats, op_shape_stats) = op_stats::rows(trace);
    let (kernel_stats, kernel_op_stats) = kernel_stats::rows(trace);
    let summaries = vec![
        Rows::of(&problems::rows(&trace.problems)),
        Rows::of(&steps),
        Rows::of(&devices.devices),
        Rows::of(&devices.steps),
        Rows::of(&devices.buckets),
        Rows::of(&op_stats),
        Rows::of(&op_shape_stats),
        Rows::of(&kernel_stats),
        Rows::of(&kernel_op_stats),
        Rows::of(&memory_stats::rows(trace)),
        Rows::of(&module_stats::rows(trace)),
    ];
    Analysed { summaries, devices: devices.devices }
}
