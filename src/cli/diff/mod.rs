//! Runs `tracemill diff`, which explains why the step time changed.

mod memory;
mod render;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use self::render::Named;
use super::exit::Exit;
use super::output;
use super::screen::Screen;
use super::selection::FilterFlags;
use super::settings::{SettingsFlags, check_against_lake};
use crate::analysis::Settings;
use crate::batch;
use crate::compare::{Diff, Profile, is_within};
use crate::lake::{self, Lake, TraceEntry};
use crate::selection::Selection;
use crate::units;

/// Explain why the step time changed between two sets of traces, or the peak between two memory snapshots
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// The trace or folder to compare against; with --lake, a run or a trace's id
    base: PathBuf,

    /// The trace or folder to judge; with --lake, a run or a trace's id
    new: PathBuf,

    /// Take both sides from this lake
    #[arg(long, conflicts_with = "step_marker")]
    lake: Option<PathBuf>,

    /// Exit with code 3 if the step got slower by more than this: a share such as 3%, or a time such as 2ms
    #[arg(long, value_name = "LIMIT", value_parser = Limit::parse)]
    fail_over: Option<Limit>,

    /// Apply --fail-over to the median step, which a wild step does not move, in place of the mean
    #[arg(long, requires = "fail_over")]
    median: bool,

    /// Let --fail-over pass a change that is under twice its standard error
    #[arg(long, requires = "fail_over")]
    beyond_noise: bool,

    /// Leave out the first N complete steps of each trace, such as those of warming up
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_steps: usize,

    #[command(flatten)]
    filters: FilterFlags,

    /// How to write the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// The same as --format json
    #[arg(long, conflicts_with_all = ["format", "markdown"])]
    json: bool,

    /// The same as --format markdown
    #[arg(long, conflicts_with = "format")]
    markdown: bool,

    /// How many ops and kernels each list shows. JSON has them all
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,

    #[command(flatten)]
    settings: SettingsFlags,
}

const EXAMPLES: &str = "Examples:
  tracemill diff before.pt.trace.json.gz after.pt.trace.json.gz
  tracemill diff main/ branch/ --fail-over 3% --format markdown
  tracemill diff --lake lake nightly/2026-12-24 nightly/2026-12-25";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Percent(f64),
    Nanos(i64),
}

impl Limit {
    /// A bare number is refused: `3` and `0.03` could each mean either.
    fn parse(text: &str) -> Result<Limit, &'static str> {
        const UNITS: [(&str, f64); 5] = [("ns", 1.0), ("us", 1e3), ("µs", 1e3), ("ms", 1e6), ("s", 1e9)];
        let before =
            |unit: &str| text.strip_suffix(unit)?.trim().parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0);
        let time =
            || UNITS.iter().find_map(|&(unit, nanos)| Some(Limit::Nanos((before(unit)? * nanos).round() as i64)));
        before("%").map(Limit::Percent).or_else(time).ok_or("give a share such as 3%, or a time such as 2ms")
    }

    fn is_passed_by(self, base_ns: i64, change_ns: i64) -> bool {
        match self {
            Limit::Percent(percent) => change_ns as f64 * 100.0 > base_ns as f64 * percent,
            Limit::Nanos(nanos) => change_ns > nanos,
        }
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Limit::Percent(percent) => write!(formatter, "{percent}%"),
            Limit::Nanos(nanos) => formatter.write_str(&units::time(nanos)),
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    diff: &'a Diff,
    /// Null without `--fail-over`.
    over_limit: Option<bool>,
}

