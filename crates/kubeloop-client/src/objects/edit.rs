//! Writes that read, change and compare, and start again after a conflict.

use std::sync::Arc;

use http::Method;
use kubeloop_core::{Object, ObjectKey, Summary};
use kubeloop_wire::RawObject;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Objects, Written,
    write::{STATUS, encode},
    written::Outcome,
};
use crate::{
    Error,
    changes::Changes,
    ledger::{Effect, is_older},
};

/// How many times a write is tried before its conflict is returned.
const ATTEMPTS: usize = 5;
/// The built-in groups that have a dot, apart from that of CRDs, which hold free-form values. Other
/// groups under `k8s.io`, such as the Gateway API's, are custom resources.
const BUILT_IN_GROUPS: &[&str] = &[
    "admissionregistration.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

/// Whether the kinds of an API group are Kubernetes' own, rather than custom resources.
// Hidden: a rule of thumb that the readiness of children shares.
#[doc(hidden)]
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || BUILT_IN_GROUPS.contains(&group)
}

/// What an editing closure returns: `()`, or `Result<(), Error>` if it can fail. A `bool` is
/// ignored, so that it can end in `set_condition(…)`.
#[diagnostic::on_unimplemented(
    message = "an editing closure cannot return `{Self}`",
    note = "end its last statement with `;`",
    note = "to fail with an error of your own, use `try_modify`, `try_modify_status` or \
            `try_create_or_update`"
)]
pub trait Edited: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn into_result(self) -> Result<(), crate::Error>;
    }
}

impl Edited for () {}

impl sealed::Sealed for () {
    fn into_result(self) -> Result<(), Error> {
        Ok(())
    }
}

impl Edited for bool {}

impl sealed::Sealed for bool {
    fn into_result(self) -> Result<(), Error> {
        Ok(())
    }
}

impl Edited for Result<(), Error> {}

impl sealed::Sealed for Result<(), Error> {
    fn into_result(self) -> Self {
        self
    }
}

impl<T: Object + Serialize + Clone> Objects<T> {
    /// Writes what `edit` changes in `object`, its status apart, and nothing if it changes nothing.
    ///
    /// The changed fields are sent, with lists whole, on condition that the object is still the
    /// same. If it is not, `edit` runs again on the server's current version, up to five times in
    /// all. An object that has been deleted, or replaced by another of its name, is
    /// [not found](Error::is_not_found).
    ///
    /// Fields that `T` lacks are left alone. In a custom resource, a default that `T` shows and the
    /// server does not hold is stored along with any change to the same top-level field, such as
    /// `spec`. To find those, or to set a null, it needs the stored object, and reads it unless the
    /// cache has it packed.
    pub async fn modify<R: Edited>(
        &self,
        object: &Arc<T>,
        mut edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.try_modify(object, |object| edit(object).into_result()).await
    }

    /// Like [`modify`](Self::modify), for an edit that can fail with an error of your own. Nothing
    /// is then written.
    pub async fn try_modify<E: From<Error>>(
        &self,
        object: &Arc<T>,
        mut edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        self.converge(object, None, |current| changes(current, None, &mut edit)).await
    }

    /// Like [`modify`](Self::modify), for the status subresource. Other changes are ignored.
    ///
    /// As `edit` may be given a newer object than the one that you acted on, take an
    /// `observedGeneration` from `object`, not from the closure's argument.
    pub async fn modify_status<R: Edited>(
        &self,
        object: &Arc<T>,
        mut edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.try_modify_status(object, |object| edit(object).into_result()).await
    }

    /// Like [`modify_status`](Self::modify_status), for an edit that can fail with an error of your own.
    pub async fn try_modify_status<E: From<Error>>(
        &self,
        object: &Arc<T>,
        mut edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        self.converge(object, STATUS, |current| changes(current, STATUS, &mut edit)).await
    }

    /// [Modifies](Self::modify) the object that `initial` names. If there is none, creates `initial`
    /// with `edit` done to it. Losing a race to another creator or deleter leads to another try.
    ///
    /// Set single fields in `edit`. Replacing a whole struct drops the defaults that the server
    /// put in it, which counts as a change every time.
    pub async fn create_or_update<R: Edited>(
        &self,
        initial: T,
        mut edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.try_create_or_update(initial, |object| edit(object).into_result()).await
    }

