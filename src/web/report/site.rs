//! Holds what every page is made from: the lake, the chosen traces, and the cached figures of the fleet.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use crate::figures::changes::{Changes, LEAST_CHANGE};
use crate::figures::fleet::Fleet;
use crate::lake::{Lake, TraceEntry};
use crate::schema::Text;
use crate::selection::Selection;

/// What the pages are made from.
pub struct Site<'a> {
    pub lake: &'a Lake,
    /// The traces that the pages may show, in order of id. `None` is all.
    pub chosen: Option<&'a [TraceEntry]>,
    /// A server stands behind the pages, so they can offer downloads and forms.
    pub served: bool,
    pub fleet: &'a FleetCache,
}

/// The figures that take the whole lake to work out, for the generation that was asked for last.
#[derive(Default)]
pub struct FleetCache {
    fleet: Cached<Fleet>,
    changes: Cached<Changes>,
}

type Cached<T> = Mutex<Option<(Lake, Arc<T>)>>;

impl Site<'_> {
    fn cached<T>(&self, cache: &Cached<T>, read: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut cached = cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, figures)) = cached.as_ref().filter(|(lake, _)| lake.is_same(self.lake)) {
            return Ok(figures.clone());
        }
        let figures = Arc::new(read()?);
        *cached = Some((self.lake.clone(), figures.clone()));
        Ok(figures)
    }

    /// The pages of a run, a capture and a trace do without it, so that their cost is that of their own files.
    pub fn fleet(&self) -> Result<Arc<Fleet>> {
        self.cached(&self.fleet.fleet, || Fleet::read(self.lake, self.chosen))
    }

    pub fn changes(&self) -> Result<Arc<Changes>> {
        self.cached(&self.fleet.changes, || {
            let runs: BTreeSet<_> = self.chosen.into_iter().flatten().map(|entry| entry.run.to_string()).collect();
            Changes::read(
                self.lake,
                &Selection { runs: runs.into_iter().collect(), ..Selection::default() },
                LEAST_CHANGE,
                None,
            )
        })
    }

    pub fn traces(&self) -> Result<&[TraceEntry]> {
        self.chosen.map_or_else(|| self.lake.traces(), Ok)
    }

    pub fn only_chosen(&self, mut entries: Vec<TraceEntry>) -> Vec<TraceEntry> {
        entries.retain(|entry| self.is_chosen(&entry.trace_id));
        entries
    }

    fn is_chosen(&self, trace_id: &Text) -> bool {
        self.chosen.is_none_or(|chosen| chosen.binary_search_by(|other| other.trace_id.cmp(trace_id)).is_ok())
    }

    pub fn member_count(&self, capture_id: &Text) -> Result<usize> {
        Ok(self.lake.ids_of_capture(capture_id)?.filter(|trace_id| self.is_chosen(trace_id)).count())
    }

    /// The traces of a capture, by rank.
    pub fn members(&self, capture_id: &Text) -> Result<Vec<TraceEntry>> {
        Ok(self.only_chosen(self.lake.capture(capture_id)?.entries))
    }

    pub fn can_export(&self, trace: &TraceEntry) -> bool {
        self.served && trace.row.has_event_tables != Some(false)
    }

    /// The rows on a page of a list. A file has no server to search for it, so its pages are longer.
    pub fn page_size(&self) -> usize {
        if self.served { 100 } else { 20_000 }
    }
}
