//! Checks that ranks are grouped into captures, also when they arrive apart, and that the indexes list every view.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use tracegen::{FileNames, Spec};

use crate::site::{DAY_NS, Site, json_of, night};

/// Checks that each capture is one night, and returns their sizes by night.
fn capture_sizes(site: &Site) -> Vec<usize> {
    let mut nights: BTreeMap<i64, Vec<_>> = BTreeMap::new();
    for row in site.rows("traces") {
        nights.entry(row["started_at"].as_i64().unwrap() / (DAY_NS / 1000)).or_default().push(row);
    }
    let size = |traces: Vec<serde_json::Value>| {
        let first = traces.iter().min_by_key(|row| row["rank"].as_i64()).unwrap();
        assert!(traces.iter().all(|row| row["capture_id"] == first["trace_id"]));
        traces.len()
    };
    nights.into_values().map(size).collect()
}

/// Night 3 lacks rank 0, and night 7 lacks rank 5.
fn write_night(site: &Site, number: i64, names: FileNames) {
    let files = Spec { ranks: 8, names, ..night(number) }.write_capture(site.path("in")).unwrap();
    if let Some(&(_, rank)) = [(3, 0), (7, 5)].iter().find(|&&(lossy, _)| lossy == number) {
        fs::remove_file(&files[rank]).unwrap();
    }
}

fn thirty_sizes() -> Vec<usize> {
    (0..30).map(|number| if number == 3 || number == 7 { 7 } else { 8 }).collect()
}

#[test]
fn thirty_nights_with_default_names_are_thirty_captures() {
    let site = Site::new();
    (0..30).for_each(|number| write_night(&site, number, FileNames::PyTorch));
    site.convert("--tables summary --views none");
    assert_eq!(capture_sizes(&site), thirty_sizes());
}

#[test]
fn thirty_nights_with_fixed_names_are_thirty_captures() {
    let site = Site::new();
    for number in 0..30 {
        write_night(&site, number, FileNames::Fixed);
        site.convert(if number % 10 == 9 {
            "--tables summary --views none"
        } else {
            "--tables summary --views none --no-publish"
        });
    }
    assert_eq!(capture_sizes(&site), thirty_sizes());
    let spans: BTreeSet<_> = site.cells("traces", &["worker", "span"]).into_iter().collect();
    assert!(spans.len() == 238 && spans.contains("rank1 30") && !spans.contains("rank0 30"));
}

#[test]
fn ranks_that_arrive_later_join_their_capture() {
    let site = Site::new();
    let files = Spec { ranks: 3, steps: 2, ..night(0) }.write_capture(site.path("pending")).unwrap();
    fs::create_dir(site.path("in")).unwrap();
    for rank in [1, 2, 0] {
        fs::rename(&files[rank], site.path("in").join(files[rank].file_name().unwrap())).unwrap();
        site.convert("");
        site.assert_as_if_converted_at_once();
    }
    assert_eq!(capture_sizes(&site), [3]);
    assert_eq!(site.cells("collectives", &["capture_id"])[0], site.cells("traces", &["capture_id"])[0]);
}

#[test]
fn removing_a_rank_redoes_its_capture() {
    let site = Site::new();
    let files = Spec { ranks: 3, steps: 2, ..night(0) }.write_capture(site.path("in")).unwrap();
    site.convert("");
    let ids = site.cells("traces", &["trace_id"]);
    for rank in [2, 0] {
        site.run(&format!("remove lake --trace {}", ids[rank]), 0);
        fs::remove_file(&files[rank]).unwrap();
        site.assert_as_if_converted_at_once();
    }
}

#[test]
fn the_indexes_lead_to_every_view_file() {
    let site = Site::new();
    for run in ["in/a", "in/b c"] {
        Spec { ranks: 2, steps: 2, ..night(0) }.write_capture(site.path(run)).unwrap();
    }
    site.convert("");
    let list = |value: &serde_json::Value| value.as_array().unwrap().clone();
    let mut reached = BTreeSet::from(["index.json".to_owned()]);
    for run in list(&site.read_json("lake/views/index.json")["runs"]) {
        let path = run["index"].as_str().unwrap();
        let index = site.read_json(format!("lake/views/{path}"));
        assert_eq!((&index["name"], list(&index["captures"]).len()), (&run["name"], 1));
        reached.insert(path.to_owned());
        let spans = list(&index["workers"]).into_iter().flat_map(|worker| list(&worker["spans"]));
        for owner in spans.chain(list(&index["captures"])) {
            let folder = owner["folder"].as_str().unwrap();
            reached
                .extend(list(&owner["views"]).iter().map(|name| format!("{folder}/{}.json", name.as_str().unwrap())));
        }
    }
    assert_eq!(reached.iter().filter(|path| path.ends_with("/overview.json")).count(), 4);
    assert_eq!(reached, site.files("lake/views").into_keys().collect());
}

/// Publishes what `in` gives, and returns how many rounds that took.
fn rounds(site: &Site, flags: &str) -> u64 {
    site.convert("--no-publish");
    site.run(&format!("publish lake {flags}"), 0);
    site.read_json("lake/tracemill.json")["generation"].as_u64().unwrap()
}

#[test]
fn a_capture_is_published_in_one_round_however_large() {
    let site = Site::new();
    Spec { ranks: 300, ..night(0) }.write_capture(site.path("in")).unwrap();
    // The rows outweigh a round's share of this, so most are read from their stagings again.
    assert_eq!(rounds(&site, "--memory 32M"), 1);
    assert_eq!(capture_sizes(&site), [300]);
    site.assert_as_if_converted_at_once();
}

#[test]
fn workers_of_one_run_that_are_no_capture_fill_several_rounds() {
    let site = Site::new();
    for number in 0..300 {
        site.write(format!("in/host_{number}.pt.trace.json"), json_of(&night(number)));
    }
    assert!(rounds(&site, "--memory 32M") > 2);
}
