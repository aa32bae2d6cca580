//! The fast path: recognises an event whose text differs from an earlier one's only in its numbers.
//!
//! A job runs the same ops step after step, so most events repeat an earlier one but for times and ids. The memo
//! keeps each such text once, as a *pattern* with holes for those numbers, beside the mould that it gave. Taking an
//! event is then a comparison and a few numbers: no keys are parsed, and nothing is hashed or interned.
//!
//! The pattern that followed last time is tried first. Patterns form a radix tree, in which each forks off the one
//! that shares most of its start, so after a mismatch the comparison goes on where it stopped. Only a text that
//! matches a pattern to its end is taken, so a miss costs time and never changes a result.

use foldhash::HashMap;

use super::mould::{Hole, Moulded};
use super::rows::{Mould, Numbers, Rows, Slot};
use crate::formats::json::number::{leading_integer, leading_nanos};
use crate::formats::json::window::PADDING;
use crate::trace::{OptInt, OptSmall};

// Valid JSON has no such bytes, and neither has the padding of the input.
const END: u8 = 0x01;
const FIRST_HOLE: u8 = 0x10;
const FILLER: u8 = 0x02;

/// Past this many bytes the memo starts afresh, so that a trace in which nothing repeats cannot fill the memory.
const SIZE_LIMIT: usize = 24 << 20;
const LONGEST_PATTERN: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Pattern {
    /// Where its text starts.
    text: u32,
    /// Its length, without [`END`].
    length: u16,
    holes: u8,
    /// The pattern that it forks off, and the number of bytes that they share.
    parent: u32,
    shared: u16,
    /// The pattern of the event that came next, last time.
    next: u32,
    mould: Mould,
}

#[derive(Default)]
pub struct Memo {
    /// The texts of the patterns, and some filler.
    texts: Vec<u8>,
    patterns: Vec<Pattern>,
    /// By pattern, place and byte: the pattern that has that byte in that place instead.
    forks: HashMap<(u32, u16, u8), u32>,
    last: u32,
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

const STRIDE: usize = 32;

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn first_difference(left: &[u8; STRIDE], right: &[u8; STRIDE]) -> Option<usize> {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};
    let equal = |at: usize| {
        // SAFETY: every x86-64 processor has SSE2, and 16 bytes from `at` lie inside both arrays.
        unsafe {
            let [left, right] = [left, right].map(|bytes| _mm_loadu_si128(bytes[at..at + 16].as_ptr().cast()));
            _mm_movemask_epi8(_mm_cmpeq_epi8(left, right)) as u32
        }
    };
    let differing = !(equal(0) | equal(16) << 16);
    (differing != 0).then(|| differing.trailing_zeros() as usize)
}

#[cfg(not(target_arch = "x86_64"))]
use portable_first_difference as first_difference;

#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_first_difference(left: &[u8; STRIDE], right: &[u8; STRIDE]) -> Option<usize> {
    let words = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
    words.enumerate().find_map(|(index, (left, right))| {
        let differing = u64::from_le_bytes(*left) ^ u64::from_le_bytes(*right);
        (differing != 0).then(|| 8 * index + differing.trailing_zeros() as usize / 8)
    })
}

/// How many bytes are equal. Both sides end in padding that the other cannot have.
#[inline(always)]
fn common_prefix(left: &[u8], right: &[u8]) -> Option<usize> {
    let strides = left.as_chunks::<STRIDE>().0.iter().zip(right.as_chunks::<STRIDE>().0);
    strides.enumerate().find_map(|(index, (left, right))| Some(index * STRIDE + first_difference(left, right)?))
}

impl Memo {
    pub fn heap_bytes(&self) -> usize {
        self.texts.len() + size_of_val(self.patterns.as_slice()) + self.forks.capacity() * 13
    }

    /// Adds the known events that `input` starts with to `rows`, and returns their length. `input` ends in zeros.
    pub fn recall(&mut self, input: &[u8], rows: &mut Rows) -> usize {
        let mut taken = 0;
        while let Some(last) = self.patterns.get(self.last as usize) {
            let mut numbers = Numbers::default();
            let Some((found, length)) = self.find(last.next, &input[taken..], &mut numbers) else { break };
            rows.add(&self.patterns[found as usize].mould, &numbers);
            self.follow(found);
            taken += length;
        }
        taken
    }

    fn follow(&mut self, pattern: u32) {
        self.patterns[self.last as usize].next = pattern;
        self.last = pattern;
    }

