//! Where each file of a lake lies, relative to its root.

use crate::schema::Table;
use crate::tables::catalogue;

pub const MANIFEST: &str = "tracemill.json";
pub const SQL: &str = "lake.sql";
pub const VIEWS: &str = "views";
pub const VIEW_INDEX: &str = "views/index.json";
pub const EMPTY: &str = "empty.parquet";

pub const STATE: &str = "_state";
/// Marks the folder as a lake's before anything is published.
pub const CLAIM: &str = "_state/tracemill.txt";
pub const LOCK: &str = "_state/lock";
/// Left by a publisher that did not wait for the lock, so that its holder looks for stagings once more.
pub const AGAIN: &str = "_state/again";
pub const PLAN: &str = "_state/plan.json";
pub const STAGED: &str = "_state/staged";
/// Where the publisher writes the files that its plan moves into place.
pub const WORK: &str = "_state/work";
pub const SCRATCH: &str = "_state/scratch";

/// Whether a lake keeps this name in its root for itself.
pub fn is_own_name(name: &str) -> bool {
    [MANIFEST, SQL, VIEWS, STATE].contains(&name) || catalogue::named(name).is_some()
}

pub fn event_file(table: &str, trace_id: &str) -> String {
    format!("{table}/{trace_id}.parquet")
}

pub fn part_file(table: &Table, part: usize) -> String {
    format!("{}/part-{part:05}.parquet", table.name)
}

pub fn empty_file(table: &str) -> String {
    format!("{table}/{EMPTY}")
}

/// The number of the part that a file of a summary table holds.
pub fn part_number(file_name: &str) -> Option<usize> {
    file_name.strip_prefix("part-")?.strip_suffix(".parquet")?.parse().ok()
}

pub fn trace_views(trace_id: &str) -> String {
    format!("{VIEWS}/{trace_id}")
}

pub fn capture_views(capture_id: &str) -> String {
    format!("{VIEWS}/captures/{capture_id}")
}

pub fn view_file(folder: &str, name: &str) -> String {
    format!("{folder}/{name}.json")
}

pub fn run_index(run_id: &str) -> String {
    format!("{VIEWS}/runs/{run_id}.json")
}

pub fn index_page(page: usize) -> String {
    format!("{STATE}/index/{page:05}.txt")
}

pub fn trace_page(part: usize) -> String {
    format!("{STATE}/traces/{part:05}.json")
}

pub fn input_page(page: usize) -> String {
    format!("{STATE}/inputs/{page:05}.json")
}

/// Whether an id or a view's name can stand in a path without leaving its folder.
pub fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// Whether readers take a file in a table's folder for a piece of the table.
pub fn is_table_file(name: &str) -> bool {
    name.ends_with(".parquet") && !name.starts_with('.')
}
