//! Tests the query `regressions` on generated histories.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::query::answer;
use crate::support::{convert, tracemill};

fn lake_of(folder: &Path) -> PathBuf {
    let lake = folder.join("lake");
    convert(&folder.join("traces"), &lake).args(["--tables", "summary", "--views", "none"]).assert().success();
    lake
}

/// `benches/regressions.py` does the same with 200 jobs.
#[test]
fn slowed_jobs_are_flagged_with_their_op_and_the_others_are_not() {
    let folder = TempDir::new().unwrap();
    let mut fleet = tracegen::Fleet { jobs: 10, nights: 30, slowed_jobs: 5, ..Default::default() };
    fleet.spec.memory = false;
    let truths = fleet.write(folder.path().join("traces")).unwrap();
    let lake = lake_of(folder.path());

    let flagged = answer(&lake, &["regressions"]);
    let mut found = 0;
    for row in flagged.as_array().unwrap() {
        let truth = truths.iter().find(|truth| row["job"] == truth.job).unwrap();
        let slowdown = truth.slowdown.as_ref().unwrap_or_else(|| panic!("a steady job is flagged: {row}"));
        assert_eq!(row["op_name"], *slowdown.op, "{row}");
        assert!(row["kernel_name"].is_string() && row["history"] == 29, "{row}");
        found += 1;
    }
    assert!(found >= 4, "{flagged}");
    tracemill().arg("query").arg(&lake).args(["regressions", "--fail-if-rows"]).assert().code(3);
    let none = tracemill().arg("query").arg(&lake).args(["regressions", "--param", "since=2200-01-01"]).assert();
    assert!(crate::support::stderr(none.success()).contains("has a capture since then"));
}

/// One night of a job: a step of so many microseconds, which one op fills.
fn write_night(traces: &Path, job: &str, night: usize, micros: i64, world_size: i64) -> PathBuf {
    let span =
        |category, name| json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": 0, "dur": micros});
    let trace = json!({
        "baseTimeNanoseconds": (1_767_225_600 + 86_400 * night as i64) * 1_000_000_000,
        "distributedInfo": {"rank": 0, "world_size": world_size},
        "traceEvents": [span("user_annotation", "ProfilerStep#1"), span("cpu_op", "aten::mm"), span("other", "last")],
    });
    let path = traces.join(format!("{job}/2026-{:02}-{:02}/rank0.json", 1 + night / 28, 1 + night % 28));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, trace.to_string()).unwrap();
    path
}

#[test]
fn a_job_is_judged_against_whole_comparable_recent_captures() {
    let folder = TempDir::new().unwrap();
    let traces = folder.path().join("traces");
    let history = |job: &str, steps: &[i64]| -> Vec<PathBuf> {
        steps.iter().enumerate().map(|(night, &micros)| write_night(&traces, job, night, micros, 1)).collect()
    };
    let cut = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        fs::write(path, &text[..text.len() - 20]).unwrap();
    };
    history("slower", &[1000, 1001, 999, 5000, 1000, 1021]);
    history("recent", &[&[2000; 35][..], &[1000; 30], &[1500]].concat());
    history("within-two-percent", &[1000, 1000, 1000, 1000, 1000, 1019]);
    history("noisy", &[1000, 1100, 900, 1050, 950, 1200]);
    history("faster", &[1000, 1000, 1000, 1000, 1000, 500]);
    history("young", &[1000, 1000, 1000, 1000, 2000]);
    history("rescaled", &[1000; 6]);
    write_night(&traces, "rescaled", 6, 2000, 2);
    cut(&history("cut-tonight", &[1000, 1000, 1000, 1000, 1000, 2000])[5]);
    cut(&history("cut-earlier", &[1000, 1000, 1000, 1000, 1000, 2000])[2]);
    let lake = lake_of(folder.path());

    let flagged = answer(&lake, &["regressions"]);
    let facts = |row: &Value| json!([row["job"], row["history"], row["median_ns"], row["op_change_ns"]]);
    let flagged: Vec<_> = flagged.as_array().unwrap().iter().map(facts).collect();
    assert_eq!(flagged, [json!(["recent", 30, 1_000_000, 500_000]), json!(["slower", 5, 1_000_000, 21_000])]);
    assert_eq!(answer(&lake, &["regressions", "-p", "job=young", "-p", "min_history=4"])[0]["change"], 1.0);
}
