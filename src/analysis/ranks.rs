//! The analyses that need all ranks of a capture.

use anyhow::Result;

use super::collectives::CollectiveRow;
use super::findings::FindingRow;
use super::problems::ProblemRow;
use super::rank_stats::RankRow;
use crate::schema::{Row, Rows, Source, Table, Text};

/// The tables whose rows depend on the other traces of a capture.
pub const CAPTURE_TABLES: &[&Table] = &[CollectiveRow::TABLE, RankRow::TABLE, ProblemRow::TABLE, FindingRow::TABLE];

/// One trace of a capture.
pub struct Member<'a> {
    pub rank: Option<i64>,
    pub worker: Text,
    pub world_size: Option<i64>,
    /// The trace was cut short.
    pub partial: bool,
    /// Holds at least the trace's rows of [`CAPTURE_TABLES`] and of `steps`.
    pub tables: &'a dyn Source,
}

/// For each member, its whole new rows of each of [`CAPTURE_TABLES`]. Rows from an earlier call do no harm as input.
pub fn across_ranks(capture_id: &str, members: &[Member]) -> Result<Vec<Vec<Rows>>> {
    let rows = members.iter().map(|member| {
        let mut collectives = member.tables.rows::<CollectiveRow>()?;
        collectives.iter_mut().for_each(|row| row.capture_id = Some(capture_id.into()));
        let (problems, findings) = (member.tables.rows::<ProblemRow>()?, member.tables.rows::<FindingRow>()?);
        Ok(vec![Rows::of(&collectives), Rows::of::<RankRow>(&[]), Rows::of(&problems), Rows::of(&findings)])
    });
    rows.collect()
}
