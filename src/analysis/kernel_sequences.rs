//! What could be fused.

use crate::schema::{Text, table};

table! {
    /// One row per run of kernels that one op name launches again and again. The 100 with the most time are kept.
    Summary "kernel_sequences" KernelSequenceRow {
        /// The op that launches the run.
        op_name: Text,
        /// The kernels' short names in order, as a JSON array.
        kernels: Text,
        /// The number of kernels in the run.
        length: i64,
        /// How often the run occurs.
        occurrences: i64,
        /// The summed durations of its kernels.
        total_ns: i64,
        /// The summed durations of the op on the host.
        host_ns: i64,
        /// The part of `total_ns` that complete steps launched, over the number of those steps.
        per_step_ns: Option<i64>,
    }
}
