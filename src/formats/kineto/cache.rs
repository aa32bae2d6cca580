//! Recognises an event whose text differs from an earlier one's only in its numbers. This is the fast path.
//!
//! A job runs the same ops step after step, so most events repeat an earlier one but for times and ids. The cache
//! keeps each such text once, as a *pattern* with holes for those numbers, beside the template that it gave. Taking an
//! event is then a comparison and a few numbers: no keys are parsed, and nothing is hashed or interned.
//!
//! Whole steps repeat too, so the pattern that came next in the same stretch of events is tried first. Patterns form a
//! radix tree, in which each forks off the one that shares most of its start, so after a mismatch the comparison goes on
//! where it stopped. Only a text that matches a pattern to its end is taken, so a miss costs time and never changes a result.

use foldhash::HashMap;

use super::builder::{Builder, Numbers, Slot, Template};
use super::template::Hole;
use crate::cpu::vectorised;
use crate::formats::json::is_space;
use crate::formats::json::number::{leading_integer, leading_nanos};
use crate::formats::json::window::PADDING;
use crate::trace::{OptInt, OptSmall};

// Valid JSON has no such bytes.
const END: u8 = 0x01;
const FIRST_HOLE: u8 = 0x10;

/// Past this many bytes the cache starts afresh, so that a trace in which nothing repeats cannot fill the memory.
const SIZE_LIMIT: usize = 24 << 20;
const LONGEST_PATTERN: usize = 1 << 15;
const MOST_HOLES: usize = 7;
/// How many events back a stretch can be found again.
const RECENT: usize = 1 << 17;

#[derive(Clone, Copy)]
struct Pattern {
    /// Where its text starts.
    text: u32,
    /// The places of its holes, and then of its [`END`].
    stops: [u16; MOST_HOLES + 1],
    /// The pattern that it forks off, and the number of bytes that they share.
    parent: u32,
    shared: u16,
    /// Its last place in [`TemplateCache::recent`].
    last_seen: u32,
    template: Template,
}

#[derive(Default)]
pub struct TemplateCache {
    /// The texts of the patterns, and then [`PADDING`] bytes.
    texts: Vec<u8>,
    patterns: Vec<Pattern>,
    /// By pattern, place and byte: the pattern that has that byte in that place instead.
    forks: HashMap<(u32, u16, u8), u32>,
    /// The patterns of the last events, as a ring, and the place for the next.
    recent: Vec<u32>,
    now: usize,
    /// The place of the event that the next is expected to repeat.
    expected: usize,
}

/// All holes share a key, because a number in the input does not say which hole it fills.
fn fork_key(byte: u8) -> u8 {
    if slot_of(byte).is_some() { FIRST_HOLE } else { byte }
}

#[inline(always)]
fn slot_of(byte: u8) -> Option<usize> {
    Some(usize::from(byte.wrapping_sub(FIRST_HOLE))).filter(|&slot| slot < Slot::COUNT)
}

/// The number that `bytes` start with, if it is in a plain form that fits the slot.
#[inline(always)]
fn fill(slot: usize, bytes: &[u8]) -> Option<(i64, usize)> {
    if slot < Slot::FIRST_INTEGER {
        return leading_nanos(bytes);
    }
    leading_integer(bytes).filter(|&(value, _)| slot < Slot::FIRST_SMALL || OptSmall::checked(value).is_some())
}

/// Whether the first `length` bytes are equal. It reads whole vectors, up to [`PADDING`] bytes past them.
///
/// Where the comparison ends does not depend on the bytes, so the processor can run ahead to the next number.
#[inline(always)]
fn start_alike(mut left: &[u8], mut right: &[u8], mut length: usize) -> bool {
    static MASKS: [[u8; PADDING]; 2] = [[0xff; PADDING], [0; PADDING]];
    loop {
        let mask = MASKS.as_flattened()[PADDING - length.min(PADDING)..].first_chunk::<PADDING>();
        let (Some(mask), Some(a), Some(b)) = (mask, left.first_chunk::<PADDING>(), right.first_chunk::<PADDING>())
        else {
            return false;
        };
        let mut differs = false;
        for at in 0..PADDING {
            differs |= (a[at] ^ b[at]) & mask[at] != 0;
        }
        if differs || length <= PADDING {
            return !differs;
        }
        (left, right, length) = (&left[PADDING..], &right[PADDING..], length - PADDING);
    }
}

/// How many bytes are equal, unless one side ends first.
#[inline]
fn common_prefix(left: &[u8], right: &[u8]) -> Option<usize> {
    let words = left.as_chunks::<16>().0.iter().zip(right.as_chunks::<16>().0);
    words.enumerate().find_map(|(index, (left, right))| {
        let differing = u128::from_le_bytes(*left) ^ u128::from_le_bytes(*right);
        (differing != 0).then(|| 16 * index + differing.trailing_zeros() as usize / 8)
    })
}

impl TemplateCache {
    pub fn heap_bytes(&self) -> usize {
        self.texts.len() + size_of_val(self.patterns.as_slice()) + self.forks.capacity() * 13 + 4 * self.recent.len()
    }

    /// Adds the known events that `input` starts with to `builder`, and returns their length. `input` ends in zeros.
    pub fn take_known(&mut self, input: &[u8], builder: &mut Builder) -> usize {
        vectorised(
            #[inline(always)]
            || {
                let mut rest = input;
                while !self.patterns.is_empty() {
                    let (guess, mut numbers) =
                        (self.recent.get(self.expected).copied().unwrap_or(0), Numbers::default());
                    let Some((found, after)) = self.find(guess, rest, &mut numbers) else { break };
                    builder.add(&self.patterns[found as usize].template, &numbers);
                    self.follow(found, found == guess);
                    rest = after;
                }
                input.len() - rest.len()
            },
        )
    }

