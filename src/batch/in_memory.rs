//! Reads traces for the commands that need no lake.

use std::path::Path;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::find;
use super::identify::{self, NamedTrace, Placed};
use super::names::FileName;
use crate::analysis::graphs::{self, recorded::RecordedLaunchRow};
use crate::analysis::{Options, Settings};
use crate::formats::{Budget, Contents, OverBudget, ReadOptions};
use crate::lake::identity::{RECORDING_FOLDERS, graph_owner};
use crate::lake::{self, Failure, TraceEntry, TraceRecord};
use crate::memory::{self, Exceeded};
use crate::schema::Source;
use crate::store::{Kind, Location};

/// One trace is read at a time, so each has the command's whole limit.
struct WholeLimit;

impl Budget for WholeLimit {
    fn need(&self, bytes: u64) -> Result<(), OverBudget> {
        if bytes > memory::limit() { Err(Exceeded(memory::limit()).into()) } else { Ok(()) }
    }
}

/// Hands over the summary tables of each trace in a file or a folder. A file's graphs can be in the recordings beside it.
///
/// Returns the inputs that failed. Other files in a folder are passed over.
pub fn read_traces(
    input: &Path,
    settings: &Settings,
    mut visit: impl FnMut(&TraceEntry, &dyn Source) -> Result<()>,
) -> Result<Vec<Failure>> {
    let options = settings.compile()?;
    let (mut replaying, mut recordings) = (Vec::new(), Vec::new());
    let mut keep_recording = |trace: &NamedTrace| {
        let launches: Vec<RecordedLaunchRow> = (&trace.tables as &dyn Source).rows()?;
        recordings.extend((!launches.is_empty()).then(|| (trace.keys.clone(), launches)));
        anyhow::Ok(())
    };
    let mut failures = convert_each(input, &options, |trace| {
        keep_recording(&trace)?;
        match trace.tables.row.graph_replays {
            Some(1..) => replaying.push((trace.entry(), trace.tables.into_summaries())),
            _ => visit(&trace.entry(), &trace.tables)?,
        }
        Ok(())
    })?;
    if !replaying.is_empty() && matches!(Location::parse(input)?.stat()?, Some(Kind::File(_))) {
        for folder in RECORDING_FOLDERS.map(|name| input.with_file_name(name)) {
            if matches!(Location::parse(&folder)?.stat()?, Some(Kind::Folder)) {
                failures.extend(convert_each(&folder, &options, |trace| keep_recording(&trace))?);
            }
        }
    }
    for (entry, mut tables) in replaying {
        let own = recordings
            .iter()
            .filter(|(keys, _)| graph_owner(&keys.run, keys.rank) == graph_owner(&entry.run, entry.rank));
        graphs::attribute_in_place(&mut tables, &own.map(|(_, launches)| &launches[..]).collect::<Vec<_>>())?;
        visit(&entry, &tables)?;
    }
    Ok(failures)
}

/// Finds, names and converts the traces, and hands them over one at a time, in the order of their paths.
pub fn convert_each(
    input: &Path,
    options: &Options,
    mut visit: impl FnMut(NamedTrace) -> Result<()>,
) -> Result<Vec<Failure>> {
    let mut found = find::find(&[input], None, None)?;
    let mut failures = std::mem::take(&mut found.unreachable);
    let workers = rayon::ThreadPoolBuilder::new().start_handler(|_| memory::watch_thread(true));
    let workers = workers.build().context("cannot start the workers")?;
    for input in &found.inputs {
        let placed = Placed { input, run: &found.run(input), recipe: None };
        let read = || {
            let Contents { traces, content_hash } =
                placed.read(ReadOptions { budget: &WholeLimit, spare_core: true })?;
            let analyse = |trace| Ok(placed.analyse(trace, content_hash, options, |_| ())?.0);
            traces.into_iter().map(analyse).collect::<Result<Vec<_>, _>>()
        };
        match identify::guarded(|| memory::catch(|| workers.install(read)).map_err(OverBudget::from)?) {
            Ok(traces) => memory::catch(|| traces.into_iter().try_for_each(&mut visit))
                .with_context(|| input.location.to_string())??,
            Err(error) if identify::is_passed_over(input, &error) => {}
            Err(error) => failures.push(Failure { source: input.location.to_string(), error: error.to_string() }),
        }
    }
    Ok(failures)
}

/// Groups traces into captures as a lake would. Each has the places of its traces, in order of rank.
pub fn captures_among(entries: &[&TraceEntry]) -> Vec<Vec<usize>> {
    let record = |(place, entry): (usize, &&TraceEntry)| {
        let stamp = FileName::parse(entry.row.source.rsplit('/').next().unwrap_or_default()).stamp;
        (TraceRecord { stamp, ..TraceRecord::of(entry) }, place)
    };
    let mut records: Vec<_> = entries.iter().enumerate().map(record).collect();
    records.sort_by(|(left, _), (right, _)| left.run.cmp(&right.run));
    let places: HashMap<_, _> = records.iter().map(|(record, place)| (&record.trace_id, *place)).collect();
    let runs = records.chunk_by(|(left, _), (right, _)| left.run == right.run);
    let captures = runs.flat_map(|run| lake::group(run.iter().map(|(record, _)| record)).captures);
    captures.map(|ids| ids.iter().map(|id| places[id]).collect()).collect()
}
