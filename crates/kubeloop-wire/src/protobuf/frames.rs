//! The protobuf around the objects of a list and of a watch.
//!
//! An envelope is [`MAGIC`] and then a message of the type (1) and the payload (2). A list is one
//! envelope, around its metadata (1) and its items (2). A watch is a series of frames: a length, and
//! a message of the event type (1) and a wrapper (2) around the object's envelope (1).

use super::{
    Reader, de,
    fields::{Corrupt, Fields, text_of},
    metadata, table,
};
use crate::{
    DecodeError, MAX_RESPONSE_BYTES, WatchEvent, budget,
    error::Cause,
    limits::Limits,
    list::{ListEnd, Step},
    steps::Parser,
    watch::EventType,
};
use kube_core::Status;

const MAGIC: [u8; 4] = *b"k8s\0";

/// Reads the body of a refusal.
pub(crate) fn read_status(body: &[u8], limits: Limits) -> Option<Status> {
    let [_, payload] = Fields(body.strip_prefix(&MAGIC)?).first().ok()?;
    decode_status(payload?.bytes().ok()?, limits).ok()
}

fn decode_status(bytes: &[u8], limits: Limits) -> Result<Status, DecodeError> {
    let decode = || de::decode(table::status(), None, bytes);
    budget::within(limits.status_bytes(), 0, decode).map(|(status, _)| status)
}

impl Reader {
    pub(crate) fn into_list(self) -> impl Parser<Step = Step> {
        ListParser { reader: self, payload_end: None, end: ListEnd::default() }
    }

    pub(crate) fn into_watch(self) -> impl Parser<Step = Option<WatchEvent>> {
        WatchParser(self)
    }

    /// Enters the payload of the envelope that ends at `end`, and returns the payload's end.
    ///
    /// With a `suffix`, the payload must be of this reader's kind with that suffix. Protobuf does
    /// not describe itself, so another kind would be decoded as nonsense instead of failing.
    async fn open_envelope(&mut self, end: u64, suffix: Option<&str>) -> Result<u64, Cause> {
        if self.four_bytes().await? != MAGIC {
            return Err(Corrupt.into());
        }
        let type_end = self.expect(1, end).await?;
        let object_type = self.take_to(type_end).await?;
        let [_, kind] = Fields(&object_type).first()?;
        let kind = text_of(kind)?;
        let expected = self.message.name.rsplit('.').next();
        if suffix.is_some_and(|suffix| kind.strip_suffix(suffix) != expected) {
            return Err(Cause::Malformed("it holds another kind than was asked for"));
        }
        self.expect(2, end).await
    }
}

struct ListParser {
    reader: Reader,
    /// `None` before the first byte.
    payload_end: Option<u64>,
    end: ListEnd,
}

impl Parser for ListParser {
    type Step = Step;

    async fn step(&mut self) -> Result<Step, Cause> {
        let reader = &mut self.reader;
        let payload_end = match self.payload_end {
            Some(end) => end,
            None => *self.payload_end.insert(reader.open_envelope(u64::MAX, Some("List")).await?),
        };
        while let Some((number, end)) = reader.enter(payload_end).await? {
            match number {
                1 => {
                    let metadata = reader.take_to(end).await?;
                    let [_, version, token] = Fields(&metadata).first()?;
                    self.end = ListEnd::new(&text_of(version)?, &text_of(token)?);
                }
                2 => return reader.object(end).await.map(Step::Item),
                _ => reader.skip_to(end).await?,
            }
        }
        // Two empty strings follow the payload. Reading them lets the connection be used again.
        let limit = payload_end + 1024;
        while !reader.is_at_end().await? {
            let (_, end) = reader.enter(limit).await?.ok_or(Corrupt)?;
            reader.skip_to(end).await?;
        }
        Ok(Step::End(std::mem::take(&mut self.end)))
    }
}

struct WatchParser(Reader);

impl Parser for WatchParser {
    type Step = Option<WatchEvent>;

    async fn step(&mut self) -> Result<Self::Step, Cause> {
        let reader = &mut self.0;
        if reader.is_at_end().await? {
            return Ok(None);
        }
        let length = u64::from(u32::from_be_bytes(reader.four_bytes().await?));
        if length > MAX_RESPONSE_BYTES as u64 {
            return Err(Cause::ENDLESS_OBJECT);
        }
        let frame_end = reader.position() + length;
        let type_end = reader.expect(1, frame_end).await?;
        let event_type = EventType::parse(&reader.take_to(type_end).await?)?;
        let wrapper_end = reader.expect(2, frame_end).await?;
        let envelope_end = reader.expect(1, wrapper_end).await?;
        let suffix = matches!(event_type, EventType::Change(_)).then_some("");
        let end = reader.open_envelope(envelope_end, suffix).await?;
        let event = match event_type {
            EventType::Change(event) => event(reader.object(end).await?),
            EventType::Bookmark => metadata::bookmark(&reader.take_to(end).await?)?,
            EventType::Error => {
                let status = decode_status(&reader.take_to(end).await?, reader.limits());
                return Err(status.map_or_else(Cause::Undecodable, Cause::in_stream));
            }
        };
        reader.skip_to(frame_end).await?;
        Ok(Some(event))
    }
}
