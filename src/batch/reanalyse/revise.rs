//! Takes one trace of a lake from its tables to a staging that replaces it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use arrow_array::RecordBatch;
use foldhash::HashMap;

use super::report::{Action, Revised};
use super::request::Reanalysis;
use crate::analysis::{Options, Settings};
use crate::batch::budget::MemoryPool;
use crate::batch::identify::{self, NamedTrace};
use crate::batch::stage::{label_rows, write_events, write_trace};
use crate::formats::{self, Budget};
use crate::lake::{
    self, Files, Inbox, Inputs, Keys, Lake, Mode, NewTrace, Recipe, Revises, TableSet, TraceEntry, TraceRecord,
};
use crate::restore::{self, Choices, Plan, Unfit};
use crate::schema::{Row, Source, Table};
use crate::tables::traces::{LabelRow, TraceRow};
use crate::tables::{TraceTables, catalogue};
use crate::views;

/// What an event takes in memory, about. A wrong guess costs only time.
const EVENT_BYTES: u64 = 150;

pub struct Reviser<'a> {
    pub request: &'a Reanalysis,
    /// `None` in a dry run.
    pub inbox: Option<Inbox>,
    pub memory: MemoryPool,
    /// Format 1 keeps recipes only here.
    pub inputs: Inputs,
    /// Most traces share their settings, whose patterns are slow to compile.
    pub options: Mutex<HashMap<Settings, Arc<Options>>>,
}

/// A trace as one commit has it.
struct Held {
    entry: TraceEntry,
    record: TraceRecord,
    recipe: Option<Recipe>,
    tables: lake::Selection,
    lost: Vec<&'static Table>,
}

/// Refuses a table that has lost rows, which would otherwise read as if it had none.
impl Source for Held {
    fn scan(
        &self,
        table: &'static Table,
        columns: &[&'static str],
        visit: &mut dyn FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        ensure!(!self.lost.contains(&table), Unfit::Lost(table.name));
        self.tables.scan(table, columns, visit)
    }
}

impl Held {
    /// The table says them, since format 1 can forget a recipe.
    fn labels(&self) -> Result<BTreeMap<String, String>> {
        if let Some(recipe) = self.recipe.as_ref().filter(|_| self.lost.contains(&LabelRow::TABLE)) {
            return Ok(recipe.labels.clone());
        }
        let rows: Vec<LabelRow> = (&self.tables as &dyn Source).rows()?;
        Ok(rows.iter().map(|row| (row.key.to_string(), row.value.to_string())).collect())
    }

    /// Where a recipe is forgotten, the upgrade leaves none, or makes one of the labels alone.
    fn knows_options(&self) -> bool {
        self.recipe.as_ref().is_some_and(|recipe| recipe.labels.is_empty() || recipe.settings != Settings::default())
    }

    fn revises(&self, keeps_files: bool) -> Option<Revises> {
        Some(Revises { revision: self.record.revision.clone(), keeps_files })
    }
}

/// The keys and labels that a trace gets.
struct Naming {
    keys: Keys,
    labels: BTreeMap<String, String>,
    job_name: Option<String>,
}

impl Reviser<'_> {
    /// `None` if the trace has been removed.
    pub fn revise(&self, lake: &Lake, trace_id: &str) -> Result<Option<Revised>> {
        let Some(held) = self.held(lake, trace_id)? else { return Ok(None) };
        let earlier = held.labels()?;
        let naming = self.naming(&held, &earlier)?;
        let mut note = None;
        let (action, reason) = match self.reanalyse(&held, &naming) {
            Ok(shortfall) => {
                note = shortfall.filter(|_| self.is_from_format_1(&held));
                (Action::Reanalyse, None)
            }
            Err(error) => {
                let reason = Some(error.downcast::<Unfit>()?.to_string());
                match naming.labels == earlier && naming.keys.job == held.entry.job {
                    true => (Action::Keep, reason),
                    false => self.relabel(&held, naming).map(|()| (Action::Relabel, reason))?,
                }
            }
        };
        let TraceEntry { trace_id, run, row, .. } = held.entry;
        Ok(Some(Revised { trace_id, run, source: row.source, action, reason, note }))
    }

    /// A label `job` that is set or taken off now ends the template that the trace had.
    fn naming(&self, held: &Held, earlier: &BTreeMap<String, String>) -> Result<Naming> {
        let (request, mut keys) = (self.request, held.entry.keys());
        let names_job = request.labels.contains_key("job") || request.dropped_labels.iter().any(|key| key == "job");
        let template = held.recipe.as_ref().and_then(|recipe| recipe.job_name.as_ref());
        let job_name = request.job_name.as_ref().or(template.filter(|_| !names_job)).cloned();
        let recipe = Recipe { labels: request.labels_after(earlier), job_name, ..Recipe::default() };
        if let Some(Err(cause)) = identify::built_name(&recipe, &keys.run).filter(|_| request.job_name.is_some()) {
            bail!("--job-name does not fit it: {cause}");
        }
        if template.is_some() || recipe.job_name.is_some() || recipe.labels.get("job") != earlier.get("job") {
            keys.job = identify::job_of_trace(&recipe, &keys.run, &held.entry.row);
        }
        Ok(Naming { keys, labels: recipe.labels, job_name: recipe.job_name })
    }

    fn held(&self, lake: &Lake, trace_id: &str) -> Result<Option<Held>> {
        let Some(entry) = lake.entry(trace_id)? else { return Ok(None) };
        // A dry run leaves a lake of format 1 as it is.
        let input = self.inputs.get(&entry.row.source).filter(|input| input.trace_ids.contains(&entry.trace_id));
        let unlogged = || TraceRecord { recipe: input.map(|input| input.recipe.clone()), ..TraceRecord::of(&entry) };
        let record = lake.record(trace_id)?.cloned().unwrap_or_else(unlogged);
        let (recipe, tables) = (record.recipe.as_deref().map(Recipe::parse).transpose()?, lake.trace(trace_id)?);
        let lost = if record.is_lost { lake::lost_tables(&(&tables as &dyn Source).rows()?) } else { Vec::new() };
        Ok(Some(Held { entry, record, recipe, tables, lost }))
    }

