//! Runs a batch: workers stage traces side by side, and whichever of them fills a round publishes it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};

use super::budget::MemoryPool;
use super::find::{self, Found};
use super::identify::{self, Placed};
use super::memory_limit::memory_budget;
use super::naming_advice::advice;
use super::report::{DryRun, Intent, Progress, Report};
use super::request::Request;
use super::stage::{Outcome, Stager};
use super::tasks::{self, Action, Task};
use super::workers::{self, lock};
use crate::formats::{Budget, OverBudget, ReadOptions};
use crate::lake::{
    self, Damaged, Failure, Fate, Inbox, InputRecord, Publisher, ROUND_TRACES, TraceEntry, Wait, Waiting,
};
use crate::memory::Watch;
use crate::store::Location;
use crate::trace::Status;

/// One trace too large for a file-size limit must not stop the batch. This many failed writes in a row do.
const WRITE_FAILURES: usize = 8;
/// Traces with this much in summary rows are published without waiting for a full round.
const ROUND_WEIGHT: u64 = 256 << 20;
/// Publishing holds the rows as they were staged, with their keys, and as the analyses across ranks read them.
const BYTES_PER_WEIGHT: u64 = 6;
/// An input below this size is converted within a second.
const BRIEF_BYTES: u64 = 16 << 20;
const NOTES_PER_STAGING: usize = 4096;

fn find_inputs(request: &Request, root: &Location) -> Result<(Found, Report)> {
    let mut found = find::find(&request.inputs, request.root.as_deref(), Some(root))?;
    let failures = std::mem::take(&mut found.unreachable);
    ensure!(!found.inputs.is_empty() || !failures.is_empty() || may_find_nothing(request, root), nothing(&found, 0));
    let report = Report {
        lake: root.to_string(),
        root: found.root.to_string(),
        skipped: found.passed_over,
        failed: failures.len(),
        failures,
        ..Report::default()
    };
    Ok((found, report))
}

/// A night without traces is no error for a lake that has some, nor is a shard without any.
fn may_find_nothing(request: &Request, root: &Location) -> bool {
    request.shard.is_some() || lake::has_published(root)
}

fn nothing(found: &Found, skipped: usize) -> String {
    match skipped.max(found.passed_over) {
        0 => format!("found no traces in {}", found.root),
        count => format!("found no traces in {}; other files: {count}", found.root),
    }
}

/// Tells what [`convert`] would do, and writes nothing.
pub fn dry_run(request: &Request) -> Result<DryRun> {
    request.recipe.settings.compile()?;
    let root = Location::parse(&request.lake)?;
    let (found, mut report) = find_inputs(request, &root)?;
    let known = lake::known_inputs(&root)?;
    let listed: Vec<_> = tasks::list(request, &found, &known).collect();
    report.warnings = advice(request, &listed, &known);
    let mut plan = DryRun { report, ..DryRun::default() };
    for task in listed {
        let action = if task.action.converts() && is_other_file(&task) { Action::NotATrace } else { task.action };
        let (source, bytes) = (found.path_by_root(task.input), task.input.fingerprint.size);
        let intent = Intent { source, run: task.run.to_string(), bytes, action };
        if action.converts() {
            plan.inputs.push(intent);
        } else {
            plan.report.count(action);
            plan.unchanged_inputs.extend((action != Action::NotATrace).then_some(intent));
        }
    }
    Ok(plan)
}

/// Reads only the start of a file. A reader asks for memory each time that it reads on.
fn is_other_file(task: &Task) -> bool {
    const PIECES: usize = 16;
    struct Glance(AtomicUsize);
    impl Budget for Glance {
        fn need(&self, _bytes: u64) -> Result<(), OverBudget> {
            if self.0.fetch_add(1, Ordering::Relaxed) < PIECES { Ok(()) } else { Err(OverBudget(String::new())) }
        }
    }
    let placed = Placed { input: task.input, run: &task.run, recipe: None };
    let read = || placed.read(ReadOptions { budget: &Glance(AtomicUsize::new(0)), spare_core: false });
    !task.input.must_be_trace
        && identify::guarded(read).is_err_and(|error| identify::is_passed_over(task.input, &error))
}

