//! The page of one trace: its findings, and then a section for each question.

mod memory;
mod op_profile;
mod roofline;
mod time;
mod work;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::address::Address;
use super::page::{Block, Finding, Link, Mood, Page, Section, Tile, in_words};
use super::table::{Table, or_blank};
use super::units::{Unit, clipped, counted, ratio};
use super::{Site, names};
use crate::analysis::findings::FindingRow;
use crate::analysis::problems::ProblemRow;
use crate::analysis::steps::StepRow;
use crate::api::ROUTES;
use crate::lake::{Selection, TraceEntry};
use crate::schema::UnknownTrace;
use crate::schema::{Projection, Source, Text};
use crate::tables::traces::LabelRow;
use crate::views::Refusal;

/// The trace that the sections are about.
struct Subject<'a> {
    site: &'a Site<'a>,
    entry: &'a TraceEntry,
    tables: Selection,
    steps: Vec<StepRow>,
}

impl Subject<'_> {
    fn rows<R: Projection>(&self) -> Result<Vec<R>> {
        (&self.tables as &dyn Source).rows()
    }

    /// A view, from its file or else from its route. `Err` inside says what the trace lacks for it.
    fn view<T: DeserializeOwned>(&self, file: &str, route: &str) -> Result<Result<T, Refusal>> {
        let (lake, id) = (self.site.lake, &self.entry.trace_id);
        let mut json = lake.view_file(id, file)?.unwrap_or_default();
        if json.is_empty()
            && let Some(route) = ROUTES.iter().find(|other| other.path == route)
            && let Err(error) = route.answer(lake, &[("trace_id".into(), id.to_string())], &mut json)
        {
            return Refusal::of(&error).map(Err).ok_or(error);
        }
        Ok(Ok(serde_json::from_slice(&json)?))
    }

    fn is_pytorch(&self) -> bool {
        self.entry.row.format.as_deref() == Some("kineto")
    }

    /// What fills a section: an option of PyTorch's profiler, or a sentence for the other profilers.
    fn advice(&self, pytorch: &'static str, others: &'static str) -> &'static str {
        if self.is_pytorch() { pytorch } else { others }
    }

    fn no_device_work(&self) -> &'static str {
        self.advice(
            "The trace has no device work. Record it with `activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]`.",
            "The profile has no device work. Record it on a GPU or TPU, with `device_tracer_level=1`.",
        )
    }

    fn can_export(&self) -> bool {
        self.site.served && self.entry.row.has_event_tables != Some(false)
    }
}

fn device_name(device: Option<i64>) -> String {
    device.map_or("Device".into(), |device| format!("Device {device}"))
}

pub fn page(site: &Site, id: &Text) -> Result<Page> {
    let entry = &site.lake.entry(id)?.ok_or_else(|| UnknownTrace(id.to_string()))?;
    let tables = site.lake.trace(id)?;
    let trace = &Subject { site, entry, steps: (&tables as &dyn Source).rows()?, tables };
    let (labels, problems) = (trace.rows::<LabelRow>()?, trace.rows::<ProblemRow>()?);

    let mut page = Page {
        crumbs: names::way_to_run(entry),
        ..Page::new("Trace", &format!("{} · {}", entry.job, entry.row.worker))
    };
    page.chips.extend(entry.rank.map(|rank| match entry.row.world_size {
        Some(size) => format!("Rank {rank} of {size}"),
        None => format!("Rank {rank}"),
    }));
    page.chips.extend(names::chips(entry));
    page.chips.extend(labels.iter().map(|label| clipped(&format!("{}={}", label.key, label.value), 200)));
    if names::has_failed(entry) {
        page.warnings.push(format!("This input could not be converted: {}", or_blank(&entry.row.error)));
        page.sections.push(about(entry, &problems));
        return Ok(page);
    }
    if names::is_partial(entry) {
        page.warnings.push("This trace was cut short. The figures cover only what was there.".into());
    }
    let unmarked = problems.iter().find(|problem| &*problem.kind == "no_step_marks");
    page.warnings.extend(unmarked.map(|problem| problem.message.to_string()));
    page.actions = actions(trace)?;
    page.tiles = tiles(trace);
    page.sections = vec![
        findings(trace)?,
        time::steps(trace)?,
        time::utilization(trace)?,
        time::idle(trace)?,
        work::operators(trace)?,
        work::kernels(trace)?,
        work::tensor_cores(trace)?,
        roofline::section(trace)?,
        memory::section(trace)?,
        work::modules(trace)?,
        op_profile::section(trace)?,
        about(entry, &problems),
    ];
    Ok(page)
}

