//! Opens lakes of every released format. A fixture is never made again: it stands for the lakes that users have.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::serve::Server;
use crate::support::{convert, project, rows, stdout, tracemill};

/// Each holds two synthetic ranks with two steps, and a file that is no trace.
const FIXTURES: [&str; 2] = ["tests/fixtures/format-1", "tests/fixtures/format-2"];

fn copy_of(fixture: &str) -> TempDir {
    let (source, copy) = (project(fixture), TempDir::new().unwrap());
    for entry in walkdir::WalkDir::new(&source).min_depth(1).into_iter().map(Result::unwrap) {
        let target = copy.path().join(entry.path().strip_prefix(&source).unwrap());
        if entry.file_type().is_dir() { fs::create_dir(target) } else { fs::copy(entry.path(), target).map(drop) }
            .unwrap();
    }
    copy
}

fn query(lake: &Path, query: &str) -> Vec<Value> {
    let answer = tracemill().arg("query").arg(lake).args([query, "--format", "json"]).assert().success();
    serde_json::from_str(&stdout(answer)).unwrap()
}

#[test]
fn every_format_is_queried_and_served() {
    FIXTURES.into_iter().for_each(is_queried_and_served);
}

#[test]
fn every_format_is_added_to_and_keeps_its_rows() {
    FIXTURES.into_iter().for_each(is_added_to_and_keeps_its_rows);
}

fn is_queried_and_served(fixture: &str) {
    let lake = copy_of(fixture);
    tracemill().arg("verify").arg(lake.path()).assert().success();
    assert_eq!(query(lake.path(), "SELECT step FROM steps").len(), 4);
    let kernels = rows(lake.path(), "kernels").len();
    assert!(kernels > 0);
    assert_eq!(query(lake.path(), "SELECT kernel_id FROM kernels").len(), kernels);
    assert!(!query(lake.path(), "top_kernels").is_empty());
    tracemill().arg("summary").arg(lake.path()).assert().success();

    let server = Server::start(lake.path(), &[]);
    assert_eq!(server.get("/").status, 200);
    for route in ["overview", "kernel/table", "tree", "memory_curve", "trace"] {
        assert_eq!(server.get(&format!("/{route}?run=synthetic&worker=rank0&span=default")).status, 200, "{route}");
    }
}

fn is_added_to_and_keeps_its_rows(fixture: &str) {
    let lake = copy_of(fixture);
    convert(&project("data/synthetic-gpu"), lake.path()).assert().success();
    assert_eq!(rows(lake.path(), "traces").len(), 5);
    for table in ["traces", "steps", "op_stats", "collectives", "ops"] {
        let (before, now) = (rows(&project(fixture), table), rows(lake.path(), table));
        assert!(!before.is_empty(), "{table}");
        for old in before {
            let is_kept = |row: &Value| old.as_object().unwrap().iter().all(|(column, value)| row[column] == *value);
            assert!(now.iter().any(is_kept), "{table}: {old}");
        }
    }
    tracemill().arg("verify").arg(lake.path()).assert().success();
}

#[test]
fn changed_columns_need_a_new_format_version() {
    let manifest =
        |lake: &Path| serde_json::from_slice::<Value>(&fs::read(lake.join("tracemill.json")).unwrap()).unwrap();
    let lake = TempDir::new().unwrap();
    convert(&project("data/synthetic-oneflow"), lake.path()).assert().success();
    let now = manifest(lake.path());
    let fixture = |version: u64| project(&format!("tests/fixtures/format-{version}"));
    let version = now["format_version"].as_u64().unwrap();
    assert!(now["schema"].is_string(), "{now}");
    // A format gets its fixture when its columns are final. Until then the one before it must have one.
    assert!((1..version).all(|earlier| fixture(earlier).exists()));
    if fixture(version).exists() {
        assert_eq!(now["schema"], manifest(&fixture(version))["schema"], "raise FORMAT_VERSION");
    }
}
