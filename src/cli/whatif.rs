//! Runs `tracemill whatif`, which predicts the step after a change by replaying it.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::exit::Exit;
use super::output;
use super::screen::{self, Holds, Screen};
use super::selection::SelectionFlags;
use super::settings::{SettingsFlags, check_against_lake};
use crate::analysis::whatif::{Cause, Scenario};
use crate::figures::whatif::{Answer, CauseGain, Subjects};
use crate::lake;
use crate::selection::Selection;
use crate::trace::share;
use crate::units::{count, percent, shows_as_zero, time};

/// Predict the step without a cause of slowness or with faster work, by replaying it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Flags {
    /// A trace, a folder of traces, or a lake
    #[arg(value_name = "TRACE-or-LAKE")]
    input: PathBuf,

    #[command(flatten)]
    selection: SelectionFlags,

    /// Take this out of the step. May be repeated
    #[arg(long, value_enum, value_name = "CAUSE", value_delimiter = ',')]
    without: Vec<Cause>,

    /// Make an op, a kernel or a family of kernels so many times as fast. May be repeated
    #[arg(long, value_name = "NAME=FACTOR", value_parser = parse_faster)]
    faster: Vec<(String, f64)>,

    /// How to write the prediction
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    #[command(flatten)]
    settings: SettingsFlags,
}

const EXAMPLES: &str = "Examples:
  tracemill whatif rank0.pt.trace.json.gz
  tracemill whatif traces/ --without dataloader --faster attention=2
  tracemill whatif lake --run nightly/2026-12-25 --without straggler --format json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

/// A kernel's name can hold `=` too.
fn parse_faster(text: &str) -> Result<(String, f64), &'static str> {
    let (name, factor) = text
        .rsplit_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("give a name and a factor, as in aten::mm=2")?;
    Ok((name.into(), Scenario::factor(factor)?))
}

pub fn run(flags: Flags) -> Result<Exit> {
    let (input, selection, settings) = (&flags.input, Selection::from(flags.selection), flags.settings.resolve()?);
    let mut change = Scenario { without: flags.without, faster: flags.faster };
    change.without.sort_unstable();
    change.without.dedup();
    let scenarios = Answer::scenarios(&change);
    let Subjects { captures, failures } = if lake::is_lake(input) {
        check_against_lake(&settings, input, |lake| selection.entries(lake))?;
        lake::retrying(input, |lake| Subjects::of_lake(lake, &selection, &scenarios))?
    } else {
        ensure!(
            selection.is_all(),
            "--run, --trace, --job, --label and --until choose within a lake. Of a folder, give the part that you mean"
        );
        Subjects::of_files(input, &settings, &scenarios)?
    };
    failures.iter().for_each(output::error);
    let (answer, title) = (Answer::new(captures, &change)?, input.display().to_string());
    match flags.format {
        Format::Text => output::print_styled(&show(Screen::page(), &title, &answer)),
        Format::Markdown => output::print(show(Screen::markdown(), &title, &answer)),
        Format::Json => output::print_json(&answer),
    }?;
    Ok(if failures.is_empty() { Exit::Done } else { Exit::SomeFailed })
}

const FIGURE: (&str, Holds) = ("", Holds::Figure);
const LABEL: (&str, Holds) = ("", Holds::Label);
const PROSE: (&str, Holds) = ("", Holds::Prose(4));

fn show(mut screen: Screen, title: &str, answer: &Answer) -> String {
    const MOST_LEFT_OUT: usize = 5;
    screen.title(title);
    let facts = [
        count(answer.capture_count, "capture"),
        count(answer.trace_count, "trace"),
        count(answer.step_count, "complete step"),
    ];
    screen.line(screen::FAINT, &facts.join(" · "));

    let faster = answer.faster.iter().map(|faster| format!("with `{}` {} times as fast", faster.name, faster.factor));
    let without = (!answer.without.is_empty()).then(|| format!("without {}", answer.without.join(", ")));
    let changes: Vec<_> = without.into_iter().chain(faster).collect();
    let figure = |nanos: Option<i64>| nanos.map_or("-".into(), time);
    let of_step = |gain: i64| share(gain.abs(), answer.settled_ns.unwrap_or(0)).map(percent).unwrap_or_default();
    let outcome = match (&answer.reason, answer.gain_ns) {
        (Some(reason), _) => format!("no prediction: {reason}"),
        _ if changes.is_empty() => "with no change".into(),
        (None, gain) => {
            let gain = gain.unwrap_or(0);
            let word = if gain < 0 { "a loss" } else { "a gain" };
            format!("{}: {word} of {} ({})", changes.join(", "), time(gain.abs()), of_step(gain))
        }
    };
    let steps = [
        vec!["Measured".into(), figure(answer.measured_ns), String::new()],
        vec!["Predicted".into(), figure(answer.predicted_ns), outcome],
    ];
    screen.section("Step", &[LABEL, FIGURE, PROSE], steps);

    let limits = answer.limits.iter().filter(|limit| !shows_as_zero(limit.step_share)).map(|limit| {
        let longest = limit.longest.as_ref().map(|name| format!(", most of all `{name}`")).unwrap_or_default();
        vec![percent(limit.step_share), format!("{}{longest}", limit.in_words)]
    });
    screen.section(
        if changes.is_empty() { "What limits it" } else { "What limits it then" },
        &[FIGURE, ("", Holds::Prose(1))],
        limits,
    );

    let causes = answer.causes.iter().map(|gain| {
        let CauseGain { cause, predicted_ns, gain_ns, limit_in_words, is_present, reason, .. } = *gain;
        let (predicted_ns, gain_ns) = (predicted_ns.filter(|_| is_present), gain_ns.filter(|_| is_present));
        let then = reason.or(limit_in_words.filter(|_| is_present)).unwrap_or("the steps have none");
        vec![cause.into(), figure(gain_ns), gain_ns.map(of_step).unwrap_or_default(), figure(predicted_ns), then.into()]
    });
    let columns = [
        ("without", Holds::Label),
        ("gain", Holds::Figure),
        FIGURE,
        ("step", Holds::Figure),
        ("then limited by", Holds::Prose(2)),
    ];
    screen.section("The gain of each cause by itself", &columns, causes);

    let names =
        answer.stragglers.iter().map(|it| it.rank.map_or_else(|| it.worker.to_string(), |rank| format!("rank {rank}")));
    let names: Vec<_> = names.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let stragglers = (!names.is_empty()).then(|| format!("The others wait for {}.", names.join(", ")));
    screen.section(
        "Notes",
        &[PROSE],
        stragglers.into_iter().chain(answer.notes.iter().cloned()).map(|note| vec![note]),
    );
    if answer.settled_ns.is_some() {
        let left_out = answer
            .left_out
            .iter()
            .take(MOST_LEFT_OUT)
            .map(|trace| vec![trace.source.to_string(), trace.reason.clone()]);
        screen.section(
            &format!("Left out: {}", count(answer.left_out.len(), "trace")),
            &[("", Holds::Text(2)), PROSE],
            left_out,
        );
    }
    screen.finish()
}

#[cfg(test)]
mod tests {
    use super::parse_faster;

    #[test]
    fn a_factor_follows_the_last_equals_sign() {
        assert_eq!(parse_faster("step[bs=32]=1.5x"), Ok(("step[bs=32]".into(), 1.5)));
        for bad in ["aten::mm", "=2", "aten::mm=", "aten::mm=0", "aten::mm=-2", "aten::mm=NaN", "aten::mm=inf"] {
            assert!(parse_faster(bad).is_err(), "{bad}");
        }
    }
}
