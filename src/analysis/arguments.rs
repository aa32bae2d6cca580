//! Reads single values out of an event's arguments, which can have any type.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::trace::{Sym, Trace};

/// An argument that may be missing, as yet unread.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Argument<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Argument<'a> {
    /// A string's content, or the JSON of any other value.
    pub fn text(self) -> Option<Cow<'a, str>> {
        let json = self.0?.get();
        match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(escaped) if escaped.contains('\\') => serde_json::from_str(json).ok().map(Cow::Owned),
            plain => Some(plain.unwrap_or(json).into()),
        }
    }

    /// A count or an id. Profilers write -1 for an unknown one.
    pub fn count(self) -> Option<i64> {
        self.text()?.parse().ok().filter(|&count| count >= 0)
    }

    pub fn number(self) -> Option<f64> {
        self.text()?.parse().ok().filter(|number: &f64| number.is_finite())
    }
}

pub fn parse<'a, T: Deserialize<'a>>(trace: &'a Trace, json: Option<Sym>) -> Option<T> {
    serde_json::from_str(&trace.strings[json?]).ok()
}
