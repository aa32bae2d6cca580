//! Writes the parts of summary tables. A part's rows are sorted by `trace_id`.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use arrow_array::RecordBatch;

use super::parquet_file::ParquetFile;
use super::rows::{TraceEntry, column_names, stretches};
use crate::schema::{Row, Table};
use crate::tables::parquet::FileWriter;
use crate::tables::traces::TraceRow;

/// Reading one trace's rows costs reading its row groups.
const ROW_GROUP_ROWS: usize = 8192;

/// The rows of one part of `traces`.
pub fn entries(file: &ParquetFile) -> Result<Vec<TraceEntry>> {
    let mut entries = Vec::new();
    file.scan(&column_names(TraceRow::TABLE), None, &mut |batch| {
        entries.append(&mut TraceEntry::from_batch(batch)?);
        Ok(())
    })?;
    Ok(entries)
}

/// Encodes the rows of `old` whose trace it `keeps`, and among them the rows in `new`, which is sorted by id.
///
/// Returns the file, unless it would have no rows.
pub fn merge<'a>(
    table: &'static Table,
    old: Option<&ParquetFile>,
    keeps: impl Fn(&str) -> bool,
    new: impl Iterator<Item = Result<(&'a str, RecordBatch)>>,
) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let mut writer = PartWriter::new(table, &mut bytes)?;
    let mut new = new.peekable();
    if let Some(old) = old {
        old.refuse_unknown_columns()?;
        old.scan(&column_names(table), None, &mut |batch| {
            // Neighbours go on as one slice, since a slice costs as much as a hundred rows.
            let mut kept = 0..0;
            for (trace_id, rows) in stretches(batch)? {
                while let Some(earlier) = new.next_if(|rows| !matches!(rows, Ok((new_id, _)) if *new_id > trace_id)) {
                    writer.push_rows(batch, std::mem::replace(&mut kept, rows.start..rows.start))?;
                    writer.push(earlier?.1)?;
                }
                match keeps(trace_id) {
                    true => kept.end = rows.end,
                    false => writer.push_rows(batch, std::mem::replace(&mut kept, rows.end..rows.end))?,
                }
            }
            writer.push_rows(batch, kept)
        })?;
    }
    new.try_for_each(|rows| writer.push(rows?.1))?;
    Ok(writer.finish()?.then_some(bytes))
}

/// Gathers the small batches of single traces into row groups.
struct PartWriter<W: Write + Send> {
    writer: FileWriter<W>,
    has_rows: bool,
    pending: Vec<RecordBatch>,
    pending_rows: usize,
}

impl<W: Write + Send> PartWriter<W> {
    fn new(table: &'static Table, out: W) -> Result<Self> {
        Ok(PartWriter { writer: FileWriter::new(table, out)?, has_rows: false, pending: Vec::new(), pending_rows: 0 })
    }

    fn push_rows(&mut self, batch: &RecordBatch, rows: Range<usize>) -> Result<()> {
        if rows.is_empty() { Ok(()) } else { self.push(batch.slice(rows.start, rows.len())) }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        // The writer holds a row group whole, and one trace can have millions of rows.
        const MOST_ROWS: usize = 8 * ROW_GROUP_ROWS;
        let count = batch.num_rows();
        if count > MOST_ROWS {
            let mut slices =
                (0..count).step_by(MOST_ROWS).map(|first| batch.slice(first, MOST_ROWS.min(count - first)));
            return slices.try_for_each(|slice| self.push(slice));
        }
        self.pending_rows += count;
        self.pending.push(batch);
        if self.pending_rows >= ROW_GROUP_ROWS { self.end_row_group() } else { Ok(()) }
    }

    fn end_row_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.pending_rows) > 0 {
            self.writer.add_batches(&self.pending)?;
            self.has_rows = true;
        }
        self.pending.clear();
        Ok(())
    }

    fn finish(mut self) -> Result<bool> {
        self.end_row_group()?;
        self.writer.finish().map(|()| self.has_rows)
    }
}
