//! Publishes stagings and removes traces. The lake's lock spares publishers each other's work; the log keeps them right.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use anyhow::{Result, bail};

use super::committer::Committer;
use super::damaged::Damaged;
use super::intake::{Intake, Round};
use super::log::{self, Entry};
use super::manifest::Manifest;
use super::marker::{self, Marker};
use super::outcome::{Failure, Notify, Published};
use super::read::Lake;
use super::rows::TraceEntry;
use super::staged::Staged;
use super::staging::Inbox;
use super::transaction::Transaction;
use super::{format1, identity, layout, mirror, space, upgrade};
use crate::schema::{Text, Timestamp};
use crate::stopwatch::{Stage, timed};
use crate::store::{Location, Locking};
use crate::units::count;

/// A commit lists the files that it drops, and every reader of the lake fetches the newest one.
const REMOVED_AT_ONCE: usize = 2048;

/// What to do when another process holds the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Yes,
    /// Ask the holder to publish the stagings too.
    HandOver,
    /// Leave the stagings for later.
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Whole,
    /// The event tables and the views. The summary rows stay.
    EventsOnly,
}

impl Removal {
    /// Those of some traces that have anything to lose.
    pub fn affected(self, lake: &Lake, entries: Vec<TraceEntry>) -> Result<Vec<TraceEntry>> {
        let loses = |entry: &TraceEntry| {
            let has_events = entry.row.has_event_tables == Some(true);
            anyhow::Ok(self == Removal::Whole || has_events || lake.has_files(&entry.trace_id)?)
        };
        entries.into_iter().filter_map(|entry| loses(&entry).map(|loses| loses.then_some(entry)).transpose()).collect()
    }
}

pub struct Publisher<'a> {
    pub(super) committer: Committer<'a>,
    intake: Intake,
}

impl<'a> Publisher<'a> {
    /// Fails unless `root` is a lake or was claimed for one. `for_queries` is the end of `lake.sql`.
    pub fn new(root: &'a Location, for_queries: &str, notify: Notify<'a>) -> Result<Self> {
        let has_manifest = match Damaged::split(Manifest::read(root)) {
            // `verify` mends that.
            Err(_) if Manifest::has_flipped_version(root)? => true,
            read => !matches!(read?, Ok(None)),
        };
        if !has_manifest && !root.join(layout::CLAIM).exists()? && log::generations(root)?.is_empty() {
            bail!("{root} is not a lake, and nothing is staged there. `tracemill convert` makes one");
        }
        Ok(Publisher { committer: Committer::new(root, mirror::sql(for_queries), notify), intake: Intake::default() })
    }

    /// [`Publisher::publish`] without waiting, and without the lock if the lake is current and nothing is staged.
    ///
    /// If the next publish `is_near`, a new lake waits for it. That spares writing a placeholder for every table.
    pub fn catch_up(&mut self, is_near: bool) -> Result<Published> {
        let head = self.committer.head()?;
        let is_current = head.commit().is_some_and(|it| !it.is_outdated() && head.manifest == Some(it.manifest()));
        if (is_current || (is_near && upgrade::is_new(self.committer.root, &head)?))
            && !self.committer.root.join(layout::STAGED).holds(|_| true)?
        {
            return Ok(Published::default());
        }
        self.publish(Wait::No)
    }

    /// Publishes the finished stagings. Before that it makes or upgrades the lake.
    pub fn publish(&mut self, mut wait: Wait) -> Result<Published> {
        let (again, mut published) = (self.committer.root.join(layout::AGAIN), Published::default());
        if wait == Wait::HandOver {
            again.write(b"")?;
        }
        loop {
            match self.lock(wait)? {
                Locking::HeldBy(holder) => published.left_to = Some(holder),
                Locking::Taken(_lock) => {
                    again.delete()?;
                    published.traces += timed(Stage::Publish, || self.publish_all()).inspect_err(|error| {
                        // The readers that these files were kept for start again, and the next run has room.
                        let _ = space::is_full(error).then(|| self.committer.sweep(i64::MAX));
                    })?;
                }
            }
            // Looked at after the lock is let go: whoever asks later finds it free, or held by one who will look too.
            if published.left_to.is_some() || again.version()?.is_none() {
                published.failures.extend(self.committer.failures.drain(..).chain(self.intake.failures.drain(..)));
                return Ok(published);
            }
            wait = Wait::No;
        }
    }

