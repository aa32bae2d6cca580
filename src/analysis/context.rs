//! Holds what the analyses of one trace share, so that it is worked out once.

use std::sync::OnceLock;

use super::host_activity::Host;
use super::replay::Replay;
use super::roofline::Roofline;
use super::streams::Streams;
use crate::knowledge::Rules;
use crate::stopwatch::{Stage, timed};
use crate::trace::Trace;

pub struct Context<'a> {
    /// It is linked.
    pub trace: &'a Trace,
    pub rules: &'a Rules,
    pub host: Host<'a>,
    pub streams: Streams<'a>,
    pub roofline: &'a Roofline,
    replay: OnceLock<Replay>,
}

impl<'a> Context<'a> {
    pub fn new(trace: &'a Trace, rules: &'a Rules, roofline: &'a Roofline) -> Self {
        let (host, streams) = (Host::new(trace), Streams::new(trace));
        Context { trace, rules, host, streams, roofline, replay: OnceLock::new() }
    }

    /// Its graph is as large as the events, so it is built as late as can be, or by a thread that is idle.
    /// Building it must not use rayon: the thread could pick up an analysis that waits for it.
    pub fn replay(&self) -> &Replay {
        self.replay.get_or_init(|| timed(Stage::Replay, || Replay::new(&self.host, &self.streams, self.rules)))
    }
}
