//! Figures as people read them. `assets/charts.js` has the same scales for axes and tooltips.

use chrono::DateTime;
use serde::Serialize;

use crate::schema::Timestamp;

/// Stands for what is unknown.
pub const UNKNOWN: &str = "–";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Nanos,
    Bytes,
    /// A fraction of 1, shown as a percentage.
    Share,
    Count,
    Number,
    FlopsPerSecond,
    BytesPerSecond,
    FlopsPerByte,
    /// Microseconds since the Unix epoch.
    Date,
}

/// A number of the tables, which may be unknown.
pub trait Figure {
    fn figure(self) -> Option<f64>;
}

impl Figure for f64 {
    fn figure(self) -> Option<f64> {
        self.is_finite().then_some(self)
    }
}

impl Figure for i64 {
    fn figure(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl Figure for usize {
    fn figure(self) -> Option<f64> {
        Some(self as f64)
    }
}

impl Figure for Timestamp {
    fn figure(self) -> Option<f64> {
        Some(self.0 as f64)
    }
}

impl<T: Figure> Figure for Option<T> {
    fn figure(self) -> Option<f64> {
        self?.figure()
    }
}

/// Unknown where either is, or where the whole is 0.
pub fn ratio(part: impl Figure, whole: impl Figure) -> Option<f64> {
    (part.figure()? / whole.figure()?).figure()
}

/// The sum of what is known, as a float so that it cannot overflow.
pub fn total<T: Figure>(figures: impl IntoIterator<Item = T>) -> f64 {
    figures.into_iter().filter_map(Figure::figure).fold(0.0, |sum, figure| sum + figure)
}

impl Unit {
    pub fn show(self, figure: impl Figure) -> String {
        let Some(value) = figure.figure() else { return UNKNOWN.into() };
        let size = value.abs();
        let text = match self {
            Unit::Date => return date(value as i64),
            Unit::Nanos => scaled(size, 1000.0, &["ns", "µs", "ms", "s"]),
            Unit::Bytes => scaled(size, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]),
            Unit::FlopsPerSecond => {
                scaled(size, 1000.0, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"])
            }
            Unit::BytesPerSecond => scaled(size, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
            Unit::Share if size > 0.0 && size < 0.0005 => return "≈0%".into(),
            Unit::Share => format!("{:.1}%", size * 100.0),
            Unit::Count => grouped(size),
            Unit::Number | Unit::FlopsPerByte => three_digits(size),
        };
        if value < 0.0 { format!("−{text}") } else { text }
    }

    /// With its sign, as a change.
    pub fn show_change(self, figure: impl Figure) -> String {
        let figure = figure.figure();
        let text = self.show(figure);
        if figure.is_some_and(|value| value > 0.0) && !text.starts_with('≈') { format!("+{text}") } else { text }
    }
}

fn scaled(mut size: f64, base: f64, names: &[&str]) -> String {
    let mut place = 0;
    while size >= base - 0.5 && place + 1 < names.len() {
        size /= base;
        place += 1;
    }
    let digits = if place == 0 { grouped(size) } else { three_digits(size) };
    format!("{digits} {}", names[place])
}

fn three_digits(size: f64) -> String {
    match size {
        99.95.. => grouped(size),
        9.995.. => format!("{size:.1}"),
        _ => format!("{size:.2}"),
    }
}

fn grouped(size: f64) -> String {
    let mut digits = format!("{size:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

fn date(micros: i64) -> String {
    let time = DateTime::from_timestamp_micros(micros);
    time.map_or(UNKNOWN.into(), |time| time.format("%Y-%m-%d %H:%M").to_string())
}

/// `1 trace`, `1,200 traces`.
pub fn counted(count: impl Figure, noun: &str) -> String {
    let count = count.figure();
    format!("{} {noun}{}", Unit::Count.show(count), if count == Some(1.0) { "" } else { "s" })
}

/// At most `most` bytes of a text and an ellipsis, so that no name makes a page large.
pub fn clipped(text: &str, most: usize) -> String {
    if text.len() <= most { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(most)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_unit() {
        let times = [0, 999, 1_000, 12_345, 999_600, -1_500_000, 7_200_000_000_000].map(|ns: i64| Unit::Nanos.show(ns));
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "12.3 µs", "1.00 ms", "−1.50 ms", "7,200 s"]);
        assert_eq!(Unit::Bytes.show(3_i64 << 29), "1.50 GiB");
        assert_eq!(Unit::Count.show(1_234_567_i64), "1,234,567");
        assert_eq!(Unit::Share.show_change(0.1234), "+12.3%");
        assert_eq!(Unit::Share.show(ratio(1_i64, 0_i64)), UNKNOWN);
    }

    #[test]
    fn text_is_clipped_between_characters() {
        assert_eq!(clipped("aéé", 4), "aé…");
    }
}
