//! The errors that are the caller's and not ours.

use crate::schema::MissingTable;

/// Why a request gets no answer. Any other error is a fault of ours.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A parameter is missing or has a wrong value.
    #[error("{0}")]
    WrongCall(String),
    /// The lake or the trace does not hold what was asked for.
    #[error("{0}")]
    Lacks(String),
}

impl Refusal {
    pub fn of(error: &anyhow::Error) -> Option<Refusal> {
        let missing_table = || error.downcast_ref::<MissingTable>().map(|missing| Refusal::Lacks(missing.to_string()));
        error.downcast_ref::<Refusal>().cloned().or_else(missing_table)
    }
}

pub fn wrong_call(message: impl Into<String>) -> anyhow::Error {
    Refusal::WrongCall(message.into()).into()
}

pub fn lacks(message: impl Into<String>) -> anyhow::Error {
    Refusal::Lacks(message.into()).into()
}
