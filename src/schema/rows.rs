//! Converts typed rows to Arrow batches and back, and declares the [`Source`] that tables are read from.

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};

use super::cell::Cell;
use super::description::Table;
use crate::memory;

/// A row type that can be read from some columns of a table. Made by `select!`.
pub trait Projection: Sized {
    const FROM: &'static Table;
    const COLUMNS: &'static [&'static str];

    fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>>;
}

/// The row type of a table, without the key columns. Made by `table!`.
pub trait Row: Projection {
    const TABLE: &'static Table;

    fn to_arrays(rows: &[Self]) -> Vec<ArrayRef>;
}

/// One trace's rows of one table, without the key columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    pub table: &'static Table,
    pub batch: RecordBatch,
}

impl Rows {
    pub fn of<R: Row>(rows: &[R]) -> Self {
        let batch = RecordBatch::try_new(R::TABLE.own_schema(), R::to_arrays(rows));
        Rows { table: R::TABLE, batch: batch.expect("the arrays and the schema come from one declaration") }
    }
}

pub fn write_column<T: Cell>(cells: &mut dyn Iterator<Item = Option<&T>>) -> ArrayRef {
    memory::check();
    T::to_array(cells)
}

pub fn read_column<T: Cell>(table: &Table, batch: &RecordBatch, name: &str) -> Result<std::vec::IntoIter<T>> {
    memory::check();
    let cells = batch.column_by_name(name).context("is missing").and_then(|array| T::read(array));
    Ok(cells.with_context(|| format!("column {}.{name}", table.name))?.into_iter())
}

/// The error of a [`Source`] for an event table that was not kept.
#[derive(Debug, thiserror::Error)]
#[error("the table `{0}` was not kept for this trace: convert it again with `--force --tables all`")]
pub struct MissingTable(pub &'static str);

/// The error for a trace that has no tables.
#[derive(Debug, thiserror::Error)]
#[error("the lake holds no trace `{0}`")]
pub struct UnknownTrace(pub String);

/// Chooses rows by a few of their columns, so that a [`Source`] need not decode the others.
pub trait RowFilter {
    /// Those that the table lacks are passed over.
    fn columns(&self) -> &[&'static str];

    /// Whether it can keep any of some rows. `range` gives the least and the most of a column in them, where known.
    fn may_keep(&self, range: &dyn Fn(&str) -> Option<(i64, i64)>) -> bool;

    fn keeps(&self, batch: &RecordBatch) -> Result<BooleanArray>;
}

/// Tables to read from: of one trace, in memory or in a lake, or of a whole lake.
pub trait Source: Sync {
    /// Hands over the rows of `table` in order, in batches that hold at least `columns`.
    fn scan(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()>;

    /// The same for the rows of an event table that a filter keeps.
    fn scan_where(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        filter: &dyn RowFilter,
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.scan(table, &[columns, filter.columns()].concat(), &mut |batch| {
            visit(&arrow_select::filter::filter_record_batch(batch, &filter.keeps(batch)?)?)
        })
    }
}

impl dyn Source + '_ {
    /// Visits the rows of a table without holding them all.
    pub fn for_each<R: Projection>(&self, mut visit: impl FnMut(R) -> Result<()>) -> Result<()> {
        self.scan(R::FROM, R::COLUMNS, &mut |batch| in_blocks(batch, |rows| rows.into_iter().try_for_each(&mut visit)))
    }

    pub fn rows<R: Projection>(&self) -> Result<Vec<R>> {
        let mut rows = Vec::new();
        let mut append = |mut more: Vec<R>| {
            if rows.is_empty() {
                rows = more;
                return Ok(());
            }
            if rows.capacity() - rows.len() < more.len() {
                rows.reserve_exact(memory::room_to_grow::<R>(rows.len(), more.len()));
            }
            rows.append(&mut more);
            Ok(())
        };
        self.scan(R::FROM, R::COLUMNS, &mut |batch| in_blocks(batch, &mut append))?;
        Ok(rows)
    }
}

/// A batch can be a whole table, and its rows take several times its memory.
fn in_blocks<R: Projection>(batch: &RecordBatch, mut visit: impl FnMut(Vec<R>) -> Result<()>) -> Result<()> {
    const BLOCK_ROWS: usize = 8192;
    let count = batch.num_rows();
    if count <= BLOCK_ROWS {
        return visit(R::from_batch(batch)?);
    }
    let mut blocks = (0..count).step_by(BLOCK_ROWS).map(|first| batch.slice(first, BLOCK_ROWS.min(count - first)));
    blocks.try_for_each(|block| visit(R::from_batch(&block)?))
}

impl Source for Vec<Rows> {
    fn scan(
        &self,
        table: &'static Table,
        _columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.iter().filter(|rows| rows.table == table).try_for_each(|rows| visit(&rows.batch))
    }
}
