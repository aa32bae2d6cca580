//! Puts encoded columns together into a file, with a table's schema and the hints for pandas.

use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::Result;
use arrow_array::RecordBatch;
use foldhash::HashMap;
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescPtr;

use super::batches;
use super::chunk::Chunk;
use crate::schema::{Table, Type};

pub struct FileWriter<W: Write + Send> {
    table: &'static Table,
    pub(super) schema: SchemaDescPtr,
    writer: SerializedFileWriter<W>,
}

impl<W: Write + Send> FileWriter<W> {
    pub fn new(table: &'static Table, file: W) -> Result<Self> {
        /// Working these out takes longer than writing a small file.
        static KNOWN: LazyLock<Mutex<HashMap<&str, (SchemaDescPtr, WriterPropertiesPtr)>>> =
            LazyLock::new(Mutex::default);
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let found = known().get(table.name).cloned();
        let (schema, properties) = match found {
            Some(found) => found,
            None => {
                let described = describe(table, concat!("tracemill version ", env!("CARGO_PKG_VERSION")))?;
                known().entry(table.name).or_insert(described).clone()
            }
        };
        Ok(FileWriter { table, writer: SerializedFileWriter::new(file, schema.root_schema_ptr(), properties)?, schema })
    }

    /// Writes batches, which have all columns of the table, as one row group.
    pub fn add_batches(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let schema = self.schema.clone();
        self.add_row_group(self.table.columns().enumerate().map(|(place, column)| {
            batches::encode(column.ty, batches.iter().map(|batch| &**batch.column(place)), schema.column(place))
        }))
    }

    pub(super) fn add_row_group(&mut self, chunks: impl Iterator<Item = Result<Chunk>>) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for chunk in chunks {
            let Chunk { pages, description } = chunk?;
            group.append_column(&pages, description)?;
        }
        Ok(group.close().map(drop)?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.writer.close().map(drop)?)
    }
}

/// A file without rows. It names no release, so that `verify` expects the same bytes after an update.
pub fn placeholder(table: &Table) -> Result<Vec<u8>> {
    let (schema, properties) = describe(table, "tracemill")?;
    Ok(SerializedFileWriter::new(Vec::new(), schema.root_schema_ptr(), properties)?.into_inner()?)
}

fn describe(table: &Table, created_by: &str) -> Result<(SchemaDescPtr, WriterPropertiesPtr)> {
    let properties = WriterProperties::builder()
        .set_offset_index_disabled(true)
        .set_created_by(created_by.to_owned())
        .set_key_value_metadata(Some(vec![KeyValue::new("pandas".to_owned(), pandas_metadata(table))]));
    Ok((Arc::new(ArrowSchemaConverter::new().convert(&table.schema())?), Arc::new(properties.build())))
}

/// Without this, pandas turns integers with nulls into floats and booleans with nulls into objects.
fn pandas_metadata(table: &Table) -> String {
    let columns = table.columns().filter(|column| column.nullable).filter_map(|column| {
        let types = match column.ty {
            Type::Int => r#""pandas_type":"int64","numpy_type":"Int64""#,
            Type::Bool => r#""pandas_type":"bool","numpy_type":"boolean""#,
            _ => return None,
        };
        Some(format!(r#"{{"name":"{}",{types},"metadata":null}}"#, column.name))
    });
    format!(r#"{{"index_columns":[],"columns":[{}]}}"#, columns.collect::<Vec<_>>().join(","))
}
