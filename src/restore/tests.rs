//! Checks that a trace which is put together from its tables gives the tables that its input does.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Choices, Plan, Unfit, own_rows};
use crate::analysis::Settings;
use crate::analysis::steps::StepRow;
use crate::formats::{Budget, OverBudget, Unlimited, proto};
use crate::tables::events::{EventRow, KernelRow, OpRow};
use crate::tables::traces::TraceRow;
use crate::tables::{TraceTables, catalogue};
use crate::testing::*;

fn marker(pattern: &str) -> Settings {
    Settings { step_marker: Some(pattern.to_owned()).filter(|pattern| !pattern.is_empty()), ..Settings::default() }
}

struct Call<'a> {
    earlier: &'a str,
    /// `None` leaves the marker as it was.
    marker: Option<&'a str>,
    force: bool,
    budget: &'a dyn Budget,
}

const AS_IT_WAS: Call = Call { earlier: "", marker: None, force: false, budget: &Unlimited };

fn again(tables: &TraceTables, call: Call) -> Result<TraceTables> {
    let (earlier, now) = (marker(call.earlier).compile()?, marker(call.marker.unwrap_or(call.earlier)).compile()?);
    let choices = Choices { earlier: &earlier, now: &now, marker_is_known: call.marker.is_some(), force: call.force };
    let row = TraceRow { has_event_tables: Some(true), ..tables.row.clone() };
    TraceTables::new(Plan::new(tables, &row, &choices)?.restore(call.budget)?, &now)
}

fn refusal(tables: &TraceTables, call: Call) -> Unfit {
    again(tables, call).err().expect("it is refused").downcast().unwrap()
}

#[track_caller]
fn assert_same(found: &TraceTables, expected: &TraceTables, case: impl std::fmt::Display) {
    for table in catalogue::all() {
        let [found, expected] = [found, expected].map(|tables| own_rows(tables, table).unwrap());
        assert_eq!(found, expected, "{case}: {}", table.name);
    }
}

/// Goes from no marker to this one and back, and holds each result against a conversion.
#[track_caller]
fn assert_round_trip(bytes: &[u8], pattern: &str, case: impl std::fmt::Display) -> TraceTables {
    let (plain, marked) = (convert_bytes(bytes, &marker("")), convert_bytes(bytes, &marker(pattern)));
    assert_ne!(plain.rows::<StepRow>(), marked.rows::<StepRow>(), "{case}: the marker fits nothing");
    assert_same(&again(&plain, AS_IT_WAS).unwrap(), &plain, &case);
    assert_same(&again(&plain, Call { marker: Some(pattern), ..AS_IT_WAS }).unwrap(), &marked, &case);
    assert_same(&again(&marked, Call { earlier: pattern, ..AS_IT_WAS }).unwrap(), &marked, &case);
    assert_same(&again(&marked, Call { earlier: pattern, marker: Some(""), ..AS_IT_WAS }).unwrap(), &plain, &case);
    plain
}

fn trace(mut header: Value, events: &[Event]) -> Vec<u8> {
    header["traceEvents"] = json!(events);
    header.to_string().into_bytes()
}

fn data(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(path)).unwrap()
}

