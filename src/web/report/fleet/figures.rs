//! The figures that take every trace to work out. They come from summary tables only, once for each generation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::analysis::steps::StepRow;
use crate::lake::{Lake, TraceEntry};
use crate::query;
use crate::schema::{Text, Timestamp};
use crate::web::report::address::{Address, List};
use crate::web::report::names;
use crate::web::report::step_parts::{MeanStep, rows_by_trace};
use crate::web::report::units::{ratio, total};

/// Traces are given as places in the list that the figures were read from.
pub struct Fleet {
    /// Those that regressed, and then the latest to run.
    pub jobs: Vec<Job>,
    /// The latest first.
    pub runs: Vec<Run>,
    pub newest_first: Vec<usize>,
    /// The inputs that failed, were cut short or needed repair. The latest to be converted come first.
    pub damaged: Vec<usize>,
    pub waste: Vec<Waste>,
    /// A few places in `jobs`, each with the parts of its newest step as shares.
    pub breakdown: Vec<(usize, [f64; 8])>,
    pub stragglers: Vec<Straggler>,
    /// Why no job is listed as regressed, if none is.
    pub why_no_regression: Option<String>,
}

pub struct Job {
    pub name: Text,
    /// Oldest first, and never empty.
    pub nights: Vec<Night>,
    pub regression: Option<Regression>,
}

/// One capture in a job's history.
pub struct Night {
    pub capture_id: Text,
    pub run: Text,
    pub started_at: Option<Timestamp>,
    /// By rank.
    pub members: Vec<usize>,
    first_trace: Text,
    pub device_name: Option<Text>,
    world_size: i64,
    pub is_partial: bool,
    pub step_ns: Option<f64>,
    pub utilization: Option<f64>,
    pub peak_memory_bytes: Option<i64>,
    pub regressed: bool,
}

pub struct Run {
    pub name: Text,
    pub job: Text,
    pub started_at: Option<Timestamp>,
    pub traces: usize,
    pub failed: usize,
    pub step_ns: Option<f64>,
    pub utilization: Option<f64>,
}

/// A row of the query `regressions`.
#[derive(Deserialize)]
pub struct Regression {
    job: Text,
    capture_id: Text,
    pub change: Option<f64>,
    pub step_ns: i64,
    pub median_ns: i64,
    pub history: i64,
    pub op_name: Option<Text>,
    pub op_change_ns: Option<i64>,
    pub kernel_name: Option<Text>,
    pub kernel_change_ns: Option<i64>,
}

/// A row of the query `findings`.
#[derive(Deserialize)]
pub struct Waste {
    pub job: Text,
    pub rank: Option<i64>,
    pub rule: Text,
    pub impact_ns: Option<i64>,
    pub step_share: Option<f64>,
    pub message: Text,
}

/// A row of the query `stragglers`.
#[derive(Deserialize)]
pub struct Straggler {
    pub trace_id: Text,
    pub run: Text,
    pub rank: Option<i64>,
    pub host: Option<Text>,
    pub caused_wait_per_step_ns: Option<i64>,
    pub step_share: Option<f64>,
}

fn ask<R: DeserializeOwned>(
    lake: &Lake,
    chosen: Option<&[TraceEntry]>,
    name: &str,
    params: &[(String, String)],
) -> Result<(Vec<R>, Option<String>)> {
    let answer = query::run_on(lake, query::named(name)?, params, chosen)?;
    Ok((answer.rows()?, answer.why_empty))
}

impl Fleet {
    pub fn read(lake: &Lake, chosen: Option<&[TraceEntry]>) -> Result<Fleet> {
        let traces = chosen.map_or_else(|| lake.traces(), Ok)?;
        let (regressions, why_no_regression) = ask(lake, chosen, "regressions", &[])?;
        let jobs = jobs(traces, regressions);

        let mut newest_first: Vec<usize> = (0..traces.len()).collect();
        newest_first.sort_by_key(|&place| (Reverse(traces[place].started_at), &traces[place].trace_id));
        let mut damaged: Vec<_> = newest_first.iter().copied().filter(|&at| names::is_damaged(&traces[at])).collect();
        damaged.sort_by_key(|&place| Reverse(traces[place].row.converted_at));

        let newest: HashSet<_> =
            jobs.iter().flat_map(|job| &job.newest().members).map(|&at| &traces[at].trace_id).collect();
        let mut stragglers: Vec<Straggler> = ask(lake, chosen, "stragglers", &[])?.0;
        stragglers.retain(|straggler| newest.contains(&straggler.trace_id));
        stragglers.sort_by(|left, right| right.step_share.unwrap_or(0.0).total_cmp(&left.step_share.unwrap_or(0.0)));

        let waste: Vec<Waste> = ask(lake, chosen, "findings", &[("top".into(), "50".into())])?.0;
        let breakdown = breakdown(lake, traces, &jobs, &waste)?;
        Ok(Fleet { jobs, runs: runs(traces), newest_first, damaged, waste, breakdown, stragglers, why_no_regression })
    }

