//! Packs every cell of an event table, of any type, into one `i64` on its way out of a trace.
//!
//! A column is computed for a block of rows when it is wanted and then dropped, so no event table is ever held whole.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::{ArrayRef, BooleanArray, DictionaryArray, Float64Array, Int64Array, UInt32Array};

use super::interned_strings::InternedStrings;
use crate::analysis::Roofline;
use crate::schema::{Table, Text, Type};
use crate::trace::{Id, OptFloat, OptInt, OptSmall, Strings, Sym, Trace};

pub const NULL: i64 = i64::MIN;

/// A value that can fill a column of type `Column`.
pub trait Packs<Column> {
    fn pack(self) -> i64;
}

macro_rules! packs {
    ($($value:ty => $column:ty: |$name:ident| $packed:expr;)*) => {$(
        impl Packs<$column> for $value {
            #[inline(always)]
            fn pack(self) -> i64 {
                let $name = self;
                $packed
            }
        }
    )*};
}

packs! {
    i64 => i64: |value| value;
    bool => bool: |value| i64::from(value);
    Sym => Text: |sym| sym.index() as i64;
    OptInt => Option<i64>: |value| value.get().unwrap_or(NULL);
    OptSmall => Option<i64>: |value| value.get().unwrap_or(NULL);
    // Adding zero turns -0.0, whose bits are those of NULL, into 0.0.
    OptFloat => Option<f64>: |value| value.get().map_or(NULL, |value| (value + 0.0).to_bits() as i64);
}

impl<Column, Value: Packs<Column>> Packs<Option<Column>> for Option<Value> {
    #[inline(always)]
    fn pack(self) -> i64 {
        self.map_or(NULL, Value::pack)
    }
}

/// What the cells of the event tables are taken from.
pub struct EventSource<'a> {
    pub trace: &'a Trace,
    pub roofline: &'a Roofline,
    pub interned: &'a InternedStrings,
}

/// Appends the packed cells of a range of rows.
pub type Fill = fn(&EventSource, Range<usize>, &mut Vec<i64>);

pub struct EventTable {
    pub table: &'static Table,
    pub row_count: fn(&Trace) -> usize,
    /// One for each of the table's own columns.
    pub fills: &'static [Fill],
}

/// Declares an event table as [`table!`](crate::schema::table) does, with the expression that gives each cell.
macro_rules! event_table {
    ($(#[doc = $doc:literal])+ $constant:ident $table:literal $name:ident
     |$source:ident, $trace:ident, $index:ident, $event:ident in $events:ident| {
        $($(#[doc = $column_doc:literal])+ $field:ident: $ty:ty = $value:expr),* $(,)?
    }) => {
        $crate::schema::table! {
            $(#[doc = $doc])+
            Event $table $name { $($(#[doc = $column_doc])+ $field: $ty),* }
        }

        #[allow(unused_variables)]
        pub const $constant: $crate::tables::packed::EventTable = $crate::tables::packed::EventTable {
            table: <$name as $crate::schema::Row>::TABLE,
            row_count: |trace| trace.$events.len(),
            fills: &[$(|$source, rows, cells| {
                let $trace = $source.trace;
                let events = rows.clone().zip(&$trace.$events.as_slice()[rows]);
                cells.extend(events.map(|($index, $event)| $crate::tables::packed::Packs::<$ty>::pack($value)));
            }),*],
        };
    };
}

pub(super) use event_table;

pub fn to_array(ty: Type, cells: &[i64], strings: &Strings) -> ArrayRef {
    let cells = cells.iter().map(|&cell| (cell != NULL).then_some(cell));
    match ty {
        Type::Int | Type::Timestamp => Arc::new(cells.collect::<Int64Array>()),
        Type::Float => Arc::new(cells.map(|cell| Some(f64::from_bits(cell? as u64))).collect::<Float64Array>()),
        Type::Bool => Arc::new(cells.map(|cell| Some(cell? != 0)).collect::<BooleanArray>()),
        Type::Text => {
            let mut values = LargeStringBuilder::new();
            let mut keys = foldhash::HashMap::default();
            let mut key = |cell: i64| {
                let next = keys.len() as u32;
                *keys.entry(cell).or_insert_with(|| {
                    values.append_value(&strings[Sym::new(cell as usize)]);
                    next
                })
            };
            let keys: UInt32Array = cells.map(|cell| cell.map(&mut key)).collect();
            Arc::new(DictionaryArray::new(keys, Arc::new(values.finish())))
        }
    }
}
