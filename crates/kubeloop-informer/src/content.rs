//! What an entry keeps of the bytes that the server sent.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use kube_core::{ObjectMeta, Resource};
use kubeloop_store::Entry;
use kubeloop_wire::{Decoder, RawObject};
use serde::Deserialize;
use serde_json::Value;

use crate::pack::Compressed;

/// The bytes themselves, in a packed entry.
pub(crate) struct Encoded {
    pub(crate) bytes: Compressed,
    pub(crate) decoder: Decoder,
    /// Whether the entry's value is not just what they say.
    pub(crate) is_transformed: bool,
}

/// A hash of them, in any other.
#[derive(PartialEq)]
pub(crate) struct Fingerprint(u64);

impl Fingerprint {
    pub(crate) fn of(raw: &RawObject) -> Self {
        Self(FixedState::default().hash_one(raw.bytes()))
    }
}

/// Whether `stored` was made from what `raw` says. The version cannot tell: the server applies
/// defaults and conversions as it reads, so one version's content changes with its CRD.
pub(crate) fn is_same<T: 'static>(stored: &Entry<T>, raw: &RawObject) -> bool {
    let Some(Encoded { bytes, decoder, .. }) = stored.source() else {
        return stored.source() == Some(&Fingerprint::of(raw));
    };
    let bytes = bytes.decompress();
    // Other bytes may say the same, in another format or order.
    bytes == raw.bytes()
        || decoder.decode::<Value>(&bytes).is_ok_and(|old| raw.decode().ok() == Some(old))
}

/// A packed object as the server sent it, before any type or transform had a say.
// Hidden: the cache and the client need it to agree with the server, and packing is no promise.
#[doc(hidden)]
pub fn served_json<T: 'static>(entry: &Entry<T>) -> Option<Value> {
    let Encoded { bytes, decoder, .. } = entry.source()?;
    decoder.decode(&bytes.decompress()).ok()
}

/// The metadata of an entry's value, as any transform left it. Of a packed object that has no
/// transform, nothing else is decoded.
// Hidden: for sources and the client, which often need no more, and packing is no promise.
#[doc(hidden)]
pub fn metadata_of<T: Resource + 'static>(entry: &Entry<T>) -> ObjectMeta {
    let encoded = entry.source::<Encoded>().filter(|encoded| !encoded.is_transformed);
    // A type of the user's own may take metadata that `ObjectMeta` refuses.
    let head = encoded.and_then(|it| it.decoder.decode::<Head>(&it.bytes.decompress()).ok());
    head.map_or_else(|| entry.value().meta().clone(), |head| head.metadata)
}

/// An object of any kind.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub(crate) metadata: ObjectMeta,
}
