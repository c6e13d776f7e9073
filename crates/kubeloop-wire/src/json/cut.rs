//! Copies one object out of a JSON response, in one pass and in bounded memory.

use super::{
    metadata,
    tokens::{Tokens, append_bounded, only_once},
};
use crate::{
    Decoder, MAX_OBJECT_BYTES, MAX_RESPONSE_BYTES, RawObject,
    error::Cause,
    input::{Input, recycle},
    limits::Limits,
};
use bytes::Bytes;
use futures::FutureExt;

/// A JSON body, and the parts of the object last read from it.
pub(crate) struct Reader {
    pub(super) tokens: Tokens,
    pub(super) key: Vec<u8>,
    decoder: Decoder,
    keep_managed_fields: bool,
    /// `"apiVersion":…,"kind":…`, for objects that do not name their real kind.
    real_type: Vec<u8>,
    api_version: Vec<u8>,
    kind: Vec<u8>,
    /// A whole JSON map. Kept apart so that an oversized object can still be named.
    pub(super) metadata: Vec<u8>,
    /// Every other member, each with a leading comma.
    rest: Vec<u8>,
}

pub(crate) fn single_object(
    decoder: Decoder,
    bytes: &[u8],
    keep_managed_fields: bool,
) -> Result<RawObject, Cause> {
    let mut reader =
        Reader::new(Input::complete(Bytes::copy_from_slice(bytes)), decoder, keep_managed_fields);
    let read = async {
        reader.read_object().await?;
        reader.tokens.expect_end().await?;
        reader.raw_object()
    };
    read.now_or_never().unwrap_or(Err(Cause::Truncated))
}

impl Reader {
    pub(crate) fn new(input: Input, decoder: Decoder, keep_managed_fields: bool) -> Self {
        let quoted = serde_json::Value::from;
        let (api_version, kind) = (quoted(decoder.api_version()), quoted(&decoder.gvk().kind));
        Self {
            tokens: Tokens(input),
            key: Vec::new(),
            real_type: format!(r#""apiVersion":{api_version},"kind":{kind}"#).into_bytes(),
            decoder,
            keep_managed_fields,
            api_version: Vec::new(),
            kind: Vec::new(),
            metadata: Vec::new(),
            rest: Vec::new(),
        }
    }

    pub(super) fn limits(&self) -> Limits {
        self.decoder.limits()
    }

    /// Frees what the last object used, if that was much.
    pub(super) fn release(&mut self) {
        let Self { key, api_version, kind, metadata, rest, .. } = self;
        [key, api_version, kind, metadata, rest].into_iter().for_each(recycle);
    }

    pub(super) async fn read_object(&mut self) -> Result<(), Cause> {
        self.release();
        self.metadata.extend_from_slice(b"{}");
        let (mut length, mut has_metadata) = (0, false);
        let mut members = self.tokens.open_map().await?;
        while self.tokens.next_key(&mut members, &mut self.key).await? {
            length += self.key.len();
            match &*self.key {
                br#""apiVersion""# => self.tokens.replace(&mut self.api_version).await?,
                br#""kind""# => self.tokens.replace(&mut self.kind).await?,
                br#""metadata""# => {
                    only_once(&mut has_metadata, "an object has `metadata` twice")?;
                    length += self.read_metadata().await?;
                }
                key => {
                    start_member(&mut self.rest, b",", key);
                    length += self.tokens.append(&mut self.rest).await?;
                }
            }
            if length > MAX_RESPONSE_BYTES {
                return Err(Cause::ENDLESS_OBJECT);
            }
        }
        Ok(())
    }

    /// Returns roughly how many bytes it read.
    async fn read_metadata(&mut self) -> Result<usize, Cause> {
        if !self.tokens.next_is(b'{').await? {
            return self.tokens.skip().await;
        }
        self.metadata.clear();
        self.metadata.push(b'{');
        let mut dropped = 0;
        let mut members = self.tokens.open_map().await?;
        while self.tokens.next_key(&mut members, &mut self.key).await? {
            if self.key == br#""managedFields""# && !self.keep_managed_fields {
                dropped += self.tokens.skip().await?;
            } else {
                let comma: &[u8] = if self.metadata.len() > 1 { b"," } else { b"" };
                start_member(&mut self.metadata, comma, &self.key);
                self.tokens.append(&mut self.metadata).await?;
            }
            if self.metadata.len() > MAX_OBJECT_BYTES {
                return Err(Cause::OVERSIZED_METADATA);
            }
            if dropped > MAX_RESPONSE_BYTES {
                return Err(Cause::ENDLESS_OBJECT);
            }
        }
        self.metadata.push(b'}');
        Ok(self.metadata.len() + dropped)
    }

    /// The object last read, or nothing if it is too large.
    ///
    /// It always starts with its type and metadata, so a list and a watch give the same bytes.
    pub(super) fn object_bytes(&self) -> Vec<u8> {
        let is_string = |value: &[u8]| matches!(value, [b'"', _, .., b'"']);
        let names_itself = is_string(&self.api_version)
            && is_string(&self.kind)
            && self.kind != br#""PartialObjectMetadata""#;
        let object_type: [&[u8]; 4] = if names_itself {
            [br#""apiVersion":"#, &self.api_version, br#","kind":"#, &self.kind]
        } else {
            [&self.real_type, b"", b"", b""]
        };
        let [a, b, c, d] = object_type;
        let parts = [b"{", a, b, c, d, br#","metadata":"#, &self.metadata, &self.rest, b"}"];
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if length > MAX_OBJECT_BYTES { Vec::new() } else { parts.concat() }
    }

    pub(super) fn raw_object(&self) -> Result<RawObject, Cause> {
        let (meta, decoder) = match metadata::of_object(&self.metadata, self.limits()) {
            Ok(meta) => (meta, self.decoder.clone()),
            // Its summary has no labels, so it must not decode even as a type that ignores the fault.
            Err(error) => match metadata::identity(&self.metadata) {
                Some(identity) => (identity, self.decoder.failing(error)),
                None => return Err(Cause::Undecodable(error)),
            },
        };
        RawObject::new(&meta, self.object_bytes(), decoder, None)
    }
}

fn start_member(out: &mut Vec<u8>, comma: &[u8], key: &[u8]) {
    for part in [comma, key, b":"] {
        append_bounded(out, part);
    }
}
