//! One line on each of the morning's questions. A question that the trace holds no data for gets none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::capture::{Capture, total};
use crate::analysis::collectives::CollectiveRow;
use crate::analysis::counters::CounterRow;
use crate::analysis::critical_path::CriticalPathRow;
use crate::analysis::devices::DeviceStepRow;
use crate::analysis::idle_stats::IdleRow;
use crate::analysis::kernel_sequences::KernelSequenceRow;
use crate::analysis::launch_stats::LaunchRow;
use crate::analysis::memory_peaks::MemoryPeakRow;
use crate::analysis::op_stats::OpShapeStatRow;
use crate::analysis::rank_stats::RankRow;
use crate::trace::share;
use crate::units::{bytes, bytes_per_second, count, percent, time};

type Answer = Result<Option<String>>;

pub fn lines(capture: &Capture) -> Result<Vec<Vec<String>>> {
    let answers = [
        ("Critical path", critical_path(capture)?),
        ("Device idle", idle(capture)?),
        ("Launches", launches(capture)?),
        ("Ranks", ranks(capture)?),
        ("Network", network(capture)?),
        ("Peak memory", memory(capture)?),
        ("Roofline", roofline(capture)?),
        ("To fuse", fusion(capture)?),
        ("Counters", counters(capture)?),
    ];
    Ok(answers.into_iter().filter_map(|(question, answer)| Some(vec![question.into(), answer?])).collect())
}

/// The sums by name, largest first.
fn largest<Name: Ord>(amounts: impl Iterator<Item = (Name, i64)>) -> Vec<(Name, i64)> {
    let mut sums: BTreeMap<Name, i64> = BTreeMap::new();
    for (name, amount) in amounts {
        let sum = sums.entry(name).or_default();
        *sum = sum.saturating_add(amount);
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|&(_, sum)| sum > 0).collect();
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums
}

/// The first three as `name figure, name figure`.
fn listed(sums: &[(&str, i64)], figure: impl Fn(i64) -> Option<String>) -> Option<String> {
    let items: Option<Vec<_>> =
        sums.iter().take(3).map(|&(name, sum)| Some(format!("{name} {}", figure(sum)?))).collect();
    items.filter(|items| !items.is_empty()).map(|items| items.join(", "))
}

fn critical_path(capture: &Capture) -> Answer {
    let rows = capture.rows::<CriticalPathRow>()?;
    let parts = rows.iter().filter(|(_, row)| row.complete).map(|(_, row)| (&*row.resource, row.duration_ns));
    Ok(listed(&largest(parts), |sum| capture.step_share(sum).map(percent)))
}

fn idle(capture: &Capture) -> Answer {
    let steps = capture.rows::<DeviceStepRow>()?;
    let span = total(steps.iter().filter(|(_, step)| step.complete).map(|(_, step)| step.duration_ns));
    let rows = capture.rows::<IdleRow>()?;
    let causes = largest(rows.iter().map(|(_, row)| (&*row.cause, row.idle_ns)));
    let step_share = |sum| share(sum, span).map(percent);
    let all = step_share(total(causes.iter().map(|&(_, sum)| sum)));
    Ok(all.zip(listed(&causes, step_share)).map(|(all, causes)| format!("{all} of the step: {causes}")))
}

fn launches(capture: &Capture) -> Answer {
    let streams = capture.rows::<LaunchRow>()?;
    let streams = || streams.iter().map(|(_, stream)| stream);
    let short = share(total(streams().map(|one| one.short_kernels)), total(streams().map(|one| one.launches)));
    let busiest = streams().max_by_key(|stream| stream.launches);
    Ok(busiest.and_then(|stream| {
        Some(format!(
            "queue depth {:.1} and median delay {} on the main stream; {} of kernels shorter than their launch",
            stream.mean_queue_depth?,
            time(stream.p50_launch_delay_ns?),
            percent(short?),
        ))
    }))
}

