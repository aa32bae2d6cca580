//! Sums the runs of ops into the rows of `op_metrics` and `step_costs`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::tables::{FusedOpRow, IDLE, OpMetricRow, OpTotalRow, StepCostRow, Traffic};
use crate::formats::OverBudget;
use crate::formats::memory_use::Meter;
use crate::formats::protobuf::Message;
use crate::schema::{Rows, Text};
use crate::trace::{Span, StepId};

/// `None` for an empty text, which is how protobuf says that there is none.
pub fn some_text(text: &str) -> Option<Text> {
    (!text.is_empty()).then(|| text.into())
}

/// Sums a list of XProf's `MemoryAccessed`. `None` for an empty list.
pub fn traffic<'a>(accesses: impl Iterator<Item = Message<'a>>) -> Option<Traffic> {
    const WRITE: i64 = 2;
    accesses.fold(None, |sum, access| {
        let mut sum: Traffic = sum.unwrap_or_default();
        let memory = if let space @ 1..=3 = access.int(2) { space as usize - 1 } else { 3 };
        let bytes = &mut sum[memory][usize::from(access.int(1) == WRITE)];
        *bytes = bytes.saturating_add(access.field(3).map_or(0, |bytes| bytes.count()));
        Some(sum)
    })
}

/// Sorts spans so that a parent precedes its children, and gives the time of each one's direct children.
pub fn child_times<T>(items: &mut [T], span: impl Fn(&T) -> Span) -> Vec<i64> {
    items.sort_by_key(|item| (span(item).start, Reverse(span(item).end)));
    let mut times = vec![0i64; items.len()];
    let mut open: Vec<(Span, usize)> = Vec::new();
    for (index, span) in items.iter().map(span).enumerate() {
        while open.pop_if(|(outer, _)| !outer.contains(span)).is_some() {}
        if let Some(&(outer, parent)) = open.last() {
            times[parent] = (times[parent] + span.duration()).min(outer.duration());
        }
        open.push((span, index));
    }
    times
}

/// The costs of one run of an op, or of several.
#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub flops: u128,
    pub model_flops: u128,
    pub bytes: i64,
    pub traffic: Option<Traffic>,
}

impl Costs {
    fn add(&mut self, unit: &Costs, count: i64) {
        let add = |sum: &mut i64, unit: i64| *sum = sum.saturating_add(unit.saturating_mul(count));
        self.flops = self.flops.saturating_add(unit.flops.saturating_mul(count as u128));
        self.model_flops = self.model_flops.saturating_add(unit.model_flops.saturating_mul(count as u128));
        add(&mut self.bytes, unit.bytes);
        if let Some(unit) = &unit.traffic {
            let sums = self.traffic.get_or_insert_default().as_flattened_mut();
            sums.iter_mut().zip(unit.as_flattened()).for_each(|(sum, &unit)| add(sum, unit));
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Run<'a> {
    pub count: i64,
    pub time: i64,
    pub self_time: i64,
    pub min_time: Option<i64>,
    pub normalized_time: Option<i64>,
    pub costs: Option<&'a Costs>,
    pub step: Option<StepId>,
}

impl Run<'_> {
    /// One run with nothing but its times.
    pub fn once(time: i64, child_time: i64, step: Option<StepId>) -> Self {
        Run { count: 1, time, self_time: time - child_time, min_time: Some(time), step, ..Default::default() }
    }
}

#[derive(Clone, Copy, Default)]
struct RunSums {
    count: i64,
    time: i64,
    self_time: i64,
    costs: Option<Costs>,
}

impl RunSums {
    fn add(&mut self, run: &Run) {
        self.count = self.count.saturating_add(run.count);
        self.time = self.time.saturating_add(run.time);
        self.self_time = self.self_time.saturating_add(run.self_time);
        if let Some(costs) = run.costs {
            self.costs.get_or_insert_default().add(costs, run.count);
        }
    }

