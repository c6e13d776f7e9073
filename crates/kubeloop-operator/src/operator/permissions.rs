//! Says at the start, in one message, which of the declared permissions the operator lacks.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::{Request, header};
use kubeloop_controller::Error;
use kubeloop_core::Declaration;
use kubeloop_manager::{Manager, Task};
use kubeloop_manifest::{Grant, grants};
use serde_json::{Value, json};

const DEADLINE: Duration = Duration::from_secs(10);
const IN_FLIGHT: usize = 4;
/// Each takes a request, and an operator may be given hundreds of namespaces.
const MAX_CHECKED: usize = 1000;

pub(super) fn check(manager: &Manager) -> Task {
    let manager = manager.clone();
    let task = Task::new("permission-check", async move |stop| {
        match stop.run_until_cancelled(missing(&manager)).await {
            Some(Ok(missing)) => missing.log(),
            Some(Err(error)) => {
                tracing::warn!(%error, "could not check the operator's permissions")
            }
            None => {}
        }
        Ok(())
    });
    task.on_every_replica()
}

struct Missing {
    needed: Vec<Grant>,
    /// Cluster-wide grants for which a Role in each namespace of a set does as well. Those come and
    /// go with their tenants, and a watch reports a namespace that lacks one.
    left_to_roles: Vec<Grant>,
}

impl Missing {
    fn log(&self) {
        let list =
            |grants: &[Grant]| Vec::from_iter(grants.iter().map(Grant::to_string)).join("; ");
        if !self.needed.is_empty() {
            tracing::error!(
                "the operator lacks these permissions, and carries on without them; `manifests` \
                 prints its roles: {}",
                list(&self.needed)
            );
        }
        if !self.left_to_roles.is_empty() {
            tracing::info!(
                "each watched namespace must grant these permissions, since the cluster does not: {}",
                list(&self.left_to_roles)
            );
        }
    }
}

async fn missing(manager: &Manager) -> Result<Missing, Error> {
    let (mut declarations, mut resolved) = (Vec::new(), Vec::new());
    for declaration in manager.declarations() {
        if declaration.resource().is_none() {
            // A kind that is not installed is reported by its watch.
            let Ok(resource) = manager.cache().resolve(declaration.gvk()).await else { continue };
            resolved.push(Declaration::of_resource(resource, &[]));
        }
        declarations.push(declaration);
    }
    declarations.extend(resolved);
    let mut grants = grants(&declarations)?;
    if grants.len() > MAX_CHECKED {
        tracing::info!("checking only the first {MAX_CHECKED} of {} permissions", grants.len());
        grants.truncate(MAX_CHECKED);
    }
    let kube = manager.client().kube().clone();
    let answers = stream::iter(grants).map(move |grant| unless_allowed(kube.clone(), grant));
    let answers: Vec<_> = answers.buffered(IN_FLIGHT).try_collect().await?;
    let denied = answers.into_iter().flatten();
    let (left_to_roles, needed) =
        denied.partition(|it| is_left_to_roles(manager, &declarations, it));
    Ok(Missing { needed, left_to_roles })
}

fn is_left_to_roles(manager: &Manager, declarations: &[Declaration], grant: &Grant) -> bool {
    let mut resources = declarations.iter().filter_map(Declaration::resource);
    let resource =
        resources.find(|it| it.gvk().group == grant.group && it.plural() == grant.resource);
    let resource = resource.filter(|it| it.is_namespaced() && grant.namespace.is_none());
    let set = resource.and_then(|it| manager.namespace_set_of(it.gvk()));
    set.is_some_and(|it| !(it.has_cluster_wide_watch() && matches!(&*grant.verb, "list" | "watch")))
}

async fn unless_allowed(kube: kube_client::Client, grant: Grant) -> Result<Option<Grant>, Error> {
    let Grant { namespace, group, resource, subresource, name, verb, .. } = &grant;
    let attributes = json!({
        "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
        "name": name, "verb": verb,
    });
    let review = json!({ "spec": { "resourceAttributes": attributes } }).to_string();
    let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let request = request.header(header::CONTENT_TYPE, "application/json").body(review.into())?;
    let answer: Value = kubeloop_wire::send(&kube, request, DEADLINE).await?.decode()?;
    Ok((answer["status"]["allowed"] != true).then_some(grant))
}
