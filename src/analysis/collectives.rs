//! The collectives of one rank.

use crate::schema::{Text, table};

table! {
    /// One row per collective on one rank.
    Summary "collectives" CollectiveRow {
        /// The capture that the trace belongs to.
        capture_id: Option<Text>,
        /// The collective's name, such as `nccl:all_reduce`.
        name: Text,
        /// The name of its process group.
        process_group: Option<Text>,
        /// Its place in the order of the group's collectives.
        sequence: Option<i64>,
        /// The number of ranks in the group.
        group_size: Option<i64>,
        /// The step that launched it.
        step: Option<i64>,
        /// The size of the message.
        bytes: Option<i64>,
        /// Its start on this rank.
        start_ns: i64,
        /// Its duration on this rank.
        duration_ns: i64,
        /// The shortest duration among the ranks. Null where no match is sure.
        transfer_ns: Option<i64>,
        /// The rest of the duration: waiting for other ranks.
        wait_ns: Option<i64>,
        /// `bytes` over `transfer_ns`.
        algorithm_bytes_per_s: Option<f64>,
        /// That times 2(n-1)/n for an all-reduce among n ranks, and (n-1)/n for all-gather, reduce-scatter and
        /// all-to-all: the speed of one rank's link.
        bus_bytes_per_s: Option<f64>,
        /// `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast`, `reduce`, `gather`, `scatter`,
        /// `barrier` or `send_recv`, whatever the library calls it.
        kind: Option<Text>,
        /// The ranks of its group, as the trace lists them.
        group_ranks: Option<Text>,
        /// Whether `sequence` is the trace's own `Seq`, and not a count from 0.
        sequence_recorded: bool,
    }
}
