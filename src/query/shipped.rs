//! The queries in `queries/`, compiled into the binary.

use std::sync::LazyLock;

use anyhow::{Result, bail};

use super::{Query, WrongCall};

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../../queries/", $name, ".sql")))),*] };
}

static SHIPPED: LazyLock<Vec<Query>> = LazyLock::new(|| {
    let files = files![
        "regressions",
        "findings",
        "data_quality",
        "step_breakdown",
        "step_history",
        "critical_path",
        "idle_causes",
        "launch_queues",
        "stragglers",
        "exposed_communication",
        "bus_bandwidth",
        "peak_memory",
        "roofline",
        "missed_tensor_cores",
        "fusion_candidates",
        "hardware_counters",
        "top_ops",
        "top_kernels",
        "kernels_by_format",
        "slow_hosts",
    ];
    let parse = |(name, sql)| Query { is_shipped: true, ..Query::parse(name, sql).expect("a shipped query parses") };
    files.into_iter().map(parse).collect()
});

/// Every shipped query, with those of the morning first.
pub fn shipped() -> &'static [Query] {
    &SHIPPED
}

/// The shipped query of this name. An unknown name is a [`WrongCall`].
pub fn named(name: &str) -> Result<&'static Query> {
    match shipped().iter().find(|query| query.name == name) {
        Some(query) => Ok(query),
        None => {
            let names: Vec<_> = shipped().iter().map(|query| query.name.as_str()).collect();
            bail!(WrongCall(format!("there is no query `{name}`. The queries are: {}", names.join(", "))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::catalogue;

    #[test]
    fn every_file_is_shipped() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/queries")).unwrap();
        let mut files: Vec<_> = folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        let mut names: Vec<_> = shipped().iter().map(|query| format!("{}.sql", query.name)).collect();
        files.sort();
        names.sort();
        assert_eq!(files, names);
    }

    #[test]
    fn each_asks_a_question_explains_no_answer_and_reads_no_event_table() {
        for query in shipped() {
            assert!(query.question.ends_with('?') && !query.description.is_empty(), "{}", query.name);
            assert!(query.reasons.last().is_some_and(|reason| reason.without.is_none()), "{}", query.name);
            let tables = super::super::engine::tables_in(&query.sql).unwrap();
            assert!(catalogue::event_tables().all(|table| !tables.contains(&table.name.into())), "{}", query.name);
        }
    }
}
