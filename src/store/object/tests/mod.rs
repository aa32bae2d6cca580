//! The bucket against `InMemory`, behind a network that fails on demand.

mod files;
mod flaky;
mod leases;

use std::time::Duration;

use super::environment::Timing;
use super::*;
use flaky::Flaky;

const QUICK: Timing =
    Timing { retry: Duration::from_secs(20), stall: Duration::from_millis(300), lease: Duration::from_millis(800) };

fn bucket(network: &Flaky, timing: Timing) -> Bucket {
    Bucket(Client::new("s3://test".into(), Box::new(network.clone()), timing).into())
}

fn path(text: &str) -> &Path {
    Path::new(text)
}
