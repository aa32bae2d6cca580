//! Keeps an absorbed repeat around its child.
//!
//! Of two spans with the same start and length, the first in the file is the parent. A repeat is written with the
//! other events, after the ops. So an op that is exactly as long as the repeat that held it has to wait for it.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashSet;
use foldhash::quality::FixedState;

use super::cut::{Belongs, Bounds};
use crate::schema::{Source, Text, select};
use crate::tables::events::EventRow;
use crate::trace::Span;

pub struct Repeats {
    /// Hashes of the names and spans of the other events. A false match only moves an op to a later line.
    marks: HashSet<u64>,
    /// The open ops: each one's name, and its span if it waits.
    ancestors: Vec<(Text, Option<Span>)>,
}

fn mark(name: &str, span: Span) -> u64 {
    FixedState::default().hash_one((name, span.start, span.end))
}

impl Repeats {
    pub fn read(tables: &dyn Source, bounds: &Bounds) -> Result<Self> {
        select! { struct Other from EventRow { name: Text, start_ns: i64, duration_ns: Option<i64> } }
        let mut marks = HashSet::default();
        bounds.for_each(tables, Belongs::Context, |other: Other| {
            marks.extend(other.duration_ns.map(|duration| mark(&other.name, Span::at(other.start_ns, duration))));
            Ok(())
        })?;
        Ok(Repeats { marks, ancestors: Vec::new() })
    }

    /// Takes each op in the table's order, and says whether it has to wait.
    pub fn holds_back(&mut self, name: &Text, depth: usize, span: Span) -> bool {
        self.ancestors.truncate(depth);
        let parent = self.ancestors.last();
        let waits =
            parent.is_some_and(|(name, waiting)| *waiting == Some(span) || self.marks.contains(&mark(name, span)));
        self.ancestors.push((name.clone(), waits.then_some(span)));
        waits
    }
}
