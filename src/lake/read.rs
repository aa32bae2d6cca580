//! Reads one commit of a lake. Nothing here writes, and an older lake gets its new tables and columns in memory.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Result, bail};
use arrow_array::RecordBatch;
use rayon::prelude::*;

use super::damaged::{Damaged, MISSING};
use super::data_file::DataFile;
use super::grouping::member_order;
use super::index::{self, IndexPage, Line};
use super::inputs::Inputs;
use super::ledger::{RecordPage, read_index_page, read_inputs};
use super::log::{self, Head};
use super::manifest::schema_hash;
use super::parquet_file::ParquetFile;
use super::record::{FileKind, TraceRecord};
use super::rows::{TraceEntry, column_names};
use super::{format1, layout, parts};
use crate::analysis::ranks::Member;
use crate::schema::{Grain, MissingTable, Row, RowFilter, Source, Table, Text, UnknownTrace, select};
use crate::store::Location;
use crate::tables::traces::TraceRow;
use crate::trace::Status;

/// A lake as one commit left it, or the plain folders of one without a log. Clones share what was read.
#[derive(Clone)]
pub struct Lake(Arc<Opened>);

struct Opened {
    root: Location,
    head: Head,
    /// By part.
    index: OnceLock<BTreeMap<usize, IndexPage>>,
    records: Vec<OnceLock<RecordPage>>,
    traces: OnceLock<Vec<TraceEntry>>,
    /// How often damage was met, and the last.
    damage: Mutex<(u64, Option<Damaged>)>,
}

pub fn is_lake(location: impl AsRef<Path>) -> bool {
    let is_lake = |root: Location| Ok(root.join(layout::MANIFEST).exists()? || !log::generations(&root)?.is_empty());
    Location::parse(location).and_then(is_lake).unwrap_or(false)
}

/// Whether there is a lake at `root` that has ever held a trace.
pub fn has_published(root: &Location) -> bool {
    Head::read(root).is_ok_and(|head| match head.commit() {
        Some(commit) => !commit.parts.is_empty(),
        None => head.generation().is_some_and(|generation| generation > 0),
    })
}

/// The inputs that a lake has seen. Where there is no lake yet, there are none.
pub fn known_inputs(root: &Location) -> Result<Inputs> {
    loop {
        let head = Head::read(root)?;
        let inputs = match &head.newest {
            Some(_) => read_inputs(root, &head),
            None => format1::remains(root).map(|remains| remains.inputs),
        };
        if inputs.is_ok() || !head.is_stale(root)? {
            return inputs;
        }
    }
}

fn cached<T>(cell: &OnceLock<T>, read: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => read().map(|value| cell.get_or_init(|| value)),
    }
}

impl Lake {
    /// Reads `tracemill.json` and the newest commit.
    pub fn open(location: impl AsRef<Path>) -> Result<Lake> {
        Lake::open_at(&Location::parse(location)?)
    }

    pub fn open_at(root: &Location) -> Result<Lake> {
        let head = Head::read(root)?;
        match (&head.newest, &head.manifest) {
            (Some(_), _) => {}
            (None, Some(_)) => format1::ensure_no_plan(root)?,
            // The first commit comes before any part, so it is looked for again.
            _ if root.join(TraceRow::TABLE.name).holds(|name| layout::part_number(name).is_some())? => {
                let is_there_now = head.is_stale(root)?;
                return if is_there_now {
                    Lake::open_at(root)
                } else {
                    Err(Damaged::new(root, layout::MANIFEST, MISSING).into())
                };
            }
            _ if root.join(layout::CLAIM).exists()? => {
                bail!("nothing is published in {root} yet: run `tracemill publish` on it")
            }
            _ => bail!("{root} is not a lake: it has no {}. `tracemill convert` makes one", layout::MANIFEST),
        }
        Ok(Lake::at(root.clone(), head))
    }

    pub(super) fn at(root: Location, head: Head) -> Lake {
        let records = head.commit().iter().flat_map(|commit| &commit.parts).map(|_| OnceLock::new()).collect();
        let (index, traces, damage) = Default::default();
        Lake(Arc::new(Opened { root, head, index, records, traces, damage }))
    }

    pub fn location(&self) -> &Location {
        &self.0.root
    }

    pub fn generation(&self) -> u64 {
        self.0.head.generation().unwrap_or(0)
    }

    /// Whether it is read through its log, so that its files have checksums and never change.
    pub fn has_log(&self) -> bool {
        self.0.head.newest.is_some()
    }

