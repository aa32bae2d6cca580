//! Raises the findings about what the device spends its busy time on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::evidence::{Evidence, MeanStep, sum};
use super::row::FindingRow;
use super::wording::{percent, quoted};
use crate::analysis::kernel_sequences::KernelSequenceRow;
use crate::analysis::op_stats::OpShapeStatRow;
use crate::trace::distortions::WHOLE_GRAPH;
use crate::trace::{KernelKind, Nanos, OpRole, mean};
use crate::units::{self, time};

pub fn findings(evidence: &Evidence, step: MeanStep) -> Vec<FindingRow> {
    let rules = [communication, exposed_copies, tensor_cores, roofline, fusion, dominant_kernel];
    rules.into_iter().filter_map(|rule| rule(evidence, step)).collect()
}

fn communication(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    // As in the SQL view `newest_steps`: in a trace without kernels, the ops on the host hide it.
    let exposed = evidence.per_step(|step| step.communication_ns.min(step.total_communication_ns - step.overlap_ns))?;
    let exposed = step.exceeded(exposed, 0.1)?;
    // One that no op names goes by its kernel, whose full name has types or, on Ascend, a serial number.
    let short_names: BTreeMap<&str, &str> = evidence.kernels.iter().map(|row| (&*row.name, &*row.short_name)).collect();
    let mut by_name: BTreeMap<_, Nanos> = BTreeMap::new();
    for row in evidence.collectives {
        let name = short_names.get(&*row.name).copied().unwrap_or(&row.name);
        let time = by_name.entry((name, row.kind.as_deref())).or_default();
        *time = time.saturating_add(row.duration_ns);
    }
    let ((longest, kind), _) = by_name.into_iter().max_by_key(|&(_, time)| time)?;
    let remedy = match kind {
        Some("all_to_all") => "Overlap it with the compute of another microbatch, or send a narrower type.",
        Some("send_recv") => "Post it earlier and wait for it later, or even out the stages of a pipeline.",
        _ if evidence.trace.is_server() => "Split the model over fewer devices, or keep them within a node.",
        Some("all_gather") => "Prefetch what it gathers, or shard over fewer ranks.",
        Some("all_reduce" | "reduce_scatter" | "reduce") if evidence.trains() => {
            "Accumulate gradients, compress them, or raise the batch size."
        }
        _ => "Call it less often, or overlap it with compute.",
    };
    let message = format!(
        "Communication that no kernel hides takes {}, with {} the longest. {remedy}",
        step.part(exposed),
        quoted(longest)
    );
    Some(FindingRow::warning("communication", Some(exposed), message))
}

fn exposed_copies(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let exposed = step.exceeded(evidence.per_step(|step| step.memcpy_ns)?, 0.05)?;
    let longest = evidence.kernels.iter().find(|row| &*row.kind == "memcpy")?;
    let trace = evidence.trace;
    // Some profilers give all copies one name.
    let name = trace.strings.find(&longest.name)?;
    let named = trace.kernels.iter().filter(|it| it.kind == KernelKind::Memcpy && trace.kernel_name(it) == name);
    let pageable = named.filter(|it| trace.details.copies.get(&it.site).is_some_and(|copy| copy.is_pageable));
    let remedy = if sum(pageable.map(|copy| copy.span.duration())) > longest.total_ns / 2 {
        "Pin the host's memory (`pin_memory=True`) and copy with `non_blocking=True`."
    } else {
        "Copy less, or copy on a stream of its own while kernels run."
    };
    let bytes = sum(evidence.launches.iter().map(|row| row.copy_bytes));
    let amount = if bytes > 0 {
        format!(" All copies move {} a step.", units::bytes(evidence.spread(bytes)))
    } else {
        String::new()
    };
    let message = format!(
        "Copies that no kernel hides take {}, with {} the longest.{amount} {remedy}",
        step.part(exposed),
        quoted(&longest.name)
    );
    Some(FindingRow::warning("exposed_copies", Some(exposed), message))
}

fn tensor_cores(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let properties = evidence.trace.header.devices_by_id();
    // NVIDIA's have them from 7.0 on. AMD's Instinct devices say 9.
    let has_them = |device| properties(device)?.compute_capability.filter(|&(major, _)| major >= 7);
    let (major, _) = evidence.devices.iter().filter(|row| row.kernel_count > 0).find_map(|row| has_them(row.device))?;
    if evidence.kernels.iter().any(|row| row.uses_tensor_cores == Some(true)) {
        return None;
    }
    let eligible = evidence.kernels_by_op.iter().filter(|row| row.op_tensor_core_eligible == Some(true));
    let missing = || eligible.clone().filter(|row| &*row.kind == "kernel" && row.uses_tensor_cores == Some(false));
    let mut by_op: BTreeMap<&str, Nanos> = BTreeMap::new();
    for row in missing() {
        *by_op.entry(row.op_name.as_deref().unwrap_or_default()).or_default() += row.total_ns;
    }
    // Kernels that no rule knows may be using them.
    let unknown = sum(evidence.devices.iter().filter_map(|row| row.tensor_core_unknown_ns));
    let missed = sum(by_op.values().copied());
    let (longest, _) =
        by_op.into_iter().max_by_key(|&(_, time)| time).filter(|_| unknown.saturating_mul(100) < missed)?;
    let taken = sum(missing().filter_map(|row| row.per_step_ns)).min(step.0);
    let message = format!(
        "No kernel {} the Tensor Cores, though eligible ops take {}, with {} the longest. Use mixed precision{}{}, \
         and keep matrix sizes at multiples of 8.",
        if unknown > 0 { "is known to use" } else { "uses" },
        step.part(taken),
        quoted(longest),
        evidence.by_framework(" (`torch.autocast`)", ""),
        if major >= 8 { " or allow TF32" } else { "" }
    );
    // The ops get faster, not free.
    Some(FindingRow::warning("tensor_cores", Some(taken / 2), message))
}

