//! Packs the report into one file: the pages that matter most, until it has its size.

use std::io::Write;

use anyhow::{Result, ensure};
use base64::Engine;
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::address::{Address, List, Listing};
use super::page::{Page, Section};
use super::render::{self, File, Packed};
use super::site::{FleetCache, Site};
use super::{dispatch, fleet, names, timeline, trace};
use crate::figures::fleet::{Fleet, Job, Night};
use crate::lake::{Lake, TraceEntry};
use crate::memory::{self, Exceeded};
use crate::query;
use crate::schema::Text;
use crate::selection::Selection;
use crate::units::Unit;

/// What a page takes in the file beside its address and its data.
const WRAPPING_BYTES: usize = 64;
/// Kept free for the sentence on what was left out.
const NOTICE_BYTES: usize = 1024;

/// The jobs whose newest timelines go in before the pages of older nights.
const EARLY_TIMELINES: usize = 5;

pub struct FileOptions {
    pub selection: Selection,
    /// The base and the new side of a diff to open on.
    pub diff: Option<(String, String)>,
    pub max_bytes: usize,
    /// Of one capture.
    pub max_ranks: usize,
}

pub struct Written {
    pub html: String,
    pub pages: usize,
    /// A sentence on what did not fit.
    pub left_out: Option<String>,
    /// A sentence for each page that is past the memory limit, and so says only that.
    pub refused: Vec<String>,
}

pub fn write_file(lake: &Lake, options: &FileOptions) -> Result<Written> {
    let (chosen, cache) = (chosen(lake, options)?, FleetCache::default());
    let site = Site { lake, chosen: chosen.as_deref(), served: false, fleet: &cache };
    // Before the pool starts: a thread of it that waits for a query takes up another page, and would wait for itself.
    let (fleet, _) = (site.fleet()?, site.changes()?);
    let home = match (&options.diff, site.chosen, &fleet.jobs[..]) {
        (Some((base, new)), ..) => Address::Diff { base: base.as_str().into(), new: new.as_str().into() },
        (_, Some([only]), _) => Address::Trace(only.trace_id.clone()),
        (_, Some(all), [job]) if job.newest().members.len() == all.len() => names::address_of(job.newest()),
        _ => Address::Fleet,
    };
    let page = dispatch::page(&site, &home)?;
    let (lake_name, body) = (names::of_lake(lake), render::body(&page, false)?);
    let file = File { lake: &lake_name, title: &page.title, home: (&home, &body), pages: &[], left_out: None };

    let least = render::file_document(&file)?.len() + NOTICE_BYTES;
    ensure!(
        least <= options.max_bytes,
        "the first page alone takes {:.1} MB: raise --max-mb",
        least as f64 / 1e6 + 0.05
    );
    let [wanted, surplus] = within_ranks(&site, &fleet, wanted(&site, &fleet, (&home, &page))?, options.max_ranks)?;
    let threads = rayon::ThreadPoolBuilder::new().stack_size(query::STACK_BYTES);
    let threads = threads.start_handler(|_| memory::watch_thread(true)).build()?;
    let mut refused = Vec::new();
    let pages = threads.install(|| packed(&site, &wanted, options.max_bytes - least, &mut refused))?;
    let left_out = left_out(&wanted, pages.len(), &surplus);
    let html = render::file_document(&File { pages: &pages, left_out: left_out.as_deref(), ..file })?;
    Ok(Written { html, pages: pages.len() + 1, left_out, refused })
}

/// In order of id.
fn chosen(lake: &Lake, options: &FileOptions) -> Result<Option<Vec<TraceEntry>>> {
    let mut chosen = options.selection.entries(lake)?;
    for side in options.diff.iter().flat_map(|(base, new)| [base, new]) {
        chosen.get_or_insert_default().extend(Selection::run_or_trace(lake, side)?);
    }
    if let Some(chosen) = &mut chosen {
        chosen.sort_by(|left, right| left.trace_id.cmp(&right.trace_id));
        chosen.dedup_by(|left, right| left.trace_id == right.trace_id);
    }
    Ok(chosen)
}

