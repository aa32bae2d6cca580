//! Makes the plain folders, which pandas and DuckDB read, equal the newest commit.
//!
//! tracemill itself never reads them, so a stale file here loses nothing. On a disk the publisher's lock keeps writers
//! apart. In a bucket a write can arrive late, so each file that can be replaced is written on condition that it still
//! has the version that it had when the commit was seen to be the newest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::damaged::{Damaged, MISSING, read_or_empty};
use super::data_file::{DataFile, Stored};
use super::folder::Folder;
use super::ledger::Ledger;
use super::log::{Entry, Head};
use super::{identity, layout, view_index};
use crate::schema::{Row, Table, Text};
use crate::store::{Listed, Location, Version};
use crate::tables::catalogue;
use crate::tables::parquet::placeholder;
use crate::tables::traces::TraceRow;

/// What a plain file holds.
pub enum Content {
    /// A trace's file. On a disk it is a hard link.
    Linked(Stored),
    /// A part. It is a true copy, so that the history outlives damage to either.
    Copied(Stored),
    Placeholder(&'static Table),
    RunIndex(Text),
    /// It is written when the list of runs changes, so a lake that never had views has none.
    LakeIndex {
        is_empty: bool,
    },
    Sql,
}

/// One phase ends before the next begins, so that a table always has a file, and `traces` names no trace too early.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Placeholders,
    Deletions,
    Rows,
    Traces,
    Indexes,
    Leftovers,
}

struct Step<'a> {
    phase: Phase,
    name: &'a str,
    /// `None` deletes the file.
    content: Option<&'a Content>,
    version: Option<Version>,
}

/// The plain files that commits have changed since `tracemill.json` was written. `None` where that cannot be told.
pub fn outdated(root: &Location, head: &Head, newest: &Entry) -> Result<Option<BTreeSet<String>>> {
    let Some(manifest) = &head.manifest else { return Ok(None) };
    let mut names = BTreeSet::new();
    for generation in manifest.generation + 1..=newest.commit.generation {
        let Some(entry) = newest.at(root, generation)? else { return Ok(None) };
        names.extend(entry.changes()?.plain);
    }
    Ok(Some(names))
}

pub struct Mirror<'a> {
    pub root: &'a Location,
    pub ledger: &'a Ledger,
    /// The text of `lake.sql`.
    pub sql: &'a str,
    /// The files that this publisher has just written.
    pub work: Option<&'a Folder>,
}

