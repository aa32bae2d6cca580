//! The lake: its layout, staging and publishing, and reading it back. Only here is the layout known.

pub mod identity;
mod index;
mod layout;
mod manifest;
mod parquet_file;
mod read;
mod rows;

pub use layout::{MANIFEST, is_own_name};
pub use read::{Capture, Lake, Selection, TableFiles, UnknownTrace, is_lake, retrying};
pub use rows::{Keys, TraceEntry};