fn ranks(capture: &Capture) -> Answer {
    let mut rows = capture.rows::<RankRow>()?;
    rows.retain(|(_, row)| row.matched_collectives > 0);
    if let Some((member, row)) = rows.iter().find(|(_, row)| row.is_straggler) {
        let name = member.entry.rank.map_or_else(|| row.worker.to_string(), |rank| format!("rank {rank}"));
        let cost = row.caused_wait_per_step_ns.map(|wait| format!(", each other rank waits {} a step", time(wait)));
        let (last, all) = (row.times_last.unwrap_or(0), count(row.matched_collectives, "collective"));
        return Ok(Some(format!("{name} is the straggler: last to {last} of {all}{}", cost.unwrap_or_default())));
    }
    Ok(match &rows[..] {
        [] => None,
        [(_, row)] => row.wait_per_step_ns.map(|wait| format!("it waits {} a step for other ranks", time(wait))),
        _ => Some("no rank clearly holds the others up".into()),
    })
}

fn network(capture: &Capture) -> Answer {
    let rows = capture.rows::<CollectiveRow>()?;
    let measured = rows.iter().filter_map(|(_, row)| {
        Some((&**row.kind.as_ref().unwrap_or(&row.name), row.transfer_ns?, row.bus_bytes_per_s?))
    });
    let kinds = largest(measured.clone().map(|(kind, transfer_ns, _)| (kind, transfer_ns)));
    let speeds = kinds.iter().take(3).map(|&(kind, all_ns)| {
        let of_kind = measured.clone().filter(|(other, ..)| *other == kind);
        let weighted: f64 = of_kind.map(|(_, transfer_ns, speed)| speed * transfer_ns as f64).sum();
        format!("{kind} {}", bytes_per_second(weighted / all_ns as f64))
    });
    Ok((!kinds.is_empty()).then(|| format!("bus bandwidth of {}", speeds.collect::<Vec<_>>().join(", "))))
}

fn memory(capture: &Capture) -> Answer {
    let rows = capture.rows::<MemoryPeakRow>()?;
    let fullness = |row: &MemoryPeakRow| (row.device_type.as_deref() != Some("cpu"), row.peak_bytes);
    let Some((member, peak)) = rows.iter().max_by_key(|(_, row)| fullness(row)) else { return Ok(None) };
    let on_device = rows.iter().filter(|(other, row)| {
        std::ptr::eq(*other, *member) && (&row.device_type, row.device) == (&peak.device_type, peak.device)
    });
    let holders = largest(on_device.map(|(_, row)| {
        let unnamed = if row.before_capture { "before the capture" } else { "outside ops" };
        (row.op_name.as_deref().unwrap_or(unnamed), row.live_bytes)
    }));
    Ok(listed(&holders, |size| Some(bytes(size))))
}

fn roofline(capture: &Capture) -> Answer {
    let rows = capture.rows::<OpShapeStatRow>()?;
    let modelled = rows.iter().filter_map(|(_, op)| Some((&*op.name, op.roofline_ns?, op.roofline_device_ns?)));
    let least = total(modelled.clone().map(|(_, least, _)| least));
    let efficiency = share(least, total(modelled.clone().map(|(.., taken)| taken)));
    let losses = largest(modelled.map(|(name, least, taken)| (name, taken.saturating_sub(least))));
    let worst = losses.first().map(|(name, _)| format!("; {name} loses most time")).unwrap_or_default();
    Ok(efficiency.map(|efficiency| format!("the modelled ops reach {} of it{worst}", percent(efficiency))))
}

fn fusion(capture: &Capture) -> Answer {
    let rows = capture.rows::<KernelSequenceRow>()?;
    Ok(rows.iter().map(|(_, run)| run).max_by_key(|run| run.total_ns).map(|run| {
        let (length, times) = (count(run.length, "kernel"), count(run.occurrences, "time"));
        format!("a run of {length}, {times}, {} in all, from {}", time(run.total_ns), run.op_name)
    }))
}

fn counters(capture: &Capture) -> Answer {
    let rows = capture.rows::<CounterRow>()?;
    let names: BTreeSet<_> = rows.iter().map(|(_, row)| &*row.counter).collect();
    let all = count(names.len(), "counter");
    Ok((!names.is_empty()).then(|| format!("{all}: {}", names.into_iter().collect::<Vec<_>>().join(", "))))
}
