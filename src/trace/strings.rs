//! Interns the strings of one trace: each is stored once, and known by a number.

use std::hash::BuildHasher;
use std::ops::Index;

use hashbrown::HashTable;

use super::ids::{Id, Sym, widen};
use crate::memory;

/// Each distinct string once, in one buffer.
#[derive(Debug)]
pub struct Strings {
    text: String,
    /// Where each string starts, and where the last one ends.
    offsets: Vec<usize>,
    /// Part of the hash stands beside each id, so that growing the table reads no text.
    lookup: HashTable<(Sym, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl Default for Strings {
    fn default() -> Self {
        let mut strings =
            Strings { text: String::new(), offsets: vec![0], lookup: HashTable::new(), hasher: Default::default() };
        strings.intern("");
        strings
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> Sym {
        let hash = self.hash(text.as_bytes());
        self.find_hashed(hash, text.as_bytes()).unwrap_or_else(|| self.insert(hash, text))
    }

    /// Interns bytes, checking that they are UTF-8 only the first time they are seen.
    #[inline]
    pub fn intern_bytes(&mut self, bytes: &[u8]) -> Option<Sym> {
        let hash = self.hash(bytes);
        self.find_hashed(hash, bytes).or_else(|| Some(self.insert(hash, simdutf8::basic::from_utf8(bytes).ok()?)))
    }

    pub fn find(&self, text: &str) -> Option<Sym> {
        self.find_hashed(self.hash(text.as_bytes()), text.as_bytes())
    }

    /// The number of strings; every [`Sym`]'s index is below it.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn heap_bytes(&self) -> usize {
        self.text.len() + size_of_val(self.offsets.as_slice()) + self.lookup.allocation_size()
    }

    #[inline]
    pub fn bytes(&self, sym: Sym) -> &[u8] {
        &self.text.as_bytes()[self.offsets[sym.index()]..self.offsets[sym.index() + 1]]
    }

    #[inline]
    fn hash(&self, bytes: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        std::hash::Hasher::write(&mut hasher, bytes);
        std::hash::Hasher::finish(&hasher) as u32
    }

    #[inline]
    fn find_hashed(&self, hash: u32, bytes: &[u8]) -> Option<Sym> {
        self.lookup.find(widen(hash), |&(sym, other)| other == hash && self.bytes(sym) == bytes).map(|&(sym, _)| sym)
    }

    fn insert(&mut self, hash: u32, text: &str) -> Sym {
        let sym = Sym::new(self.count());
        memory::check();
        if self.text.capacity() - self.text.len() < text.len() {
            self.text.reserve_exact(memory::room_to_grow::<u8>(self.text.len(), text.len()));
        }
        self.text.push_str(text);
        self.offsets.push(self.text.len());
        self.lookup.insert_unique(widen(hash), (sym, hash), |&(_, hash)| widen(hash));
        sym
    }
}

impl Index<Sym> for Strings {
    type Output = str;

    #[inline]
    fn index(&self, sym: Sym) -> &str {
        memory::check();
        &self.text[self.offsets[sym.index()]..self.offsets[sym.index() + 1]]
    }
}
