//! The page of a capture: its ranks side by side, how their communication overlaps, and who waits for whom.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::address::Address;
use super::chart::{Axis, Chart, Label, Layer, Tone};
use super::fleet::{mean_step, utilization};
use super::page::{Block, Finding, Link, Mood, Page, Section, Tile};
use super::step_parts::{self, MeanStep, rows_by_trace};
use super::table::{Table, or_blank};
use super::units::{Unit, counted, ratio, total};
use super::{Site, names, trace};
use crate::analysis::collectives::CollectiveRow;
use crate::analysis::findings::FindingRow;
use crate::analysis::problems::ProblemRow;
use crate::analysis::rank_stats::RankRow;
use crate::analysis::steps::StepRow;
use crate::lake::TraceEntry;
use crate::schema::{Source, Text, select};
use crate::views::lacks;

const PER_STEP: (&str, Axis) = ("Rank", Axis("Time per step", Unit::Nanos));
const NO_COLLECTIVES: &str =
    "The capture has no collectives. Profile a `torch.distributed` job with `ProfilerActivity.CPU` and `.CUDA`.";

struct Rank<'a> {
    entry: &'a TraceEntry,
    step: MeanStep,
    waits: RankRow,
}

impl Rank<'_> {
    fn address(&self) -> Address {
        Address::Trace(self.entry.trace_id.clone())
    }
}

fn labels<'a>(ranks: &'a [Rank]) -> impl Iterator<Item = Label> + 'a {
    ranks.iter().map(|rank| {
        let name = rank.entry.rank.map_or_else(|| rank.entry.row.worker.to_string(), |rank| rank.to_string());
        Label(if rank.waits.is_straggler { format!("{name} (straggler)") } else { name }, Some(rank.address()))
    })
}

pub fn page(site: &Site, id: &Text) -> Result<Page> {
    let members = site.members(id)?;
    let first = members.first().ok_or_else(|| lacks(format!("the lake holds no capture `{id}`")))?;
    let tables: &dyn Source = &site.lake.select(members.iter().map(|member| &member.trace_id))?;
    let (steps, mut waits) = (rows_by_trace::<StepRow>(tables)?, rows_by_trace::<RankRow>(tables)?);
    let mut ranks = Vec::new();
    for entry in &members {
        let step = MeanStep::of(steps.get(&entry.trace_id).into_iter().flatten());
        let waits = waits.remove(&entry.trace_id).and_then(|mut rows| rows.pop()).unwrap_or_default();
        ranks.push(Rank { entry, step, waits });
    }
    let problems = tables
        .rows::<ProblemRow>()?
        .into_iter()
        .filter(|row| matches!(&*row.kind, "missing_ranks" | "unequal_collectives"));
    let mut warnings: BTreeSet<_> = problems.map(|row| row.message.to_string()).collect();
    let partial = members.iter().filter(|member| names::is_partial(member)).count();
    warnings.extend((partial > 0).then(|| format!("Cut short: {} of {}.", partial, counted(members.len(), "trace"))));
    let rank = |is_straggler| ranks.iter().find(|rank| rank.waits.is_straggler == is_straggler);
    let comparison = rank(false).zip(rank(true)).map(|(other, straggler)| {
        let label = format!("Compare the straggler with {}", names::of_member(other.entry));
        Link::to(label, Address::Diff { base: other.entry.trace_id.clone(), new: straggler.entry.trace_id.clone() })
    });
    Ok(Page {
        crumbs: names::way_to_run(first),
        chips: names::chips(first),
        actions: [Link::to("History", Address::Job(first.job.clone(), 1))]
            .into_iter()
            .chain(comparison.filter(|_| site.served))
            .collect(),
        warnings: warnings.into_iter().take(5).collect(),
        tiles: tiles(&members, &ranks),
        sections: vec![
            findings(tables, &ranks)?,
            side_by_side(&ranks),
            overlap(&ranks),
            waiting(&ranks),
            collectives(tables, &members)?,
        ],
        ..Page::new("Capture", &first.run)
    })
}

