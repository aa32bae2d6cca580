//! Tests what a report's file holds. `tests/python/test_report.py` opens it in a browser.

use std::io::Read;
use std::path::Path;

use base64::Engine;
use regex::Regex;

use crate::site::Site;
use crate::support::{convert, project, rows, stderr, stdout, tracemill};

/// The addresses of the packed pages, and the text of all pages.
pub fn pages(report: &str) -> (Vec<String>, String) {
    let (mut addresses, mut text) =
        (Vec::new(), report[report.find("<main>").unwrap()..report.find("</main>").unwrap()].to_owned());
    for page in Regex::new(r#"data-page="([^"]*)">([^<]*)<"#).unwrap().captures_iter(report) {
        let packed = base64::engine::general_purpose::STANDARD.decode(&page[2]).unwrap();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut text).unwrap();
        addresses.push(page[1].to_owned());
    }
    (addresses, text)
}

fn report(lake: &Path, flags: &[&str]) -> assert_cmd::assert::Assert {
    tracemill().arg("report").arg(lake).args(["-o", "-"]).args(flags).assert()
}

fn count(addresses: &[String], kind: &str) -> usize {
    addresses.iter().filter(|address| address.starts_with(kind)).count()
}

#[test]
fn a_report_holds_what_was_chosen_and_what_fits() {
    let lake = tempfile::tempdir().unwrap();
    let lake = lake.path();
    convert(&project("data/nightly"), lake).args(["--run-prefix", "nightly"]).assert().success();
    let mut traces = rows(lake, "traces");
    traces.sort_by_key(|trace| trace["started_at"].as_i64());
    let text_of = |night: usize, column: &str| traces[night][column].as_str().unwrap();

    let whole = stdout(report(lake, &[]).success());
    let (addresses, _) = pages(&whole);
    assert_eq!(["trace=", "run=", "change=", "job="].map(|kind| count(&addresses, kind)), [10, 10, 9, 1]);
    assert!(!whole.contains("id=\"left-out\""));
    assert!(whole == stdout(report(lake, &[]).success()), "the same lake gives the same file");

    assert_eq!((count(&addresses, "timeline="), count(&addresses, "regression=") > 0), (10, true));

    // The timelines of the nights before come last.
    let most = whole.find(&format!("data-page=\"trace={}", text_of(1, "trace_id"))).unwrap()
        + (whole.len() - whole.find("<!-- The charts").unwrap());
    let small = stdout(report(lake, &["--max-mb", &(most as f64 / 1e6).to_string()]).success());
    let (kept, _) = pages(&small);
    assert!(small.len() <= most && small.contains(&format!("{} of 10 traces", 10 - count(&kept, "trace="))));
    let holds = |night| kept.contains(&format!("trace={}", text_of(night, "trace_id")));
    assert!(holds(9) && !holds(0), "the oldest go first");
    assert!(count(&kept, "timeline=") == 1 && small.contains("9 of 10 timelines"));

    for flags in [["--trace", text_of(3, "trace_id")], ["--run", text_of(3, "run")]] {
        let (_, text) = pages(&stdout(report(lake, &flags).success()));
        let named: Vec<_> = (0..10).filter(|&night| text.contains(text_of(night, "trace_id"))).collect();
        assert_eq!(named, [3], "{flags:?}");
    }

    let diff = stdout(report(lake, &["--diff", text_of(0, "run"), text_of(9, "run")]).success());
    assert!(diff.contains("The step got slower") && count(&pages(&diff).0, "trace=") == 2);

    assert!(stderr(report(lake, &["--run", "nothing"]).code(2)).contains("no run `nothing`"));
    assert!(stderr(report(lake, &["--max-mb", "0.1"]).code(2)).contains("raise --max-mb"));
}

#[test]
fn of_a_large_capture_a_report_holds_the_straggler_and_the_first_ranks() {
    let site = Site::new();
    let straggler = Some(tracegen::Straggler { rank: 4, delay: std::time::Duration::from_millis(5) });
    tracegen::Spec { ranks: 6, straggler, layers: 1, ..Default::default() }.write_capture(site.path("in")).unwrap();
    site.convert("");
    for (most, expected) in [("1", &[4][..]), ("3", &[0, 1, 4]), ("6", &[0, 1, 2, 3, 4, 5])] {
        let file = stdout(report(&site.path("lake"), &["--max-ranks", most]).success());
        let (addresses, mut held) = (pages(&file).0, site.rows("traces"));
        held.retain(|row| addresses.contains(&format!("trace={}", row["trace_id"].as_str().unwrap())));
        let mut ranks: Vec<_> = held.iter().map(|row| row["rank"].as_i64().unwrap()).collect();
        ranks.sort();
        assert_eq!(ranks, expected);
        assert_eq!(file.contains(&format!("{} of 6 traces", 6 - ranks.len())), ranks.len() < 6);
    }
}
