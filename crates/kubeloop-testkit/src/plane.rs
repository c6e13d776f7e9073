//! Chooses a test's control plane.

use std::{collections::BTreeMap, env, sync::Arc};

use kubeloop_core::ResourceInfo;
use kubeloop_envtest::ControlPlane;
use kubeloop_manifest::Installation;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{Error, admin::Admin, selector};

const ENFORCED: &str = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement";

/// A control plane that has the operator's CRDs, but for those with a conversion. They are installed
/// once their server's port is known.
pub(crate) struct Plane {
    pub(crate) servers: Arc<ControlPlane>,
    pub(crate) admin: Admin,
    /// Whether it was started for this test alone.
    pub(crate) is_own: bool,
}

impl Plane {
    pub(crate) async fn find(
        given: Option<Arc<ControlPlane>>,
        installation: &Installation,
    ) -> Result<Self, Error> {
        type Planes = BTreeMap<String, Arc<OnceCell<Arc<ControlPlane>>>>;
        static PLANES: Mutex<Planes> = Mutex::new(BTreeMap::new());

        let crds = Vec::from_iter(
            installation.crds.iter().filter(|it| it.spec.conversion.is_none()).cloned(),
        );
        if let Some(given) = given {
            given.install_crds(crds).await?;
            return Ok(Self::new(given, false));
        }
        let builder = || ControlPlane::builder().api_server_arg(ENFORCED).crds(crds.clone());
        let is_cluster_wide = selector::is_used(installation)
            || installation.crds.iter().any(|crd| crd.spec.scope == "Cluster");
        if !converts(installation) && !is_cluster_wide {
            let across_processes = env::var_os("KUBELOOP_SHARED_PLANE").is_some_and(|it| it == "1");
            let start = async || builder().shared(across_processes).start().await.map(Arc::new);
            let cell = PLANES.lock().entry(json!(crds).to_string()).or_default().clone();
            let shared = Self::new(cell.get_or_try_init(start).await?.clone(), false);
            // Only a server knows the scope of what a rule names.
            let served = shared.admin.discovery.served().await?;
            if !served.resources().iter().any(|it| needs_alone(installation, it)) {
                return Ok(shared);
            }
        }
        Ok(Self::new(builder().start().await?.into(), true))
    }

    fn new(servers: Arc<ControlPlane>, is_own: bool) -> Self {
        Self { admin: Admin::new(servers.client()), servers, is_own }
    }
}

pub(crate) fn converts(installation: &Installation) -> bool {
    installation.crds.iter().any(|crd| crd.spec.conversion.is_some())
}

/// Whether the operator would meet other tests in the objects of this resource.
fn needs_alone(installation: &Installation, resource: &ResourceInfo) -> bool {
    // A review is cluster-scoped, and is not stored.
    if resource.is_namespaced() || !resource.supports("get") {
        return false;
    }
    let (group, plural) = (&*resource.gvk().group, resource.plural());
    // Each test has a Namespace of its own to get, and its hooks are called for no other.
    let is_namespace = (group, plural) == ("", "namespaces");
    let is_granted = installation.grants().iter().any(|it| {
        (&*it.group, &*it.resource) == (group, plural) && !(is_namespace && it.verb == "get")
    });
    is_granted || !is_namespace && is_hooked(installation, group, plural)
}

fn is_hooked(installation: &Installation, group: &str, plural: &str) -> bool {
    let mutators =
        installation.mutating_webhooks.iter().flat_map(|it| it.webhooks.iter().flatten());
    let validators =
        installation.validating_webhooks.iter().flat_map(|it| it.webhooks.iter().flatten());
    let rules = mutators.map(|it| &it.rules).chain(validators.map(|it| &it.rules));
    let names = |list: &Option<Vec<String>>, name| {
        let mut named = list.iter().flatten().filter_map(|it| it.split('/').next());
        named.any(|it| it == "*" || it == name)
    };
    rules.flatten().flatten().any(|rule| {
        rule.scope.as_deref() != Some("Namespaced")
            && names(&rule.api_groups, group)
            && names(&rule.resources, plural)
    })
}
