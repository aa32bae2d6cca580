//! Encodes a column of a summary table from its Arrow arrays.

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrowPrimitiveType};
use arrow_buffer::BooleanBufferBuilder;
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Chunk, ChunkEncoder};
use crate::schema::Type;
use crate::trace::{Id, Strings, Sym};

pub fn encode<'a>(ty: Type, arrays: impl Iterator<Item = &'a dyn Array>, column: ColumnDescPtr) -> Result<Chunk> {
    let (mut cells, mut is_present, mut strings) = (Vec::new(), BooleanBufferBuilder::new(0), Strings::default());
    for array in arrays {
        match array.nulls() {
            Some(nulls) => is_present.append_buffer(nulls.inner()),
            None => is_present.append_n(array.len(), true),
        }
        let appended = match ty {
            Type::Int => append::<Int64Type>(array, &mut cells, |number| number),
            Type::Timestamp => append::<TimestampMicrosecondType>(array, &mut cells, |time| time),
            Type::Float => append::<Float64Type>(array, &mut cells, |number| number.to_bits() as i64),
            Type::Bool => array.as_boolean_opt().map(|flags| cells.extend(flags.iter().flatten().map(i64::from))),
            Type::Text => array.as_string_opt::<i32>().map(|texts| {
                let mut last = ("", Sym::default());
                cells.extend(texts.iter().flatten().map(|text| {
                    if text != last.0 {
                        last = (text, strings.intern(text));
                    }
                    last.1.index() as i64
                }));
            }),
        };
        appended.with_context(|| format!("the column {} is not of type {}", column.name(), ty.name()))?;
    }
    ChunkEncoder::whole(ty, &cells, &is_present.finish()).finish(column, &|text| strings.bytes(text))
}

fn append<T: ArrowPrimitiveType>(
    array: &dyn Array,
    cells: &mut Vec<i64>,
    cell: impl Fn(T::Native) -> i64,
) -> Option<()> {
    let array = array.as_primitive_opt::<T>()?;
    match array.null_count() {
        0 => cells.extend(array.values().iter().copied().map(cell)),
        _ => cells.extend(array.iter().flatten().map(cell)),
    }
    Some(())
}
