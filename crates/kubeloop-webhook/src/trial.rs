use std::{fmt, marker::PhantomData, sync::Arc};

use k8s_openapi::api::authentication::v1::UserInfo;
use kube_core::{GroupVersion, GroupVersionKind};
use kubeloop_wire::MAX_DECODED_BYTES;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Hook, Operation, Rejection, patch, review::Request};

/// A request to try a [`Hook`] with in a test, without any server.
///
/// The object may be of another type than the hook's, such as the whole `Pod` or a JSON value for a
/// hook with a slim type. Selectors and match conditions are the API server's, and are not applied.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kubeloop_webhook::{Hook, Trial};
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let freeze = Hook::mutator(async |config: ConfigMap, _| {
///     Ok(ConfigMap { immutable: Some(true), ..config })
/// });
/// let outcome = Trial::create(&ConfigMap::default()).run(&freeze).await;
/// assert_eq!(outcome.result.unwrap().immutable, Some(true));
/// # }
/// ```
#[must_use = "nothing is called until `run` is awaited"]
pub struct Trial<T> {
    operation: Operation,
    /// For a delete, the one that is deleted.
    object: serde_json::Result<Value>,
    old: Option<serde_json::Result<Value>>,
    subresource: String,
    user: UserInfo,
    options: Value,
    is_dry_run: bool,
    decoded: PhantomData<fn() -> T>,
}

/// What came of a [`Trial`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome<T> {
    /// The object with the hook's patch applied, or the rejection.
    pub result: Result<T, Rejection>,
    /// The handlers' warnings.
    pub warnings: Vec<String>,
}

impl<T: Serialize + DeserializeOwned> Trial<T> {
    /// The creation of `object`.
    pub fn create(object: &T) -> Self {
        Self {
            operation: Operation::Create,
            object: serde_json::to_value(object),
            old: None,
            subresource: String::new(),
            user: UserInfo::default(),
            options: Value::Null,
            is_dry_run: false,
            decoded: PhantomData,
        }
    }

    /// An update from `old` to `object`. The old one may be JSON that does not fit any type.
    pub fn update(old: &impl Serialize, object: &T) -> Self {
        let old = Some(serde_json::to_value(old));
        Self { operation: Operation::Update, old, ..Self::create(object) }
    }

    /// The deletion of `object`.
    pub fn delete(object: &T) -> Self {
        Self { operation: Operation::Delete, ..Self::update(object, object) }
    }

    /// Sets who makes the request.
    pub fn user(self, user: UserInfo) -> Self {
        Self { user, ..self }
    }

    /// Sets the subresource, such as `status`.
    pub fn subresource(self, name: &str) -> Self {
        Self { subresource: name.into(), ..self }
    }

    /// Sets the request's options.
    pub fn options(self, options: Value) -> Self {
        Self { options, ..self }
    }

    /// Makes it a dry run.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Calls the hook as its server would, but with no deadline. A hook that is set up wrongly, and an
    /// object that cannot be encoded or no longer fits `T`, give a failure.
    pub async fn run(self, hook: &Hook) -> Outcome<T> {
        let mut warnings = Vec::new();
        Outcome { result: self.call(hook, &mut warnings).await, warnings }
    }

    async fn call(self, hook: &Hook, warnings: &mut Vec<String>) -> Result<T, Rejection> {
        hook.validate()?;
        let (object, old) = (self.object?, self.old.transpose()?);
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let own = text("/apiVersion").zip(text("/kind")).and_then(|(version, kind)| {
            Some(version.parse::<GroupVersion>().ok()?.with_kind(kind))
        });
        let json = object.to_string();
        let request = Arc::new(Request {
            operation: self.operation,
            kind: own.or(hook.kind().cloned()).unwrap_or(GroupVersionKind::gvk("", "", "")),
            subresource: self.subresource,
            name: text("/metadata/name").unwrap_or_default().into(),
            namespace: text("/metadata/namespace").unwrap_or_default().into(),
            user: self.user,
            options: self.options,
            is_dry_run: self.is_dry_run,
            object: if self.operation == Operation::Delete {
                "null".into()
            } else {
                json.clone().into()
            },
            old: old.map(|old| old.to_string().into()),
            max_decoded_bytes: MAX_DECODED_BYTES,
            notes: Default::default(),
        });
        let edits = hook.run(&request).await;
        *warnings = std::mem::take(&mut request.notes.lock().warnings);
        let patched = patch::apply(&edits?, json.as_bytes(), MAX_DECODED_BYTES);
        Ok(serde_json::from_value(patched.map_err(Rejection::failure)?)?)
    }
}

impl<T> fmt::Debug for Trial<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").field("operation", &self.operation).finish_non_exhaustive()
    }
}
