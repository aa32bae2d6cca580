//! Finds the chain of work that decides the length of each step.
//!
//! The path is walked back from the step's end, along the edges of the replay's graph. Each instant of the step lies on
//! exactly one piece.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::context::Context;
use super::host_activity::{Activity, Host};
use super::replay::{Paths, Piece};
use crate::schema::{Text, table};
use crate::trace::{Id, Kernel, KernelKind, NameMap, Nanos, OpKind, Span, Sym};

table! {
    /// One row per step, resource and name on the chain of work that decides the step's length. A step's rows add up
    /// to its `steps.duration_ns`.
    Summary "critical_path" CriticalPathRow {
        /// The step's number.
        step: i64,
        /// Whether the step is complete.
        complete: bool,
        /// On a device `compute`, `communication`, `copy` or `launch` (a gap before a kernel); on the host `host_op`,
        /// `runtime`, `dataloader`, `python` or `host`; else `unknown`.
        resource: Text,
        /// The kernel's short name, or the op's or call's name. Null outside any op, and for the sum of a resource's
        /// smallest parts where a step has too many.
        name: Option<Text>,
        /// Its time on the path.
        duration_ns: i64,
    }
}

/// Those on the host come after those on a device.
#[derive(Clone, Copy)]
enum Resource {
    Compute,
    Communication,
    Copy,
    Launch,
    HostOp,
    Runtime,
    DataLoader,
    Python,
    Host,
    Unknown,
}

const RESOURCES: [&str; 10] =
    ["compute", "communication", "copy", "launch", "host_op", "runtime", "dataloader", "python", "host", "unknown"];

impl Resource {
    fn of_kernel(kernel: &Kernel) -> Self {
        match kernel.kind {
            KernelKind::Kernel if kernel.is_communication => Resource::Communication,
            KernelKind::Kernel => Resource::Compute,
            KernelKind::Memcpy | KernelKind::Memset => Resource::Copy,
        }
    }

    #[inline]
    fn of_host(host: &Host, activity: Activity) -> (Self, Option<Sym>) {
        match activity {
            Activity { phase: Some(op), .. } if op.kind == OpKind::DataLoader => {
                (Resource::DataLoader, Some(host.op_name(op)))
            }
            Activity { call: Some(call), .. } => (Resource::Runtime, Some(host.trace.call_name(call))),
            Activity { op: Some(op), .. } if !matches!(op.kind, OpKind::Step | OpKind::Module) => {
                (Resource::HostOp, Some(host.op_name(op)))
            }
            _ if host.shows_python => (Resource::Python, None),
            _ => (Resource::Host, None),
        }
    }
}

/// How many named rows each step gets, so that the table stays small however many steps there are.
fn names_per_step(steps: usize) -> usize {
    (20_000 / steps.max(1)).clamp(4, 200)
}

pub fn rows(context @ Context { host, streams, .. }: &Context) -> Vec<CriticalPathRow> {
    let trace = host.trace;
    let paths = Paths::new(trace, streams, context.replay());
    let mut walker = host.walker();
    let mut walked_until = vec![Nanos::MIN; trace.threads.len()];
    let (mut times, mut texts) =
        (NameMap::<[Nanos; RESOURCES.len()]>::new(&trace.strings), NameMap::<Text>::new(&trace.strings));
    // TensorFlow names a launch call after its kernel, so such a name is shortened on the host too.
    let kernels = trace.kernel_sites.iter().zip(trace.kernel_classes.iter());
    let short_names: HashMap<Sym, Sym> = kernels.map(|(site, class)| (site.label.name, class.short_name)).collect();
    let mut text = |resource: usize, name: Sym| {
        let on_host = resource >= Resource::HostOp as usize;
        let name = short_names.get(&name).filter(|_| on_host).copied().unwrap_or(name);
        texts.entry(Some(name), || trace.text(name)).clone()
    };
    let resources = RESOURCES.map(Text::from);
    let (mut rows, mut host_pieces) = (Vec::new(), Vec::new());
    for (id, step) in trace.steps.with_ids() {
        let mut add = |(resource, name): (Resource, Option<Sym>), time: Nanos| {
            times.entry(name, Default::default)[resource as usize] += time;
        };
        paths.walk_back(id, |piece, span| match piece {
            Piece::Work(kernel) => add((Resource::of_kernel(kernel), Some(trace.short_name(kernel))), span.duration()),
            Piece::Before(kernel) => add((Resource::Launch, Some(trace.short_name(kernel))), span.duration()),
            Piece::Handover(name) => add((Resource::HostOp, name), span.duration()),
            Piece::Collective(name) => add((Resource::Communication, name), span.duration()),
            Piece::Host(thread) => host_pieces.push((thread, span)),
            Piece::Unknown => add((Resource::Unknown, None), span.duration()),
        });
        for (thread, span) in host_pieces.drain(..).rev() {
            // Steps that lie inside one another would each walk the same ops.
            let until = &mut walked_until[thread.index()];
            let fresh = Span::new((*until).clamp(span.start, span.end), span.end);
            *until = span.end.max(*until);
            add((Resource::Unknown, None), fresh.start - span.start);
            if fresh.duration() > 0 {
                walker.walk(thread, fresh, |activity, time| add(Resource::of_host(host, activity), time));
            }
        }
        let parts = largest_parts(&mut times, names_per_step(trace.steps.len()));
        rows.extend(parts.into_iter().map(|(resource, name, duration_ns)| CriticalPathRow {
            step: step.number,
            complete: step.complete,
            resource: resources[resource].clone(),
            name: name.map(|name| text(resource, name)),
            duration_ns,
        }));
    }
    rows
}

/// Empties `times` into resources, names and times, longest first. Beyond `most` names, a resource's rest is summed.
fn largest_parts(times: &mut NameMap<[Nanos; RESOURCES.len()]>, most: usize) -> Vec<(usize, Option<Sym>, Nanos)> {
    let all =
        times.drain().flat_map(|(name, times)| (0..).zip(times).map(move |(resource, time)| (resource, name, time)));
    let mut parts: Vec<_> = all.filter(|&(.., time)| time > 0).collect();
    parts.sort_by_key(|&(_, name, time)| (name.is_none(), Reverse(time)));
    let named = parts.partition_point(|(_, name, _)| name.is_some());
    let mut rests = [0; RESOURCES.len()];
    parts.drain(named.min(most)..).for_each(|(resource, _, time)| rests[resource] += time);
    parts.extend((0..).zip(rests).filter(|&(_, time)| time > 0).map(|(resource, time)| (resource, None, time)));
    parts.sort_by_key(|&(.., time)| Reverse(time));
    parts
}