    pub fn job(&self, name: &str) -> Option<&Job> {
        self.jobs.iter().find(|job| &*job.name == name)
    }

    pub fn length(&self, list: List) -> usize {
        match list {
            List::Jobs => self.jobs.len(),
            List::Runs => self.runs.len(),
            List::Traces => self.newest_first.len(),
            List::Damaged => self.damaged.len(),
        }
    }
}

/// The jobs with the largest findings come first.
fn breakdown(lake: &Lake, traces: &[TraceEntry], jobs: &[Job], waste: &[Waste]) -> Result<Vec<(usize, [f64; 8])>> {
    const MOST: usize = 12;
    let mut places: Vec<usize> = (0..jobs.len()).filter(|&place| jobs[place].newest().step_ns.is_some()).collect();
    places.sort_by_cached_key(|&place| waste.iter().position(|row| row.job == jobs[place].name).unwrap_or(usize::MAX));
    places.truncate(MOST);
    let ids = |place: usize| jobs[place].newest().members.iter().map(|&member| &traces[member].trace_id);
    let steps = rows_by_trace::<StepRow>(&lake.select(places.iter().flat_map(|&place| ids(place)))?)?;
    let shares = |&place: &usize| {
        let mean = MeanStep::of(ids(place).filter_map(|id| steps.get(id)).flatten());
        (place, mean.parts.map(|part| ratio(part, mean.duration).unwrap_or(0.0)))
    };
    Ok(places.iter().map(shares).collect())
}

/// The mean over the complete steps of all the traces.
pub fn mean_step<'a>(traces: impl Iterator<Item = &'a TraceEntry> + Clone) -> Option<f64> {
    ratio(total(traces.clone().map(|t| t.row.step_sum_ns)), total(traces.map(|t| t.row.complete_steps)))
}

pub fn utilization<'a>(traces: impl Iterator<Item = &'a TraceEntry> + Clone) -> Option<f64> {
    ratio(total(traces.clone().map(|t| t.row.busy_ns)), total(traces.map(|t| t.row.window_ns)))
}

fn runs(traces: &[TraceEntry]) -> Vec<Run> {
    let mut groups: BTreeMap<&Text, Vec<&TraceEntry>> = BTreeMap::new();
    traces.iter().for_each(|trace| groups.entry(&trace.run).or_default().push(trace));
    let run = |(name, members): (&Text, Vec<&TraceEntry>)| Run {
        name: name.clone(),
        job: members[0].job.clone(),
        started_at: members.iter().filter_map(|trace| trace.started_at).max(),
        traces: members.len(),
        failed: members.iter().filter(|trace| names::has_failed(trace)).count(),
        step_ns: mean_step(members.iter().copied()),
        utilization: utilization(members.iter().copied()),
    };
    let mut runs: Vec<_> = groups.into_iter().map(run).collect();
    runs.sort_by_key(|run| Reverse(run.started_at));
    runs
}

