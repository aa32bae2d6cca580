//! Builds the page of one trace: its findings, and then a section for each question.

mod advice;
mod memory;
mod op_profile;
mod roofline;
mod serving;
mod steps;
mod subject;
mod time;
mod work;

use anyhow::Result;

pub use self::steps::{MOST_STEPS, all_steps, step_count};
use self::subject::Subject;
use super::address::Address;
use super::link::Link;
use super::mood::Mood;
use super::page::{Block, Finding, Page, Section, Tile};
use super::site::Site;
use super::table::Table;
use super::text::{clipped, in_words, or_blank};
use super::{findings, names, timeline, whatif};
use crate::analysis::problems::ProblemRow;
use crate::figures::arrivals::has_status;
use crate::figures::capture::{self, Capture, Totals};
use crate::figures::damage;
use crate::figures::serving::Serving;
use crate::figures::timeline::typical_step;
use crate::lake::TraceEntry;
use crate::schema::{Source, Text, UnknownTrace};
use crate::tables::traces::LabelRow;
use crate::trace::Status;
use crate::units::{Unit, counted, peak_memory_title, percent, shows_as_zero};

pub fn page(site: &Site, id: &Text) -> Result<Page> {
    let entry = &site.lake.entry(id)?.ok_or_else(|| UnknownTrace(id.to_string()))?;
    let tables: &dyn Source = &site.lake.trace(id)?;
    let figures = Capture::new(std::slice::from_ref(entry), tables)?;
    let (labels, problems) = (tables.rows::<LabelRow>()?, tables.rows::<ProblemRow>()?);
    let lost_device_work = problems.iter().any(|problem| &*problem.kind == "launches_without_kernels");
    let trace = &Subject { site, entry, steps: tables.rows()?, tables, figures, lost_device_work };

    let mut page = Page {
        crumbs: names::way_to_run(entry),
        ..Page::new("Trace", &format!("{} · {}", entry.job, names::of_trace(entry)))
    };
    page.chips.extend(entry.rank.map(|rank| match entry.row.world_size {
        Some(size) => format!("Rank {rank} of {size}"),
        None => format!("Rank {rank}"),
    }));
    page.chips.extend(names::chips(entry));
    page.chips.extend(labels.iter().map(|label| clipped(&format!("{}={}", label.key, label.value), 200)));
    if has_status(entry, Status::Failed) {
        page.warnings.push(format!("This input could not be converted: {}", or_blank(&entry.row.error)));
        page.sections.push(about(entry, &problems));
        return Ok(page);
    }
    if has_status(entry, Status::Partial) {
        page.warnings.push(format!("The figures cover only a part of this trace. {}", damage::reason(problems.iter())));
    }
    let unmarked = problems.iter().find(|problem| &*problem.kind == "no_step_marks");
    page.warnings.extend(unmarked.map(|problem| problem.message.to_string()));
    page.warnings.extend(trace.figures.caveats()?.iter().map(|caveat| caveat.sentence(1)));
    let ranks = entry.row.capture_id.as_ref().map_or(Ok(0), |id| site.member_count(id))?;
    page.actions = actions(trace, ranks);
    let is_server = trace.steps.iter().any(|step| step.phase.is_some());
    let serving = if is_server { Serving::of(&trace.figures)? } else { None };
    page.tiles = tiles(trace, serving.as_ref())?;
    let mut sections = match entry.row.is_snapshot() {
        true => vec![memory::section(trace)?],
        false => serving.as_ref().map(serving::section).into_iter().chain(of_work(trace)?).collect(),
    };
    sections.push(about(entry, &problems));
    page.sections = [findings(trace, ranks, &sections)?]
        .into_iter()
        .chain(whatif::section(site, entry, ranks))
        .chain(sections)
        .collect();
    Ok(page)
}

fn of_work(trace: &Subject) -> Result<Vec<Section>> {
    Ok(vec![
        steps::section(trace)?,
        timeline::section(trace.site, &[(trace.entry, None)], "")?,
        time::utilization(trace)?,
        time::idle(trace)?,
        work::operators(trace)?,
        work::kernels(trace)?,
        work::tensor_cores(trace)?,
        roofline::section(trace)?,
        memory::section(trace)?,
        work::modules(trace)?,
        op_profile::section(trace)?,
    ])
}

fn actions(trace: &Subject, ranks: usize) -> Vec<Link> {
    let Subject { site, entry, .. } = trace;
    let mut actions = Vec::new();
    let capture = entry.row.capture_id.clone().filter(|_| ranks > 1);
    actions.extend(capture.map(|id| Link::to(format!("All {ranks} ranks"), Address::Capture(id))));
    actions.push(Link::to("History", Address::job(&entry.job)));
    let compare = Address::Diff { base: "".into(), new: entry.trace_id.clone() };
    actions.extend(site.served.then(|| Link::to("Compare with…", compare)));
    if trace.can_export() {
        let typical = typical_step(&trace.steps);
        let label = typical.map_or("Download for Perfetto".into(), |step| format!("Download step {step} for Perfetto"));
        actions.push(Link::download(label, &entry.trace_id, typical));
    }
    actions
}

