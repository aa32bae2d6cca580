//! Which part holds a trace, and which traces make a run or a capture, without opening a table.
//!
//! A page has one line per trace: its id, its part, and hashes of its run and of its capture's id.

use std::fmt::Write;

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::rows::TraceEntry;
use super::{layout, parts};
use crate::store::Location;

/// Few enough that a publish rewrites little, and enough that a reader opens few pages.
pub const PARTS_PER_PAGE: usize = 32;

pub struct Line<'a> {
    pub trace_id: &'a str,
    pub part: usize,
}

pub struct Index(String);

fn run_mark(run: &str) -> String {
    format!(" r{:016x}", xxh3_64(run.as_bytes()))
}

fn capture_mark(capture_id: &str) -> String {
    format!(" c{:016x}", xxh3_64(capture_id.as_bytes()))
}

pub fn write_line(page: &mut String, line: Line, run: &str, capture_id: Option<&str>) {
    let capture = capture_id.map(capture_mark).unwrap_or_default();
    let _ = writeln!(page, "{} {}{}{capture}", line.trace_id, line.part, run_mark(run));
}

fn parse(line: &str) -> Option<Line<'_>> {
    let mut words = line.split(' ');
    Some(Line { trace_id: words.next().filter(|id| layout::is_plain_name(id))?, part: words.next()?.parse().ok()? })
}

impl Index {
    pub fn read(root: &Location, parts: usize) -> Result<Self> {
        let mut text = String::from("\n");
        for page in 0..parts.div_ceil(PARTS_PER_PAGE) {
            let file = root.join(layout::index_page(page));
            let Some(bytes) = file.read()? else { return Self::rebuild(root, parts) };
            text.push_str(std::str::from_utf8(&bytes).with_context(|| format!("{file} is damaged"))?);
        }
        Ok(Index(text))
    }

    /// For a copy of a lake that was made without `_state`.
    fn rebuild(root: &Location, parts: usize) -> Result<Self> {
        let mut text = String::from("\n");
        for part in 0..parts {
            for TraceEntry { trace_id, run, row, .. } in parts::entries(root, part)? {
                write_line(&mut text, Line { trace_id: &trace_id, part }, &run, row.capture_id.as_deref());
            }
        }
        Ok(Index(text))
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.0.lines().filter_map(parse)
    }

    pub fn trace(&self, trace_id: &str) -> Option<Line<'_>> {
        self.lines_with(&format!("\n{trace_id} ")).into_iter().find(|line| line.trace_id == trace_id)
    }

    pub fn run(&self, run: &str) -> Vec<Line<'_>> {
        self.lines_with(&run_mark(run))
    }

    pub fn capture(&self, capture_id: &str) -> Vec<Line<'_>> {
        self.lines_with(&capture_mark(capture_id))
    }

    fn lines_with(&self, mark: &str) -> Vec<Line<'_>> {
        let line_at = |found: usize| parse(self.0[self.0[..=found].rfind('\n')? + 1..].lines().next()?);
        memchr::memmem::find_iter(self.0.as_bytes(), mark).filter_map(line_at).collect()
    }
}