impl Mirror<'_> {
    /// The plain files of the lake. Of those that belong to a trace or a run, only the ones whose id is wanted.
    pub fn expected(&self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, Content> {
        let (ledger, mut files) = (self.ledger, BTreeMap::new());
        let mut filled: HashSet<&str> = ledger.filled_event_tables().into_iter().collect();
        for part in 0..ledger.part_count() {
            for (table, stored) in ledger.tables(part).iter().filter(|(table, _)| catalogue::named(table).is_some()) {
                files.insert(layout::part_file(table, part), Content::Copied(stored.clone()));
                filled.insert(table);
            }
        }
        let empty = catalogue::all().filter(|table| !filled.contains(table.name));
        files.extend(empty.map(|table| (layout::empty_file(table.name), Content::Placeholder(table))));
        let of_traces = ledger.records().filter(|record| is_wanted(&record.trace_id)).flat_map(|record| record.files());
        files.extend(of_traces.map(|(name, stored)| (name, Content::Linked(stored))));
        let listed: Vec<&Text> = ledger.runs().filter(|run| view_index::is_listed(ledger, run)).collect();
        files.insert(layout::VIEW_INDEX.to_owned(), Content::LakeIndex { is_empty: listed.is_empty() });
        let runs = listed.into_iter().filter(|run| is_wanted(&identity::run_id(run)));
        files.extend(runs.map(|run| (view_index::path(run), Content::RunIndex(run.clone()))));
        files.insert(layout::SQL.to_owned(), Content::Sql);
        files
    }

    pub fn bytes(&self, name: &str, content: &Content) -> Result<Vec<u8>> {
        match content {
            Content::Linked(stored) | Content::Copied(stored) => {
                let kept = self.work.and_then(|work| work.kept(&stored.path(name)));
                kept.map_or_else(|| DataFile::stored(self.root, name.to_owned(), stored).read(), Ok)
            }
            Content::Placeholder(table) => placeholder(table),
            Content::RunIndex(run) => view_index::of_run(self.ledger, run),
            Content::LakeIndex { .. } => view_index::of_lake(self.ledger),
            Content::Sql => Ok(self.sql.into()),
        }
    }

    /// Writes or deletes the named files, or all, and mends the summary tables and `lake.sql`.
    ///
    /// Returns false if another writer got in the way, after which it must be done again from the newest commit.
    pub fn update(&self, head: &Head, newest: &Entry, names: Option<&BTreeSet<String>>) -> Result<bool> {
        let (root, commit) = (self.root, &newest.commit);
        let ids: HashSet<&str> = names.into_iter().flatten().flat_map(|name| name.split(['/', '.'])).collect();
        let expected = self.expected(|id| names.is_none() || ids.contains(id));
        // Each listing is a request, so a commit to a bucket spares the tables that have no rows and lose none.
        let changed = names.filter(|names| !names.is_empty() && self.work.is_some() && !root.is_local());
        let is_spared = |table: &str| {
            changed.is_some_and(|names| {
                expected.contains_key(&layout::empty_file(table)) && !names.iter().any(|name| folder_of(name) == table)
            })
        };
        let tables = catalogue::summary_tables().iter().map(|table| table.name);
        let tables: Vec<&str> = tables.filter(|table| !is_spared(table)).collect();
        let listed = self.list(&tables)?;
        let mut outdated: BTreeSet<&str> = names.into_iter().flatten().map(String::as_str).collect();
        for (name, content) in &expected {
            let is_outdated = match content {
                Content::Copied(stored) => listed.get(name).is_none_or(|found| found.size != stored.size),
                Content::Placeholder(table) if tables.contains(&table.name) => !listed.contains_key(name),
                Content::Sql => read_or_empty(root, name)?.as_deref() != Some(self.sql.as_bytes()),
                Content::LakeIndex { is_empty: true } => continue,
                _ => false,
            };
            outdated.extend((is_outdated || names.is_none()).then_some(&**name));
        }
        outdated.extend(listed.keys().filter(|name| !expected.contains_key(*name)).map(String::as_str));
        let manifest = commit.manifest();
        if outdated.is_empty() && head.manifest.as_ref() == Some(&manifest) {
            return Ok(true);
        }

        let plan = |name| self.plan(name, expected.get(name), &listed);
        let mut steps: Vec<Step> =
            root.overlapping(|| outdated.par_iter().copied().map(plan).collect::<Result<_>>())?;
        steps.sort_by_key(|step| step.phase);
        let (manifest_file, scratch) = (root.join(layout::MANIFEST), root.join(layout::SCRATCH));
        let manifest_version = manifest_file.version()?;
        if commit.has_successor(root)? {
            return Ok(false);
        }
        let mut damage = None;
        for phase in steps.chunk_by(|left, right| left.phase == right.phase) {
            for outcome in self.carry_out(phase)? {
                match outcome {
                    Ok(true) => {}
                    Ok(false) => return Ok(false),
                    Err(damaged) => damage = Some(damaged),
                }
            }
        }
        // A source is also missing if a later commit has removed it.
        if damage.is_some() && commit.has_successor(root)? {
            return Ok(false);
        }
        root.join(layout::SPARE_COMMIT).replace(&newest.bytes, &scratch)?;
        root.join(layout::STATE).flush()?;
        let is_done = manifest_file.replace_if(&manifest.to_bytes()?, manifest_version.as_ref(), &scratch)?;
        damage.map_or_else(|| Ok(is_done && !commit.has_successor(root)?), |damaged| Err(damaged.into()))
    }

    /// The parts and placeholders that some summary tables have now.
    fn list(&self, tables: &[&str]) -> Result<HashMap<String, Listed>> {
        let list = |table: &&str| {
            let mut files = self.root.join(table).files()?;
            files.retain(|file| file.name == layout::EMPTY || layout::part_number(&file.name).is_some());
            Ok(files.into_iter().map(|file| (format!("{table}/{}", file.name), file)).collect::<Vec<_>>())
        };
        let tables: Vec<_> = self.root.overlapping(|| tables.par_iter().map(list).collect::<Result<_>>())?;
        Ok(tables.into_iter().flatten().collect())
    }

    fn plan<'s>(
        &self,
        name: &'s str,
        content: Option<&'s Content>,
        listed: &HashMap<String, Listed>,
    ) -> Result<Step<'s>> {
        let folder = folder_of(name);
        let phase = match content {
            None if name.ends_with(layout::EMPTY) => Phase::Leftovers,
            None => Phase::Deletions,
            Some(Content::Placeholder(_)) => Phase::Placeholders,
            Some(Content::Copied(_)) if folder == TraceRow::TABLE.name => Phase::Traces,
            Some(Content::Linked(_) | Content::Copied(_)) => Phase::Rows,
            Some(_) => Phase::Indexes,
        };
        let version = match (content, listed.get(name)) {
            (None | Some(Content::Linked(_)), _) => None,
            (_, Some(Listed { version: Some(version), .. })) => Some(version.clone()),
            (_, None) if is_summary(folder) => None,
            _ => self.root.join(name).version()?,
        };
        Ok(Step { phase, name, content, version })
    }

    /// Says of each write whether its condition held.
    fn carry_out(&self, steps: &[Step]) -> Result<Vec<Result<bool, Damaged>>> {
        let (root, scratch) = (self.root, self.root.join(layout::SCRATCH));
        let deleted: Vec<String> =
            steps.iter().filter(|step| step.content.is_none()).map(|step| step.name.into()).collect();
        root.delete_all(&deleted)?;
        let views = deleted.iter().filter(|name| name.starts_with(layout::VIEWS));
        let folders: BTreeSet<&str> = views.filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        folders.into_iter().for_each(|folder| root.join(folder).prune());
        let write = |Step { name, content, version, .. }: &Step| match content {
            None => Ok(true),
            Some(Content::Linked(stored)) => match root.join(stored.path(name)).copy_to(&root.join(name), &scratch)? {
                true => Ok(true),
                false => Err(Damaged::new(root, &stored.path(name), MISSING).into()),
            },
            Some(content) => root.join(name).replace_if(&self.bytes(name, content)?, version.as_ref(), &scratch),
        };
        root.overlapping(|| steps.par_iter().map(|step| Damaged::split(write(step))).collect())
    }
}