    /// Runs `work` under the lock, and then publishes what others have handed over meanwhile.
    pub(super) fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let lock = self.lock(Wait::Yes)?;
        let outcome = work(self)?;
        drop(lock);
        if self.committer.root.join(layout::AGAIN).version()?.is_some() {
            self.committer.failures = self.publish(Wait::No)?.failures;
        }
        Ok(outcome)
    }

    /// What went wrong on the side in [`Publisher::remove`].
    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.committer.failures)
    }

    fn lock(&mut self, wait: Wait) -> Result<Locking> {
        let (root, host) = (self.committer.root, sysinfo::System::host_name().unwrap_or_default());
        let mut pause = Duration::ZERO;
        self.committer.forget_head();
        loop {
            let now = Timestamp(identity::now().0 / 1_000_000 * 1_000_000);
            let holder = format!("process {} on {host}, since {now}", std::process::id());
            match root.join(layout::LOCK).try_lock(&holder)? {
                Locking::HeldBy(other) if wait == Wait::Yes => {
                    if pause.is_zero() {
                        let other = if other.is_empty() { "another process" } else { &other };
                        (self.committer.notify)(&format!("waiting for the lock of {root}, which is held by {other}"));
                    }
                    pause = (pause * 2).clamp(Duration::from_millis(10), Duration::from_millis(500));
                    std::thread::sleep(pause);
                }
                Locking::Taken(lock) if root.is_local() => {
                    return root.join(layout::SCRATCH).delete_folder().map(|()| Locking::Taken(lock));
                }
                locking => return Ok(locking),
            }
        }
    }

    /// Returns how many traces came in.
    fn publish_all(&mut self) -> Result<usize> {
        let (root, notify) = (self.committer.root, self.committer.notify);
        upgrade::begin(&mut self.committer)?;
        let inbox = Inbox { root: root.clone(), since: upgrade::current(&mut self.committer)?.commit.generation + 1 };
        let (mut markers, others) = marker::list(root)?;
        if format1::restage(&inbox, &others, notify) {
            markers = marker::list(root)?.0;
        }
        let (mut queue, mut traces, mut is_mirrored) = (VecDeque::from(markers), 0, false);
        while !queue.is_empty() {
            let newest = upgrade::current(&mut self.committer)?;
            let round = self.intake.round(root, &newest, &mut queue, notify)?;
            let (markers, abandoned) =
                (round.markers(), round.condemned.iter().filter(|(_, cause)| cause.is_none()).count());
            if markers.is_empty() {
                continue;
            }
            match self.committer.change(&newest, |transaction| Ok(settle(round, transaction)))? {
                Some(arrivals) => {
                    if abandoned > 0 {
                        notify(&format!("dropped {} that never ended", count(abandoned, "staging")));
                    }
                    self.committer.mirror(BTreeSet::new())?;
                    self.clean_up(&markers)?;
                    (traces, is_mirrored) = (traces + arrivals, true);
                }
                None => markers.into_iter().rev().for_each(|marker| queue.push_front(marker)),
            }
        }
        if !is_mirrored {
            self.committer.mirror(BTreeSet::new())?;
            self.committer.sweep(identity::now().0)?;
        }
        Ok(traces)
    }

    /// Deletes the markers that a commit has just settled, and the folders that it has condemned.
    fn clean_up(&mut self, markers: &[Marker]) -> Result<()> {
        let root = self.committer.root;
        let Entry { commit, .. } = self.committer.newest()?;
        let (taken, others): (Vec<_>, Vec<_>) =
            markers.iter().partition(|marker| commit.taken.contains(&marker.folder));
        root.delete_all(taken.iter().flat_map(|marker| marker.paths()))?;
        taken.iter().for_each(|marker| root.join(layout::data_folder(&marker.folder)).prune());
        let newest = self.committer.newest()?;
        others.into_iter().try_for_each(|marker| self.intake.clean_up(root, &newest, marker).map(drop))
    }

    /// Removes from the traces that `choose` picks, and returns those that lost something.
    pub fn remove(
        &mut self,
        removal: Removal,
        choose: impl Fn(&Lake) -> Result<Vec<TraceEntry>>,
    ) -> Result<Vec<TraceEntry>> {
        self.locked(|publisher| {
            let (root, committer) = (publisher.committer.root, &mut publisher.committer);
            // Ends a removal that was killed after its commit, whose traces `choose` would no longer find.
            if upgrade::current(committer)?.commit.keep_until == 0 {
                with_reserve(committer, |committer| remove_now(committer, removal, &[]))?;
            }
            let entries = committer.at_newest(|_, head, _| {
                let lake = Lake::at(root.clone(), head.clone());
                removal.affected(&lake, choose(&lake)?)
            })?;
            let (ledger, mut by_part) = (committer.ledger()?, BTreeMap::<usize, Vec<Text>>::new());
            for record in entries.iter().filter_map(|entry| ledger.get(&entry.trace_id)) {
                by_part.entry(record.part).or_default().push(record.trace_id.clone());
            }
            let all: Vec<Text> = by_part.values().flatten().cloned().collect();
            match all.chunks(REMOVED_AT_ONCE).try_for_each(|trace_ids| remove_now(committer, removal, trace_ids)) {
                // A commit takes room before it frees any. The reserve has enough for one part at a time.
                Err(error) if space::is_full(&error) => {
                    by_part.values().try_for_each(|ids| with_reserve(committer, |it| remove_now(it, removal, ids)))?;
                }
                outcome => outcome?,
            }
            Ok(entries)
        })
    }
}

