//! Reads JSON punctuation, keys and whole values from a body that arrives in arbitrary chunks.

use crate::{MAX_OBJECT_BYTES, MAX_RESPONSE_BYTES, error::Cause, input::Input};

const NOT_JSON: Cause = Cause::Malformed("it is not the JSON that was expected");

pub(super) struct Tokens(pub(super) Input);

/// The place within a map or list whose opening bracket has been read.
pub(super) struct Entries {
    close: u8,
    started: bool,
}

impl Tokens {
    /// The next byte that is not whitespace, or `None` at the end of the body.
    pub(super) async fn peek(&mut self) -> Result<Option<u8>, Cause> {
        loop {
            if let Some(&next) = self.0.arrived().first().filter(|&&byte| !is_blank(byte)) {
                return Ok(Some(next));
            }
            let chunk = self.0.fill().await?;
            let blanks = chunk.iter().take_while(|&&byte| is_blank(byte)).count();
            let next = chunk.get(blanks).copied();
            self.0.consume(blanks);
            if next.is_some() || blanks == 0 {
                return Ok(next);
            }
        }
    }

    pub(super) async fn next_is(&mut self, byte: u8) -> Result<bool, Cause> {
        Ok(self.peek().await?.ok_or(Cause::Truncated)? == byte)
    }

    async fn expect(&mut self, byte: u8) -> Result<(), Cause> {
        if !self.next_is(byte).await? {
            return Err(NOT_JSON);
        }
        self.0.consume(1);
        Ok(())
    }

    pub(super) async fn expect_end(&mut self) -> Result<(), Cause> {
        self.peek().await?.map_or(Ok(()), |_| Err(NOT_JSON))
    }

    pub(super) async fn open_map(&mut self) -> Result<Entries, Cause> {
        self.expect(b'{').await?;
        Ok(Entries { close: b'}', started: false })
    }

    /// Opens a list, or consumes the `null` that stands for an empty one.
    pub(super) async fn open_list(&mut self) -> Result<Option<Entries>, Cause> {
        if self.next_is(b'n').await? {
            return if self.0.take(4).await? == b"null"[..] { Ok(None) } else { Err(NOT_JSON) };
        }
        self.expect(b'[').await?;
        Ok(Some(Entries { close: b']', started: false }))
    }

    /// Moves to the next entry, or else past the closing bracket and returns `false`.
    pub(super) async fn next_entry(&mut self, entries: &mut Entries) -> Result<bool, Cause> {
        if self.next_is(entries.close).await? {
            self.0.consume(1);
            return Ok(false);
        }
        if std::mem::replace(&mut entries.started, true) {
            self.expect(b',').await?;
        }
        Ok(true)
    }

    /// Moves to the next member's value and leaves its key, with the quotes, in `key`.
    pub(super) async fn next_key(
        &mut self,
        members: &mut Entries,
        key: &mut Vec<u8>,
    ) -> Result<bool, Cause> {
        if let Some((found, length)) = plain_key(self.0.arrived(), members.started) {
            members.started = true;
            key.clear();
            key.extend_from_slice(found);
            self.0.consume(length);
            return Ok(true);
        }
        if !self.next_entry(members).await? {
            return Ok(false);
        }
        if !self.next_is(b'"').await? {
            return Err(NOT_JSON);
        }
        self.replace(key).await?;
        self.expect(b':').await?;
        Ok(true)
    }

    /// Replaces `out` with the next value, which must be within the limit.
    ///
    /// A string loses the escapes that it does not need, so that it can be compared as bytes.
    pub(super) async fn replace(&mut self, out: &mut Vec<u8>) -> Result<(), Cause> {
        out.clear();
        if self.append(out).await? > MAX_OBJECT_BYTES {
            return Err(Cause::TooLarge { what: "a value", limit: MAX_OBJECT_BYTES });
        }
        if out.starts_with(b"\"")
            && out.contains(&b'\\')
            && let Ok(text) = serde_json::from_slice::<String>(out)
        {
            *out = serde_json::Value::String(text).to_string().into_bytes();
        }
        Ok(())
    }

    /// Appends the next value to `out`, and returns the value's full length. See [`append_bounded`].
    pub(super) async fn append(&mut self, out: &mut Vec<u8>) -> Result<usize, Cause> {
        self.value(Some(out)).await
    }

