//! Reads one Parquet file of a table, fetching only the row groups and columns that are asked for.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::data_file::{DataFile, OpenFile, TAIL_BYTES};
use super::row_group::{Fetched, RowGroup};
use super::rows::{column_names, conform, refuse_unknown_columns, schema_of, stretches};
use crate::schema::{RowFilter, Table, Text};

/// Reading this much more costs less than asking a second time.
const SLACK_BYTES: u64 = 1 << 16;

pub struct ParquetFile {
    table: &'static Table,
    file: OpenFile,
    /// The end of the file, which for a small one is all of it.
    tail: Bytes,
    metadata: ArrowReaderMetadata,
}

impl ParquetFile {
    pub fn open(file: &DataFile, table: &'static Table) -> Result<Self> {
        ParquetFile::of(file.open()?, table)
    }

    pub fn of(file: OpenFile, table: &'static Table) -> Result<Self> {
        let (size, mut reader) = (file.size(), ParquetMetaDataReader::new());
        let mut tail = file.read(size.saturating_sub(TAIL_BYTES)..size)?;
        let mut parsed = reader.try_parse_sized(&tail, size);
        if let Err(ParquetError::NeedMoreData(needed)) = parsed {
            tail = file.read(size.saturating_sub(needed as u64)..size)?;
            parsed = reader.try_parse_sized(&tail, size);
        }
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = parsed.and_then(|()| ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), options));
        Ok(ParquetFile { table, metadata: metadata.map_err(|error| undecodable(&file.file, error))?, file, tail })
    }

    pub fn refuse_unknown_columns(&self) -> Result<()> {
        refuse_unknown_columns(self.table, self.metadata.schema())
    }

    pub fn row_count(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    /// The end of the file, which holds its footer, and where that begins.
    pub fn tail(&self) -> (u64, &[u8]) {
        (self.file.size() - self.tail.len() as u64, &self.tail)
    }

    /// Hands over the encoded bytes of some columns, or all, in the row groups of the first `rows`, with their offsets.
    pub fn read_chunks(
        &self,
        columns: Option<&[&str]>,
        mut rows: usize,
        visit: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        for group in self.metadata.metadata().row_groups() {
            if rows == 0 {
                break;
            }
            let is_wanted =
                |chunk: &&ColumnChunkMetaData| columns.is_none_or(|names| names.contains(&chunk.column_descr().name()));
            let fetched = self.fetch(group.columns().iter().filter(is_wanted))?;
            fetched.pieces.iter().try_for_each(|(offset, bytes)| visit(*offset, bytes))?;
            rows = rows.saturating_sub(group.num_rows() as usize);
        }
        Ok(())
    }

    /// Decodes all of it, to find what damage can be found without a checksum.
    pub fn decode_all(&self) -> Result<()> {
        let decode = || self.scan(&column_names(self.table), None, &mut |_| Ok(()));
        catch_unwind(AssertUnwindSafe(decode))
            .unwrap_or_else(|_| Err(undecodable(&self.file.file, "a page is invalid")))
    }

    /// Hands over batches that hold `columns`. `traces`, which is sorted, keeps only their rows.
    pub fn scan(
        &self,
        columns: &[&str],
        traces: Option<&[Text]>,
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.scan_rows(columns, |number| traces.map(|traces| self.rows_of(traces, number)).transpose(), visit)
    }

    /// The same for the rows that a filter keeps.
    pub fn scan_where(
        &self,
        columns: &[&str],
        filter: &dyn RowFilter,
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let tested = self.projection(filter.columns());
        let kept = |number| {
            let mut kept = Vec::new();
            if filter.may_keep(&|column| range_of(self.metadata.metadata().row_group(number), column)) {
                for batch in self.read_group(number, &tested, None)? {
                    kept.push(filter.keeps(&batch?)?);
                }
            }
            Ok(Some(RowSelection::from_filters(&kept)))
        };
        self.scan_rows(columns, kept, visit)
    }

    /// `rows` chooses among those of a row group.
    fn scan_rows(
        &self,
        columns: &[&str],
        rows: impl Fn(usize) -> Result<Option<RowSelection>>,
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let schema = self.projection(columns);
        for number in 0..self.metadata.metadata().num_row_groups() {
            let rows = rows(number)?;
            if rows.as_ref().is_none_or(RowSelection::selects_any) {
                for batch in self.read_group(number, &schema, rows)? {
                    visit(&batch?)?;
                }
            }
        }
        Ok(())
    }

    fn projection(&self, columns: &[&str]) -> SchemaRef {
        let all = schema_of(self.table);
        let fields: Vec<_> = all.fields().iter().filter(|field| columns.contains(&&**field.name())).cloned().collect();
        if fields.len() == all.fields().len() { all } else { Arc::new(Schema::new(fields)) }
    }

    /// The rows of some traces in a row group. Finding them first spares building the strings of all others.
    fn rows_of(&self, traces: &[Text], number: usize) -> Result<RowSelection> {
        let (mut ranges, mut offset) = (Vec::new(), 0);
        if may_hold(self.metadata.metadata().row_group(number), traces) {
            for batch in self.read_group(number, &self.projection(&["trace_id"]), None)? {
                let batch = batch?;
                let is_wanted = |id: &str| traces.binary_search_by(|wanted| (**wanted).cmp(id)).is_ok();
                let wanted = stretches(&batch)?.into_iter().filter(|(id, _)| is_wanted(id));
                ranges.extend(wanted.map(|(_, rows)| offset + rows.start..offset + rows.end));
                offset += batch.num_rows();
            }
        }
        Ok(RowSelection::from_consecutive_ranges(ranges.into_iter(), offset))
    }

    fn read_group(
        &self,
        number: usize,
        schema: &SchemaRef,
        rows: Option<RowSelection>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let group = self.metadata.metadata().row_group(number);
        let is_wanted = |&leaf: &usize| schema.column_with_name(group.column(leaf).column_descr().name()).is_some();
        let leaves: Vec<usize> = (0..group.num_columns()).filter(is_wanted).collect();
        let fetched = self.fetch(leaves.iter().map(|&leaf| group.column(leaf)))?;
        let group = RowGroup { file: self.metadata.metadata(), number, fetched: Arc::new(fetched) };
        let (schema, file) = (schema.clone(), self.file.file.clone());
        let batches = group.batches(leaves, rows).map_err(|error| undecodable(&file, error))?;
        let conformed = move |batch: Result<RecordBatch, ArrowError>| conform(&batch?, &schema);
        Ok(batches.map(move |batch| conformed(batch).map_err(|error| undecodable(&file, error))))
    }

    fn fetch<'c>(&self, chunks: impl Iterator<Item = &'c ColumnChunkMetaData>) -> Result<Fetched> {
        let size = self.file.size();
        let mut merged: Vec<Range<u64>> = Vec::new();
        for (start, length) in chunks.map(ColumnChunkMetaData::byte_range) {
            let range = start..start.saturating_add(length);
            match merged.last_mut() {
                Some(last) if (last.end..last.end.saturating_add(SLACK_BYTES)).contains(&range.start) => {
                    last.end = range.end
                }
                _ => merged.push(range),
            }
        }
        let tail_start = size - self.tail.len() as u64;
        let piece = |range: Range<u64>| match range.start >= tail_start {
            true => Ok((tail_start, self.tail.clone())),
            false => Ok((range.start, self.file.read(range)?)),
        };
        Ok(Fetched { size, pieces: merged.into_iter().map(piece).collect::<Result<_>>()? })
    }
}

fn undecodable(file: &DataFile, error: impl std::fmt::Display) -> anyhow::Error {
    file.damaged(format!("cannot be decoded ({error})")).into()
}

fn range_of(group: &RowGroupMetaData, column: &str) -> Option<(i64, i64)> {
    match group.columns().iter().find(|chunk| chunk.column_descr().name() == column)?.statistics()? {
        Statistics::Int64(bounds) => Some((*bounds.min_opt()?, *bounds.max_opt()?)),
        _ => None,
    }
}

/// Parts are sorted by `trace_id`, so its bounds rule out most row groups.
fn may_hold(group: &RowGroupMetaData, traces: &[Text]) -> bool {
    let statistics = group.columns().first().and_then(|column| column.statistics());
    let Some((min, max)) = statistics.and_then(|bounds| bounds.min_bytes_opt().zip(bounds.max_bytes_opt())) else {
        return true;
    };
    traces.get(traces.partition_point(|id| id.as_bytes() < min)).is_some_and(|id| id.as_bytes() <= max)
}
