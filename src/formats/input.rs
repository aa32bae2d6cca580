//! The uncompressed bytes of an input.
pub struct Input;
