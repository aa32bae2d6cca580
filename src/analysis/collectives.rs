//! The collectives of one rank.
//!
//! A collective is a `gloo:` op, or the communication kernels of one call. Such a kernel with no call, or from a graph
//! replay, is one by itself. The columns that need the other ranks are filled by [`super::ranks`].

use foldhash::HashMap;
use serde::Deserialize;

use super::arguments::{self, Argument};
use super::tally::Tally;
use super::tensors::{ElementType, Inputs};
use crate::schema::{Text, table};
use crate::trace::{CallId, Id, IdVec, Kernel, Label, Nanos, OpId, OpSiteId, Span, StepId, Sym, Trace};

table! {
    /// One row per collective on one rank.
    Summary "collectives" CollectiveRow {
        /// The capture that the trace belongs to.
        capture_id: Option<Text>,
        /// The collective's name, such as `nccl:all_reduce`.
        name: Text,
        /// The name of its process group.
        process_group: Option<Text>,
        /// Its place in the order of the group's collectives.
        sequence: Option<i64>,
        /// The number of ranks in the group.
        group_size: Option<i64>,
        /// The step that launched it.
        step: Option<i64>,
        /// The size of the message.
        bytes: Option<i64>,
        /// Its start on this rank.
        start_ns: i64,
        /// Its duration on this rank.
        duration_ns: i64,
        /// The shortest duration among the ranks. Null where no match is sure.
        transfer_ns: Option<i64>,
        /// The rest of the duration: waiting for other ranks.
        wait_ns: Option<i64>,
        /// `bytes` over `transfer_ns`.
        algorithm_bytes_per_s: Option<f64>,
        /// That times 2(n-1)/n for an all-reduce among n ranks, and (n-1)/n for all-gather, reduce-scatter and
        /// all-to-all: the speed of one rank's link.
        bus_bytes_per_s: Option<f64>,
        /// `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `broadcast`, `reduce`, `gather`, `scatter`,
        /// `barrier` or `send_recv`, whatever the library calls it.
        kind: Option<Text>,
        /// The ranks of its group, as the trace lists them.
        group_ranks: Option<Text>,
        /// Whether `sequence` is the trace's own `Seq`, and not a count from 0.
        sequence_recorded: bool,
    }
}

impl CollectiveRow {
    /// Splits the duration, given the transfer time and the number of ranks.
    pub fn set_transfer(&mut self, transfer_ns: Option<Nanos>, ranks: i64) {
        let others = (ranks - 1) as f64 / ranks as f64;
        let bus_factor = match self.kind.as_deref() {
            Some("all_reduce") => Some(2.0 * others),
            Some("all_gather" | "reduce_scatter" | "all_to_all") => Some(others),
            Some("broadcast" | "reduce" | "send_recv") => Some(1.0),
            _ => None,
        };
        let moved = self.bytes.zip(transfer_ns).filter(|&(_, time)| time > 0 && ranks > 1);
        self.transfer_ns = transfer_ns;
        self.wait_ns = transfer_ns.map(|transfer| self.duration_ns - transfer);
        self.algorithm_bytes_per_s = moved.map(|(bytes, time)| bytes as f64 * 1e9 / time as f64);
        self.bus_bytes_per_s = self.algorithm_bytes_per_s.zip(bus_factor).map(|(speed, factor)| speed * factor);
    }

    /// Whether it runs on the host, and so is in no order with those on a device.
    pub fn is_gloo(&self) -> bool {
        self.name.starts_with("gloo:")
    }
}

fn kind_of(name: &str) -> Option<&'static str> {
    const KINDS: [(&str, &str); 11] = [
        ("allreduce", "all_reduce"),
        ("crossdevicereduce", "all_reduce"),
        ("allgather", "all_gather"),
        ("reducescatter", "reduce_scatter"),
        ("alltoall", "all_to_all"),
        ("broadcast", "broadcast"),
        ("barrier", "barrier"),
        ("send", "send_recv"),
        ("recv", "send_recv"),
        ("gather", "gather"),
        ("scatter", "scatter"),
    ];
    // A kernel's parameters and template arguments say nothing about what it does.
    let name = name.replace("(anonymous namespace)", "");
    let function = name.split(['(', '<']).next().unwrap_or_default().to_ascii_lowercase().replace(['_', '-'], "");
    let found = KINDS.iter().find(|(part, _)| function.contains(part)).map(|&(_, kind)| kind);
    found.or(function.contains("reduce").then_some("reduce"))
}

