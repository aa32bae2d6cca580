//! Sums the times of operators, for `/operation`, `/operation/table` and `/operation/stack`.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::facts::{any_row, has_device_work};
use super::json_parts::{Pie, Search, yes_or_no};
use super::refusal::lacks;
use crate::analysis::op_stats::{OpShapeStatRow, OpStatRow};
use crate::schema::{Source, Text, select};
use crate::tables::events::{OpRow, PythonCallRow};
use crate::trace::{Nanos, OpKind};
use crate::units::{Micros, percent_of};

/// Which operators a view lists, and how it groups their calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    pub by_shape: bool,
    pub search: Search,
}

impl Selection {
    pub const BY_NAME: Self = Selection { by_shape: false, search: Search::ALL };
    pub const BY_SHAPE: Self = Selection { by_shape: true, search: Search::ALL };
}

/// Which calls `/operation/stack` lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackSelection {
    pub by_shape: bool,
    pub op_name: Option<String>,
    pub input_shape: Option<String>,
}

impl StackSelection {
    pub const ALL: Self = StackSelection { by_shape: false, op_name: None, input_shape: None };
}

#[derive(Clone, Debug, Default)]
struct Group {
    name: Text,
    shape: Option<Text>,
    call_stack: Option<Text>,
    calls: i64,
    host: Nanos,
    self_host: Nanos,
    device: Nanos,
    self_device: Nanos,
    tensor_core: Nanos,
    self_tensor_core: Nanos,
    unknown: Nanos,
    self_unknown: Nanos,
    eligible: bool,
    has_call_stack: bool,
}

/// A [`Group`] from a row of any of the three tables that have these columns.
macro_rules! group {
    ($row:ident, $($field:ident: $value:expr),*) => {
        Group {
            name: $row.name,
            self_host: $row.self_host_ns,
            device: $row.device_ns,
            self_device: $row.self_device_ns,
            tensor_core: $row.tensor_core_ns,
            self_tensor_core: $row.self_tensor_core_ns,
            eligible: $row.tensor_core_eligible,
            $($field: $value,)*
            ..Group::default()
        }
    };
}

/// The same from a row of `op_stats` or `op_shape_stats`.
macro_rules! summed_group {
    ($row:ident, $shape:expr) => {
        group!(
            $row,
            shape: $shape,
            calls: $row.calls,
            host: $row.host_ns,
            has_call_stack: $row.has_call_stack,
            unknown: $row.tensor_core_unknown_ns.unwrap_or(0),
            self_unknown: $row.self_tensor_core_unknown_ns.unwrap_or(0)
        )
    };
}

/// Groups in order of first appearance.
#[derive(Default)]
struct Groups {
    places: HashMap<(Text, Option<Text>, Option<Text>), usize>,
    groups: Vec<Group>,
}

impl Groups {
    fn add(&mut self, part: Group) {
        let key = (part.name.clone(), part.shape.clone(), part.call_stack.clone());
        let place = *self.places.entry(key).or_insert(self.groups.len());
        let Some(group) = self.groups.get_mut(place) else { return self.groups.push(part) };
        for (sum, more) in [
            (&mut group.calls, part.calls),
            (&mut group.host, part.host),
            (&mut group.self_host, part.self_host),
            (&mut group.device, part.device),
            (&mut group.self_device, part.self_device),
            (&mut group.unknown, part.unknown),
            (&mut group.self_unknown, part.self_unknown),
            (&mut group.tensor_core, part.tensor_core),
            (&mut group.self_tensor_core, part.self_tensor_core),
        ] {
            *sum = sum.saturating_add(more);
        }
        group.eligible |= part.eligible;
        group.has_call_stack |= part.has_call_stack;
    }
}

/// Shapes as Python prints them: one space after each comma, and none elsewhere.
fn spaced(shapes: Option<&str>) -> Text {
    let shapes = shapes.unwrap_or("[]");
    let mut pairs = shapes.as_bytes().windows(2);
    if pairs.all(|pair| (pair[0] == b',') == (pair[1] == b' ') && pair[1].is_ascii_graphic() | (pair[1] == b' '))
        && shapes.starts_with('[')
        && shapes.ends_with(']')
    {
        return shapes.into();
    }
    let mut text = String::with_capacity(2 * shapes.len());
    for part in shapes.split(',') {
        text.push_str(part.trim());
        text.push_str(", ");
    }
    text[..text.len() - 2].into()
}

