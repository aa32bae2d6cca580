//! What decides the length of a step.

use crate::schema::{Text, table};

table! {
    /// One row per step, resource and name on the chain of work that decides the step's length. A step's rows add up
    /// to its `steps.duration_ns`.
    Summary "critical_path" CriticalPathRow {
        /// The step's number.
        step: i64,
        /// Whether the step is complete.
        complete: bool,
        /// On a device `compute`, `communication`, `copy` or `launch` (a gap before a kernel); on the host `host_op`,
        /// `runtime`, `dataloader` or `python`; else `unknown`.
        resource: Text,
        /// The kernel's short name, or the op's or call's name. Null outside any op, and for the sum of a resource's
        /// smallest parts where a step has too many.
        name: Option<Text>,
        /// Its time on the path.
        duration_ns: i64,
    }
}
