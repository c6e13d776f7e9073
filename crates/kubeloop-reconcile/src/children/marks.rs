//! How a child shows whose it is. This is a stored format: see `docs/reference/compatibility.md`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::ObjectMeta;
use kubeloop_cache::Variant;
use kubeloop_core::{FieldFilter, GroupVersionKind, InvalidSelector, LabelFilter, ObjectKey};
use kubeloop_informer::{Scope, Transform};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Cause, ChildId, Owner};
use crate::group_kind::GroupKind;

const CONTROLLER_LABEL: &str = "kubeloop/controller";
pub(crate) const OWNER_LABEL: &str = "kubeloop/owner-uid";
const OWNER_ANNOTATION: &str = "kubeloop/owner";
const PRUNE_ANNOTATION: &str = "kubeloop/prune";
/// Of the record on an owner, and of the finalizer.
pub(super) const PREFIX: &str = "children.kubeloop/";

/// The marks of one controller.
pub(crate) struct Marks {
    /// A label value, and the name part of an annotation's key.
    id: String,
    qualified_id: String,
    primary: GroupVersionKind,
}

/// It names the child too, since controllers copy labels and annotations to other objects.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Annotation {
    v: u32,
    controller: String,
    kind: GroupKind,
    key: String,
    uid: String,
    child: String,
}

/// How an existing object stands to the owner that wants it as a child.
#[derive(Debug, PartialEq)]
pub(super) enum Claim {
    /// It has been applied before, though it may have lost a label.
    Applied,
    /// It is the owner's, or may be adopted, and has yet to be applied.
    New,
}

impl Marks {
    pub(crate) fn new(program: &str, controller: &str, primary: &GroupVersionKind) -> Self {
        let mut id = format!("{program}.{controller}");
        if LabelFilter::equal(CONTROLLER_LABEL, &id).is_err() {
            let hash = hmac_sha256::Hash::hash(id.as_bytes());
            let plain = id.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
            let plain = String::from_iter(plain.skip_while(|&c| c == '-').take(46));
            let hash = String::from_iter(hash[..8].iter().map(|byte| format!("{byte:02x}")));
            id = if plain.is_empty() { hash } else { format!("{plain}-{hash}") };
        }
        Self { qualified_id: format!("{PREFIX}{id}"), id, primary: primary.clone() }
    }

    /// It is also the key of the annotation that holds an owner's record.
    pub(crate) fn finalizer(&self) -> &str {
        &self.qualified_id
    }

    /// The informer of just this controller's children, whole, whatever the cache keeps of others.
    pub(crate) fn variant(&self) -> Variant {
        let scope = Scope::new().labels(self.own_label()).fields(FieldFilter::default());
        let scope = scope.transform(Transform::identity());
        Variant { name: format!("children of {}", self.id), scope }
    }

    fn own_label(&self) -> LabelFilter {
        LabelFilter::equal(CONTROLLER_LABEL, &self.id).expect("it was made to be a label's value")
    }

    pub(super) fn selector(&self, owner_uid: &str) -> Result<LabelFilter, InvalidSelector> {
        Ok(self.own_label().and(LabelFilter::equal(OWNER_LABEL, owner_uid)?))
    }

    fn annotation(&self, child: &ChildId, owner: &Owner) -> Annotation {
        Annotation {
            v: 1,
            controller: self.id.clone(),
            kind: GroupKind::of(&self.primary),
            key: owner.key.to_string(),
            uid: owner.uid.clone(),
            child: format!("{} {}", child.kind, child.key),
        }
    }

    /// Adds them to an object's `metadata`, which must be a map.
    pub(super) fn put(
        &self,
        metadata: &mut Value,
        child: &ChildId,
        owner: &Owner,
    ) -> Result<(), Cause> {
        let is_map = |field| matches!(metadata[field], Value::Null | Value::Object(_));
        if !is_map("labels") || !is_map("annotations") {
            return Err(Cause::Usage("its labels or its annotations are no map".into()));
        }
        metadata["labels"][CONTROLLER_LABEL] = json!(self.id);
        metadata["labels"][OWNER_LABEL] = json!(owner.uid);
        let annotation = serde_json::to_string(&self.annotation(child, owner));
        metadata["annotations"][OWNER_ANNOTATION] = json!(annotation.expect("it is all text"));

        let mut references = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        references.retain(|reference| reference["uid"] != owner.uid);
        if references.iter().any(|reference| reference["controller"] == true) {
            return Err(Cause::Usage("it names another object as its controller".into()));
        }
        if can_refer(&child.key, &owner.key) {
            references.push(json!(OwnerReference {
                api_version: self.primary.api_version(),
                kind: self.primary.kind.clone(),
                name: owner.key.name().into(),
                uid: owner.uid.clone(),
                controller: Some(true),
                block_owner_deletion: Some(true),
            }));
        }
        if metadata.get("ownerReferences").is_some() || !references.is_empty() {
            metadata["ownerReferences"] = references.into();
        }
        Ok(())
    }

