//! Shares the memory budget among the traces that are being converted.
//!
//! A trace starts with a guess and asks for more as it is read. If every trace that holds memory waits for more, the
//! smallest gives way: it frees what it has, and starts again when there is room.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use indicatif::HumanBytes;

use crate::formats::{Budget, OverBudget};

pub struct MemoryPool {
    total: u64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    used: u64,
    holders: usize,
    /// What each waiting holder wants, by its ticket.
    wanting: BTreeMap<u64, Want>,
    /// Traces start in the order of their tickets, so that small ones cannot keep a large one out.
    tickets: u64,
    started: u64,
}

#[derive(Clone, Copy)]
struct Want {
    held: u64,
    more: u64,
}

impl MemoryPool {
    pub fn new(total: u64) -> Self {
        MemoryPool { total, state: Mutex::default(), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until `guess` bytes are free. A guess above the budget waits for all of it.
    pub fn reserve(&self, guess: u64) -> Reservation<'_> {
        let bytes = guess.min(self.total);
        let mut state = self.state();
        let ticket = state.tickets;
        state.tickets += 1;
        let must_wait =
            |state: &mut State| state.started != ticket || !state.wanting.is_empty() || bytes > self.total - state.used;
        state = self.changed.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner);
        state.started += 1;
        state.holders += 1;
        state.used += bytes;
        self.changed.notify_all();
        Reservation { pool: self, ticket, held: bytes.into(), gave_way_at: 0.into() }
    }
}

impl State {
    /// The holder that must give way because none can go on.
    fn stuck_smallest(&self, free: u64) -> Option<u64> {
        let is_stuck = self.wanting.len() == self.holders && self.wanting.values().all(|want| want.more > free);
        self.wanting.iter().filter(|_| is_stuck).min_by_key(|(_, want)| want.held).map(|(&ticket, _)| ticket)
    }
}

/// One trace's share. It is given back when this is dropped.
pub struct Reservation<'a> {
    pool: &'a MemoryPool,
    ticket: u64,
    held: AtomicU64,
    gave_way_at: AtomicU64,
}

impl Reservation<'_> {
    /// What the trace needed when it had to give way, if it had to. It should then be converted again.
    pub fn gave_way(&self) -> Option<u64> {
        Some(self.gave_way_at.load(Ordering::Relaxed)).filter(|&bytes| bytes > 0)
    }
}

impl Budget for Reservation<'_> {
    fn need(&self, bytes: u64) -> Result<(), OverBudget> {
        let MemoryPool { total, changed, .. } = self.pool;
        if bytes <= self.held.load(Ordering::Relaxed) {
            return Ok(());
        }
        if bytes > *total {
            return Err(OverBudget(format!(
                "it needs more memory than the limit of {} (--memory)",
                HumanBytes(*total)
            )));
        }
        let mut state = self.pool.state();
        let held = self.held.load(Ordering::Relaxed);
        let more = bytes.saturating_sub(held);
        state.wanting.insert(self.ticket, Want { held, more });
        changed.notify_all();
        let must_wait = |state: &mut State| {
            let free = total - state.used;
            more > free && state.stuck_smallest(free) != Some(self.ticket)
        };
        state = changed.wait_while(state, must_wait).unwrap_or_else(PoisonError::into_inner);
        state.wanting.remove(&self.ticket);
        changed.notify_all();
        if more > total - state.used {
            self.gave_way_at.store(bytes, Ordering::Relaxed);
            return Err(OverBudget("it gave way to a larger trace".into()));
        }
        state.used += more;
        self.held.fetch_add(more, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.used -= *self.held.get_mut();
        state.holders -= 1;
        self.pool.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_trace_that_cannot_fit_is_told_the_flag() {
        let pool = MemoryPool::new(1 << 20);
        let reservation = pool.reserve(u64::MAX);
        assert!(reservation.need(2 << 20).unwrap_err().0.contains("1.00 MiB (--memory)"));
        assert_eq!(reservation.gave_way(), None);
    }

    #[test]
    fn traces_that_outgrow_the_budget_together_all_finish_within_it() {
        let (pool, all_started, gave_way) = (MemoryPool::new(100), Barrier::new(4), AtomicU64::new(0));
        let convert = || {
            let mut reservation = pool.reserve(10);
            all_started.wait();
            reservation.need(25).unwrap();
            all_started.wait();
            while (25..=90).try_for_each(|bytes| reservation.need(bytes)).is_err() {
                let needed = reservation.gave_way().unwrap();
                gave_way.fetch_add(1, Ordering::Relaxed);
                drop(reservation);
                reservation = pool.reserve(needed * 2);
            }
            assert!(pool.state().used <= 100);
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(convert))));
        assert!(gave_way.into_inner() >= 3);
        assert_eq!(pool.state().used, 0);
    }
}
