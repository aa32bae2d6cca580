//! The report: pages about the fleet, a trace, a capture and a diff, as one file or from the server.
//!
//! A page is built as plain data ([`page`]), and one set of templates turns it into HTML for both.

mod address;
mod capture;
mod chart;
mod diff;
mod file;
mod fleet;
mod names;
mod page;
mod render;
mod routes;
mod step_parts;
mod table;
mod trace;
mod units;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use self::address::Address;
pub use self::file::{FileOptions, write_file};
use self::fleet::Fleet;
use self::page::Page;
pub(super) use self::routes::router;
use crate::lake::{Lake, TraceEntry};
use crate::schema::Text;

/// What the pages are made from.
struct Site<'a> {
    lake: &'a Lake,
    /// The traces that the pages may show, in order of id. `None` is all.
    chosen: Option<&'a [TraceEntry]>,
    /// A server stands behind the pages, so they can offer downloads and forms.
    served: bool,
    fleet: &'a FleetCache,
}

/// The figures that take the whole lake to work out, for the generation that was asked for last.
#[derive(Default)]
struct FleetCache(Mutex<Option<(Lake, Arc<Fleet>)>>);

impl Site<'_> {
    fn page(&self, address: &Address) -> Result<Page> {
        match address {
            Address::Fleet => fleet::overview(self),
            Address::List { list, find, page } => fleet::list(self, *list, find, *page),
            Address::Job(job, page) => fleet::job(self, job, *page),
            Address::Run(run, page) => fleet::run(self, run, *page),
            Address::Capture(id) => capture::page(self, id),
            Address::Trace(id) => trace::page(self, id),
            Address::Change(id) => diff::since_previous(self, id),
            Address::Diff { base, new } => diff::between(self, base, new),
        }
    }

    /// The pages of a run, a capture and a trace do without it, so that their cost is that of their own files.
    fn fleet(&self) -> Result<Arc<Fleet>> {
        let mut cached = self.fleet.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A lake that is made anew under a server counts its generations from the start.
        let is_current =
            |lake: &Lake| !self.served || (lake.generation() == self.lake.generation() && !lake.is_stale());
        if let Some((_, fleet)) = cached.as_ref().filter(|(lake, _)| is_current(lake)) {
            return Ok(fleet.clone());
        }
        let fleet = Arc::new(Fleet::read(self.lake, self.chosen)?);
        *cached = Some((self.lake.clone(), fleet.clone()));
        Ok(fleet)
    }

    fn traces(&self) -> Result<&[TraceEntry]> {
        self.chosen.map_or_else(|| self.lake.traces(), Ok)
    }

    fn only_chosen(&self, mut entries: Vec<TraceEntry>) -> Vec<TraceEntry> {
        if let Some(chosen) = self.chosen {
            entries.retain(|entry| chosen.binary_search_by(|other| other.trace_id.cmp(&entry.trace_id)).is_ok());
        }
        entries
    }

    /// The traces of a capture, by rank.
    fn members(&self, capture_id: &Text) -> Result<Vec<TraceEntry>> {
        Ok(self.only_chosen(self.lake.capture(capture_id)?.entries))
    }

    /// The rows on a page of a list. A file has no server to search for it, so its pages are longer.
    fn page_size(&self) -> usize {
        if self.served { 100 } else { 2000 }
    }
}
