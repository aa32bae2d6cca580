//! Checks the replay of one trace: that each kind of wait is an edge, and what a long run settles at.

use std::time::Duration;

use super::*;
use crate::analysis::critical_path::CriticalPathRow;
use crate::analysis::ranks::Member;
use crate::analysis::replay::ReplayRow;
use crate::analysis::whatif::{self, Cause, Model, Prediction, Scenario, Work};
use crate::knowledge::Rules;

pub const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";

pub fn without(causes: &[Cause]) -> Scenario {
    Scenario { without: causes.to_vec(), faster: Vec::new() }
}

fn faster(name: &str, times: f64) -> Scenario {
    Scenario { without: Vec::new(), faster: vec![(name.into(), times)] }
}

pub fn predict(traces: &[TraceTables], scenario: &Scenario) -> Prediction {
    let (scenarios, rules) = (std::slice::from_ref(scenario), Rules::default());
    let member = |(rank, tables): (i64, &TraceTables)| (rank, tables.summaries().to_vec());
    let tables: Vec<_> = (0..).zip(traces).map(member).collect();
    let members = tables.iter().map(|(rank, tables)| Member {
        rank: Some(*rank),
        worker: "worker".into(),
        world_size: None,
        partial: false,
        tables,
    });
    let models = traces.iter().map(|tables| Model::new(&tables.trace, &rules, scenarios).ok());
    whatif::predict(&members.collect::<Vec<_>>(), models.collect(), scenarios).unwrap()
}

/// The step after a change, in microseconds.
pub fn step_of(traces: &[TraceTables], scenario: &Scenario) -> i64 {
    let prediction = predict(traces, scenario);
    let measured: i64 = traces.iter().filter_map(|tables| tables.row.step_sum_ns).sum();
    assert_eq!(prediction.replayed.total, measured);
    (prediction.outcomes[0].steps.mean().unwrap() + 500) / 1000
}

fn after(events: &[Event], scenario: Scenario) -> i64 {
    step_of(&[convert(events)], &scenario)
}

/// Three steps, each `length` long on the host. `body` gets its start and a correlation with room above it.
pub fn steps<Events: IntoIterator<Item = Event>>(length: i64, body: impl Fn(i64, i64) -> Events) -> Vec<Event> {
    let one = |n: i64| [step(n, n * length..(n + 1) * length)].into_iter().chain(body(n * length, n * 100));
    (1..4).flat_map(one).collect()
}

/// A launch that takes no time.
pub fn launched(name: &str, correlation: i64, at: i64, work: Range<i64>) -> [Event; 2] {
    [launch(correlation, at..at), kernel(name, correlation, work)]
}

pub fn collective(correlation: i64, at: i64, work: Range<i64>) -> [Event; 2] {
    [launch(correlation, at..at), on_stream(20, kernel("ncclAllReduce", correlation, work))]
}

/// Data for 300, a launch at 400, its kernel until 900, and a synchronization that the step outlasts by 100.
fn simple_job() -> Vec<Event> {
    steps(1000, |at, id| {
        let [launch, kernel] = launched("gemm", id, at + 400, at + 400..at + 900);
        let ops = [annotation(LOADER, at..at + 300), op("aten::mm", at + 390..at + 410)];
        ops.into_iter().chain([launch, kernel, call("cudaStreamSynchronize", id + 1, at + 420..at + 900)])
    })
}

#[test]
fn each_cause_takes_its_time_out_and_they_combine() {
    use Cause::*;
    let job = simple_job();
    assert_eq!(after(&job, without(&[])), 1000);
    assert_eq!(after(&job, without(&[Dataloader])), 700);
    assert_eq!(after(&job, without(&[Host])), 800);
    assert_eq!(after(&job, without(&[Dataloader, Host])), 501);
    // The host's 520 then run beside the kernel's 500.
    assert_eq!(after(&job, without(&[Synchronize])), 520);
    assert_eq!(after(&job, Scenario { without: vec![Dataloader], ..faster("aten::mm", 2.0) }), 450);
}

