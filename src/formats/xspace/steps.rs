//! Finds which events make up each step.
//!
//! XProf may have grouped the file already. Otherwise a step is all that its root event reaches: by nesting on a
//! thread, and by the links from a producer to its consumers on other threads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::builder::Builder;
use super::plane::{Plane, Stats};
use crate::formats::ReadError;
use crate::trace::{
    Id, IdVec, LinkId, OpId, OpKind, OpSite, OptInt, Pool, ProblemKind, Span, Step, StepId, Trace, partition_point_near,
};

pub const NO_STEP_MARKS: ProblemKind = ProblemKind::info(
    "no_step_marks",
    "The profile has no step marks, so all of it is step 0. Use `StepTraceAnnotation` in JAX or \
     `profiler.experimental.Trace` in TensorFlow, or pass --step-marker.",
);

pub const STEPS_LINE: &str = "Steps";

/// The type and id that a producer shares with its consumers.
pub type Link = (i64, i64);

#[inline]
pub fn producer(stats: &Stats) -> Option<Link> {
    stats.int("_p").map(|id| (stats.int("_pt").unwrap_or(0), id))
}

#[inline]
pub fn consumer(stats: &Stats) -> Option<Link> {
    stats.int("_c").map(|id| (stats.int("_ct").unwrap_or(0), id))
}

/// The level of an event that is a root, from its name and its stat `_r`. Files from before 2020 lack that stat.
#[inline]
pub fn root_level(name: &str, stated: Option<i64>) -> Option<i64> {
    let is_old_root = matches!(name, "TraceContext" | "FunctionRun" | "SessionRun" | "RunGraph");
    stated.filter(|&level| level > 0).or(is_old_root.then_some(0))
}

#[derive(Clone, Copy)]
pub struct Root {
    pub level: i64,
    pub number: Option<i64>,
    pub op: OpId,
}

/// A host event that takes part in grouping. Times are picoseconds.
pub struct Mark {
    pub line: u32,
    pub span: Span,
    pub root: Option<Box<Root>>,
    pub producer: Option<LinkId>,
    pub consumer: Option<LinkId>,
    pub correlation: OptInt,
    pub group: Option<i64>,
}

#[derive(Default)]
pub struct HostMarks {
    pub marks: Vec<Mark>,
    pub links: Pool<LinkId, Link>,
    /// The time that the events of each of the file's own groups cover.
    pub groups: BTreeMap<i64, Span>,
}

pub fn widen(spans: &mut BTreeMap<i64, Span>, group: i64, span: Span) {
    let known = spans.entry(group).or_insert(span);
    *known = Span::new(known.start.min(span.start), known.end.max(span.end));
}

/// An event of a device's `Steps` line: its group, else the number that it is named by.
pub fn device_group(name: &str, stats: &Stats) -> Option<i64> {
    stats.int("group_id").or_else(|| name.parse().ok())
}

struct Group {
    id: i64,
    number: Option<i64>,
    span: Span,
    /// The event whose span is the step's.
    op: Option<OpId>,
}

#[derive(Default)]
pub struct Steps {
    groups: IdVec<StepId, Group>,
    by_group: HashMap<i64, StepId>,
    by_correlation: HashMap<i64, StepId>,
    links: Pool<LinkId, Link>,
    by_link: IdVec<LinkId, Option<StepId>>,
    /// The ids are the file's, so those on the devices' events can be looked up.
    is_grouped: bool,
}

