use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::query::{AWKWARD_NAME, write_trace};
use crate::support::{convert, project, stderr, stdout, tracemill};

fn summary(input: &Path, flags: &[&str]) -> String {
    stdout(tracemill().arg("summary").arg(input).args(flags).assert().success())
}

#[track_caller]
fn assert_in_order(text: &str, pieces: &[&str]) {
    let mut rest = text;
    for piece in pieces {
        rest = &rest[rest.find(piece).unwrap_or_else(|| panic!("no `{piece}` in its place:\n{text}"))..];
    }
}

#[test]
fn a_trace_leads_with_its_findings() {
    let text = summary(&project("data/synthetic-gpu/rank0.pt.trace.json.gz"), &[]);
    let pieces =
        ["rank 0 of 2", "Findings", "DataLoader", "Where the step goes", "Device idle", "Top ops", "Top kernels"];
    assert_in_order(&text, &pieces);
    assert!(text.lines().count() <= 60 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
}

#[test]
fn a_folder_of_ranks_names_its_straggler() {
    assert_in_order(&summary(&project("data/ddp-gloo"), &[]), &["2 of 2 ranks", "rank 1 is the straggler"]);
}

#[test]
fn other_frameworks_get_steps_and_ops_too() {
    for folder in ["data/jax", "data/tensorflow", "data/tensorflow-session"] {
        assert_in_order(&summary(&project(folder), &[]), &["Step ", "Where the step goes", "Top ops"]);
    }
}

#[test]
fn a_lake_gives_the_mornings_digest() {
    let folder = TempDir::new().unwrap();
    let (bad, lake) = (folder.path().join("bad/rank0.pt.trace.json"), folder.path().join("lake"));
    fs::create_dir(bad.parent().unwrap()).unwrap();
    fs::write(&bad, "<html>").unwrap();
    convert(&project("data"), &lake).args(["--tables", "summary", "--views", "none"]).assert().success();
    convert(&bad, &lake).assert().code(1);

    let pieces =
        ["Came in", "1 failed", "bad/rank0.pt.trace.json", "Regressed", "nightly", "aten::sort", "Largest waste"];
    assert_in_order(&summary(&lake, &[]), &pieces);
    assert_in_order(&summary(&lake, &["--run", "nightly/2026-12-25"]), &["Top ops", "aten::sort"]);
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let folder = TempDir::new().unwrap();
    write_trace(&folder.path().join("rank0.json"), AWKWARD_NAME, 100);
    assert!(summary(&folder.path().join("rank0.json"), &[]).contains("\\u{1b}[2J"));
}

#[test]
fn what_is_no_trace_is_refused_by_name() {
    assert!(stderr(tracemill().arg("summary").arg(project("Cargo.toml")).assert().code(2)).contains("Cargo.toml"));
    tracemill().arg("summary").arg(project("queries")).assert().code(2);
}
