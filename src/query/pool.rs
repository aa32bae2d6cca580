//! Runs shipped queries and views on a few traces, from a lake or in memory, as if they were one job's newest capture.
//!
//! That gives `summary` and the pages of the report their figures from the same SQL as `tracemill query`.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use serde::de::DeserializeOwned;

use super::answer::Answer;
use super::binding;
use super::definition::Query;
use super::engine::{self, Engine};
use super::statement::Statement;
use super::views;
use crate::lake::TraceEntry;
use crate::schema::{Cell, Column, Source, Table};
use crate::tables::catalogue;

pub struct Pool<'a> {
    entries: &'a [TraceEntry],
    tables: &'a dyn Source,
    /// Each trace is a job of its own, named by its id.
    is_split: bool,
    engine: Mutex<Engine>,
}

impl<'a> Pool<'a> {
    /// `tables` holds just the traces of `entries`. If they are several, it has the key columns too.
    pub fn new(entries: &'a [TraceEntry], tables: &'a dyn Source) -> Result<Self> {
        Ok(Pool { entries, tables, is_split: false, engine: Mutex::new(Engine::new(&binding::for_all_rows())?) })
    }

    /// The same traces with rows for each, whose `job` is its id.
    pub fn by_trace(&self) -> Result<Pool<'a>> {
        Ok(Pool { is_split: true, ..Pool::new(self.entries, self.tables)? })
    }

    /// All rows of a shipped query or a view. The views that it reads are computed once for the pool.
    pub fn rows<Row: DeserializeOwned>(&self, query: &Query) -> Result<Vec<Row>> {
        let statement = query.statement()?;
        let mut engine = self.engine.lock().unwrap_or_else(PoisonError::into_inner);
        let columns = engine::without_panics(|| {
            for (name, view) in views::read_by(statement) {
                if !engine.has(name) {
                    self.load(&engine, view.statement())?;
                    engine.define(name, view.statement(), true)?;
                }
            }
            self.load(&engine, statement)?;
            engine.run(statement)
        });
        Answer { columns: columns?, why_empty: None, caveat: None }.rows()
    }

    /// Gives the engine the columns that a statement names, of the tables that it reads.
    fn load(&self, engine: &Engine, statement: &Statement) -> Result<()> {
        for table in catalogue::all().filter(|table| statement.relations().any(|name| name == table.name)) {
            let columns: Vec<_> = table.columns().filter(|column| statement.words.contains(column.name)).collect();
            let stored: Vec<_> = columns.iter().filter_map(|column| self.stored_as(table, column)).collect();
            let first = table.own_columns[0].name;
            let mut names: Vec<_> = stored.into_iter().chain([first]).collect();
            names.sort_unstable();
            names.dedup();
            let mut batches = Vec::new();
            self.tables.scan(table, &names, &mut |batch| {
                batches.push(columns.iter().map(|column| self.cells(table, column, batch)).collect::<Result<_>>()?);
                Ok(())
            })?;
            engine.add_rows(table.name, &columns, &batches)?;
        }
        Ok(())
    }

    /// The column of the source that a column's cells come from, unless they are the same in every row.
    fn stored_as(&self, table: &Table, column: &Column) -> Option<&'static str> {
        let is_key = table.key_columns().iter().any(|key| key.name == column.name);
        match column.name {
            "job" | "capture_id" => (self.is_split && self.entries.len() != 1).then_some("trace_id"),
            "is_recording" => None,
            name => (!is_key || self.entries.len() != 1).then_some(name),
        }
    }

    fn cells(&self, table: &Table, column: &Column, batch: &RecordBatch) -> Result<ArrayRef> {
        fn repeated<T: Cell>(cell: &T, batch: &RecordBatch) -> ArrayRef {
            T::to_array(&mut std::iter::repeat_n(Some(cell), batch.num_rows()))
        }
        if let Some(name) = self.stored_as(table, column) {
            return batch.column_by_name(name).cloned().with_context(|| format!("{}.{name} is missing", table.name));
        }
        Ok(match (column.name, self.entries) {
            ("run", [only]) => repeated(&only.run, batch),
            ("rank", [only]) => repeated(&only.rank, batch),
            ("started_at", [only]) => repeated(&only.started_at, batch),
            // A recording is no capture of its job, but has figures of its own.
            ("is_recording", _) => repeated(&false, batch),
            (_, [only]) => repeated(&only.trace_id, batch),
            _ => Arc::new(StringArray::new_repeated("", batch.num_rows())),
        })
    }
}
