//! Finds the traces that `--run` and `--trace` name.

use anyhow::{Result, bail};

use super::WrongCall;
use crate::lake::{Lake, TraceEntry};

/// The traces that a query sees: those of any of the runs, and those of any of the ids. With neither, all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A run, or else a folder above several.
    pub runs: Vec<String>,
    /// A trace's id, or a start that only one has.
    pub traces: Vec<String>,
}

impl Selection {
    /// The selected traces, or `None` for all. A name that matches nothing is a [`WrongCall`].
    pub fn entries(&self, lake: &Lake) -> Result<Option<Vec<TraceEntry>>> {
        let mut entries = Vec::new();
        for run in &self.runs {
            let found = in_run(lake, run)?;
            if found.is_empty() {
                bail!(WrongCall(format!("the lake holds no run `{run}`{}", hint(lake, run)?)));
            }
            entries.extend(found);
        }
        for id in &self.traces {
            let missing = || WrongCall(format!("the lake holds no trace `{id}`. The table `traces` has the ids"));
            entries.push(with_id(lake, id)?.ok_or_else(missing)?);
        }
        entries.sort_by(|left, right| left.trace_id.cmp(&right.trace_id));
        entries.dedup_by(|left, right| left.trace_id == right.trace_id);
        Ok((!entries.is_empty()).then_some(entries))
    }
}

/// The traces of a run or, failing that, the trace of an id.
pub fn run_or_trace(lake: &Lake, name: &str) -> Result<Vec<TraceEntry>> {
    if let Some(entry) = lake.entry(name)? {
        return Ok(vec![entry]);
    }
    let mut entries = in_run(lake, name)?;
    if entries.is_empty() {
        entries.extend(with_id(lake, name)?);
    }
    if entries.is_empty() {
        bail!(WrongCall(format!("the lake holds no run or trace `{name}`{}", hint(lake, name)?)));
    }
    Ok(entries)
}

fn in_run(lake: &Lake, run: &str) -> Result<Vec<TraceEntry>> {
    let run = run.trim_end_matches('/');
    let entries = lake.run(run)?;
    if !entries.is_empty() {
        return Ok(entries);
    }
    let folder = format!("{run}/");
    Ok(lake.traces()?.iter().filter(|entry| entry.run.starts_with(&folder)).cloned().collect())
}

fn with_id(lake: &Lake, id: &str) -> Result<Option<TraceEntry>> {
    if let Some(entry) = lake.entry(id)? {
        return Ok(Some(entry));
    }
    match lake.traces()?.iter().filter(|entry| entry.trace_id.starts_with(id)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        [first, second, ..] => {
            bail!(WrongCall(format!("`{id}` starts several ids, such as {} and {}", first.trace_id, second.trace_id)))
        }
    }
}

/// Some runs to choose from: those that hold the name, if any do.
fn hint(lake: &Lake, name: &str) -> Result<String> {
    let mut runs: Vec<&str> = lake.traces()?.iter().map(|entry| &*entry.run).collect();
    runs.dedup();
    runs.sort_by_key(|run| !run.contains(name));
    runs.truncate(5);
    Ok(if runs.is_empty() { String::new() } else { format!(". Its runs include {}", runs.join(", ")) })
}
