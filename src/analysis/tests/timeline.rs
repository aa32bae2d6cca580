//! Checks idle causes, the critical path, launches, kernel sequences and counters.

use super::*;
use crate::analysis::counters::CounterRow;
use crate::analysis::critical_path::CriticalPathRow;
use crate::analysis::idle_stats::IdleRow;
use crate::analysis::kernel_sequences::KernelSequenceRow;
use crate::analysis::launch_stats::LaunchRow;

const LOADER: &str = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";

fn lines(parts: impl Iterator<Item = (String, Option<String>, i64)>) -> Vec<String> {
    let mut lines: Vec<_> = parts
        .map(|(class, name, time)| format!("{class} {} {}", name.as_deref().unwrap_or("-"), time / 1000))
        .collect();
    lines.sort();
    lines
}

fn idle(events: &[Event]) -> Vec<String> {
    let rows = convert(events).rows::<IdleRow>().into_iter();
    lines(rows.map(|row| (row.cause.to_string(), row.op_name.map(|name| name.to_string()), row.idle_ns)))
}

fn path(events: &[Event]) -> Vec<String> {
    let rows = convert(events).rows::<CriticalPathRow>().into_iter();
    lines(rows.map(|row| (row.resource.to_string(), row.name.map(|name| name.to_string()), row.duration_ns)))
}

/// The record of a call that makes `stream` wait for the event that the call `recorded` put on stream 7.
fn stream_wait(stream: i64, correlation: i64, recorded: i64) -> Event {
    let record =
        span("cuda_sync", "Stream Wait Event", 1..2).with("pid", 0).arg("device", 0).arg("correlation", correlation);
    on_stream(stream, record).arg("wait_on_stream", 7).arg("wait_on_cuda_event_record_corr_id", recorded)
}

#[test]
fn a_gap_goes_to_what_the_launching_thread_did() {
    let events = [
        step(1, 0..200),
        annotation(LOADER, 0..30),
        op("aten::stack", 10..20),
        op("aten::item", 35..45),
        call("cudaStreamSynchronize", 1, 36..44),
        annotation("compile_inner (dynamo_timed)", 50..70),
        op("aten::view", 55..60),
        op("aten::mm", 70..100),
        call("cudaMalloc", 2, 72..84),
        launch(3, 90..95),
        kernel("gemm", 3, 102..190),
        op("elsewhere", 0..200).with("tid", 2),
    ];
    let expected = [
        "allocator aten::mm 12",
        "compile compile_inner (dynamo_timed) 20",
        &format!("dataloader {LOADER} 30"),
        "host_op aten::item 2",
        "host_op aten::mm 13",
        "launch_latency aten::mm 7",
        "python - 10",
        "synchronize aten::item 8",
        "unknown - 10",
    ];
    assert_eq!(idle(&events), expected);
}

#[test]
fn a_launch_on_a_line_of_its_own_goes_by_the_thread_of_its_op() {
    let events = [
        step(1, 0..100),
        op("prepare", 0..60),
        op("fusion", 70..90).arg("External id", 5),
        call("hipMalloc", 2, 10..30).with("tid", 2),
        launch(1, 80..90).with("tid", 2).arg("External id", 5),
        kernel("work", 1, 90..100).arg("External id", 5),
    ];
    assert_eq!(idle(&events), ["allocator prepare 20", "host_op fusion 20", "host_op prepare 40", "python - 10"]);
}

#[test]
fn a_long_gap_keeps_its_cause_behind_many_ops() {
    let mut events = vec![step(1, 0..500), launch(1, 0..1), kernel("first", 1, 1..300), annotation(LOADER, 10..400)];
    events.extend((2..39).map(|index| op("aten::select", index * 10..index * 10 + 5)));
    events.extend([launch(2, 400..400), kernel("second", 2, 400..500)]);
    assert!(idle(&events).contains(&format!("dataloader {LOADER} 100")));
}

#[test]
fn a_gap_counts_once_even_across_steps() {
    let events = [
        step(1, 0..50),
        step(2, 50..100),
        launch(1, 0..0),
        kernel("a", 1, 0..10),
        launch(2, 90..90),
        kernel("b", 2, 90..100),
    ];
    let [row] = &convert(&events).rows::<IdleRow>()[..] else { panic!("one cause") };
    assert_eq!((&*row.cause, row.gaps, row.idle_ns, row.per_step_ns), ("host", 1, micros(80), Some(micros(40))));
}

#[test]
fn a_recorded_wait_counts_only_if_it_held_the_kernel_back() {
    let events = |first_ends| {
        let second = on_stream(20, kernel("second", 4, 60..100));
        [
            step(1, 0..100),
            launch(1, 0..0),
            kernel("first", 1, 0..first_ends),
            stream_wait(20, 3, 2),
            launch(4, 20..20),
            second,
        ]
    };
    assert_eq!(idle(&events(50)), ["stream_wait - 10"]);
    assert_eq!(idle(&events(10)), ["host - 10", "launch_latency - 40"]);
}

