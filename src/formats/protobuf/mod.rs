//! Reads protobuf's wire format in place.
//!
//! A decoder into structs gives all or nothing, and can grow a hundredfold from its input before anyone is asked. This
//! one allocates nothing, hands over what precedes a fault, and notes where the first fault was.

#[cfg(test)]
pub mod testing;
pub mod text;

use std::borrow::Cow;
use std::cell::Cell;

use super::ReadError;
use crate::trace::{ProblemKind, Problems};

pub const DAMAGED: ProblemKind = ProblemKind::partial(
    "damaged_protobuf",
    "The file is cut short or corrupt. What could be read whole is kept, and the figures cover only that.",
);

/// The bytes of one message, and what was wrong with the parts that were read.
pub struct Wire<'a> {
    input: &'a [u8],
    first_fault: Cell<Option<usize>>,
    /// A fault that the end of the input does not explain.
    is_corrupt: Cell<bool>,
}

impl<'a> Wire<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Wire { input, first_fault: Cell::new(None), is_corrupt: Cell::new(false) }
    }

    pub fn root(&'a self) -> Message<'a> {
        Message { bytes: self.input, wire: self, is_cut: true }
    }

    pub fn first_fault(&self) -> Option<u64> {
        self.first_fault.get().map(|offset| offset as u64)
    }

    pub fn is_corrupt(&self) -> bool {
        self.is_corrupt.get()
    }

    /// Marks a damaged trace as partial, or refuses it if nothing of it was kept.
    pub fn report(&self, what: &str, kept_any: bool, problems: &mut Problems) -> Result<(), ReadError> {
        let Some(offset) = self.first_fault() else { return Ok(()) };
        if !kept_any {
            let fault = if self.is_corrupt() { "corrupt" } else { "cut short" };
            return Err(ReadError::Invalid(format!(
                "the {what} is {fault} in the field at byte {offset}, and nothing in it can be read whole"
            )));
        }
        problems.at(&DAMAGED, offset);
        Ok(())
    }

    #[cold]
    fn fault(&self, at: &[u8], is_corrupt: bool) {
        let offset = at.as_ptr().addr().saturating_sub(self.input.as_ptr().addr());
        self.first_fault.set(Some(self.first_fault.get().map_or(offset, |first| first.min(offset))));
        self.is_corrupt.set(self.is_corrupt.get() || is_corrupt);
    }
}

/// A message's bytes. Iterating gives its fields by number, and stops at a fault.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    bytes: &'a [u8],
    wire: &'a Wire<'a>,
    /// It reaches the end of the input, and may have gone on.
    is_cut: bool,
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Bytes(Message<'a>),
}

/// What a field must hold for a message to be taken for one of a known type.
#[derive(Clone, Copy)]
pub enum Shape {
    Varint,
    Double,
    Text,
    Bytes,
    Any,
}

impl<'a> Message<'a> {
    pub fn len(self) -> usize {
        self.bytes.len()
    }

    /// The first field of this number.
    #[inline]
    pub fn field(self, number: u32) -> Option<Value<'a>> {
        self.into_iter().find(|field| field.0 == number).map(|(_, value)| value)
    }

    pub fn int(self, number: u32) -> i64 {
        self.field(number).map_or(0, Value::int)
    }

    pub fn text(self, number: u32) -> Cow<'a, str> {
        self.field(number).map(Value::text).unwrap_or_default()
    }

    pub fn message(self, number: u32) -> Option<Message<'a>> {
        self.messages(number).next()
    }

    /// The whole messages of a repeated field.
    pub fn messages(self, number: u32) -> impl Iterator<Item = Message<'a>> + use<'a> {
        self.containers(number).filter(|message| !message.is_cut)
    }

    /// The messages of a repeated field, and what is left of one that was cut.
    pub fn containers(self, number: u32) -> impl Iterator<Item = Message<'a>> + use<'a> {
        self.into_iter().filter_map(move |field| match field {
            (found, Value::Bytes(message)) if found == number => Some(message),
            _ => None,
        })
    }

    /// The numbers of a repeated field, packed or not.
    pub fn ints(self, number: u32) -> impl Iterator<Item = i64> + use<'a> {
        self.into_iter().filter(move |field| field.0 == number).flat_map(|(_, value)| {
            let (mut single, mut packed) = match value {
                Value::Varint(single) => (Some(single), &[][..]),
                other => (None, other.bytes()),
            };
            std::iter::from_fn(move || single.take().or_else(|| varint(&mut packed))).map(|number| number as i64)
        })
    }

    /// The doubles of a repeated field, packed or not.
    pub fn doubles(self, number: u32) -> impl Iterator<Item = f64> + use<'a> {
        self.into_iter().filter(move |field| field.0 == number).flat_map(|(_, value)| {
            value.double().into_iter().chain(value.bytes().as_chunks().0.iter().copied().map(f64::from_le_bytes))
        })
    }

    /// Whether every field has the shape that its number calls for. A number without a shape is not allowed.
    pub fn fits(self, shape: impl Fn(u32) -> Option<Shape>) -> bool {
        let fit = self.into_iter().all(|(number, value)| match (shape(number), value) {
            (Some(Shape::Text), Value::Bytes(text)) => text.is_cut || str::from_utf8(text.bytes).is_ok(),
            (Some(Shape::Varint), Value::Varint(_))
            | (Some(Shape::Double), Value::Fixed64(_))
            | (Some(Shape::Bytes), Value::Bytes(_))
            | (Some(Shape::Any), _) => true,
            _ => false,
        });
        fit && !self.wire.is_corrupt()
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub fn int(self) -> i64 {
        if let Value::Varint(value) = self { value as i64 } else { 0 }
    }

    /// An unsigned count, held to what a column can take.
    pub fn count(self) -> i64 {
        i64::try_from(self.int() as u64).unwrap_or(i64::MAX)
    }

    pub fn double(self) -> Option<f64> {
        if let Value::Fixed64(bits) = self { Some(f64::from_bits(bits)) } else { None }
    }

    /// A whole message.
    #[inline]
    pub fn message(self) -> Option<Message<'a>> {
        match self {
            Value::Bytes(message) if !message.is_cut => Some(message),
            _ => None,
        }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.message().map_or(&[], |message| message.bytes)
    }

    #[inline]
    pub fn text(self) -> Cow<'a, str> {
        let bytes = self.bytes();
        simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
    }
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Some(u64::from(*byte));
    }
    let (value, length) = long_varint(bytes)?;
    *bytes = &bytes[length..];
    Some(value)
}