    pub fn has_all_columns(&self) -> bool {
        let Head { manifest, newest } = &self.0.head;
        let schema = newest.as_ref().map(|entry| &entry.commit.schema).or(manifest.as_ref().map(|it| &it.schema));
        schema == Some(&schema_hash())
    }

    /// Whether both are the same commit of the same lake.
    pub fn is_same(&self, other: &Lake) -> bool {
        let works = self.0.head.commit().zip(other.0.head.commit());
        Arc::ptr_eq(&self.0, &other.0) || works.is_some_and(|(own, other)| own.work == other.work)
    }

    /// Whether the lake has changed since it was opened, or was made anew.
    pub fn is_stale(&self) -> bool {
        self.0.head.is_stale(&self.0.root).unwrap_or(true)
    }

    /// Remembers damage, so that no reader that goes on without the rows can pass its answer off as whole.
    pub(super) fn noting<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(damaged) = result.as_ref().err().and_then(|error| error.downcast_ref::<Damaged>()) {
            let mut damage = self.0.damage.lock().unwrap_or_else(PoisonError::into_inner);
            *damage = (damage.0 + 1, Some(damaged.clone()));
        }
        result
    }

    /// How often damage was met, and the last.
    pub(super) fn damage(&self) -> (u64, Option<Damaged>) {
        self.0.damage.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn index(&self) -> Result<&BTreeMap<usize, IndexPage>> {
        let root = &self.0.root;
        self.noting(cached(&self.0.index, || match self.0.head.commit() {
            Some(commit) => {
                let read = |part: usize| Ok((part, read_index_page(root, commit, part)?));
                root.overlapping(|| (0..commit.parts.len()).into_par_iter().map(read).collect())
            }
            None => {
                let line = |entry: &TraceEntry| Line::new(&entry.trace_id, &entry.run, entry.row.capture_id.as_deref());
                let read = |part: usize| {
                    let file = DataFile::plain(root, layout::part_file(TraceRow::TABLE.name, part));
                    let entries = parts::entries(&ParquetFile::open(&file, TraceRow::TABLE)?)?;
                    Ok((part, IndexPage { traces: entries.iter().map(line).collect(), ..IndexPage::default() }))
                };
                root.join(TraceRow::TABLE.name)
                    .list()?
                    .iter()
                    .filter_map(|name| layout::part_number(name))
                    .map(read)
                    .collect()
            }
        }))
    }

    /// The traces that `is_wanted` picks.
    fn picked(&self, is_wanted: impl Fn(&Line) -> bool) -> Result<Selection> {
        let ids =
            |page: &IndexPage| page.traces.iter().filter(|line| is_wanted(line)).map(|line| line.0.clone()).collect();
        let mut parts: BTreeMap<usize, Vec<Text>> =
            self.index()?.iter().map(|(&part, page)| (part, ids(page))).collect();
        parts.retain(|_, ids| !ids.is_empty());
        parts.values_mut().for_each(|ids| ids.sort_unstable());
        Ok(Selection { lake: self.clone(), parts: Some(parts), insists: false })
    }

    fn part_of(&self, trace_id: &str) -> Result<Option<usize>> {
        let holds = |page: &IndexPage| page.traces.binary_search_by(|line| (*line.0).cmp(trace_id)).is_ok();
        Ok(self.index()?.iter().find(|(_, page)| holds(page)).map(|(&part, _)| part))
    }

    /// A part's records. A lake without a log has none.
    fn records(&self, part: usize) -> Result<&[TraceRecord]> {
        let Some(commit) = self.0.head.commit() else { return Ok(&[]) };
        let page = self.noting(cached(&self.0.records[part], || RecordPage::read(&self.0.root, commit, part)))?;
        Ok(&page.traces)
    }

    /// What the log knows of a trace.
    pub fn record(&self, trace_id: &str) -> Result<Option<&TraceRecord>> {
        let Some(part) = self.part_of(trace_id)? else { return Ok(None) };
        let records = self.records(part)?;
        Ok(records.binary_search_by(|record| (*record.trace_id).cmp(trace_id)).ok().map(|found| &records[found]))
    }

    /// Every row of `traces`, failed ones too, by run, start, rank and worker.
    pub fn traces(&self) -> Result<&[TraceEntry]> {
        cached(&self.0.traces, || self.fleet().entries()).map(Vec::as_slice)
    }

    /// One row of `traces`, without reading the others.
    pub fn entry(&self, trace_id: &str) -> Result<Option<TraceEntry>> {
        let Some(part) = self.part_of(trace_id)? else { return Ok(None) };
        Ok(self.only(trace_id, part).entries()?.pop())
    }

    /// The rows of `traces` of one run, in the order of [`Lake::traces`], without reading the others.
    pub fn run(&self, run: &str) -> Result<Vec<TraceEntry>> {
        let hash = index::hash(run);
        self.picked(|line| line.1 == hash)?.entries()
    }

    /// The tables of one trace. Fails with [`UnknownTrace`].
    pub fn trace(&self, trace_id: &str) -> Result<Selection> {
        Ok(self.only(trace_id, self.part_of(trace_id)?.ok_or_else(|| UnknownTrace(trace_id.to_owned()))?))
    }

    /// The tables of some traces, in no set order of traces. Unknown ids and missing event tables give no rows.
    pub fn select(&self, trace_ids: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Selection> {
        let wanted: foldhash::HashSet<Text> = trace_ids.into_iter().map(|id| id.as_ref().into()).collect();
        self.picked(|line| wanted.contains(&line.0))
    }

    /// The tables of all traces.
    pub fn fleet(&self) -> Selection {
        Selection { lake: self.clone(), parts: None, insists: false }
    }

    fn only(&self, trace_id: &str, part: usize) -> Selection {
        Selection { lake: self.clone(), parts: Some([(part, vec![trace_id.into()])].into()), insists: true }
    }

    /// The ids of a capture's traces, in no set order, without reading their rows.
    pub fn ids_of_capture(&self, capture_id: &str) -> Result<impl Iterator<Item = &Text>> {
        let (hash, lines) = (index::hash(capture_id), self.index()?.values().flat_map(|page| &page.traces));
        Ok(lines.filter(move |line| line.2 == Some(hash)).map(|line| &line.0))
    }

    /// The traces of a capture. An unknown one has none.
    pub fn capture(&self, capture_id: &str) -> Result<Capture> {
        let hash = index::hash(capture_id);
        let mut entries = self.picked(|line| line.2 == Some(hash))?.entries()?;
        entries.sort_by_cached_key(|entry| member_order(entry.rank, &entry.row.worker));
        Ok(Capture {
            sources: entries.iter().map(|entry| self.trace(&entry.trace_id)).collect::<Result<_>>()?,
            entries,
        })
    }

    /// A view's file, by its name without `.json`. `None` if it was not written.
    pub fn view_file(&self, trace_id: &str, name: &str) -> Result<Option<Vec<u8>>> {
        self.noting(self.trace_file(FileKind::View, trace_id, name)?.map(|file| file.read()).transpose())
    }

    /// Whether a trace has an event file or a view. Without a log, only its views are looked for.
    pub(super) fn has_files(&self, trace_id: &str) -> Result<bool> {
        match self.record(trace_id)? {
            Some(record) => Ok(record.files().next().is_some()),
            None => self.0.root.join(layout::trace_views(trace_id)).holds(|_| true),
        }
    }

    fn trace_file(&self, kind: FileKind, trace_id: &str, name: &str) -> Result<Option<DataFile>> {
        let (root, file) = (&self.0.root, kind.file_name(trace_id, name));
        if self.has_log() {
            let stored = self.record(trace_id)?.and_then(|record| record.files_of(kind).get(name));
            return Ok(stored.map(|stored| DataFile::stored(root, file, &stored)));
        }
        let is_there = layout::is_plain_name(trace_id) && layout::is_plain_name(name) && root.join(&file).exists()?;
        Ok(is_there.then(|| DataFile::plain(root, file)))
    }

    fn part_file(&self, table: &Table, part: usize) -> Result<Option<DataFile>> {
        let (root, name) = (&self.0.root, layout::part_file(table.name, part));
        Ok(match self.has_log() {
            true => self.index()?[&part].tables.get(table.name).map(|stored| DataFile::stored(root, name, stored)),
            false => root.join(&name).exists()?.then(|| DataFile::plain(root, name)),
        })
    }

    /// The files that hold a table's rows, of all traces or of some. There can be none. A part of a summary table also
    /// holds other traces than were asked for.
    pub fn files(&self, table: &'static Table, trace_ids: Option<&[Text]>) -> Result<Vec<DataFile>> {
        let selection = trace_ids.map_or_else(|| Ok(self.fleet()), |ids| self.select(ids))?;
        Ok(selection.files(table)?.into_iter().map(|(file, _)| file).collect())
    }

    fn all_files(&self, table: &'static Table) -> Result<Vec<DataFile>> {
        let root = &self.0.root;
        if !self.has_log() {
            let names = root.join(table.name).list()?.into_iter().filter(|name| layout::is_table_file(name));
            return Ok(names.map(|name| DataFile::plain(root, format!("{}/{name}", table.name))).collect());
        }
        let parts = 0..self.0.records.len();
        if table.grain == Grain::Summary {
            return parts.filter_map(|part| self.part_file(table, part).transpose()).collect();
        }
        let pages: Vec<_> =
            root.overlapping(|| parts.into_par_iter().map(|part| self.records(part)).collect::<Result<_>>())?;
        let mut records: Vec<&TraceRecord> = pages.into_iter().flatten().collect();
        records.sort_unstable_by_key(|record| &record.trace_id);
        let file = |record: &TraceRecord| {
            let name = layout::event_file(table.name, &record.trace_id);
            Some(DataFile::stored(root, name, &record.event_tables.get(table.name)?))
        };
        Ok(records.into_iter().filter_map(file).collect())
    }
}

/// The traces of a capture, by rank and then worker.
pub struct Capture {
    pub entries: Vec<TraceEntry>,
    sources: Vec<Selection>,
}

impl Capture {
    pub fn members(&self) -> Vec<Member<'_>> {
        self.entries.iter().zip(&self.sources).map(|(entry, tables)| member(entry, tables)).collect()
    }
}