fn times(row: &OpShapeStatRow) -> Option<(Nanos, Nanos)> {
    row.roofline_ns.zip(row.roofline_device_ns)
}

/// The ops far from their roofline, each with the least time and the time taken. The largest loss comes first.
pub fn slow_shapes<'a>(evidence: &Evidence<'a>) -> Vec<(&'a OpShapeStatRow, (Nanos, Nanos))> {
    // No kernel is much shorter than this, however little it does.
    const SHORTEST_FAIR: Nanos = 20_000;
    let mut slow: Vec<_> = evidence.shapes.iter().filter_map(|row| Some((row, times(row)?))).collect();
    slow.retain(|(row, (least, taken))| *least < taken / 3 && taken / row.calls >= SHORTEST_FAIR);
    slow.sort_by_key(|(_, (least, taken))| Reverse(taken - least));
    slow
}

fn roofline(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let slow = slow_shapes(evidence);
    let stake = step.exceeded(evidence.spread(sum(slow.iter().map(|(_, (least, taken))| taken - least))), 0.05)?;
    let &(worst, (least, taken)) = slow.first()?;
    let remedy = match worst.bound_by.as_deref() {
        _ if evidence.rules.op_role(&worst.name) == OpRole::Attention => {
            "Try another attention backend (`torch.nn.attention.sdpa_kernel`)."
        }
        Some("compute") => {
            "Try sizes at multiples of 64, a larger batch, or autotuning (`torch.backends.cudnn.benchmark`)."
        }
        // Only ops that are fused already have bytes without FLOPs.
        _ if worst.flops.is_none() => "It is one fused kernel already: try contiguous inputs, or larger tensors.",
        _ if evidence.is_compiled() => "Try contiguous or channels-last inputs.",
        _ => "Try contiguous or channels-last inputs, or fuse it with `torch.compile`.",
    };
    let message = format!(
        "Ops that reach under a third of their roofline lose {} to it. The worst is {} on {}, which takes {} a call \
         where {} would allow {}. {remedy}",
        step.part(stake),
        quoted(&worst.name),
        quoted(worst.input_shapes.as_deref()?),
        time(taken / worst.calls),
        worst.bound_by.as_deref()?,
        time(least / worst.calls),
    );
    // The first row of the query `roofline` can be an op that is long and not far from its roofline.
    let losses = evidence.shapes.iter().filter_map(|row| Some((row, times(row)?)));
    let largest = losses.min_by_key(|(row, (least, taken))| (least - taken, &row.name, &row.input_shapes));
    let other = largest.filter(|(row, _)| row.name != worst.name).map(|(row, (least, taken))| {
        format!(" Of all ops, {} loses most time, at {} of its roofline.", quoted(&row.name), percent(least, taken))
    });
    Some(FindingRow::info("roofline", Some(stake), message + &other.unwrap_or_default()))
}

/// The run of small kernels with the most time at stake, and that time.
pub fn small_run<'a>(evidence: &Evidence<'a>) -> Option<(Nanos, &'a KernelSequenceRow)> {
    // Matmuls and long kernels do real work, which fusing does not remove.
    const LONGEST_SMALL: Nanos = 20_000;
    let is_small = |row: &&KernelSequenceRow| {
        let in_matmuls = row.tensor_core_ns.saturating_add(row.tensor_core_unknown_ns.unwrap_or(0));
        row.total_ns / (row.length * row.occurrences) < LONGEST_SMALL && in_matmuls <= row.total_ns / 4
    };
    let small = evidence.sequences.iter().filter(|row| row.length >= 3).filter(is_small);
    let stakes = small.filter_map(|row| Some((row.per_step_ns? - row.per_step_ns? / row.length, row)));
    stakes.max_by_key(|&(stake, _)| stake)
}

fn fusion(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let (stake, row) = small_run(evidence)?;
    let stake = step.exceeded(stake, 0.02)?;
    let message = format!(
        "{} launches the same {} small kernels {} times. All but one of them take {}. Try {}a fused form of the op.",
        quoted(&row.op_name),
        row.length,
        row.occurrences,
        step.part(stake),
        if evidence.is_compiled() { "" } else { evidence.by_framework("`torch.compile`, or ", "XLA, or ") }
    );
    Some(FindingRow::info("fusion", Some(stake), message))
}

/// The compute kernel with the most time on the critical path of the complete steps, and that time.
pub fn longest_on_path<'a>(evidence: &Evidence<'a>) -> Option<(&'a str, Nanos)> {
    let mut by_name: BTreeMap<&str, Nanos> = BTreeMap::new();
    for row in evidence.critical_path.iter().filter(|row| row.complete && &*row.resource == "compute") {
        if let Some(time) = row.name.as_deref().map(|name| by_name.entry(name).or_default()) {
            *time = time.saturating_add(row.duration_ns);
        }
    }
    by_name.into_iter().max_by_key(|&(_, time)| time)
}

/// How much faster the kernel can get is unknown, so it has no stake.
fn dominant_kernel(evidence: &Evidence, step: MeanStep) -> Option<FindingRow> {
    let (name, total) = longest_on_path(evidence).filter(|(name, _)| !name.starts_with(WHOLE_GRAPH))?;
    let on_path = step.exceeded(mean(total, evidence.trace.complete_steps().count() as i64)?, 0.25)?;
    let message = format!(
        "The kernel {} makes up {} of the critical path, {} a step. Tune it first.",
        quoted(name),
        percent(on_path, step.0),
        time(on_path)
    );
    Some(FindingRow::info("dominant_kernel", None, message))
}
