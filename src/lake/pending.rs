//! Holds the summary rows as the next commit will have them: new rows in memory, over the parts that are stored.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use arrow_array::RecordBatch;
use foldhash::{HashMap, HashSet};

use super::data_file::DataFile;
use super::ledger::Ledger;
use super::parquet_file::ParquetFile;
use super::parts;
use super::record::TraceRecord;
use super::rows::{TraceEntry, column_names, stretches};
use super::staged::StagedTrace;
use crate::schema::{Grain, MissingTable, Row, Rows, Source, Table, Text};
use crate::store::Location;
use crate::tables::traces::TraceRow;

/// What becomes of one part of a table.
pub enum NewPart {
    Unchanged,
    Empty,
    File(Vec<u8>),
}

/// All rows of one trace in one table.
pub type NewRows = (Text, &'static Table, RecordBatch);

#[derive(Default)]
pub struct PendingRows {
    /// The traces that the commit brings in.
    pub arrivals: HashMap<Text, StagedTrace>,
    /// The rows that were worked out anew, by trace and table.
    rewritten: HashMap<Text, HashMap<&'static str, RecordBatch>>,
    /// The traces whose stored rows go, by part.
    dropped: BTreeMap<usize, HashSet<Text>>,
    /// Files that stand for a part of a table, and are written again with this release's columns.
    imported: HashMap<(usize, &'static str), DataFile>,
    /// The files of a bucket's last part that were read for a capture, so that rewriting them fetches none again.
    fetched: Mutex<HashMap<(usize, &'static str), ParquetFile>>,
}

impl PendingRows {
    pub fn drop_trace(&mut self, record: &TraceRecord) {
        self.arrivals.remove(&record.trace_id);
        self.dropped.entry(record.part).or_default().insert(record.trace_id.clone());
    }

    pub fn set_rows(&mut self, trace_id: &Text, table: &'static Table, batch: RecordBatch) {
        self.rewritten.entry(trace_id.clone()).or_default().insert(table.name, batch);
    }

    pub fn import(&mut self, part: usize, table: &'static Table, file: DataFile) {
        self.imported.insert((part, table.name), file);
    }

    fn old_file(&self, root: &Location, ledger: &Ledger, table: &'static Table, part: usize) -> Option<DataFile> {
        self.imported.get(&(part, table.name)).cloned().or_else(|| ledger.part_file(root, table.name, part))
    }

    fn fetched(&self) -> MutexGuard<'_, HashMap<(usize, &'static str), ParquetFile>> {
        self.fetched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open_whole(&self, file: DataFile, table: &'static Table, part: usize) -> Result<ParquetFile> {
        let fetched = self.fetched().remove(&(part, table.name));
        fetched.map_or_else(|| ParquetFile::of(file.open_whole()?, table), Ok)
    }

    fn rewritten(&self, trace_id: &str, table: &Table) -> Option<&RecordBatch> {
        self.rewritten.get(trace_id)?.get(table.name)
    }

    fn new_rows(&self, trace_id: &str, table: &'static Table) -> Result<Option<RecordBatch>> {
        match (self.rewritten(trace_id, table), self.arrivals.get(trace_id)) {
            (None, Some(arrival)) => arrival.rows(table),
            (rewritten, _) => Ok(rewritten.cloned()),
        }
    }

    pub fn encode(&self, root: &Location, ledger: &Ledger, table: &'static Table, part: usize) -> Result<NewPart> {
        let old = self.old_file(root, ledger, table, part);
        let file = |bytes: Option<Vec<u8>>| bytes.map_or(NewPart::Empty, NewPart::File);
        if table == TraceRow::TABLE {
            let rows = self.traces(old, ledger, part).map(|batch| ("", batch));
            return Ok(file(parts::merge(table, None, |_| true, std::iter::once(rows))?));
        }
        // One trace's at a time, since those of a large capture are read from its stagings.
        let ids = || ledger.part(part).map(|record| &*record.trace_id);
        let rows_of = |id| self.new_rows(id, table).transpose().map(|batch| Ok((id, batch?)));
        let has_rows = |rows: &Result<(_, RecordBatch)>| !matches!(rows, Ok((_, batch)) if batch.num_rows() == 0);
        let mut new_rows = ids().filter_map(rows_of).filter(has_rows).peekable();
        let dropped = self.dropped.get(&part);
        let adds_rows = new_rows.peek().is_some();
        let changes_rows = dropped.is_some()
            || self.imported.contains_key(&(part, table.name))
            || ids().any(|id| self.rewritten(id, table).is_some() && !self.arrivals.contains_key(id));
        if !adds_rows && (old.is_none() || !changes_rows) {
            return Ok(NewPart::Unchanged);
        }
        // Whatever an imported file holds, only the part's own traces stay.
        let keeps = |id: &str| {
            ledger.get(id).is_some_and(|record| record.part == part)
                && !dropped.is_some_and(|ids| ids.contains(id))
                && self.rewritten(id, table).is_none()
        };
        let old = old.map(|file| self.open_whole(file, table, part)).transpose()?;
        Ok(file(parts::merge(table, old.as_ref(), keeps, new_rows)?))
    }

    fn traces(&self, old: Option<DataFile>, ledger: &Ledger, part: usize) -> Result<RecordBatch> {
        let old = old.map(|file| self.open_whole(file, TraceRow::TABLE, part)).transpose()?;
        old.iter().try_for_each(ParquetFile::refuse_unknown_columns)?;
        let old = old.as_ref().map(parts::entries).transpose()?.unwrap_or_default();
        let old: HashMap<&str, &TraceEntry> = old.iter().map(|entry| (&*entry.trace_id, entry)).collect();
        let entry = |record: &TraceRecord| self.entry(record, old.get(&*record.trace_id).copied());
        TraceEntry::to_batch(&ledger.part(part).map(entry).collect::<Vec<_>>())
    }

    /// A trace whose row of `traces` was lost gets what its record knows.
    fn entry(&self, record: &TraceRecord, old: Option<&TraceEntry>) -> TraceEntry {
        let arrived = self.arrivals.get(&record.trace_id).map(|arrival| &arrival.entry);
        let mut entry = arrived.or(old).cloned().unwrap_or_else(|| record.bare_entry());
        record.update(&mut entry);
        entry
    }
}

type ByTrace = HashMap<Text, Vec<RecordBatch>>;
/// By part and table.
pub type StoredRows = HashMap<(usize, &'static str), ByTrace>;

/// The summary tables of some traces, as the next commit will have them.
pub struct PendingTables<'a> {
    root: &'a Location,
    ledger: &'a Ledger,
    rows: &'a PendingRows,
    /// The sorted ids, by part, of those whose rows are stored.
    wanted: HashMap<usize, Vec<Text>>,
    /// Each part of a table is read once, when a trace first asks for it.
    read: Mutex<StoredRows>,
    failed: AtomicBool,
}

impl<'a> PendingTables<'a> {
    pub fn new<'r>(
        root: &'a Location,
        ledger: &'a Ledger,
        rows: &'a PendingRows,
        trace_ids: impl Iterator<Item = &'r Text>,
    ) -> Self {
        let mut wanted: HashMap<usize, Vec<Text>> = HashMap::default();
        for record in trace_ids.filter(|id| !rows.arrivals.contains_key(*id)).filter_map(|id| ledger.get(id)) {
            wanted.entry(record.part).or_default().push(record.trace_id.clone());
        }
        wanted.values_mut().for_each(|ids| ids.sort_unstable());
        PendingTables { root, ledger, rows, wanted, read: Mutex::default(), failed: AtomicBool::new(false) }
    }

    /// What was read so far, for a later look at the same traces.
    pub fn into_stored(self) -> StoredRows {
        self.read.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn with_stored(self, stored: StoredRows) -> Self {
        PendingTables { read: stored.into(), ..self }
    }

    pub fn trace(&self, trace_id: &str) -> Option<PendingTrace<'_>> {
        Some(PendingTrace { record: self.ledger.get(trace_id)?, tables: self })
    }

    /// Whether a part or a staging could not be read, which no analysis is to blame for.
    pub fn failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    fn stored(&self, record: &TraceRecord, table: &'static Table) -> Result<Vec<RecordBatch>> {
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (record.part, table.name);
        if let std::collections::hash_map::Entry::Vacant(entry) = read.entry(key) {
            let rows =
                self.read_part(table, record.part).inspect_err(|_| self.failed.store(true, Ordering::Relaxed))?;
            entry.insert(rows);
        }
        Ok(read[&key].get(&record.trace_id).cloned().unwrap_or_default())
    }

    fn read_part(&self, table: &'static Table, part: usize) -> Result<ByTrace> {
        let mut by_trace = ByTrace::default();
        let Some((file, ids)) = self.rows.old_file(self.root, self.ledger, table, part).zip(self.wanted.get(&part))
        else {
            return Ok(by_trace);
        };
        let is_kept = !self.root.is_local() && part + 1 == self.ledger.part_count();
        let file = if is_kept { self.rows.open_whole(file, table, part)? } else { ParquetFile::open(&file, table)? };
        file.scan(&column_names(table), Some(ids), &mut |batch| {
            for (trace_id, rows) in stretches(batch)? {
                by_trace.entry(trace_id.into()).or_default().push(batch.slice(rows.start, rows.len()));
            }
            Ok(())
        })?;
        self.rows.fetched().extend(is_kept.then_some(((part, table.name), file)));
        Ok(by_trace)
    }
}

pub struct PendingTrace<'a> {
    pub record: &'a TraceRecord,
    tables: &'a PendingTables<'a>,
}

impl PendingTrace<'_> {
    fn is_new(&self) -> bool {
        self.tables.rows.arrivals.contains_key(&self.record.trace_id)
    }

    pub fn entry(&self) -> Result<TraceEntry> {
        let stored = if self.is_new() { None } else { self.tables.stored(self.record, TraceRow::TABLE)?.pop() };
        let stored = stored.map(|batch| TraceEntry::from_batch(&batch)).transpose()?.unwrap_or_default();
        Ok(self.tables.rows.entry(self.record, stored.first()))
    }

    /// Those of the tables that differ from what the trace has.
    pub fn changes(&self, tables: Vec<Rows>) -> Result<Vec<NewRows>> {
        let (keys, mut changed) = (self.entry()?.keys(), Vec::new());
        for rows in tables {
            let batch = keys.attach(&rows)?;
            let is_same = match &self.batches(rows.table)?[..] {
                [] => batch.num_rows() == 0,
                [old] => *old == batch,
                _ => false,
            };
            changed.extend((!is_same).then(|| (keys.trace_id.clone(), rows.table, batch)));
        }
        Ok(changed)
    }

    fn batches(&self, table: &'static Table) -> Result<Vec<RecordBatch>> {
        ensure!(table.grain == Grain::Summary, MissingTable(table.name));
        if table == TraceRow::TABLE {
            return Ok(vec![TraceEntry::to_batch(&[self.entry()?])?]);
        }
        let new_rows = self.tables.rows.new_rows(&self.record.trace_id, table);
        match new_rows.inspect_err(|_| self.tables.failed.store(true, Ordering::Relaxed))? {
            Some(batch) => Ok(vec![batch]),
            None if self.is_new() => Ok(Vec::new()),
            None => self.tables.stored(self.record, table),
        }
    }
}

impl Source for PendingTrace<'_> {
    fn scan(
        &self,
        table: &'static Table,
        _columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.batches(table)?.iter().try_for_each(visit)
    }
}