/// Returns how many traces come in.
fn settle(Round { mut taken, condemned }: Round, transaction: &mut Transaction) -> usize {
    let used = if condemned.is_empty() { Default::default() } else { transaction.ledger.used_folders() };
    for (marker, cause) in condemned {
        // Where the commit that took a folder is damaged, only the ledger still knows.
        let is_used = used.contains(&marker.folder);
        if is_used { &mut transaction.commit.taken } else { &mut transaction.commit.condemned }.push(marker.folder);
        transaction.failures.extend(cause.filter(|_| !is_used).map(|damaged| Failure {
            source: transaction.work.root.join(&damaged.file).to_string(),
            error: format!("the staging {}, and is dropped. The next run converts its input again", damaged.fault),
        }));
    }
    taken.sort_by_key(|staged| staged.inputs.first().map(|input| input.seen_at));
    let is_damaged = |staged: &&Staged| staged.failure.is_some();
    let damaged: Vec<Text> = taken.iter().filter(is_damaged).map(|staged| staged.marker.folder.clone()).collect();
    transaction.admit(taken);
    // What is left of a damaged staging belongs to no trace.
    let used = if damaged.is_empty() { Default::default() } else { transaction.ledger.used_folders() };
    let unused: Vec<Text> = damaged.into_iter().filter(|folder| !used.contains(folder)).collect();
    transaction.commit.taken.retain(|folder| !unused.contains(folder));
    transaction.commit.condemned.extend(unused);
    transaction.rows.arrivals.len()
}

fn with_reserve(committer: &mut Committer, work: impl Fn(&mut Committer) -> Result<()>) -> Result<()> {
    match work(committer) {
        Err(error) if space::is_full(&error) => {
            committer.root.join(layout::RESERVE).delete().and_then(|()| work(committer))
        }
        outcome => outcome,
    }
}

/// Commits a removal, and deletes at once what it and earlier commits have dropped.
fn remove_now(committer: &mut Committer, removal: Removal, trace_ids: &[Text]) -> Result<()> {
    while !trace_ids.is_empty() {
        let newest = upgrade::current(committer)?;
        committer.sweep(i64::MAX)?;
        let remove = |transaction: &mut Transaction| {
            transaction.commit.keep_until = 0;
            match removal {
                Removal::Whole => transaction.remove(trace_ids),
                Removal::EventsOnly => transaction.remove_events(trace_ids),
            }
            Ok(())
        };
        if committer.change(&newest, remove)?.is_some() {
            break;
        }
    }
    committer.sweep(i64::MAX)?;
    committer.mirror(BTreeSet::new())
}
