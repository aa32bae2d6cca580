//! Sorts the markers of a lake into the stagings to take, those to condemn, and those that the log has settled.
//!
//! That a marker or a file is still there proves nothing: a paused publisher may be about to delete it. Only the log
//! says whether a folder is free, taken or condemned.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::damaged::Damaged;
use super::layout;
use super::log::Entry;
use super::manifest::Newer;
use super::marker::Marker;
use super::outcome::{Failure, Notify};
use super::rows::Unknown;
use super::staged::{Staged, StagedTrace};
use crate::memory;
use crate::schema::Text;
use crate::store::{Kind, Location};

/// A round holds its traces' summary rows in memory. Past either bound it takes only the rest of a capture, since
/// each round compares all ranks of the captures that it adds to. Rows past the weight are read again when needed.
pub const ROUND_TRACES: usize = 256;
const ROUND_WEIGHT: u64 = 32 << 20;
const STAGINGS_AT_ONCE: usize = 16;

/// What one commit is to settle.
#[derive(Default)]
pub struct Round {
    pub taken: Vec<Staged>,
    /// Abandoned stagings, and those that cannot be read, with the cause.
    pub condemned: Vec<(Marker, Option<Damaged>)>,
}

impl Round {
    pub fn markers(&self) -> Vec<Marker> {
        let taken = self.taken.iter().map(|staged| &staged.marker);
        taken.chain(self.condemned.iter().map(|(marker, _)| marker)).cloned().collect()
    }
}

/// The ranks that the last stagings of one run have brought.
#[derive(Default)]
struct LastRanks {
    run: Text,
    ranks: HashSet<i64>,
    world_size: i64,
}

impl LastRanks {
    fn add(&mut self, staged: &Staged) {
        for StagedTrace { record, entry, .. } in &staged.traces {
            // A trace that failed has no rank, and may be one of them.
            let Some(rank) = record.rank else { continue };
            if record.run != self.run || self.ranks.contains(&rank) {
                *self = LastRanks { run: record.run.clone(), ..Default::default() };
            }
            self.ranks.insert(rank);
            self.world_size = entry.row.world_size.unwrap_or(0);
        }
    }

    fn missing(&self) -> usize {
        usize::try_from(self.world_size).unwrap_or(0).saturating_sub(self.ranks.len())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Taken,
    Condemned,
}

enum Found {
    Finished(Box<Staged>),
    UnderWay,
    Unusable(Option<Damaged>),
    Work,
}

#[derive(Default)]
pub struct Intake {
    lake_id: Text,
    /// The generations that `verdicts` come from.
    read: Range<u64>,
    verdicts: HashMap<Text, Verdict>,
    damaged_commits: HashSet<u64>,
    set_aside: HashSet<Text>,
    /// The stagings that could not be read this time. They wait for a later publisher.
    pub failures: Vec<Failure>,
}

impl Intake {
    /// Takes markers from the queue until a round is full, and cleans up after those that are settled.
    pub fn round(
        &mut self,
        root: &Location,
        newest: &Entry,
        queue: &mut VecDeque<Marker>,
        notify: Notify,
    ) -> Result<Round> {
        let (mut round, mut weight) = (Round::default(), 0);
        let most_bytes = memory::limit() / 8;
        let most_weight = ROUND_WEIGHT.min(most_bytes);
        let mut last = LastRanks::default();
        // Fixed when the round is full: how many stagings it may then hold, to end the capture that it is in.
        let mut most_taken = None;
        while !queue.is_empty() {
            let is_heavy = weight > most_weight;
            if is_heavy || round.taken.len() >= ROUND_TRACES + STAGINGS_AT_ONCE {
                let most_taken = *most_taken.get_or_insert(round.taken.len().saturating_add(last.missing()));
                // Reading rows again would cost a bucket a request for each table of each trace.
                if round.taken.len() >= most_taken || last.missing() == 0 || (is_heavy && !root.is_local()) {
                    break;
                }
            }
            let mut markers: Vec<Marker> = queue.drain(..read_at_once(root, queue, most_bytes)).collect();
            markers.retain(|marker| !self.set_aside.contains(&marker.folder));
            let found: Vec<_> = root.overlapping(|| markers.par_iter().map(|marker| look_at(root, marker)).collect());
            for (marker, found) in markers.into_iter().zip(found) {
                match found {
                    Err(error) if error.is::<Newer>() || error.is::<Unknown>() => {
                        notify(&format!("a staging is left for a newer tracemill: {error:#}"));
                        self.set_aside.insert(marker.folder);
                    }
                    Err(error) => {
                        let source = root.join(marker.done()).to_string();
                        self.failures.push(Failure { source, error: format!("it stays staged: {error:#}") });
                    }
                    Ok(Found::UnderWay) => {}
                    Ok(_) if self.clean_up(root, newest, &marker)? => {}
                    Ok(Found::Finished(mut staged)) => {
                        last.add(&staged);
                        if is_heavy {
                            staged.release_rows(root);
                        }
                        weight += staged.traces.iter().map(|trace| trace.record.weight).sum::<u64>();
                        round.taken.push(*staged);
                    }
                    Ok(Found::Unusable(cause)) => round.condemned.push((marker, cause)),
                    Ok(Found::Work) => {}
                }
            }
        }
        Ok(round)
    }

