//! Tests the links between events, and the steps, on small inline traces.

use serde_json::json;

use crate::analysis::Settings;
use crate::analysis::steps::StepRow;
use crate::tables::TraceTables;
use crate::tables::events::{EventRow, KernelRow, MemoryRow, OpRow, PythonCallRow, RuntimeRow};
use crate::testing::*;

fn parent_of(tables: &TraceTables, name: &str) -> Option<String> {
    tables.op(name).parent_id.map(|id| tables.rows::<OpRow>()[id as usize].name.to_string())
}

fn op_of_kernel(tables: &TraceTables, index: usize) -> Option<String> {
    tables.rows::<KernelRow>()[index].op_name.as_deref().map(str::to_owned)
}

/// Each step's start and end in microseconds, and whether it is complete.
fn steps(tables: &TraceTables) -> Vec<(i64, i64, bool)> {
    let bounds = |row: &StepRow| (row.start_ns / 1000, (row.start_ns + row.duration_ns) / 1000, row.complete);
    tables.rows::<StepRow>().iter().map(bounds).collect()
}

fn frame(name: &str, time: std::ops::Range<i64>) -> Event {
    span("python_function", name, time)
}

fn module(name: &str, id: i64, time: std::ops::Range<i64>) -> Event {
    frame(&format!("nn.Module: {name}"), time).arg("Python module id", id)
}

#[test]
fn an_op_that_shares_a_start_or_an_end_is_a_child() {
    let tables = convert(&[op("first", 0..70), op("last", 70..100), op("outer", 0..100), op("after", 100..100)]);
    let parents = ["first", "last", "after"].map(|name| parent_of(&tables, name));
    assert_eq!(parents, [Some("outer".into()), Some("outer".into()), None]);
}

#[test]
fn of_equal_spans_the_first_in_the_file_is_the_parent() {
    assert_eq!(parent_of(&convert(&[op("b", 0..9), op("a", 0..9)]), "a"), Some("b".into()));
}

#[test]
fn threads_nest_apart_however_their_ids_are_spelled() {
    let tables = convert(&[
        op("outer", 0..9),
        op("same", 1..2).with("tid", "1").with("pid", 1.0),
        op("other", 3..4).with("tid", 2),
    ]);
    assert_eq!((parent_of(&tables, "same"), parent_of(&tables, "other")), (Some("outer".into()), None));
}

#[test]
fn a_crossing_op_is_kept_and_self_time_stays_positive() {
    let tables = convert(&[op("root", 0..100), op("left", 10..60), op("right", 40..90), op("both", 45..50)]);
    assert_eq!((parent_of(&tables, "right"), parent_of(&tables, "both")), (Some("root".into()), Some("right".into())));
    assert_eq!(tables.op("root").self_host_ns, micros(20));
}

#[test]
fn self_time_leaves_out_children_and_launches() {
    let tables =
        convert(&[op("outer", 0..100), op("inner", 20..60), launch(1, 70..80), launch(2, 75..85), launch(3, 30..40)]);
    assert_eq!((tables.op("outer").self_host_ns, tables.op("inner").self_host_ns), (micros(45), micros(30)));
}

#[test]
fn device_time_adds_up_the_tree() {
    let tables = convert(&[
        op("outer", 0..100),
        op("inner", 20..60),
        launch(1, 30..40),
        launch(2, 70..80),
        kernel("a", 1, 100..120),
        copy(2, 120..136),
    ]);
    let times = |name| (tables.op(name).device_ns, tables.op(name).self_device_ns);
    assert_eq!((times("outer"), times("inner")), ((micros(36), micros(16)), (micros(20), micros(20))));
}

#[test]
fn an_external_id_finds_the_op_on_any_thread() {
    let tables = convert(&[
        op("outer", 0..100).arg("External id", 2),
        op("inner", 20..60).arg("External id", 3),
        launch(11, 30..40).arg("External id", 2),
        launch(12, 50..60).arg("External id", 3).with("tid", 0),
        launch(13, 55..65).arg("External id", 3).with("tid", 0),
    ]);
    let ops: Vec<_> = tables.rows::<RuntimeRow>().iter().map(|call| call.op_id).collect();
    assert_eq!(ops, [Some(0), Some(1), None]);
}

#[test]
fn an_external_id_that_repeats_the_correlation_is_ignored() {
    let tables = convert(&[
        op("by_chance", 0..100).arg("External id", 5),
        op("launcher", 20..60),
        launch(5, 30..40).arg("External id", 5),
        kernel("k", 5, 50..60).arg("External id", 5),
    ]);
    assert_eq!(op_of_kernel(&tables, 0), Some("launcher".into()));
}

#[test]
fn a_kernel_without_a_call_needs_a_unique_external_id() {
    let tables = convert(&[
        op("one", 0..5).arg("External id", 1),
        op("twin", 5..7).arg("External id", 2),
        op("twin", 7..9).arg("External id", 2),
        kernel("a", 100, 10..20).arg("External id", 1),
        kernel("b", 101, 20..30).arg("External id", 2),
    ]);
    assert_eq!((op_of_kernel(&tables, 0), op_of_kernel(&tables, 1)), (Some("one".into()), None));
    assert_eq!(tables.row.kernel_ns, Some(micros(20)));
}

