//! Turns decimal text into exact integers.

/// Times and durations stay within this, so that adding a duration or a base time to one cannot overflow.
const TIME_LIMIT: i128 = 1 << 62;

/// `text` times ten to the `scale`, rounded half to even, and whether that was exact.
fn scaled(text: &[u8], scale: i64) -> Option<(i128, bool)> {
    let unsigned = |text: &'_ [u8]| match text.first() {
        Some(b'-') => (-1, 1),
        Some(b'+') => (1, 1),
        _ => (1, 0),
    };
    let (sign, skip) = unsigned(text);
    let text = &text[skip..];
    let (mantissa, exponent) = match text.iter().position(|&byte| byte | 0x20 == b'e') {
        Some(at) => (&text[..at], i64::from(std::str::from_utf8(&text[at + 1..]).ok()?.parse::<i32>().ok()?)),
        None => (text, 0),
    };
    let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
    let (whole, fraction) = (&mantissa[..point], mantissa.get(point + 1..).unwrap_or_default());
    let mut digits = whole.iter().chain(fraction).map(|byte| byte.wrapping_sub(b'0'));
    if whole.len() + fraction.len() == 0 || digits.clone().any(|digit| digit > 9) {
        return None;
    }

    let kept = whole.len() as i64 + exponent + scale;
    let mut value: i128 = 0;
    for _ in 0..kept.min(mantissa.len() as i64 + 40) {
        value = value.checked_mul(10)?.checked_add(i128::from(digits.next().unwrap_or(0)))?;
    }
    let first_dropped = if kept < 0 { 0 } else { digits.next().unwrap_or(0) };
    let more_dropped = digits.any(|digit| digit != 0);
    let up = first_dropped > 5 || (first_dropped == 5 && (more_dropped || value % 2 == 1));
    Some((sign * value.checked_add(i128::from(up))?, first_dropped == 0 && !more_dropped))
}

/// Microseconds in any decimal form, as nanoseconds.
pub fn nanos(micros: &[u8]) -> Option<i64> {
    let (whole, rest) = micros.split_at(micros.iter().take_while(|byte| byte.is_ascii_digit()).count());
    if let (1..=16, Some(fraction @ ([] | [_] | [_, _] | [_, _, _]))) =
        (whole.len(), if rest.is_empty() { Some(rest) } else { rest.strip_prefix(b".") })
        && fraction.iter().all(u8::is_ascii_digit)
    {
        let digits = whole.iter().chain(fraction).fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
        let value = digits * POWERS[3 - fraction.len()];
        return (i128::from(value) < TIME_LIMIT).then_some(value as i64);
    }
    let (value, _) = scaled(micros, 3)?;
    (value.abs() < TIME_LIMIT).then_some(value as i64)
}

/// A whole number in any decimal form, such as `12`, `12.0` or `1.2e1`.
pub fn integer(text: &[u8]) -> Option<i64> {
    if (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(text.iter().fold(0, |value, digit| value * 10 + i64::from(digit - b'0')));
    }
    let (value, exact) = scaled(text, 0)?;
    i64::try_from(value).ok().filter(|&value| exact && value != i64::MIN)
}

/// The whole number nearest to one in any decimal form.
pub fn rounded(text: &[u8]) -> Option<i64> {
    scaled(text, 0)?.0.try_into().ok()
}

/// Whether the text is a decimal number, of any size.
pub fn is_decimal(text: &[u8]) -> bool {
    text.last().is_some_and(u8::is_ascii_digit) && str::from_utf8(text).is_ok_and(|text| text.parse::<f64>().is_ok())
}

/// Whether the text is a decimal number that lies beyond `limit` on either side of zero.
pub fn is_beyond(text: &[u8], limit: i64) -> bool {
    is_decimal(text) && scaled(text, 0).is_none_or(|(value, _)| value.abs() > i128::from(limit))
}

