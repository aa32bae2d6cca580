//! Reads a GPU's streams: its kernels, and the ops that they add up to.

use foldhash::HashMap;

use super::builder::Builder;
use super::hlo::Programs;
use super::host::tf_op;
use super::launch_ops::op_name;
use super::metrics::{OpTable, Run};
use super::plane::{Event, Plane, Stats, picos};
use super::steps::Steps;
use super::tables::OpMetricRow;
use crate::formats::ReadError;
use crate::formats::conventions::kernel_category;
use crate::trace::{Kernel, KernelKind, KernelSite, LaunchShape, OptSmall, ProblemKind, Span, Strings, Sym};

pub const WORK_WITHOUT_OP: ProblemKind = ProblemKind::info(
    "work_without_op",
    "Device work names no op that the profile describes. It is in `kernels`, but `op_metrics` counts it as IDLE, \
     as XProf does.",
);

pub struct Gpus<'r, 'a> {
    pub ops: &'r mut OpTable,
    pub programs: &'r mut Programs<'a>,
    pub steps: &'r Steps,
    /// The op of each name that work has given.
    pub known: HashMap<(Sym, Scope), Option<usize>>,
    pub names: Strings,
}

/// What tells ops of one name apart.
#[derive(PartialEq, Eq, Hash)]
pub enum Scope {
    Program(i64),
    Kernel(Sym),
}

impl Gpus<'_, '_> {
    pub fn read(&mut self, plane: &Plane, device: i64, builder: &mut Builder) -> Result<(), ReadError> {
        let sm_count = plane.stats.int("core_count").filter(|&count| count > 0);
        let mut watched: Option<Span> = None;
        for line in &plane.lines {
            if line.is_derived() {
                builder.keep_line(plane, line)?;
                continue;
            }
            builder.read_line(plane, line, |builder, thread, event| {
                event.stats.inherit(&event.metadata.stats, |_| true);
                // XProf measures a device's time by the offsets alone, whatever the bases of their lines.
                watched = Span::around(watched.into_iter().chain([picos(event.offset, event.span.duration())?]));
                let Some(kind) = kind(event, &line.name) else {
                    builder.keep(thread, event, &line.name);
                    return Ok(());
                };
                let step = self.steps.of_event(&event.stats);
                if builder.keeps_kernel() {
                    let in_columns = ["correlation_id", "group_id"];
                    let label = builder.label(&event.metadata.name, kernel_category(kind), &event.stats, &in_columns);
                    let (device, stream) = (Some(device).into(), Some(line.id).into());
                    let site = KernelSite { label, kind, device, stream, ..details(&event.stats, sm_count) };
                    let site = builder.trace.kernel_sites.intern(site);
                    let (span, correlation) =
                        (builder.clock.nanos(event.span), event.stats.int("correlation_id").into());
                    builder.trace.kernels.add(Kernel { span, thread, site, correlation, step, ..Default::default() });
                }
                match self.op(event, builder)? {
                    // Runs of different kernels share a row, so the shortest would say nothing.
                    Some(op) => {
                        let run = Run { min_time: None, ..Run::once(event.span.duration(), 0, step) };
                        self.ops.add(op, event.span, &run, &mut builder.meter)?;
                    }
                    None => builder.trace.problems.count(&WORK_WITHOUT_OP, 1),
                }
                Ok(())
            })?;
        }
        self.ops.end_core(watched.map_or(0, Span::duration), &HashMap::default());
        Ok(())
    }

    fn op(&mut self, event: &Event, builder: &mut Builder) -> Result<Option<usize>, ReadError> {
        let stats = &event.stats;
        let in_program = stats.text("hlo_op").zip(stats.int("program_id"));
        let of_framework = in_program.is_none().then(|| framework_op(stats)).flatten();
        let key = match (in_program, of_framework) {
            (Some((path, program)), _) => (self.names.intern(path), Scope::Program(program)),
            (_, Some((full_name, _))) => {
                (self.names.intern(full_name), Scope::Kernel(self.names.intern(&event.metadata.name)))
            }
            _ => return Ok(None),
        };
        if let Some(&op) = self.known.get(&key) {
            return Ok(op);
        }
        builder.meter.add(64 + 2 * self.names[key.0].len())?;
        let row = match in_program {
            Some((path, program)) => self.programs.describe(program as u64, op_name(path), &mut builder.meter)?,
            None => of_framework.map(|(full_name, (node, op_type))| OpMetricRow {
                name: format!("{node}/{}", event.metadata.name).into(),
                category: op_type.into(),
                provenance: Some(full_name.into()),
                is_eager: stats.int("is_eager").map(|flag| flag != 0),
                ..Default::default()
            }),
        };
        let op = row.map(|row| self.ops.op(row, &mut builder.meter)).transpose()?;
        self.known.insert(key, op);
        Ok(op)
    }
}