#[test]
fn a_kernel_follows_its_launch_or_its_stream() {
    let events = [
        step(1, 0..40),
        op("aten::mm", 5..20),
        launch(1, 10..15),
        launch(2, 30..35),
        kernel("void first<float>(int)", 1, 18..60),
        kernel("second", 2, 62..100),
    ];
    let expected = [
        "compute first 42",
        "compute second 38",
        "host_op aten::mm 5",
        "launch first 3",
        "launch second 2",
        "python - 5",
        "runtime cudaLaunchKernel 5",
    ];
    assert_eq!(path(&events), expected);
}

#[test]
fn a_blocking_call_follows_the_work_it_waited_for() {
    let work = [step(1, 0..100), launch(1, 0..10), kernel("gemm", 1, 10..70)];
    let synchronized = [&work[..], &[call("cudaDeviceSynchronize", 2, 20..75)]].concat();
    assert_eq!(
        path(&synchronized),
        ["compute gemm 60", "host - 25", "runtime cudaDeviceSynchronize 5", "runtime cudaLaunchKernel 10"]
    );

    let copied =
        [&work[..], &[call("cudaMemcpyAsync", 2, 20..100), copy(2, 70..100).with("name", "Memcpy DtoH")]].concat();
    assert_eq!(path(&copied), ["compute gemm 60", "copy Memcpy DtoH 30", "runtime cudaLaunchKernel 10"]);
    // Without a wait, the device is off the path.
    assert_eq!(path(&work), ["host - 90", "runtime cudaLaunchKernel 10"]);
}

#[test]
fn the_path_crosses_streams_with_or_without_a_record() {
    let all_reduce = on_stream(20, kernel("ncclAllReduce", 4, 500..700));
    let mut events = vec![step(1, 0..20), launch(1, 0..0), kernel("gemm", 1, 0..490), launch(4, 10..10), all_reduce];
    let expected = ["communication ncclAllReduce 200", "compute gemm 490", "launch ncclAllReduce 10"];
    assert_eq!(path(&events), expected);
    // Only the record tells the awaited work from other work that ends later.
    events.extend([stream_wait(20, 3, 2), launch(2, 5..5), on_stream(9, kernel("bystander", 2, 5..495))]);
    assert_eq!(path(&events), expected);
}

#[test]
fn the_path_goes_through_the_backward_thread() {
    let backward = op("autograd::engine::evaluate_function: MmBackward0", 30..70).with("tid", 2);
    let events = [step(1, 0..100), op("aten::mm", 0..25), backward, op("aten::add_", 75..100)];
    let expected = [
        "host_op aten::add_ 25",
        "host_op aten::mm 25",
        "host_op autograd::engine::evaluate_function: MmBackward0 40",
        "python - 10",
    ];
    assert_eq!(path(&events), expected);
}

#[test]
fn a_thread_that_rests_until_a_gloo_op_ends_waited_for_it() {
    let gloo = |time| annotation("gloo:all_reduce", time).with("tid", 2);
    let events = [step(1, 0..100), op("aten::mm", 0..40), gloo(5..15), gloo(30..80), op("aten::add_", 85..100)];
    assert_eq!(
        path(&events),
        ["communication gloo:all_reduce 50", "host_op aten::add_ 15", "host_op aten::mm 30", "python - 5"]
    );
}

#[test]
fn a_launch_that_is_named_after_its_kernel_is_shortened_too() {
    let name = "void fill<float>(float*)";
    let events = [step(1, 0..100), call(name, 1, 0..30), kernel(name, 1, 30..100)];
    assert_eq!(path(&events), ["compute fill 70", "runtime fill 30"]);
}

#[test]
fn outside_pytorch_the_path_goes_through_the_pool_while_the_main_thread_rests() {
    let events =
        [step(1, 0..100), op("dispatch", 0..20), op("Conv", 10..60).with("tid", 2), op("Relu", 50..90).with("tid", 3)];
    let mut trace = crate::formats::read(json!(events).to_string().as_bytes(), Default::default()).unwrap().trace;
    trace.header.framework = crate::trace::Framework::Other;
    let rows = TraceTables::new(trace, &Default::default()).unwrap().rows::<CriticalPathRow>();
    let parts: Vec<_> = rows.iter().map(|row| (row.name.as_deref(), row.duration_ns / 1000)).collect();
    assert_eq!(parts, [(Some("Conv"), 40), (Some("Relu"), 30), (Some("dispatch"), 20), (None, 10)]);
}

