//! The binary, end to end. One crate holds all topics, because each test crate takes seconds to link.

#![allow(dead_code)]

mod frameworks;
mod schema;
mod serve;
mod support;
mod view;
