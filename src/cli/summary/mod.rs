//! `tracemill summary`: one screen on a trace, a folder of traces, or a lake.

mod answers;
mod capture;
mod digest;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;

use self::capture::{Capture, Member};
use self::digest::Digest;
use super::query::SelectionFlags;
use super::screen::{self, Screen};
use super::settings::SettingsFlags;
use super::{Exit, output};
use crate::analysis::Settings;
use crate::batch::{self, Failure, Progress, Recipe, Request, TableSet};
use crate::lake::{self, Lake, TraceEntry, Wait};
use crate::query::Selection;
use crate::store::{Kind, Location};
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

    #[command(flatten)]
    settings: SettingsFlags,
}

const EXAMPLES: &str = "Examples:
  tracemill summary rank0.pt.trace.json.gz
  tracemill summary lake
  tracemill summary lake --run nightly/2026-12-25";

pub fn run(flags: Flags) -> Result<Exit> {
    let page =
        Page { title: flags.input.display().to_string(), selection: flags.selection.into(), top: flags.top.into() };
    let settings = flags.settings.resolve()?;
    let (screen, exit) = if lake::is_lake(&flags.input) {
        ensure!(settings.step_marker.is_none(), "a lake's steps are fixed: give --step-marker to `convert --force`");
        (lake::retrying(&flags.input, |lake| page.of_lake(lake, true))?, Exit::Done)
    } else if matches!(Location::parse(&flags.input)?.stat()?, Some(Kind::Folder)) {
        page.of_folder(&flags.input, settings)?
    } else {
        (page.of_file(&flags.input, &settings)?, Exit::Done)
    };
    output::print_styled(&screen.finish())?;
    Ok(exit)
}

struct Page {
    title: String,
    selection: Selection,
    top: usize,
}

fn titled(title: &str) -> Screen {
    let mut screen = Screen::page();
    screen.line(screen::STRONG, title);
    screen
}

impl Page {
    fn of_file(&self, path: &Path, settings: &Settings) -> Result<Screen> {
        let Selection { runs, traces } = &self.selection;
        ensure!(runs.is_empty() && traces.is_empty(), "--run and --trace choose within a lake or a folder");
        let mut screen = titled(&self.title);
        let failures = batch::read_traces(&[path], settings, |trace| {
            Capture { members: vec![Member { entry: trace.entry(), tables: &trace.tables }] }
                .show(&mut screen, self.top)
        })?;
        match failures.first() {
            Some(failure) => bail!("{failure}"),
            None => Ok(screen),
        }
    }

    /// Goes through a temporary lake, which converts the traces side by side and matches their ranks.
    fn of_folder(&self, folder: &Path, settings: Settings) -> Result<(Screen, Exit)> {
        let scratch =
            tempfile::Builder::new().prefix("tracemill-").tempdir().context("cannot make a temporary folder")?;
        let request = Request {
            inputs: vec![folder.into()],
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
            memory: None,
        };
        let bar = Bar(ProgressBar::no_length());
        let report = batch::convert(&request, &bar);
        bar.0.finish_and_clear();
        let report = report?;
        if report.converted == 0 {
            report.failures.iter().for_each(output::error);
            bail!("{} holds no trace that can be read", self.title);
        }
        let exit = if report.failed > 0 { Exit::SomeFailed } else { Exit::Done };
        Ok((self.of_lake(&Lake::open(&request.lake)?, false)?, exit))
    }

    /// One run is shown in depth, and anything more as a digest.
    fn of_lake(&self, lake: &Lake, is_kept: bool) -> Result<Screen> {
        let selected = self.selection.entries(lake)?;
        let entries = selected.as_deref().map_or_else(|| lake.traces(), Ok)?;
        let converted: Vec<_> = entries.iter().filter(|entry| &*entry.row.status != "failed").collect();
        let Some(newest) = converted.iter().max_by_key(|entry| (entry.started_at, &entry.trace_id)) else {
            let mut screen = titled(&self.title);
            screen.line(screen::PLAIN, "There is no converted trace to look at.");
            digest::show_failures(&mut screen, entries, self.top);
            return Ok(screen);
        };
        let captures: BTreeSet<_> = converted.iter().map(|entry| &entry.row.capture_id).collect();
        let is_history = is_kept && selected.is_none() && captures.len() > 1;
        if is_history || converted.iter().any(|entry| entry.run != newest.run) {
            let mut screen = titled(&self.title);
            Digest::new(lake, selected.as_deref(), self.top)?.show(&mut screen, is_kept)?;
            return Ok(screen);
        }
        let mut screen = titled(&if is_kept { format!("{}: {}", self.title, newest.run) } else { self.title.clone() });
        if captures.len() > 1 {
            screen.line(screen::FAINT, &format!("The newest of {}", units::count(captures.len(), "capture")));
        }
        let members = converted.iter().copied().filter(|entry| entry.row.capture_id == newest.row.capture_id);
        self.show_capture(&mut screen, lake, &members.collect::<Vec<_>>())?;
        digest::show_failures(&mut screen, entries, self.top);
        Ok(screen)
    }

    fn show_capture(&self, screen: &mut Screen, lake: &Lake, entries: &[&TraceEntry]) -> Result<()> {
        let sources: Vec<_> = entries.iter().map(|entry| lake.trace(&entry.trace_id)).collect::<Result<_>>()?;
        let members = entries.iter().zip(&sources).map(|(&entry, tables)| Member { entry: entry.clone(), tables });
        let mut members: Vec<_> = members.collect();
        members.sort_by_key(|member| member.entry.rank);
        Capture { members }.show(screen, self.top)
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