#[test]
fn a_step_with_very_many_names_gets_a_row_for_the_rest() {
    let events: Vec<_> = (0..300).map(|index| op(&format!("op{index}"), index..index + 1)).collect();
    let path = path(&events);
    assert_eq!((path.len(), &*path[0]), (201, "host_op - 100"));
}

#[test]
fn launches_give_delays_queue_depth_and_copy_speed() {
    let events = [
        launch(1, 0..10),
        launch(2, 10..20),
        call("cudaMemcpyAsync", 3, 20..30),
        kernel("long", 1, 8..60),
        kernel("short", 2, 60..64),
        copy(3, 90..100).arg("bytes", 5000),
        call("hipGraphLaunch", 4, 30..50),
        on_stream(9, kernel("a", 4, 50..62)),
        on_stream(9, kernel("b", 4, 62..70)),
    ];
    let [own, graph] = &convert(&events).rows::<LaunchRow>()[..] else { panic!("two streams") };
    assert_eq!((own.stream, own.launches, own.launch_delay_ns), (Some(7), 3, micros(100)));
    assert_eq!((own.p50_launch_delay_ns, own.max_launch_delay_ns), (Some(micros(40)), Some(micros(60))));
    assert_eq!((own.mean_queue_depth, own.max_queue_depth), (Some(100.0 / 92.0), Some(2)));
    assert_eq!((own.short_kernels, own.copy_bytes_per_s), (1, Some(5e8)));
    assert_eq!((graph.graph_launches, graph.launch_call_ns, graph.short_kernels), (2, micros(20), 1));
}

#[test]
fn a_repeated_run_of_kernels_goes_to_the_innermost_op_that_holds_it() {
    let mut events = Vec::new();
    for (at, names) in [(0, ["pow", "mean"]), (100, ["pow", "mean"]), (200, ["mean", "pow"])] {
        events.extend([annotation("block", at..at + 50), op("norm", at + 1..at + 41)]);
        for (at, name) in [at + 10, at + 20].into_iter().zip(names) {
            events.extend([
                op(&format!("aten::{name}"), at..at + 5),
                launch(at, at..at + 1),
                kernel(name, at, at + 2..at + 5),
            ]);
        }
    }
    let [row] = &convert(&events).rows::<KernelSequenceRow>()[..] else { panic!("one run repeats") };
    assert_eq!((&*row.op_name, &*row.kernels, row.length), ("norm", r#"["pow","mean"]"#, 2));
    assert_eq!((row.occurrences, row.total_ns, row.host_ns), (2, micros(12), micros(80)));
}

#[test]
fn counters_find_their_op_by_order_or_by_their_kernel() {
    let range =
        |at: i64, reads: i64| span("cuda_profiler_range", "gemm", at..at + 1).arg("reads.sum", reads).arg("note", "x");
    let mut events = vec![op("aten::mm", 0..50), launch(1, 0..5), launch(2, 10..15), range(100, 3), range(200, 5)];
    let found = |events: &[Event]| {
        let [row] = &convert(events).rows::<CounterRow>()[..] else { panic!("one counter") };
        assert_eq!(
            (&*row.counter, row.calls, row.value, row.min_value, row.max_value),
            ("reads.sum", 2, 8.0, 3.0, 5.0)
        );
        row.op_name.clone()
    };
    assert_eq!(found(&events).as_deref(), Some("aten::mm"));
    events.push(launch(3, 60..65));
    assert_eq!(found(&events), None);
    events.extend([kernel("gemm", 1, 100..101), kernel("gemm", 2, 200..201)]);
    assert_eq!(found(&events).as_deref(), Some("aten::mm"));
}

#[test]
fn the_idle_time_of_a_device_is_the_same_among_many() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut host, mut work) = (vec![step(1, 0..20_100)], Vec::new());
        for index in 0..2000 {
            // Some ops cross the next ones.
            let (start, length) = (10 * index, *random.choice(&[4, 8, 8, 35]).unwrap());
            host.push(op(random.choice(["aten::mm", "aten::add", LOADER]).unwrap(), start..start + length));
            if random.u8(..10) == 0 {
                host.push(launch(index, start + 1..start + 2));
                work.push((index, start, random.i64(0..40)));
            }
        }
        // The last device also does the work of those that are left out.
        let of_first = |devices: i64| {
            let work = work.iter().map(|&(index, start, device)| {
                let device = device.min(devices - 1);
                kernel("k", index, start + 3..start + 5).with("pid", device).arg("device", device)
            });
            let events: Vec<_> = host.iter().map(|event| Event(event.0.clone())).chain(work).collect();
            convert(&events).rows::<IdleRow>().into_iter().filter(|row| row.device < Some(3)).collect::<Vec<_>>()
        };
        let among_few = of_first(4);
        assert!(among_few.iter().any(|row| &*row.cause == "dataloader"));
        assert_eq!(of_first(40), among_few, "seed {seed}");
    }
}