/// What PyTorch says about a collective, on its `record_param_comms` op and mostly on its kernel too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Described<'a> {
    #[serde(borrow, rename = "Collective name")]
    name: Argument<'a>,
    #[serde(rename = "Process Group Name")]
    group: Argument<'a>,
    #[serde(rename = "Process Group ID")]
    group_id: Argument<'a>,
    #[serde(rename = "Process Group Ranks")]
    group_ranks: Argument<'a>,
    #[serde(rename = "Group size")]
    group_size: Argument<'a>,
    #[serde(rename = "Seq")]
    sequence: Argument<'a>,
    #[serde(rename = "In msg nelems")]
    elements_in: Argument<'a>,
    #[serde(rename = "Out msg nelems")]
    elements_out: Argument<'a>,
    dtype: Argument<'a>,
}

#[derive(Clone, Default)]
struct Particulars {
    name: Option<Text>,
    kind: Option<Text>,
    group: Option<Text>,
    group_ranks: Option<Text>,
    group_size: Option<i64>,
    sequence: Option<i64>,
    bytes: Option<i64>,
}

impl Particulars {
    fn read(trace: &Trace, args: Sym) -> Option<Self> {
        let said: Described = arguments::parse(trace, Some(args))?;
        let text = |argument: Argument| argument.text().filter(|text| !text.is_empty()).map(Text::from);
        let (name, group) = (text(said.name), text(said.group).or_else(|| text(said.group_id)));
        // The larger side is the size that bus bandwidth is defined by: an all-gather's output, a scatter's input.
        let elements = said.elements_in.count().max(said.elements_out.count());
        let element = said.dtype.text().and_then(|name| ElementType::named(&name));
        (name.is_some() || group.is_some()).then(|| Particulars {
            kind: name.as_deref().and_then(kind_of).map(Text::from),
            name,
            group,
            group_ranks: text(said.group_ranks),
            group_size: said.group_size.count().filter(|&size| size > 0),
            sequence: said.sequence.count(),
            bytes: elements.zip(element).and_then(|(elements, element)| elements.checked_mul(element.bytes)),
        })
    }

    fn or(self, other: Self) -> Self {
        Particulars {
            name: self.name.or(other.name),
            kind: self.kind.or(other.kind),
            group: self.group.or(other.group),
            group_ranks: self.group_ranks.or(other.group_ranks),
            group_size: self.group_size.or(other.group_size),
            sequence: self.sequence.or(other.sequence),
            bytes: self.bytes.or(other.bytes),
        }
    }
}

/// A collective's events.
struct Found {
    /// When it was asked for. Ranks agree on this order, and not always on that of the starts.
    issued: Nanos,
    span: Span,
    step: Option<StepId>,
    kernel: Option<Label>,
    op: Option<OpId>,
    /// Its `nccl:` or `gloo:` op.
    named_op: Option<OpId>,
}

fn find(trace: &Trace) -> Vec<Found> {
    let has_prefix = |prefix: &[u8]| -> IdVec<OpSiteId, bool> {
        trace.op_sites.iter().map(|site| trace.strings.bytes(site.label.name).starts_with(prefix)).collect()
    };
    let (is_gloo, is_nccl) = (has_prefix(b"gloo:"), has_prefix(b"nccl:"));
    let mut found = Vec::new();
    if is_gloo.contains(&true) {
        let ops = trace.ops.with_ids().filter(|(_, op)| is_gloo[op.site] && trace.is_clocked(op.span));
        found.extend(ops.map(|(id, op)| Found {
            issued: op.span.start,
            span: op.span,
            step: op.step,
            kernel: None,
            op: Some(id),
            named_op: Some(id),
        }));
    }
    let mut places: HashMap<CallId, usize> = HashMap::default();
    let mut issued = Nanos::MIN;
    for kernel in trace.kernels.iter().filter(|kernel| kernel.is_communication && trace.is_clocked(kernel.span)) {
        let own_call = kernel.call.filter(|_| kernel.from_graph != Some(true));
        let place = own_call.map_or(found.len(), |call| *places.entry(call).or_insert(found.len()));
        if let Some(Found { span, .. }) = found.get_mut(place) {
            span.end = span.end.max(kernel.span.end);
            continue;
        }
        let op = kernel.op.map(|op| &trace.ops[op]);
        // Work whose launch is not in the trace keeps its place behind the work before it.
        issued = kernel.call.map(|call| trace.calls[call].span.start).or(op.map(|op| op.span.start)).unwrap_or(issued);
        found.push(Found {
            issued,
            span: kernel.span,
            step: kernel.step.or_else(|| op?.step),
            kernel: Some(trace.kernel_sites[kernel.site].label),
            op: kernel.op,
            named_op: nccl_op(trace, kernel, &is_nccl),
        });
    }
    found.sort_by_key(|collective| (collective.issued, collective.span.start));
    found
}