/// Events of every kind on threads in any order. Many share their times, and many ops repeat inside themselves.
fn random_events(seed: u64) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut events = vec![step(3, 0..200), step(4, 200..400), annotation("epoch", 50..300)];
    for index in 1..150 {
        let (start, thread) = (4 * random.i64(0..100), random.i64(1..5));
        let (time, name) = (start..start + 4 * random.i64(0..6), format!("n{index}"));
        let mut add = |event: Event| events.push(event.with("tid", thread));
        match random.u8(..10) {
            0..3 => {
                let outer = op(&name, time.clone()).arg("Input Dims", json!([[index, 2]])).arg("flops", index);
                add(outer.clone().arg("External id", index).arg("Sequence number", random.i64(0..9)));
                for inset in (0..random.i64(0..3)).take_while(|_| !time.is_empty()) {
                    let inner = outer.clone().with("ts", start + inset).with("dur", time.end - start - inset);
                    let inner =
                        inner.arg("External id", 1000 + 10 * index + inset).arg("Call stack", "a.py(1): \"f\";");
                    add(inner.arg("Module Hierarchy", "top.inner").arg("Is Async", 0));
                }
                add(op("leaf", time).arg("Backend", ""));
            }
            3 => add(op("Backward", time).arg("Sequence number", random.i64(0..9)).arg("Fwd thread id", 1)),
            4 | 5 => add(launch(index, time).arg("External id", 1000 + 10 * random.i64(1..150))),
            6 => add(kernel(&name, random.i64(1..150), time).arg("grid", json!([index, 1, 1]))),
            7 => add(allocation(start, random.i64(0..4), random.i64(-9..9))),
            8 => add(span("python_function", &name, time)),
            _ => add(span("odd", &name, time).with("note", "é")),
        }
    }
    events
}

#[test]
fn random_traces_give_their_tables_again() {
    let (mut repeats, mut backward) = (0, 0);
    for seed in 0..25 {
        let tables = assert_round_trip(&trace(json!({}), &random_events(seed)), "^epoch$", seed);
        repeats += tables.rows::<EventRow>().iter().filter(|row| row.category.as_deref() == Some("cpu_op")).count();
        backward += tables.rows::<OpRow>().iter().filter(|row| row.forward_op_id.is_some()).count();
    }
    assert!(repeats > 100 && backward > 20, "{repeats} {backward}");
}

#[test]
fn a_generated_trace_gives_its_tables_again() {
    let mut json = Vec::new();
    tracegen::Spec { ranks: 2, modules: true, python: true, ..tracegen::Spec::tiny() }.write(1, &mut json).unwrap();
    assert_round_trip(&json, r"^Optimizer\.step", "generated");
    let (server, mut steps, mut recording) = (tracegen::Server::default(), Vec::new(), Vec::new());
    server.write(&mut steps).and(server.write_recording(&mut recording)).unwrap();
    assert_round_trip(&steps, "^aten::argmax", "a server");
    assert_round_trip(&recording, "^vllm::embedding", "a recording");
}

#[test]
fn a_marker_undoes_the_absorbing_of_a_repeat_and_keeps_a_backward_link() {
    let events = [
        op("outer", 0..50).arg("External id", 1),
        op("outer", 5..45).arg("External id", 2).arg("Input type", json!(["float"])),
        op("inner", 5..45).arg("Sequence number", 7),
        op("InnerBackward", 60..70).arg("Sequence number", 7).arg("Fwd thread id", 1),
    ];
    for pattern in ["outer", "inner"] {
        let tables = assert_round_trip(&trace(json!({}), &events), pattern, pattern);
        assert_eq!((tables.rows::<OpRow>().len(), tables.op("InnerBackward").forward_op_id), (3, Some(1)));
    }
}

#[test]
fn what_only_flows_linked_stays_linked() {
    let flow = |category: &str, phase: &str, time: i64| span(category, "", time..time).with("ph", phase).with("id", 1);
    let on_device = |event: Event| event.with("pid", 9).with("tid", 2);
    let events = [
        op("twice", 0..4),
        op("twice", 1..3),
        op("forward", 10..20),
        op("backward", 30..40),
        flow("fwdbwd", "s", 10),
        flow("fwdbwd", "f", 30),
        on_device(span("kernel", "matmul", 50..60)),
        flow("async_npu", "s", 12),
        on_device(flow("async_npu", "f", 50)),
    ];
    let tables = assert_round_trip(&trace(json!({}), &events), "forward", "flows");
    assert_eq!((tables.op("backward").forward_op_id, tables.rows::<KernelRow>()[0].op_id), (Some(1), Some(1)));
}

