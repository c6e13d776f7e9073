//! What the answer to a write says that the write did.

use kubeloop_core::{GroupVersionKind, ObjectKey, Summary};
use kubeloop_wire::RawObject;
use serde::{Deserialize, de::IgnoredAny};
use std::collections::BTreeMap;

use crate::{Error, ledger::Effect};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reply {
    api_version: String,
    kind: String,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    uid: String,
    resource_version: String,
    labels: Option<BTreeMap<String, String>>,
    finalizers: Option<Vec<IgnoredAny>>,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
}

/// What matters beyond the metadata: a `Status`'s details, and a Namespace's spec. Other kinds may
/// have anything under these names.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Rest {
    details: Details,
    spec: NamespaceSpec,
}

#[derive(Default, Deserialize)]
struct Details {
    uid: Option<String>,
}

#[derive(Default, Deserialize)]
struct NamespaceSpec {
    finalizers: Option<Vec<IgnoredAny>>,
}

impl Metadata {
    fn summary(&self) -> Summary {
        Summary::new(
            ObjectKey::new(self.namespace.as_deref(), &self.name),
            &self.uid,
            self.resource_version.as_str().into(),
            self.labels.iter().flatten().collect(),
        )
    }
}

impl Reply {
    fn is_status(&self) -> bool {
        self.api_version == "v1" && self.kind == "Status"
    }
}

pub(super) fn is_status(body: &[u8]) -> bool {
    serde_json::from_slice::<Reply>(body).is_ok_and(|reply| reply.is_status())
}

/// Whether that is certain without parsing the object again.
pub(super) fn is_not_being_deleted(object: &RawObject) -> bool {
    let bytes = object.bytes();
    !bytes.is_empty() && memchr::memmem::find(bytes, b"deletionTimestamp").is_none()
}

/// The objects in a list, or `None` for any other answer.
pub(super) fn listed_in(body: &[u8]) -> Option<Vec<Summary>> {
    #[derive(Deserialize)]
    struct List {
        kind: String,
        items: Option<Vec<Reply>>,
    }
    let list = serde_json::from_slice::<List>(body).ok().filter(|it| it.kind != "Status")?;
    Some(list.items.iter().flatten().map(|item| item.metadata.summary()).collect())
}

pub(super) fn is_unsent(error: &Error) -> bool {
    matches!(error, Error::Request(error) if error.is_connect())
}

/// For a write whose answer need not be the object, as with most subresources.
pub(super) fn of_action(gvk: &GroupVersionKind, body: &[u8]) -> Effect {
    match serde_json::from_slice::<Reply>(body) {
        Ok(reply) if reply.kind == gvk.kind => of_success(gvk, false, body),
        // A Scale has its object's version.
        Ok(Reply { kind, metadata, .. })
            if kind == "Scale" && !metadata.resource_version.is_empty() =>
        {
            Effect::Reached(metadata.resource_version.as_str().into())
        }
        _ => Effect::Unknown,
    }
}

pub(super) fn of_failure(error: &Error) -> Effect {
    // A server error can come after the write has reached storage.
    if is_unsent(error) || error.code().is_some_and(|code| code < 500) {
        Effect::None
    } else {
        Effect::Unknown
    }
}

pub(super) fn of_success(gvk: &GroupVersionKind, is_delete: bool, body: &[u8]) -> Effect {
    let Ok(reply) = serde_json::from_slice::<Reply>(body) else { return Effect::Unknown };
    let Reply { kind, metadata, .. } = &reply;
    let rest = || serde_json::from_slice::<Rest>(body).unwrap_or_default();
    if is_delete && reply.is_status() {
        return rest().details.uid.map_or(Effect::Unknown, |uid| Effect::Deleted(vec![uid]));
    }
    if metadata.name.is_empty() {
        return Effect::Unknown;
    }
    // A Namespace has a second list of finalizers, which its metadata alone does not show.
    let is_namespace = gvk.group.is_empty() && gvk.kind == "Namespace";
    let released = metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
        && metadata.deletion_grace_period_seconds.unwrap_or(0) == 0;
    let gone = match metadata.deletion_timestamp {
        None => is_delete,
        Some(_) if !(released && is_namespace) => released,
        Some(_) if kind == "Namespace" => rest().spec.finalizers.is_none_or(|it| it.is_empty()),
        Some(_) => return Effect::Unknown,
    };
    if gone { Effect::Finalized(metadata.summary()) } else { Effect::Stored(metadata.summary()) }
}
