//! Declares typed indexes, the vectors they index, and optional numbers that take no extra room.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut, Index, IndexMut};

use hashbrown::HashTable;

use crate::memory;

pub trait Id: Copy {
    fn new(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU32);

        impl Id for $name {
            #[inline]
            fn new(index: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(index as u32))
            }

            #[inline]
            fn index(self) -> usize {
                self.0.get() as usize - 1
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::new(0)
            }
        }
    )*};
}

ids! {
    /// An interned string. The default is the empty one.
    Sym,
    ThreadId, OpId, CallId, KernelId, FrameId, StepId, MemoryId,
    OpSiteId, CallSiteId, KernelSiteId, FrameSiteId, MemorySiteId, DeviceTimeId, PartsId, LinkId,
}

/// A vector indexed by one kind of id.
#[derive(Clone, Debug)]
pub struct IdVec<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        IdVec(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> IdVec<I, T> {
    #[inline]
    pub fn add(&mut self, item: T) -> I {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(memory::room_to_grow::<T>(self.0.len(), 1));
        }
        self.0.push(item);
        I::new(self.0.len() - 1)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + ExactSizeIterator + Clone + use<I, T> {
        (0..self.0.len()).map(I::new)
    }

    pub fn with_ids(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator + Clone {
        self.0.iter().enumerate().map(|(index, item)| (I::new(index), item))
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }
}

impl<I, T> From<Vec<T>> for IdVec<I, T> {
    fn from(items: Vec<T>) -> Self {
        IdVec(items, PhantomData)
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<Items: IntoIterator<Item = T>>(items: Items) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<I, T> Deref for IdVec<I, T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<I, T> DerefMut for IdVec<I, T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.0[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.index()]
    }
}

/// Spreads a stored hash over the 64 bits that a table reads.
#[inline]
pub(super) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Distinct values, each with an id.
#[derive(Debug)]
pub struct Pool<I, T> {
    items: IdVec<I, T>,
    /// Part of the hash stands beside each id, so that growing the table reads no value.
    lookup: HashTable<(I, u32)>,
    hasher: foldhash::fast::RandomState,
}

impl<I, T> Default for Pool<I, T> {
    fn default() -> Self {
        Pool { items: IdVec::default(), lookup: HashTable::new(), hasher: Default::default() }
    }
}

impl<I: Id, T: Hash + Eq> Pool<I, T> {
    #[inline]
    pub fn intern(&mut self, item: T) -> I {
        let hash = self.hasher.hash_one(&item) as u32;
        self.find_hashed(hash, &item).unwrap_or_else(|| {
            let id = self.items.add(item);
            self.lookup.insert_unique(widen(hash), (id, hash), |&(_, hash)| widen(hash));
            id
        })
    }

    pub fn find(&self, item: &T) -> Option<I> {
        self.find_hashed(self.hasher.hash_one(item) as u32, item)
    }

    #[inline]
    fn find_hashed(&self, hash: u32, item: &T) -> Option<I> {
        self.lookup.find(widen(hash), |&(id, other)| other == hash && self.items[id] == *item).map(|&(id, _)| id)
    }

    /// Changes values in place. Two ids may then have equal values.
    pub fn update(&mut self, change: impl FnMut(&mut T)) {
        let Pool { items, lookup, hasher } = self;
        items.iter_mut().for_each(change);
        lookup.clear();
        for (id, item) in items.with_ids() {
            let hash = hasher.hash_one(item) as u32;
            lookup.insert_unique(widen(hash), (id, hash), |&(_, hash)| widen(hash));
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.items.heap_bytes() + self.lookup.allocation_size()
    }
}

impl<I, T> Deref for Pool<I, T> {
    type Target = IdVec<I, T>;

    fn deref(&self) -> &IdVec<I, T> {
        &self.items
    }
}

macro_rules! optional_int {
    ($(#[$doc:meta])* $name:ident, $int:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name($int);

        impl $name {
            pub const NONE: Self = Self(<$int>::MIN);

            /// `None` if the value does not fit.
            #[inline]
            pub fn checked(value: i64) -> Option<Self> {
                <$int>::try_from(value).ok().map(Self).filter(|&packed| packed != Self::NONE)
            }

            #[inline]
            pub fn get(self) -> Option<i64> {
                (self != Self::NONE).then_some(i64::from(self.0))
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::NONE
            }
        }

        impl From<Option<i64>> for $name {
            #[inline]
            fn from(value: Option<i64>) -> Self {
                value.and_then(Self::checked).unwrap_or(Self::NONE)
            }
        }
    };
}

optional_int!(
    /// An `Option<i64>` in eight bytes.
    OptInt, i64
);
optional_int!(
    /// An optional counter in four bytes.
    OptSmall, i32
);

/// An optional finite `f64` that can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OptFloat(u64);

impl OptFloat {
    pub const NONE: Self = Self(f64::NAN.to_bits());

    #[inline]
    pub fn get(self) -> Option<f64> {
        (self != Self::NONE).then_some(f64::from_bits(self.0))
    }
}

impl Default for OptFloat {
    fn default() -> Self {
        Self::NONE
    }
}

impl From<Option<f64>> for OptFloat {
    fn from(value: Option<f64>) -> Self {
        value.filter(|value| value.is_finite()).map_or(Self::NONE, |value| Self(value.to_bits()))
    }
}
