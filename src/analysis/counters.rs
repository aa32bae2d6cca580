//! What the hardware counters say.

use crate::schema::{Text, table};

table! {
    /// One row per kernel name, op and hardware counter, from `cuda_profiler_range` events.
    Summary "counters" CounterRow {
        /// The kernel that was measured, where the profiler names it.
        kernel_name: Option<Text>,
        /// The op that launched it.
        op_name: Option<Text>,
        /// The counter's name, such as `dram__bytes_read.sum`.
        counter: Text,
        /// The number of measurements.
        calls: i64,
        /// Their sum. For a ratio or a percentage, divide it by `calls`.
        value: f64,
        /// The least of them.
        min_value: f64,
        /// The greatest of them.
        max_value: f64,
    }
}
