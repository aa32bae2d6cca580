//! Finds the inputs, names them, and converts them side by side.
