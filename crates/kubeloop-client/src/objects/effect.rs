//! What the answer to a write says that the write did.

use kubeloop_core::{GroupVersionKind, ObjectKey, Summary};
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

pub(super) fn of_failure(error: &Error) -> Effect {
    let unsent = matches!(error, Error::Request(error) if error.is_connect());
    // A server error can come after the write has reached storage.
    if unsent || error.code().is_some_and(|code| code < 500) {
        Effect::None
    } else {
        Effect::Unknown
    }
}

pub(super) fn of_success(gvk: &GroupVersionKind, is_delete: bool, body: &[u8]) -> Effect {
    let Ok(Reply { api_version, kind, metadata }) = serde_json::from_slice(body) else {
        return Effect::Unknown;
    };
    let text_at = |pointer| {
        let value: serde_json::Value = serde_json::from_slice(body).ok()?;
        Some(value.pointer(pointer)?.as_str()?.to_owned())
    };
    if is_delete && api_version == "v1" && kind == "Status" {
        return text_at("/details/uid").map_or(Effect::Unknown, |uid| Effect::Deleted(vec![uid]));
    }
    if metadata.name.is_empty() {
        return Effect::Unknown;
    }
    // A Namespace has a second list of finalizers, which its metadata alone does not show.
    let is_namespace = gvk.group.is_empty() && gvk.kind == "Namespace";
    let released = metadata.finalizers.is_none_or(|it| it.is_empty())
        && metadata.deletion_grace_period_seconds.unwrap_or(0) == 0;
    let gone = match metadata.deletion_timestamp {
        None => is_delete,
        Some(_) if !(released && is_namespace) => released,
        Some(_) if kind == "Namespace" => text_at("/spec/finalizers/0").is_none(),
        Some(_) => return Effect::Unknown,
    };
    let object = Summary::new(
        ObjectKey::new(metadata.namespace.as_deref(), &metadata.name),
        &metadata.uid,
        metadata.resource_version.as_str().into(),
        metadata.labels.iter().flatten().collect(),
    );
    if gone { Effect::Finalized(object) } else { Effect::Stored(object) }
}
