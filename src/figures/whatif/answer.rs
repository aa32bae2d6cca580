//! Pools the predictions of some captures. The JSON of `tracemill whatif` is this struct.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::Serialize;

use super::subjects::Subject;
use crate::analysis::collectives::CollectiveRow;
use crate::analysis::ranks::Member;
use crate::analysis::whatif::{self, Cause, Outcome, Prediction, Scenario, StepTime, Work};
use crate::figures::arrivals::has_status;
use crate::link::UNMATCHED_STEP_MARKER;
use crate::schema::{Row, Text};
use crate::trace::{Nanos, Status, share};
use crate::units::time;

const NO_RANKS: &str = "a straggler shows only among several ranks that can be replayed";

#[derive(Serialize)]
pub struct Answer {
    /// The mean complete step.
    pub measured_ns: Option<i64>,
    /// The step of a long run after the changes. With none named, the replay of the recorded steps.
    pub predicted_ns: Option<i64>,
    /// `settled_ns` less the step of a long run after the changes.
    pub gain_ns: Option<i64>,
    /// The step of a long run with nothing changed.
    pub settled_ns: Option<i64>,
    /// Why there is no prediction.
    pub reason: Option<String>,
    pub without: Vec<&'static str>,
    pub faster: Vec<Faster>,
    pub limited_by: Option<&'static str>,
    pub limits: Vec<Limit>,
    /// Only where no change was named. The largest gain first.
    pub causes: Vec<CauseGain>,
    pub stragglers: Vec<Straggler>,
    pub capture_count: usize,
    pub trace_count: usize,
    /// The complete steps of all ranks.
    pub step_count: i64,
    pub notes: Vec<String>,
    pub left_out: Vec<LeftOut>,
}

#[derive(Serialize)]
pub struct Faster {
    pub name: String,
    pub factor: f64,
}

/// One kind of work on the chain that sets the predicted step.
#[derive(Serialize)]
pub struct Limit {
    pub resource: &'static str,
    #[serde(skip)]
    pub in_words: &'static str,
    pub step_share: f64,
    /// The kernel or collective with the most time in it.
    pub longest: Option<Text>,
}

#[derive(Serialize)]
pub struct CauseGain {
    pub cause: &'static str,
    pub predicted_ns: Option<i64>,
    pub gain_ns: Option<i64>,
    pub limited_by: Option<&'static str>,
    #[serde(skip)]
    pub limit_in_words: Option<&'static str>,
    /// Whether the steps have any of it.
    #[serde(skip)]
    pub is_present: bool,
    pub reason: Option<&'static str>,
}

#[derive(Serialize)]
pub struct Straggler {
    pub trace_id: Text,
    pub rank: Option<i64>,
    pub worker: Text,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub trace_id: Text,
    pub source: Text,
    pub reason: String,
}

/// The predictions of the captures that have one.
#[derive(Default)]
struct Pool {
    predictions: Vec<Prediction>,
    /// Whether a capture has collectives, and ranks that cannot be compared.
    may_hide_straggler: bool,
    lacks_ranks: bool,
}

impl Answer {
    /// What to replay for a change. With none named, each cause by itself.
    pub fn scenarios(change: &Scenario) -> Vec<Scenario> {
        match change.is_empty() {
            true => Cause::ALL.map(|cause| Scenario { without: vec![cause], faster: Vec::new() }).into(),
            false => vec![change.clone()],
        }
    }