    /// Deletes what is left of a folder that the log has settled, and says whether it has.
    pub fn clean_up(&mut self, root: &Location, newest: &Entry, marker: &Marker) -> Result<bool> {
        let Some(verdict) = self.verdict(root, newest, marker)? else { return Ok(false) };
        if verdict == Verdict::Condemned {
            root.join(layout::data_folder(&marker.folder)).delete_folder()?;
        }
        root.delete_all(marker.paths()).map(|()| true)
    }

    fn verdict(&mut self, root: &Location, newest: &Entry, marker: &Marker) -> Result<Option<Verdict>> {
        let commit = &newest.commit;
        // Asked first: a publisher that commits and ends right after this was not killed before its commit.
        let was_killed = marker.is_work && root.is_local() && marker.writer.is_dead();
        self.read_log(root, newest, marker.since.max(commit.first))?;
        Ok(match self.verdicts.get(&marker.folder) {
            Some(&verdict) => Some(verdict),
            None if !marker.is_work => None,
            // Whose commit it was cannot be told, so the files stay for `verify --repair` to judge.
            None if marker.since < commit.first || self.damaged_commits.contains(&marker.since) => Some(Verdict::Taken),
            None if marker.since <= commit.generation => Some(Verdict::Condemned),
            None => (was_killed && !commit.has_successor(root)?).then_some(Verdict::Condemned),
        })
    }

    fn read_log(&mut self, root: &Location, newest: &Entry, since: u64) -> Result<()> {
        let end = newest.commit.generation + 1;
        if self.lake_id != newest.commit.lake_id || self.read.end < since.min(end) {
            (self.lake_id, self.read) = (newest.commit.lake_id.clone(), end..end);
            self.verdicts.clear();
            self.damaged_commits.clear();
        }
        for generation in (since..self.read.start).chain(self.read.end..end) {
            let Some(Entry { commit, .. }) = newest.at(root, generation)? else {
                self.damaged_commits.insert(generation);
                continue;
            };
            let taken = commit.taken.iter().chain([&commit.work]).map(|folder| (folder.clone(), Verdict::Taken));
            self.verdicts
                .extend(taken.chain(commit.condemned.iter().map(|folder| (folder.clone(), Verdict::Condemned))));
        }
        self.read = since.min(self.read.start)..end.max(self.read.end);
        Ok(())
    }
}

/// How many of the next stagings to read together. It is at least one.
fn read_at_once(root: &Location, queue: &VecDeque<Marker>, most_bytes: u64) -> usize {
    if queue.len() == 1 {
        return 1;
    }
    let size = |marker: &Marker| match root.join(marker.done()).stat() {
        Ok(Some(Kind::File(file))) => file.size,
        // Reading it tells what is wrong.
        _ => 0,
    };
    let sizes: Vec<u64> = root.overlapping(|| queue.par_iter().take(STAGINGS_AT_ONCE).map(size).collect());
    (2..=sizes.len()).take_while(|&count| sizes[..count].iter().sum::<u64>() <= most_bytes).count() + 1
}

fn look_at(root: &Location, marker: &Marker) -> Result<Found> {
    if marker.is_work {
        return Ok(Found::Work);
    }
    // Asked first: a process that finishes its staging and ends right after the read below has not abandoned it.
    let has_given_up = marker.writer.has_given_up();
    Ok(match Damaged::split(Staged::read(root, marker))? {
        Ok(Some(mut staged)) => staged.check_files(root).map(|()| Found::Finished(Box::new(staged)))?,
        Ok(None) if has_given_up => Found::Unusable(None),
        Ok(None) => Found::UnderWay,
        Err(damaged) => Found::Unusable(Some(damaged)),
    })
}
