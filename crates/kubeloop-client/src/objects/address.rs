//! Where a request goes, and what it means if nothing is there.

use std::time::Duration;

use kubeloop_core::{Object, ObjectKey, ResourceInfo};

use super::Objects;
use crate::Error;

/// How old discovery may be to explain a refusal that is common for other reasons too.
const RECENT: Duration = Duration::from_secs(5);

impl<T: Object> Objects<T> {
    pub(super) async fn resolve(&self) -> Result<ResourceInfo, Error> {
        Ok(self.shared().discovery.resolve(self.kind.gvk()).await?)
    }

    /// Runs `attempt`, and again if it failed only because the kind's CRD has come back with another
    /// scope or plural. Such a failure has had no effect.
    pub(super) async fn rediscovering<R, F: Future<Output = Result<R, Error>>>(
        &self,
        resource: ResourceInfo,
        attempt: impl Fn(ResourceInfo) -> F,
    ) -> Result<R, Error> {
        let error = match attempt(resource.clone()).await {
            Err(error) => error,
            outcome => return outcome,
        };
        let max_age = if matches!(error, Error::Usage(_)) || error.is_not_served() {
            Duration::ZERO
        } else if error.is_outside_namespaces() || matches!(error.code(), Some(403 | 405)) {
            // The server checks permissions before it looks for the path.
            RECENT
        } else {
            return Err(error);
        };
        match Box::pin(self.moved(&resource, max_age)).await {
            Some(resource) => attempt(resource).await,
            None => Err(error),
        }
    }

    /// How the kind is served now, if its URLs are no longer those of `resource`.
    pub(super) async fn moved(
        &self,
        resource: &ResourceInfo,
        max_age: Duration,
    ) -> Option<ResourceInfo> {
        let now = self.shared().discovery.revalidate(resource, max_age).await.ok()?;
        let same =
            (now.plural(), now.is_namespaced()) == (resource.plural(), resource.is_namespaced());
        (!same).then_some(now)
    }

    /// The key as the server and the caches have it.
    pub(super) fn locate(
        &self,
        resource: &ResourceInfo,
        key: &ObjectKey,
    ) -> Result<ObjectKey, Error> {
        match (resource.is_namespaced(), key.namespace()) {
            (false, None) => Ok(key.clone()),
            (false, Some(_)) => Ok(ObjectKey::cluster(key.name())),
            (true, Some(namespace)) => self.permit(namespace).map(|()| key.clone()),
            (true, None) => Err(Error::Usage(format!(
                "{} is namespaced, so give {:?} a namespace",
                self.kind,
                key.name()
            ))),
        }
    }

    pub(super) fn permit(&self, namespace: &str) -> Result<(), Error> {
        let allowed = &self.shared().namespaces;
        if allowed.is_empty() || allowed.contains(namespace) {
            return Ok(());
        }
        Err(self.outside(namespace, None))
    }

    pub(super) fn outside(&self, namespace: &str, source: Option<kubeloop_wire::Error>) -> Error {
        Error::OutsideNamespaces {
            kind: self.kind.to_string(),
            namespace: namespace.into(),
            source,
        }
    }

    /// Whether `error` says that the object itself is missing, and not just its namespace.
    pub(super) fn is_object_missing(&self, error: &Error) -> bool {
        let gvk = self.kind.gvk();
        let is_namespace = gvk.group.is_empty() && gvk.kind == "Namespace";
        error.is_not_found() && (is_namespace || !error.is_missing_namespace())
    }

    /// Runs `send`, and recognises a subresource that the kind does not have. The server answers for
    /// one as if the kind were missing, or, for a custom resource, the object.
    pub(super) async fn telling_404s_apart<R, F: Future<Output = Result<R, Error>>>(
        &self,
        resource: &ResourceInfo,
        key: &ObjectKey,
        subresource: Option<&str>,
        send: impl Fn() -> F,
    ) -> Result<R, Error> {
        let (subresource, mut error) = match (subresource, send().await) {
            (Some(subresource), Err(error)) => (subresource, error),
            (_, outcome) => return outcome,
        };
        if error.is_not_served() {
            if !resource.is_fixed()
                && let Err(absent) = self.look(resource, key).await
                && absent.is_not_served()
            {
                return Err(error);
            }
        } else if resource.is_fixed()
            || !self.is_object_missing(&error)
            || !matches!(self.look(resource, key).await, Ok(Some(_)))
        {
            return Err(error);
        } else {
            // The object may have been created between the two requests.
            error = match send().await {
                Err(error) if self.is_object_missing(&error) => error,
                outcome => return outcome,
            };
        }
        Err(match error {
            Error::Request(refusal) => Error::NoSubresource {
                kind: self.kind.to_string(),
                subresource: subresource.into(),
                refusal,
            },
            error => error,
        })
    }
}
