//! The binary, end to end. One crate holds all topics, because each test crate takes seconds to link.

#![allow(dead_code)]

mod analyses;
mod diff;
mod frameworks;
mod query;
mod regressions;
mod schema;
mod serve;
mod summary;
mod support;
mod view;