fn long_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut rest = bytes;
    prost::encoding::decode_varint(&mut rest).ok().map(|value| (value, bytes.len() - rest.len()))
}

pub struct Fields<'a>(Message<'a>);

impl<'a> IntoIterator for Message<'a> {
    type Item = (u32, Value<'a>);
    type IntoIter = Fields<'a>;

    fn into_iter(self) -> Fields<'a> {
        Fields(self)
    }
}

impl<'a> Fields<'a> {
    /// `Err(true)` if more bytes could have completed the field.
    #[inline(always)]
    fn field(&mut self) -> Result<(u32, Value<'a>), bool> {
        let Message { bytes, wire, is_cut } = &mut self.0;
        let start = *bytes;
        #[inline(always)]
        fn number(bytes: &mut &[u8]) -> Result<u64, bool> {
            varint(bytes).ok_or(bytes.len() < 10)
        }
        let key = number(bytes)?;
        let value = match key & 7 {
            _ if key < 8 || key > u64::from(u32::MAX) => return Err(false),
            0 => Value::Varint(number(bytes)?),
            1 => {
                let (bits, rest) = bytes.split_first_chunk().ok_or(true)?;
                *bytes = rest;
                Value::Fixed64(u64::from_le_bytes(*bits))
            }
            2 => {
                let length = usize::try_from(number(bytes)?).unwrap_or(usize::MAX);
                match bytes.split_off(..length) {
                    Some(bytes) => Value::Bytes(Message { bytes, wire, is_cut: false }),
                    None if *is_cut => {
                        wire.fault(start, false);
                        Value::Bytes(Message { bytes: std::mem::take(bytes), wire, is_cut: true })
                    }
                    None => return Err(true),
                }
            }
            5 => bytes.split_off(..4).map(|_| Value::Fixed32).ok_or(true)?,
            _ => return Err(false),
        };
        Ok(((key >> 3) as u32, value))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = (u32, Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let start = self.0.bytes;
        if start.is_empty() {
            return None;
        }
        match self.field() {
            Ok(field) => Some(field),
            Err(ran_out) => {
                self.0.wire.fault(start, !(ran_out && self.0.is_cut));
                self.0.bytes = &[];
                None
            }
        }
    }
}

/// Writes a message.
#[derive(Clone, Debug, Default)]
pub struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn int(&mut self, number: u32, value: i64) {
        self.varint(u64::from(number) << 3);
        self.varint(value as u64);
    }

    pub fn bytes(&mut self, number: u32, bytes: &[u8]) {
        self.varint(u64::from(number) << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub fn varint(&mut self, value: u64) {
        prost::encoding::encode_varint(value, &mut self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_past_the_input_gives_what_is_there() {
        let wire = Wire::new(b"\x08\x07\x12\xff\xff\xff\xff\xff\xff\xff\xff\x7f\x08\x05");
        assert_eq!(wire.root().int(1), 7);
        assert!(wire.root().message(2).is_none());
        assert_eq!(wire.root().containers(2).map(|rest| rest.int(1)).collect::<Vec<_>>(), [5]);
        assert_eq!((wire.first_fault(), wire.is_corrupt()), (Some(2), false));
    }

    #[test]
    fn a_fault_inside_a_message_spares_its_neighbours() {
        let wire = Wire::new(b"\x0a\x02\x12\x7f\x0a\x02\x08\x09");
        assert_eq!(wire.root().messages(1).map(|message| message.int(1)).collect::<Vec<_>>(), [0, 9]);
        assert_eq!((wire.first_fault(), wire.is_corrupt()), (Some(2), true));
    }

    #[test]
    fn repeated_numbers_are_read_packed_or_not() {
        let wire = Wire::new(b"\x08\x01\x0a\x03\x02\xac\x02");
        assert_eq!(wire.root().ints(1).collect::<Vec<_>>(), [1, 2, 300]);
    }
}
