//! Takes one input as far as its staging.

use anyhow::Result;
use foldhash::HashMap;

use super::budget::MemoryPool;
use super::identify::{self, NamedTrace, Placed};
use super::names::{FileName, without_compression};
use super::request::Request;
use super::tasks::{Task, is_older};
use crate::analysis::Options;
use crate::formats::{Budget, Contents, ReadError, ReadOptions, ReadTrace};
use crate::lake::{
    Fate, Files, Inbox, InputRecord, Mode, NewTrace, RELEASE, Recipe, Revises, Staging, TableSet, TraceEntry, identity,
};
use crate::schema::Rows;
use crate::stopwatch::{Stage, timed};
use crate::tables::EventSource;
use crate::tables::traces::LabelRow;
use crate::views;

pub enum Outcome {
    /// The input's traces, or a failed one, and the weight of their summary rows.
    Staged(Vec<TraceEntry>, u64),
    /// The lake holds this content, or removed it.
    Known(InputRecord),
    /// No trace. Without a record, it is looked at again next time.
    PassedOver(Option<InputRecord>),
}

enum Stop {
    Input(ReadError),
    /// The lake cannot be written, which is not the input's fault.
    Lake(anyhow::Error),
}

impl From<ReadError> for Stop {
    fn from(error: ReadError) -> Self {
        Stop::Input(error)
    }
}

pub struct Stager<'a> {
    pub request: &'a Request,
    pub inbox: Inbox,
    pub options: Options,
    pub held: HashMap<&'a str, &'a InputRecord>,
    pub memory: MemoryPool,
}

impl Stager<'_> {
    /// Fails only if the staging cannot be written.
    pub fn stage(&self, task: &Task, spare_core: bool) -> Result<Outcome> {
        let recipe = self.request.recipe_for(task.input);
        let record = InputRecord {
            source: task.input.location.to_string().into(),
            fingerprint: task.input.fingerprint,
            seen_at: identity::now().0,
            run: task.run.clone(),
            fate: Fate::Converted,
            trace_ids: Vec::new(),
            release: RELEASE.as_str().into(),
            recipe: recipe.to_text(),
        };
        let convert =
            |budget: &dyn Budget| self.convert(task, &recipe, record.clone(), ReadOptions { budget, spare_core });
        match self.memory.run(memory_guess(task), convert) {
            Ok(outcome) => Ok(outcome),
            Err(Stop::Lake(error)) => Err(error),
            Err(Stop::Input(error)) => self.fail(task, &recipe, record, &error),
        }
    }

    fn convert(
        &self,
        task: &Task,
        recipe: &Recipe,
        mut record: InputRecord,
        options: ReadOptions,
    ) -> Result<Outcome, Stop> {
        let input = placed(task, recipe);
        let contents = input.read(options).map_err(Stop::Input)?;
        let id = |trace: &ReadTrace| input.trace_id(trace.name.as_deref(), Some(contents.content_hash));
        record.trace_ids = contents.traces.iter().map(id).collect();
        let held: Option<Vec<_>> = record.trace_ids.iter().map(|trace_id| self.held.get(&**trace_id)).collect();
        let Some(&&held) = held.as_ref().and_then(|held| held.first()).filter(|_| !self.request.force) else {
            let mode = if self.request.force { Mode::Force } else { Mode::Add };
            return self.write(task, contents, (recipe, &self.options), record, mode);
        };
        record.recipe = held.recipe.clone();
        let is_outdated = self.request.refresh && held.fate == Fate::Converted && is_older(&held.release);
        if !is_outdated && held.fate != Fate::Lost {
            return Ok(Outcome::Known(InputRecord { fate: held.fate, release: held.release.clone(), ..record }));
        }
        let first = Recipe::parse(&held.recipe).map_err(blame)?;
        self.write(task, contents, (&first, &first.settings.compile().map_err(blame)?), record, Mode::Refresh)
    }

    fn write(
        &self,
        task: &Task,
        Contents { traces, content_hash }: Contents,
        (recipe, options): (&Recipe, &Options),
        record: InputRecord,
        mode: Mode,
    ) -> Result<Outcome, Stop> {
        let (mut staging, mut entries) = (self.inbox.begin(&record, stamp(task)), Vec::new());
        for trace in traces {
            let input = placed(task, recipe);
            let trace_id = input.trace_id(trace.name.as_deref(), Some(content_hash));
            let write = |events: &EventSource| write_events(&staging, events, &trace_id, recipe);
            let (trace, files) = input.analyse(trace, content_hash, options, write).map_err(Stop::Input)?;
            let entry = files.and_then(|files| write_trace(&mut staging, (trace, files), recipe, stamp(task), None));
            entries.push(entry.map_err(blame)?);
        }
        Ok(Outcome::Staged(entries, staging.finish(vec![record], mode).map_err(Stop::Lake)?))
    }

    fn fail(&self, task: &Task, recipe: &Recipe, record: InputRecord, error: &ReadError) -> Result<Outcome> {
        let is_lasting = matches!(error, ReadError::NotATrace(_) | ReadError::Foreign(_) | ReadError::Invalid(_));
        if identify::is_passed_over(task.input, error) {
            return Ok(Outcome::PassedOver(is_lasting.then_some(InputRecord { fate: Fate::NotATrace, ..record })));
        }
        let entry = placed(task, recipe).failed(error);
        let fate = if is_lasting { Fate::Failed } else { Fate::Deferred };
        let record = InputRecord { fate, trace_ids: vec![entry.trace_id.clone()], ..record };
        let mut staging = self.inbox.begin(&record, stamp(task));
        staging.add(NewTrace {
            entry: &entry,
            summaries: vec![&label_rows(recipe)],
            event_tables: Files::default(),
            views: Files::default(),
            stamp: stamp(task),
            recipe: Some(recipe.to_text()),
            revises: None,
        })?;
        Ok(Outcome::Staged(vec![entry], staging.finish(vec![record], Mode::Add)?))
    }
}