fn jobs(traces: &[TraceEntry], regressions: Vec<Regression>) -> Vec<Job> {
    let mut regressions: HashMap<_, _> = regressions.into_iter().map(|row| (row.job.clone(), row)).collect();
    let mut places: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    traces.iter().enumerate().for_each(|(place, trace)| places.entry(&trace.job).or_default().push(place));
    let mut jobs = Vec::new();
    for (name, places) in places {
        let (mut nights, regression) = (Night::all(traces, places), regressions.remove(name));
        let Some(newest) = nights.len().checked_sub(1) else { continue };
        let mut was_slow = false;
        for place in 0..=newest {
            // Of the nights that stay slow, only the first is marked.
            let is_slow = place < newest && is_slow(&nights[place], &nights[..place]);
            let is_listed = regression.as_ref().is_some_and(|row| row.capture_id == nights[place].capture_id);
            nights[place].regressed = (is_slow && !was_slow) || is_listed;
            was_slow = is_slow;
        }
        jobs.push(Job { name: name.clone(), nights, regression });
    }
    const MICROS_PER_DAY: i64 = 86_400_000_000;
    let change = |job: &Job| job.regression.as_ref().and_then(|row| row.change).unwrap_or(0.0);
    let day = |job: &Job| job.newest().started_at.map(|time| time.0 / MICROS_PER_DAY);
    jobs.sort_by(|left, right| change(right).total_cmp(&change(left)).then(day(right).cmp(&day(left))));
    jobs
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// The step times that a night is judged against.
fn history(night: &Night, earlier: &[Night]) -> Vec<f64> {
    const MOST: usize = 30;
    let alike = earlier.iter().rev().filter(|other| other.is_like(night));
    alike.filter_map(|other| other.step_ns).take(MOST).collect()
}

/// Whether the query `regressions` would have listed a night on its own morning. The query judges only the newest.
fn is_slow(night: &Night, earlier: &[Night]) -> bool {
    let history = history(night, earlier);
    let (Some(step), Some(usual)) = (night.step_ns, median(history.clone())) else { return false };
    let spread = 1.4826 * median(history.iter().map(|step| (step - usual).abs()).collect()).unwrap_or(0.0);
    !night.is_partial && history.len() >= 5 && step - usual > (0.02 * usual).max(3.0 * spread)
}

impl Job {
    pub fn newest(&self) -> &Night {
        &self.nights[self.nights.len() - 1]
    }

    /// The median step of the comparable captures before the newest.
    pub fn usual_step(&self) -> Option<f64> {
        median(history(self.newest(), &self.nights[..self.nights.len() - 1]))
    }

    /// The newest step against the usual one.
    pub fn change(&self) -> Option<f64> {
        Some(ratio(self.newest().step_ns, self.usual_step())? - 1.0)
    }

    /// The whole capture before a night, to compare it with.
    pub fn before(&self, night: &Night) -> Option<&Night> {
        let place = self.nights.partition_point(|other| other.order() < night.order());
        let is_whole = |night: &&Night| night.step_ns.is_some() && !night.is_partial;
        self.nights[..place].iter().rev().find(is_whole).filter(|_| is_whole(&night))
    }
}

impl Night {
    /// The captures among some traces, oldest first.
    pub fn all(traces: &[TraceEntry], places: impl IntoIterator<Item = usize>) -> Vec<Night> {
        let mut captures: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
        for place in places.into_iter().filter(|&place| !names::has_failed(&traces[place])) {
            let trace = &traces[place];
            captures.entry(trace.row.capture_id.as_ref().unwrap_or(&trace.trace_id)).or_default().push(place);
        }
        let mut nights: Vec<_> = captures.into_iter().map(|(id, members)| Night::new(id, traces, members)).collect();
        nights.sort_by(|left, right| left.order().cmp(&right.order()));
        nights
    }

    fn new(capture_id: &Text, traces: &[TraceEntry], mut members: Vec<usize>) -> Night {
        members.sort_by_key(|&place| (traces[place].rank, &traces[place].row.worker));
        let (first, all) = (&traces[members[0]], || members.iter().map(|&place| &traces[place]));
        Night {
            capture_id: capture_id.clone(),
            run: first.run.clone(),
            started_at: all().filter_map(|trace| trace.started_at).min(),
            first_trace: first.trace_id.clone(),
            device_name: all().filter_map(|trace| trace.row.device_name.clone()).min(),
            world_size: all().filter_map(|trace| trace.row.world_size).max().unwrap_or(1),
            is_partial: all().any(names::is_partial),
            step_ns: mean_step(all()),
            utilization: utilization(all()),
            peak_memory_bytes: all().filter_map(|trace| trace.row.peak_memory_bytes).max(),
            regressed: false,
            members,
        }
    }

    fn order(&self) -> (Option<Timestamp>, &Text) {
        (self.started_at, &self.capture_id)
    }

    fn is_like(&self, other: &Night) -> bool {
        !self.is_partial && (&self.device_name, self.world_size) == (&other.device_name, other.world_size)
    }

    /// A capture of one trace is shown as that trace.
    pub fn address(&self) -> Address {
        match self.members.len() {
            1 => Address::Trace(self.first_trace.clone()),
            _ => Address::Capture(self.capture_id.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_earlier_nights_that_stay_slow_only_the_first_is_marked() {
        let trace = |(night, step): (i64, i64)| {
            let mut trace = TraceEntry { trace_id: format!("t{night}").into(), ..TraceEntry::default() };
            (trace.started_at, trace.row.step_sum_ns) = (Some(Timestamp(night)), Some(step));
            trace.row.complete_steps = Some(1);
            trace
        };
        let traces: Vec<_> = (0..).zip([100, 130, 101, 99, 100, 101, 120, 121, 100]).map(trace).collect();
        let job = jobs(&traces, Vec::new()).remove(0);
        let marked: Vec<_> =
            job.nights.iter().filter(|night| night.regressed).map(|night| &*night.capture_id).collect();
        assert_eq!(marked, ["t6"]);
        assert_eq!(job.before(job.newest()).map(|night| &*night.capture_id), Some("t7"));
    }
}
