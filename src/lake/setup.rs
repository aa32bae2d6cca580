//! Makes a lake, brings an older one up to this release's format, and keeps `lake.sql` current.

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::manifest::Manifest;
use super::parquet_file::ParquetFile;
use super::plan::{Phase, Planner};
use super::{layout, parts};
use crate::schema::{Grain, Table};
use crate::store::{Kind, Location, Lock};
use crate::tables::catalogue;

/// Checks that a lake can be written at `root` without touching anyone's files, and marks the place. Needs no lock.
pub fn claim(root: &Location) -> Result<()> {
    let mark = root.join(layout::CLAIM);
    if Manifest::read(root)?.is_some() || mark.exists()? {
        return Ok(());
    }
    if let Some(Kind::File(_)) = root.stat()? {
        bail!("{root} is a file. A lake is a folder");
    }
    for name in root.list()?.into_iter().filter(|name| layout::is_own_name(name)) {
        let taken = root.join(&name);
        let is_taken = taken.stat()? != Some(Kind::Folder) || taken.holds(|_| true)?;
        // Another process may have made the lake since the first look.
        if is_taken && !mark.exists()? {
            bail!("{root} is not a lake, and a lake there would overwrite its `{name}`. Name a new or empty folder");
        }
    }
    mark.write(b"tracemill keeps staged work, its lock and its record of inputs here. Do not change these files.\n")
}

/// Whether there is a lake at `root` that has ever held a trace.
pub fn has_published(root: &Location) -> bool {
    Manifest::read(root).is_ok_and(|manifest| manifest.is_some_and(|manifest| manifest.parts > 0))
}

/// Returns the manifest of a lake that has all tables and columns of this release.
///
/// Until the first publish nothing is flushed, so a power cut may have emptied the files of a new lake. They are
/// written again unless this process has `seen` to them.
pub fn make_current(root: &Location, params_sql: &str, seen: bool, lock: &dyn Lock) -> Result<Manifest> {
    let manifest = match Manifest::read(root)? {
        Some(manifest) if manifest.generation > 0 && manifest.is_outdated() => upgrade(root, &manifest, lock)?,
        Some(manifest) if manifest.generation > 0 || seen => manifest,
        _ => return create(root, params_sql),
    };
    let (file, sql) = (root.join(layout::SQL), sql(params_sql));
    if file.read()?.as_deref() != Some(sql.as_bytes()) {
        file.replace(sql.as_bytes(), &root.join(layout::SCRATCH))?;
    }
    Ok(manifest)
}

fn create(root: &Location, params_sql: &str) -> Result<Manifest> {
    let is_new = !root.join(layout::trace_page(0)).exists()?;
    ensure!(is_new, "{root} holds traces, but its {} is missing or is not its own", layout::MANIFEST);
    let work = root.join(layout::WORK);
    // A table's folder appears with its file in it, where the store can do that.
    let create_table = |table: &'static Table| {
        work.join(layout::empty_file(table.name)).write(&parts::empty(table)?)?;
        work.join(table.name).move_files_to(&root.join(table.name))
    };
    catalogue::all().collect::<Vec<_>>().into_par_iter().try_for_each(create_table)?;
    work.join(layout::SQL).write(sql(params_sql).as_bytes())?;
    work.join(layout::SQL).move_to(&root.join(layout::SQL))?;
    let manifest = Manifest { generation: 0, ..Manifest::default().upgraded() };
    manifest.write(root)?;
    Ok(manifest)
}

/// All files change in one plan, so that readers meet two schemas in one table for a moment only.
fn upgrade(root: &Location, old: &Manifest, lock: &dyn Lock) -> Result<Manifest> {
    let manifest = old.upgraded();
    let planner = Planner::new(root, manifest.generation);
    for table in catalogue::all() {
        let folder = root.join(table.name);
        if folder.join(layout::EMPTY).exists()? || !folder.holds(layout::is_table_file)? {
            planner.put_placeholder(table)?;
        }
        if table.grain == Grain::Summary {
            let numbers: Vec<usize> = folder.list()?.iter().filter_map(|name| layout::part_number(name)).collect();
            numbers.into_par_iter().try_for_each(|part| upgrade_part(&planner, table, part))?;
        }
    }
    planner.commit(&manifest, Vec::new(), lock)?;
    Ok(manifest)
}

fn upgrade_part(planner: &Planner, table: &'static Table, part: usize) -> Result<()> {
    let Some(old) = parts::open(planner.root, table, part)?.filter(|file| !ParquetFile::is_current(file)) else {
        return Ok(());
    };
    let target = layout::part_file(table, part);
    planner.put_or_delete(Phase::Summaries, target, |out| parts::merge(table, Some(&old), |_| true, Vec::new(), out))
}

fn sql(params_sql: &str) -> String {
    let mut sql = String::from(
        "-- DuckDB views over every table. In the lake's folder: duckdb -init lake.sql\n\
         -- From elsewhere, run this first: SET VARIABLE lake = 'path/to/lake';\n\n",
    );
    for Table { name, .. } in catalogue::all() {
        let _ = writeln!(
            sql,
            "CREATE OR REPLACE VIEW \"{name}\" AS SELECT * FROM \
             read_parquet(coalesce(getvariable('lake'), '.') || '/{name}/*.parquet', hive_partitioning = false);"
        );
    }
    format!("{sql}\n{}\n", params_sql.trim_end())
}