/// The `name:Type` of a kernel's op, whole and split. Files of 2020 have it among the levels of an annotation.
fn framework_op<'s>(stats: &'s Stats) -> Option<(&'s str, (&'s str, &'s str))> {
    if let Some(full_name) = stats.text("tf_op") {
        let (node, op_type) = full_name.split_once(':').unwrap_or((full_name, ""));
        let op_type = if op_type.is_empty() { node.rsplit('/').next().unwrap_or(node) } else { op_type };
        return Some((full_name, (node, op_type)));
    }
    let levels = stats.iter().filter(|(name, _)| name.starts_with("level ")).filter_map(|(name, _)| stats.text(name));
    let annotation = stats.text("annotation").and_then(|text| text.split('#').next());
    annotation.into_iter().chain(levels).filter_map(|full_name| Some((full_name, tf_op(full_name)?))).last()
}

/// `None` for what is not device work, such as an allocation or a counter.
fn kind(event: &Event, line: &str) -> Option<KernelKind> {
    let has = |stat| event.stats.get(stat).is_some();
    let name = &event.metadata.name;
    match () {
        _ if event.occurrences.is_some() => None,
        _ if has("kernel_details") => Some(KernelKind::Kernel),
        _ if has("memcpy_details") || name.starts_with("Memcpy") => Some(KernelKind::Memcpy),
        _ if has("memset_details") || name.starts_with("Memset") => Some(KernelKind::Memset),
        _ if has("memalloc_details") || has("MemFree_details") || has("memory_residency_details") => None,
        _ => line.starts_with("Stream").then_some(KernelKind::Kernel),
    }
}

/// The fields that come from the `key:value` pairs of a launch, a copy or a memset.
fn details(stats: &Stats, sm_count: Option<i64>) -> KernelSite {
    let text = ["kernel_details", "memcpy_details", "memset_details"].into_iter().find_map(|name| stats.text(name));
    let mut site = KernelSite::default();
    let LaunchShape { grid, block, registers_per_thread, shared_memory_bytes } = &mut site.shape;
    let sizes = |value: &str| -> [OptSmall; 3] {
        let mut sizes = value.split(',').map(|size| size.parse().ok());
        std::array::from_fn(|_| sizes.next().flatten().into())
    };
    for (key, value) in text.unwrap_or("").split_ascii_whitespace().filter_map(|pair| pair.split_once(':')) {
        let number = value.parse::<i64>().ok();
        match key {
            "grid" => *grid = sizes(value),
            "block" => *block = sizes(value),
            "regs" => *registers_per_thread = number.into(),
            "shm" | "static_shared" | "dynamic_shared" | "group_mem" => {
                let sum = shared_memory_bytes.get().into_iter().chain(number).reduce(i64::saturating_add);
                *shared_memory_bytes = sum.into();
            }
            // ROCm writes 0 for an occupancy that it does not know.
            "occ_pct" => site.occupancy_pct = value.parse::<f64>().ok().filter(|&percent| percent > 0.0).into(),
            "size" | "num_bytes" => site.bytes = number.into(),
            _ => {}
        }
    }
    // Only CUDA, which alone states registers, is sure to count the grid in blocks.
    let blocks = grid.iter().map(|size| Some(size.get()? as f64)).product::<Option<f64>>();
    let blocks = blocks.filter(|_| registers_per_thread.get().is_some());
    site.blocks_per_sm = blocks.zip(sm_count).map(|(blocks, count)| blocks / count as f64).into();
    site
}