    /// Like [`create_or_update`](Self::create_or_update), for an edit that can fail with an error of
    /// your own.
    pub async fn try_create_or_update<E: From<Error>>(
        &self,
        initial: T,
        mut edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        let key = ObjectKey::of(&initial);
        let mut current = self.get(&key).await?;
        let mut attempt = 1;
        loop {
            // The outer error is the edit's.
            let outcome = match &current {
                Some(current) => {
                    self.converge_apart(current, None, |it| changes(it, None, &mut edit)).await?
                }
                None => {
                    let new = edited(&initial, &mut edit)?;
                    let created = self.put(Method::POST, &new, None).await;
                    created.map(|(it, answer)| Written {
                        object: Arc::new(it),
                        outcome: answer.outcome,
                    })
                }
            };
            let raced = |error: &Error| match current {
                Some(_) => matches!(error, Error::Gone { .. }),
                None => error.is_already_exists(),
            };
            if attempt == ATTEMPTS || !outcome.as_ref().is_err_and(raced) {
                return Ok(outcome?);
            }
            attempt += 1;
            current = self.client.live().of(&self.kind).get(&key).await?;
        }
    }
}

impl<T: Object> Objects<T> {
    /// Writes the changes that `plan` has for the current version of `object`, if it has any.
    pub(super) async fn converge<E: From<Error>>(
        &self,
        object: &Arc<T>,
        subresource: Option<&str>,
        plan: impl FnMut(&T) -> Result<Option<Changes>, E>,
    ) -> Result<Written<T>, E> {
        Ok(self.converge_apart(object, subresource, plan).await??)
    }

    /// The same, with the plan's error outside and the client's inside.
    async fn converge_apart<E>(
        &self,
        object: &Arc<T>,
        subresource: Option<&str>,
        mut plan: impl FnMut(&T) -> Result<Option<Changes>, E>,
    ) -> Result<Result<Written<T>, Error>, E> {
        let given = Summary::of(&**object);
        // Compared with an old version, a change back to that version would look like no change.
        let mut base = if self.is_outdated(&given) {
            self.reread(&given).await
        } else {
            Ok(Base { object: object.clone(), raw: None })
        };
        let mut attempt = 0;
        loop {
            attempt += 1;
            let current = match base {
                Ok(current) => current,
                Err(error) => return Ok(Err(error)),
            };
            let Some(changes) = plan(&current.object)? else { return Ok(Ok(current.skipped())) };
            base = match self.write(&given, current, subresource, changes).await {
                Ok(Attempt::Done(written)) => return Ok(Ok(written)),
                Ok(Attempt::Outdated(newer)) => Ok(newer),
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {
                    self.reread(&given).await
                }
                // Only a read shows that it is this object that is gone.
                Err(error) if error.is_not_found() => self.reread(&given).await.and(Err(error)),
                Err(error) => Err(error),
            };
        }
    }

    async fn write(
        &self,
        given: &Summary,
        base: Base<T>,
        subresource: Option<&str>,
        mut changes: Changes,
    ) -> Result<Attempt<T>, Error> {
        let version = base.object.meta().resource_version.as_deref();
        let (summary, sent_nulls) = (Summary::of(&*base.object), &self.shared().sent_nulls);
        // In a built-in kind, unset has a meaning of its own, and a null becomes a zero.
        let is_built_in = is_built_in(&self.kind.gvk().group);
        if is_built_in && changes.has_null() {
            changes.remove_nulls();
        }
        let nulls = Vec::from_iter(changes.nulls(subresource));
        if nulls.iter().filter(|&&null| sent_nulls.contains(&summary, null)).count()
            == changes.len()
        {
            return Ok(Attempt::Done(base.skipped()));
        }
        let mut stored = None;
        if changes.has_null() || (!is_built_in && changes.has_neighbours()) {
            stored = match &base.raw {
                Some(raw) => Some(self.decode_as(raw)?),
                None => self.informers().iter().find_map(|it| it.served_json(&summary)),
            };
            if stored.is_none() && (changes.has_null() || changes.may_hide_defaults()) {
                let newer = self.reread(given).await?;
                match &newer.raw {
                    Some(raw) if newer.object.meta().resource_version.as_deref() == version => {
                        stored = Some(self.decode_as(raw)?);
                    }
                    _ => return Ok(Attempt::Outdated(newer)),
                }
            }
        }
        let patch = match &stored {
            Some(stored) => {
                changes.add_defaults(stored);
                changes.into_patch_for(stored)
            }
            None => Some(changes.into_patch(version)),
        };
        let Some(patch) = patch else { return Ok(Attempt::Done(base.skipped())) };
        let written = self.send_patch(given.key(), subresource, patch).await?;
        for null in nulls.into_iter().filter(|_| !self.client.options.dry_run) {
            sent_nulls.insert(&Summary::of(&**written), null);
        }
        Ok(Attempt::Done(written))
    }

