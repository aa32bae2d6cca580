//! Measures how far each op is from the roofline.
//!
//! An op's FLOPs and bytes follow from its shapes and types. Its roofline time is the larger of FLOPs over the device's
//! peak and bytes over its bandwidth. Of nested ops only the outermost with a formula counts.

mod costs;
mod formulas;
mod lists;

use foldhash::{HashMap, HashSet};

pub use self::costs::{Costs, Demand};
use self::formulas::Work;
use self::lists::Lists;
use crate::knowledge::{Formula, Peaks, Rules};
use crate::trace::{
    CopyDirection, DeviceTime, Id, IdVec, KernelKind, NameMap, Op, OpId, OpKind, OpSiteId, OptFloat, Trace,
};

#[derive(Clone, Copy)]
struct Site {
    /// What the input states, else what the formula gives.
    flops: Option<i64>,
    formula: Option<Formula>,
    /// `None` where no formula fits, and for an op on lists, whose kernel tells their types.
    work: Option<Work>,
    costs: Costs,
}

#[derive(Default)]
pub struct Roofline {
    /// For each op site with known FLOPs or bytes, its place in `sites`.
    places: IdVec<OpSiteId, Option<u32>>,
    sites: Vec<Site>,
    /// Whether each op is the one of its nest that counts. Empty if none does.
    counts: Vec<bool>,
    /// By [`Op::device_time`]. See [`Roofline::flops_share`].
    flops_shares: Vec<OptFloat>,
    peaks: Option<Peaks>,
    transfers: HashSet<OpId>,
}

impl Roofline {
    pub fn new(trace: &Trace, rules: &Rules) -> Self {
        let mut roofline = Self::of_sites(trace, rules);
        if roofline.sites.is_empty() {
            return roofline;
        }
        let (peaks, transfers) = (peaks_of(trace, rules), transfers(trace));
        let on_lists =
            |site| roofline.site(site).is_some_and(|site| matches!(site.formula, Some(Formula::Lists { .. })));
        let mut lists = Lists::new(trace, rules, on_lists);
        roofline.counts = vec![false; trace.ops.len()];
        roofline.flops_shares = vec![OptFloat::NONE; trace.device_times.count()];
        let mut counted: Option<(&Op, Option<f64>)> = None;
        for (id, op) in trace.ops.with_ids() {
            let mut outer = counted.filter(|(outer, _)| is_beneath(op, outer));
            if let Some(place) = roofline.places[op.site].filter(|_| outer.is_none() && !runs_again(trace, id)) {
                let site = &mut roofline.sites[place as usize];
                let work = match site.formula {
                    Some(Formula::Lists { outputs }) => lists.work(id, outputs),
                    _ => site.work,
                };
                if work.is_none() && site.flops.is_none() {
                    continue;
                }
                let is_transfer = site.formula == Some(Formula::Copy) && transfers.contains(&id);
                let demand = Demand::new(site.flops, work, peaks.as_ref().filter(|_| !is_transfer));
                site.costs.add(&demand.costs(1, trace.device_time(op)));
                roofline.counts[id.index()] = true;
                outer = Some((op, flops_share(work, &demand, trace.device_time(op))));
                counted = outer;
            }
            if let Some(((_, flops_share), time)) = outer.zip(op.device_time) {
                roofline.flops_shares[time.index()] = flops_share.into();
            }
        }
        Roofline { peaks, transfers, ..roofline }
    }

    fn of_sites(trace: &Trace, rules: &Rules) -> Self {
        let mut by_name = NameMap::new(&trace.strings);
        let mut known: HashMap<_, Option<Work>> = HashMap::default();
        let mut sites = Vec::new();
        let places = trace.op_sites.iter().map(|site| {
            let name = site.label.name;
            let has_shapes = site.kind == OpKind::Operator && site.input_shapes.is_some();
            let formula =
                has_shapes.then(|| *by_name.entry(Some(name), || rules.formula(&trace.strings[name]))).flatten();
            let work = formula.and_then(|formula| {
                let values = site.concrete_inputs.filter(|_| formulas::reads_values(formula));
                let key = (name, site.input_shapes, site.input_types, site.input_strides, values);
                *known.entry(key).or_insert_with(|| formulas::work(formula, &trace.details.inputs.of(site)))
            });
            let flops = site.flops.get().filter(|&flops| flops > 0).or(work.and_then(|work| work.flops));
            (flops.is_some() || work.is_some() || matches!(formula, Some(Formula::Lists { .. }))).then(|| {
                sites.push(Site { flops, formula, work, costs: Costs::default() });
                sites.len() as u32 - 1
            })
        });
        Roofline { places: places.collect(), sites, ..Roofline::default() }
    }