/// Converts what is new. An input that fails is in the report; an error means that the lake cannot be written.
pub fn convert(request: &Request, progress: &dyn Progress) -> Result<Report> {
    let options = request.recipe.settings.compile()?;
    let root = Location::parse(&request.lake)?;
    let (found, mut report) = find_inputs(request, &root)?;
    report.failures.iter().for_each(|failure| progress.fail(failure));
    let pool = workers::pool(request.jobs)?;
    let jobs = pool.current_num_threads();

    super::allocator::keep_freed_memory();
    let memory = MemoryPool::new(memory_budget(request.memory));
    let inbox = Inbox::claim(&root)?;
    let notify = |line: &str| progress.say(line);
    let mut publisher = request.publish.map(|_| Publisher::new(&root, &request.params_sql, &notify)).transpose()?;
    // After this, what an interrupted run staged is known, and readers can open the lake while a long batch runs.
    let is_brief = matches!(&found.inputs[..], [only] if only.fingerprint.size < BRIEF_BYTES);
    let catch_up = |publisher: &mut Publisher| publisher.catch_up(is_brief);
    let earlier = pool.install(|| publisher.as_mut().map(catch_up).transpose())?.unwrap_or_default();

    // Listed first, so that a staging which is published meanwhile is in one of the two.
    let waiting = Waiting::list(&root)?;
    let known = lake::known_inputs(&root)?;
    let listed: Vec<_> = tasks::list(request, &found, &known).collect();
    report.warnings = advice(request, &listed, &known);
    report.warnings.iter().for_each(|line| progress.advise(line));
    let mut tasks = Vec::new();
    for task in listed {
        if task.action.converts() { tasks.push(task) } else { report.count(task.action) }
    }
    for failure in earlier.failures {
        match tasks.iter().any(|task| task.input.location.to_string() == failure.source) {
            true => progress.say(&failure.to_string()),
            false => fail(failure, progress, &mut report),
        }
    }
    tasks::schedule(&mut tasks, jobs);
    progress.begin(tasks.len(), tasks.iter().map(|task| task.input.fingerprint.size).sum());

    let held = if tasks.is_empty() { Default::default() } else { tasks::held_traces(&known) };
    let batch = Batch {
        stager: Stager { request, inbox, options, held, memory },
        tasks: &tasks,
        waiting,
        jobs,
        progress,
        next: AtomicUsize::new(0),
        unfinished: AtomicUsize::new(tasks.len()),
        tally: Mutex::new(Tally { report, ..Tally::default() }),
        publisher: Mutex::new(publisher),
    };
    workers::each(&pool, || batch.work());
    let report = pool.install(|| batch.finish())?;
    let has_traces = report.converted + report.failed + report.unchanged > 0;
    ensure!(has_traces || may_find_nothing(request, &root), nothing(&found, report.skipped));
    Ok(report)
}

fn fail(failure: Failure, progress: &dyn Progress, report: &mut Report) {
    progress.fail(&failure);
    report.failed += 1;
    report.failures.push(failure);
}

struct Batch<'a> {
    stager: Stager<'a>,
    tasks: &'a [Task<'a>],
    waiting: Waiting,
    jobs: usize,
    progress: &'a dyn Progress,
    next: AtomicUsize,
    unfinished: AtomicUsize,
    tally: Mutex<Tally>,
    publisher: Mutex<Option<Publisher<'a>>>,
}

#[derive(Default)]
struct Tally {
    report: Report,
    /// Inputs that brought no trace, and are staged many at a time.
    notes: Vec<InputRecord>,
    unpublished: usize,
    unpublished_weight: u64,
    /// Of the last trace.
    world_size: i64,
    write_failures: usize,
    /// What ended the batch early.
    stop: Option<anyhow::Error>,
}

