//! The morning's digest of a lake: what came in, what failed, what regressed, and the largest waste.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::capture::total;
use crate::cli::screen::{self, Holds, Screen};
use crate::lake::{Lake, TraceEntry};
use crate::query::{self, Answer};
use crate::units::{bytes, count, moment, number, percent, percent_change, time, time_change};

const FIGURE: (&str, Holds) = ("", Holds::Figure);
const NAME: (&str, Holds) = ("", Holds::Text(1));
const DAY_MICROS: i64 = 24 * 3600 * 1_000_000;

pub struct Digest<'a> {
    lake: &'a Lake,
    /// `None` is the whole lake.
    selected: Option<&'a [TraceEntry]>,
    all: &'a [TraceEntry],
    /// Those that were converted in the day before the latest conversion.
    recent: Vec<TraceEntry>,
    top: usize,
}

impl<'a> Digest<'a> {
    pub fn new(lake: &'a Lake, selected: Option<&'a [TraceEntry]>, top: usize) -> Result<Self> {
        let all = selected.map_or_else(|| lake.traces(), Ok)?;
        let latest = all.iter().map(|entry| entry.row.converted_at.0).max().unwrap_or(0);
        let recent = all.iter().filter(|entry| entry.row.converted_at.0 > latest - DAY_MICROS).cloned().collect();
        Ok(Digest { lake, selected, all, recent, top })
    }

    /// `is_kept` is false for a lake that was made only to be summarised.
    pub fn show(&self, screen: &mut Screen, is_kept: bool) -> Result<()> {
        self.show_arrivals(screen, is_kept);
        if is_kept {
            show_failures(screen, &self.recent, self.top);
            self.show_regressions(screen)?;
            self.show_waste(screen)?;
        } else {
            self.show_waste(screen)?;
            self.show_regressions(screen)?;
            show_failures(screen, &self.recent, self.top);
        }
        self.show_jobs(screen)?;
        self.show_top_work(screen)?;
        self.show_doubts(screen)
    }

    fn ask(&self, name: &str, params: &[(&str, usize)], entries: Option<&[TraceEntry]>) -> Result<Answer> {
        let params: Vec<_> = params.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        query::run_on(self.lake, query::named(name)?, &params, entries)
    }

    fn ask_recent<Row: DeserializeOwned>(&self, name: &str, params: &[(&str, usize)]) -> Result<Vec<Row>> {
        let entries = if self.recent.len() == self.all.len() { self.selected } else { Some(&self.recent[..]) };
        self.ask(name, params, entries)?.rows()
    }

    fn show_arrivals(&self, screen: &mut Screen, is_kept: bool) {
        if let Some(latest) = self.all.iter().map(|entry| entry.row.converted_at).max().filter(|_| is_kept) {
            screen.line(screen::FAINT, &format!("{} in all · last converted {}", census(self.all), moment(latest)));
        }
        let with_status = |status: &str| {
            let traces = self.recent.iter().filter(|entry| &*entry.row.status == status).count();
            (traces > 0 || status == "failed").then(|| format!("{} {status}", number(traces as i64)))
        };
        let statuses: Vec<_> = ["ok", "repaired", "partial", "failed"].into_iter().filter_map(with_status).collect();
        let size = bytes(total(self.recent.iter().filter_map(|entry| entry.row.source_bytes)));
        let opening = if is_kept { "Came in within a day of that: " } else { "" };
        screen.line(screen::PLAIN, &format!("{opening}{}, {size} ({})", census(&self.recent), statuses.join(", ")));
    }

    fn show_regressions(&self, screen: &mut Screen) -> Result<()> {
        #[derive(Deserialize)]
        struct Regression {
            job: String,
            change: f64,
            step_ns: i64,
            median_ns: i64,
            op_name: Option<String>,
            op_change_ns: Option<i64>,
        }
        let answer = self.ask("regressions", &[], self.selected)?;
        let jobs: BTreeSet<&str> = self.recent.iter().map(|entry| &*entry.job).collect();
        let (recent, earlier): (Vec<_>, Vec<_>) =
            answer.rows::<Regression>()?.into_iter().partition(|row| jobs.contains(&*row.job));
        let rows = recent.iter().take(self.top).map(|row| {
            let op = row.op_name.as_ref().zip(row.op_change_ns).map(|(op, by)| format!("{} in {op}", time_change(by)));
            let step = format!("{} → {}", time(row.median_ns), time(row.step_ns));
            vec![percent_change(row.change), row.job.clone(), step, op.unwrap_or_default()]
        });
        screen.section("Regressed", &[FIGURE, NAME, FIGURE, NAME], rows);
        if recent.is_empty() {
            let why = answer.why_empty.unwrap_or_else(|| "No job that came in regressed.".into());
            screen.section("Regressed", &[("", Holds::Text(2))], [vec![why]]);
        }
        more(screen, recent.len().saturating_sub(self.top) + earlier.len(), "regressions");
        Ok(())
    }

