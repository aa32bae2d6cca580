//! Tests the analyses and their flags, from the command line to the lake.

use std::fs;

use crate::site::Site;
use crate::support::{convert, project, rows, stderr, stdout};

#[test]
fn the_recorded_job_with_a_sleeping_rank_names_it() {
    let lake = tempfile::tempdir().unwrap();
    convert(&project("data/ddp-gloo"), lake.path()).assert().success();
    let stragglers = rows(lake.path(), "rank_stats").into_iter().filter(|row| row["is_straggler"] == true);
    assert_eq!(stragglers.map(|row| row["rank"].clone()).collect::<Vec<_>>(), [1]);
    assert!(rows(lake.path(), "findings").iter().any(|row| row["rule"] == "straggler" && row["rank"] == 1));
    assert!(rows(lake.path(), "critical_path").iter().any(|row| row["name"] == "gloo:all_reduce" && row["rank"] == 0));
}

#[test]
fn a_file_of_device_peaks_moves_the_roofline() {
    let scratch = tempfile::tempdir().unwrap();
    let [traces, peaks] = ["traces", "peaks.txt"].map(|name| scratch.path().join(name));
    tracegen::Spec::tiny().write_capture(&traces).unwrap();
    let run = |lake: &str, line: &str| {
        fs::write(&peaks, line).unwrap();
        convert(&traces, &scratch.path().join(lake)).arg("--device-peaks").arg(&peaks).assert()
    };
    let roofline = |lake: &str, line: &str| -> i64 {
        run(lake, line).success();
        rows(&scratch.path().join(lake), "op_shape_stats").iter().filter_map(|row| row["roofline_ns"].as_i64()).sum()
    };
    let shipped = roofline("shipped", "");
    assert!(shipped > 0 && roofline("slower", "335 6.7 6.7 49 98 98 197 197 H100") > 9 * shipped);
    assert!(stderr(run("refused", "fast H100").code(2)).contains("--device-peaks: line 1"));
}

#[test]
fn a_file_of_rules_changes_what_a_name_means() {
    let scratch = tempfile::tempdir().unwrap();
    let [traces, lake, rules] = ["traces", "lake", "rules.txt"].map(|name| scratch.path().join(name));
    tracegen::Spec::tiny().write_capture(&traces).unwrap();
    let run = |text: &str| {
        fs::write(&rules, text).unwrap();
        convert(&traces, &lake).arg("--force").arg("--rules").arg(&rules).assert()
    };
    let loaders = || rows(&lake, "op_stats").iter().filter(|row| row["kind"] == "dataloader").count();
    convert(&traces, &lake).assert().success();
    assert_eq!(loaders(), 1);
    run("[op_kinds]\nannotation DataLoader").success();
    assert_eq!(loaders(), 0);
    assert!(stderr(run("[op_kinds]\nloader Data").code(2)).contains("--rules: line 2: a rule is `dataloader`, "));
}

#[test]
fn rules_that_a_lake_was_written_without_get_a_warning() {
    let site = Site::new();
    for run in ["in/a", "in/b"] {
        tracegen::Spec::tiny().write_capture(site.path(run)).unwrap();
    }
    site.write("rules.txt", "[op_kinds]\nannotation DataLoader");
    site.convert("");
    let warns =
        |line| stderr(site.command(&format!("{line} --rules rules.txt")).assert().success()).contains("do not apply");
    let lines = ["convert in -o lake", "summary lake --run a", "whatif lake --run a", "diff --lake lake a a"];
    assert_eq!(lines.map(warns), [true; 4]);
    site.command("reanalyse lake --run a --rules rules.txt").assert().success();
    assert_eq!(lines.map(warns), [true, false, false, false]);
    site.command("reanalyse lake --run b --rules rules.txt").assert().success();
    assert!(!warns(lines[0]));
    site.write("rules.txt", "[bad");
    site.command("summary lake --rules rules.txt").assert().code(2);
}

#[test]
fn every_command_tells_of_a_step_marker_that_matches_nothing() {
    let site = Site::new();
    tracegen::Spec::tiny().write_capture(site.path("in")).unwrap();
    for line in ["summary in", "whatif in", "diff in in"] {
        let tells = |marker| {
            let command = format!("{line} --format json --step-marker {marker}");
            stdout(site.command(&command).assert().success()).contains("matches no op")
        };
        assert_eq!(["Profiler", "Porfiler"].map(tells), [false, true], "{line}");
    }
}

#[test]
fn a_file_of_rules_can_be_utf16() {
    let scratch = tempfile::tempdir().unwrap();
    let [traces, lake, rules] = ["traces", "lake", "rules.txt"].map(|name| scratch.path().join(name));
    tracegen::Spec::tiny().write_capture(&traces).unwrap();
    let text = "\u{feff}[op_kinds]\r\noptimizer DataLoader\r\n";
    fs::write(&rules, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()).unwrap();
    convert(&traces, &lake).arg("--rules").arg(&rules).assert().success();
    let ops = rows(&lake, "op_stats");
    let loader = ops.iter().find(|row| row["name"].as_str().unwrap().contains("DataLoader")).unwrap();
    assert_eq!(loader["kind"], "optimizer");
}
