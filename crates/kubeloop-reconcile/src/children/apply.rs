//! Brings one child to its desired state.
//!
//! Every write is on condition of the version whose marks were checked. Otherwise it could take back a
//! child that has just been orphaned, or given to someone else.

use std::{any::Any, sync::Arc};

use kube_core::{DynamicObject, ObjectMeta};
use kubeloop_client::{Error, Objects, Patch, Written};
use kubeloop_core::{GroupVersionKind, KindOf, Object, ObjectKey};
use kubeloop_informer::Informer;
use kubeloop_workqueue::{AddOptions, Trigger};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Cause, Child, ChildId, Owner, Scope,
    marks::{self, Claim},
    memo::{self, Memo, Repairs},
    owner::ATTEMPTS,
    takeover,
};
use crate::{
    is_conflict,
    tracker::{Seen, Version},
    unwatched::Unwatched,
    watch::Watch,
};

/// No stored object has it. So an apply with it creates the object, or else is a conflict.
const NO_VERSION: &str = "1";

/// One child's apply.
struct Apply<'a, T> {
    scope: &'a Scope,
    child: &'a Child<T>,
    id: &'a ChildId,
    owner: &'a Owner,
    objects: Objects<T>,
    body: Value,
    body_hash: u64,
}

enum Step<T> {
    Done(Written<T>),
    /// The child is not what it was when it was read.
    ReadAgain,
}

impl Scope {
    /// It completes `id` with the namespace.
    pub(super) async fn apply<T: Object + Serialize>(
        &self,
        child: &Child<T>,
        id: &mut ChildId,
    ) -> Result<Written<T>, Cause> {
        if self.given.is_deleting {
            return Err(Cause::Deleting);
        }
        id.key = self.locate(&child.kind, &id.key).await.inspect_err(|cause| {
            if matches!(cause, Cause::Client(error) if error.is_not_served()) {
                self.await_kind(child.kind.gvk(), &id.key);
            }
        })?;
        self.run.notes().child(&id.kind, &id.key);
        self.enter(id)?;
        let mut body = child.body(&id.key)?;
        self.marks().put(&mut body["metadata"], id, &self.given)?;
        let owner = &*self.given;
        let (objects, body_hash) = (self.client.of(&child.kind), memo::hash(&body));
        let apply = Apply { scope: self, child, id, owner, objects, body, body_hash };

        let (run, gvk) = (&self.run, child.kind.gvk());
        let target = run.register(gvk, &id.key);
        let informer = self.informer(&child.kind, &id.key);
        let written = apply.converge(informer).await.inspect_err(|cause| {
            // No watch says when the name is free, or the namespace has been made.
            if matches!(cause, Cause::Foreign(_))
                || matches!(cause, Cause::Client(error) if error.is_missing_namespace())
            {
                run.poll();
            }
        })?;
        let version = Version::of_meta(written.meta());
        let seen = match written.changed() {
            Some(false) => Seen::Read(version),
            _ if run.shared.triggers_on_own_writes => Seen::Unclear,
            _ => Seen::Written(version),
        };
        if let Some(Err(why)) = target.map(|it| run.record(&it, Some(written.meta()), seen)) {
            match why {
                // One that is being deleted, and has lost its label.
                Unwatched::NoChild => run.poll(),
                why => run.unwatched(gvk, why),
            }
        }
        Ok(written)
    }

    fn await_kind(&self, gvk: &GroupVersionKind, key: &ObjectKey) {
        let key = ObjectKey::new(key.namespace().or(self.given.key.namespace()), key.name());
        let Some(target) = self.run.register(gvk, &key) else { return };
        match self.run.record_unserved(&target) {
            // It will have its label once it is applied.
            Ok(()) | Err(Unwatched::NoChild) => {}
            Err(why) => self.run.unwatched(gvk, why),
        }
        // It may have appeared since it was found missing, and before this key waited for it.
        if self.run.shared.is_served(target.kind) {
            self.run.poll();
        }
    }

    async fn locate<T>(&self, kind: &KindOf<T>, key: &ObjectKey) -> Result<ObjectKey, Cause> {
        if key.name().is_empty() {
            return Err(Cause::Usage("it has no name".into()));
        }
        if !self.run.shared.cache.resolve(kind.gvk()).await?.is_namespaced() {
            return Ok(ObjectKey::cluster(key.name()));
        }
        let namespace = key.namespace().or(self.given.key.namespace());
        let problem = || Cause::Usage("its owner is cluster-scoped, so give it a namespace".into());
        match namespace.ok_or_else(problem)? {
            it if kubeloop_core::is_namespace_name(it) => Ok(ObjectKey::namespaced(it, key.name())),
            _ => Err(Cause::Usage("no namespace can have that name".into())),
        }
    }

    fn enter(&self, id: &ChildId) -> Result<(), Cause> {
        let mut set = self.run.children.set.lock();
        if set.is_pruned {
            return Err(Cause::Usage("this reconcile has already pruned; prune last".into()));
        }
        match set.applied.insert(id.clone(), None) {
            Some(_) => Err(Cause::Usage("this reconcile has already applied it".into())),
            None => Ok(()),
        }
    }