fn tiles(members: &[TraceEntry], ranks: &[Rank]) -> Vec<Tile> {
    let sum = |figure: fn(&MeanStep) -> f64| total(ranks.iter().map(|rank| figure(&rank.step)));
    let world = members[0].row.world_size.map(|size| format!("of a world of {size}")).unwrap_or_default();
    let straggler = match ranks.iter().find(|rank| rank.waits.is_straggler) {
        Some(rank) => {
            let note = format!("others wait {} a step", Unit::Nanos.show(rank.waits.caused_wait_per_step_ns));
            Some(Tile::text("Straggler", names::of_member(rank.entry), note).mood_if(true, Mood::Warning))
        }
        None => are_matched(ranks).then(|| Tile::text("Straggler", "None".into(), "no rank clearly comes last")),
    };
    let exposed = ratio(sum(MeanStep::exposed_communication), sum(|step| step.duration));
    let tiles = [
        Tile::of("Ranks", Unit::Count, ranks.len(), world),
        Tile::of("Step time", Unit::Nanos, mean_step(members.iter()), "mean over the ranks"),
        Tile::of("Utilization", Unit::Share, utilization(members.iter()), "of the time, a kernel runs"),
        Tile::of("Exposed communication", Unit::Share, exposed, "of the step"),
        straggler,
    ];
    tiles.into_iter().flatten().collect()
}

fn are_matched(ranks: &[Rank]) -> bool {
    ranks.iter().any(|rank| rank.waits.matched_collectives > 0)
}

/// Of the ranks that raise a rule, the one with the most at stake speaks for all.
fn findings(tables: &dyn Source, ranks: &[Rank]) -> Result<Section> {
    let rows = rows_by_trace::<FindingRow>(tables)?;
    let mut rules: BTreeMap<&Text, Vec<(&FindingRow, &Rank)>> = BTreeMap::new();
    for rank in ranks {
        for row in rows.get(&rank.entry.trace_id).into_iter().flatten() {
            rules.entry(&row.rule).or_default().push((row, rank));
        }
    }
    let mut worst: Vec<_> = rules
        .values()
        .filter_map(|raised| Some((*raised.iter().max_by_key(|(row, _)| row.impact_ns)?, raised.len())))
        .collect();
    worst.sort_by_key(|((row, _), _)| std::cmp::Reverse(row.impact_ns));
    let finding = |((row, rank), raised): ((&FindingRow, &Rank), usize)| {
        let others = if raised > 1 { format!(", the worst of {raised}") } else { String::new() };
        let link = Link::to(format!("{}{others}", names::of_member(rank.entry)), rank.address());
        let evidence = match &*row.rule {
            "straggler" => Some("waits"),
            "communication" => Some("overlap"),
            _ => None,
        };
        Finding { evidence, links: vec![link], ..trace::finding(row, rank.entry.row.mean_step_ns) }
    };
    Ok(Section::new("findings", "Findings", "No rule found anything to improve in these traces.").filled(
        "What to try, from the rank with the most at stake.",
        [Block::Findings(worst.into_iter().map(finding).collect())],
    ))
}

fn side_by_side(ranks: &[Rank]) -> Section {
    let parts: Vec<_> = ranks.iter().map(|rank| rank.step.parts).collect();
    let chart = Chart::stacks("The mean step of each rank", PER_STEP, labels(ranks), step_parts::layers(&parts));
    let table = (Table::of_first(1024, "ranks", "", ranks).number("Rank", |rank| rank.entry.rank))
        .name("Trace", |rank| &rank.entry.row.worker)
        .to(|rank| Some(rank.address()))
        .word("State", |rank| if rank.waits.is_straggler { "straggler" } else { "" })
        .mood(|_| Some(Mood::Warning))
        .name("Host", |rank| or_blank(&rank.entry.row.host))
        .time("Step", |rank| rank.entry.row.mean_step_ns)
        .share("Utilization", |rank| rank.entry.row.utilization)
        .share("Hidden", |rank| ratio(rank.step.overlap, rank.step.communication))
        .meaning("The share of its communication that runs beside compute")
        .time("Waits", |rank| rank.waits.wait_per_step_ns)
        .meaning("What it waits for other ranks in a step")
        .bars(Tone::Wait)
        .count("Came last", |rank| rank.waits.times_last)
        .meaning("The collectives to which it came last")
        .bytes("Peak memory", |rank| rank.entry.row.peak_memory_bytes);
    Section::new("ranks", "Ranks side by side", "")
        .filled("Click a rank to open its trace.", [chart.whole(), table.done().block()])
}

