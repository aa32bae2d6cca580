//! Reads the traces to replay, one at a time, and keeps only their graphs and their summary rows.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::analysis::Settings;
use crate::analysis::whatif::{Inflation, Model, Scenario};
use crate::batch::{self, Failure};
use crate::figures::arrivals::has_status;
use crate::knowledge::Rules;
use crate::lake::{Lake, TraceEntry};
use crate::link::UNMATCHED_STEP_MARKER;
use crate::schema::Rows;
use crate::selection::Selection;
use crate::tables::TraceTables;
use crate::trace::Status;

pub struct Subject {
    pub entry: TraceEntry,
    pub summaries: Vec<Rows>,
    /// Else why it cannot be replayed.
    pub model: Result<Model, String>,
    pub inflation: Option<Inflation>,
    pub has_unmatched_marker: bool,
}

pub struct Subjects {
    /// Each in order of rank.
    pub captures: Vec<Vec<Subject>>,
    pub failures: Vec<Failure>,
}

impl Subject {
    fn new(mut entry: TraceEntry, tables: &TraceTables, rules: &Rules, scenarios: &[Scenario]) -> Self {
        let model = Model::new(&tables.trace, rules, scenarios).map_err(String::from);
        // A lake's figures can be those of an earlier release.
        (entry.row.step_sum_ns, entry.row.complete_steps) = (tables.row.step_sum_ns, tables.row.complete_steps);
        let has_unmatched_marker = tables.trace.problems.iter().any(|problem| *problem.kind == UNMATCHED_STEP_MARKER);
        Subject {
            entry,
            summaries: tables.summaries().to_vec(),
            model,
            inflation: Inflation::of(&tables.trace),
            has_unmatched_marker,
        }
    }
}

impl Subjects {
    pub fn of_files(path: &Path, settings: &Settings, scenarios: &[Scenario]) -> Result<Self> {
        let (options, mut subjects) = (settings.compile()?, Vec::new());
        let failures = batch::convert_each(path, &options, |trace| {
            subjects.push(Subject::new(trace.entry(), &trace.tables, &options.rules, scenarios));
            Ok(())
        })?;
        match (&failures[..], subjects.is_empty()) {
            ([first, ..], true) => bail!("{first}"),
            ([], true) => bail!("{} holds no trace that can be read", path.display()),
            _ => {}
        }
        Ok(Subjects { captures: captures(subjects), failures })
    }

    pub fn of_lake(lake: &Lake, selection: &Selection, scenarios: &[Scenario]) -> Result<Self> {
        let selected = selection.entries(lake)?;
        let entries = selected.as_deref().map_or_else(|| lake.traces(), Ok)?;
        let entries: Vec<_> = entries.iter().filter(|entry| !has_status(entry, Status::Failed)).collect();
        ensure!(!entries.is_empty(), "there is no converted trace to replay");
        if selected.is_none() {
            ensure_one_job(&entries)?;
        }
        let subject = |entry: &TraceEntry| {
            let replayed = |tables: &TraceTables, rules: &Rules| Subject::new(entry.clone(), tables, rules, scenarios);
            let kept = |reason| Subject {
                entry: entry.clone(),
                summaries: Vec::new(),
                model: Err(reason),
                inflation: None,
                has_unmatched_marker: false,
            };
            Ok(batch::with_restored(lake, entry, replayed)?.unwrap_or_else(kept))
        };
        let subjects = entries.into_iter().map(subject).collect::<Result<_>>()?;
        Ok(Subjects { captures: captures(subjects), failures: Vec::new() })
    }
}

/// The mean step of different jobs would mean nothing.
fn ensure_one_job(entries: &[&TraceEntry]) -> Result<()> {
    const MOST_NAMED: usize = 5;
    let profiles = entries.iter().filter(|entry| !entry.row.is_snapshot());
    let (jobs, runs): (BTreeSet<_>, BTreeSet<_>) = profiles.map(|entry| (&*entry.job, &*entry.run)).unzip();
    let runs: Vec<_> = runs.into_iter().take(MOST_NAMED).collect();
    ensure!(
        jobs.len() < 2,
        "the lake has {} jobs: choose with --run or --trace. Its runs include {}",
        jobs.len(),
        runs.join(", ")
    );
    Ok(())
}

fn captures(subjects: Vec<Subject>) -> Vec<Vec<Subject>> {
    let entries: Vec<_> = subjects.iter().map(|subject| &subject.entry).collect();
    let captures = batch::captures_among(&entries);
    let mut subjects: Vec<_> = subjects.into_iter().map(Some).collect();
    captures.into_iter().map(|places| places.into_iter().filter_map(|place| subjects[place].take()).collect()).collect()
}
