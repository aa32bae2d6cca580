//! Finds where the values of valid JSON lie. Whether the bytes are UTF-8 is the caller's to check.

use std::ops::Range;

use super::{DEPTH_LIMIT, Stop, skip_space};

/// The places of an object's member: the key without its quotes, the value with them.
#[derive(Clone, Debug)]
pub struct Member {
    pub key: Range<usize>,
    pub value: Range<usize>,
}

#[inline]
fn byte(bytes: &[u8], at: usize) -> Result<u8, Stop> {
    bytes.get(at).copied().ok_or(Stop::NeedMore)
}

/// The first quote, backslash or control byte from `at` on.
#[inline(always)]
fn next_special(bytes: &[u8], mut at: usize) -> Result<usize, Stop> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = bytes[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let equals = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equals(b'"') | equals(b'\\') | below(word, b' ')) & (ONES * 0x80);
        if found != 0 {
            return Ok(at + (found.trailing_zeros() / 8) as usize);
        }
        at += 8;
    }
    let found = bytes[at..].iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' '));
    found.map(|offset| at + offset).ok_or(Stop::NeedMore)
}

/// The character that the escape at `at` stands for, and where the escape ends.
pub fn escape(bytes: &[u8], at: usize) -> Result<(char, usize), Stop> {
    let unit = |at: usize| {
        (at..at + 4)
            .try_fold(0, |unit, at| Ok(unit * 16 + char::from(byte(bytes, at)?).to_digit(16).ok_or(Stop::Invalid)?))
    };
    let character = match byte(bytes, at + 1)? {
        plain @ (b'"' | b'\\' | b'/') => char::from(plain),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let high = unit(at + 2)?;
            if let Some(character) = char::from_u32(high) {
                return Ok((character, at + 6));
            }
            if high >= 0xdc00 || byte(bytes, at + 6)? != b'\\' || byte(bytes, at + 7)? != b'u' {
                return Err(Stop::Invalid);
            }
            let pair = char::decode_utf16([high as u16, unit(at + 8)? as u16]).next().and_then(Result::ok);
            return Ok((pair.ok_or(Stop::Invalid)?, at + 12));
        }
        _ => return Err(Stop::Invalid),
    };
    Ok((character, at + 2))
}

/// The end of the string whose opening quote is at `at`.
#[inline(always)]
pub fn string_end(bytes: &[u8], at: usize) -> Result<usize, Stop> {
    let mut at = at + 1;
    loop {
        at = next_special(bytes, at)?;
        match bytes[at] {
            b'"' => return Ok(at + 1),
            b'\\' => at = escape(bytes, at)?.1,
            _ => return Err(Stop::Invalid),
        }
    }
}

#[inline]
fn number_end(bytes: &[u8], mut at: usize) -> Result<usize, Stop> {
    let digits = |mut at: usize| {
        if !byte(bytes, at)?.is_ascii_digit() {
            return Err(Stop::Invalid);
        }
        while byte(bytes, at)?.is_ascii_digit() {
            at += 1;
        }
        Ok(at)
    };
    at += usize::from(bytes[at] == b'-');
    at = if byte(bytes, at)? == b'0' { at + 1 } else { digits(at)? };
    if byte(bytes, at)? == b'.' {
        at = digits(at + 1)?;
    }
    if matches!(bytes[at], b'e' | b'E') {
        at = digits(at + 1 + usize::from(matches!(byte(bytes, at + 1)?, b'+' | b'-')))?;
    }
    Ok(at)
}

fn word_end(bytes: &[u8], at: usize, word: &[u8]) -> Result<usize, Stop> {
    match &bytes[at..] {
        rest if rest.starts_with(word) => Ok(at + word.len()),
        rest if word.starts_with(rest) => Err(Stop::NeedMore),
        _ => Err(Stop::Invalid),
    }
}

/// The end of the value that starts at `at`, inside `depth` arrays and objects.
#[inline]
pub fn value_end(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Stop> {
    match byte(bytes, at)? {
        b'"' => string_end(bytes, at),
        b'-' | b'0'..=b'9' => number_end(bytes, at),
        b'[' => array_end(bytes, at, depth + 1),
        b'{' => nested_object_end(bytes, at, depth + 1),
        b't' => word_end(bytes, at, b"true"),
        b'f' => word_end(bytes, at, b"false"),
        b'n' => word_end(bytes, at, b"null"),
        _ => Err(Stop::Invalid),
    }
}

fn array_end(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Stop> {
    array(bytes, at, depth, |at| value_end(bytes, at, depth))
}

fn nested_object_end(bytes: &[u8], at: usize, depth: usize) -> Result<usize, Stop> {
    object(bytes, at, depth, |_, at| value_end(bytes, at, depth))
}

/// Calls `item` with the start of each item after the bracket at `at`; it returns the item's end.
#[inline]
fn items(
    bytes: &[u8],
    at: usize,
    closer: u8,
    depth: usize,
    mut item: impl FnMut(usize) -> Result<usize, Stop>,
) -> Result<usize, Stop> {
    if depth > DEPTH_LIMIT {
        return Err(Stop::TooDeep);
    }
    let mut at = skip_space(bytes, at + 1);
    if byte(bytes, at)? == closer {
        return Ok(at + 1);
    }
    loop {
        at = skip_space(bytes, item(at)?);
        match byte(bytes, at)? {
            b',' => at = skip_space(bytes, at + 1),
            other if other == closer => return Ok(at + 1),
            _ => return Err(Stop::Invalid),
        }
    }
}

/// The key whose opening quote is at `at`, and the start of its value.
#[inline(always)]
pub fn key(bytes: &[u8], at: usize) -> Result<(Range<usize>, usize), Stop> {
    if byte(bytes, at)? != b'"' {
        return Err(Stop::Invalid);
    }
    let end = string_end(bytes, at)?;
    let colon = skip_space(bytes, end);
    if byte(bytes, colon)? != b':' {
        return Err(Stop::Invalid);
    }
    Ok((at + 1..end - 1, skip_space(bytes, colon + 1)))
}

/// Calls `item` with the start of each item of the array at `at`; it returns the item's end.
#[inline]
pub fn array(
    bytes: &[u8],
    at: usize,
    depth: usize,
    item: impl FnMut(usize) -> Result<usize, Stop>,
) -> Result<usize, Stop> {
    items(bytes, at, b']', depth, item)
}

/// Calls `value` with each key of the object at `at` and the start of its value; it returns the value's end.
#[inline]
pub fn object(
    bytes: &[u8],
    at: usize,
    depth: usize,
    mut value: impl FnMut(Range<usize>, usize) -> Result<usize, Stop>,
) -> Result<usize, Stop> {
    items(bytes, at, b'}', depth, |at| {
        let (key, start) = key(bytes, at)?;
        value(key, start)
    })
}
