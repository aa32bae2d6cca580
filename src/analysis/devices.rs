//! Measures how busy each device is: over the complete steps, step by step, and in buckets of time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::compute_sums::ComputeSums;
use super::context::Context;
use crate::schema::{Text, table};
use crate::trace::{DeviceProperties, Intervals, Kernel, KernelKind, Nanos, Precision, Span, Trace, share};

table! {
    /// One row per device that did work. The window is the complete steps, with the gaps between neighbours.
    Summary "devices" DeviceRow {
        /// The device's number.
        device: Option<i64>,
        /// Its product name.
        name: Option<Text>,
        /// Its memory.
        memory_bytes: Option<i64>,
        /// Major and minor, as in `8.0`.
        compute_capability: Option<Text>,
        /// Its multiprocessors.
        sm_count: Option<i64>,
        /// Its kernels, without copies and memsets.
        kernel_count: i64,
        /// `busy_ns` over `window_ns`.
        utilization: Option<f64>,
        /// The running kernels' blocks per multiprocessor, capped at 1 and averaged over the window.
        sm_efficiency: Option<f64>,
        /// The kernels' estimated occupancy, weighted by their time in the window.
        occupancy_pct: Option<f64>,
        /// `tensor_core_ns` over `kernel_ns`. Null on a TPU.
        tensor_core_ratio: Option<f64>,
        /// The length of the window.
        window_ns: i64,
        /// The time in the window during which a kernel runs.
        busy_ns: i64,
        /// The summed durations of all its kernels.
        kernel_ns: i64,
        /// The part of `kernel_ns` in kernels that use Tensor Cores.
        tensor_core_ns: i64,
        /// The kernel time that `occupancy_pct` is the mean of.
        occupancy_weight_ns: i64,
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
        /// The part of `compute_kernel_ns` under ops that have a formula.
        formula_ns: Option<i64>,
        /// The time that the FLOPs of matmuls, convolutions and attention need at its peaks, over the complete steps.
        flops_utilization: Option<f64>,
        /// Its memory bandwidth. This and the other peaks are null where they are not known.
        peak_bytes_per_s: Option<f64>,
        /// Its dense peak for fp64.
        peak_fp64_flops_per_s: Option<f64>,
        /// Its dense peak for fp32.
        peak_fp32_flops_per_s: Option<f64>,
        /// Its dense peak for tf32.
        peak_tf32_flops_per_s: Option<f64>,
        /// Its dense peak for fp16.
        peak_fp16_flops_per_s: Option<f64>,
        /// Its dense peak for bf16.
        peak_bf16_flops_per_s: Option<f64>,
        /// Its dense peak for fp8.
        peak_fp8_flops_per_s: Option<f64>,
        /// Its dense peak for int8.
        peak_int8_flops_per_s: Option<f64>,
        /// Its dense peak for fp4.
        peak_fp4_flops_per_s: Option<f64>,
        /// `compute_busy_ns` over `window_ns`. Unlike `utilization`, waiting for other ranks does not raise it.
        compute_utilization: Option<f64>,
        /// The time in the window during which a kernel other than communication runs.
        compute_busy_ns: Option<i64>,
    }
}

table! {
    /// One row per step and device. Compute, the two exposed parts and idle add up to `duration_ns`.
    Summary "device_steps" DeviceStepRow {
        /// The step's number.
        step: i64,
        /// Whether the step is complete.
        complete: bool,
        /// The device's number.
        device: Option<i64>,
        /// The step's length.
        duration_ns: i64,
        /// A kernel other than communication runs.
        compute_ns: i64,
        /// A communication kernel runs, and no compute.
        exposed_communication_ns: i64,
        /// A copy or memset runs, and no kernel.
        exposed_copy_ns: i64,
        /// Nothing runs.
        idle_ns: i64,
        /// A communication kernel runs, hidden or not.
        communication_ns: i64,
    }
}

table! {
    /// One row per device and bucket of time. A bucket is the smallest power of ten microseconds that gives at most 100.
    Summary "gpu_buckets" BucketRow {
        /// The device's number.
        device: Option<i64>,
        /// The bucket's start.
        start_ns: i64,
        /// Its length. The last bucket takes the remainder too.
        duration_ns: i64,
        /// `busy_ns` over `duration_ns`.
        utilization: f64,
        /// The time during which a kernel runs.
        busy_ns: i64,
    }
}

/// The device work of each device, in order of start.
fn work_by_device(trace: &Trace) -> BTreeMap<Option<i64>, Vec<&Kernel>> {
    let mut devices: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in trace.kernels.chunk_by(|a, b| trace.device_of(a) == trace.device_of(b)) {
        devices.entry(trace.device_of(&run[0])).or_default().extend(run);
    }
    devices
}