#[test]
fn the_header_the_clock_and_the_problems_of_reading_come_back() {
    const LATE: i64 = 100_000_000;
    let header = json!({
        "baseTimeNanoseconds": 1_700_000_000_000_000_000_i64, "Framework": "pytorch-lightning",
        "deviceProperties": [{"id": 0, "name": "NVIDIA H100", "numSms": 132}],
        "distributedInfo": "{\"rank\": 1, \"world_size\": 2}",
    });
    let events = [
        annotation("[pl][module]torch.nn.Linear: head", LATE..LATE + 90),
        op("work", LATE + 5..LATE + 50),
        op("open", LATE + 60..LATE + 60).with("ph", "B"),
        op("negative", LATE + 55..LATE + 55).with("dur", -4),
        launch(1, LATE + 10..LATE + 20),
        kernel("unclocked", 1, 0..7),
        span("odd", "untimed", 0..5000).with("ts", Value::Null),
        span("Trace", "PyTorch Profiler (0)", LATE - 10..LATE + 100),
    ];
    let mut json = trace(header, &events);
    json.splice(json.len() - 2..json.len() - 2, *b",");
    let tables = assert_round_trip(&json, "work", "faults");
    let problems = ["stray_comma", "negative_duration", "unfinished_ops", "zero_timestamp", "unknown_category"];
    assert_eq!((&tables.problems()[..5], &*tables.row.status), (&problems[..], "repaired"));
}

#[test]
fn every_kind_of_problem_that_a_reader_declares_comes_back() {
    let declaration = regex::Regex::new(r#"ProblemKind::\w+\(\s*"(\w+)""#).unwrap();
    let files = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/formats"));
    let source: String = files.into_iter().filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok()).collect();
    let mut names: Vec<&str> = declaration.captures_iter(&source).map(|found| found.extract::<1>().1[0]).collect();
    assert!(names.len() > 20);
    names.retain(|name| crate::formats::reading_problem(name).is_none());
    assert!(names.is_empty(), "add {names:?} to their reader's PROBLEMS, or `reanalyse` drops them");
}

#[test]
fn a_marker_that_the_lake_has_forgotten_must_be_given() {
    let tables = convert_bytes(&trace(json!({}), &[annotation("epoch", 0..9)]), &marker("epoch"));
    assert!(matches!(refusal(&tables, AS_IT_WAS), Unfit::UnknownMarker));
    assert_same(&again(&tables, Call { marker: Some("epoch"), ..AS_IT_WAS }).unwrap(), &tables, "given");
}

#[test]
fn a_trace_past_the_budget_is_refused() {
    struct Small;
    impl Budget for Small {
        fn need(&self, bytes: u64) -> Result<(), OverBudget> {
            if bytes > 1 << 20 { Err(OverBudget("too much".into())) } else { Ok(()) }
        }
    }
    let outcome = again(&convert(&[op("work", 0..9)]), Call { budget: &Small, ..AS_IT_WAS });
    assert!(outcome.err().unwrap().is::<OverBudget>());
}

/// A regex for the name of an op that marks no step.
fn other_op(tables: &TraceTables) -> String {
    let is_plain = |op: &OpRow| &*op.kind == "operator" && op.depth > 0 || op.external_id.is_some();
    format!("^{}$", regex::escape(&tables.rows::<OpRow>().into_iter().find(is_plain).unwrap().name))
}

