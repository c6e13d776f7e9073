use std::{fmt, sync::Arc};

use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Cause, ChildId, ReadinessOf};
use crate::{Readiness, group_kind::GroupKind};

/// What only the server sets.
const SERVER_METADATA: &[&str] = &[
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A desired child, with options. Without any, pass the object itself to [`apply`](crate::Children::apply).
#[must_use]
pub struct Child<T> {
    pub(super) kind: KindOf<T>,
    object: T,
    pub(super) adopts: bool,
    pub(super) is_created_once: bool,
    pub(super) replaces: bool,
    readiness: Option<Arc<Judge<T>>>,
}

type Judge<T> = dyn Fn(&T) -> Readiness + Send + Sync;

impl<T: Object + Serialize> Child<T> {
    /// A child of the kind that `T` names.
    pub fn new(object: T) -> Self
    where
        T: TypedObject,
    {
        Self::of_kind(&KindOf::new(), object)
    }

    /// A child of a kind chosen at run time.
    pub fn of_kind(kind: &KindOf<T>, object: T) -> Self {
        let (adopts, is_created_once, replaces, readiness) = (false, false, false, None);
        Self { kind: kind.clone(), object, adopts, is_created_once, replaces, readiness }
    }

    /// Takes over an existing object of this name that has no owner. Another owner's is never taken.
    pub fn adopt(self) -> Self {
        Self { adopts: true, ..self }
    }

    /// Creates it if it is absent, and otherwise only keeps it: for a generated password, or a Job.
    pub fn create_once(self) -> Self {
        Self { is_created_once: true, ..self }
    }

    /// Deletes the child and creates it again if the server refuses the change but would accept a new
    /// object. Whatever the old one held is lost. By default that refusal is an error.
    pub fn replace_if_immutable(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Decides its part in [`condition`](crate::Children::condition), in place of [`Readiness::of`].
    pub fn readiness(self, judge: impl Fn(&T) -> Readiness + Send + Sync + 'static) -> Self {
        Self { readiness: Some(Arc::new(judge)), ..self }
    }

    pub(super) fn id(&self) -> ChildId {
        ChildId { kind: GroupKind::of(self.kind.gvk()), key: ObjectKey::of(&self.object) }
    }

    pub(super) fn readiness_of(&self, live: Arc<T>) -> ReadinessOf {
        match self.readiness.clone() {
            Some(judge) => Arc::new(move || judge(&live)),
            None => {
                let kind = self.kind.clone();
                Arc::new(move || Readiness::of_gvk(kind.gvk(), &*live))
            }
        }
    }

    /// What to apply under `key`, without the marks. Its `metadata` is a map.
    pub(super) fn body(&self, key: &ObjectKey) -> Result<Value, Cause> {
        let usage = |problem: &str| Cause::Usage(problem.into());
        let body = serde_json::to_value(&self.object);
        let mut body = body.map_err(|it| kubeloop_client::Error::Encode(it.into()))?;
        remove_implied_nulls::<T>(&mut body);
        let fields = body.as_object_mut().ok_or_else(|| usage("its JSON form is no object"))?;
        let gvk = self.kind.gvk();
        for (field, own) in [("apiVersion", gvk.api_version()), ("kind", gvk.kind.clone())] {
            let given = fields.insert(field.into(), own.as_str().into());
            if given.is_some_and(|given| given != own) && !self.kind.is_metadata_only() {
                return Err(usage(&format!("its `{field}` is not {own}")));
            }
        }
        fields.remove("status");
        if gvk.group.is_empty() && gvk.kind == "Secret" {
            move_string_data(fields);
        }
        let metadata = fields.get_mut("metadata").and_then(Value::as_object_mut);
        let metadata = metadata.ok_or_else(|| usage("its JSON form has no metadata"))?;
        metadata.retain(|field, it| !it.is_null() && !SERVER_METADATA.contains(&field.as_str()));
        match key.namespace() {
            Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
            None => metadata.remove("namespace"),
        };
        Ok(body)
    }
}

/// An `Option` that is `None` often becomes a null, which would claim that field. A null is kept only
/// in an object that would be another without its nulls, as a free-form value can be.
fn remove_implied_nulls<T: Object + Serialize>(body: &mut Value) {
    fn has_null(value: &Value) -> bool {
        match value {
            Value::Object(fields) => fields.values().any(|it| it.is_null() || has_null(it)),
            Value::Array(items) => items.iter().any(has_null),
            _ => false,
        }
    }

    fn remove(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, it| !it.is_null());
                fields.values_mut().for_each(remove);
            }
            Value::Array(items) => items.iter_mut().for_each(remove),
            _ => {}
        }
    }

    if has_null(body) {
        let mut without = body.clone();
        remove(&mut without);
        let again = T::deserialize(&without).and_then(serde_json::to_value);
        if again.is_ok_and(|again| again == *body) {
            *body = without;
        }
    }
}

