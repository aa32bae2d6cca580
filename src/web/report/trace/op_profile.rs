//! XProf's op profile: a tree of programs, categories and ops, with their use of the device.

use anyhow::Result;
use serde::Deserialize;

use super::Subject;
use crate::views::xprof::op_profile;
use crate::web::report::chart::{Axis, Bar, Chart, Tone};
use crate::web::report::page::{Block, Section};
use crate::web::report::table::Table;
use crate::web::report::units::{Unit, clipped, ratio};

/// The children that a node keeps, by its depth. The largest come first.
const MOST_CHILDREN: [usize; 4] = [30, 20, 10, 3];

/// The view `op_profile`, as far as the page needs it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    by_category: Node,
    by_program: Node,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    name: String,
    metrics: Metrics,
    children: Vec<Node>,
    num_children: usize,
    xla: Option<Instruction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metrics {
    /// The share of the peak rate, times the node's share of the time.
    flops: Option<f64>,
    bandwidth_utils: Vec<Option<f64>>,
    /// In picoseconds.
    raw_time: i64,
    occurrences: i64,
}

#[derive(Deserialize)]
struct Instruction {
    expression: String,
    provenance: String,
}

impl Node {
    fn nanos(&self) -> f64 {
        self.metrics.raw_time as f64 / 1000.0
    }

    /// Instructions inside a fusion have no time of their own.
    fn timed_children(&self, depth: usize) -> impl Iterator<Item = &Node> {
        let timed = self.children.iter().filter(|child| child.metrics.raw_time > 0);
        timed.take(MOST_CHILDREN.get(depth).copied().unwrap_or(0))
    }

    fn flatten<'a>(&'a self, depth: usize, rows: &mut Vec<(&'a Node, usize)>) {
        for child in self.timed_children(depth) {
            rows.push((child, depth));
            child.flatten(depth + 1, rows);
        }
    }
}

pub fn section(trace: &Subject) -> Result<Section> {
    let why = "XProf's op profile comes from a JAX or TensorFlow profile, such as `jax.profiler.trace` records.";
    let section = Section::new("op-profile", "Op profile", why);
    let Some(view) = op_profile(&trace.tables)? else { return Ok(section) };
    let profile: Profile = serde_json::from_value(serde_json::to_value(view)?)?;
    let tone = |name: &str| match name {
        "IDLE" => Tone::Idle,
        _ if name.starts_with("copy") => Tone::Copy,
        _ if ["all-", "reduce-scatter", "collective-"].iter().any(|start| name.starts_with(start)) => {
            Tone::Communication
        }
        _ => Tone::Compute,
    };
    let categories =
        profile.by_category.children.iter().map(|node| Bar::new(&node.name, node.nanos(), tone(&node.name)));
    Ok(section.filled(
        "The ops' self time, summed over all cores, and how much of the device's peaks they use.",
        [
            Chart::ranking("By category", Axis("Time on all cores", Unit::Nanos), categories).whole(),
            Block::tabs([
                tree("programs", "By program", &profile.by_program),
                tree("categories", "By category", &profile.by_category),
            ]),
        ],
    ))
}

fn tree(id: &'static str, title: &'static str, root: &Node) -> Table {
    let mut rows = Vec::new();
    root.flatten(0, &mut rows);
    let share = |node: &Node| ratio(node.metrics.raw_time, root.metrics.raw_time);
    let name = |node: &Node, depth: usize| match node.timed_children(depth + 1).count() {
        kept if kept > 0 && kept < node.num_children => {
            format!("{} (largest {kept} of {})", node.name, node.num_children)
        }
        _ => node.name.clone(),
    };
    let text = |xla: &Instruction| {
        format!("{}\n{}", clipped(&xla.provenance, 400), clipped(&xla.expression, 600)).trim().to_owned()
    };
    (Table::of_first(1500, id, title, &rows).code("Op", |&(node, depth)| name(node, depth)).depth(|&(_, depth)| depth))
        .detail(|(node, _)| node.xla.as_ref().map(text))
        .count("Runs", |(node, _)| Some(node.metrics.occurrences).filter(|&runs| runs > 0))
        .time("Time", |(node, _)| node.nanos())
        .bars(Tone::Neutral)
        .share("Share", |(node, _)| share(node))
        .share("FLOPs used", |(node, _)| ratio(node.metrics.flops, share(node)))
        .meaning("Its rate over the device's peak")
        .share("HBM used", |(node, _)| node.metrics.bandwidth_utils.first().copied().flatten())
        .meaning("Its bandwidth over the peak of HBM")
        .done()
}
