//! Just enough protobuf to edit and frame what the server sent.

use std::ops::Range;

/// What to accept.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// What an envelope starts with.
pub const MAGIC: &[u8] = b"k8s\0";

/// A length-delimited field.
pub fn field(number: u8, value: &[u8]) -> Vec<u8> {
    let mut out = vec![number << 3 | 2];
    let mut length = value.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(value);
    out
}

/// One event of a watch, around an envelope that lacks its [`MAGIC`].
pub fn frame(event: &str, envelope: &[u8]) -> Vec<u8> {
    let event = field(1, event.as_bytes());
    let object = field(2, &field(1, &[MAGIC, envelope].concat()));
    [&((event.len() + object.len()) as u32).to_be_bytes()[..], &event, &object].concat()
}

/// Where the value is that `path` leads to, through the first field of each number.
pub fn find(message: &[u8], path: &[u8]) -> Option<Range<usize>> {
    path.iter().try_fold(0..message.len(), |outer, &number| {
        let (_, inner) = locate(&message[outer.clone()], number)?;
        Some(outer.start + inner.start..outer.start + inner.end)
    })
}

/// `message` with another value at `path`.
pub fn replace(message: &[u8], path: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let [number, path @ ..] = path else { return Some(value.to_vec()) };
    let (start, old) = locate(message, *number)?;
    let new = field(*number, &replace(&message[old.clone()], path, value)?);
    Some([&message[..start], &new, &message[old.end..]].concat())
}

/// Where a length-delimited field starts, and where its value is.
fn locate(message: &[u8], number: u8) -> Option<(usize, Range<usize>)> {
    let mut at = 0;
    loop {
        let start = at;
        let (tag, value) = (varint(message, &mut at)?, varint(message, &mut at)?);
        if tag == u64::from(number) << 3 | 2 {
            return Some((start, at..at + value as usize));
        }
        at += if tag & 7 == 2 { value as usize } else { 0 };
    }
}

fn varint(message: &[u8], at: &mut usize) -> Option<u64> {
    let bytes = message.get(*at..)?;
    let bytes = &bytes[..=bytes.iter().position(|byte| *byte < 0x80)?];
    *at += bytes.len();
    Some(bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
