//! Reads from an op's name whether it marks a step, and what a server's step works on.

use super::pattern::Name;
use super::rules::Rules;
use super::values::StepRule;
use crate::trace::{Batch, Phase};

/// What a rule says about an op's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepMark {
    /// The marks of the lowest rank in a trace give its steps. Those of all servers have one rank.
    pub rank: usize,
    pub number: Option<i64>,
}

impl Rules {
    pub fn step_mark(&self, op: &str) -> Option<StepMark> {
        let name = Name::new(op);
        let (place, rule) = self.steps.iter().enumerate().find(|(_, rule)| rule.pattern.fits(&name))?;
        Some(match rule.value {
            StepRule::Mark => StepMark { rank: place, number: rule.pattern.group(op).and_then(|it| it.parse().ok()) },
            _ => StepMark { rank: self.steps.iter().position(|rule| rule.value != StepRule::Mark)?, number: None },
        })
    }

    /// What a step works on, if its mark is a server's.
    pub fn batch(&self, mark: &str) -> Option<Batch> {
        let rule = self.steps.first(mark)?;
        let StepRule::Server(phase) = rule.value else { return None };
        Some(batch(phase, rule.pattern.counts(mark)))
    }

    /// The size of the graphs that are recorded within the op, if its name says it.
    pub fn graph_size(&self, op: &str) -> Option<i64> {
        self.graph_sizes.first(op).filter(|rule| rule.value)?.pattern.counts(op)("size")
    }
}

fn batch(phase: Option<Phase>, count: impl Fn(&str) -> Option<i64>) -> Batch {
    let sum = |first: Option<i64>, second: Option<i64>| Some(first? + second?);
    let none_in = |other| (phase == Some(other)).then_some(0);
    let prefill_tokens = count("prefill_tokens").or(none_in(Phase::Decode));
    let decode_tokens = count("decode_tokens").or(none_in(Phase::Prefill));
    let requests = count("requests").or(sum(count("prefill_requests"), count("decode_requests")));
    let phase = phase.or(match (prefill_tokens, decode_tokens) {
        (Some(1..), Some(0)) => Some(Phase::Prefill),
        (Some(0), Some(1..)) => Some(Phase::Decode),
        (Some(1..), Some(1..)) => Some(Phase::Mixed),
        _ => None,
    });
    let tokens = sum(prefill_tokens, decode_tokens).or(count("tokens"));
    let size = tokens.or(requests).filter(|_| count("drafts").is_none());
    Batch { phase, requests, prefill_tokens, decode_tokens, tokens, size }
}
