//! Raises the findings about memory. They hold for a trace that was cut short too.

use std::cmp::Reverse;

use super::evidence::{Evidence, sum};
use super::row::FindingRow;
use super::wording::{device_name, percent, quoted};
use crate::trace::MemoryRecord;
use crate::units;

pub fn findings(evidence: &Evidence) -> impl Iterator<Item = FindingRow> {
    [out_of_memory, memory_headroom, memory_growth].into_iter().filter_map(|rule| rule(evidence))
}

fn memory_remedy(evidence: &Evidence) -> &'static str {
    match (evidence.trace.is_server(), evidence.trains()) {
        (true, _) => {
            "Batch fewer tokens, or give the KV cache less: `--gpu-memory-utilization` in vLLM, `--mem-fraction-static` \
             in SGLang."
        }
        (_, true) => "Lower the batch size, checkpoint activations, or shard the model.",
        _ => "Lower the batch size, or shard the model.",
    }
}

/// A sentence on what holds the most at a device's peak.
fn largest_holder(evidence: &Evidence, device_type: Option<&str>, device: Option<i64>) -> String {
    let mut rows =
        evidence.memory_peaks.iter().filter(|row| (row.device_type.as_deref(), row.device) == (device_type, device));
    let holder = rows.find_map(|row| Some((row.op_name.as_deref()?, row.live_bytes)));
    let among = if evidence.trace.header.is_snapshot { "At the peak" } else { "Of the ops" };
    let sentence = |(op, bytes)| format!(" {among}, {} holds the most: {}.", quoted(op), units::bytes(bytes));
    holder.map(sentence).unwrap_or_default()
}

fn out_of_memory(evidence: &Evidence) -> Option<FindingRow> {
    let trace = evidence.trace;
    trace.memory_sites.iter().find(|site| site.out_of_memory)?;
    let mut refused = trace.memory.iter().filter(|record| trace.memory_sites[record.site].out_of_memory);
    // A snapshot is dumped for the error that ended the job. Earlier ones were caught, as cuDNN's search does.
    let is_last = trace.header.is_snapshot;
    let request = if is_last { refused.next_back() } else { refused.next() }?;
    let device = trace.memory_sites[request.site].device;
    let frame = trace.details.allocators.get(&request.site).and_then(|allocator| allocator.frame);
    let (cause, remedy) = cause(evidence, request).unwrap_or((String::new(), memory_remedy(evidence)));
    let message = format!(
        "Memory ran out on {}{}{}{}{}.{cause}{} {remedy}",
        if device.device_type == Some("cpu") { "the CPU".to_owned() } else { device_name(device.index) },
        frame
            .or(request.op.map(|op| trace.op_name(op)))
            .map(|name| format!(" in {}", quoted(&trace.strings[name])))
            .unwrap_or_default(),
        request.bytes.get().map(|bytes| format!(", at a request for {}", units::bytes(bytes))).unwrap_or_default(),
        request
            .total_allocated
            .get()
            .map(|bytes| format!(", with {} allocated", units::bytes(bytes)))
            .unwrap_or_default(),
        Some(refused.count())
            .filter(|&more| more > 0)
            .map(|more| format!(
                "; {} requests failed{}",
                more + 1,
                if is_last { ", and this is the last" } else { "" }
            ))
            .unwrap_or_default(),
        largest_holder(evidence, device.device_type, device.index),
    );
    Some(FindingRow::warning("out_of_memory", None, message))
}

/// Sentences on what was free, where a snapshot says, and the remedy.
///
/// Before it refuses a request, the allocator gives back every segment that is wholly free. What it keeps is in pieces.
fn cause(evidence: &Evidence, refusal: &MemoryRecord) -> Option<(String, &'static str)> {
    let allocator = evidence.trace.details.allocators.get(&refusal.site)?;
    let (asked, free) = (refusal.bytes.get()?, allocator.device_free?);
    let Some((reserved, allocated)) = refusal.total_reserved.get().zip(refusal.total_allocated.get()) else {
        return Some((format!(" {} was free.", units::bytes(free)), memory_remedy(evidence)));
    };
    let pieces = reserved.saturating_sub(allocated);
    let (verdict, remedy) = match () {
        _ if room_needed(asked) <= free => (
            "The device had room, so fragmentation is not the cause",
            "Look for a limit from `set_per_process_memory_fraction`, or for another process on the device.",
        ),
        _ if asked > free.saturating_add(pieces) => {
            ("Together that is too little, so fragmentation is not the cause", memory_remedy(evidence))
        }
        // A job that fills the device fails at some small request, which the crumbs would have covered.
        _ if pieces <= reserved / 100 => {
            ("The device is full but for that, so fragmentation is not the cause", memory_remedy(evidence))
        }
        _ => (
            "Together that is enough, so fragmentation is the cause",
            match allocator.is_expandable {
                true => "Expandable segments are on already, so use less memory, or fewer streams and graph pools.",
                false => "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`.",
            },
        ),
    };
    Some((
        format!(" {} was free, and {} reserved but unused. {verdict}.", units::bytes(free), units::bytes(pieces)),
        remedy,
    ))
}

/// What must be free for a request: the segment that the allocator asks for, and a page that the driver keeps back.
fn room_needed(request: i64) -> i64 {
    const MIB: i64 = 1 << 20;
    const PAGE: i64 = 2 * MIB;
    let segment = match request {
        _ if request <= MIB => PAGE,
        _ if request < 10 * MIB => 20 * MIB,
        _ => request.saturating_add(PAGE - 1) / PAGE * PAGE,
    };
    segment.saturating_add(PAGE)
}

fn memory_headroom(evidence: &Evidence) -> Option<FindingRow> {
    let peaks =
        evidence.memory_peaks.iter().filter(|row| row.before_capture && row.device_type.as_deref() == Some("gpu"));
    let properties = evidence.trace.header.devices_by_id();
    let sized = peaks.filter_map(|row| Some((row, properties(row.device)?.memory_bytes?)));
    let tight = sized.filter(|&(row, total)| total > 0 && row.peak_bytes as f64 > 0.9 * total as f64);
    let (row, total) = tight.max_by_key(|(row, _)| row.peak_bytes)?;
    let message = format!(
        "Memory on {} peaks at {} of {} ({}), close to running out.{} {}",
        device_name(row.device),
        units::bytes(row.peak_bytes),
        units::bytes(total),
        percent(row.peak_bytes, total),
        largest_holder(evidence, Some("gpu"), row.device),
        memory_remedy(evidence),
    );
    Some(FindingRow::warning("memory_headroom", None, message))
}

fn memory_growth(evidence: &Evidence) -> Option<FindingRow> {
    let growing = || evidence.memory_peaks.iter().filter_map(|row| Some((row, row.growth_bytes.filter(|&it| it > 0)?)));
    let (most, growth) = growing().min_by_key(|&(_, growth)| Reverse(growth))?;
    let all = sum(growing().filter(|(row, _)| row.device == most.device).map(|(_, growth)| growth));
    let message = format!(
        "Memory on {} grows by {} in each iteration{}. Unless it is a cache that is meant to grow, look for tensors \
         that are kept: a list of losses or outputs needs `.detach()` or `.item()`.",
        device_name(most.device),
        units::bytes(all),
        most.op_name
            .as_ref()
            .map(|name| format!(", {} of it from {}", units::bytes(growth), quoted(name)))
            .unwrap_or_default(),
    );
    Some(FindingRow::warning("memory_growth", None, message))
}
