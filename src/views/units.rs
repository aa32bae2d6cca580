//! Times and sizes as the answers give them.

use serde::{Serialize, Serializer};

use crate::trace::{Nanos, mean, share};

/// Nanoseconds that are shown as microseconds, with a fraction only where they have one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Micros(pub Nanos);

impl Micros {
    /// Rounded half to even.
    pub fn whole(self) -> i64 {
        self.whole_mean(1)
    }

    /// The mean of `count` parts, rounded half to even.
    pub fn whole_mean(self, count: i64) -> i64 {
        mean(self.0, count.saturating_mul(1000)).unwrap_or(0)
    }

    pub fn mean(self, count: i64) -> f64 {
        self.0 as f64 / count.max(1) as f64 / 1000.0
    }

    /// Writes every digit. A double has too few for nanoseconds since the epoch.
    pub fn write(self, out: &mut Vec<u8>) {
        let size = self.0.unsigned_abs();
        if self.0 < 0 {
            out.push(b'-');
        }
        out.extend_from_slice(itoa::Buffer::new().format(size / 1000).as_bytes());
        if let fraction @ 1.. = size % 1000 {
            let digit = |place: u64| b'0' + (fraction / place % 10) as u8;
            out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
        }
    }
}

impl std::fmt::Display for Micros {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}

impl std::str::FromStr for Micros {
    type Err = &'static str;

    /// Plain decimals are read exactly, to the nanosecond.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite()).ok_or("not a number of microseconds")?;
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let exact =
            (fraction.len() <= 3).then(|| format!("{whole}{fraction:0<3}")).filter(|_| !text.contains(['e', 'E']));
        Ok(Micros(exact.and_then(|digits| digits.parse().ok()).unwrap_or((value * 1000.0).round() as i64)))
    }
}

impl Serialize for Micros {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const EXACT_IN_A_DOUBLE: u64 = 10u64.pow(15);
        if self.0 % 1000 == 0 {
            serializer.serialize_i64(self.0 / 1000)
        } else if self.0.unsigned_abs() < EXACT_IN_A_DOUBLE {
            serializer.serialize_f64(self.0 as f64 / 1000.0)
        } else {
            let digits = serde_json::value::RawValue::from_string(self.to_string());
            digits.map_err(serde::ser::Error::custom)?.serialize(serializer)
        }
    }
}

pub fn two_decimals(value: f64) -> f64 {
    (value * 100.0).round_ties_even() / 100.0
}

/// Two decimals, or one significant digit below 0.01.
pub fn for_display(value: f64) -> f64 {
    if value == 0.0 || value.abs() >= 0.01 {
        two_decimals(value)
    } else {
        format!("{value:.0e}").parse().unwrap_or(value)
    }
}

/// `part` of `whole` in percent, with two decimals; 0 of nothing.
pub fn percent(part: i64, whole: i64) -> f64 {
    two_decimals(100.0 * share(part, whole).unwrap_or(0.0))
}

pub fn gigabytes(bytes: i64) -> String {
    format!("{:?} GB", two_decimals(SizeUnit::GB.of(bytes)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeUnit {
    pub name: &'static str,
    micros: f64,
}

impl TimeUnit {
    pub const US: Self = TimeUnit { name: "us", micros: 1.0 };
    pub const MS: Self = TimeUnit { name: "ms", micros: 1e3 };
    pub const S: Self = TimeUnit { name: "s", micros: 1e6 };

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "us" | "micro" | "microsecond" => Some(Self::US),
            "ms" | "milli" | "millisecond" => Some(Self::MS),
            "s" | "second" => Some(Self::S),
            _ => None,
        }
    }

    /// One microsecond in this unit.
    pub fn factor(self) -> f64 {
        1.0 / self.micros
    }

    pub fn of(self, time: Nanos) -> f64 {
        time as f64 / (self.micros * 1000.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeUnit {
    pub name: &'static str,
    bytes: f64,
}

impl SizeUnit {
    pub const B: Self = SizeUnit { name: "B", bytes: 1.0 };
    pub const KB: Self = SizeUnit { name: "KB", bytes: (1u64 << 10) as f64 };
    pub const MB: Self = SizeUnit { name: "MB", bytes: (1u64 << 20) as f64 };
    pub const GB: Self = SizeUnit { name: "GB", bytes: (1u64 << 30) as f64 };

    pub fn named(name: &str) -> Option<Self> {
        [Self::B, Self::KB, Self::MB, Self::GB].into_iter().find(|unit| name == unit.name || name == &unit.name[..1])
    }

    pub fn of(self, bytes: i64) -> f64 {
        bytes as f64 / self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_keep_every_digit_both_ways() {
        for text in ["0", "-0.001", "12.5", "1712195495519689.047"] {
            assert_eq!(serde_json::to_string(&text.parse::<Micros>().unwrap()).unwrap(), text);
        }
        assert_eq!(["1e3", "0.0016", "1.5e1"].map(str::parse), [1_000_000, 2, 15_000].map(|ns| Ok(Micros(ns))));
        assert!(["", "nan", "inf", "1 us"].iter().all(|text| text.parse::<Micros>().is_err()));
    }

    #[test]
    fn whole_microseconds_round_half_to_even() {
        assert_eq!([500, 1500, 2500, 2501].map(|nanos| Micros(nanos).whole()), [0, 2, 2, 3]);
    }

    #[test]
    fn small_figures_keep_one_digit() {
        assert_eq!([7.8125, 0.0156, 0.0039, -0.00024, 0.0].map(for_display), [7.81, 0.02, 0.004, -0.0002, 0.0]);
    }
}
