//! Turns a trace into its tables, and lists all tables.

pub mod catalogue;
pub mod events;
mod interned_strings;
mod packed;
pub mod parquet;
mod saturated;
#[cfg(test)]
mod tests;
pub mod traces;

use std::io::Write;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;

use self::events::EVENT_TABLES;
use self::interned_strings::InternedStrings;
pub use self::packed::EventSource;
use self::packed::EventTable;
pub use self::saturated::clear_saturated;
use self::traces::TraceRow;
use crate::analysis::{self, Analysed, Options, Roofline, graphs};
use crate::link;
use crate::schema::{Grain, Row, Rows, Source, Table};
use crate::stopwatch::{Stage, timed};
use crate::trace::Trace;

/// All tables of one trace, in memory. As a [`Source`] it has no key columns.
pub struct TraceTables {
    pub trace: Trace,
    /// The trace's row of `traces`. The caller adds what follows from the input's name and place.
    pub row: TraceRow,
    analysed: Analysed,
    roofline: Roofline,
    interned: InternedStrings,
}

impl TraceTables {
    /// Links and analyses a trace as its reader left it.
    pub fn new(trace: Trace, options: &Options) -> Result<Self> {
        Self::beside(trace, options, |_| ()).map(|(tables, ())| tables)
    }

    /// The same, while other threads do some `work` on the event tables, which need no analysis.
    pub fn beside<T: Send>(
        mut trace: Trace,
        options: &Options,
        work: impl FnOnce(&EventSource) -> T + Send,
    ) -> Result<(Self, T)> {
        timed(Stage::Link, || link::link(&mut trace, options.step_marker.as_ref(), &options.rules))?;
        let interned = InternedStrings::new(&mut trace);
        let roofline = timed(Stage::Analyse, || Roofline::new(&trace, &options.rules));
        let (mut analysed, done) = rayon::join(
            || timed(Stage::Analyse, || analysis::analyse(&trace, &roofline, options)),
            || work(&EventSource { trace: &trace, roofline: &roofline, interned: &interned }),
        );
        if trace.graph_replays() > 0 {
            graphs::attribute_in_place(&mut analysed.summaries, &[])?;
        }
        analysed.summaries.append(&mut trace.ready_rows);
        analysed.summaries.retain(|rows| rows.batch.num_rows() > 0);
        clear_saturated(&mut analysed.summaries)?;
        let row = traces::content_row(&trace, &analysed.devices);
        Ok((TraceTables { trace, row, analysed, roofline, interned }, done))
    }

    /// The rows of the summary tables but `traces` and `labels`. A table can have no entry, or several.
    pub fn summaries(&self) -> &[Rows] {
        &self.analysed.summaries
    }

    /// Those rows and its row of `traces`, without the events.
    pub fn into_summaries(mut self) -> Vec<Rows> {
        self.analysed.summaries.push(Rows::of(&[self.row]));
        self.analysed.summaries
    }

    pub fn events(&self) -> EventSource<'_> {
        EventSource { trace: &self.trace, roofline: &self.roofline, interned: &self.interned }
    }
}

impl EventSource<'_> {
    /// The event tables in which the trace has rows.
    pub fn tables(&self) -> Vec<&'static Table> {
        let filled = EVENT_TABLES.iter().filter(|events| (events.row_count)(self.trace) > 0);
        filled.map(|events| events.table).collect()
    }

    /// Writes an event table as a Parquet file, on the current rayon pool.
    pub fn write(&self, table: &Table, trace_id: &str, file: impl Write + Send) -> Result<()> {
        timed(Stage::Parquet, || parquet::write_events(self, event_table(table)?, trace_id, file))
    }
}

fn event_table(table: &Table) -> Result<&'static EventTable> {
    let found = EVENT_TABLES.into_iter().find(|events| events.table == table);
    found.with_context(|| format!("`{}` is no event table", table.name))
}

impl Source for TraceTables {
    fn scan(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        const BATCH_ROWS: usize = 4096;
        if table == TraceRow::TABLE {
            return visit(&Rows::of(std::slice::from_ref(&self.row)).batch);
        }
        if table.grain == Grain::Summary {
            return self.analysed.summaries.scan(table, columns, visit);
        }
        let events = event_table(table)?;
        let row_count = (events.row_count)(&self.trace);
        let mut cells = Vec::new();
        for first in (0..row_count).step_by(BATCH_ROWS) {
            let wanted =
                table.own_columns.iter().zip(events.fills).filter(|(column, _)| columns.contains(&column.name));
            let arrays = wanted.map(|(column, fill)| {
                cells.clear();
                fill(&self.events(), first..row_count.min(first + BATCH_ROWS), &mut cells);
                (column.name, packed::to_array(column.ty, &cells, &self.trace.strings))
            });
            visit(&RecordBatch::try_from_iter(arrays)?)?;
        }
        Ok(())
    }
}