fn member<'a>(entry: &TraceEntry, tables: &'a dyn Source) -> Member<'a> {
    Member {
        rank: entry.rank,
        worker: entry.row.worker.clone(),
        world_size: entry.row.world_size,
        partial: &*entry.row.status == Status::Partial.as_str(),
        tables,
    }
}

/// Some or all traces of a lake as a [`Source`], key columns included.
#[derive(Clone)]
pub struct Selection {
    lake: Lake,
    /// The sorted ids in each part. `None` is all traces.
    parts: Option<BTreeMap<usize, Vec<Text>>>,
    /// An event table that was not kept is a [`MissingTable`].
    insists: bool,
}

impl Selection {
    fn entries(&self) -> Result<Vec<TraceEntry>> {
        let mut entries = Vec::new();
        self.scan(TraceRow::TABLE, &column_names(TraceRow::TABLE), &mut |batch| {
            entries.append(&mut TraceEntry::from_batch(batch)?);
            Ok(())
        })?;
        fn order(entry: &TraceEntry) -> impl Ord {
            (&entry.run, entry.started_at, entry.rank, &entry.row.worker, &entry.trace_id)
        }
        entries.sort_unstable_by(|left, right| order(left).cmp(&order(right)));
        Ok(entries)
    }

    /// The files that can hold rows, each with the traces to keep of it.
    fn files(&self, table: &'static Table) -> Result<Vec<FileAndTraces<'_>>> {
        let Some(parts) = &self.parts else {
            return Ok(self.lake.all_files(table)?.into_iter().map(|file| (file, None)).collect());
        };
        let mut files = Vec::new();
        for (&part, ids) in parts {
            if table.grain == Grain::Summary {
                files.extend(self.lake.part_file(table, part)?.map(|file| (file, Some(&ids[..]))));
            }
            for id in ids.iter().filter(|_| table.grain == Grain::Event) {
                files.extend(self.lake.trace_file(FileKind::Events, id, table.name)?.map(|file| (file, None)));
            }
        }
        Ok(files)
    }

    fn for_each_file(
        &self,
        table: &'static Table,
        mut visit: impl FnMut(ParquetFile, Option<&[Text]>) -> Result<()>,
    ) -> Result<()> {
        let files = self.files(table)?;
        if files.is_empty() && self.insists && table.grain == Grain::Event && self.lacks_events()? {
            return Err(MissingTable(table.name).into());
        }
        let open = |(file, traces): FileAndTraces| visit(ParquetFile::open(&file, table)?, traces);
        self.lake.noting(files.into_iter().try_for_each(open))
    }

    fn lacks_events(&self) -> Result<bool> {
        select! { struct Kept from TraceRow { has_event_tables: Option<bool> } }
        Ok((self as &dyn Source).rows::<Kept>()?.iter().any(|row| row.has_event_tables == Some(false)))
    }
}

impl Source for Selection {
    fn scan(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.for_each_file(table, |file, traces| file.scan(columns, traces, visit))
    }

    fn scan_where(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        filter: &dyn RowFilter,
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        debug_assert_eq!(table.grain, Grain::Event, "a part holds other traces too");
        self.for_each_file(table, |file, _| file.scan_where(columns, filter, visit))
    }
}

type FileAndTraces<'a> = (DataFile, Option<&'a [Text]>);