    fn is_outdated(&self, object: &Summary) -> bool {
        let (key, version) = (object.key(), object.resource_version());
        let (own, of_any_object) = self.shared().ledger.expectation(self.kind.gvk(), key);
        let mut cached = self.informers().into_iter().filter_map(|informer| informer.summary(key));
        version.is_empty()
            || own.is_some_and(|expected| expected.outcome_unknown() || expected.outdates(object))
            || of_any_object.is_some_and(|expected| expected.outcome_unknown())
            || cached.any(|cached| is_older(version, cached.resource_version()))
    }

    /// The caller's answer rests on what this finds, even if nothing is then written. So it is
    /// recorded like a write, and later reads agree with it.
    pub(super) async fn reread(&self, object: &Summary) -> Result<Base<T>, Error> {
        let same =
            |found: &RawObject| object.uid().is_empty() || found.summary().uid() == object.uid();
        let gone = || Error::Gone { kind: self.kind.to_string(), key: object.key().clone() };
        let (gvk, key) = (self.kind.gvk(), object.key());
        let write = self.shared().ledger.begin(gvk, Some(key), self.informers());
        let found = self.get_raw(key).await.map(|found| found.filter(same));
        write.end(match &found {
            Ok(Some(found)) => Effect::Stored(found.summary().clone()),
            Ok(None) => Effect::Deleted(vec![object.uid().to_owned()]),
            Err(_) => Effect::None,
        });
        let raw = found?.ok_or_else(gone)?;
        Ok(Base { object: Arc::new(self.decode(&raw)?), raw: Some(raw) })
    }
}

/// The version of an object that an edit starts from.
pub(super) struct Base<T> {
    object: Arc<T>,
    /// Present if it was just read from the server.
    raw: Option<RawObject>,
}

impl<T> Base<T> {
    fn skipped(self) -> Written<T> {
        Written { object: self.object, outcome: Outcome::Skipped }
    }
}

enum Attempt<T> {
    Done(Written<T>),
    /// Nothing was sent, since the server turned out to have this newer version.
    Outdated(Base<T>),
}

fn edited<T: Object + Clone, E: From<Error>>(
    object: &T,
    edit: &mut impl FnMut(&mut T) -> Result<(), E>,
) -> Result<T, E> {
    let mut new = object.clone();
    edit(&mut new)?;
    let (from, to) = (ObjectKey::of(object), ObjectKey::of(&new));
    if from != to {
        return Err(Error::Usage(format!("an edit must not rename {from:?} to {to:?}")).into());
    }
    Ok(new)
}

fn changes<T: Object + Serialize + Clone, E: From<Error>>(
    object: &T,
    only: Option<&str>,
    edit: &mut impl FnMut(&mut T) -> Result<(), E>,
) -> Result<Option<Changes>, E> {
    let new = edited(object, edit)?;
    if have_the_same_text(object, &new) {
        return Ok(None);
    }
    Ok(Changes::between::<T>(comparable(object)?, comparable(&new)?, only))
}

/// Most edits change nothing, and text takes far less to build than a `Value`.
fn have_the_same_text<T: Serialize>(old: &T, new: &T) -> bool {
    let text = |object| {
        let mut text = Vec::with_capacity(2048);
        serde_json::to_writer(&mut text, object).ok().map(|()| text)
    };
    text(old).is_some_and(|old| text(new) == Some(old))
}

/// The server stores no empty metadata, which `labels_mut()` and the like leave behind.
fn comparable(object: &impl Serialize) -> Result<Value, Error> {
    let mut value = encode(object)?;
    let Some(Value::Object(metadata)) = value.get_mut("metadata") else {
        return Err(Error::Usage("the object's JSON form has no metadata".into()));
    };
    for (field, empty) in [
        ("labels", json!({})),
        ("annotations", json!({})),
        ("finalizers", json!([])),
        ("ownerReferences", json!([])),
    ] {
        metadata.entry(field).or_insert(empty);
    }
    Ok(value)
}
