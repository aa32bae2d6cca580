//! Raises the finding about hundreds of small collectives, each of which pays a launch and the network's latency.

use foldhash::HashSet;

use super::evidence::{Evidence, MeanStep, sum};
use super::row::FindingRow;
use super::wording::quoted;
use crate::analysis::collectives::CollectiveRow;
use crate::analysis::context::Context;
use crate::analysis::replay::{Edit, Work};
use crate::trace::{Id, Nanos, OpId, OpKind, OpRole, mean, median};
use crate::units::{bytes, number};

pub const RULE: &str = "small_collectives";
const LEAST_PER_STEP: usize = 100;
/// Below this, a collective's time is mostly latency.
const LARGEST_SMALL: i64 = 1 << 20;
/// The default of `DistributedDataParallel`.
const BUCKET_BYTES: i64 = 25 << 20;

/// Those of the complete steps, if there are enough of them.
fn small<'a>(evidence: &Evidence<'a>) -> Option<Vec<&'a CollectiveRow>> {
    let trace = evidence.trace;
    let steps: HashSet<i64> = trace.complete_steps().map(|step| step.number).collect();
    let is_small = |row: &&CollectiveRow| {
        matches!(row.kind.as_deref(), Some("all_reduce" | "reduce_scatter" | "all_gather" | "broadcast" | "reduce"))
            && row.bytes.is_some_and(|bytes| bytes < LARGEST_SMALL)
            && row.step.is_some_and(|step| steps.contains(&step))
    };
    let rows: Vec<_> = evidence.collectives.iter().filter(is_small).collect();
    // A tensor-parallel model needs each layer's result for the next. Without a server's marks it shows by running
    // from graphs, or on one stream.
    let is_layer_by_layer = || {
        let stream = |communicates: bool| {
            let kernel = trace.kernels.iter().rfind(|kernel| kernel.is_communication == communicates)?;
            Some((trace.kernel_sites[kernel.site].stream, kernel.from_graph == Some(true)))
        };
        let is_inline = stream(true)
            .is_some_and(|(own, from_graph)| from_graph || stream(false).is_some_and(|(other, _)| other == own));
        trace.is_server() || (is_inline && !trace.has_op_role(OpRole::Autograd))
    };
    (rows.len() >= LEAST_PER_STEP * steps.len().max(1) && !is_layer_by_layer()).then_some(rows)
}

pub fn finding(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let (rows, steps) = (small(evidence)?, evidence.trace.complete_steps().count() as i64);
    let taken = mean(sum(rows.iter().map(|row| row.duration_ns)), steps)?.min(step.0);
    let message = format!(
        "Each step runs {} small collectives, such as {}, with a median size of {}. Each pays a launch and the network's \
         latency. Bucket them: flatten the tensors into a few of {}, as `DistributedDataParallel` does with `bucket_cap_mb`.",
        number(mean(rows.len() as i64, steps)?),
        quoted(&rows[rows.len() / 2].name),
        bytes(median(rows.iter().filter_map(|row| row.bytes))?),
        bytes(BUCKET_BYTES),
    );
    Some(FindingRow::warning(RULE, Some(taken), message))
}

/// All but one of a bucket's collectives lose their launch and their latency, which the shortest ones show.
pub fn bucket(context: &Context, evidence: &Evidence, edit: &mut Edit) -> Option<()> {
    let (trace, rows) = (context.trace, small(evidence)?);
    let buckets = sum(rows.iter().filter_map(|row| row.bytes)) / BUCKET_BYTES + trace.complete_steps().count() as i64;
    let kept = (buckets as f64 / rows.len() as f64).min(1.0);
    let mut durations: Vec<Nanos> = rows.iter().map(|row| row.duration_ns).collect();
    let saved = *durations.select_nth_unstable(rows.len() / 4).1 as f64 * (1.0 - kept);
    let starts: HashSet<Nanos> = rows.iter().map(|row| row.start_ns).collect();
    let tasks = context.replay().graph.tasks.with_ids();
    for (id, task) in tasks.filter(|(_, task)| task.work == Work::Communication && starts.contains(&task.span.start)) {
        edit.scale_task(id, (1.0 - saved / task.span.duration().max(1) as f64).max(kept));
        let Some(kernel) = trace.kernels.get(id.index()) else { continue };
        // The op that a user calls, with its records and its waits between streams.
        let is_part =
            |&op: &OpId| trace.ops[op].kind == OpKind::Operator && trace.op_role(&trace.ops[op]) != OpRole::Autograd;
        let around = std::iter::successors(kernel.op, |&op| trace.ops[op].parent.filter(is_part)).take(4);
        let only_this =
            around.take_while(|&op| trace.device_time(&trace.ops[op]).total == kernel.span.duration()).last();
        let launch = kernel.call.map(|call| (trace.calls[call].thread, trace.calls[call].span));
        if let Some((thread, span)) = only_this.map(|op| (trace.ops[op].thread, trace.ops[op].span)).or(launch) {
            edit.scale_host(thread, span, kept);
        }
    }
    Some(())
}
