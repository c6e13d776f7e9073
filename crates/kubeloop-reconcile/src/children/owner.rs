//! What children need of their owner, and keeping its record up to date.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use kube_core::ObjectMeta;
use kubeloop_client::{Objects, Patch};
use kubeloop_core::{KindOf, ObjectKey};
use kubeloop_source::Metadata;
use serde_json::json;

use super::{
    Cause, ChildId, Marks, Scope,
    record::{Place, Record},
};
use crate::{group_kind::GroupKind, is_conflict, tracker::Version};

/// How many times a write is tried before its conflict is returned.
pub(super) const ATTEMPTS: usize = 5;

pub(super) struct Owner {
    pub(super) key: ObjectKey,
    pub(super) uid: String,
    pub(super) generation: Option<i64>,
    pub(super) is_deleting: bool,
    pub(super) finalizers: Vec<String>,
    version: Version,
    record: Result<Record, (String, String)>,
}

impl Owner {
    pub(super) fn of(meta: &ObjectMeta, marks: &Marks) -> Self {
        let text = meta.annotations.as_ref().and_then(|all| all.get(marks.finalizer()));
        let record = text.map_or(Ok(Record::default()), |text| Record::parse(text));
        Self {
            key: ObjectKey::new(
                meta.namespace.as_deref(),
                meta.name.as_deref().unwrap_or_default(),
            ),
            uid: meta.uid.clone().unwrap_or_default(),
            generation: meta.generation,
            is_deleting: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.clone().unwrap_or_default(),
            version: Version::of_meta(meta),
            record: record.map_err(|problem| (marks.finalizer().into(), problem)),
        }
    }

    pub(super) fn record(&self) -> Result<&Record, Cause> {
        self.record.as_ref().map_err(|(annotation, problem)| Cause::DamagedRecord {
            annotation: annotation.clone(),
            problem: problem.clone(),
        })
    }

    pub(super) fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|it| it == name)
    }
}

impl Scope {
    fn primaries(&self) -> Objects<Metadata> {
        self.client.live().of(&KindOf::dynamic(self.run.shared.primary.clone()))
    }

    pub(super) async fn live_owner(&self) -> Result<Arc<Owner>, Cause> {
        let found = self.primaries().get(&self.given.key).await?;
        let found = found.map(|it| Arc::new(Owner::of(&it.metadata, self.marks())));
        found.filter(|owner| owner.uid == self.given.uid).ok_or(Cause::Over)
    }

    /// The newest version that this reconcile knows.
    pub(super) async fn owner(&self) -> Result<Arc<Owner>, Cause> {
        self.newest(&mut *self.run.children.owner.lock().await).await
    }

    async fn newest(&self, known: &mut Option<Arc<Owner>>) -> Result<Arc<Owner>, Cause> {
        let is_transformed = self.run.primary.get().is_some_and(|it| it.is_transformed);
        let newest = match known.clone() {
            None if is_transformed => self.live_owner().await?,
            Some(known) if is_transformed || known.version.includes(&self.given.version) => known,
            _ => self.given.clone(),
        };
        Ok(known.insert(newest).clone())
    }

    /// The owner as the server has it, unless that no longer is what this reconcile went by.
    pub(super) async fn confirmed_owner(&self) -> Result<Arc<Owner>, Cause> {
        let confirm = || async {
            let (live, given) = (self.live_owner().await?, &self.given);
            let is_same = match live.generation {
                Some(_) => {
                    (live.generation, live.is_deleting) == (given.generation, given.is_deleting)
                }
                None => live.version == given.version || self.run.has_seen_primary(&live.version),
            };
            if is_same { Ok(live) } else { Err(Cause::Stale) }
        };
        self.run.children.confirmed.get_or_try_init(confirm).await.cloned()
    }

    /// Makes sure that `child` can be found again, and is cleaned up, before it is written.
    pub(super) async fn record_place_of(&self, child: &ChildId) -> Result<(), Cause> {
        let place = Place::of(&child.key, &self.given.key);
        let is_first = AtomicBool::new(false);
        self.edit_record(|owner, record| {
            if owner.is_deleting {
                return Err(Cause::Deleting);
            }
            is_first.store(record.is_empty(), Relaxed);
            if record.is_empty() {
                // All at once, to save a write for each. Pruning takes out those that stay unused.
                self.declared_at_home().for_each(|kind| record.insert(&kind, Place::Home));
            }
            record.insert(&child.kind, place.clone());
            Ok(())
        })
        .await?;
        self.run.children.set.lock().has_begun_record |= is_first.into_inner();
        Ok(())
    }

    /// The managed kinds that have the scope of the owner's own.
    pub(super) fn declared_at_home(&self) -> impl Iterator<Item = GroupKind> {
        let is_namespaced = self.given.key.namespace().is_some();
        let resources = self.run.shared.child_watches().filter_map(|watch| watch.resource());
        let at_home = resources.filter(move |it| it.is_namespaced() == is_namespaced);
        at_home.map(|resource| GroupKind::of(resource.gvk()))
    }

    /// The owner has the finalizer for just as long as its record has a place that needs it.
    pub(super) async fn edit_record(
        &self,
        edit: impl Fn(&Owner, &mut Record) -> Result<(), Cause>,
    ) -> Result<Arc<Owner>, Cause> {
        let mut known = self.run.children.owner.lock().await;
        let (mut owner, name, mut attempt) =
            (self.newest(&mut known).await?, self.marks().finalizer(), 1);
        loop {
            let mut record = owner.record()?.clone();
            edit(&owner, &mut record)?;
            let needs_finalizer = record.remote(&owner.key).next().is_some();
            let mut metadata = json!({});
            if needs_finalizer != owner.has_finalizer(name)
                && !(needs_finalizer && owner.is_deleting)
            {
                let others = owner.finalizers.iter().map(String::as_str).filter(|it| *it != name);
                metadata["finalizers"] = others.chain(needs_finalizer.then_some(name)).collect();
            } else if record == *owner.record()? {
                return Ok(owner);
            }
            metadata["annotations"] = json!({ name: record.text() });
            metadata["resourceVersion"] = json!(owner.version.number.to_string());
            let patch = Patch::merge(json!({ "metadata": metadata }));
            match self.primaries().patch(&owner.key, patch).await {
                Ok(stored) => {
                    return Ok(known
                        .insert(Arc::new(Owner::of(&stored.metadata, self.marks())))
                        .clone());
                }
                Err(error)
                    if attempt < ATTEMPTS && (is_conflict(&error) || error.is_not_found()) =>
                {
                    owner = known.insert(self.live_owner().await?).clone();
                }
                Err(error) => return Err(error.into()),
            }
            attempt += 1;
        }
    }
}