#[test]
fn a_name_is_an_op_a_kernel_or_a_family() {
    let job = simple_job();
    assert_eq!(["aten::mm", "gemm", "matmul"].map(|name| after(&job, faster(name, 5.0))), [600; 3]);
    assert_eq!(after(&job, faster("gemm", 0.5)), 1500);
    // The host still needs its 20 until the synchronization.
    assert_eq!(after(&job, faster("gemm", 1000.0)), 520);
    // An op without device work gets faster on the host.
    assert_eq!(after(&job, faster(LOADER, 3.0)), 800);
    let known = |name| Model::new(&convert(&job).trace, &Rules::default(), &[faster(name, 2.0)]).unwrap().known_names;
    assert_eq!((known("gemm").len(), known("gem").len(), known("attention").len()), (1, 0, 0));
}

#[test]
fn a_host_that_is_ahead_for_three_steps_cannot_stay_so() {
    // The device starts far behind, and takes 1000 a step where the host takes 800.
    let mut job = steps(800, |at, id| {
        let start = 5000 + (id / 100 - 1) * 1000;
        launched("gemm", id, at + 10, start + 1..start + 1000)
    });
    job.push(kernel("gemm", 1, 900..5000));
    let tables = [convert(&job)];
    assert_eq!(step_of(&tables, &faster("gemm", 10.0)), 800);
    let limits = predict(&tables, &faster("gemm", 10.0)).outcomes.remove(0).limits;
    assert!(limits.iter().all(|(work, ..)| *work == Work::Host), "{limits:?}");
}

#[test]
fn a_synchronization_that_found_nothing_to_wait_for_blocks_once_the_loader_is_gone() {
    let job = steps(1000, |at, id| {
        let waits = [annotation(LOADER, at..at + 600), call("cudaStreamSynchronize", id, at + 600..at + 600)];
        waits.into_iter().chain(launched("gemm", id + 1, at + 900, at + 900..at + 1400))
    });
    // The host's 300 before the launch cannot hide behind the kernel's 500.
    assert_eq!(after(&job, without(&[Cause::Dataloader])), 800);
}

#[test]
fn a_launch_that_waits_for_room_in_the_queue_is_no_work_of_the_host() {
    // Each kernel takes 100, a launch takes 5, and the queue holds 300.
    let mut events: Vec<_> = (0..3).map(|n| step(n, n * 40_000 + 10_000..(n + 1) * 40_000 + 10_000)).collect();
    for n in 0..1600 {
        let call = if n < 300 { n * 10..n * 10 + 5 } else { (n - 300) * 100 + 10..(n - 299) * 100 + 5 };
        events.extend([launch(n + 1, call), kernel("gemm", n + 1, n * 100 + 1..(n + 1) * 100)]);
    }
    // A quarter of the calls must be free to show what a launch takes.
    events.extend((0..400).map(|n| launch(5000 + n, 3000 + n * 10..3005 + n * 10)));
    events.extend((0..400).map(|n| on_stream(9, kernel("fill", 5000 + n, 3005 + n * 10..3006 + n * 10))));
    let step = after(&events, faster("gemm", 2.0));
    assert!((20_000..20_400).contains(&step), "{step}");
}

#[test]
fn streams_wait_for_each_other_without_a_record() {
    // So slow a host that no wait ever held anything back.
    let job = steps(10_000, |at, id| {
        let wait = |id, at| [call("cudaStreamWaitEvent", id, at..at)];
        let backward = launched("backward", id, at + 100, at + 100..at + 500).into_iter();
        let reduce = wait(id + 1, at + 1000).into_iter().chain(collective(id + 2, at + 1001, at + 1001..at + 1301));
        let hidden = launched("more_backward", id + 3, at + 2000, at + 2000..at + 2100);
        let update =
            wait(id + 4, at + 3000).into_iter().chain(launched("update", id + 5, at + 3001, at + 3001..at + 3201));
        backward.chain(reduce).chain(hidden).chain(update)
    });
    // The all-reduce lies between 400 and 200 of compute, and hides 100 more.
    assert_eq!(after(&job, without(&[Cause::Host])), 903);
    assert_eq!(after(&job, without(&[Cause::Host, Cause::Communication])), 703);
}