#[test]
fn stated_steps_stay_and_are_replaced_only_by_force() {
    for path in [
        "jax/example-host.xplane.pb",
        "tensorflow/example-host.xplane.pb",
        "tensorflow-session/step2.run_metadata.pb",
        "synthetic-oneflow/step0.step_stats.pb",
    ] {
        let plain = convert_bytes(&data(path), &marker(""));
        assert_same(&again(&plain, AS_IT_WAS).unwrap(), &plain, path);
        let unmatched = again(&plain, Call { marker: Some("fits nothing"), ..AS_IT_WAS }).unwrap();
        assert_same(&unmatched, &convert_bytes(&data(path), &marker("fits nothing")), path);
        assert_eq!(unmatched.rows::<StepRow>(), plain.rows::<StepRow>(), "{path}");
        assert_same(
            &again(&unmatched, Call { earlier: "fits nothing", marker: Some(""), ..AS_IT_WAS }).unwrap(),
            &plain,
            path,
        );

        let pattern = &*other_op(&plain);
        let marked = convert_bytes(&data(path), &marker(pattern));
        assert!(matches!(refusal(&plain, Call { marker: Some(pattern), ..AS_IT_WAS }), Unfit::WouldLoseSteps));
        assert_same(&again(&plain, Call { marker: Some(pattern), force: true, ..AS_IT_WAS }).unwrap(), &marked, path);
        assert_same(&again(&marked, Call { earlier: pattern, ..AS_IT_WAS }).unwrap(), &marked, path);
        let back = Call { earlier: pattern, marker: Some(""), force: true, ..AS_IT_WAS };
        assert!(matches!(refusal(&marked, back), Unfit::StepsGone));
    }
}

#[test]
fn a_marker_for_the_stated_marks_can_be_taken_back() {
    let bytes = data("jax/example-host.xplane.pb");
    let plain = convert_bytes(&bytes, &marker(""));
    let name = plain.rows::<OpRow>().into_iter().find(|op| &*op.kind == "step").unwrap().name;
    let marked = again(&plain, Call { marker: Some(&format!("^{name}$")), ..AS_IT_WAS }).unwrap();
    assert_same(&marked, &convert_bytes(&bytes, &marker(&format!("^{name}$"))), "marked");
    let back = again(&marked, Call { earlier: &format!("^{name}$"), marker: Some(""), ..AS_IT_WAS }).unwrap();
    assert_same(&back, &plain, "back");
}

#[test]
fn an_xspace_without_steps_takes_a_marker_and_gives_it_up() {
    let event = |id, start: i64| proto().int(1, id).int(2, start * 1_000_000).int(3, 5_000_000);
    let name = |id, name: &str| proto().int(1, id).put(2, proto().int(1, id).put(2, name));
    let line = proto().int(1, 1).all(4, [event(1, 0), event(2, 10), event(1, 20)]);
    let plane = proto().put(2, "/host:CPU").put(3, line).all(4, [name(1, "train"), name(2, "log")]);
    let tables = assert_round_trip(proto().put(1, plane).as_ref(), "train", "xspace");
    assert_eq!(tables.problems(), ["no_step_marks"]);
}

#[test]
fn what_was_cut_or_excused_in_a_trace_that_misleads_is_so_again() {
    let call = |name: &str, correlation, time| launch(correlation, time).with("name", name);
    let events = [
        span("Trace", "PyTorch Profiler (0)", 0..9000).with("pid", "Spans"),
        step(0, 0..5000),
        annotation("round", 1..4000),
        call("cudaFree", 1, 10..3000),
        span("overhead", "Buffer Flush", 3000..3100).with("pid", -1),
        launch(2, 3200..3210),
        kernel("too long", 2, 3220..80_000),
        launch(3, 3300..3310),
        kernel("next", 3, 3320..3400),
        op("aten::item", 4900..9000),
        op("aten::item", 4910..9000),
        step(1, 5000..8990),
        op("aten::mm", 5000..5100),
        launch(4, 5010..5020),
        call("cudaStreamBeginCapture", 5, 6000..6010),
        launch(6, 6020..6030),
        call("cudaStreamEndCapture", 7, 6040..6050),
        step(2, 8990..9000),
    ];
    let problems = assert_round_trip(&trace(json!({}), &events), "^round$", "misleading").problems();
    let kinds = [
        "unfinished_op_stretched",
        "impossible_duration",
        "graph_recording",
        "launch_without_work",
        "trailing_step",
        "incomplete_steps",
        "profiler_overhead",
        "startup_calls",
    ];
    assert_eq!(problems, kinds);
}
