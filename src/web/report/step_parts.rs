//! The mean step of a trace, in its parts.

use anyhow::Result;
use foldhash::HashMap;

use super::chart::{Layer, Tone};
use crate::analysis::steps::StepRow;
use crate::compare::PARTS;
use crate::schema::{Projection, Row, Source, Text, read_column};

pub fn parts_of(step: &StepRow) -> [f64; 8] {
    let StepRow { kernel_ns, memcpy_ns, memset_ns, communication_ns, runtime_ns, dataloader_ns, .. } = *step;
    [kernel_ns, memcpy_ns, memset_ns, communication_ns, runtime_ns, dataloader_ns, step.cpu_op_ns, step.other_ns]
        .map(|part| part as f64)
}

/// A layer for each part, over some steps or means of steps.
pub fn layers(stacks: &[[f64; 8]]) -> impl Iterator<Item = Layer> {
    let layer =
        |(at, (part, label))| Layer::new(label, Tone::of(part), stacks.iter().map(|parts: &[f64; 8]| parts[at]));
    PARTS.into_iter().enumerate().map(layer)
}

/// Means over complete steps. All are 0 without one.
#[derive(Clone, Copy, Default)]
pub struct MeanStep {
    pub duration: f64,
    pub parts: [f64; 8],
    pub computation: f64,
    pub communication: f64,
    pub overlap: f64,
}

impl MeanStep {
    pub fn of<'a>(steps: impl IntoIterator<Item = &'a StepRow>) -> MeanStep {
        let complete: Vec<_> = steps.into_iter().filter(|step| step.complete).collect();
        let mean = |figure: &dyn Fn(&StepRow) -> f64| {
            (complete.iter().fold(0.0, |sum, step| sum + figure(step)) / complete.len().max(1) as f64).round()
        };
        MeanStep {
            duration: mean(&|step| step.duration_ns as f64),
            parts: std::array::from_fn(|at| mean(&|step| parts_of(step)[at])),
            computation: mean(&|step| step.computation_ns as f64),
            communication: mean(&|step| step.total_communication_ns as f64),
            overlap: mean(&|step| step.overlap_ns as f64),
        }
    }

    pub fn exposed_communication(&self) -> f64 {
        (self.communication - self.overlap).max(0.0)
    }
}

/// The rows of some traces in a summary table, by trace. Each part of the table is read once.
pub fn rows_by_trace<R: Row>(tables: &dyn Source) -> Result<HashMap<Text, Vec<R>>> {
    let mut rows: HashMap<Text, Vec<R>> = HashMap::default();
    tables.scan(R::TABLE, &[&["trace_id"], <R as Projection>::COLUMNS].concat(), &mut |batch| {
        for (id, row) in read_column::<Text>(R::TABLE, batch, "trace_id")?.zip(R::from_batch(batch)?) {
            rows.entry(id).or_default().push(row);
        }
        Ok(())
    })?;
    Ok(rows)
}
