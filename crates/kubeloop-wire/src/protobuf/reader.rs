//! Copies one object out of a protobuf response, once and in bounded memory.

use super::{
    check::check,
    fields::{Corrupt, Fields},
    metadata::Metadata,
    table::Message,
};
use crate::{
    DecodeError, Decoder, MAX_OBJECT_BYTES, MAX_RESPONSE_BYTES, RawObject,
    error::Cause,
    input::{Input, MAX_RESERVE},
    limits::Limits,
};
use bytes::Bytes;

/// A protobuf body. A message in it is known by the position at which it ends.
pub(crate) struct Reader {
    input: Input,
    position: u64,
    decoder: Decoder,
    pub(super) message: &'static Message,
    keep_managed_fields: bool,
}

impl Reader {
    pub(crate) fn new(
        input: Input,
        decoder: Decoder,
        message: &'static Message,
        keep_managed_fields: bool,
    ) -> Self {
        Self { input, position: 0, decoder, message, keep_managed_fields }
    }

    pub(super) fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) async fn is_at_end(&mut self) -> Result<bool, Cause> {
        Ok(self.input.fill().await?.is_empty())
    }

    async fn byte(&mut self) -> Result<u8, Cause> {
        let byte = match self.input.arrived() {
            [byte, ..] => *byte,
            [] => self.input.more().await?[0],
        };
        self.input.consume(1);
        self.position += 1;
        Ok(byte)
    }

    pub(super) async fn four_bytes(&mut self) -> Result<[u8; 4], Cause> {
        let mut bytes = [0; 4];
        for byte in &mut bytes {
            *byte = self.byte().await?;
        }
        Ok(bytes)
    }

    async fn varint(&mut self) -> Result<u64, Cause> {
        let mut arrived = Fields(self.input.arrived());
        if let Ok(value) = arrived.varint() {
            let length = self.input.arrived().len() - arrived.0.len();
            self.input.consume(length);
            self.position += length as u64;
            return Ok(value);
        }
        let mut bytes = [0; 10];
        for byte in &mut bytes {
            *byte = self.byte().await?;
            if *byte < 0x80 {
                break;
            }
        }
        Ok(Fields(&bytes).varint()?)
    }

    /// Enters the next length-delimited field of the message that ends at `end`, and returns its
    /// number and its own end. Other fields are passed over; the framing has none that matter.
    pub(super) async fn enter(&mut self, end: u64) -> Result<Option<(u64, u64)>, Cause> {
        while self.position < end {
            let tag = self.varint().await?;
            let length = match tag & 7 {
                0 => self.varint().await.map(|_| 0)?,
                1 => 8,
                2 => self.varint().await?,
                5 => 4,
                _ => return Err(Corrupt.into()),
            };
            let field_end = self.position.checked_add(length).filter(|&at| at <= end);
            let field_end = field_end.ok_or(Corrupt)?;
            if tag & 7 == 2 {
                return Ok(Some((tag >> 3, field_end)));
            }
            self.skip_to(field_end).await?;
        }
        Ok(None)
    }

    /// Enters the next field, which must be the one numbered `number`, and returns its end.
    pub(super) async fn expect(&mut self, number: u64, end: u64) -> Result<u64, Cause> {
        match self.enter(end).await? {
            Some((found, end)) if found == number => Ok(end),
            _ => Err(Corrupt.into()),
        }
    }

    /// The distance to `end`, unless that is beyond what any object may take.
    fn distance(&self, end: u64) -> Result<usize, Cause> {
        let distance = end.checked_sub(self.position).ok_or(Corrupt)?;
        let distance = usize::try_from(distance).ok();
        distance.filter(|&distance| distance <= MAX_RESPONSE_BYTES).ok_or(Cause::ENDLESS_OBJECT)
    }

    pub(super) async fn skip_to(&mut self, end: u64) -> Result<(), Cause> {
        self.input.read_exact(self.distance(end)?, |_| {}).await?;
        self.position = end;
        Ok(())
    }

    /// Everything up to `end`, which may share the connection's buffer and so must not be kept.
    pub(super) async fn take_to(&mut self, end: u64) -> Result<Bytes, Cause> {
        let length = self.distance(end)?;
        if length > MAX_OBJECT_BYTES {
            return Err(Cause::OVERSIZED_METADATA);
        }
        self.position = end;
        self.input.take(length).await
    }

    /// Reads the object that ends at `end`.
    pub(super) async fn object(&mut self, end: u64) -> Result<RawObject, Cause> {
        self.distance(end)?;
        let metadata_end = self.expect(1, end).await?;
        let metadata = self.take_to(metadata_end).await?;
        let metadata = Metadata::read(&metadata, self.keep_managed_fields, self.limits().labels())?;
        let rest = self.distance(end)?;

        let mut bytes = Vec::new();
        // The metadata's tag and length take at most five bytes.
        let length = 5 + metadata.len() + rest;
        if length > MAX_OBJECT_BYTES {
            self.skip_to(end).await?;
        } else {
            bytes.reserve_exact(length.min(MAX_RESERVE));
            metadata.write(&mut bytes);
            self.input.read_exact(rest, |part| bytes.extend_from_slice(part)).await?;
            self.position = end;
        }
        let regular_size = check(self.message, &bytes)?.filter(|_| !bytes.is_empty());
        if metadata.has_too_many_labels {
            // Its summary has no labels, so it must not decode even as a type that ignores them.
            let fault = DecodeError::over_budget(self.limits().metadata_bytes(), None);
            let decoder = self.decoder.failing(fault.in_field("labels").in_field("metadata"));
            return RawObject::new(&metadata.meta, bytes, decoder, None);
        }
        RawObject::new(&metadata.meta, bytes, self.decoder.clone(), regular_size)
    }
}
