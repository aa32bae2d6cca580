//! Matches names against the regular expression of a rule.
//!
//! Compiling all shipped rules would take longer than converting a small trace. Most of them only list a few fixed
//! strings, so those are compared as strings, and the others are compiled when they are first needed.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::iter::Peekable;
use std::str::Chars;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

#[derive(Debug)]
pub struct Pattern {
    pub text: String,
    /// All that the pattern can match, if it is a shipped one and that is a list of fixed strings.
    literals: Option<Vec<Literal>>,
    /// What every name that a shipped one fits begins with.
    prefix: String,
    regex: OnceLock<Regex>,
}

/// A name that is held against many patterns.
pub struct Name<'a> {
    text: &'a str,
    lowercase: OnceCell<String>,
    /// For each byte, a bit for those that follow it somewhere. Bytes that differ only in case count as one.
    followers: OnceCell<[u32; 32]>,
}

impl<'a> Name<'a> {
    pub fn new(text: &'a str) -> Self {
        Name { text, lowercase: OnceCell::new(), followers: OnceCell::new() }
    }

    fn lowercase(&self) -> &str {
        self.lowercase.get_or_init(|| self.text.to_ascii_lowercase())
    }

    /// Rules out nearly every part that it lacks, without a search.
    #[inline]
    fn may_hold(&self, part: &str) -> bool {
        fn pairs(text: &str) -> impl Iterator<Item = (usize, u32)> {
            text.as_bytes().windows(2).map(|pair| (usize::from(pair[0] % 32), 1 << (pair[1] % 32)))
        }
        let followers = self.followers.get_or_init(|| {
            let mut followers = [0; 32];
            pairs(self.text).for_each(|(first, second)| followers[first] |= second);
            followers
        });
        pairs(part).all(|(first, second)| followers[first] & second != 0)
    }
}

const IGNORE_CASE: &str = "(?i)";

fn compile(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).build()
}

impl Pattern {
    /// A user's pattern, which may be invalid.
    pub fn checked(text: &str) -> Result<Self, regex::Error> {
        Ok(Pattern { text: text.to_owned(), literals: None, prefix: String::new(), regex: compile(text)?.into() })
    }

    pub fn shipped(text: &str) -> Self {
        let body: Cow<str> =
            text.strip_prefix(IGNORE_CASE).map_or(text.into(), |body| Cow::Owned(body.to_ascii_lowercase()));
        let literals = expand(&mut body.chars().peekable());
        Pattern { text: text.to_owned(), literals, prefix: prefix(text), regex: OnceLock::new() }
    }

    pub fn fits(&self, name: &Name) -> bool {
        let Some(literals) = &self.literals else {
            return name.text.starts_with(&self.prefix) && self.regex().is_match(name.text.as_bytes());
        };
        let text = if self.text.starts_with(IGNORE_CASE) { name.lowercase() } else { name.text };
        literals.iter().any(|literal| match (literal.at_start, literal.at_end) {
            (true, true) => text == literal.text,
            (true, false) => text.starts_with(&literal.text),
            (false, true) => text.ends_with(&literal.text),
            (false, false) => name.may_hold(&literal.text) && text.contains(&literal.text),
        })
    }

    /// The part of `name` that the pattern's first group matches.
    pub fn group<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.get(self.regex().captures(name.as_bytes())?.get(1)?.range())
    }

    /// The numbers that the named groups match in `name`. One that no batch can hold is `None`.
    pub fn counts<'a>(&self, name: &'a str) -> impl Fn(&str) -> Option<i64> + 'a {
        let groups = self.regex().captures(name.as_bytes());
        move |group| Some(name.get(groups.as_ref()?.name(group)?.range())?.parse::<u32>().ok()?.into())
    }

    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| compile(&self.text).expect("a test compiles the shipped rules"))
    }

    /// The strings that are compared in place of the regular expression.
    #[cfg(test)]
    pub fn literals(&self) -> impl Iterator<Item = &str> {
        self.literals.iter().flatten().map(|literal| literal.text.as_str())
    }
}

/// The letters after the `^` that a pattern begins with, unless an alternative outside brackets can do without them.
fn prefix(text: &str) -> String {
    let mut depth = 0;
    let has_alternative = text.replace(r"\(", "").chars().any(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == '|' && depth <= 0
    });
    let body = text.strip_prefix('^').filter(|_| !has_alternative);
    let mut letters: String = body.unwrap_or_default().chars().take_while(char::is_ascii_alphanumeric).collect();
    // The last may be optional.
    letters.pop();
    letters
}

#[derive(Clone, Debug, Default)]
struct Literal {
    text: String,
    at_start: bool,
    at_end: bool,
}

/// Spells out the alternatives up to the end of a group. `None` unless they hold only plain characters, groups,
/// `?`, and anchors at their ends.
fn expand(pattern: &mut Peekable<Chars>) -> Option<Vec<Literal>> {
    let (mut done, mut open) = (Vec::new(), vec![Literal::default()]);
    while let Some(character) = pattern.next().filter(|&character| character != ')') {
        if !"|^$(\\.*+?[{".contains(character) && pattern.peek() != Some(&'?') {
            open.iter().all(|start| !start.at_end).then_some(())?;
            open.iter_mut().for_each(|start| start.text.push(character));
            continue;
        }
        let plain = |character: char| vec![Literal { text: character.into(), ..Literal::default() }];
        let mut endings = match character {
            '|' => {
                done.extend(std::mem::replace(&mut open, vec![Literal::default()]));
                continue;
            }
            '^' => vec![Literal { at_start: true, ..Literal::default() }],
            '$' => vec![Literal { at_end: true, ..Literal::default() }],
            '(' => expand(pattern)?,
            '\\' => plain(pattern.next().filter(|escaped| "()[].".contains(*escaped))?),
            '.' | '*' | '+' | '?' | '[' | '{' => return None,
            _ => plain(character),
        };
        endings.extend(pattern.next_if_eq(&'?').map(|_| Literal::default()));
        if let [ending] = endings.as_slice() {
            open.iter_mut().try_for_each(|start| append(start, ending))?;
        } else {
            let joined = |(start, ending): (&Literal, _)| {
                let mut both = start.clone();
                append(&mut both, ending).map(|()| both)
            };
            let pairs = open.iter().flat_map(|start| endings.iter().map(move |ending| (start, ending)));
            open = pairs.map(joined).collect::<Option<_>>()?;
        }
    }
    done.extend(open);
    Some(done)
}

/// `None` if that would put an anchor in the middle.
fn append(start: &mut Literal, ending: &Literal) -> Option<()> {
    let is_split = (ending.at_start && !start.text.is_empty()) || (start.at_end && !ending.text.is_empty());
    start.text.push_str(&ending.text);
    (start.at_start, start.at_end) = (start.at_start || ending.at_start, start.at_end || ending.at_end);
    (!is_split).then_some(())
}
