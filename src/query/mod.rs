//! SQL over a lake, through polars: the shipped queries, and a user's own.
//!
//! SQL can read any file with `read_csv` and its like, so a server must run [`named`] queries only.

mod answer;
mod definition;
mod engine;
mod params;
mod selection;
mod session;
mod shipped;

use anyhow::Result;

pub use self::answer::{Answer, AnswerColumn, Value};
pub use self::definition::Query;
pub use self::params::{Param, params_sql};
pub use self::selection::{Selection, run_or_trace};
use self::session::Session;
pub use self::shipped::{named, shipped};
use crate::lake::{Lake, TraceEntry};

/// The error where the caller is at fault: an unknown query, parameter, run or trace, a bad value, or bad SQL.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// Answers a query. `params` are names and values as a user typed them.
///
/// A publish can make it fail, so call it inside `lake::retrying`.
pub fn run(lake: &Lake, query: &Query, params: &[(String, String)], selection: &Selection) -> Result<Answer> {
    run_on(lake, query, params, selection.entries(lake)?.as_deref())
}

/// Like [`run`], on traces that the caller has chosen. `None` is all.
pub fn run_on(
    lake: &Lake,
    query: &Query,
    params: &[(String, String)],
    traces: Option<&[TraceEntry]>,
) -> Result<Answer> {
    Session::new(lake, query, &params::bind(query, params)?, traces)?.answer()
}
