//! Declares the tables that say which inputs a lake holds.

use crate::analysis::devices::DeviceRow;
use crate::schema::{Text, Timestamp, table};
use crate::trace::{Id, Trace, mean, median, share};

table! {
    /// One row per input, failed ones too.
    Summary "traces" TraceRow {
        /// The id of the first trace, by rank and then worker, among those of the run that overlap in time.
        capture_id: Option<Text>,
        /// The worker, from the file's name.
        worker: Text,
        /// `1`, `2`, ... among the worker's traces, or `default`. It serves the routes only, and can be renumbered.
        span: Option<Text>,
        /// The input's path or URL.
        source: Text,
        /// An XXH3 of the uncompressed bytes.
        content_hash: Option<Text>,
        /// The input's format, such as `kineto`.
        format: Option<Text>,
        /// `ok`, `repaired`, `partial` or `failed`.
        status: Text,
        /// Why it failed.
        error: Option<Text>,
        /// When it was converted.
        converted_at: Timestamp,
        /// The time that was added to each event's own.
        base_time_ns: Option<i64>,
        /// From the earliest span or memory record to the end of the latest.
        duration_ns: Option<i64>,
        /// The machine, where the trace or its file's name says.
        host: Option<Text>,
        /// The number of ranks in the job.
        world_size: Option<i64>,
        /// The backend of `torch.distributed`.
        backend: Option<Text>,
        /// The name of the first device that did work.
        device_name: Option<Text>,
        /// The number of events in the input.
        event_count: Option<i64>,
        /// The input's size as stored.
        source_bytes: Option<i64>,
        /// The number of complete steps.
        complete_steps: Option<i64>,
        /// `step_sum_ns` over `complete_steps`.
        mean_step_ns: Option<i64>,
        /// `busy_ns` over `window_ns`.
        utilization: Option<f64>,
        /// `tensor_core_ns` over `kernel_ns`.
        tensor_core_ratio: Option<f64>,
        /// The most that was allocated on one device; on the CPU if no other device has records.
        peak_memory_bytes: Option<i64>,
        /// The release that last converted or reanalysed it.
        converter_version: Text,
        /// The trace's header, as a JSON object.
        metadata: Option<Text>,
        /// The start of the earliest span or memory record.
        start_ns: Option<i64>,
        /// The summed durations of the complete steps.
        step_sum_ns: Option<i64>,
        /// `devices.busy_ns`, summed over the devices that ran kernels.
        busy_ns: Option<i64>,
        /// `devices.window_ns`, summed over the devices that ran kernels.
        window_ns: Option<i64>,
        /// The summed durations of all kernels.
        kernel_ns: Option<i64>,
        /// The part of `kernel_ns` on Tensor Cores.
        tensor_core_ns: Option<i64>,
        /// False after `--tables summary` or `remove --events-only`.
        has_event_tables: Option<bool>,
        /// The part of `kernel_ns` that is not communication.
        compute_kernel_ns: Option<i64>,
        /// The part of `compute_kernel_ns` on Tensor Cores.
        compute_tensor_core_ns: Option<i64>,
        /// The part of `compute_kernel_ns` whose use of Tensor Cores is unknown.
        tensor_core_unknown_ns: Option<i64>,
        /// `compute_tensor_core_ns` over `compute_kernel_ns`. Null on a TPU.
        compute_tensor_core_ratio: Option<f64>,
        /// `tensor_core_unknown_ns` over `compute_kernel_ns`. Null on a TPU.
        tensor_core_unknown_ratio: Option<f64>,
        /// The time that the FLOPs of matmuls, convolutions and attention need at the devices' peaks, over the complete
        /// steps. It lacks the FLOPs of ops without a formula: see `formula_ratio`.
        flops_utilization: Option<f64>,
        /// The share of `compute_kernel_ns` under ops that have a formula.
        formula_ratio: Option<f64>,
        /// Whether `peak_memory_bytes` is the CPU's.
        peak_memory_on_cpu: Option<bool>,
        /// `compute_busy_ns` over `window_ns`. Unlike `utilization`, waiting for other ranks does not raise it.
        compute_utilization: Option<f64>,
        /// `devices.compute_busy_ns`, summed over the devices that ran kernels.
        compute_busy_ns: Option<i64>,
        /// The median duration of the complete steps; of an even number, the mean of the two in the middle.
        median_step_ns: Option<i64>,
        /// The graphs that it records.
        recorded_graphs: Option<i64>,
        /// The calls that replay a graph.
        graph_replays: Option<i64>,
        /// Whether it shows only how graphs are recorded. Such a trace is no capture of its job, and has no findings.
        is_recording: Option<bool>,
    }
}