impl Steps {
    /// Finds the steps, and gives them to the trace.
    pub fn find(mut host: HostMarks, planes: &[Plane], builder: &mut Builder) -> Result<Self, ReadError> {
        let mut on_devices = BTreeMap::new();
        let mut is_grouped = !host.groups.is_empty();
        for plane in planes.iter().filter(|plane| plane.name.starts_with("/device:")) {
            for line in plane.lines_named(STEPS_LINE) {
                plane.for_each_event(line, builder.clock, |event| {
                    is_grouped |= event.stats.get("group_id").is_some();
                    if let Some(group) = device_group(&event.metadata.name, &event.stats) {
                        widen(&mut on_devices, group, event.span);
                    }
                    Ok(builder.meter.add(256)?)
                })?;
            }
        }
        if !is_grouped {
            host.group();
            is_grouped = host.groups.is_empty();
        }
        if !is_grouped {
            on_devices.clear();
        }
        let mut steps = Steps { groups: host.steps(&on_devices).into(), is_grouped, ..Default::default() };
        steps.by_group = steps.groups.with_ids().map(|(step, group)| (group.id, step)).collect();
        steps.by_link = vec![None; host.links.len()].into();
        for mark in &host.marks {
            let grouped = mark.group.and_then(|group| steps.by_group.get(&group).copied());
            if let Some(correlation) = mark.correlation.get() {
                // ROCm puts launches on lines of their own, which no root reaches.
                let launched_in = grouped.or_else(|| steps.at(mark.span.start));
                steps.by_correlation.extend(launched_in.map(|step| (correlation, step)));
            }
            if let Some(link) = mark.producer {
                steps.by_link[link] = grouped.or(steps.by_link[link]);
            }
        }
        steps.links = host.links;
        steps.state(builder);
        Ok(steps)
    }

    fn state(&self, Builder { trace, clock, .. }: &mut Builder) {
        for (step, group) in self.groups.with_ids() {
            let (host, number) = (clock.nanos(group.span), self.numbers(step).0);
            trace.steps.push(Step { number, op: None, host, span: host, complete: true, batch: None });
            if let Some(op) = group.op {
                let site = trace.op_sites[trace.ops[op].site];
                let site = OpSite { kind: OpKind::Step, step_number: Some(number).into(), ..site };
                trace.ops[op].site = trace.op_sites.intern(site);
            }
        }
    }

    /// A step's number and its group's id.
    pub fn numbers(&self, step: StepId) -> (i64, i64) {
        let group = &self.groups[step];
        (group.number.unwrap_or(group.id), group.id)
    }

    /// The step whose span holds a time.
    pub fn at(&self, picos: i64) -> Option<StepId> {
        let step = StepId::new(self.groups.partition_point(|group| group.span.start <= picos).checked_sub(1)?);
        self.groups[step].span.holds(picos).then_some(step)
    }

    /// Whether the steps were found from the host's roots, so that the devices' events do not name them.
    pub fn are_derived(&self) -> bool {
        !self.is_grouped
    }

    pub fn of_group(&self, group: Option<i64>) -> Option<StepId> {
        self.by_group.get(&group.filter(|_| self.is_grouped)?).copied()
    }

    /// The step of an event on a device: its own, or that of the host event that started it.
    #[inline]
    pub fn of_event(&self, stats: &Stats) -> Option<StepId> {
        self.groups.first()?;
        let launched = || self.by_correlation.get(&stats.int("correlation_id")?).copied();
        let linked = || self.of_link(self.links.find(&consumer(stats)?));
        self.of_group(stats.int("group_id")).or_else(launched).or_else(linked)
    }

    /// The step of the host event that is this link's producer.
    pub fn of_link(&self, link: Option<LinkId>) -> Option<StepId> {
        self.by_link[link?]
    }
}

/// Makes all of a trace without steps its step 0.
pub fn state_one_step(trace: &mut Trace) {
    let host = trace.ops.iter().map(|op| op.span).chain(trace.calls.iter().map(|call| call.span));
    let Some(span) = Span::around(host.chain(trace.kernels.iter().map(|kernel| kernel.span))) else { return };
    let step = trace.steps.add(Step { number: 0, op: None, host: span, span, complete: true, batch: None });
    trace.kernels.iter_mut().for_each(|kernel| kernel.step = Some(step));
    trace.problems.count(&NO_STEP_MARKS, 1);
}

