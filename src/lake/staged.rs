//! Reads finished stagings back, and checks their files.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::Schema;
use foldhash::HashMap;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::damaged::{Damaged, MISSING, WRONG_CHECKSUM, reading};
use super::data_file::{DataFile, Stored, wrong_size};
use super::inputs::{Fate, InputRecord, RELEASE};
use super::layout;
use super::manifest::{parse_versioned, schema_hash};
use super::marker::{self, Marker};
use super::record::{Condition, TraceRecord};
use super::rows::{Keys, TraceEntry, Unknown, conform, refuse_unknown_columns, schema_of};
use super::staging::{Header, Mode, Revises, TraceHeader};
use crate::schema::{Row, Rows, Table, Timestamp};
use crate::store::{Fingerprint, Location};
use crate::tables::catalogue;
use crate::tables::traces::{LabelRow, TraceRow};

/// In a bucket, a larger file is checked by its size, since the publisher would otherwise download all event tables.
const MOST_DOWNLOADED_BYTES: u64 = 16 << 20;

pub struct Staged {
    pub marker: Marker,
    pub mode: Mode,
    pub inputs: Vec<InputRecord>,
    pub traces: Vec<StagedTrace>,
    /// Why its traces have become failed ones.
    pub failure: Option<String>,
}

pub struct StagedTrace {
    pub record: TraceRecord,
    pub entry: TraceEntry,
    pub revises: Option<Revises>,
    /// Decoded on demand: the arrays of a whole round would be half a million small allocations, which slow the
    /// allocator down for the rest of the batch.
    streams: Vec<(&'static Table, Stream)>,
}

enum Stream {
    /// A slice of the staging's bytes.
    Held(Buffer),
    /// Its place in the staging, and its checksum.
    Released(Arc<(Location, String)>, Range<u64>, u64),
}

impl Stream {
    fn bytes(&self) -> Result<Buffer> {
        let (staging, range, checksum) = match self {
            Stream::Held(bytes) => return Ok(bytes.clone()),
            Stream::Released(staging, range, checksum) => (staging, range, checksum),
        };
        let (root, path) = &**staging;
        let read =
            |file: &Location| Ok(file.open_ranged(range.clone())?.map(|file| file.read(range.clone())).transpose()?);
        let bytes = reading(root, path, read)?.ok_or_else(|| Damaged::new(root, path, MISSING))?;
        ensure!(xxh3_64(&bytes) == *checksum, Damaged::new(root, path, WRONG_CHECKSUM));
        Ok(bytes.into())
    }
}

impl StagedTrace {
    fn read(header: TraceHeader, body: &mut Buffer) -> Result<Self> {
        let TraceHeader { record, revises, streams } = header;
        let TraceRecord { trace_id, job, run, rank, .. } = record.clone();
        let keys = Keys { trace_id, job, run, rank, started_at: record.started_at.map(Timestamp) };
        let cut = |(name, length): (String, usize)| {
            ensure!(length <= body.len(), "a stream is cut short");
            let stream = body.slice_with_length(0, length);
            body.advance(length);
            Ok((catalogue::named(&name).ok_or_else(|| Unknown(format!("table `{name}`")))?, Stream::Held(stream)))
        };
        let streams: Vec<_> = streams.into_iter().map(cut).collect::<Result<_>>()?;
        let (_, own_row) =
            streams.iter().find(|(table, _)| *table == TraceRow::TABLE).context("`traces` is missing")?;
        let entry = TraceEntry::from_batch(&decode(TraceRow::TABLE, own_row.bytes()?, &keys)?)?.pop();
        let entry = entry.context("`traces` has no row")?;
        // A record of format 1 lacks it.
        let record = TraceRecord { has_event_tables: entry.row.has_event_tables, ..record };
        Ok(StagedTrace { record, entry, revises, streams })
    }

    /// Its rows of a table, with the key columns, if it has any.
    pub fn rows(&self, table: &'static Table) -> Result<Option<RecordBatch>> {
        let stream = self.streams.iter().find(|(of, _)| *of == table);
        stream.map(|(_, stream)| decode(table, stream.bytes()?, &self.entry.keys())).transpose()
    }
}

impl Staged {
    /// `None` if the staging is not finished. It fails with [`Damaged`], [`Unknown`] or as a newer one.
    pub fn read(root: &Location, marker: &Marker) -> Result<Option<Self>> {
        let path = marker.done();
        let Some(bytes) = root.join(&path).read()? else { return Ok(None) };
        let bytes = Buffer::from_vec(bytes);
        let (header, body) = split(&bytes).ok_or_else(|| Damaged::new(root, &path, WRONG_CHECKSUM))?;
        let Header { schema, mode, inputs, traces, .. } = parse_versioned(root, &path, header)?;
        let mut body = bytes.slice(bytes.len() - body.len());
        let traces: Vec<_> =
            traces.into_iter().map(|trace| StagedTrace::read(trace, &mut body)).collect::<Result<_>>()?;
        if schema != schema_hash() {
            for trace in &traces {
                trace.streams.iter().try_for_each(|(table, _)| trace.rows(table).map(drop))?;
            }
        }
        Ok(Some(Staged { marker: marker.clone(), mode, inputs, traces, failure: None }))
    }