table! {
    /// One row per label of a trace, from `--label` and `--path-labels`.
    Summary "labels" LabelRow {
        /// The label's name.
        key: Text,
        /// Its value.
        value: Text,
    }
}

impl TraceRow {
    pub fn is_snapshot(&self) -> bool {
        self.format.as_deref() == Some(crate::formats::SNAPSHOT)
    }
}

/// The columns that follow from a trace's content. Those that follow from its name and place are left to the caller.
pub fn content_row(trace: &Trace, devices: &[DeviceRow]) -> TraceRow {
    let header = &trace.header;
    let text = |text: &Option<String>| text.as_deref().map(Text::from);
    let sum = |figure: fn(&DeviceRow) -> i64| {
        devices.iter().filter(|device| device.kernel_count > 0).map(figure).reduce(i64::saturating_add)
    };
    let ratio = |part: Option<i64>, whole: Option<i64>| share(part?, whole?);
    let (busy_ns, window_ns) = (sum(|device| device.busy_ns), sum(|device| device.window_ns));
    let (kernel_ns, tensor_core_ns) = (sum(|device| device.kernel_ns), sum(|device| device.tensor_core_ns));
    let compute_kernel_ns = sum(|device| device.compute_kernel_ns.unwrap_or(0));
    let compute_tensor_core_ns = sum(|device| device.compute_tensor_core_ns.unwrap_or(0));
    let tensor_core_unknown_ns = sum(|device| device.tensor_core_unknown_ns.unwrap_or(0));
    let tells_tensor_cores = devices.iter().any(|device| device.tensor_core_ratio.is_some());
    let computing = devices.iter().filter(|device| device.compute_kernel_ns > Some(0)).count();
    let flops_utilizations = devices.iter().filter_map(|device| device.flops_utilization);
    let compute_busy_ns = sum(|device| device.compute_busy_ns.unwrap_or(0));
    let complete_steps = trace.complete_steps().count() as i64;
    let step_sum_ns = trace.complete_steps().map(|step| step.span.duration()).reduce(i64::saturating_add);
    let peak = peak_memory(trace);
    TraceRow {
        format: Some(header.format.into()),
        status: trace.problems.status().as_str().into(),
        base_time_ns: header.base_time,
        duration_ns: trace.span.map(|span| span.duration()),
        host: text(&header.host),
        world_size: header.world_size,
        backend: text(&header.backend),
        device_name: devices.iter().find_map(|device| device.name.clone()),
        event_count: Some(trace.event_count as i64),
        complete_steps: Some(complete_steps),
        mean_step_ns: step_sum_ns.and_then(|sum| mean(sum, complete_steps)),
        utilization: ratio(busy_ns, window_ns),
        tensor_core_ratio: ratio(tensor_core_ns, kernel_ns).filter(|_| tells_tensor_cores),
        peak_memory_bytes: peak.map(|(_, bytes)| bytes),
        peak_memory_on_cpu: peak.map(|(on_device, _)| !on_device),
        converter_version: env!("CARGO_PKG_VERSION").into(),
        metadata: text(&header.metadata),
        start_ns: trace.span.map(|span| span.start),
        step_sum_ns,
        busy_ns,
        window_ns,
        kernel_ns,
        tensor_core_ns,
        compute_kernel_ns,
        compute_tensor_core_ns,
        tensor_core_unknown_ns,
        compute_tensor_core_ratio: ratio(compute_tensor_core_ns, compute_kernel_ns).filter(|_| tells_tensor_cores),
        tensor_core_unknown_ratio: ratio(tensor_core_unknown_ns, compute_kernel_ns).filter(|_| tells_tensor_cores),
        flops_utilization: flops_utilizations.reduce(|a, b| a + b).map(|sum| sum / computing as f64),
        formula_ratio: ratio(sum(|device| device.formula_ns.unwrap_or(0)), compute_kernel_ns),
        compute_utilization: ratio(compute_busy_ns, window_ns),
        compute_busy_ns,
        median_step_ns: median(trace.complete_steps().map(|step| step.span.duration())),
        recorded_graphs: Some(trace.distortions.graph_recordings.len() as i64),
        graph_replays: Some(trace.graph_replays() as i64),
        is_recording: Some(trace.is_recording()),
        ..Default::default()
    }
}

/// Whether the peak is on a device other than the CPU, and its bytes.
fn peak_memory(trace: &Trace) -> Option<(bool, i64)> {
    let on_device: Vec<bool> = trace.memory_sites.iter().map(|site| site.device.device_type != Some("cpu")).collect();
    let totals =
        trace.memory.iter().filter_map(|record| Some((on_device[record.site.index()], record.total_allocated.get()?)));
    totals.max()
}
