//! Declares the event tables: one row per event, with the joins already made. Released columns are fixed.

use super::packed::{EventTable, event_table};
use crate::schema::Text;
use crate::trace::{Id, KernelId, OpId, StepId, Trace};

pub(super) const EVENT_TABLES: [&EventTable; 6] = [&OPS, &RUNTIMES, &KERNELS, &MEMORY, &PYTHON_CALLS, &EVENTS];

#[inline(always)]
fn id(id: Option<impl Id>) -> Option<i64> {
    id.map(|id| id.index() as i64)
}

#[inline(always)]
fn step_number(trace: &Trace, step: Option<StepId>) -> Option<i64> {
    step.map(|step| trace.steps[step].number)
}

event_table! {
    /// One row per span on the host. Within a thread, rows are in order of start, so a parent precedes its children.
    OPS "ops" OpRow |source, trace, index, op in ops| {
        /// The op's number within the trace.
        op_id: i64 = index as i64,
        /// The innermost op on its thread that it starts in and does not outlast.
        parent_id: Option<i64> = id(op.parent),
        /// The number of its ancestors.
        depth: i64 = i64::from(op.depth),
        /// The process.
        pid: Option<Text> = trace.threads[op.thread].pid,
        /// The thread.
        tid: Option<Text> = trace.threads[op.thread].tid,
        /// The category in the input.
        category: Option<Text> = trace.op_sites[op.site].label.category,
        /// `operator`, `annotation`, `optimizer`, `dataloader`, `module` or `step`.
        kind: Text = source.interned.op_kinds[op.kind as usize],
        /// The op's name.
        name: Text = trace.op_sites[op.site].label.name,
        /// The step whose host span holds its start.
        step: Option<i64> = step_number(trace, op.step),
        /// Its start, with the trace's base time added.
        start_ns: i64 = op.span.start,
        /// Its time on the host, as recorded.
        duration_ns: i64 = trace.distortions.recorded_op(op).unwrap_or(op.span.duration()),
        /// Its duration without child ops and its own runtime calls.
        self_host_ns: i64 = op.self_host,
        /// The device work that it and its descendants launched.
        device_ns: i64 = trace.device_time(op).total,
        /// The device work that it launched itself.
        self_device_ns: i64 = trace.device_time(op).own,
        /// The part of `device_ns` on Tensor Cores.
        tensor_core_ns: i64 = trace.device_time(op).tensor_core,
        /// The part of `self_device_ns` on Tensor Cores.
        self_tensor_core_ns: i64 = trace.device_time(op).own_tensor_core,
        /// Whether it could use Tensor Cores.
        tensor_core_eligible: bool = op.tensor_core_eligible,
        /// The shapes of its inputs, as JSON. Needs `record_shapes=True`.
        input_shapes: Option<Text> = trace.op_sites[op.site].input_shapes,
        /// The types of its inputs, as JSON.
        input_types: Option<Text> = trace.op_sites[op.site].input_types,
        /// The strides of its inputs, as JSON.
        input_strides: Option<Text> = trace.op_sites[op.site].input_strides,
        /// The values of its inputs that are not tensors, as JSON.
        concrete_inputs: Option<Text> = trace.op_sites[op.site].concrete_inputs,
        /// Its floating-point operations, counted on one op of a nest only.
        flops: Option<i64> = source.roofline.op_flops(trace, OpId::new(index)),
        /// The Python frames around it, innermost first, joined by `;`. Needs `with_stack=True`.
        call_stack: Option<Text> = op.call_stack,
        /// The innermost module around it. A backward op has its forward op's.
        module: Option<Text> = op.module,
        /// The profiler's `External id`.
        external_id: Option<i64> = op.external_id,
        /// Autograd's `Sequence number`.
        sequence_number: Option<i64> = op.sequence_number,
        /// Autograd's `Fwd thread id`.
        forward_thread_id: Option<i64> = trace.op_sites[op.site].forward_thread_id,
        /// The forward op of a backward op.
        forward_op_id: Option<i64> = id(op.forward),
        /// Whether it ran asynchronously, where the input says.
        is_async: Option<bool> = trace.op_sites[op.site].is_async,
        /// The backend that ran it, where the input says.
        backend: Option<Text> = trace.op_sites[op.site].backend,
        /// The arguments that have no column, as a JSON object.
        args: Option<Text> = trace.op_sites[op.site].label.args,
        /// The profiler's `Python module id`.
        module_id: Option<i64> = trace.op_sites[op.site].module_id,
        /// The profiler's `Ev Idx`.
        event_index: Option<i64> = op.event_index,
        /// The event's other keys, as a JSON object.
        extra: Option<Text> = trace.op_sites[op.site].label.extra,
    }
}

