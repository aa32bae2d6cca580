//! Declares tables, and turns their rows into Arrow and back.
//!
//! A table is declared once with [`table!`], beside the code that fills it. The declaration gives the row type, the
//! Arrow schema, the output of `tracemill schema` and the docs. [`select!`] declares a row type of a few columns,
//! and [`columns!`] a group of columns that several tables share.

mod cell;
mod description;
mod macros;
mod rows;

pub use cell::{Cell, Text, Timestamp, Type};
pub use description::{Column, Grain, Table};
pub(crate) use macros::{columns, select, table};
pub use rows::{MissingTable, Projection, Row, RowFilter, Rows, Source, UnknownTrace, read_column, write_column};

#[cfg(test)]
mod tests {
    use super::*;

    table! {
        /// One row per sample.
        Summary "samples" SampleRow {
            /// A name
            /// on two lines.
            name: Text,
            /// A time.
            wait_ns: Option<i64>,
        }
    }
    select! { struct Wait from SampleRow { wait_ns: i64 } }

    columns! {
        sizes Sizes {
            /// A count.
            calls: i64,
            /// A size.
            bytes: Option<i64>,
        }
    }
    table! {
        /// One row per name.
        Summary "sums" SumRow {
            /// A name.
            name: Text,
            ..sizes,
            /// A share.
            share: f64,
        }
    }

    #[test]
    fn a_group_of_columns_stands_where_the_table_names_it() {
        assert_eq!(SumRow::COLUMNS, ["name", "calls", "bytes", "share"]);
        assert_eq!(SumRow::TABLE.own_columns[2].meaning(), "A size.");
        let row = SumRow { share: 0.5, ..Sizes { calls: 2, bytes: Some(8) }.into() };
        assert_eq!((row.calls, row.bytes), (2, Some(8)));
    }

    fn samples() -> Vec<SampleRow> {
        vec![SampleRow { name: "a".into(), wait_ns: Some(3) }, SampleRow { name: "b".into(), wait_ns: None }]
    }

    #[test]
    fn rows_survive_arrow() {
        let source: &dyn Source = &vec![Rows::of(&samples())];
        assert_eq!(source.rows::<SampleRow>().unwrap(), samples());
    }

    #[test]
    fn a_null_where_none_is_expected_names_the_column() {
        let source: &dyn Source = &vec![Rows::of(&samples())];
        let error = format!("{:#}", source.rows::<Wait>().unwrap_err());
        assert!(error.contains("samples.wait_ns"), "{error}");
    }

    #[test]
    fn a_declaration_gives_meanings_and_units() {
        let [name, wait] = SampleRow::TABLE.own_columns else { panic!("two columns") };
        assert_eq!((name.meaning(), name.unit()), ("A name on two lines.", None));
        assert_eq!((wait.nullable, wait.unit()), (true, Some("ns")));
    }
}