    fn show_waste(&self, screen: &mut Screen) -> Result<()> {
        #[derive(Deserialize)]
        struct Finding {
            job: String,
            step_share: Option<f64>,
            message: String,
        }
        let mut findings: Vec<Finding> = self.ask_recent("findings", &[("top", i32::MAX as usize)])?;
        let all = findings.len();
        // One job's findings often have one cause, and would crowd out the other jobs.
        let mut jobs = BTreeSet::new();
        findings.retain(|finding| jobs.insert(finding.job.clone()));
        findings.truncate(self.top);
        let rest = all - findings.len();
        let rows =
            findings.into_iter().map(|row| vec![row.step_share.map_or("-".into(), percent), row.job, row.message]);
        screen.section(
            "Largest waste: findings by the share of the step at stake",
            &[FIGURE, NAME, ("", Holds::Text(2))],
            rows,
        );
        more(screen, rest, "findings");
        Ok(())
    }

    fn show_jobs(&self, screen: &mut Screen) -> Result<()> {
        type Job = serde_json::Map<String, serde_json::Value>;
        let mut jobs: Vec<Job> = self.ask_recent("step_breakdown", &[])?;
        jobs.sort_by_key(|job| std::cmp::Reverse(job["step_ns"].as_i64()));
        let rows = jobs.iter().take(2 * self.top).map(|job| {
            let shares = job.iter().filter_map(|(name, share)| Some((name.strip_suffix("_share")?, share.as_f64()?)));
            let mut shares: Vec<_> = shares.filter(|&(_, share)| share >= 0.01).collect();
            shares.sort_by(|left, right| right.1.total_cmp(&left.1));
            let parts: Vec<_> =
                shares.iter().take(3).map(|(part, share)| format!("{part} {}", percent(*share))).collect();
            let name = job["job"].as_str().unwrap_or_default();
            vec![job["step_ns"].as_i64().map(time).unwrap_or_default(), name.into(), parts.join(", ")]
        });
        screen.section("Where each job's newest step goes", &[FIGURE, NAME, NAME], rows);
        more(screen, jobs.len().saturating_sub(2 * self.top), "step_breakdown");
        Ok(())
    }

    fn show_top_work(&self, screen: &mut Screen) -> Result<()> {
        #[derive(Deserialize)]
        struct Op {
            name: String,
            self_device_ns: i64,
            self_host_ns: i64,
        }
        #[derive(Deserialize)]
        struct Kernel {
            short_name: String,
            total_ns: i64,
        }
        let top = [("top", (self.top * 3).div_ceil(5))];
        let ops = self.ask_recent::<Op>("top_ops", &top)?.into_iter();
        let kernels = self.ask_recent::<Kernel>("top_kernels", &top)?.into_iter();
        let rows = (ops.map(|op| vec![time(op.self_device_ns.saturating_add(op.self_host_ns)), "op".into(), op.name]))
            .chain(kernels.map(|kernel| vec![time(kernel.total_ns), "kernel".into(), kernel.short_name]));
        screen.section("Top ops and kernels, self time in all", &[FIGURE, ("", Holds::Label), NAME], rows);
        Ok(())
    }

    fn show_doubts(&self, screen: &mut Screen) -> Result<()> {
        #[derive(Deserialize)]
        struct Doubt {
            run: String,
            reason: String,
        }
        let mut doubts: Vec<Doubt> = self.ask_recent("data_quality", &[])?;
        doubts.retain(|doubt| doubt.reason != "failed");
        let mut seen = BTreeSet::new();
        let runs: Vec<_> = doubts.iter().map(|doubt| &doubt.run).filter(|&run| seen.insert(run)).collect();
        let shown = (self.top * 3).div_ceil(5);
        let rows = runs.iter().take(shown).map(|&run| {
            let reasons: Vec<_> = doubts.iter().filter(|doubt| doubt.run == *run).map(|doubt| &*doubt.reason).collect();
            vec![run.clone(), reasons.join(", ")]
        });
        screen.section("Doubtful data", &[NAME, NAME], rows);
        more(screen, runs.len().saturating_sub(shown), "data_quality");
        Ok(())
    }
}

pub fn show_failures(screen: &mut Screen, entries: &[TraceEntry], top: usize) {
    let failed: Vec<_> = entries.iter().filter(|entry| &*entry.row.status == "failed").collect();
    let rows = failed.iter().take(top).map(|entry| {
        let file = entry.row.source.rsplit('/').next().unwrap_or_default();
        vec![format!("{}/{file}: {}", entry.run, entry.row.error.as_deref().unwrap_or("failed"))]
    });
    screen.section("Failed", &[("", Holds::Text(2))], rows);
    more(screen, failed.len().saturating_sub(top), "data_quality");
}

fn more(screen: &mut Screen, rows: usize, query: &str) {
    if rows > 0 {
        screen.aside(&format!("and {} more in the query `{query}`", number(rows as i64)));
    }
}

fn census(entries: &[TraceEntry]) -> String {
    let jobs: BTreeSet<_> = entries.iter().map(|entry| &entry.job).collect();
    format!("{} of {}", count(entries.len(), "trace"), count(jobs.len(), "job"))
}
