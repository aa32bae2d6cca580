//! Sums a thread's time by some key over long spans, without a walk over all their events each time.
//!
//! A span is cut into blocks whose length is a power of two that divides their start. Each block's sums are kept.

use std::hash::Hash;

use foldhash::HashMap;

use crate::trace::{Nanos, Span};

/// With no more events than this, a span is walked.
const FEW_EVENTS: usize = 64;

pub trait Walk<Key> {
    /// About how many events begin in the span.
    fn events_in(&self, span: Span) -> usize;

    fn walk(&mut self, span: Span, visit: &mut dyn FnMut(Key, Nanos));
}

/// The sums of each block, in the order in which their keys first come.
pub struct BlockSums<Key>(HashMap<(Nanos, Nanos), Vec<(Key, Nanos)>>);

impl<Key> Default for BlockSums<Key> {
    fn default() -> Self {
        BlockSums(HashMap::default())
    }
}

impl<Key: Copy + Eq + Hash> BlockSums<Key> {
    /// Gives each key as much time as a walk would, and meets the keys in the same order.
    pub fn visit(&mut self, thread: &mut impl Walk<Key>, span: Span, visit: &mut dyn FnMut(Key, Nanos)) {
        let length = span.duration();
        let is_block = length.count_ones() == 1 && span.start & (length - 1) == 0;
        if let Some(sums) = self.0.get(&(span.start, span.end)) {
            return sums.iter().for_each(|&(key, time)| visit(key, time));
        }
        if length < 2 || thread.events_in(span) <= FEW_EVENTS {
            return thread.walk(span, visit);
        }
        // The time within it that the highest power of two divides.
        let middle = (span.end - 1) & (-1 << ((span.start ^ (span.end - 1)) as u64).ilog2());
        let halves = [Span::new(span.start, middle), Span::new(middle, span.end)];
        if !is_block {
            return halves.into_iter().for_each(|half| self.visit(thread, half, visit));
        }
        let (mut sums, mut places) = (Vec::<(Key, Nanos)>::new(), HashMap::default());
        let mut add = |key, time| {
            let place = *places.entry(key).or_insert(sums.len());
            match sums.get_mut(place) {
                Some((_, sum)) => *sum += time,
                None => sums.push((key, time)),
            }
        };
        halves.into_iter().for_each(|half| self.visit(thread, half, &mut add));
        sums.iter().for_each(|&(key, time)| visit(key, time));
        self.0.insert((span.start, span.end), sums);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An event in each nanosecond, whose key follows from its time.
    struct Dense(usize);

    impl Walk<i64> for Dense {
        fn events_in(&self, span: Span) -> usize {
            span.duration() as usize
        }

        fn walk(&mut self, span: Span, visit: &mut dyn FnMut(i64, Nanos)) {
            self.0 += self.events_in(span);
            (span.start..span.end).for_each(|time| visit((time / 7).rem_euclid(5), 1));
        }
    }

    #[test]
    fn blocks_give_the_sums_of_a_walk_and_spare_most_of_it() {
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(2), BlockSums::default());
        let (mut by_blocks, mut whole) = (Dense(0), Dense(0));
        for _ in 0..200 {
            let span = Span::at(random.i64(-5000..5000), random.i64(1..8000));
            let (mut found, mut expected) = ([0; 5], [0; 5]);
            blocks.visit(&mut by_blocks, span, &mut |key, time| found[key as usize] += time);
            whole.walk(span, &mut |key, time| expected[key as usize] += time);
            assert_eq!(found, expected, "{span:?}");
        }
        assert!(by_blocks.0 * 10 < whole.0);
    }
}