impl Batch<'_> {
    fn work(&self) {
        while let Some(task) = self.tasks.get(self.next.fetch_add(1, Ordering::Relaxed)) {
            let outcome = self.stage(task);
            self.unfinished.fetch_sub(1, Ordering::Relaxed);
            self.progress.advance(task.input.fingerprint.size);
            if let Err(error) = self.count(task, outcome).and_then(|()| self.publish_if_due(task)) {
                self.next.store(self.tasks.len(), Ordering::Relaxed);
                lock(&self.tally).stop.get_or_insert(error);
            }
        }
    }

    fn stage(&self, task: &Task) -> Result<Outcome> {
        if !self.stager.request.force
            && let Some(entries) = self.waiting.entries(&task.input.location.to_string(), task.input.fingerprint)
        {
            return Ok(Outcome::Staged(entries, 0));
        }
        self.stager.stage(task, self.unfinished.load(Ordering::Relaxed) < self.jobs)
    }

    fn count(&self, task: &Task, outcome: Result<Outcome>) -> Result<()> {
        let tally = &mut *lock(&self.tally);
        match outcome {
            Ok(Outcome::Staged(entries, weight)) => {
                entries.iter().for_each(|entry| self.count_trace(entry, &mut tally.report));
                tally.world_size = entries.iter().find_map(|entry| entry.row.world_size).unwrap_or(tally.world_size);
                tally.write_failures = 0;
                tally.unpublished += 1;
                tally.unpublished_weight += weight;
            }
            Ok(Outcome::Known(record)) => {
                tally.report.count(if record.fate == Fate::Removed { Action::Removed } else { Action::Unchanged });
                tally.notes.push(record);
            }
            Ok(Outcome::PassedOver(record)) => {
                tally.report.skipped += 1;
                tally.notes.extend(record);
            }
            Err(error) => {
                tally.write_failures += 1;
                if lake::is_full(&error) || tally.write_failures >= WRITE_FAILURES {
                    return Err(error);
                }
                let failure = Failure { source: task.input.location.to_string(), error: format!("{error:#}") };
                fail(failure, self.progress, &mut tally.report);
            }
        }
        if tally.notes.len() >= NOTES_PER_STAGING {
            self.stager.inbox.note(std::mem::take(&mut tally.notes))?;
        }
        Ok(())
    }

    fn count_trace(&self, TraceEntry { row, .. }: &TraceEntry, report: &mut Report) {
        let is = |status: Status| usize::from(&*row.status == status.as_str());
        report.ok += is(Status::Ok);
        report.repaired += is(Status::Repaired);
        report.partial += is(Status::Partial);
        match &row.error {
            Some(error) => {
                fail(Failure { source: row.source.to_string(), error: error.to_string() }, self.progress, report)
            }
            None => report.converted += 1,
        }
    }

    /// The other workers go on meanwhile. If another process holds the lock, the round waits for the next.
    fn publish_if_due(&self, task: &Task) -> Result<()> {
        let Ok(mut publisher) = self.publisher.try_lock() else { return Ok(()) };
        let Some(publisher) = publisher.as_mut() else { return Ok(()) };
        let mut tally = lock(&self.tally);
        // Each publish compares all ranks of a capture, so one that is under way is finished first.
        let run_goes_on = self.tasks.get(self.next.load(Ordering::Relaxed)).is_some_and(|next| next.run == task.run);
        let is_full = tally.unpublished >= ROUND_TRACES || tally.unpublished_weight >= ROUND_WEIGHT;
        if !is_full || (run_goes_on && (tally.unpublished as i64) < tally.world_size) {
            return Ok(());
        }
        let weight = tally.unpublished_weight.min(ROUND_WEIGHT);
        (tally.unpublished, tally.unpublished_weight) = (0, 0);
        drop(tally);
        let _reservation = self.stager.memory.reserve(weight.saturating_mul(BYTES_PER_WEIGHT));
        // A worker can be stopped at the memory limit, so none may take a piece of the publisher's work.
        let apart = rayon::ThreadPoolBuilder::new().num_threads(1).build().context("cannot start the publisher")?;
        let published = {
            // This one takes pieces of the traces while it waits.
            let _watch = Watch::begin(0);
            apart.install(|| publisher.publish(Wait::No))
        };
        // Damage to the lake keeps traces staged, and is told at the end. It is no reason to stop converting.
        for failure in Damaged::split(published)?.unwrap_or_default().failures {
            fail(failure, self.progress, &mut lock(&self.tally).report);
        }
        Ok(())
    }

    fn finish(self) -> Result<Report> {
        let Tally { mut report, notes, stop, .. } = std::mem::take(&mut *lock(&self.tally));
        let Stager { inbox, request, .. } = &self.stager;
        let publish = || {
            inbox.note(notes)?;
            if let Some((publisher, wait)) = lock(&self.publisher).as_mut().zip(request.publish) {
                let published = publisher.publish(wait)?;
                published.failures.into_iter().for_each(|failure| fail(failure, self.progress, &mut report));
                match published.left_to {
                    Some(holder) => self.progress.say(&format!("left staged for the holder of the lock: {holder}")),
                    None => return Ok(true),
                }
            }
            if self.tasks.is_empty() { Ok(false) } else { inbox.flush().map(|()| false) }
        };
        let published = publish();
        report.published = stop.map_or(published, Err).context("stopped early; a rerun finishes the job")?;
        report.failures.sort_by(|left, right| left.source.cmp(&right.source));
        Ok(report)
    }
}