    /// The subjects were read for [`Answer::scenarios`] of `change`.
    pub fn new(captures: Vec<Vec<Subject>>, change: &Scenario) -> Result<Self> {
        let all = || captures.iter().flatten();
        let replayable = || all().filter(|subject| subject.model.is_ok());
        ensure_names_are_known(replayable(), change)?;
        // Where some can be replayed, the measured step is theirs too, so that the two compare.
        let counted: Vec<_> = if replayable().next().is_some() { replayable().collect() } else { all().collect() };
        let rows = counted.iter().map(|subject| &subject.entry.row);
        let measured: StepTime = rows
            .map(|row| StepTime { total: row.step_sum_ns.unwrap_or(0), count: row.complete_steps.unwrap_or(0) })
            .sum();
        let inflation = replayable().filter_map(|subject| subject.inflation).max();
        let jobs: BTreeSet<_> = counted.iter().map(|subject| &subject.entry.job).collect();
        let mixed = (jobs.len() > 1).then(|| format!("The steps of {} differently named jobs are pooled.", jobs.len()));
        let unmatched = all().any(|subject| subject.has_unmatched_marker).then(|| UNMATCHED_STEP_MARKER.message.into());
        let left_out = all().filter_map(|Subject { entry, model, .. }| {
            let reason = model.as_ref().err()?.clone();
            Some(LeftOut { trace_id: entry.trace_id.clone(), source: entry.row.source.clone(), reason })
        });
        let mut answer = Answer {
            measured_ns: measured.mean(),
            predicted_ns: None,
            gain_ns: None,
            settled_ns: None,
            reason: None,
            without: change.without.iter().map(|cause| cause.as_str()).collect(),
            faster: change.faster.iter().map(|(name, factor)| Faster { name: name.clone(), factor: *factor }).collect(),
            limited_by: None,
            limits: Vec::new(),
            causes: Vec::new(),
            stragglers: Vec::new(),
            capture_count: captures.len(),
            trace_count: counted.len(),
            step_count: measured.count,
            notes: mixed.into_iter().chain(unmatched).collect(),
            left_out: left_out.collect(),
        };
        let (mut pool, scenarios) = (Pool::default(), Self::scenarios(change));
        for capture in captures {
            pool.add(capture, &scenarios, &mut answer.stragglers)?;
        }
        if pool.predictions.is_empty() {
            answer.reason = answer.left_out.first().map(|trace| trace.reason.clone());
            return Ok(answer);
        }
        answer.capture_count = pool.predictions.len();
        answer.predict(&pool, change);

        let unchanged = pool.limits(|prediction| &prediction.settled);
        let rests_on_host = [&unchanged, &answer.limits]
            .iter()
            .any(|limits| limits.iter().any(|limit| limit.resource == Work::Host.as_str() && limit.step_share > 0.1));
        answer.notes.extend(inflation.filter(|_| rests_on_host).map(|inflation| {
            format!(
                "{}, so a plain run gains less from the host, and can gain more from the rest.",
                inflation.in_words()
            )
        }));
        answer.notes.extend(pool.between_steps(change));
        if pool.lacks_ranks {
            answer.notes.push("Not all ranks are replayed, so the wait for the others counts as communication.".into());
        }
        Ok(answer)
    }

    fn predict(&mut self, pool: &Pool, change: &Scenario) {
        let replayed = pool.predictions.iter().map(|prediction| prediction.replayed).sum::<StepTime>().mean();
        let settled = pool.step(|prediction| &prediction.settled);
        let is_changed = |place: usize| pool.predictions.iter().any(|prediction| prediction.outcomes[place].is_changed);
        let outcome = |place: usize, scenario: &[Cause]| {
            let is_known = !(pool.may_hide_straggler && scenario.contains(&Cause::Straggler));
            is_known.then(|| {
                let step = pool.step(|prediction| &prediction.outcomes[place]);
                let gain = settled.zip(step).map(|(before, after)| before - after);
                let mut limits = pool.limits(|prediction| &prediction.outcomes[place]);
                // On a CPU, the host without its Python still has its ops.
                let on_host = limits.iter_mut().find(|limit| limit.resource == Work::Host.as_str());
                if let Some(limit) = on_host.filter(|_| scenario.contains(&Cause::Host)) {
                    limit.in_words = "the ops on the host";
                }
                (step, gain, limits)
            })
        };
        self.settled_ns = settled;
        if change.is_empty() {
            (self.predicted_ns, self.gain_ns) = (replayed, Some(0));
            self.limits = pool.limits(|prediction| &prediction.settled);
            self.causes.extend(Cause::ALL.into_iter().enumerate().map(|(place, cause)| {
                let outcome = outcome(place, &[cause]);
                let reason = outcome.is_none().then_some(NO_RANKS);
                let (predicted_ns, gain_ns, limits) = outcome.unwrap_or_default();
                let (limited_by, limit_in_words) = limits.first().map(|limit| (limit.resource, limit.in_words)).unzip();
                let (cause, is_present) = (cause.as_str(), is_changed(place));
                CauseGain { cause, predicted_ns, gain_ns, limited_by, limit_in_words, is_present, reason }
            }));
            self.causes.sort_by_key(|cause| Reverse((cause.gain_ns, cause.is_present)));
        } else if let Some(outcome) = outcome(0, &change.without) {
            (self.predicted_ns, self.gain_ns, self.limits) = outcome;
        } else {
            self.reason = Some(NO_RANKS.into());
        }
        self.limited_by = self.limits.first().map(|limit| limit.resource);
        if let Some((settled, _)) = settled
            .zip(self.measured_ns)
            .filter(|&(settled, measured)| settled.abs_diff(measured) > measured.unsigned_abs() / 100)
        {
            self.notes
                .push(format!("With no change, a long run would settle at {}. Gains count from there.", time(settled)));
        }
    }
}