event_table! {
    /// One row per runtime or driver call.
    RUNTIMES "runtimes" RuntimeRow |source, trace, index, call in calls| {
        /// The call's number within the trace.
        runtime_id: i64 = index as i64,
        /// The op that made the call.
        op_id: Option<i64> = id(call.op),
        /// The process.
        pid: Option<Text> = trace.threads[call.thread].pid,
        /// The thread.
        tid: Option<Text> = trace.threads[call.thread].tid,
        /// The category in the input.
        category: Option<Text> = trace.call_sites[call.site].label.category,
        /// The function called.
        name: Text = trace.call_name(call),
        /// The step whose host span holds its start.
        step: Option<i64> = step_number(trace, call.step),
        /// Its start, with the trace's base time added.
        start_ns: i64 = call.span.start,
        /// Its time on the host.
        duration_ns: i64 = call.span.duration(),
        /// The number that its device work shares.
        correlation: Option<i64> = call.correlation,
        /// The profiler's `External id`.
        external_id: Option<i64> = call.external_id,
        /// The arguments that have no column, as a JSON object.
        args: Option<Text> = trace.call_sites[call.site].label.args,
        /// CUPTI's number for the function.
        cbid: Option<i64> = trace.call_sites[call.site].callback_id,
        /// The argument `external ts` of traces from 2021, as it stands there.
        external_ts: Option<i64> = call.external_time,
        /// The event's other keys, as a JSON object.
        extra: Option<Text> = trace.call_sites[call.site].label.extra,
    }
}

event_table! {
    /// One row per kernel, copy or memset, in order of start.
    KERNELS "kernels" KernelRow |source, trace, index, kernel in kernels| {
        /// The kernel's number within the trace.
        kernel_id: i64 = index as i64,
        /// The call that launched it.
        runtime_id: Option<i64> = id(kernel.call),
        /// The op that launched it.
        op_id: Option<i64> = id(kernel.op),
        /// That op's name.
        op_name: Option<Text> = kernel.op.map(|op| trace.op_name(op)),
        /// That op's module.
        module: Option<Text> = kernel.op.and_then(|op| trace.ops[op].module),
        /// The process in the input.
        pid: Option<Text> = trace.threads[kernel.thread].pid,
        /// The thread in the input.
        tid: Option<Text> = trace.threads[kernel.thread].tid,
        /// The device's number.
        device: Option<i64> = trace.kernel_sites[kernel.site].device,
        /// The stream or queue.
        stream: Option<i64> = trace.kernel_sites[kernel.site].stream,
        /// The category in the input.
        category: Option<Text> = trace.kernel_sites[kernel.site].label.category,
        /// `kernel`, `memcpy` or `memset`.
        kind: Text = source.interned.kernel_kinds[kernel.kind as usize],
        /// The full name.
        name: Text = trace.kernel_name(kernel),
        /// The demangled name without wrappers, return type, template arguments and parameters.
        short_name: Text = trace.short_name(kernel),
        /// The step of its call.
        step: Option<i64> = step_number(trace, kernel.step),
        /// Its start, with the trace's base time added.
        start_ns: i64 = kernel.span.start,
        /// Its time on the device, as recorded.
        duration_ns: i64 = trace.distortions.recorded_kernel(KernelId::new(index)).unwrap_or(kernel.span.duration()),
        /// Its start minus its call's end. Negative if it began before the call returned.
        launch_delay_ns: Option<i64> = trace.launch_delay(kernel),
        /// Whether its call replayed a graph.
        from_graph: Option<bool> = kernel.from_graph,
        /// Whether it is a collective or another transfer between ranks.
        is_communication: bool = kernel.is_communication,
        /// Null for a matmul, convolution or attention kernel that no rule knows.
        uses_tensor_cores: Option<bool> = kernel.uses_tensor_cores,
        /// The grid's width.
        grid_x: Option<i64> = trace.kernel_sites[kernel.site].shape.grid[0],
        /// The grid's height.
        grid_y: Option<i64> = trace.kernel_sites[kernel.site].shape.grid[1],
        /// The grid's depth.
        grid_z: Option<i64> = trace.kernel_sites[kernel.site].shape.grid[2],
        /// A block's width.
        block_x: Option<i64> = trace.kernel_sites[kernel.site].shape.block[0],
        /// A block's height.
        block_y: Option<i64> = trace.kernel_sites[kernel.site].shape.block[1],
        /// A block's depth.
        block_z: Option<i64> = trace.kernel_sites[kernel.site].shape.block[2],
        /// Registers per thread.
        registers_per_thread: Option<i64> = trace.kernel_sites[kernel.site].shape.registers_per_thread,
        /// Shared memory per block.
        shared_memory_bytes: Option<i64> = trace.kernel_sites[kernel.site].shape.shared_memory_bytes,
        /// Blocks per multiprocessor.
        blocks_per_sm: Option<f64> = trace.kernel_sites[kernel.site].blocks_per_sm,
        /// The profiler's estimate of the achieved occupancy.
        occupancy_pct: Option<f64> = trace.kernel_sites[kernel.site].occupancy_pct,
        /// The size of a copy or memset.
        bytes: Option<i64> = trace.kernel_sites[kernel.site].bytes,
        /// The number that it shares with its call.
        correlation: Option<i64> = kernel.correlation,
        /// The profiler's `External id`.
        external_id: Option<i64> = kernel.external_id,
        /// The arguments that have no column, as a JSON object.
        args: Option<Text> = trace.kernel_sites[kernel.site].label.args,
        /// The event's other keys, as a JSON object.
        extra: Option<Text> = trace.kernel_sites[kernel.site].label.extra,
    }
}

