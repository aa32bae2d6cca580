//! Declares the table of what a trace's replay gives. The comparison of ranks reads it in place of the events.

use super::changes::Edit;
use super::graph::Work;
use super::python_frames::behind_python_time;
use crate::analysis::context::Context;
use crate::schema::{Text, table};
use crate::stopwatch::{Stage, timed};
use crate::trace::{Nanos, mean};

table! {
    /// One row per trace that has steps. Times are those of one step, and null where it cannot be replayed.
    Summary "replays" ReplayRow {
        /// The mean complete step, replayed as it was recorded. It is within 1% of `traces.mean_step_ns`.
        replayed_ns: Option<i64>,
        /// The step that a long run of these steps settles at. Gains count from it.
        settled_ns: Option<i64>,
        /// The same if collectives took no time: the pace of this rank by itself.
        alone_ns: Option<i64>,
        /// The same if the host took no time, for data or anything else. Null in a trace without collectives.
        without_host_ns: Option<i64>,
        /// The host's time without its waits and without data loading. On Ascend, that of the busier of its two threads.
        host_ns: Option<i64>,
        /// The host's wait for data, hidden by queued work or not.
        dataloader_ns: Option<i64>,
        /// The summed durations of the kernels and copies, without communication.
        device_ns: Option<i64>,
        /// The Python frames in which the critical path spends most of its time outside any op, as a JSON list.
        python_frames: Option<Text>,
        /// Why it cannot be replayed.
        reason: Option<Text>,
    }
}

pub fn rows(context: &Context) -> Vec<ReplayRow> {
    timed(Stage::Replay, || (!context.trace.steps.is_empty()).then(|| row(context)).into_iter().collect())
}

fn row(context @ Context { host, streams, .. }: &Context) -> ReplayRow {
    let replay = context.replay();
    let baseline = match &replay.baseline {
        Ok(baseline) => baseline,
        Err(reason) => return ReplayRow { reason: Some((*reason).into()), ..ReplayRow::default() },
    };
    let (graph, steps) = (&replay.graph, &replay.graph.ranks[0].steps);
    let mut times = [0 as Nanos; Work::COUNT];
    for lane in &graph.ranks[0].lanes {
        let busiest = std::mem::take(&mut times[Work::Host as usize]);
        for (id, task) in lane.iter().map(|&id| (id, &graph.tasks[id])) {
            if task.slot % 2 == 1 && steps[task.slot as usize / 2].complete {
                times[task.work as usize] += baseline.timing.durations[id];
            }
        }
        times[Work::Host as usize] = times[Work::Host as usize].max(busiest);
    }
    let per_step = |works: &[Work]| mean(works.iter().map(|&work| times[work as usize]).sum(), baseline.settled.count);
    // Only the comparison of ranks needs these.
    let communicates = graph.tasks.iter().any(|task| task.work == Work::Communication);
    let without = |works: &[Work]| {
        let mut edit = communicates.then(|| Edit::new(host, replay))?;
        edit.without_work(works);
        baseline.steps.settle(graph, &edit.finish()).steps.mean()
    };
    let frames = Some(behind_python_time(host, streams, replay)).filter(|frames| !frames.is_empty());
    ReplayRow {
        replayed_ns: baseline.replayed.mean(),
        settled_ns: baseline.settled.mean(),
        alone_ns: without(&[Work::Communication]).or(baseline.settled.mean()),
        without_host_ns: without(&[Work::Host, Work::DataLoader]),
        host_ns: per_step(&[Work::Host]),
        dataloader_ns: per_step(&[Work::DataLoader]),
        device_ns: per_step(&[Work::Compute, Work::Copy]),
        python_frames: frames.map(|frames| serde_json::Value::from(frames).to_string().into()),
        reason: None,
    }
}
