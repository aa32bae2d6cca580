//! Figures of a linked trace. Each file answers one question, and declares the table that holds the answer.

mod arguments;
pub mod collectives;
pub mod counters;
pub mod critical_path;
pub mod devices;
#[cfg(test)]
mod figure_tests;
pub mod findings;
mod host;
pub mod idle_stats;
mod kernel_names;
pub mod kernel_sequences;
pub mod kernel_stats;
pub mod launch_stats;
mod matching;
pub mod memory_peaks;
pub mod memory_stats;
pub mod module_stats;
pub mod op_stats;
pub mod problems;
pub mod rank_stats;
pub mod ranks;
mod roofline;
mod settings;
pub mod short_name;
pub mod steps;
mod streams;
mod tally;
mod tensors;
#[cfg(test)]
mod tests;
pub mod xprof;

use self::host::Host;
use self::kernel_names::ShortNames;
use self::roofline::Roofline;
pub use self::settings::{Options, Settings};
use self::streams::Streams;
use crate::schema::Rows;
use crate::stopwatch::{Stage, timed};
use crate::trace::{OpId, Trace};

pub struct Analysed {
    /// The trace's rows of the summary tables.
    pub summaries: Vec<Rows>,
    pub devices: Vec<devices::DeviceRow>,
    roofline: Roofline,
}

impl Analysed {
    /// The value of `ops.flops`.
    #[inline]
    pub fn op_flops(&self, trace: &Trace, op: OpId) -> Option<i64> {
        self.roofline.op_flops(trace, op)
    }
}

/// Whether PyTorch wrote the trace, and not JAX, TensorFlow or OneFlow.
fn is_pytorch(trace: &Trace) -> bool {
    trace.header.format == "kineto"
}

/// Runs both, side by side if a thread is free.
fn join<A: Send, B: Send>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B + Send) -> (A, B) {
    rayon::join(first, || timed(Stage::Analyse, second))
}

pub fn analyse(trace: &Trace, options: &Options) -> Analysed {
    let (host, streams) = join(|| Host::new(trace), || Streams::new(trace));
    let of_steps = || (steps::rows(trace), devices::rows(trace), collectives::rows(trace));
    let of_ops = || {
        let roofline = Roofline::new(trace, &options.device_peaks);
        (op_stats::rows(trace, &roofline), roofline, module_stats::rows(trace))
    };
    let of_kernels = || {
        let stats = kernel_stats::rows(trace);
        let names = ShortNames::new(trace, &stats.0);
        (stats, join(|| critical_path::rows(&host, &streams, &names), || kernel_sequences::rows(trace, &names)))
    };
    let of_streams = || (idle_stats::rows(&host, &streams), launch_stats::rows(trace, &streams), counters::rows(trace));
    let of_memory = || (memory_stats::rows(trace), memory_peaks::rows(trace));
    let ((of_steps, of_ops), (of_kernels, (of_streams, of_memory))) =
        join(|| join(of_steps, of_ops), || join(of_kernels, || join(of_streams, of_memory)));
    let (steps, devices, collectives) = of_steps;
    let ((ops, shapes), roofline, modules) = of_ops;
    let ((kernels, kernel_ops), (critical_path, sequences)) = of_kernels;
    let (idle, launches, counters) = of_streams;
    let (memory, memory_peaks) = of_memory;

    let findings = findings::rows(&findings::Evidence {
        trace,
        steps: &steps,
        devices: &devices,
        ops: &ops,
        shapes: &shapes,
        kernels: &kernels,
        collectives: &collectives,
        idle: &idle,
        launches: &launches,
        critical_path: &critical_path,
        sequences: &sequences,
        memory_peaks: &memory_peaks,
    });
    let summaries = vec![
        Rows::of(&problems::rows(&trace.problems)),
        Rows::of(&steps),
        Rows::of(&devices.devices),
        Rows::of(&devices.steps),
        Rows::of(&devices.buckets),
        Rows::of(&ops),
        Rows::of(&shapes),
        Rows::of(&kernels),
        Rows::of(&kernel_ops),
        Rows::of(&memory),
        Rows::of(&modules),
        Rows::of(&collectives),
        Rows::of(&idle),
        Rows::of(&memory_peaks),
        Rows::of(&launches),
        Rows::of(&critical_path),
        Rows::of(&sequences),
        Rows::of(&counters),
        Rows::of(&findings),
    ];
    Analysed { summaries, devices: devices.devices, roofline }
}