fn tiles(trace: &Subject, serving: Option<&Serving>) -> Result<Vec<Tile>> {
    let totals = trace.figures.totals()?;
    let row = &trace.entry.row;
    let median = row.median_step_ns.filter(|_| row.complete_steps > Some(2));
    let median = median.map(|median| format!("; median {}", Unit::Nanos.show(median))).unwrap_or_default();
    let steps = format!("mean of {}{median}", counted(row.complete_steps, "complete step"));
    let snapshot = trace.figures.snapshot()?;
    let (token_ns, prefill) = serving.map(|it| (it.token_ns, it.prefill_tokens_per_s)).unwrap_or_default();
    let tiles = [
        Tile::of("Time per output token", Unit::Nanos, token_ns, "median decode step, with the gap before it"),
        Tile::of("Prefill", Unit::Count, prefill.map(f64::round), "tokens a second"),
        Tile::of("Step time", Unit::Nanos, row.mean_step_ns, steps),
        Tile::of("Computing", Unit::Share, row.compute_utilization, "of the time, a compute kernel runs"),
        tensor_core_tile(&totals),
        Tile::of(
            "FLOPs",
            Unit::Share,
            totals.flops_utilization,
            format!("of the peak; {} of compute has a formula", Unit::Share.show(totals.formula_share)),
        ),
        Tile::of("Utilization", Unit::Share, row.utilization, "of the time, any kernel runs"),
        match row.peak_memory_on_cpu == Some(true) {
            true => Tile::of(peak_memory_title(true), Unit::Bytes, row.peak_memory_bytes, "allocated on the host"),
            false => Tile::of(peak_memory_title(false), Unit::Bytes, row.peak_memory_bytes, "allocated on one device"),
        },
        Tile::of("Reserved", Unit::Bytes, snapshot.as_ref().map(|it| it.reserved_bytes), "at the dump"),
        Tile::of(
            "Unusable",
            Unit::Bytes,
            snapshot.as_ref().map(|it| it.unusable_bytes),
            "free, in segments partly in use",
        ),
        Tile::of("Growth", Unit::Bytes, snapshot.and_then(|it| it.growth_bytes), "in each iteration"),
        Tile::of("Recorded", Unit::Nanos, row.duration_ns, counted(row.event_count, "event")),
    ];
    Ok(tiles.into_iter().flatten().collect())
}

/// A trace that was converted before there was a share of compute has only that of all kernels.
fn tensor_core_tile(totals: &Totals) -> Option<Tile> {
    let (share, note) = match totals.tensor_core_unknown_share {
        None => {
            (totals.tensor_core_share.filter(|_| totals.compute_utilization.is_none()), "of the kernel time".into())
        }
        Some(unknown) if shows_as_zero(unknown) => (totals.compute_tensor_core_share, "of compute".to_owned()),
        Some(unknown) => (totals.compute_tensor_core_share, format!("of compute; {} unknown", percent(unknown))),
    };
    Tile::of("Tensor Cores", Unit::Share, share, note)
}

fn findings(trace: &Subject, ranks: usize, sections: &[Section]) -> Result<Section> {
    let finding = |row: &capture::Finding| {
        let capture = trace
            .entry
            .row
            .capture_id
            .clone()
            .filter(|_| ranks > 1 && matches!(&*row.rule, "communication" | "straggler" | "small_collectives"));
        let links = capture.map(|id| Link::to("See the ranks", Address::Capture(id))).into_iter().collect();
        Finding { links, ..findings::card(trace.site, row, sections) }
    };
    let findings = trace.figures.findings()?.iter().map(finding).collect();
    Ok(Section::new("findings", "Findings", "No rule found anything to improve in this trace.")
        .filled("What to try, with the largest gain first. Gains do not add up.", [Block::Findings(findings)]))
}

fn about(entry: &TraceEntry, problems: &[ProblemRow]) -> Section {
    let row = &entry.row;
    let facts = [
        ("Trace id", entry.trace_id.to_string()),
        ("Source", row.source.to_string()),
        ("Host", or_blank(&row.host).into()),
        ("Format", or_blank(&row.format).into()),
        ("Size", row.source_bytes.map(|bytes| Unit::Bytes.show(bytes)).unwrap_or_default()),
        ("Status", row.status.to_string()),
        ("Converted", format!("{} UTC, by tracemill {}", Unit::Date.show(row.converted_at), row.converter_version)),
    ];
    let facts =
        facts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.into(), clipped(&text, 1000)));
    let problems = (Table::of("problems", "Problems in the input", problems)
        .word("Problem", |row| in_words(&row.kind)))
    .word("Severity", |row| &row.severity)
    .mood(|row| Some(Mood::of(&row.severity)))
    .prose("What it means", |row| &row.message)
    .count("Times", |row| row.occurrences);
    Section::new("about", "About this trace", "").filled("", [Block::Facts(facts.collect()), problems.done().block()])
}
