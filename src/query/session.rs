//! Runs one query on one lake: opens the tables and views that it names, and finds out why an answer is empty.

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::answer::{Answer, AnswerColumn, Value};
use super::definition::Query;
use super::engine::{self, Engine};
use super::error::WrongCall;
use super::params::Param;
use super::statement::Statement;
use super::{binding, choice, duckdb, rewrite, views};
use crate::lake::{Damaged, Lake, LocalFiles, TraceEntry};
use crate::schema::{Grain, Source, Table, Text};
use crate::selection::Selection;
use crate::tables::catalogue;

/// Answers a query. `params` are names and values as a user typed them.
///
/// A `remove` can make it fail, so call it inside `lake::retrying`.
pub fn run(lake: &Lake, query: &Query, params: &[(String, String)], selection: &Selection) -> Result<Answer> {
    choice::on_chosen(lake, query, params, selection, |params, traces| run_on(lake, query, params, traces))
}

/// Like [`run`], on traces that the caller has chosen. `None` is all.
pub fn run_on(
    lake: &Lake,
    query: &Query,
    params: &[(String, String)],
    traces: Option<&[TraceEntry]>,
) -> Result<Answer> {
    let parse = if query.is_for_duckdb { Statement::parse_loosely } else { Statement::parse };
    let statement = parse(&query.sql)?;
    Session::new(lake, query, &binding::bind(query, &statement, params)?, traces)?.answer(&statement)
}

/// All rows of a shipped query or a view, with no word on why there are none.
pub fn rows<Row: DeserializeOwned>(lake: &Lake, query: &Query, traces: Option<&[TraceEntry]>) -> Result<Vec<Row>> {
    let columns = Session::new(lake, query, &binding::for_all_rows(), traces)?.run(query.statement()?)?;
    Answer { columns, why_empty: None, caveat: None }.rows()
}

struct Session<'a> {
    lake: &'a Lake,
    query: &'a Query,
    params: &'a [Param],
    selected: Option<&'a [TraceEntry]>,
    engine: Engine,
    /// The tables that the engine has, by the names under which it has them.
    opened: Vec<(String, &'static Table)>,
}

impl<'a> Session<'a> {
    fn new(lake: &'a Lake, query: &'a Query, params: &'a [Param], selected: Option<&'a [TraceEntry]>) -> Result<Self> {
        Ok(Session { lake, query, params, selected, engine: Engine::new(params)?, opened: Vec::new() })
    }

    fn answer(mut self, statement: &Statement) -> Result<Answer> {
        let columns = self.run(statement)?;
        let mut answer = Answer { columns, why_empty: None, caveat: self.missing_events()? };
        if answer.is_empty() {
            answer.why_empty = Some(answer.caveat.take().map_or_else(|| self.why_empty(statement), Ok)?);
        }
        Ok(answer)
    }

    fn run(&mut self, statement: &Statement) -> Result<Vec<AnswerColumn>> {
        let outcome = engine::without_panics(|| {
            if self.query.is_for_duckdb {
                let tables = duckdb::tables_of(statement);
                self.opened.extend(tables.iter().map(|table| (table.name.into(), *table)));
                return duckdb::run(self.lake, &self.engine, statement, self.selected_ids().as_deref());
            }
            let views = views::read_by(statement);
            for (name, view) in &views {
                if !self.engine.has(name) {
                    self.open_tables(view.statement())?;
                    self.engine.define(name, view.statement(), view.statement().is_stepwise)?;
                }
            }
            self.open_tables(statement)?;
            if !self.query.is_shipped {
                return rewrite::run(&self.engine, statement);
            }
            // polars would read the view where the statement means its own part of that name.
            views.iter().filter(|(name, _)| statement.defines(name)).for_each(|(name, _)| self.engine.remove(name));
            self.engine.run(statement)
        });
        outcome.map_err(|error| self.explain(error))
    }

    fn open_tables(&mut self, reader: &Statement) -> Result<()> {
        match reader.lists_tables() {
            true => catalogue::all().try_for_each(|table| self.open(table.name)),
            false => reader.relations().try_for_each(|name| self.open(name)),
        }
    }

