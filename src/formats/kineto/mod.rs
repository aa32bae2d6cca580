//! Chrome traces as PyTorch's profiler, and the tools around it, write them.
//!
//! [`document`] walks the file. An event takes one of three paths: [`memo`] recognises text that differs from an
//! earlier event's only in its numbers; else it is scanned and [`mould`]ed; and if it is invalid it is mended first.

mod document;
mod fences;
mod finish;
mod header;
mod memo;
mod mould;
mod names;
mod rows;
#[cfg(test)]
mod tests;
mod vendors;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Budget, Input, ReadError, json};
use crate::trace::Trace;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Windows tools write UTF-16, with or without a byte-order mark.
fn utf16(head: &[u8]) -> Option<&'static Encoding> {
    let is_text = |byte: u8| json::is_space(byte) || byte.is_ascii_graphic();
    match *head {
        [0xff, 0xfe, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] => Some(UTF_16BE),
        [first, 0, second, 0, ..] if is_text(first) && is_text(second) => Some(UTF_16LE),
        [0, first, 0, second, ..] if is_text(first) && is_text(second) => Some(UTF_16BE),
        _ => None,
    }
}

/// Whether the bytes can be the start of a JSON object or array. Only reading on tells if it is a trace.
pub fn recognises(head: &[u8]) -> bool {
    let decoded = utf16(head).map(|encoding| encoding.decode_with_bom_removal(&head[..head.len() & !1]).0);
    let text = decoded.as_ref().map_or(head.strip_prefix(UTF8_MARK).unwrap_or(head), |text| text.as_bytes());
    let mut visible = text.iter().filter(|&&byte| !document::is_blank(byte));
    match (visible.next(), visible.next()) {
        (Some(b'{'), None | Some(b'"' | b'}')) | (Some(b'['), None | Some(b' '..=b'~')) => true,
        (first, _) => first.is_none() && !head.is_empty(),
    }
}

pub fn read(input: &mut Input, budget: &dyn Budget) -> Result<Trace, ReadError> {
    match utf16(input.head()) {
        Some(encoding) => {
            document::read(&mut DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input), budget)
        }
        None => document::read(input, budget),
    }
}