    fn is_from_format_1(&self, held: &Held) -> bool {
        let input = self.inputs.get(&held.entry.row.source).filter(|it| it.trace_ids.contains(&held.entry.trace_id));
        input.map_or(held.recipe.is_none(), |input| &*input.release == lake::EARLIEST_RELEASE)
    }

    fn options(&self, settings: &Settings) -> Result<Arc<Options>> {
        let mut known = self.options.lock().unwrap_or_else(PoisonError::into_inner);
        if !known.contains_key(settings) {
            known.insert(settings.clone(), Arc::new(settings.compile()?));
        }
        Ok(known[settings].clone())
    }

    /// A trace whose recipe is forgotten may have had the files that its input's last version has, and would lose them.
    fn ensure_files_are_known(&self, held: &Held) -> Result<()> {
        let Some(last) = self.inputs.get(&held.entry.row.source).filter(|_| held.recipe.is_none()) else {
            return Ok(());
        };
        let (last, given) = (Recipe::parse(&last.recipe)?.settings, &self.request.settings);
        for (flag, last, given) in [
            ("--tensor-core-rules", &last.tensor_core_rules, &given.tensor_core_rules),
            ("--device-peaks", &last.device_peaks, &given.device_peaks),
        ] {
            ensure!(last.is_none() || given.is_some(), Unfit::UnknownFile(flag));
        }
        Ok(())
    }

    /// Returns the trace's [`formats::shortfall`]. Fails with [`Unfit`] before anything is staged.
    fn reanalyse(&self, held: &Held, naming: &Naming) -> Result<Option<&'static str>> {
        let (request, row) = (self.request, &held.entry.row);
        if held.lost.contains(&TraceRow::TABLE) {
            bail!(Unfit::Lost(TraceRow::TABLE.name));
        }
        let views = views::smallest_set(held.record.views.names());
        let first = held.recipe.clone().unwrap_or(Recipe { views, ..Recipe::default() });
        let recipe = Recipe {
            labels: naming.labels.clone(),
            job_name: naming.job_name.clone(),
            settings: request.settings_after(&first.settings),
            tables: if row.has_event_tables == Some(true) { TableSet::All } else { TableSet::Summary },
            views: first.views.max(views),
        };
        let (earlier, now) = (self.options(&first.settings)?, self.options(&recipe.settings)?);
        let marker_is_known =
            request.drops_step_marker || request.settings.step_marker.is_some() || held.knows_options();
        let choices = Choices { earlier: &earlier, now: &now, marker_is_known, force: request.force };

        self.memory.run((row.event_count.unwrap_or(0) as u64).saturating_mul(EVENT_BYTES), |budget| {
            let plan = Plan::new(held, row, &choices)?;
            self.ensure_files_are_known(held)?;
            let Some(inbox) = &self.inbox else { return Ok(None) };
            let trace = analyse(plan, held, naming, &now, budget)?;
            let shortfall = formats::shortfall(&trace.tables.trace);
            let mut staging = inbox.begin_revision(&held.record);
            let files = write_events(&staging, &trace.tables.events(), &trace.keys.trace_id, &recipe)?;
            write_trace(&mut staging, (trace, files), &recipe, held.record.stamp, held.revises(false))?;
            staging.finish(Vec::new(), Mode::Refresh).map(|_| shortfall)
        })
    }

    /// Stages the summary rows as they are, under new labels.
    fn relabel(&self, held: &Held, Naming { keys, labels, job_name }: Naming) -> Result<()> {
        let Some(inbox) = &self.inbox else { return Ok(()) };
        let recipe = Recipe { labels, job_name, ..held.recipe.clone().unwrap_or_default() };
        let mut summaries = vec![label_rows(&recipe)];
        for &table in catalogue::summary_tables().iter().filter(|&&it| it != TraceRow::TABLE && it != LabelRow::TABLE) {
            summaries.append(&mut restore::own_rows(&held.tables, table)?);
        }
        let mut staging = inbox.begin_revision(&held.record);
        staging.add(NewTrace {
            entry: &TraceEntry::new(keys, held.entry.row.clone()),
            summaries: summaries.iter().collect(),
            event_tables: Files::default(),
            views: Files::default(),
            stamp: held.record.stamp,
            recipe: held.recipe.is_some().then(|| recipe.to_text()),
            revises: held.revises(true),
        })?;
        staging.finish(Vec::new(), Mode::Refresh).map(drop)
    }
}

/// What followed from the input's name and place stays as it was.
fn analyse(plan: Plan, held: &Held, naming: &Naming, options: &Options, budget: &dyn Budget) -> Result<NamedTrace> {
    let mut trace = plan.restore(budget)?;
    trace.is_among_recordings = lake::identity::holds_recordings(&naming.keys.run);
    let mut tables = TraceTables::new(trace, options)?;
    let TraceRow { worker, source, source_bytes, content_hash, converted_at, host, .. } = held.entry.row.clone();
    let host = tables.row.host.take().or(host);
    tables.row = TraceRow { worker, source, source_bytes, content_hash, converted_at, host, ..tables.row };
    let rank = tables.trace.header.rank.or(naming.keys.rank);
    let started_at = identify::recorded_start(&tables.row).or(naming.keys.started_at);
    Ok(NamedTrace { keys: Keys { rank, started_at, ..naming.keys.clone() }, tables })
}
