//! Values by name, without hashing.

use crate::trace::{Id, IdVec, Sym, Trace};

/// A value for each name that was asked for, in order of first use.
pub struct Tally<T> {
    /// For no name and then each name, its place in `values` plus one, or 0.
    places: Vec<u32>,
    values: Vec<(Option<Sym>, T)>,
}

fn slot(name: Option<Sym>) -> usize {
    name.map_or(0, |name| name.index() + 1)
}

impl<T> Tally<T> {
    pub fn new(trace: &Trace) -> Self {
        Tally { places: vec![0; trace.strings.count() + 1], values: Vec::new() }
    }

    #[inline]
    pub fn entry(&mut self, name: Option<Sym>, first: impl FnOnce() -> T) -> &mut T {
        let place = &mut self.places[slot(name)];
        if *place == 0 {
            self.values.push((name, first()));
            *place = self.values.len() as u32;
        }
        &mut self.values[*place as usize - 1].1
    }

    /// Hands over the values, and leaves the tally empty.
    pub fn drain(&mut self) -> impl Iterator<Item = (Option<Sym>, T)> {
        self.values.iter().for_each(|&(name, _)| self.places[slot(name)] = 0);
        self.values.drain(..)
    }
}

/// The class of each of `names`, which are those of a pool of sites. A name is classified once.
pub fn classify<I, T: Copy>(
    trace: &Trace,
    names: impl Iterator<Item = Sym>,
    class_of: impl Fn(&str) -> T,
) -> IdVec<I, T> {
    let mut known = Tally::new(trace);
    names.map(|name| *known.entry(Some(name), || class_of(&trace.strings[name]))).collect()
}
