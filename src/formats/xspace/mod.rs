//! Reads the XSpace that JAX and TensorFlow record, and the op statistics that XProf derives from it.

mod allocations;
mod builder;
mod gpu;
mod hlo;
mod hlo_index;
mod hlo_text;
mod host;
pub mod json;
mod launch_ops;
mod metrics;
pub mod op_stats;
mod peaks;
mod plane;
pub mod restore;
pub mod roofline;
mod steps;
pub mod tables;
#[cfg(test)]
mod tests;
mod tpu;

use serde_json::{Map, Value as Json, json};

use self::builder::Builder;
use self::hlo::Programs;
use self::host::Host;
use self::metrics::{OpTable, OpTables};
use self::plane::{Clock, Plane};
use self::steps::Steps;
use self::tables::{FusedOpRow, HOST, OpMetricRow, OpTotalRow, StepCostRow};
use super::details;
use super::memory_use::Meter;
use super::protobuf::{Message, Value, Wire};
use super::{Budget, Input, ReadError};
use crate::schema::{Row, Table};
use crate::trace::{ProblemKind, Trace};

/// The tables that these readers fill themselves.
pub const TABLES: &[&Table] =
    &[OpMetricRow::TABLE, FusedOpRow::TABLE, OpTotalRow::TABLE, StepCostRow::TABLE, roofline::RooflineRow::TABLE];

const TPU: &str = "/device:TPU:";
const GPU: &str = "/device:GPU:";

const PROFILER_ERRORS: ProblemKind =
    ProblemKind::warning("profiler_errors", "The profiler noted errors or warnings while it recorded. The first:");
const NO_DEVICE_COSTS: ProblemKind = ProblemKind::info(
    "no_device_costs",
    "Only a TPU's profile holds FLOPs and bytes, so here they and the roofline's rates are null. For a GPU, XProf \
     estimates them: convert the `*.op_stats_v2.pb` that it leaves beside the profile.",
);

/// A `RunMetadata` parses as an XSpace too, so this goes by the shape of the planes and by their names.
pub fn recognises(head: &[u8]) -> bool {
    const NAMES: [&str; 5] = ["/host:", "/device:", "/custom:", "#Chip", "Task Environment"];
    let wire = Wire::new(head);
    let is_plane = |plane: &Message| !matches!(plane.field(1), Some(Value::Bytes(_)));
    let mut planes = wire.root().containers(1).take_while(is_plane);
    head.first() == Some(&0x0a) && planes.any(|plane| NAMES.iter().any(|name| plane.text(2).starts_with(name)))
}

pub fn read(input: &mut Input, budget: &dyn Budget) -> Result<Trace, ReadError> {
    let mut trace = read_space(input, budget, true)?;
    roofline::add(&mut trace.ready_rows)?;
    details::decode(&mut trace);
    Ok(trace)
}

/// A trace that is good only for its `ready_rows` and its status.
pub fn read_sums(input: &mut Input, budget: &dyn Budget) -> Result<Trace, ReadError> {
    read_space(input, budget, false)
}

fn read_space(input: &mut Input, budget: &dyn Budget, keeps_events: bool) -> Result<Trace, ReadError> {
    let bytes = input.read_all(budget)?;
    read_bytes(&bytes, Meter::new(budget, bytes.len()), keeps_events)
}

fn read_bytes(bytes: &[u8], mut meter: Meter, keeps_events: bool) -> Result<Trace, ReadError> {
    let wire = Wire::new(bytes);
    let planes = wire.root().containers(1).map(|plane| Plane::read(plane, &mut meter));
    let mut planes = planes.collect::<Result<Vec<_>, _>>()?;
    for plane in planes.iter_mut().filter(|plane| !keeps_events && plane.name.starts_with("/host:")) {
        plane.read_only(host::STATS_OF_SUMS);
    }
    let mut builder = Builder::new(meter, Clock::of(&planes), keeps_events);
    let tables = read_planes(&planes, &mut builder)?;
    read_header(wire.root(), &planes, &mut builder)?;

    let mut trace = builder.trace;
    trace.ready_rows = tables.into_rows();
    if trace.steps.is_empty() {
        steps::state_one_step(&mut trace);
    }
    wire.report("XSpace", trace.event_count > 0, &mut trace.problems)?;
    Ok(trace)
}

fn devices<'p, 'a>(planes: &'p [Plane<'a>], prefix: &'p str) -> impl Iterator<Item = (&'p Plane<'a>, i64)> {
    planes.iter().filter_map(move |plane| Some((plane, plane.device(prefix)?)))
}

