//! Tells from a kernel's name which kernel it is, what it computes and whether it uses Tensor Cores.

use super::pattern::Name;
use super::rules::Rules;
use super::signature::{Signature, demangled};
use super::values::{ShortName, TemplatePart};
use crate::trace::Family;

/// What a kernel's name alone says.
#[derive(Debug, PartialEq)]
pub struct NamedKernel {
    pub short_name: String,
    pub family: Option<Family>,
    /// `None` if no rule fits, and `Some(None)` if one says that it is unknown.
    pub uses_tensor_cores: Option<Option<bool>>,
}

impl Rules {
    pub fn kernel(&self, name: &str) -> NamedKernel {
        let signature = demangled(name);
        let readable = signature.as_deref().unwrap_or(name);
        // A rule can be written for the name as the tables have it, or for what that stands for.
        let spellings: Vec<_> = [name].into_iter().chain(signature.as_deref()).map(Name::new).collect();
        let short_name = match self.short_names.first_for_any(&spellings).map(|rule| (rule.value, &rule.pattern)) {
            Some((ShortName::Whole, _)) => name.to_owned(),
            Some((ShortName::Function, _)) => Signature::of(readable).name,
            Some((ShortName::Group, pattern)) => {
                let inner = pattern.group(name).or_else(|| pattern.group(signature.as_deref()?));
                self.unwrapped(inner.filter(|inner| !inner.is_empty()).unwrap_or(readable)).name
            }
            None => self.unwrapped(readable).name,
        };
        // The types in a signature can be of any family, so they count only where the short name says nothing.
        let family = (self.kernel_families.own_for_any(&[&short_name, name, readable].map(Name::new)))
            .or_else(|| self.kernel_families.first(&short_name))
            .or_else(|| self.kernel_families.first(readable).filter(|_| readable != short_name));
        NamedKernel {
            family: family.map(|rule| rule.value),
            uses_tensor_cores: self.tensor_cores.first_for_any(&spellings).map(|rule| rule.value),
            short_name,
        }
    }

    /// The template arguments of the kernel inside all wrappers, which start with the types that it works on.
    pub fn kernel_arguments(&self, name: &str) -> Vec<String> {
        let signature = demangled(name);
        self.unwrapped(signature.as_deref().unwrap_or(name)).arguments.into_iter().map(String::from).collect()
    }

    fn unwrapped<'a>(&self, signature: &'a str) -> Signature<'a> {
        const DEEPEST: usize = 8;
        let part = |named: &Signature| self.kernel_wrappers.value(&named.name).unwrap_or(TemplatePart::Kernel);
        let is_name = |argument: &&&str| {
            argument.starts_with(|first: char| first.is_alphabetic() || matches!(first, '_' | '<' | '{'))
                || argument.starts_with("(anonymous")
        };
        let mut named = Signature::of(signature);
        for _ in 0..DEEPEST {
            let arguments = if part(&named) == TemplatePart::Wrapper { &named.arguments[..] } else { &[] };
            let mut candidates = arguments.iter().filter(is_name).map(|argument| Signature::of(argument));
            let Some(inner) = candidates.find(|inner| part(inner) != TemplatePart::Detail) else { break };
            named = inner;
        }
        named
    }
}
