//! Whether the host keeps up with each stream.

use crate::schema::table;

table! {
    /// One row per device and stream. Sums cover the whole trace.
    Summary "launch_stats" LaunchRow {
        /// The device's number.
        device: Option<i64>,
        /// The stream's number.
        stream: Option<i64>,
        /// Its kernels, copies and memsets.
        kernels: i64,
        /// Their summed durations.
        total_ns: i64,
        /// Those whose launch call is in the trace.
        launches: i64,
        /// Those that a graph replay launched.
        graph_launches: i64,
        /// The summed durations of the launch calls. A graph launch counts once.
        launch_call_ns: i64,
        /// The summed launch delays: from a call's end to its kernel's start, or 0 if the kernel started sooner.
        launch_delay_ns: i64,
        /// The median launch delay, by nearest rank.
        p50_launch_delay_ns: Option<i64>,
        /// The longest launch delay.
        max_launch_delay_ns: Option<i64>,
        /// From the stream's first launch or work to the end of its last.
        active_ns: i64,
        /// The mean number of kernels that are launched and have not started: `launch_delay_ns` over `active_ns`.
        mean_queue_depth: Option<f64>,
        /// The most that were waiting at once.
        max_queue_depth: Option<i64>,
        /// Kernels that are shorter than their launch call, or than their share of a graph launch.
        short_kernels: i64,
        /// Their summed durations.
        short_kernel_ns: i64,
        /// Copies of a known size.
        copies: i64,
        /// Their size.
        copy_bytes: i64,
        /// Their summed durations.
        copy_ns: i64,
        /// `copy_bytes` over `copy_ns`.
        copy_bytes_per_s: Option<f64>,
    }
}
