use std::any::Any;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{Resource, ResourceExt};
use kubeloop_core::{AsObject, ObjectKey, TypedObject};

use crate::Error;

/// Sets and checks an object's controller. It is implemented for every kind of object.
///
/// Unlike `kube_core::OwnerRefExt`, it refuses a reference that would not work, and sets
/// `blockOwnerDeletion`, so that a foreground deletion of the owner waits for the object.
pub trait ControlledExt: Resource + Sized {
    /// Makes `owner` this object's controller, in memory. A reference to an earlier object of the
    /// owner's kind and name is replaced.
    ///
    /// It asks the server nothing. On an object that you built yourself it cannot know that the name
    /// is someone else's, and applying that object would take theirs over. Check what is stored with
    /// [`check_controller`](Self::check_controller), inside the edit of `create_or_update`.
    ///
    /// # Errors
    /// If the object has another controller; if the owner did not come from the server, and so has
    /// no UID; or if the owner has a namespace and the object is not in it, for which the garbage
    /// collector would delete the object or never collect it.
    fn set_controller<O: TypedObject>(&mut self, owner: &O) -> Result<(), Error> {
        self.set_dynamic_controller(owner, &())
    }

    /// Like [`set_controller`](Self::set_controller), for an owner of a kind chosen at run time.
    ///
    /// # Errors
    /// As for `set_controller`.
    fn set_dynamic_controller<O: Resource>(
        &mut self,
        owner: &O,
        kind: &O::DynamicType,
    ) -> Result<(), Error> {
        let (key, owner_key) = (ObjectKey::of(self), ObjectKey::of(owner));
        let refuse = |why| Error::Usage(format!("{owner_key:?} cannot control {key:?}: {why}"));
        let new = owner.controller_owner_ref(kind);
        let new = new.ok_or_else(|| refuse("it has no UID; read it from the server first"))?;
        if owner_key.namespace().is_some_and(|namespace| key.namespace() != Some(namespace)) {
            return Err(refuse("they must be in the same namespace"));
        }
        let is_same = |old: &OwnerReference| {
            (group(old), &old.kind, &old.name) == (group(&new), &new.kind, &new.name)
        };
        if let Some(other) = controller(self).filter(|old| !is_same(old)) {
            return Err(already_controlled(key, other));
        }
        let references = self.owner_references_mut();
        let place = references.iter().position(is_same);
        let new = OwnerReference { block_owner_deletion: Some(true), ..new };
        match place {
            Some(place) => references[place] = new,
            None => references.push(new),
        }
        Ok(())
    }

    /// Whether `owner`, and not just an object of its name, is this object's controller.
    fn is_controlled_by<O: Resource>(&self, owner: &impl AsObject<O>) -> bool {
        controller(self).is_some_and(|it| Some(&it.uid) == owner.as_object().meta().uid.as_ref())
    }

    /// Fails unless `owner` [is this object's controller](Self::is_controlled_by). At the end of an
    /// edit, it keeps the edit away from an object that someone else made, or that was orphaned.
    ///
    /// # Errors
    /// [`AlreadyControlled`](Error::AlreadyControlled) or [`NotControlled`](Error::NotControlled).
    /// For an object that has no UID yet, and no controller, [`Usage`](Error::Usage).
    fn check_controller<O: Resource>(&self, owner: &impl AsObject<O>) -> Result<(), Error> {
        match controller(self) {
            _ if self.is_controlled_by(owner) => Ok(()),
            Some(other) => Err(already_controlled(ObjectKey::of(self), other)),
            None if self.meta().uid.is_none() => Err(Error::Usage(format!(
                "{:?} is new and has no controller; call `set_controller` on it first",
                ObjectKey::of(self)
            ))),
            None => Err(Error::NotControlled { kind: kind_of::<Self>(), key: ObjectKey::of(self) }),
        }
    }
}

impl<T: Resource> ControlledExt for T {}

fn controller(object: &impl Resource) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|reference| reference.controller == Some(true))
}

/// `None` unless the type alone names it.
fn kind_of<T: Resource>() -> Option<String> {
    let fixed = (&() as &dyn Any).downcast_ref()?;
    Some(format!("{} {}", T::api_version(fixed), T::kind(fixed)))
}

fn already_controlled(key: ObjectKey, by: &OwnerReference) -> Error {
    Error::AlreadyControlled { key, controller: format!("{} {}", by.kind, by.name) }
}

fn group(reference: &OwnerReference) -> &str {
    reference.api_version.split_once('/').map_or("", |(group, _)| group)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    fn object(namespace: &str, name: &str, uid: Option<&str>) -> ConfigMap {
        let metadata = serde_json::json!({ "namespace": namespace, "name": name, "uid": uid });
        ConfigMap { metadata: serde_json::from_value(metadata).unwrap(), ..ConfigMap::default() }
    }

    #[test]
    fn only_a_reference_that_works_is_set() {
        let mut child = object("a", "child", None);
        for owner in [object("a", "owner", None), object("b", "owner", Some("1"))] {
            assert!(matches!(child.set_controller(&owner), Err(Error::Usage(_))));
        }
        let (first, second) = (object("a", "owner", Some("1")), object("a", "owner", Some("2")));
        assert!(matches!(child.check_controller(&first), Err(Error::Usage(_))));
        let stored = object("a", "child", Some("9"));
        let error = stored.check_controller(&first).unwrap_err();
        assert!(matches!(error, Error::NotControlled { .. }));
        assert!(error.to_string().starts_with("the child v1 ConfigMap a/child exists"), "{error}");
        child.set_controller(&first).unwrap();
        child.set_controller(&second).unwrap();
        let error = child.set_controller(&object("a", "rival", Some("3"))).unwrap_err();
        assert_eq!(error.to_string(), "a/child is already controlled by ConfigMap owner");

        assert!(child.is_controlled_by(&second) && !child.is_controlled_by(&first));
        assert!(matches!(child.check_controller(&first), Err(Error::AlreadyControlled { .. })));
        let [reference] = child.owner_references() else { panic!("expected one reference") };
        assert_eq!(reference.block_owner_deletion, Some(true));
    }
}
