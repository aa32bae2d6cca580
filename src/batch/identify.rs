//! Takes one input from its bytes to the tables and the identity of each of its traces.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::ascend;
use super::find::Input;
use super::labels::fill_template;
use super::names::{self, FileName};
use crate::analysis::Options;
use crate::formats::{self, Contents, ReadError, ReadOptions, ReadTrace};
use crate::lake::identity::{self, is_wall_time};
use crate::lake::{Keys, Recipe, TraceEntry};
use crate::schema::{Text, Timestamp};
use crate::tables::traces::TraceRow;
use crate::tables::{EventSource, TraceTables};
use crate::trace::{Status, Trace};

/// A trace in memory, with the identity that it would have in a lake.
pub struct NamedTrace {
    pub keys: Keys,
    pub tables: TraceTables,
}

impl NamedTrace {
    pub fn entry(&self) -> TraceEntry {
        TraceEntry::new(self.keys.clone(), self.tables.row.clone())
    }
}

/// An input with its place in the lake.
pub struct Placed<'a> {
    pub input: &'a Input,
    pub run: &'a str,
    /// What names its job, if not the run.
    pub recipe: Option<&'a Recipe>,
}

/// Runs work that depends on a trace's content, so that a panic fails that trace alone.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, ReadError>) -> Result<T, ReadError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        Err(ReadError::Invalid(format!("a fault in tracemill, please report it: {}", text.unwrap_or("panic"))))
    })
}

pub fn invalid(error: anyhow::Error) -> ReadError {
    ReadError::Invalid(format!("{error:#}"))
}

/// Whether an error only shows that a file in a folder was none of our business.
pub fn is_passed_over(input: &Input, error: &ReadError) -> bool {
    !input.must_be_trace
        && match error {
            ReadError::NotATrace(_) => true,
            ReadError::Io(_) | ReadError::Foreign(_) => !names::could_be_trace(input.file_name()),
            _ => false,
        }
}

/// The column `job`: from the template if its labels are there, else from the label `job`, else from the run.
pub fn job(recipe: &Recipe, run: &str) -> Text {
    built_name(recipe, run).and_then(Result::ok).unwrap_or_else(|| plain_job(recipe, run)).into()
}

/// Memory snapshots are a job of their own, so that none takes the place of a job's newest profile.
pub fn job_of_trace(recipe: &Recipe, run: &str, row: &TraceRow) -> Text {
    let job = job(recipe, run);
    if row.is_snapshot() { format!("{job}/memory").into() } else { job }
}

fn plain_job(recipe: &Recipe, run: &str) -> String {
    recipe.labels.get("job").cloned().unwrap_or_else(|| names::job_of(run))
}

/// `None` without a template.
pub fn built_name(recipe: &Recipe, run: &str) -> Option<Result<String, String>> {
    let (template, job) = (recipe.job_name.as_ref()?, plain_job(recipe, run));
    Some(fill_template(template, |key| {
        if key == "job" { Some(&job) } else { recipe.labels.get(key) }.map(String::as_str)
    }))
}

/// When a trace started, if its own clock tells the date.
pub fn recorded_start(row: &TraceRow) -> Option<Timestamp> {
    row.start_ns.or(row.base_time_ns).filter(|&start| is_wall_time(start)).map(Timestamp::from_nanos)
}

impl Placed<'_> {
    pub fn read(&self, options: ReadOptions) -> Result<Contents, ReadError> {
        let location = &self.input.location;
        let file = location.store.origin().is_empty().then_some(&*location.path);
        formats::read_all(location.store.open(&location.path)?, file, options)
    }

    /// What the input's name says. For an Ascend trace, its folder's does.
    fn file_name(&self) -> FileName<'_> {
        match self.input.recording().map(ascend::worker) {
            Some(worker) => FileName { worker, stamp: None, rank: names::rank_in(worker), host: None },
            None => FileName::parse(self.input.file_name()),
        }
    }

    /// `name` tells a trace from the others of its input.
    fn worker(&self, name: Option<&str>) -> Text {
        let worker = self.file_name().worker;
        name.map_or_else(|| worker.into(), |name| format!("{worker}_{name}").into())
    }

    pub fn trace_id(&self, name: Option<&str>, content_hash: Option<u64>) -> Text {
        let own = self.input.file_name();
        let file_name = self.input.recording().map_or_else(|| own.to_owned(), |folder| format!("{folder}/{own}"));
        identity::trace_id(self.run, &self.worker(name), &file_name, name, content_hash)
    }

    /// Does some `work` on the event tables meanwhile.
    pub fn analyse<T: Send>(
        &self,
        read: ReadTrace,
        content_hash: u64,
        options: &Options,
        work: impl FnOnce(&EventSource) -> T + Send,
    ) -> Result<(NamedTrace, T), ReadError> {
        let named_rank = self.file_name().rank.filter(|_| read.is_main);
        let rank = read.trace.header.rank.or(ascend::rank(&self.input.location)?).or(named_rank);
        let trace = Trace { is_among_recordings: identity::holds_recordings(self.run), ..read.trace };
        let (mut tables, done) = TraceTables::beside(trace, options, work).map_err(invalid)?;
        let keys = self.identify(&mut tables.row, read.name.as_deref(), Some(content_hash), rank);
        Ok((NamedTrace { keys, tables }, done))
    }

    pub fn failed(&self, error: &ReadError) -> TraceEntry {
        let mut row = TraceRow {
            status: Status::Failed.as_str().into(),
            error: Some(error.to_string().into()),
            converter_version: env!("CARGO_PKG_VERSION").into(),
            ..TraceRow::default()
        };
        TraceEntry::new(self.identify(&mut row, None, None, self.file_name().rank), row)
    }

    /// Fills in what follows from the input's name and place.
    fn identify(
        &self,
        row: &mut TraceRow,
        own_name: Option<&str>,
        content_hash: Option<u64>,
        rank: Option<i64>,
    ) -> Keys {
        let name = self.file_name();
        let fingerprint = self.input.fingerprint;
        row.worker = self.worker(own_name);
        row.source = self.input.location.to_string().into();
        row.source_bytes = i64::try_from(fingerprint.size).ok();
        row.content_hash = content_hash.map(|hash| format!("{hash:016x}").into());
        row.converted_at = identity::now();
        row.host = row.host.take().or(name.host.map(Text::from));
        let file_time = (fingerprint.modified_ns != 0).then(|| Timestamp::from_nanos(fingerprint.modified_ns));
        Keys {
            trace_id: self.trace_id(own_name, content_hash),
            job: job_of_trace(self.recipe.unwrap_or(&Recipe::default()), self.run, row),
            run: self.run.into(),
            rank,
            started_at: recorded_start(row).or(name.time()).or(file_time),
        }
    }
}