    fn open(&mut self, name: &str) -> Result<()> {
        let Some(table) = catalogue::named(&name.to_ascii_lowercase()) else { return Ok(()) };
        if self.opened.iter().any(|(opened, _)| opened == name) {
            return Ok(());
        }
        let ids = self.selected_ids();
        let files = LocalFiles::new(self.lake, table, ids.as_deref())?;
        self.engine.add(name, table, files, ids.as_deref().filter(|_| table.grain == Grain::Summary))?;
        self.opened.push((name.into(), table));
        Ok(())
    }

    fn selected_ids(&self) -> Option<Vec<Text>> {
        self.selected.map(|entries| entries.iter().map(|entry| entry.trace_id.clone()).collect())
    }

    /// Adds what the user needs to mend it: the tables that there are, or the file that is damaged.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let message = error.to_string();
        if error.is::<WrongCall>() && message.starts_with("relation '") {
            let names: Vec<_> = catalogue::all().map(|table| table.name).collect();
            let views: Vec<_> = views::all().iter().map(|view| &*view.query.name).collect();
            let (names, views) = (names.join(", "), views.join(", "));
            return WrongCall(format!("{message}. The tables are: {names}. The views are: {views}")).into();
        }
        if error.is::<WrongCall>() || error.is::<Damaged>() {
            return error;
        }
        let Ok(traces) = self.selected_ids().map_or_else(|| Ok(self.lake.fleet()), |ids| self.lake.select(ids)) else {
            return error;
        };
        let damage = |(_, table): &(String, &'static Table)| traces.scan(table, &["trace_id"], &mut |_| Ok(())).err();
        self.opened.iter().find_map(damage).unwrap_or(error)
    }

    fn entries(&self) -> Result<&'a [TraceEntry]> {
        self.selected.map_or_else(|| self.lake.traces(), Ok)
    }

    fn missing_events(&self) -> Result<Option<String>> {
        let Some((_, table)) = self.opened.iter().find(|(_, table)| table.grain == Grain::Event) else {
            return Ok(None);
        };
        let entries = self.entries()?;
        let lacking = entries.iter().filter(|entry| entry.row.has_event_tables == Some(false)).count();
        Ok((lacking > 0).then(|| {
            format!(
                "`{}` was not kept for {lacking} of {} traces. Convert them again with `--force --tables all`.",
                table.name,
                entries.len()
            )
        }))
    }

    fn has_rows(&mut self, sql: &str) -> Result<bool> {
        self.finds_rows(&Statement::parse(sql)?)
    }

    fn finds_rows(&mut self, statement: &Statement) -> Result<bool> {
        Ok(self.run(statement)?.first().is_some_and(|column| !column.cells.is_empty()))
    }

    fn why_empty(&mut self, statement: &Statement) -> Result<String> {
        let read: Vec<_> = self.opened.iter().map(|(_, table)| table.name).collect();
        if !read.is_empty() && !self.has_rows("SELECT status FROM traces WHERE status <> 'failed' LIMIT 1")? {
            return Ok("There is no converted trace to look at.".into());
        }
        let job = self.params.iter().find(|param| param.name == "job").map(|param| &param.default);
        if let Some(Value::Text(job)) = job
            && self.entries()?.iter().all(|entry| *entry.job != **job)
        {
            return Ok(format!("No trace belongs to the job `{job}`."));
        }
        for reason in &self.query.reasons {
            match &reason.without {
                Some(relation) if self.finds_rows(&statement.probe(relation)?)? => {}
                _ => return Ok(reason.message.clone()),
            }
        }
        for name in read {
            if !self.has_rows(&format!("SELECT trace_id FROM {name} LIMIT 1"))? {
                return Ok(format!("The table `{name}` has no rows{}.", what_fills(name)));
            }
        }
        if statement.words.contains("input_shapes")
            && !self.has_rows("SELECT name FROM op_shape_stats WHERE input_shapes IS NOT NULL LIMIT 1")?
        {
            return Ok("No trace has shapes. Record with `record_shapes=True`.".into());
        }
        Ok("No row meets the query's conditions.".into())
    }
}

fn what_fills(table: &str) -> &'static str {
    match table {
        "memory" | "memory_stats" | "memory_peaks" => ". Record with `profile_memory=True`",
        "python_calls" | "module_stats" => ". Record with `with_stack=True`",
        "labels" => ". Convert with `--label` or `--path-labels`",
        "kernels" | "kernel_stats" | "kernel_op_stats" | "runtimes" | "devices" | "device_steps" | "idle_stats"
        | "launch_stats" => ". Record with `ProfilerActivity.CUDA`",
        _ => "",
    }
}
