//! An answer as a table for people.

use crate::cli::screen::{self, Holds, Screen};
use crate::cli::units;
use crate::query::{Answer, Value};
use crate::schema::Type;

/// With a terminal's width, long text wraps and a long answer is cut short. Without, everything shows.
pub fn render(answer: &Answer, with_units: bool, width: Option<u16>) -> String {
    const MOST_ON_A_TERMINAL: usize = 500;
    if answer.is_empty() {
        return String::new();
    }
    let shown = if width.is_some() { answer.len().min(MOST_ON_A_TERMINAL) } else { answer.len() };
    let holds = |ty| match ty {
        Type::Int | Type::Float => Holds::Figure,
        Type::Text => Holds::Text(8),
        Type::Bool | Type::Timestamp => Holds::Label,
    };
    let columns: Vec<_> = answer.columns.iter().map(|column| (&*column.name, holds(column.ty))).collect();
    let cells = |row| {
        let values = answer.row(row).zip(&columns);
        let text = |(value, (name, _)): (Value, &(&str, Holds))| match value {
            Value::Null if with_units => "-".into(),
            Value::Null => "null".into(),
            _ if with_units => with_unit(name, &value),
            _ => value.to_string(),
        };
        values.map(text).collect::<Vec<_>>()
    };
    let mut screen = Screen::with_width(width);
    screen.table(&columns, (0..shown).map(cells));
    if shown < answer.len() {
        let rest = units::count(answer.len() - shown, "more row");
        screen.line(screen::FAINT, &format!("and {rest}: use a pipe or `-o FILE` to see them all"));
    }
    screen.finish()
}

/// A shipped query's column names tell their units.
fn with_unit(name: &str, value: &Value) -> String {
    match *value {
        Value::Int(nanos) if name.ends_with("change_ns") => units::time_change(nanos),
        Value::Int(nanos) if name.ends_with("_ns") => units::time(nanos),
        Value::Int(bytes) if name.ends_with("bytes") => units::bytes(bytes),
        Value::Float(rate) if name.ends_with("bytes_per_s") => units::bytes_per_second(rate),
        Value::Float(rate) if name.ends_with("flops_per_s") => units::flops_per_second(rate),
        Value::Float(share) if name == "change" => units::percent_change(share),
        Value::Float(share) if name.ends_with("_share") || matches!(name, "utilization" | "efficiency") => {
            units::percent(share)
        }
        Value::Float(number) => format!("{number:.2}"),
        Value::Timestamp(time) => units::moment(time),
        _ => value.to_string(),
    }
}