pub fn rows(context @ &Context { trace, .. }: &Context) -> (Vec<DeviceRow>, Vec<DeviceStepRow>, Vec<BucketRow>) {
    let (mut device_rows, mut step_rows, mut bucket_rows) = (Vec::new(), Vec::new(), Vec::new());
    let (buckets, window, properties) = (buckets(trace), trace.window(), trace.header.devices_by_id());
    for (device, work) in work_by_device(trace) {
        let active = |wanted: fn(&Kernel) -> bool| -> Intervals {
            let spans = work.iter().filter(|kernel| wanted(kernel)).map(|kernel| kernel.span);
            spans.filter(|&span| trace.is_clocked(span)).collect()
        };
        let compute = active(|kernel| kernel.kind == KernelKind::Kernel && !kernel.is_communication);
        let communication = active(|kernel| kernel.is_communication);
        let busy = active(|kernel| kernel.kind == KernelKind::Kernel);
        let anything = active(|_| true);

        step_rows.extend(trace.steps.iter().map(|step| {
            let [compute_ns, busy_ns, any_ns] = [&compute, &busy, &anything].map(|set| set.time_within(step.span));
            DeviceStepRow {
                step: step.number,
                complete: step.complete,
                device,
                duration_ns: step.span.duration(),
                compute_ns,
                exposed_communication_ns: busy_ns - compute_ns,
                exposed_copy_ns: any_ns - busy_ns,
                idle_ns: step.span.duration() - any_ns,
                communication_ns: communication.time_within(step.span),
            }
        }));
        let arithmetic = DeviceRow { device, ..arithmetic_columns(context, properties(device), &work) };
        let kernels: Vec<_> = work.into_iter().filter(|kernel| kernel.kind == KernelKind::Kernel).collect();
        if !kernels.is_empty() {
            bucket_rows.extend(buckets.iter().map(|&bucket| {
                let (busy_ns, duration_ns) = (busy.time_within(bucket), bucket.duration());
                let utilization = share(busy_ns, duration_ns).unwrap_or(0.0);
                BucketRow { device, start_ns: bucket.start, duration_ns, utilization, busy_ns }
            }));
        }
        device_rows.push(device_row(trace, properties(device), &kernels, [&window, &busy, &compute], arithmetic));
    }
    (device_rows, step_rows, bucket_rows)
}

fn device_row(
    trace: &Trace,
    properties: Option<&DeviceProperties>,
    kernels: &[&Kernel],
    [window, busy, compute]: [&Intervals; 3],
    rest: DeviceRow,
) -> DeviceRow {
    let properties = properties.cloned().unwrap_or_default();
    let (mut kernel_ns, mut tensor_core_ns) = (0, 0);
    let mut occupancy = WeightedMean::default();
    for kernel in kernels {
        kernel_ns += kernel.span.duration();
        if kernel.uses_tensor_cores == Some(true) {
            tensor_core_ns += kernel.span.duration();
        }
        occupancy.add(trace.kernel_sites[kernel.site].occupancy_pct.get(), window.time_within(kernel.span));
    }
    let loads = kernels.iter().filter(|kernel| window.time_within(kernel.span) > 0);
    let loads = loads.filter_map(|kernel| Some((kernel.span, trace.kernel_sites[kernel.site].blocks_per_sm.get()?)));
    let mut filled = None;
    for_each_sm_load(loads, |span, load| *filled.get_or_insert(0.0) += load * window.time_within(span) as f64);

    let [busy_ns, compute_busy_ns] = [busy, compute].map(|active| active.time_shared_with(window));
    // Kernels without any time say nothing about how busy the device was.
    let is_timed = kernels.is_empty() || kernels.iter().any(|kernel| trace.is_clocked(kernel.span));
    let window_ns = if is_timed { window.total() } else { 0 };
    DeviceRow {
        name: properties.name.map(Text::from),
        memory_bytes: properties.memory_bytes,
        compute_capability: properties.compute_capability.map(|(major, minor)| format!("{major}.{minor}").into()),
        sm_count: properties.sm_count,
        kernel_count: kernels.len() as i64,
        utilization: share(busy_ns, window_ns),
        sm_efficiency: filled.map(|filled| filled / window_ns as f64),
        occupancy_pct: occupancy.get(),
        tensor_core_ratio: share(tensor_core_ns, kernel_ns).filter(|_| !properties.has_other_matrix_units),
        window_ns,
        busy_ns,
        kernel_ns,
        tensor_core_ns,
        occupancy_weight_ns: occupancy.weight,
        compute_utilization: share(compute_busy_ns, window_ns),
        compute_busy_ns: Some(compute_busy_ns),
        ..rest
    }
}