    /// FLOPs, model FLOPs and bytes. A count that does not fit a column is null.
    fn counts(&self) -> [Option<i64>; 3] {
        let Some(costs) = self.costs else { return [None; 3] };
        [costs.flops.try_into().ok(), costs.model_flops.try_into().ok(), Some(costs.bytes)]
    }
}

/// An instruction inside a fusion. The ids of its row are set last.
#[derive(Default)]
pub struct Fused {
    pub row: FusedOpRow,
    pub children: Vec<Fused>,
}

struct Entry {
    row: OpMetricRow,
    fused: Vec<Fused>,
    run_sums: RunSums,
    category: usize,
    cores: i64,
    last_core: Option<usize>,
}

#[derive(Default)]
struct StepTally {
    time: i64,
    cores: usize,
}

/// The ops of one side. Cores are read one after the other.
#[derive(Default)]
pub struct OpTable {
    entries: Vec<Entry>,
    by_name: HashMap<(Option<Text>, Text), usize>,
    categories: HashMap<Text, usize>,
    by_step: HashMap<(StepId, usize), RunSums>,
    steps: BTreeMap<StepId, StepTally>,
    /// The steps with runs on the core that is being read, with the span and the self time of those.
    open_steps: HashMap<StepId, (Span, i64)>,
    /// The number of cores that ran ops.
    cores: usize,
    core_op_time: Option<i64>,
    total_time: i64,
}

impl OpTable {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Finds or adds the op that `row` describes. Ops are merged over cores by program and name.
    pub fn op(&mut self, row: OpMetricRow, meter: &mut Meter) -> Result<usize, OverBudget> {
        let key = (row.program_id.clone(), row.name.clone());
        if let Some(&known) = self.by_name.get(&key) {
            return Ok(known);
        }
        meter.add(row_bytes(&row))?;
        let next = self.categories.len();
        let category = *self.categories.entry(row.category.clone()).or_insert(next);
        self.by_name.insert(key, self.entries.len());
        self.entries.push(Entry {
            row,
            fused: Vec::new(),
            run_sums: RunSums::default(),
            category,
            cores: 0,
            last_core: None,
        });
        Ok(self.entries.len() - 1)
    }

    pub fn fused(&mut self, op: usize) -> &mut Vec<Fused> {
        &mut self.entries[op].fused
    }

    pub fn add(&mut self, op: usize, span: Span, run: &Run, meter: &mut Meter) -> Result<(), OverBudget> {
        let entry = &mut self.entries[op];
        entry.run_sums.add(run);
        entry.row.min_time_ps = entry.row.min_time_ps.into_iter().chain(run.min_time).min();
        entry.row.normalized_time_ps =
            entry.row.normalized_time_ps.into_iter().chain(run.normalized_time).reduce(i64::saturating_add);
        entry.cores += i64::from(entry.last_core.replace(self.cores) != Some(self.cores));
        self.core_op_time = Some(self.core_op_time.unwrap_or(0).saturating_add(run.self_time));
        let Some(step) = run.step else { return Ok(()) };
        let known = self.by_step.len();
        self.by_step.entry((step, entry.category)).or_default().add(run);
        let (covered, op_time) = self.open_steps.entry(step).or_insert((span, 0));
        *covered = Span::new(covered.start.min(span.start), covered.end.max(span.end));
        *op_time = op_time.saturating_add(run.self_time);
        meter.add((self.by_step.len() - known) * 2 * (size_of::<RunSums>() + size_of::<StepCostRow>()))
    }

    /// Ends a core or a thread that was watched for `time`. A step lasts as `stated`, else as its runs cover.
    pub fn end_core(&mut self, time: i64, stated: &HashMap<StepId, Span>) {
        let op_time = self.core_op_time.take();
        self.total_time = self.total_time.saturating_add(time.max(op_time.unwrap_or(0)));
        self.cores += usize::from(op_time.is_some());
        for (step, (covered, op_time)) in self.open_steps.drain() {
            let run_sums = self.steps.entry(step).or_default();
            let time = stated.get(&step).unwrap_or(&covered).duration();
            run_sums.time = run_sums.time.saturating_add(time.max(op_time));
            run_sums.cores += 1;
        }
    }

