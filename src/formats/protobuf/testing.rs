//! Writes messages for tests, and damages them.

use super::Encoder;
use crate::analysis::Settings;
use crate::formats::{self, Budget, OverBudget, ReadError, ReadOptions};
use crate::tables::TraceTables;
use crate::views::{self, ViewSet};

#[derive(Clone, Default)]
pub struct Proto(Encoder);

pub fn proto() -> Proto {
    Proto::default()
}

impl Proto {
    pub fn int(mut self, number: u32, value: i64) -> Self {
        self.0.int(number, value);
        self
    }

    pub fn double(mut self, number: u32, value: f64) -> Self {
        self.0.varint(u64::from(number) << 3 | 1);
        self.0.0.extend(value.to_le_bytes());
        self
    }

    /// A text or a message.
    pub fn put(mut self, number: u32, bytes: impl AsRef<[u8]>) -> Self {
        self.0.bytes(number, bytes.as_ref());
        self
    }

    pub fn all(self, number: u32, items: impl IntoIterator<Item = Proto>) -> Self {
        items.into_iter().fold(self, |message, item| message.put(number, item))
    }
}

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

struct Megabytes(u64);

impl Budget for Megabytes {
    fn need(&self, bytes: u64) -> Result<(), OverBudget> {
        if bytes > self.0 << 20 { Err(OverBudget("over the budget".into())) } else { Ok(()) }
    }
}

/// Converts within 16 MB.
pub fn try_convert(bytes: impl AsRef<[u8]>) -> Result<TraceTables, ReadError> {
    let read = formats::read(bytes.as_ref(), ReadOptions { budget: &Megabytes(16), spare_core: false })?;
    TraceTables::new(read.trace, &Settings::default().compile().unwrap())
        .map_err(|error| ReadError::Invalid(error.to_string()))
}

pub fn convert(bytes: impl AsRef<[u8]>) -> TraceTables {
    try_convert(bytes).unwrap()
}

pub fn refusal(bytes: impl AsRef<[u8]>) -> ReadError {
    try_convert(bytes).err().expect("the input is refused")
}

/// Cuts and corrupts an input at random. Each result must be refused, or convert with all its views.
pub fn survives_damage(sound: &[u8], rounds: usize) {
    const LARGEST: &[u8] = b"\xff\xff\xff\xff\xff\xff\xff\xff\x7f";
    let mut random = fastrand::Rng::with_seed(sound.len() as u64);
    let mut converted = 0;
    for round in 0..rounds {
        let mut bytes = sound.to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            let end = bytes.len().min(at + LARGEST.len());
            match random.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at..end].copy_from_slice(&LARGEST[..end - at]),
                2 => bytes.insert(at, random.u8(..)),
                3 | 4 => bytes[at] ^= 1 << random.u8(..8),
                _ => bytes[at] = random.u8(..),
            }
        }
        if let Ok(tables) = try_convert(&bytes) {
            views::trace_files(&tables, ViewSet::All).unwrap_or_else(|error| panic!("round {round}: {error:#}"));
            converted += 1;
        }
    }
    assert!(converted > rounds / 10, "only {converted} damaged inputs kept anything");
}
