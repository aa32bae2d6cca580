//! `tracemill remove`: traces out of a lake.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::publish::with_publisher;
use super::{Exit, output};
use crate::lake::{self, Lake, TraceEntry, identity};
use crate::schema::UnknownTrace;
use crate::units::count;

/// Take traces out of every table and view. Their inputs stay, and only `convert --force` brings them back
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("which").required(true).multiple(true),
    after_help = "Examples:
  tracemill remove lake --older-than 30d
  tracemill remove lake --run bert/2026-12-16 --dry-run"
)]
pub struct Flags {
    /// The lake: a folder or a URL
    lake: PathBuf,

    /// The traces of this run. Can be repeated
    #[arg(long, value_name = "NAME", group = "which")]
    run: Vec<String>,

    /// This trace. Can be repeated
    #[arg(long, value_name = "ID", group = "which")]
    trace: Vec<String>,

    /// The traces that started longer ago than this, such as 30d. With --run or --trace, only those among them
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, group = "which")]
    older_than: Option<Duration>,

    /// List the traces, and remove nothing
    #[arg(long)]
    dry_run: bool,

    /// Print the traces as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(flags: Flags) -> Result<Exit> {
    let traces = match flags.dry_run {
        true => lake::retrying(&flags.lake, |lake| choose(lake, &flags))?,
        false => with_publisher(&flags.lake, |publisher| publisher.remove(|lake| choose(lake, &flags)))?,
    };
    let mut text = String::new();
    if flags.json {
        let trace =
            |entry: &TraceEntry| json!({"trace_id": entry.trace_id, "run": entry.run, "source": entry.row.source});
        writeln!(
            text,
            "{}",
            json!({"dry_run": flags.dry_run, "traces": traces.iter().map(trace).collect::<Vec<_>>()})
        )?;
    }
    for entry in traces.iter().filter(|_| !flags.json) {
        writeln!(text, "{}\t{}", entry.trace_id, output::printable(&entry.row.source))?;
    }
    output::print(text)?;
    let verb = if flags.dry_run { "would be removed" } else { "removed" };
    output::message(format_args!("{} {verb}", count(traces.len(), "trace")));
    Ok(Exit::Done)
}

fn choose(lake: &Lake, flags: &Flags) -> Result<Vec<TraceEntry>> {
    let mut traces = Vec::new();
    for run in &flags.run {
        let mut of_run = lake.run(run)?;
        ensure!(!of_run.is_empty(), "the lake holds no run `{run}`");
        traces.append(&mut of_run);
    }
    for trace_id in &flags.trace {
        traces.push(lake.entry(trace_id)?.ok_or_else(|| UnknownTrace(trace_id.clone()))?);
    }
    if traces.is_empty() {
        traces = lake.traces()?.to_vec();
    }
    if let Some(age) = flags.older_than {
        let cutoff = identity::now().0.saturating_sub(i64::try_from(age.as_micros()).unwrap_or(i64::MAX));
        traces.retain(|entry| entry.started_at.unwrap_or(entry.row.converted_at).0 < cutoff);
    }
    traces.sort_by(|left, right| left.trace_id.cmp(&right.trace_id));
    traces.dedup_by(|left, right| left.trace_id == right.trace_id);
    Ok(traces)
}
