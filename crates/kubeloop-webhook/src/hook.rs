mod run;
mod settings;

use std::{collections::BTreeSet, fmt, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use kube_core::GroupVersionKind;
use kubeloop_core::{KindOf, TypedObject};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::to_raw_value};

pub(crate) use self::settings::{Resource, Settings, validate_path};
use crate::{
    Operation, Rejection, Review,
    json::without_managed_fields,
    patch::{self, Edit},
    review::Request,
};

/// An admission webhook: a handler, its path, and which requests it gets. Cheap to clone.
///
/// A typed hook gets the creates and updates of its kind, at controller-runtime's path:
/// `/mutate-example-com-v1-widget` or `/validate-example-com-v1-widget`. Its type need have only the
/// fields that it uses. An object that does not fit the type is denied, with the field's name.
#[derive(Clone)]
#[must_use = "a hook does nothing until it is added to `Webhooks`"]
pub struct Hook {
    /// Never empty.
    pub(crate) steps: Vec<Step>,
    pub(crate) settings: Settings,
}

#[derive(Clone)]
pub(crate) struct Step {
    /// `None` for a raw handler.
    pub(crate) kind: Option<GroupVersionKind>,
    pub(crate) role: Role,
    pub(crate) operations: BTreeSet<Operation>,
    run: Arc<dyn Fn(Arc<Request>, Bytes) -> Edits + Send + Sync>,
}

type Edits = BoxFuture<'static, Result<Vec<Edit>, Rejection>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Mutator,
    Validator,
    DeleteValidator,
}

impl Hook {
    /// A hook whose handler returns the object as it should be. Only what it changed is patched.
    ///
    /// It must be idempotent, since it runs for every update too. On a create the object has no UID
    /// yet, and has not been checked against its schema. Setting a field to the value that serde
    /// would give it by default is no change. It arrives without `managedFields`, which stay as they are.
    pub fn mutator<T, F, Fut>(handler: F) -> Self
    where
        T: TypedObject + Serialize,
        F: Fn(T, Review<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, Rejection>> + Send + 'static,
    {
        Self::typed::<T>(Step::mutator(true, handler))
    }

    /// A hook that admits or denies the object as it will be stored.
    pub fn validator<T, F, Fut>(handler: F) -> Self
    where
        T: TypedObject,
        F: Fn(T, Review<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Rejection>> + Send + 'static,
    {
        Self::typed::<T>(Step::validator(handler))
    }

    /// A hook that admits or denies deletions. [`Review::old`] gives the object.
    ///
    /// It has the same path as the kind's validator, so join the two with [`then`](Self::then).
    pub fn delete_validator<T, F, Fut>(handler: F) -> Self
    where
        T: TypedObject,
        F: Fn(Review<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Rejection>> + Send + 'static,
    {
        let step = Step::new(Role::DeleteValidator, move |request, _| {
            handler(Review::new(request)).map(|verdict| verdict.map(|()| Vec::new()))
        });
        Self::typed::<T>(step)
    }

    /// Like [`mutator`](Self::mutator), for objects of any kind. It needs a [`rule`](Self::rule).
    pub fn raw_mutator<F, Fut>(path: &str, handler: F) -> Self
    where
        F: Fn(Value, Review<Value>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Rejection>> + Send + 'static,
    {
        Self { steps: vec![Step::mutator(false, handler)], settings: Settings::default() }
            .path(path)
    }

    /// Like [`validator`](Self::validator), for objects of any kind. It needs a [`rule`](Self::rule).
    /// If its [`operations`](Self::operations) include deletes, their object is null.
    pub fn raw_validator<F, Fut>(path: &str, handler: F) -> Self
    where
        F: Fn(Value, Review<Value>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Rejection>> + Send + 'static,
    {
        Self { steps: vec![Step::validator(handler)], settings: Settings::default() }.path(path)
    }

    /// Runs the handlers of `next` after this one's, in the same request. Each sees what the ones
    /// before it changed, and the first rejection ends the request.
    ///
    /// Each handler keeps its own operations. Every other setting is this hook's, so make those
    /// on the result, and none on `next`.
    pub fn then(mut self, next: Self) -> Self {
        self.settings.has_ignored_settings |= next.settings.are_customised();
        self.steps.extend(next.steps);
        self
    }

    fn typed<T: TypedObject>(step: Step) -> Self {
        let kind = KindOf::<T>::new().gvk().clone();
        let own = Resource {
            group: kind.group.clone(),
            version: kind.version.clone(),
            name: T::plural(&()).into(),
        };
        let settings = Settings { own: Some(own), ..Settings::default() };
        Self { steps: vec![Step { kind: Some(kind), ..step }], settings }
    }

    pub(crate) fn is_mutating(&self) -> bool {
        self.steps.iter().any(|step| step.role == Role::Mutator)
    }

    /// The kind that its typed handlers decode.
    pub(crate) fn kind(&self) -> Option<&GroupVersionKind> {
        self.steps.iter().find_map(|step| step.kind.as_ref())
    }
}

impl Step {
    fn new<Fut>(
        role: Role,
        run: impl Fn(Arc<Request>, Bytes) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Vec<Edit>, Rejection>> + Send + 'static,
    {
        let operations = match role {
            Role::DeleteValidator => [Operation::Delete].into(),
            Role::Mutator | Role::Validator => [Operation::Create, Operation::Update].into(),
        };
        let run = Arc::new(move |request, object| run(request, object).boxed());
        Self { kind: None, role, operations, run }
    }

    fn mutator<T, Fut>(
        is_typed: bool,
        handler: impl Fn(T, Review<T>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        T: DeserializeOwned + Serialize + Send + 'static,
        Fut: Future<Output = Result<T, Rejection>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        Self::new(Role::Mutator, move |request, raw| {
            let handler = handler.clone();
            async move {
                let raw = str::from_utf8(&raw)?;
                // They are often the largest part, and a cache does not keep them either.
                let raw = if is_typed { without_managed_fields(raw) } else { raw.into() };
                let object: T = decode(&request, raw.as_bytes())?;
                let before = to_raw_value(&object)?;
                let after = to_raw_value(&handler(object, Review::new(request)).await?)?;
                Ok(patch::between(&before, &after, &raw))
            }
        })
    }

    fn validator<T, Fut>(handler: impl Fn(T, Review<T>) -> Fut + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + 'static,
        Fut: Future<Output = Result<(), Rejection>> + Send + 'static,
    {
        Self::new(Role::Validator, move |request, raw| {
            let verdict =
                decode(&request, &raw).map(|object| handler(object, Review::new(request)));
            async { verdict?.await.map(|()| Vec::new()) }
        })
    }
}

fn decode<T: DeserializeOwned>(request: &Request, raw: &[u8]) -> Result<T, Rejection> {
    let decoded = kubeloop_wire::decode_json(raw, request.max_decoded_bytes);
    decoded.map_err(|error| Rejection::undecodable(&error))
}

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook").field("path", &self.served_path()).finish_non_exhaustive()
    }
}
