//! One screen on one trace, or on the ranks of one capture: findings first, then where the time goes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::answers;
use crate::analysis::findings::FindingRow;
use crate::analysis::kernel_stats::KernelStatRow;
use crate::analysis::op_stats::OpStatRow;
use crate::analysis::problems::ProblemRow;
use crate::analysis::steps::StepRow;
use crate::cli::screen::{self, Holds, Screen, bar};
use crate::compare::PARTS;
use crate::formats::xspace::tables::OpMetricRow;
use crate::lake::TraceEntry;
use crate::schema::{Projection, Source, Text, select};
use crate::tables::traces::TraceRow;
use crate::trace::{mean, share};
use crate::units::{bytes, count, moment, number, percent, time};

/// One trace of the capture.
pub struct Member<'a> {
    pub entry: TraceEntry,
    pub tables: &'a dyn Source,
}

pub struct Capture<'a> {
    pub members: Vec<Member<'a>>,
}

impl Capture<'_> {
    /// The rows of all members, each with its member.
    pub fn rows<R: Projection>(&self) -> Result<Vec<(&Member<'_>, R)>> {
        let mut rows = Vec::new();
        for member in &self.members {
            rows.extend(member.tables.rows()?.into_iter().map(|row| (member, row)));
        }
        Ok(rows)
    }

    fn sum(&self, figure: fn(&TraceRow) -> Option<i64>) -> i64 {
        total(self.members.iter().filter_map(|member| figure(&member.entry.row)))
    }

    /// The complete steps of all members.
    fn steps(&self) -> i64 {
        self.sum(|row| row.complete_steps)
    }

    /// A sum over all members' complete steps as a share of those steps.
    pub fn step_share(&self, sum_ns: i64) -> Option<f64> {
        share(sum_ns, self.sum(|row| row.step_sum_ns))
    }

    pub fn show(&self, screen: &mut Screen, top: usize) -> Result<()> {
        self.show_head(screen);
        self.show_findings(screen, top)?;
        self.show_parts(screen)?;
        screen.section("Questions", &[("", Holds::Label), ("", Holds::Text(1))], answers::lines(self)?);
        self.show_ops(screen, top)?;
        self.show_kernels(screen, top)?;
        self.show_compiled_ops(screen, top)?;
        self.show_problems(screen, top)
    }

    fn show_head(&self, screen: &mut Screen) {
        let distinct = |text: fn(&TraceRow) -> &Option<Text>| {
            let texts: BTreeSet<_> =
                self.members.iter().filter_map(|member| text(&member.entry.row).as_deref()).collect();
            texts.into_iter().map(String::from)
        };
        let mut facts: Vec<_> = distinct(|row| &row.format).chain(distinct(|row| &row.device_name)).collect();
        let world_size =
            self.members.iter().filter_map(|member| member.entry.row.world_size).max().filter(|&size| size > 1);
        facts.extend(match (&self.members[..], world_size) {
            ([only], Some(size)) => only.entry.rank.map(|rank| format!("rank {rank} of {size}")),
            ([_], _) => None,
            (all, Some(size)) => Some(format!("{} of {size} ranks", all.len())),
            (all, None) => Some(count(all.len(), "trace")),
        });
        let steps = self.members.iter().filter_map(|member| member.entry.row.complete_steps).max();
        facts.push(count(steps.unwrap_or(0), "complete step"));
        facts.push(count(self.sum(|row| row.event_count), "event"));
        facts.extend(self.members.iter().filter_map(|member| member.entry.started_at).min().map(moment));
        screen.line(screen::FAINT, &facts.join(" · "));

        let peak = self.members.iter().filter_map(|member| member.entry.row.peak_memory_bytes).max();
        let ratio = |part, whole| share(self.sum(part), self.sum(whole)).map(percent);
        let figures = [
            ("Step", mean(self.sum(|row| row.step_sum_ns), self.steps()).map(time)),
            ("Device busy", ratio(|row| row.busy_ns, |row| row.window_ns)),
            ("Tensor Cores", ratio(|row| row.tensor_core_ns, |row| row.kernel_ns)),
            ("Peak memory", peak.map(bytes)),
        ];
        let figures: Vec<_> =
            figures.iter().filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?))).collect();
        if !figures.is_empty() {
            screen.line(screen::STRONG, &figures.join("  ·  "));
        }
    }

    fn show_findings(&self, screen: &mut Screen, top: usize) -> Result<()> {
        let mut findings = self.rows::<FindingRow>()?;
        findings.sort_by_key(|(_, finding)| Reverse(finding.impact_ns));
        let mut rules = BTreeSet::new();
        findings.retain(|(_, finding)| rules.insert(finding.rule.clone()));
        let rows = findings.iter().take(top).map(|(member, finding)| {
            let step_share =
                finding.impact_ns.zip(member.entry.row.mean_step_ns).and_then(|(part, step)| share(part, step));
            let message = match member.entry.rank.filter(|_| self.members.len() > 1) {
                Some(rank) if !finding.message.starts_with("Rank ") => format!("Rank {rank}: {}", finding.message),
                _ => finding.message.to_string(),
            };
            vec![finding.impact_ns.map_or("-".into(), time), step_share.map(percent).unwrap_or_default(), message]
        });
        let columns = [("", Holds::Figure), ("", Holds::Figure), ("", Holds::Text(6))];
        screen.section("Findings, by the time at stake in a step", &columns, rows);
        if findings.is_empty() && self.steps() > 0 {
            screen.section("Findings", &[("", Holds::Label)], [vec!["Nothing stands out.".into()]]);
        } else if findings.len() > top {
            screen.aside(&format!("and {} more: see --top", findings.len() - top));
        }
        Ok(())
    }

    fn show_parts(&self, screen: &mut Screen) -> Result<()> {
        let steps: Vec<_> =
            self.rows::<StepRow>()?.into_iter().map(|(_, step)| step).filter(|step| step.complete).collect();
        let sum = |part: usize| total(steps.iter().map(|step| crate::compare::parts_of(step)[part]));
        let mut parts: Vec<_> = PARTS.iter().enumerate().map(|(part, (_, label))| (sum(part), label)).collect();
        parts.sort_by_key(|&(sum, _)| Reverse(sum));
        let rows = parts.into_iter().filter_map(|(sum, label)| {
            let step_share = self.step_share(sum).filter(|&share| share >= 0.0005)?;
            Some(vec![time(mean(sum, self.steps())?), percent(step_share), label.to_string(), bar(step_share)])
        });
        let columns = [("", Holds::Figure), ("", Holds::Figure), ("", Holds::Label), ("", Holds::Label)];
        screen.section("Where the step goes", &columns, rows);
        Ok(())
    }

    fn show_ops(&self, screen: &mut Screen, top: usize) -> Result<()> {
        let mut ops: BTreeMap<Text, (Spent, Spent, i64)> = BTreeMap::new();
        for (member, op) in self.rows::<OpStatRow>()? {
            if !matches!(&*op.kind, "step" | "module") {
                let (device, host, calls) = ops.entry(op.name).or_default();
                device.add(member, op.self_device_ns, op.self_device_per_step_ns);
                host.add(member, op.self_host_ns, op.self_host_per_step_ns);
                *calls += op.calls;
            }
        }
        let basis = self.basis(ops.values().flat_map(|(device, host, _)| [device, host]));
        let on_device = ops.values().any(|(device, ..)| device.total_ns > 0);
        let mut ops: Vec<_> =
            ops.iter().map(|(name, (device, host, calls))| (basis.of(device), basis.of(host), *calls, name)).collect();
        ops.sort_by_key(|&(device, host, ..)| Reverse(device.saturating_add(host)));
        let columns =
            [("device", Holds::Figure), ("host", Holds::Figure), ("all calls", Holds::Figure), ("op", Holds::Text(1))];
        let first = usize::from(!on_device);
        let rows = ops.into_iter().take(top).map(|(device, host, calls, name)| {
            [if device > 0 { time(device) } else { "-".into() }, time(host), number(calls), name.to_string()][first..]
                .to_vec()
        });
        screen.section(&format!("Top ops, self time {}", basis.name()), &columns[first..], rows);
        Ok(())
    }

    fn show_kernels(&self, screen: &mut Screen, top: usize) -> Result<()> {
        let mut kernels: BTreeMap<Text, (Spent, i64)> = BTreeMap::new();
        for (member, kernel) in self.rows::<KernelStatRow>()? {
            let (spent, calls) = kernels.entry(kernel.short_name).or_default();
            spent.add(member, kernel.total_ns, kernel.per_step_ns);
            *calls += kernel.calls;
        }
        let basis = self.basis(kernels.values().map(|(spent, _)| spent));
        let mut kernels: Vec<_> =
            kernels.iter().map(|(name, (spent, calls))| (basis.of(spent), *calls, name)).collect();
        kernels.sort_by_key(|&(spent, ..)| Reverse(spent));
        let all = total(kernels.iter().map(|&(spent, ..)| spent));
        let rows = kernels.into_iter().take(top).map(|(spent, calls, name)| {
            vec![time(spent), share(spent, all).map(percent).unwrap_or_default(), number(calls), name.to_string()]
        });
        let columns = [
            ("time", Holds::Figure),
            ("share", Holds::Figure),
            ("all calls", Holds::Figure),
            ("kernel", Holds::Text(1)),
        ];
        screen.section(&format!("Top kernels, {}", basis.name()), &columns, rows);
        Ok(())
    }

    /// Some of XProf's files hold sums by op and no events.
    fn show_compiled_ops(&self, screen: &mut Screen, top: usize) -> Result<()> {
        select! { struct Metric from OpMetricRow { side: Text, name: Text, category: Text, self_time_ps: i64 } }
        if self.steps() > 0 {
            return Ok(());
        }
        let mut ops = self.rows::<Metric>()?;
        if ops.iter().any(|(_, op)| &*op.side == "device") {
            ops.retain(|(_, op)| &*op.side == "device");
        }
        ops.sort_by_key(|(_, op)| Reverse(op.self_time_ps));
        let all = total(ops.iter().map(|(_, op)| op.self_time_ps));
        let rows = ops.iter().take(2 * top).map(|(_, op)| {
            let time_share = share(op.self_time_ps, all).map(percent).unwrap_or_default();
            vec![time(op.self_time_ps / 1000), time_share, op.category.to_string(), op.name.to_string()]
        });
        let columns =
            [("time", Holds::Figure), ("share", Holds::Figure), ("category", Holds::Text(1)), ("op", Holds::Text(1))];
        screen.section("Top ops, self time in all", &columns, rows);
        Ok(())
    }

    fn show_problems(&self, screen: &mut Screen, top: usize) -> Result<()> {
        let mut kinds = BTreeSet::new();
        let mut problems = self.rows::<ProblemRow>()?;
        problems.retain(|(_, problem)| &*problem.severity != "info" && kinds.insert(problem.kind.clone()));
        problems.sort_by_key(|(_, problem)| &*problem.severity != "error");
        let rows =
            problems.iter().take(top).map(|(_, problem)| vec![problem.kind.to_string(), problem.message.to_string()]);
        let partial = self.members.iter().any(|member| &*member.entry.row.status == "partial");
        let heading = if partial { "Problems: the data is partial" } else { "Problems" };
        screen.section(heading, &[("", Holds::Label), ("", Holds::Text(2))], rows);
        Ok(())
    }

    /// Times are shown per step, unless the steps hold too little of them to speak for the trace.
    fn basis<'a>(&self, spent: impl Iterator<Item = &'a Spent> + Clone) -> Basis {
        let (in_steps, all) =
            (total(spent.clone().map(|spent| spent.in_steps_ns)), total(spent.map(|spent| spent.total_ns)));
        if in_steps > all / 4 { Basis::PerStep(self.steps()) } else { Basis::WholeTrace }
    }
}

pub fn total(figures: impl Iterator<Item = i64>) -> i64 {
    figures.fold(0, i64::saturating_add)
}

#[derive(Default)]
struct Spent {
    total_ns: i64,
    in_steps_ns: i64,
}

impl Spent {
    fn add(&mut self, member: &Member, total_ns: i64, per_step_ns: Option<i64>) {
        let in_steps_ns = per_step_ns.unwrap_or(0).saturating_mul(member.entry.row.complete_steps.unwrap_or(0));
        self.total_ns = self.total_ns.saturating_add(total_ns);
        self.in_steps_ns = self.in_steps_ns.saturating_add(in_steps_ns);
    }
}

#[derive(Clone, Copy)]
enum Basis {
    PerStep(i64),
    WholeTrace,
}

impl Basis {
    fn of(self, spent: &Spent) -> i64 {
        match self {
            Basis::PerStep(steps) => mean(spent.in_steps_ns, steps).unwrap_or(0),
            Basis::WholeTrace => spent.total_ns,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Basis::PerStep(_) => "per step",
            Basis::WholeTrace => "in all",
        }
    }
}
