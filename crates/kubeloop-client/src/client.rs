use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::autoscaling::v1::Scale;
use kubeloop_cache::{Cache, Selection};
use kubeloop_core::{KindOf, Object, ObjectKey, TypedObject};
use kubeloop_informer::Informer;
use kubeloop_wire::Discovery;
use serde::Serialize;

use crate::{
    Builder, DeleteParams, Deleted, Edited, Error, Lifecycle, Objects, Observer, Patch, Recorder,
    Subresource, ValidationDirective, Written,
    batches::Batches,
    builder::field_manager,
    fallback::Fallbacks,
    ledger::Ledger,
    objects::{HiddenChildren, Selectable, Stalls},
    sent_nulls::SentNulls,
    transport::Transport,
};

/// Reads and writes objects of any kind. Cheap to clone.
///
/// Clones, and the variants that methods such as [`live`](Self::live) return, all count as one
/// client: each sees the writes of the others. The methods for objects take the kind from the Rust
/// type; [`of`](Self::of) gives the same ones for a kind chosen at run time, and documents them.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) cache: Option<Arc<dyn Cache>>,
    pub(crate) options: Options,
}

pub(crate) struct Shared {
    pub(crate) transport: Transport,
    pub(crate) discovery: Discovery,
    pub(crate) ledger: Ledger,
    pub(crate) batches: Batches,
    pub(crate) fallbacks: Fallbacks,
    pub(crate) stalls: Stalls,
    pub(crate) recorder: Recorder,
    pub(crate) hidden_children: HiddenChildren,
    pub(crate) selectable: Selectable,
    pub(crate) sent_nulls: SentNulls,
    /// Empty for all of them.
    pub(crate) namespaces: BTreeSet<String>,
    pub(crate) read_your_writes: bool,
    pub(crate) cache_wait: Duration,
    pub(crate) validation: Option<ValidationDirective>,
}

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub(crate) field_manager: Arc<str>,
    pub(crate) live: bool,
    pub(crate) dry_run: bool,
    pub(crate) force: bool,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) tracks_reads: bool,
}

impl Client {
    /// Configures a client. `name` is the field manager of its writes and the source of its Events.
    pub fn builder(name: &str, kube: kube_client::Client) -> Builder {
        Builder::new(name, kube)
    }

    /// This client, reading from another cache, such as a routed one.
    ///
    /// It shares this client's record of writes, so the cache must be of the same cluster.
    #[must_use]
    pub fn with_cache(&self, cache: impl Cache) -> Self {
        Self { cache: Some(Arc::new(cache)), ..self.clone() }
    }

    /// This client, always reading from the server.
    #[must_use]
    pub fn live(&self) -> Self {
        self.with(|options| options.live = true)
    }

    /// This client, with writes that the server checks and answers but does not store, and a
    /// recorder that discards its Events.
    #[must_use]
    pub fn dry_run(&self) -> Self {
        self.with(|options| options.dry_run = true)
    }

    /// This client, with applies that fail as conflicts rather than take fields from other managers.
    #[must_use]
    pub fn without_force(&self) -> Self {
        self.with(|options| options.force = false)
    }

    /// This client, writing as another field manager.
    ///
    /// # Errors
    /// Unless the name is 1 to 128 bytes of printable text.
    pub fn with_field_manager(&self, name: &str) -> Result<Self, Error> {
        let name = field_manager(name)?;
        Ok(self.with(|options| options.field_manager = name))
    }

    pub(crate) fn with(&self, change: impl FnOnce(&mut Options)) -> Self {
        let mut client = self.clone();
        change(&mut client.options);
        client
    }

    /// The client underneath, for `exec`, streams and other requests that this one does not make.
    /// Cached reads do not wait for writes made through it.
    pub fn kube(&self) -> &kube_client::Client {
        self.shared.transport.kube()
    }

