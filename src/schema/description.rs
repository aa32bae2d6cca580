//! Describes a table and its columns: names, types, units and meanings.

use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};

use super::cell::{Cell, Text, Timestamp, Type};

#[derive(Debug)]
pub struct Column {
    pub name: &'static str,
    pub ty: Type,
    pub nullable: bool,
    /// The doc comment of the declaration.
    pub doc: &'static str,
}

impl Column {
    pub const fn of<T: Cell>(name: &'static str, doc: &'static str) -> Self {
        Column { name, ty: T::TYPE, nullable: T::NULLABLE, doc }
    }

    pub fn meaning(&self) -> &'static str {
        self.doc.trim()
    }

    /// The unit that the column's name promises.
    pub fn unit(&self) -> Option<&'static str> {
        const SUFFIXES: [(&str, &str); 7] = [
            ("_ns", "ns"),
            ("_ps", "ps"),
            ("_at", "UTC"),
            ("_pct", "%"),
            ("bytes_per_s", "bytes/s"),
            ("bytes", "bytes"),
            ("flops", "FLOPs"),
        ];
        SUFFIXES.iter().find(|(suffix, _)| self.name.ends_with(suffix)).map(|&(_, unit)| unit)
    }

    /// Every field is optional in the files, so that an upgrade can fill a new column with nulls.
    fn field(&self) -> Field {
        Field::new(self.name, self.ty.arrow(), true)
    }
}

/// Event tables have a file per trace; summary tables hold many traces per file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Event,
    Summary,
}

/// The columns that the lake puts in front of a summary table's own. An event table gets the first alone.
static KEY_COLUMNS: [Column; 5] = [
    Column::of::<Text>("trace_id", "The trace that the row belongs to."),
    Column::of::<Text>(
        "job",
        "What `--job-name` builds, else the label `job`, else the run without its dates and times.",
    ),
    Column::of::<Text>("run", "The trace's folder, relative to the root."),
    Column::of::<Option<i64>>("rank", "The rank in a distributed job."),
    Column::of::<Option<Timestamp>>("started_at", "When the trace began."),
];

#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    pub grain: Grain,
    /// The doc comment of the declaration.
    pub doc: &'static str,
    /// The columns after the key columns.
    pub own_columns: &'static [Column],
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Table {
    pub fn meaning(&self) -> &'static str {
        self.doc.trim()
    }

    pub fn key_columns(&self) -> &'static [Column] {
        match self.grain {
            Grain::Event => &KEY_COLUMNS[..1],
            Grain::Summary => &KEY_COLUMNS,
        }
    }

    /// All columns of the table's files, in order.
    pub fn columns(&self) -> impl Iterator<Item = &'static Column> + use<> {
        self.key_columns().iter().chain(self.own_columns)
    }

    /// The schema of the table's files.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns().map(Column::field).collect::<Vec<_>>()))
    }

    /// The schema of `Rows`: no key columns.
    pub fn own_schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.own_columns.iter().map(Column::field).collect::<Vec<_>>()))
    }
}
