use std::{collections::BTreeMap, fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube_core::GroupVersionKind;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::DecodeError;

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Operation {
    /// Also an apply that creates.
    Create,
    /// Also a patch, an apply, and a write that changes nothing.
    Update,
    /// Also each object of a collection that is deleted.
    Delete,
    /// `exec`, `attach`, `portforward` or `proxy`. The object holds its options.
    Connect,
}

impl Operation {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// The request that a handler is asked about, beside its object of type `T`. Cheap to clone.
pub struct Review<T> {
    pub(crate) request: Arc<Request>,
    object: PhantomData<fn() -> T>,
}

pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) kind: GroupVersionKind,
    pub(crate) subresource: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) user: UserInfo,
    pub(crate) options: Value,
    pub(crate) is_dry_run: bool,
    /// JSON, which may be `null`.
    pub(crate) object: Bytes,
    pub(crate) old: Option<Bytes>,
    pub(crate) max_decoded_bytes: usize,
    pub(crate) notes: Mutex<Notes>,
}

/// What handlers add to any answer.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) warnings: Vec<String>,
    pub(crate) audit: BTreeMap<String, String>,
}

impl<T> Review<T> {
    pub(crate) fn new(request: Arc<Request>) -> Self {
        Self { request, object: PhantomData }
    }

    /// The object as it is stored, for an update or a delete. Each call decodes it.
    ///
    /// A stored object may no longer fit `T`. Passing that error on would keep anyone from
    /// repairing or deleting it, so most handlers just skip their comparison.
    pub fn old(&self) -> Option<Result<T, DecodeError>>
    where
        T: DeserializeOwned,
    {
        let old = self.request.old.as_ref()?;
        Some(kubeloop_wire::decode_json(old, self.request.max_decoded_bytes))
    }

    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.request.operation
    }

    /// The kind of the object, which for a subresource can be another, such as `Scale`.
    pub fn gvk(&self) -> &GroupVersionKind {
        &self.request.kind
    }

    /// The subresource, such as `status`.
    pub fn subresource(&self) -> Option<&str> {
        non_empty(&self.request.subresource)
    }

    /// The object's name. A mutator gets none under `generateName`, nor does any handler when a
    /// collection is deleted.
    pub fn name(&self) -> Option<&str> {
        non_empty(&self.request.name)
    }

    /// The request's namespace.
    pub fn namespace(&self) -> Option<&str> {
        non_empty(&self.request.namespace)
    }

    /// Who made the request.
    pub fn user(&self) -> &UserInfo {
        &self.request.user
    }

    /// The request's `CreateOptions`, `UpdateOptions` or `DeleteOptions`, or null.
    pub fn options(&self) -> &Value {
        &self.request.options
    }

    /// Whether nothing will be stored. A handler with side effects must then skip them.
    pub fn is_dry_run(&self) -> bool {
        self.request.is_dry_run
    }

    /// Shows a warning to whoever made the request, whether or not it is denied.
    ///
    /// Control characters become spaces, since the API server drops a warning that has one. It also
    /// cuts warnings that come to over 4,096 characters.
    pub fn warn(&self, warning: impl fmt::Display) {
        let warning = warning.to_string().replace(char::is_control, " ");
        self.request.notes.lock().warnings.push(warning);
    }

    /// Adds an annotation to the request's entry in the audit log.
    pub fn audit(&self, key: &str, value: impl fmt::Display) {
        let value = value.to_string();
        self.request.notes.lock().audit.insert(key.into(), value);
    }
}

fn non_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

impl<T> Clone for Review<T> {
    fn clone(&self) -> Self {
        Self::new(self.request.clone())
    }
}

impl<T> fmt::Debug for Review<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Review");
        debug.field("operation", &self.operation()).field("gvk", self.gvk());
        debug.field("namespace", &self.namespace()).field("name", &self.name());
        debug.finish_non_exhaustive()
    }
}
