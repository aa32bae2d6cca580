//! Takes one input as far as its staging.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::budget::MemoryPool;
use super::names::{FileName, without_compression};
use super::one::{self, NamedTrace, Placed};
use super::request::{Recipe, Request, TableSet};
use super::survey::{RELEASE, Task, is_older};
use crate::analysis::Options;
use crate::formats::{ReadError, ReadOptions};
use crate::lake::staging::{Mode, Staging};
use crate::lake::{Fate, InputRecord, TraceEntry, identity};
use crate::schema::Rows;
use crate::stopwatch::{Stage, timed};
use crate::store::Location;
use crate::tables::traces::LabelRow;
use crate::views;

pub enum Outcome {
    /// A trace, which may be a failed one, and the weight of its summary rows.
    Staged(Box<TraceEntry>, u64),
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

pub struct Stager<'a> {
    pub request: &'a Request,
    pub root: &'a Location,
    pub options: Options,
    pub held: HashMap<&'a str, &'a InputRecord>,
    pub memory: MemoryPool,
}

impl Stager<'_> {
    /// Fails only if the staging cannot be written.
    pub fn stage(&self, task: &Task, spare_core: bool) -> Result<Outcome> {
        let recipe = self.recipe(task);
        let record = InputRecord {
            source: task.input.location.to_string().into(),
            fingerprint: task.input.fingerprint,
            seen_at: identity::now().0,
            run: task.run.clone(),
            fate: Fate::Converted,
            trace_id: None,
            release: RELEASE.into(),
            recipe: serde_json::to_string(&*recipe)?.into(),
        };
        let mut guess = memory_guess(task);
        loop {
            let reservation = self.memory.reserve(guess);
            let options = ReadOptions { budget: &reservation, spare_core };
            let result = one::guarded(|| Ok(self.convert(task, &recipe, record.clone(), options)));
            match (result.unwrap_or_else(|panic| Err(Stop::Input(panic))), reservation.gave_way()) {
                (Ok(outcome), _) => return Ok(outcome),
                (Err(Stop::Lake(error)), _) => return Err(error),
                (Err(Stop::Input(_)), Some(needed)) => guess = needed.saturating_mul(3),
                (Err(Stop::Input(error)), None) => return self.fail(task, &recipe, record, &error),
            }
        }
    }

    fn recipe(&self, task: &Task) -> Cow<'_, Recipe> {
        let mut recipe = Cow::Borrowed(&self.request.recipe);
        let from_path = self.request.path_labels.as_ref().and_then(|labels| labels.of(&task.input.relative_path));
        for (key, value) in from_path.into_iter().flatten() {
            recipe.to_mut().labels.entry(key).or_insert(value);
        }
        recipe
    }

    fn convert(
        &self,
        task: &Task,
        recipe: &Recipe,
        mut record: InputRecord,
        options: ReadOptions,
    ) -> Result<Outcome, Stop> {
        let invalid = |error| Stop::Input(one::invalid(error));
        let input = placed(task, recipe);
        let read = input.read(options).map_err(Stop::Input)?;
        let trace_id = input.trace_id(Some(read.content_hash));
        record.trace_id = Some(trace_id.clone());
        let Some(&held) = self.held.get(&*trace_id).filter(|_| !self.request.force) else {
            let trace = input.analyse(read, &self.options).map_err(Stop::Input)?;
            return self.write(task, trace, recipe, record, if self.request.force { Mode::Force } else { Mode::Add });
        };
        record.recipe = held.recipe.clone();
        if !(self.request.refresh && held.fate == Fate::Converted && is_older(&held.release)) {
            return Ok(Outcome::Known(InputRecord { fate: held.fate, release: held.release.clone(), ..record }));
        }
        let first: Recipe = serde_json::from_str(&held.recipe).map_err(|error| invalid(error.into()))?;
        let options = first.settings.compile().map_err(invalid)?;
        let trace = placed(task, &first).analyse(read, &options).map_err(Stop::Input)?;
        self.write(task, trace, &first, record, Mode::Refresh)
    }

    fn write(
        &self,
        task: &Task,
        mut trace: NamedTrace,
        recipe: &Recipe,
        record: InputRecord,
        mode: Mode,
    ) -> Result<Outcome, Stop> {
        let keeps_events = recipe.tables == TableSet::All;
        trace.tables.row.has_event_tables = Some(keeps_events);
        let (tables, trace_id) = (&trace.tables, &trace.keys.trace_id);
        let staging = Staging::new(self.root, &record, stamp(task));
        let write_events = || {
            let event_tables = if keeps_events { tables.event_tables() } else { Vec::new() };
            let write = |table| staging.write_events(table, |file| tables.write_events(table, trace_id, file));
            event_tables.into_par_iter().with_max_len(1).try_for_each(write)
        };
        let write_views = || timed(Stage::Views, || staging.write_views(&views::trace_files(tables, recipe.views)?));
        let (events, views) = rayon::join(write_events, write_views);
        events.and(views).map_err(blame)?;
        let (entry, labels) = (trace.entry(), label_rows(recipe));
        let weight = staging.finish(record, mode, &entry, stamp(task), tables.summaries().iter().chain([&labels]));
        Ok(Outcome::Staged(Box::new(entry), weight.map_err(blame)?))
    }

    fn fail(&self, task: &Task, recipe: &Recipe, record: InputRecord, error: &ReadError) -> Result<Outcome> {
        let is_lasting = matches!(error, ReadError::NotATrace(_) | ReadError::Invalid(_));
        if one::is_passed_over(task.input, error) {
            return Ok(Outcome::PassedOver(is_lasting.then_some(InputRecord { fate: Fate::NotATrace, ..record })));
        }
        let entry = placed(task, recipe).failed(error);
        let fate = if is_lasting { Fate::Failed } else { Fate::Deferred };
        let record = InputRecord { fate, trace_id: Some(entry.trace_id.clone()), ..record };
        let staging = Staging::new(self.root, &record, stamp(task));
        let weight = staging.finish(record, Mode::Add, &entry, stamp(task), [&label_rows(recipe)].into_iter())?;
        Ok(Outcome::Staged(Box::new(entry), weight))
    }
}

fn blame(error: anyhow::Error) -> Stop {
    if error.is::<std::io::Error>() { Stop::Lake(error) } else { Stop::Input(one::invalid(error)) }
}

fn placed<'a>(task: &'a Task, recipe: &'a Recipe) -> Placed<'a> {
    Placed { input: task.input, run: &task.run, job: recipe.labels.get("job").map(String::as_str) }
}

fn stamp(task: &Task) -> Option<u64> {
    FileName::parse(task.input.file_name()).stamp
}

fn label_rows(recipe: &Recipe) -> Rows {
    let rows =
        recipe.labels.iter().map(|(key, value)| LabelRow { key: key.as_str().into(), value: value.as_str().into() });
    Rows::of(&rows.collect::<Vec<_>>())
}

/// Traces compress about twelve times, and their events take a third of their text. A wrong guess costs only time.
fn memory_guess(task: &Task) -> u64 {
    let (name, size) = (task.input.file_name(), task.input.fingerprint.size);
    if without_compression(name).len() < name.len() { size.saturating_mul(4) } else { size / 3 }
}
