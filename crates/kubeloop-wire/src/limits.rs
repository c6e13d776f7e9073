//! The limits that follow from the one on a decoded value, so that one setting raises them all.

use crate::MAX_DECODED_BYTES;

/// Only that one can be lowered: a small figure must not hide why a server refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) decoded_bytes: usize,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self { decoded_bytes: MAX_DECODED_BYTES };

    /// For what is decoded of the metadata, on its way into a summary.
    pub(crate) fn metadata_bytes(self) -> usize {
        self.scaled(MAX_DECODED_BYTES)
    }

    /// An empty label takes two bytes on the wire, and up to 256 on its way into a summary.
    pub(crate) fn labels(self) -> usize {
        self.metadata_bytes() / 256
    }

    /// For a decoded `Status`, which leaves room for thousands of causes.
    pub(crate) fn status_bytes(self) -> usize {
        self.scaled(4 << 20)
    }

    /// An empty cause is 3 bytes long and decodes to 72. The message names the later ones too.
    pub(crate) fn causes(self) -> usize {
        self.scaled(1000)
    }

    /// Only lists and watches ask for protobuf, and their refusals quote no object.
    pub(crate) fn protobuf_refusal_bytes(self) -> usize {
        self.scaled(256 << 10)
    }

    fn scaled(self, default: usize) -> usize {
        let raised = default as u128 * self.decoded_bytes as u128 / MAX_DECODED_BYTES as u128;
        default.max(raised as usize)
    }
}