pub fn run(flags: Flags) -> Result<Exit> {
    let (base_name, new_name) = (flags.base.to_string_lossy(), flags.new.to_string_lossy());
    let mut any_failed = false;
    let settings = flags.settings.resolve()?;
    let filters = Selection { must_match: true, ..flags.filters.clone().into() };
    let (base, new) = match &flags.lake {
        Some(lake) => {
            let entries = |lake: &Lake, name: &str| filters.narrow(lake, Selection::run_or_trace(lake, name)?);
            let both = |lake: &Lake| Ok(Some([entries(lake, &base_name)?, entries(lake, &new_name)?].concat()));
            check_against_lake(&settings, lake, both)?;
            lake::retrying(lake, |lake| {
                let side = |name| in_lake(lake, entries(lake, name)?, flags.skip_steps);
                Ok((side(&base_name)?, side(&new_name)?))
            })?
        }
        None => {
            ensure!(filters.is_all(), "--job, --label and --until choose within a lake: add `--lake`");
            let mut side = |path| in_files(path, &settings, flags.skip_steps, &mut any_failed);
            (side(&flags.base)?, side(&flags.new)?)
        }
    };
    let format = if flags.json {
        Format::Json
    } else if flags.markdown {
        Format::Markdown
    } else {
        flags.format
    };
    let exit = if any_failed { Exit::SomeFailed } else { Exit::Done };
    if let Some(diff) = base.memory_diff(&new) {
        ensure!(flags.fail_over.is_none(), "--fail-over judges the step time, which memory snapshots do not have");
        match format {
            Format::Json => output::print_json(&diff),
            Format::Markdown => output::print(memory::show(Screen::markdown(), &diff, flags.top)),
            Format::Text => output::print_styled(&memory::show(Screen::page(), &diff, flags.top)),
        }?;
        return Ok(exit);
    }
    let diff = Diff::between(&base, &new, &settings.compile()?.rules)?;
    let verdict = flags.fail_over.map(|limit| is_over(limit, &diff, &flags));
    let over_limit = verdict.as_ref().and_then(|verdict| verdict.as_ref().ok().copied());
    let named = Named { base: &base_name, new: &new_name, diff: &diff, top: flags.top };
    match format {
        Format::Json => output::print_json(&Report { diff: &diff, over_limit }),
        Format::Markdown => output::print(named.markdown()),
        Format::Text => output::print_styled(&named.text()),
    }?;
    verdict.transpose().context("--fail-over cannot judge this")?;
    if let (Some(limit), Some(true)) = (flags.fail_over, over_limit) {
        let step = if flags.median { "median step" } else { "step" };
        output::message(format_args!("The {step} got slower by more than {limit}."));
        return Ok(Exit::Alarm);
    }
    Ok(exit)
}

fn is_over(limit: Limit, diff: &Diff, flags: &Flags) -> Result<bool> {
    ensure!(diff.is_like_with_like, "no step has one of its phase and a like size on the other side");
    let (base_ns, change_ns, noise_ns) = match flags.median {
        true => (diff.base.median_step_ns, diff.median_change_ns, diff.median_noise_ns),
        false => (diff.base.mean_step_ns, diff.change_ns, diff.noise_ns),
    };
    let is_noise =
        flags.beyond_noise && is_within(change_ns, noise_ns.context("a side has too few steps to tell the noise")?);
    Ok(limit.is_passed_by(base_ns, change_ns) && !is_noise)
}

fn in_lake(lake: &Lake, entries: Vec<TraceEntry>, skipped_steps: usize) -> Result<Profile> {
    let mut profile = Profile::skipping(skipped_steps);
    for entry in entries {
        profile.add_entry(&entry, &lake.trace(&entry.trace_id)?)?;
    }
    Ok(profile)
}

fn in_files(path: &Path, settings: &Settings, skipped_steps: usize, any_failed: &mut bool) -> Result<Profile> {
    ensure!(!lake::is_lake(path), "{} is a lake: compare two of its runs with `--lake`", path.display());
    let (mut profile, mut traces) = (Profile::skipping(skipped_steps), 0);
    let failures = batch::read_traces(path, settings, |entry, tables| {
        traces += 1;
        profile.add_entry(entry, tables)
    })?;
    for failure in failures {
        output::error(&failure);
        profile.leave_out(failure.source.into(), "failed");
        *any_failed = true;
    }
    if traces == 0 {
        bail!("{} holds no trace that can be read", path.display());
    }
    Ok(profile)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_needs_its_unit() {
        assert_eq!(Limit::parse("2.5%"), Ok(Limit::Percent(2.5)));
        assert_eq!(Limit::parse("1.5ms"), Ok(Limit::Nanos(1_500_000)));
        for bad in ["3", "0.03", "-1%", "NaN%", "%", "3 parsecs"] {
            assert!(Limit::parse(bad).is_err(), "{bad}");
        }
    }
}
