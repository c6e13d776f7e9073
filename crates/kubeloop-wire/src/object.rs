//! One object, cut out of a response but not decoded.

use crate::{
    DecodeError, Decoder, Error, Format, MAX_DECODED_BYTES,
    error::{Action, Cause},
    json,
    limits::Limits,
    protobuf,
};
use kube_core::GroupVersionKind;
use kubeloop_core::{Details, ObjectKey, ResourceVersion, Summary};
use serde::de::DeserializeOwned;
use std::{borrow::Cow, fmt};

/// One object's wire bytes, and the part of its metadata that a cache needs.
///
/// `managedFields` are already cut out, unless the [`Query`](crate::Query) keeps them.
#[derive(Clone)]
pub struct RawObject {
    summary: Summary,
    /// The owner's UID, and where that ends. Its name follows if it is the controller.
    owner: Option<(Box<str>, usize)>,
    /// Empty if the object was too large to keep.
    bytes: Vec<u8>,
    decoder: Decoder,
    /// If the object is protobuf that is known to decode as any tolerant type, the most that it then takes.
    regular_size: Option<usize>,
}

impl RawObject {
    /// Reads one JSON object, such as the response to a write, and drops its `managedFields`.
    ///
    /// # Errors
    ///
    /// The bytes are not one JSON object with a `metadata.name`. A `Status` has none.
    pub fn from_json(gvk: &GroupVersionKind, bytes: &[u8]) -> Result<Self, Error> {
        Self::from_json_with(gvk, bytes, false, MAX_DECODED_BYTES)
    }

    /// Like [`from_json`](Self::from_json), with two of the settings of a [`Query`](crate::Query).
    ///
    /// # Errors
    ///
    /// As for `from_json`.
    // Hidden: for the client, whose answers must look like its cache's.
    #[doc(hidden)]
    pub fn from_json_with(
        gvk: &GroupVersionKind,
        bytes: &[u8],
        keep_managed_fields: bool,
        max_decoded_bytes: usize,
    ) -> Result<Self, Error> {
        let limits = Limits { decoded_bytes: max_decoded_bytes };
        json::single_object(Decoder::json(gvk, limits), bytes, keep_managed_fields)
            .map_err(|cause| Action::new(format!("read a {}", gvk.kind)).failed(cause))
    }

    pub(crate) fn new(
        meta: &Meta<'_>,
        bytes: Vec<u8>,
        decoder: Decoder,
        regular_size: Option<usize>,
    ) -> Result<Self, Cause> {
        if meta.name.is_empty() {
            return Err(Cause::Malformed("an object has no name"));
        }
        let summary = Summary::new(
            ObjectKey::new(Some(&meta.namespace), &meta.name),
            &meta.uid,
            ResourceVersion::new(&meta.resource_version),
            meta.labels.iter().map(|(key, value)| (&**key, &**value)).collect(),
        );
        let owner = meta.owner.as_ref().map(|Owner { uid, name, is_controller }| {
            ([&**uid, if *is_controller { name } else { "" }].concat().into(), uid.len())
        });
        Ok(Self { summary, owner, bytes, decoder, regular_size })
    }

    /// The key, UID, resourceVersion and labels, which are known even if decoding fails.
    ///
    /// If it is the metadata that cannot be decoded, there are no labels.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The UID of the owner that is the object's controller, or else of its first owner.
    // Hidden: a hint for the informer, which compresses siblings against each other.
    #[doc(hidden)]
    pub fn owner_uid(&self) -> Option<&str> {
        self.owner.as_ref().map(|(text, end)| &text[..*end])
    }

    /// The name of the owner that is the object's controller.
    // Hidden: for an informer that keeps only the children of its own slots.
    #[doc(hidden)]
    pub fn controller_name(&self) -> Option<&str> {
        self.owner.as_ref().map(|(text, end)| &text[*end..]).filter(|name| !name.is_empty())
    }

    /// The bytes that [`Self::decoder`] reads.
    ///
    /// They are empty for an object beyond [`MAX_OBJECT_BYTES`](crate::MAX_OBJECT_BYTES), and
    /// decoding them says so.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The decoder for [`Self::bytes`].
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// Decodes the object.
    ///
    /// # Errors
    ///
    /// See [`Decoder::decode`].
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        self.decoder.decode(&self.bytes)
    }

    /// Like [`decode`](Self::decode), with `limit` in place of
    /// [that of its query](crate::Query::max_decoded_bytes).
    ///
    /// # Errors
    ///
    /// See [`Decoder::decode`].
    // Hidden: for the fuzzer.
    #[doc(hidden)]
    pub fn decode_within<T: DeserializeOwned>(&self, limit: usize) -> Result<T, DecodeError> {
        self.decoder.decode_sized(&self.bytes, limit).map(|(value, _)| value)
    }

    /// The object's details, if it is certain to decode within `limit` as any type that its decoder
    /// [finds tolerant](Decoder::is_tolerant). At most its metadata is decoded for this.
    // Hidden: for the informer, which then need not decode an object to learn that it can.
    #[doc(hidden)]
    pub fn vouch(&self, limit: usize) -> Option<Details> {
        match self.decoder.format() {
            _ if self.decoder.is_failing() => None,
            Format::Json => json::vouch(&self.bytes, limit),
            Format::Protobuf if self.regular_size? <= limit => protobuf::details(&self.bytes),
            Format::Protobuf => None,
        }
    }
}

impl fmt::Debug for RawObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawObject")
            .field("kind", &self.decoder.gvk().kind)
            .field("key", self.summary.key())
            .field("resource_version", self.summary.resource_version())
            .field("length", &self.bytes.len())
            .finish_non_exhaustive()
    }
}

/// What both formats read from an object's metadata without decoding the object.
#[derive(Default)]
pub(crate) struct Meta<'a> {
    pub(crate) name: Cow<'a, str>,
    pub(crate) namespace: Cow<'a, str>,
    pub(crate) uid: Cow<'a, str>,
    pub(crate) resource_version: Cow<'a, str>,
    pub(crate) labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub(crate) owner: Option<Owner<'a>>,
}

#[derive(Default)]
pub(crate) struct Owner<'a> {
    pub(crate) uid: Cow<'a, str>,
    pub(crate) name: Cow<'a, str>,
    pub(crate) is_controller: bool,
}

impl<'a> Meta<'a> {
    pub(crate) fn consider_owner(&mut self, owner: Owner<'a>) {
        if self.owner.as_ref().is_none_or(|best| owner.is_controller && !best.is_controller) {
            self.owner = Some(owner);
        }
    }
}
