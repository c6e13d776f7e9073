use std::{fmt, sync::Arc};

use kube_core::{FinalizerExt, ResourceExt};
use kubeloop_core::Object;

use super::Objects;
use crate::{Error, changes::Changes};

/// Where an object stands with one finalizer, from [`Objects::finalizer`].
///
/// These three cases are all there will ever be, so no match needs a wildcard.
#[must_use = "only a live object is to be reconciled, and a deleting one needs its clean-up"]
pub enum Lifecycle<T> {
    /// The finalizer is stored, so it is safe to create what needs cleaning up. Go on with this
    /// version of the object.
    Live(Arc<T>),
    /// The object is being deleted, and waits for this finalizer.
    Deleting(Cleanup<T>),
    /// The object is gone, or is being deleted and waits only for others.
    Released,
}

/// The duty to clean up after an object. If it is dropped unfinished the finalizer stays, and a
/// later reconcile gets the duty again.
#[must_use = "the object stays until `finish` is called"]
pub struct Cleanup<T> {
    objects: Objects<T>,
    object: Arc<T>,
    name: String,
}

impl<T: Object> Objects<T> {
    /// Adds the finalizer `name` to a live object that lacks it, and says what to do next.
    ///
    /// The finalizers of others are never lost or brought back, nor is a new object of the same name
    /// touched: each write is conditional, and is worked out afresh after a conflict.
    ///
    /// ```no_run
    /// # use std::sync::Arc;
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kubeloop_client::{Client, Error, Lifecycle};
    /// # async fn unpublish(_: &ConfigMap) -> Result<(), Error> { Ok(()) }
    /// # async fn reconcile(config: Arc<ConfigMap>, client: Client) -> Result<(), Error> {
    /// let config = match client.finalizer(&config, "example.com/cleanup").await? {
    ///     Lifecycle::Live(config) => config,
    ///     Lifecycle::Deleting(cleanup) => {
    ///         unpublish(&config).await?; // Whatever the garbage collector cannot do.
    ///         return cleanup.finish().await;
    ///     }
    ///     Lifecycle::Released => return Ok(()),
    /// };
    /// # Ok(()) }
    /// ```
    pub async fn finalizer(&self, object: &Arc<T>, name: &str) -> Result<Lifecycle<T>, Error> {
        let is_live = |object: &T| object.meta().deletion_timestamp.is_none();
        let add = |object: &T| {
            Ok((is_live(object) && !object.has_finalizer(name)).then(|| {
                Changes::finalizers(object.finalizers().iter().map(String::as_str).chain([name]))
            }))
        };
        let object = match self.converge(object, None, add).await {
            Err(Error::Gone { .. }) => return Ok(Lifecycle::Released),
            written => written?.into_object(),
        };
        Ok(if is_live(&object) {
            Lifecycle::Live(object)
        } else if object.has_finalizer(name) {
            Lifecycle::Deleting(Cleanup { objects: self.clone(), object, name: name.into() })
        } else {
            Lifecycle::Released
        })
    }
}

impl<T: Object> Cleanup<T> {
    /// The object that is being deleted.
    pub fn object(&self) -> &Arc<T> {
        &self.object
    }

    /// Removes the finalizer. An object that has gone meanwhile is no error.
    pub async fn finish(self) -> Result<(), Error> {
        let remove = |object: &T| {
            Ok(object.has_finalizer(&self.name).then(|| {
                let others = object.finalizers().iter().filter(|it| **it != self.name);
                Changes::finalizers(others.map(String::as_str))
            }))
        };
        match self.objects.converge(&self.object, None, remove).await {
            Ok(_) | Err(Error::Gone { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl<T> fmt::Debug for Lifecycle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Live(_) => "Live",
            Self::Deleting(_) => "Deleting",
            Self::Released => "Released",
        })
    }
}

impl<T> fmt::Debug for Cleanup<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cleanup").field(&self.name).finish()
    }
}
