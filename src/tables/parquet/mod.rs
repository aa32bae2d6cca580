//! Writes tables as Parquet files.
//!
//! The pages are encoded here, because a trace's strings are already interned, most columns are constant and most
//! pages are small: a general writer would hash every cell again, and set a compressor up for each column. The `parquet`
//! crate writes page headers and footers. `benches/page_encoder.rs` measures what that gains.

mod batches;
mod chunk;
mod encodings;
mod events;
mod file;

pub(super) use self::events::write_events;
pub use self::file::{FileWriter, placeholder};
