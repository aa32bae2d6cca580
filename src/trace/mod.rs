//! Models one trace, whatever format it came from. Times are nanoseconds with the base time added.

mod batch;
mod classes;
mod details;
mod device_times;
mod display_name;
pub mod distortions;
mod events;
mod family;
mod header;
mod ids;
mod inputs;
mod intervals;
mod model;
mod name_map;
mod op_arguments;
mod problems;
mod search;
mod strings;

pub use batch::{Batch, Phase};
pub use classes::{CallRole, CollectiveKind, KernelClass, OpClass, OpRole};
pub use details::*;
pub use device_times::DeviceTime;
pub use events::*;
pub use family::Family;
pub use header::{DeviceProperties, Framework, Header};
pub use ids::*;
pub use inputs::{ElementType, InputLists, InputType, InputValue, Inputs, Precision, Tensor, product};
pub use intervals::{Intervals, Nanos, Span, mean, median, share};
pub use model::Trace;
pub use name_map::NameMap;
pub use problems::{Problem, ProblemKind, Problems, Status};
pub use search::partition_point_near;
pub use strings::Strings;
