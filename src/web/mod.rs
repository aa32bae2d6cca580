//! The server and the report.
