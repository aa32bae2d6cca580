//! Replays the step with each finding's fix, and ends its message with the outcome and the command that shows more.

use foldhash::HashMap;

use super::device::{longest_on_path, slow_shapes, small_run};
use super::evidence::Evidence;
use super::outlook::Outlook;
use super::row::FindingRow;
use super::{serving, small_collectives};
use crate::analysis::context::Context;
use crate::analysis::kernel_sequences::shared_name;
use crate::analysis::replay::{Cause, Edit, Inflation, Work};
use crate::trace::{CallRole, IdVec, KernelKind, Nanos, OpRole, OpSiteId, Span, Trace};
use crate::units::time;

/// The rules whose gain is the host's time.
const ON_HOST: [&str; 6] = ["eager_decode", "step_gap", "host_bound", "synchronize", "fusion", small_collectives::RULE];

pub fn add(context: &Context, evidence: &Evidence, rows: &mut Vec<FindingRow>) {
    rows.retain(|row| &*row.rule != "dominant_kernel" || !is_tuning_futile(context, evidence));
    let of_rule = |rule: &str| match rule {
        "step_gap" => without_step_gaps(context),
        _ => outlook(context, fix(context, evidence, rule)?),
    };
    let mut outlooks: Vec<_> = rows.iter().map(|row| of_rule(&row.rule)).collect();
    let gain_of = |rule: &str| Some(outlooks[rows.iter().position(|row| &*row.rule == rule)?].as_ref()?.gain);
    let own_to_host = gain_of("host_bound").map(|gain| own_to_host(context, gain, gain_of));
    let lacks_waits = rows.iter().all(|row| &*row.rule != "synchronize");
    let mut waits = own_to_host.filter(|_| lacks_waits).and_then(|gain| through_waits(context, evidence, gain));
    for (row, outlook) in rows.iter_mut().zip(&mut outlooks) {
        let mut shared = None;
        if let Some((outlook, own)) = outlook.as_mut().zip(own_to_host).filter(|_| &*row.rule == "host_bound")
            && outlook.gain - own > outlook.step / 100
        {
            (outlook.gain, outlook.limit) = (own, None);
            shared = Some("That leaves out what the other findings would gain.".to_owned());
        }
        let notes = outlook.as_ref().map(|outlook| notes(context.trace, row, outlook)).unwrap_or_default();
        let waits = waits.take_if(|_| &*row.rule == "host_bound");
        row.conclude(outlook.as_ref(), shared.into_iter().chain(waits).chain(notes.into_iter().flatten()));
        if &*row.rule == "startup" {
            row.gain_ns = context.replay().startup_gain(context.trace);
        }
    }
}

/// A step's critical path can end in kernels that the next step's host time hides, as when the host never waits.
fn is_tuning_futile(context: &Context, evidence: &Evidence) -> bool {
    let Some((name, _)) = longest_on_path(evidence) else { return false };
    let mut edit = Edit::new(&context.host, context.replay());
    edit.faster(name, 2.0) && outlook(context, edit).is_some_and(|outlook| !outlook.matters())
}

/// A host that took no time would not allocate or compile, and would load its data while the device works. Where those
/// have findings of their own, the gain is theirs.
fn own_to_host(context: &Context, gain: Nanos, gain_of: impl Fn(&str) -> Option<Nanos>) -> Nanos {
    let beyond_loader = gain_of("dataloader").and_then(|loader| {
        let mut both = Edit::new(&context.host, context.replay());
        [Cause::Host, Cause::Dataloader].into_iter().for_each(|cause| both.without(cause));
        Some(outlook(context, both)?.gain - loader)
    });
    let within: Nanos = ["allocator", "compile"].into_iter().filter_map(gain_of).sum();
    (gain.min(beyond_loader.unwrap_or(gain)) - within).max(0)
}

/// The device is busy during a synchronization and idles after it, so its cost shows as the host's time. Says so where
/// that is most of the host's `gain`.
fn through_waits(context: &Context, evidence: &Evidence, gain: Nanos) -> Option<String> {
    let waits = outlook(context, fix(context, evidence, "synchronize")?)?;
    let example = evidence.by_framework(", as in `.item()`,", "");
    (waits.matters() && waits.gain >= gain / 2)
        .then(|| format!("Just dropping its waits for the device{example} would gain {}.", time(waits.gain)))
}