    /// The informer that has the child as the server does, if there is one.
    fn informer<T: Object>(&self, kind: &KindOf<T>, key: &ObjectKey) -> Option<Informer<T>> {
        let shared = &self.run.shared;
        let mut watches = shared.child_watches().filter(|watch| watch.gvk() == kind.gvk());
        let Some(watch) = watches.find_map(|it| (it as &dyn Any).downcast_ref::<Watch<T>>()) else {
            self.run.unwatched(kind.gvk(), Unwatched::Unmanaged);
            shared.versions.note(kind.gvk());
            return None;
        };
        let is_whole = |it: &Informer<T>| {
            let all = it.watches();
            let Some(covering) = all.iter().find(|it| it.covers(key)) else { return false };
            if covering.is_transformed() {
                watch.warn_of_transform();
                return false;
            }
            // Reading through one that has not listed needs the `list` that it may be refused. And for
            // an undecodable child it has an earlier version.
            !covering.is_unlisted()
                && covering.with_status(|now| !now.undecodable().contains_key(key))
        };
        watch.informer().filter(is_whole)
    }
}

impl<T: Object + Serialize> Apply<'_, T> {
    async fn converge(&self, informer: Option<Informer<T>>) -> Result<Written<T>, Cause> {
        let (client, key) = (&self.scope.client, &self.id.key);
        let live = client.live().of(&self.child.kind);
        let mut current = match &informer {
            Some(informer) => client.get_from(informer, key).await?,
            None => live.get(key).await?,
        };
        // The last failure may have been a name that is taken, and a read is cheaper than a refusal.
        if current.is_none() && informer.is_some() && self.scope.run.cx.attempt() > 1 {
            current = live.get(key).await?;
        }
        drop(informer);
        // After the read: a place that is forbidden must not be recorded, or it could never be pruned.
        self.scope.record_place_of(self.id).await?;
        for attempt in 1..=ATTEMPTS {
            let step = match current {
                Some(current) => self.update(current).await,
                None => self.create().await.map(Step::Done),
            };
            match step {
                Ok(Step::Done(written)) => return Ok(written),
                Ok(Step::ReadAgain) => {}
                Err(Cause::Client(error)) if attempt < ATTEMPTS && has_raced(&error) => {}
                Err(cause) => return Err(cause),
            }
            current = live.get(key).await?;
        }
        Err(Cause::Raced)
    }

    async fn create(&self) -> Result<Written<T>, Cause> {
        match self.memo().filter(|memo| memo.body == self.body_hash) {
            None => self.send(None, Repairs::default()).await,
            Some(memo) if self.is_in_a_fight(&memo) => Err(Cause::Contested),
            Some(memo) => self.send(None, memo.repairs.and_one()).await,
        }
    }

    async fn update(&self, current: Arc<T>) -> Result<Step<T>, Cause> {
        let (scope, meta) = (self.scope, current.meta());
        let claim = scope.marks().claim(meta, self.id, self.owner, self.child.adopts)?;
        let is_marked = scope.marks().are_all_on(meta, self.id, self.owner);
        let skip = || Ok(Step::Done(Written::skipped(current.clone())));
        let leave = |why| {
            scope.run.notes().child_was(&self.id.kind, &self.id.key, why, None);
            skip()
        };
        if meta.deletion_timestamp.is_some() {
            return leave("not applied: it is being deleted");
        } else if is_marked && self.child.is_created_once {
            return skip();
        }
        let memo = self.memo().filter(|memo| memo.body == self.body_hash);
        let version = Version::of_meta(meta);
        let memo = memo.filter(|memo| memo.version.is_same_object(&version));
        if let Some(memo) = &memo {
            if memo.version == version && !version.number.is_empty() {
                return skip();
            } else if memo::digest(&*current) == Some(memo.digest) {
                self.remember(Memo { version, ..memo.clone() });
                return skip();
            } else if self.is_in_a_fight(memo) {
                return leave("not repaired: something keeps changing it");
            }
        }
        // The garbage collector removes the reference when it orphans a child.
        if marks::controller(meta).is_none()
            && marks::can_refer(&self.id.key, &self.owner.key)
            && scope.live_owner().await?.is_deleting
        {
            return Err(Cause::Deleting);
        }
        if self.child.is_created_once {
            return self.mark(meta).await.map(Step::Done);
        }
        if claim == Claim::New && self.take_over(meta).await? {
            return Ok(Step::ReadAgain);
        }
        let repairs = memo.as_ref().map(|memo| memo.repairs.and_one()).unwrap_or_default();
        match self.send(Some(meta), repairs).await {
            Err(Cause::Client(error)) if self.child.replaces && is_refused(&error) => {
                self.replace(meta, error).await
            }
            written => written.map(Step::Done),
        }
    }

    /// `repairs` are remembered if it changes anything.
    async fn send(&self, over: Option<&ObjectMeta>, repairs: Repairs) -> Result<Written<T>, Cause> {
        let mut body = self.body.clone();
        body["metadata"]["resourceVersion"] = json!(NO_VERSION);
        if let Some(meta) = over {
            body["metadata"]["resourceVersion"] = json!(meta.resource_version);
            body["metadata"]["uid"] = json!(meta.uid);
        }
        let written = self.objects.patch_written(&self.id.key, Patch::apply(body)).await?;
        let is_repair = written.changed() != Some(false);
        let repairs =
            if is_repair { repairs } else { self.memo().map(|it| it.repairs).unwrap_or_default() };
        if let Some(digest) = memo::digest(&**written) {
            let version = Version::of_meta(written.meta());
            self.remember(Memo { body: self.body_hash, version, digest, repairs });
        }
        Ok(written)
    }

    /// Adds the marks, and changes nothing else.
    async fn mark(&self, meta: &ObjectMeta) -> Result<Written<T>, Cause> {
        let (version, references) = (&meta.resource_version, &meta.owner_references);
        let mut metadata = json!({ "resourceVersion": version, "ownerReferences": references });
        self.scope.marks().put(&mut metadata, self.id, self.owner)?;
        let patch = Patch::merge(json!({ "metadata": metadata }));
        Ok(self.objects.patch_written(&self.id.key, patch).await?)
    }

    /// Says whether the child is now another version than `meta`.
    async fn take_over(&self, meta: &ObjectMeta) -> Result<bool, Cause> {
        let stored = self.objects.stored_metadata(&self.id.key).await?;
        let Some(stored) = stored.filter(|it| it.resource_version == meta.resource_version) else {
            return Ok(true);
        };
        let (entries, manager) =
            (stored.managed_fields.unwrap_or_default(), self.scope.client.field_manager());
        let Some(entries) = takeover::merged(&entries, manager, &self.owner.uid) else {
            return Ok(false);
        };
        let metadata =
            json!({ "resourceVersion": meta.resource_version, "managedFields": entries });
        let patch = Patch::merge(json!({ "metadata": metadata }));
        Ok(self.objects.patch_written(&self.id.key, patch).await?.changed() != Some(false))
    }

    /// No message tells an immutable field from a typing error, but a rehearsed creation does.
    async fn replace(&self, meta: &ObjectMeta, refusal: Error) -> Result<Step<T>, Cause> {
        let kind = KindOf::<DynamicObject>::dynamic(self.child.kind.gvk().clone());
        let fresh =
            serde_json::from_value(self.body.clone()).map_err(|it| Error::Encode(it.into()))?;
        match self.scope.client.dry_run().of(&kind).create(&fresh).await {
            Err(error) if error.is_already_exists() => {}
            Err(error) => return Err(error.into()),
            Ok(_) => return Ok(Step::ReadAgain),
        }
        if marks::has_opted_out(meta) {
            return Err(refusal.into());
        }
        if self.scope.confirmed_owner().await?.is_deleting {
            return Err(Cause::Deleting);
        }
        tracing::info!(child = %self.id, "replacing a child that cannot be changed");
        self.scope.delete(kind.gvk(), meta).await?;
        Ok(Step::ReadAgain)
    }

    /// Whether to leave a changed child alone for now, since it has been repaired too often.
    fn is_in_a_fight(&self, memo: &Memo) -> bool {
        let Some((pause, is_known)) = memo.repairs.pause() else { return false };
        let (shared, key) = (&self.scope.run.shared, &self.owner.key);
        let trigger = Trigger::new("a paused repair of a contested child");
        shared.hub.enqueue(key.clone(), AddOptions::new().after(pause).trigger(trigger));
        if !is_known {
            let note = format!(
                "something keeps changing {}, so it is repaired at most five times a minute; \
                 its managedFields say who",
                self.id
            );
            tracing::warn!(controller = shared.hub.controller, %key, "{note}");
            shared.warn(key, &self.owner.uid, "ChildContested", &note);
            self.remember(Memo { repairs: memo.repairs.and_one(), ..memo.clone() });
        }
        true
    }

    fn memo(&self) -> Option<Memo> {
        self.scope.run.shared.hub.memos.lock().get(&self.owner.key)?.get(self.id).cloned()
    }

    fn remember(&self, memo: Memo) {
        let (hub, run) = (&self.scope.run.shared.hub, &self.scope.run);
        if run.is_running() {
            hub.memos.lock().entry(self.owner.key.clone()).or_default().insert(self.id, memo);
        }
    }
}

/// The child has changed, gone or been replaced since it was read.
fn has_raced(error: &Error) -> bool {
    is_conflict(error)
        || error.is_already_exists()
        || (error.is_not_found() && !error.is_missing_namespace())
        || (error.is_invalid() && !is_refused(error))
}

fn is_refused(error: &Error) -> bool {
    let details = error.status().into_iter().flat_map(|status| &status.details);
    error.is_invalid() && !details.flat_map(|it| &it.causes).any(|it| it.field == "metadata.uid")
}