/// Every page but the first, with those that matter most in front: the lists, the newest capture of each job with one
/// of its ranks, the other ranks, and then the nights before in the same way. Most timelines come last, since
/// one takes the room of many pages.
fn wanted(site: &Site, fleet: &Fleet, (home, first): (&Address, &Page)) -> Result<Vec<Address>> {
    let traces = site.traces()?;
    let trace = |&place: &usize| Address::Trace(traces[place].trace_id.clone());
    let pages = |address: Address, rows: usize| {
        let page = move |page| address.clone().with(Listing { page, ..Listing::default() });
        (0..rows.div_ceil(site.page_size()).max(1)).map(page)
    };
    let timelines = |members: &[usize], most: usize| -> Vec<Address> {
        let with_events = members.iter().map(|&place| &traces[place]).filter(|trace| timeline::has_events(trace));
        with_events.take(most).map(|trace| Address::Timeline(trace.trace_id.clone())).collect()
    };
    let mut wanted = vec![Address::Fleet];
    wanted.extend(first.sections.iter().flat_map(Section::timelines).cloned().map(Address::Timeline));
    wanted.extend(List::ALL.map(Address::list));
    wanted.extend(fleet.failures.keys().map(Address::job));
    let mut jobs: Vec<&Job> = fleet.jobs.iter().collect();
    for age in 0.. {
        jobs.retain(|job| age < job.nights.len());
        let nights: Vec<(&Job, &Night)> =
            jobs.iter().map(|&job| (job, &job.nights[job.nights.len() - 1 - age])).collect();
        for &(job, night) in &nights {
            let id = &night.totals.capture_id;
            wanted.extend(pages(Address::job(&job.name), job.nights.len()).filter(|_| age == 0));
            wanted.extend([Address::run(&night.totals.run), names::address_of(night)]);
            wanted.extend(night.slow.as_ref().map(|_| Address::Regression(id.clone())));
            wanted.extend(night.verdict.as_ref().map(|_| Address::Change(id.clone())));
            wanted.extend(night.members.first().map(trace));
        }
        if age == 0 {
            wanted.extend(fleet.stragglers.iter().map(|straggler| Address::Trace(straggler.trace_id.clone())));
            wanted.extend(fleet.waste.iter().map(|finding| Address::Trace(finding.trace_id.clone())));
            wanted
                .extend(List::ALL.into_iter().flat_map(|list| pages(Address::list(list), fleet::length(fleet, list))));
            let stragglers = fleet.stragglers.iter().take(EARLY_TIMELINES);
            let is_straggler = |&place: &usize| stragglers.clone().any(|it| it.trace_id == traces[place].trace_id);
            wanted.extend(timelines(&Vec::from_iter((0..traces.len()).filter(is_straggler)), usize::MAX));
            wanted.extend(nights.iter().take(EARLY_TIMELINES).flat_map(|(_, night)| timelines(&night.members, 2)));
        }
        wanted.extend(nights.iter().flat_map(|(_, night)| night.members.iter().map(trace)));
        if jobs.is_empty() {
            break;
        }
    }
    wanted.extend(fleet.runs.iter().flat_map(|run| pages(Address::run(&run.name), run.counts.traces)));
    wanted.extend(fleet.newest_first.iter().map(trace));
    for long in traces.iter().filter(|trace| trace.row.complete_steps > Some(trace::MOST_STEPS as i64 / 2)) {
        let steps = trace::step_count(site, &long.trace_id)?;
        let address = Address::Steps(long.trace_id.clone(), Listing::default());
        wanted.extend(pages(address, steps).filter(|_| steps > trace::MOST_STEPS));
    }
    wanted.extend(timelines(&fleet.newest_first, usize::MAX));
    let mut seen: HashSet<_> = [home.clone()].into_iter().collect();
    wanted.retain(|address| seen.insert(address.clone()));
    Ok(wanted)
}

