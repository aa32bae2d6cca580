//! SQL over a lake, through polars: the shipped queries, and a user's own.
//!
//! SQL can read any file with `read_csv` and its like, so a server must run [`named`] queries only.

mod answer;
mod definition;
mod engine;
mod params;
mod shipped;

use anyhow::Result;

pub use self::answer::{Answer, AnswerColumn, Value};
pub use self::definition::Query;
use self::engine::{Engine, Files};
pub use self::params::{Param, params_sql};
pub use self::shipped::{named, shipped};
use crate::schema::{Table, Text};
use crate::tables::catalogue;

/// The error where the caller is at fault: an unknown query, parameter, run or trace, a bad value, or bad SQL.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// The traces that a query sees: those of any of the runs, and those of any of the ids. With neither, all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub runs: Vec<String>,
    pub traces: Vec<String>,
}

/// Answers a query. `params` are names and values as a user typed them.
pub fn run<Lake>(_lake: &Lake, query: &Query, params: &[(String, String)], _selection: &Selection) -> Result<Answer> {
    let params = params::bind(query, params)?;
    engine::without_panics(|| {
        let mut engine = Engine::new(&params)?;
        for table in engine::tables_in(&query.sql)?.iter().filter_map(|name| catalogue::named(name)) {
            engine.add(table.name, table, Files::Paths(Vec::new()), None)?;
        }
        Ok(Answer { columns: engine.run(&query.sql)?, why_empty: None })
    })
}
