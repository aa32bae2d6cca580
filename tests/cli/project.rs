//! The repository's own rules.

use regex::Regex;

use crate::support::{project, stdout, tracemill};

#[test]
fn the_page_of_tables_is_current() {
    let generated = stdout(tracemill().args(["schema", "--markdown"]).assert().success());
    let is_current = std::fs::read_to_string(project("docs/tables.md")).unwrap() == generated;
    assert!(is_current, "run `cargo run -- schema --markdown > docs/tables.md`");
}

#[test]
fn imports_follow_the_pipeline() {
    const PIPELINE: &str = "cpu stopwatch schema units trace store formats link analysis tables views lake api batch query compare web cli";
    let place = |module: &str| PIPELINE.split(' ').position(|known| known == module);
    let import = Regex::new(r"crate::(\w+)").unwrap();
    for file in walkdir::WalkDir::new(project("src")).into_iter().map(Result::unwrap) {
        let path = file.path().strip_prefix(project("src")).unwrap().to_str().unwrap();
        let Some(own) = place(path.split(['/', '.']).next().unwrap()) else { continue };
        if path.ends_with(".rs") && !path.contains("test") {
            let text = std::fs::read_to_string(file.path()).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            for found in import.captures_iter(product) {
                assert!(place(&found[1]).is_some_and(|other| other <= own), "{path} imports {}", &found[1]);
            }
        }
    }
}

#[test]
fn links_between_pages_lead_somewhere() {
    let link = Regex::new(r"\]\(([^)#:]+)[#)]").unwrap();
    let pages = project("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for page in pages.chain(["README.md", "ARCHITECTURE.md", "data/README.md"].map(project)) {
        if page.extension().is_some_and(|extension| extension == "md") {
            for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
                assert!(page.with_file_name(&found[1]).exists(), "{} links to {}", page.display(), &found[1]);
            }
        }
    }
}
