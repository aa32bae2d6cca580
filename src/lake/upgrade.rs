//! Makes a lake, and brings an older one up to this release's format and columns.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::committer::Committer;
use super::damaged::Damaged;
use super::data_file::DataFile;
use super::ledger::Ledger;
use super::log::{Commit, Entry, Head};
use super::outcome::Failure;
use super::parquet_file::ParquetFile;
use super::rebuild::{Depth, Rebuild};
use super::record::TraceRecord;
use super::rows::Unknown;
use super::transaction::Transaction;
use super::{format1, layout, marker};
use crate::schema::Row;
use crate::store::Location;
use crate::tables::catalogue;
use crate::tables::traces::TraceRow;

/// Whether the place is only claimed for a lake.
pub fn is_new(root: &Location, head: &Head) -> Result<bool> {
    Ok(head.manifest.is_none() && head.newest.is_none() && !root.join(TraceRow::TABLE.name).exists()?)
}

/// Gives a new lake its first commit. If the next follows at once, the plain folders are left to that one.
pub fn begin(committer: &mut Committer) -> Result<()> {
    let head = committer.head()?;
    let is_brief = is_new(committer.root, &head)? && marker::list(committer.root)?.0.len() <= 1;
    // If another publisher came first, or this failed, `current` sorts it out.
    if is_brief && !matches!(start_log(committer, &head), Ok(true)) {
        committer.forget_head();
    }
    Ok(())
}

/// The newest commit of a lake that has a log, and all tables and columns of this release.
pub fn current(committer: &mut Committer) -> Result<Entry> {
    for _ in 0..16 {
        let head = committer.head()?;
        let is_committed = match &head.newest {
            Some(newest) if !newest.commit.is_outdated() => return Ok(newest.clone()),
            Some(newest) => committer.change(newest, add_columns)?.is_some(),
            None => match start_log(committer, &head) {
                // Another publisher's upgrade changes the files that this one reads.
                Err(_) if Head::read(committer.root).is_ok_and(|now| now.newest.is_some()) => false,
                outcome => outcome?,
            },
        };
        if is_committed { committer.mirror(BTreeSet::new())? } else { committer.forget_head() }
    }
    bail!("cannot upgrade {}: it keeps changing, or refuses conditional writes", committer.root)
}

fn add_columns(transaction: &mut Transaction) -> Result<()> {
    let root = &transaction.work.root;
    for part in 0..transaction.ledger.part_count() {
        for name in transaction.ledger.tables(part).keys() {
            let table = catalogue::named(name).ok_or_else(|| Unknown(format!("table `{name}`")))?;
            if let Some(file) = transaction.ledger.part_file(root, name, part) {
                ParquetFile::open(&file, table)?.refuse_unknown_columns()?;
                transaction.rows.import(part, table, file);
            }
        }
        transaction.parts.insert(part);
    }
    let records: Vec<_> = transaction.ledger.records().collect();
    root.overlapping(|| records.into_par_iter().try_for_each(|record| refuse_unknown_events(root, record)))?;
    transaction.renew_derived_files();
    Ok(())
}

/// An upgrade leaves event files alone, but `reanalyse` would then write them again without what it does not know.
fn refuse_unknown_events(root: &Location, record: &TraceRecord) -> Result<()> {
    record.event_tables.iter().try_for_each(|(name, stored)| {
        let table = catalogue::named(name).ok_or_else(|| Unknown(format!("table `{name}`")))?;
        let file = DataFile::stored(root, layout::event_file(name, &record.trace_id), &stored);
        // A damaged file is for `verify` to find, and stops no writer.
        Damaged::split(ParquetFile::open(&file, table))?.map_or(Ok(()), |file| file.refuse_unknown_columns())
    })
}

/// Makes the first commit: an empty one, or one that holds a lake of format 1. Says whether it was this publisher's.
fn start_log(committer: &mut Committer, head: &Head) -> Result<bool> {
    let root = committer.root;
    if !root.join(layout::CLAIM).exists()? {
        ensure!(
            root.join(format1::TRACE_PAGES).exists()?,
            "a lake without its `_state` can only be read. `tracemill verify --repair {root}` makes that anew"
        );
        root.join(layout::CLAIM).write(layout::CLAIM_TEXT)?;
    }
    let generation = head.manifest.as_ref().map(|it| format1::finish_plan(root, it.generation)).transpose()?;
    let remains = format1::remains(root)?;
    let rebuild = Rebuild::examine(root, &remains, None, Depth::Footers)?;
    // The upgrade would write over a part that someone may yet want to look at.
    if let Some(loss) = rebuild.losses.iter().find(|loss| loss.is_part) {
        bail!(loss.damaged.clone());
    }
    if generation.is_some() {
        (committer.notify)(&format!(
            "upgrading {root} to this release's format. `tracemill reanalyse` gives its traces the new figures"
        ));
    }
    for (damaged, _) in &remains.damage {
        (committer.notify)(&format!("{root}/{} {}, and is made anew from the tables", damaged.file, damaged.fault));
    }
    let mut ledger = Ledger::default();
    ledger.inputs = remains.inputs;
    let install = |transaction: &mut Transaction| {
        transaction.failures.extend(rebuild.losses.iter().map(|loss| Failure {
            source: root.join(&loss.damaged.file).to_string(),
            error: format!("it {}. Converting its input again brings it back", loss.damaged.fault),
        }));
        rebuild.install(transaction)
    };
    Ok(committer.commit(Commit::first(generation.map_or(0, |it| it + 1)), ledger, install)?.is_some())
}
