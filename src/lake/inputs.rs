//! What became of each input that the lake has seen, so that an unchanged one costs one `stat`.

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::identity::without_compression;
use super::layout;
use super::manifest::Manifest;
use crate::schema::Text;
use crate::store::{Fingerprint, Location};

const PAGE_RECORDS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Converted,
    /// It failed for its content, and would fail again.
    Failed,
    /// It failed for lack of memory, or because it could not be read. The next run tries it again.
    Deferred,
    NotATrace,
    Removed,
}

/// The last version of one path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputRecord {
    pub source: Text,
    pub fingerprint: Fingerprint,
    /// When its conversion began, in microseconds. It orders two versions that were staged apart.
    pub seen_at: i64,
    pub run: Text,
    pub fate: Fate,
    pub trace_id: Option<Text>,
    /// The release that converted it.
    pub release: Text,
    /// The labels and options that it was converted with, in a form that the converter chooses.
    pub recipe: Text,
}

/// Makes equal texts share their bytes, since most records repeat most of theirs.
#[derive(Default)]
pub(super) struct SharedTexts(HashSet<Text>);

impl SharedTexts {
    pub fn share(&mut self, text: &mut Text) {
        match self.0.get(text) {
            Some(known) => *text = known.clone(),
            None => drop(self.0.insert(text.clone())),
        }
    }
}

/// The records in pages of a fixed size, so that a publish rewrites only those that it changes.
#[derive(Default)]
pub struct Inputs {
    records: Vec<InputRecord>,
    by_source: HashMap<Text, usize>,
    texts: SharedTexts,
}

impl Inputs {
    /// Needs no lock. Where there is no lake yet, there are no records.
    pub fn read(root: &Location) -> Result<Self> {
        Self::read_pages(root, Manifest::read(root)?.map_or(0, |manifest| manifest.input_pages))
    }

    pub(super) fn read_pages(root: &Location, pages: usize) -> Result<Self> {
        let mut inputs = Inputs::default();
        for page in 0..pages {
            for record in read_state::<Vec<InputRecord>>(&root.join(layout::input_page(page)))? {
                inputs.put(record);
            }
        }
        Ok(inputs)
    }

    pub fn get(&self, source: &str) -> Option<&InputRecord> {
        self.by_source.get(source).map(|&index| &self.records[index])
    }

    /// The records of a path as it is, and then as it would be in another compression.
    pub fn in_any_compression(&self, source: &str) -> impl Iterator<Item = &InputRecord> {
        let others = ["", ".gz", ".zst"].into_iter().map(|suffix| [without_compression(source), suffix].concat());
        let others = others.filter(move |other| other != source).filter_map(|other| self.get(&other));
        self.get(source).into_iter().chain(others).filter(|record| record.fate != Fate::NotATrace)
    }

    pub fn iter(&self) -> impl Iterator<Item = &InputRecord> {
        self.records.iter()
    }

    /// Returns the page that changed.
    pub(super) fn put(&mut self, mut record: InputRecord) -> usize {
        self.texts.share(&mut record.release);
        self.texts.share(&mut record.recipe);
        let index = *self.by_source.entry(record.source.clone()).or_insert(self.records.len());
        match self.records.get_mut(index) {
            Some(known) => *known = record,
            None => self.records.push(record),
        }
        index / PAGE_RECORDS
    }

    pub(super) fn page_count(&self) -> usize {
        self.records.len().div_ceil(PAGE_RECORDS)
    }

    pub(super) fn page(&self, page: usize) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self.records.chunks(PAGE_RECORDS).nth(page).unwrap_or_default())?)
    }
}

pub(super) fn read_state<T: serde::de::DeserializeOwned>(file: &Location) -> Result<T> {
    file.read_json()?.with_context(|| format!("{file} is missing: a lake without its `_state` can only be read"))
}