/// The columns on Tensor Cores in compute, on FLOPs and on peaks.
fn arithmetic_columns(
    &Context { trace, rules, roofline, .. }: &Context,
    properties: Option<&DeviceProperties>,
    work: &[&Kernel],
) -> DeviceRow {
    let sums = ComputeSums::of(trace, roofline, work);
    let has_other_units = properties.is_some_and(|device| device.has_other_matrix_units);
    let of_compute = |time| share(time, sums.kernel_ns).filter(|_| !has_other_units);
    let peaks = rules.device_peaks(properties.and_then(|device| device.name.as_deref()).unwrap_or_default());
    let peak = |precision| Some((peaks?.flops_per_ns(precision)? * 1e9).round());
    DeviceRow {
        compute_kernel_ns: Some(sums.kernel_ns),
        compute_tensor_core_ns: Some(sums.tensor_core_ns),
        tensor_core_unknown_ns: Some(sums.unknown_ns),
        compute_tensor_core_ratio: of_compute(sums.tensor_core_ns),
        tensor_core_unknown_ratio: of_compute(sums.unknown_ns),
        formula_ns: Some(sums.formula_ns),
        flops_utilization: sums.flops_utilization(trace, roofline),
        peak_bytes_per_s: peaks.map(|peaks| peaks.bytes_per_ns * 1e9),
        peak_fp64_flops_per_s: peak(Precision::Fp64),
        peak_fp32_flops_per_s: peak(Precision::Fp32),
        peak_tf32_flops_per_s: peak(Precision::Tf32),
        peak_fp16_flops_per_s: peak(Precision::Fp16),
        peak_bf16_flops_per_s: peak(Precision::Bf16),
        peak_fp8_flops_per_s: peak(Precision::Fp8),
        peak_int8_flops_per_s: peak(Precision::Int8),
        peak_fp4_flops_per_s: peak(Precision::Fp4),
        ..DeviceRow::default()
    }
}

/// A mean of the known values, weighted by time.
#[derive(Clone, Copy, Default)]
pub struct WeightedMean {
    sum: f64,
    pub weight: Nanos,
}

impl WeightedMean {
    pub fn add(&mut self, value: Option<f64>, weight: Nanos) {
        if let Some(value) = value {
            self.sum += value * weight as f64;
            self.weight += weight;
        }
    }

    pub fn get(self) -> Option<f64> {
        (self.weight > 0).then(|| self.sum / self.weight as f64)
    }
}

/// Visits each stretch of time in which the same kernels run, with the sum of their positive blocks per
/// multiprocessor, capped at 1. `kernels` come in order of start.
pub fn for_each_sm_load(kernels: impl IntoIterator<Item = (Span, f64)>, mut visit: impl FnMut(Span, f64)) {
    // Loads are summed as integers, so that a kernel that ends takes away exactly what it added.
    const FULL: f64 = 1e12;
    let mut running: BinaryHeap<Reverse<(Nanos, i128)>> = BinaryHeap::new();
    let (mut now, mut load) = (Nanos::MIN, 0);
    let counted = kernels.into_iter().filter(|(span, blocks)| *blocks > 0.0 && span.duration() > 0);
    for (span, blocks) in counted.chain([(Span::at(Nanos::MAX, 0), 0.0)]) {
        while let Some(&Reverse((end, ending))) = running.peek() {
            let until = end.min(span.start);
            if until > now {
                visit(Span::new(now, until), (load as f64 / FULL).min(1.0));
                now = until;
            }
            if end > span.start {
                break;
            }
            running.pop();
            load -= ending;
        }
        let added = i128::from((blocks.min(1.0) * FULL).round() as i64);
        running.push(Reverse((span.end, added)));
        (now, load) = (span.start, load + added);
    }
}

fn buckets(trace: &Trace) -> Vec<Span> {
    const MOST: Nanos = 100;
    if trace.kernels.is_empty() {
        return Vec::new();
    }
    let all_work = || {
        let spans = (trace.ops.iter().map(|op| op.span))
            .chain(trace.calls.iter().map(|call| call.span))
            .chain(trace.kernels.iter().map(|kernel| kernel.span));
        Span::around(spans.filter(|&span| trace.is_clocked(span)))
    };
    let Some(covered) = trace.profiler_span.or_else(all_work).filter(|span| span.duration() > 0) else {
        return Vec::new();
    };
    let mut length = 1000;
    while covered.duration() / length > MOST {
        length *= 10;
    }
    let count = (covered.duration() / length).max(1);
    let edge = |index| if index == count { covered.end } else { covered.start + index * length };
    (0..count).map(|index| Span::new(edge(index), edge(index + 1))).collect()
}
