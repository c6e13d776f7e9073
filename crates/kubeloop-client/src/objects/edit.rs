//! Writes that read, change and compare, and start again after a conflict.

use std::{fmt, ops::Deref, sync::Arc};

use kubeloop_core::{Object, ObjectKey, Summary};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Objects,
    write::{STATUS, encode},
};
use crate::{
    Error, Patch,
    ledger::{Effect, Span, is_older},
    patch::difference,
};

/// How many times a write is tried before its conflict is returned.
const ATTEMPTS: usize = 5;

/// An object after a write, and what the write came to. It dereferences to the object.
pub struct Written<T> {
    object: Arc<T>,
    outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Created,
    Sent,
    Skipped,
}

/// What an editing closure returns: `()`, or `Result<(), Error>` if it can fail.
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

impl Edited for Result<(), Error> {}

impl sealed::Sealed for Result<(), Error> {
    fn into_result(self) -> Self {
        self
    }
}

impl<T: Object + Serialize + Clone> Objects<T> {
    /// Writes what `edit` changes in `object`, its status apart, and nothing if it changes nothing.
    ///
    /// Only the changed fields are sent, with lists whole, on condition that the object is still
    /// the same. If it is not, `edit` runs again on the server's current version, up to five times
    /// in all. An object that has been deleted, or replaced by another of its name, is
    /// [not found](Error::is_not_found).
    pub async fn modify<R: Edited>(
        &self,
        object: &Arc<T>,
        mut edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.converge(object, None, |current| changes(current, &mut edit)).await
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
        let plan = |current: &T| {
            let status = changes(current, &mut edit)?.and_then(|it| it.get("status").cloned());
            Ok(status.map(|status| json!({ "status": status })))
        };
        self.converge(object, STATUS, plan).await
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
        let key = ObjectKey::of(&initial);
        let mut current = self.get(&key).await?;
        let mut attempt = 1;
        loop {
            let outcome = match &current {
                Some(current) => self.modify(current, &mut edit).await,
                None => {
                    let created = self.create(&edited(&initial, &mut edit)?).await;
                    created.map(|object| Written::created(Arc::new(object)))
                }
            };
            let raced = |error: &Error| match current {
                Some(_) => error.is_not_found(),
                None => error.is_already_exists(),
            };
            if attempt == ATTEMPTS || !outcome.as_ref().is_err_and(raced) {
                return outcome;
            }
            attempt += 1;
            current = self.live().get(&key).await?;
        }
    }
}

impl<T: Object> Objects<T> {
    /// Sends the merge patch that `plan` makes for the current version of `object`, if it makes one.
    pub(super) async fn converge(
        &self,
        object: &Arc<T>,
        subresource: Option<&str>,
        mut plan: impl FnMut(&T) -> Result<Option<Value>, Error>,
    ) -> Result<Written<T>, Error> {
        let given = Summary::of(&**object);
        // Compared with an old version, a change back to that version would look like no change.
        let mut current =
            if self.is_outdated(&given) { self.reread(&given).await? } else { object.clone() };
        let mut attempt = 1;
        loop {
            let Some(mut patch) = plan(&current)? else {
                return Ok(Written { object: current, outcome: Outcome::Skipped });
            };
            patch["metadata"]["resourceVersion"] = json!(current.meta().resource_version);
            match self.send_patch(given.key(), subresource, Patch::merge(patch)).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
                // A missing subresource is a 404 too, so only a read shows that the object is gone.
                Err(error) if error.is_not_found() => {
                    return Err(self.reread(&given).await.err().unwrap_or(error));
                }
                response => return Ok(Written::sent(Arc::new(self.object_in(&response?)?))),
            }
            current = self.reread(&given).await?;
        }
    }

    fn is_outdated(&self, object: &Summary) -> bool {
        let (key, version) = (object.key(), object.resource_version());
        let (newer_writes, _) =
            self.shared().ledger.notes(self.kind.gvk(), Span::Key(key), |_, it| {
                it.is_in_doubt() || it.outdates(object)
            });
        let mut cached = self.informers().into_iter().filter_map(|informer| informer.summary(key));
        version.is_empty()
            || !newer_writes.is_empty()
            || cached.any(|cached| is_older(version, cached.resource_version()))
    }

    /// The caller's answer rests on what this finds, even if nothing is then written. So it is noted
    /// like a write, and later reads agree with it.
    async fn reread(&self, object: &Summary) -> Result<Arc<T>, Error> {
        let same = |found: &Arc<T>| {
            object.uid().is_empty() || found.meta().uid.as_deref() == Some(object.uid())
        };
        let gone = || Error::Gone { kind: self.kind.to_string(), key: object.key().clone() };
        let flight = self.shared().ledger.begin(self.kind.gvk(), object.key(), self.informers());
        let found = self.live().get(object.key()).await.map(|found| found.filter(same));
        flight.end(match &found {
            Ok(Some(found)) => Effect::Stored(Summary::of(&**found)),
            Ok(None) => Effect::Deleted(vec![object.uid().to_owned()]),
            Err(_) => Effect::None,
        });
        found?.ok_or_else(gone)
    }

    fn live(&self) -> Self {
        self.client.live().of(&self.kind)
    }
}

fn edited<T: Object + Clone, R: Edited>(
    object: &T,
    edit: &mut impl FnMut(&mut T) -> R,
) -> Result<T, Error> {
    let mut new = object.clone();
    edit(&mut new).into_result()?;
    let (from, to) = (ObjectKey::of(object), ObjectKey::of(&new));
    if from != to {
        return Err(Error::Usage(format!("an edit must not rename {from:?} to {to:?}")));
    }
    Ok(new)
}

fn changes<T: Object + Serialize + Clone, R: Edited>(
    object: &T,
    edit: &mut impl FnMut(&mut T) -> R,
) -> Result<Option<Value>, Error> {
    Ok(difference(&comparable(object)?, &comparable(&edited(object, edit)?)?))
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

impl<T> Clone for Written<T> {
    fn clone(&self) -> Self {
        Self { object: self.object.clone(), outcome: self.outcome }
    }
}

impl<T> Written<T> {
    pub(super) fn created(object: Arc<T>) -> Self {
        Self { object, outcome: Outcome::Created }
    }

    pub(super) fn sent(object: Arc<T>) -> Self {
        Self { object, outcome: Outcome::Sent }
    }

    /// Whether the write created the object.
    pub fn was_created(&self) -> bool {
        self.outcome == Outcome::Created
    }

    /// Whether nothing needed to change, so that no write was sent.
    pub fn was_skipped(&self) -> bool {
        self.outcome == Outcome::Skipped
    }

    /// The object.
    pub fn into_object(self) -> Arc<T> {
        self.object
    }
}

impl<T> Deref for Written<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

impl<T> fmt::Debug for Written<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Written").field(&self.outcome).finish()
    }
}