#[test]
fn a_blocking_copy_waits_for_its_stream_and_itself() {
    let job = steps(1000, |at, id| {
        let copy = [call("cudaMemcpyAsync", id + 1, at + 20..at + 800), copy(id + 1, at + 600..at + 800)];
        launched("gemm", id, at + 10, at + 10..at + 600).into_iter().chain(copy)
    });
    assert_eq!(after(&job, without(&[Cause::Copies])), 800);
    assert_eq!(after(&job, faster("gemm", 2.0)), 705);
}

#[test]
fn a_blocking_copy_waits_for_the_collective_that_its_stream_waits_for() {
    let job = steps(1000, |at, id| {
        let read = [call("cudaMemcpyAsync", id + 2, at + 100..at + 800), copy(id + 2, at + 790..at + 800)];
        let wait = [call("cudaStreamWaitEvent", id + 1, at + 50..at + 50)];
        collective(id, at + 10, at + 10..at + 790).into_iter().chain(wait).chain(read)
    });
    // The host's 100 before and 200 after, and the copy's 10.
    assert_eq!(after(&job, without(&[Cause::Communication])), 310);
}

#[test]
fn a_recording_without_steps_does_not_overlap_with_itself() {
    let job: Vec<_> = launched("gemm", 1, 600, 600..1100).into_iter().chain([op("aten::mm", 100..601)]).collect();
    assert_eq!([after(&job, without(&[])), after(&job, faster("gemm", 2.0))], [1000, 750]);
}

#[test]
fn a_long_run_does_not_wait_for_work_from_before_the_trace() {
    let hip = |id, at: i64| call("hipLaunchKernel", id, at..at + 5);
    let work = (1..10).flat_map(|n| [hip(n, 100 + n * 10), kernel("gemm", n, 90_000 + n * 100..90_100 + n * 100)]);
    let job: Vec<_> = work.chain([step(1, 100..91_000), call("hipDeviceSynchronize", 99, 200..91_000)]).collect();
    assert!(after(&job, without(&[])) < 1000);
}

#[test]
fn the_backward_thread_and_the_main_one_take_turns() {
    let job = steps(1000, |at, _| {
        let backward = op("autograd::engine::evaluate_function: MmBackward0", at + 300..at + 700).with("tid", 2);
        [op("aten::mm", at..at + 250), backward, op("aten::add_", at + 750..at + 1000)]
    });
    assert_eq!(after(&job, faster("autograd::engine::evaluate_function: MmBackward0", 4.0)), 700);
    // Without a device the ops are the work, and the host is what lies between them.
    assert_eq!(after(&job, without(&[Cause::Host])), 900);
}

#[test]
fn a_thread_that_rests_until_a_collective_or_its_data_is_there_waits() {
    let job = steps(1000, |at, _| {
        let (reduce, load) = (annotation("gloo:all_reduce", at + 400..at + 900), annotation(LOADER, at - 50..at + 200));
        [
            load.with("tid", 3),
            op("aten::mm", at + 200..at + 600),
            reduce.with("tid", 2),
            op("aten::add_", at + 900..at + 1000),
        ]
    });
    assert_eq!(after(&job, without(&[Cause::Communication])), 700);
    assert_eq!(after(&job, without(&[Cause::Dataloader])), 800);
    // Only the half before the all-reduce is on the path.
    assert_eq!(after(&job, faster("aten::mm", 2.0)), 900);
}

#[test]
fn the_time_between_steps_is_no_part_of_them() {
    let one = |n: i64| {
        let at = n * 1500;
        let sync = call("cudaDeviceSynchronize", n * 10 + 1, at + 110..at + 600);
        [step(n, at..at + 100), sync].into_iter().chain(launched("gemm", n * 10, at + 100 - 1, at + 100..at + 600))
    };
    let job: Vec<_> = (1..4).flat_map(one).collect();
    assert_eq!([after(&job, without(&[])), after(&job, faster("gemm", 2.0))], [600, 350]);
}

