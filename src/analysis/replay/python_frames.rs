//! Names the Python frames in which the critical path's time outside any op goes by, from a sample of its instants.

use foldhash::HashMap;

use super::baseline::Replay;
use super::path::{Paths, Piece};
use super::rests::Rest;
use crate::analysis::host_activity::Host;
use crate::analysis::streams::Streams;
use crate::trace::{Frame, Nanos, Sym, ThreadId, Trace};

/// The frames with the most time first. A built-in function comes with its caller.
pub fn behind_python_time(host: &Host, streams: &Streams, replay: &Replay) -> Vec<String> {
    const MOST_NAMED: usize = 3;
    const LEAST_SHARE: usize = 20;
    let trace = host.trace;
    if trace.frames.is_empty() {
        return Vec::new();
    }
    let (paths, mut pieces) = (Paths::new(trace, streams, replay), Vec::new());
    for (id, _) in trace.steps.with_ids().filter(|(_, step)| step.complete) {
        paths.walk_back(id, |piece, span| {
            if let Piece::Host(thread) = piece {
                pieces.push((thread, span));
            }
        });
    }
    let samples = (trace.frames.len() / 50).clamp(100, 2000) as i64;
    let stride = (pieces.iter().map(|(_, span)| span.duration()).sum::<Nanos>() / samples).max(1);
    let mut counts: HashMap<(Sym, Option<Sym>), usize> = HashMap::default();
    let (mut next, mut outside) = (stride / 2, 0);
    for (thread, span) in pieces {
        while next < span.duration() {
            let time = span.start + next + 1;
            let is_paused = trace.distortions.pauses_within(crate::trace::Span::at(time - 1, 1)).next().is_some();
            if !is_paused && Rest::at(host, &replay.helpers, time).is_some_and(|rest| !rest.in_operator) {
                outside += 1;
                place(trace, thread, time).into_iter().for_each(|place| *counts.entry(place).or_default() += 1);
            }
            next += stride;
        }
        next -= span.duration();
    }
    let mut counts: Vec<_> = counts.into_iter().filter(|&(_, count)| count * LEAST_SHARE >= outside).collect();
    counts.sort_by_key(|&((name, caller), count)| {
        (std::cmp::Reverse(count), &trace.strings[name], caller.map(|caller| &trace.strings[caller]))
    });
    let named = |((name, caller), _): ((Sym, Option<Sym>), usize)| match caller {
        // A method's object comes with its address.
        Some(caller) => match trace.strings[name].split_once(" of ") {
            Some((method, _)) => format!("{} > {method}>", &trace.strings[caller]),
            None => format!("{} > {}", &trace.strings[caller], &trace.strings[name]),
        },
        None => trace.strings[name].to_owned(),
    };
    counts.into_iter().take(MOST_NAMED).map(named).collect()
}

/// The innermost frame just before `time` and, if it has no file, its caller.
fn place(trace: &Trace, thread: ThreadId, time: Nanos) -> Option<(Sym, Option<Sym>)> {
    const DEEPEST: usize = 1024;
    let begun = &trace.frames.as_slice()
        [..trace.frames.partition_point(|frame| (frame.thread, frame.span.start) < (thread, time))];
    let outwards = std::iter::successors(begun.last(), |frame| Some(&trace.frames[frame.parent?]));
    let mut open = outwards.take(DEEPEST).filter(|frame| frame.thread == thread && frame.span.end >= time);
    let is_built_in = |frame: &Frame| trace.strings[trace.frame_name(frame)].starts_with("<built-in");
    let innermost = open.next()?;
    let caller = open.find(|frame| !is_built_in(frame)).filter(|_| is_built_in(innermost));
    Some((trace.frame_name(innermost), caller.map(|caller| trace.frame_name(caller))))
}