fn actions(trace: &Subject) -> Result<Vec<Link>> {
    let Subject { site, entry, .. } = trace;
    let mut actions = Vec::new();
    if let Some(capture) = &entry.row.capture_id {
        let members = site.members(capture)?.len();
        actions
            .extend((members > 1).then(|| Link::to(format!("All {members} ranks"), Address::Capture(capture.clone()))));
    }
    actions.push(Link::to("History", Address::Job(entry.job.clone(), 1)));
    let compare = Address::Diff { base: "".into(), new: entry.trace_id.clone() };
    actions.extend(site.served.then(|| Link::to("Compare with…", compare)));
    let mut complete: Vec<_> = trace.steps.iter().filter(|step| step.complete).collect();
    complete.sort_by_key(|step| step.duration_ns);
    if trace.can_export() {
        let typical = complete.get(complete.len() / 2).map(|step| step.step);
        let label = typical.map_or("Download for Perfetto".into(), |step| format!("Download step {step} for Perfetto"));
        actions.push(Link::download(label, &entry.trace_id, typical));
    }
    Ok(actions)
}

fn tiles(trace: &Subject) -> Vec<Tile> {
    let row = &trace.entry.row;
    let steps = format!("mean of {}", counted(row.complete_steps, "complete step"));
    let tiles = [
        Tile::of("Step time", Unit::Nanos, row.mean_step_ns, steps),
        Tile::of("Utilization", Unit::Share, row.utilization, "of the time, a kernel runs"),
        Tile::of(
            "Tensor Cores",
            Unit::Share,
            row.tensor_core_ratio.filter(|_| work::knows_tensor_cores(trace)),
            "of the kernel time",
        ),
        Tile::of("Peak memory", Unit::Bytes, row.peak_memory_bytes, "allocated on one device"),
        Tile::of("Recorded", Unit::Nanos, row.duration_ns, counted(row.event_count, "event")),
    ];
    tiles.into_iter().flatten().collect()
}

pub fn finding(row: &FindingRow, step_ns: Option<i64>) -> Finding {
    let share = ratio(row.impact_ns, step_ns).map(|share| format!("{} of the step", Unit::Share.show(share)));
    Finding {
        mood: Mood::of(&row.severity),
        title: in_words(&row.rule),
        message: clipped(&row.message, 2000),
        figure: row.impact_ns.map(|time| (Unit::Nanos.show(time), share.unwrap_or("a step".into()))),
        ..Finding::default()
    }
}

fn evidence(rule: &str) -> Option<&'static str> {
    Some(match rule {
        "dataloader" | "exposed_copies" => "steps",
        "low_utilization" => "utilization",
        "host_bound" | "synchronize" | "allocator" | "compile" | "launch_latency" => "idle",
        "fusion" | "dominant_kernel" => "kernels",
        "tensor_cores" => "tensor-cores",
        "roofline" => "roofline",
        "out_of_memory" | "memory_headroom" => "memory",
        _ => return None,
    })
}

fn findings(trace: &Subject) -> Result<Section> {
    let finding = |row: &FindingRow| {
        let capture =
            trace.entry.row.capture_id.clone().filter(|_| matches!(&*row.rule, "communication" | "straggler"));
        let links = capture.map(|id| Link::to("See the ranks", Address::Capture(id))).into_iter().collect();
        Finding { evidence: evidence(&row.rule), links, ..finding(row, trace.entry.row.mean_step_ns) }
    };
    let findings = trace.rows::<FindingRow>()?.iter().map(finding).collect();
    Ok(Section::new("findings", "Findings", "No rule found anything to improve in this trace.")
        .filled("What to try, with the most time at stake first. The times can overlap.", [Block::Findings(findings)]))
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
