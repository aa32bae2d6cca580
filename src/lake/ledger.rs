//! What the publisher knows about each trace: its part, its files, and what places it in a capture.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::index::{self, Line, PARTS_PER_PAGE};
use super::inputs::{Inputs, SharedTexts, read_state};
use super::layout;
use super::manifest::Manifest;
use super::rows::TraceEntry;
use crate::schema::Text;
use crate::store::Location;
use crate::trace::Nanos;

/// A part takes no more traces past either bound, so that rewriting one stays cheap.
const PART_TRACES: usize = 256;
const PART_WEIGHT: u64 = 128 << 20;

/// How far a later version of the same file can improve on a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Whole,
    Partial,
    /// Valid, but with nothing in it, as a bare array is when its writer has just begun.
    Blank,
    Failed,
}

/// Names with spaces between them: as one text, the many equal lists can be shared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names(Text);

impl Names {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Names(names.into_iter().collect::<Vec<_>>().join(" ").into())
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split(' ').filter(|name| layout::is_plain_name(name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TraceRecord {
    pub trace_id: Text,
    pub run: Text,
    pub worker: Text,
    pub rank: Option<i64>,
    pub world_size: Option<i64>,
    pub source: Text,
    pub source_bytes: Option<i64>,
    pub content_hash: Option<Text>,
    pub condition: Condition,
    /// The digits in the file's name.
    pub stamp: Option<u64>,
    /// In microseconds.
    pub started_at: Option<i64>,
    /// Its start and end on its own clock.
    pub time: Option<(Nanos, Nanos)>,
    pub capture_id: Option<Text>,
    pub span: Option<Text>,
    /// The bytes of its summary rows in memory.
    pub weight: u64,
    pub event_tables: Names,
    pub views: Names,
    /// The views of the capture that is named after this trace.
    pub capture_views: Names,
    #[serde(skip)]
    pub part: usize,
}

impl TraceRecord {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.time.zip(other.time).is_some_and(|(own, other)| own == other || (own.0 < other.1 && other.0 < own.1))
    }

    pub fn has_views(&self) -> bool {
        self.views.iter().next().is_some()
    }

    /// Its files outside the summary tables.
    pub fn files(&self) -> impl Iterator<Item = String> {
        let views = |folder: String| move |name| layout::view_file(&folder, name);
        let events = self.event_tables.iter().map(|table| layout::event_file(table, &self.trace_id));
        let own_views = self.views.iter().map(views(layout::trace_views(&self.trace_id)));
        events.chain(own_views).chain(self.capture_views.iter().map(views(layout::capture_views(&self.trace_id))))
    }

    /// Brings up to date the columns of `traces` that can change after a conversion.
    pub fn update(&self, entry: &mut TraceEntry) {
        entry.row.capture_id = self.capture_id.clone();
        entry.row.span = self.span.clone();
        entry.row.source = self.source.clone();
        entry.row.source_bytes = self.source_bytes;
    }
}

#[derive(Serialize, Deserialize)]
struct Page<Record> {
    traces: Vec<Record>,
    removed: BTreeSet<Text>,
}

#[derive(Default)]
struct Part {
    traces: BTreeSet<Text>,
    removed: BTreeSet<Text>,
    weight: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub inputs: Inputs,
    records: HashMap<Text, Box<TraceRecord>>,
    parts: Vec<Part>,
    runs: BTreeMap<Text, Vec<Text>>,
    /// The traces that a user removed, with the part that remembers it.
    removed: HashMap<Text, usize>,
    texts: SharedTexts,
}

impl Ledger {
    pub fn read(root: &Location, manifest: &Manifest) -> Result<Self> {
        let mut ledger = Ledger { inputs: Inputs::read_pages(root, manifest.input_pages)?, ..Ledger::default() };
        for part in 0..manifest.parts {
            let page: Page<TraceRecord> = read_state(&root.join(layout::trace_page(part)))?;
            ledger.parts.push(Part::default());
            page.traces.into_iter().for_each(|record| ledger.insert(TraceRecord { part, ..record }));
            page.removed.into_iter().for_each(|trace_id| ledger.mark_removed(trace_id, part));
        }
        Ok(ledger)
    }

    pub fn get(&self, trace_id: &str) -> Option<&TraceRecord> {
        self.records.get(trace_id).map(|record| &**record)
    }

    /// The record's id, run, part and weight must stay as they are.
    pub fn get_mut(&mut self, trace_id: &str) -> Option<&mut TraceRecord> {
        self.records.get_mut(trace_id).map(|record| &mut **record)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Text> {
        self.runs.keys()
    }

    pub fn run(&self, run: &str) -> impl Iterator<Item = &TraceRecord> {
        self.runs.get(run).into_iter().flatten().filter_map(|trace_id| self.get(trace_id))
    }

    pub fn part(&self, part: usize) -> impl Iterator<Item = &TraceRecord> {
        self.parts.get(part).into_iter().flat_map(|part| &part.traces).filter_map(|trace_id| self.get(trace_id))
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// The part that the next new trace goes to.
    pub fn open_part(&mut self) -> usize {
        let has_room = |part: &Part| part.traces.len() + part.removed.len() < PART_TRACES && part.weight < PART_WEIGHT;
        if !self.parts.last().is_some_and(has_room) {
            self.parts.push(Part::default());
        }
        self.parts.len() - 1
    }

    pub fn insert(&mut self, mut record: TraceRecord) {
        for names in [&mut record.event_tables, &mut record.views, &mut record.capture_views] {
            self.texts.share(&mut names.0);
        }
        let part = &mut self.parts[record.part];
        part.traces.insert(record.trace_id.clone());
        part.weight += record.weight;
        self.runs.entry(record.run.clone()).or_insert_with(|| Vec::with_capacity(1)).push(record.trace_id.clone());
        self.records.insert(record.trace_id.clone(), Box::new(record));
    }

    pub fn take(&mut self, trace_id: &str) -> Option<TraceRecord> {
        let record = *self.records.remove(trace_id)?;
        let part = &mut self.parts[record.part];
        part.traces.remove(trace_id);
        part.weight -= record.weight;
        if let Some(run) = self.runs.get_mut(&record.run) {
            run.retain(|other| **other != *trace_id);
            if run.is_empty() {
                self.runs.remove(&record.run);
            }
        }
        Some(record)
    }

    pub fn was_removed(&self, trace_id: &str) -> bool {
        self.removed.contains_key(trace_id)
    }

    pub fn mark_removed(&mut self, trace_id: Text, part: usize) {
        self.parts[part].removed.insert(trace_id.clone());
        self.removed.insert(trace_id, part);
    }

    /// Returns the part that the trace was in.
    pub fn unmark_removed(&mut self, trace_id: &str) -> Option<usize> {
        let part = self.removed.remove(trace_id)?;
        self.parts[part].removed.remove(trace_id);
        Some(part)
    }

    pub fn page(&self, part: usize) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(&Page { traces: self.part(part).collect(), removed: self.parts[part].removed.clone() })?)
    }

    pub fn index_page(&self, page: usize) -> String {
        let mut text = String::new();
        for record in (page * PARTS_PER_PAGE..(page + 1) * PARTS_PER_PAGE).flat_map(|part| self.part(part)) {
            let line = Line { trace_id: &record.trace_id, part: record.part };
            index::write_line(&mut text, line, &record.run, record.capture_id.as_deref());
        }
        text
    }
}
