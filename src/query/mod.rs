//! SQL over a lake, and the shipped queries.
