//! What holds the memory at its peak.

use crate::schema::{Text, table};

table! {
    /// One row per device, and op and module whose allocations are alive at the peak of `total_allocated_bytes`. A
    /// device's rows add up to the peak. Needs `profile_memory=True`.
    Summary "memory_peaks" MemoryPeakRow {
        /// `cpu` or `gpu`, or PyTorch's name of another type.
        device_type: Option<Text>,
        /// The device's number; null on the CPU.
        device: Option<i64>,
        /// The op that asked for the memory; for `aten::empty` and its like, the operator that called it.
        op_name: Option<Text>,
        /// That op's module.
        module: Option<Text>,
        /// The number of live allocations. Null in the row of what was there before the capture.
        allocations: Option<i64>,
        /// Their size.
        live_bytes: i64,
        /// True in the one row of what was there before the capture: the peak minus all other rows.
        before_capture: bool,
        /// The device's peak.
        peak_bytes: i64,
        /// When the peak was first reached.
        peak_time_ns: i64,
    }
}
