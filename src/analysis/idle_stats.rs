//! Why a device is idle.

use crate::schema::{Text, table};

table! {
    /// One row per device, cause of idle time and op. A device's rows add up to its `device_steps.idle_ns` over the
    /// complete steps.
    Summary "idle_stats" IdleRow {
        /// The device's number.
        device: Option<i64>,
        /// `launch_latency`, `stream_wait`, `dataloader`, `synchronize`, `allocator`, `compile`, `host_op`, `python`
        /// or `unknown`.
        cause: Text,
        /// The innermost op that the host was in; for `launch_latency` and `stream_wait`, the op of the late kernel.
        op_name: Option<Text>,
        /// The number of gaps that it has a part in.
        gaps: i64,
        /// The idle time.
        idle_ns: i64,
        /// `idle_ns` over the number of complete steps.
        per_step_ns: Option<i64>,
    }
}
