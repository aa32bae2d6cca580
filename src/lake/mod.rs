//! Writes and reads the lake. Only here is its layout known.
//!
//! A conversion writes a [`Staging`]. The [`Publisher`] takes some stagings into a `transaction`, which changes the
//! `ledger` and writes new `parts`. Adding its commit to the `log` makes the change, and the `mirror` then copies it to
//! the plain folders. A [`Lake`] reads one commit.

mod admission;
mod captures;
mod committer;
mod damaged;
mod data_file;
mod folder;
mod format1;
mod grouping;
pub mod identity;
mod index;
mod inputs;
mod intake;
mod layout;
mod ledger;
mod local_files;
mod log;
mod lost;
mod manifest;
mod marker;
mod mirror;
mod outcome;
mod parquet_file;
mod parts;
mod pending;
mod publisher;
mod read;
mod rebuild;
mod recipe;
mod record;
mod recordings;
mod remains;
mod repair;
mod retry;
mod row_group;
mod rows;
mod snapshot;
mod space;
mod staged;
mod staging;
#[cfg(test)]
mod tests;
mod transaction;
mod upgrade;
mod verify;
mod view_index;

pub use damaged::Damaged;
pub use grouping::group;
pub use inputs::{EARLIEST_RELEASE, Fate, InputRecord, Inputs, RELEASE};
pub use intake::ROUND_TRACES;
pub use layout::{MANIFEST, is_own_name};
pub use local_files::LocalFiles;
pub use lost::lost_tables;
pub use outcome::{Failure, Published};
pub use publisher::{Publisher, Removal, Wait};
pub use read::{Capture, Lake, Selection, has_published, is_lake, known_inputs};
pub use recipe::{Recipe, TableSet};
pub use record::{Files, TraceRecord};
pub use retry::{Retry, retrying, streaming};
pub use rows::{Keys, TraceEntry};
pub use snapshot::{Check, Snapshot, duckdb_rows};
pub use space::is_full;
pub use staged::Waiting;
pub use staging::{Inbox, Mode, NewTrace, Revises, Staging};
pub use verify::Verified;