    /// `numbers` gives a step's number and group id. Where all cores run each step, one that a core missed is cut.
    pub fn step_rows(&self, numbers: impl Fn(StepId) -> (i64, i64), on_all_cores: bool) -> Vec<StepCostRow> {
        let mut names = vec![Text::default(); self.categories.len()];
        self.categories.iter().for_each(|(name, &index)| names[index] = name.clone());
        let mut tallies: Vec<_> = self.by_step.iter().collect();
        tallies.sort_by_key(|(key, _)| **key);
        let mut rows = Vec::new();
        for tallies in tallies.chunk_by(|a, b| a.0.0 == b.0.0) {
            let id = tallies[0].0.0;
            let Some(step) = self.steps.get(&id).filter(|step| !on_all_cores || step.cores == self.cores) else {
                continue;
            };
            let idle = tallies.iter().fold(step.time, |idle, (_, run_sums)| (idle - run_sums.self_time).max(0));
            let idle = (IDLE.into(), RunSums { time: idle, self_time: idle, ..Default::default() });
            let parts = tallies.iter().map(|(key, run_sums)| (names[key.1].clone(), **run_sums)).chain([idle]);
            let (step, group_id) = numbers(id);
            rows.extend(parts.map(|(category, run_sums)| {
                let [flops, model_flops, bytes_accessed] = run_sums.counts();
                let (occurrences, time_ps, self_time_ps) = (run_sums.count, run_sums.time, run_sums.self_time);
                let times = StepCostRow { occurrences, time_ps, self_time_ps, ..Default::default() };
                StepCostRow { step, group_id, category, flops, model_flops, bytes_accessed, ..times }
                    .with_traffic(run_sums.costs.and_then(|costs| costs.traffic))
            }));
        }
        rows
    }

    /// Adds the ops, `IDLE` and the totals of the side that `totals` names.
    pub fn finish(self, totals: OpTotalRow, tables: &mut OpTables) {
        let op_time = self.entries.iter().fold(0i64, |sum, entry| sum.saturating_add(entry.run_sums.self_time));
        let is_device = totals.device_count.is_some();
        for Entry { row, mut fused, run_sums, cores, .. } in self.entries {
            let [flops, model_flops, bytes_accessed] = run_sums.counts();
            let row = OpMetricRow {
                side: totals.side.clone(),
                occurrences: run_sums.count,
                time_ps: run_sums.time,
                min_time_ps: row.min_time_ps.filter(|&time| time > 0),
                self_time_ps: run_sums.self_time,
                flops,
                model_flops,
                bytes_accessed,
                flops_v2: run_sums.costs.map(|costs| costs.flops as f64),
                model_flops_v2: run_sums.costs.map(|costs| costs.model_flops as f64),
                num_cores: is_device.then_some(cores),
                ..row
            };
            set_occurrences(&mut fused, cores);
            tables.ops.push((row.with_traffic(run_sums.costs.and_then(|costs| costs.traffic)), fused));
        }
        let time_ps = (self.total_time - op_time).max(0);
        let (side, name, category) = (totals.side.clone(), IDLE.into(), IDLE.into());
        let idle = OpMetricRow { side, name, category, time_ps, self_time_ps: time_ps, ..Default::default() };
        tables.ops.push((idle, Vec::new()));
        tables.totals.push(OpTotalRow { total_time_ps: self.total_time, total_op_time_ps: op_time, ..totals });
    }
}

fn set_occurrences(fused: &mut [Fused], occurrences: i64) {
    for op in fused {
        op.row.occurrences = occurrences;
        set_occurrences(&mut op.children, occurrences);
    }
}

/// The memory that an op takes as a row, as Arrow and in the views.
pub fn row_bytes(row: &OpMetricRow) -> usize {
    let texts = [&row.long_name, &row.provenance, &row.stack_frame, &row.source_file, &row.program, &row.layout];
    let text: usize = texts.into_iter().flatten().chain([&row.name, &row.category]).map(|text| text.len()).sum();
    8 * (size_of::<OpMetricRow>() + text)
}

/// The rows of both sides.
#[derive(Default)]
pub struct OpTables {
    pub ops: Vec<(OpMetricRow, Vec<Fused>)>,
    pub totals: Vec<OpTotalRow>,
    pub steps: Vec<StepCostRow>,
}

impl OpTables {
    pub fn into_rows(self) -> Vec<Rows> {
        fn number(parent_id: i64, fused: Vec<Fused>, first: usize, rows: &mut Vec<FusedOpRow>) {
            for Fused { row, children } in fused {
                let metric_id = (first + rows.len()) as i64;
                rows.push(FusedOpRow { metric_id, parent_id, ..row });
                number(metric_id, children, first, rows);
            }
        }
        let (first, mut fused_rows) = (self.ops.len(), Vec::new());
        let ops = self.ops.into_iter().zip(0..).map(|((row, fused), metric_id)| {
            number(metric_id, fused, first, &mut fused_rows);
            OpMetricRow { metric_id, ..row }
        });
        let ops: Vec<_> = ops.collect();
        vec![Rows::of(&ops), Rows::of(&fused_rows), Rows::of(&self.totals), Rows::of(&self.steps)]
    }
}