    /// Frees the memory of the summary rows. Each table is then read from the staging when it is asked for.
    pub fn release_rows(&mut self, root: &Location) {
        let staging = Arc::new((root.clone(), self.marker.done()));
        for (_, stream) in self.traces.iter_mut().flat_map(|trace| &mut trace.streams) {
            if let Stream::Held(bytes) = stream {
                let start = bytes.ptr_offset() as u64;
                *stream = Stream::Released(staging.clone(), start..start + bytes.len() as u64, xxh3_64(bytes));
            }
        }
    }

    /// Fails the traces if one of their files is damaged, so that the next run converts them again.
    pub fn check_files(&mut self, root: &Location) -> Result<()> {
        let Err(damaged) = Damaged::split(self.first_damage(root))? else { return Ok(()) };
        let failure = format!("its staged file {} {}. The next run converts it again", damaged.file, damaged.fault);
        self.traces.retain(|trace| trace.revises.is_none());
        for StagedTrace { record, entry, streams, .. } in &mut self.traces {
            *entry = record.bare_entry();
            (entry.row.source, entry.row.error) = (record.source.clone(), Some(failure.as_str().into()));
            let recipe = record.recipe.take();
            *record = TraceRecord { recipe, condition: Condition::Failed, ..TraceRecord::of(entry) };
            streams.retain(|(table, _)| *table == LabelRow::TABLE);
        }
        self.inputs.iter_mut().for_each(|input| input.fate = Fate::Deferred);
        (self.mode, self.failure) = (Mode::Add, Some(failure));
        Ok(())
    }

    pub fn first_damage(&self, root: &Location) -> Result<()> {
        let files: Vec<(String, Stored)> = self.traces.iter().flat_map(|trace| trace.record.files()).collect();
        if files.is_empty() {
            return Ok(());
        }
        let folder = layout::data_folder(&self.marker.folder);
        let found = root.join(&folder).files()?.into_iter();
        let sizes: HashMap<String, u64> = found.map(|file| (format!("{folder}/{}", file.name), file.size)).collect();
        files.par_iter().try_for_each(|(name, stored)| {
            for path in stored.paths(name) {
                ensure!(sizes.contains_key(&path), Damaged::new(root, &path, MISSING));
            }
            let (file, size) = (DataFile::stored(root, name.clone(), stored), sizes[&stored.path(name)]);
            ensure!(size == stored.size, file.damaged(wrong_size(size, stored.size)));
            // A power cut can keep a file's size and lose its bytes, but not while its writer lives.
            if !self.marker.writer.is_this_process() && (root.is_local() || size <= MOST_DOWNLOADED_BYTES) {
                file.check()?;
                stored.sums_path(name).map(|_| file.open()).transpose()?;
            }
            Ok(())
        })
    }
}

/// The header and the streams of a staging, if it is whole.
pub(super) fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    let (length, content) = rest.split_first_chunk().filter(|_| xxh3_64(rest) == u64::from_le_bytes(*checksum))?;
    content.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

/// The rows point into `stream` and are not copied. Those of an older release get its missing columns.
fn decode(table: &'static Table, mut stream: Buffer, keys: &Keys) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new(&schema_of(table).fields()[table.key_columns().len()..]));
    let (mut decoder, mut batches) = (StreamDecoder::new(), Vec::new());
    while let Some(batch) = decoder.decode(&mut stream)? {
        if batch.schema_ref().fields() == schema.fields() {
            batches.push(batch);
            continue;
        }
        refuse_unknown_columns(table, batch.schema_ref())?;
        batches.push(conform(&batch, &schema)?);
    }
    let batch = match <[RecordBatch; 1]>::try_from(batches) {
        Ok([batch]) => batch,
        Err(batches) => arrow_select::concat::concat_batches(&schema, &batches)?,
    };
    keys.attach(&Rows { table, batch })
}

/// The stagings that wait for a publisher, so that a shard or a task that runs again need not redo them.
pub struct Waiting {
    root: Location,
    by_input: HashMap<String, Vec<Marker>>,
}

impl Waiting {
    pub fn list(root: &Location) -> Result<Self> {
        let mut by_input: HashMap<String, Vec<Marker>> = HashMap::default();
        for marker in marker::list(root)?.0 {
            by_input.entry(marker.input_key.clone()).or_default().push(marker);
        }
        Ok(Waiting { root: root.clone(), by_input })
    }

    /// The rows of `traces` that are staged for this version of an input, unless another try could do better.
    pub fn entries(&self, source: &str, fingerprint: Fingerprint) -> Option<Vec<TraceEntry>> {
        self.by_input.get(&marker::input_key(source, fingerprint))?.iter().find_map(|marker| {
            let mut staged = Staged::read(&self.root, marker).ok()??;
            staged.check_files(&self.root).ok()?;
            let is_final = |input: &InputRecord| input.fate != Fate::Deferred && *input.release == **RELEASE;
            let entries: Vec<_> = staged.traces.into_iter().map(|trace| trace.entry).collect();
            (!entries.is_empty() && staged.inputs.iter().all(is_final)).then_some(entries)
        })
    }
}
