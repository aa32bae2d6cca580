//! Reads what a query's opening comment declares: the question, the parameters, and why an answer can be empty.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use serde::Serialize;

use super::error::WrongCall;
use super::params::Param;
use super::statement::{STEPWISE, Statement};

/// One SQL statement with its declarations.
#[derive(Clone, Serialize)]
pub struct Query {
    /// The name of a shipped query; else the file's path, or `SQL`.
    pub name: String,
    /// The first paragraph of the opening comment.
    pub question: String,
    /// The rest of the opening comment.
    pub description: String,
    pub params: Vec<Param>,
    pub sql: String,
    /// The DuckDB program runs it, and not polars.
    #[serde(skip)]
    pub(super) is_for_duckdb: bool,
    #[serde(skip)]
    pub is_shipped: bool,
    /// `-- with history`: runs and traces choose the captures that get rows, and their jobs' earlier ones are read too.
    #[serde(skip)]
    pub(super) reads_history: bool,
    #[serde(skip)]
    pub(super) reasons: Vec<Reason>,
    #[serde(skip)]
    parsed: Arc<OnceLock<Statement>>,
}

/// `-- empty without NAME: MESSAGE`, or `-- empty: MESSAGE`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Reason {
    /// The message holds if this table, or this part of the `WITH` clause, has no rows.
    pub without: Option<String>,
    pub message: String,
}

impl Query {
    /// Reads the declarations of a user's SQL. A bad one is a [`WrongCall`].
    pub fn parse(name: &str, sql: &str) -> Result<Query> {
        let sql = sql.trim_start_matches('\u{feff}');
        let (mut params, mut reasons, mut prose) = (Vec::<Param>::new(), Vec::new(), Vec::new());
        let mut reads_history = false;
        let lines = sql.lines().map(str::trim).filter(|line| !line.is_empty());
        for comment in lines.map_while(|line| line.strip_prefix("--")).map(str::trim) {
            if let Some(declaration) = comment.strip_prefix("param ") {
                let param = Param::parse(declaration).map_err(|cause| WrongCall(format!("{name}: {cause}")))?;
                if params.iter().any(|earlier| earlier.name == param.name) {
                    bail!(WrongCall(format!("{name}: the parameter `{}` is declared twice", param.name)));
                }
                params.push(param);
            } else if let Some(reason) = Reason::parse(comment) {
                reasons.push(reason);
            } else if comment == "with history" {
                reads_history = true;
            } else if comment != STEPWISE {
                prose.push(comment);
            }
        }
        let mut paragraphs = prose.split(|line| line.is_empty()).filter(|lines| !lines.is_empty());
        Ok(Query {
            name: name.into(),
            question: paragraphs.next().unwrap_or_default().join(" "),
            description: paragraphs.map(|lines| lines.join(" ")).collect::<Vec<_>>().join("\n"),
            params,
            is_for_duckdb: false,
            sql: sql.into(),
            is_shipped: false,
            reads_history,
            reasons,
            parsed: Arc::default(),
        })
    }

    /// Parsed once, since a report asks the same for each of its pages.
    pub(super) fn statement(&self) -> Result<&Statement> {
        match self.parsed.get() {
            Some(statement) => Ok(statement),
            None => Statement::parse(&self.sql).map(|statement| self.parsed.get_or_init(|| statement)),
        }
    }

    pub fn for_duckdb(self) -> Query {
        Query { is_for_duckdb: true, ..self }
    }

    /// A file of `queries/`.
    pub(super) fn shipped(name: &str, sql: &str) -> Query {
        Query { is_shipped: true, ..Query::parse(name, sql).expect("a test reads every shipped file") }
    }
}

impl Reason {
    fn parse(comment: &str) -> Option<Reason> {
        let (condition, message) = comment.strip_prefix("empty")?.split_once(':')?;
        let without = match condition {
            "" => None,
            _ => Some(condition.strip_prefix(" without ")?.into()),
        };
        Some(Reason { without, message: message.trim().into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SQL: &str = "-- Which is\n-- slow?\n--\n-- By step.\n-- param top BIGINT = 3\n\
                       -- empty without few: Too few.\n-- empty: None.\n\
                       WITH few AS (\n  SELECT 1\n)\n-- param late TEXT = NULL\nSELECT * FROM few";

    #[test]
    fn the_opening_comment_is_read() {
        let query = Query::parse("slow", SQL).unwrap();
        assert_eq!((&*query.question, &*query.description), ("Which is slow?", "By step."));
        assert_eq!(query.params.iter().map(|param| &param.name).collect::<Vec<_>>(), ["top"]);
        assert_eq!(query.reasons[0], Reason { without: Some("few".into()), message: "Too few.".into() });
        assert_eq!(query.reasons[1].without, None);
    }

    #[test]
    fn a_bad_declaration_is_a_wrong_call() {
        for bad in ["a", "a BLOB = 1", "a BIGINT = x", "a-b TEXT = NULL", "a TEXT = NULL\n-- param a TEXT = NULL"] {
            let error = Query::parse("mine.sql", &format!("-- param {bad}\nSELECT 1")).err().unwrap();
            assert!(error.is::<WrongCall>() && error.to_string().starts_with("mine.sql: "), "{bad}: {error}");
        }
    }
}
