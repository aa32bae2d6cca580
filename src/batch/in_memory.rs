//! Reads traces for the commands that need no lake.

use std::path::Path;

use anyhow::Result;

use super::find::{self, Failure};
use super::one::{self, NamedTrace, Placed};
use crate::analysis::Settings;
use crate::formats::ReadOptions;

/// Finds, names and converts the inputs, and hands them over one at a time, in the order of their paths.
///
/// Returns the inputs that failed. Other files in a folder are passed over.
pub fn read_traces(
    inputs: &[impl AsRef<Path>],
    settings: &Settings,
    mut visit: impl FnMut(NamedTrace) -> Result<()>,
) -> Result<Vec<Failure>> {
    let options = settings.compile()?;
    let mut found = find::find(inputs, None, None)?;
    let mut failures = std::mem::take(&mut found.unreachable);
    for input in &found.inputs {
        let placed = Placed { input, run: &found.run(input), job: None };
        let read = ReadOptions { spare_core: true, ..ReadOptions::default() };
        match one::guarded(|| placed.analyse(placed.read(read)?, &options)) {
            Ok(trace) => visit(trace)?,
            Err(error) if one::is_passed_over(input, &error) => {}
            Err(error) => failures.push(Failure { source: input.location.to_string(), error: error.to_string() }),
        }
    }
    Ok(failures)
}