fn is_operator(kind: &str) -> bool {
    kind == OpKind::Operator.as_str()
}

fn groups(tables: &dyn Source, selection: &Selection) -> Result<Vec<Group>> {
    let is_listed = |kind: &str, name: &str| is_operator(kind) && selection.search.finds(name);
    if !selection.by_shape {
        let rows = tables.rows::<OpStatRow>()?.into_iter().filter(|row| is_listed(&row.kind, &row.name));
        return Ok(rows.map(|row| summed_group!(row, None)).collect());
    }
    let mut groups = Groups::default();
    select! {
        struct ByShape from OpShapeStatRow {
            kind: Text, name: Text, input_shapes: Option<Text>, calls: i64, host_ns: i64, self_host_ns: i64,
            device_ns: i64, self_device_ns: i64, tensor_core_ns: i64, self_tensor_core_ns: i64,
            tensor_core_eligible: bool, has_call_stack: bool, tensor_core_unknown_ns: Option<i64>,
            self_tensor_core_unknown_ns: Option<i64>,
        }
    }
    tables.for_each(|row: ByShape| {
        if is_listed(&row.kind, &row.name) {
            let shape = Some(spaced(row.input_shapes.as_deref()));
            groups.add(summed_group!(row, shape));
        }
        Ok(())
    })?;
    Ok(groups.groups)
}

/// Each pie runs from the largest slice down. An empty one is null.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Pies {
    device_total_time: Option<Pie>,
    device_self_time: Option<Pie>,
    host_total_time: Option<Pie>,
    host_self_time: Option<Pie>,
    #[serde(skip)]
    pub is_empty: bool,
}

pub fn pies(tables: &dyn Source, selection: &Selection) -> Result<Pies> {
    let groups = groups(tables, selection)?;
    let pie = |title, time: fn(&Group) -> Nanos| {
        let slices =
            groups.iter().filter(|group| time(group) > 0).map(|group| (group.name.clone(), Micros(time(group))));
        Some(Pie { title: Some(title), ..Pie::largest_first(slices.collect()) }).filter(|pie| !pie.rows.is_empty())
    };
    Ok(Pies {
        device_total_time: pie("Device Total Time (us)", |group| group.device),
        device_self_time: pie("Device Self Time (us)", |group| group.self_device),
        host_total_time: pie("Host Total Time (us)", |group| group.host),
        host_self_time: pie("Host Self Time (us)", |group| group.self_host),
        is_empty: groups.is_empty(),
    })
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Table {
    metadata: Metadata,
    pub data: Vec<Row>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
struct Metadata {
    sort: &'static str,
    tooltips: Tooltips,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
struct Tooltips {
    tc_eligible: &'static str,
    tc_self_ratio: &'static str,
    tc_total_ratio: &'static str,
}

const TOOLTIPS: Tooltips = Tooltips {
    tc_eligible: "Yes if the operator, or one that it calls, could run on Tensor Cores.",
    tc_self_ratio: "The percentage of its own device time that is known to be on Tensor Cores.",
    tc_total_ratio: "The percentage of its device time, with its children's, that is known to be on Tensor Cores.",
};

/// Times are whole microseconds and ratios are percent. Device times need a trace with device work.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "OperatorRow")]
pub struct Row {
    name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Text")]
    input_shape: Option<Text>,
    calls: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "i64")]
    device_self_duration: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "i64")]
    device_total_duration: Option<i64>,
    host_self_duration: i64,
    host_total_duration: i64,
    #[schemars(extend("enum" = [yes_or_no(true), yes_or_no(false)]))]
    tc_eligible: &'static str,
    tc_self_ratio: f64,
    tc_total_ratio: f64,
    /// The part in kernels whose use of Tensor Cores is unknown, where there is any. Not by call stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "f64")]
    tc_self_unknown_ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "f64")]
    tc_total_unknown_ratio: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "bool")]
    has_call_stack: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Text")]
    call_stack: Option<Text>,
}

