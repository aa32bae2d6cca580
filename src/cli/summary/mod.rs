//! Runs `tracemill summary`, which shows on one screen what stands out in a trace, a folder of traces, or a lake.

mod capture;
mod capture_text;
mod digest;
mod questions;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use serde::Serialize;

use self::capture::CaptureSummary;
use self::digest::{Digest, FailedInput};
use super::exit::Exit;
use super::output;
use super::screen::{self, Screen};
use super::selection::SelectionFlags;
use super::settings::{SettingsFlags, check_against_lake};
use crate::analysis::Settings;
use crate::batch::{self, Failure, Progress, Recipe, Request, TableSet};
use crate::figures::arrivals::has_status;
use crate::figures::capture::Capture;
use crate::figures::fleet;
use crate::lake::{self, Lake, TraceEntry, Wait};
use crate::selection::Selection;
use crate::store::{Kind, Location};
use crate::trace::Status;
use crate::units;
use crate::views::ViewSet;

/// Show on one screen what stands out in a trace, a folder of traces, or a lake
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A trace, a folder of traces, or a lake
    #[arg(value_name = "TRACE-or-LAKE")]
    input: PathBuf,

    #[command(flatten)]
    selection: SelectionFlags,

    /// How many rows each list shows
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    top: u16,

    /// How to write the summary
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    settings: SettingsFlags,
}

const EXAMPLES: &str = "Examples:
  tracemill summary rank0.pt.trace.json.gz
  tracemill summary lake
  tracemill summary lake --run nightly/2026-12-25 --format json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

/// What `--format json` prints, and the other formats show.
#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    content: Content,
    failed: Vec<FailedInput>,
    /// False for a file, and for a folder, whose lake is made only to be summarised.
    #[serde(skip)]
    is_lake: bool,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Content {
    Capture(Box<CaptureSummary>),
    Digest(Box<Digest>),
    Empty,
}

pub fn run(flags: Flags) -> Result<Exit> {
    let (input, top) = (&flags.input, usize::from(flags.top));
    let (selection, settings) = (Selection::from(flags.selection), flags.settings.resolve()?);
    let (summary, exit) = if lake::is_lake(input) {
        check_against_lake(&settings, input, |lake| selection.entries(lake))?;
        (lake::retrying(input, |lake| of_lake(lake, &selection, true, top))?, Exit::Done)
    } else if matches!(Location::parse(input)?.stat()?, Some(Kind::Folder)) {
        through_a_lake(input, settings, &selection, top)?
    } else {
        ensure!(selection.is_all(), "--run, --trace, --job, --label and --until choose within a lake or a folder");
        match of_file(input, &settings, top)? {
            Some(summary) => (summary, Exit::Done),
            None => through_a_lake(input, settings, &selection, top)?,
        }
    };
    let title = input.display().to_string();
    match flags.format {
        Format::Text => output::print_styled(&summary.show(Screen::page(), &title, top)?),
        Format::Markdown => output::print(summary.show(Screen::markdown(), &title, top)?),
        Format::Json => output::print_json(&summary),
    }?;
    Ok(exit)
}

/// `None` for a file that holds several traces, whose ranks only a lake can match.
fn of_file(path: &Path, settings: &Settings, top: usize) -> Result<Option<Summary>> {
    let mut summaries = Vec::new();
    let failures = batch::read_traces(path, settings, |entry, tables| {
        summaries.push(CaptureSummary::new(&Capture::new(std::slice::from_ref(entry), tables)?, 1, top)?);
        Ok(())
    })?;
    if let Some(failure) = failures.first().filter(|_| summaries.is_empty()) {
        bail!("{failure}");
    }
    let summary = |[only]: [CaptureSummary; 1]| Summary {
        content: Content::Capture(only.into()),
        failed: Vec::new(),
        is_lake: false,
    };
    // These are recordings beside the file, without which it can still be read.
    failures.iter().for_each(output::error);
    Ok(summaries.try_into().ok().map(summary))
}

