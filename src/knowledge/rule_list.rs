//! Reads the rules of one kind, and finds the first that fits a name.

use std::sync::LazyLock;

use anyhow::{Context, Result};

use super::pattern::{Name, Pattern};

/// What a rule says about the names that it fits.
pub trait Value: Clone + 'static {
    /// The words that are allowed, for the message that refuses another.
    fn expected() -> String;

    fn parse(word: &str) -> Option<Self>;
}

#[derive(Debug)]
pub struct Rule<V> {
    pub value: V,
    pub pattern: Pattern,
}

/// The user's rules, then the shipped ones.
#[derive(Debug)]
pub struct RuleList<V: Value> {
    own: Vec<Rule<V>>,
    shipped: &'static LazyLock<Vec<Rule<V>>>,
}

impl<V: Value> RuleList<V> {
    pub fn new(shipped: &'static LazyLock<Vec<Rule<V>>>) -> Self {
        RuleList { own: Vec::new(), shipped }
    }

    pub fn add(&mut self, line: &str) -> Result<()> {
        let (value, pattern) = split(line)?;
        self.own.push(Rule { value, pattern: Pattern::checked(pattern)? });
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule<V>> {
        self.own.iter().chain(self.shipped.iter())
    }

    pub fn first(&self, name: &str) -> Option<&Rule<V>> {
        let name = Name::new(name);
        self.iter().find(|rule| rule.pattern.fits(&name))
    }

    /// The first rule that fits one of a name's spellings.
    pub fn first_for_any(&self, spellings: &[Name]) -> Option<&Rule<V>> {
        self.iter().find(|rule| spellings.iter().any(|name| rule.pattern.fits(name)))
    }

    /// The same among the user's rules alone.
    pub fn own_for_any(&self, spellings: &[Name]) -> Option<&Rule<V>> {
        self.own.iter().find(|rule| spellings.iter().any(|name| rule.pattern.fits(name)))
    }

    pub fn value(&self, name: &str) -> Option<V> {
        self.first(name).map(|rule| rule.value.clone())
    }
}

/// The lines that are neither empty nor comments, each with its number.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
}

pub fn parse_shipped<V: Value>(text: &str) -> Vec<Rule<V>> {
    let rules = lines(text).map(|(line, _)| split(line).expect("a test parses the shipped rules"));
    rules.map(|(value, pattern)| Rule { value, pattern: Pattern::shipped(pattern) }).collect()
}

fn split<V: Value>(line: &str) -> Result<(V, &str)> {
    let parts = line.split_once(char::is_whitespace).and_then(|(word, rest)| Some((V::parse(word)?, rest.trim())));
    parts.with_context(|| format!("a rule is {}, and then a regular expression", V::expected()))
}