event_table! {
    /// One row per allocation, free or out-of-memory record, in order of time. Needs `profile_memory=True`.
    MEMORY "memory" MemoryRow |source, trace, index, record in memory| {
        /// The innermost op on its thread that holds its time.
        op_id: Option<i64> = id(record.op),
        /// That op's name.
        op_name: Option<Text> = record.op.map(|op| trace.op_name(op)),
        /// The process.
        pid: Option<Text> = trace.threads[record.thread].pid,
        /// The thread.
        tid: Option<Text> = trace.threads[record.thread].tid,
        /// `cpu` or `gpu`, or PyTorch's name of another type.
        device_type: Option<Text> = source.interned.device_types[record.site],
        /// The device's number; null on the CPU.
        device: Option<i64> = trace.memory_sites[record.site].device.index,
        /// `allocation`, `free` or `out_of_memory`.
        kind: Text = source.interned.memory_kind(trace, record),
        /// The step whose host span holds its time.
        step: Option<i64> = step_number(trace, record.step),
        /// Its time, with the trace's base time added.
        start_ns: i64 = record.time,
        /// The block's address.
        address: Option<i64> = record.address,
        /// The block's size, negative for a free.
        bytes: Option<i64> = record.bytes,
        /// All that is allocated on the device afterwards.
        total_allocated_bytes: Option<i64> = record.total_allocated,
        /// All that the allocator holds on the device afterwards.
        total_reserved_bytes: Option<i64> = record.total_reserved,
        /// From the allocation to its free, on the rows of both. Null where one of them is not in the trace.
        lifetime_ns: Option<i64> = record.partner.map(|partner| (trace.memory[partner].time - record.time).abs()),
        /// The arguments that have no column, as a JSON object.
        args: Option<Text> = trace.memory_sites[record.site].label.args,
        /// The category in the input.
        category: Option<Text> = trace.memory_sites[record.site].label.category,
        /// The profiler's `Ev Idx`.
        event_index: Option<i64> = record.event_index,
        /// The event's other keys, as a JSON object.
        extra: Option<Text> = trace.memory_sites[record.site].label.extra,
    }
}

event_table! {
    /// One row per Python frame. Frames of modules are in `ops`. Needs `with_stack=True`.
    PYTHON_CALLS "python_calls" PythonCallRow |source, trace, index, frame in frames| {
        /// The frame's number within the trace.
        call_id: i64 = index as i64,
        /// The innermost frame on its thread that it starts in and does not outlast.
        parent_id: Option<i64> = id(frame.parent),
        /// The process.
        pid: Option<Text> = trace.threads[frame.thread].pid,
        /// The thread.
        tid: Option<Text> = trace.threads[frame.thread].tid,
        /// The file, line and function.
        name: Text = trace.frame_name(frame),
        /// The step whose host span holds its start.
        step: Option<i64> = step_number(trace, frame.step),
        /// Its start, with the trace's base time added.
        start_ns: i64 = frame.span.start,
        /// Its time on the host.
        duration_ns: i64 = frame.span.duration(),
        /// Its duration without child frames.
        self_host_ns: i64 = frame.self_host,
        /// The arguments that have no column, as a JSON object.
        args: Option<Text> = trace.frame_sites[frame.site].args,
        /// The profiler's `Python id`.
        python_id: Option<i64> = frame.python_id,
        /// The profiler's `Python parent id`.
        python_parent_id: Option<i64> = frame.python_parent_id,
        /// The profiler's `Ev Idx`.
        event_index: Option<i64> = frame.event_index,
        /// The event's other keys, as a JSON object.
        extra: Option<Text> = trace.frame_sites[frame.site].extra,
    }
}

event_table! {
    /// One row per other event: counters, instants, syncs, GPU annotations, names of threads, unknown categories.
    EVENTS "events" EventRow |source, trace, index, event in others| {
        /// The event's `ph`.
        phase: Option<Text> = event.phase,
        /// The category in the input.
        category: Option<Text> = event.label.category,
        /// The event's name.
        name: Text = event.label.name,
        /// The process.
        pid: Option<Text> = trace.threads[event.thread].pid,
        /// The thread.
        tid: Option<Text> = trace.threads[event.thread].tid,
        /// Its time, with the trace's base time added. An event without one has the trace's start.
        start_ns: i64 = event.start.get().unwrap_or_else(|| trace.start()),
        /// Its duration, if it has one.
        duration_ns: Option<i64> = event.duration,
        /// The event's `id`, where that is an integer.
        flow_id: Option<i64> = event.flow_id,
        /// Its arguments, as a JSON object.
        args: Option<Text> = event.label.args,
        /// Its other keys, as a JSON object.
        extra: Option<Text> = event.label.extra,
    }
}