    /// The proof that an object is this owner's child, without which it is never deleted.
    pub(super) fn are_all_on(&self, meta: &ObjectMeta, child: &ChildId, owner: &Owner) -> bool {
        let is_referred = match controller(meta) {
            Some(reference) => reference.uid == owner.uid,
            None => !can_refer(&child.key, &owner.key),
        };
        is_referred
            && self.has_labels(meta, owner)
            && annotation(meta).is_some_and(|it| it == self.annotation(child, owner))
    }

    fn has_labels(&self, meta: &ObjectMeta, owner: &Owner) -> bool {
        let label = |key| meta.labels.as_ref()?.get(key);
        label(CONTROLLER_LABEL) == Some(&self.id) && label(OWNER_LABEL) == Some(&owner.uid)
    }

    /// Fails unless the object is the owner's, or `adopts` and it is nobody's.
    pub(super) fn claim(
        &self,
        meta: &ObjectMeta,
        child: &ChildId,
        owner: &Owner,
        adopts: bool,
    ) -> Result<Claim, Cause> {
        let own = self.annotation(child, owner);
        let foreign = |problem: String| Err(Cause::Foreign(problem));
        let is_referred = match controller(meta) {
            Some(OwnerReference { kind, name, uid, .. }) if *uid != owner.uid => {
                let earlier =
                    (kind.as_str(), name.as_str()) == (&self.primary.kind, owner.key.name());
                let earlier = if earlier { "an earlier " } else { "" };
                return foreign(format!("it is controlled by {earlier}{kind} {name:?}"));
            }
            reference => reference.is_some(),
        };
        let Some(theirs) = annotation(meta).filter(|it| it.child == own.child) else {
            return match is_referred || adopts || self.has_labels(meta, owner) {
                true => Ok(Claim::New),
                false => foreign(format!("it exists and is not this owner's; {ADOPT}")),
            };
        };
        let Annotation { controller, kind, key, .. } = &theirs;
        // It is this owner or its predecessor; or it could have had a reference, and has been orphaned.
        let is_free = (kind, key) == (&own.kind, &own.key)
            || key
                .split_once('/')
                .is_none_or(|(namespace, _)| child.key.namespace() == Some(namespace));
        match () {
            () if theirs == own => Ok(Claim::Applied),
            () if is_free && adopts => Ok(Claim::New),
            () if theirs.uid == own.uid => foreign(format!(
                "it is kept by the controller {controller:?}; if that is this one's former name, {ADOPT}"
            )),
            () if (kind, key) == (&own.kind, &own.key) => {
                foreign(format!("it was left by an earlier {kind} of this name; {ADOPT}"))
            }
            () if is_free => foreign(format!("it was left by {kind} {key:?}; {ADOPT}")),
            () => foreign(format!("it belongs to {kind} {key:?}")),
        }
    }
}

const ADOPT: &str = "delete it, or have the operator adopt it";

/// A namespaced owner cannot be referred to from anywhere else.
pub(super) fn can_refer(child: &ObjectKey, owner: &ObjectKey) -> bool {
    owner.namespace().is_none() || owner.namespace() == child.namespace()
}

pub(crate) fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    meta.owner_references.iter().flatten().find(|reference| reference.controller == Some(true))
}

pub(super) fn has_opted_out(meta: &ObjectMeta) -> bool {
    let value = meta.annotations.as_ref().and_then(|all| all.get(PRUNE_ANNOTATION));
    // Whoever wrote anything else there did not ask for a deletion either.
    value.is_some_and(|value| value != "true")
}

fn annotation(meta: &ObjectMeta) -> Option<Annotation> {
    serde_json::from_str(meta.annotations.as_ref()?.get(OWNER_ANNOTATION)?).ok()
}

#[cfg(test)]
mod tests;