    fn site(&self, site: OpSiteId) -> Option<&Site> {
        Some(&self.sites[self.places[site]? as usize])
    }

    /// What the input states, else the op's FLOPs if it is the one of its nest that counts.
    #[inline]
    pub fn op_flops(&self, trace: &Trace, op: OpId) -> Option<i64> {
        let site = trace.ops[op].site;
        let counted = self.counts.get(op.index()).filter(|&&counts| counts).and_then(|_| self.site(site));
        counted.and_then(|site| site.flops).or_else(|| trace.op_sites[site].flops.get())
    }

    /// `None` unless the op is the one of its nest that counts.
    #[inline]
    pub fn demand(&self, trace: &Trace, op: OpId) -> Option<Demand> {
        let site = self.counts.get(op.index()).filter(|&&counts| counts).and_then(|_| self.site(trace.ops[op].site))?;
        let is_transfer = site.formula == Some(Formula::Copy) && self.transfers.contains(&op);
        Some(Demand::new(site.flops, site.work, self.peaks.as_ref().filter(|_| !is_transfer)))
    }

    pub fn costs(&self, site: OpSiteId) -> Costs {
        self.site(site).map(|site| site.costs).unwrap_or_default()
    }

    /// The time that the matrix FLOPs of the op's nest need at the peak, over its device time: 0 for an op that
    /// multiplies no matrices, and on an unknown device. `None` without a formula, or a peak for its type.
    #[inline]
    pub fn flops_share(&self, op: &Op) -> Option<f64> {
        self.flops_shares.get(op.device_time?.index())?.get()
    }

    pub fn has_peaks(&self) -> bool {
        self.peaks.is_some()
    }
}

/// See [`Roofline::flops_share`].
#[inline]
fn flops_share(work: Option<Work>, demand: &Demand, time: DeviceTime) -> Option<f64> {
    let work = work.filter(|work| demand.flops.is_some() || !work.is_matmul)?;
    match work.is_matmul && demand.memory_time.is_some() && time.total > 0 {
        true => Some(demand.compute_time_for(time)? / time.total as f64),
        false => Some(0.0),
    }
}

/// `op` comes after `outer`.
#[inline]
fn is_beneath(op: &Op, outer: &Op) -> bool {
    op.depth > outer.depth && op.thread == outer.thread && outer.span.contains(op.span)
}

/// Under autocast an op casts its inputs and calls itself again, with the types that it really runs in.
#[inline]
fn runs_again(trace: &Trace, id: OpId) -> bool {
    const NEARBY: usize = 32;
    let outer = &trace.ops[id];
    let later = trace.ops.as_slice()[id.index() + 1..].iter().take(NEARBY);
    let mut children = later.take_while(|op| op.depth > outer.depth).filter(|op| op.parent == Some(id));
    children.any(|child| trace.op_sites[child.site].label.name == trace.op_name(id))
}

/// The peaks of the devices that did work, if they all have the same. Where none did, as in a recording, of all devices.
fn peaks_of(trace: &Trace, rules: &Rules) -> Option<Peaks> {
    let mut devices: Vec<_> = trace.kernel_sites.iter().map(|site| site.device.get()).collect();
    if devices.is_empty() && !trace.distortions.graph_recordings.is_empty() {
        devices.extend(trace.header.devices.iter().map(|device| device.id));
    }
    devices.sort_unstable();
    devices.dedup();
    let properties = trace.header.devices_by_id();
    let name = |device| properties(device).and_then(|device| device.name.as_deref()).unwrap_or_default();
    let mut all = devices.into_iter().map(|device| rules.device_peaks(name(device)));
    let first = all.next()??;
    all.all(|peaks| peaks == Some(first)).then_some(first)
}

/// The ops that copy to or from a device, and so are bound by the bus and not by its memory.
fn transfers(trace: &Trace) -> HashSet<OpId> {
    let copies = trace.kernels.iter().filter(|kernel| kernel.kind == KernelKind::Memcpy);
    let direction = |site| trace.details.copies.get(&site)?.direction;
    copies
        .filter(|copy| direction(copy.site) != Some(CopyDirection::DeviceToDevice))
        .filter_map(|copy| copy.op)
        .collect()
}