/// Parts the pages of `most` ranks of each capture from those of its others: the stragglers, and then the first.
fn within_ranks(site: &Site, fleet: &Fleet, wanted: Vec<Address>, most: usize) -> Result<[Vec<Address>; 2]> {
    let traces = site.traces()?.iter();
    let captures: HashMap<_, _> = traces.filter_map(|it| Some((&it.trace_id, it.row.capture_id.as_ref()?))).collect();
    let mut shown: HashMap<&Text, HashSet<Text>> = HashMap::default();
    let mut is_shown = |id: &Text| {
        let Some(ranks) = captures.get(id).map(|capture| shown.entry(capture).or_default()) else { return true };
        ranks.contains(id) || (ranks.len() < most && ranks.insert(id.clone()))
    };
    for straggler in &fleet.stragglers {
        is_shown(&straggler.trace_id);
    }
    let (within, surplus) = wanted.into_iter().partition(|address| match address {
        Address::Trace(id) | Address::Timeline(id) | Address::Steps(id, _) => is_shown(id),
        _ => true,
    });
    Ok([within, surplus])
}

/// The first of the wanted pages, as many as fit.
fn packed(site: &Site, wanted: &[Address], mut room: usize, refused: &mut Vec<String>) -> Result<Vec<Packed>> {
    let content = |address: &Address| match address {
        Address::Timeline(id) => timeline::typical_step(site.lake, id),
        _ => Ok(render::body(&dispatch::page(site, address)?, false)?.into_bytes()),
    };
    let build = |address: &Address| memory::catch(|| pack(address, &content(address)?))?;
    let is_past_limit = |built: &Result<Packed>| built.as_ref().is_err_and(|error| error.is::<Exceeded>());
    let mut pages = Vec::new();
    for addresses in wanted.chunks(8 * rayon::current_num_threads()) {
        for (address, built) in addresses.iter().zip(addresses.par_iter().map(build).collect::<Vec<_>>()) {
            // A page beside it may have been to blame.
            let page = match if is_past_limit(&built) { build(address) } else { built } {
                Err(error) if error.is::<Exceeded>() => {
                    refused.push(format!("the page {address} is empty: {error}"));
                    let page = Page::message("Too large", format!("This page is empty: {error}."));
                    let is_page = !matches!(address, Address::Timeline(_));
                    pack(address, if is_page { render::body(&page, false)? } else { "null".into() }.as_bytes())?
                }
                built => built?,
            };
            // Escaping lengthens an address.
            let bytes = page.data.len() + 2 * page.address.to_string().len() + WRAPPING_BYTES;
            let Some(rest) = room.checked_sub(bytes) else { return Ok(pages) };
            room = rest;
            pages.push(page);
        }
    }
    Ok(pages)
}

fn pack(address: &Address, content: &[u8]) -> Result<Packed> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    Ok(Packed { address: address.clone(), data: base64::engine::general_purpose::STANDARD.encode(encoder.finish()?) })
}

fn left_out(wanted: &[Address], kept: usize, surplus: &[Address]) -> Option<String> {
    const KINDS: [&str; 7] = ["traces", "captures", "diffs", "runs", "jobs", "lists", "timelines"];
    let mut counts = [[0_usize; 2]; KINDS.len()];
    for (place, address) in wanted.iter().chain(surplus).enumerate() {
        let kind = match address {
            Address::Trace(_) => 0,
            Address::Capture(_) => 1,
            Address::Change(_) | Address::Regression(_) | Address::Diff { .. } | Address::WhatIf(_) => 2,
            Address::Run(..) => 3,
            Address::Job(..) => 4,
            Address::Fleet | Address::List(..) | Address::Steps(..) => 5,
            Address::Timeline(_) => 6,
        };
        counts[kind][0] += usize::from(place >= kept);
        counts[kind][1] += 1;
    }
    let lacking = KINDS.iter().zip(counts).filter(|(_, [missing, _])| *missing > 0);
    let lacking: Vec<_> = lacking
        .map(|(kind, [missing, all])| format!("{} of {} {kind}", Unit::Count.show(missing), Unit::Count.show(all)))
        .collect();
    (!lacking.is_empty()).then(|| {
        let limits = [(kept < wanted.len(), "`--max-mb`"), (!surplus.is_empty(), "`--max-ranks`")];
        let limits: Vec<_> = limits.into_iter().filter(|(is_met, _)| *is_met).map(|(_, flag)| flag).collect();
        format!(
            "To stay small, this report left out {}{}. Choose with `--run` or `--trace`, \
             raise {}, or use `tracemill serve`.",
            lacking.join(", "),
            if kept < wanted.len() { ", oldest first" } else { "" },
            limits.join(" and ")
        )
    })
}