fn overlap(ranks: &[Rank]) -> Section {
    let section = Section::new("overlap", "Overlap", NO_COLLECTIVES);
    if ranks.iter().all(|rank| rank.step.communication == 0.0) {
        return section;
    }
    let layer = |name, tone, time: fn(&MeanStep) -> f64| {
        Layer::new(name, tone, ranks.iter().map(|rank| time(&rank.step).max(0.0)))
    };
    let layers = [
        layer("Compute alone", Tone::Compute, |step| step.computation - step.overlap),
        layer("Both at once", Tone::Overlap, |step| step.overlap),
        layer("Communication alone", Tone::Communication, MeanStep::exposed_communication),
        layer("Neither", Tone::Idle, |step| step.duration - step.computation - step.exposed_communication()),
    ];
    section.filled(
        "Communication that runs beside compute is hidden. What runs alone makes the step longer.",
        [Chart::stacks("Compute and communication in the mean step", PER_STEP, labels(ranks), layers).whole()],
    )
}

fn waiting(ranks: &[Rank]) -> Section {
    let why = match ranks.iter().any(|rank| rank.waits.collectives > 0) {
        true => "No collective was matched across ranks. Convert all ranks of a capture from one folder.",
        false => NO_COLLECTIVES,
    };
    let layer = |name, tone, time: fn(&RankRow) -> Option<i64>| {
        Layer::new(name, tone, ranks.iter().map(|rank| time(&rank.waits)))
    };
    let axes = ("Rank", Axis("Time in the whole capture", Unit::Nanos));
    let own = [
        layer("Transferring", Tone::Communication, |row| row.transfer_ns),
        layer("Waiting", Tone::Wait, |row| row.wait_ns),
    ];
    let caused = [layer("Waiting, summed over the other ranks", Tone::Wait, |row| row.caused_wait_ns)];
    Section::new("waits", "Waits and the straggler", why).filled(
        "In each collective, the rank with the shortest duration came last, and the others waited for it.",
        [
            Chart::stacks("Time in collectives", axes, labels(ranks), own).half(),
            Chart::stacks("The wait that each rank caused", axes, labels(ranks), caused).half(),
        ],
    )
}

fn collectives(tables: &dyn Source, members: &[TraceEntry]) -> Result<Section> {
    select! {
        struct Call from CollectiveRow {
            name: Text,
            bytes: Option<i64>,
            group_size: Option<i64>,
            duration_ns: i64,
            transfer_ns: Option<i64>,
            wait_ns: Option<i64>,
            bus_bytes_per_s: Option<f64>,
        }
    }
    #[derive(Default)]
    struct Sums {
        calls: usize,
        duration: f64,
        matched: usize,
        transfer: f64,
        wait: f64,
        /// Bus bandwidth times transfer time, and that time.
        bus: (f64, f64),
    }
    let mut groups: BTreeMap<_, Sums> = BTreeMap::new();
    tables.for_each(|call: Call| {
        let sums = groups.entry((call.name, call.bytes, call.group_size)).or_default();
        sums.calls += 1;
        sums.duration += call.duration_ns as f64;
        sums.matched += usize::from(call.transfer_ns.is_some());
        sums.transfer += total([call.transfer_ns]);
        sums.wait += total([call.wait_ns]);
        if let Some((rate, time)) = call.bus_bytes_per_s.zip(call.transfer_ns) {
            sums.bus = (sums.bus.0 + rate * time as f64, sums.bus.1 + time as f64);
        }
        Ok(())
    })?;
    let mut rows: Vec<_> = groups.into_iter().collect();
    rows.sort_by(|left, right| right.1.duration.total_cmp(&left.1.duration));
    let table = (Table::of("collectives", "", &rows).code("Collective", |((name, ..), _)| name))
        .bytes("Size", |((_, bytes, _), _)| *bytes)
        .count("Ranks", |((.., ranks), _)| *ranks)
        .count("Calls", |(_, sums)| sums.calls)
        .meaning("Summed over the ranks")
        .time("Time per rank", |(_, sums)| ratio(sums.duration, members.len()))
        .bars(Tone::Communication)
        .time("Mean transfer", |(_, sums)| ratio(sums.transfer, sums.matched))
        .time("Mean wait", |(_, sums)| ratio(sums.wait, sums.matched))
        .figure("Bus bandwidth", Unit::BytesPerSecond, |(_, sums)| ratio(sums.bus.0, sums.bus.1))
        .meaning("The speed of one rank's link during the transfer");
    Ok(Section::new("collectives", "Collectives", NO_COLLECTIVES)
        .filled("By name and size, over the whole capture.", [table.done().block()]))
}