fn table_of(mut groups: Vec<Group>, on_device: bool) -> Table {
    groups.sort_by_key(|group| Reverse((group.self_device, group.self_host)));
    let unknown_percent = |time, all| (time > 0).then(|| percent_of(time, all));
    let row = |group: Group| Row {
        name: group.name,
        input_shape: group.shape,
        calls: group.calls,
        device_self_duration: on_device.then(|| Micros(group.self_device).whole()),
        device_total_duration: on_device.then(|| Micros(group.device).whole()),
        host_self_duration: Micros(group.self_host).whole(),
        host_total_duration: Micros(group.host).whole(),
        tc_eligible: yes_or_no(group.eligible),
        tc_self_ratio: percent_of(group.self_tensor_core, group.self_device),
        tc_total_ratio: percent_of(group.tensor_core, group.device),
        tc_self_unknown_ratio: unknown_percent(group.self_unknown, group.self_device),
        tc_total_unknown_ratio: unknown_percent(group.unknown, group.device),
        has_call_stack: group.call_stack.is_none().then_some(group.has_call_stack),
        call_stack: group.call_stack,
    };
    let sort = if on_device { "device_self_duration" } else { "host_self_duration" };
    Table { metadata: Metadata { sort, tooltips: TOOLTIPS }, data: groups.into_iter().map(row).collect() }
}

pub fn table(tables: &dyn Source, selection: &Selection) -> Result<Table> {
    let mut groups = groups(tables, selection)?;
    if groups.iter().any(|group| group.has_call_stack) && frames_name_no_source(tables)? {
        groups.iter_mut().for_each(|group| group.has_call_stack = false);
    }
    Ok(table_of(groups, has_device_work(tables)?))
}

/// `has_call_stack` makes a dashboard offer the lines of source behind an operator. Stacks that were made from frames
/// with no `file(line): ` in their names have none to show.
fn frames_name_no_source(tables: &dyn Source) -> Result<bool> {
    select! { struct Frame from PythonCallRow { name: Text } }
    let mut has_frames = false;
    let names_source = any_row(tables, |frame: Frame| {
        has_frames = true;
        frame.name.contains("): ")
    })?;
    Ok(has_frames && !names_source)
}

select! {
    struct Call from OpRow {
        kind: Text,
        name: Text,
        input_shapes: Option<Text>,
        call_stack: Option<Text>,
        duration_ns: i64,
        self_host_ns: i64,
        device_ns: i64,
        self_device_ns: i64,
        tensor_core_ns: i64,
        self_tensor_core_ns: i64,
        tensor_core_eligible: bool,
    }
}

pub fn stacks(tables: &dyn Source, selection: &StackSelection) -> Result<Table> {
    let is_named = |name: &str| selection.op_name.as_deref().is_none_or(|wanted| wanted == name);
    let mut named = groups(tables, &Selection::BY_NAME)?;
    named.retain(|group| is_named(&group.name));
    if !named.iter().any(|group| group.has_call_stack) {
        return Err(lacks(match &selection.op_name {
            Some(name) if named.is_empty() => format!("the trace has no operator `{name}`"),
            Some(name) => format!("`{name}` has no call stacks in this trace: they need `with_stack=True`"),
            None => "the trace has no call stacks: they need `with_stack=True`".into(),
        }));
    }
    let wanted_shape = selection.input_shape.as_deref().filter(|_| selection.by_shape).map(|text| spaced(Some(text)));
    let mut groups = Groups::default();
    tables.for_each(|call: Call| {
        if is_operator(&call.kind) && is_named(&call.name) && call.call_stack.is_some() {
            let shape = selection.by_shape.then(|| spaced(call.input_shapes.as_deref()));
            if wanted_shape.is_none() || shape == wanted_shape {
                groups.add(group!(call, shape: shape, call_stack: call.call_stack, calls: 1, host: call.duration_ns));
            }
        }
        Ok(())
    })?;
    match wanted_shape {
        Some(shape) if groups.groups.is_empty() => Err(lacks(format!("no call with a stack has the shapes {shape}"))),
        _ => Ok(table_of(groups.groups, has_device_work(tables)?)),
    }
}

/// One operator's part of the answer for all of them.
pub fn stacks_of(all: &[u8], op_name: &str) -> Result<Vec<u8>> {
    let mut table: serde_json::Value = serde_json::from_slice(all)?;
    if let Some(rows) = table.get_mut("data").and_then(|rows| rows.as_array_mut()) {
        rows.retain(|row| row["name"] == op_name);
    }
    Ok(serde_json::to_vec(&table)?)
}
