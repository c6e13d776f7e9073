//! The protobuf wire format, on bytes that are all in memory.

use crate::error::Cause;
use std::borrow::Cow;

/// The bytes are not valid protobuf, or not of the type that the table gives.
#[derive(Debug)]
pub(super) struct Corrupt;

impl From<Corrupt> for Cause {
    fn from(_: Corrupt) -> Self {
        Self::Malformed("the protobuf is corrupt")
    }
}

/// One field's value, before its type is known.
#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    /// No built-in message has one, but an unknown field might.
    Fixed32,
}

impl<'a> Wire<'a> {
    pub(super) fn bytes(self) -> Result<&'a [u8], Corrupt> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(Corrupt),
        }
    }

    pub(super) fn text(self) -> Result<Cow<'a, str>, Corrupt> {
        self.bytes().map(text)
    }

    /// Negative numbers are sent as their 64-bit two's complement.
    pub(super) fn integer(self) -> Result<i64, Corrupt> {
        match self {
            Self::Varint(value) => Ok(value.cast_signed()),
            _ => Err(Corrupt),
        }
    }

    #[inline]
    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::Varint(0) | Self::Fixed64(0) | Self::Bytes([]))
    }
}

/// The fields of a message that are still to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    /// The next field's number and value.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(u32, Wire<'a>)>, Corrupt> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let tag = u32::try_from(self.varint()?).map_err(|_| Corrupt)?;
        if tag >> 3 == 0 {
            return Err(Corrupt);
        }
        let value = if tag & 7 == 2 {
            let length = self.varint()?;
            Wire::Bytes(self.take(length)?)
        } else if tag & 7 == 0 {
            Wire::Varint(self.varint()?)
        } else if tag & 7 == 1 {
            Wire::Fixed64(u64::from_le_bytes(self.take(8)?.try_into().map_err(|_| Corrupt)?))
        } else if tag & 7 == 5 {
            self.take(4).map(|_| Wire::Fixed32)?
        } else {
            return Err(Corrupt);
        };
        Ok(Some((tag >> 3, value)))
    }

    /// Passes over the further occurrences of the field just read, and counts them with it.
    pub(super) fn skip_run(&mut self, number: u32) -> Result<u32, Corrupt> {
        let (mut ahead, mut count) = (*self, 1);
        while ahead.next()?.is_some_and(|(next, _)| next == number) {
            *self = ahead;
            count += 1;
        }
        Ok(count)
    }

    #[inline(always)]
    pub(super) fn varint(&mut self) -> Result<u64, Corrupt> {
        let (value, length) = match *self.0 {
            [byte @ ..0x80, ..] => (u64::from(byte), 1),
            [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
            _ => long_varint(self.0),
        };
        self.0 = self.0.get(length..).ok_or(Corrupt)?;
        Ok(value)
    }

    #[inline]
    fn take(&mut self, length: u64) -> Result<&'a [u8], Corrupt> {
        let length = usize::try_from(length).map_err(|_| Corrupt)?;
        self.0.split_off(..length).ok_or(Corrupt)
    }

    /// What has been read since this was `earlier`.
    pub(super) fn since(self, earlier: Self) -> &'a [u8] {
        &earlier.0[..earlier.0.len() - self.0.len()]
    }

    /// The values of the fields numbered 1 to `N`, of a message that repeats none of them.
    #[inline(always)]
    pub(super) fn first<const N: usize>(mut self) -> Result<[Option<Wire<'a>>; N], Corrupt> {
        let mut values = [None; N];
        while let Some((number, value)) = self.next()? {
            if let Some(slot) = values.get_mut(number as usize - 1) {
                *slot = Some(value);
            }
        }
        Ok(values)
    }
}

/// The value and its length, which is beyond `bytes` if there is no valid one.
#[inline(never)]
fn long_varint(bytes: &[u8]) -> (u64, usize) {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return (value, index + 1);
        }
    }
    (0, usize::MAX)
}

/// A string as the server's JSON has it: Go replaces each invalid byte, Rust each invalid sequence.
#[inline]
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    #[cold]
    fn repair(bytes: &[u8]) -> String {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        text
    }
    str::from_utf8(bytes).map_or_else(|_| repair(bytes).into(), Cow::Borrowed)
}

/// The text of a field that is empty when absent.
pub(super) fn text_of(value: Option<Wire<'_>>) -> Result<Cow<'_, str>, Corrupt> {
    value.map_or(Ok(Cow::Borrowed("")), Wire::text)
}

pub(super) fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
