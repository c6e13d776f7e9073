//! Splits a watch into events, and makes up events, in either encoding.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, header};

use super::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    /// A line per event.
    Json,
    /// A four-byte length before each event.
    Protobuf,
    /// Not a watch: whatever arrives together counts as one event.
    Chunks,
}

impl Framing {
    pub(super) fn of_watch(headers: &HeaderMap) -> Self {
        match headers.get(header::CONTENT_TYPE).map(|value| value.as_bytes()) {
            Some(kind) if kind.starts_with(b"application/json") => Self::Json,
            Some(kind) if kind.starts_with(b"application/vnd.kubernetes.protobuf") => {
                Self::Protobuf
            }
            _ => Self::Chunks,
        }
    }

    pub(super) fn is_bookmark(self, event: &[u8]) -> bool {
        // The server writes the type first.
        match self {
            Self::Json => event.starts_with(br#"{"type":"BOOKMARK""#),
            Self::Protobuf => {
                event.get(4..).is_some_and(|body| body.starts_with(b"\x0a\x08BOOKMARK"))
            }
            Self::Chunks => false,
        }
    }

    pub(super) fn error_event(self, failure: &Failure) -> Bytes {
        match self {
            Self::Json | Self::Chunks => {
                format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", failure.json()).into()
            }
            Self::Protobuf => {
                let event =
                    [field(1, "ERROR"), field(2, field(1, status_envelope(failure)))].concat();
                [&(event.len() as u32).to_be_bytes()[..], &event].concat().into()
            }
        }
    }

    /// The beginning of an event, for a watch that has no real one to cut short.
    pub(super) fn partial_event(self) -> Bytes {
        Bytes::from_static(match self {
            Self::Json | Self::Chunks => br#"{"type":"MODIFIED","object":{"metadata":{"na"#,
            Self::Protobuf => b"\0\0\x01\0\x0a\x08MODIFIED\x12",
        })
    }
}

pub(super) struct Splitter {
    framing: Framing,
    buffer: BytesMut,
    /// This much of `buffer` is known to hold no newline.
    searched: usize,
}

impl Splitter {
    pub(super) fn new(framing: Framing) -> Self {
        Self { framing, buffer: BytesMut::new(), searched: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn next_event(&mut self) -> Option<Bytes> {
        let length = match self.framing {
            Framing::Json => {
                let from = std::mem::replace(&mut self.searched, self.buffer.len());
                from + memchr::memchr(b'\n', &self.buffer[from..])? + 1
            }
            Framing::Protobuf => {
                (u32::from_be_bytes(*self.buffer.first_chunk()?) as usize).saturating_add(4)
            }
            Framing::Chunks => self.buffer.len(),
        };
        self.searched = 0;
        (1..=self.buffer.len()).contains(&length).then(|| self.buffer.split_to(length).freeze())
    }

    /// The unfinished event, if any.
    pub(super) fn rest(&mut self) -> Option<Bytes> {
        self.searched = 0;
        Some(self.buffer.split().freeze()).filter(|rest| !rest.is_empty())
    }
}

fn status_envelope(failure: &Failure) -> Vec<u8> {
    let cause = failure
        .cause
        .map(|reason| field(4, [field(1, reason), field(2, &failure.message)].concat()));
    let retry_after = failure.retry_after.map(|seconds| number(5, seconds.into()));
    let details = [cause.unwrap_or_default(), retry_after.unwrap_or_default()].concat();
    let status = [
        field(1, ""),
        field(2, "Failure"),
        field(3, &failure.message),
        field(4, failure.reason()),
        if details.is_empty() { details } else { field(5, details) },
        number(6, failure.code.as_u16().into()),
    ];
    let kind = [field(1, "v1"), field(2, "Status")];
    [
        b"k8s\0".to_vec(),
        field(1, kind.concat()),
        field(2, status.concat()),
        field(3, ""),
        field(4, ""),
    ]
    .concat()
}

fn field(tag: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&[tag << 3 | 2][..], &varint(contents.len() as u64), contents].concat()
}

fn number(tag: u8, value: u64) -> Vec<u8> {
    [vec![tag << 3], varint(value)].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_do_not_depend_on_how_the_bytes_arrive() {
        for framing in [Framing::Json, Framing::Protobuf] {
            let events = [0, 1, 300]
                .map(|length| framing.error_event(&Failure::new(500).message("\n".repeat(length))));
            let stream = [events.concat(), framing.partial_event().into()].concat();
            for size in 1..=stream.len() {
                let mut splitter = Splitter::new(framing);
                let mut found = Vec::new();
                for chunk in stream.chunks(size) {
                    splitter.push(chunk);
                    found.extend(std::iter::from_fn(|| splitter.next_event()));
                }
                assert_eq!(found, events, "{framing:?} in chunks of {size}");
                assert_eq!(splitter.rest(), Some(framing.partial_event()));
            }
        }
    }
}
