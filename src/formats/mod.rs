//! Bytes to a [`Trace`]. Only here is a file format known, and it is told from the content, never from the name.

mod conventions;
mod input;
mod json;
mod kineto;
mod meter;
mod protobuf;
pub mod step_stats;
mod stranger;
pub mod xspace;

use std::io::Read;

use crate::schema::Rows;
use crate::stopwatch::{Stage, timed};
use crate::trace::{ProblemKind, Status, Trace};

pub use input::Input;

/// How many uncompressed bytes a format may look at to recognise itself.
pub const HEAD_BYTES: usize = 1 << 16;

const DAMAGED_STREAM: ProblemKind =
    ProblemKind::partial("damaged_stream", "The compressed stream is cut short or corrupt. What came before is kept.");

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input is something else, which the text describes. In a folder, such a file is passed over.
    #[error("not a profiler trace: {0}")]
    NotATrace(String),
    /// The input is a trace that cannot be read, or it is past a limit.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    OverBudget(#[from] OverBudget),
    /// The file system or the store failed. The input itself may be sound.
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
}

/// A [`Budget`]'s refusal, with the message for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OverBudget(pub String);

/// The memory that one conversion may use.
pub trait Budget: Sync {
    /// Says that the whole conversion, as far as the input was read, will need `bytes`. It may wait for them.
    fn need(&self, bytes: u64) -> Result<(), OverBudget>;
}

pub struct Unlimited;

impl Budget for Unlimited {
    fn need(&self, _bytes: u64) -> Result<(), OverBudget> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    pub budget: &'a dyn Budget,
    /// A core is idle, so the input may be inflated on a thread of its own.
    pub spare_core: bool,
}

impl Default for ReadOptions<'_> {
    fn default() -> Self {
        ReadOptions { budget: &Unlimited, spare_core: false }
    }
}

/// A trace that is not yet linked.
pub struct ReadTrace {
    pub trace: Trace,
    /// An XXH3 of the uncompressed bytes.
    pub content_hash: u64,
}

/// Reads a trace of any format, plain or compressed.
pub fn read(source: impl Read + Send, options: ReadOptions) -> Result<ReadTrace, ReadError> {
    let input = Input::open(source)?;
    std::thread::scope(|scope| {
        let reader = reader_for(input.head());
        let mut input = if options.spare_core && reader.is_ok() { input.inflate_beside(scope) } else { input };
        let mut trace =
            match (reader.and_then(|read| timed(Stage::Scan, || read(&mut input, options.budget))), input.damage()) {
                (Err(ReadError::NotATrace(what)), Some(damage)) => {
                    Err(ReadError::NotATrace(format!("{what}; {damage}")))
                }
                (Err(ReadError::Invalid(cause)), Some(damage)) => Err(ReadError::Invalid(format!("{cause}; {damage}"))),
                (outcome, _) => outcome,
            }?;
        let content_hash = input.finish()?;
        if let Some(damage) = input.damage() {
            trace.problems.count(&DAMAGED_STREAM, 1);
            trace.problems.explain(&DAMAGED_STREAM, format!("Cause: {damage}."));
        }
        Ok(ReadTrace { trace, content_hash })
    })
}

/// `op_metrics` and the tables beside it.
pub struct OpSums {
    pub tables: Vec<Rows>,
    pub status: Status,
}

/// Reads only what XProf's views need, which is much less work. `None` for an input that is not one of XProf's.
pub fn read_op_sums(source: impl Read + Send, budget: &dyn Budget) -> Result<Option<OpSums>, ReadError> {
    let mut input = Input::open(source)?;
    let trace = match input.head() {
        head if xspace::recognises(head) => xspace::read_sums(&mut input, budget)?,
        head if xspace::op_stats::recognises(head) => xspace::op_stats::read(&mut input, budget)?,
        _ => return Ok(None),
    };
    let status = if input.damage().is_some() { Status::Partial } else { trace.problems.status() };
    Ok(Some(OpSums { tables: trace.ready_rows, status }))
}

type Recogniser = fn(&[u8]) -> bool;
type Reader = fn(&mut Input, &dyn Budget) -> Result<Trace, ReadError>;

fn reader_for(head: &[u8]) -> Result<Reader, ReadError> {
    // JSON comes last: it is told by its first visible byte, and a protobuf begins with what looks like a line feed.
    let formats: [(Recogniser, Reader); 6] = [
        (xspace::recognises, xspace::read),
        (xspace::op_stats::recognises, xspace::op_stats::read),
        (step_stats::recognises, step_stats::read),
        (step_stats::tfevents::recognises, step_stats::tfevents::read),
        (step_stats::recognises_text, step_stats::read_text),
        (kineto::recognises, |input, budget| step_stats::timeline::rebuild(kineto::read(input, budget)?, budget)),
    ];
    match formats.into_iter().find(|(recognises, _)| recognises(head)) {
        Some((_, reader)) => Ok(reader),
        None => Err(ReadError::NotATrace(stranger::describe(head).to_owned())),
    }
}
