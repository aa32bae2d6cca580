//! Which rank holds the others up.

use crate::schema::{Text, table};

table! {
    /// One row per trace that has collectives. Times sum its matched collectives, and are null where it has none.
    Summary "rank_stats" RankRow {
        /// The capture that the trace belongs to.
        capture_id: Text,
        /// The worker, from the file's name.
        worker: Text,
        /// Its collectives.
        collectives: i64,
        /// Those that were matched with the other ranks'.
        matched_collectives: i64,
        /// The time in transfer.
        transfer_ns: Option<i64>,
        /// The time that it waited for other ranks.
        wait_ns: Option<i64>,
        /// The other ranks' wait in the collectives to which it came last, summed over those ranks.
        caused_wait_ns: Option<i64>,
        /// The number of collectives to which it came last.
        times_last: Option<i64>,
        /// Whether it clearly holds the others up. At most one rank of a capture does.
        is_straggler: bool,
        /// `wait_ns` of the collectives of complete steps, over the number of those steps.
        wait_per_step_ns: Option<i64>,
        /// The mean wait of one other rank that it causes in a complete step.
        caused_wait_per_step_ns: Option<i64>,
    }
}