/// The kernel's op or that op's child, if it is an `nccl:` op.
fn nccl_op(trace: &Trace, kernel: &Kernel, is_nccl: &IdVec<OpSiteId, bool>) -> Option<OpId> {
    // `record_param_comms` has few descendants, and they follow it.
    const NEARBY: usize = 32;
    let id = kernel.op?;
    let outer = &trace.ops[id];
    if is_nccl[outer.site] {
        return Some(id);
    }
    let later = (id.index() + 1..trace.ops.len()).take(NEARBY).map(OpId::new).map(|id| (id, &trace.ops[id]));
    let inside = later.take_while(|(_, op)| op.thread == outer.thread && op.span.start < outer.span.end);
    let children = inside.filter(|(_, op)| op.parent == Some(id) && is_nccl[op.site]);
    let launch = kernel.call.map_or(Nanos::MIN, |call| trace.calls[call].span.start);
    children.reduce(|best, child| if child.1.span.start <= launch { child } else { best }).map(|(id, _)| id)
}

/// Reads each distinct name, set of arguments and site once.
struct Describer<'a> {
    trace: &'a Trace,
    names: Tally<(Text, Option<Text>)>,
    particulars: HashMap<Sym, Option<Particulars>>,
    input_bytes: HashMap<OpSiteId, Option<i64>>,
}

impl Describer<'_> {
    /// A name, and the kind that it gives.
    fn name(&mut self, name: Sym) -> (Text, Option<Text>) {
        let text = &self.trace.strings[name];
        self.names.entry(Some(name), || (text.into(), kind_of(text).map(Text::from))).clone()
    }

    fn particulars(&mut self, found: &Found) -> Particulars {
        let trace = self.trace;
        let ops = [found.op, found.named_op.and_then(|op| trace.ops[op].parent)].into_iter().flatten();
        let labels = found.kernel.into_iter().chain(ops.map(|op| trace.op_sites[trace.ops[op].site].label));
        let read = |args| self.particulars.entry(args).or_insert_with(|| Particulars::read(trace, args)).clone();
        labels.filter_map(|label| label.args).filter_map(read).reduce(Particulars::or).unwrap_or_default()
    }

    /// The size of an op's inputs.
    fn input_bytes(&mut self, op: OpId) -> Option<i64> {
        let trace = self.trace;
        // An all-gather's own input is one rank's share. The `c10d` op above it has the whole output too.
        let ancestors = std::iter::successors(trace.ops[op].parent, |&op| trace.ops[op].parent);
        let gather = ancestors.take(2).find(|&op| &trace.strings[trace.op_name(op)] == "c10d::_allgather_base_");
        let site = trace.ops[gather.unwrap_or(op)].site;
        *self.input_bytes.entry(site).or_insert_with(|| {
            let inputs = Inputs::of(trace, &trace.op_sites[site]);
            if gather.is_some() { inputs.tensor(0).map(|output| output.bytes) } else { inputs.bytes() }
        })
    }

    fn row(&mut self, found: &Found) -> CollectiveRow {
        let said = self.particulars(found);
        let (op_name, op_kind) = found.named_op.map(|op| self.name(self.trace.op_name(op))).unzip();
        let (kernel_name, kernel_kind) = found.kernel.map(|label| self.name(label.name)).unzip();
        CollectiveRow {
            name: op_name.or(said.name).or(kernel_name).unwrap_or_default(),
            kind: said.kind.or(op_kind.flatten()).or(kernel_kind.flatten()),
            process_group: said.group,
            group_ranks: said.group_ranks,
            group_size: said.group_size,
            sequence: said.sequence,
            sequence_recorded: said.sequence.is_some(),
            step: found.step.map(|step| self.trace.steps[step].number),
            bytes: said.bytes.or_else(|| self.input_bytes(found.named_op?)),
            start_ns: found.span.start,
            duration_ns: found.span.duration(),
            ..Default::default()
        }
    }
}

/// The rows, in the order in which the collectives were issued.
pub fn rows(trace: &Trace) -> Vec<CollectiveRow> {
    let mut describer =
        Describer { trace, names: Tally::new(trace), particulars: HashMap::default(), input_bytes: HashMap::default() };
    let mut counts: HashMap<(bool, Option<Text>), i64> = HashMap::default();
    let rows = find(trace).into_iter().map(|found| {
        let mut row = describer.row(&found);
        let count = counts.entry((row.is_gloo(), row.process_group.clone())).or_default();
        row.sequence.get_or_insert(*count);
        *count += 1;
        row
    });
    rows.collect()
}
