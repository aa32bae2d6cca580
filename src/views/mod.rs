//! Tables to the JSON answers of the profiler plugin's API.

use anyhow::Result;

use crate::analysis::ranks::Member;
use crate::schema::Source;

/// Which views are written as files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewSet {
    /// No files
    None,
    /// The views whose size does not grow with the number of events
    #[default]
    Default,
    /// Also call stacks, memory events and the tree of ops
    All,
}

/// A view's name, without `.json`, and its bytes.
pub type ViewFile = (&'static str, Vec<u8>);

/// The files of one trace. Views for which it has nothing are left out.
pub fn trace_files(_tables: &dyn Source, _set: ViewSet) -> Result<Vec<ViewFile>> {
    Ok(Vec::new())
}

/// The files of one trace that change with its capture, which has `workers` traces. They need summary tables only.
pub fn capture_dependent_files(_tables: &dyn Source, _workers: usize) -> Result<Vec<ViewFile>> {
    Ok(Vec::new())
}

/// The files of a capture, from its members' summary tables. There are none without communication.
pub fn capture_files(_members: &[Member]) -> Result<Vec<ViewFile>> {
    Ok(Vec::new())
}
