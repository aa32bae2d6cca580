//! Says what was left out of a diff, what its sides lack, and what makes them hard to compare.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::profile::{NOTABLE_SHARE, Profile};
use super::sums::{Likeness, Means};
use super::work::Change;
use crate::trace::{median, share};
use crate::units::{count, percent, time, time_change};

/// A side with its compared steps.
pub type Compared<'a> = (&'a Profile, &'a Means);

pub fn notes(base: Compared, new: Compared, likeness: Likeness) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, this, other) in [("base", base, new), ("new", new, base)] {
        notes.extend(this.0.left_out().map(|traces| format!("Left out of the {name} side: {traces}.")));
        notes.extend(lacks(this, other).into_iter().map(|lack| format!("The {name} side {lack}.")));
    }
    notes.extend(match likeness {
        Likeness::PhaseAndSize => (base.1.classes > 1).then_some(
            "Steps are compared with those of the same phase and a like size, in the mix that the base side has."
                .into(),
        ),
        Likeness::Phase => Some("No steps are of a like size, so those of the same phase are compared.".into()),
        Likeness::Nothing => Some("No steps are of the same phase, so the sides do different work.".into()),
    });
    if !base.0.knows_as_much_as(new.0) && base.0.matched_calls + new.0.matched_calls > 0 {
        notes.push("The ops inside graphs are left out, since one side has more of them than the other.".into());
    }
    notes.extend(moved_gap(base, new));
    if base.0.lacks_events || new.0.lacks_events {
        notes.push(
            "Ops and kernels are left out: with skipped steps they need the event tables, which a trace lacks.".into(),
        );
    }
    notes.extend(difference("devices", &base.0.device_names, &new.0.device_names));
    notes.extend(difference("world sizes", &base.0.world_sizes, &new.0.world_sizes));
    notes.extend(difference("formats", &base.0.formats, &new.0.formats));
    notes
}

fn lacks((profile, means): Compared, (other_profile, other_means): Compared) -> Vec<String> {
    const MOST_NAMED: usize = 3;
    let mut lacks = Vec::new();
    if profile.jobs.len() > 1 {
        let more = if profile.jobs.len() > MOST_NAMED { ", ..." } else { "" };
        let names = listed(profile.jobs.iter().take(MOST_NAMED));
        lacks.push(format!("mixes {} in its means: {names}{more}", count(profile.jobs.len(), "job")));
    }
    if let Some(size) = profile.world_sizes.last().filter(|&&size| (1..size).contains(&(profile.ranks.len() as i64))) {
        lacks.push(format!("lacks ranks: it has {} of {size}", profile.ranks.len()));
    }
    if let unmatched @ 1.. = profile.steps() - means.sums.durations.len() {
        lacks.push(format!(
            "leaves out {unmatched} of {}, for want of like ones on the other",
            count(profile.steps(), "step")
        ));
    }
    if profile.has_unmatched_marker {
        lacks.push("has a trace in which --step-marker matches no op, and which keeps its own steps".into());
    }
    if profile.lacks_step_markers {
        lacks.push("has a trace without step markers, which counts as one step".into());
    }
    if profile.lacks_events || other_profile.lacks_events {
        return lacks;
    }
    if means.sums.kernels.is_empty() && !other_means.sums.kernels.is_empty() {
        lacks.push("has no device work in its steps".into());
    }
    if means.sums.families.contains_key(&None) {
        lacks.push("has a trace without kernel families, which `tracemill reanalyse` adds".into());
    }
    if profile.unmatched_share() > NOTABLE_SHARE {
        let share = percent(profile.unmatched_share());
        let why =
            if profile.skipped_steps > 0 { "since steps are skipped" } else { "for want of a recording that fits" };
        lacks.push(format!("has no ops for {share} of the work inside its graphs, {why}"));
    }
    if means.sums.ops.is_empty() && means.sums.graph_ops.is_empty() {
        lacks.push("has no ops in its steps".into());
    } else if !means.has_shapes() && other_means.has_shapes() {
        lacks.push("has no shapes (`record_shapes=True`), so ops are matched by name".into());
    }
    lacks
}

/// A server's users wait for that time too, though it belongs to no step.
fn moved_gap((base, means): Compared, (new, _): Compared) -> Option<String> {
    let (before, after) = (median(base.gaps.iter().copied())?, median(new.gaps.iter().copied())?);
    (share((after - before).abs(), means.step())? > NOTABLE_SHARE).then(|| {
        format!(
            "The time before a decode step, which the step time leaves out, goes from {} to {} in the median.",
            time(before),
            time(after)
        )
    })
}

pub fn opposite_moves(step: Change, kernels: Change) -> Option<String> {
    let has_kernels = kernels.base_ns > 0 && kernels.new_ns > 0;
    let is_notable = |time: Change| time.change_ns.abs() > time.base_ns / 100;
    let is_opposite = (step.change_ns > 0) != (kernels.change_ns > 0) && is_notable(step) && is_notable(kernels);
    (has_kernels && is_opposite).then(|| {
        format!(
            "The step and the kernel time move in opposite directions: {} against {}. So the step does not tell which \
             side's kernels are faster.",
            time_change(step.change_ns),
            time_change(kernels.change_ns)
        )
    })
}

fn listed(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn differ<T: Eq>(base: &BTreeSet<T>, new: &BTreeSet<T>) -> bool {
    base != new && !base.is_empty() && !new.is_empty()
}

fn difference<T: Eq + Display>(what: &str, base: &BTreeSet<T>, new: &BTreeSet<T>) -> Option<String> {
    differ(base, new).then(|| format!("The {what} differ: {} against {}.", listed(base.iter()), listed(new.iter())))
}
