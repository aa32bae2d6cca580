//! What to try, from the figures of a trace.

use crate::schema::{Text, table};

table! {
    /// One row per recommendation, with the most time at stake first.
    Summary "findings" FindingRow {
        /// The fixed name of the rule that raised it.
        rule: Text,
        /// `info` or `warning`.
        severity: Text,
        /// The evidence, and what to try.
        message: Text,
        /// The time at stake in each step.
        impact_ns: Option<i64>,
    }
}