#[test]
fn the_earliest_call_owns_all_kernels_of_its_correlation() {
    let tables = convert(&[
        launch(1, 30..35).with("tid", 2),
        op("replay", 0..20),
        launch(1, 5..10).with("name", "cudaGraphLaunch"),
        kernel("a", 1, 40..50),
        kernel("b", 1, 50..65),
    ]);
    assert_eq!(tables.op("replay").self_device_ns, micros(25));
    let second = &tables.rows::<KernelRow>()[1];
    assert_eq!((second.from_graph, second.launch_delay_ns), (Some(true), Some(micros(40))));
}

#[test]
fn a_call_outside_any_operator_gives_none_its_time() {
    let tables = convert(&[step(0, 0..300), op("aten::mm", 0..20), launch(1, 30..50), kernel("k", 1, 60..68)]);
    assert_eq!((tables.op("aten::mm").device_ns, op_of_kernel(&tables, 0)), (0, Some("ProfilerStep#0".into())));
}

#[test]
fn an_operator_absorbs_its_only_child_of_the_same_name() {
    let tables = convert(&[
        op("aten::mm", 0..100),
        op("aten::mm", 10..90).arg("External id", 8).arg("Input Dims", json!([[2]])),
        op("aten::mm", 20..80),
        op("aten::empty", 25..30),
        launch(1, 40..50),
        kernel("k", 1, 60..68),
        op("twice", 100..200),
        op("twice", 110..120),
        op("twice", 130..140),
    ]);
    let mm = tables.op_stat("aten::mm");
    assert_eq!((mm.calls, mm.self_host_ns, mm.self_device_ns), (1, micros(85), micros(8)));
    assert_eq!((tables.op("aten::empty").depth, tables.op_stat("twice").calls), (1, 3));
    assert_eq!(tables.rows::<EventRow>()[0].args.as_deref(), Some(r#"{"External id":8,"Input Dims":[[2]]}"#));
}

#[test]
fn a_free_pairs_with_the_allocation_of_its_device_and_address() {
    let tables = convert(&[
        op("a", 0..10),
        allocation(1, 64, 8),
        allocation(2, 64, 8).arg("Device Id", 1),
        allocation(10, 64, -8),
        allocation(11, 64, -8),
    ]);
    let rows: Vec<_> = tables.rows::<MemoryRow>().iter().map(|row| (row.op_id, row.lifetime_ns)).collect();
    assert_eq!(rows, [(Some(0), Some(micros(9))), (Some(0), None), (None, Some(micros(9))), (None, None)]);
}

#[test]
fn a_backward_op_takes_its_forward_ops_module() {
    let flow = |phase: &str, tid: i64, ts: i64| {
        Event(json!({"ph": phase, "cat": "fwdbwd", "id": 1, "pid": 1, "tid": tid, "ts": ts}))
    };
    let backward = |name: &str, number: i64, time| {
        op(name, time).with("tid", 2).arg("Sequence number", number).arg("Fwd thread id", 1)
    };
    let tables = convert(&[
        module("Linear_0", 0, 0..20),
        op("aten::addmm", 5..10).arg("Sequence number", 1),
        module("ReLU_0", 1, 20..40),
        op("aten::relu", 25..30).arg("Sequence number", 2).arg("Fwd thread id", 0),
        backward("ReluBackward0", 2, 50..60),
        backward("evaluate_function: AddmmBackward0", 9, 60..90),
        backward("AddmmBackward0", 9, 62..80),
        op("aten::mm", 65..70).with("tid", 2),
        flow("s", 1, 5),
        flow("f", 2, 62),
    ]);
    assert_eq!(tables.op("ReluBackward0").forward_op_id, Some(tables.op("aten::relu").op_id));
    let modules = ["ReluBackward0", "evaluate_function: AddmmBackward0", "aten::mm"]
        .map(|name| tables.op(name).module.unwrap().to_string());
    assert_eq!(modules, ["ReLU_0", "Linear_0", "Linear_0"]);
    assert!(tables.rows::<EventRow>().is_empty());
}

#[test]
fn frames_give_call_stacks_and_nest_apart_from_ops() {
    let tables = convert(&[
        frame("main", 0..100),
        frame("train", 5..60),
        step(0, 10..80),
        op("inside", 20..30),
        op("later", 65..70).arg("Module Hierarchy", "TOP(Net)"),
    ]);
    assert_eq!(tables.op("inside").call_stack.as_deref(), Some("train;main"));
    assert_eq!(
        (tables.op("later").call_stack.as_deref(), tables.op("later").module.as_deref()),
        (Some("main"), Some("TOP(Net)"))
    );
    assert_eq!(tables.rows::<PythonCallRow>()[0].self_host_ns, micros(45));
    assert!(!tables.problems().contains(&"crossing_ops"));
}

#[test]
fn communication_is_told_by_argument_op_or_name() {
    let tables = convert(&[
        kernel("generic", 1, 10..11).arg("Collective name", "allreduce"),
        annotation("nccl:broadcast", 0..5),
        launch(2, 1..2),
        kernel("generic", 2, 11..12),
        kernel("vllm::Cross_Device_Reduce_1stage", 3, 12..13),
        kernel("generic", 4, 13..14),
    ]);
    let flags: Vec<_> = tables.rows::<KernelRow>().iter().map(|kernel| kernel.is_communication).collect();
    assert_eq!(flags, [true, true, true, false]);
}

#[test]
fn eligibility_and_tensor_core_time_go_up_the_tree() {
    let tables = convert(&[
        annotation("forward", 0..100),
        op("wrapper", 0..90),
        op("custom", 10..30),
        launch(1, 15..20),
        op("plain", 40..60),
        launch(2, 45..50),
        kernel("volta_s884gemm", 1, 100..115),
        kernel("elementwise", 2, 115..125),
    ]);
    let eligible = ["forward", "wrapper", "custom", "plain"].map(|name| tables.op(name).tensor_core_eligible);
    assert_eq!(eligible, [false, true, true, false]);
    assert_eq!((tables.op("wrapper").tensor_core_ns, tables.op("wrapper").self_tensor_core_ns), (micros(15), 0));
    assert_eq!(tables.row.tensor_core_ratio, Some(0.6));
}

#[test]
fn a_step_stretches_over_its_device_work_and_pushes_the_next() {
    let tables = convert(&[
        step(1, 100..200),
        launch(1, 150..160),
        kernel("a", 1, 180..260),
        step(2, 200..300),
        launch(2, 250..260),
        kernel("b", 2, 270..290),
    ]);
    assert_eq!(steps(&tables), [(100, 260, true), (260, 300, true)]);
    assert_eq!(tables.rows::<KernelRow>()[0].step, Some(1));
}

#[test]
fn work_from_before_the_first_step_delays_it() {
    let tables =
        convert(&[kernel("earlier", 9, 90..130), step(1, 100..200), launch(1, 140..145), kernel("a", 1, 150..160)]);
    assert_eq!(steps(&tables), [(130, 200, true)]);
}

#[test]
fn steps_whose_device_work_was_not_recorded_are_incomplete() {
    let mut events = vec![step(0, 0..100), step(1, 100..200), step(2, 200..300)];
    for (correlation, at) in (1..).zip([10, 20, 30, 40, 50, 110, 120, 130]) {
        events.extend([launch(correlation, at..at + 1), kernel("k", correlation, at + 2..at + 5)]);
    }
    let tables = convert(&events);
    assert_eq!(steps(&tables), [(0, 100, true), (100, 200, false), (200, 300, false)]);
    assert_eq!((tables.row.complete_steps, tables.problems()), (Some(1), vec!["incomplete_steps"]));
}

#[test]
fn without_marks_the_whole_trace_is_step_zero() {
    assert_eq!(
        steps(&convert(&[op("a", 100..160), launch(1, 310..330), kernel("k", 1, 320..420)])),
        [(100, 420, true)]
    );
    assert_eq!(steps(&convert(&[kernel("a", 1, 5..9), kernel("b", 2, 20..30)])), [(5, 30, true)]);
    assert_eq!(steps(&convert(&[])), []);
}

#[test]
fn a_step_marker_numbers_its_steps_from_zero() {
    let settings = Settings { step_marker: Some("^decode".into()), ..Settings::default() };
    let events =
        [step(7, 0..100), annotation("decode bs=4", 50..60), annotation("decode bs=8", 10..30), op("a", 55..56)];
    let tables = convert_with(json!({}), &events, &settings);
    assert_eq!((steps(&tables), tables.op("a").step), (vec![(10, 30, true), (50, 60, true)], Some(1)));
}

#[test]
fn a_step_marker_that_matches_nothing_is_a_problem() {
    let warns = |marker: &str| {
        let settings = Settings { step_marker: Some(marker.into()), ..Settings::default() };
        let tables = convert_with(json!({}), &[step(7, 0..100), annotation("decode", 50..60)], &settings);
        tables.rows::<crate::analysis::problems::ProblemRow>().iter().any(|row| &*row.kind == "unmatched_step_marker")
    };
    assert_eq!(["^decode", "^dcode", "auto"].map(warns), [false, true, false]);
}

#[test]
fn a_call_tree_a_hundred_thousand_deep_is_fine() {
    const DEPTH: i64 = 100_000;
    let event = |category: &str, level: i64| {
        let (name, dur) = (level % 2, 2 * (DEPTH - level));
        format!(r#"{{"ph":"X","cat":"{category}","name":"{name}","ts":{level},"dur":{dur}}}"#)
    };
    let events: Vec<_> =
        (0..DEPTH).flat_map(|level| [event("cpu_op", level), event("python_function", level)]).collect();
    let tables = convert_bytes(format!("[{}]", events.join(",")).as_bytes(), &Settings::default());
    assert_eq!(tables.trace.ops.last().map(|op| i64::from(op.depth)), Some(DEPTH - 1));
    assert_eq!(tables.op_stat("0").self_host_ns, micros(DEPTH));
}
