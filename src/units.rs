//! Figures as people read them: three digits and a unit.

/// Three significant digits, for a value below 1000.
fn digits(value: f64) -> String {
    let decimals = match value.abs() {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

fn scaled(mut value: f64, base: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= base;
        unit += 1;
    }
    let number = if unit == 0 { format!("{value:.0}") } else { digits(value) };
    format!("{number} {}", units[unit])
}

pub fn time(nanos: i64) -> String {
    scaled(nanos as f64, 1000.0, &["ns", "µs", "ms", "s"])
}

/// A time with its sign.
pub fn time_change(nanos: i64) -> String {
    format!("{}{}", if nanos > 0 { "+" } else { "" }, time(nanos))
}

pub fn bytes(count: i64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

pub fn bytes_per_second(rate: f64) -> String {
    scaled(rate, 1000.0, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub fn flops_per_second(rate: f64) -> String {
    scaled(rate, 1000.0, &["FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"])
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn percent_change(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}

/// A number with its thousands set apart.
pub fn number(count: i64) -> String {
    let plain = count.unsigned_abs().to_string();
    let mut text = String::from(if count < 0 { "-" } else { "" });
    for (place, digit) in plain.chars().enumerate() {
        if place > 0 && (plain.len() - place).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A count of things whose plural ends in `s`.
pub fn count(count: impl TryInto<i64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(i64::MAX);
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// A time of day to the minute.
pub fn moment(time: crate::schema::Timestamp) -> String {
    let parsed = chrono::DateTime::from_timestamp_micros(time.0);
    parsed.map_or_else(|| time.to_string(), |time| time.format("%Y-%m-%d %H:%M UTC").to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits_and_a_unit() {
        let times = [0, 999, 1000, 99_960, 999_600, -12_340_000, 7_200_000_000_000].map(time);
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "100 µs", "1.00 ms", "-12.3 ms", "7200 s"]);
        assert_eq!([bytes(512), bytes(3 << 29)], ["512 B", "1.50 GiB"]);
        assert_eq!([count(1, "step"), count(1_234_567, "step")], ["1 step", "1,234,567 steps"]);
        assert_eq!([number(-100), number(-1000)], ["-100", "-1,000"]);
    }
}