    /// Records Events in this client's name.
    pub fn recorder(&self) -> Recorder {
        if self.options.dry_run { Recorder::discarding() } else { self.shared.recorder.clone() }
    }

    /// The objects of a kind chosen at run time.
    pub fn of<T: Object>(&self, kind: &KindOf<T>) -> Objects<T> {
        Objects::new(self.clone(), kind.clone())
    }

    /// One object as `informer` would hold it once it has caught up with this client's writes.
    /// This is how a controller reads the object that it reconciles.
    ///
    /// Unlike [`get`](Self::get) it keeps to the informer's view: an object outside its selectors or
    /// filter is `None`, as is one that went with its kind, and its transform applies. That holds too
    /// when the informer lags and the server is asked, which needs only the `list` permission that
    /// the informer has. An undecodable object has its last good value, unless the server is asked.
    ///
    /// # Errors
    /// If the informer does not cover the namespace, or the server had to be asked and failed.
    pub async fn get_from<T: Object>(
        &self,
        informer: &Informer<T>,
        key: &ObjectKey,
    ) -> Result<Option<Arc<T>>, Error> {
        let (gvk, observer) = (informer.gvk(), self.read_observer());
        observer.inspect(|it| it.will_get(gvk, key));
        let found = self.of(&KindOf::dynamic(gvk.clone())).get_from(informer, key).await?;
        observer.inspect(|it| it.got(gvk, key, found.as_deref().map(T::meta)));
        Ok(found)
    }

    /// One object, or `None`; see [`Objects::get`].
    pub async fn get<T: TypedObject>(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        self.of(&KindOf::<T>::new()).get(key).await
    }

    /// The selected objects; see [`Objects::list`].
    pub async fn list<T: TypedObject>(
        &self,
        selection: &Selection<T>,
    ) -> Result<Vec<Arc<T>>, Error> {
        self.of(&KindOf::<T>::new()).list(selection).await
    }