/// The server does the same, but then a key that is dropped from `stringData` stays in `data`.
fn move_string_data(secret: &mut Map<String, Value>) {
    let Some(Value::Object(strings)) = secret.get("stringData") else { return };
    let encode = |(key, text): (&String, &Value)| {
        let bytes = k8s_openapi::ByteString(text.as_str()?.into());
        Some((key.clone(), serde_json::to_value(bytes).ok()?))
    };
    // Anything malformed is left for the server to refuse.
    let Some(encoded) = strings.iter().map(encode).collect::<Option<Vec<_>>>() else { return };
    if let Value::Object(data) = secret.entry("data").or_insert(Map::new().into()) {
        data.extend(encoded);
        secret.remove("stringData");
    }
}

impl<T: TypedObject + Serialize> From<T> for Child<T> {
    fn from(object: T) -> Self {
        Self::new(object)
    }
}

/// Shows no contents, which may be secret.
impl<T> fmt::Debug for Child<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").field("kind", &self.kind).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;
    use kube_core::{DynamicObject, GroupVersionKind, ObjectMeta};
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    fn body<T: Object + Serialize>(kind: &KindOf<T>, object: Value) -> Result<Value, Cause> {
        Child::of_kind(kind, serde_json::from_value(object).unwrap()).body(&ObjectKey::cluster("a"))
    }

    #[test]
    fn a_body_has_only_what_the_user_can_set() {
        let metadata = json!({"name": "a", "namespace": "b", "uid": "1", "resourceVersion": "2"});
        let secret = json!({"metadata": metadata, "data": {"x": "MQ==", "y": "MQ=="}, "stringData": {"y": "2"}});
        let expected = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"x": "MQ==", "y": "Mg=="},
        });
        assert_eq!(body(&KindOf::<Secret>::new(), secret).unwrap(), expected);
    }

    #[test]
    fn a_null_is_sent_only_where_it_means_something() {
        #[derive(kube::Resource, Deserialize, Serialize)]
        #[resource(inherit = Secret)]
        struct Typed {
            metadata: ObjectMeta,
            size: Option<u32>,
        }

        let kind = GroupVersionKind::gvk("example.com", "v1", "Widget");
        let object = json!({"metadata": {"name": "a"}, "size": null, "status": {"up": true}});
        let typed = body(&KindOf::<Typed>::dynamic(kind.clone()), object.clone()).unwrap();
        let dynamic = body(&KindOf::<DynamicObject>::dynamic(kind), object).unwrap();
        assert_eq!((typed.get("size"), dynamic.get("size")), (None, Some(&Value::Null)));
        assert_eq!(dynamic.get("status"), None);
    }

    #[test]
    fn an_object_of_another_kind_is_refused() {
        let kind = KindOf::<DynamicObject>::dynamic(GroupVersionKind::gvk("", "v1", "Service"));
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}});
        assert_eq!(body(&kind, object).unwrap_err().to_string(), "its `kind` is not Service");
    }
}
