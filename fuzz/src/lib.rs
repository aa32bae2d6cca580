//! The pipeline from bytes to figures, compiled from the product's own sources so that fuzzing needs no polars.
#![allow(dead_code, unused_imports)]

#[path = "../../src/analysis/mod.rs"]
mod analysis;
#[path = "../../src/cpu.rs"]
mod cpu;
#[path = "../../src/formats/mod.rs"]
mod formats;
#[path = "../../src/knowledge/mod.rs"]
mod knowledge;
#[path = "../../src/link/mod.rs"]
mod link;
#[path = "../../src/memory/mod.rs"]
mod memory;
#[path = "../../src/schema/mod.rs"]
mod schema;
#[path = "../../src/stopwatch.rs"]
mod stopwatch;
#[path = "../../src/trace/mod.rs"]
mod trace;
#[path = "../../src/units.rs"]
mod units;

use formats::{Budget, OverBudget, ReadOptions};

/// Well below libFuzzer's own limit, so that an allocation which the budget did not see shows as a crash.
struct SmallBudget;

impl Budget for SmallBudget {
    fn need(&self, bytes: u64) -> Result<(), OverBudget> {
        if bytes > 256 << 20 { Err(OverBudget("over the budget".into())) } else { Ok(()) }
    }
}

/// Reads, links and analyses. Any input may be refused; none may panic.
pub fn convert(bytes: &[u8]) {
    let options = analysis::Options::default();
    let contents = formats::read_all(bytes, None, ReadOptions { budget: &SmallBudget, spare_core: false });
    for mut read in contents.into_iter().flat_map(|contents| contents.traces) {
        if link::link(&mut read.trace, options.step_marker.as_ref(), &options.rules).is_ok() {
            analysis::analyse(&read.trace, &analysis::Roofline::new(&read.trace, &options.rules), &options);
        }
    }
}