    /// Creates an object; see [`Objects::create`].
    pub async fn create<T: TypedObject + Serialize>(&self, object: &T) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).create(object).await
    }

    /// Replaces an object; see [`Objects::update`].
    pub async fn update<T: TypedObject + Serialize>(&self, object: &T) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).update(object).await
    }

    /// Replaces an object's status; see [`Objects::update_status`].
    pub async fn update_status<T: TypedObject + Serialize>(&self, object: &T) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).update_status(object).await
    }

    /// Patches an object; see [`Objects::patch`].
    pub async fn patch<T: TypedObject>(&self, key: &ObjectKey, patch: Patch) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).patch(key, patch).await
    }

    /// Patches an object's status; see [`Objects::patch_status`].
    pub async fn patch_status<T: TypedObject>(
        &self,
        key: &ObjectKey,
        patch: Patch,
    ) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).patch_status(key, patch).await
    }

    /// Applies an object on the server; see [`Objects::apply`].
    pub async fn apply<T: TypedObject + Serialize>(&self, object: &T) -> Result<Written<T>, Error> {
        self.of(&KindOf::<T>::new()).apply(object).await
    }

    /// Applies an object's status on the server; see [`Objects::apply_status`].
    pub async fn apply_status<T: TypedObject + Serialize>(&self, object: &T) -> Result<T, Error> {
        self.of(&KindOf::<T>::new()).apply_status(object).await
    }

    /// Deletes an object, if it exists; see [`Objects::delete`].
    pub async fn delete<T: TypedObject>(&self, key: &ObjectKey) -> Result<Deleted, Error> {
        self.of(&KindOf::<T>::new()).delete(key).await
    }

    /// Deletes an object, with preconditions or other options; see [`Objects::delete_with`].
    pub async fn delete_with<T: TypedObject>(
        &self,
        key: &ObjectKey,
        params: &DeleteParams,
    ) -> Result<Deleted, Error> {
        self.of(&KindOf::<T>::new()).delete_with(key, params).await
    }

    /// Deletes the selected objects; see [`Objects::delete_collection`].
    pub async fn delete_collection<T: TypedObject>(
        &self,
        selection: &Selection<T>,
    ) -> Result<Vec<ObjectKey>, Error> {
        self.of(&KindOf::<T>::new()).delete_collection(selection).await
    }

    /// Deletes the selected objects, with options; see [`Objects::delete_collection_with`].
    pub async fn delete_collection_with<T: TypedObject>(
        &self,
        selection: &Selection<T>,
        params: &DeleteParams,
    ) -> Result<Vec<ObjectKey>, Error> {
        self.of(&KindOf::<T>::new()).delete_collection_with(selection, params).await
    }

    /// Any subresource of a kind; see [`Subresource`].
    pub fn subresource<T: TypedObject>(&self, name: &str) -> Subresource<T> {
        self.of(&KindOf::<T>::new()).subresource(name)
    }

    /// An object's wanted and actual number of replicas; see [`Objects::get_scale`].
    pub async fn get_scale<T: TypedObject>(&self, key: &ObjectKey) -> Result<Option<Scale>, Error> {
        self.of(&KindOf::<T>::new()).get_scale(key).await
    }

    /// Sets an object's number of replicas; see [`Objects::scale`].
    pub async fn scale<T: TypedObject>(
        &self,
        key: &ObjectKey,
        replicas: i32,
    ) -> Result<Written<Scale>, Error> {
        self.of(&KindOf::<T>::new()).scale(key, replicas).await
    }

    /// Writes what `edit` changes, if anything; see [`Objects::modify`].
    pub async fn modify<T: TypedObject + Serialize + Clone, R: Edited>(
        &self,
        object: &Arc<T>,
        edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.of(&KindOf::<T>::new()).modify(object, edit).await
    }

    /// Writes what `edit` changes in the status, if anything; see [`Objects::modify_status`].
    pub async fn modify_status<T: TypedObject + Serialize + Clone, R: Edited>(
        &self,
        object: &Arc<T>,
        edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.of(&KindOf::<T>::new()).modify_status(object, edit).await
    }

    /// Makes an object exist with `edit` done to it; see [`Objects::create_or_update`].
    pub async fn create_or_update<T: TypedObject + Serialize + Clone, R: Edited>(
        &self,
        initial: T,
        edit: impl FnMut(&mut T) -> R,
    ) -> Result<Written<T>, Error> {
        self.of(&KindOf::<T>::new()).create_or_update(initial, edit).await
    }

    /// `modify` with an error of your own; see [`Objects::try_modify`].
    pub async fn try_modify<T: TypedObject + Serialize + Clone, E: From<Error>>(
        &self,
        object: &Arc<T>,
        edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        self.of(&KindOf::<T>::new()).try_modify(object, edit).await
    }

    /// `modify_status` with an error of your own; see [`Objects::try_modify_status`].
    pub async fn try_modify_status<T: TypedObject + Serialize + Clone, E: From<Error>>(
        &self,
        object: &Arc<T>,
        edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        self.of(&KindOf::<T>::new()).try_modify_status(object, edit).await
    }

    /// `create_or_update` with an error of your own; see [`Objects::try_create_or_update`].
    pub async fn try_create_or_update<T: TypedObject + Serialize + Clone, E: From<Error>>(
        &self,
        initial: T,
        edit: impl FnMut(&mut T) -> Result<(), E>,
    ) -> Result<Written<T>, E> {
        self.of(&KindOf::<T>::new()).try_create_or_update(initial, edit).await
    }

    /// Keeps a finalizer on an object until you have cleaned up after it; see [`Objects::finalizer`].
    pub async fn finalizer<T: TypedObject>(
        &self,
        object: &Arc<T>,
        name: &str,
    ) -> Result<Lifecycle<T>, Error> {
        self.of(&KindOf::<T>::new()).finalizer(object, name).await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("options", &self.options).finish_non_exhaustive()
    }
}
