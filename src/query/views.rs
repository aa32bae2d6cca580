//! Declares the SQL views of `queries/views/`, which hold what several queries share, to the engine and to DuckDB.

use std::fmt::Write;
use std::sync::LazyLock;

use anyhow::Result;

use super::definition::Query;
use super::statement::Statement;

pub struct View {
    pub query: Query,
}

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../queries/views/", $name, ".sql")))),*] };
}

/// Each comes after those that it reads.
static VIEWS: LazyLock<Vec<View>> = LazyLock::new(|| {
    let files = files![
        "chosen_traces",
        "conversions",
        "job_captures",
        "comparable_captures",
        "comparable_batches",
        "capture_verdicts",
        "newest_traces",
        "newest_steps",
        "newest_serving",
        "newest_findings",
        "newest_collectives",
        "newest_tensor_cores",
        "newest_memory_peaks",
    ];
    files.into_iter().map(|(name, sql)| View { query: Query::shipped(name, sql) }).collect()
});

impl View {
    pub fn statement(&self) -> &Statement {
        self.query.statement().expect("a test parses every view")
    }

    /// The statement that gives DuckDB the view.
    pub fn definition(&self) -> String {
        format!("CREATE OR REPLACE VIEW {} AS\n{}", self.query.name, split_comment(&self.query.sql).1.trim_end())
    }
}

pub fn all() -> &'static [View] {
    &VIEWS
}

/// A view as a query. The name is one that the code spells out.
pub fn view(name: &str) -> &'static Query {
    &all().iter().find(|view| view.query.name == name).expect("the view is declared").query
}

/// The views that a statement reads, itself or through others, as they are spelled and in an order to define them in.
///
/// A part of its `WITH` clause hides a view of the same name.
pub fn read_by(statement: &Statement) -> Vec<(&str, &'static View)> {
    fn collect<'a>(statement: &'a Statement, found: &mut Vec<(&'a str, &'static View)>) {
        for name in statement.outer_relations() {
            let view = all().iter().find(|view| view.query.name.eq_ignore_ascii_case(name));
            if let Some(view) = view.filter(|_| found.iter().all(|(known, _)| *known != name)) {
                collect(view.statement(), found);
                found.push((name, view));
            }
        }
    }
    let mut found = Vec::new();
    collect(statement, &mut found);
    found
}

/// The opening comment of a file of `queries/`, and the statement after it.
fn split_comment(sql: &str) -> (&str, &str) {
    sql.split_at(sql.split_inclusive('\n').take_while(|line| line.starts_with("--")).map(str::len).sum())
}

/// The statements that give DuckDB the views. They need the tables and `params`.
pub fn views_sql() -> String {
    let mut sql = String::new();
    for view in all() {
        let _ = writeln!(sql, "\n-- {}\n{};", view.query.question, view.definition());
    }
    sql
}

/// A shipped query with the views that it reads as parts of its `WITH` clause, so that it shows every formula, and
/// runs after a `lake.sql` of any age.
pub fn standalone_sql(query: &Query) -> Result<String> {
    let statement = Statement::parse(&query.sql)?;
    let part = |(name, view): (&str, &View)| {
        let lines = view.query.sql.lines().filter(|line| *line != "-- stepwise");
        format!("{name} AS (\n{})", lines.map(|line| format!("    {line}\n")).collect::<String>())
    };
    let parts: Vec<_> = read_by(&statement).into_iter().map(part).collect();
    let (comment, body) = split_comment(&query.sql);
    Ok(match body.strip_prefix("WITH ") {
        _ if parts.is_empty() => query.sql.clone(),
        Some(own_parts) => format!("{comment}WITH {},\n{own_parts}", parts.join(",\n")),
        None => format!("{comment}WITH {}\n{body}", parts.join(",\n")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::catalogue;

    #[test]
    fn every_file_is_a_view_that_comes_after_those_it_reads() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/queries/views")).unwrap().count();
        assert_eq!(files, all().len());
        for (place, view) in all().iter().enumerate() {
            assert!(catalogue::named(&view.query.name).is_none(), "{} is a table", view.query.name);
            for (name, _) in read_by(view.statement()) {
                assert!(all()[..place].iter().any(|earlier| earlier.query.name == name), "{name} comes too late");
            }
        }
    }

    #[test]
    fn a_part_of_the_with_clause_hides_a_view() {
        let names = |sql| {
            let statement = Statement::parse(sql).unwrap();
            read_by(&statement).into_iter().map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(names("SELECT * FROM Newest_Steps"), ["newest_traces", "Newest_Steps"]);
        assert!(names("WITH newest_steps AS (SELECT 1) SELECT * FROM newest_steps").is_empty());
    }
}
