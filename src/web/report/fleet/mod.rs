//! The pages above a capture: the fleet, its lists, a job and a run.

mod figures;
mod job;
mod lists;
mod overview;

pub use figures::{Fleet, Job, Night, mean_step, utilization};
pub use job::{job, run};
pub use lists::list;
pub use overview::overview;
