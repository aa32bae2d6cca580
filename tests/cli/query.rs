//! Tests `tracemill query`, and how runs and traces are chosen.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{convert, rows, stderr, stdout, tracemill};

pub const AWKWARD_NAME: &str = "=cmd|' /C calc'!A0 \u{1b}[2J `x`";

/// One step that one op fills.
pub fn write_trace(path: &Path, op: &str, micros: i64) {
    let span =
        |category, name| json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": 0, "dur": micros});
    let trace = json!({"traceEvents": [span("user_annotation", "ProfilerStep#1"), span("cpu_op", op)]});
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, trace.to_string()).unwrap();
}

/// Three runs, in a lake whose path looks like a pattern.
fn small_lake(flags: &[&str]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let (traces, lake) = (folder.path().join("traces"), folder.path().join("la[k]e *?/job=1%20"));
    write_trace(&traces.join("team/a/rank0.json"), "aten::mm", 100);
    write_trace(&traces.join("team/b/rank0.json"), "aten::add", 200);
    write_trace(&traces.join("it's/rank0.json"), AWKWARD_NAME, 300);
    convert(&traces, &lake).args(flags).assert().success();
    (folder, lake)
}

fn query(lake: &Path, arguments: &[&str]) -> Command {
    let mut command = tracemill();
    command.arg("query").arg(lake).args(arguments);
    command
}

pub fn answer(lake: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&stdout(query(lake, arguments).args(["--format", "json"]).assert().success())).unwrap()
}

const OP_NAMES: &str = "SELECT name FROM ops WHERE kind = 'operator' ORDER BY duration_ns";

#[test]
fn sql_comes_inline_from_a_file_or_from_stdin() {
    let (folder, lake) = small_lake(&[]);
    let sql = "-- A comment.\nSELECT count(*) AS n, sum(duration_ns) AS ns FROM Steps;";
    let expected = "n,ns\n3,600000\n";
    let file = folder.path().join("mine.sql");
    fs::write(&file, sql).unwrap();
    query(&lake, &[sql, "--format", "csv"]).assert().success().stdout(expected);
    query(&lake, &[file.to_str().unwrap(), "--format", "csv"]).assert().success().stdout(expected);
    query(&lake, &["-", "--format", "csv"]).write_stdin(sql).assert().success().stdout(expected);
}

#[test]
fn a_parameter_is_a_value_and_never_sql() {
    let (_folder, lake) = small_lake(&[]);
    assert_eq!(answer(&lake, &["step_history", "--param", "job=it's"])[0]["step_ns"], 300_000);
    let run = query(&lake, &["step_history", "--param", "job=x' OR '1'='1"]).assert().success().stdout("");
    assert!(stderr(run).contains("No trace belongs to the job"));

    let own = "-- param least BIGINT = 150000\nSELECT run FROM steps CROSS JOIN params WHERE duration_ns > least ORDER BY run";
    assert_eq!(answer(&lake, &[own]), json!([{"run": "it's"}, {"run": "team/b"}]));
    assert_eq!(answer(&lake, &[own, "-p", "least=250000"]), json!([{"run": "it's"}]));
    assert_eq!(answer(&lake, &["SELECT code FROM params", "-p", "code=007"]), json!([{"code": "007"}]));
}

#[test]
fn a_wrong_call_says_what_would_be_right() {
    let (_folder, lake) = small_lake(&[]);
    for (arguments, hint) in [
        (&["top_kernel"][..], "top_kernels"),
        (&["top_ops", "-p", "tops=3"], "job, since, top"),
        (&["top_ops", "-p", "top=many"], "whole number"),
        (&["top_ops", "--run", "tea"], "team/a"),
        (&["top_ops", "--trace", "team"], "several ids"),
        (&["SELECT * FROM kernel"], "kernel_stats"),
        (&["SELECT nothing FROM steps"], "nothing"),
        (&["SELECT run, max(step) FROM steps"], "`run` must be in GROUP BY"),
        (&["SELECT mad(step) FROM steps"], "--engine duckdb"),
        (&["SELECT job, mad(step) FROM steps GROUP BY job"], "does not run `mad`"),
        (&["missing.sql"], "cannot read missing.sql"),
        (&["--fail-if-rows"], "then a query"),
    ] {
        let message = stderr(query(&lake, arguments).assert().code(2).stdout(""));
        assert!(message.contains(hint), "{arguments:?}: {message}");
    }
}