pub fn write_events(staging: &Staging, events: &EventSource, trace_id: &str, recipe: &Recipe) -> Result<Files> {
    let tables = if recipe.tables == TableSet::All { events.tables() } else { Vec::new() };
    staging.write_events(trace_id, tables, |table, file| events.write(table, trace_id, file))
}

/// The trace comes with the files of its event tables.
pub fn write_trace(
    staging: &mut Staging,
    (mut trace, event_tables): (NamedTrace, Files),
    recipe: &Recipe,
    stamp: Option<u64>,
    revises: Option<Revises>,
) -> Result<TraceEntry> {
    trace.tables.row.has_event_tables = Some(recipe.tables == TableSet::All);
    let (tables, trace_id) = (&trace.tables, &trace.keys.trace_id);
    let views = timed(Stage::Views, || staging.write_views(trace_id, &views::trace_files(tables, recipe.views)?))?;
    let (entry, labels) = (trace.entry(), label_rows(recipe));
    staging.add(NewTrace {
        entry: &entry,
        summaries: tables.summaries().iter().chain([&labels]).collect(),
        event_tables,
        views,
        stamp,
        recipe: Some(recipe.to_text()),
        revises,
    })?;
    Ok(entry)
}

fn blame(error: anyhow::Error) -> Stop {
    if error.is::<std::io::Error>() { Stop::Lake(error) } else { Stop::Input(identify::invalid(error)) }
}

fn placed<'a>(task: &'a Task, recipe: &'a Recipe) -> Placed<'a> {
    Placed { input: task.input, run: &task.run, recipe: Some(recipe) }
}

fn stamp(task: &Task) -> Option<u64> {
    FileName::parse(task.input.file_name()).stamp
}

pub fn label_rows(recipe: &Recipe) -> Rows {
    let rows =
        recipe.labels.iter().map(|(key, value)| LabelRow { key: key.as_str().into(), value: value.as_str().into() });
    Rows::of(&rows.collect::<Vec<_>>())
}

/// Traces compress about twelve times, and their events take a third of their text. A wrong guess costs only time.
fn memory_guess(task: &Task) -> u64 {
    let (name, size) = (task.input.file_name(), task.input.fingerprint.size);
    if without_compression(name).len() < name.len() { size.saturating_mul(4) } else { size / 3 }
}