    /// Discards the next value, and returns its length.
    pub(super) async fn skip(&mut self) -> Result<usize, Cause> {
        self.value(None).await
    }

    async fn value(&mut self, mut out: Option<&mut Vec<u8>>) -> Result<usize, Cause> {
        let first = match *self.0.arrived() {
            [first, ..] if !is_blank(first) => first,
            _ => self.peek().await?.ok_or(Cause::Truncated)?,
        };
        if ends_scalar(first) {
            return Err(NOT_JSON);
        }
        let mut scan = Scan { is_scalar: !matches!(first, b'{' | b'[' | b'"'), ..Scan::default() };
        let mut length = 0;
        loop {
            if self.0.arrived().is_empty() {
                self.0.more().await?;
            }
            let chunk = self.0.arrived();
            let end = scan.find_end(chunk);
            let count = end.unwrap_or(chunk.len());
            if let Some(out) = &mut out {
                append_bounded(out, &chunk[..count]);
            }
            self.0.consume(count);
            length += count;
            if length > MAX_RESPONSE_BYTES {
                return Err(Cause::ENDLESS_OBJECT);
            }
            if end.is_some() {
                return Ok(length);
            }
        }
    }
}

/// A short cut for a key as servers write it: no blanks or escapes, and all in this chunk. Gives the
/// key with its quotes, and the offset of its value.
fn plain_key(chunk: &[u8], after_comma: bool) -> Option<(&[u8], usize)> {
    let rest = if after_comma { chunk.strip_prefix(b",")? } else { chunk };
    let text = rest.strip_prefix(b"\"")?;
    let length = quote_or_escape(text).filter(|&length| length < 1024)?;
    let is_plain = text[length..].starts_with(b"\":");
    is_plain.then(|| (&rest[..length + 2], usize::from(after_comma) + length + 3))
}

/// The offset of the first `"` or `\`. Most strings are too short to repay a call of `memchr`, so
/// the first bytes are searched here, eight at a time.
#[inline]
fn quote_or_escape(text: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let mut at = 0;
    while let (Some(word), ..48) = (text[at..].first_chunk(), at) {
        let marks = |byte: u8| {
            let zero_if_equal = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            zero_if_equal.wrapping_sub(ONES) & !zero_if_equal & (ONES << 7)
        };
        match marks(b'"') | marks(b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr2(b'"', b'\\', &text[at..])?)
}

/// Appends, but stops one byte past [`MAX_OBJECT_BYTES`], so that the length shows the overflow.
pub(super) fn append_bounded(out: &mut Vec<u8>, bytes: &[u8]) {
    let room = (MAX_OBJECT_BYTES + 1).saturating_sub(out.len());
    out.extend_from_slice(&bytes[..bytes.len().min(room)]);
}

/// Notes a member that must not come again, because readers would differ on which one counts.
pub(super) fn only_once(seen: &mut bool, twice: &'static str) -> Result<(), Cause> {
    if std::mem::replace(seen, true) { Err(Cause::Malformed(twice)) } else { Ok(()) }
}

/// JSON's whitespace, which unlike ASCII's has no form feed.
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn ends_scalar(byte: u8) -> bool {
    matches!(byte, b',' | b':' | b'}' | b']') || is_blank(byte)
}

/// The search for the end of one value, across chunks.
#[derive(Default)]
struct Scan {
    is_scalar: bool,
    depth: usize,
    in_string: bool,
    /// The previous chunk ended with a backslash.
    escaped: bool,
}

impl Scan {
    /// The offset just past the value, if it ends in `chunk`, which is not empty.
    fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        if self.is_scalar {
            return chunk.iter().position(|&byte| ends_scalar(byte));
        }
        let mut at = usize::from(std::mem::take(&mut self.escaped));
        while at < chunk.len() {
            if self.in_string {
                at += quote_or_escape(&chunk[at..])? + 1;
                if chunk[at - 1] == b'\\' {
                    self.escaped = at == chunk.len();
                    at += 1;
                    continue;
                }
                self.in_string = false;
            } else {
                match chunk[at] {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth -= 1,
                    _ => {}
                }
                at += 1;
            }
            if self.depth == 0 && !self.in_string {
                return Some(at);
            }
        }
        None
    }
}