/// A temporary lake converts the traces side by side, and matches their ranks.
fn through_a_lake(input: &Path, settings: Settings, selection: &Selection, top: usize) -> Result<(Summary, Exit)> {
    let scratch = tempfile::Builder::new().prefix("tracemill-").tempdir().context("cannot make a temporary folder")?;
    let request = Request {
        inputs: vec![input.into()],
        lake: scratch.path().join("lake"),
        recipe: Recipe { settings, tables: TableSet::Summary, views: ViewSet::None, ..Recipe::default() },
        publish: Some(Wait::Yes),
        params_sql: String::new(),
        root: None,
        run_prefix: None,
        path_labels: None,
        shard: None,
        force: false,
        refresh: false,
        jobs: None,
        memory: Some(crate::memory::limit()),
    };
    let bar = Bar(ProgressBar::no_length());
    let report = batch::convert(&request, &bar);
    bar.0.finish_and_clear();
    let report = report?;
    if report.converted == 0 {
        report.failures.iter().for_each(output::error);
        bail!("{} holds no trace that can be read", input.display());
    }
    let exit = if report.failed > 0 { Exit::SomeFailed } else { Exit::Done };
    Ok((of_lake(&Lake::open(&request.lake)?, selection, false, top)?, exit))
}

/// One run is shown in depth, and anything more as a digest.
fn of_lake(lake: &Lake, selection: &Selection, is_lake: bool, top: usize) -> Result<Summary> {
    let selected = selection.entries(lake)?;
    let entries = selected.as_deref().map_or_else(|| lake.traces(), Ok)?;
    let converted = || entries.iter().filter(|entry| !has_status(entry, Status::Failed));
    let is_recording = |entry: &TraceEntry| entry.row.is_recording == Some(true);
    let lone_recording = converted().max_by_key(|entry| entry.started_at).filter(|_| converted().all(is_recording));
    let converted = || converted().filter(|entry| !is_recording(entry));
    let runs: BTreeSet<_> = converted().map(|entry| &entry.run).collect();
    let captures: BTreeSet<_> = converted().map(|entry| &entry.row.capture_id).collect();
    if runs.len() > 1 || (is_lake && !selection.names_traces() && captures.len() > 1) {
        let (digest, failed) = Digest::read(lake, selection, selected.as_deref(), top)?;
        return Ok(Summary { content: Content::Digest(digest.into()), failed, is_lake });
    }
    let nights = fleet::nights(lake, selected.as_deref())?;
    let is_profile = |members: &[usize]| members.iter().any(|&place| !entries[place].row.is_snapshot());
    let newest = nights.iter().max_by_key(|it| (is_profile(&it.members), it.totals.started_at, &it.totals.capture_id));
    let members: Vec<_> = match newest {
        Some(newest) => newest.members.iter().map(|&place| entries[place].clone()).collect(),
        None => lone_recording.into_iter().cloned().collect(),
    };
    let content = match members.is_empty() {
        true => Content::Empty,
        false => {
            let tables = lake.select(members.iter().map(|member| &member.trace_id))?;
            let capture = Capture::new(&members, &tables)?;
            Content::Capture(CaptureSummary::new(&capture, captures.len().max(1), top)?.into())
        }
    };
    Ok(Summary { content, failed: FailedInput::among(entries), is_lake })
}

impl Summary {
    fn show(&self, mut screen: Screen, title: &str, top: usize) -> Result<String> {
        match &self.content {
            Content::Digest(digest) => {
                screen.title(title);
                digest.show(&mut screen, &self.failed, self.is_lake, top)?;
                return Ok(screen.finish());
            }
            Content::Capture(capture) => {
                screen.title(&if self.is_lake { format!("{title}: {}", capture.run) } else { title.into() });
                if capture.capture_count > 1 {
                    let all = units::count(capture.capture_count, "capture");
                    screen.line(screen::FAINT, &format!("The newest of {all}"));
                }
                capture_text::show(&mut screen, capture, top);
            }
            Content::Empty => {
                screen.title(title);
                screen.line(screen::PLAIN, "There is no converted trace to look at.");
            }
        }
        digest::show_failures(&mut screen, &self.failed, top);
        Ok(screen.finish())
    }
}

/// Shows on a terminal only. Failures wait for the page, which lists them.
struct Bar(ProgressBar);

impl Progress for Bar {
    fn begin(&self, inputs: usize, _bytes: u64) {
        self.0.set_length(inputs as u64);
    }

    fn advance(&self, _bytes: u64) {
        self.0.inc(1);
    }

    fn fail(&self, _failure: &Failure) {}

    fn say(&self, line: &str) {
        self.0.suspend(|| output::message(line));
    }
}