#[test]
fn only_the_files_that_are_asked_for_are_opened() {
    let (_folder, lake) = small_lake(&[]);
    let traces = rows(&lake, "traces");
    let id = |run: &str| traces.iter().find(|trace| trace["run"] == run).unwrap()["trace_id"].as_str().unwrap();
    let damaged = format!("{}.parquet", id("it's"));
    fs::write(lake.join("ops").join(&damaged), "not Parquet at all").unwrap();

    assert_eq!(answer(&lake, &[OP_NAMES, "--run", "team"]), json!([{"name": "aten::mm"}, {"name": "aten::add"}]));
    assert_eq!(answer(&lake, &[OP_NAMES, "--trace", id("team/b")]), json!([{"name": "aten::add"}]));
    assert_eq!(answer(&lake, &["SELECT run FROM steps", "--run", "team/a"]), json!([{"run": "team/a"}]));
    assert!(stderr(query(&lake, &[OP_NAMES]).assert().code(2)).contains(&damaged));
}

#[test]
fn text_from_a_trace_stays_text() {
    let (_folder, lake) = small_lake(&[]);
    let only = [OP_NAMES, "--run", "it's"];
    assert_eq!(answer(&lake, &only)[0]["name"], AWKWARD_NAME);
    query(&lake, &only).args(["--format", "csv"]).assert().stdout(format!("name\n'{AWKWARD_NAME}\n"));
    assert!(stdout(query(&lake, &only).assert()).contains("\\u{1b}[2J"));
    let table = "| name |\n| --- |\n| `` =cmd\\|' /C calc'!A0 \\u{1b}[2J `x` `` |\n";
    query(&lake, &only).args(["--format", "markdown"]).assert().stdout(table);
}

#[test]
fn an_empty_answer_says_why() {
    let (_folder, lake) = small_lake(&["--tables", "summary"]);
    for (name, reason) in [
        ("regressions", "No job has a history yet"),
        ("peak_memory", "profile_memory=True"),
        ("SELECT * FROM ops", "--tables all"),
        ("SELECT * FROM labels", "--label"),
        ("SELECT name FROM op_shape_stats WHERE input_shapes LIKE '%8%'", "record_shapes=True"),
        ("SELECT * FROM steps WHERE step < 0", "No row meets"),
    ] {
        let message = stderr(query(&lake, &[name, "--fail-if-rows"]).assert().success().stdout(""));
        assert!(message.contains(reason), "{name}: {message}");
    }
}

#[test]
fn every_listed_query_runs_where_most_tables_are_empty() {
    let (_folder, lake) = small_lake(&[]);
    let listed = answer(&lake, &[]);
    assert!(listed.as_array().unwrap().len() >= 12);
    for name in listed.as_array().unwrap().iter().map(|query| query["name"].as_str().unwrap()) {
        let output = query(&lake, &[name]).assert().success().get_output().clone();
        assert_ne!(output.stdout.is_empty(), output.stderr.is_empty(), "{name} gives rows or a reason");
    }
}

#[test]
fn a_file_takes_its_format_from_its_suffix() {
    let (folder, lake) = small_lake(&[]);
    fs::create_dir(folder.path().join("answer")).unwrap();
    let sql = "SELECT run, rank, 0.5 AS half, complete FROM steps WHERE run = 'team/a'";
    query(&lake, &[sql, "--fail-if-rows", "-o"])
        .arg(folder.path().join("answer/a.parquet"))
        .assert()
        .code(3)
        .stdout("");
    assert_eq!(rows(folder.path(), "answer"), [json!({"run": "team/a", "rank": 0, "half": 0.5, "complete": true})]);
}