const POWERS: [u64; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The up to eight digits that a word starts with: their value and their number.
#[inline(always)]
fn leading_digits(word: &[u8; 8]) -> (u64, usize) {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let digits = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
    let others = (digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80);
    let count = (others.trailing_zeros() / 8) as usize;
    // Move the digits to the top, then add neighbours in pairs, fours and eights.
    let value = digits.unbounded_shl(64 - 8 * count as u32);
    let value = (value.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let value = (value.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (value.wrapping_mul(10_000 << 32 | 1) >> 32, count)
}

/// The unsigned JSON integer that `bytes` start with, and its length. Of more than 16 digits it takes 16.
#[inline(always)]
fn leading_unsigned(bytes: &[u8; 32]) -> Option<(u64, usize)> {
    let (words, _) = bytes.as_chunks::<8>();
    let (mut value, mut count) = leading_digits(&words[0]);
    if count == 8 {
        let (low, more) = leading_digits(&words[1]);
        (value, count) = (value * POWERS[more] + low, count + more);
    }
    (count > 0 && (bytes[0] != b'0' || count == 1)).then_some((value, count))
}

/// The plain integer that `bytes` start with, and its length. What follows it is the caller's to check.
#[inline(always)]
pub fn leading_integer(bytes: &[u8]) -> Option<(i64, usize)> {
    let sign = usize::from(*bytes.first()? == b'-');
    let (value, count) = leading_unsigned(bytes[sign..].first_chunk()?)?;
    Some((if sign == 1 { -(value as i64) } else { value as i64 }, sign + count))
}

/// The plain microseconds that `bytes` start with, as nanoseconds, and their length.
#[inline(always)]
pub fn leading_nanos(bytes: &[u8]) -> Option<(i64, usize)> {
    let bytes: &[u8; 32] = bytes.first_chunk()?;
    let (whole, point) = leading_unsigned(bytes)?;
    if whole >= (TIME_LIMIT / 1000) as u64 {
        return None;
    }
    if bytes[point] != b'.' {
        return Some((whole as i64 * 1000, point));
    }
    match leading_digits(bytes[point + 1..].first_chunk()?) {
        (fraction, count @ 1..=3) => Some(((whole * 1000 + fraction * POWERS[3 - count]) as i64, point + 1 + count)),
        (_, 0) => None,
        _ => long_fraction(bytes, point),
    }
}

#[cold]
fn long_fraction(bytes: &[u8], point: usize) -> Option<(i64, usize)> {
    let end = point + 1 + bytes[point + 1..].iter().position(|byte| !byte.is_ascii_digit())?;
    Some((nanos(&bytes[..end])?, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_every_nanosecond() {
        let cases = [
            ("1712195495519689.047", 1_712_195_495_519_689_047),
            ("150003E-3", 150_003),
            ("1.1205e3", 1_120_500),
            ("-0.25", -250),
            ("0e99999", 0),
            ("7e-99999", 0),
        ];
        for (text, expected) in cases {
            assert_eq!(nanos(text.as_bytes()), Some(expected), "{text}");
        }
    }

    #[test]
    fn further_digits_round_half_to_even() {
        let rounded = ["0.0005", "0.0015", "0.00050001", "0.00249", "-0.0035"].map(|text| nanos(text.as_bytes()));
        assert_eq!(rounded, [0, 2, 1, 2, -4].map(Some));
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["", ".", "1e", "1.2.3", "0x10", "1e30", "1e99999", "99999999999999999"] {
            assert_eq!(nanos(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn integers_must_be_whole() {
        let read = ["12", "-12.0", "1.2e1", "1.25e1", "9223372036854775808"].map(|text| integer(text.as_bytes()));
        assert_eq!(read, [Some(12), Some(-12), Some(12), None, None]);
    }

    #[test]
    fn the_quick_readers_agree_with_the_careful_ones() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let limit = 10u64.pow(random.u32(1..=16));
            let whole = random.u64(..limit.min(4_000_000_000_000_000)).to_string();
            let fraction: String = (0..random.usize(1..12)).map(|_| random.digit(10)).collect();
            let padded = |text: &str| format!("{text},{:40}", "").into_bytes();
            for text in [whole.clone(), format!("{whole}.{fraction}")] {
                assert_eq!(leading_nanos(&padded(&text)), nanos(text.as_bytes()).map(|value| (value, text.len())));
                assert_eq!(nanos(text.as_bytes()), nanos(format!("{text}e0").as_bytes()));
            }
            for text in [format!("-{whole}"), whole] {
                assert_eq!(leading_integer(&padded(&text)), text.parse().ok().map(|value| (value, text.len())));
            }
        }
    }
}
