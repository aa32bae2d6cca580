//! Puts the key columns in front of rows, as a lake holds them.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray, new_null_array};
use arrow_schema::{Field, Schema};

use crate::schema::{Cell, Projection, Row, Rows, Table, Text, Timestamp, select};
use crate::tables::catalogue;
use crate::tables::traces::TraceRow;

select! {
    /// The columns that every summary table starts with.
    pub struct Keys from TraceRow {
        trace_id: Text,
        job: Text,
        run: Text,
        rank: Option<i64>,
        started_at: Option<Timestamp>,
    }
}

impl Keys {
    /// Puts the key columns in front of a trace's rows of a summary table.
    pub fn attach(&self, rows: &Rows) -> Result<RecordBatch> {
        fn repeat<T: Cell>(cell: &T, count: usize) -> ArrayRef {
            T::to_array(&mut std::iter::repeat_n(Some(cell), count))
        }
        let count = rows.batch.num_rows();
        let text = |text: &Text| Arc::new(StringArray::new_repeated(text, count)) as ArrayRef;
        let mut arrays = vec![
            text(&self.trace_id),
            text(&self.job),
            text(&self.run),
            repeat(&self.rank, count),
            repeat(&self.started_at, count),
        ];
        arrays.extend_from_slice(rows.batch.columns());
        RecordBatch::try_new(schema_of(rows.table), arrays).with_context(|| format!("rows of `{}`", rows.table.name))
    }
}

/// A whole row of `traces`.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct TraceEntry {
    pub trace_id: Text,
    pub job: Text,
    pub run: Text,
    pub rank: Option<i64>,
    pub started_at: Option<Timestamp>,
    #[serde(flatten)]
    pub row: TraceRow,
}

impl TraceEntry {
    pub fn new(Keys { trace_id, job, run, rank, started_at }: Keys, row: TraceRow) -> Self {
        TraceEntry { trace_id, job, run, rank, started_at, row }
    }

    pub fn keys(&self) -> Keys {
        let TraceEntry { trace_id, job, run, rank, started_at, .. } = self;
        Keys { trace_id: trace_id.clone(), job: job.clone(), run: run.clone(), rank: *rank, started_at: *started_at }
    }

    pub(super) fn to_batch(entries: &[Self]) -> Result<RecordBatch> {
        fn column<T: Cell>(entries: &[TraceEntry], cell: fn(&TraceEntry) -> &T) -> ArrayRef {
            T::to_array(&mut entries.iter().map(|entry| Some(cell(entry))))
        }
        let mut arrays = vec![
            column(entries, |entry| &entry.trace_id),
            column(entries, |entry| &entry.job),
            column(entries, |entry| &entry.run),
            column(entries, |entry| &entry.rank),
            column(entries, |entry| &entry.started_at),
        ];
        arrays.extend(TraceRow::to_arrays(&entries.iter().map(|entry| entry.row.clone()).collect::<Vec<_>>()));
        Ok(RecordBatch::try_new(schema_of(TraceRow::TABLE), arrays)?)
    }

    pub(super) fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        let pairs = Keys::from_batch(batch)?.into_iter().zip(TraceRow::from_batch(batch)?);
        Ok(pairs.map(|(keys, row)| TraceEntry::new(keys, row)).collect())
    }
}

/// [`Table::schema`], made once, since it is asked for with every trace.
pub fn schema_of(table: &'static Table) -> Arc<Schema> {
    static SCHEMAS: LazyLock<foldhash::HashMap<&str, Arc<Schema>>> =
        LazyLock::new(|| catalogue::all().map(|table| (table.name, table.schema())).collect());
    SCHEMAS.get(table.name).cloned().unwrap_or_else(|| table.schema())
}

pub fn column_names(table: &Table) -> Vec<&'static str> {
    table.columns().map(|column| column.name).collect()
}

/// Fails if `found` has a column that only a later build knows, which writing the rows again would lose.
pub fn refuse_unknown_columns(table: &Table, found: &Schema) -> Result<()> {
    match found.fields().iter().find(|field| table.columns().all(|column| column.name != field.name())) {
        Some(field) => Err(Unknown(format!("column `{}.{}`", table.name, field.name())).into()),
        None => Ok(()),
    }
}

/// The error for a table or a column that this build would lose.
#[derive(Debug, thiserror::Error)]
#[error("a newer build of tracemill wrote the {0}, which this one does not know. Upgrade tracemill")]
pub struct Unknown(pub String);

/// Gives a batch exactly the fields of `schema`, with nulls for those that an older release did not write.
pub fn conform(batch: &RecordBatch, schema: &Arc<Schema>) -> Result<RecordBatch> {
    let array = |(place, field): (usize, &Arc<Field>)| {
        let is_in_place = batch.schema_ref().fields().get(place).is_some_and(|own| own.name() == field.name());
        let found = if is_in_place { Some(batch.column(place)) } else { batch.column_by_name(field.name()) };
        found.cloned().unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        schema.fields().iter().enumerate().map(array).collect(),
        &options,
    )?)
}

/// The stretches of a batch that belong to one trace each.
pub fn stretches(batch: &RecordBatch) -> Result<Vec<(&str, Range<usize>)>> {
    let ids = batch.column_by_name("trace_id").and_then(|ids| ids.as_string_opt::<i32>());
    let ids = ids.context("the column trace_id is missing")?;
    let mut stretches: Vec<(&str, Range<usize>)> = Vec::new();
    for row in 0..batch.num_rows() {
        match stretches.last_mut() {
            Some((id, rows)) if *id == ids.value(row) => rows.end += 1,
            _ => stretches.push((ids.value(row), row..row + 1)),
        }
    }
    Ok(stretches)
}