    /// Unless the stretch goes on, what followed the pattern last time is expected next.
    #[inline(always)]
    fn follow(&mut self, pattern: u32, goes_on: bool) {
        let last_seen = std::mem::replace(&mut self.patterns[pattern as usize].last_seen, self.now as u32);
        self.expected = (if goes_on { self.expected } else { last_seen as usize } + 1) % RECENT;
        match self.recent.get_mut(self.now) {
            Some(oldest) => *oldest = pattern,
            None => self.recent.push(pattern),
        }
        self.now = (self.now + 1) % RECENT;
    }

    /// The pattern that `input` starts with, and the input after it. `id` is tried first.
    #[inline(always)]
    fn find<'a>(&self, mut id: u32, mut input: &'a [u8], numbers: &mut Numbers) -> Option<(u32, &'a [u8])> {
        let (mut place, mut holes) = (0, 0);
        loop {
            let pattern = &self.patterns[id as usize];
            let text = &self.texts[pattern.text as usize..];
            let try_hole = loop {
                let stop = usize::from(*pattern.stops.get(holes)?);
                if !start_alike(&text[place..], input, stop - place) {
                    let equal = common_prefix(&text[place..], input).filter(|equal| place + equal < stop)?;
                    (place, input) = (place + equal, &input[equal..]);
                    break true;
                }
                (place, input) = (stop, &input[stop - place..]);
                let Some(slot) = slot_of(text[stop]) else { return Some((id, input)) };
                let Some((value, length)) = fill(slot, input) else { break false };
                numbers.0[slot] = OptInt::from(Some(value));
                (place, input, holes) = (stop + 1, &input[length..], holes + 1);
            };
            id = self.fork(id, place as u16, *input.first()?, try_hole)?;
        }
    }

    /// The first pattern that shares `place` bytes with `id` and then has this key.
    #[inline]
    fn branch(&self, mut id: u32, place: u16, key: u8) -> Option<u32> {
        while id != 0 && self.patterns[id as usize].shared >= place {
            id = self.patterns[id as usize].parent;
        }
        let own = self.texts[self.patterns[id as usize].text as usize + usize::from(place)];
        if fork_key(own) == key { Some(id) } else { self.forks.get(&(id, place, key)).copied() }
    }

    fn fork(&self, id: u32, place: u16, byte: u8, try_hole: bool) -> Option<u32> {
        let literal = (byte >= b' ' || is_space(byte)).then(|| self.branch(id, place, byte)).flatten();
        let is_number = try_hole && matches!(byte, b'-' | b'0'..=b'9');
        literal.or_else(|| self.branch(id, place, is_number.then_some(FIRST_HOLE)?))
    }

    /// Remembers the text of a valid event, from the end of the one before it.
    pub fn learn(&mut self, text: &[u8], template: Template, holes: &[Hole]) {
        let is_plain = |hole: &Hole| {
            let (digits, mut padded) = (&text[hole.place.clone()], [0; PADDING]);
            let Some(start) = padded.get_mut(..digits.len()) else { return false };
            start.copy_from_slice(digits);
            fill(hole.slot as usize, &padded).is_some_and(|(_, length)| length == digits.len())
        };
        if text.len() > LONGEST_PATTERN || holes.len() > MOST_HOLES || !holes.iter().all(is_plain) {
            return;
        }
        if self.heap_bytes() > SIZE_LIMIT {
            *self = TemplateCache::default();
        }
        let start = self.texts.len().saturating_sub(PADDING);
        self.texts.truncate(start);
        let (mut stops, mut copied) = ([0; MOST_HOLES + 1], 0);
        let marks = holes.iter().map(|hole| (hole.place.clone(), FIRST_HOLE + hole.slot as u8));
        for (stop, (place, mark)) in stops.iter_mut().zip(marks.chain([(text.len()..text.len(), END)])) {
            self.texts.extend_from_slice(&text[copied..place.start]);
            *stop = (self.texts.len() - start) as u16;
            self.texts.push(mark);
            copied = place.end;
        }
        self.texts.extend_from_slice(&[0; PADDING]);

        let id = self.patterns.len() as u32;
        match self.hang(start, usize::from(stops[holes.len()])) {
            Some((parent, shared)) => {
                self.patterns.push(Pattern { text: start as u32, stops, parent, shared, last_seen: 0, template });
                self.follow(id, true);
            }
            None => self.texts.truncate(start + PADDING),
        }
    }

    /// Hangs the next pattern into the tree, unless it is there already. Returns its parent and what they share.
    fn hang(&mut self, start: usize, length: usize) -> Option<(u32, u16)> {
        let (mut id, mut place) = (0, 0);
        while let Some(pattern) = self.patterns.get(id as usize) {
            let (new, known) = (&self.texts[start + place..], &self.texts[pattern.text as usize + place..]);
            let equal = common_prefix(new, known)?;
            place += equal;
            if place >= length || fork_key(new[equal]) == fork_key(known[equal]) {
                return None;
            }
            let next = self.patterns.len() as u32;
            match *self.forks.entry((id, place as u16, fork_key(new[equal]))).or_insert(next) {
                fork if fork == next => break,
                fork => id = fork,
            }
        }
        Some((id, place as u16))
    }
}
