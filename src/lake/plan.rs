//! The one way in which a lake's files change.
//!
//! New files are written under `_state` and flushed, then the plan is saved, and only then carried out. Every step can
//! be repeated, so after a kill the next publisher carries the plan out again.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, check_version};
use super::{layout, parts, staging};
use crate::schema::Table;
use crate::store::{Location, Lock};
use crate::tables::catalogue;

/// Paths are from the lake's root.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Move(String, String),
    MoveFiles(String, String),
    Delete(String),
    /// Deletes a folder if it is empty.
    Prune(String),
    /// Deletes a table's `empty.parquet` if it has another file.
    Tidy(String),
}

/// One phase ends before the next begins. Within one, the order is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// `empty.parquet` for the tables that may lose their last file.
    Placeholders,
    Deletions,
    /// Event files and views from stagings.
    Arrivals,
    /// Parts, and the views that the publisher made.
    Summaries,
    Traces,
    /// What points to traces, and what is left over.
    Indexes,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    manifest: Manifest,
    steps: Vec<(Phase, Step)>,
    /// The stagings that this plan uses up.
    stagings: Vec<String>,
}

/// A plan in the making. Threads share it.
pub struct Planner<'a> {
    pub root: &'a Location,
    generation: u64,
    file_count: AtomicUsize,
    steps: Mutex<Vec<(Phase, Step)>>,
}

impl<'a> Planner<'a> {
    pub fn new(root: &'a Location, generation: u64) -> Self {
        Planner { root, generation, file_count: AtomicUsize::new(0), steps: Mutex::default() }
    }

    fn steps(&self) -> MutexGuard<'_, Vec<(Phase, Step)>> {
        self.steps.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, phase: Phase, step: Step) {
        self.steps().push((phase, step));
    }

    fn work_file(&self) -> String {
        format!("{}/{}-{}", layout::WORK, self.generation, self.file_count.fetch_add(1, Ordering::Relaxed))
    }

    /// Plans that `target` gets these bytes.
    pub fn put(&self, phase: Phase, target: String, bytes: &[u8]) -> Result<()> {
        let file = self.work_file();
        self.root.join(&file).write(bytes)?;
        self.push(phase, Step::Move(file, target));
        Ok(())
    }

    /// Plans that `target` gets what `write` writes, or is deleted if `write` returns false.
    pub fn put_or_delete(
        &self,
        phase: Phase,
        target: String,
        write: impl FnOnce(&mut (dyn Write + Send)) -> Result<bool>,
    ) -> Result<()> {
        let (file, mut is_wanted) = (self.work_file(), false);
        staging::write_file(&self.root.join(&file), |out| write(out).map(|wanted| is_wanted = wanted))?;
        self.push(phase, if is_wanted { Step::Move(file, target) } else { Step::Delete(target) });
        Ok(())
    }

    /// Sees to it that a table has `empty.parquet` when, and only when, it has no other file.
    fn keep_tables_readable(&self) -> Result<()> {
        let table_of = |path: &str| catalogue::named(path.split_once('/')?.0).map(|table| table.name);
        let (mut shrinking, mut growing) = (BTreeSet::new(), BTreeSet::new());
        for (_, step) in self.steps().iter() {
            match step {
                Step::Delete(path) => shrinking.extend(table_of(path)),
                Step::Move(_, path) => growing.extend(table_of(path)),
                _ => {}
            }
        }
        for table in shrinking.iter().filter_map(|name| catalogue::named(name)) {
            self.put_placeholder(table)?;
        }
        shrinking.union(&growing).for_each(|&table| self.push(Phase::Indexes, Step::Tidy(table.to_owned())));
        Ok(())
    }

    pub fn put_placeholder(&self, table: &'static Table) -> Result<()> {
        self.put(Phase::Placeholders, layout::empty_file(table.name), &parts::empty(table)?)
    }

    /// Saves the plan and carries it out. The lake then has `manifest`.
    pub fn commit(self, manifest: &Manifest, stagings: Vec<String>, lock: &dyn Lock) -> Result<()> {
        self.keep_tables_readable()?;
        let mut steps = std::mem::take(&mut *self.steps());
        steps.sort_by_key(|&(phase, _)| phase);
        let plan = Plan { manifest: manifest.clone(), steps, stagings };
        staging::flush(self.root)?;
        lock.check()?;
        self.root.join(layout::PLAN).replace(&serde_json::to_vec(&plan)?, &self.root.join(layout::SCRATCH))?;
        plan.carry_out(self.root, lock)
    }
}

/// Carries out the plan that a publisher saved and did not finish, or deletes the files of one that it never saved.
pub fn recover(root: &Location, lock: &dyn Lock) -> Result<()> {
    match root.join(layout::PLAN).read_json::<Plan>()? {
        Some(plan) => {
            check_version(plan.manifest.format_version, root)?;
            plan.carry_out(root, lock)
        }
        None => root.join(layout::WORK).delete_folder(),
    }
}

/// Frees the space that a failed change took, unless its plan was saved and so needs it.
pub fn abandon(root: &Location, lock: &dyn Lock) {
    if lock.check().is_ok() && root.join(layout::PLAN).exists().is_ok_and(|saved| !saved) {
        let _ = root.join(layout::WORK).delete_folder();
    }
}

impl Plan {
    fn carry_out(&self, root: &Location, lock: &dyn Lock) -> Result<()> {
        if Manifest::read(root)?.is_none_or(|now| now.generation < self.manifest.generation) {
            for phase in self.steps.chunk_by(|left, right| left.0 == right.0) {
                let carry_out = |(_, step): &(Phase, Step)| {
                    lock.check()?;
                    step.carry_out(root)
                };
                root.overlapping(|| phase.par_iter().try_for_each(carry_out))?;
            }
            lock.check()?;
            self.manifest.write(root)?;
        }
        root.overlapping(|| self.stagings.par_iter().try_for_each(|staging| root.join(staging).delete_folder()))?;
        lock.check()?;
        root.join(layout::PLAN).delete()?;
        root.join(layout::WORK).delete_folder()
    }
}

impl Step {
    fn carry_out(&self, root: &Location) -> Result<()> {
        match self {
            Step::Move(from, to) => root.join(from).move_to(&root.join(to)).map(drop),
            Step::MoveFiles(from, to) => root.join(from).move_files_to(&root.join(to)),
            Step::Delete(path) => root.join(path).delete(),
            Step::Prune(folder) => {
                root.join(folder).prune();
                Ok(())
            }
            Step::Tidy(table) => {
                let placeholder = root.join(layout::empty_file(table));
                let is_other = |name: &str| name != layout::EMPTY && layout::is_table_file(name);
                if placeholder.exists()? && root.join(table).holds(is_other)? { placeholder.delete() } else { Ok(()) }
            }
        }
    }
}
