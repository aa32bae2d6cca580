//! Finds inputs, names them, and converts them under the memory budget.

mod find;
mod in_memory;
mod names;
mod one;

pub use find::Failure;
pub use in_memory::read_traces;
pub use one::NamedTrace;
