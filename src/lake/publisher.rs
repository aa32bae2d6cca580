//! The only writer of a lake's tables. It works under the lake's lock, in rounds of bounded size.

use std::time::Duration;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::change::Change;
use super::ledger::Ledger;
use super::manifest::Manifest;
use super::read::Lake;
use super::rows::TraceEntry;
use super::staged::{self, Found, Staged};
use super::{identity, layout, plan, setup};
use crate::schema::Text;
use crate::stopwatch::{Stage, timed};
use crate::store::{Location, Lock, Locking};

/// A round holds its traces' summary rows in memory, so it takes no more past either bound.
pub const ROUND_TRACES: usize = 256;
const ROUND_WEIGHT: u64 = 32 << 20;
const STAGINGS_AT_ONCE: usize = 16;

/// Takes a line for the user.
pub type Notify<'a> = &'a (dyn Fn(&str) + Sync);

/// What to do when another process holds the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Yes,
    /// Ask the holder to publish the stagings too.
    HandOver,
    /// Leave the stagings for later.
    No,
}

#[derive(Debug, Default)]
pub struct Published {
    pub traces: usize,
    /// The holder of the lock, if it was not waited for.
    pub left_to: Option<String>,
}

pub struct Publisher<'a> {
    root: &'a Location,
    /// The end of `lake.sql`.
    params_sql: &'a str,
    notify: Notify<'a>,
    /// Kept between publishes, with the manifest that it belongs to.
    ledger: Option<(Manifest, Ledger)>,
    has_set_up: bool,
}

impl<'a> Publisher<'a> {
    /// Fails unless `root` is a lake or was claimed for one.
    pub fn new(root: &'a Location, params_sql: &'a str, notify: Notify<'a>) -> Result<Self> {
        if Manifest::read(root)?.is_none() && !root.join(layout::CLAIM).exists()? {
            bail!("{root} is not a lake, and nothing is staged there. `tracemill convert` makes one");
        }
        Ok(Publisher { root, params_sql, notify, ledger: None, has_set_up: false })
    }

    /// Publishes the finished stagings. Before that it makes or upgrades the lake, and ends an interrupted publish.
    pub fn publish(&mut self, mut wait: Wait) -> Result<Published> {
        let mut traces = 0;
        if wait == Wait::HandOver {
            self.root.join(layout::AGAIN).write(b"")?;
        }
        loop {
            match self.lock(wait)? {
                Locking::HeldBy(holder) => return Ok(Published { traces, left_to: Some(holder) }),
                Locking::Taken(lock) => traces += timed(Stage::Publish, || self.locked(&*lock, Self::publish_all))?,
            }
            // Looked at after the lock is let go: whoever asks later finds it free, or held by one who will look too.
            if !self.root.join(layout::AGAIN).exists()? {
                return Ok(Published { traces, left_to: None });
            }
            wait = Wait::No;
        }
    }

    /// Removes the traces that `choose` picks from the lake as it is under the lock, and returns them.
    pub fn remove(&mut self, choose: impl FnOnce(&Lake) -> Result<Vec<TraceEntry>>) -> Result<Vec<TraceEntry>> {
        let Locking::Taken(lock) = self.lock(Wait::Yes)? else { bail!("the lock was not taken") };
        let removed = self.locked(&*lock, |publisher, manifest, lock| {
            let entries = choose(&Lake::at(publisher.root.clone(), manifest.clone()))?;
            let trace_ids: Vec<Text> = entries.iter().map(|entry| entry.trace_id.clone()).collect();
            if !trace_ids.is_empty() {
                publisher.change(&manifest, lock, |change| change.remove(&trace_ids))?;
            }
            Ok(entries)
        })?;
        drop(lock);
        if self.root.join(layout::AGAIN).exists()? {
            self.publish(Wait::No)?;
        }
        Ok(removed)
    }

    fn lock(&self, wait: Wait) -> Result<Locking> {
        let host = sysinfo::System::host_name().unwrap_or_default();
        let mut pause = Duration::ZERO;
        loop {
            let now = crate::schema::Timestamp(identity::now().0 / 1_000_000 * 1_000_000);
            let holder = format!("process {} on {host}, since {now}", std::process::id());
            match self.root.join(layout::LOCK).try_lock(&holder)? {
                Locking::HeldBy(other) if wait == Wait::Yes => {
                    if pause.is_zero() {
                        let other = if other.is_empty() { "another process" } else { &other };
                        (self.notify)(&format!("waiting for the lock of {}, which is held by {other}", self.root));
                    }
                    pause = (pause * 2).clamp(Duration::from_millis(10), Duration::from_millis(500));
                    std::thread::sleep(pause);
                }
                locking => return Ok(locking),
            }
        }
    }

    fn locked<T>(
        &mut self,
        lock: &dyn Lock,
        work: impl FnOnce(&mut Self, Manifest, &dyn Lock) -> Result<T>,
    ) -> Result<T> {
        let (root, seen) = (self.root, self.has_set_up);
        let prepared = plan::recover(root, lock).and_then(|()| setup::make_current(root, self.params_sql, seen, lock));
        self.has_set_up = prepared.is_ok();
        prepared.and_then(|manifest| work(self, manifest, lock)).inspect_err(|_| plan::abandon(root, lock))
    }

    fn publish_all(&mut self, mut manifest: Manifest, lock: &dyn Lock) -> Result<usize> {
        self.root.join(layout::AGAIN).delete()?;
        let names = staged::list(self.root)?;
        let mut names = names.chunks(STAGINGS_AT_ONCE);
        let mut traces = 0;
        loop {
            let mut round = self.read_round(&mut names)?;
            if round.is_empty() {
                return Ok(traces);
            }
            round.sort_by_key(|staged| staged.inputs.first().map(|input| input.seen_at));
            manifest = self.change(&manifest, lock, |change| {
                round.into_iter().for_each(|staged| change.admit(staged));
                traces += change.arrival_count();
            })?;
        }
    }

    /// Reads finished stagings until a round is full, and deletes the abandoned ones on the way.
    fn read_round<'n>(&self, names: &mut impl Iterator<Item = &'n [String]>) -> Result<Vec<Staged>> {
        let root = self.root;
        let (mut round, mut weight) = (Vec::<Staged>::new(), 0);
        while round.len() < ROUND_TRACES + STAGINGS_AT_ONCE
            && weight < ROUND_WEIGHT
            && let Some(names) = names.next()
        {
            let found: Vec<Found> =
                root.overlapping(|| names.par_iter().map(|name| staged::read(root, name)).collect::<Result<_>>())?;
            for (name, found) in names.iter().zip(found) {
                match found {
                    Found::Finished(staged) => {
                        weight += staged.trace.as_ref().map_or(0, |trace| trace.record.weight);
                        round.push(*staged);
                    }
                    Found::Abandoned => root.join(staged::path(name)).delete_folder()?,
                    Found::UnderWay => {}
                }
            }
        }
        Ok(round)
    }

    fn change(&mut self, manifest: &Manifest, lock: &dyn Lock, make: impl FnOnce(&mut Change)) -> Result<Manifest> {
        let mut ledger = match self.ledger.take().filter(|(of, _)| of == manifest) {
            Some((_, ledger)) => ledger,
            None => Ledger::read(self.root, manifest)?,
        };
        let mut change = Change::new(self.root, &mut ledger);
        make(&mut change);
        let manifest = change.commit(manifest, lock, self.notify)?;
        self.ledger = Some((manifest.clone(), ledger));
        Ok(manifest)
    }
}