impl Pool {
    fn add(&mut self, capture: Vec<Subject>, scenarios: &[Scenario], stragglers: &mut Vec<Straggler>) -> Result<()> {
        let split = |Subject { entry, summaries, model, .. }| ((entry, summaries), model.ok());
        let (traces, models): (Vec<_>, Vec<_>) = capture.into_iter().map(split).unzip();
        let replayed = models.iter().flatten().count();
        if replayed == 0 {
            return Ok(());
        }
        let members = traces.iter().map(|(entry, tables)| Member {
            rank: entry.rank,
            worker: entry.row.worker.clone(),
            world_size: entry.row.world_size,
            partial: has_status(entry, Status::Partial),
            tables,
        });
        let members: Vec<_> = members.collect();
        let prediction = whatif::predict(&members, models, scenarios)?;
        let communicates = traces.iter().flat_map(|(_, tables)| tables).any(|rows| rows.table == CollectiveRow::TABLE);
        let world_size = members.iter().filter_map(|member| member.world_size).max();
        let communicates = communicates && world_size != Some(1);
        self.may_hide_straggler |= communicates && prediction.stragglers.is_none();
        self.lacks_ranks |= communicates && (replayed as i64) < world_size.unwrap_or(2).max(members.len() as i64);
        stragglers.extend(prediction.stragglers.iter().flatten().map(|&place| {
            let entry = &traces[place].0;
            Straggler { trace_id: entry.trace_id.clone(), rank: entry.rank, worker: entry.row.worker.clone() }
        }));
        self.predictions.push(prediction);
        Ok(())
    }

    fn step(&self, outcome: impl Fn(&Prediction) -> &Outcome) -> Option<Nanos> {
        self.predictions.iter().map(|prediction| outcome(prediction).steps).sum::<StepTime>().mean()
    }

    /// A note on the time between the steps, such as a server's scheduler, which the figures leave out.
    fn between_steps(&self, change: &Scenario) -> Option<String> {
        let gap = |outcome: fn(&Prediction) -> &Outcome| {
            let period = self.predictions.iter().map(|prediction| outcome(prediction).periods).sum::<StepTime>().mean();
            Some((period? - self.step(outcome)?).max(0))
        };
        let step = self.step(|prediction| &prediction.settled)?;
        let before = gap(|prediction| &prediction.settled)?;
        let after = gap(|prediction| &prediction.outcomes[0]).filter(|_| !change.is_empty());
        (before.max(after.unwrap_or(0)) > step / 20).then(|| {
            let after = after.map(|gap| format!(", and {} after the change", time(gap))).unwrap_or_default();
            format!("The time between the steps is no part of these figures: {} a step{after}.", time(before))
        })
    }

    /// The largest first.
    fn limits(&self, outcome: impl Fn(&Prediction) -> &Outcome) -> Vec<Limit> {
        let mut times: BTreeMap<Work, BTreeMap<&Option<Text>, Nanos>> = BTreeMap::new();
        for (work, name, time) in self.predictions.iter().flat_map(|prediction| &outcome(prediction).limits) {
            let sum = times.entry(*work).or_default().entry(name).or_default();
            *sum = sum.saturating_add(*time);
        }
        let sum = |names: &BTreeMap<_, Nanos>| names.values().fold(0, |sum: Nanos, &time| sum.saturating_add(time));
        let total = times.values().map(sum).fold(0, Nanos::saturating_add);
        let limits = times.iter().map(|(work, names)| Limit {
            resource: work.as_str(),
            in_words: work.in_words(),
            step_share: share(sum(names), total).unwrap_or(0.0),
            longest: names.iter().max_by_key(|&(_, time)| time).and_then(|(&name, _)| name.clone()),
        });
        let mut limits: Vec<_> = limits.collect();
        limits.sort_by(|left, right| right.step_share.total_cmp(&left.step_share));
        limits
    }
}

/// A slip in a name would otherwise read as a change that gains nothing.
fn ensure_names_are_known<'a>(subjects: impl Iterator<Item = &'a Subject>, change: &Scenario) -> Result<()> {
    let models: Vec<_> = subjects.filter_map(|subject| subject.model.as_ref().ok()).collect();
    let known: BTreeSet<_> = models.iter().flat_map(|model| &model.known_names).collect();
    match change.faster.iter().find(|(name, _)| !known.contains(name) && !models.is_empty()) {
        Some((name, _)) => bail!(
            "no op, kernel or family of kernels in these traces is named `{name}`. `tracemill summary` shows the longest"
        ),
        None => Ok(()),
    }
}