#[test]
fn what_cannot_be_replayed_says_why() {
    let reason = |events: &[Event]| {
        let [row] = &convert(events).rows::<ReplayRow>()[..] else { panic!("one row") };
        assert_eq!(row.reason.is_some(), row.settled_ns.is_none());
        row.reason.as_deref().unwrap_or_default().to_owned()
    };
    assert_eq!(reason(&simple_job()), "");
    assert!(reason(&[step(1, 0..100), launch(1, 0..5)]).contains("none of their device work"));
    assert!(reason(&[step(1, 0..100), kernel("gemm", 1, 0..50)]).contains("no launch"));
    assert!(reason(&[step(1, 0..100), step(2, 50..150).with("tid", 2)]).contains("overlap"));
    let request = |n: i64| {
        let [launch, kernel] = launched("gemm", n, n, n * 20..n * 20 + 20);
        [launch.with("tid", n), kernel, call("cudaStreamSynchronize", n + 10, n + 1..n * 20 + 20).with("tid", n)]
    };
    assert!(reason(&(1..5).flat_map(request).collect::<Vec<_>>()).contains("several threads"));
}

#[test]
fn generated_pairs_are_predicted_within_two_percent() {
    let paces = [(1.0, 1.0, 1), (60.0, 1.0, 1), (1.0, 20.0, 2)];
    for (seed, ((host_time, network_time, ranks), reads_loss)) in
        (0..6).zip(paces.into_iter().cycle().zip([true, false].into_iter().cycle()))
    {
        let base = tracegen::Spec {
            seed,
            host_time,
            network_time,
            ranks,
            reads_loss,
            layers: 1,
            memory: false,
            ..Default::default()
        };
        let capture = |spec: &tracegen::Spec| (0..spec.ranks).map(|rank| generated(spec, rank)).collect::<Vec<_>>();
        // The first steps of a job that never synchronizes are not yet those of a long run.
        let long = generated(&tracegen::Spec { steps: 8, ..base.clone() }, 0).rows::<crate::analysis::steps::StepRow>();
        let truth = long[4..].iter().map(|step| step.duration_ns).sum::<i64>() / 4000;

        let slow = capture(&tracegen::Spec { dataloader_wait: Duration::from_millis(60), ..base.clone() });
        let predicted = step_of(&slow, &without(&[Cause::Dataloader]));
        assert!(predicted.abs_diff(truth) * 50 < truth as u64, "{predicted} for {truth}: {base:?}");
    }
}

/// The resources on the critical path, each with its microseconds in a step.
fn path_of(events: &[Event]) -> Vec<(String, i64)> {
    let mut times = std::collections::BTreeMap::new();
    for row in convert(events).rows::<CriticalPathRow>() {
        *times.entry(row.resource.to_string()).or_insert(0) += row.duration_ns;
    }
    times.into_iter().map(|(resource, time)| (resource, time / 3000)).collect()
}

#[test]
fn a_loop_that_polls_waits_and_a_poll_between_ops_does_not() {
    let job = |works: bool| {
        steps(1100, |at, id| {
            let times = (1..=50).map(move |n| (id + n, at + n * 20));
            let polls = times.clone().map(|(id, time)| call("cudaEventQuery", id, time..time + 2));
            let ops = times.filter(move |_| works).map(|(_, time)| op("aten::view", time + 5..time + 15));
            polls.chain(ops).chain(launched("gemm", id, at + 10, at + 10..at + 990))
        })
    };
    assert_eq!([false, true].map(|works| after(&job(works), faster("gemm", 2.0))), [610, 1100]);
    assert!(path_of(&job(false)).contains(&("compute".into(), 980)));
}

#[test]
fn time_outside_any_op_is_python_only_where_ops_were_recorded() {
    let job = |has_ops: bool| {
        steps(1000, |at, id| {
            let ops = has_ops.then(|| op("aten::mm", at + 590..at + 600));
            ops.into_iter().chain(launched("gemm", id, at + 600, at + 600..at + 1000))
        })
    };
    assert_eq!(path_of(&job(false)), [("compute".into(), 400), ("host".into(), 600)]);
    assert_eq!(path_of(&job(true)), [("compute".into(), 400), ("host_op".into(), 10), ("python".into(), 590)]);
    let message = super::findings::message(&convert(&job(false)), "host_bound").unwrap();
    assert!(message.contains("600 µs between the recorded events"), "{message}");
}

#[test]
fn a_name_that_was_cut_short_stands_for_those_that_begin_so() {
    let job = simple_job();
    assert_eq!(["gem...", "aten::m…", "..."].map(|name| after(&job, faster(name, 5.0))), [600, 600, 1000]);
}