impl HostMarks {
    /// Gives each root that no other reaches a group, with all that it reaches. Groups count from 0 in order of time.
    fn group(&mut self) {
        let marks = &mut self.marks;
        if marks.iter().all(|mark| mark.root.is_none()) {
            return;
        }
        for of_line in marks.chunk_by_mut(|left, right| left.line == right.line) {
            of_line.sort_by_key(|mark| (mark.span.start, Reverse(mark.span.end)));
        }
        let mut consumers = Consumers::of(marks, self.links.len());
        let mut roots: Vec<_> =
            marks.iter().enumerate().filter_map(|(index, mark)| Some((index, **mark.root.as_ref()?))).collect();
        roots.sort_by_key(|&(index, root)| (root.number.is_none(), Reverse(root.level), marks[index].span.start));
        let mut owners = Vec::new();
        for (root, _) in roots {
            if marks[root].group.is_none() {
                reach(marks, root, owners.len() as i64, &mut consumers);
                owners.push(root);
            } else {
                marks[root].root = None;
            }
        }
        let mut by_time: Vec<usize> = (0..owners.len()).collect();
        by_time.sort_by_key(|&group| marks[owners[group]].span.start);
        let mut ids = vec![0; owners.len()];
        by_time.into_iter().zip(0..).for_each(|(group, id)| ids[group] = id);
        for alike in marks.chunk_by_mut(|left, right| left.group == right.group) {
            let group = alike[0].group.map(|group| ids[group as usize]);
            alike.iter_mut().for_each(|mark| mark.group = group);
            if let Some((group, span)) = group.zip(Span::around(alike.iter().map(|mark| mark.span))) {
                widen(&mut self.groups, group, span);
            }
        }
    }

    /// The groups that are steps, in order of time. Stray roots, such as the functions of `tf.data`, are not.
    fn steps(&self, on_devices: &BTreeMap<i64, Span>) -> Vec<Group> {
        let mut roots: Vec<_> =
            self.marks.iter().filter_map(|mark| Some((mark.group?, **mark.root.as_ref()?, mark.span))).collect();
        roots.sort_by_key(|&(group, root, span)| (group, root.number.is_none(), span.start, Reverse(span.end)));
        roots.dedup_by_key(|(group, ..)| *group);
        let numbered = roots.iter().filter(|(_, root, _)| root.number.is_some());
        let mut groups: Vec<Group> =
            numbered.map(|&(id, root, span)| Group { id, number: root.number, span, op: Some(root.op) }).collect();
        // A root without a number only starts the work, which goes on on other threads.
        let spread = |id: i64| {
            let span = *self.groups.get(&id).or_else(|| on_devices.get(&id))?;
            Some(Group { id, number: None, span, op: None })
        };
        let known: HashSet<i64> = groups.iter().map(|group| group.id).collect();
        groups.extend(on_devices.keys().filter(|id| !known.contains(id)).filter_map(|&id| spread(id)));
        if groups.is_empty() {
            groups.extend(roots.iter().filter_map(|&(id, ..)| spread(id)));
        }
        groups.sort_by_key(|group| (group.span.start, group.id));
        let numbers: HashSet<i64> = groups.iter().map(|group| group.number.unwrap_or(group.id)).collect();
        if numbers.len() < groups.len() {
            groups.iter_mut().for_each(|group| group.number = None);
        }
        groups
    }
}

/// The places of each link's consumers among the marks, as a chain.
struct Consumers {
    first: IdVec<LinkId, Option<u32>>,
    next: Vec<Option<u32>>,
}

impl Consumers {
    fn of(marks: &[Mark], links: usize) -> Self {
        let mut consumers = Consumers { first: vec![None; links].into(), next: vec![None; marks.len()] };
        for (place, link) in marks.iter().enumerate().rev().filter_map(|(place, mark)| Some((place, mark.consumer?))) {
            consumers.next[place] = consumers.first[link].replace(place as u32);
        }
        consumers
    }

    fn take(&mut self, link: Option<LinkId>) -> impl Iterator<Item = usize> {
        let first = link.and_then(|link| self.first[link].take());
        std::iter::successors(first, |&place| self.next[place as usize]).map(|place| place as usize)
    }
}

/// Gives `group` to the marks without one that `root` reaches. Each mark and each link is followed once.
fn reach(marks: &mut [Mark], root: usize, group: i64, consumers: &mut Consumers) {
    let after = |marks: &[Mark], index: usize| {
        let Mark { line, span, .. } = marks[index];
        index
            + 1
            + partition_point_near(&marks[index + 1..], 0, |inner| inner.line == line && inner.span.start < span.end)
    };
    let mut waiting = vec![root];
    while let Some(mut index) = waiting.pop() {
        let end = after(marks, index);
        while index < end {
            if marks[index].group.is_some() {
                index = after(marks, index);
                continue;
            }
            marks[index].group = Some(group);
            waiting.extend(consumers.take(marks[index].producer));
            index += 1;
        }
    }
}