    #[inline(always)]
    fn find(&self, mut id: u32, input: &[u8], numbers: &mut Numbers) -> Option<(u32, usize)> {
        let mut pattern = &self.patterns[id as usize];
        let (mut place, mut at, mut holes) = (0, 0, 0);
        loop {
            let text = self.texts.get(pattern.text as usize + place..)?;
            let equal = common_prefix(text, input.get(at..)?)?;
            (place, at) = (place + equal, at + equal);
            if let Some(slot) = slot_of(text[equal])
                && let Some((value, length)) = fill(slot, &input[at..])
            {
                numbers.0[slot] = OptInt::from(Some(value));
                (place, at, holes) = (place + 1, at + length, holes + 1);
            } else if place >= usize::from(pattern.length) {
                // Input that holds the very bytes that mark holes and ends has run past them.
                return (place == usize::from(pattern.length) && holes == pattern.holes).then_some((id, at));
            } else {
                id = self.fork(id, place as u16, input[at], slot_of(text[equal]).is_none())?;
                pattern = &self.patterns[id as usize];
            }
        }
    }

    /// The first pattern that shares `place` bytes with `id` and then has this key.
    fn branch(&self, mut id: u32, place: u16, key: u8) -> Result<u32, u32> {
        while id != 0 && self.patterns[id as usize].shared >= place {
            id = self.patterns[id as usize].parent;
        }
        let own = self.texts[self.patterns[id as usize].text as usize + usize::from(place)];
        if fork_key(own) == key { Ok(id) } else { self.forks.get(&(id, place, key)).copied().ok_or(id) }
    }

    fn fork(&self, id: u32, place: u16, byte: u8, try_hole: bool) -> Option<u32> {
        let literal = (byte >= b' ' || byte.is_ascii_whitespace()).then(|| self.branch(id, place, byte).ok()).flatten();
        let is_number = try_hole && matches!(byte, b'-' | b'0'..=b'9');
        literal.or_else(|| self.branch(id, place, is_number.then_some(FIRST_HOLE)?).ok())
    }

    /// Remembers the text of a valid event, from the end of the one before it.
    pub fn learn(&mut self, text: &[u8], event: &Moulded, holes: &[Hole]) {
        if self.heap_bytes() > SIZE_LIMIT {
            *self = Memo::default();
        }
        if text.len() > LONGEST_PATTERN {
            return;
        }
        let start = self.texts.len().saturating_sub(PADDING);
        self.texts.truncate(start);
        let mut copied = 0;
        let mut plain = true;
        for hole in holes {
            let mut padded = [0; 2 * STRIDE];
            let digits = &text[hole.place.clone()];
            padded.iter_mut().zip(digits).for_each(|(byte, digit)| *byte = *digit);
            plain &= fill(hole.slot as usize, &padded).is_some_and(|(_, length)| length == digits.len());
            self.texts.extend_from_slice(&text[copied..hole.place.start]);
            self.texts.push(FIRST_HOLE + hole.slot as u8);
            copied = hole.place.end;
        }
        self.texts.extend_from_slice(&text[copied..]);
        let length = (self.texts.len() - start) as u16;
        self.texts.push(END);
        self.texts.extend_from_slice(&[FILLER; PADDING]);

        let id = self.patterns.len() as u32;
        let pattern = Pattern {
            text: start as u32,
            length,
            holes: holes.len() as u8,
            parent: 0,
            shared: 0,
            next: id,
            mould: event.mould,
        };
        match plain.then(|| self.place(pattern)).flatten() {
            Some(pattern) => {
                self.patterns.push(pattern);
                self.follow(id);
            }
            None => {
                self.texts.truncate(start);
                self.texts.extend_from_slice(&[FILLER; PADDING]);
            }
        }
    }

    /// Hangs a new pattern into the tree, unless it is there already.
    fn place(&mut self, new: Pattern) -> Option<Pattern> {
        if self.patterns.is_empty() {
            return Some(new);
        }
        let (mut id, mut place) = (0, 0);
        loop {
            let [text, known] =
                [&new, &self.patterns[id as usize]].map(|pattern| &self.texts[pattern.text as usize + place..]);
            let equal = common_prefix(text, known)?;
            place += equal;
            if place >= usize::from(new.length) || fork_key(text[equal]) == fork_key(known[equal]) {
                return None;
            }
            let key = (id, place as u16, fork_key(text[equal]));
            match self.forks.get(&key) {
                Some(&fork) => id = fork,
                None => {
                    self.forks.insert(key, self.patterns.len() as u32);
                    return Some(Pattern { parent: id, shared: place as u16, ..new });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_and_words_find_the_same_difference() {
        for place in 0..=STRIDE {
            let right = std::array::from_fn(|at| u8::from(at >= place));
            let expected = (place < STRIDE).then_some(place);
            assert_eq!(first_difference(&[0; STRIDE], &right), expected);
            assert_eq!(portable_first_difference(&[0; STRIDE], &right), expected);
        }
    }
}