/// What a gain rests on.
fn notes(trace: &Trace, row: &FindingRow, outlook: &Outlook) -> [Option<String>; 2] {
    let assumed = (&*row.rule == "tensor_cores" && outlook.matters()).then(|| "That is at twice the speed.".to_owned());
    let inflated = Inflation::of(trace).and_then(|inflation| {
        let is_python = &*row.rule == "dataloader" && trace.has_op_role(OpRole::SingleProcessLoader);
        if ON_HOST.contains(&&*row.rule) || (is_python && inflation == Inflation::PythonStacks) {
            outlook.matters().then(|| format!("{}, so a plain run gains less.", inflation.in_words()))
        } else {
            let is_cut = outlook.limit == Some(Work::Host) && row.impact_ns > Some(outlook.gain + outlook.step / 20);
            is_cut.then(|| format!("{}, so a plain run can gain more.", inflation.in_words()))
        }
    });
    [assumed, inflated]
}

fn outlook(context: &Context, fix: Edit) -> Option<Outlook> {
    let (graph, baseline) = (&context.replay().graph, context.replay().baseline.as_ref().ok()?);
    let timing = fix.refusal().is_none().then(|| fix.finish())?;
    let (before, settled) = (baseline.settled.mean()?, baseline.steps.settle(graph, &timing));
    let limit = baseline.steps.main_limit(graph, &timing, &settled);
    Some(Outlook { step: before, gain: (before - settled.steps.mean()?).max(0), limit })
}

/// The gaps are no part of the steps, so this gain is in the time from one step to the next.
fn without_step_gaps(context @ Context { trace, host, .. }: &Context) -> Option<Outlook> {
    let replay = context.replay();
    let (baseline, mut edit) = (replay.baseline.as_ref().ok()?, Edit::new(host, replay));
    serving::around_gaps(trace).for_each(|pair| edit.without_host_in(Span::new(pair[0].host.end, pair[1].host.start)));
    let period = |timing| baseline.steps.settle(&replay.graph, timing).periods.mean();
    let timing = edit.finish();
    let (before, after) = period(&baseline.timing).zip(period(&timing))?;
    Some(Outlook { step: before, gain: (before - after).max(0), limit: None })
}

/// `None` where the trace does not tell what the fix would change.
fn fix<'a>(context: &'a Context, evidence: &Evidence, rule: &str) -> Option<Edit<'a>> {
    context.replay().baseline.as_ref().ok()?;
    let (trace, mut edit) = (context.trace, Edit::new(&context.host, context.replay()));
    match rule {
        "dataloader" => edit.without(Cause::Dataloader),
        "host_bound" => edit.without(Cause::Host),
        "synchronize" => edit.without(Cause::Synchronize),
        "communication" | "ddp_backend" => edit.without(Cause::Communication),
        "exposed_copies" => edit.without(Cause::Copies),
        "allocator" => edit.without_calls(CallRole::Allocate),
        "launch_latency" => edit.without_launch_latency(),
        "compile" => {
            edit.without_calls(CallRole::Compile);
            edit.scale_ops(&edit.beneath(|op| (trace.op_role(op) == OpRole::Compile).then_some(0.0)), |_| true);
        }
        "tensor_cores" => {
            edit.scale_work(|kernel| {
                let misses = kernel.kind == KernelKind::Kernel && kernel.uses_tensor_cores == Some(false);
                (misses && trace.ops[kernel.op?].tensor_core_eligible).then_some(0.5)
            });
        }
        "roofline" => {
            let shapes = slow_shapes(evidence).into_iter().map(|(row, (least, taken))| {
                ((&*row.name, row.input_shapes.as_deref(), row.input_types.as_deref()), least as f64 / taken as f64)
            });
            let shapes: HashMap<_, _> = shapes.collect();
            let text = |sym: Option<_>| sym.map(|sym| &trace.strings[sym]);
            let sites = trace.op_sites.iter();
            let factors = sites.map(|site| {
                shapes.get(&(&trace.strings[site.label.name], text(site.input_shapes), text(site.input_types))).copied()
            });
            let factors: IdVec<OpSiteId, _> = factors.collect();
            let ops = edit.beneath(|op| factors[op.site]);
            edit.scale_work(|kernel| ops[kernel.op?].map(f64::from));
        }
        "fusion" => {
            let (_, run) = small_run(evidence)?;
            // Other calls of the op, on other shapes, launch other kernels.
            let usual = run.total_ns / run.occurrences;
            let ops = edit.beneath(|op| {
                let is_alike =
                    op.device_time.is_some() && (usual / 2..=2 * usual).contains(&trace.device_time(op).total);
                (is_alike && shared_name(trace, op) == &*run.op_name).then_some(1.0 / run.length as f64)
            });
            edit.scale_ops(&ops, |_| true);
            edit.scale_work(|kernel| ops[kernel.op?].filter(|_| !kernel.is_communication).map(f64::from));
        }
        "eager_decode" => {
            let [eager, _] = serving::decode_steps(trace);
            eager.into_iter().for_each(|step| edit.without_host_in(step.host));
        }
        small_collectives::RULE => small_collectives::bucket(context, evidence, &mut edit)?,
        _ => return None,
    }
    Some(edit)
}
