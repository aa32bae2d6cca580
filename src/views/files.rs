//! Renders the views that `convert` writes as files.

use anyhow::Result;
use rayon::prelude::*;

use super::distributed::{self, CaptureView};
use super::refusal::Refusal;
use super::trace_view::{FILES, TraceView, ViewSet};
use crate::analysis::ranks::Member;
use crate::schema::Source;
use crate::stopwatch::{Stage, timed};

/// A view's name, without `.json`, and its bytes.
pub type ViewFile = (&'static str, Vec<u8>);

/// Where a view stands among the files of its trace or capture.
pub fn file_order(name: &str) -> Option<usize> {
    FILES.iter().map(|file| file.0).chain(CaptureView::FILES.map(|file| file.0)).position(|known| known == name)
}

/// The files of one trace. Views for which it has nothing are left out.
pub fn trace_files(tables: &dyn Source, set: ViewSet) -> Result<Vec<ViewFile>> {
    let render = |(name, _, view): &(&'static str, _, TraceView)| match timed(Stage::Views, || view.render(tables, 1)) {
        Ok(rendered) => (!rendered.is_empty).then_some(Ok((*name, rendered.json))),
        Err(error) if error.is::<Refusal>() => None,
        Err(error) => Some(Err(error.context(format!("the view `{name}`")))),
    };
    let wanted = FILES.par_iter().filter(|&&(_, smallest, _)| set == smallest || set == ViewSet::All);
    wanted.filter_map(render).collect()
}

/// The smallest set that has the views of these names.
pub fn smallest_set<'a>(names: impl Iterator<Item = &'a str>) -> ViewSet {
    let sets = names.filter_map(|name| FILES.iter().find(|(known, ..)| *known == name)).map(|&(_, set, _)| set);
    sets.max().unwrap_or(ViewSet::None)
}

/// The files of one trace that change with its capture, which has `workers` traces. They need summary tables only.
pub fn capture_dependent_files(tables: &dyn Source, workers: usize) -> Result<Vec<ViewFile>> {
    Ok(vec![("overview", TraceView::Overview.render(tables, workers)?.json)])
}

/// The files of a capture, from its members' summary tables. There are none without communication.
pub fn capture_files(members: &[Member]) -> Result<Vec<ViewFile>> {
    if !distributed::communicates(members)? {
        return Ok(Vec::new());
    }
    CaptureView::FILES.iter().map(|&(name, view)| Ok((name, view.render(members)?))).collect()
}