#[test]
fn a_users_sql_reads_the_views_unless_it_names_a_part_after_one() {
    let (_folder, lake) = small_lake(&[]);
    let steps = "SELECT job, step_ns FROM newest_steps";
    assert_eq!(answer(&lake, &[steps, "-p", "job=team/b"]), json!([{"job": "team/b", "step_ns": 200_000.0}]));
    let own =
        "WITH job_captures AS (SELECT 7 AS mine) SELECT DISTINCT mine FROM job_captures CROSS JOIN comparable_captures";
    assert_eq!(answer(&lake, &[own]), json!([{"mine": 7}]));
    let hiding = "WITH steps AS (SELECT count(*) AS n FROM steps) SELECT * FROM steps";
    assert_eq!(answer(&lake, &[hiding]), json!([{"n": 3}]));
    assert_eq!(answer(&lake, &["SELECT ', steps AS (' AS text FROM steps LIMIT 1"]), json!([{"text": ", steps AS ("}]));
}

#[test]
fn stepwise_changes_no_row() {
    let (_folder, lake) = small_lake(&[]);
    for sql in [
        "WITH long AS (\n    SELECT run FROM steps WHERE duration_ns > 250000\n)\nSELECT count(*) AS n FROM long",
        "WITH a AS (\nSELECT min(\nstep\n)\nAS x FROM steps\n), b (n) AS (SELECT x FROM a) select n from b;",
        "WITH a AS (SELECT - -step AS n FROM steps) SELECT DISTINCT n FROM a",
    ] {
        assert_eq!(answer(&lake, &[&format!("-- stepwise\n{sql}")]), json!([{"n": 1}]), "{sql}");
    }
    let empty = "-- empty without few: Nothing.\nWITH few AS (SELECT run FROM steps WHERE step < 0) SELECT * FROM few";
    assert!(stderr(query(&lake, &[empty]).assert().success()).contains("Nothing."));
}

#[test]
fn every_command_takes_a_run_before_a_folder_of_that_name() {
    let folder = TempDir::new().unwrap();
    let (traces, lake) = (folder.path().join("traces"), folder.path().join("lake"));
    for (micros, run) in (100..).zip(["a", "a/x", "b/x", "b/y", "bb/x"]) {
        write_trace(&traces.join(run).join("rank0.json"), "aten::mm", micros);
    }
    convert(&traces, &lake).assert().success();
    let parsed = |command: &mut Command| serde_json::from_str::<Value>(&stdout(command.assert().success())).unwrap();
    let on_lake = |name: &str, arguments: &[&str]| {
        let mut command = tracemill();
        command.arg(name).arg(&lake).args(arguments);
        command
    };
    let runs = |rows: &Value| {
        let mut runs: Vec<_> = rows.as_array().unwrap().iter().map(|row| row["run"].to_string()).collect();
        runs.sort();
        runs.join(" ").replace('"', "")
    };
    for (name, expected) in [("a", "a"), ("a/", "a"), ("b", "b/x b/y"), ("bb", "bb/x")] {
        assert_eq!(runs(&answer(&lake, &["SELECT run FROM traces", "--run", name])), expected);
        assert_eq!(runs(&parsed(&mut on_lake("remove", &["--run", name, "--dry-run", "--json"]))["traces"]), expected);
        let summary = parsed(&mut on_lake("summary", &["--run", name, "--format", "json"]));
        assert_eq!(runs(summary.get("step_breakdown").unwrap_or(&json!([summary]))), expected);
    }
    assert_eq!(parsed(&mut on_lake("view", &["workers", "run=bb", "view=Overview"])), json!(["rank0"]));
    assert!(stderr(on_lake("view", &["views", "run=b"]).assert().code(2)).contains("b/x, b/y"));

    let id = answer(&lake, &["SELECT trace_id FROM traces", "--run", "a"])[0]["trace_id"].as_str().unwrap().to_owned();
    let start = &id[..id.len() - 1];
    on_lake("export", &[start]).assert().success();
    for refused in [["--trace", start], ["--run", ""], ["--run", "/"], ["--run", "b/z"]] {
        assert!(stderr(on_lake("remove", &refused).assert().code(2)).contains("holds no"), "{refused:?}");
    }
    on_lake("remove", &["--run", "a", "--run", "b"]).assert().success();
    assert_eq!(runs(&rows(&lake, "traces").into()), "a/x bb/x");
}
