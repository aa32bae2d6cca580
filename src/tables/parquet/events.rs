//! Writes an event table straight from a trace.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use parquet::schema::types::SchemaDescriptor;
use rayon::prelude::*;

use super::chunk::{Chunk, ChunkEncoder};
use super::file::FileWriter;
use crate::cpu::vectorised;
use crate::memory;
use crate::tables::packed::{EventSource, EventTable};
use crate::trace::Sym;

const ROW_GROUP_ROWS: usize = 1 << 17;
/// Few enough rows that their events stay in cache while every column is taken from them.
const BLOCK_ROWS: usize = 1024;

pub fn write_events(source: &EventSource, events: &EventTable, trace_id: &str, file: impl Write + Send) -> Result<()> {
    let mut writer = FileWriter::new(events.table, file)?;
    let (schema, row_count) = (writer.schema.clone(), (events.row_count)(source.trace));
    let groups: Vec<_> = ranges(0..row_count, ROW_GROUP_ROWS).collect();
    for side_by_side in groups.chunks(2 * rayon::current_num_threads()) {
        let encode = |rows: &Range<usize>| encode_group(source, events, trace_id, &schema, rows.clone());
        let encoded: Vec<Vec<Chunk>> = side_by_side.par_iter().map(encode).collect::<Result<_>>()?;
        encoded.into_iter().try_for_each(|chunks| writer.add_row_group(chunks.into_iter().map(Ok)))?;
    }
    writer.finish()
}

fn ranges(all: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(length).map(move |first| first..all.end.min(first + length))
}

fn encode_group(
    source: &EventSource,
    events: &EventTable,
    trace_id: &str,
    schema: &SchemaDescriptor,
    rows: Range<usize>,
) -> Result<Vec<Chunk>> {
    let mut encoders: Vec<_> = events.table.own_columns.iter().map(|column| ChunkEncoder::new(column.ty)).collect();
    let mut cells = Vec::with_capacity(BLOCK_ROWS);
    for block in ranges(rows.clone(), BLOCK_ROWS) {
        memory::check();
        for (encoder, fill) in encoders.iter_mut().zip(events.fills) {
            cells.clear();
            fill(source, block.clone(), &mut cells);
            vectorised(
                #[inline(always)]
                || encoder.push(&mut cells),
            );
        }
    }
    let key = ChunkEncoder::constant_text(rows.len()).finish(schema.column(0), &|_| trace_id.as_bytes());
    let text = |sym: Sym| source.trace.strings[sym].as_bytes();
    let own = encoders.into_iter().enumerate().map(|(index, encoder)| encoder.finish(schema.column(index + 1), &text));
    std::iter::once(key).chain(own).collect()
}