fn folder_of(name: &str) -> &str {
    name.split('/').next().unwrap_or_default()
}

fn is_summary(table: &str) -> bool {
    catalogue::summary_tables().iter().any(|known| known.name == table)
}

/// The text of `lake.sql`, which ends in the SQL that the shipped queries need.
pub fn sql(for_queries: &str) -> String {
    let view = |Table { name, .. }: &Table| {
        format!(
            "CREATE OR REPLACE VIEW \"{name}\" AS SELECT * FROM \
             read_parquet(coalesce(getvariable('lake'), '.') || '/{name}/*.parquet', hive_partitioning = false);\n"
        )
    };
    sealed(format!(
        "-- DuckDB views over every table. In the lake's folder: duckdb -init lake.sql\n\
         -- From elsewhere, run this first: SET VARIABLE lake = 'path/to/lake';\n\n{}\n{}\n",
        catalogue::all().map(view).collect::<String>(),
        for_queries.trim_end()
    ))
}

const SEAL: &str = "-- Checksum of the lines above: ";

fn sealed(sql: String) -> String {
    format!("{sql}{SEAL}{:016x}\n", xxhash_rust::xxh3::xxh3_64(sql.as_bytes()))
}

pub fn is_whole_sql(file: &[u8]) -> bool {
    let text = String::from_utf8_lossy(file);
    text.rsplit_once(SEAL).is_some_and(|(sql, _)| sealed(sql.to_owned()) == text)
}