fn read_planes(planes: &[Plane], builder: &mut Builder) -> Result<OpTables, ReadError> {
    let mut programs = Programs::new(planes);
    let mut host = Host::default();
    devices(planes, TPU).try_for_each(|(plane, _)| tpu::launches(plane, builder, &mut host.launches))?;
    for plane in planes {
        if plane.name.starts_with("/host:") {
            host.read(plane, &mut programs, builder)?;
        } else if plane.device(TPU).or(plane.device(GPU)).is_none() {
            plane.lines.iter().try_for_each(|line| builder.keep_line(plane, line))?;
        }
    }
    let steps = Steps::find(std::mem::take(&mut host.marks), planes, builder)?;

    let mut ops = OpTable::default();
    let mut tpus = tpu::Tpus { ops: &mut ops, programs: &mut programs, steps: &steps };
    devices(planes, TPU).try_for_each(|(plane, device)| tpus.read(plane, device, builder))?;
    let (known, names) = Default::default();
    let mut gpus = gpu::Gpus { ops: &mut ops, programs: &mut programs, steps: &steps, known, names };
    devices(planes, GPU).try_for_each(|(plane, device)| gpus.read(plane, device, builder))?;

    let first = |prefix| Some((&devices(planes, prefix).next()?.0.stats, devices(planes, prefix).count()));
    let tpu = first(TPU).map(|(stats, count)| peaks::tpu_totals(stats, count));
    let is_tpu = tpu.is_some();
    let accelerator = tpu.or_else(|| first(GPU).map(|(stats, count)| peaks::gpu_totals(stats, count)));
    let on_cpu = host.xla_ops(&steps, builder)?;
    let mut tables = OpTables::default();
    let hardware = accelerator.as_ref().map_or(Some("CPU_ONLY".into()), |totals| totals.hardware.clone());
    let device = match accelerator {
        Some(totals) if !ops.is_empty() || !builder.trace.kernels.is_empty() => Some((ops, totals, is_tpu)),
        _ if !on_cpu.is_empty() => Some((on_cpu, peaks::device_totals("CPU_ONLY", "CPU", 1), false)),
        _ => None,
    };
    if let Some((ops, totals, is_tpu)) = device {
        builder.trace.problems.count(&NO_DEVICE_COSTS, usize::from(!is_tpu));
        tables.steps = ops.step_rows(|step| steps.numbers(step), is_tpu);
        ops.finish(totals, &mut tables);
    }
    if !host.ops.is_empty() {
        host.ops.finish(OpTotalRow { side: HOST.into(), hardware, ..Default::default() }, &mut tables);
    }
    host.allocations.finish(&mut builder.trace);
    launch_ops::link(&mut builder.trace, host.launches_of_ops);
    Ok(tables)
}

fn read_header(space: Message, planes: &[Plane], builder: &mut Builder) -> Result<(), ReadError> {
    let mut lists: [Vec<String>; 3] = Default::default();
    for (number, value) in space.into_iter().filter(|field| (2..=4).contains(&field.0)) {
        builder.meter.add(128 + 4 * value.bytes().len())?;
        lists[number as usize - 2].push(value.text().into_owned());
    }
    let mut stats = Map::new();
    for plane in planes.iter().filter(|plane| plane.stats.iter().next().is_some()) {
        builder.meter.add(plane.stats.text_bytes().saturating_mul(4))?;
        stats.insert(plane.name.to_string(), Json::Object(plane.stats.to_json()));
    }
    let [errors, warnings, hostnames] = lists;
    let Trace { header, problems, .. } = &mut builder.trace;
    problems.count(&PROFILER_ERRORS, errors.len() + warnings.len());
    errors.iter().chain(&warnings).next().inspect(|first| problems.explain(&PROFILER_ERRORS, *first));
    header.format = "xspace";
    header.base_time = builder.clock.base;
    header.host = hostnames.first().cloned();
    header.devices.extend(devices(planes, TPU).map(|(plane, id)| peaks::tpu_properties(id, &plane.stats)));
    header.devices.extend(devices(planes, GPU).map(|(plane, id)| peaks::gpu_properties(id, &plane.stats)));
    let metadata = json!({"hostnames": hostnames, "errors": errors, "warnings": warnings, "planes": stats});
    header.metadata = Some(metadata.to_string());
    Ok(())
}
