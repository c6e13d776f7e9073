//! From an object's wire bytes to a Rust value.

use crate::{
    MAX_DEPTH, MAX_OBJECT_BYTES, budget,
    error::{Cause, Size, one_line},
    json,
    limits::Limits,
    protobuf::{self, table::Message, tolerant},
};
use http::{HeaderMap, header};
use kube_core::{GroupVersionKind, TypeMeta};
use serde::de::DeserializeOwned;
use std::{fmt, sync::Arc};

/// An encoding that the API server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `application/json`
    Json,
    /// `application/vnd.kubernetes.protobuf`
    Protobuf,
}

impl Format {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    /// The format of a response. Anything that does not claim to be protobuf or a web page is
    /// tried as JSON, because aggregated servers and proxies label it carelessly.
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, Cause> {
        let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = value.and_then(|value| value.split(';').next()).unwrap_or("").trim();
        if media_type.eq_ignore_ascii_case(Self::Protobuf.media_type()) {
            Ok(Self::Protobuf)
        } else if media_type.eq_ignore_ascii_case("text/html") {
            Err(Cause::ContentType(media_type.to_owned()))
        } else {
            Ok(Self::Json)
        }
    }
}

/// Decodes the [bytes](crate::RawObject::bytes) of objects of one kind in one format.
///
/// A clone is one pointer. Keep it beside the bytes to decode them later.
#[derive(Clone, Debug)]
pub struct Decoder(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    gvk: GroupVersionKind,
    object_type: TypeMeta,
    /// What the bytes are, if they are protobuf.
    message: Option<&'static Message>,
    limits: Limits,
    /// Set in the decoder of one object that was found to be malformed as it was cut out.
    fault: Option<DecodeError>,
}

impl Decoder {
    pub(crate) fn json(gvk: &GroupVersionKind, limits: Limits) -> Self {
        Self::new(gvk, None, limits)
    }

    /// One for JSON that does not come from a server.
    // Hidden: for `kubeloop-files`, whose errors must not quote values either.
    #[doc(hidden)]
    pub fn for_json(gvk: &GroupVersionKind) -> Self {
        Self::json(gvk, Limits::DEFAULT)
    }

    pub(crate) fn protobuf(
        gvk: &GroupVersionKind,
        message: &'static Message,
        limits: Limits,
    ) -> Self {
        Self::new(gvk, Some(message), limits)
    }

    fn new(gvk: &GroupVersionKind, message: Option<&'static Message>, limits: Limits) -> Self {
        let object_type = TypeMeta { api_version: gvk.api_version(), kind: gvk.kind.clone() };
        Self(Arc::new(Inner { gvk: gvk.clone(), object_type, message, limits, fault: None }))
    }

    /// A decoder like this one that only ever gives `fault`.
    pub(crate) fn failing(&self, fault: DecodeError) -> Self {
        Self(Arc::new(Inner { fault: Some(fault), ..Inner::clone(&self.0) }))
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.0.fault.is_some()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.0.limits
    }

    /// The format that this decoder reads.
    pub fn format(&self) -> Format {
        if self.0.message.is_some() { Format::Protobuf } else { Format::Json }
    }

    /// The kind of the objects.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.0.gvk
    }

    pub(crate) fn api_version(&self) -> &str {
        &self.0.object_type.api_version
    }

    /// Decodes bytes that came from a [`RawObject`](crate::RawObject) with this decoder.
    ///
    /// The same bytes always give the same result. `T` sees `apiVersion` and `kind` even where the
    /// server left them out, and sees the real kind of a metadata-only object.
    ///
    /// # Errors
    ///
    /// The object does not fit `T`, is corrupt, or is beyond [`MAX_OBJECT_BYTES`], [`MAX_DEPTH`] or
    /// the [limit on its decoded size](crate::Query::max_decoded_bytes).
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, DecodeError> {
        self.decode_sized(bytes, self.0.limits.decoded_bytes).map(|(value, _)| value)
    }

    /// Like [`decode`](Self::decode) with another limit, and also gives the value's estimated size.
    // Hidden: for the informer, which weighs what it keeps. The estimate is no promise.
    #[doc(hidden)]
    pub fn decode_sized<T: DeserializeOwned>(
        &self,
        bytes: &[u8],
        limit: usize,
    ) -> Result<(T, usize), DecodeError> {
        if let Some(fault) = &self.0.fault {
            return Err(fault.clone());
        }
        // This is how an oversized object is represented.
        if bytes.is_empty() {
            return Err(DecodeError::too_large());
        }
        budget::within(limit, bytes.len(), || match self.0.message {
            Some(message) => protobuf::decode(message, Some(&self.0.object_type), bytes),
            None => json::parse(bytes),
        })
    }

    /// Whether `T` decodes every object of this kind and format that
    /// [`RawObject::vouch`](crate::RawObject::vouch) accepts. It takes a while, so keep the answer.
    // Hidden for the reason that `vouch` is.
    #[doc(hidden)]
    pub fn is_tolerant<T: DeserializeOwned>(&self) -> bool {
        let Some(message) = self.0.message else { return tolerant::is_dynamic::<T>() };
        let sound = Self::protobuf(self.gvk(), message, Limits::DEFAULT);
        tolerant::is_known::<T>()
            && tolerant::specimens(message).iter().all(|bytes| sound.decode::<T>(bytes).is_ok())
    }
}

/// Why one object could not be decoded.
///
/// It names the field and what was expected there, but never the value, which may be a secret. For
/// that reason it has no `source()`, and leaves out messages from hand-written `Deserialize` impls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DecodeError(Box<Fault>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Fault {
    path: String,
    problem: String,
}

impl DecodeError {
    pub(crate) const REFUSED: &str = "the value was refused by its Rust type";

    pub(crate) fn new(problem: &str) -> Self {
        Self(Box::new(Fault { path: String::new(), problem: one_line(problem) }))
    }

    fn too_large() -> Self {
        Self::new(&format!("the object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20))
    }

    /// It takes its path from the error with which decoding `stopped`.
    pub(crate) fn over_budget(limit: usize, stopped: Option<Self>) -> Self {
        let problem = format!("decoding it takes more memory than the limit of {}", Size(limit));
        Self(Box::new(Fault { path: stopped.map(|it| it.0.path).unwrap_or_default(), problem }))
    }

    pub(crate) fn too_deep() -> Self {
        Self::new(&format!("the object is nested deeper than the limit of {MAX_DEPTH} levels"))
    }

    /// Places the error inside the member `name` of a map.
    pub(crate) fn in_field(self, name: &str) -> Self {
        self.inside(&one_line(name))
    }

    /// Places the error inside the element `index` of a list.
    pub(crate) fn in_element(self, index: usize) -> Self {
        self.inside(&format!("[{index}]"))
    }

    fn inside(mut self, step: &str) -> Self {
        let path = &mut self.0.path;
        let dot = if path.is_empty() || path.starts_with('[') { "" } else { "." };
        *path = one_line(&format!("{step}{dot}{path}"));
        self
    }

    /// Where the fault is, as in `spec.ports[0].port`; empty if it is the object as a whole.
    pub fn path(&self) -> &str {
        &self.0.path
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Fault { path, problem } if path.is_empty() => f.write_str(problem),
            Fault { path, problem } => write!(f, "{path}: {problem}"),
        }
    }
}

impl std::error::Error for DecodeError {}
