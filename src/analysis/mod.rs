//! Works out the figures of a linked trace. Each file answers one question, and declares the table of its answer.

pub mod batches;
mod block_sums;
mod clocks;
mod collective_matching;
pub mod collectives;
mod compute_sums;
mod context;
pub mod counters;
pub mod critical_path;
pub mod devices;
pub mod display_names;
pub mod findings;
pub mod graphs;
mod host_activity;
pub mod idle_stats;
pub mod kernel_sequences;
pub mod kernel_stats;
pub mod launch_stats;
mod memory_growth;
pub mod memory_peaks;
pub mod memory_stats;
pub mod module_stats;
pub mod op_stats;
pub mod path_spans;
pub mod problems;
pub mod rank_stats;
pub mod ranks;
pub mod replay;
mod results;
mod roofline;
mod settings;
pub mod steps;
mod stragglers;
mod streams;
#[cfg(test)]
mod tests;
pub mod whatif;

use rayon::prelude::*;

use self::context::Context;
use self::results::{Analysis, FromResults, Results, from_tables};
pub use self::roofline::Roofline;
pub use self::settings::{Options, Settings};
use crate::schema::{Rows, Table};
use crate::stopwatch::{Stage, timed};
use crate::trace::Trace;

/// Every analysis, in the order of the tables. Those of one inner list run side by side, after the lists before it.
const ANALYSES: &[&[&dyn Analysis]] = &[
    &[
        &problems::rows,
        &steps::rows,
        &devices::rows,
        &op_stats::rows,
        &kernel_stats::rows,
        &memory_stats::rows,
        &module_stats::rows,
        &collectives::rows,
        &from_tables::<rank_stats::RankRow>,
        &idle_stats::rows,
        &memory_peaks::rows,
        &launch_stats::rows,
        &critical_path::rows,
        &kernel_sequences::rows,
        &counters::rows,
        &batches::rows,
        &graphs::recorded::rows,
        &graphs::replayed::rows,
        &from_tables::<graphs::ops::GraphOpRow>,
        &replay::rows,
    ],
    &[&FromResults(findings::rows), &from_tables::<stragglers::SupersededRow>],
];

/// The tables that the analyses fill.
pub fn tables() -> impl Iterator<Item = &'static Table> {
    ANALYSES.iter().copied().flatten().flat_map(|analysis| analysis.tables())
}

pub struct Analysed {
    /// The trace's rows of the summary tables.
    pub summaries: Vec<Rows>,
    pub devices: Vec<devices::DeviceRow>,
}

pub fn analyse(trace: &Trace, roofline: &Roofline, options: &Options) -> Analysed {
    let context = Context::new(trace, &options.rules, roofline);
    let mut results = Results::default();
    for analyses in ANALYSES {
        let run = |analysis: &&dyn Analysis| timed(Stage::Analyse, || analysis.run(&context, &results));
        let all = || analyses.par_iter().with_max_len(1).map(run).collect::<Vec<_>>();
        let (found, _) = rayon::join(all, || context.replay());
        found.into_iter().for_each(|found| results.append(found));
    }
    Analysed { devices: results.rows().to_vec(), summaries: results.summaries }
}
